//! Replies that arrive, however awkwardly.

use super::*;

#[tokio::test]
async fn text_calls_and_usage_arrive() {
    let step = Step::calls([("read", json!({"path": "é"})), ("list", json!({}))]).saying("Let me look.").usage(7, 3);
    let (reply, shown) = play(vec![step]).await;
    let call = |id: &str, name: &str, text: &str| ToolCall { id: id.into(), name: name.into(), arguments: text.into() };
    let tool_calls = vec![call("call_1", "read", r#"{"path":"é"}"#), call("call_2", "list", "{}")];
    let usage = Usage { input: 7, output: 3, cost: Some(0.001), ..Usage::default() };
    let expected = Reply { content: "Let me look.".into(), tool_calls, usage, ..Reply::default() };
    assert_eq!((reply.unwrap(), shown.as_str()), (expected, "Let me look."));
}

#[tokio::test]
async fn sloppy_deltas_make_the_right_calls() {
    fn d(index: Option<u64>, id: Option<&str>, name: Option<&str>, arguments: &str) -> Value {
        json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments}})
    }
    let (a, b, x, y, zero, one, two) = (Some("a"), Some("b"), Some("x"), Some("y"), Some(0), Some(1), Some(2));
    let cases = [
        (vec![d(None, x, a, "{"), d(None, None, None, "}"), d(None, y, b, "{}")], "a{} b{}"),
        (vec![d(one, x, a, "{"), d(two, y, b, "{"), d(one, None, None, "}"), d(two, None, None, "}")], "a{} b{}"),
        (vec![d(None, x, a, "{"), d(None, y, b, "{"), d(None, x, None, "}"), d(None, y, None, "}")], "a{} b{}"),
        (vec![d(zero, Some(""), a, ""), d(one, None, a, " ")], "a{} a{}"),
        (vec![d(zero, x, a, "{}"), d(one, x, a, "{ }")], "a{}"),
        (vec![d(zero, x, a, "{}"), d(one, x, a, "{\"k\":1}")], "a{} a{\"k\":1}"),
        (vec![d(zero, x, a, ""), d(zero, y, a, "")], "a{} a{}"),
        (vec![d(None, None, a, "{}"), d(None, None, a, "{}")], "a{} a{}"),
        (vec![d(None, x, a, "{}"), d(None, x, a, ""), d(None, None, None, "{}")], "a{}"),
        (vec![d(zero, x, a, "{\"k\":"), d(zero, x, a, "{}"), d(zero, x, a, "}"), d(zero, x, a, "")], "a{\"k\":{}}"),
        (vec![d(zero, x, a, "{"), d(zero, y, Some(""), "}"), d(zero, None, None, "\n")], "a{}\n"),
        (vec![d(zero, x, None, "{"), d(zero, None, a, "}"), json!({"index": 1})], "a{}"),
        (vec![json!({"function": {"name": "a", "arguments": {"k": 1}}})], "a{\"k\":1}"),
    ];
    for (deltas, expected) in cases {
        let chunks = deltas.iter().map(|delta| chunk(json!({"tool_calls": [delta]}), Some("")));
        let calls = reply_to(Step::chunks(chunks)).await.tool_calls;
        let shown: Vec<_> = calls.iter().map(|call| format!("{}{}", call.name, call.arguments)).collect();
        assert_eq!(shown.join(" "), expected, "{deltas:?}");
        let ids: std::collections::HashSet<_> = calls.iter().map(|call| &call.id).filter(|id| !id.is_empty()).collect();
        assert_eq!(ids.len(), calls.len(), "{deltas:?}");
    }
}

#[tokio::test]
async fn repeated_ids_and_malformed_arguments_do_not_spoil_the_history() {
    let malformed = ["{\"path\":", "[1]", r#"{"a":"\ud800"}"#, "{}{}"];
    let step = |text| {
        let call = json!({"id": "same", "function": {"name": "a", "arguments": text}});
        Step::chunks([chunk(json!({"tool_calls": [call]}), Some("stop"))])
    };
    let server = Server::script(malformed.map(step).into_iter().chain([Step::text("done")]).collect());
    let mut history = vec![user("hi")];
    for text in malformed {
        let reply = ask(endpoint(&server.url()), &history).await.0.unwrap();
        assert_eq!(reply.tool_calls[0].arguments, text);
        history.extend([reply.to_message(), result(&reply.tool_calls[0])]);
    }
    assert_eq!(ask(endpoint(&server.url()), &history).await.1, "done");
    assert_eq!(server.requests()[4]["messages"][3]["tool_calls"][0]["function"]["arguments"], "{}");
}

#[tokio::test]
async fn a_truncated_reply_has_no_calls() {
    for (reason, finish) in [("length", Finish::CutInCall), ("content_filter", Finish::Filtered)] {
        let reply = reply_to(Step::raw_call("shell", "").finish(reason)).await;
        assert_eq!((reply.finish, reply.tool_calls), (finish, vec![]));
    }
    let mut last = chunk(json!({}), Some("tool_calls"));
    last["usage"] = json!({"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 4}});
    let reply = reply_to(Step::chunks([chunk(json!({"content": "a"}), Some("length")), last])).await;
    assert_eq!((reply.finish, reply.usage), (Finish::Length, Usage { input: 9, cached: 4, ..Usage::default() }));
}

#[tokio::test]
async fn reasoning_is_joined_and_sent_back() {
    let text = |text| json!({"type": "reasoning.text", "text": text});
    let sealed = json!({"type": "reasoning.encrypted", "data": "xyz"});
    let deltas = [
        json!({"reasoning": "a", "reasoning_details": [text("a")]}),
        json!({"reasoning_details": [text("b"), {"type": "reasoning.text", "signature": "s"}]}),
        json!({"reasoning_details": [text("c"), sealed, sealed]}),
        json!({"reasoning_content": "d", "content": "hi", "reasoning_details": []}),
    ];
    let server = Server::with(move |_| Step::chunks(deltas.clone().map(|delta| chunk(delta, None))));
    let (reply, shown) = ask(endpoint(&server.url()), &[user("hi")]).await;
    assert_eq!(shown, "(a)(b)(c)(d)hi");
    ask(endpoint(&server.url()), &[user("hi"), reply.unwrap().to_message(), user("more")]).await.0.unwrap();
    let expected = json!([{"type": "reasoning.text", "text": "ab", "signature": "s"}, text("c"), sealed, sealed]);
    assert_eq!(server.requests()[1]["messages"][1]["reasoning_details"], expected);
    assert_eq!(server.requests()[1]["messages"][1]["reasoning_content"], "d");

    let empty = chunk(json!({"content": "a", "reasoning_details": []}), None);
    assert_eq!(reply_to(Step::chunks([empty])).await.replay.unwrap().data, json!({"reasoning_details": []}));
}

#[tokio::test]
async fn odd_framing_is_understood() {
    let last = chunk(json!({"content": "héllo"}), Some("stop"));
    let whole = json!({"choices": [{"message": {"content": "héllo"}}]});
    let steps = [
        Step::raw(format!("\u{feff}data:{last}\r\n\r\ndata:\r\n\r\ndata:[DONE]\r\n").bytes().map(|byte| [byte])),
        Step::raw([format!("data: {last}")]),
        Step::chunks([last]).stall(),
        Step::status(200, format!("\n {whole:#}")),
    ];
    for step in steps {
        assert_eq!(reply_to(step).await.content, "héllo");
    }
}
