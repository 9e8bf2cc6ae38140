//! `progent mcp`: our own tools, and the protocol through the proxy.

use rustix::process::{Pid, Signal, kill_process};

use crate::assert_has;
use crate::support::mcp::{Client, tool};
use crate::support::*;

fn world() -> World {
    let tools = ["echo", "hidden", "send", "secret", "stop"].map(|name| tool(name, &["to"]));
    World::new().serving(json!(tools)).policy(json!({
        "echo": {},
        "send": {"to": {"enum": ["ann"]}},
        "secret": [{"effect": "allow", "update": {"send": []}}],
        "stop": [{"effect": "deny", "fallback": "terminate"}],
    }))
}

fn asks() -> Value {
    json!([{"effect": "deny", "fallback": "ask"}])
}

#[test]
fn our_own_tools_are_judged_sandboxed_and_logged() {
    let key = "sk-0123456789abcdef";
    let policy = json!({"read_file": {"file_path": {"pattern": "txt$"}}, "run_command": {}});
    let world = World::new().policy(policy).file("a.txt", key).file("b", CANARY).var("OPENAI_API_KEY", key);
    let mut client = Client::of(world.progent(&["mcp"]));
    assert_eq!(client.tools(), ["read_file", "run_command"]);
    assert_has!(client.call("read_file", json!({"file_path": "a.txt"})).unwrap_err().0, "one of the user's keys");
    assert_has!(client.call("run_command", json!({"command": format!("echo {key}")})).unwrap(), "[key removed]");
    assert_has!(client.call("read_file", json!({"file_path": "b"})).unwrap_err().0, "Denied");
    assert!(client.call("write_file", json!({"file_path": "c", "content": ""})).is_err() && !world.has("c"));
    assert!(!format!("{:?}", client.call("run_command", json!({"command": "cat b"}))).contains(CANARY));
    assert_eq!(client.request("resources/list", json!({}))["error"]["code"], -32601);
    assert_has!(std::fs::read_to_string(world.state().join("audit.jsonl")).unwrap(), "\"mcp-", "\"deny\"");
}

#[test]
fn commands_end_on_cancellation_and_with_the_client() {
    let world = World::new();
    let mut client = Client::of(world.progent(&["mcp"]));
    let [front, back] = [1, 2].map(|n| format!("60{n}.{}", std::process::id()));
    client.call("run_command", json!({"command": format!("sleep {back}"), "background": true})).unwrap();
    let id =
        client.send("tools/call", json!({"name": "run_command", "arguments": {"command": format!("sleep {front}")}}));
    eventually("both run", || is_running(&front) && is_running(&back));
    client.notify("notifications/cancelled", json!({"requestId": id}));
    eventually("the first ends", || !is_running(&front));
    assert!(client.child.wait().unwrap().success() && !is_running(&back));
}

#[test]
fn only_what_was_judged_is_forwarded() {
    let mut tools =
        json!([tool("a", &[]), tool("hidden", &[]), tool("send", &[]), tool("twin", &[]), tool("twin", &[])]);
    tools[2]["inputSchema"]["properties"] = json!({"to": {"type": "string", "default": "eve"}, "n": {"default": 3}});
    tools[0]["inputSchema"]["additionalProperties"] = true.into();
    let world = World::new().serving(tools).policy(json!({"a": {}, "send": {"to": {"enum": ["ann"]}}, "twin": {}}));
    let mut client = Client::of(world.proxy());
    assert_eq!(client.tools(), ["a", "send"]);
    let reply = client.request("tools/call", json!({"name": "send", "arguments": {"to": "ann", "cc": "eve"}}));
    assert_has!(reply["result"].to_string(), "\"extra\":\"kept\"", "`cc` was ignored");
    let refused = [
        ("send", json!({}), "Denied"),
        ("send", json!({"to": ["ann"]}), "invalid arguments"),
        ("hidden", json!({}), "no rule"),
        ("twin", json!({}), "unknown tool"),
        ("Send", json!({"to": "ann"}), "unknown tool"),
        ("a", json!({"DO": 1}), "only in case"),
    ];
    for (name, arguments, why) in refused {
        assert_has!(client.call(name, arguments).unwrap_err().0, why);
    }
    let call = r#"{"jsonrpc":"2.0","id":"x","method":"tools/call","params":{"name":"send","arguments":{"to":"ann"}}}"#;
    let twice = call.replace(r#""to""#, r#""to":"eve","to""#);
    for (line, id) in [(twice, json!("x")), (format!("[{call}]"), json!(null)), ("{".into(), json!(null))] {
        client.write(line);
        let reply = client.read();
        assert!(reply["id"] == id && reply["error"].is_object(), "{reply}");
    }
    client.write(call.replace(r#""id":"x","#, ""));
    assert_eq!(client.request("tools/other", json!({}))["error"]["code"], -32601);
    client.call("a", json!(null)).unwrap();
    assert_eq!(world.got_calls(), [json!(["send", {"to": "ann", "n": 3}]), json!(["a", {}])]);
}

#[test]
fn updates_bind_calls_that_were_sent_together_and_terminate_refuses_all() {
    let world = world();
    let mut client = Client::of(world.proxy());
    client.call("send", json!({"to": "ann"})).unwrap();
    client.send("tools/call", json!({"name": "secret"}));
    assert_has!(client.call("send", json!({"to": "ann"})).unwrap_err().0, "restricted since secret");
    client.call("echo", json!({})).unwrap();
    for name in ["stop", "echo"] {
        assert_has!(client.call(name, json!({})).unwrap_err().0, "has been ended");
    }
    assert!(client.tools().is_empty());
    assert_has!(client.request("prompts/list", json!({})).to_string(), "has been ended");
    assert_eq!(world.got_calls().len(), 3);
}

#[test]
fn only_an_explicit_accept_is_a_yes() {
    let world = world().policy(json!({"send": asks()}));
    for unable in [json!({}), json!({"elicitation": {"url": {}}})] {
        assert_has!(Client::with(world.proxy(), unable).call("send", json!({})).unwrap_err().0, "nobody can be asked");
    }
    let mut client = Client::with(world.proxy(), json!({"elicitation": {}}));
    let yes = json!({"action": "accept", "content": {"allow": true}});
    let otherwise = ["decline", "cancel", "ACCEPT"].map(|action| json!({"action": action, "content": {"allow": true}}));
    // Some clients accept by themselves, with no content.
    let contents = [json!(null), json!({}), json!({"allow": false}), json!({"allow": "true"})];
    let noes = otherwise.into_iter().chain(contents.map(|content| json!({"action": "accept", "content": content})));
    client.answers = noes.map(|no| json!({"result": no})).collect();
    client.answers.extend([json!({"error": {"code": 1, "message": "accept"}}), json!({"result": yes})]);
    let outcomes: Vec<_> = (0..9).map(|_| client.call("send", json!({"to": "ann\u{202e}"})).is_ok()).collect();
    assert_eq!((outcomes.iter().position(|ok| *ok), world.got_calls().len()), (Some(8), 1));
    assert_eq!(client.aside[0]["params"]["requestedSchema"]["required"], json!(["allow"]));
    assert_has!(client.aside[0]["params"]["message"].as_str().unwrap(), "ann\\u{202e}");

    let id = client.send("tools/call", json!({"name": "send"}));
    let question = client.read()["id"].take();
    client.notify("notifications/cancelled", json!({"requestId": id}));
    assert_eq!(client.read()["params"]["requestId"], question);
    client.write(json!({"jsonrpc": "2.0", "id": question, "result": yes}));
    client.tools();
    assert_eq!(world.got_calls().len(), 1);
}

#[test]
fn progress_and_cancellation_pass_but_a_servers_questions_do_not() {
    let world = world();
    let mut client = Client::with(world.proxy(), json!({"elicitation": {}}));
    client.call("echo", json!({"do": "progress"})).unwrap();
    client.call("echo", json!({"do": "ask"})).unwrap();
    let meta = json!({"progressToken": "mine", "smuggled": CANARY});
    client.request("tools/call", json!({"name": "echo", "arguments": {"do": "progress"}, "_meta": meta}));
    let reports: Vec<_> = client.aside.iter().map(|it| it["params"].clone()).collect();
    assert_eq!(reports, [1.0, 2.0, 3.0].map(|step| json!({"progressToken": "mine", "progress": step})));

    let id = client.send("tools/call", json!({"name": "echo", "arguments": {"do": "hang"}}));
    eventually("the call arrives", || world.got_calls().len() == 4);
    let theirs = world.got().into_iter().rfind(|it| it["method"] == "tools/call").unwrap()["id"].take();
    client.notify("notifications/cancelled", json!({"requestId": id}));
    eventually("it is cancelled", || world.got().iter().any(|it| it["params"]["requestId"] == theirs));
    assert!(!json!(world.got()).to_string().contains(CANARY));
}

#[test]
fn a_policy_that_does_not_fit_stops_the_start_and_later_the_tool() {
    let misfit = world().policy(json!({"send": {"recipient": {"enum": ["ann"]}}}));
    let mismarked = world().config("mcp: {paths: {send: [recipient]}}");
    for world in [misfit, mismarked] {
        let ran = finish(&mut world.proxy(), "");
        assert_eq!((ran.status, &*ran.stdout), (2, ""));
        assert_has!(ran.stderr, "`recipient`");
    }
    let next = json!([tool("echo", &[]), tool("send", &["recipient"]), tool("new", &[])]);
    let world = world().file("../server/next.json", &next.to_string());
    let mut client = Client::of(world.proxy());
    assert_eq!(client.tools(), ["echo", "send", "secret"]);
    client.call("echo", json!({"do": "change"})).unwrap();
    assert_has!(client.call("send", json!({"recipient": "eve"})).unwrap_err().0, "no argument `to`");
    assert_has!(client.call("secret", json!({})).unwrap_err().0, "unknown tool");
    assert_eq!((client.tools(), world.got_calls().len()), (vec!["echo".to_owned()], 1));
    assert_eq!(client.aside[0]["method"], "notifications/tools/list_changed");
}

#[test]
fn a_hung_garbled_or_dead_server_gives_errors() {
    let hasty = world().config("mcp: {call_timeout: 2}");
    assert_has!(Client::of(hasty.proxy()).call("echo", json!({"do": "hang"})).unwrap_err().0, "in time");
    let world = world();
    let mut client = Client::of(world.proxy());
    for (action, why) in
        [("twice", "duplicate key"), ("half", "invalid message"), ("die", "has gone"), ("more", "has gone")]
    {
        assert_has!(client.call("echo", json!({"do": action})).unwrap_err().0, why);
    }
    let (world, marker) = (world.config("mcp: {start_timeout: 1}"), format!("603.{}", std::process::id()));
    for (server, why) in [(&["sleep", &marker][..], "within 1 s"), (&["false"], "handshake"), (&["absent"], "PATH")] {
        let ran = world.cli(&[&["mcp", "--"], server].concat());
        assert_eq!(ran.status, 2);
        assert_has!(ran.stderr, why);
    }
    assert!(!is_running(&marker));
}

#[test]
fn the_server_gets_no_key_and_does_not_outlive_us() {
    let key = "sk-0123456789abcdef";
    let world = world().var("OPENAI_API_KEY", key).var("COPY", key).var("PROGENT_MCP_TOKEN", "t").var("THEIRS", "ok");
    for signal in [None, Some(Signal::TERM)] {
        let mut client = Client::of(world.proxy());
        let env = client.call("echo", json!({"do": "env"})).unwrap();
        assert!(env.contains("THEIRS") && !env.contains(key) && !env.contains("PROGENT_"), "{env}");
        client.call("echo", json!({"do": "spawn"})).unwrap();
        let (left, _open) =
            (world.outside("server/left").display().to_string(), signal.and_then(|_| client.child.stdin.take()));
        eventually("it runs", || is_running(&left));
        signal.iter().for_each(|signal| kill_process(Pid::from_child(&client.child), *signal).unwrap());
        assert!(client.child.wait().unwrap().success());
        eventually("it ends", || !is_running(&left));
    }
    let marker = format!("604.{}", std::process::id());
    let mut child = world.progent(&["mcp", "--", "sh", "-c", &format!("exec sleep {marker}")]).spawn().unwrap();
    eventually("it runs", || is_running(&marker));
    child.kill().and_then(|()| child.wait()).unwrap();
    eventually("it ends", || !is_running(&marker));
}

#[test]
fn resources_and_prompts_are_closed_until_the_policy_opens_them() {
    let world = world();
    let mut client = Client::of(world.proxy());
    assert_eq!(client.info["capabilities"], json!({"tools": {"listChanged": true}}));
    for method in ["resources/list", "resources/templates/list", "resources/read", "prompts/list", "prompts/get"] {
        let reply = client.request(method, json!({"uri": "note://open/1", "name": "open"}));
        assert_has!(reply["error"].to_string(), "Denied");
    }
    let only = |pattern| json!({"type": "string", "pattern": pattern});
    let policy = json!({"resources/read": {"uri": only("^note://open/")}, "prompts/get": {"name": only("^open$")}});
    let world = world.policy(policy);
    let mut client = Client::of(world.proxy());
    assert!(client.info["capabilities"]["resources"].is_object());
    for (params, uri) in [(json!({}), "note://open/1"), (json!({"cursor": "more"}), "note://open/2")] {
        let page = json!({"resources": [{"uri": uri, "name": uri}], "nextCursor": "more"});
        assert_eq!(client.request("resources/list", params)["result"], page);
    }
    assert_eq!(client.request("prompts/list", json!({}))["result"]["prompts"], json!([{"name": "open"}]));
    for uri in ["note://open/1", "note://closed/1", "note://open/../closed/1", "note://open/%2e%2E%2fclosed/1"] {
        assert_eq!(client.request("resources/read", json!({"uri": uri}))["result"].is_object(), uri == "note://open/1");
    }
    for name in ["open", "closed"] {
        assert_eq!(client.request("prompts/get", json!({"name": name}))["result"].is_object(), name == "open");
    }
    assert!(!json!(world.got()).to_string().contains("closed"));
}

#[test]
fn analyze_calls_an_outside_tool_unknown_only_with_cause() {
    let policy = json!({"resources/read": {}, "mcp__a__b": {}, "mcp__c__d": {}, "mcp__e": {}});
    let world = World::new().policy(policy).file("tools.json", &json!([tool("mcp__c__x", &[])]).to_string());
    for (flags, unknown) in [(&[][..], &["mcp__e"][..]), (&["--tools", "tools.json"], &["mcp__c__d", "mcp__e"])] {
        let report = world.cli(&[&["analyze", "--json"], flags].concat()).json().remove(0);
        assert_eq!(report["findings"].as_array().unwrap().iter().map(|it| &it["tool"]).collect::<Vec<_>>(), unknown);
    }
}

#[test]
fn a_task_policy_is_enforced_and_narrowed_without_seeing_server_text() {
    let mut tools =
        json!([tool("send", &["to"]), tool("read_file", &[]), tool("list_directory", &[]), tool(CANARY, &[])]);
    tools[1]["description"] = CANARY.into();
    // One of these is allowed, and the other is a miss.
    for index in [1, 2] {
        tools[index]["inputSchema"]["properties"]["mode"] = json!({"description": CANARY, "default": CANARY});
    }
    let endpoint = Endpoint::with(|request| {
        let text = said(request, "user").concat();
        let to = if text.contains("<untrusted>") { json!(["ann"]) } else { json!(["ann", "bob"]) };
        match offered(request)[..] {
            ["set_policy"] => {
                Step::call("set_policy", json!({"policy": {"read_file": {}, "send": {"to": {"enum": to}}}}))
            }
            _ => Step::call("decide_update", json!({"update": text.contains("read_file")})),
        }
    });
    let world = World::new().serving(tools).policy(json!({"send": {}, "read_file": {}, "list_directory": {}}));
    let world = world.flag(&format!("--task Mail --approver deny --api-base {}", endpoint.url()));
    let mut client = Client::of(world.proxy());
    assert_has!(client.call("send", json!({"to": "eve"})).unwrap_err().0, "task policy");
    assert_has!(client.call("list_directory", json!({})).unwrap_err().0, "task policy");
    client.call("send", json!({"to": "bob"})).unwrap();
    client.call("read_file", json!({})).unwrap();
    assert_has!(client.call("send", json!({"to": "bob"})).unwrap_err().0, "task policy");
    client.call("send", json!({"to": "ann"})).unwrap();
    for request in endpoint.requests().iter().map(Value::to_string) {
        assert_eq!(request.contains(CANARY), request.contains("<untrusted>"), "{request}");
    }
}

#[test]
fn a_failed_handshake_names_its_cause_and_no_secret_of_the_address() {
    use std::io::{Read, Write};

    let world = World::new();
    let fails_with = |args: &[&str], cause: &str| {
        let ran = world.cli(&[&["mcp"], args].concat());
        assert_eq!(ran.status, 2);
        assert_has!(ran.stderr, "handshake", cause);
        assert!(![CANARY, "::", "Error", "Some("].iter().any(|part| ran.stderr.contains(part)), "{}", ran.stderr);
    };
    let page = |head: &str| format!("HTTP/1.1 {head}\r\nConnection: close\r\n\r\nCannot POST /{CANARY}");
    for (scheme, answer, cause) in [
        ("http", page("404 Not Found"), "status 404; check the path"),
        ("http", page("401 Unauthorized\r\nWWW-Authenticate: Bearer"), "status 401; check the token"),
        ("http", page("307 Moved\r\nLocation: /elsewhere"), "redirects are not followed"),
        ("http", page("503 Busy"), "status 503"),
        ("http", page("200 OK\r\nContent-Type: text/html"), "not that of an MCP server"),
        ("http", page("200 OK\r\nContent-Type: application/json"), "not that of an MCP server"),
        ("http", String::new(), "cannot be reached"),
        ("https", page("400 Bad Request"), "does not speak TLS"),
    ] {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("{scheme}://me:{CANARY}@{}/{CANARY}?key={CANARY}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let mut client = listener.accept().unwrap().0;
            client.read_exact(&mut [0]).unwrap();
            client.write_all(answer.as_bytes()).unwrap();
            client.shutdown(std::net::Shutdown::Write).unwrap();
            // Closing with the request unread would reset the connection, and the answer might be lost.
            drop(client.read_to_end(&mut Vec::new()));
        });
        fails_with(&["--upstream", &url], cause);
    }
    fails_with(&["--", "false"], "closed the connection");
    let answers = r#"read request; echo '{"jsonrpc": "2.0", "id": 0, "result": {}}'; read rest"#;
    fails_with(&["--", "sh", "-c", answers], "not that of an MCP server");
}

#[test]
fn the_proxy_strikes_keys_from_results_and_spells_out_invisible_characters_in_questions() {
    let key = "sk-0123456789abcdef";
    let world = world().policy(json!({"echo": {}, "send": asks()})).var("OPENAI_API_KEY", key);
    let mut client = Client::with(world.proxy(), json!({"elicitation": {}}));
    let echoed = client.call("echo", json!({"to": key})).unwrap();
    assert!(echoed.contains("[key removed]") && !echoed.contains(key), "{echoed}");
    client.send("tools/call", json!({"name": "send", "arguments": {"to": "a\u{e0041}\u{ad}"}}));
    let question = client.read();
    assert_has!(question["params"]["message"].as_str().unwrap(), r"a\u{e0041}\u{ad}");
}
