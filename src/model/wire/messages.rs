//! Anthropic's Messages API.
//!
//! What goes back with a reply is the list of its content blocks. A `tool_use` block only marks the place of a call,
//! whose id, name and input the history has.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::schema;
use super::shared::{Decoder, Outgoing, cost, identifier, items, tokens, valid_arguments};
use crate::model::assembly::{Assembly, DONE, check_blocks};
use crate::model::exchange::{Finish, Usage};
use crate::model::fault::Fault;
use crate::model::images::Shown;
use crate::model::message::{Function, Message, ToolCall, nonempty};
use crate::model::replay::Entry;
use crate::model::workaround::Workaround;

/// `max_tokens` is required. This stands in where neither the person nor the service's list gives a limit.
const DEFAULT_MAX_TOKENS: u64 = 32_000;
/// The most that is asked for unless the person wants more. The reply's room is taken from the context.
const GENEROUS_MAX_TOKENS: u64 = 64_000;

pub fn body(request: &Outgoing<'_>) -> Value {
    let (mut system, turns) = system_and_turns(request.history);
    let listed = request.info.max_output_tokens;
    let max_tokens = match request.endpoint.max_output_tokens {
        Some(wanted) => wanted.min(listed.unwrap_or(wanted)),
        None => listed.map_or(DEFAULT_MAX_TOKENS, |limit| limit.min(GENEROUS_MAX_TOKENS)),
    };
    // The top-level mark caches the history. The one on the system prompt outlives a change of history.
    let cache = json!({"type": "ephemeral"});
    let mut body = json!({"model": request.model, "max_tokens": max_tokens, "stream": true, "cache_control": cache});
    body["messages"] = turns.into_iter().map(Turn::into_message).collect();
    if let Some(last) = system.last_mut() {
        last["cache_control"] = cache;
        body["system"] = system.into();
    }
    if !request.functions.is_empty() {
        body["tools"] = request.functions.iter().map(|function| tool(function, request.workarounds)).collect();
    }
    if request.info.adaptive_thinking != Some(false) && !request.workarounds.contains(&Workaround::NoReasoningOptions) {
        // The model's remarks between calls arrive as thinking, and stay hidden unless a summary is asked for.
        body["thinking"] = json!({"type": "adaptive", "display": "summarized"});
    }
    if let Some(effort) = request.endpoint.effort {
        body["output_config"] = json!({"effort": effort});
    }
    body
}

/// Neighbouring messages of one role, which go as one.
struct Turn {
    role: &'static str,
    blocks: Vec<Value>,
}

impl Turn {
    fn into_message(self) -> Value {
        Value::from_iter([("role", self.role.into()), ("content", Value::from(self.blocks))])
    }
}

/// The blocks of the system prompt, and the rest of the history.
fn system_and_turns(history: &[Entry<'_>]) -> (Vec<Value>, Vec<Turn>) {
    let mut system = Vec::new();
    let mut turns: Vec<Turn> = Vec::new();
    for entry in history {
        let (role, blocks) = match entry.message {
            Message::System { content } => {
                system.extend(text_block(content));
                continue;
            }
            Message::User { .. } => ("user", input_blocks(&entry.shown)),
            Message::Assistant { .. } => ("assistant", content_blocks(entry)),
            Message::Tool { call_id, .. } => {
                let shown = &entry.shown;
                let content = if shown.images.is_empty() { json!(shown.text) } else { input_blocks(shown).into() };
                ("user", vec![json!({"type": "tool_result", "tool_use_id": identifier(call_id), "content": content})])
            }
        };
        // The results of one reply's calls must share a message, and no message may be empty.
        match turns.last_mut() {
            Some(last) if last.role == role => last.blocks.extend(blocks),
            _ if blocks.is_empty() => {}
            _ => turns.push(Turn { role, blocks }),
        }
    }
    (system, turns)
}

fn tool(function: &Function, workarounds: &[Workaround]) -> Value {
    let Function { name, description, parameters } = function;
    let mut tool = json!({"name": name, "description": description, "input_schema": schema::fit(parameters)});
    // Otherwise the arguments are held back until they are whole, and a long file looks like a stall.
    if !workarounds.contains(&Workaround::NoEagerStreaming) {
        tool["eager_input_streaming"] = true.into();
    }
    tool
}

/// Blank text is refused, and would spoil every later request.
fn text_block(text: &str) -> Option<Value> {
    (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}))
}

fn input_blocks(Shown { text, images, .. }: &Shown<'_>) -> Vec<Value> {
    let sources = images.iter().map(|it| json!({"type": "base64", "media_type": it.media_type, "data": it.data}));
    text_block(text).into_iter().chain(sources.map(|source| json!({"type": "image", "source": source}))).collect()
}

/// An earlier reply: its own blocks if its thinking is still valid, and otherwise its text and calls.
fn content_blocks(entry: &Entry<'_>) -> Vec<Value> {
    let mut calls = entry.message.calls().iter().map(tool_use);
    let mut blocks: Vec<Value> = match entry.replay.filter(|_| entry.with_reasoning) {
        Some(replay) => {
            let restore = |block: &Value| if block["type"] == "tool_use" { calls.next() } else { Some(block.clone()) };
            items(replay).filter_map(restore).collect()
        }
        None => text_block(entry.message.content()).into_iter().collect(),
    };
    blocks.extend(calls);
    blocks
}

fn tool_use(call: &ToolCall) -> Value {
    let input: Map<String, Value> = serde_json::from_str(valid_arguments(call)).unwrap_or_default();
    json!({"type": "tool_use", "id": identifier(&call.id), "name": identifier(&call.name), "input": input})
}

#[derive(Default)]
pub struct Stream {
    /// By `index`. A call's arguments gather under `partial_json`.
    blocks: BTreeMap<u64, Map<String, Value>>,
    /// Counts are cumulative, and an event may give only some of them.
    usage: Map<String, Value>,
}

impl Decoder for Stream {
    fn push(&mut self, event: &Value, reply: &mut Assembly<'_>) -> Result<(), Fault> {
        let index = tokens(&event["index"]);
        match event["type"].as_str().unwrap_or_default() {
            "message_start" => self.count(&event["message"]["usage"], reply),
            "content_block_start" => self.start(index, &event["content_block"], reply),
            "content_block_delta" => self.extend(index, &event["delta"], reply),
            "message_delta" => {
                self.count(&event["usage"], reply);
                stop(&event["delta"], reply)?;
            }
            // A server that does not stream sends the message alone.
            "message" => {
                for (index, block) in (0..).zip(items(&event["content"])) {
                    self.start(index, block, reply);
                }
                self.count(&event["usage"], reply);
                stop(event, reply)?;
                reply.done = true;
            }
            "message_stop" => {
                reply.stop(Finish::Stop);
                reply.done = true;
            }
            _ if !event["error"].is_null() => return Err(Fault::reported(None, event)),
            _ => reply.done |= event == DONE,
        }
        check_blocks(self.blocks.len())
    }

    fn finish(self: Box<Self>, reply: &mut Assembly<'_>) -> Result<Option<Value>, Fault> {
        let mut kept = Vec::new();
        for block in self.blocks.into_values().map(Value::Object) {
            match block["type"].as_str().unwrap_or_default() {
                "tool_use" => {
                    let input =
                        &block[if nonempty(&block["partial_json"]).is_some() { "partial_json" } else { "input" }];
                    if reply.calls.add(&block["id"], &block["name"], input)? {
                        kept.push(json!({"type": "tool_use"}));
                    }
                }
                "text" => kept.extend(text_block(block["text"].as_str().unwrap_or_default())),
                "thinking" | "redacted_thinking" => kept.push(block),
                _ => {}
            }
        }
        let has_thinking = kept.iter().any(|block| block["type"] != "text" && block["type"] != "tool_use");
        Ok(has_thinking.then(|| kept.into()))
    }
}

impl Stream {
    fn start(&mut self, index: u64, block: &Value, reply: &mut Assembly<'_>) {
        reply.grow(block.to_string().len());
        show(block, reply);
        self.blocks.insert(index, block.as_object().cloned().unwrap_or_default());
    }

    fn extend(&mut self, index: u64, delta: &Value, reply: &mut Assembly<'_>) {
        let Some(block) = self.blocks.get_mut(&index) else { return };
        show(delta, reply);
        for field in ["text", "thinking", "signature", "partial_json"] {
            let Some(piece) = nonempty(&delta[field]) else { continue };
            reply.grow(piece.len());
            match block.entry(field).or_insert(Value::Null) {
                Value::String(known) => known.push_str(piece),
                absent => *absent = piece.into(),
            }
        }
    }

    fn count(&mut self, usage: &Value, reply: &mut Assembly<'_>) {
        let fields = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens"];
        let [fresh, written, cached, output] = fields.map(|field| {
            if usage[field].is_u64() {
                self.usage.insert(field.to_owned(), usage[field].clone());
            }
            self.usage.get(field).map_or(0, tokens)
        });
        let input = fresh.saturating_add(written).saturating_add(cached);
        reply.usage = Usage { input, output, cached, cache_written: written, cost: cost(usage).or(reply.usage.cost) };
    }
}

/// Passes on what a person can read of a block or a delta.
fn show(piece: &Value, reply: &mut Assembly<'_>) {
    if let Some(text) = nonempty(&piece["text"]) {
        reply.say(text);
    }
    if let Some(text) = nonempty(&piece["thinking"]) {
        reply.think(text);
    }
}

fn stop(holder: &Value, reply: &mut Assembly<'_>) -> Result<(), Fault> {
    match holder["stop_reason"].as_str() {
        None => {}
        Some("max_tokens" | "model_context_window_exceeded") => reply.stop(Finish::Length),
        Some("pause_turn") => reply.stop(Finish::Paused),
        Some("refusal") => reply.refuse(holder["stop_details"]["explanation"].as_str().unwrap_or_default()),
        Some("schema_enforcement_failed") => return Err(Fault::transient("the model could not write a valid call")),
        Some(_) => reply.stop(Finish::Stop),
    }
    Ok(())
}
