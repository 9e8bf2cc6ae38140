//! What one command's mounts hide.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::common::state::lock;
use crate::gate::Layers;

/// Paths are absolute.
pub struct Coverage {
    /// Those that the mounts were made for.
    pub layers: Arc<Layers>,
    /// The opened folders that it sees.
    pub folders: Vec<PathBuf>,
    pub revealed: Vec<PathBuf>,
    /// The inode of each file that is covered.
    pub covered: Mutex<HashMap<PathBuf, u64>>,
}

impl Coverage {
    /// `covered` must be from the very look that the mounts were made from.
    pub fn new(
        layers: Arc<Layers>,
        folders: Vec<PathBuf>,
        revealed: Vec<PathBuf>,
        covered: Vec<(PathBuf, u64)>,
    ) -> Self {
        Self { layers, folders, revealed, covered: Mutex::new(covered.into_iter().collect()) }
    }

    /// The covered files that have been replaced, which the command itself cannot do.
    pub fn replaced(&self) -> Vec<PathBuf> {
        let is_replaced = |file: &Path, inode: u64| file.symlink_metadata().is_ok_and(|found| found.ino() != inode);
        let covered = lock(&self.covered);
        let replaced =
            covered.iter().filter(|(file, inode)| is_replaced(file, **inode) && !self.revealed.contains(file));
        replaced.map(|(file, _)| file.clone()).collect()
    }
}
