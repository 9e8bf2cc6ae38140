//! The body of a response. However it is cut up, it gives the same reply, whose text was shown and whose ids are new.

use std::collections::HashSet;
use std::sync::Mutex;

use serde_json::{Value, json};

use super::{CONVERSATION, values};
use crate::model::{Client, Error, Finish, Message, Model, Progress, Reply, Request, ToolCall, Wire};

/// One that a server might send again, and one that the client might make up.
const TAKEN: [&str; 2] = ["call_1", "call00003"];

pub fn check(input: &[u8]) {
    [Wire::Chat, Wire::Responses, Wire::Messages].into_iter().for_each(|wire| check_on(wire, input));
}

fn check_on(wire: Wire, input: &[u8]) {
    let (outcome, shown) = receive(wire, input, input.len().max(1));
    assert_eq!(receive(wire, input, 1 + input.len() % 23), (outcome.clone(), shown.clone()));
    let Ok(reply) = outcome else { return };
    assert_eq!(reply.content, shown);
    assert!(reply.finish == Finish::Stop || reply.tool_calls.is_empty());
    let mut ids = HashSet::from(TAKEN);
    for call in &reply.tool_calls {
        assert!(ids.insert(&call.id) && [&call.id, &call.name, &call.arguments].iter().all(|text| !text.is_empty()));
    }
}

fn receive(wire: Wire, body: &[u8], piece: usize) -> (Result<Reply, Error>, String) {
    let tool_calls = TAKEN.map(|id| ToolCall { id: id.into(), name: "t".into(), arguments: "{}".into() }).into();
    let messages = [Message::Assistant { content: String::new(), tool_calls, replay: None }];
    let shown = Mutex::new(String::new());
    let progress = |progress: Progress<'_>| {
        if let Progress::Text(text) = progress {
            shown.lock().unwrap().push_str(text);
        }
    };
    let client = Client::replaying(wire, body.chunks(piece).map(Vec::from).collect()).unwrap();
    let asked = client.complete(Request { model: "m", messages: &messages, functions: &[] }, &progress);
    let outcome = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(asked);
    (outcome, shown.into_inner().unwrap())
}

pub fn seeds() -> Vec<String> {
    let delta = |delta: Value| json!({"choices": [{"delta": delta}]});
    let endings = [
        json!({"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 1, "cost": 0.5}}),
        json!({"choices": [{"message": {"content": [{"text": "é"}]}, "finish_reason": "length"}]}),
        json!({"error": {"code": 400, "message": "maximum context length is 8,192", "metadata": {"raw": "é"}}}),
    ];
    let mut seeds = Vec::new();
    for record in values(CONVERSATION).filter(|record| record["message"]["role"] == "assistant") {
        let thought = json!({"type": "reasoning.text", "text": "é", "index": 0, "signature": ""});
        let mut chunks = vec![delta(json!({"content": record["message"]["content"], "reasoning_details": [thought]}))];
        for (index, call) in record["message"]["tool_calls"].as_array().into_iter().flatten().enumerate() {
            let head = json!({"index": index, "id": call["id"], "function": {"name": call["name"]}});
            let tail = json!({"index": index, "function": {"arguments": call["arguments"]}});
            chunks.extend([head, tail].map(|piece| delta(json!({"tool_calls": [piece]}))));
        }
        for (ending, gap) in endings.iter().zip(["\n\n", "\r\n\r\n", "\n: alive\n\n"]) {
            let events: String = chunks.iter().chain([ending]).map(|chunk| format!("data: {chunk}{gap}")).collect();
            seeds.push(format!("\u{feff}{events}data: [DONE]{gap}"));
        }
    }
    let responses = [
        json!({"type": "response.output_text.delta", "output_index": 0, "delta": "é"}),
        json!({"type": "response.output_item.done", "output_index": 1, "item": {"type": "function_call", "call_id": "call_1", "name": "t"}}),
        json!({"type": "response.completed", "response": {"status": "completed", "usage": {"input_tokens": 1}}}),
    ];
    let messages = [
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "tool_use", "id": "a", "name": "t"}}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"partial_json": "{}", "text": "é"}}),
        json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 1}}),
    ];
    seeds.extend([responses, messages].map(|events| events.map(|event| format!("data: {event}\n\n")).concat()));
    seeds
}
