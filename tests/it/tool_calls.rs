//! What real models do to tools, through the whole program.

use crate::assert_has;
use crate::support::mcp::Client;
use crate::support::*;

#[test]
fn an_attached_file_counts_as_read_only_as_far_as_it_was_shown() {
    let long = "line\n".repeat(3000);
    let world = World::new().file("long", &long).file("short", "old");
    let rest = Step::call("read_file", json!({"file_path": "long", "offset": 2001}));
    let ran = world.chat("Rewrite @long and @short\n", [write("long", "lost"), write("short", "new"), done()]);
    assert_has!(ran.result(0), "1000 lines", "edit_file");
    assert_eq!([world.text("long"), world.text("short")], [&long, "new"]);
    world.chat("Rewrite @long\n", [rest, write("long", "new"), done()]);
    assert_eq!(world.text("long"), "new");
}

#[test]
fn values_written_as_text_are_read_before_the_gate_judges() {
    let deny = json!({"effect": "deny", "conditions": {"background": {"const": true}}});
    let world = World::new().file("a", "one\ntwo\n").rules(json!({"run_command": [deny]}));
    let touch = |name, background| json!({"command": format!("touch {name}"), "background": background});
    let limited = json!({"file_path": "a", "limit": "1"});
    let ran = world.run([
        Step::call("read_file", limited.clone()),
        Step::call("run_command", touch("behind", "true")),
        Step::call("run_command", touch("ahead", "false")),
        write("number", "20"),
    ]);
    assert_has!(ran.result(0), "Lines 1-1 of 2");
    assert_has!(ran.result(1), "Denied");
    assert_eq!((world.has("behind"), world.has("ahead"), &*world.text("number")), (false, true, "20"));

    let checked = world.cli(&["check", "--tool", "read_file", "--args", &limited.to_string()]);
    assert_has!(checked.stdout, "deny", "invalid arguments");
    assert_has!(Client::of(world.progent(&["mcp"])).call("read_file", limited).unwrap_err().0, "invalid arguments");
}

#[test]
fn an_mcp_server_gets_the_values_that_were_judged_and_the_proxy_stays_strict() {
    let properties = json!({"ids": {"type": "array", "items": {"type": "integer"}}});
    let world =
        World::new().serving(json!([{"name": "echo", "inputSchema": {"type": "object", "properties": properties}}]));
    let rules = json!({"ids": {"items": {"maximum": 9}}});
    let world = world.policy(json!({"mcp__s__echo": rules, "echo": rules}));
    assert_has!(Client::of(world.proxy()).call("echo", json!({"ids": "[1]"})).unwrap_err().0, "invalid arguments");
    let words = world.scripted();
    let server = json!({"command": words[0], "args": words[1..]});
    let world = world.config(&json!({"mcp": {"wait": 60, "servers": {"s": server}}}).to_string());
    let ran = world.run(["[1, \"2\"]", "[\"10\"]"].map(|ids| Step::call("mcp__s__echo", json!({"ids": ids}))));
    assert_has!(ran.result(1), "Denied");
    assert_eq!(world.got_calls(), [json!(["echo", {"ids": [1, 2]}])]);
}

#[test]
fn a_search_can_ignore_case_and_show_context() {
    let world = World::new().file("a", "1\r\nHit\r\n3\r\n4\r\n5\r\nhit\r\n").file(".env", &format!("hit\n{CANARY}"));
    let search = |more: Value| Step::call("search_files", more);
    let ran = world
        .run([search(json!({"pattern": "hit", "context": 1, "ignore_case": true})), search(json!({"pattern": "hit"}))]);
    assert!(ran.result(0).starts_with("a-1-1\na:2:Hit\na-3-3\n--\na-5-5\na:6:hit\n["), "{}", ran.result(0));
    assert!(ran.result(1).starts_with("a:6:hit\n[") && !ran.leaked());
}

#[test]
fn after_the_models_own_command_only_a_single_edit_needs_no_new_read() {
    let world = World::new().file("a", "one\ntwo\n");
    let all =
        Step::call("edit_file", json!({"file_path": "a", "old_string": "o", "new_string": "0", "replace_all": true}));
    let sed = sh("sed -i s/one/uno/ a");
    let ran =
        world.run([read("a"), sed, sh("true"), write("a", "lost"), all, edit("a", "two", "dos"), write("a", "lost")]);
    (3..5).for_each(|index| assert_has!(ran.result(index), "has changed since it was read"));
    assert_has!(ran.result(6), "you have not read");
    assert_eq!(world.text("a"), "uno\ndos\n");
}

#[test]
fn a_command_does_not_cover_up_the_persons_change() {
    let world = World::new().file("a", "one\n");
    let path = world.path("a");
    let endpoint = Endpoint::with(move |request| match said(request, "tool").len() {
        0 => read("a"),
        1 => std::fs::write(&path, "one\nmine\n").map(|()| sh("true")).unwrap(),
        2 => edit("a", "one", "uno"),
        _ => done(),
    });
    assert_has!(world.against(&endpoint, &["run", "Edit"], "").result(2), "has changed since it was read");
}
