//! Tracks the working folders that the shell may be in at each point of a line, as `cd`, `pushd` and `popd` change
//! them.
//!
//! A `cd` may fail and a branch may not be taken, so the state is a set of folders, kept apart for success and for
//! failure. That is how `cd a && x > f` is known to write `a/f`, while `cd a; x > f` may also write `f`.
//!
//! Invariant: the set holds every folder that the shell can really be in, or else it is [`Folders::UNKNOWN`].

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use super::text::Arg;
use super::{MAX_FOLDERS, Walker};

/// Keeps a long chain of `cd`s from building ever longer paths.
const MAX_PATH_BYTES: usize = 4096;

/// A working folder, and those that `pushd` has saved.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct DirState {
    folder: PathBuf,
    saved: Vec<PathBuf>,
}

/// Every place the shell may be in; `None` once that cannot be worked out.
#[derive(Clone)]
pub struct Folders(Option<BTreeSet<DirState>>);

impl Folders {
    pub const UNKNOWN: Self = Self(None);
    pub const UNREACHABLE: Self = Self(Some(BTreeSet::new()));

    pub fn at(folder: &Path) -> Self {
        Self::of([DirState { folder: folder.to_owned(), saved: Vec::new() }])
    }

    fn of(places: impl IntoIterator<Item = DirState>) -> Self {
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

impl Walker<'_> {
    /// Follows `cd`, `pushd` or `popd`.
    pub(super) fn change_folder(&mut self, name: &str, args: &[Arg], from: &Folders) -> Outcome {
        self.cd_count += 1;
        self.flags.has_cd = true;
        let Some(values) = args.iter().map(Arg::value).collect::<Option<Vec<_>>>() else {
            return Outcome::both(&Folders::UNKNOWN);
        };
        let target = match (name, values.as_slice()) {
            ("popd", []) => return pop(from, self.folders_are_stable()),
            ("cd" | "pushd", [target] | ["--", target]) | ("cd", ["-L", target]) => *target,
            ("cd", ["-P", target]) => {
                self.flags.physical_cd = true;
                *target
            }
            _ => "",
        };
        if target.is_empty() || target.starts_with(['-', '+']) {
            return Outcome::both(&Folders::UNKNOWN);
        }
        match &from.0 {
            Some(places) => self.enter(places, Path::new(target), name == "pushd"),
            // The `pushd` stack stays unknown, which is why `popd` trusts no empty stack.
            None if target.starts_with('/') && !target.contains("..") => {
                Outcome { ok: Folders::at(Path::new(target)), failed: Folders::UNKNOWN }
            }
            None => Outcome::both(&Folders::UNKNOWN),
        }
    }

    fn enter(&self, places: &BTreeSet<DirState>, target: &Path, saves: bool) -> Outcome {
        let (mut ok, mut failed) = (Vec::new(), Vec::new());
        for place in places {
            let mut saved = place.saved.clone();
            saved.extend(saves.then(|| place.folder.clone()));
            // Bash first cancels each `..` against the name before it, and lets symlinks decide only if that fails.
            let joined = place.folder.join(target);
            let logical = cancel_parents(&joined);
            let exists = |path: &Path| self.folders_are_stable() && (self.is_dir)(path);
            let certain = exists(&joined) && exists(&logical);
            if !certain {
                failed.push(place.clone());
            }
            if !certain || self.flags.physical_cd {
                ok.push(DirState { folder: joined, saved: saved.clone() });
            }
            ok.push(DirState { folder: logical, saved });
        }
        Outcome { ok: Folders::of(ok), failed: Folders::of(failed) }
    }

    /// Whether what `is_dir` says now will still hold when this point is reached.
    fn folders_are_stable(&self) -> bool {
        !self.flags.cd_may_fail && self.unordered == 0
    }
}

fn pop(from: &Folders, certain: bool) -> Outcome {
    let restore = |place: &DirState| {
        let (folder, saved) = place.saved.split_last()?;
        Some(DirState { folder: folder.clone(), saved: saved.to_vec() })
    };
    match from.0.as_ref().and_then(|places| places.iter().map(restore).collect::<Option<Vec<_>>>()) {
        Some(places) => {
            Outcome { ok: Folders::of(places), failed: if certain { Folders::UNREACHABLE } else { from.clone() } }
        }
        None => Outcome::both(&Folders::UNKNOWN),
    }
}

fn cancel_parents(path: &Path) -> PathBuf {
    let mut result = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            result.pop();
        } else {
            result.push(component);
        }
    }
    result
}
