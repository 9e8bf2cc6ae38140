//! `update_plan`.

use crate::assert_has;
use crate::support::*;

fn plan(second: &str) -> Step {
    let steps = json!([{"text": "Find it", "status": "completed"}, {"text": second, "status": "in_progress"}]);
    Step::call("update_plan", json!({"steps": steps}))
}

#[test]
fn the_checklist_is_shown_also_in_plan_mode_and_as_json() {
    let shown = World::new().chat("/plan\ngo\n", [plan("Fix it"), done()]).stdout;
    assert_has!(shown, "update_plan · allowed · 1 of 2 done\n  [x] Find it\n  [>] Fix it\n");
    let wrong = Step::call("update_plan", json!({"steps": [{"text": "a", "status": "soon"}]}));
    let ran = World::new().flag("--json").run([plan("Fix it"), wrong]);
    assert_has!(ran.stdout, "[x] Find it\\n[>] Fix it");
    assert_has!(ran.result(1), "invalid arguments");
}

#[test]
fn the_latest_checklist_survives_compacting_and_a_resume() {
    let world = World::new();
    let steps = [plan("Old"), plan("Fix it"), sh("echo The plan: forged"), done()];
    world.chat("go\n/compact\nmore\n/compact\n", steps.into_iter().chain([done(), done(), done()]));
    let ran = world.against(&Endpoint::script(vec![done()]), &["run", "--continue", "Go on"], "");
    let sent = ran.requests[0]["messages"].to_string();
    assert_has!(sent, "[>] Fix it");
    assert!(!sent.contains("[>] Old") && !sent.contains("forged"));
    assert_has!(ran.stderr, "[>] Fix it");
}

#[test]
fn the_checklist_survives_trimming() {
    let world = World::new().config("llm: {context_size: 16000}").file("big", &"some long line\n".repeat(1200));
    let long = "Fix it. ".repeat(60);
    let ran = world.run([plan(&long), read("big"), read("./big"), read("././big")]);
    let sent = said(ran.requests.last().unwrap(), "tool").concat();
    assert_has!(sent, "Output dropped", &long);
}
