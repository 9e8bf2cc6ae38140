//! Gets a stretch of a call ready to be judged, with no question asked yet. A recovery does the same.

use std::collections::BTreeSet;
use std::path::Path;

use super::checks::Checks;
use super::entry::{decode, encode_path, file, is_in_git};
use super::history::{Author, History, Id, PendingCall, Record};
use super::ledger::{Ledger, Written};
use super::output::Cover;
use super::set::{Change, ChangeSet, append};
use super::store::CHUNK_BYTES;
use crate::gate::Layers;

pub struct Review {
    pub call: PendingCall,
    /// What the call changed, with what it wrote for the paths that are held aside.
    pub changes: ChangeSet,
    pub checks: Checks,
    /// The files that would have the person's git run a program.
    pub harmful: BTreeSet<String>,
    /// Takes the call's build output, and its harmless changes to git's own files, out of the log.
    pub dropped: Record,
}

impl Review {
    pub fn new(ledger: &Ledger, layers: &Layers, id: Id, history: Earlier, held: &ChangeSet) -> Self {
        let Earlier { mut call, net } = history;
        let harmful = if call.facts.is_confined { harmful(ledger, &call.changes) } else { BTreeSet::new() };
        let is_dropped = |path: &String, change: &mut Change| {
            let is_spared = call.facts.author != Author::FileTool && !call.facts.planning && !harmful.contains(path);
            is_spared && (is_in_git(path) || becomes_output(ledger, path, change))
        };
        let dropped = Vec::from_iter(call.changes.extract_if(.., is_dropped).map(|(path, _)| path));
        ledger.note_failure(ledger.output().made.flush());
        let mut changes = call.changes.clone();
        changes.retain(|path, _| !harmful.contains(path));
        append(&mut changes, held.clone());
        let is_judged = call.facts.author.is_judged() && !call.facts.planning && !changes.is_empty();
        let checks = if is_judged { Checks::of(ledger, layers, &call, &changes, net) } else { Checks::default() };
        Self { call, changes, checks, harmful, dropped: Record::Dropped(id, dropped) }
    }
}

/// What a review needs of the log, taken out so that other calls need not wait for it.
pub struct Earlier {
    pub call: PendingCall,
    /// All that the conversation had changed before the call.
    net: ChangeSet,
}

impl Earlier {
    pub fn of(history: &History, id: Id) -> Self {
        let call = history.calls.get(&id).cloned().unwrap_or_default();
        Self { net: if call.changes.is_empty() { ChangeSet::new() } else { history.net() }, call }
    }
}

/// Whether the path is build output by now. A tool may write its marker after its first files, as `venv` does.
fn becomes_output(ledger: &Ledger, path: &str, change: &Change) -> bool {
    let mut output = ledger.output();
    let cover = if change.is_of_file() { output.cover(path) } else { output.cover_inside(path) };
    // A file with no copy may be the only one of a file that was moved here.
    let is_made = change.before.is_none() && change.after.as_ref().is_some_and(|after| after.omission().is_none());
    if cover == Cover::AgentsFiles && is_made {
        output.made.set(path, true);
    }
    // Where only a scan has looked, a new marker may seem to be the person's.
    is_made && cover != Cover::None || !change.scanned && cover == Cover::All
}

/// The paths among `changes` that would have the person's git run a program.
pub fn harmful(ledger: &Ledger, changes: &ChangeSet) -> BTreeSet<String> {
    let written = |(path, change): (&String, &Change)| {
        let old = file(&change.before).filter(|old| old.1.size <= CHUNK_BYTES as u64);
        let absolute = ledger.root().join(decode(path));
        let old =
            old.filter(|_| ledger.config.vet.is_control_file(&absolute)).and_then(|old| ledger.read(path, old).ok());
        Written { path: absolute, is_new: file(&change.before).is_none(), old }
    };
    let all = Vec::from_iter(changes.iter().filter(|(_, change)| change.after.is_some()).map(written));
    let key = |path: &Path| encode_path(path.strip_prefix(ledger.root()).unwrap_or(path));
    match ledger.config.vet.harmful(&all) {
        Ok(found) => found.iter().map(|path| key(path)).collect(),
        // What could not be vetted does not stay.
        Err(_) => changes.keys().filter(|path| is_in_git(path)).cloned().collect(),
    }
}
