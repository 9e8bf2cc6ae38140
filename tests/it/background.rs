//! Commands that keep running between calls.

use crate::assert_has;
use crate::support::*;

fn start(line: &str) -> Step {
    Step::call("run_command", json!({"command": line, "background": true}))
}

fn on_first(tool: &str) -> Step {
    Step::call(tool, json!({"id": "1"}))
}

#[test]
fn a_server_is_reached_by_later_commands_and_none_outlives_the_program() {
    let world = World::new().file("page", "served");
    let get = |flags: &str| {
        sh(&format!("for i in $(seq 100); do curl -sf {flags} 127.0.0.1:8123/page && break; sleep 0.1; done"))
    };
    let steps = [
        start("python3 -m http.server 8123"),
        get(""),
        get("--noproxy '*'"),
        on_first("command_output"),
        on_first("stop_command"),
    ];
    let ran = world.run(steps.into_iter().chain([sh("curl -s 127.0.0.1:8123/page"), start("echo up; sleep 6030")]));
    assert_has!(ran.result(0), "id 1: running");
    (1..3).for_each(|index| assert_has!(ran.result(index), "served"));
    assert_has!(ran.result(3), "GET /page");
    assert_has!(ran.result(4), "stopped");
    assert!(!ran.result(5).contains("served") && !is_running("6030"));
}

#[test]
fn it_is_ended_when_the_restrictions_tighten() {
    let ran = crate::updates::confidential().run([
        start("echo up; sleep 6031"),
        read("confidential/plan.txt"),
        on_first("command_output"),
    ]);
    assert_has!(ran.result(2), "ended because the restrictions have tightened");
}

#[test]
fn a_secret_that_appears_is_hidden_from_it_and_what_it_read_is_dropped() {
    let world = World::new()
        .file("watch.sh", "echo up; while :; do rev .env 2>/dev/null | tee /tmp/a | rev; cat /tmp/a; sleep 0.01; done");
    let path = world.path(".env");
    let endpoint = Endpoint::with(move |request| match said(request, "tool").len() {
        0 => start("sh watch.sh"),
        1 => std::fs::write(&path, CANARY)
            .map(|()| on_first("command_output").after(std::time::Duration::from_millis(60)))
            .unwrap(),
        2 => on_first("command_output"),
        _ => done(),
    });
    let ran = world.against(&endpoint, &["run", "go"], "");
    assert_has!(ran.result(2), "hidden by Progent", "id 1: running");
    assert_has!(ran.results().concat(), ".env was saved");
    assert!(!ran.results().concat().contains(&String::from_iter(CANARY.chars().rev())));
    assert_eq!((ran.leaked(), world.text(".env")), (false, CANARY.to_owned()));
}

#[test]
fn what_it_writes_at_a_guarded_path_is_held_and_an_approved_write_is_not() {
    let script = "echo up; until [ -e go ]; do sleep 0.01; done; touch .envrc .env tried; sleep 6032";
    let world = World::new().file("s.sh", script);
    let ran = world.run([start("sh s.sh"), sh("touch go; until [ -e tried ]; do sleep 0.01; done; ls -A")]);
    assert_has!(ran.result(1), "go\ns.sh\ntried\n", "Held aside and never written: .envrc");
    assert!(!world.has(".envrc") && !world.has(".env"));
    world.chat("go\ny\n", [start("echo up; sleep 6033"), write(".envrc", "mine"), done()]);
    assert_eq!(world.text(".envrc"), "mine");
}

#[test]
fn what_it_holds_aside_is_asked_about_at_the_prompt_and_the_typed_line_stays() {
    let world =
        World::new().file("s.sh", "echo up; until [ -e go ]; do sleep 0.01; done; echo shown >.envrc; sleep 6034");
    let endpoint = Endpoint::script(vec![start("sh s.sh"), done(), done()]);
    let repl = pty::Pty::spawn(world.agent(&endpoint, &[]));
    repl.wait_for("/help");
    repl.send("go\r");
    repl.wait_for("tokens in");
    repl.send("half a sen");
    repl.wait_for("half a sen");
    world.put("go", "");
    repl.wait_for("Allow?");
    assert!(!world.has(".envrc"));
    repl.send("y\r");
    eventually("the file is in place", || world.has(".envrc"));
    repl.send("tence\r");
    eventually("the message is sent", || endpoint.requests().len() == 3);
    assert!(said(&endpoint.requests()[2], "user").contains(&"half a sentence".to_owned()));
}

#[test]
fn it_is_ended_before_a_file_that_it_holds_is_put_back() {
    let world =
        World::new().file("a", "old\n").file("s.sh", "exec 3>>a; echo up; while :; do echo more >&3; sleep 0.01; done");
    let ran = world.chat("go\n/undo\nlook\n", [start("sh s.sh"), done(), on_first("command_output"), done()]);
    assert_has!(ran.result(1), "ended because it may have had a file open that was put back");
    assert_eq!((world.text("a").as_str(), ran.questions()), ("old\n", 0));
}

#[test]
fn it_cannot_keep_a_refused_change_by_holding_the_file_open() {
    let world = World::new().file("a", "committed\n");
    world.person("git init -q; git add .; git commit -qm one; echo mine >a; git show HEAD:a >old");
    world.run([start("exec 3<a; echo up; sleep 6035"), sh("cat old >a")]);
    assert_eq!(world.text("a"), "mine\n");
}
