//! Drafts from inside a conversation.

use super::*;
use crate::assert_has;
use crate::support::pty::Pty;

/// A model that writes the file which the latest message names.
fn writer() -> Endpoint {
    Endpoint::with(|request| {
        let last = request["messages"].as_array().unwrap().last().unwrap();
        match content(last).rsplit_once("write ") {
            Some((_, name)) if last["role"] == "user" => write(name.trim(), "written\n"),
            _ => done(),
        }
    })
}

#[test]
fn a_draft_runs_beside_the_conversation_which_is_told_and_can_apply_and_undo_it() {
    let world = project();
    let endpoint = writer();
    let mut terminal = Pty::spawn(world.agent(&endpoint, &[]));
    terminal.wait_for(">");
    terminal.send("/draft write new\r");
    terminal.wait_for("is ready: /drafts show");
    assert!(!world.has("new"));
    let id = world.drafts()[0]["id"].as_str().unwrap().to_owned();
    terminal.send(&format!("/drafts apply {id}\r"));
    terminal.wait_for("Applied draft");
    assert_eq!(world.text("new"), "written\n");
    terminal.send("/undo\r");
    eventually("it is taken back", || !world.has("new"));
    terminal.send("/exit\r");
    assert_eq!(terminal.wait_exit(), 0);
}

#[test]
fn a_draft_goes_on_when_the_person_leaves() {
    let world = project();
    let endpoint = writer();
    assert_has!(world.against(&endpoint, &[], "/draft write new\n").stdout, "has started");
    eventually("it ends", || world.drafts()[0]["state"] == "ready");
    assert_eq!(world.drafts()[0]["files"], json!(["new"]));
}

#[test]
fn a_fork_goes_on_with_a_copy_of_the_conversation_in_a_draft() {
    let world = project();
    let ran = world.against(&writer(), &[], "write first\n/fork\nwrite second\n");
    assert_has!(said(ran.requests.last().unwrap(), "user").concat(), "write first", "write second");
    assert_eq!((world.has("first"), world.has("second")), (true, false));
    assert_eq!(world.drafts()[0]["files"], json!(["second"]));

    let original = world.against(&writer(), &["--continue"], "hello\n");
    assert!(!original.requests[0].to_string().contains("write second"));
}

#[test]
fn a_fork_keeps_the_conversations_restrictions() {
    let trigger =
        json!({"priority": 0, "effect": "allow", "conditions": {"file_path": "a.txt"}, "update": {"send_email": []}});
    let world = project().rules(json!({"read_file": [trigger], "send_email": [{"priority": 0, "effect": "allow"}]}));
    let ran = world.chat("go\n/fork\nmail\n", [read("a.txt"), done(), mail("ann@example.com"), done()]);
    assert_eq!((ran.requests.len(), world.mails()), (4, 0));
}

#[test]
fn a_draft_starts_no_other() {
    let world = project();
    let ran = world.against(&writer(), &["--draft"], "/draft write new\n/drafts\n");
    assert_eq!(((ran.stdout + &ran.stderr).matches("leave it first").count(), world.drafts().len()), (2, 1));
}
