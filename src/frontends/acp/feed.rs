//! The updates of one session, in order: text is grouped into messages, and each tool call gets an id of its own.

use std::collections::HashSet;
use std::sync::Arc;

use agent_client_protocol_schema::v1::{
    CLIENT_METHOD_NAMES, ContentBlock, ContentChunk, MessageId, Meta, SessionId, SessionNotification, SessionUpdate,
    ToolCall, ToolCallId, ToolCallUpdate, ToolCallUpdateFields,
};

use super::markdown::block;
use super::outgoing;
use super::prose::Prose;
use super::rpc::Client;
use crate::common::secret_values::SecretValues;

/// Whose words a message holds, which decides how an editor draws it.
#[derive(Clone, Copy, PartialEq)]
pub enum Voice {
    User,
    Agent,
    Thought,
}

/// What the editor has been sent of one session, as far as the next update depends on it.
pub struct Feed {
    client: Arc<Client>,
    secrets: SecretValues,
    /// Absent until the session is open. Nothing is sent before then.
    session_id: Option<SessionId>,
    /// The agent may use an id again, as for attachments and after compacting. The client would take it for the old call.
    used_ids: HashSet<String>,
    /// The session was resumed with no replay, so the client may hold calls whose ids are not among those.
    has_unknown_calls: bool,
    /// The message that is being streamed.
    message: Option<(Voice, MessageId)>,
    /// That message's text, if it is the model's.
    prose: Option<(Voice, Prose)>,
    /// Whether the last update was the agent's text, to which a client may join the next without a gap.
    after_text: bool,
}

impl Feed {
    pub fn new(client: Arc<Client>, secrets: SecretValues) -> Self {
        Self {
            client,
            secrets,
            session_id: None,
            used_ids: HashSet::new(),
            has_unknown_calls: false,
            message: None,
            prose: None,
            after_text: false,
        }
    }

    pub fn open_as(&mut self, session_id: &str, has_unknown_calls: bool) {
        self.session_id = Some(SessionId::new(session_id));
        self.has_unknown_calls = has_unknown_calls;
    }

    pub fn session_id(&self) -> Option<SessionId> {
        self.session_id.clone()
    }

    /// The editor has drawn the person's message, so the next text needs no gap before it.
    pub fn begin_turn(&mut self) {
        self.message = None;
        self.after_text = false;
    }

    pub fn send(&self, update: SessionUpdate) {
        if let Some(session_id) = &self.session_id {
            let notification = SessionNotification::new(session_id.clone(), update);
            self.client.notify(CLIENT_METHOD_NAMES.session_update, outgoing::update(&notification, &self.secrets));
        }
    }

    /// Shows a whole message that is made of these content blocks.
    pub fn whole_message(&mut self, voice: Voice, blocks: impl IntoIterator<Item = ContentBlock>) {
        self.end_message();
        for content in blocks {
            self.chunk(voice, content);
        }
        self.end_message();
    }

    /// Shows a piece of the model's own text.
    pub fn stream(&mut self, voice: Voice, text: &str) {
        if self.prose.as_ref().is_some_and(|(present, _)| *present != voice) {
            self.end_message();
        }
        let (_, prose) = self.prose.get_or_insert((voice, Prose::default()));
        let shown = prose.push(text);
        if !shown.is_empty() {
            self.chunk(voice, block(&shown));
        }
    }

    /// Shows what was held back of the model's text. The next text begins a new message.
    pub fn end_message(&mut self) {
        if let Some((voice, prose)) = self.prose.take() {
            let rest = prose.finish();
            if !rest.is_empty() {
                self.chunk(voice, block(&rest));
            }
        }
        self.message = None;
    }

    fn chunk(&mut self, voice: Voice, mut content: ContentBlock) {
        if self.message.as_ref().is_none_or(|(present, _)| *present != voice) {
            let needs_gap = self.after_text && voice == Voice::Agent;
            if needs_gap && let ContentBlock::Text(first) = &mut content {
                first.text.insert_str(0, "\n\n");
            }
            self.after_text = voice == Voice::Agent;
            self.message = Some((voice, MessageId::new(format!("{:016x}", fastrand::u64(..)))));
        }
        let chunk = ContentChunk::new(content).message_id(self.message.as_ref().map(|(_, id)| id.clone()));
        self.send(match voice {
            Voice::User => SessionUpdate::UserMessageChunk(chunk),
            Voice::Agent => SessionUpdate::AgentMessageChunk(chunk),
            Voice::Thought => SessionUpdate::AgentThoughtChunk(chunk),
        });
    }

    /// Tells the client of a new call, which is pending, and gives the id by which the client knows it.
    pub fn announce(&mut self, wanted_id: &str, fields: ToolCallUpdateFields, meta: Option<Meta>) -> ToolCallId {
        let is_free = !self.has_unknown_calls && self.used_ids.insert(wanted_id.to_owned());
        let id = if is_free { wanted_id.to_owned() } else { format!("{wanted_id}-{:016x}", fastrand::u64(..)) };
        let id = ToolCallId::new(id);
        // The title is among the fields.
        let mut call = ToolCall::new(id.clone(), "").meta(meta);
        call.update(fields);
        self.end_message();
        self.after_text = false;
        self.send(SessionUpdate::ToolCall(call));
        id
    }

    pub fn update_call(&self, update: ToolCallUpdate) {
        self.send(SessionUpdate::ToolCallUpdate(update));
    }
}
