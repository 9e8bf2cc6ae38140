//! Decides at which commits a shallow repository's history may end.
//!
//! Invariant: a commit becomes a boundary only if it is new and its parents are missing. Otherwise a command could cut
//! off the person's history, and git would then prune it.

use std::collections::{BTreeSet, HashSet};
use std::io;

use super::folder::Content;
use super::id::Id;
use super::run::{Git, as_lines};
use super::step::Move;

/// The file that lists the boundaries.
pub const SHALLOW: &str = "shallow";

/// The boundaries before a command, and as it left them in the copy.
pub struct Boundaries {
    file: Option<Content>,
    old: BTreeSet<Id>,
    new: BTreeSet<Id>,
}

/// Those that the real repository is to have.
pub struct Kept {
    of: Boundaries,
    ids: BTreeSet<Id>,
}

impl Boundaries {
    pub fn new(moved: Move<Content>) -> Self {
        Self { old: listed_in(moved.old.as_ref()), new: listed_in(moved.new.as_ref()), file: moved.old }
    }

    /// The list with which the copy's objects can be read at all.
    pub fn claimed(&self) -> Content {
        Content::file(as_lines(self.old.union(&self.new)))
    }

    /// `git` sees the `received` objects too.
    pub fn kept(self, git: &Git, received: &HashSet<Id>) -> io::Result<Kept> {
        let mut ids = &self.old & &self.new;
        let added = Vec::from_iter(self.new.iter().filter(|id| received.contains(*id)).cloned());
        let commits = git.read_commits(&added)?;
        let parents = commits.values().flat_map(|commit| &commit.parents);
        let present = HashSet::<Id>::from_iter(git.objects(parents)?.into_iter().flatten().map(|object| object.id));
        for (id, commit) in commits {
            if commit.parents.iter().any(|parent| !present.contains(parent)) {
                ids.insert(id);
            }
        }
        Ok(Kept { of: self, ids })
    }
}

impl Kept {
    pub fn as_file(&self) -> Content {
        Content::file(as_lines(&self.ids))
    }

    /// Fails if a commit that is no boundary after all lacks a part of its history.
    pub fn check_history(&self, git: &Git) -> io::Result<()> {
        let opened = self.of.old.union(&self.of.new).filter(|id| !self.ids.contains(*id));
        git.commits(opened, []).map(drop)
    }

    /// For the model, if the history is longer than the command asked for.
    pub fn left_out(&self) -> Option<String> {
        (!self.of.new.is_subset(&self.ids)).then(|| "a shorter history than the one that it has".to_owned())
    }

    pub fn into_move(self) -> Option<Move<Content>> {
        let new = (!self.ids.is_empty()).then(|| self.as_file());
        (self.ids != self.of.old).then_some(Move { old: self.of.file, new })
    }
}

fn listed_in(file: Option<&Content>) -> BTreeSet<Id> {
    file.map(Content::text).unwrap_or_default().lines().map(str::to_owned).collect()
}
