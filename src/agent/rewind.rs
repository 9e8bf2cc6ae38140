//! `/rewind`: goes on from before an earlier message, in a new conversation. The old one stays whole.
//!
//! Invariant: the restrictions and the origins of the old conversation pass on to the new one.

use std::io;

use super::attach::ATTACHED;
use super::conversation::Record;
use super::state::Agent;
use crate::changes::Restored;
use crate::common::text::count;
use crate::executor::CallContext;
use crate::model::Message;

/// What a rewind has done.
pub struct Rewound {
    /// The message that the conversation now ends before.
    pub words: String,
    /// The id of the conversation that was left behind.
    pub left_behind: String,
    /// For each request whose changes were taken back, the latest first.
    pub undone: Vec<Restored>,
}

/// Where each turn begins. A message that was queued during a turn shares its changes, and so begins none.
fn turns(records: &[Record]) -> Vec<usize> {
    let mut turns = Vec::new();
    let mut latest = None;
    for (at, record) in records.iter().enumerate() {
        match record {
            Record::Request { began, .. } if began.is_none() || *began != latest => {
                latest = *began;
                turns.push(at);
            }
            _ => {}
        }
    }
    turns
}

/// The records before `end`, without the attachments of the message there, and with all that a rewind cannot take back.
fn before(records: Vec<Record>, end: usize) -> impl Iterator<Item = Record> {
    let end = records[..end].iter().rposition(|it| !outlasts(it) && !is_attachment(it)).map_or(0, |last| last + 1);
    records.into_iter().enumerate().filter(move |(at, record)| *at < end || outlasts(record)).map(|(_, record)| record)
}

/// Whether the record passes on to the new conversation wherever it stands.
fn outlasts(record: &Record) -> bool {
    matches!(record, Record::Acquired(_) | Record::Origin { .. } | Record::Spent(_))
}

fn is_attachment(record: &Record) -> bool {
    let Record::Message { message: Message::User { content, .. } } = record else { return false };
    content.lines().next().is_some_and(|line| line.ends_with(ATTACHED))
}

impl Agent {
    /// Goes back to before the `nth` last message, in the conversation, the files and the commits.
    pub async fn rewind(&mut self, nth: usize) -> io::Result<Rewound> {
        let left_behind = self.conversation().id.clone();
        self.remember_layers();
        let store = self.store().filter(|_| self.conversation().is_begun());
        let records: Vec<Record> = match store {
            Some(store) => store.records(&left_behind)?.collect(),
            None => Vec::new(),
        };
        let turns = turns(&records);
        let Some(&at) = turns.len().checked_sub(nth).and_then(|index| turns.get(index)) else {
            return Err(io::Error::other(format!("this conversation has {}", count(turns.len(), "message"))));
        };
        let Record::Request { words, began: Some(began) } = &records[at] else {
            return Err(io::Error::other("an earlier release stored that message without its changes; use /undo"));
        };
        let words = words.clone();

        self.close().await;
        let changes = self.tools.runner.changes.clone();
        let undone = changes.undo_since(*began, &CallContext::new(self.gate.clone())).await?;
        if !undone.is_empty() {
            self.note("[The user ran /rewind, which took back the latest file changes. Read files again before you rely on them.]");
        }
        let id = self.store().ok_or(io::ErrorKind::NotFound)?.add(before(records, at))?;
        tracing::debug!(from = left_behind, to = id, undone = undone.len(), "the conversation is rewound");
        changes.share_history_with(&id)?;
        self.resume(&id).await?;
        Ok(Rewound { words, left_behind, undone })
    }
}
