//! One run's own folder in the state folder. It is locked while the run lives, so a later run can clear up after a kill.
//!
//! It holds the commands' `/tmp`, the stand-ins for hidden files and the journal.
//!
//! Invariant: a folder is cleared only when its lock is free, so never under a run that is alive.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use crate::common::state::{about, make_private_dir, open_private};

pub struct Scratch {
    folder: tempfile::TempDir,
    _lock: File,
}

impl Scratch {
    pub fn new(runs: &Path) -> io::Result<Self> {
        // Until its lock is held, the new folder would pass for an abandoned one.
        let guard = open_private(&runs.with_extension("lock"))?;
        guard.lock()?;
        make_private_dir(runs)?;
        let folder = tempfile::tempdir_in(runs).map_err(about(runs))?;
        make_private_dir(&folder.path().join("tmp"))?;
        let lock = open_private(&folder.path().join("lock"))?;
        lock.lock()?;
        Ok(Self { folder, _lock: lock })
    }

    /// Calls `visit` with the folder of each run that was killed, and then removes it.
    pub fn clear_abandoned(runs: &Path, mut visit: impl FnMut(&Path) -> io::Result<()>) -> io::Result<()> {
        let Ok(entries) = runs.read_dir() else { return Ok(()) };
        let guard = open_private(&runs.with_extension("lock"))?;
        guard.lock()?;
        for folder in entries.flatten().map(|entry| entry.path()) {
            if File::open(folder.join("lock")).is_ok_and(|lock| lock.try_lock().is_ok()) {
                visit(&folder)?;
                // What cannot be removed now is tried again next time.
                drop(std::fs::remove_dir_all(&folder));
            }
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// What commands see as `/tmp`.
    pub fn tmp(&self) -> PathBuf {
        self.path().join("tmp")
    }
}
