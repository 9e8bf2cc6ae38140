//! The other names under which a program reads a file: a symlink that leads to it, or the notes that import it.
//!
//! If `AGENTS.md` is a link to `docs/rules.md`, a write to that is judged as a write to `AGENTS.md` too.
//!
//! Invariant: another name can only make a verdict stricter.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::common::state::lock;

/// Links can lead in a circle, or multiply.
const MAX_NAMES: usize = 64;

/// The aliases, by the path that each leads to. All paths are relative to the workspace.
#[derive(Debug, Default)]
pub struct Aliases(Mutex<BTreeMap<PathBuf, Vec<Alias>>>);

#[derive(Debug, Clone)]
pub enum Alias {
    Link(PathBuf),
    /// A file of notes, which has the other's text included.
    Import(PathBuf),
}

impl Aliases {
    pub fn set(&self, all: BTreeMap<PathBuf, Vec<Alias>>) {
        *lock(&self.0) = all;
    }

    /// The other names of `path`, including the names of those names.
    pub(super) fn names_of(&self, path: &Path) -> Vec<PathBuf> {
        let all = lock(&self.0);
        if all.is_empty() {
            return Vec::new();
        }
        let mut names = vec![path.to_owned()];
        let mut next = 0;
        while let Some(name) = names.get(next).filter(|_| names.len() < MAX_NAMES).cloned() {
            let at_or_above = name.ancestors().filter_map(|above| all.get_key_value(above));
            // A link at a folder on the way would choose what the alias leads to.
            let below = all.range(name.clone()..).take_while(|(target, _)| target.starts_with(&name));
            for (target, aliases) in at_or_above.chain(below) {
                let rest = name.strip_prefix(target).unwrap_or(Path::new(""));
                for alias in aliases {
                    let other = match alias {
                        Alias::Link(link) => link.components().chain(rest.components()).collect(),
                        Alias::Import(notes) if rest.as_os_str().is_empty() => notes.clone(),
                        Alias::Import(_) => continue,
                    };
                    if !names.contains(&other) {
                        names.push(other);
                    }
                }
            }
            next += 1;
        }
        names.split_off(1)
    }
}
