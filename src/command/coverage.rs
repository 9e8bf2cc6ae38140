//! What one command's mounts hide.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::common::state::lock;
use crate::gate::Layers;
use crate::workspace::stamp::{Stamp, Time};

/// Paths are absolute.
pub struct Coverage {
    /// Those that the mounts were made for.
    pub layers: Arc<Layers>,
    /// The opened folders that it sees.
    pub folders: Vec<PathBuf>,
    pub revealed: Vec<PathBuf>,
    /// Each file that is covered.
    pub covered: Mutex<HashMap<PathBuf, Identity>>,
}

/// Tells a file from one that has taken its name, and perhaps its inode's number too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Identity {
    pub inode: u64,
    /// Where the file system keeps no birth time, any change counts.
    since: Time,
}

fn identity_of(file: &Path) -> Option<Identity> {
    let stamp = Stamp::at(file)?;
    Some(Identity { inode: stamp.inode, since: if stamp.born == 0 { stamp.changed } else { stamp.born } })
}

/// Those of the files that are still there.
pub fn identified(files: Vec<PathBuf>) -> Vec<(PathBuf, Identity)> {
    files.into_iter().filter_map(|file| identity_of(&file).map(|identity| (file, identity))).collect()
}

impl Coverage {
    /// Comes before the mounts over the `covered` files are made.
    pub fn new(layers: Arc<Layers>, folders: Vec<PathBuf>, revealed: Vec<PathBuf>, covered: Vec<PathBuf>) -> Self {
        Self { layers, folders, revealed, covered: Mutex::new(identified(covered).into_iter().collect()) }
    }

    /// The covered files that have been replaced, which the command itself cannot do.
    pub fn replaced(&self) -> Vec<PathBuf> {
        let covered = lock(&self.covered);
        let replaced = covered.iter().filter(|(file, then)| identity_of(file).is_some_and(|now| now != **then));
        replaced.map(|(file, _)| file.clone()).filter(|file| !self.revealed.contains(file)).collect()
    }
}
