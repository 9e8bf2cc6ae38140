//! Gets a stretch of a call ready to be judged, with no question asked yet. A recovery does the same.

use std::collections::BTreeSet;

use super::checks::Checks;
use super::entry::{decode, file, is_in_git};
use super::history::{Author, History, Id, PendingCall, Record};
use super::ledger::Ledger;
use super::output::Cover;
use super::set::{Change, ChangeSet, append};
use crate::gate::Layers;

/// One stretch of a call, with all that is needed to judge it.
pub struct Review {
    pub call: PendingCall,
    /// What the call changed, with what it wrote for the paths that are held aside.
    pub changes: ChangeSet,
    pub checks: Checks,
    /// The files that the person's git would obey, and that therefore need a yes.
    pub obeyed: BTreeSet<String>,
    /// Takes the call's build output, and its harmless changes to git's own files, out of the log.
    pub dropped: Record,
}

impl Review {
    pub fn new(ledger: &Ledger, layers: &Layers, id: Id, history: Earlier, held: &ChangeSet) -> Self {
        let Earlier { mut call, net } = history;
        // The write broker has examined every other content before it wrote it.
        let unexamined = call.changes.iter().filter(|(_, change)| change.scanned || change.after.is_none()).chain(held);
        let obeyed = if call.facts.is_confined { obeyed(ledger, layers, unexamined) } else { BTreeSet::new() };
        let may_drop = call.facts.author != Author::FileTool && !call.facts.planning;
        let dropped = call
            .changes
            .extract_if(.., |path, change| may_drop && !obeyed.contains(path) && needs_no_record(ledger, path, change));
        let dropped = Vec::from_iter(dropped.map(|(path, _)| path));
        ledger.note_failure(ledger.output().made.flush());
        let mut changes = call.changes.clone();
        append(&mut changes, held.clone());
        let is_judged = call.facts.author.is_judged() && !call.facts.planning && !changes.is_empty();
        let checks = if is_judged { Checks::of(ledger, layers, &call, &changes, net) } else { Checks::default() };
        Self { call, changes, checks, obeyed, dropped: Record::Dropped(id, dropped) }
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

/// Whether the path is one of git's own files or build output, neither of which `/undo` brings back.
fn needs_no_record(ledger: &Ledger, path: &str, change: &Change) -> bool {
    // The `.git` file of a submodule or a worktree comes and goes with its files.
    let is_pointer = decode(path).ends_with(".git") && change.is_of_file();
    is_in_git(path) && !is_pointer || becomes_output(ledger, path, change)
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

/// The changed files that the person's git would obey, such as hooks and settings, unless the change is harmless.
pub fn obeyed<'a>(
    ledger: &Ledger,
    layers: &Layers,
    changes: impl Iterator<Item = (&'a String, &'a Change)>,
) -> BTreeSet<String> {
    let git = &ledger.config.git;
    let mut obeyed = BTreeSet::new();
    let mut hooks = None;
    for (path, change) in changes.filter(|(_, change)| change.is_of_file()) {
        let absolute = ledger.root().join(decode(path));
        let hooks = &hooks.get_or_insert_with(|| git.user_config()).hooks;
        if !git.obeys(hooks, &absolute, file(&change.before).is_none()) {
            continue;
        }
        let [old, new] = [&change.before, &change.after].map(|side| ledger.as_content(path, file(side)?));
        let is_unreadable = new.is_none() && file(&change.after).is_some();
        if is_unreadable || !git.is_harmless(&absolute, old.as_ref(), new.as_ref(), layers) {
            obeyed.insert(path.clone());
        }
    }
    obeyed
}
