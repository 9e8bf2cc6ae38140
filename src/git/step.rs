//! One change to a real repository, as plain data that can be applied, stored and taken back.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::entry::EntryChange;
use super::folder::Content;
use super::id::Id;
use super::parts::Part;
use super::refs::{Kind, Refs};

/// Nothing stands for what does not exist.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Move<T> {
    pub old: Option<T>,
    pub new: Option<T>,
}

impl<T: PartialEq> Move<T> {
    pub fn is_change(&self) -> bool {
        self.old != self.new
    }
}

impl Move<String> {
    pub fn apply_to(&self, name: &str, refs: &mut Refs) {
        match &self.new {
            Some(value) => refs.insert(name.to_owned(), value.clone()),
            None => refs.remove(name),
        };
    }
}

/// By the ref's name.
pub type RefMoves = BTreeMap<String, Move<String>>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Step {
    /// The real git folder.
    pub repository: PathBuf,
    /// For each checkout that changes, this has `HEAD` and the branches that it names, even if those stay as they are.
    pub refs: RefMoves,
    /// By the path in the git folder.
    pub files: BTreeMap<String, Move<Content>>,
    /// By checkout.
    pub entries: BTreeMap<String, Vec<EntryChange>>,
    /// The commits that the command made and put on a ref.
    pub made: Vec<Id>,
    /// The command also pushed.
    pub has_pushed: bool,
}

impl Step {
    pub fn in_repository(repository: impl Into<PathBuf>) -> Self {
        Self { repository: repository.into(), ..Self::default() }
    }

    pub fn moved_refs(&self) -> impl Iterator<Item = (&String, &Move<String>)> {
        self.refs.iter().filter(|(_, moved)| moved.is_change())
    }

    pub fn is_empty(&self) -> bool {
        self.moved_refs().next().is_none() && self.files.is_empty() && self.entries.is_empty()
    }

    /// The part that `/undo` takes back, if any. What a remote has is not ours to undo, and settings were agreed to.
    pub fn undoable(mut self) -> Option<Self> {
        self.refs.retain(|name, _| Kind::of(name) != Kind::Tracking);
        self.files.retain(|path, _| {
            !matches!(Part::of(path), Part::Settings | Part::Hook | Part::Shallow) && !path.ends_with("FETCH_HEAD")
        });
        (!self.is_empty()).then_some(self)
    }

    /// The step that takes this one back.
    pub fn inverse(&self) -> Self {
        let mut step = self.clone();
        for moved in step.refs.values_mut() {
            std::mem::swap(&mut moved.old, &mut moved.new);
        }
        for moved in step.files.values_mut() {
            std::mem::swap(&mut moved.old, &mut moved.new);
        }
        for change in step.entries.values_mut().flatten() {
            std::mem::swap(&mut change.old, &mut change.new);
            // What the entry remembered of its file is out of date, so git must look at that again.
            for entry in &mut change.new {
                entry.stat = Default::default();
            }
        }
        step
    }
}
