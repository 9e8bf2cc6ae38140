//! OpenAI's Responses API, used without state.
//!
//! Three things that the real service lets pass, to the person's harm, are rejected here so that a test sees them: a
//! missing `store: false`, a missing `strict: false` and a lost `phase`.

use std::collections::HashSet;

use super::super::endpoint::thirds;
use super::*;

const FIELDS: &str = "model input instructions tools tool_choice parallel_tool_calls stream stream_options store \
    include reasoning max_output_tokens prompt_cache_key prompt_cache_retention text truncation metadata service_tier";

pub fn check(asked: &ModelRequest) -> Checked<Binding> {
    let (body, model) = (&asked.request.body, asked.model);
    only(body, "", FIELDS)?;
    only(&body["stream_options"], "stream_options.", "include_obfuscation")?;
    only(&body["reasoning"], "reasoning.", "effort summary context mode")?;
    require!(body["store"] == false, "Without 'store': false, the conversation is kept on the server.");
    require!(body["max_output_tokens"].as_u64().is_none_or(|n| n >= 16), "Invalid 'max_output_tokens': below 16.");
    require!(text(&body["prompt_cache_key"]).len() <= 64, "Invalid 'prompt_cache_key': string too long.");
    check_effort(model, "reasoning.effort", &body["reasoning"]["effort"])?;
    if !body["reasoning"]["summary"].is_null() {
        require!(model.reasons, "Unsupported parameter: 'reasoning.summary' is not supported with this model.");
        require!(asked.verified, "Your organization must be verified to generate reasoning summaries.");
    }
    require!(model.reasons || list(&body["include"]).is_empty(), "Encrypted content is not supported with this model.");
    for (n, tool) in list(&body["tools"]).iter().enumerate() {
        require!(tool["name"].is_string(), "Missing required parameter: 'tools[{n}].name'.");
        only(tool, &format!("tools[{n}]."), "type name description parameters strict")?;
        require!(tool["strict"] == false, "Without 'strict': false, the model fills every optional argument.");
        check_function(tool)?;
    }
    check_input(asked, list(&body["input"]))?;
    Ok(Binding::default())
}

pub fn only(object: &Value, path: &str, known: &str) -> Checked {
    unknown_field(object, known).map_or(Ok(()), |name| {
        Err(Rejection::new(400, "unknown_parameter", format!("Unknown parameter: '{path}{name}'.")))
    })
}

pub fn check_effort(model: &Model, field: &str, effort: &Value) -> Checked {
    require!(effort.is_null() || model.reasons, "Unsupported parameter: '{field}' is not supported with this model.");
    let known = among(text(effort), "low medium high xhigh max") || effort == "none" && model.id.ends_with("luna");
    require!(effort.is_null() || known, "Unsupported value: {effort} is not supported with the '{}' model.", model.id);
    Ok(())
}

pub fn check_function(function: &Value) -> Checked {
    let (name, schema) = (&function["name"], &function["parameters"]);
    require!(is_identifier(name) && text(name).len() <= 64, "Invalid 'tools[].name': string does not match pattern.");
    require!(
        schema["type"] == "object"
            && ["oneOf", "anyOf", "allOf", "enum", "const", "not"].iter().all(|key| schema[key].is_null()),
        "Invalid schema for function {name}: schema must have type 'object' and not have \
        'oneOf'/'anyOf'/'allOf'/'enum'/'const'/'not' at the top level."
    );
    Ok(())
}

fn check_input(asked: &ModelRequest, input: &[Value]) -> Checked {
    require!(!input.is_empty(), "Missing required parameter: 'input'.");
    let (mut ids, mut open) = (HashSet::new(), HashSet::new());
    for (n, item) in input.iter().enumerate() {
        let (id, call, path) = (text(&item["id"]), text(&item["call_id"]), format!("input[{n}]."));
        require!(id.is_empty() || ids.insert(id), "Duplicate item found with id {id}.");
        let reasoned = |reply: &&Reply| reply.model.reasons && id.contains(&reply.serial);
        if let Some(reply) = asked.given.iter().find(reasoned) {
            let reasoning = format!("rs_{}", reply.serial);
            require!(ids.contains(&*reasoning), "Item '{id}' was provided without its required 'reasoning' item.");
        }
        match item["type"].as_str().unwrap_or("message") {
            "message" => check_message(asked, &path, item)?,
            "reasoning" => check_reasoning(asked, &path, item, input.get(n + 1).unwrap_or(&Value::Null))?,
            "function_call" => {
                only(item, &path, "type id call_id name arguments status")?;
                require!(
                    id.is_empty() || id.starts_with("fc"),
                    "Invalid '{path}id': Expected an ID that begins with 'fc'."
                );
                require!((1..=64).contains(&call.len()), "Invalid '{path}call_id': expected 1 to 64 characters.");
                require!(item["arguments"].is_string(), "Invalid type for '{path}arguments': expected a string.");
                open.insert(call);
            }
            "function_call_output" => {
                only(item, &path, "type id call_id output status")?;
                require!(!item["output"].is_null(), "Missing required parameter: '{path}output'.");
                require!(open.remove(call), "No tool call found for function call output with call_id {call}.");
            }
            other => return Err(Rejection::invalid(format!("Invalid value: '{other}' for '{path}type'."))),
        }
    }
    require!(open.is_empty(), "No tool output found for function call {}.", open.iter().next().unwrap());
    Ok(())
}

fn check_message(asked: &ModelRequest, path: &str, item: &Value) -> Checked {
    only(item, path, "type id role content status phase")?;
    let role = text(&item["role"]);
    require!(among(role, "user assistant system developer"), "Invalid value: '{role}' for '{path}role'.");
    require!(!item["content"].is_null(), "Missing required parameter: '{path}content'.");
    let kinds = if role == "assistant" { "output_text refusal" } else { "input_text input_image input_file" };
    for part in list(&item["content"]) {
        require!(among(text(&part["type"]), kinds), "Invalid value: {}. Supported values are: {kinds}.", part["type"]);
    }
    let words = super::super::content(item);
    let mut said = asked.given.iter().filter(|reply| role == "assistant" && reply.text == words).peekable();
    let kept = said.peek().is_none() || said.any(|reply| item["phase"] == json!(phase(reply)));
    require!(kept, "'{path}phase' was lost, which worsens the model's answers.");
    Ok(())
}

fn check_reasoning(asked: &ModelRequest, path: &str, item: &Value, next: &Value) -> Checked {
    let id = text(&item["id"]);
    only(item, path, "type id summary content encrypted_content status")?;
    require!(item["summary"].is_array(), "Missing required parameter: '{path}summary'.");
    require!(list(&item["content"]).is_empty(), "Invalid '{path}content': array too long.");
    if item["encrypted_content"].is_null() {
        let message = format!("Item with id '{id}' not found. Items are not persisted when `store` is set to false.");
        return Err(Rejection { status: 404, code: None, message });
    }
    let reply = asked.signed(&item["encrypted_content"]).filter(|reply| id.is_empty() || id.ends_with(&reply.serial));
    let reply = reply.ok_or_else(|| {
        let message = format!("The encrypted content for item {id} could not be verified.");
        Rejection::new(400, "invalid_encrypted_content", message)
    })?;
    let follows = match reply.text.is_empty() {
        true => text(&next["call_id"]).contains(&reply.serial),
        false => next["role"] == "assistant",
    };
    require!(follows, "Item '{id}' of type 'reasoning' was provided without its required following item.");
    Ok(())
}

fn phase(reply: &Reply) -> Option<&'static str> {
    reply.model.reasons.then_some(if reply.calls.is_empty() { "final_answer" } else { "commentary" })
}

pub fn stream(&ModelRequest { request, .. }: &ModelRequest, reply: &Reply) -> String {
    let serial = &reply.serial;
    // For each item: the whole of it, how it differs when it is added, and the kind and the text of its deltas.
    let mut items = Vec::new();
    if reply.model.reasons {
        let shown = if request.body["reasoning"]["summary"].is_string() { reply.thought.as_str() } else { "" };
        let summary = Vec::from_iter((!shown.is_empty()).then(|| json!({"type": "summary_text", "text": shown})));
        let item = json!({
            "id": format!("rs_{serial}"), "type": "reasoning", "content": [], "encrypted_content": reply.signature,
            "summary": summary,
        });
        items.push((item, json!({"summary": [], "encrypted_content": "partial"}), "reasoning_summary_text", shown));
    }
    if !reply.text.is_empty() {
        let item = json!({
            "id": format!("msg_{serial}"), "type": "message", "status": "completed", "role": "assistant",
            "content": [{"type": "output_text", "annotations": [], "logprobs": [], "text": reply.text}],
            "phase": phase(reply),
        });
        items.push((item, json!({"status": "in_progress", "content": []}), "output_text", &reply.text));
    }
    for (n, (name, arguments)) in reply.calls.iter().enumerate() {
        let item = json!({
            "id": format!("fc_{serial}_{n}"), "type": "function_call", "status": "completed",
            "call_id": format!("call_{serial}_{n}"), "name": name, "arguments": arguments,
        });
        items.push((item, json!({"status": "in_progress", "arguments": ""}), "function_call_arguments", arguments));
    }

    let response = json!({
        "id": format!("resp_{serial}"), "object": "response", "model": reply.model.id, "status": "in_progress",
        "error": null, "incomplete_details": null, "output": [], "usage": null,
    });
    let mut events = vec![json!({"type": "response.created", "response": response})];
    for (index, (item, unfinished, kind, whole)) in items.iter().enumerate() {
        let event = |kind: &str, more| with(json!({"type": format!("response.{kind}"), "output_index": index}), more);
        let delta = |piece| event(&format!("{kind}.delta"), json!({"item_id": item["id"], "delta": piece}));
        events.push(event("output_item.added", json!({"item": with(item.clone(), unfinished.clone())})));
        events.extend(thirds(whole).into_iter().map(delta));
        events.push(event("output_item.done", json!({"item": item})));
    }
    let usage = json!({
        "input_tokens": request.tokens(), "input_tokens_details": {"cached_tokens": request.tokens() / 2},
        "output_tokens": 40, "output_tokens_details": {"reasoning_tokens": 20},
    });
    let output: Vec<_> = items.iter().map(|(item, ..)| item).collect();
    let status = if reply.cut_short { "incomplete" } else { "completed" };
    let why = reply.cut_short.then(|| json!({"reason": "max_output_tokens"}));
    let end = json!({"status": status, "incomplete_details": why, "output": output, "usage": usage});
    events.push(json!({"type": format!("response.{status}"), "response": with(response, end)}));
    events.into_iter().enumerate().map(|(n, event)| named_event(&with(event, json!({"sequence_number": n})))).collect()
}
