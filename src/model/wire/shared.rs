//! What the three wires have in common.

use std::borrow::Cow;

use serde_json::Value;

use crate::model::assembly::Assembly;
use crate::model::calls::is_object;
use crate::model::catalogue::ModelInfo;
use crate::model::endpoint::Endpoint;
use crate::model::exchange::Usage;
use crate::model::fault::Fault;
use crate::model::message::{Function, ToolCall};
use crate::model::reasoning::fingerprint;
use crate::model::replay::Entry;
use crate::model::workaround::Workaround;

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

/// Servers parse the arguments of past calls, and refuse the whole history over one that is malformed.
pub(super) fn valid_arguments(call: &ToolCall) -> &str {
    if is_object(&call.arguments) { &call.arguments } else { "{}" }
}

/// A call's id or name in the form that OpenAI and Anthropic demand. Another provider's id, or a name that a model made
/// up, would otherwise make them refuse every later request.
pub(super) fn identifier(text: &str) -> Cow<'_, str> {
    let valid = text.len() <= 64 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if valid { text.into() } else { format!("id_{:016x}", fingerprint(&text)).into() }
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(super) fn tokens(count: &Value) -> u64 {
    count.as_u64().unwrap_or(0)
}

/// The dollars that a gateway such as OpenRouter adds to the usage, on any wire.
pub(super) fn cost(usage: &Value) -> Option<f64> {
    let dollars = |value: &Value| value.as_f64().filter(|cost| *cost >= 0.0);
    // With the person's own key for the provider, `cost` is only the gateway's fee.
    let upstream = dollars(&usage["cost_details"]["upstream_inference_cost"]).filter(|_| usage["is_byok"] == true);
    [dollars(&usage["cost"]), upstream].into_iter().flatten().reduce(|fee, upstream| fee + upstream)
}

/// Reads the usage of either OpenAI format. They differ only in what they call the `input` and `output` counts.
pub(super) fn read_usage(usage: &Value, input: &str, output: &str) -> Usage {
    let details = &usage[format!("{input}_details")];
    Usage {
        input: tokens(&usage[input]),
        output: tokens(&usage[output]),
        cached: tokens(&details["cached_tokens"]),
        cache_written: tokens(&details["cache_write_tokens"]),
        cost: cost(usage),
    }
}
