//! Chat completions, as each service bends them.

use super::super::endpoint::{check_history, chunk, event, thirds};
use super::Service::*;
use super::responses::{check_effort, check_function, only};
use super::*;

const FIELDS: &str = "model messages tools tool_choice parallel_tool_calls stream stream_options reasoning_effort \
    max_completion_tokens response_format temperature top_p stop";
const CLAUDE_FORMAT: &str = "anthropic-claude-v1";

pub fn check(asked: &ModelRequest) -> Checked<Binding> {
    let body = &asked.request.body;
    check_history(body).map_err(Rejection::invalid)?;
    require!(body["tools"] != json!([]), "Invalid 'tools': empty array.");
    let messages = list(&body["messages"]);
    match asked.service {
        OpenRouter if asked.model.id.contains("anthropic/") => {
            // OpenRouter does not say what it does about bound thinking, so it is taken to pass the error on.
            return messages::check_conversation(asked, &as_messages(body));
        }
        OpenRouter => {
            list(&body["tools"]).iter().try_for_each(|tool| check_function(&tool["function"]))?;
            for detail in messages.iter().flat_map(|message| list(&message["reasoning_details"])) {
                let own = detail["type"] == "reasoning.summary" || asked.signed(&detail["data"]).is_some();
                require!(own, "Provider returned error: The encrypted content could not be verified.");
            }
        }
        OpenAi => check_openai(asked)?,
        DeepSeek => {
            let bare = |message: &Value| message["tool_calls"].is_array() && !message["reasoning_content"].is_string();
            require!(
                !messages.iter().any(bare),
                "The `reasoning_content` in the thinking mode must be passed back to the API."
            );
        }
        Gemini => check_gemini(asked)?,
        // Its compatibility layer ignores what it does not know.
        Anthropic => {}
    }
    Ok(Binding::default())
}

fn check_openai(&ModelRequest { request, model, .. }: &ModelRequest) -> Checked {
    let body = &request.body;
    require!(
        body["max_tokens"].is_null() || !model.reasons,
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    );
    only(body, "", &format!("{FIELDS} max_tokens store prompt_cache_key"))?;
    check_effort(model, "reasoning_effort", &body["reasoning_effort"])?;
    require!(
        body["tools"].is_null() || !model.reasons || body["reasoning_effort"] == "none",
        "Function tools with reasoning_effort are not supported for {} in /v1/chat/completions. To use function tools, \
        use /v1/responses or set reasoning_effort to 'none'.",
        model.id
    );
    list(&body["tools"]).iter().try_for_each(|tool| check_function(&tool["function"]))?;
    let known = "role content name refusal tool_calls tool_call_id";
    list(&body["messages"]).iter().try_for_each(|message| only(message, "messages[].", known))
}

/// The first call of each reply since the person last spoke must bring its signature.
fn check_gemini(asked: &ModelRequest) -> Checked {
    let body = &asked.request.body;
    let unknown = unknown_field(body, &format!("{FIELDS} max_tokens extra_body"));
    require!(
        unknown.is_none(),
        "Invalid JSON payload received. Unknown name {:?}: Cannot find field.",
        unknown.unwrap()
    );
    let turn = list(&body["messages"]).iter().rev().take_while(|message| message["role"] != "user");
    for call in turn.filter_map(|message| message["tool_calls"].get(0)) {
        let signature = &call["extra_content"]["google"]["thought_signature"];
        require!(signature.is_string(), "Function call is missing a thought_signature in functionCall parts.");
        let waived = signature == "skip_thought_signature_validator";
        require!(waived || asked.signed(signature).is_some(), "Corrupted thought signature.");
    }
    Ok(())
}

/// The request as OpenRouter would put it to Anthropic.
fn as_messages(body: &Value) -> Value {
    let (mut system, mut messages) = (Vec::new(), Vec::<Value>::new());
    for message in list(&body["messages"]) {
        let (role, content) = match text(&message["role"]) {
            "system" => {
                system.extend(blocks(&message["content"]));
                continue;
            }
            "tool" => {
                let (id, words) = (&message["tool_call_id"], super::super::content(message));
                let mut result = json!({"type": "tool_result", "tool_use_id": id, "content": words});
                if let Some(mark) = message["content"][0].get("cache_control") {
                    result["cache_control"] = mark.clone();
                }
                ("user", vec![result])
            }
            role => {
                let thinking = list(&message["reasoning_details"]).iter().map(
                    |detail| json!({"type": "thinking", "thinking": detail["text"], "signature": detail["signature"]}),
                );
                let calls = list(&message["tool_calls"]).iter().map(|call| {
                    let input: Value = text(&call["function"]["arguments"]).parse().unwrap();
                    json!({"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": input})
                });
                let convert = |part: Value| match part["type"] == "image_url" {
                    true => json!({"type": "image", "source": part["image_url"]}),
                    false => part,
                };
                (role, thinking.chain(blocks(&message["content"]).into_iter().map(convert)).chain(calls).collect())
            }
        };
        match messages.last_mut().filter(|last| last["role"] == role) {
            Some(last) => last["content"].as_array_mut().unwrap().extend(content),
            None => messages.push(json!({"role": role, "content": content})),
        }
    }
    let tools = list(&body["tools"]).iter().map(|tool| &tool["function"]).map(
        |tool| json!({"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}),
    );
    let tools: Vec<_> = tools.collect();
    json!({"system": system, "messages": messages, "tools": tools, "cache_control": body["cache_control"]})
}

/// The deltas that carry the reasoning, where that comes before the reply.
fn reasoning(service: Service, reply: &Reply) -> Vec<Value> {
    let pieces = thirds(&reply.thought).into_iter();
    let (format, readable, field, last) = match service {
        DeepSeek => return pieces.map(|piece| json!({"content": null, "reasoning_content": piece})).collect(),
        OpenRouter if reply.model.id.contains("anthropic/") => {
            (CLAUDE_FORMAT, "reasoning.text", "text", json!({"type": "reasoning.text", "signature": reply.signature}))
        }
        OpenRouter => {
            let encrypted = json!({"type": "reasoning.encrypted", "data": reply.signature});
            ("openai-responses-v1", "reasoning.summary", "summary", encrypted)
        }
        _ => return Vec::new(),
    };
    let details = |detail| json!([with(detail, json!({"format": format, "index": 0}))]);
    let delta =
        |piece| json!({"reasoning": piece, "reasoning_details": details(json!({"type": readable, field: piece}))});
    pieces.map(delta).chain([json!({"reasoning_details": details(last)})]).collect()
}

pub fn stream(&ModelRequest { service, request, .. }: &ModelRequest, reply: &Reply) -> String {
    let mut deltas = vec![json!({"role": "assistant", "content": ""})];
    deltas.extend(reasoning(service, reply));
    deltas.extend(thirds(&reply.text).into_iter().map(|piece| json!({"content": piece})));
    for (index, (name, arguments)) in reply.calls.iter().enumerate() {
        let mut call = json!({"id": format!("call_{}_{index}", reply.serial), "type": "function"});
        if service == Gemini {
            // Gemini sends each call whole and without an index, and signs only the first.
            call["function"] = json!({"name": name, "arguments": arguments});
            if index == 0 {
                call["extra_content"] = json!({"google": {"thought_signature": reply.signature}});
            }
            deltas.push(json!({"tool_calls": [call]}));
            continue;
        }
        let head = with(call, json!({"index": index, "function": {"name": name, "arguments": ""}}));
        let rest = thirds(arguments).into_iter().map(|piece| json!({"index": index, "function": {"arguments": piece}}));
        deltas.extend([head].into_iter().chain(rest).map(|call| json!({"tool_calls": [call]})));
    }
    let finish = if reply.calls.is_empty() || service == Gemini { "stop" } else { "tool_calls" };
    let mut chunks: Vec<_> = deltas.into_iter().map(|delta| chunk(delta, None)).collect();
    chunks.push(chunk(json!({}), Some(if reply.cut_short { "length" } else { finish })));
    if service == OpenRouter || request.body["stream_options"]["include_usage"] == true {
        chunks.push(json!({"choices": [], "usage": {"prompt_tokens": request.tokens(), "completion_tokens": 40}}));
    }
    let about = json!({"id": format!("chatcmpl-{}", reply.serial), "model": reply.model.id});
    chunks.into_iter().map(|chunk| event(with(chunk, about.clone()))).chain([event("[DONE]")]).collect()
}
