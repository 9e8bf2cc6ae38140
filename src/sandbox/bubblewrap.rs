//! The Linux back end: spells a plan as bubblewrap's arguments, with a seccomp filter.
//!
//! The sandbox starts from an empty root. Mounts apply in order, so a later one lies over an earlier one.
//!
//! Invariant: a command sees only what an argument here mounts, and it cannot undo a mount.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use super::masks::{GIT_FOLDER, Masks, Sizes};
use super::plan::{Mount, Plan};
use super::stage::Stage;
use super::system::SYSTEM;

/// The home folder that commands see.
pub const HOME: &str = "/sandbox/home";

/// Why the sandbox cannot start. Each message says how to mend that.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[cfg(not(target_os = "linux"))]
    #[error("there is a sandbox for Linux only; on macOS, run Progent in a Linux container with `--sandbox external`")]
    NotLinux,
    #[cfg(target_os = "linux")]
    #[error("there is no seccomp filter for this machine ({0}); use a container and `--sandbox external`")]
    NoFilter(#[from] seccompiler::BackendError),
    #[error("bubblewrap is not installed; install the package `bubblewrap`, or run scripts/setup")]
    NotInstalled,
    #[error("the state folder is unusable ({0}); set XDG_STATE_HOME")]
    StateFolder(io::Error),
    /// With what bubblewrap said.
    #[error("{}; {}", .0.trim(), remedy(.0))]
    Refused(String),
}

#[derive(Debug, Clone, Default)]
pub struct Arguments(pub Vec<OsString>);

impl Arguments {
    /// Own namespaces, no privileges, no terminal, and a root that holds only the system's folders.
    pub fn base() -> Self {
        let isolation = "--unshare-user --unshare-pid --unshare-ipc --unshare-uts --cap-drop ALL --new-session \
            --die-with-parent --proc /proc --dev /dev";
        let mut arguments = Self(isolation.split(' ').map(OsString::from).collect());
        for folder in SYSTEM.map(Path::new) {
            match folder.read_link() {
                Ok(target) => arguments.add("--symlink", &[&target, folder]),
                Err(_) if folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) => arguments.show(folder),
                Err(_) => {}
            }
        }
        arguments
    }

    pub fn add(&mut self, option: &str, values: &[&Path]) {
        self.0
            .extend([OsStr::new(option)].into_iter().chain(values.iter().map(|path| path.as_os_str())).map(Into::into));
    }

    pub fn show(&mut self, path: &Path) {
        self.add("--ro-bind-try", &[path, path]);
    }

    pub fn share(&mut self, path: &Path) {
        self.add("--bind", &[path, path]);
    }

    /// Blanks out a file or folder that would otherwise be visible.
    pub fn blank(&mut self, path: &Path) {
        if path.is_dir() {
            self.add("--tmpfs", &[path]);
            self.add("--remount-ro", &[path]);
        } else {
            self.add("--ro-bind", &[Path::new("/dev/null"), path]);
        }
    }

    /// Mounts the lasting `/tmp`. What is `shown` below it gets a fresh parent, which no command can have made a link.
    pub fn tmp<'a>(&mut self, folder: &Path, shown: impl Iterator<Item = &'a Path>) {
        self.add("--bind", &[folder, Path::new("/tmp")]);
        self.parents_in_tmp(shown);
    }

    pub fn parents_in_tmp<'a>(&mut self, shown: impl Iterator<Item = &'a Path>) {
        let parent = |path: &'a Path| path.ancestors().skip(1).find(|above| above.parent() == Some(Path::new("/tmp")));
        for parent in shown.filter_map(parent).collect::<std::collections::BTreeSet<_>>() {
            self.add("--tmpfs", &[parent]);
        }
    }

    pub fn workspace(
        &mut self,
        root: &Path,
        plan: &Plan,
        masks: &Masks,
        sizes: &Sizes,
        stage: &mut Option<Stage>,
    ) -> io::Result<()> {
        self.add("--ro-bind", &[&masks.git_folder(), Path::new(GIT_FOLDER)]);
        // A folder that is a mount point anywhere in the namespace cannot be renamed. These mounts end up buried under
        // the next, so they pin their folders without making `rename` and `link` cross a device.
        let pins = plan.pins();
        if !pins.is_empty() {
            self.share(root);
            pins.into_iter().for_each(|pin| self.add("--tmpfs", &[&root.join(pin)]));
        }
        self.add("--bind", &[stage.as_ref().map_or(root, |stage| &stage.folder), root]);
        for (relative, mount) in &plan.mounts {
            let path: PathBuf = root.join(relative).components().collect();
            let (option, source) = match mount {
                Mount::ReadOnly => ("--ro-bind-try", path.clone()),
                Mount::Writable => ("--bind-try", path.clone()),
                Mount::Hidden => ("--ro-bind", masks.file(&path, relative, sizes.get(relative).copied())?),
                Mount::AllHidden(_) => ("--ro-bind", masks.folder(relative)),
                Mount::Empty => {
                    self.blank(&path);
                    continue;
                }
            };
            match (stage.as_mut(), path.strip_prefix(root)) {
                (Some(stage), Ok(inside)) => stage.bind(&source, inside, *mount != Mount::Writable)?,
                _ => self.add(option, &[&source, &path]),
            }
        }
        Ok(())
    }
}

#[cfg(not(target_os = "linux"))]
pub fn seccomp_filters() -> Result<Vec<Vec<u8>>, StartError> {
    Err(StartError::NotLinux)
}

/// Compiled filters. They leave sockets, shared memory and debuggers alone, which the namespaces already confine.
#[cfg(target_os = "linux")]
pub fn seccomp_filters() -> Result<Vec<Vec<u8>>, StartError> {
    use libc::*;
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    };

    let when =
        |op, value: c_int| SeccompRule::new(vec![SeccompCondition::new(0, SeccompCmpArgLen::Dword, op, value as u64)?]);
    // With a user namespace of its own, a command could drop the mounts that pin folders.
    let new_user = || when(SeccompCmpOp::MaskedEq(CLONE_NEWUSER as u64), CLONE_NEWUSER);
    let always = [SYS_setns, SYS_keyctl, SYS_add_key, SYS_request_key, SYS_bpf, SYS_userfaultfd, SYS_open_by_handle_at];
    let mut refused: Vec<_> = always.into_iter().map(|call| (call, Vec::new())).collect();
    refused.extend([(SYS_unshare, vec![new_user()?]), (SYS_clone, vec![new_user()?])]);
    // A virtual machine's sockets reach past the network namespace.
    refused.push((SYS_socket, vec![when(SeccompCmpOp::Eq, AF_VSOCK)?]));
    // The arguments of these cannot be inspected; programs fall back to the older calls.
    let absent = vec![(SYS_clone3, Vec::new()), (SYS_io_uring_setup, Vec::new())];
    let compile = |(mut rules, errno): (Vec<(c_long, Vec<SeccompRule>)>, c_int)| {
        if cfg!(target_arch = "x86_64") {
            const X32: c_long = 0x4000_0000;
            rules.extend(rules.clone().into_iter().map(|(call, rules)| (call | X32, rules)));
        }
        let (rules, arch) = (rules.into_iter().collect(), std::env::consts::ARCH.try_into()?);
        let filter = SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(errno as u32), arch)?;
        let program = BpfProgram::try_from(filter)?.into_iter();
        let bytes = program.flat_map(|op| [&op.code.to_ne_bytes()[..], &[op.jt, op.jf], &op.k.to_ne_bytes()].concat());
        Ok(bytes.collect())
    };
    [(refused, EPERM), (absent, ENOSYS)].into_iter().map(compile).collect()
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
