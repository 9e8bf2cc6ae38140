//! One call's part of the conversation's log.
//!
//! A call is logged in stretches, each under an id of its own, and each stretch is judged by itself. Most calls have one.
//! A background command is cut into a new stretch each time that its changes are settled.

use std::sync::Arc;

use super::entry::{Entry, same};
use super::history::{CallFacts, Id, PendingCall, Record};
use super::ledger::{Ledger, new_id};
use super::set::{Change, append};
use super::store::InUse;
use crate::common::state::lock;
use crate::gate::Gate;
use crate::workspace::stamp::now;

pub struct CallLog {
    pub ledger: Arc<Ledger>,
    pub facts: CallFacts,
    gate: Arc<Gate>,
    /// The id of the present stretch, once that has begun.
    id: Option<Id>,
    /// Keeps the store from being pruned of what the call has saved.
    pub in_use: Option<InUse>,
}

impl CallLog {
    pub fn new(ledger: Arc<Ledger>, facts: CallFacts, gate: Arc<Gate>) -> Self {
        Self { ledger, facts, gate, id: None, in_use: None }
    }

    /// The id of the present stretch. If there is none, this begins one.
    pub fn stretch(&mut self) -> Id {
        if let Some(id) = self.id {
            return id;
        }
        if self.in_use.is_none() {
            self.in_use = self.ledger.note_failure(self.ledger.store.enter());
        }
        let conversation = lock(&self.ledger.conversation);
        let mut call = PendingCall { facts: self.facts.clone(), began: now(), ..PendingCall::default() };
        call.request = conversation.request;
        call.facts.free_of_task |= conversation.is_between_requests && call.facts.background;
        drop(conversation);
        // After a kill, the next start judges the call by the policy that was in force now.
        if call.facts.author.is_judged() {
            call.layers = self.gate.layers().shape();
        }
        let id = new_id();
        self.queue(Record::Began(id, Box::new(call)));
        self.id = Some(id);
        id
    }

    /// Ends the present stretch and gives its id, if one has begun.
    pub fn end_stretch(&mut self) -> Option<Id> {
        self.id.take()
    }

    /// Adds a record, which reaches the disk with the log's next flush.
    pub fn queue(&self, record: Record) {
        self.ledger.with_log(|log| log.queue(record));
    }

    /// Logs that `path` is about to change, and what it holds `before` that.
    pub fn changing(&mut self, path: String, before: Option<Entry>) {
        let id = self.stretch();
        self.queue(Record::Changing(id, path, before));
    }

    /// Logs what `path` holds `after` a change. It is `unsure` if another program may have written there too.
    pub fn changed(&mut self, path: String, after: Option<Entry>, unsure: bool) {
        let id = self.stretch();
        self.queue(Record::Changed(id, path, after, unsure));
    }

    /// Whether the present stretch has changed `path`, or has begun to.
    pub fn has(&self, path: &str) -> bool {
        self.read(|call| call.changes.contains_key(path) || call.unfinished.contains_key(path)) == Some(true)
    }

    /// What the present stretch has left at `path`, if it has finished a change there.
    pub fn left_at(&self, path: &str) -> Option<Entry> {
        self.read(|call| call.changes.get(path)?.after.clone()).flatten()
    }

    /// What was at `path` before the present stretch first changed it. Gives `None` if it has not changed it.
    pub fn first_before(&self, path: &str) -> Option<Option<Entry>> {
        self.read(|call| match call.changes.get(path) {
            Some(change) => change.chain().last().map(|first| first.before.clone()),
            None => call.unfinished.get(path).cloned(),
        })?
    }

    /// Whether the agent made this file in this conversation, and did not move one of the person's here.
    pub fn is_agents_own(&self, path: &str, entry: &Entry) -> bool {
        let net = self.ledger.with_log(|log| {
            let mut net = log.history.net();
            if let Some(call) = self.id.and_then(|id| log.history.calls.get(&id)) {
                append(&mut net, call.changes.clone());
            }
            net
        });
        let Some(change) = net.get(path) else { return false };
        let is_made = change.before.is_none() && change.is_certain();
        let mut displaced = net.values().flat_map(Change::chain).flat_map(|change| &change.before);
        is_made && same(change.after.as_ref(), Some(entry)) && displaced.all(|old| old.1.inode != entry.1.inode)
    }

    fn read<T>(&self, read: impl FnOnce(&PendingCall) -> T) -> Option<T> {
        let id = self.id?;
        self.ledger.with_log(|log| log.history.calls.get(&id).map(read))
    }
}
