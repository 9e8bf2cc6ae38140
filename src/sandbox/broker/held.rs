//! What a command has written for paths that need the person's yes. It lies in a private folder, under plain numbers.
//!
//! The command's later writes to such a path go to what is held. Its reads do not, and find the old file or none.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::Result;

use super::target::{Target, errno};
use crate::workspace::lease;
use crate::workspace::stamp::Stamp;

pub struct Held {
    parent: PathBuf,
    /// Made for the first file.
    folder: Option<tempfile::TempDir>,
    files: BTreeMap<PathBuf, HeldFile>,
    /// The paths whose content the guard has not seen as it is now.
    unexamined: BTreeSet<PathBuf>,
    count: u64,
}

struct HeldFile {
    number: u64,
    /// As it was when it was last taken.
    taken: Option<Stamp>,
}

/// Content that is held for `path` and has not been taken as it is now.
struct Untaken {
    path: PathBuf,
    /// The file that holds it.
    content: PathBuf,
    stamp: Stamp,
}

impl Held {
    /// `parent` is a folder that no command sees.
    pub fn new(parent: &Path) -> Self {
        Self { parent: parent.to_owned(), folder: None, files: BTreeMap::new(), unexamined: BTreeSet::new(), count: 0 }
    }

    /// Each path that has new content since the last time, with the file that holds that.
    pub fn take(&mut self) -> Vec<(PathBuf, PathBuf)> {
        let mut taken = Vec::new();
        for Untaken { path, content, stamp } in self.untaken() {
            if let Some(file) = self.files.get_mut(&path) {
                file.taken = Some(stamp);
            }
            taken.push((path, content));
        }
        taken
    }

    /// When the content that has not been taken was last written, if there is any.
    pub fn last_written(&self) -> Option<i64> {
        self.untaken().iter().map(|file| file.stamp.changed).max()
    }

    fn untaken(&self) -> Vec<Untaken> {
        let untaken = self.files.iter().filter_map(|(path, file)| {
            let content = self.folder.as_ref()?.path().join(file.number.to_string());
            let stamp = Stamp::at(&content).filter(|stamp| Some(*stamp) != file.taken)?;
            Some(Untaken { path: path.clone(), content, stamp })
        });
        untaken.collect()
    }

    /// What is held for `path` and not yet decided, as a target that can be written like any other.
    pub(super) fn get(&mut self, path: &Path) -> Result<Option<Target>> {
        let Some(number) = self.files.get(path).filter(|file| file.taken.is_none()).map(|file| file.number) else {
            return Ok(None);
        };
        self.unexamined.insert(path.to_owned());
        Ok(Some(self.target(path, number)?).filter(|target| target.status.is_some()))
    }

    /// A free name for new content for `path`, in place of anything that is held for it.
    pub(super) fn fresh(&mut self, path: &Path) -> Result<Target> {
        self.discard(path)?;
        self.count += 1;
        self.files.insert(path.to_owned(), HeldFile { number: self.count, taken: None });
        self.unexamined.insert(path.to_owned());
        self.target(path, self.count)
    }

    pub(super) fn has_unexamined(&self) -> bool {
        !self.unexamined.is_empty()
    }

    /// What has been written since it was last examined, and closed.
    pub(super) fn take_closed(&mut self) -> Vec<Target> {
        let mut closed = Vec::new();
        for path in std::mem::take(&mut self.unexamined) {
            let held = self.get(&path).ok().flatten();
            if !held.as_ref().is_some_and(is_open) {
                self.unexamined.remove(&path);
                closed.extend(held);
            }
        }
        closed
    }

    /// A free name that is held for no path, and where it lies.
    pub(super) fn spare(&mut self, path: &Path) -> Result<(Target, PathBuf)> {
        self.count += 1;
        let target = self.target(path, self.count)?;
        let place = self.folder.as_ref().map(|folder| folder.path().join(&target.name));
        Ok((target, place.unwrap_or_default()))
    }

    /// Drops what is held for `path`, and for anything in it.
    pub(super) fn discard(&mut self, path: &Path) -> Result<()> {
        for (_, file) in Vec::from_iter(self.files.extract_if(.., |held, _| held.starts_with(path))) {
            // It is missing if the call that was to make it failed.
            _ = rustix::fs::unlinkat(self.handle()?, file.number.to_string(), AtFlags::empty());
        }
        Ok(())
    }

    pub(super) fn has_undecided_in(&self, folder: &Path) -> bool {
        self.untaken().iter().any(|file| file.path.starts_with(folder))
    }

    /// The paths at or in `from` that something undecided is held for, each with the path that it has at `to`.
    pub(super) fn moving(&self, from: &Path, to: &Path) -> Vec<(PathBuf, PathBuf)> {
        let undecided = self.files.iter().filter(|(_, file)| file.taken.is_none());
        let inside = undecided.filter_map(|(path, _)| Some((path, path.strip_prefix(from).ok()?)));
        inside.map(|(path, rest)| (path.clone(), to.components().chain(rest.components()).collect())).collect()
    }

    pub(super) fn rename(&mut self, from: &Path, to: &Path) -> Result<()> {
        let Some(file) = self.files.remove(from) else { return Ok(()) };
        self.discard(to)?;
        self.files.insert(to.to_owned(), file);
        self.unexamined.insert(to.to_owned());
        Ok(())
    }

    fn target(&mut self, path: &Path, number: u64) -> Result<Target> {
        Target::new(path.to_owned(), self.handle()?, number.to_string().into())
    }

    fn handle(&mut self) -> Result<OwnedFd> {
        let folder = match self.folder.take() {
            Some(folder) => folder,
            None => tempfile::tempdir_in(&self.parent).map_err(errno)?,
        };
        rustix::fs::open(
            self.folder.insert(folder).path(),
            OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        )
    }
}

/// Whether the command may still be writing the file.
fn is_open(held: &Target) -> bool {
    let Some(status) = held.status.filter(|_| held.kind() == Some(FileType::RegularFile)) else { return false };
    let file = held.handle().ok().and_then(|handle| std::fs::File::open(handle.path()).ok());
    // Where the file system has no leases, a file that has been written is taken to be whole.
    file.and_then(lease::has_writer).unwrap_or(status.st_size == 0)
}
