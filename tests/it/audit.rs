//! The audit log is written first, and can be read, replayed and turned into a policy.

use crate::assert_has;
use crate::support::*;

fn world_with_a_log() -> World {
    let world = World::new().file("a", "text").file(".env", CANARY);
    let steps = [read("./a"), read(".env"), sh("ls | wc -l > n"), mail("a@example.com"), mail("b@example.com"), done()];
    world.chat("go\ns\nn\n", steps);
    world
}

#[test]
fn every_verdict_question_answer_and_change_is_logged_and_can_be_filtered() {
    let world = world_with_a_log();
    let kinds = |args: &[&str]| {
        let entries = world.cli(&[&["audit", "--json"], args].concat()).json();
        let kind = |entry: &Value| entry.get("decision").unwrap_or(&entry["type"]).as_str().unwrap().to_owned();
        entries.iter().map(kind).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(kinds(&[]), "policy allow deny allow ask question answer policy allow ask question answer deny");
    assert_eq!(kinds(&["--tool", "read_file", "--since", "1h", "-w", "."]), "allow deny");
    assert_eq!(kinds(&["--decision", "deny"]), "deny deny");
    assert_eq!(kinds(&["-w", ".."]) + &kinds(&["--since", "2999-01-01"]), "");
}

#[test]
fn a_call_that_cannot_be_logged_does_not_run() {
    let world = World::new();
    std::fs::create_dir_all(world.state()).unwrap();
    std::os::unix::fs::symlink("/dev/full", world.state().join("audit.jsonl")).unwrap();
    let ran = world.chat("go\n", [write("a", ""), mail("a@example.com"), done()]);
    assert!(ran.results().iter().all(|result| result.contains("audit log cannot be written")), "{ran:?}");
    assert_eq!((world.has("a"), ran.questions()), (false, 0));
}

#[test]
fn a_truncated_log_line_leaves_the_others_readable() {
    let world = world_with_a_log();
    world.person(&format!("truncate -s -20 {}", world.state().join("audit.jsonl").display()));
    world.run([write("later", "")]);
    let ran = world.cli(&["audit"]);
    assert_has!(ran.stdout, "write_file later");
    assert_eq!(ran.stderr.matches("damaged").count(), 1);
}

#[test]
fn replay_shows_only_differences_and_a_suggestion_covers_just_what_was_allowed() {
    let world = world_with_a_log();
    let same = format!("{}/policies.json", env!("CARGO_MANIFEST_DIR"));
    assert_has!(world.cli(&["audit", "--replay", &same]).stdout, "0 of 5 calls");

    world.put("../least.json", &world.cli(&["audit", "--suggest"]).stdout);
    let changed = world.cli(&["audit", "--replay", "../least.json", "--json"]).json();
    let changed: Vec<_> =
        changed.iter().map(|change| json!([change["args"]["to"], change["old"], change["new"]])).collect();
    assert_eq!(changed, [json!(["a@example.com", "ask", "allow"]), json!(["b@example.com", "ask", "deny"])]);
    let lines = [("ls | wc -l > n", "allow"), ("ls -a", "deny"), ("ls > other", "deny")];
    crate::check::expect(&world, &["-p", "../least.json"], "run_command", &lines);
}
