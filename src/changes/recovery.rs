//! Finishes what a killed program left: its restores, and the judging of its last calls.
//!
//! Nobody is asked. What the policy would have asked about is put back, unless somebody may have touched it since.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

use rustix::fs::AtFlags;

use super::checks::objection;
use super::draft::finish_repositories;
use super::entry::{Entry, Node, encode_path, same};
use super::history::{Author, Id, PendingCall, Purpose, Record};
use super::ledger::{Keep, Ledger, draft_name};
use super::log::{self, Log};
use super::plan::{Decided, Plan};
use super::restore::carry_out;
use super::review::{Earlier, Review};
use super::set::{Change, ChangeSet, with_folders};
use super::{scan, upgrade};
use crate::gate::Layers;
use crate::workspace::stamp::{Stamp, Time};

/// How long after its last heartbeat a killed program's command may still have written.
const AFTERLIFE: Time = 300_000_000;

/// Returns what to tell the person, and costs next to nothing if nobody was killed.
pub fn recover(ledger: &Ledger) -> io::Result<Vec<String>> {
    let mut told = Vec::new();
    for folder in ledger.store.conversations()? {
        if !log::is_unfinished(&folder) && !upgrade::is_due(&folder) {
            continue;
        }
        let _in_use = ledger.store.enter()?;
        // The program that has the log is alive, and finishes its own work.
        let Some(mut log) = Log::open(&folder)? else { continue };
        tracing::debug!(
            ?folder,
            calls = log.history.calls.len(),
            restores = log.history.restores.len(),
            "finishing what an earlier run left"
        );
        ledger.refresh_output();
        upgrade::take_over(ledger, &folder, &mut log)?;
        told.extend(finish(ledger, &mut log)?);
    }
    Ok(told)
}

/// For files that no log names. The caller repeats it after a kill, so it needs no log.
pub fn take_back(ledger: &Ledger, files: Vec<(PathBuf, Option<Vec<u8>>)>) -> io::Result<String> {
    let _in_use = ledger.store.enter()?;
    let mut changes = ChangeSet::new();
    for (path, old) in files {
        let path = encode_path(path.strip_prefix(ledger.root()).unwrap_or(&path));
        let digest = old.map(|old| ledger.store.put(&old[..], old.len() as u64)).transpose()?.flatten();
        let before = digest.map(|digest| Entry(Node::File { digest, mode: 0o644 }, Stamp::default()));
        changes.insert(path.clone(), Change::new(before, ledger.look(&path, Keep::Digest)?));
    }
    let (restored, _) = carry_out(ledger, Plan::new(ledger, Purpose::Refusal, changes).decide(ledger, 0, false));
    if restored.is_unfinished {
        return Err(io::ErrorKind::StorageFull.into());
    }
    Ok(format!("a command of a run that was killed wrote where it may not. {}", restored.describe()))
}

/// Carries on the restores of one log, and then judges its calls in the order in which they began.
fn finish(ledger: &Ledger, log: &mut Log) -> io::Result<Vec<String>> {
    let mut told = Vec::new();
    for restore in log.history.restores.clone().into_values() {
        let what = match restore.purpose {
            Purpose::Undo => "an /undo",
            Purpose::Redo => "a /redo",
            Purpose::Draft => "applying a draft",
            Purpose::Agreement => "putting a command's files in place",
            Purpose::Refusal | Purpose::Planning => "putting a command's changes back",
        };
        if restore.purpose == Purpose::Draft {
            let left = finish_repositories(ledger, &restore).left;
            told.extend(left.into_iter().map(|(name, why)| format!("{name} stays as it is: {why}")));
        }
        let outcome = restore_in(ledger, log, Decided { restore, left: BTreeMap::new(), given_up: BTreeSet::new() });
        told.push(format!("{what} was cut short by a kill or a full disk, and has now been carried on. {outcome}"));
    }
    let mut calls = Vec::from_iter(log.history.calls.clone());
    calls.sort_by_key(|(_, call)| call.began);
    for (id, call) in calls {
        complete(ledger, log, id, &call)?;
        told.extend(judge(ledger, log, id, &call));
    }
    log.flush()?;
    log.unmark()?;
    Ok(told)
}

/// Logs what became of the paths that the call was still writing.
fn complete(ledger: &Ledger, log: &mut Log, id: Id, call: &PendingCall) -> io::Result<()> {
    let until = log.last_beat + AFTERLIFE;
    for (path, before) in &call.unfinished {
        if call.facts.author == Author::FileTool
            && let Ok(slot) = ledger.slot(path, false)
        {
            // This usually fails, since the draft is there only if the kill came in the middle of the write.
            _ = rustix::fs::unlinkat(&slot.folder, draft_name(id, path), AtFlags::empty());
        }
        let now = ledger.look(path, Keep::Digest).unwrap_or_else(|_| before.clone());
        let unsure = now.as_ref().is_some_and(|now| now.1.changed > until) && !same(before.as_ref(), now.as_ref());
        log.queue(Record::Changed(id, path.clone(), now, unsure));
    }
    let snapshot = call.facts.author.is_scanned().then(|| scan::stored(ledger));
    // A later snapshot is another program's, and has this call's changes in it already.
    if let Some(snapshot) = snapshot.filter(|snapshot| snapshot.version > 0 && snapshot.taken <= call.began) {
        let (mut found, _) = scan::compare(ledger, &layers_of(call), &snapshot)?;
        scan::mark_later_changes(ledger, &mut found, until);
        log.queue(Record::Found(id, found));
    }
    Ok(())
}

/// Puts back all that the policy does not allow unasked. Gives what to tell the person, if there was any.
fn judge(ledger: &Ledger, log: &mut Log, id: Id, call: &PendingCall) -> Option<String> {
    let layers = layers_of(call);
    let earlier = Earlier::of(&log.history, id);
    let Review { call, changes, checks, obeyed, dropped } = Review::new(ledger, &layers, id, earlier, &BTreeMap::new());
    let objected = checks.files.iter().filter(|(_, checks)| objection(&layers, checks).is_some());
    let mut refused: BTreeSet<String> = objected.map(|(path, _)| path.clone()).chain(obeyed).collect();
    checks.widen(&mut refused, &changes);
    let plan = if call.facts.planning {
        Plan::new(ledger, Purpose::Planning, call.changes)
    } else {
        Plan::new(ledger, Purpose::Refusal, with_folders(&call.changes, &refused))
    };
    log.queue(dropped);
    if plan.is_empty() {
        log.queue(Record::Ended(id, Vec::new()));
        return None;
    }
    let decided = plan.decide(ledger, call.request, false);
    // Without the record, the start after another kill judges the call once more.
    ledger.note_failure(log.write(Record::Ended(id, vec![decided.restore.clone()])));
    let outcome = restore_in(ledger, log, decided);
    Some(format!("a command of a run that was killed made changes that the policy does not allow unasked. {outcome}"))
}

fn restore_in(ledger: &Ledger, log: &mut Log, decided: Decided) -> String {
    let (restored, record) = carry_out(ledger, decided);
    ledger.note_failure(log.write(record));
    restored.describe()
}

/// Layers that cannot be read allow nothing.
fn layers_of(call: &PendingCall) -> Layers {
    Layers::from_shape(&call.layers).unwrap_or_default()
}
