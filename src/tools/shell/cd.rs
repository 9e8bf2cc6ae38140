//! Follows `cd`, `pushd` and `popd`.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use super::folders::{DirState, Folders, Outcome};
use super::text::Arg;
use super::walker::Walker;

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
        let mut ok = Vec::new();
        let mut failed = Vec::new();
        for place in places {
            let mut saved = place.saved.clone();
            if saves {
                saved.push(place.folder.clone());
            }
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
