//! A tool call that the editor shows and that has no result yet, with the output that it has printed so far.

use std::path::Path;

use agent_client_protocol_schema::v1::{ToolCallId, ToolCallUpdate, ToolCallUpdateFields, ToolKind};

use super::calls;
use super::terminal::Terminal;
use crate::common::secret_values::SecretValues;
use crate::host::Output;

/// How much of a running command's output is shown. Each update replaces the last, so it cannot be all.
const LIVE_BYTES: usize = 8 << 10;

pub struct OpenCall {
    /// The id by which the client knows it.
    pub id: ToolCallId,
    /// Is repeated in a question, since some clients show nothing else.
    pub described: ToolCallUpdateFields,
    /// Whether the gate has decided it.
    pub is_settled: bool,
    output: String,
    has_new_output: bool,
    /// Takes the output instead, if the client has terminals and this is a command.
    pub terminal: Option<Terminal>,
}

impl OpenCall {
    pub fn new(id: ToolCallId, described: ToolCallUpdateFields, terminal: Option<Terminal>) -> Self {
        Self { id, described, is_settled: false, output: String::new(), has_new_output: false, terminal }
    }

    pub fn push_output(&mut self, text: &str, secrets: &SecretValues) {
        if let Some(terminal) = &mut self.terminal {
            terminal.push(text, secrets);
        } else {
            self.output += text;
            let excess = self.output.len().saturating_sub(LIVE_BYTES);
            self.output.drain(..self.output.ceil_char_boundary(excess));
            self.has_new_output = true;
        }
    }

    /// The update that shows what has been printed since the last, if anything has.
    pub fn news(&mut self, secrets: &SecretValues) -> Option<ToolCallUpdate> {
        if let Some(terminal) = &mut self.terminal {
            let meta = terminal.news(secrets)?;
            return Some(ToolCallUpdate::new(self.id.clone(), ToolCallUpdateFields::new()).meta(meta));
        }
        if !std::mem::take(&mut self.has_new_output) {
            return None;
        }
        let fields = ToolCallUpdateFields::new().content(vec![calls::text("", &self.output)]);
        Some(ToolCallUpdate::new(self.id.clone(), fields))
    }

    /// The update that shows its result.
    pub fn end(self, output: &Output, cwd: &Path) -> ToolCallUpdate {
        match self.terminal {
            // Zed's terminal can hide its first line, which here is the reason. It does show the text of other kinds.
            Some(terminal) if terminal.is_blank() && output.content.starts_with(calls::DENIED) => {
                ToolCallUpdate::new(self.id, calls::result(output, cwd).kind(ToolKind::Other))
            }
            Some(terminal) => terminal.end(self.id, output),
            None => ToolCallUpdate::new(self.id, calls::result(output, cwd)),
        }
    }
}
