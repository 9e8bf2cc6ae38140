//! Adds to the conversation, clears it and resumes it.

use std::io;

use serde_json::json;

use super::conversation::{Conversation, History, Record, Resumed, Store};
use super::memory::Memory;
use super::prompt;
use super::state::Agent;
use crate::host::Event;
use crate::model::Message;

impl Agent {
    pub fn conversation(&self) -> &Conversation {
        &self.memory.conversation
    }

    pub fn history(&self) -> &History {
        &self.memory.conversation.history
    }

    pub fn store(&self) -> Option<&Store> {
        self.memory.store.as_ref()
    }

    /// Starts a new conversation.
    pub async fn clear(&mut self) -> io::Result<()> {
        self.close().await;
        self.remember_layers();
        self.memory = Memory::new(self.memory.store.take())?;
        self.context.forget();
        self.gate.clear();
        self.file_under_conversation();
        self.tools.workspace.forget_reads();
        Ok(())
    }

    /// Picks up a stored conversation, with its restrictions. Nothing of it is run again.
    pub async fn resume(&mut self, id: &str) -> io::Result<()> {
        if id == self.memory.conversation.id {
            return Ok(());
        }
        let Resumed { conversation, origins: observed, warnings, damaged } =
            self.store().ok_or(io::ErrorKind::NotFound)?.resume(id)?;
        self.clear().await?;
        self.memory.conversation = conversation;
        self.file_under_conversation();
        for text in warnings {
            self.host.event(Event::Warning { text });
        }
        if let Some(checklist) = &self.history().checklist {
            self.host.event(Event::Notice { text: checklist.clone() });
        }
        self.gate.restore(self.history().acquired.clone());
        let origins = self.gate.layers().origins.clone();
        origins.replace_by(observed);
        for words in self.history().words() {
            origins.add_words(words);
        }
        // These origins came from the file, so they are counted as stored and not written again.
        origins.since(&mut self.memory.stored_origins);
        if damaged {
            // A lost record may have triggered an update, so every update fires. It may also have told of a change to
            // a file, so no file counts as a source.
            tracing::debug!("the conversation is damaged, so every update fires and no file counts as a source");
            origins.mark_incomplete();
            self.gate.fire_all("a record of the conversation was lost");
        }
        self.memory.stored_layers = json!(self.history().acquired);
        Ok(())
    }

    /// Has the audit log and the checkpoints go under the present conversation's id.
    pub(super) fn file_under_conversation(&mut self) {
        let id = &self.memory.conversation.id;
        self.gate.audit_as(id);
        self.tools.runner.changes.switch_to(id);
    }

    /// Writes the system prompt, once a conversation so that providers can cache it.
    pub(super) fn brief(&mut self) {
        if !std::mem::replace(&mut self.memory.briefed, true) {
            let conventions = self.conventions();
            let prompt = prompt::system(&self.tools, &self.gate.layers(), &self.options.instructions, &conventions);
            self.memory.conversation.history.set_system(self.redact(&prompt));
        }
    }

    /// Tells the model of something that happened outside its turn. It does not count as the person's words.
    pub fn note(&mut self, text: &str) {
        self.remember(Record::Message { message: Message::user(self.redact(text)) });
    }

    /// Passes on what the gate has kept for the model.
    pub fn note_remarks(&mut self) {
        for remark in self.gate.remarks() {
            self.note(&format!("[{remark}]"));
        }
    }

    /// Gives the model a text that someone else may have written. A question names it as `name`.
    pub fn note_data(&mut self, name: &str, text: &str) {
        self.gate.layers().origins.add_text(name, &self.redact(text));
        self.note(text);
    }

    /// Adds a record. Restrictions are stored first, so that no stored text lacks those that reading it fired.
    pub(super) fn remember(&mut self, record: Record) {
        self.remember_layers();
        self.memory.add(record, &self.gate);
    }

    /// Stores the restrictions, grants and origins, if they have changed.
    pub fn remember_layers(&mut self) {
        self.memory.store_layers(&self.gate);
    }
}
