//! Mounts cannot forbid a new name, so what a command made where it may not write is taken away afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::WritePermissions;
use super::plan::{Cover, Plan};
use super::repos::{Content, Controls, destination};
use super::tree::changed_at;
use super::view::{View, WorkspaceScan};
use crate::common::state::{about, make_private_dir};
use crate::gate::Layers;
use crate::policy::Verdict;

/// How things stood before a command. Paths are absolute, and text so that any can be stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    /// Protected files and sealed folders.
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

fn leads(git: &Path) -> Option<String> {
    destination(git, &Content::of(git)?).as_deref().map(key)
}

impl Baseline {
    pub fn new(root: &Path, picture: &WorkspaceScan, plan: &Plan, leave: WritePermissions) -> Self {
        let read_only: BTreeSet<PathBuf> = plan
            .covers
            .iter()
            .filter(|(_, cover)| *cover == Cover::ReadOnly)
            .map(|(path, _)| root.join(path))
            .collect();
        let (locked, open): (Vec<_>, Vec<_>) = picture.repositories.iter().partition(|git| read_only.contains(*git));
        let guards = |write| write < if leave.asks { Verdict::Ask } else { Verdict::Allow };
        let links = picture
            .protected
            .iter()
            .filter(|(_, file)| file.is_link && guards(file.access.write))
            .map(|(path, _)| root.join(path));
        let links = links.filter_map(|path| Some((path.clone(), Content::of(&path)?)));
        Self {
            known: picture.protected.keys().chain(&picture.sealed).map(|path| key(&root.join(path))).collect(),
            kept: Controls::of(open)
                .files
                .into_iter()
                .chain(links)
                .map(|(path, content)| (key(&path), content))
                .collect(),
            locked: locked.into_iter().map(|git| key(git)).collect(),
            pointers: picture
                .repositories
                .iter()
                .filter(|git| git.symlink_metadata().is_ok_and(|found| !found.is_dir()))
                .map(|git| (key(git), leads(git)))
                .collect(),
            lifts_asks: leave.asks,
        }
    }

    /// What has appeared since. Files changed after `until` are the person's.
    pub fn strays(&self, view: &mut View, layers: &Arc<Layers>, until: Option<SystemTime>) -> Vec<ForbiddenFile> {
        let root = view.ground.root.clone();
        let is_new = |path: &&PathBuf| !self.known.contains(&key(&root.join(path)));
        let mut picture = view.picture(layers);
        // Taking away the right to list a folder must not hide what is in it.
        let mut opened = BTreeSet::new();
        while let Some(folder) = picture.sealed.iter().filter(is_new).find(|folder| !opened.contains(*folder)).cloned()
        {
            drop(fs::set_permissions(root.join(&folder), Permissions::from_mode(0o700)));
            opened.insert(folder);
            picture = view.picture(layers);
        }
        let denied = |path| ForbiddenFile { path, askable: false, secret: false };
        let mut strays: Vec<ForbiddenFile> =
            picture.sealed.iter().filter(is_new).map(|folder| denied(root.join(folder))).collect();
        for (relative, file) in &picture.protected {
            let (path, write) = (root.join(relative), file.access.write);
            let swapped = || self.kept.get(&key(&path)).is_some_and(|old| Content::of(&path).as_ref() != Some(old));
            if (write < Verdict::Ask || write == Verdict::Ask && !self.lifts_asks) && (is_new(&relative) || swapped()) {
                strays.push(ForbiddenFile {
                    path,
                    askable: write == Verdict::Ask,
                    secret: file.access.hidden && !view.ground.is_own(relative),
                });
            }
        }
        let mut controls = Controls::of(picture.repositories.iter().filter(|git| !self.locked.contains(&key(git))));
        controls.folders.extend(self.locked.iter().map(PathBuf::from));
        for (path, content) in &controls.files {
            let old = self.kept.get(&key(path));
            if old != Some(content) && !controls.is_harmless(path, old, &root) {
                strays.push(denied(path.clone()));
            }
        }
        strays.retain(|stray| {
            until.is_none_or(|until| stray.path.symlink_metadata().is_ok_and(|now| changed_at(&now) <= until))
        });
        // Whatever its age, since it is not the pointer that changed.
        for git in &picture.repositories {
            let Some((before, Some(now))) = self.pointers.get(&key(git)).map(|before| (before, leads(git))) else {
                continue;
            };
            let is_astray = before.as_ref() != Some(&now) && !controls.folders.contains(Path::new(&now));
            if is_astray && strays.iter().all(|stray| stray.path != *git) {
                strays.push(denied(git.clone()));
            }
        }
        strays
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
                Content::File(bytes) if taken.iter().any(|stray| stray.path == path) => {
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
