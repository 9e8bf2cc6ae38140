//! What a conversation's log amounts to, and the records that it is made of. Touches no file.
//!
//! Invariant: a running program and the next start after a kill learn the state from the same records, by `apply`.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::entry::Entry;
use super::set::{Change, ChangeSet, add, append};
use crate::git;
use crate::workspace::stamp::Time;

const MAX_REQUESTS: usize = 200;

/// Names a call or a restore.
pub type Id = u64;

/// Who makes a call's changes, which decides how they are found and whether they are judged.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Author {
    /// Each of its writes goes through the write broker.
    #[default]
    Command,
    /// A command with no write broker, whose changes a scan finds.
    ScannedCommand,
    /// The gate has judged its one write beforehand.
    FileTool,
    /// `run_outside` or an MCP tool, which the gate has allowed to do anything. A scan finds its changes.
    Unconfined,
}

impl Author {
    pub fn is_scanned(self) -> bool {
        matches!(self, Self::ScannedCommand | Self::Unconfined)
    }

    pub fn is_judged(self) -> bool {
        matches!(self, Self::Command | Self::ScannedCommand)
    }
}

/// What the verdict on a call's changes depends on, besides the changes.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CallFacts {
    pub author: Author,
    /// It runs in the sandbox, so nothing that it leaves may have the person's git run a program.
    #[serde(alias = "confined")]
    pub is_confined: bool,
    /// It was allowed to write where the person's layers would ask.
    pub asks_lifted: bool,
    /// It was allowed a `git_write` that removes files, so its removals are not counted.
    pub git_write: bool,
    /// It may discard uncommitted edits, which is then judged as their removal.
    pub discards: bool,
    /// It names `git stash`.
    pub stashes: bool,
    /// It may commit with no private copy, so a content that is committed afterwards need not have been before.
    pub may_commit: bool,
    /// The files that the gate has already allowed, as its redirects.
    pub approved: Vec<String>,
    pub background: bool,
    /// Its request has ended, or it only moves between the person's own versions, so the task policy has no say.
    #[serde(alias = "after_request")]
    pub free_of_task: bool,
    /// It ran in plan mode, so even its build output is logged, and all is put back.
    pub planning: bool,
    /// Its changes have not been made yet, so the workspace still holds all that they would remove.
    #[serde(skip)]
    pub is_foreseen: bool,
}

/// A call whose changes have not been judged yet.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PendingCall {
    pub facts: CallFacts,
    pub began: Time,
    /// When its request began.
    pub request: Time,
    /// The policy layers that judge it after a kill.
    pub layers: Value,
    pub changes: ChangeSet,
    /// The paths that it may still be writing, each as it was before.
    pub unfinished: BTreeMap<String, Option<Entry>>,
    /// The objects that were carried back for it from a private copy of a repository.
    #[serde(skip)]
    pub new_objects: HashSet<String>,
}

/// What one request changed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    pub began: Time,
    /// How often an undo has left some of it standing.
    pub attempts: u32,
    pub changes: ChangeSet,
    /// What was carried back to repositories, in order.
    #[serde(default)]
    pub repositories: Vec<git::Step>,
}

impl Request {
    /// What two undos have left standing no longer blocks the way to earlier requests.
    pub fn is_due(&self) -> bool {
        self.attempts < 2
    }
}

/// Why files are restored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Refusal,
    /// What a command built in plan mode is taken away again.
    Planning,
    /// What was held aside has been agreed to.
    Agreement,
    Undo,
    Redo,
    /// A draft is applied.
    Draft,
}

/// One path of a restore. It is to go from `seen` to the change's `before`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Step {
    pub change: Change,
    /// What was there when the restore was decided. It differs from the change's `after` only with consent.
    pub seen: Option<Entry>,
    /// The person has agreed to replace it although another program has it open.
    pub in_use: bool,
}

/// A restore that has been decided. Carrying it out a second time does no harm.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Restore {
    pub id: Id,
    pub purpose: Purpose,
    /// When the request began whose changes it adds to or takes from.
    pub request: Time,
    /// Where what it replaces is kept.
    pub kept: PathBuf,
    pub steps: BTreeMap<String, Step>,
    /// The changes to repositories that an undo has taken back, or a redo has made again, just before. For a
    /// draft, those that it is about to make.
    #[serde(default)]
    pub repositories: Vec<git::Step>,
}

/// One line of the log.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// Everything so far. A log starts with one.
    Start(Box<History>),
    Began(Id, Box<PendingCall>),
    /// A call is about to change a path, which holds this. Its content is in the store by now.
    Changing(Id, String, Option<Entry>),
    /// The path holds this now, and whether another program may have written too.
    Changed(Id, String, Option<Entry>, bool),
    /// A scan has found these.
    Found(Id, ChangeSet),
    /// These paths are no longer the call's to answer for.
    Dropped(Id, Vec<String>),
    /// A call has been judged. It is one record with the restores that follow, so that a kill cannot part them.
    Ended(Id, Vec<Restore>),
    /// A command of the request that began at this time has changed repositories.
    Carried(Time, Vec<git::Step>),
    Restoring(Restore),
    Restored {
        id: Id,
        /// What each restored path holds now.
        done: BTreeMap<String, Option<Entry>>,
        /// The paths that no later attempt could restore either.
        given_up: BTreeSet<String>,
        /// False if the disk was full, so that the rest is tried again.
        finished: bool,
    },
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct History {
    pub requests: Vec<Request>,
    /// What each undo changed, for as long as it can be redone.
    pub undone: Vec<ChangeSet>,
    /// What the latest of those took back in repositories. A log of version 2 has only the list above.
    #[serde(default)]
    pub undone_in_repositories: Vec<Vec<git::Step>>,
    pub calls: BTreeMap<Id, PendingCall>,
    pub restores: BTreeMap<Id, Restore>,
}

impl History {
    /// Brings the state up to date with one more record.
    pub fn apply(&mut self, record: Record) {
        match record {
            Record::Start(history) => *self = *history,
            Record::Began(id, call) => {
                self.calls.insert(id, *call);
            }
            Record::Changing(id, path, before) => {
                if let Some(call) = self.calls.get_mut(&id) {
                    call.unfinished.entry(path).or_insert(before);
                }
            }
            Record::Changed(id, path, after, unsure) => {
                if let Some(call) = self.calls.get_mut(&id)
                    && let Some(before) = call.unfinished.remove(&path)
                {
                    add(&mut call.changes, &path, Change { unsure, ..Change::new(before, after) });
                }
            }
            Record::Found(id, changes) => {
                if let Some(call) = self.calls.get_mut(&id) {
                    append(&mut call.changes, changes);
                }
            }
            Record::Dropped(id, paths) => {
                let Some(call) = self.calls.get_mut(&id) else { return };
                for path in paths {
                    call.changes.remove(&path);
                    call.unfinished.remove(&path);
                }
            }
            Record::Ended(id, restores) => {
                self.end_call(id);
                self.restores.extend(restores.into_iter().map(|restore| (restore.id, restore)));
            }
            Record::Carried(request, steps) => {
                self.forget_undone();
                self.request(request).repositories.extend(steps);
            }
            Record::Restoring(restore) => {
                self.restores.insert(restore.id, restore);
            }
            Record::Restored { id, done, given_up, finished } => self.end_restore(id, done, &given_up, finished),
        }
    }

    pub fn is_unfinished(&self) -> bool {
        !self.calls.is_empty() || !self.restores.is_empty()
    }

    /// All that the conversation has changed and not undone.
    pub fn net(&self) -> ChangeSet {
        let mut net = ChangeSet::new();
        for request in &self.requests {
            append(&mut net, request.changes.clone());
        }
        net
    }

    /// Every entry whose content may be needed again.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        let sets = self.requests.iter().map(|request| &request.changes).chain(&self.undone);
        let sets = sets.chain(self.calls.values().map(|call| &call.changes));
        let steps = self.restores.values().flat_map(|restore| restore.steps.values());
        let changes = sets.flat_map(BTreeMap::values).chain(steps.clone().map(|step| &step.change));
        let sides = changes.flat_map(Change::chain).flat_map(|change| [&change.before, &change.after]);
        let unfinished = self.calls.values().flat_map(|call| call.unfinished.values());
        sides.chain(unfinished).chain(steps.map(|step| &step.seen)).flatten()
    }

    fn forget_undone(&mut self) {
        self.undone.clear();
        self.undone_in_repositories.clear();
    }

    fn end_call(&mut self, id: Id) {
        let Some(call) = self.calls.remove(&id).filter(|call| !call.changes.is_empty()) else { return };
        // A server that writes its log must not cost the person their `/redo`.
        if !call.facts.background && !call.facts.planning {
            self.forget_undone();
        }
        append(&mut self.request(call.request).changes, call.changes);
        self.tidy();
    }

    /// Adds what a restore has `done` to its request, and keeps track of what can be undone and redone.
    fn end_restore(
        &mut self,
        id: Id,
        done: BTreeMap<String, Option<Entry>>,
        given_up: &BTreeSet<String>,
        finished: bool,
    ) {
        let Some(mut restore) = self.restores.remove(&id) else { return };
        let takes_back = !matches!(restore.purpose, Purpose::Agreement | Purpose::Redo | Purpose::Draft);
        let mut inverse = ChangeSet::new();
        let request = self.request(restore.request);
        for (path, now) in done {
            let Some(Step { change, seen, .. }) = restore.steps.remove(&path) else { continue };
            // Whatever was there in the end, the agent's change is what this cancels.
            let from = match request.changes.get(&path) {
                Some(made) if takes_back => made.after.clone(),
                _ => change.after,
            };
            add(&mut request.changes, &path, Change::new(from, now.clone()));
            add(&mut inverse, &path, Change::new(seen, now));
        }
        let repositories = std::mem::take(&mut restore.repositories);
        if matches!(restore.purpose, Purpose::Redo | Purpose::Draft) {
            request.repositories.extend(repositories.clone());
        } else if restore.purpose == Purpose::Undo {
            request.repositories.truncate(request.repositories.len().saturating_sub(repositories.len()));
            request.attempts += u32::from(finished);
            request.changes.retain(|path, _| !given_up.contains(path));
            // A later request was passed over because its changes were gone. Now they would look like the person's.
            for later in self.requests.iter_mut().filter(|later| later.began > restore.request && later.is_due()) {
                later.changes.retain(|path, _| !inverse.contains_key(path));
            }
        }
        match restore.purpose {
            Purpose::Undo if !inverse.is_empty() || !repositories.is_empty() => {
                self.undone.push(inverse);
                self.undone_in_repositories.push(repositories);
            }
            Purpose::Redo if finished => {
                self.undone.pop();
                self.undone_in_repositories.pop();
            }
            Purpose::Draft => self.forget_undone(),
            _ => {}
        }
        if !finished {
            self.restores.insert(id, restore);
        }
        self.tidy();
    }

    /// The request that began at this time, which is added if it has no changes yet.
    fn request(&mut self, began: Time) -> &mut Request {
        let at = self.requests.iter().rposition(|request| request.began == began).unwrap_or_else(|| {
            self.requests.push(Request { began, attempts: 0, changes: ChangeSet::new(), repositories: Vec::new() });
            self.requests.len() - 1
        });
        &mut self.requests[at]
    }

    fn tidy(&mut self) {
        self.requests.retain(|request| !request.changes.is_empty() || !request.repositories.is_empty());
        self.requests.drain(..self.requests.len().saturating_sub(MAX_REQUESTS));
    }
}
