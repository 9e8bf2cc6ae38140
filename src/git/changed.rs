//! What `read_back` has found changed in a private copy, before the gate has judged it. Touches no file.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::folder::Content;
use super::id::Id;
use super::parts::STASH_LOG;
use super::refs::{self, Refs};
use super::settings;
use super::step::{Move, RefMoves, Step};
use crate::workspace::stamp::{Stamp, Time};

/// All that commands have changed in one copy.
#[derive(Default)]
pub struct Changed {
    /// The local refs, the indexes, and the files that run nothing.
    pub step: Step,
    /// The remote-tracking refs, which count only once their remote has confirmed them.
    pub tracking: RefMoves,
    /// What was added to each reflog.
    pub reflogs: BTreeMap<String, Vec<u8>>,
    /// By file.
    pub settings: BTreeMap<String, Vec<settings::Change>>,
    pub hooks: BTreeMap<String, Move<Content>>,
    /// The files that hold the copy's own objects.
    pub objects: Vec<String>,
    /// The git folders of new submodules, by their path in the copy.
    pub modules: Vec<PathBuf>,
    /// The top of each linked worktree that was removed.
    pub removed_trees: Vec<PathBuf>,
    /// The refs that the copy started from.
    pub refs_before: Arc<Refs>,
    /// For each checkout whose index has changed.
    pub indexes: BTreeMap<String, ChangedIndex>,
    /// What the model should know was left out.
    pub dropped: Vec<String>,
}

pub struct ChangedIndex {
    /// When the command wrote it.
    pub modified: Time,
    /// The stamp of the real index that it started from, if the copy's can go on standing for the result.
    pub source: Option<Option<Stamp>>,
}

impl Changed {
    /// Whether there is anything but objects, which git also stores when it only looks.
    pub fn is_change(&self) -> bool {
        !self.step.is_empty()
            || !self.tracking.is_empty()
            || !self.reflogs.is_empty()
            || !self.settings.is_empty()
            || !self.hooks.is_empty()
            || !self.modules.is_empty()
    }

    /// All refs, if the whole change is allowed.
    pub fn refs_after(&self) -> Refs {
        let mut refs = Refs::clone(&self.refs_before);
        for (name, moved) in self.step.moved_refs().chain(&self.tracking) {
            moved.apply_to(name, &mut refs);
        }
        refs
    }

    /// The value of one ref, if the whole change is allowed.
    pub fn ref_after(&self, name: &str) -> Option<&String> {
        let moved = self.step.refs.get(name).or(self.tracking.get(name));
        moved.map_or(self.refs_before.get(name), |moved| moved.new.as_ref())
    }

    pub fn pushed_stashes(&self) -> Vec<Id> {
        self.step.files.get(STASH_LOG).map(|list| stashes_only_in(&list.new, &list.old)).unwrap_or_default()
    }

    pub fn dropped_stashes(&self) -> Vec<Id> {
        self.step.files.get(STASH_LOG).map(|list| stashes_only_in(&list.old, &list.new)).unwrap_or_default()
    }
}

fn stashes_only_in(list: &Option<Content>, other: &Option<Content>) -> Vec<Id> {
    let others = refs::stashes(other.as_ref());
    refs::stashes(list.as_ref()).into_iter().filter(|id| !others.contains(id)).collect()
}
