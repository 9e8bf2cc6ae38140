//! What services bill, and what single ones need of a request.

use std::sync::Arc;

use super::*;

fn ending(text: &str, usage: Value) -> Step {
    Step::chunks([chunk(json!({"content": text}), Some("stop")), json!({"choices": [], "usage": usage})])
}

async fn cost_of(steps: Vec<Step>, prices: Value) -> f64 {
    let server = Server::script(steps);
    let client = Client::new(endpoint(&server.url())).unwrap();
    let model = Metered::new(Arc::new(client), serde_json::from_value(prices).unwrap());
    model.complete(Request { model: "m", messages: &[user("hi")], functions: &[] }, &|_| {}).await.unwrap();
    model.used().cost.unwrap()
}

#[tokio::test]
async fn the_cost_is_what_the_person_pays() {
    let upstream = |is_byok| json!({"cost": 0.25, "is_byok": is_byok, "cost_details": {"upstream_inference_cost": 5}});
    let details = json!({"cached_tokens": 2_000_000, "cache_write_tokens": 1_000_000});
    let cached = json!({"prompt_tokens": 4_000_000, "completion_tokens": 0, "prompt_tokens_details": details});
    let failure = Step::chunks([
        json!({"choices": [], "usage": {"cost": 8, "completion_tokens": 1}}),
        json!({"error": {"code": 502}}),
    ]);
    let table = [
        (vec![ending("a", upstream(true))], Value::Null, 5.25),
        (vec![ending("a", upstream(false))], Value::Null, 0.25),
        (vec![ending("", json!({"cost": 2})), ending("a", json!({"cost": 1}))], Value::Null, 3.0),
        (vec![failure, ending("a", json!({"cost": 1}))], Value::Null, 1.0),
        (vec![ending("a", cached.clone())], json!({"input": 10, "output": 0}), 24.5),
        (vec![ending("a", cached)], json!({"input": 10, "output": 0, "cached": 5, "cache_write": 10}), 30.0),
    ];
    for (steps, prices, wanted) in table {
        assert_eq!(cost_of(steps, prices).await, wanted);
    }
}

#[tokio::test]
async fn each_servers_words_for_an_overflow_give_its_limit() {
    let table = [
        ("The model is loaded with context length of only 4096 tokens, which is not enough", Some(4096)),
        ("The number of tokens to keep is greater than the context length (n_keep: 9000 >= n_ctx: 8192)", Some(8192)),
        ("Cannot truncate prompt with n_keep (9000) >= n_ctx (8192)", Some(8192)),
        ("However, the model's context length is only 32768 tokens", Some(32_768)),
        ("The prompt (length 9) is longer than the maximum model length of 2048", Some(2048)),
        ("This model's maximum prompt length is 131072 but the request contains 140000 tokens", Some(131_072)),
        ("Input is too long for requested model", None),
    ];
    for (message, wanted) in table {
        let (outcome, _) = play(vec![Step::status(400, json!({"message": message}))]).await;
        assert!(matches!(outcome, Err(Error::Overflow { limit, .. }) if limit == wanted), "{message}: {outcome:?}");
    }
}

#[tokio::test]
async fn claude_gets_other_names_for_arguments_that_it_refuses() {
    let server = Server::with(|request| {
        let schema = &request["tools"][0]["function"]["parameters"];
        let names = schema["properties"].as_object().unwrap().keys();
        Step::call("find", names.map(|name| (name.clone(), json!(1))).collect())
    });
    let pair = json!({"type": "array", "items": [{"type": "string"}]});
    let parameters =
        json!({"type": "object", "properties": {"$top": {}, "_top": pair, "filter[id]": {}}, "required": ["$top"]});
    let functions = [Function { name: "find".into(), description: String::new(), parameters }];
    let client = Client::new(endpoint(&server.url())).unwrap();
    let mut messages = vec![user("hi")];
    for _ in 0..2 {
        let request = Request { model: "anthropic/claude", messages: &messages, functions: &functions };
        let reply = client.complete(request, &|_| {}).await.unwrap();
        assert_eq!(reply.tool_calls[0].arguments, r#"{"$top":1,"_top":1,"filter[id]":1}"#);
        messages.extend([reply.to_message(), result(&reply.tool_calls[0])]);
    }
    let sent = &server.requests()[1];
    assert!(!sent.to_string().contains("$top") && !sent.to_string().contains("[id]"), "{sent}");
    let tuple = &sent["tools"][0]["function"]["parameters"]["properties"]["_top"];
    assert_eq!(*tuple, json!({"type": "array", "items": {}, "prefixItems": [{"type": "string"}]}));
}

#[tokio::test]
async fn ollama_gets_its_reasoning_back_and_qwen_its_cache_marks() {
    let thinking =
        Step::chunks([chunk(json!({"reasoning": "hm"}), None), chunk(json!({"content": "a"}), Some("stop"))]);
    let server = Server::script(vec![thinking, Step::text("b")]);
    let client = Client::new(endpoint(&server.url())).unwrap();
    let mut messages = vec![user("hi")];
    for _ in 0..2 {
        let request = Request { model: "qwen/qwen4", messages: &messages, functions: &[] };
        let reply = client.complete(request, &|_| {}).await.unwrap();
        messages.extend([reply.to_message(), user("more")]);
    }
    let sent = &server.requests()[1]["messages"];
    assert_eq!(
        (&sent[1]["reasoning"], &sent[2]["content"][0]["cache_control"]["type"]),
        (&json!("hm"), &json!("ephemeral"))
    );
}
