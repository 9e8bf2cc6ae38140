//! A command's output in Zed's display-only terminal, since Zed shows no other content of an `execute` call.
//!
//! It is an extension in `_meta`, which a client offers in `initialize`, and for which the protocol's crate has no
//! types. The client runs nothing. Output can only be added to, so a key must be struck out before any piece of it is
//! sent.

use agent_client_protocol_schema::v1::{
    self, ClientCapabilities, Meta, ToolCallContent, ToolCallId, ToolCallUpdate, ToolCallUpdateFields,
};
use serde_json::{Value, json};

use super::calls;
use crate::common::secret_values::SecretValues;
use crate::common::text::{abridge, visible};
use crate::host::Output;

/// The most that one update holds, so that a flood of output does not stall the editor.
const UPDATE_BYTES: usize = 32 << 10;

pub fn is_offered(capabilities: &ClientCapabilities) -> bool {
    let offer = capabilities.meta.as_ref().and_then(|meta| meta.get("terminal_output"));
    offer == Some(&Value::Bool(true))
}

/// The terminal of one command.
pub struct Terminal {
    id: String,
    unsent: String,
    /// The last character that the command printed.
    last: Option<char>,
}

impl Terminal {
    pub fn new() -> Self {
        Self { id: format!("{:016x}", fastrand::u64(..)), unsent: String::new(), last: None }
    }

    /// The `_meta` of the call's announcement, which is the only place where a terminal can be made.
    pub fn info(&self) -> Meta {
        Meta::from_iter([("terminal_info".to_owned(), json!({"terminal_id": self.id}))])
    }

    /// The call's content. It would hide a question's text, so it is given only once the call is decided.
    pub fn content(&self) -> Vec<ToolCallContent> {
        vec![ToolCallContent::Terminal(v1::Terminal::new(self.id.clone()))]
    }

    pub fn is_blank(&self) -> bool {
        self.last.is_none()
    }

    pub fn push(&mut self, text: &str, secrets: &SecretValues) {
        self.last = text.chars().next_back().or(self.last);
        self.unsent = secrets.without_keys(std::mem::take(&mut self.unsent) + text);
        if self.unsent.len() > UPDATE_BYTES {
            self.unsent = abridge(&self.unsent, UPDATE_BYTES, "\n[Some output is left out.]\n");
        }
    }

    /// The `_meta` of an update with the new output, less an end that may turn out to begin a key or a CRLF.
    pub fn news(&mut self, secrets: &SecretValues) -> Option<Meta> {
        let keys = secrets.keys();
        let wholes = keys.iter().map(String::as_str).chain(["\r\n"]);
        let beginnings = wholes.flat_map(|whole| whole.char_indices().map(|(end, _)| &whole[..end]));
        let held = beginnings.filter(|it| self.unsent.ends_with(it)).map(str::len).max().unwrap_or(0);
        let text = String::from_iter(self.unsent.drain(..self.unsent.len() - held));
        (!text.is_empty()).then(|| self.output(&text))
    }

    /// The call's last update. Of a result whose output was shown live, only the ending and the notes are new.
    pub fn end(self, call_id: ToolCallId, Output { ok, content, summary, exit_status, .. }: &Output) -> ToolCallUpdate {
        let ending = self.last.and_then(|_| content.rfind(&format!("[{summary}]"))).unwrap_or(0);
        let gap = if self.last.is_some_and(|last| last != '\n') { "\n" } else { "" };
        let code = if *ok { Some(0) } else { exit_status.filter(|code| *code != 0) };
        let mut meta = self.output(&format!("{}{gap}{}", self.unsent, &content[ending..]));
        meta.insert("terminal_exit".to_owned(), json!({"terminal_id": self.id, "exit_code": code}));
        let fields = ToolCallUpdateFields::new().status(calls::ended(*ok)).content(self.content());
        ToolCallUpdate::new(call_id, fields).meta(meta)
    }

    /// Escape sequences are spelled out, since a real terminal would obey them.
    fn output(&self, text: &str) -> Meta {
        Meta::from_iter([("terminal_output".to_owned(), json!({"terminal_id": self.id, "data": visible(text)}))])
    }
}
