//! Takes the checkpoints of format versions 1 and 2 into a conversation's log.
//!
//! Those kept the requests that had ended in one list. A request that was killed left a snapshot of the workspace, with
//! a line for each thing learnt since. Their contents lie in the store as they do today.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::entry::{Entry, Node, Omission};
use super::history::{Author, CallFacts, PendingCall, Request};
use super::ledger::{Ledger, Snapshot, new_id};
use super::log::Log;
use super::scan;
use super::set::{Change, ChangeSet, add};
use crate::common::state::{List, about};
use crate::gate::Layers;
use crate::workspace::stamp::{Time, time};

/// The files that name contents.
pub const FILES: [&str; 2] = ["requests.json", "open.jsonl"];
/// Stood before a blob's id in the place of a digest, for a content that had not been copied out of git.
const IN_GIT: &str = "git:";
const AFTERLIFE: Time = 300_000_000;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    /// A call ran from and until, and its changes were judged.
    Ran(IgnoredAny, Time),
    /// What was at a path through no doing of the request's.
    Named(String, Option<Entry>),
    Changed(String, Change),
    Layers(Value),
    /// A command was about to start.
    Command(IgnoredAny, CallFacts),
}

pub fn is_due(folder: &Path) -> bool {
    FILES.iter().any(|name| folder.join(name).exists())
}

pub fn take_over(ledger: &Ledger, folder: &Path, log: &mut Log) -> io::Result<()> {
    if !is_due(folder) {
        return Ok(());
    }
    let [ended, open] = FILES.map(|name| folder.join(name));
    let mut requests = List::<Request>::at(ended.clone()).read()?;
    if let Some((request, call)) = killed_request(ledger, &open)? {
        requests.push(request);
        log.history.calls.insert(new_id(), call);
    }
    // A kill may have come between an earlier upgrade and the removal of these files.
    requests.retain(|old| !old.changes.is_empty() && log.history.requests.iter().all(|known| known.began != old.began));
    log.history.requests.splice(..0, requests);
    log.rewrite()?;
    for name in FILES.into_iter().chain(["requests.lock", "undoing"]) {
        match fs::remove_file(folder.join(name)) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(about(folder)(error)),
            _ => {}
        }
    }
    Ok(())
}

/// What a killed request is known to have changed, and the rest as a call that is still to be judged.
fn killed_request(ledger: &Ledger, file: &Path) -> io::Result<Option<(Request, PendingCall)>> {
    let bytes = match fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        bytes => bytes.map_err(about(file))?,
    };
    let mut lines = bytes.split(|byte| *byte == b'\n');
    // A power cut can leave the snapshot torn, and then there is nothing to go back to.
    let Ok(mut snapshot) = serde_json::from_slice::<Snapshot>(lines.next().unwrap_or_default()) else {
        return Ok(None);
    };
    let began = snapshot.taken;
    let mut request = Request { began, attempts: 0, changes: ChangeSet::new(), repositories: Vec::new() };
    let mut call = PendingCall { began, request: began, ..PendingCall::default() };
    let mut command = None;
    let mut until = began;
    for line in lines.filter_map(|line| serde_json::from_slice(line).ok()) {
        match line {
            Line::Named(path, entry) => set(&mut snapshot, path, entry),
            Line::Changed(path, change) => {
                set(&mut snapshot, path.clone(), change.after.clone());
                add(&mut request.changes, &path, change);
            }
            Line::Layers(layers) => call.layers = layers,
            Line::Command(_, facts) => command = Some(facts),
            Line::Ran(_, ended) => {
                command = None;
                // Version 1 logged no changes, but only when its calls ran.
                until = if snapshot.version == 1 { ended } else { until };
            }
        }
    }
    call.facts = CallFacts { author: Author::Unconfined, ..CallFacts::default() };
    if let Some(facts) = command {
        call.facts = CallFacts { author: Author::ScannedCommand, ..facts };
        until = time(file.metadata()?.modified()?) + AFTERLIFE;
    }
    (call.changes, _) = scan::compare(ledger, &Layers::from_shape(&call.layers).unwrap_or_default(), &snapshot)?;
    for before in call.changes.values_mut().flat_map(|change| &mut change.before) {
        copy_from_git(ledger, before);
    }
    scan::mark_later_changes(ledger, &mut call.changes, until);
    Ok(Some((request, call)))
}

fn set(snapshot: &mut Snapshot, path: String, entry: Option<Entry>) {
    match entry {
        Some(entry) => snapshot.entries.insert(path, entry),
        None => snapshot.entries.remove(&path),
    };
}

fn copy_from_git(ledger: &Ledger, Entry(node, _): &mut Entry) {
    let Node::File { digest, .. } = node else { return };
    let Some(blob) = digest.strip_prefix(IN_GIT) else { return };
    let content = ledger.git().output(&["cat-file", "blob", blob], "");
    match content.and_then(|content| ledger.store.put(&content[..], content.len() as u64)) {
        Ok(Some(copied)) => *digest = copied,
        _ => *node = Node::Omitted(Omission::Unreadable),
    }
}
