//! `/undo` and `/diff`.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use crate::assert_has;
use crate::support::*;

/// Commands may do anything but read `.env`.
fn world() -> World {
    let secret = json!({"priority": 1, "effect": "deny", "conditions": {"file_path": {"pattern": "\\.env$"}}});
    let reads = json!([secret, {"priority": 9, "effect": "allow"}]);
    World::new()
        .policy(json!({"read_file": reads, "write_file": {}, "edit_file": {}, "run_command": {}, "run_outside": {}}))
}

/// Names, kinds, modes, link targets and contents.
fn snapshot(world: &World) -> String {
    world.person("{ find . -printf '%p %y %m %l\\n'; find . -type f -exec sha256sum {} +; } | cat -v | sort")
}

fn stored(world: &World) -> Vec<std::path::PathBuf> {
    files_in(&world.state()).into_iter().filter(|path| path.iter().any(|name| name == "checkpoints")).collect()
}

/// A conversation in which the person runs `line` while the model thinks about its reply number `at`.
fn chat_meanwhile(world: &World, input: &str, steps: Vec<Step>, at: usize, line: &str) -> Ran {
    let mut person = world.program("bash");
    person.args(["-c", line]);
    let state = std::sync::Mutex::new((steps.into_iter().enumerate(), person));
    let endpoint = Endpoint::with(move |_| {
        let (steps, person) = &mut *state.lock().unwrap();
        let (number, step) = steps.next().unwrap();
        if number != at {
            return step;
        }
        // Further from any call than the file system's clock can blur.
        std::thread::sleep(Duration::from_millis(50));
        assert!(person.status().unwrap().success());
        step.after(Duration::from_millis(50))
    });
    world.against(&endpoint, &[], input)
}

#[test]
fn everything_comes_back_and_the_repository_is_untouched() {
    let world = world();
    world.person(
        "mkdir -p d/e empty was-folder; for f in a b run.sh d/e/f was-file was-folder/x 100%41 $'\\xff'; do echo $f >$f; done
         chmod 755 run.sh; chmod 750 d; ln -s a link; ln -s /nowhere gone
         git init -q; git add .; git commit -qm one; echo 2 >>a; git stash -q; echo 3 >>b; git add b",
    );
    let before = snapshot(&world);
    let wreck = "echo x >b; chmod 600 run.sh; rm -r d empty gone was-* 100*; ln -sfn b link; mkdir -p was-file/y n/m; \
                 echo x >was-folder; echo x >n/m/o; chmod 555 n/m; echo x >$'\\xff'; mv run.sh moved.sh; echo wrecked";
    let steps = [read("a"), edit("a", "a", "z"), write("wreck", wreck), sh("bash wreck"), done(), done()];
    let ran = world.chat("go\n/undo\n/diff\nagain\n", steps);
    assert_has!(ran.result(3), "wrecked");
    assert_eq!(snapshot(&world), before, "{}", ran.stdout);
    assert_has!(ran.stdout, "restored d/e/f", "removed  n/m/o", "Undone.", "No changes");
    assert_has!(said(ran.requests.last().unwrap(), "user").concat(), "/undo", "\"d/e/f\"");
    assert_eq!(ran.questions(), 0);
}

#[test]
fn undo_goes_back_a_request_at_a_time() {
    for (undos, text) in [(1, "1\n"), (2, "0\n"), (3, "0\n")] {
        let world = world().file("a", "0\n");
        let steps = [sh("echo 1 >a"), done(), sh("echo 2 >a"), done(), sh("true"), done(), read("a"), done()];
        let ran = world.chat(&format!("1\n2\n3\n4\n{}", "/undo\n".repeat(undos)), steps);
        assert_eq!((world.text("a").as_str(), ran.questions()), (text, 0));
        assert_eq!(ran.stdout.contains("Nothing to undo"), undos == 3);
    }
}

#[test]
fn the_persons_changes_are_overwritten_only_on_a_yes() {
    // During the request, and after it.
    for at in [1, 2] {
        for (answers, text, questions) in [("y", "old", 1), ("n", "mine\n", 1), ("n\n/undo\ny", "old", 2)] {
            let world = world().file("a", "old").file("b", "old");
            let steps = vec![sh("echo x >a; echo x >b"), done(), done()];
            let ran = chat_meanwhile(&world, &format!("1\n2\n/undo\n{answers}\n"), steps, at, "echo mine >a");
            assert_eq!((world.text("a"), world.text("b"), ran.questions()), (text.into(), "old".into(), questions));
        }
    }
}

#[test]
fn two_noes_open_the_way_to_earlier_requests() {
    let world = world().file("a", "old");
    let steps = vec![write("b", "x"), done(), sh("echo x >a"), done(), done()];
    let ran = chat_meanwhile(&world, "1\n2\n3\n/undo\nn\n/undo\nn\n/undo\n", steps, 4, "echo mine >a; echo mine >c");
    assert_eq!((world.text("a").as_str(), world.has("b"), world.has("c"), ran.questions()), ("mine\n", false, true, 2));
}

#[test]
fn secrets_and_build_output_are_not_copied_and_the_store_is_private() {
    let mut world =
        world().file(".gitignore", "*.log\nprivate/\n").file("sub/.gitignore", "/dist\n").flag("--env-file keys");
    for path in [".env", "private/.env", "sub/dist/x", "target/x", ".git/x"] {
        world = world.file(path, CANARY);
    }
    world.put("keys", &format!("OTHER={CANARY}"));
    world.person("touch Cargo.toml sub/package.json; ln .env alias; ln private/.env alias2; ln keys alias3; echo plain >plain; mkfifo pipe");
    world.run([read("plain")]);
    assert!(stored(&world).is_empty());
    world.run([
        write("new", "x"),
        sh("rm -rf plain alias* target sub/dist private/.env .git/x"),
        Step::call("run_outside", json!({"command": "true"})),
    ]);
    let contents: String = stored(&world).iter().map(|path| std::fs::read_to_string(path).unwrap()).collect();
    assert!(contents.contains("plain\n") && !contents.contains(CANARY));
    let is_private = |path: &std::path::Path| path.metadata().unwrap().mode() & 0o077 == 0;
    assert!(stored(&world).iter().all(|path| is_private(path) && is_private(path.parent().unwrap())));
}

#[test]
fn new_ignore_rules_neither_delete_old_files_nor_hide_changes() {
    let world = world().file(".gitignore", "*.log\nout/\n").file("x.log", "1").file("out/y", "2").file("src/a", "3");
    let before = snapshot(&world);
    world.chat("go\n/undo\n", [sh("echo src >.gitignore; echo x >src/a"), done()]);
    assert_eq!(snapshot(&world), before);
}

#[test]
fn an_ignored_file_that_a_file_tool_wrote_is_undone() {
    let world = world().file(".gitignore", "*.log\nout/\n").file("x.log", "1").file("out/y", "2");
    let before = snapshot(&world);
    let steps = [read("x.log"), edit("x.log", "1", "z"), read("out/y"), write("out/y", "z"), write("out/n/ew", "z")];
    let ran = world.chat("go\n/undo\n", steps.into_iter().chain([write("target/z", "z"), done()]));
    assert_has!(ran.stdout, "restored out/y", "restored x.log", "removed  out/n/ew");
    assert_eq!(snapshot(&world), before);
}

#[test]
fn ignored_large_and_moved_files_come_back() {
    let world = world()
        .file(".gitignore", "*.db\nout/\n")
        .file("a.db", "1")
        .file("b.db", "2")
        .file("out/y", "3")
        .file("src/m", "4");
    world.person("truncate -s 17M big grown");
    let before = snapshot(&world);
    let line = "mv big big2; echo x >>grown; mv a.db a; mv b.db b; rm out/y; mv src lib";
    let ran = world.chat("go\n/undo\n", [sh(line), read("b"), edit("b", "2", "z"), done()]);
    assert_has!(ran.stdout, "Undone.");
    assert_eq!((snapshot(&world), ran.questions()), (before, 0));
}

#[test]
fn a_tracked_file_is_undone_whatever_covers_its_name() {
    let world = world().file(".gitignore", "*.gen\n").file("a.gen", "1").file("src/target/mod.rs", "2");
    world.person("git init -q; git add -f .; git commit -qm one");
    world.chat("go\n/undo\n", [sh("echo x >a.gen; echo x >src/target/mod.rs"), done()]);
    assert_eq!(["a.gen", "src/target/mod.rs"].map(|path| world.text(path)), ["1", "2"]);
}

#[test]
fn what_the_person_saves_between_two_calls_survives_an_undo() {
    let world = world().file("a", "0\n").file("b", "0\n");
    let steps = vec![sh("echo 1 >>b"), sh("echo 2 >>a; echo 2 >>b"), done()];
    let ran = chat_meanwhile(&world, "go\n/undo\n", steps, 1, "echo mine >>a; echo mine >>b; echo mine >c");
    assert_eq!(["a", "b", "c"].map(|path| world.text(path)), ["0\nmine\n", "0\n1\nmine\n", "mine\n"]);
    assert_has!(ran.stdout, "left     b: it is back at your version");
}

#[test]
fn a_link_in_a_folders_place_is_not_written_through() {
    let world = world().file("d/a", "old").file("../elsewhere/a", "theirs");
    let swap = "rm -r d; ln -s ../elsewhere d";
    world.chat("go\n/undo\n", [sh(swap), done()]);
    assert!(!world.path("d").is_symlink() && world.text("d/a") == "old");
    let ran = chat_meanwhile(&world, "1\n2\n/undo\ny\n", vec![sh("echo x >d/a"), done(), done()], 2, swap);
    assert_has!(ran.stdout, "left     d/a: not a directory");
    assert_eq!(world.text("../elsewhere/a"), "theirs");
}

#[test]
fn a_failing_checkpoint_warns_once_and_the_work_goes_on() {
    let world = world().file("a", "1");
    world.run([write("b", "2")]);
    let objects = stored(&world).into_iter().find(|path| path.ends_with("version")).unwrap().with_file_name("objects");
    std::fs::remove_dir_all(&objects).unwrap();
    std::fs::write(&objects, "no folder").unwrap();
    let ran = world.run([write("c", "3"), write("d", "4")]);
    assert_eq!((ran.status, ran.stderr.matches("no checkpoint").count(), world.has("d")), (0, 1, true));
}

#[test]
fn redo_brings_back_what_undo_took_until_files_change_again() {
    let steps = || [sh("echo 1 >a; echo new >b; rm c"), done(), sh("echo 2 >a"), done(), sh("echo 3 >a"), done()];
    for (input, a, b) in [
        ("/undo\n/undo\n/redo\n", "1\n", true),
        ("/undo\n/undo\n/redo\n/redo\n/undo\n/undo\n", "0\n", false),
        ("/undo\n3\n/redo\n", "3\n", true),
    ] {
        let world = world().file("a", "0\n").file("c", "old");
        let ran = world.chat(&format!("1\n2\n{input}"), steps());
        assert_eq!(
            (world.text("a").as_str(), world.has("b"), world.has("c"), ran.questions()),
            (a, b, !b, 0),
            "{input}"
        );
        assert_has!(ran.stdout, if a == "3\n" { "Nothing to redo." } else { "Redone." });
    }
}

#[test]
fn redo_works_after_a_restart() {
    let world = world().file("a", "0\n");
    world.chat("go\n/undo\n", [sh("echo 1 >a; echo new >b"), done()]);
    world.against(&Endpoint::script(Vec::new()), &["--continue"], "/redo\n");
    assert_eq!([world.text("a"), world.text("b")], ["1\n", "new\n"]);
}

#[test]
fn an_undo_on_another_branch_keeps_the_record() {
    let world = world().file("a", "0\n");
    world.person("git init -q; git add .; git commit -qm one; git switch -qc work");
    world.chat("go\n", [sh("echo 1 >a"), done()]);
    let undo = || world.against(&Endpoint::script(Vec::new()), &["--continue"], "/undo\n");
    world.person("git commit -qam two; git switch -q main");
    assert_has!(undo().stdout, "Nothing to undo");
    world.person("git switch -q work");
    undo();
    assert_eq!(world.text("a"), "0\n");
}

#[test]
fn what_ran_outside_the_sandbox_is_undone_and_a_copy_is_kept() {
    let world = world().file("a", "0\n");
    let ran = world.chat("go\n/undo\n", [Step::call("run_outside", json!({"command": "echo 1 >a"})), done()]);
    assert_has!(ran.stdout, "restored a", "is kept in");
    let kept = files_in(&world.state()).into_iter().find(|path| path.ends_with("a")).unwrap();
    assert_eq!([world.text("a"), std::fs::read_to_string(kept).unwrap()], ["0\n", "1\n"]);
}

#[test]
fn undo_says_when_git_still_holds_the_change() {
    let world = World::new().file("a", "0\n").file("b", "0\n").file("c", "0\n");
    world.person("git init -q; git add .; git commit -qm one");
    let ran = world.chat("go\n!git commit -qm two a; git add b\n/undo\n", [sh("echo 1 | tee a b c"), done()]);
    assert_has!(ran.stdout, "index still holds the change to b.", "commit still holds the change to a.");
}

#[test]
fn diff_shows_the_net_change_of_the_conversation() {
    let world = world().file("a", "one\n").file("gone", "bye\n").file("same", "s\n").file("tool", "");
    let first = sh("echo two >a; echo t >same; rm gone; chmod 755 tool; printf 'x\\0y' >blob");
    let ran = world.chat("1\n2\n/diff\nclear\n/undo\n", [first, done(), sh("echo three >a; echo s >same"), done()]);
    let shown = ran.stdout.split_once("/diff").unwrap().1;
    assert_has!(shown, "a  changed", "-one", "+three", "gone  deleted", "-bye", "blob  created, binary", "to 755");
    assert!(!shown.contains("two") && !shown.contains("same"), "{shown}");
    assert_has!(shown, "Nothing to undo");
}
