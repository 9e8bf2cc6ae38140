//! What a new user meets: a package, the set-up at the first start, the reference, and the log for a bug report.

use std::os::unix::fs::PermissionsExt;

use crate::assert_has;
use crate::repl::ready;
use crate::support::pty::Pty;
use crate::support::*;

const KEYS: &str = "../home/.config/progent/.env";

/// Under this policy, the search for package indexes connects nowhere.
fn offline() -> World {
    World::new()
        .file("../home/.config/progent/policies.json", r#"{"read_file": {}, "write_file": {}, "run_command": {}}"#)
}

#[test]
fn a_key_is_saved_unseen_and_the_other_agents_settings_are_offered() {
    let world = offline().file(KEYS, "# Mine.\nOPENAI_API_KEY=");
    world.put(".claude/settings.json", r#"{"permissions": {"deny": ["Bash(ls)"]}}"#);
    let mut pty = Pty::spawn(world.progent(&[]));
    pty.wait_for("Choose [1-5]:");
    pty.send("9\r2\r");
    pty.wait_for("Paste your OPENAI_API_KEY");
    pty.send(" sk-harmless-$0123456789 \r");
    pty.wait_for("Allow?");
    assert_has!(pty.text(), "The sandbox works", "package indexes", "Bash(ls)");
    std::thread::sleep(std::time::Duration::from_millis(1200));
    pty.send("y\r");
    ready(&pty);
    pty.send("exit\r");
    assert_eq!(pty.wait_exit(), 0);
    assert!(!pty.raw().contains("harmless"));
    assert_eq!(world.text(KEYS), "# Mine.\nOPENAI_API_KEY=\nOPENAI_API_KEY='sk-harmless-$0123456789'\n");
    assert_eq!(world.outside("home/.config/progent/.env").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(world.cli(&["check", "-t", "run_command", "-a", r#"{"command": "ls"}"#]).stdout.starts_with("deny"));
}

#[test]
fn a_local_server_answers_at_once_and_at_the_next_start() {
    let world = offline();
    let endpoint = Endpoint::script(vec![Step::text("First answer."), Step::text("Second answer.")]);
    let pty = Pty::spawn(world.progent(&["--task-policy", "off"]));
    pty.wait_for("Choose");
    pty.send(&format!("4\rlocalhost:1\r{}\r\rsmall:1b\r", endpoint.url()));
    ready(&pty);
    pty.send("hello\r");
    pty.wait_for("First answer.");
    assert_has!(world.cli(&["run", "--task-policy", "off", "again"]).stdout, "Second answer.");
    assert_eq!(endpoint.requests()[1]["model"], "small:1b");
}

#[test]
fn leaving_or_a_key_that_cannot_be_one_saves_nothing() {
    for typed in ["\x03", "two words\r", "\r"] {
        let world = offline();
        let mut pty = Pty::spawn(world.progent(&[]));
        pty.wait_for("Choose");
        pty.send("1\r");
        pty.wait_for("Paste your");
        pty.send(typed);
        assert_eq!((pty.wait_exit(), world.has(KEYS)), (2, false));
    }
}

#[test]
fn the_reference_is_what_the_program_prints() {
    let printed = World::new().cli(&["reference"]).stdout;
    assert!(printed == include_str!("../../docs/reference.md"), "run: cargo run -- reference >docs/reference.md");
    assert_has!(World::new().cli(&["man"]).stdout, ".TH progent 1", "progent drafts apply", "/undo", "max\\-cost");
}

#[test]
fn the_debug_log_tells_what_happened_and_holds_no_key() {
    let key = "sk-harmless-0123456789";
    let world = World::new().var("PROGENT_LOG", "debug").var("OPENROUTER_API_KEY", key);
    let world = world.flag(&format!("--model {key}")).config("logging: {log_dir: logs}");
    world.run([sh("touch made; exit 7"), read(".env")]);
    let log = world.text("../home/.config/progent/logs/progent.log");
    assert_has!(log, env!("CARGO_PKG_VERSION"), "asking the model", "run_command", "decision=deny");
    assert!(!log.contains(key), "{log}");
}

#[test]
fn a_package_that_has_its_own_z3_shows_it_to_gits_helper_in_the_sandbox() {
    let package = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = package.path().join("bin/progent");
    std::fs::create_dir_all(package.path().join("bin")).unwrap();
    std::fs::create_dir_all(package.path().join("lib/progent")).unwrap();
    std::fs::hard_link(env!("CARGO_BIN_EXE_progent"), &program).unwrap();
    // The helper fails on this file only if it is the one that the helper loads.
    std::fs::write(package.path().join("lib/progent/libc.so.6"), "no library").unwrap();
    let world = World::new();
    let endpoint = Endpoint::script(vec![sh("/sandbox/broker/ssh host"), done()]);
    let arguments = ["run", "--api-base", &endpoint.url(), "--task-policy", "off", "go"];
    finish(world.program(program.to_str().unwrap()).args(arguments), "");
    assert_has!(said(&endpoint.requests()[1], "tool").concat(), "progent-libraries/libc.so.6");
}
