//! Changing one's mind: `/rewind`, `/review`, and the arguments of `/undo` and `/diff`.

use crate::assert_has;
use crate::drafts::project;
use crate::support::pty::Pty;
use crate::support::*;

fn three_requests() -> Vec<Step> {
    let commit = |name: &str| sh(&format!("echo {name} >{name}; git add {name}; git commit -qm {name}"));
    ["one", "two", "three"].into_iter().flat_map(|name| [commit(name), done()]).collect()
}

const THREE: &str = "make one\nmake two\nmake three\n";

#[test]
fn a_rewind_takes_back_the_conversation_the_files_and_the_commits() {
    let world = project();
    let ran = world.chat(&format!("{THREE}/rewind 2\ninstead\n"), three_requests().into_iter().chain([done()]));
    let sent = said(ran.requests.last().unwrap(), "user").concat();
    assert_has!(sent, "make one", "instead");
    assert!(!sent.contains("make two") && !sent.contains("make three"), "{sent}");
    assert_eq!(world.person("git status -s; git log --format=%s; ls"), "one\nfirst\na.txt\none\nsrc\n");

    // The first request can still be undone from here.
    world.against(&Endpoint::script(Vec::new()), &["--continue"], "/undo\n");
    assert!(!world.has("one"));
}

#[test]
fn what_was_left_behind_can_be_resumed_with_its_files() {
    let world = project();
    let ran = world.chat(&format!("{THREE}/rewind 2\n"), three_requests());
    let id =
        ran.stdout.split("/resume ").nth(1).unwrap_or_else(|| panic!("{ran:?}")).split([' ', '.', ',']).next().unwrap();
    let ran = world.chat(&format!("/resume {id}\n/redo 2\nand?\n"), [done()]);
    assert_has!(said(&ran.requests[0], "user").concat(), "make three");
    assert_eq!(world.person("git status -s; git log --format=%s"), "three\ntwo\none\nfirst\n");
}

#[test]
fn a_triggered_restriction_outlasts_a_rewind() {
    let trigger =
        json!({"priority": 0, "effect": "allow", "conditions": {"file_path": "a.txt"}, "update": {"send_email": []}});
    let world = project().rules(json!({"read_file": [trigger], "send_email": [{"priority": 0, "effect": "allow"}]}));
    let ran = world.chat("read\n/rewind 1\nmail\n", [read("a.txt"), done(), mail("ann@example.com"), done()]);
    assert_eq!((ran.requests.len(), world.mails()), (4, 0));
}

#[test]
fn on_a_terminal_the_message_is_offered_for_editing() {
    let world = project();
    let endpoint = Endpoint::script(vec![Step::text("First answer."), Step::text("Second answer.")]);
    let terminal = Pty::spawn(world.agent(&endpoint, &[]));
    terminal.wait_for(">");
    terminal.send("use tabs\r");
    terminal.wait_for("First answer.");
    terminal.wait_until("the prompt", |text| text.ends_with('>'));
    terminal.send("/rewind 1\r");
    terminal.wait_until("the message", |text| text.contains("/resume") && text.ends_with("> use tabs"));
    terminal.send(" please\r");
    terminal.wait_for("Second answer.");
    let sent = said(&endpoint.requests()[1], "user").concat();
    assert!(sent.ends_with("use tabs please") && sent.matches("use tabs").count() == 1, "{sent}");
}

#[test]
fn undo_and_redo_honour_a_number() {
    let world = project();
    world.chat(&format!("{THREE}/undo 2\n"), three_requests());
    assert_eq!(world.person("git log --format=%s"), "one\nfirst\n");
    world.against(&Endpoint::script(Vec::new()), &["--continue"], "/redo 2\n");
    assert_eq!(world.person("git log --format=%s"), "three\ntwo\none\nfirst\n");
}

#[test]
fn a_command_refuses_an_argument_that_it_cannot_honour() {
    let world = project();
    let lines =
        ["/undo all", "/undo 0", "/rewind 9", "/rewind x", "/diff main", "/clear now", "/exit 1", "/review nope"];
    let ran =
        world.chat(&format!("{THREE}{}\nstill here\n", lines.join("\n")), three_requests().into_iter().chain([done()]));
    assert_eq!((ran.stdout.clone() + &ran.stderr).matches("error: ").count(), lines.len(), "{ran:?}");
    assert_has!(said(ran.requests.last().unwrap(), "user").concat(), "make one", "still here");
    assert!(world.has("three"));
}

#[test]
fn diff_shows_only_the_named_path() {
    let ran = project().chat(&format!("{THREE}/diff two\n"), three_requests());
    assert!(ran.stdout.contains("+two") && !ran.stdout.contains("+three"), "{}", ran.stdout);
}

#[test]
fn a_review_has_a_fresh_context_and_changes_nothing() {
    let world = project();
    let reviewer = [write("by-reviewer", "x"), sh("touch by-reviewer"), Step::text("Line 5 is wrong.")];
    let steps = [edit("a.txt", "5", "five"), done()].into_iter().chain(reviewer).chain([done()]);
    let ran = world.chat("my own words\n/review\nfix that\n", steps);
    assert_has!(ran.requests[2].to_string(), "+five");
    assert!(!ran.requests[2].to_string().contains("my own words") && !world.has("by-reviewer"));
    assert_has!(ran.stdout, "Line 5 is wrong.");
    assert_has!(ran.requests[5].to_string(), "my own words", "Line 5 is wrong.");
}

#[test]
fn a_review_reads_a_draft_or_a_branch_against_its_base_and_nothing_hidden() {
    let world = project();
    let draft = world.draft([write("drafted", "in the draft\n")]);
    world.person(&format!(
        "git switch -qc side; echo on-side >s; echo {CANARY} >k.key; git add .; git commit -qm side; \
         git switch -q main; echo on-main >m; git add .; git commit -qm main; git switch -q side"
    ));
    let ran = world.chat(&format!("/review {}\n/review side\n/review main\n", draft.id), [done(), done(), done()]);
    let sent = Vec::from_iter(ran.requests.iter().map(|request| said(request, "user").concat()));
    assert_has!(sent[0], "+in the draft");
    assert!(sent[1..].iter().all(|text| text.contains("+on-side") && !text.contains("on-main")), "{sent:?}");
    assert_eq!((sent.len(), ran.leaked()), (3, false));
}
