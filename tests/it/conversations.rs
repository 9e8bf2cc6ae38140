//! Conversations are stored as they happen, and come back whole whatever happened to the program.

use std::path::PathBuf;

use crate::assert_has;
use crate::support::*;
use crate::updates::confidential;

pub fn stored(world: &World) -> Vec<PathBuf> {
    files_in(&world.state()).into_iter().filter(|path| path.parent().unwrap().ends_with("conversations")).collect()
}

fn resume(world: &World, steps: impl IntoIterator<Item = Step>) -> Ran {
    world.against(&Endpoint::script(steps.into_iter().chain([done()]).collect()), &["run", "Go on", "--continue"], "")
}

#[test]
fn after_a_kill_calls_are_paired_nothing_runs_again_and_restrictions_hold() {
    let world = confidential();
    let stuck = [("run_command", json!({"command": "echo once >> ran; sleep 6040"})), ("list_directory", json!({}))];
    let endpoint = Endpoint::script(vec![read("confidential/plan.txt"), Step::calls(stuck)]);
    let mut killed =
        world.agent(&endpoint, &["run", "First request"]).stderr(std::process::Stdio::null()).spawn().unwrap();
    eventually("the command", || world.has("ran") && world.text("ran") == "once\n");

    let beside = resume(&world, []);
    assert_has!(beside.stderr, "this is a copy");
    std::fs::remove_file(stored(&world).into_iter().max_by_key(|path| path.metadata().unwrap().len()).unwrap())
        .unwrap();
    killed.kill().and_then(|()| killed.wait()).unwrap();

    let ran = resume(&world, [mail("out@other.example")]);
    assert_eq!(said(&ran.requests[0], "user"), ["First request", "Go on"]);
    assert_has!(ran.result(1), "may or may not have run");
    assert_has!(ran.result(3), "Denied", "restricted since read_file confidential/plan.txt");
    assert_eq!((world.text("ran"), world.mails(), ran.status, stored(&world).len()), ("once\n".into(), 0, 0, 1));
    world.against(&Endpoint::script(vec![]), &["--continue"], "/undo\ny\n");
    assert!(!world.has("ran"));
}

#[test]
fn a_record_truncated_at_any_point_loses_only_itself() {
    let world = World::new().file("a", "text");
    world.run([read("a"), write("b", "é")]);
    let path = &stored(&world)[0];
    let whole = std::fs::read(path).unwrap();
    for length in (5..whole.len()).step_by(97) {
        std::fs::write(path, &whole[..length]).unwrap();
        let ran = resume(&world, []);
        assert_eq!(ran.status, 0, "{length}: {ran:?}");
        assert_eq!(ran.stderr.contains("cut short"), !whole[length - 1..=length].contains(&b'\n'), "{length}");
        assert_eq!(resume(&world, []).stderr, "", "{length}");
    }
}

#[test]
fn a_damaged_record_cannot_lift_a_restriction_and_a_later_format_is_refused() {
    let world = confidential();
    world.run([read("confidential/plan.txt")]);
    let path = &stored(&world)[0];
    let text = std::fs::read_to_string(path).unwrap();
    std::fs::write(path, text.replace("\"acquired\"", "\"acq")).unwrap();
    let ran = resume(&world, [mail("out@other.example")]);
    assert_has!(ran.stderr, "1 record of the conversation cannot be read");
    assert_eq!(world.mails(), 0);
    std::fs::write(path, text.replace("\"version\":1", "\"version\":2")).unwrap();
    assert_has!(resume(&world, []).stderr, "newer Progent");
}

#[test]
fn what_cannot_be_stored_now_is_stored_later() {
    let world = World::new();
    world.run([]);
    let folder = stored(&world)[0].parent().unwrap().to_owned();
    world.person(&format!("rm -r {0}; touch {0}", folder.display()));
    let ran = world.chat(&format!("one\n!rm {}\ntwo\n", folder.display()), [done(), done()]);
    assert_eq!(ran.stdout.matches("cannot be saved").count(), 1, "{}", ran.stdout);
    assert_eq!(said(&resume(&world, []).requests[0], "user"), ["one", "two", "Go on"]);
}

#[test]
fn a_conversation_is_resumed_from_a_list_or_by_id_with_its_grants() {
    let world = World::new();
    assert_eq!(resume(&world, []).status, 2);
    world.chat("about apples\ns\nclear\nabout pears\n", [mail("a@example.com"), done(), done()]);
    let ran = world.chat("/resume\n2\nagain\n", [mail("a@example.com"), done()]);
    assert_has!(ran.stdout, "1. ", "about pears", "Resumed");
    assert_eq!(
        (said(&ran.requests[0], "user"), ran.questions(), world.mails()),
        (vec!["about apples".into(), "again".into()], 0, 2)
    );

    let first = world.against(&Endpoint::script(vec![done()]), &["run", "plums", "--json"], "").json();
    let id = first.last().unwrap()["conversation"].as_str().unwrap();
    let ran = world.against(&Endpoint::script(vec![done()]), &["--resume", id], "more\n");
    assert_eq!(said(&ran.requests[0], "user"), ["plums", "more"]);
    assert_eq!(world.against(&Endpoint::script(vec![]), &["--resume", "nonesuch"], "").status, 2);
}

#[test]
fn the_stored_samples_of_version_1_open_whole() {
    let world = World::new();
    world.run([]);
    let conversation = &stored(&world)[0];
    std::fs::write(conversation, include_str!("../stored/conversation-1.jsonl")).unwrap();
    let grants = conversation.parent().unwrap().with_file_name("grants.json");
    std::fs::write(grants, include_str!("../stored/grants-1.json")).unwrap();
    let ran = resume(&world, ["ann@example.com", "bob@example.com", "out@other.example"].map(mail));
    assert_has!(
        ran.requests[0].to_string(),
        "Mail Ann",
        "Ann was mailed",
        "Now read the plan",
        "launch on Friday",
        "signed"
    );
    assert!(!ran.stderr.contains("cannot be read"));
    assert_eq!(world.mails(), 2, "{}", ran.stderr);

    std::fs::write(world.state().join("audit.jsonl"), include_str!("../stored/audit-1.jsonl")).unwrap();
    let ran = world.cli(&["audit"]);
    assert_has!(ran.stdout, "question", "answer", "granted always", "allow     read_file confidential/plan.txt");
    assert_eq!(
        (ran.stdout.lines().count(), &*ran.stderr),
        (include_str!("../stored/audit-1.jsonl").lines().count(), "")
    );
}
