//! Talks to a language model over chat completions, the Responses API or the Messages API.
//!
//! The rest of the crate sees a [`Model`] and the plain types here. The wire format, the quirks of each provider,
//! retries and time-outs all stay inside this module, as does async-openai.

mod aliases;
mod assembly;
mod calls;
mod catalogue;
mod client;
mod endpoint;
mod fault;
mod images;
mod lines;
mod meter;
mod replay;
mod scripted;
pub mod task_policy;
#[cfg(test)]
mod tests;
mod transport;
mod wire;
mod workaround;

use std::collections::HashSet;
use std::ops::AddAssign;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use client::{CATALOGUE_PATIENCE, Client};
pub use endpoint::{Effort, Endpoint};
pub use meter::{Metered, Prices};
pub use replay::{Replay, fingerprint};
pub use scripted::Scripted;
pub use transport::install_tls;
pub use wire::Wire;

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
        let (name, description) = (tool.name().to_owned(), tool.description().to_owned());
        Self { name, description, parameters: tool.parameters().clone() }
    }
}

/// What to ask, and of which model.
#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    pub model: &'a str,
    pub messages: &'a [Message],
    pub functions: &'a [Function],
}

/// Tokens and money spent, as the endpoint reports them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub input: u64,
    pub output: u64,
    /// The part of `input` that was read from the prompt cache.
    pub cached: u64,
    /// The part that was written to it, where that costs more.
    #[serde(skip)]
    pub cache_written: u64,
    pub cost: Option<f64>,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.output = self.output.saturating_add(other.output);
        self.cached = self.cached.saturating_add(other.cached);
        self.cache_written = self.cache_written.saturating_add(other.cache_written);
        if let Some(cost) = other.cost {
            self.cost = Some(self.cost.unwrap_or(0.0) + cost);
        }
    }
}

/// Why a reply ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Finish {
    /// The model was done, with or without tool calls.
    #[default]
    Stop,
    /// It ran out of tokens.
    Length,
    /// It ran out of tokens after it had begun to make calls.
    CutInCall,
    /// The provider's content filter stopped it, or the model refused.
    Filtered,
    /// The service broke off a long turn, and goes on when it is asked again.
    Paused,
}

/// A reply that arrived whole.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reply {
    pub content: String,
    /// Always empty unless `finish` is [`Finish::Stop`].
    pub tool_calls: Vec<ToolCall>,
    pub replay: Option<Replay>,
    pub usage: Usage,
    pub finish: Finish,
    /// The reason for [`Finish::Filtered`], if one was given.
    pub refusal: String,
}

impl Reply {
    /// The reply as it goes into the history.
    pub fn to_message(&self) -> Message {
        let Self { content, tool_calls, replay, .. } = self;
        Message::Assistant { content: content.clone(), tool_calls: tool_calls.clone(), replay: replay.clone() }
    }
}

/// News of a reply that is under way.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Progress<'a> {
    Text(&'a str),
    Reasoning(&'a str),
    /// Something about the request that the person should know.
    Notice(&'a str),
    /// An attempt gave no reply, and was billed all the same.
    Billed(Usage),
    /// The text streamed so far is void; retry number `attempt`, counted from 1, starts after `wait`.
    Retry {
        attempt: u32,
        wait: Duration,
        cause: &'a str,
    },
}

/// Why there is no reply. The text never holds the key.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A shorter history may succeed. `limit` is the context size in tokens, if the endpoint named it.
    #[error("the conversation does not fit the model's context; shorten it or choose a larger model ({message})")]
    Overflow { message: String, limit: Option<u64> },
    #[error("{0}")]
    UnknownModel(String),
    /// A 400 in words that we do not know. It may be an overflow.
    #[error("{0}")]
    Rejected(String),
    #[error("{0}")]
    Failed(String),
}

/// The callback through which a model reports on a reply that is under way.
pub(crate) type OnProgress<'a> = &'a (dyn Fn(Progress<'_>) + Send + Sync);

/// Something that continues conversations.
pub trait Model: Send + Sync {
    /// Asks for the next reply. Dropping the future cancels the request.
    fn complete<'a>(&'a self, request: Request<'a>, progress: OnProgress<'a>) -> BoxFuture<'a, Result<Reply, Error>>;

    /// The context size of a model in tokens, if it can be learnt.
    fn context_size<'a>(&'a self, _model: &'a str) -> BoxFuture<'a, Option<u64>> {
        Box::pin(async { None })
    }

    /// The models that can be asked for.
    fn model_names(&self) -> BoxFuture<'_, Result<Vec<String>, Error>> {
        Box::pin(async { Ok(Vec::new()) })
    }
}

/// Whether the model was trained to change files with `apply_patch`, as OpenAI's are since GPT-4.1.
pub fn knows_patches(model: &str) -> bool {
    let name = model.rsplit('/').next().unwrap_or(model).to_lowercase();
    let is_older = ["gpt-3", "gpt-4o", "gpt-4-"].iter().any(|start| name.starts_with(start)) || name == "gpt-4";
    !is_older && ["gpt-", "codex", "o3", "o4"].iter().any(|start| name.starts_with(start))
}

/// A JSON string with something in it. Servers use `""`, `null` and absence interchangeably.
fn nonempty(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}
