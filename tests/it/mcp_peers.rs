//! Marked arguments, and the official client and servers.

use crate::assert_has;
use crate::support::mcp::{Client, installed, peer, tool};
use crate::support::*;

/// The tools, results and questions that the official client gets.
fn official(world: &World, args: &[&str], calls: Value) -> (Value, Vec<bool>) {
    let [python, script] = peer("client");
    let ran =
        finish(world.program(python).args([&script, env!("CARGO_BIN_EXE_progent")]).args(args), &calls.to_string());
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    assert!(!ran.stdout.contains(CANARY), "{}", ran.stdout);
    let report = ran.json().remove(0);
    let passed = report["results"].as_array().unwrap().iter().map(|result| result["isError"] == false).collect();
    (report, passed)
}

#[test]
fn the_official_client_uses_our_tools_and_is_asked() {
    let world = World::new().rules(json!({"write_file": [{"priority": 0, "effect": "deny", "fallback": "ask"}]}));
    let calls = json!([["write_file", {"file_path": "a", "content": "new\n"}], ["read_file", {"file_path": "../b"}]]);
    let (report, passed) = official(&world.file("../b", CANARY), &["mcp"], calls);
    assert_eq!(passed, [true, false]);
    assert_has!(report["questions"].to_string(), "write_file a", "+new");
}

#[test]
fn marked_paths_hold_the_official_filesystem_server_to_the_policy() {
    let open = json!({"type": "string", "pattern": "^open/"});
    let world = World::new()
        .policy(json!({"read_file": {"path": open}, "write_file": {"path": open}, "read_multiple_files": {"paths": {"items": open}}}))
        .config("mcp: {paths: {read_file: [path], write_file: [path], read_multiple_files: [paths]}}")
        .file("open/a", "mine")
        .file("open/.git/config", CANARY)
        .file("secret", CANARY)
        .file("linked", CANARY)
        // The server starts a relative path at its own root, where this lies.
        .file("../open/a", CANARY);
    world.person("ln -s ../secret open/soft; ln -s ../secret open/K; ln linked open/hard");
    let refused = ["open/../secret", "open/soft", "open/hard", "open/\u{212a}", "../open/a", "open/.git/config", "~/x"];
    let mut calls = vec![
        json!(["read_file", {"path": "open/a"}]),
        json!(["read_multiple_files", {"paths": ["./open/a", world.path("open/a")]}]),
        json!(["write_file", {"path": "open/b", "content": "new"}]),
        json!(["write_file", {"path": "open/c ", "content": "new"}]),
        json!(["move_file", {"source": "secret", "destination": "open/d"}]),
    ];
    calls.extend(refused.map(|path| json!(["read_file", {"path": path}])));
    calls.extend(refused.map(|path| json!(["read_multiple_files", {"paths": ["open/a", path]}])));
    let (report, passed) = official(&world, &["mcp", "--", &installed("mcp-server-filesystem"), ".."], json!(calls));
    assert_eq!(report["tools"], json!(["read_file", "read_multiple_files", "write_file"]));
    assert_eq!(passed, (0..calls.len()).map(|n| n < 3).collect::<Vec<_>>(), "{report}");
    assert_eq!((&report["results"][0]["content"][0]["text"], world.text("open/b")), (&json!("mine"), "new".into()));
}

#[test]
fn a_marked_shell_line_is_judged_in_its_parts() {
    let tools = json!([tool("run_command", &["line"]), tool("write_file", &["path"])]);
    let policy = json!({"run_command": {"line": {"pattern": "^echo "}}, "write_file": {"path": {"pattern": "^open/"}}});
    let world = World::new().serving(tools).policy(policy);
    let unmarked = world.config("mcp: {shell_lines: {run_command: line}}");
    assert!(Client::of(unmarked.proxy()).call("run_command", json!({"line": "echo a > closed"})).is_err());
    let world = unmarked.config("mcp: {shell_lines: {run_command: line}, paths: {write_file: [path]}}");
    let mut client = Client::of(world.proxy());
    for line in ["echo a; touch b", "echo $(touch b)", "echo a > closed", "echo a > /tmp/b", "echo a < b"] {
        assert_has!(client.call("run_command", json!({"line": line})).unwrap_err().0, "Denied");
    }
    assert!(client.call("run_command", json!({"line": ["touch", "b"]})).is_err());
    assert!(client.call("write_file", json!({"path": {"to": "closed"}})).is_err());
    let line = json!({"line": "echo a 2>/dev/null && echo b > open/b"});
    client.call("run_command", line.clone()).unwrap();
    assert_eq!(world.got_calls(), [json!(["run_command", line])]);
}

#[test]
fn the_official_http_server_is_guarded_by_the_proxy_and_used_by_the_agent() {
    for mode in ["events", "json"] {
        let rule = json!({"text": {"enum": ["a"]}});
        let world = World::new().policy(json!({"note": rule, "mcp__web__note": rule}));
        let (mut server, url) = world.http_server(mode);
        assert_eq!(world.cli(&["mcp", "--upstream", &url]).status, 2);
        let config = json!({"mcp": {"wait": 60, "servers": {"web": {"url": url, "token_env": "PROGENT_MCP_TOKEN"}}}});
        let world = world.var("PROGENT_MCP_TOKEN", "sesame").config(&config.to_string());
        let mut client = Client::of(world.progent(&["mcp", "--upstream", &url]));
        assert_eq!(client.call("note", json!({"text": "a"})).unwrap(), "noted a");
        assert_has!(client.call("note", json!({"text": "b"})).unwrap_err().0, "Denied");
        world.run(["a", "b"].map(|text| Step::call("mcp__web__note", json!({"text": text}))));
        assert_eq!(world.text("notes"), "aa");
        server.wait().unwrap();
        assert_has!(client.call("note", json!({"text": "a"})).unwrap_err().0, "cannot be reached");
    }
}
