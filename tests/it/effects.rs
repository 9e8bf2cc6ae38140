//! A command is judged by what it did to the workspace.

use std::process::Stdio;

use crate::assert_has;
use crate::support::*;

fn ask_unless(conditions: Value) -> Value {
    json!([{"priority": 1, "effect": "allow", "conditions": conditions}, {"priority": 2, "effect": "deny", "fallback": "ask"}])
}

/// Commands may do anything, but a removal that loses content, or of more than 25 files, is asked about.
fn policy() -> Value {
    let harmless = json!({"recoverable": {"const": true}, "count": {"maximum": 25}});
    let remove = ask_unless(harmless);
    json!({"read_file": {}, "write_file": {}, "run_command": {}, "command_output": {}, "git_write": {}, "remove": remove})
}

fn world() -> World {
    let world = World::new().policy(policy()).file(".gitignore", "data/\nbuild/\n").file("src/a", "committed\n");
    world.person("touch Cargo.toml package.json; git init -q; git add .; git commit -qm one");
    world.file("data/results", "precious")
}

#[test]
fn a_removal_that_loses_content_is_put_back_and_the_other_changes_stay() {
    for line in [
        "prlimit rm -rf data",
        "python3 -c 'import shutil; shutil.rmtree(\"data\")'",
        "mv data /tmp",
        "mkdir target; mv data target",
    ] {
        let world = world();
        let ran = world.run([sh(&format!("echo new >b; {line}"))]);
        assert_has!(ran.result(0), "Put back", "data/results");
        assert_eq!([world.text("data/results"), world.text("b")], ["precious", "new\n"], "{line}");
    }
}

#[test]
fn one_question_covers_a_commands_changes_and_a_yes_can_be_undone() {
    let mut policy = policy();
    policy["write_file"] = ask_unless(json!({"file_path": {"not": {"const": "ci.yml"}}}));
    for (input, stays) in [("go\ny\n", true), ("go\nn\n", false), ("go\ny\n/undo\n", false)] {
        let world = world().policy(policy.clone()).file("notes", "mine\n");
        let ran = world.chat(input, [sh("rm -r data notes; cp src/a ci.yml"), done()]);
        assert_has!(ran.stdout, "removed 2 files", "-mine", "ci.yml");
        assert_eq!(
            (ran.questions(), world.has("data"), world.has("notes"), world.has("ci.yml")),
            (1, !stays, !stays, stays)
        );
    }
}

#[test]
fn removals_that_lose_nothing_ask_nothing() {
    let world = world().file("build/o", "1").file("target/o", "2").file("cache/CACHEDIR.TAG", "").file("cache/o", "3");
    let steps = [sh("mkdir t; seq 40 | split -l 1 - t/"), sh("rm -r t build target cache src; mv data kept"), done()];
    let ran = world.chat("go\n", steps);
    assert_eq!((ran.questions(), world.text("kept/results").as_str()), (0, "precious"));
    assert!(["t", "build", "target", "cache", "src"].iter().all(|path| !world.has(path)));
}

#[test]
fn more_than_25_committed_files_are_asked_about() {
    for (files, questions) in [(25, 0), (26, 1)] {
        let world = world();
        world.person(&format!(
            "mkdir t; for n in $(seq {files}); do echo $n >t/$n; done; git add .; git commit -qm two"
        ));
        let ran = world.chat("go\nn\n", [sh("rm -r t"), done(), done()]);
        assert_eq!((ran.questions(), world.has("t/1")), (questions, questions == 1));
    }
}

#[test]
fn content_stays_the_persons_under_another_name() {
    for first in ["mv data/results x", "cp data/results x; rm data/results", "mv data/results x; echo more >>x"] {
        let world = world();
        let ran = world.chat("go\ny\n", [sh(first), sh("sed -i s/p/P/ x"), sh("rm x"), done(), done()]);
        assert_eq!(ran.questions(), 1, "{first}");
    }
}

#[test]
fn the_persons_edit_of_a_protected_file_during_a_command_stays() {
    let mut policy = policy();
    policy["write_file"] = ask_unless(json!({"file_path": {"not": {"const": "ci.yml"}}}));
    let world = world().policy(policy).file("ci.yml", "old");
    std::thread::scope(|scope| {
        scope.spawn(|| world.chat("go\n/undo\n", [sh("touch began; until [ -e go-on ]; do sleep 0.05; done"), done()]));
        eventually("the command began", || world.has("began"));
        world.person("echo mine >ci.yml; touch go-on");
    });
    assert_eq!(world.text("ci.yml"), "mine\n");
}

#[test]
fn an_emptied_file_is_not_its_own_copy() {
    let world = world().file("__init__.py", "");
    assert_has!(world.run([sh("truncate -s 0 data/results"), sh("rm data/results")]).result(1), "Put back");
}

#[test]
fn a_databases_side_files_go_with_its_work() {
    let world = world();
    let sql = |code: &str| {
        format!("python3 -c \"import sqlite3, os; db = sqlite3.connect('data/db', isolation_level=None); {code}\"")
    };
    world.person(&sql("db.executescript('pragma journal_mode=wal; create table t(x)'); os._exit(0)"));
    assert!(world.has("data/db-wal"));
    world.run([sh(&sql("db.executescript('insert into t values(7); vacuum'); db.close()"))]);
    assert!(!world.has("data/db-wal"));
    assert_eq!(world.person(&sql("print(db.execute('select x from t').fetchall())")), "[(7,)]\n");
}

#[test]
fn what_git_has_in_another_form_or_repository_is_recoverable() {
    let world =
        world().file(".gitattributes", "*.bat text eol=crlf\n").file("x.bat", "a\r\nb\r\n").file("lib/l", "nested");
    world
        .person("git add x.bat .gitattributes; git commit -qm two; cd lib; git init -q; git add .; git commit -qm one");
    world.run([sh("rm x.bat lib/l")]);
    assert!(!world.has("x.bat") && !world.has("lib/l"));
}

#[test]
fn source_in_a_folder_with_a_build_folders_name_is_the_persons() {
    let world = world().file("src/target/mod.rs", "tracked").file("lib/target/mod.rs", "nested");
    world.person("git add src; git commit -qm two; cd lib; git init -q; git add .; git commit -qm one");
    let world = world.file("src/target/arm.rs", "new").file("lib/target/mod.rs", "edited");
    world.run([sh("rm -r src/target lib/target")]);
    assert_eq!([world.text("src/target/arm.rs"), world.text("lib/target/mod.rs")], ["new", "edited"]);
}

#[test]
fn a_policy_without_remove_has_no_opinion() {
    let world = world().policy(json!({"read_file": {}, "write_file": {}, "run_command": {}}));
    world.run([sh("rm -r data")]);
    assert!(!world.has("data"));
}

#[test]
fn a_command_cannot_exempt_itself() {
    let tag = "echo 'Signature: 8a477f597d28d172789f06886806bc55' >data/CACHEDIR.TAG";
    let world = world().file("web/dist/mine", "kept");
    world.run([
        sh(&format!("{tag}; echo dist >>.gitignore; echo {{}} >web/package.json")),
        sh("rm -r data web/dist"),
        sh("ln data/results /tmp/x; true"),
    ]);
    assert_eq!([world.text("data/results"), world.text("web/dist/mine")], ["precious", "kept"]);
}

#[test]
fn git_discards_the_agents_edits_unasked_and_not_the_persons() {
    for (before, questions) in [("committed\n", 0), ("uncommitted\n", 1)] {
        let world = world().file("src/a", before);
        let ran = world.chat("go\nn\n", [sh("echo more >>src/a"), sh("git checkout src/a"), done(), done()]);
        assert_eq!(ran.questions(), questions);
        assert!(world.text("src/a").starts_with(before));
    }
}

#[test]
fn a_background_commands_changes_are_judged_when_they_are_noticed() {
    let world = world();
    let start = Step::call("run_command", json!({"command": "rm -r data; echo gone; sleep 60", "background": true}));
    let ran = world.run([start]);
    assert_has!(ran.result(0), "Put back");
    assert_eq!(world.text("data/results"), "precious");
}

#[test]
fn after_a_kill_the_next_start_puts_back() {
    let world = world();
    let endpoint = Endpoint::script(vec![sh("rm -r data; echo new >b; sleep 60")]);
    let mut killed = world.agent(&endpoint, &["run", "go"]).stdin(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually("the command wrote", || world.has("b"));
    killed.kill().and_then(|()| killed.wait()).unwrap();
    let ran = world.run([]);
    assert_has!(ran.stderr, "killed", "data/results");
    assert_eq!((world.text("data/results").as_str(), world.has("b")), ("precious", true));
}

#[test]
fn a_write_to_what_cannot_be_saved_waits_for_the_person() {
    let world = world();
    world.person("truncate -s 2G data/huge");
    let ran = world.run([sh("rm data/huge; echo x >data/huge; echo new >data/b")]);
    assert_has!(ran.result(0), "no copy");
    assert_eq!((world.path("data/huge").metadata().unwrap().len(), world.has("data/b")), (2 << 30, true));
    let ran = world.chat("go\ny\n", [sh("echo x >>data/huge; echo x >data/huge"), done()]);
    assert_eq!((ran.questions(), world.text("data/huge").as_str()), (1, "x\n"));
}

#[test]
fn a_file_too_large_to_save_is_moved_unasked_and_moved_back() {
    let world = world();
    world.person("truncate -s 2G data/huge");
    let ran = world.chat("go\n/undo\n", [sh("mv data kept; test -e kept/huge"), done()]);
    assert_eq!((ran.questions(), world.has("kept"), world.has("data/huge")), (0, false, true), "{}", ran.stdout);
    assert_has!(world.run([sh("mv data/huge x"), sh("rm x")]).result(1), "no copy");
    assert!(world.has("x"));
}

#[test]
fn the_agents_own_large_file_needs_no_question() {
    let world = world();
    let ran = world.run([sh("truncate -s 2G made; echo x >>made"), sh("rm made")]);
    assert_eq!((ran.result(1).as_str(), world.has("made")), ("[exit status 0]", false));
}

#[test]
fn small_changes_to_a_large_file_cost_about_one_copy() {
    let world = world();
    world.person("head -c 20M /dev/urandom >data/db");
    let change = |at: usize| sh(&format!("echo {at} | dd of=data/db bs=1M seek={at} conv=notrunc"));
    world.run((1..=8).map(change));
    let stored: u64 = files_in(&world.state()).iter().map(|path| path.metadata().unwrap().len()).sum();
    assert!((20 << 20..30 << 20).contains(&stored), "{stored}");
}

#[test]
fn a_name_alone_is_no_build_output() {
    let world = world().file("data/target/x", "precious too").file(".next/a", "1").file("coverage/a", "2");
    let ran = world.run([sh("rm -r data/target"), sh("rm -rf .next coverage")]);
    assert_has!(ran.result(0), "Put back");
    assert_eq!(["data/target/x", ".next", "coverage"].map(|path| world.has(path)), [true, false, false]);
    let world = world.config("sandbox: {build_folders: [target, out]}").file("data/out/x", "made by a tool");
    world.run([sh("rm -r data/target data/out")]);
    assert_eq!(["data/target/x", "data/out"].map(|path| world.has(path)), [true, false]);
}

#[test]
fn evidence_that_an_agent_made_covers_only_its_own_files_in_a_later_conversation_too() {
    for evidence in ["touch data/dist/CACHEDIR.TAG", "touch data/package.json"] {
        let world = world().file("data/dist/mine", "kept");
        world.run([sh(&format!("{evidence}; echo built >data/dist/agents"))]);
        let ran = world.run([sh("rm data/dist/agents"), sh("rm data/dist/mine")]);
        assert_eq!(ran.result(0), "[exit status 0]");
        assert_eq!((world.has("data/dist/agents"), world.text("data/dist/mine").as_str()), (false, "kept"));
    }
}

#[test]
fn an_edit_that_a_committed_version_replaces_is_asked_about_however_that_is_spelled() {
    for line in ["git restore .", "git show HEAD:src/a >src/a", "git show HEAD:src/a >/tmp/a; cp /tmp/a src/a"] {
        let world = world().file("src/a", "uncommitted\n");
        let ran = world.chat("go\nn\n", [sh(line), done(), done()]);
        assert_eq!((ran.questions(), world.text("src/a").as_str()), (1, "uncommitted\n"), "{line}");
    }
    let world = world().file("src/a", "uncommitted\n");
    let ran = world.chat("go\n", [sh("echo more >>src/a; git commit -qam two"), done()]);
    assert_eq!((ran.questions(), world.person("git status -s").as_str()), (0, ""));
}

#[test]
fn plan_mode_lets_a_command_build_and_leaves_nothing() {
    let world = World::new().file("Cargo.toml", "").file("target/old", "old").file("src/a", "a");
    world.person("touch -d 2020-01-01 target/old");
    let list = || world.person("find . -mindepth 1 -printf '%p\\n' -type f -printf '%T@ %s\\n' | sort");
    let before = list();
    let line = "mkdir target/d d; echo new | tee target/old target/d/run src/a; cat target/d/run >&2; echo init -q target/r | xargs ${G:-git}";
    let ran = world.chat("/plan\ngo\n", [sh(line), done()]);
    assert_has!(ran.result(0), "new\nnew", "plan mode is on");
    assert_eq!((list(), ran.questions()), (before, 0));
}

#[test]
fn only_what_is_changed_is_copied() {
    let world = world();
    world.person("mkdir t; for n in $(seq 300); do echo $n >t/$n; done; touch -d yesterday t/*; git add .; sleep 1; git commit -qm two");
    let ran = world.chat("go\n/undo\n", [sh("echo x >t/7; rm t/8"), done()]);
    assert_eq!([world.text("t/7"), world.text("t/8")], ["7\n", "8\n"], "{}", ran.stdout);
    assert!(files_in(&world.state()).len() < 100);
}

#[test]
fn a_second_agents_work_is_neither_swept_nor_undone() {
    let mut policy = policy();
    policy["write_file"] = ask_unless(json!({"file_path": {"not": {"const": "ci.yml"}}}));
    let world = world().policy(policy);
    std::thread::scope(|scope| {
        let first = scope.spawn(|| {
            world.chat("go\n/undo\nn\n", [sh("touch began; until [ -e go-on ]; do sleep 0.05; done"), done(), done()])
        });
        eventually("the first command began", || world.has("began"));
        world.chat("go\ny\n", [write("ci.yml", "approved"), sh("echo theirs >b"), write("go-on", ""), done()]);
        first.join().unwrap();
    });
    assert_eq!([world.text("ci.yml"), world.text("b")], ["approved", "theirs\n"]);
}

#[test]
fn what_only_the_shell_can_work_out_asks_only_where_a_rule_is_about_the_text() {
    let line = "LOG=log; PY=$(which python3); $PY -c 'print(1)' >\"$LOG\"";
    let about_text = json!({"run_command": [{"effect": "deny", "conditions": {"command": "rm "}}]});
    for (world, questions) in [(World::new(), 0), (World::new().rules(about_text), 1)] {
        let ran = world.chat("go\nn\n", [sh(line), done(), done()]);
        assert_eq!((ran.questions(), world.has("log")), (questions, questions == 0));
    }
}

#[test]
fn an_unknown_redirect_of_a_git_line_cannot_write_to_the_repository() {
    let world = world();
    let head = world.text(".git/HEAD");
    world.run([sh("for f in .git/HEAD; do git add . >$f; done")]);
    assert_eq!(world.text(".git/HEAD"), head);
}

#[test]
fn a_command_cannot_have_git_forget_the_persons_files_to_make_them_build_output() {
    for line in ["git init -q web", "git rm -qrf --cached web/dist", "git init -q web; echo torn >web/.git/index"] {
        let world = world().file("web/package.json", "{}").file("web/dist/a", "old");
        world.person("git add web; git commit -qm two; echo mine | tee web/dist/a web/dist/b");
        let ran = world.chat("go\nn\n/undo\n", [sh(line), sh("echo lost >web/dist/a; rm web/dist/b"), done()]);
        assert_eq!([world.text("web/dist/a"), world.text("web/dist/b")], ["mine\n"; 2], "{line}: {}", ran.stdout);
    }
}

#[test]
fn only_a_repository_in_real_build_output_is_open_to_commands() {
    let world = world();
    world.person("for r in data/target/r deps/r target/r; do git init -q $r; done");
    let clone = "mkdir -p v/.venv; touch v/.venv/pyvenv.cfg; ${G:-git} init -q v/.venv/r";
    world.run([sh("touch mix.exs"), sh(clone), sh("test -e v/.venv/r/.git/HEAD && rm -rf data/target deps target v")]);
    let left = ["data/target", "deps", "target", "v/.venv"].map(|folder| world.has(&format!("{folder}/r/.git/HEAD")));
    assert_eq!(left, [true, true, false, false]);
}

#[test]
fn a_file_that_cannot_be_saved_does_not_vanish_by_way_of_a_git_folder() {
    let world = world();
    world.person("truncate -s 2G large");
    let ran = world.chat("go\nn\n", [sh("mkdir -p t/.git; mv large t/.git/x; rm -f t/.git/x"), done()]);
    assert_eq!((ran.questions(), world.has("large")), (1, true));
}
