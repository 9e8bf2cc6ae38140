//! The REPL, with piped input and on a real terminal.

use crate::assert_has;
use crate::support::pty::Pty;
use crate::support::*;

pub fn start(world: &World, endpoint: &Endpoint) -> Pty {
    let pty = Pty::spawn(world.agent(endpoint, &[]));
    ready(&pty);
    pty
}

pub fn ready(pty: &Pty) {
    pty.wait_until("the prompt", |text| text.trim_end().ends_with("\n>"));
}

#[test]
fn answers_are_read_from_piped_input() {
    let world = World::new();
    let to = |name: &str| mail(&format!("{name}@example.com"));
    let steps = [to("a"), to("b"), to("c"), to("d"), to("d"), done(), to("d"), done()];
    let ran = world.chat("go\ny\nn use the ticket system\n\ns\nclear\nagain\n", steps);
    assert_eq!((ran.status, ran.questions(), world.mails()), (0, 5, 3));
    assert_has!(ran.result(0), "saved, not sent");
    assert_has!(ran.result(1), "use the ticket system");
    assert_eq!(said(ran.requests.last().unwrap(), "user"), ["again"]);
    assert!(!ran.stdout.contains('\x1b'));
}

#[test]
fn an_always_answer_is_remembered_and_is_no_broader_than_shown() {
    let world = World::new();
    let first = world.chat("go\na\n", [mail("a@example.com"), mail("a@example.com"), done()]);
    assert_has!(first.stdout, "send_email where to is \"a@example.com\"");
    world.run([mail("a@example.com"), mail("b@example.com")]);
    assert_eq!((first.questions(), world.mails()), (1, 3));
    // It was given to one rule's question, so it lifts neither a denial nor another rule's.
    for fallback in ["error", "ask"] {
        let rule = json!({"priority": 0, "effect": "deny", "fallback": fallback, "conditions": {"to": "a@"}});
        world.put("../home/.config/progent/policies.json", &json!({"send_email": rule}).to_string());
        world.run([mail("a@example.com")]);
        assert_eq!(world.mails(), 3);
    }
}

#[test]
fn commands_work_on_a_terminal_and_a_typo_keeps_the_last_good_policy() {
    let world = World::new().policy(json!({"read_file": {}})).file("a", "full text");
    let endpoint = Endpoint::script(vec![read("a"), done()]);
    let mut pty = start(&world, &endpoint);
    assert_has!(pty.text(), "model", "workspace", "policies.json", "bubblewrap");
    world.put("../home/.config/progent/policies.json", "{\"read_file\": [],}");
    let table = [
        ("/he\t", "/reload"),
        ("/reload", "line 1 column 18"),
        ("/policy", "allow any call"),
        ("verbose", "Verbose on"),
        ("go", "full text"),
        ("/polcy", "did you mean `/policy`?"),
    ];
    for (typed, shown) in table {
        pty.send(&format!("{typed}\r"));
        pty.wait_for(shown);
        ready(&pty);
    }
    pty.send("exit\r");
    assert_eq!(pty.wait_exit(), 0);
}

#[test]
fn a_question_shows_the_diff_and_ignores_keys_typed_ahead() {
    let world = World::new().file(".envrc", "old\n").var("NO_COLOR", "1");
    let endpoint = Endpoint::script(vec![read(".envrc"), edit(".envrc", "old", "new\x1b[2J"), done()]);
    let pty = start(&world, &endpoint);
    // The `y` is in the same write as the request, so it is typed before any question can appear.
    pty.send("go\ry\r");
    pty.wait_for("Allow?");
    assert_has!(pty.text(), "old", "new\\x1b[2J", "runs later");
    pty.send("n not this\r");
    pty.wait_for("All done.");
    assert_has!(said(&endpoint.requests()[2], "tool")[1], "not this");
    assert_eq!(world.text(".envrc"), "old\n");
    let is_colour = |code: &str| code.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').starts_with('m');
    assert!(!pty.raw().split("\x1b[").any(is_colour));
}

#[test]
fn a_paste_is_one_message() {
    let endpoint = Endpoint::script(vec![done()]);
    let world = World::new();
    let pty = start(&world, &endpoint);
    pty.paste("one\nexit\ny");
    pty.send("\r");
    pty.wait_for("All done.");
    assert_eq!(said(&endpoint.requests()[0], "user"), ["one\nexit\ny"]);
}

#[test]
fn ctrl_c_stops_the_turn_and_keeps_the_history_whole() {
    let calls =
        ["echo first", "touch begun; sleep 6010", "touch third"].map(|line| ("run_command", json!({"command": line})));
    let (world, endpoint) = (World::new(), Endpoint::script(vec![Step::calls(calls), done()]));
    let pty = start(&world, &endpoint);
    pty.send("go\r");
    eventually("the second call begins", || world.has("begun"));
    pty.send("\x03");
    pty.wait_for("Interrupted.");
    ready(&pty);
    pty.send("on\r");
    pty.wait_for("All done.");
    let results = said(&endpoint.requests()[1], "tool");
    assert_eq!(results, ["first\n[exit status 0]", "[interrupted by the user]", "Not started: the user interrupted."]);
    assert!(!is_running("6010") && !world.has("third"));
}

#[test]
fn a_message_can_be_edited_in_the_persons_editor_and_with_vi_keys() {
    let world = World::new().var("EDITOR", "sed -i 's/tabs/spaces\\nalways/'").config("terminal: {keys: vi}");
    let endpoint = Endpoint::script(vec![done()]);
    let terminal = Pty::spawn(world.agent(&endpoint, &[]));
    terminal.wait_until("the prompt", |text| text.ends_with('>'));
    terminal.send("use tabs\x07");
    terminal.wait_for("always");
    // Leave insert mode, go to the start of the line, and change a word.
    terminal.send("\x1b0cwnever\r");
    terminal.wait_for("All done.");
    assert_eq!(said(&endpoint.requests()[0], "user"), ["use spaces\nnever"]);
}
