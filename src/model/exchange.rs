//! One request to a [`Model`], and what comes of it.

use std::ops::AddAssign;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::message::{Function, Message, ToolCall};
use super::reasoning::Replay;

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
