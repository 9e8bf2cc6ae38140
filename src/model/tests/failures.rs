//! Replies that do not arrive: what is retried, what is not, and what the person is told.

use futures_util::future::join_all;

use super::super::fault::Fault;
use super::*;

const EMPTY: Request<'static> = Request { model: "m", messages: &[], functions: &[] };

fn failure(code: u16, message: &str) -> Step {
    Step::status(code, json!({"error": {"code": code, "message": message}}))
}

#[tokio::test]
async fn passing_failures_are_retried() {
    let half = chunk(json!({"content": "half"}), None);
    let steps = [
        failure(408, "slow"),
        failure(429, KEY),
        failure(503, "busy").header("Retry-After", "Sun, 06 Nov 1994 08:49:37 GMT"),
        Step::status(502, "<html>"),
        Step::status(404, json!({"error": {"availability": {"retryable": true}}})),
        Step::status(200, json!({"error": {"code": 502, "message": "upstream"}})),
        Step::status(200, json!({"choices": [{"error": {"code": "429"}}]})),
        Step::chunks([half.clone(), json!({"error": {"code": "server_error"}})]),
        Step::chunks([half.clone(), chunk(json!({}), Some("error"))]),
        Step::chunks([chunk(json!({"tool_calls": [{"id": "nameless"}]}), Some("tool_calls"))]),
        Step::raw([event(&half)]),
        Step::raw([event(&half), event("{broken"), event("[DONE]")]),
        Step::call("shell", json!({})).cut(),
        Step::text(" \n"),
    ];
    for (reply, shown) in join_all(steps.map(|step| play(vec![step, Step::text("whole")]))).await {
        let reply = reply.unwrap();
        assert_eq!((reply.content.as_str(), reply.tool_calls.len()), ("whole", 0));
        assert!(shown.ends_with("|whole"), "{shown}");
    }
}

#[tokio::test]
async fn lasting_failures_are_explained_at_once() {
    let elsewhere = Server::script(vec![]);
    let megabyte = "x".repeat(1 << 20);
    let call = |index| json!({"index": index, "function": {"name": "a"}});
    let cases = [
        (failure(401, &format!("\x1b[2J{} {KEY}", "x".repeat(585))), "set a valid key"),
        (failure(402, "no"), "add credit"),
        (Step::status(429, json!({"error": {"code": "insufficient_quota"}})), "add credit"),
        (failure(403, "flagged"), "flagged"),
        (failure(400, "m is not a valid model ID"), "check the model's name"),
        (Step::status(404, ""), "(404); check the model's name"),
        (Step::status(503, json!({"error": {"message": "gone", "availability": {"retryable": false}}})), "gone"),
        (Step::chunks([json!({"error": {"code": 402, "message": KEY}})]), "add credit"),
        (Step::status(307, "").header("Location", &format!("{}/chat/completions", elsewhere.url())), "redirects"),
        (Step::status(200, "<html>").header("Content-Type", "text/html"), "web page"),
        (Step::raw(vec![megabyte; 9]), "too large"),
        (Step::chunks([chunk(json!({"tool_calls": (0..513).map(call).collect::<Vec<_>>()}), None)]), "tool calls"),
    ];
    for (step, expected) in cases {
        let (outcome, shown) = play(vec![step, Step::text("retried")]).await;
        let Err(Error::Failed(message) | Error::Rejected(message) | Error::UnknownModel(message)) = outcome else {
            panic!("{expected}: {outcome:?}")
        };
        assert!(message.contains(expected) && !message.contains("sk-test") && !message.contains('\x1b'), "{message}");
        assert_eq!(shown, "");
    }
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn a_reply_cannot_grow_without_bound() {
    let first_refused = |event: Value| {
        let (mut decoder, mut reply) = (Wire::Chat.decoder(), assembly::Assembly::new(&|_| {}));
        (0..5000).position(|_| decoder.push(&event, &mut reply).and_then(|()| reply.size()).is_err())
    };
    assert_eq!(first_refused(chunk(json!({"content": "x".repeat(1 << 20)}), None)), Some(8));
    assert_eq!(first_refused(chunk(json!({"reasoning_details": [{}]}), None)), Some(4096));
}

#[tokio::test]
async fn overflow_is_recognised_under_any_status() {
    let cases = [
        (400, json!({"code": 400, "message": "no", "metadata": {"error_type": "context_length_exceeded"}}), None),
        (502, json!({"message": "This endpoint's maximum context length is 200000 tokens."}), Some(200_000)),
        (500, json!({"code": 400, "type": "exceed_context_size_error", "n_ctx": 8192}), Some(8192)),
        (400, json!({"message": "prompt too long; exceeded max context length by 12 tokens"}), None),
        (400, json!({"message": "Too long.", "type": "too_many_prompt_tokens"}), None),
        (200, json!({"message": "Error", "metadata": {"raw": "prompt is too long: 9 tokens > 8 maximum"}}), Some(8)),
    ];
    for (status, error, expected) in cases {
        let (outcome, _) = play(vec![Step::status(status, json!({"error": error}))]).await;
        assert!(matches!(outcome, Err(Error::Overflow { limit, .. }) if limit == expected), "{outcome:?}");
    }
}

#[tokio::test]
async fn retries_are_bounded() {
    let server = Server::with(|_| failure(503, "busy"));
    let (outcome, _) = ask(endpoint(&server.url()), &[user("hi")]).await;
    assert!(outcome.unwrap_err().to_string().contains("after 2 attempts"));
    assert_eq!(server.requests().len(), 2);
    let back_off = |retry| Fault::transient("").wait_before(retry).unwrap();
    assert!(back_off(1) <= Duration::from_millis(250) && back_off(2) > Duration::from_millis(250));
    assert!(back_off(u32::MAX) <= Duration::from_secs(16));
}

#[test]
fn a_rate_limit_is_waited_out_for_about_a_minute() {
    let limited = Fault::reported(Some(429), &json!({}));
    let total: Duration = (1..=4).filter_map(|retry| limited.wait_before(retry)).sum();
    assert!((54..=60).contains(&total.as_secs()), "{total:?}");
}

#[test]
fn only_a_temporary_402_is_retried() {
    let wait = |reason| {
        let metadata = json!({"reason": reason, "headers": {"Retry-After": "120"}});
        Fault::reported(Some(402), &json!({"error": {"code": 402, "metadata": metadata}})).wait_before(1)
    };
    assert_eq!(wait("in_flight_budget_exhausted"), Some(Duration::from_secs(120)));
    assert_eq!(wait("weight_exceeds_budget"), None);
}

#[tokio::test]
async fn a_refusal_that_names_its_remedy_is_worked_around_once() {
    let signed = json!({"id": "1", "function": {"name": "a"}, "extra_content": {"google": {"thought_signature": "s"}}});
    let server = Server::script(vec![
        Step::chunks([chunk(json!({"tool_calls": [signed]}), Some("tool_calls"))]),
        failure(400, "Corrupted thought signature."),
        failure(400, "Function call is missing a thought_signature in functionCall parts."),
        failure(400, "Function call is missing a thought_signature in functionCall parts."),
    ]);
    let reply = ask(endpoint(&server.url()), &[user("hi")]).await.0.unwrap();
    let history = [user("hi"), reply.to_message(), result(&reply.tool_calls[0])];
    assert!(ask(endpoint(&server.url()), &history).await.0.unwrap_err().to_string().contains("thought_signature"));
    let signature =
        |sent: &Value| sent["messages"][1]["tool_calls"][0]["extra_content"]["google"]["thought_signature"].clone();
    let signatures = Value::from_iter(server.requests()[1..].iter().map(signature));
    assert_eq!(signatures, json!(["s", null, "skip_thought_signature_validator"]));
}

#[tokio::test]
async fn retry_after_is_obeyed_up_to_a_cap() {
    for (header, seconds) in [("7", 7), ("86400", 60), ("Fri, 01 Jan 2100 00:00:00 GMT", 60)] {
        let server = Server::script(vec![failure(429, "slow down").header("Retry-After", header)]);
        let client = Client::new(endpoint(&server.url())).unwrap();
        let (sender, mut waits) = tokio::sync::mpsc::unbounded_channel();
        let progress = |progress: Progress<'_>| {
            if let Progress::Retry { wait, .. } = progress {
                sender.send(wait).unwrap();
            }
        };
        tokio::select! {
            outcome = client.complete(EMPTY, &progress) => panic!("{outcome:?}"),
            wait = waits.recv() => assert_eq!(wait, Some(Duration::from_secs(seconds))),
        }
    }
}

#[tokio::test]
async fn silence_and_keep_alives_time_out() {
    for step in [Step::text("a").stall(), Step::text("a").after(Duration::from_secs(60))] {
        let server = Server::script(vec![step]);
        let hasty = Endpoint { stall_timeout: Duration::from_millis(100), retries: 0, ..endpoint(&server.url()) };
        assert!(ask(hasty, &[user("hi")]).await.0.unwrap_err().to_string().contains("stalled"));
    }
}

#[tokio::test]
async fn a_closed_port_is_explained() {
    // Bound but not listening, so that nobody else can take the port meanwhile.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed = Endpoint { retries: 0, ..endpoint(&format!("http://{}/v1", socket.local_addr().unwrap())) };
    assert!(ask(closed, &[]).await.0.unwrap_err().to_string().contains("cannot connect"));
}

#[tokio::test]
async fn dropping_the_future_hangs_up() {
    let server = Server::script(vec![Step::text("a").stall()]);
    let client = Client::new(endpoint(&server.url())).unwrap();
    let started = tokio::sync::Notify::new();
    let progress = |_: Progress<'_>| started.notify_one();
    tokio::select! {
        outcome = client.complete(EMPTY, &progress) => panic!("{outcome:?}"),
        () = started.notified() => {}
    }
    let hung_up = async {
        while server.hang_ups() == 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), hung_up).await.unwrap();
}
