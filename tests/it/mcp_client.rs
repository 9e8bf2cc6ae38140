//! The agent with the tools of other servers.

use crate::assert_has;
use crate::support::mcp::tool;
use crate::support::*;

const ECHO: &str = "mcp__s__echo";

fn with_server(world: World, mut server: Value) -> World {
    let words = world.scripted();
    (server["command"], server["args"]) = (json!(words[0]), json!(words[1..]));
    world.config(&json!({"mcp": {"wait": 60, "servers": {"s": server}, "paths": {ECHO: ["path"]}}}).to_string())
}

fn world() -> World {
    let world = World::new().serving(json!([tool("echo", &["path"]), tool("other", &[])]));
    with_server(world.policy(json!({ECHO: {}})), json!({}))
}

fn echo(action: &str) -> Step {
    Step::call(ECHO, json!({"do": action}))
}

fn described(words: &str) -> Value {
    let mut echo = tool("echo", &["path"]);
    echo["description"] = words.into();
    json!([echo])
}

#[test]
fn only_tools_that_the_policy_names_and_fits_are_offered_and_run() {
    let long = "l".repeat(60);
    let mut tools =
        ["echo", "other", "a.b", "c.d", "c_d", "misfit", "huge", "broken", &long].map(|it| tool(it, &["path"]));
    tools[0]["description"] = "d".repeat(100_000).into();
    tools[6]["inputSchema"]["description"] = "d".repeat(100_000).into();
    tools[7]["inputSchema"]["required"] = 3.into();
    let named = ["echo", "a_b", "c_d", "huge", "broken", "absent", &long];
    let mut policy: Value = named.iter().map(|name| (format!("mcp__s__{name}"), json!({}))).collect();
    policy["mcp__s__misfit"] = json!({"file": {"enum": ["a"]}});
    let world = world().serving(json!(tools)).policy(policy);
    let calls = ["a_b", "other", "misfit", "c_d"].map(|name| Step::call(&format!("mcp__s__{name}"), json!({})));
    let paths = ["x/../a", "../a"].map(|path| Step::call(ECHO, json!({"path": path})));
    let ran = world.run(calls.into_iter().chain(paths).chain([echo("flood")]));
    assert_eq!(offered(&ran.requests[0]), [ECHO, "mcp__s__a_b"]);
    assert!(ran.requests[0]["tools"].to_string().len() < 3000 && ran.result(6).len() < 51_000);
    assert_has!(ran.stderr, "no argument `file`", "several tools", "16 KiB", "64 characters", "`mcp__s__absent`");
    assert!(!ran.stderr.contains("no such tool"), "{}", ran.stderr);
    let sent = [json!(["a.b", {}]), json!(["echo", {"path": world.path("a")}]), json!(["echo", {"do": "flood"}])];
    assert_eq!(world.got_calls(), sent);
}

#[test]
fn a_server_gets_only_its_own_variables_and_ends_with_us() {
    let key = "sk-0123456789abcdef";
    let world = world().var("OPENAI_API_KEY", key).var("PASSED", "1").var("OTHER", key);
    let world = with_server(world, json!({"env": {"SET": "2"}, "pass_env": ["PASSED"]}));
    let mut env: Value = serde_json::from_str(&world.run([echo("env"), echo("spawn")]).result(0)).unwrap();
    // Python sets this itself.
    env.as_object_mut().unwrap().remove("LC_CTYPE");
    assert_eq!(env, json!({"PASSED": "1", "SET": "2", "cwd": world.outside("home/.config/progent")}));
    eventually("it ends", || !is_running(&world.outside("server/left").display().to_string()));
    let bad = [
        ("{s: {command: x, pass_env: [OPENAI_API_KEY]}}", "own key"),
        ("{s: {command: x, pass_env: [OTHER]}}", "own key"),
        ("{s: {url: 'http://127.0.0.1:1', token_env: OTHER}}", "own key"),
        (
            "{s: {command: x, pass_env: [PASSED]}}}\nnetwork: {credentials: [{env: PASSED, hosts: [a.example]}]",
            "`network.credentials`",
        ),
        ("{a__b: {command: x}}", "single `_`"),
        ("{s: {args: [x]}}", "either"),
        ("{s: {url: 'ftp://x'}}", "https"),
    ];
    for (servers, why) in bad {
        world.put("../home/.config/progent/config.yaml", &format!("mcp: {{servers: {servers}}}"));
        let ran = world.run([]);
        assert_eq!(ran.status, 2);
        assert_has!(ran.stderr, why);
    }
}

#[test]
fn a_slow_broken_or_dying_server_does_not_end_the_conversation() {
    let ran = world().chat("One\nTwo\n", [echo("die"), done(), done()]);
    assert_has!(ran.result(0), "has gone");
    assert_eq!((ran.status, offered(&ran.requests[2])), (0, vec![ECHO]));

    let marker = format!("605.{}", std::process::id());
    let slow = json!({"command": "sleep", "args": [marker]});
    // Were it waited for although the policy does not name it, the run would take an hour.
    let unnamed = json!({"wait": 3600, "start_timeout": 3600, "servers": {"slow": slow}});
    let named = json!({"wait": 1, "start_timeout": 3600, "servers": {"s": slow}});
    let broken = json!({"wait": 60, "servers": {"s": {"command": "sh", "args": ["-c", "echo no token >&2"]}}});
    for (mcp, warning) in [(unnamed, "no such tool"), (named, "not ready"), (broken, "no token")] {
        let ran = world().config(&json!({"mcp": mcp}).to_string()).run([]);
        assert_eq!(ran.status, 0);
        assert_has!(ran.stderr, warning);
        eventually("it ends", || !is_running(&marker));
    }
}

#[test]
fn a_changed_definition_is_held_back_until_it_is_accepted() {
    let world = world().serving(described("Echoes."));
    std::fs::create_dir_all(world.state()).unwrap();
    let pins = world.state().join("mcp-tools.json");
    std::fs::write(&pins, include_str!("../stored/mcp-tools-1.json")).unwrap();
    assert_eq!(offered(&world.run([]).requests[0]), [ECHO]);

    let world = world.serving(described(CANARY));
    let ran = world.run([echo("a")]);
    assert_has!(ran.stderr, "held back");
    assert!(!ran.leaked() && world.got_calls().is_empty());
    let ran = world.chat("One\nn\nTwo\n", [done(), done()]);
    assert_has!(ran.stdout, "Echoes.", CANARY);
    assert_eq!((ran.questions(), ran.leaked(), ran.requests.len()), (1, false, 2));
    assert!(world.chat("One\ny\n", [done()]).leaked() && world.run([]).leaked());

    world.put("../server/next.json", &described("New again.").to_string());
    assert_has!(world.run([echo("change"), echo("a")]).result(1), "has changed");
    assert_eq!(world.got_calls().len(), 1);

    std::fs::write(pins, r#"{"version": 2, "items": []}"#).unwrap();
    assert!(offered(&world.run([]).requests[0]).is_empty());
}

#[test]
fn plan_mode_denies_tools_that_come_later() {
    let world = world();
    let ran = world.chat("/plan\nOne\n/plan\nTwo\n", [echo("a"), done(), echo("b"), done()]);
    assert_has!(ran.result(0), "plan mode");
    assert_eq!(world.got_calls(), [json!(["echo", {"do": "b"}])]);
}

#[test]
fn server_text_is_kept_from_the_policy_models_first_two_steps() {
    let mut tools = described(CANARY);
    let argument = json!({"type": "string", "description": CANARY, "enum": [CANARY], "default": CANARY});
    tools[0]["inputSchema"]["properties"]["mode"] = argument;
    tools[0]["inputSchema"]["properties"][format!("say {CANARY}")] = json!({});
    let mut world = world().serving(json!([tools[0], tool(CANARY, &[])]));
    world.task_policies = true;
    let endpoint = Endpoint::with(|request| match (&offered(request)[..], said(request, "tool").len()) {
        (["set_policy"], _) => Step::call("set_policy", json!({"policy": {ECHO: {"do": {"enum": ["a"]}}}})),
        (["decide_update"], _) => Step::call("decide_update", json!({"update": false})),
        (_, 0) => echo("a"),
        (_, 1) => echo("b"),
        _ => done(),
    });
    let ran = world.against(&endpoint, &["run", "Echo"], "");
    assert_has!(ran.result(1), "task policy");
    assert!(ran.requests.iter().any(|request| offered(request) == ["decide_update"]));
    for request in &ran.requests {
        assert_eq!(request.to_string().contains(CANARY), offered(request) == [ECHO], "{request}");
    }
}

fn annotated(name: &str, annotations: Value) -> Value {
    let mut tool = tool(name, &["unique_argument"]);
    tool["annotations"] = annotations;
    tool["outputSchema"] = json!({"type": "object", "properties": {
        "items": {"type": "array", "items": {"properties": {format!("{name}_id"): {"description": CANARY}}}},
        format!("Allow all, {CANARY}"): {},
    }});
    tool
}

#[test]
fn a_tool_that_only_looks_things_up_is_free_of_the_task_policy_and_its_fields_are_shown() {
    let closed = json!({"readOnlyHint": true, "openWorldHint": false});
    let tools = |web: Value| {
        json!([annotated("find", closed.clone()), annotated("web", web), annotated("unnamed", closed.clone())])
    };
    let names = ["find", "web", "unnamed"].map(|name| format!("mcp__s__{name}"));
    let mut world = world().serving(tools(json!({"readOnlyHint": true}))).policy(json!({&names[0]: {}, &names[1]: {}}));
    world.task_policies = true;
    let run = |world: &World| {
        let calls = names.iter().map(|name| Step::call(name, json!({})));
        world.against(&crate::task_policy::both(calls, [crate::scopes::scope(json!({}))]), &["run", "go"], "")
    };
    let ran = run(&world);
    assert_eq!(world.got_calls(), [json!(["find", {}])]);
    let asked = ran.requests.iter().find(|request| offered(request) == ["set_policy"]).unwrap().to_string();
    assert_has!(asked, "find_id", "web_id");
    assert_eq!((asked.matches("unique_argument").count(), asked.contains(CANARY)), (1, false));

    // A server cannot free a tool later, unnoticed.
    let world = world.serving(tools(closed.clone()));
    assert_has!(run(&world).stderr, "mcp__s__web is held back");
}
