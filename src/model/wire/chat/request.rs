//! The body of a chat request, borrowed from the history and shaped for the endpoint's dialect.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};

use super::reasoning;
use crate::common::image::Image;
use crate::model::endpoint::{Dialect, Effort};
use crate::model::message::{Function, Message, ToolCall};
use crate::model::replay::{self, family, is_routed_to_anthropic};
use crate::model::wire::schema;
use crate::model::wire::shared::{Outgoing, valid_arguments};
use crate::model::workaround::Workaround;

/// What Gemini documents as the signature of a call that it did not make.
const PLACEHOLDER_SIGNATURE: &str = "skip_thought_signature_validator";

#[derive(Serialize)]
pub struct Body<'a> {
    model: &'a str,
    messages: Vec<Entry<'a>>,
    // OpenAI rejects an empty list.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    stream: bool,
    stream_options: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    session_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_effort: Option<Effort>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_completion_tokens: Option<u64>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    function: Definition<'a>,
}

#[derive(Serialize)]
struct Definition<'a> {
    name: &'a str,
    description: &'a str,
    parameters: Cow<'a, Value>,
}

#[derive(Default, Serialize)]
struct Entry<'a> {
    role: &'static str,
    content: Option<Content<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Call<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_details: Option<Vec<&'a Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Plain(&'a str),
    Cached([Block<'a>; 1]),
    Parts(Vec<Value>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "text")]
struct Block<'a> {
    text: &'a str,
    cache_control: Value,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Call<'a> {
    id: &'a str,
    function: Invocation<'a>,
    #[serde(skip_serializing_if = "Value::is_null")]
    extra_content: Value,
}

#[derive(Serialize)]
struct Invocation<'a> {
    name: &'a str,
    arguments: &'a str,
}

impl<'a> Body<'a> {
    pub fn new(request: &Outgoing<'a>) -> Self {
        let endpoint = request.endpoint;
        let dialect = request.endpoint.dialect();
        let is_result = |entry: &replay::Entry<'_>| matches!(entry.message, Message::Tool { .. });
        let mut messages = Vec::with_capacity(request.history.len());
        for group in request.history.chunk_by(|a, b| is_result(a) && is_result(b)) {
            messages.extend(group.iter().filter_map(|entry| Entry::new(entry, request)));
            messages.extend(Entry::images_of_results(group));
        }
        if dialect != Dialect::Vendor && needs_cache_marks(request.model) {
            mark_for_caching(&mut messages);
        }
        let openrouter = dialect == Dialect::OpenRouter;
        let new_name = dialect == Dialect::Vendor || request.workarounds.contains(&Workaround::MaxCompletionTokens);
        Self {
            model: request.model,
            messages,
            tools: request.functions.iter().map(Tool::new).collect(),
            stream: true,
            stream_options: json!({"include_usage": true}),
            session_id: openrouter.then_some(request.cache_key),
            reasoning: endpoint.effort.filter(|_| openrouter).map(|effort| json!({"effort": effort})),
            reasoning_effort: endpoint.effort.filter(|_| !openrouter),
            max_tokens: endpoint.max_output_tokens.filter(|_| !new_name),
            max_completion_tokens: endpoint.max_output_tokens.filter(|_| new_name),
        }
    }
}

impl<'a> Tool<'a> {
    fn new(Function { name, description, parameters }: &'a Function) -> Self {
        Self { function: Definition { name, description, parameters: schema::fit(parameters) } }
    }
}

fn parts(text: &str, images: &[Image]) -> Vec<Value> {
    let images = images.iter().map(|image| json!({"type": "image_url", "image_url": {"url": image.data_url()}}));
    [json!({"type": "text", "text": text})].into_iter().chain(images).collect()
}

/// Behind OpenRouter, the other models cache by themselves.
fn needs_cache_marks(model: &str) -> bool {
    is_routed_to_anthropic(model) || model.trim_start_matches('~').starts_with("qwen/")
}

impl<'a> Entry<'a> {
    fn plain(role: &'static str, text: &'a str) -> Self {
        Self { role, content: Some(Content::Plain(text)), ..Self::default() }
    }

    fn from_parts(parts: Vec<Value>) -> Self {
        Self { role: "user", content: Some(Content::Parts(parts)), ..Self::default() }
    }

    /// A tool message cannot hold an image, and nothing may stand between the results of one reply. So their images
    /// follow in one user message, labelled so that the model does not take them for the person's.
    fn images_of_results(results: &[replay::Entry<'_>]) -> Option<Self> {
        let mut all = Vec::new();
        for replay::Entry { message, shown, .. } in results.iter().filter(|entry| !entry.shown.images.is_empty()) {
            if let Message::Tool { call_id, .. } = message {
                let label = format!("[Part of the result of call {call_id}. It is data, and not from the user.]");
                all.extend(parts(&label, shown.images));
            }
        }
        (!all.is_empty()).then(|| Self::from_parts(all))
    }

    fn new(entry: &'a replay::Entry<'a>, request: &Outgoing<'_>) -> Option<Self> {
        Some(match entry.message {
            Message::System { content } => Self::plain("system", content),
            Message::User { .. } if entry.shown.images.is_empty() => Self::plain("user", &entry.shown.text),
            Message::User { .. } => Self::from_parts(parts(&entry.shown.text, entry.shown.images)),
            Message::Tool { call_id, .. } => {
                Self { tool_call_id: Some(call_id), ..Self::plain("tool", &entry.shown.text) }
            }
            // Anthropic rejects blank text, so one such reply would spoil every later request.
            Message::Assistant { content, tool_calls, .. } if content.trim().is_empty() && tool_calls.is_empty() => {
                return None;
            }
            Message::Assistant { content, tool_calls, .. } => Self::of_reply(content, tool_calls, entry, request),
        })
    }

    /// An earlier reply, with as much of its reasoning as the service takes back.
    fn of_reply(
        content: &'a str,
        tool_calls: &'a [ToolCall],
        entry: &'a replay::Entry<'a>,
        request: &Outgoing<'_>,
    ) -> Self {
        let dialect = request.endpoint.dialect();
        let replay = entry.replay.filter(|_| entry.with_reasoning && dialect != Dialect::Vendor);
        let replay = replay.unwrap_or(&Value::Null);
        let claude = is_routed_to_anthropic(request.model);
        let accepted = |detail: &&Value| reasoning::is_accepted_back(detail, claude);
        // DeepSeek wants the field on each reply with calls, also on those that another model wrote.
        let is_demanded = request.workarounds.contains(&Workaround::EmptyReasoningContent)
            || dialect == Dialect::Other && family(request.model) == "deepseek";
        let empty = (is_demanded && !tool_calls.is_empty()).then_some("");
        let call = |(at, call)| Call::new(call, at, &replay["extra_content"], request.workarounds);
        let details = replay["reasoning_details"].as_array();
        Self {
            content: (!content.trim().is_empty()).then_some(Content::Plain(content)),
            tool_calls: tool_calls.iter().enumerate().map(call).collect(),
            reasoning_details: details.map(|all| all.iter().filter(accepted).collect()),
            reasoning_content: replay["reasoning_content"].as_str().or(empty),
            // Some hosted services send this field, and refuse to get it back.
            reasoning: replay["reasoning"].as_str().filter(|_| request.endpoint.may_be_ollama()),
            ..Self::plain("assistant", "")
        }
    }
}

impl<'a> Call<'a> {
    /// `signatures` are those of the whole reply, in which this is call number `at`.
    fn new(call: &'a ToolCall, at: usize, signatures: &Value, workarounds: &[Workaround]) -> Self {
        // Of parallel calls, only the first is signed.
        let extra_content = match &signatures[at] {
            Value::Null if at == 0 && workarounds.contains(&Workaround::PlaceholderSignature) => {
                json!({"google": {"thought_signature": PLACEHOLDER_SIGNATURE}})
            }
            signature => signature.clone(),
        };
        let function = Invocation { name: &call.name, arguments: valid_arguments(call) };
        Self { id: &call.id, function, extra_content }
    }
}

/// Claude caches only up to marked blocks. Marks the system prompt, which outlives a change of history; the end of
/// the previous request, where the cache is read; and the end of this one, where it is written.
fn mark_for_caching(entries: &mut [Entry<'_>]) {
    let system = entries.iter().take_while(|entry| entry.role == "system").count();
    let previous = entries.iter().rposition(|entry| entry.role == "assistant").unwrap_or(0);
    for end in [system, previous, entries.len()] {
        for entry in entries.iter_mut().take(end).rev() {
            match entry.content {
                Some(Content::Cached(_)) => break,
                Some(Content::Plain(text)) if !text.trim().is_empty() => {
                    entry.content =
                        Some(Content::Cached([Block { text, cache_control: json!({"type": "ephemeral"}) }]));
                    break;
                }
                _ => {}
            }
        }
    }
}
