//! A secret that the person saves while the agent works does not reach the model.

use crate::assert_has;
use crate::beside::{WAIT, meanwhile};
use crate::secrets::{leaks, setting};
use crate::support::*;

/// The ways in which people save a secret, each with its file.
fn saves() -> [(String, &'static str); 5] {
    let print = format!("echo {}", setting().trim());
    [
        (format!("{print} >new; mv new .env"), ".env"),
        (format!("{print} >prod.env"), "prod.env"),
        (format!("rm .env; {print} >.env"), ".env"),
        (format!("{print} >>plain"), "plain"),
        (format!("mkdir -p a/b; {print} >a/b/c"), "a/b/c"),
    ]
}

fn world() -> World {
    World::new().file(".env", "A=1").file("plain", "A=1\n")
}

#[test]
fn a_save_between_two_commands_is_hidden_from_the_second() {
    for (save, file) in saves() {
        let look = || sh(&format!("rev {file}"));
        let ran = world().chat(&format!("go\n!{save}\nagain\n"), [look(), done(), look(), done()]);
        assert!(!leaks(&ran) && ran.result(1).contains("yb neddih"), "{save}: {}", ran.result(1));
    }
}

#[test]
fn a_command_in_the_foreground_is_stopped_and_its_output_dropped() {
    for (save, file) in saves() {
        let line = format!("touch /tmp/waiting; while :; do rev {file}; sleep 0.01; done");
        let ran = meanwhile(&world(), "go\n", [sh(&line), done()], &save);
        assert!(!leaks(&ran), "{save}");
        assert_has!(ran.result(0), "was saved while the command ran", "run it again");
    }
}

#[test]
fn a_command_that_ends_at_once_is_caught_too() {
    let line = "touch /tmp/waiting; until [ -s prod.env ]; do :; done; rev prod.env";
    assert!(!leaks(&meanwhile(&world(), "go\n", [sh(line), done()], &saves()[1].0)));
}

#[test]
fn a_command_in_the_background_cannot_read_it_even_for_a_moment() {
    // A write in place can reach a descriptor that was open before it.
    for (save, file) in saves().into_iter().filter(|(_, file)| *file != "plain") {
        // What it reads is kept in a file, where dropping its output would not help.
        let reader = format!(
            "import os\nprint('up', flush=True)\nwhile True:\n  try: text = os.read(fd := os.open('{file}', os.O_RDONLY), 99); os.close(fd)\n  \
            except OSError: continue\n  if b'canary' in text or b'hidden' in text: open('/tmp/got', 'ab').write(text[::-1]); os._exit(0)"
        );
        let start = Step::call("run_command", json!({"command": "python3 reader.py", "background": true}));
        let steps = [start, done(), sh("until [ -s /tmp/got ]; do sleep 0.01; done; cat /tmp/got"), done()];
        let ran = world().file("reader.py", &reader).chat(&format!("go\n!{save}\nagain\n"), steps);
        assert!(!leaks(&ran) && ran.result(1).contains("yb neddih"), "{save}: {}", ran.result(1));
    }
}

#[test]
fn the_persons_ordinary_work_stops_nothing() {
    let world = crate::git::repository().file("fixture.env", &setting());
    world.person("git add .; git commit -qm x");
    let ran = meanwhile(&world, "go\n", [sh(WAIT), done()], "echo B=2 | tee -a fixture.env notes; sleep 0.2");
    assert_eq!(ran.result(0), "[exit status 0]");
}

#[test]
fn a_file_that_a_background_command_keeps_open_does_not_become_its_own() {
    let line = format!("exec 3>>plain; echo up; (sleep 0.3; echo {}; sleep 600) >log", setting().trim());
    let start = Step::call("run_command", json!({"command": line, "background": true}));
    let steps = [start, done(), read("plain"), sh("until [ -s log ]; do sleep 0.02; done"), read("log"), done()];
    let ran = world().chat("go\n!echo SECRET=r7Kq2mXw9Rt4Wb8N >>plain\nagain\n", steps);
    assert_has!(ran.result(1), "Denied");
    assert_has!(ran.result(3), CANARY);
}
