//! Keeps the conversation on disk as it happens, with the restrictions and origins that it has gathered.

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

/// All of the agent's state that belongs to one conversation.
pub struct Memory {
    pub conversation: Conversation,
    pub conventions: Conventions,
    pub(super) store: Option<Store>,
    /// The gate's layers as they were last looked at. While it has the same ones, there is nothing new to store.
    seen_layers: Arc<Layers>,
    /// The restrictions and grants as they were last stored.
    pub(super) stored_layers: Value,
    /// How much of the gate's log of origins is stored.
    pub(super) stored_origins: usize,
    /// The system prompt has been written.
    pub(super) briefed: bool,
    /// The latest record could not be stored, and the person has been told.
    failing: bool,
}

impl Memory {
    pub fn new(store: Option<Store>) -> io::Result<Self> {
        Ok(Self {
            conversation: Conversation::new(store.as_ref())?,
            conventions: Conventions::default(),
            store,
            seen_layers: Arc::default(),
            stored_layers: json!(Layers::default().acquired()),
            stored_origins: 0,
            briefed: false,
            failing: false,
        })
    }

    /// Stores the conversation's restrictions, grants and origins, if they have changed.
    pub fn store_layers(&mut self, gate: &Gate) {
        let layers = gate.layers();
        if self.store.is_some() {
            for observation in layers.origins.since(&mut self.stored_origins) {
                self.add(Record::Origin { observation }, gate);
            }
        }
        if !Arc::ptr_eq(&layers, &self.seen_layers) {
            let acquired = layers.acquired();
            self.seen_layers = layers;
            let stored = std::mem::replace(&mut self.stored_layers, json!(acquired));
            if stored != self.stored_layers {
                self.add(Record::Acquired(acquired), gate);
            }
        }
    }

    /// Adds a record to the conversation, and warns once when storing begins to fail.
    pub(super) fn add(&mut self, record: Record, gate: &Gate) {
        let stored = self.conversation.add(record);
        let was_failing = std::mem::replace(&mut self.failing, stored.is_err());
        if let Err(error) = stored
            && !was_failing
        {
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
    /// Notes the file that an allowed call names, so that the model gets the notes of its folder.
    pub fn follow(&mut self, settled: &Settled) {
        let path = settled.call.text("file_path").map(PathBuf::from);
        let counts = settled.verdict == Verdict::Allow && settled.traits.is_builtin;
        if let Some(path) = path
            && counts
            && path.is_relative()
        {
            self.touched.push(path);
        }
    }
}
