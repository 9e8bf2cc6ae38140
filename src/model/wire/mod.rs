//! The three wire protocols. Each turns a request into a body, and the events of a stream into an [`Assembly`].
//!
//! All of it is pure. To add a wire, give it a `body` function and a [`Decoder`], and name both in [`Wire`].

mod chat;
mod messages;
mod responses;
mod schema;

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::assembly::Assembly;
use super::catalogue::ModelInfo;
use super::fault::Fault;
use super::replay::{Entry, fingerprint};
use super::workaround::Workaround;
use super::{Endpoint, Function, ToolCall, Usage};

/// The protocol that an endpoint speaks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Wire {
    /// Chat completions, as OpenRouter and most servers speak it
    #[default]
    Chat,
    /// OpenAI's Responses API
    Responses,
    /// Anthropic's Messages API
    Messages,
}

/// Everything that goes into the body of one request.
pub struct Outgoing<'a> {
    pub endpoint: &'a Endpoint,
    pub model: &'a str,
    pub history: &'a [Entry<'a>],
    pub functions: &'a [Function],
    /// What the service's list says of the model, if the wire needs that.
    pub info: &'a ModelInfo,
    pub workarounds: &'a [Workaround],
    /// A label by which a service routes a conversation to the same prompt cache.
    pub cache_key: &'a str,
}

/// Reads the events of one reply. Any JSON is acceptable input.
pub trait Decoder: Send {
    /// Takes in one event. After a fault the decoder is of no further use.
    fn push(&mut self, event: &Value, reply: &mut Assembly<'_>) -> Result<(), Fault>;

    /// Hands over what is still held once the stream has ended, and returns what must be sent back with the reply.
    fn finish(self: Box<Self>, reply: &mut Assembly<'_>) -> Result<Option<Value>, Fault>;
}

impl Wire {
    /// Where requests go, below the base URL.
    pub(super) fn path(self) -> &'static str {
        match self {
            Self::Chat => "/chat/completions",
            Self::Responses => "/responses",
            Self::Messages => "/messages",
        }
    }

    pub(super) fn body(self, request: &Outgoing<'_>) -> serde_json::Result<Box<RawValue>> {
        match self {
            Self::Chat => to_raw_value(&chat::Body::new(request)),
            Self::Responses => to_raw_value(&responses::body(request)),
            Self::Messages => to_raw_value(&messages::body(request)),
        }
    }

    pub(super) fn decoder(self) -> Box<dyn Decoder> {
        match self {
            Self::Chat => Box::<chat::Stream>::default(),
            Self::Responses => Box::<responses::Stream>::default(),
            Self::Messages => Box::<messages::Stream>::default(),
        }
    }
}

/// Whether `text` is one JSON object.
pub fn is_object(text: &str) -> bool {
    // Skipping allocates nothing, but lets the lone surrogates through that a real parse refuses.
    text.trim_start().starts_with('{')
        && serde_json::from_str::<IgnoredAny>(text).is_ok()
        && (!text.contains("\\u") || serde_json::from_str::<Value>(text).is_ok())
}

/// Servers parse the arguments of past calls, and refuse the whole history over one that is malformed.
fn valid_arguments(call: &ToolCall) -> &str {
    if is_object(&call.arguments) { &call.arguments } else { "{}" }
}

/// A call's id or name in the form that OpenAI and Anthropic demand. Another provider's id, or a name that a model made
/// up, would otherwise make them refuse every later request.
fn identifier(text: &str) -> Cow<'_, str> {
    let valid = text.len() <= 64 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if valid { text.into() } else { format!("id_{:016x}", fingerprint(&text)).into() }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn tokens(count: &Value) -> u64 {
    count.as_u64().unwrap_or(0)
}

/// The dollars that a gateway such as OpenRouter adds to the usage, on any wire.
fn cost(usage: &Value) -> Option<f64> {
    let dollars = |value: &Value| value.as_f64().filter(|cost| *cost >= 0.0);
    // With the person's own key for the provider, `cost` is only the gateway's fee.
    let upstream = dollars(&usage["cost_details"]["upstream_inference_cost"]).filter(|_| usage["is_byok"] == true);
    [dollars(&usage["cost"]), upstream].into_iter().flatten().reduce(|fee, upstream| fee + upstream)
}

/// Reads the usage of either OpenAI format. They differ only in what they call the `input` and `output` counts.
fn read_usage(usage: &Value, input: &str, output: &str) -> Usage {
    let details = &usage[format!("{input}_details")];
    Usage {
        input: tokens(&usage[input]),
        output: tokens(&usage[output]),
        cached: tokens(&details["cached_tokens"]),
        cache_written: tokens(&details["cache_write_tokens"]),
        cost: cost(usage),
    }
}
