//! The changes to a workspace between two moments. Touches no file.
//!
//! The two moments may enclose a request, as for a checkpoint, or one command, as for the sandbox's sweep. Each user
//! chooses what it records about a path. A path that holds the same at both moments is never in the set.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What is recorded about a path at one moment.
pub trait State: Clone + PartialEq {
    fn is_same(&self, other: &Self) -> bool {
        self == other
    }
}

/// Whether a path holds the same at two moments. `None` means that nothing is there.
pub fn same<T: State>(a: Option<&T>, b: Option<&T>) -> bool {
    a.zip(b).map_or(a.is_none() && b.is_none(), |(a, b)| a.is_same(b))
}

/// A path was created if it has no `before`, removed if it has no `after`, and changed if it has both.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Change<T> {
    pub before: Option<T>,
    pub after: Option<T>,
    /// It was not made while a call is known to have run, so it may be the person's.
    pub unsure: bool,
}

/// The created, changed and removed paths, sorted so that a folder comes before what it holds.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ChangeSet<P: Ord, T> {
    pub by_path: BTreeMap<P, Change<T>>,
}

impl<P: Ord, T> Default for ChangeSet<P, T> {
    fn default() -> Self {
        Self { by_path: BTreeMap::new() }
    }
}

impl<P: Ord + Clone, T: State> ChangeSet<P, T> {
    pub fn new() -> Self {
        Self::default()
    }

    /// Compares the two states of `path`, and replaces whatever the set said about it.
    pub fn record(&mut self, path: &P, before: Option<&T>, after: Option<&T>) {
        if same(before, after) {
            self.by_path.remove(path);
        } else {
            self.by_path.insert(path.clone(), Change { before: before.cloned(), after: after.cloned(), unsure: false });
        }
    }
}
