//! Reads the chunks of a chat completion.

use serde_json::{Map, Value};

use super::reasoning;
use crate::model::assembly::{Assembly, DONE, check_blocks};
use crate::model::exchange::Finish;
use crate::model::fault::Fault;
use crate::model::message::nonempty;
use crate::model::wire::shared::{Decoder, items, read_usage};

#[derive(Default)]
pub struct Stream {
    /// An empty list differs from none: DeepSeek behind OpenRouter wants even that back.
    details: Option<Vec<Value>>,
    reasoning_content: Option<String>,
    /// Ollama's name for it.
    reasoning: String,
}

impl Decoder for Stream {
    fn push(&mut self, chunk: &Value, reply: &mut Assembly<'_>) -> Result<(), Fault> {
        let choice = &chunk["choices"][0];
        if let Some(holder) = [chunk, choice].into_iter().find(|holder| !holder["error"].is_null()) {
            return Err(Fault::reported(None, holder));
        }
        // A server that does not stream sends a single chunk, with `message` in the place of `delta`.
        let whole = choice["delta"].is_null() && choice["message"].is_object();
        self.absorb(&choice[if whole { "message" } else { "delta" }], reply)?;
        // OpenRouter may report a call that was cut short as `tool_calls`, and tell the truth only in the native reason.
        for reason in [&choice["finish_reason"], &choice["native_finish_reason"]].into_iter().filter_map(nonempty) {
            reply.stop(match reason {
                "error" => return Err(Fault::transient("the provider failed in the middle of the reply")),
                "length" | "max_tokens" | "MAX_TOKENS" | "max_output_tokens" | "model_length" => Finish::Length,
                "content_filter" => Finish::Filtered,
                _ => Finish::Stop,
            });
        }
        if let usage @ Value::Object(_) = &chunk["usage"] {
            reply.usage = read_usage(usage, "prompt_tokens", "completion_tokens");
        }
        if whole || chunk == DONE {
            reply.stop(Finish::Stop);
            reply.done = true;
        }
        Ok(())
    }

    fn finish(self: Box<Self>, reply: &mut Assembly<'_>) -> Result<Option<Value>, Fault> {
        let mut replay = Map::new();
        if self.details.is_none() && self.reasoning_content.is_none() && !self.reasoning.is_empty() {
            replay.insert("reasoning".to_owned(), self.reasoning.into());
        }
        if let Some(details) = self.details {
            replay.insert("reasoning_details".to_owned(), details.into());
        }
        if let Some(text) = self.reasoning_content {
            replay.insert("reasoning_content".to_owned(), text.into());
        }
        let signatures = reply.calls.extra_content();
        if signatures.iter().any(|signature| !signature.is_null()) {
            replay.insert("extra_content".to_owned(), signatures.into());
        }
        Ok((!replay.is_empty()).then(|| replay.into()))
    }
}

impl Stream {
    fn absorb(&mut self, delta: &Value, reply: &mut Assembly<'_>) -> Result<(), Fault> {
        if let Some(text) = delta["reasoning_content"].as_str() {
            self.reasoning_content.get_or_insert_default().push_str(text);
            reply.grow(text.len());
        }
        if let Some(text) = delta["reasoning"].as_str() {
            self.reasoning.push_str(text);
        }
        // The same thoughts usually come twice, as plain text and in the details.
        let thoughts = nonempty(&delta["reasoning"]).or_else(|| nonempty(&delta["reasoning_content"]));
        if let Some(text) = thoughts {
            reply.think(text);
        }
        if let Some(fragments) = delta["reasoning_details"].as_array() {
            let details = self.details.get_or_insert_default();
            for fragment in fragments {
                reply.grow(reasoning::join(details, fragment));
                if let Some(text) = reasoning::readable(fragment).filter(|_| thoughts.is_none()) {
                    reply.think(text);
                }
            }
            check_blocks(details.len())?;
        }
        let parts = items(&delta["content"]).map(|part| &part["text"]);
        for text in [&delta["content"], &delta["refusal"]].into_iter().chain(parts).filter_map(nonempty) {
            reply.say(text);
        }
        for call in items(&delta["tool_calls"]) {
            let added = reply.calls.push(call)?;
            reply.grow(added);
        }
        Ok(())
    }
}
