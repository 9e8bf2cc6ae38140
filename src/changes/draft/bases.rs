//! What each path that a draft has touched held before: the common ancestor of a merge.
//!
//! The logs know that, but forget their oldest requests, so it is also kept in a list of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::changes::entry::{Entry, is_in_git, same};
use crate::changes::ledger::Ledger;
use crate::changes::log;
use crate::changes::output::Cover;
use crate::changes::store::Store;
use crate::common::state::List;

/// Where a draft's files are, as seen from outside it.
#[derive(Clone)]
pub struct DraftFiles {
    /// The copy of the workspace.
    pub tree: PathBuf,
    pub state: PathBuf,
    /// The paths that were not copied, and so are never applied.
    pub uncopied: BTreeSet<PathBuf>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Base {
    pub entry: Option<Entry>,
    /// In the draft, the path is build output.
    pub is_output: bool,
    /// The draft's file has been given the markers of a conflict.
    pub has_markers: bool,
    /// What the workspace held before the last apply, and the base then. That holds again if the person undoes the apply.
    pub earlier: Option<Box<(Option<Entry>, Base)>>,
}

impl Base {
    /// This one, or an earlier one if the workspace is back at what it held then.
    pub fn standing(self, persons: Option<&Entry>) -> Self {
        match self.earlier {
            Some(earlier) if same(earlier.0.as_ref(), persons) => earlier.1.standing(persons),
            _ => self,
        }
    }
}

/// By encoded path.
pub type Bases = BTreeMap<String, Base>;

fn list(state: &Path) -> List<(String, Base)> {
    List::at(state.join("bases.json"))
}

pub fn store_in(state: &Path) -> Store {
    Store::new(state.join("checkpoints"), Default::default())
}

/// With what a call had changed when the draft was killed.
pub fn read(state: &Path) -> io::Result<Bases> {
    let mut firsts = Vec::new();
    for folder in store_in(state).conversations()? {
        let history = log::read(&folder)?.unwrap_or_default();
        let ended = history.requests.iter().map(|request| (request.began, &request.changes));
        for (time, changes) in ended.chain(history.calls.values().map(|call| (call.began, &call.changes))) {
            let first_of = changes.iter().filter_map(|(path, change)| Some((path, change.chain().last()?)));
            firsts.extend(first_of.map(|(path, first)| (time, path.clone(), first.before.clone())));
        }
        for call in history.calls.into_values() {
            firsts.extend(call.unfinished.into_iter().map(|(path, before)| (call.began, path, before)));
        }
    }
    firsts.sort_by_key(|(time, ..)| *time);
    let mut bases = Bases::from_iter(list(state).read()?);
    for (_, path, entry) in firsts.into_iter().filter(|(_, path, _)| !is_in_git(path)) {
        bases.entry(path).or_insert(Base { entry, ..Base::default() });
    }
    Ok(bases)
}

/// For the ledger of a draft, which alone can tell what is build output there.
pub fn remember_bases(ledger: &Ledger) -> io::Result<()> {
    let mut bases = read(&ledger.config.state)?;
    ledger.refresh_output();
    for (path, base) in &mut bases {
        // The draft's own marker or manifest does not make build output of a file that was there before.
        let cover = ledger.output().cover(path);
        base.is_output = cover == Cover::All || cover == Cover::AgentsFiles && base.entry.is_none();
    }
    list(&ledger.config.state).update(|stored| *stored = bases.into_iter().collect())?;
    let mut written = ledger.output().written.clone();
    output_folders(&ledger.config.state).update(|stored| {
        written.extend(stored.drain(..));
        stored.extend(written);
    })
}

/// The folders of build output that the draft's commands have written to, which is in no log.
pub fn output_folders(state: &Path) -> List<String> {
    List::at(state.join("output.json"))
}

/// The git folders that the draft's commands have made.
pub fn made_repositories(state: &Path) -> List<String> {
    List::at(state.join("repositories.json"))
}

/// Makes these the ancestors from now on. Their contents must be in the draft's store.
pub fn replace(state: &Path, entries: Vec<(String, Base)>) -> io::Result<()> {
    let mut bases = read(state)?;
    bases.extend(entries);
    list(state).update(|stored| *stored = bases.into_iter().collect())
}

/// Copies the content of an entry, if it has one, from one store to another.
pub fn pass_on(entry: Option<&Entry>, from: &Store, to: &Store) -> io::Result<()> {
    match entry.and_then(|entry| Some((entry.digest()?, entry.1.size))) {
        Some((digest, size)) if !to.has(digest, size) => to.put(&from.read(digest)?[..], size).map(drop),
        _ => Ok(()),
    }
}
