//! What is sent, and to whom.

use std::collections::HashSet;

use super::*;
use crate::model::reasoning::Replay;

fn history() -> Vec<Message> {
    let call = ToolCall { id: "1".into(), name: "a".into(), arguments: "{}".into() };
    let unsigned = json!({"type": "reasoning.text", "text": "hm"});
    let replay = serde_json::from_value(json!([unsigned])).ok();
    let reply = Reply { tool_calls: vec![call.clone()], replay, ..Reply::default() };
    let system = Message::System { content: "rules".into() };
    vec![system, user("hi"), Reply::default().to_message(), user("go"), reply.to_message(), result(&call)]
}

fn body(base: &str, model: &str) -> Value {
    body_for(&endpoint(base), model)
}

fn body_for(endpoint: &Endpoint, model: &str) -> Value {
    let functions = &[Function { name: "a".into(), description: "d".into(), parameters: json!({}) }];
    let (mut messages, info) = (history(), &Default::default());
    // Makes the reasoning this model's own.
    let (_, source) =
        replay::select(Request { model, messages: &messages[..4], functions }, endpoint, &HashSet::new(), true);
    if let Message::Assistant { replay: Some(replay), .. } = &mut messages[4]
        && endpoint.wire == Wire::Chat
    {
        *replay = Replay::new(source, replay.data.take());
    }
    let (history, _) =
        &replay::select(Request { model, messages: &messages, functions }, endpoint, &HashSet::new(), true);
    let outgoing = wire::Outgoing { endpoint, model, history, functions, info, workarounds: &[], cache_key: "label" };
    endpoint.wire.body(&outgoing).unwrap().get().parse().unwrap()
}

#[test]
fn effort_and_the_output_limit_go_by_each_services_name() {
    let cases = [
        (Wire::Chat, "https://openrouter.ai", "/reasoning/effort", "max_tokens"),
        (Wire::Chat, "https://api.openai.com", "/reasoning_effort", "max_completion_tokens"),
        (Wire::Chat, "http://localhost", "/reasoning_effort", "max_tokens"),
        (Wire::Responses, "https://api.openai.com", "/reasoning/effort", "max_output_tokens"),
        (Wire::Messages, "https://api.anthropic.com", "/output_config/effort", "max_tokens"),
    ];
    for (wire, base, effort, limit) in cases {
        let tuned = Endpoint { wire, effort: Some(Effort::Xhigh), max_output_tokens: Some(77), ..endpoint(base) };
        let sent = body_for(&tuned, "m");
        assert_eq!((sent.pointer(effort), &sent[limit]), (Some(&json!("xhigh")), &json!(77)), "{sent}");
        assert_eq!(body_for(&Endpoint { wire, ..endpoint(base) }, "m").pointer(effort), None);
    }
}

#[test]
fn vendors_get_only_the_standard_fields() {
    let call = json!({"type": "function", "id": "1", "function": {"name": "a", "arguments": "{}"}});
    let expected = json!({
        "model": "anthropic/claude",
        "messages": [
            {"role": "system", "content": "rules"},
            {"role": "user", "content": "hi"},
            {"role": "user", "content": "go"},
            {"role": "assistant", "content": null, "tool_calls": [call]},
            {"role": "tool", "content": "ok", "tool_call_id": "1"},
        ],
        "tools": [{"type": "function", "function": {"name": "a", "description": "d", "parameters": {"type": "object", "properties": {}}}}],
        "stream": true,
        "stream_options": {"include_usage": true},
    });
    for base in ["https://api.openai.com/v1", "https://api.anthropic.com/v1/"] {
        assert_eq!(body(base, "anthropic/claude"), expected);
    }
}

#[test]
fn claude_is_cached_anywhere_else_and_only_openrouter_is_told_who_asks() {
    for (base, openrouter) in [("https://openrouter.ai/api/v1", true), ("https://notopenrouter.ai", false)] {
        let sent = body(base, "anthropic/claude");
        let marked: Vec<_> = (0..5).filter(|at| sent["messages"][at]["content"].is_array()).collect();
        assert_eq!(marked, [0, 2, 4]);
        let block = json!({"type": "text", "text": "ok", "cache_control": {"type": "ephemeral"}});
        assert_eq!(sent["messages"][4]["content"], json!([block]));
        assert_eq!(sent["messages"][3]["reasoning_details"], json!([]));
        assert_eq!(sent.get("session_id").is_some(), openrouter);
        assert_eq!(transport::headers(&endpoint(base)).unwrap().contains_key("x-openrouter-title"), openrouter);
        assert!(!body(base, "openai/gpt").to_string().contains("cache_control"));
    }
}

#[tokio::test]
async fn the_key_is_sent_only_if_there_is_one() {
    let server = Server::with(|_| Step::text("ok"));
    for key in [Some("secret\n"), Some(""), None] {
        let endpoint = Endpoint { key: key.map(Into::into), ..endpoint(&format!("{}/", server.url())) };
        assert!(!format!("{endpoint:?}").contains("secret"));
        ask(endpoint, &history()).await.0.unwrap();
    }
    let sent: Vec<_> = server.headers().iter().map(|headers| headers.get("authorization").cloned()).collect();
    assert_eq!(sent, [Some("Bearer secret".into()), None, None]);
    assert!(server.requests()[0].get("tools").is_none());
}

#[test]
fn bad_settings_are_refused_without_being_quoted() {
    let broken_key = Endpoint { key: Some("secret\nsecret".into()), ..endpoint("http://localhost") };
    for endpoint in [broken_key, endpoint("http://me:secret@localhost"), endpoint("localhost:8080")] {
        assert!(!Client::new(endpoint).err().unwrap().to_string().contains("secret"));
    }
}

#[test]
fn loopback_is_judged_by_the_whole_host() {
    for (host, expected) in [("localhost", true), ("127.0.0.2", true), ("[::1]", true), ("localhost.example", false)] {
        assert_eq!(endpoint(&format!("http://{host}")).is_loopback(), expected, "{host}");
    }
}

#[tokio::test]
async fn the_scripted_endpoint_refuses_an_unpaired_history() {
    let server = Server::with(|_| Step::text("ok"));
    for part in [&history()[..5], &history()[5..]] {
        assert!(ask(endpoint(&server.url()), part).await.0.unwrap_err().to_string().contains("(400)"));
    }
}

#[tokio::test]
async fn the_context_size_comes_from_the_list_of_models() {
    let server = Server::script(vec![]);
    let client = Client::new(endpoint(&server.url())).unwrap();
    assert_eq!(client.context_size("m").await, None);
    server.set_context_size(4096);
    let client = Client::new(endpoint(&server.url())).unwrap();
    assert_eq!(client.context_size("m").await, Some(4096));
    assert!(server.requests().is_empty());

    let listing = json!({"data": [
        {"id": "a", "context_length": 9, "top_provider": {"context_length": 8}},
        {"id": "b", "max_model_len": 7},
        {"id": "c", "context_length": null},
    ]});
    let sizes = ["a", "a:nitro", "b", "c", "d"]
        .map(|model| catalogue::ModelInfo::read(catalogue::find(listing["data"].as_array()?, model)?).context_size);
    assert_eq!(sizes, [Some(8), Some(8), Some(7), None, None]);
}

#[test]
fn messages_survive_storage() {
    let stored = serde_json::to_value(history()).unwrap();
    assert_eq!(stored[5], json!({"role": "tool", "call_id": "1", "content": "ok"}));
    assert_eq!(serde_json::from_value::<Vec<Message>>(stored).unwrap(), history());
}
