//! Typing during a turn, on a real terminal.

use crate::assert_has;
use crate::repl::{ready, start};
use crate::support::pty::Pty;
use crate::support::*;

/// A command that runs until the test makes the file `go-on`.
fn waiting() -> Step {
    sh("echo began; until [ -e go-on ]; do sleep 0.02; done")
}

fn in_a_turn(world: &World, steps: Vec<Step>) -> (Pty, Endpoint) {
    let endpoint = Endpoint::script(steps);
    let pty = start(world, &endpoint);
    pty.send("go\r");
    pty.wait_for("Running run_command");
    (pty, endpoint)
}

#[test]
fn a_queued_message_reaches_the_next_step_and_the_rest_waits_at_the_prompt() {
    let world = World::new();
    let (pty, endpoint) = in_a_turn(&world, vec![waiting(), done()]);
    pty.send("use tabs\r/cost\rand th");
    pty.wait_for("› and th");
    assert_has!(pty.text(), "queued: use tabs", "context ", "$0.00", "Esc to stop");
    world.put("go-on", "");
    pty.wait_until("the rest", |text| text.ends_with("\n> and th"));
    assert_eq!(said(&endpoint.requests()[1], "user"), ["go", "use tabs"]);
    assert_has!(pty.text(), "acting model");
    assert!(!pty.text().contains("queued") && !pty.text().contains('›'), "{}", pty.text());
}

#[test]
fn typed_text_survives_a_question_and_never_answers_it() {
    let world = World::new();
    let (pty, endpoint) = in_a_turn(&world, vec![waiting(), mail("a@example.com"), done()]);
    pty.send("half a sen");
    pty.wait_for("› half a sen");
    world.put("go-on", "");
    pty.wait_for("Allow?");
    pty.send("tence\r");
    pty.wait_for("That was queued");
    pty.send("yes and more\r");
    pty.wait_until("the second", |text| text.matches("That was queued").count() == 2);
    pty.send("n\r");
    ready(&pty);
    assert_eq!(said(&endpoint.requests()[2], "user"), ["go", "half a sentence\nyes and more"]);
    assert_eq!((world.mails(), pty.raw().contains('\x07')), (0, true));
}

#[test]
fn esc_and_ctrl_c_interrupt_and_send_nothing() {
    for key in ["\x1b", "\x03"] {
        let (world, steps) = (World::new(), vec![waiting(), done()]);
        let (pty, endpoint) = in_a_turn(&world, steps);
        pty.send(&format!("one\rtwo{key}"));
        pty.wait_until("the text", |text| text.contains("Interrupted") && text.ends_with("> one\ntwo"));
        assert_eq!(endpoint.requests().len(), 1);
    }
}

#[test]
fn ctrl_z_and_fg_work_at_the_prompt_and_in_a_turn() {
    let (world, endpoint) = (World::new(), Endpoint::script(vec![waiting(), done()]));
    let agent = world.agent(&endpoint, &[]);
    let mut shell = world.program("bash");
    shell
        .args(["--norc", "-i"])
        .env("PS1", "shell$ ")
        .envs(agent.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let words = [agent.get_program()].into_iter().chain(agent.get_args()).map(|word| word.display().to_string());
    let pty = Pty::spawn(shell);
    pty.send(&(Vec::from_iter(words).join(" ") + "\r"));
    ready(&pty);
    let suspend_and_resume = |typed: &str, shown: &str| {
        pty.send(&format!("{typed}\x1a"));
        pty.wait_until("the shell", |text| text.ends_with("shell$"));
        pty.send("fg\r");
        pty.wait_until(shown, |text| text.rsplit("shell$ fg").next().unwrap().contains(shown));
    };
    suspend_and_resume("g", "> g");
    pty.send("o\r");
    pty.wait_for("Running run_command");
    suspend_and_resume("mo", "› mo");
    pty.send("re\r");
    pty.wait_for("queued: more");
    world.put("go-on", "");
    ready(&pty);
    assert_eq!(said(&endpoint.requests()[1], "user"), ["go", "more"]);
}

#[test]
fn only_a_double_bang_shows_the_model_its_output() {
    let ran = World::new().chat("!echo pri''vate\n!!echo sha''red; echo 'also' >&2\ngo\n", [done()]);
    let heard = said(&ran.requests[0], "user").concat();
    assert_has!(ran.stdout, "private", "shared\nalso");
    assert!(heard.contains("shared\nalso") && !heard.contains("private"), "{heard}");
}
