//! Keeps the conversation on disk as it happens, and starts or picks up another.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};

use super::conversation::{Conversation, Record, Store};
use super::skill::Skill;
use crate::executor::Settled;
use crate::gate::{Gate, Layers};
use crate::host::Event;
use crate::policy::Verdict;

pub struct Memory {
    pub conversation: Conversation,
    pub conventions: Conventions,
    pub(super) store: Option<Store>,
    /// As they were last looked at, and what was stored of them.
    pub(super) layers: (Arc<Layers>, Value),
    /// How much of the gate's log of origins is stored.
    pub(super) stored_origins: usize,
    pub(super) briefed: bool,
    failing: bool,
}

impl Memory {
    pub fn new(store: Option<Store>) -> io::Result<Self> {
        let layers = (Arc::default(), json!(Layers::default().acquired()));
        let (conversation, conventions) = (Conversation::new(store.as_ref())?, Conventions::default());
        Ok(Self { conversation, conventions, store, layers, stored_origins: 0, briefed: false, failing: false })
    }

    /// Stores the conversation's restrictions, grants and origins, if they have changed.
    pub fn store_layers(&mut self, gate: &Gate) {
        let layers = gate.layers();
        if self.store.is_some() {
            for observation in layers.origins.since(&mut self.stored_origins) {
                self.add(Record::Origin { observation }, gate);
            }
        }
        if !Arc::ptr_eq(&layers, &self.layers.0) {
            let acquired = layers.acquired();
            let (_, stored) = std::mem::replace(&mut self.layers, (layers, json!(acquired)));
            if stored != self.layers.1 {
                self.add(Record::Acquired(acquired), gate);
            }
        }
    }

    /// Warns once when storing begins to fail.
    pub(super) fn add(&mut self, record: Record, gate: &Gate) {
        let stored = self.conversation.add(record);
        if let (false, Err(error)) = (std::mem::replace(&mut self.failing, stored.is_err()), stored) {
            let text = format!("the conversation cannot be saved, and is kept in memory until it can: {error}");
            gate.host().event(Event::Warning { text });
        }
    }
}

/// What one conversation has found so far.
#[derive(Default)]
pub struct Conventions {
    pub(super) skills: Option<Vec<Skill>>,
    /// Files that allowed calls have named since the model was last asked.
    pub(super) touched: Vec<PathBuf>,
    /// The subfolders that have been looked in, and the message with the notes of those that have some.
    pub(super) subfolders: BTreeMap<PathBuf, Option<String>>,
}

impl Conventions {
    pub fn follow(&mut self, settled: &Settled) {
        let path = settled.call.text("file_path").map(PathBuf::from);
        let counts = settled.verdict == Verdict::Allow && settled.traits.is_builtin;
        self.touched.extend(path.filter(|path| counts && path.is_relative()));
    }
}
