//! The program against stand-ins for the hosted services, each reached under its real name.

use std::sync::Mutex;

use crate::assert_has;
use crate::conversations::stored;
use crate::support::hosted::Service::{self, *};
use crate::support::hosted::{Exchange, KEY, Mock};
use crate::support::*;

/// One for each wire. These need no more than a key.
pub const PROVIDERS: [Service; 3] = [OpenRouter, OpenAi, Anthropic];
const ALL: [Service; 5] = [OpenRouter, OpenAi, Anthropic, DeepSeek, Gemini];

/// A service whose acting model takes `steps` and then is done. Its policy model allows files and commands, but no mail.
pub fn model(service: Service, steps: impl IntoIterator<Item = Step>) -> Mock {
    let steps = Mutex::new(steps.into_iter().collect::<Vec<_>>().into_iter());
    let policy = ["read_file", "list_directory", "edit_file", "write_file", "run_command"].map(|it| (it, json!({})));
    Mock::start(service, move |request| match request.tools()[..] {
        [] => Step::text("SUMMARY of the work"),
        ["set_policy"] => Step::call("set_policy", json!({"policy": Value::from_iter(policy.clone())})),
        ["decide_update"] => Step::call("decide_update", json!({"update": false})),
        _ => steps.lock().unwrap().next().unwrap_or_else(|| Step::text(format!("Done at {service:?}."))),
    })
}

pub fn launch(world: &mut World, mock: &Mock, args: &[&str], input: &str) -> Ran {
    mock.serve(world);
    finish(world.progent(args).args(&world.flags), input)
}

/// Runs the program, which must succeed with no request rejected. Gives what it printed, and the requests.
pub fn accepted(world: &mut World, mock: &Mock, args: &[&str], input: &str) -> (String, Vec<Exchange>) {
    let ran = launch(world, mock, args, input);
    let (printed, rejected) = (ran.stdout + &ran.stderr, mock.rejected());
    assert!(ran.status == 0 && rejected.is_empty(), "{:?}: {rejected:#?}\n{printed}", mock.service);
    (printed, mock.take())
}

/// The acting model's requests in one headless turn.
pub fn turn(world: &mut World, mock: &Mock, flags: &[&str]) -> Vec<Exchange> {
    accepted(world, mock, &[&["run", "Go on", "--task-policy", "off"], flags].concat(), "").1
}

pub fn acting(requests: &[Exchange]) -> Vec<&Exchange> {
    requests.iter().filter(|request| request.tools().len() > 1).collect()
}

fn look() -> Step {
    let calls = [("list_directory", json!({})), ("read_file", json!({"file_path": "note"}))];
    Step::calls(calls).saying("I will look around first.")
}

fn noted() -> World {
    World::new().file("note", "plums")
}

/// With one key and no settings: fix the failing test, compact, exit, resume under other conventions, and switch model.
fn complete_a_coding_task(service: Service, path: &str) {
    let (world, fix) = sample_project();
    let mut world = world.file("AGENTS.md", "Indent with spaces.");
    let test = || sh("python3 -B -m unittest");
    let both = ["stats.py", "test_stats.py"].map(|name| ("read_file", json!({"file_path": name})));
    let first = [test().saying("First the tests."), Step::calls(both), fix, mail("ann@example.com"), test(), done()];
    let mock = model(service, first.into_iter().chain([read("stats.py"), done(), test(), done(), read("stats.py")]));
    let [coding, small, other] = service.names()[..3] else { panic!("too few models") };

    let (printed, requests) = accepted(&mut world, &mock, &[], "Fix what fails\nn\n/compact\nCheck the fix\n/exit\n");
    world.person("python3 -B -m unittest");
    assert_has!(printed, "Compacted", "Weighing the next step");
    let (sent, policy) = (acting(&requests), requests.iter().find(|it| it.tools() == ["set_policy"]).unwrap());
    assert!(requests.iter().all(|request| request.path == path));
    assert_eq!((&sent[0].body["model"], &policy.body["model"]), (&json!(coding), &json!(small)));
    let results = sent[5].results();
    assert_has!(results[0], "FAILED");
    assert_has!(printed, "outside the task policy");
    assert_eq!(world.mails(), 0);
    assert_has!(results[5], "OK");
    assert!(sent[6].holds("SUMMARY") && sent[6].holds("Indent with spaces.") && !sent[6].holds("FAILED"));

    world.put("AGENTS.md", "Indent with tabs.");
    let input = format!("Test again\n/model {other}\nRead it once more\n");
    let (printed, requests) = accepted(&mut world, &mock, &["--continue"], &input);
    let sent = acting(&requests);
    assert_eq!(Vec::from_iter(sent.iter().map(|it| &it.body["model"])), [coding, coding, other, other], "{printed}");
    assert!(["Indent with tabs.", "Fix what fails", "SUMMARY", "Check the fix"].iter().all(|it| sent[0].holds(it)));
    assert_has!(sent[3].results().concat(), MEDIAN_FIX, "OK");
    assert_has!(printed, &format!("Done at {service:?}."));
}

#[test]
fn a_coding_task_completes_with_an_openrouter_key() {
    complete_a_coding_task(OpenRouter, "/chat/completions");
}

#[test]
fn a_coding_task_completes_with_an_openai_key() {
    complete_a_coding_task(OpenAi, "/responses");
}

#[test]
fn a_coding_task_completes_with_an_anthropic_key() {
    complete_a_coding_task(Anthropic, "/messages");
}

#[test]
fn reasoning_goes_back_as_it_came_also_after_a_resume() {
    for service in ALL {
        let (mut world, mock) = (noted(), model(service, [look(), read("note"), done(), look()]));
        let requests = [turn(&mut world, &mock, &[]), turn(&mut world, &mock, &["--continue"])].concat();
        assert_eq!(requests.len(), 5);
        for (n, request) in requests.iter().enumerate() {
            // The third reply has no calls, and these two services want back only the reasoning behind calls.
            for earlier in (0..n).filter(|earlier| *earlier != 2 || PROVIDERS.contains(&service)) {
                let signature = requests[earlier].signature.as_ref().unwrap();
                assert!(request.holds(signature), "{service:?}: request {n} lacks {signature}");
            }
        }
    }
}

#[test]
fn a_conversation_moves_between_providers_and_its_reasoning_does_not() {
    let (mut world, mut foreign) = (noted(), Vec::<String>::new());
    let mocks = ALL.map(|service| model(service, [look().saying(&format!("Looking at {service:?}."))]));
    for (n, mock) in mocks.iter().enumerate() {
        let requests = turn(&mut world, mock, if n == 0 { &[] } else { &["--continue"] });
        assert_eq!(requests[1].results().len(), 2 * (n + 1));
        let leaked = foreign.iter().find(|it| requests.iter().any(|request| request.holds(it)));
        assert_eq!(leaked, None, "{:?}", mock.service);
        foreign.extend(requests.into_iter().filter_map(|request| request.signature));
        foreign.push(format!("thought {:?}", mock.service));
    }
    for mock in &mocks {
        assert_eq!(turn(&mut world, mock, &["--continue"])[0].results().len(), 10);
    }
}

#[test]
fn a_conversation_moves_to_a_model_of_another_kind_and_back() {
    for service in PROVIDERS {
        let mock = model(service, [look(), done(), read("note"), Step::text("Read."), look()]);
        let [usual, .., other] = service.names()[..] else { panic!("too few models") };
        let input = format!("one\n/model {other}\ntwo\n/model {usual}\nthree\n");
        launch(&mut noted(), &mock, &["--task-policy", "off"], &input);
        // OpenAI's list does not say which models reason, so that is learnt from one refusal.
        let (requests, rejected) = (mock.take(), mock.rejected());
        assert_eq!(rejected.len(), usize::from(service == OpenAi), "{rejected:?}");
        let models: Vec<_> = requests.iter().map(|request| &request.body["model"]).collect();
        assert_eq!(models, [usual, usual, other, other, usual, usual]);
    }
}

#[test]
fn a_reply_cut_off_in_its_reasoning_does_not_spoil_the_conversation() {
    for service in ALL {
        let mock = model(service, [look(), Step::text("").finish("length"), look()]);
        let (printed, _) = accepted(&mut noted(), &mock, &["--task-policy", "off"], "one\ntwo\n");
        assert_has!(printed, "cut off", &format!("Done at {service:?}."));
    }
}

#[test]
fn trimming_and_summarising_in_a_small_context_end_in_no_rejection() {
    for service in ALL {
        let mut world = World::new().file("big", &"a line of bulky text\n".repeat(400));
        if ![OpenRouter, Anthropic].contains(&service) {
            // The others' lists of models give no sizes.
            world = world.config("llm: {context_size: 16000}");
        }
        let reads = (1..=10).map(|n| Step::call("read_file", json!({"file_path": "big", "offset": n})));
        let writes = (1..=14).map(|n| write(&format!("{n}.txt"), &"written text\n".repeat(300)).saying("Writing."));
        let mock = model(service, reads.chain(writes));
        mock.set_context_size(16_000);
        let requests = turn(&mut world, &mock, &[]);
        let sent = |words| requests.iter().any(|request| request.holds(words));
        assert!(world.has("14.txt") && sent("Output dropped") && sent("SUMMARY"), "{service:?}");
        turn(&mut world, &mock, &["--continue"]);
    }
}

#[test]
fn each_services_overflow_is_recognised_and_recovered_from() {
    for service in ALL {
        let world = World::new().file("big", &"a line of bulky text\n".repeat(400));
        let reads = (1..=8).map(|n| Step::call("read_file", json!({"file_path": "big", "offset": n})));
        let (mut world, mock) = (world.config("llm: {context_size: 900000}"), model(service, reads));
        mock.set_context_size(12_000);
        let ran = launch(&mut world, &mock, &["run", "Read", "--task-policy", "off"], "");
        assert_has!(ran.stderr, "too long; trimmed");
        let rejected = mock.rejected();
        assert!(
            ran.status == 0 && rejected.iter().all(|it| it.contains("token") || it.contains("context")),
            "{rejected:?}"
        );
    }
}

#[test]
fn an_account_that_may_not_have_summaries_works_without_them() {
    let mock = model(OpenAi, [look(), read("note")]);
    mock.set_unverified();
    let ran = launch(&mut noted(), &mock, &["run", "Go", "--task-policy", "off"], "");
    assert_eq!((ran.status, mock.take().len(), mock.rejected().len()), (0, 3, 1), "{}", ran.stderr);
}

#[test]
fn a_conversation_stored_by_version_1_resumes_on_each_wire() {
    for service in ALL {
        let (mut world, mock) = (noted(), model(service, [done(), look()]));
        turn(&mut world, &mock, &[]);
        std::fs::write(&stored(&world)[0], include_str!("../stored/conversation-1.jsonl")).unwrap();
        let last = turn(&mut world, &mock, &["--continue"]).pop().unwrap();
        assert_has!(last.body.to_string(), "Mail Ann", "Ann was mailed", "Now read the plan");
        assert_has!(last.results().concat(), "launch on Friday", "plums");
    }
}

#[test]
fn a_schema_is_fitted_to_the_service_while_the_gate_keeps_the_original() {
    let either = [json!({"required": ["id"]}), json!({"required": ["name"]})];
    let schema = json!({"type": "object", "properties": {"id": {"type": "integer"}, "name": {}}, "anyOf": either});
    for service in PROVIDERS {
        let world = World::new().serving(json!([{"name": "find", "inputSchema": schema}]));
        let words = world.scripted();
        let config = json!({"mcp": {"wait": 60, "servers": {"s": {"command": words[0], "args": words[1..]}}}});
        let mut world = world.config(&config.to_string()).policy(json!({"mcp__s__find": {}}));
        let mock = model(service, [json!({}), json!({"id": 7})].map(|it| Step::call("mcp__s__find", it)));
        let requests = turn(&mut world, &mock, &[]);
        assert_has!(requests[0].body["tools"].to_string(), r#""id":{"type":"integer"}"#);
        assert_eq!((requests[2].results().len(), world.got_calls()), (2, vec![json!(["find", {"id": 7}])]));
    }
}

#[test]
fn effort_and_the_output_limit_reach_each_wire_and_claude_is_asked_to_cache() {
    let table = [
        (OpenRouter, "/reasoning/effort", "max_tokens"),
        (OpenAi, "/reasoning/effort", "max_output_tokens"),
        (Anthropic, "/output_config/effort", "max_tokens"),
    ];
    for (service, effort, limit) in table {
        let mut world = World::new().config("llm: {max_output_tokens: 5000}");
        let request = turn(&mut world, &model(service, []), &["--effort", "high"]).remove(0);
        let effort = request.body.pointer(effort).unwrap_or(&request.body["reasoning_effort"]);
        assert_eq!((effort, &request.body[limit]), (&json!("high"), &json!(5000)), "{service:?}");
        assert_eq!(request.holds("cache_control"), service != OpenAi);
    }
}

#[test]
fn api_chooses_the_wire_and_a_base_url_means_chat() {
    let table: [(_, &[_], _); 3] = [
        (OpenRouter, &[], "/chat/completions"),
        (OpenAi, &["--api", "responses"], "/responses"),
        (Anthropic, &["--api", "messages"], "/messages"),
    ];
    for (service, flags, path) in table {
        let mock = model(service, [look()]);
        let requests = turn(&mut noted(), &mock, &[&["--api-base", &mock.url()], flags].concat());
        assert_eq!((requests[1].path.as_str(), requests[1].results().len(), mock.tunnels()), (path, 2, 0));
    }
    let ran =
        launch(&mut World::new(), &model(OpenAi, []), &["run", "Go", "--api", "chat", "--task-policy", "off"], "");
    assert_has!(ran.stderr, "Function tools", "responses");
}

#[test]
fn an_untrusted_certificate_is_not_retried_and_the_remedy_is_named() {
    for service in PROVIDERS {
        let (mut world, mock) = (World::new().config("llm: {context_size: 100000}"), model(service, []));
        mock.serve(&mut world);
        let ran = finish(world.progent(&["run", "Go", "--task-policy", "off"]).env_remove("SSL_CERT_FILE"), "");
        assert_has!(ran.stderr, "certificate", "SSL_CERT_FILE");
        // One for the request, and at most one for the list of models.
        assert!(ran.status == 1 && (1..=2).contains(&mock.tunnels()), "{}: {}", mock.tunnels(), ran.stderr);
        assert!(mock.take().is_empty() && !ran.stderr.to_lowercase().contains("retry"), "{}", ran.stderr);
    }
}

#[test]
fn an_unknown_or_retired_model_gives_one_message_with_the_nearest_names() {
    let table = [
        (OpenRouter, "anthropic/claude-haiku-3.5", 1),
        (OpenAi, "gpt-5.1-sol", 0),
        (Anthropic, "claude-sonnet-4-5", 0),
    ];
    for (service, retired, nearest) in table {
        let ran = launch(&mut World::new(), &model(service, []), &["run", "Go", "--model", retired], "");
        assert_has!(ran.stderr, retired);
        assert_eq!((ran.status, ran.stderr.matches(service.names()[nearest]).count()), (1, 1), "{}", ran.stderr);
    }
    let ran =
        launch(&mut World::new(), &model(OpenAi, [write("a", "")]), &["run", "Go", "--policy-model", "gpt-5-luna"], "");
    assert_has!(ran.stderr, "no usable task policy", "gpt-6-luna");
}

#[test]
fn model_without_a_name_lists_the_services_models() {
    for service in PROVIDERS {
        let (printed, requests) = accepted(&mut World::new(), &model(service, []), &[], "/model\n");
        service.names().into_iter().for_each(|name| assert_has!(printed, name));
        assert!(requests.is_empty());
    }
}

#[test]
fn doctor_makes_a_call_returns_its_result_and_has_a_policy_written() {
    let examined = |service, calls: bool, policy: Value| {
        let mock = Mock::start(service, move |request| match (&request.tools()[..], request.results().pop()) {
            (["set_policy"], _) => Step::call("set_policy", json!({"policy": policy})),
            (_, Some(result)) => Step::text(result),
            ([tool, ..], None) if calls => Step::call(tool, json!({})),
            _ => Step::text("I would rather not."),
        });
        let ran = launch(&mut World::new(), &mock, &["doctor"], "");
        assert_eq!(mock.rejected(), [""; 0]);
        (ran, mock.take())
    };
    for service in PROVIDERS {
        let (ran, requests) = examined(service, true, json!({"read_file": {}}));
        assert_eq!(ran.status, 0, "{}", ran.stdout);
        assert!(requests.iter().any(|it| it.results().len() == 1 && it.body["model"] == service.names()[0]));
        assert!(requests.iter().any(|it| it.tools() == ["set_policy"] && it.body["model"] == service.names()[1]));
    }
    for (calls, policy) in [(false, json!({"read_file": {}})), (true, json!(7))] {
        let (ran, _) = examined(Anthropic, calls, policy);
        assert_eq!((ran.status, ran.stdout.matches('✗').count()), (1, 1), "{}", ran.stdout);
    }
}

/// Where a request is changed, to what (`null` removes it), and a part of the error that this must bring.
type Fault<'a> = (&'a str, Value, &'a str);

/// Has the program make a good request with reasoning, two calls and their results, and spoils it in each way in turn.
fn rejects(service: Service, faults: &[Fault]) -> (Mock, Exchange) {
    let mock = model(service, [look()]);
    let good = turn(&mut noted(), &mock, &[]).remove(1);
    let headers: Vec<_> = good.headers.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    assert_eq!((mock.post(&good.path, &headers, &good.body).0, mock.post(&good.path, &[], &good.body).0), (200, 401));
    for (pointer, value, error) in faults {
        let mut body = good.body.clone();
        // So that a changed prefix is an error, whichever remedy the program uses.
        body.get_mut("thinking").and_then(|thinking| thinking.as_object_mut()?.remove("block_binding"));
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        match (body.pointer_mut(parent).unwrap_or_else(|| panic!("no {parent} in {}", good.body)), value.clone()) {
            (Value::Array(items), Value::Null) => drop(items.remove(key.parse().unwrap())),
            (Value::Array(items), value) => items.insert(key.parse().unwrap(), value),
            (object, Value::Null) => drop(object.as_object_mut().unwrap().remove(key)),
            (object, value) => object[key] = value,
        }
        let (status, answer) = mock.post(&good.path, &headers, &body);
        assert!((400..500).contains(&status) && answer.contains(error), "{pointer}: {status} {answer}");
    }
    (mock, good)
}

#[test]
fn the_messages_mock_rejects_what_anthropic_rejects() {
    let words = |text: &str| json!({"type": "text", "text": text});
    let marked = json!({"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}});
    let (mock, mut good) = rejects(
        Anthropic,
        &[
            ("/model", json!("claude-sonnet-4-5"), "not_found_error"),
            ("/temperature", json!(0), "Extra inputs"),
            ("/max_tokens", Value::Null, "Field required"),
            ("/max_tokens", json!(128_001), "maximum allowed"),
            ("/thinking", json!({"type": "disabled"}), "not supported"),
            ("/tools/0/input_schema/oneOf", json!([{}]), "top level"),
            ("/system", json!(vec![marked; 5]), "maximum of 4"),
            ("/messages/1/content/1", words(" "), "non-empty"),
            ("/messages/1/content/2/id", json!("other"), "without `tool_result`"),
            ("/messages/2/content/0", words("before the results"), "immediately after"),
            ("/messages/3", json!({"role": "assistant", "content": "So"}), "prefill"),
            ("/messages/1/content/0/signature", json!("foreign"), "Invalid `signature`"),
            ("/messages/1/content/0/thinking", json!("altered"), "Invalid `signature`"),
            ("/system", json!("Another day"), "different conversation"),
            ("/tools/0", Value::Null, "different conversation"),
            ("/messages/0/content", json!("Trimmed"), "different conversation"),
        ],
    );
    let headers = [
        ("x-api-key", KEY),
        ("anthropic-version", "2026-10-21"),
        ("anthropic-beta", "thinking-binding-controls-2026-08-01"),
    ];
    let dotted = good.body.to_string().replace("toolu_", "functions.read:").parse().unwrap();
    assert_has!(mock.post("/messages", &headers, &dotted).1, "should match pattern");
    good.body["system"] = "Another day".into();
    good.body["thinking"]["block_binding"] = json!({"prefix_mismatch_behavior": "drop_block"});
    let answers = [1, 2, 3].map(|count| mock.post("/messages", &headers[..count], &good.body).1);
    assert_has!(answers[0], "anthropic-version");
    assert_has!(answers[1], "block_binding: Extra inputs");
    assert_has!(answers[2], "message_stop");
}

#[test]
fn the_responses_mock_rejects_what_openai_rejects() {
    // The input is the person's words, reasoning, a message, two calls and their results.
    rejects(
        OpenAi,
        &[
            ("/model", json!("gpt-5"), "model_not_found"),
            ("/max_tokens", json!(100), "unknown_parameter"),
            ("/store", Value::Null, "'store'"),
            ("/tools/0/strict", Value::Null, "'strict'"),
            ("/tools/0/parameters/anyOf", json!([{}]), "top level"),
            ("/input/1/encrypted_content", Value::Null, "not persisted"),
            ("/input/1/encrypted_content", json!("partial"), "invalid_encrypted_content"),
            ("/input/2", Value::Null, "required following item"),
            ("/input/2/phase", Value::Null, "phase"),
            ("/input/3", Value::Null, "No tool call found"),
            ("/input/6", Value::Null, "No tool output found"),
        ],
    );
}

#[test]
fn the_chat_mocks_reject_what_their_services_reject() {
    rejects(
        OpenRouter,
        &[
            ("/model", json!("anthropic/claude-2"), "not a valid model ID"),
            ("/messages/0/content", json!("Another day"), "different conversation"),
            ("/messages/2/reasoning_details/0/signature", Value::Null, "Invalid `signature`"),
            ("/model", json!("openai/gpt-6.2-sol"), "could not be verified"),
            ("/tools/0/function/parameters/allOf", json!([{}]), "top level"),
            ("/messages/4", Value::Null, "no result"),
        ],
    );
    rejects(DeepSeek, &[("/messages/2/reasoning_content", Value::Null, "must be passed back")]);
    let signature = "/messages/2/tool_calls/0/extra_content/google/thought_signature";
    let faults = [
        (signature, Value::Null, "missing"),
        (signature, json!("x"), "Corrupted"),
        ("/session_id", json!("a"), "Unknown"),
    ];
    rejects(Gemini, &faults);
}
