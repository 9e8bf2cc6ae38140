//! Tracks the working folders that the shell may be in at each point of a line, as `cd`, `pushd` and `popd` change
//! them.
//!
//! A `cd` may fail and a branch may not be taken, so the state is a set of folders, kept apart for success and for
//! failure. That is how `cd a && x > f` is known to write `a/f`, while `cd a; x > f` may also write `f`.
//!
//! Invariant: the set holds every folder that the shell can really be in, or else it is [`Folders::UNKNOWN`].

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::limits::MAX_FOLDERS;

/// Keeps a long chain of `cd`s from building ever longer paths.
const MAX_PATH_BYTES: usize = 4096;

/// A working folder, and those that `pushd` has saved.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct DirState {
    pub(super) folder: PathBuf,
    pub(super) saved: Vec<PathBuf>,
}

/// Every place the shell may be in; `None` once that cannot be worked out.
#[derive(Clone)]
pub struct Folders(pub(super) Option<BTreeSet<DirState>>);

impl Folders {
    pub const UNKNOWN: Self = Self(None);
    pub const UNREACHABLE: Self = Self(Some(BTreeSet::new()));

    pub fn at(folder: &Path) -> Self {
        Self::of([DirState { folder: folder.to_owned(), saved: Vec::new() }])
    }

    pub(super) fn of(places: impl IntoIterator<Item = DirState>) -> Self {
        let places: BTreeSet<_> = places.into_iter().collect();
        let small =
            |place: &DirState| place.saved.len() <= MAX_FOLDERS && place.folder.as_os_str().len() < MAX_PATH_BYTES;
        Self((places.len() <= MAX_FOLDERS && places.iter().all(small)).then_some(places))
    }

    pub fn or(&self, other: &Self) -> Self {
        match (&self.0, &other.0) {
            (Some(these), Some(those)) => Self::of(these.union(those).cloned()),
            _ => Self::UNKNOWN,
        }
    }

    pub fn list(&self) -> Option<Vec<&Path>> {
        Some(self.0.as_ref()?.iter().map(|place| place.folder.as_path()).collect())
    }

    /// Where a new process starts, after changing to `target` if there is one.
    pub fn for_child(&self, target: Option<&str>) -> Self {
        let Some(folders) = self.list() else { return Self::UNKNOWN };
        let enter = |folder: &Path| target.map_or_else(|| folder.to_owned(), |target| folder.join(target));
        Self::of(folders.into_iter().map(|folder| DirState { folder: enter(folder), saved: Vec::new() }))
    }
}

/// The folders in force after a command, by its exit status.
#[derive(Clone)]
pub struct Outcome {
    pub ok: Folders,
    pub failed: Folders,
}

impl Outcome {
    pub fn both(folders: &Folders) -> Self {
        Self { ok: folders.clone(), failed: folders.clone() }
    }

    pub fn either(&self) -> Folders {
        self.ok.or(&self.failed)
    }
}
