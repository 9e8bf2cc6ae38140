//! What every kind of write shares: asking the guard, holding content aside, and keeping hard links from carrying a
//! write to a name that was not judged.

use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use rustix::fs::{Access, AtFlags, FileType, Mode, OFlags, Stat, Timespec, Timestamps};
use rustix::io::{Errno, Result};

use super::guard::{Action, Guard, Ruling, Write};
use super::held::Held;
use super::target::{Target, Tree, errno};
use crate::common::state::lock;

/// What is larger stays held aside until the command ends.
const MAX_EXAMINED_BYTES: i64 = 4 << 20;

/// Makes one command's changes to the workspace.
pub struct Writer {
    pub tree: Tree,
    pub guard: Box<dyn Guard>,
    pub held: Arc<Mutex<Held>>,
    /// The names that the command has given to files with several, by inode, so that they need no search.
    pub links: HashMap<u64, Vec<PathBuf>>,
}

impl Writer {
    /// Whether the write is to be held aside. A refusal is an error.
    pub fn holds(&mut self, write: &Write) -> Result<bool> {
        match self.guard.rule(write) {
            Ruling::Allow => Ok(false),
            Ruling::Hold => Ok(true),
            Ruling::Refuse => Err(Errno::ACCESS),
        }
    }

    /// Has the guard record the `writes` around `act`.
    pub fn change<T>(&mut self, writes: &[Write], act: impl FnOnce() -> Result<T>) -> Result<T> {
        // If the guard does not call `act`, the change could not be recorded, and the command is refused.
        let mut act = Some(act);
        let mut result = Err(Errno::ACCESS);
        self.guard.change(writes, &mut || result = act.take().map_or(Err(Errno::ACCESS), |act| act()));
        result
    }

    /// The target as the command knows it: what is held for its path, if anything is.
    pub fn held_for(&mut self, target: &Target) -> Result<Option<Target>> {
        Ok(lock(&self.held).get(&target.path)?.map(|held| Target { has_slash: target.has_slash, ..held }))
    }

    /// A free name for content that is held aside for `target`.
    pub fn hold(&mut self, target: &Target) -> Result<Target> {
        // What is held must not get past a permission that the real write would have met.
        let may_write_folder = rustix::fs::accessat(&target.folder, ".", Access::WRITE_OK, AtFlags::EACCESS);
        if target.status.is_none() {
            may_write_folder?;
        }
        tracing::debug!(path = ?target.path, "a command's write is held aside");
        self.guard.hold(&target.path);
        lock(&self.held).fresh(&target.path)
    }

    /// Has the guard examine each held file that has been closed, and puts in place those that it admits.
    pub fn release_held(&mut self) {
        let closed = lock(&self.held).take_closed();
        for held in closed.iter().filter(|held| held.status.is_some_and(|status| status.st_size <= MAX_EXAMINED_BYTES))
        {
            if let Err(error) = self.release(held) {
                tracing::debug!(path = ?held.path, %error, "a file stays held aside");
            }
        }
    }

    fn release(&mut self, held: &Target) -> Result<()> {
        // The command may be able to open the held file again, so a copy is what is examined and placed.
        let (sealed, place) = lock(&self.held).spare(&held.path)?;
        copy(held, &sealed)?;
        let sealed = sealed.refreshed()?;
        let mut placed = Ok(());
        if self.guard.admits(&held.path, &place) {
            let target = self.tree.target(&held.path)?;
            let write = target.write(Action::Place, sealed.existing()?);
            placed = self.change(&[write], || replace_by_copy(&sealed, &target));
            placed = placed.and_then(|()| lock(&self.held).discard(&held.path));
        }
        rustix::fs::unlinkat(&sealed.folder, &sealed.name, AtFlags::empty()).and(placed)
    }

    /// Changes in place the file that is at `target`, or makes it. `act` is given where that is to be done.
    pub fn modify<T>(&mut self, target: Target, action: Action, act: impl FnOnce(&Target) -> Result<T>) -> Result<T> {
        if let Some(held) = self.held_for(&target)? {
            return act(&held);
        }
        let write = target.write(action, target.kind().unwrap_or(FileType::RegularFile));
        if write.exists && action == Action::Open {
            // A copy would be ours to write, whatever the mode or the owner of the file.
            rustix::fs::accessat(&target.folder, &target.name, Access::WRITE_OK, AtFlags::EACCESS)?;
        }
        if self.holds(&write)? {
            let held = self.hold(&target)?;
            if write.exists {
                copy(&target, &held)?;
            }
            return act(&held.refreshed()?);
        }
        let has_other_names =
            write.kind != FileType::Directory && target.status.is_some_and(|status| status.st_nlink > 1);
        if !has_other_names {
            return self.change(&[write], || act(&target));
        }
        match self.writes_to_all_names(&target, &write) {
            Some(writes) => self.change(&writes, || act(&target)),
            // A copy takes the name first, so that the write reaches none of the others.
            None => self.change(&[write], || {
                replace_by_copy(&target, &target)?;
                act(&target.refreshed()?)
            }),
        }
    }

    /// The same write under each of the file's names, if all of them are known and allowed.
    ///
    /// Otherwise one may lie outside the workspace, as in a package manager's cache, and the file must be parted from it.
    fn writes_to_all_names(&mut self, target: &Target, write: &Write) -> Option<Vec<Write>> {
        let status = target.status?;
        let mut names = self.links.get(&status.st_ino).cloned().unwrap_or_default();
        names.push(target.path.clone());
        self.keep_names_of(&status, &mut names);
        if names.len() != status.st_nlink as usize {
            names.extend(self.guard.other_names(&target.path));
            names.push(target.path.clone());
            self.keep_names_of(&status, &mut names);
        }
        if names.len() != status.st_nlink as usize {
            return None;
        }
        let writes = Vec::from_iter(names.into_iter().map(|path| Write { path, ..write.clone() }));
        let is_allowed =
            |write: &Write| self.guard.rule(&Write { action: Action::Probe, ..write.clone() }) == Ruling::Allow;
        writes.iter().all(is_allowed).then_some(writes)
    }

    /// Keeps, once each, those of the `names` that lead to the `file` now.
    fn keep_names_of(&self, file: &Stat, names: &mut Vec<PathBuf>) {
        names.sort();
        names.dedup();
        names.retain(|name| {
            let found = self.tree.target(name).ok().and_then(|target| target.status);
            found.is_some_and(|found| (found.st_dev, found.st_ino) == (file.st_dev, file.st_ino))
        });
    }
}

/// Copies a regular file or a symlink to a free name, with its mode and times.
pub fn copy(from: &Target, to: &Target) -> Result<()> {
    let handle = from.handle()?;
    let status = rustix::fs::fstat(&handle.0)?;
    match FileType::from_raw_mode(status.st_mode) {
        FileType::Symlink => {
            rustix::fs::symlinkat(rustix::fs::readlinkat(&handle.0, "", Vec::new())?, &to.folder, &to.name)
        }
        FileType::RegularFile => {
            let mut source = File::open(handle.path()).map_err(errno)?;
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut copy = File::from(rustix::fs::openat(&to.folder, &to.name, flags, Mode::RUSR | Mode::WUSR)?);
            std::io::copy(&mut source, &mut copy).map_err(errno)?;
            // The copy is ours, so set-id bits must not pass to it.
            rustix::fs::fchmod(&copy, Mode::from_raw_mode(status.st_mode & 0o777))?;
            let last_access = Timespec { tv_sec: status.st_atime, tv_nsec: status.st_atime_nsec as _ };
            let last_modification = Timespec { tv_sec: status.st_mtime, tv_nsec: status.st_mtime_nsec as _ };
            rustix::fs::futimens(&copy, &Timestamps { last_access, last_modification })
        }
        _ => Err(Errno::ACCESS),
    }
}

/// Has a copy of `from` take the name of `to`, in one step.
pub fn replace_by_copy(from: &Target, to: &Target) -> Result<()> {
    let name = format!(".progent-{:016x}.tmp", fastrand::u64(..));
    let draft = Target::new(PathBuf::new(), to.folder.try_clone().map_err(errno)?, name.into())?;
    let replaced =
        copy(from, &draft).and_then(|()| rustix::fs::renameat(&draft.folder, &draft.name, &to.folder, &to.name));
    if replaced.is_err() {
        // The draft is missing if the copy failed before making it. The first error is the one to report.
        _ = rustix::fs::unlinkat(&draft.folder, &draft.name, AtFlags::empty());
    }
    replaced
}
