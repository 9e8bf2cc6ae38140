//! The person's hooks run in the sandbox after edits and before the model may finish.

use crate::assert_has;
use crate::support::*;

fn with_hooks(hooks: Value) -> World {
    World::new().config(&json!({"hooks": hooks}).to_string())
}

fn last_note(request: &Value) -> String {
    said(request, "user").pop().unwrap()
}

#[test]
fn what_was_edited_is_formatted_and_undone_with_the_edit() {
    let world =
        with_hooks(json!({"after_edit": [{"command": "sed -i s/$/!/", "files": "*.py"}]})).file("old.py", "old\n");
    let steps = [
        write("src/a b.py", "a\n"),
        write("b.txt", "b\n"),
        sh("echo c >./-n.py; echo d >'$(touch x).py'"),
        edit("src/a b.py", "a!", "e"),
        done(),
    ];
    let ran = world.chat("go\n", steps);
    assert_eq!(world.person("cat src/* b.txt ./-n.py ?\\(* old.py"), "e!\nb\nc!\nd!\nold\n");
    assert_has!(last_note(&ran.requests[1]), "hooks changed src/a b.py");
    world.against(&Endpoint::script(Vec::new()), &["--continue"], "/undo\n");
    assert_eq!(world.person("ls"), "old.py\n");
}

#[test]
fn a_failure_after_an_edit_goes_back_to_the_model() {
    let ran =
        with_hooks(json!({"after_edit": [{"command": "echo line 3 is bad; false"}]})).run([sh("ls"), write("a", "a")]);
    assert_eq!((ran.status, last_note(&ran.requests[1]).as_str()), (0, "Do the task"));
    assert_has!(last_note(&ran.requests[2]), "has failed", "line 3 is bad");
}

#[test]
fn the_model_does_not_finish_while_a_check_fails() {
    let world = with_hooks(json!({"before_finish": [{"command": "cat fixed"}]}));
    let ran = world.run([Step::text("Done already."), write("fixed", "")]);
    assert_has!(last_note(&ran.requests[1]), "`cat fixed`", "No such file");
    assert_eq!((ran.status, ran.stdout.as_str()), (0, "All done.\n"));
}

#[test]
fn a_check_that_keeps_failing_ends_the_request_as_failed() {
    let world = with_hooks(json!({"before_finish": [{"command": "false"}], "max_rounds": 2}));
    let ran = world.against(&Endpoint::with(|_| done()), &["run", "go"], "");
    assert_has!(ran.stderr, "`false` still fails after 2 rounds");
    assert_eq!((ran.status, ran.requests.len()), (1, 3));
    assert_eq!(world.against(&Endpoint::with(|_| done()), &[], "/plan\ngo\n").requests.len(), 1);
}

#[test]
fn a_check_with_files_runs_only_if_one_has_changed() {
    let world = with_hooks(json!({"before_finish": [{"command": "echo >>ran", "files": "src/*.rs"}]}));
    world.run([write("a.rs", "")]);
    assert!(!world.has("ran"));
    world.run([write("src/a.rs", "")]);
    assert_eq!(world.text("ran"), "src/a.rs\n");
}

#[test]
fn a_hook_is_confined_and_its_changes_are_judged() {
    let world =
        with_hooks(json!({"after_edit": [{"command": "sh check.sh"}]})).file(".env", CANARY).file("notes", "mine");
    let script =
        format!("cat .env; touch {}; echo x >.envrc; rm notes; touch allowed; false", world.outside("out").display());
    let ran = world.run([write("check.sh", &script)]);
    assert_eq!([world.has("../out"), world.has(".envrc"), ran.leaked()], [false; 3]);
    assert!(world.has("notes") && world.has("allowed"));
}

#[test]
fn without_a_sandbox_a_hook_needs_a_yes() {
    let world = with_hooks(json!({"after_edit": [{"command": ">ran"}]}));
    world.person("mkdir ../bin; ln -s $(command -v bash) ../bin/");
    let path = world.outside("bin").display().to_string();
    let world = world.var("PATH", &path);
    assert_eq!((world.run([write("a", "a")]).status, world.has("ran")), (4, false));
}

#[test]
fn what_a_switch_of_branches_brings_is_not_formatted() {
    let world = crate::drafts::project().config("hooks: {after_edit: [{command: touch ran}]}");
    world.person("git switch -qc other; echo x >>a.txt; git commit -qam other; git switch -q main");
    world.run([sh("git switch -q other")]);
    assert!(world.text("a.txt").ends_with("x\n") && !world.has("ran"));
}

#[test]
fn a_bad_hook_is_refused_at_the_start() {
    for hook in [json!({"command": " "}), json!({"command": "true", "files": "{"}), json!({"files": "*"})] {
        let ran = with_hooks(json!({"after_edit": [hook]})).run([]);
        assert_eq!((ran.status, ran.stderr.contains("config.yaml")), (2, true), "{hook}");
    }
}
