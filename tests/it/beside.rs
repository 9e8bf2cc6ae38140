//! The person, their editor and their programs go on working while a command runs, and nothing of theirs is touched.

use crate::assert_has;
use crate::support::*;

/// Part of a command, which then waits until the person has done their part.
pub const WAIT: &str = "touch /tmp/waiting; until [ -e /tmp/go-on ]; do sleep 0.02; done";

fn repository() -> World {
    let world = World::new().file("docs/d.md", "committed\n").file("src/a", "committed\n");
    world.person("git init -q; git add .; git commit -qm one");
    world
}

/// A conversation in which the person runs `line` while a command waits.
pub fn meanwhile(world: &World, input: &str, steps: impl IntoIterator<Item = Step> + Send, line: &str) -> Ran {
    std::thread::scope(|scope| {
        let agent = scope.spawn(|| world.chat(input, steps));
        let waiting = || files_in(&world.outside("tmp")).into_iter().find(|path| path.ends_with("waiting"));
        eventually("the command waits", || waiting().is_some());
        world.person(line);
        std::fs::write(waiting().unwrap().with_file_name("go-on"), "").unwrap();
        agent.join().unwrap()
    })
}

#[test]
fn a_save_during_one_command_is_not_discarded_unasked_by_the_next() {
    let world = repository();
    let ran = meanwhile(&world, "go\nn\n", [sh(WAIT), sh("git restore ."), done()], "echo mine >>docs/d.md");
    assert_eq!((ran.questions(), world.text("docs/d.md").as_str()), (1, "committed\nmine\n"));
}

#[test]
fn nothing_is_touched_during_a_command_that_may_not_write() {
    let world = repository().policy(json!({"read_file": {}, "run_command": {}}));
    world.person("git switch -qc other; echo other >src/b; git add .; git commit -qm two; git switch -q main");
    let line = "git switch -q other; echo mine >>docs/d.md; echo A=1 >.env; mkdir .vscode; touch .vscode/settings.json";
    let ran = meanwhile(&world, "go\n/undo\n", [sh(WAIT), done()], line);
    assert_eq!(ran.result(0), "[exit status 0]");
    assert_has!(ran.stdout, "Nothing to undo");
    assert_eq!(world.person("git status -s"), " M docs/d.md\n?? .env\n?? .vscode/\n");
}

#[test]
fn a_save_after_the_agent_has_closed_the_file_is_the_persons() {
    let world = repository();
    let line = format!("echo agent | tee -a src/a docs/d.md; mkdir made; {WAIT}; echo again >>docs/d.md");
    let ran = meanwhile(&world, "go\n/undo\nn\n", [sh(&line), done()], "echo mine | tee -a src/a docs/d.md");
    assert_has!(ran.stdout, "restore src/a: it has changed since");
    assert_eq!([world.text("src/a"), world.text("docs/d.md")], ["committed\nagent\nmine\n"; 2]);
}

#[test]
fn a_file_that_the_person_replaces_while_the_agent_has_it_open_stays() {
    let world = repository();
    let line = format!("exec 3>>src/a; echo agent >&3; {WAIT}");
    meanwhile(&world, "go\n/undo\nn\n", [sh(&line), done()], "echo mine >new; mv new src/a");
    assert_eq!(world.text("src/a"), "mine\n");
}

#[test]
fn a_background_server_and_the_persons_new_settings_both_stay() {
    let world = repository();
    let start = Step::call("run_command", json!({"command": "echo up; sleep 6040", "background": true}));
    let steps = [start, sh(WAIT), Step::call("command_output", json!({"id": "1"})), done()];
    let ran = meanwhile(
        &world,
        "go\n",
        steps,
        "mkdir .vscode; echo {} >.vscode/settings.json; echo A=1 >.env; git init -q sub",
    );
    assert_has!(ran.result(2), "id 1: running");
    assert_eq!((ran.questions(), world.has(".vscode/settings.json"), world.has(".env")), (0, true, true));
}

#[test]
fn a_database_that_the_persons_server_has_open_is_not_restored_under_it() {
    let open = "import sqlite3, os, time; db = sqlite3.connect('app.db', isolation_level=None)";
    for agent_writes in [false, true] {
        let world = repository();
        let serve = format!(
            "{open}\ndb.executescript('pragma journal_mode=wal; create table t(x); insert into t values(1)'); open('../up', 'w')
while not os.path.exists('../commit'): time.sleep(0.01)
db.execute('insert into t values(2)'); open('../committed', 'w'); time.sleep(60)"
        );
        let mut server = world.program("python3").args(["-c", &serve]).spawn().unwrap();
        eventually("the server is up", || world.has("../up"));
        let insert = format!("python3 -c \"{open}; db.execute('insert into t values(3)')\"");
        let line = format!("touch made; {}; {WAIT}", if agent_writes { &insert } else { "true" });
        let commit = "touch ../commit; until [ -e ../committed ]; do sleep 0.01; done";
        let ran = meanwhile(&world, "go\n/undo\nn\n", [sh(&line), done(), done()], commit);
        let rows =
            world.person(&format!("python3 -c \"{open}; print(db.execute('select count(*) from t').fetchone()[0])\""));
        server.kill().and_then(|()| server.wait()).unwrap();
        assert_eq!((rows.trim(), world.has("made")), (if agent_writes { "3" } else { "2" }, false));
        assert_eq!(ran.questions(), usize::from(agent_writes), "{}", ran.stdout);
    }
}

#[test]
fn a_save_while_the_question_is_open_is_kept() {
    for (line, path) in [("rm notes", "notes"), ("sh s.sh", ".envrc")] {
        let world = repository().file("notes", "old\n").file("s.sh", "echo agent >.envrc");
        let endpoint = Endpoint::script(vec![sh(line), done()]);
        let repl = pty::Pty::spawn(world.agent(&endpoint, &[]));
        repl.wait_for("/help");
        repl.send("go\r");
        repl.wait_for("Allow?");
        world.put(path, "mine\n");
        repl.send(if path == "notes" { "n\r" } else { "y\r" });
        repl.wait_until("the second question", |text| text.matches("Allow?").count() == 2);
        repl.send("n\r");
        repl.wait_for("All done");
        assert_eq!(world.text(path), "mine\n");
    }
}

#[test]
fn a_save_while_many_files_are_being_put_back_is_kept() {
    let world = repository();
    world.person("mkdir d; for n in $(seq 1000 1399); do echo $n >d/$n; done");
    let endpoint = Endpoint::script(vec![sh("for f in d/*; do echo agent >$f; done"), done()]);
    let repl = pty::Pty::spawn(world.agent(&endpoint, &[]));
    repl.wait_for("/help");
    repl.send("go\r");
    repl.wait_for("All done");
    repl.send("/undo\r");
    // This spins, since the restore is over in a moment. It does not open the file, which would hold the restore up.
    let began = std::time::Instant::now();
    while world.path("d/1000").metadata().unwrap().len() != 5 {
        assert!(began.elapsed().as_secs() < 60, "nothing was restored");
    }
    world.put("d/1399", "mine\n");
    repl.wait_for("ndone.");
    assert_eq!([world.text("d/1398"), world.text("d/1399")], ["1398\n", "mine\n"]);
}
