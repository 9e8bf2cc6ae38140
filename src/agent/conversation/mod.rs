//! Conversations, stored record by record as they happen. Knows no model and no tool.

mod history;
mod store;

use std::io;

pub use history::{BYTES_A_TOKEN, History, Record, Spent, size};
#[cfg(any(test, fuzzing))]
pub use store::read;
pub use store::{Listed, Resumed, Store};

use crate::common::state::Journal;

const VERSION: u64 = 1;

pub struct Conversation {
    pub id: String,
    pub history: History,
    /// Absent if nothing is to be stored.
    journal: Option<Journal>,
    /// Nothing is written until the person has asked for something.
    begun: bool,
}

impl Conversation {
    pub fn new(store: Option<&Store>) -> io::Result<Self> {
        let id = format!("{:08x}", fastrand::u32(..));
        let mut journal = store.map(|store| store.journal(&id));
        journal.iter_mut().try_for_each(|journal| journal.queue(&Record::Start { version: VERSION }))?;
        Ok(Self { id, history: History::default(), journal, begun: false })
    }

    pub fn is_begun(&self) -> bool {
        self.begun
    }

    /// The record counts even if it cannot be stored now; it is then stored with the next that can.
    pub fn add(&mut self, record: Record) -> io::Result<()> {
        self.begun |= matches!(record, Record::Request { .. });
        let queued = self.journal.iter_mut().try_for_each(|journal| journal.queue(&record));
        self.history.apply(record);
        let Some(journal) = self.journal.as_mut().filter(|_| self.begun) else { return queued };
        queued?;
        journal.own()?.ok_or(io::ErrorKind::ResourceBusy)?;
        journal.flush()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::gate::Observation;

    #[test]
    fn a_result_that_the_gate_forgets_is_freed() {
        let observation = Arc::new(Observation::Changed(Vec::new()));
        let mut conversation = Conversation::new(None).unwrap();
        conversation.add(Record::Origin { observation: observation.clone() }).unwrap();
        assert_eq!(Arc::strong_count(&observation), 1);
    }
}
