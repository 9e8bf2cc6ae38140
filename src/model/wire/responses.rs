//! OpenAI's Responses API, used without server-side state: each request carries the whole history.
//!
//! What goes back with a reply is the list of its output items. A `function_call` is kept without its id, name and
//! arguments, which the history has.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};

use super::schema;
use super::shared::{Decoder, Outgoing, identifier, items, read_usage, tokens, valid_arguments};
use crate::model::assembly::{Assembly, DONE, check_blocks};
use crate::model::exchange::Finish;
use crate::model::fault::Fault;
use crate::model::images::Shown;
use crate::model::message::{Function, Message, ToolCall, nonempty};
use crate::model::replay::Entry;
use crate::model::workaround::Workaround;

pub fn body(request: &Outgoing<'_>) -> Value {
    let mut instructions = Vec::new();
    let mut input = Vec::new();
    for entry in request.history {
        match entry.message {
            Message::System { content } => instructions.push(content.as_str()),
            Message::User { .. } => input.push(json!({"role": "user", "content": input_content(&entry.shown)})),
            Message::Assistant { .. } => input.extend(output_items(entry)),
            Message::Tool { call_id, .. } => {
                let content = input_content(&entry.shown);
                input.push(json!({"type": "function_call_output", "call_id": identifier(call_id), "output": content}));
            }
        }
    }
    let mut body =
        json!({"model": request.model, "stream": true, "store": false, "prompt_cache_key": request.cache_key});
    body["input"] = input.into();
    if !instructions.is_empty() {
        body["instructions"] = instructions.join("\n\n").into();
    }
    if !request.functions.is_empty() {
        body["tools"] = request.functions.iter().map(tool).collect();
    }
    if !request.workarounds.contains(&Workaround::NoReasoningOptions) {
        body["reasoning"]["summary"] = "auto".into();
        body["include"] = json!(["reasoning.encrypted_content"]);
    }
    if let Some(effort) = request.endpoint.effort {
        body["reasoning"]["effort"] = json!(effort);
    }
    if let Some(limit) = request.endpoint.max_output_tokens {
        body["max_output_tokens"] = limit.into();
    }
    body
}

fn input_content(Shown { text, images, .. }: &Shown<'_>) -> Value {
    if images.is_empty() {
        return json!(text);
    }
    let images = images.iter().map(|it| json!({"type": "input_image", "image_url": it.data_url(), "detail": "auto"}));
    [json!({"type": "input_text", "text": text})].into_iter().chain(images).collect()
}

fn tool(function: &Function) -> Value {
    // Without `strict: false` the server goes strict, and the model then fills in every optional argument.
    json!({
        "type": "function",
        "name": function.name,
        "description": function.description,
        "parameters": schema::fit(&function.parameters),
        "strict": false,
    })
}

/// An earlier reply as input: its own items if they came from this service, and otherwise its text and calls.
fn output_items(entry: &Entry<'_>) -> Vec<Value> {
    let text = entry.message.content();
    let mut output: Vec<Value> = match entry.replay {
        Some(replay) => items(replay).cloned().collect(),
        None if text.trim().is_empty() => Vec::new(),
        None => vec![json!({"role": "assistant", "content": text})],
    };
    // With nothing stored on the server, reasoning that does not carry its content cannot be found again.
    let is_complete = |item: &Value| nonempty(&item["encrypted_content"]).is_some() || item["content"][0].is_object();
    let count = output.len();
    output.retain(|item| item["type"] != "reasoning" || entry.with_reasoning && is_complete(item));
    if output.len() < count {
        // An item that keeps its id is refused without the reasoning that led to it.
        let others = output.iter_mut().filter(|item| item["type"] != "reasoning");
        for item in others.filter_map(Value::as_object_mut) {
            item.shift_remove("id");
        }
    }
    let mut calls = entry.message.calls().iter();
    // Each kept `function_call` takes the next of the history's calls, and goes if there is none.
    output.retain_mut(|item| {
        if item["type"] == "function_call" {
            let Some(call) = calls.next() else { return false };
            fill(item, call);
        }
        true
    });
    for call in calls {
        let mut item = json!({"type": "function_call"});
        fill(&mut item, call);
        output.push(item);
    }
    // Reasoning is refused without the item that followed it.
    while output.pop_if(|item| item["type"] == "reasoning").is_some() {}
    output
}

fn fill(item: &mut Value, call: &ToolCall) {
    item["call_id"] = identifier(&call.id).into();
    item["name"] = identifier(&call.name).into();
    item["arguments"] = valid_arguments(call).into();
}

#[derive(Default)]
pub struct Stream {
    /// The finished items, by `output_index`. Ids are no key, since some gateways change them from event to event.
    output: BTreeMap<u64, Value>,
    /// The items whose text has been shown piece by piece.
    streamed: HashSet<u64>,
}

impl Decoder for Stream {
    fn push(&mut self, event: &Value, reply: &mut Assembly<'_>) -> Result<(), Fault> {
        let index = tokens(&event["output_index"]);
        let delta = event["delta"].as_str().unwrap_or_default();
        match event["type"].as_str().unwrap_or_default() {
            "response.output_text.delta" => {
                self.streamed.insert(index);
                reply.say(delta);
            }
            "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => reply.think(delta),
            "response.reasoning_summary_part.added" if tokens(&event["summary_index"]) > 0 => reply.think("\n\n"),
            "response.function_call_arguments.delta" | "response.refusal.delta" => reply.grow(delta.len()),
            // This copy may be partial, so it only shows that a call was begun.
            "response.output_item.added" => reply.began_call |= event["item"]["type"] == "function_call",
            "response.output_item.done" => self.keep(index, &event["item"], reply),
            "response.completed" | "response.incomplete" | "response.failed" => self.end(&event["response"], reply)?,
            "error" => return Err(Fault::reported(None, event)),
            // A server that does not stream sends the response alone.
            _ if event["object"] == "response" => self.end(event, reply)?,
            _ if !event["error"].is_null() => return Err(Fault::reported(None, event)),
            _ => reply.done |= event == DONE,
        }
        check_blocks(self.output.len().max(self.streamed.len()))
    }

    fn finish(self: Box<Self>, reply: &mut Assembly<'_>) -> Result<Option<Value>, Fault> {
        let mut kept = Vec::new();
        for mut item in self.output.into_values() {
            match item["type"].as_str().unwrap_or_default() {
                "function_call" => {
                    if item["status"] == "incomplete" {
                        reply.stop(Finish::Length);
                    }
                    let [id, name, arguments] = ["call_id", "name", "arguments"].map(|field| item[field].take());
                    if reply.calls.add(&id, &name, &arguments)? {
                        kept.push(item);
                    }
                }
                "message" | "reasoning" => kept.push(item),
                _ => {}
            }
        }
        Ok((!kept.is_empty()).then(|| kept.into()))
    }
}

impl Stream {
    fn keep(&mut self, index: u64, item: &Value, reply: &mut Assembly<'_>) {
        reply.grow(item.to_string().len());
        if item["type"] == "message" {
            let unseen = self.streamed.insert(index);
            for part in items(&item["content"]) {
                if unseen && let Some(text) = nonempty(&part["text"]) {
                    reply.say(text);
                }
                if let Some(why) = nonempty(&part["refusal"]) {
                    reply.refuse(why);
                }
            }
        }
        self.output.insert(index, item.clone());
    }

    fn end(&mut self, response: &Value, reply: &mut Assembly<'_>) -> Result<(), Fault> {
        if response["status"] == "failed" || !response["error"].is_null() {
            return Err(Fault::reported(None, &response["error"]));
        }
        // The items' own events come first, since some servers leave this list empty.
        if self.output.is_empty() {
            for (index, item) in (0..).zip(items(&response["output"])) {
                self.keep(index, item, reply);
            }
        }
        reply.stop(match response["incomplete_details"]["reason"].as_str() {
            Some("content_filter") => Finish::Filtered,
            None if response["status"] != "incomplete" => Finish::Stop,
            _ => Finish::Length,
        });
        reply.usage = read_usage(&response["usage"], "input_tokens", "output_tokens");
        reply.done = true;
        Ok(())
    }
}
