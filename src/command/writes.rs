//! What is known of one call's writes: the log that they go to, what is held aside, and what was refused.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::changes::{HeldFile, Recorder};
use crate::common::state::lock;
use crate::sandbox::Held;

/// Of each kind of refusal. A build may meet thousands.
const MAX_NOTED: usize = 10;

pub struct Writes {
    pub recorder: Arc<Recorder>,
    pub held: Arc<Mutex<Held>>,
    /// The files with a hidden name that the call has made itself, each with its inode once that has been seen.
    made: Mutex<HashMap<PathBuf, Option<u64>>>,
    /// The git folders with no private copy that it has written to, and their lists of alternates.
    pub repositories: Mutex<HashSet<PathBuf>>,
    pub alternates: Mutex<HashSet<PathBuf>>,
    pub refusals: Mutex<Refusals>,
}

#[derive(Default)]
pub struct Refusals {
    /// The policy denies or hides these, or they are Progent's own.
    pub protected: BTreeSet<PathBuf>,
    /// The files of a real git folder, as when a folder that holds one is renamed.
    pub in_git: BTreeSet<PathBuf>,
    /// These lie where nothing can be written.
    pub outside: BTreeSet<PathBuf>,
    /// Why files that could not be saved were not changed.
    pub unsaved: BTreeSet<String>,
}

/// Adds to one kind of refusal, unless there are enough.
pub fn note<T: Ord>(kind: &mut BTreeSet<T>, item: T) {
    if kind.len() < MAX_NOTED {
        kind.insert(item);
    }
}

impl Writes {
    /// What is held aside lies in `run_folder`.
    pub fn new(recorder: Arc<Recorder>, run_folder: &Path) -> Arc<Self> {
        let held = Arc::new(Mutex::new(Held::new(run_folder)));
        Arc::new(Self {
            recorder,
            held,
            made: Mutex::default(),
            repositories: Mutex::default(),
            alternates: Mutex::default(),
            refusals: Mutex::default(),
        })
    }

    /// Comes before the call puts a new file at this relative path.
    pub fn will_make(&self, path: &Path) {
        lock(&self.made).insert(path.to_owned(), None);
    }

    /// Whether the call made the file, and the person has not put another in its place.
    pub fn has_made(&self, path: &Path, inode: u64) -> bool {
        lock(&self.made).get_mut(path).is_some_and(|known| *known.get_or_insert(inode) == inode)
    }

    /// What has been held aside since the last time.
    pub fn take_held(&self) -> Vec<HeldFile> {
        lock(&self.held).take().into_iter().map(|(path, content)| HeldFile { path, content }).collect()
    }

    pub fn take_refusals(&self) -> Refusals {
        std::mem::take(&mut lock(&self.refusals))
    }
}
