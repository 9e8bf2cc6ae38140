//! Keeps git from taking for changed what a command cannot touch: hidden files, and the rest of a working tree of which
//! the workspace is a subfolder.
//!
//! Their entries are marked skip-worktree in the copy's index, and rules ignore those that are untracked.
//!
//! Invariant: no mark or rule that is added here reaches the real repository.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::entry::{Entry, EntryChange, Stat};
use super::folder::Bytes;
use super::index::Index;
use super::query::version_in;
use super::real::Real;

/// In a sparse checkout, git also marks the entries that a switch or a reset brings.
pub const SPARSE_SETTINGS: &str = "\n[core]\n\tsparseCheckout = true\n\tsparseCheckoutCone = false\n";

/// What is masked in one checkout. Paths start from its top.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Masking {
    /// Each hidden file, with how the file looks that commands see in its place.
    hidden: BTreeMap<Vec<u8>, Stat>,
    /// The workspace, if it is a subfolder.
    subfolder: Option<PathBuf>,
}

impl Masking {
    pub fn new(top: &Path, workspace: &Path, hidden: &BTreeMap<PathBuf, Stat>) -> Self {
        let inside = hidden.iter().filter_map(|(file, stat)| Some((file.strip_prefix(top).ok()?, *stat)));
        Self {
            hidden: inside.map(|(path, stat)| (path.as_os_str().as_bytes().to_vec(), stat)).collect(),
            subfolder: workspace.strip_prefix(top).ok().filter(|_| workspace != top).map(Path::to_owned),
        }
    }

    pub fn is_subfolder(&self) -> bool {
        self.subfolder.is_some()
    }

    /// Whether the path lies outside the workspace.
    pub fn is_in_rest(&self, path: &[u8]) -> bool {
        self.subfolder.as_ref().is_some_and(|inside| {
            !path.strip_prefix(inside.as_os_str().as_bytes()).is_some_and(|below| below.starts_with(b"/"))
        })
    }

    pub fn covers(&self, path: &[u8]) -> bool {
        self.is_in_rest(path) || self.hidden.contains_key(path)
    }

    /// The index that commands get for the real one.
    pub fn mask(&self, real: &Real, checkout: &str, index: &Arc<Index>) -> io::Result<Arc<Index>> {
        if *self == Self::default() {
            return Ok(index.clone());
        }
        let masked = index.with(&self.unstaging_of_rest(real, checkout)?).marked(|path, entry| {
            if self.covers(path) {
                entry.set_skips_worktree(true);
            }
            // Before a switch git looks at the file all the same, and must find it as the entry remembers it.
            if let Some(stat) = self.hidden.get(path) {
                entry.stat = *stat;
            }
        });
        Ok(Arc::new(masked))
    }

    /// Whether an index that a command has written still has all marks.
    pub fn is_on(&self, index: &Index) -> bool {
        let is_masked = |(path, stat): (&Vec<u8>, &Stat)| {
            index.at(path).iter().all(|entry| entry.skips_worktree() && entry.stat == *stat)
        };
        !self.is_subfolder() && self.hidden.iter().all(is_masked)
    }

    /// What the person has staged in the rest is left out, so that no commit or stash of a command's takes it.
    fn unstaging_of_rest(&self, real: &Real, checkout: &str) -> io::Result<Vec<EntryChange>> {
        if !self.is_subfolder() {
            return Ok(Vec::new());
        }
        let git = real.git_in(checkout);
        let empty_tree = || git.answer(&["hash-object", "-t", "tree", "--stdin"]).unwrap_or_default();
        let head = git.answer(&["rev-parse", "--verify", "--quiet", "HEAD"]).unwrap_or_else(empty_tree);
        let listed = git
            .output(&["diff-index", "--cached", "-R", "--raw", "--no-abbrev", "--no-renames", "-z", &head, "--"], "")?;
        let fields = Vec::from_iter(listed.split(|byte| *byte == 0));
        let mut changes = Vec::new();
        for [about, path] in fields.as_chunks().0 {
            let Some(version) = version_in(about, path).filter(|_| self.is_in_rest(path)) else { continue };
            let committed = version.id.and_then(|id| Entry::new(version.mode, id));
            changes.push(EntryChange { path: Bytes(path.to_vec()), old: Vec::new(), new: Vec::from_iter(committed) });
        }
        Ok(changes)
    }

    /// The change as the real index is to have it, unless it is only to the marks.
    pub fn unmask(&self, mut change: EntryChange, real: &Index) -> Option<EntryChange> {
        if self.covers(&change.path.0) {
            let is_marked_by_person = real.at(&change.path.0).iter().any(Entry::skips_worktree);
            for entry in change.old.iter_mut().chain(&mut change.new) {
                entry.set_skips_worktree(is_marked_by_person);
                entry.stat = Stat::default();
            }
        }
        (change.old != change.new).then_some(change)
    }

    /// The rules that keep `git add -A` and `git stash -u` from the untracked files that are masked.
    pub fn ignore_rules(&self) -> String {
        let mut rules = String::new();
        let mut folder = String::new();
        for name in self.subfolder.iter().flatten() {
            let name = as_pattern(&name.to_string_lossy());
            rules += &format!("{folder}/*\n!{folder}/{name}/\n");
            folder = format!("{folder}/{name}");
        }
        rules.extend(self.hidden.keys().map(|path| format!("/{}\n", as_pattern(&String::from_utf8_lossy(path)))));
        rules
    }

    /// The patterns of a sparse checkout of the workspace alone. Git would clear the person's own marks in one.
    pub fn sparse_patterns(&self, real: &Index) -> Option<String> {
        let inside = self.subfolder.as_ref().filter(|_| real.iter().all(|(_, entry)| !entry.skips_worktree()))?;
        let hidden = self.hidden.keys().map(|path| format!("!/{}\n", as_pattern(&String::from_utf8_lossy(path))));
        Some(format!("/{}/\n{}", as_pattern(&inside.to_string_lossy()), String::from_iter(hidden)))
    }
}

/// A path as it is written in an ignore or attributes pattern.
pub fn as_pattern(path: &str) -> String {
    let mut pattern = String::new();
    for c in path.chars() {
        match c {
            '*' | '?' | '[' | '\\' => pattern.extend(['\\', c]),
            ' ' | '\t' | '\n' | '\r' => pattern += "[[:space:]]",
            c => pattern.push(c),
        }
    }
    pattern
}
