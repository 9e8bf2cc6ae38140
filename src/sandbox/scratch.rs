//! One run's own folder in the state folder. It is locked while the run lives, so a later run can clear up after a kill.
//!
//! It holds the stand-ins for hidden files, what is held aside, and a link to the commands' `/tmp`. That lies in the
//! system's own, to have the same room.
//!
//! Invariant: a folder is cleared only when its lock is free, so never under a run that is alive.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use super::limits::free_space;
use crate::common::state::{about, make_private_dir, open_private};

/// With less free space than this, Progent cannot count on writing its own records.
const RESERVE: u64 = 256 << 10;
/// Bounds the stack and the open descriptors, however deep a command nests its folders.
const MAX_DEPTH: usize = 200;
const TMP_PREFIX: &str = "progent-";

pub struct Scratch {
    folder: tempfile::TempDir,
    tmp: PathBuf,
    _lock: File,
}

impl Scratch {
    /// `is_apart` says whether a folder lies outside all that commands may write.
    pub fn new(runs: &Path, is_apart: impl Fn(&Path) -> bool) -> io::Result<Self> {
        // Until its lock is held, the new folder would pass for an abandoned one.
        let guard = open_private(&runs.with_extension("lock"))?;
        guard.lock()?;
        make_private_dir(runs)?;
        let folder = tempfile::tempdir_in(runs).map_err(about(runs))?;
        let link = folder.path().join("tmp");
        let system = std::env::temp_dir().canonicalize().ok().filter(|system| is_apart(system));
        let private = Permissions::from_mode(0o700);
        let made = system.and_then(|system| {
            tempfile::Builder::new().prefix(TMP_PREFIX).permissions(private).tempdir_in(system).ok()
        });
        let tmp = match made {
            Some(made) => std::os::unix::fs::symlink(made.path(), &link).map(|()| made.keep())?,
            None => make_private_dir(&link).map(|()| link)?,
        };
        let lock = open_private(&folder.path().join("lock"))?;
        lock.lock()?;
        Ok(Self { folder, tmp, _lock: lock })
    }

    /// Empties the `/tmp` of each run that was killed, which makes room if it filled the disk.
    pub fn empty_abandoned(runs: &Path) {
        // A lock that cannot be had shows again when the folders are cleared.
        drop(Self::clear_abandoned(runs, |_| false));
    }

    /// Calls `visit` with the folder of each run that was killed, and removes it if that returns true.
    pub fn clear_abandoned(runs: &Path, mut visit: impl FnMut(&Path) -> bool) -> io::Result<()> {
        let Ok(entries) = runs.read_dir() else { return Ok(()) };
        let guard = open_private(&runs.with_extension("lock"))?;
        guard.lock()?;
        for folder in entries.flatten().map(|entry| entry.path()) {
            if File::open(folder.join("lock")).is_ok_and(|lock| lock.try_lock().is_ok()) {
                // This makes room for the visit, if the run filled the disk.
                remove_tmp(&folder);
                if visit(&folder) {
                    match fs::remove_dir_all(&folder) {
                        Ok(()) => tracing::debug!(?folder, "the folder of a killed run has been removed"),
                        Err(error) => {
                            tracing::debug!(?folder, %error, "the next start tries again to remove a killed run's folder")
                        }
                    }
                }
            }
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// What commands see as `/tmp`.
    pub fn tmp(&self) -> PathBuf {
        self.tmp.clone()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove_tmp(self.path());
    }
}

/// Removes the `/tmp` of the run whose folder this is.
fn remove_tmp(run: &Path) {
    let link = run.join("tmp");
    let tmp = link.read_link().unwrap_or(link);
    // After a restart of the machine, someone else may have made a folder of that name.
    if tmp.symlink_metadata().is_ok_and(|found| found.is_dir() && found.uid() == rustix::process::geteuid().as_raw())
        && let Err(error) = remove_folder(&tmp)
    {
        tracing::debug!(?tmp, %error, "a run's /tmp is left for the system to clear");
    }
}

/// Gives back the rights to a folder that a command may have taken away.
pub fn unlock(folder: &Path) {
    // If this fails, so does the next use of the folder, which is where that matters.
    drop(fs::set_permissions(folder, Permissions::from_mode(0o700)));
}

pub fn is_disk_full(folder: &Path) -> bool {
    free_space(folder).is_some_and(|free| free < RESERVE)
        || rustix::fs::statvfs(folder).is_ok_and(|disk| disk.f_files > 0 && disk.f_favail < 16)
}

/// Removes what is in `folder`, read-only or not, and says whether there was anything. With `keep_folders` the folders
/// directly in it stay, empty, since a running command may have mounts on them.
pub fn empty(folder: &Path, keep_folders: bool) -> bool {
    empty_below(folder, keep_folders, 0)
}

/// Removes a folder that commands have written to, read-only or not.
pub fn remove_folder(folder: &Path) -> io::Result<()> {
    empty(folder, false);
    fs::remove_dir_all(folder)
}

fn empty_below(folder: &Path, keep_folders: bool, depth: usize) -> bool {
    // All goes through the descriptor, so a command that swaps the folder for a link cannot lead this outside.
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let Ok(held) = rustix::fs::open(folder, flags, Mode::empty()) else { return false };
    let folder = PathBuf::from(format!("/proc/self/fd/{}", held.as_raw_fd()));
    unlock(&folder);
    let mut removed = false;
    for path in folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        removed |= fs::remove_file(&path).is_ok() || depth < MAX_DEPTH && empty_below(&path, false, depth + 1);
        removed |= !keep_folders && fs::remove_dir_all(&path).is_ok();
    }
    removed
}
