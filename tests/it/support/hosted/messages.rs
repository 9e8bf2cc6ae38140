//! Anthropic's Messages API.

use std::collections::HashSet;

use super::super::endpoint::thirds;
use super::*;

const FIELDS: &str = "model messages max_tokens system tools tool_choice stream thinking output_config cache_control \
    metadata stop_sequences service_tier container diagnostics inference_geo speed";
const BINDING_BETA: &str = "thinking-binding-controls-2026-08-01";

pub fn check(asked: &ModelRequest) -> Checked<Binding> {
    let body = &asked.request.body;
    only(body, "", FIELDS)?;
    let (wanted, most) = (body["max_tokens"].as_u64().unwrap_or(0), asked.model.max_output);
    require!(wanted > 0, "max_tokens: Field required");
    require!(wanted <= most, "max_tokens: {wanted} > {most}, which is the maximum allowed number of output tokens");
    for (n, tool) in list(&body["tools"]).iter().enumerate() {
        only(
            tool,
            &format!("tools.{n}.custom."),
            "name description input_schema cache_control strict type eager_input_streaming",
        )?;
    }
    check_thinking(asked)?;
    check_conversation(asked, body)
}

fn only(object: &Value, path: &str, known: &str) -> Checked {
    let unknown = unknown_field(object, known);
    require!(unknown.is_none(), "{path}{}: Extra inputs are not permitted", unknown.unwrap());
    Ok(())
}

fn check_thinking(&ModelRequest { request, model, .. }: &ModelRequest) -> Checked {
    let (thinking, config) = (&request.body["thinking"], &request.body["output_config"]);
    let beta = among(BINDING_BETA, &request.header("anthropic-beta").replace(',', " "));
    only(thinking, "thinking.", &format!("type display budget_tokens {}", if beta { "block_binding" } else { "" }))?;
    only(config, "output_config.", "effort format")?;
    let kind = text(&thinking["type"]);
    let (kinds, efforts) =
        if model.reasons { ("adaptive", "low medium high xhigh max") } else { ("enabled disabled", "") };
    require!(thinking.is_null() || among(kind, kinds), "{kind} thinking is not supported on this model");
    require!(thinking["budget_tokens"].is_u64() == (kind == "enabled"), "thinking.budget_tokens: goes with `enabled`");
    let effort = &config["effort"];
    require!(effort.is_null() || among(text(effort), efforts), "This model does not support the effort {effort}.");
    let forced = among(text(&request.body["tool_choice"]["type"]), "any tool");
    require!(!(forced && model.reasons), "tool_choice: type \"tool\" and \"any\" are not supported for this model.");
    Ok(())
}

/// The rules for the tools, the system prompt and the messages of `body`, which also hold behind OpenRouter.
pub fn check_conversation(asked: &ModelRequest, body: &Value) -> Checked<Binding> {
    let mut names = HashSet::new();
    for (n, tool) in list(&body["tools"]).iter().enumerate() {
        let schema = &tool["input_schema"];
        require!(is_identifier(&tool["name"]), "tools.{n}.custom.name: String should match pattern");
        require!(names.insert(text(&tool["name"])), "tools: Tool names must be unique.");
        let is_key =
            |key: &String| key.len() <= 64 && key.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
        let mut keys = schema["properties"].as_object().into_iter().flat_map(|properties| properties.keys());
        require!(keys.all(is_key), "tools.{n}.custom.input_schema.properties: Property keys should match pattern");
        require!(schema["type"] == "object", "tools.{n}.custom.input_schema.type: Input should be 'object'");
        require!(
            ["oneOf", "allOf", "anyOf"].iter().all(|keyword| schema[keyword].is_null()),
            "tools.{n}.custom.input_schema: input_schema does not support oneOf, allOf, or anyOf at the top level"
        );
    }
    let messages = list(&body["messages"]);
    require!(!messages.is_empty(), "messages: at least one message is required");
    require!(
        messages[messages.len() - 1]["role"] == "user",
        "This model does not support assistant message prefill. The conversation must end with a user message."
    );
    check_pairs(messages)?;

    let tools = list(&body["tools"]).iter().map(|tool| ("tools".to_owned(), "tools", tool.clone()));
    let mut parts: Vec<_> = tools.collect();
    for block in blocks(&body["system"]) {
        check_block("system", &block)?;
        parts.push(("system".into(), "system", block));
    }
    for (n, message) in messages.iter().enumerate() {
        let (role, content) = (text(&message["role"]), blocks(&message["content"]));
        only(message, &format!("messages.{n}."), "role content")?;
        require!(among(role, "user assistant"), "messages: Unexpected role {role:?}.");
        require!(!content.is_empty(), "messages.{n}: all messages must have non-empty content");
        require!(
            content[content.len() - 1]["type"] != "thinking",
            "messages.{n}: The final block in an assistant message cannot be `thinking`."
        );
        for (m, block) in content.into_iter().enumerate() {
            let path = format!("messages.{n}.content.{m}");
            check_block(&path, &block)?;
            parts.push((path, role, block));
        }
    }
    let mut marks = usize::from(body["cache_control"].is_object());
    for (.., block) in &mut parts {
        marks += usize::from(block.as_object_mut().unwrap().remove("cache_control").is_some());
    }
    require!(marks <= 4, "A maximum of 4 blocks with cache_control may be provided. Found {marks}.");
    check_binding(asked, parts, body["thinking"]["block_binding"]["prefix_mismatch_behavior"] == "drop_block")
}

fn check_block(path: &str, block: &Value) -> Checked {
    let kind = text(&block["type"]);
    let known = match kind {
        "text" => {
            require!(!text(&block["text"]).trim().is_empty(), "{path}: text content blocks must be non-empty");
            "type text citations cache_control"
        }
        "tool_use" => {
            require!(is_identifier(&block["id"]), "{path}.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'");
            require!(block["input"].is_object(), "{path}.tool_use.input: Input should be a valid dictionary");
            "type id name input caller cache_control"
        }
        "tool_result" => {
            list(&block["content"]).iter().try_for_each(|inner| check_block(path, inner))?;
            "type tool_use_id content is_error cache_control"
        }
        "thinking" => "type thinking signature",
        "redacted_thinking" => "type data",
        "image" => "type source cache_control",
        _ => return Err(Rejection::invalid(format!("{path}: Input tag '{kind}' does not match any expected tag"))),
    };
    only(block, &format!("{path}.{kind}."), known)
}

/// The message after a reply opens with the results of all its calls, and no result stands anywhere else.
fn check_pairs(messages: &[Value]) -> Checked {
    let (mut used, mut open) = (HashSet::new(), HashSet::new());
    for (n, message) in messages.iter().enumerate() {
        let mut content = list(&message["content"]).iter().peekable();
        while content.next_if(|block| open.remove(text(&block["tool_use_id"]))).is_some() {}
        require!(
            open.is_empty(),
            "messages.{n}: `tool_use` ids were found without `tool_result` blocks immediately after"
        );
        for block in content {
            require!(
                block["type"] != "tool_result",
                "messages.{n}: unexpected `tool_use_id` found in `tool_result` blocks"
            );
            if block["type"] == "tool_use" {
                require!(used.insert(text(&block["id"])), "messages.{n}: `tool_use` ids must be unique");
                open.insert(text(&block["id"]));
            }
        }
    }
    Ok(())
}

/// `parts` has the path, the role and the content of everything that the model reads, in order.
fn check_binding(asked: &ModelRequest, parts: Vec<(String, &str, Value)>, drop_block: bool) -> Checked<Binding> {
    let mut here = Binding::default();
    for (path, role, block) in parts {
        if !among(text(&block["type"]), "thinking redacted_thinking") {
            here.prefix.push(json!([role, block]));
            continue;
        }
        let invalid = format!("{path}: Invalid `signature` in `thinking` block");
        // The text is empty where the request did not ask to see it.
        let intact = |reply: &&Reply| block["thinking"] == reply.thought || block["thinking"] == "";
        let reply = asked.signed(&block["signature"]).filter(intact).ok_or_else(|| Rejection::invalid(&invalid))?;
        // Thinking may be left out from the start of the history, but not from between other thinking.
        let in_order = here.previous.is_none() || here.previous == reply.binding.previous;
        if in_order && here.prefix == reply.binding.prefix {
            here.previous = Some(reply.signature.clone());
        } else {
            require!(
                drop_block,
                "{invalid}. The block is bound to a different conversation. Remove the block, or set \
                `thinking.block_binding.prefix_mismatch_behavior` to \"drop_block\"."
            );
        }
    }
    Ok(here)
}

pub fn stream(&ModelRequest { request, .. }: &ModelRequest, reply: &Reply) -> String {
    let deltas = |kind: &str, field: &str, whole: &str| -> Vec<Value> {
        thirds(whole).into_iter().map(|piece| json!({"type": kind, field: piece})).collect()
    };
    let mut content = Vec::new();
    if reply.model.reasons {
        let shown = if request.body["thinking"]["display"] == "summarized" { reply.thought.as_str() } else { "" };
        let mut pieces = deltas("thinking_delta", "thinking", shown);
        pieces.push(json!({"type": "signature_delta", "signature": reply.signature}));
        content.push((json!({"type": "thinking", "thinking": "", "signature": ""}), pieces));
    }
    if !reply.text.is_empty() {
        content.push((json!({"type": "text", "text": ""}), deltas("text_delta", "text", &reply.text)));
    }
    for (n, (name, arguments)) in reply.calls.iter().enumerate() {
        let id = format!("toolu_{}_{n}", reply.serial);
        let start = json!({"type": "tool_use", "id": id, "name": name, "input": {}, "caller": {"type": "direct"}});
        content
            .push((start, deltas("input_json_delta", "partial_json", if arguments == "{}" { "" } else { arguments })));
    }

    let usage = |output: u64| {
        let cached = if request.holds("\"cache_control\"") { request.tokens() / 2 } else { 0 };
        json!({
            "input_tokens": request.tokens() - cached, "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": cached, "output_tokens": output,
        })
    };
    let message = json!({
        "id": format!("msg_{}", reply.serial), "type": "message", "role": "assistant", "model": reply.model.id,
        "content": [], "stop_reason": null, "usage": usage(1),
    });
    let mut events = vec![json!({"type": "message_start", "message": message}), json!({"type": "ping"})];
    for (index, (start, pieces)) in content.into_iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        events
            .extend(pieces.iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let reason = if reply.calls.is_empty() { "end_turn" } else { "tool_use" };
    let stop = json!({"stop_reason": if reply.cut_short { "max_tokens" } else { reason }});
    events
        .extend([json!({"type": "message_delta", "delta": stop, "usage": usage(40)}), json!({"type": "message_stop"})]);
    events.iter().map(named_event).collect()
}
