//! The entries of a conversation, and the tools that a model is offered.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::reasoning::Replay;
use crate::common::call::ToolDefinition;
use crate::common::image::Image;

/// One entry of a conversation. Its serialised form is what gets stored, not what gets sent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "lowercase")]
pub enum Message {
    System {
        content: String,
    },
    User {
        content: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        images: Vec<Image>,
    },
    Assistant {
        content: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<ToolCall>,
        #[serde(default, alias = "reasoning_details", skip_serializing_if = "Option::is_none")]
        replay: Option<Replay>,
    },
    Tool {
        call_id: String,
        content: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        images: Vec<Image>,
    },
}

impl Message {
    pub fn user(content: impl Into<String>) -> Self {
        Self::User { content: content.into(), images: Vec::new() }
    }

    pub fn result(call_id: impl Into<String>, content: impl Into<String>) -> Self {
        Self::Tool { call_id: call_id.into(), content: content.into(), images: Vec::new() }
    }

    pub fn images(&self) -> &[Image] {
        if let Self::User { images, .. } | Self::Tool { images, .. } = self { images } else { &[] }
    }

    pub fn content(&self) -> &str {
        let (Self::System { content }
        | Self::User { content, .. }
        | Self::Assistant { content, .. }
        | Self::Tool { content, .. }) = self;
        content
    }

    pub fn calls(&self) -> &[ToolCall] {
        if let Self::Assistant { tool_calls, .. } = self { tool_calls } else { &[] }
    }
}

/// The model's wish to run a tool.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ToolCall {
    /// Not empty, and unique among the messages of the request that it answers.
    pub id: String,
    pub name: String,
    /// The text as the model sent it, which need not be JSON. No text at all becomes `{}`.
    pub arguments: String,
}

impl ToolCall {
    /// Adds its id to `taken`, after making one up if it is empty or already there.
    pub fn claim_id(&mut self, taken: &mut HashSet<String>) {
        let mut serial = taken.len();
        while self.id.is_empty() || !taken.insert(self.id.clone()) {
            serial += 1;
            // Nine letters and digits: the only form that Mistral takes, and one that all the others do.
            self.id = format!("call{serial:05}");
        }
    }
}

/// A tool as the model is told of it.
#[derive(Debug, Clone, PartialEq, Hash, Serialize)]
pub struct Function {
    pub name: String,
    pub description: String,
    /// A JSON Schema for the arguments.
    pub parameters: Value,
}

impl From<&ToolDefinition> for Function {
    fn from(tool: &ToolDefinition) -> Self {
        let name = tool.name().to_owned();
        let description = tool.description().to_owned();
        Self { name, description, parameters: tool.parameters().clone() }
    }
}

/// A JSON string with something in it. Servers use `""`, `null` and absence interchangeably.
pub(super) fn nonempty(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}
