//! Decides which of a model's earlier reasoning may go back to it.
//!
//! Services demand their own reasoning back, untouched, and refuse anyone else's. Claude's is also bound to the system
//! prompt, the tools and every message before it. So each [`Replay`] notes where it came from and a fingerprint of what
//! preceded it, and is sent only while those still hold. Nothing else has to know that trimming, compacting, another
//! day's system prompt or another model makes reasoning invalid.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use super::endpoint::{Endpoint, Wire};
use super::exchange::Request;
use super::images::{Filter, Shown};
use super::message::Message;
use super::reasoning::{Replay, Source, fingerprint};

/// A message, with what may be sent along with it.
pub struct Entry<'a> {
    pub message: &'a Message,
    pub shown: Shown<'a>,
    /// The data of its [`Replay`], if that came from this service.
    pub replay: Option<&'a Value>,
    /// Whether the reasoning in `replay` is still valid.
    pub with_reasoning: bool,
}

/// The history as it is to be sent, and the source of the reply to it. `refused` has the fingerprints of replays that
/// the service would not take.
pub fn select<'a>(
    request: Request<'a>,
    endpoint: &Endpoint,
    refused: &HashSet<u64>,
    vision: bool,
) -> (Vec<Entry<'a>>, Source) {
    let filter = Filter { model: request.model, vision, refused };
    let wire = endpoint.wire;
    let service = endpoint.origin() + endpoint.wire.path();
    let mut prefix = DefaultHasher::new();
    (request.model, request.functions).hash(&mut prefix);
    let mut entries = Vec::with_capacity(request.messages.len());
    for message in request.messages {
        let replay = if let Message::Assistant { replay, .. } = message { replay.as_ref() } else { None };
        let replay = replay.filter(|replay| is_from(replay, wire, &service));
        let with_reasoning = replay.is_some_and(|replay| is_valid(replay, wire, request.model, refused, &prefix));
        (std::mem::discriminant(message), message.content(), message.calls(), with_reasoning).hash(&mut prefix);
        let shown = filter.show(entries.len(), message);
        // Reasoning that followed an image is void once the image is withheld.
        for image in shown.images {
            image.data.len().hash(&mut prefix);
        }
        entries.push(Entry { message, shown, replay: replay.map(|replay| &replay.data), with_reasoning });
    }
    (entries, Source { service, model: request.model.to_owned(), prefix: prefix.finish() })
}

/// Whether `service` wrote the replay. One without a source was stored when chat completions were the only wire.
fn is_from(replay: &Replay, wire: Wire, service: &str) -> bool {
    replay.source.as_ref().map_or(wire == Wire::Chat, |source| source.service == service)
}

/// Whether `model` will take the replay's reasoning. `prefix` has hashed all that precedes it in the request.
fn is_valid(replay: &Replay, wire: Wire, model: &str, refused: &HashSet<u64>, prefix: &DefaultHasher) -> bool {
    if !refused.is_empty() && refused.contains(&fingerprint(&replay.data)) {
        return false;
    }
    if wire == Wire::Messages || is_claude(model, &replay.data) {
        return replay.source.as_ref().is_some_and(|source| source.prefix == prefix.finish());
    }
    match &replay.source {
        Some(source) if wire == Wire::Responses => source.model == model,
        // Behind a gateway another family is another provider, while DeepSeek and Gemini want theirs on any model.
        Some(source) => family(&source.model).eq_ignore_ascii_case(family(model)),
        None => true,
    }
}

fn is_claude(model: &str, data: &Value) -> bool {
    let format = data["reasoning_details"][0]["format"].as_str().unwrap_or_default();
    family(model) == "claude" || format.starts_with("anthropic")
}

/// The first word of a model's own name: `claude` for `~anthropic/claude-sonnet-latest`.
pub fn family(model: &str) -> &str {
    let name = model.rsplit('/').next().unwrap_or(model);
    name.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or(name)
}

pub fn is_routed_to_anthropic(model: &str) -> bool {
    model.trim_start_matches('~').starts_with("anthropic/")
}
