//! The repositories that commands have made in this run. They get no private copy, so that a later command can still
//! move or remove one, as it would a clone that it no longer needs.
//!
//! Invariant: the workspace's own repository is never among them once its command has ended, nor one that the person
//! has put in the place of such a repository.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::common::state::lock;
use crate::workspace::stamp::{Stamp, Time};

/// By the relative path of each `.git`, with the folder's inode and birth. Those are unknown while its command runs.
#[derive(Default)]
pub struct MadeRepositories(Mutex<HashMap<PathBuf, Option<(u64, Time)>>>);

fn identity(folder: &Path) -> Option<(u64, Time)> {
    Stamp::at(folder).map(|stamp| (stamp.inode, stamp.born))
}

impl MadeRepositories {
    pub fn begin(&self, git_folder: &Path) {
        lock(&self.0).insert(git_folder.to_owned(), None);
    }

    pub fn settle(&self, git_folder: PathBuf, absolute: &Path) {
        let all = &mut *lock(&self.0);
        if all.remove(&git_folder).is_some()
            && git_folder != Path::new(".git")
            && let Some(identity) = identity(absolute)
        {
            all.insert(git_folder, Some(identity));
        }
    }

    pub fn has(&self, root: &Path, git_folder: &Path) -> bool {
        lock(&self.0).get(git_folder).is_some_and(|known| known.is_none() || *known == identity(&root.join(git_folder)))
    }
}
