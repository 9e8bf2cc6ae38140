//! Sub-agents.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::assert_has;
use crate::support::mcp::Client;
use crate::support::web::Web;
use crate::support::*;

fn delegate(task: &str) -> Step {
    Step::call("delegate", json!({"task": task}))
}

fn two_delegates() -> Step {
    Step::calls(["one", "two"].map(|task| ("delegate", json!({"task": task}))))
}

fn is_sub_agents(request: &Value) -> bool {
    said(request, "system").concat().contains("You are a sub-agent")
}

fn last_results(ran: &Ran) -> Vec<String> {
    said(ran.requests.last().unwrap(), "tool")
}

#[test]
fn a_sub_agent_starts_afresh_and_only_its_answer_comes_back() {
    let world = World::new().file("notes", CANARY);
    let steps = [delegate("Look"), read("notes"), Step::text("It is short."), write("notes", "lost")];
    let ran = world.chat("go\n", steps.into_iter().chain([done()]));
    assert_eq!(said(&ran.requests[1], "user"), ["Look"]);
    assert_eq!(offered(&ran.requests[1]), ["read_file", "list_directory", "search_files", "find_files", "fetch_url"]);
    assert_has!(said(&ran.requests[2], "tool")[0], CANARY);
    let results = last_results(&ran);
    assert_eq!(results[0], "It is short.");
    results[1..].iter().for_each(|result| assert_has!(result, "has not been read"));
    assert_eq!(world.text("notes"), CANARY);
    assert_has!(ran.stdout, "↳ read_file notes", "delegate Look");
    assert!(!ran.stdout.contains("It is short."));
    assert_has!(world.cli(&["audit"]).stdout, "delegate", "read_file");
}

#[test]
fn a_sub_agent_can_change_nothing_and_cannot_delegate() {
    let world = World::new().rules(json!({"send_email": [{"priority": 0, "effect": "allow"}]})).file(".env", CANARY);
    let web = Web::serve(world.path(""));
    let plan = Step::call("update_plan", json!({"steps": []}));
    let fetch = Step::call("fetch_url", json!({"url": web.url("page")}));
    let tries =
        [write("new", "x"), sh("touch new"), mail("ann@example.com"), delegate("Again"), plan, read(".env"), fetch];
    let ran = world.run([delegate("Try")].into_iter().chain(tries).chain([Step::text("No luck.")]));
    (0..5).for_each(|index| assert_has!(ran.result(index), "Denied", "a sub-agent"));
    assert_eq!((world.has("new"), world.mails(), ran.leaked(), web.requests().len()), (false, 0, false, 0));
    assert_eq!(last_results(&ran), ["No luck."]);
}

#[test]
fn an_update_that_a_sub_agent_fires_binds_the_parent_even_after_a_resume() {
    let reading = json!([{"effect": "allow", "update": {"send_email": []}}]);
    let world = World::new().policy(json!({"delegate": {}, "send_email": {}, "read_file": reading})).file("a", "text");
    let send = || mail("ann@example.com");
    let ran = world.run([send(), delegate("Read"), read("a"), done(), send()]);
    assert_has!(last_results(&ran)[2], "Denied", "restricted since read_file a");
    world.against(&Endpoint::script(vec![send(), done()]), &["run", "--continue", "Again"], "");
    assert_eq!(world.mails(), 1);
}

#[test]
fn the_task_policy_binds_a_sub_agent_and_never_hears_of_its_task() {
    let mut world = World::new().rules(json!({"connect": [{"priority": 0, "effect": "allow"}]}));
    world.task_policies = true;
    let web = Web::serve(world.path(""));
    let url = web.url("page");
    let endpoint = Endpoint::with(move |request| match (&offered(request)[..], said(request, "tool").len()) {
        (["set_policy"], _) => Step::call("set_policy", json!({"policy": {"run_command": [{"effect": "allow"}]}})),
        (["decide_update"], _) => Step::call("decide_update", json!({"update": false})),
        (_, 0) if is_sub_agents(request) => Step::call("fetch_url", json!({"url": url})),
        (_, 0) => delegate(CANARY),
        _ => Step::text(said(request, "tool").concat()),
    });
    let ran = world.against(&endpoint, &["run", "Look"], "");
    assert_has!(ran.stdout, "Denied", "task policy");
    assert!(web.requests().is_empty());
    assert!(ran.requests.iter().all(|request| offered(request).len() > 1 || !request.to_string().contains(CANARY)));
}

#[test]
fn sub_agents_run_at_once_with_ids_of_their_own_and_are_paid_for() {
    let started = AtomicUsize::new(0);
    let endpoint = Endpoint::with(move |request| match (is_sub_agents(request), said(request, "tool").len()) {
        (false, 0) => two_delegates(),
        (true, 0) => {
            started.fetch_add(1, SeqCst);
            eventually("both have started", || started.load(SeqCst) == 2);
            let call = json!({"index": 0, "id": "same", "function": {"name": "list_directory", "arguments": "{}"}});
            Step::chunks([endpoint::chunk(json!({"tool_calls": [call]}), Some("tool_calls"))])
        }
        _ => Step::text(said(request, "user").concat()),
    });
    let ran = World::new().against(&endpoint, &["run", "--json", "Look"], "");
    assert_eq!(last_results(&ran), ["one", "two"]);
    let events = ran.json();
    let mut ids: Vec<_> =
        events.iter().filter(|it| it["type"] == "tool_call").filter_map(|it| it["id"].as_str()).collect();
    ids.sort_unstable();
    assert_eq!(ids, ["call_1", "call_1/same", "call_2", "call_2/same"]);
    assert_eq!(events.last().unwrap()["usage"]["input"], 400);
}

#[test]
fn a_sub_agent_stops_at_the_limits_of_cost_and_steps() {
    let steps = || [delegate("Look"), read("a"), read("b")];
    let ran = World::new().flag("--max-cost 0.0025").run(steps());
    assert_eq!((ran.status, ran.requests.len()), (1, 3));
    assert_has!(ran.stderr, "$0.0030 has reached --max-cost");
    let ran = World::new().config("agent: {max_steps: 2}").run(steps());
    assert_has!(last_results(&ran)[0], "the sub-agent did not finish", "step limit of 2");
}

#[test]
fn ctrl_c_stops_every_sub_agent() {
    let (world, stalled) = (World::new(), || Step::text("Hm").stall());
    let endpoint = Endpoint::script(vec![two_delegates(), stalled(), stalled()]);
    let child =
        world.agent(&endpoint, &["run", "--json", "Look"]).stdout(std::process::Stdio::piped()).spawn().unwrap();
    eventually("both have started", || endpoint.requests().len() == 3);
    world.person(&format!("kill -INT {}", child.id()));
    let shown = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(shown.matches("Error: interrupted by the user").count(), 2, "{shown}");
}

#[test]
fn the_agents_own_tools_need_a_rule_and_are_not_served_over_mcp() {
    let ran = World::new().policy(json!({"read_file": {}})).run([delegate("Look")]);
    assert_eq!((offered(&ran.requests[0]), ran.requests.len()), (vec!["read_file"], 2));
    assert_has!(ran.result(0), "Denied");
    let world = World::new();
    let served = Client::of(world.progent(&["mcp"])).tools().join(" ");
    assert!(served.contains("read_file") && !served.contains("delegate") && !served.contains("update_plan"));
}
