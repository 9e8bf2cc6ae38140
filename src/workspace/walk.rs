//! Visits the regular files of a tree in order, leaving out `.git` and what `.gitignore` files name.
//!
//! The rules are the `ignore` crate's, but its walker is not used: it opens folders and ignore files by path, so it
//! would follow a swapped link, and wait for ever on a `.gitignore` that is a pipe.

use std::ops::ControlFlow::{self, Break, Continue};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use tokio_util::sync::CancellationToken;

use super::open::{open_regular, read_all};
use super::{FileError, Kind, Workspace, WorkspacePath};
use crate::common::text::without_bom;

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
    /// Of the folders from the root down to the current one.
    rules: Vec<Gitignore>,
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
        let mut above = WorkspacePath::root();
        let mut rules = vec![self.ignore_rules(&above, &above.child(".git").child("info").child("exclude"))];
        for part in start.parts() {
            rules.push(self.ignore_rules(&above, &above.child(".gitignore")));
            above = above.child(part);
        }
        let mut walk = Walk { workspace: self, cancel, visit, rules, entries: 0, skipped_folders: 0 };
        let cut_short = walk.descend(start).is_break();
        Ok(Walked { cut_short, skipped_folders: walk.skipped_folders })
    }

    /// As in git, a file or a line that cannot be used ignores nothing.
    fn ignore_rules(&self, base: &WorkspacePath, file: &WorkspacePath) -> Gitignore {
        let read = || read_all(&open_regular(&self.folder(&file.parent(), false)?, file.name())?);
        let Ok(bytes) = read() else { return Gitignore::empty() };
        let mut folder = self.root.clone();
        folder.extend(base.parts());
        let mut rules = GitignoreBuilder::new(folder);
        for line in without_bom(&String::from_utf8_lossy(&bytes)).lines() {
            let _ = rules.add_line(None, line);
        }
        rules.build().unwrap_or_else(|_| Gitignore::empty())
    }
}

impl<F: FnMut(WorkspacePath) -> ControlFlow<()>> Walk<'_, F> {
    fn descend(&mut self, folder: &WorkspacePath) -> ControlFlow<()> {
        let Some(entries) = self.workspace.entries(folder).ok().filter(|_| self.rules.len() <= MAX_DEPTH) else {
            self.skipped_folders += 1;
            return Continue(());
        };
        self.rules.push(self.workspace.ignore_rules(folder, &folder.child(".gitignore")));
        for (path, kind) in entries {
            self.entries += 1;
            if self.entries > MAX_ENTRIES || self.cancel.is_cancelled() {
                return Break(());
            }
            match kind {
                _ if self.leaves_out(&path, kind) => {}
                Kind::File => (self.visit)(path)?,
                Kind::Folder => self.descend(&path)?,
                Kind::Symlink | Kind::Special => {}
            }
        }
        self.rules.pop();
        Continue(())
    }

    fn leaves_out(&self, path: &WorkspacePath, kind: Kind) -> bool {
        let absolute = self.workspace.root.join(path.as_str());
        let mut matches = self.rules.iter().rev().map(|rules| rules.matched(&absolute, kind == Kind::Folder));
        path.name().eq_ignore_ascii_case(".git")
            || (kind == Kind::Folder && self.workspace.protects(&absolute))
            || matches.find(|found| !found.is_none()).is_some_and(|found| found.is_ignore())
    }
}
