//! Spells a plan as bubblewrap's arguments.
//!
//! Invariant: a command sees only what an argument here mounts, and it cannot undo a mount.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use super::plan::{Mount, MountKind, Plan, WorkspaceMount};
use super::stage::Stage;

/// Own namespaces, no privileges and no terminal.
const ISOLATION: &str = "--unshare-user --unshare-pid --unshare-ipc --unshare-uts --cap-drop ALL --new-session \
    --proc /proc --dev /dev";

/// Why the sandbox cannot start. Each message says how to mend that.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("there is no seccomp filter for this machine's architecture; use a container and `--sandbox external`")]
    NoFilter,
    #[error("bubblewrap is not installed; install the package `bubblewrap`, or run scripts/setup")]
    NotInstalled,
    #[error("the state folder is unusable ({0}); set XDG_STATE_HOME")]
    StateFolder(io::Error),
    /// With what bubblewrap said.
    #[error("{}; {}", .0.trim(), remedy(.0))]
    Refused(String),
}

/// The arguments for the plan's namespaces and mounts. A `stage` takes over those that it can make faster.
pub fn arguments(plan: &Plan, mut stage: Option<&mut Stage>) -> io::Result<Vec<OsString>> {
    let mut arguments = Arguments(ISOLATION.split_whitespace().map(OsString::from).collect());
    for mount in &plan.mounts.0 {
        if !stage.as_mut().map_or(Ok(false), |stage| stage.take_blank(mount))? {
            arguments.mount(mount);
        }
    }
    if let Some(workspace) = &plan.workspace {
        arguments.workspace(workspace, stage.as_ref().and_then(|stage| stage.view()).unwrap_or(&workspace.root));
    }
    for mount in &plan.covers.0 {
        if !stage.as_mut().map_or(Ok(false), |stage| stage.take_cover(mount))? {
            arguments.mount(mount);
        }
    }
    let all = Vec::from_iter(plan.mounts.0.iter().chain(&plan.covers.0));
    for (at, mount) in all.iter().enumerate().filter(|(_, mount)| matches!(mount.kind, MountKind::Empty)) {
        // Where another mount lies over it, that one would be made read-only in its place.
        let later = all[at + 1..].iter().map(|later| &later.target);
        let workspace = plan.workspace.iter().filter(|_| at < plan.mounts.0.len()).map(|workspace| &workspace.root);
        if !later.chain(workspace).any(|over| mount.target.starts_with(over)) {
            arguments.add("--remount-ro", &[&mount.target]);
        }
    }
    Ok(arguments.0)
}

struct Arguments(Vec<OsString>);

impl Arguments {
    fn add(&mut self, option: &str, values: &[&Path]) {
        self.0.push(option.into());
        self.0.extend(values.iter().map(OsString::from));
    }

    fn mount(&mut self, Mount { target, kind }: &Mount) {
        match kind {
            MountKind::Bind { source, is_writable, is_optional } => {
                let option = match (is_writable, is_optional) {
                    (true, true) => "--bind-try",
                    (true, false) => "--bind",
                    (false, true) => "--ro-bind-try",
                    (false, false) => "--ro-bind",
                };
                self.add(option, &[source, target]);
            }
            MountKind::Empty | MountKind::Temporary => self.add("--tmpfs", &[target]),
            MountKind::Symlink(to) => self.add("--symlink", &[to, target]),
        }
    }

    fn workspace(&mut self, WorkspaceMount { root, is_writable, pins }: &WorkspaceMount, source: &Path) {
        // A folder that is a mount point anywhere in the namespace cannot be renamed. These mounts end up buried under
        // the next, so they pin their folders without making `rename` and `link` cross a device.
        if !pins.is_empty() {
            self.add("--bind", &[root, root]);
            for pin in pins {
                self.add("--tmpfs", &[pin]);
            }
        }
        self.add(if *is_writable { "--bind" } else { "--ro-bind" }, &[source, root]);
    }
}

/// What to do about bubblewrap's `complaint`, on this machine.
fn remedy(complaint: &str) -> &'static str {
    let apparmor = std::fs::read_to_string("/proc/sys/kernel/apparmor_restrict_unprivileged_userns");
    // This comes first, because an old bubblewrap is the cause in a container and on Ubuntu too.
    if complaint.contains("Unknown option") {
        "this bubblewrap is too old: update it to 0.6 or later"
    } else if apparmor.is_ok_and(|setting| setting.trim() == "1") {
        "Ubuntu restricts user namespaces: give bwrap an AppArmor profile with `userns,` (see docs/security.md)"
    } else if ["/.dockerenv", "/run/.containerenv"].iter().any(|marker| Path::new(marker).exists()) {
        "in a container, pass `--sandbox external` to vouch for it, or let it make user namespaces"
    } else {
        "allow user namespaces (sysctl user.max_user_namespaces), or in a container pass `--sandbox external`"
    }
}
