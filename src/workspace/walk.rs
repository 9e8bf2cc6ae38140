//! Visits the regular files of a tree in order, leaving out `.git` and what `.gitignore` files name.
//!
//! It serves the search tools, which stop early, so unlike [`super::tree`] it keeps nothing of what it has seen.
//!
//! The rules are the `ignore` crate's, but its walker is not used: it opens folders and ignore files by path, so it
//! would follow a swapped link, and wait for ever on a `.gitignore` that is a pipe.

use std::ops::ControlFlow::{self, Break, Continue};

use tokio_util::sync::CancellationToken;

use super::gitignore::IgnoreRules;
use super::open::{FileError, Kind};
use super::path::WorkspacePath;
use super::root::Workspace;

const MAX_ENTRIES: usize = 500_000;
const MAX_DEPTH: usize = 100;

/// What a walk did not get to see.
#[derive(Debug, Default)]
pub struct Walked {
    /// It was cancelled, told to stop, or met too many entries.
    pub cut_short: bool,
    /// Folders that could not be opened, or lie too deep.
    pub skipped_folders: usize,
}

struct Walk<'a, F> {
    workspace: &'a Workspace,
    cancel: &'a CancellationToken,
    visit: F,
    entries: usize,
    skipped_folders: usize,
}

impl Workspace {
    /// `start` is visited even if it is ignored, since it was asked for by name. It may be a file.
    pub fn walk(
        &self,
        start: &WorkspacePath,
        cancel: &CancellationToken,
        mut visit: impl FnMut(WorkspacePath) -> ControlFlow<()>,
    ) -> Result<Walked, FileError> {
        match self.kind(start)? {
            Kind::Folder => {}
            Kind::File => return Ok(Walked { cut_short: visit(start.clone()).is_break(), skipped_folders: 0 }),
            Kind::Symlink => return Err(FileError::Swapped),
            Kind::Special => return Err(FileError::Special),
        }
        let mut above = start.root();
        let mut rules = IgnoreRules::default();
        self.add_rules(&mut rules, &above, &above.child(".git").child("info").child("exclude"));
        for part in start.parts() {
            self.add_rules(&mut rules, &above, &above.child(".gitignore"));
            above = above.child(part);
        }
        let mut walk = Walk { workspace: self, cancel, visit, entries: 0, skipped_folders: 0 };
        let cut_short = walk.descend(start, rules).is_break();
        Ok(Walked { cut_short, skipped_folders: walk.skipped_folders })
    }

    fn add_rules(&self, rules: &mut IgnoreRules, base: &WorkspacePath, file: &WorkspacePath) {
        let Ok(folder) = self.folder(&file.parent(), false) else { return };
        rules.add(&folder, file.name(), &self.root.join(base.as_str()).components().collect::<std::path::PathBuf>());
    }
}

impl<F: FnMut(WorkspacePath) -> ControlFlow<()>> Walk<'_, F> {
    fn descend(&mut self, folder: &WorkspacePath, mut rules: IgnoreRules) -> ControlFlow<()> {
        let Some(entries) = self.workspace.entries(folder).ok().filter(|_| folder.parts().count() < MAX_DEPTH) else {
            self.skipped_folders += 1;
            return Continue(());
        };
        self.workspace.add_rules(&mut rules, folder, &folder.child(".gitignore"));
        for (path, kind) in entries {
            self.entries += 1;
            if self.entries > MAX_ENTRIES || self.cancel.is_cancelled() {
                return Break(());
            }
            match kind {
                _ if self.skips(&path, kind, &rules) => {}
                Kind::File => (self.visit)(path)?,
                Kind::Folder => self.descend(&path, rules.clone())?,
                Kind::Symlink | Kind::Special => {}
            }
        }
        Continue(())
    }

    fn skips(&self, path: &WorkspacePath, kind: Kind, rules: &IgnoreRules) -> bool {
        let absolute = self.workspace.root.join(path.as_str());
        path.name().eq_ignore_ascii_case(".git")
            || (kind == Kind::Folder && self.workspace.protects(&absolute))
            || rules.ignores(&absolute, kind == Kind::Folder)
    }
}
