//! Copies a listing's files with their modes and times, so that build tools find nothing to redo.
//!
//! Invariant: a source is opened through no link, and no copy shares an inode with its source.

use std::fs::{File, FileTimes};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::listing::{Item, Listing, Sort};
use crate::common::state::{about, lock, make_private_dir};
use crate::workspace::lease::open_when_free;
use crate::workspace::open_in;

const THREADS: usize = 4;
/// A thread takes so many files at a time. They mostly share a folder, which two threads could not write to at once.
const BATCH: usize = 64;
/// The draft's commands need room too, and so does everything else on the disk.
const SPARE_BYTES: u64 = 16 << 20;

/// How far a copy has come.
#[derive(Default)]
pub struct Progress {
    pub done: AtomicUsize,
    pub total: AtomicUsize,
}

/// Both folders are held open, so that a copy goes on when a mount has come to lie over its source.
pub struct Copier {
    source: OwnedFd,
    target: OwnedFd,
    target_path: PathBuf,
    /// Until a file system has refused one.
    tries_reflinks: AtomicBool,
    progress: Arc<Progress>,
}

impl Copier {
    /// Makes the folders of the listing, if there is room for all of it.
    pub fn begin(source: &Path, target: &Path, listing: &Listing, progress: Arc<Progress>) -> io::Result<Self> {
        make_private_dir(target)?;
        let open = |folder: &Path| File::open(folder).map(OwnedFd::from).map_err(about(folder));
        let copier = Self {
            source: open(source)?,
            target: open(target)?,
            target_path: target.to_owned(),
            tries_reflinks: AtomicBool::new(true),
            progress,
        };
        copier.check_room(listing)?;
        copier.progress.total.fetch_add(listing.all_files().count(), Ordering::Relaxed);
        for folder in listing.folders.iter().skip(1) {
            match rustix::fs::mkdirat(&copier.target, &folder.path, Mode::RWXU) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(error) => return Err(about(&folder.path)(error.into())),
            }
        }
        Ok(copier)
    }

    fn check_room(&self, listing: &Listing) -> io::Result<()> {
        let disk = rustix::fs::fstatvfs(&self.target)?;
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        let needed = listing.bytes() + SPARE_BYTES;
        if needed <= free || self.has_reflinks(listing) {
            return Ok(());
        }
        let text = format!(
            "there is no room for a copy: it takes {} MiB, and {} MiB are free in {}. Make room, or set XDG_STATE_HOME",
            needed >> 20,
            free >> 20,
            self.target_path.display()
        );
        Err(io::Error::new(io::ErrorKind::StorageFull, text))
    }

    /// Tries whether the file system can share the blocks of a file with its copy, which then takes no room.
    fn has_reflinks(&self, listing: &Listing) -> bool {
        let largest = listing.all_files().max_by_key(|item| item.metadata.size());
        let source = largest.and_then(|item| self.open(&item.path).ok());
        let trial = tempfile::tempfile_in(&self.target_path).ok();
        source.zip(trial).is_some_and(|(source, trial)| rustix::fs::ioctl_ficlone(trial, source).is_ok())
    }

    pub fn open(&self, path: &Path) -> io::Result<File> {
        // A pipe that has taken the file's place must not hold the open up.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let open = || rustix::fs::openat2(&self.source, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
        Ok(open_when_free(open)?.into())
    }

    /// Gives the paths that it has left out, because they are hidden or cannot be read.
    pub fn copy(&self, items: &[Item], is_hidden: impl Fn(&Item, &File) -> bool + Sync) -> io::Result<Vec<PathBuf>> {
        let batches = Mutex::new(items.chunks(BATCH));
        let work = || {
            let mut left_out = Vec::new();
            while let Some(batch) = { lock(&batches).next() } {
                for item in batch {
                    let is_copied = self.copy_one(item, &is_hidden).map_err(about(&item.path))?;
                    if !is_copied {
                        left_out.push(item.path.clone());
                    }
                }
                self.progress.done.fetch_add(batch.len(), Ordering::Relaxed);
            }
            io::Result::Ok(left_out)
        };
        std::thread::scope(|scope| {
            let helpers = Vec::from_iter((1..THREADS.min(items.len() / BATCH)).map(|_| scope.spawn(work)));
            let mut left_out = work()?;
            for helper in helpers {
                left_out.extend(helper.join().map_err(|_| io::Error::other("a thread has crashed"))??);
            }
            Ok(left_out)
        })
    }

    /// False if it is left out. A file that has gone meanwhile needs no copy.
    fn copy_one(&self, item: &Item, is_hidden: impl Fn(&Item, &File) -> bool) -> io::Result<bool> {
        if item.metadata.is_symlink() {
            if let Ok(leads_to) = rustix::fs::readlinkat(&self.source, &item.path, Vec::new()) {
                rustix::fs::symlinkat(leads_to, &self.target, &item.path)?;
            }
            return Ok(true);
        }
        let mut source = match self.open(&item.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(true),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(false),
            opened => opened?,
        };
        if is_hidden(item, &source) {
            return Ok(false);
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut target = File::from(rustix::fs::openat(&self.target, &item.path, flags, Mode::RUSR | Mode::WUSR)?);
        if !self.tries_reflinks.load(Ordering::Relaxed) || rustix::fs::ioctl_ficlone(&target, &source).is_err() {
            self.tries_reflinks.store(false, Ordering::Relaxed);
            io::copy(&mut source, &mut target)?;
        }
        // Set-id bits must not pass to whoever makes the copy.
        finish(&target, item, 0o777).map(|()| true)
    }

    /// Comes last, since a folder may be read-only, and each new file changes its time.
    pub fn finish_folders(&self, folders: &[Item]) -> io::Result<()> {
        for folder in folders.iter().rev() {
            let opened = open_in(&self.target, Path::new(".").join(&folder.path), OFlags::DIRECTORY);
            opened.and_then(|opened| finish(&opened, folder, 0o7777)).map_err(about(&folder.path))?;
        }
        Ok(())
    }
}

fn finish(copy: &File, item: &Item, mode_bits: u32) -> io::Result<()> {
    copy.set_permissions(PermissionsExt::from_mode(item.metadata.mode() & mode_bits))?;
    copy.set_times(FileTimes::new().set_modified(item.metadata.modified()?))
}

/// The person's git holds it for a moment. In a copy, it would stay for ever.
pub fn is_git_lock(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "lock")
}

/// Copies what `target` lacks of the git folder `source`, or of a part of one.
pub fn copy_git_folder(source: &Path, target: &Path, progress: Arc<Progress>) -> io::Result<()> {
    let listing = Listing::of(source, |path, is_folder| match is_folder {
        false if is_git_lock(path) || target.join(path).symlink_metadata().is_ok() => Sort::Skipped,
        _ => Sort::Ordinary,
    })?;
    let copier = Copier::begin(source, target, &listing, progress)?;
    copier.copy(&listing.files, |_, _| false)?;
    copier.finish_folders(&listing.folders)
}
