//! Finds the files that a command created or replaced where it may not write.
//!
//! A mount can protect a file that exists, but cannot forbid a new name. So a [`Baseline`] is taken before the command,
//! and afterwards the change set between it and the workspace is checked.
//!
//! Invariant: a protected file that was there before the command, and was not replaced, is never reported.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::Metadata;
use serde::{Deserialize, Serialize};

use super::WritePermissions;
use super::plan::{Access, Mount, Plan};
use super::protection::{Protection, WorkspaceScan};
use super::repos::{Content, ControlFiles, destination};
use crate::common::state::{about, make_private_dir};
use crate::gate::Layers;
use crate::policy::Verdict;
use crate::workspace::changes::ChangeSet;
use crate::workspace::stamp::{Stamp, Time};

/// How things stood before a command. Paths are absolute, and text so that any can be stored.
/// The names of the fields are part of the journal's format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    /// Protected files and unreadable folders.
    known: BTreeSet<String>,
    /// Protected links and the control files of repositories, neither of which a mount can hold in place.
    kept: BTreeMap<String, Content>,
    /// Repositories that the command could not write to, so that any change is the person's.
    locked: Vec<String>,
    /// Where each `.git` file or link led. A link put on the way changes that without touching it.
    #[serde(default)]
    pointers: BTreeMap<String, Option<String>>,
    lifts_asks: bool,
}

/// A file that must not stay.
#[derive(Debug)]
pub struct ForbiddenFile {
    pub path: PathBuf,
    /// Under an ask rule, so that the person may keep it.
    pub askable: bool,
    /// It is a secret, and not one of Progent's own files.
    pub secret: bool,
}

fn key(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

fn pointer_target(git: &Path) -> Option<String> {
    destination(git, &Content::of(git)?).as_deref().map(key)
}

/// Whether `path` has not changed since `time`.
pub fn is_older(path: &Path, time: Time) -> bool {
    path.symlink_metadata().is_ok_and(|found| Stamp::of(&Metadata::from_just_metadata(found)).changed < time)
}

impl Baseline {
    /// In place of one that was lost: it knows only what has not changed since `time`.
    pub fn as_of(root: &Path, scan: &WorkspaceScan, time: Time) -> Self {
        let paths = scan.protected.keys().chain(&scan.unreadable).map(|path| root.join(path));
        Self { known: paths.filter(|path| is_older(path, time)).map(|path| key(&path)).collect(), ..Self::default() }
    }

    pub fn new(root: &Path, scan: &WorkspaceScan, plan: &Plan, writes: WritePermissions) -> Self {
        let read_only = plan.mounts.iter().filter(|(_, mount)| *mount == Mount::ReadOnly);
        let read_only: BTreeSet<PathBuf> = read_only.map(|(path, _)| root.join(path)).collect();
        let (locked, open): (Vec<_>, Vec<_>) = scan.repositories.iter().partition(|git| read_only.contains(*git));
        let guards = |write| write < if writes.ask_paths { Verdict::Ask } else { Verdict::Allow };
        let links = scan.protected.iter().filter(|(_, file)| file.is_link && guards(file.access.write));
        let links = links.filter_map(|(path, _)| Some((root.join(path), Content::of(&root.join(path))?)));
        let kept = ControlFiles::of(open).files.into_iter().chain(links);
        let pointers = scan.repositories.iter().filter(|git| git.symlink_metadata().is_ok_and(|at| !at.is_dir()));
        Self {
            known: scan.protected.keys().chain(&scan.unreadable).map(|path| key(&root.join(path))).collect(),
            kept: kept.map(|(path, content)| (key(&path), content)).collect(),
            locked: locked.into_iter().map(|git| key(git)).collect(),
            pointers: pointers.map(|git| (key(git), pointer_target(git))).collect(),
            lifts_asks: writes.ask_paths,
        }
    }

    /// The protected files that were created or replaced since, by relative path.
    fn protected_changes(&self, root: &Path, scan: &WorkspaceScan) -> ChangeSet<PathBuf, Content> {
        let mut changes = ChangeSet::new();
        for relative in scan.protected.keys() {
            let path = root.join(relative);
            // A mount held the other files in place, so their content need not be compared.
            let kept = self.kept.get(&key(&path));
            let before = self.known.contains(&key(&path)).then(|| kept.unwrap_or(&Content::Other));
            let after = kept.map_or(Some(Content::Other), |_| Content::of(&path));
            changes.record(relative, before, after.as_ref());
        }
        changes
    }

    /// The files that must not stay. Files changed after `until` are the person's.
    pub fn forbidden_files(
        &self,
        protection: &mut Protection,
        layers: &Arc<Layers>,
        until: Option<Time>,
    ) -> Vec<ForbiddenFile> {
        let root = protection.config.root.clone();
        let is_new = |path: &&PathBuf| !self.known.contains(&key(&root.join(path)));
        let mut scan = protection.scan(layers);
        // Taking away the right to list a folder must not hide what is in it.
        let mut opened = BTreeSet::new();
        while let Some(folder) = scan.unreadable.iter().filter(is_new).find(|folder| !opened.contains(*folder)).cloned()
        {
            drop(fs::set_permissions(root.join(&folder), Permissions::from_mode(0o700)));
            opened.insert(folder);
            scan = protection.scan(layers);
        }
        let denied = |path| ForbiddenFile { path, askable: false, secret: false };
        let mut forbidden =
            Vec::from_iter(scan.unreadable.iter().filter(is_new).map(|folder| denied(root.join(folder))));
        for relative in self.protected_changes(&root, &scan).by_path.keys() {
            let Access { write, hidden } = scan.protected[relative].access;
            let (askable, secret) = (write == Verdict::Ask, hidden && !protection.config.is_own(relative));
            if write < Verdict::Ask || askable && !self.lifts_asks {
                forbidden.push(ForbiddenFile { path: root.join(relative), askable, secret });
            }
        }
        let mut controls = ControlFiles::of(scan.repositories.iter().filter(|git| !self.locked.contains(&key(git))));
        controls.folders.extend(self.locked.iter().map(PathBuf::from));
        let mut changes = ChangeSet::new();
        controls.files.iter().for_each(|(path, now)| changes.record(path, self.kept.get(&key(path)), Some(now)));
        for (path, change) in &changes.by_path {
            let added = controls.added_urls(path, change.before.as_ref(), &root);
            protection.planted_urls.extend(added.into_iter().map(|url| (path.clone(), url)));
        }
        changes.by_path.retain(|path, change| !controls.is_harmless(path, change.before.as_ref(), &root));
        forbidden.extend(changes.by_path.into_keys().map(denied));
        let stamp = |path: &Path| Some(Stamp::of(&Metadata::from_just_metadata(path.symlink_metadata().ok()?)));
        forbidden.retain(|file| until.is_none_or(|until| stamp(&file.path).is_some_and(|at| at.changed <= until)));
        // A link on the way can lead a `.git` file to a planted repository. The pointer itself is unchanged then,
        // so its age does not excuse it.
        for git in &scan.repositories {
            let Some((before, Some(now))) = self.pointers.get(&key(git)).map(|before| (before, pointer_target(git)))
            else {
                continue;
            };
            let is_diverted = before.as_ref() != Some(&now) && !controls.folders.contains(Path::new(&now));
            if is_diverted && forbidden.iter().all(|file| file.path != *git) {
                forbidden.push(denied(git.clone()));
            }
        }
        forbidden
    }

    /// Puts back the protected links that are gone, and the control files that were `taken`.
    pub fn restore(&self, taken: &[ForbiddenFile]) -> io::Result<()> {
        for (path, content) in self.kept.iter().map(|(path, content)| (Path::new(path), content)) {
            let in_place = path.parent().is_some_and(|folder| folder.canonicalize().is_ok_and(|real| real == folder));
            let is_diverted = self.pointers.get(&key(path)).is_some_and(|before| {
                destination(path, content).is_some_and(|now| before.as_ref() != Some(&key(&now)))
            });
            match content {
                _ if !in_place || is_diverted || path.symlink_metadata().is_ok() => {}
                Content::Link(target) => std::os::unix::fs::symlink(target, path).map_err(about(path))?,
                Content::File(bytes) if taken.iter().any(|file| file.path == path) => {
                    fs::write(path, bytes).map_err(about(path))?
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// Moves a file or folder, also across file systems, and from a folder that a command made read-only.
pub fn relocate(from: &Path, to: &Path) -> io::Result<()> {
    to.parent().map_or(Ok(()), make_private_dir)?;
    let attempt = || match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            let moved = std::process::Command::new("/bin/mv").arg("--").args([from, to]).output()?;
            if moved.status.success() { Ok(()) } else { Err(io::Error::other(String::from_utf8_lossy(&moved.stderr))) }
        }
        renamed => renamed,
    };
    let unlock = |_| from.parent().map_or(Ok(()), |folder| fs::set_permissions(folder, Permissions::from_mode(0o700)));
    attempt().or_else(|error| unlock(error).and_then(|()| attempt())).map_err(about(from))
}
