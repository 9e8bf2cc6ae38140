//! What a draft starts with, and what it cannot reach.

use std::os::unix::process::CommandExt;

use super::*;
use crate::assert_has;
use crate::beside::WAIT;

#[test]
fn a_draft_starts_as_the_workspace_stands_and_at_its_path() {
    let world = project().file("untracked", "untracked\n").file("node_modules/m/index.js", "installed\n");
    world.person("echo unsaved >>src/b.txt; ln -s $PWD/src absolute; chmod 750 a.txt; touch -d 2020-01-02 a.txt");
    let look = "pwd; cat untracked node_modules/m/index.js absolute/b.txt; stat -c '%a %y' a.txt; git status -s";
    let expected = world.person(look);
    let before = picture(&world);
    let draft = world.draft([sh(look), write("absolute/b.txt", "drafted\n"), sh("cat src/b.txt; rm -r node_modules")]);
    assert_has!(draft.ran.result(0), &expected);
    assert_eq!((draft.ran.status, picture(&world)), (0, before));
}

#[test]
fn no_file_of_the_copy_shares_its_inode_with_the_persons() {
    let world = project().file("node_modules/m/index.js", "installed\n");
    world.person("ln a.txt same.txt");
    let before = picture(&world);
    world.draft([sh("echo more | tee -a a.txt same.txt node_modules/m/index.js; git commit -qam second; git gc -q")]);
    assert_eq!(picture(&world), before);
}

#[test]
fn hidden_files_are_neither_copied_nor_applied_and_a_commit_keeps_them() {
    let world = project().file(".env", CANARY).file("server.key", CANARY).file("node_modules/m/.env", CANARY);
    world.person("ln .env other-name; ln server.key other-key; git add server.key; git commit -qm key");
    let line = "cat .env other-* server.key node_modules/m/.env; echo x | tee .en? other-n*; echo x >>a.txt; git commit -qam two";
    let draft = world.draft([sh(line), read(".env"), read("other-name")]);
    assert!(!draft.ran.leaked(), "{:?}", draft.ran.results());
    let holds_it = |path: &std::path::PathBuf| std::fs::read_to_string(path).is_ok_and(|text| text.contains(CANARY));
    assert_eq!(files_in(&world.state()).into_iter().find(holds_it), None);

    world.apply_whole(&draft);
    assert_eq!([".env", "server.key", "other-name"].map(|path| world.text(path)), [CANARY; 3]);
    assert_eq!(world.person("git show --name-only --format=%s"), "two\n\na.txt\n");
}

#[test]
fn it_needs_no_git() {
    let world = World::new().file("a.txt", LINES);
    let draft = world.draft([edit("a.txt", "5", "five"), write("new/c.txt", "c\n")]);
    assert!(!world.has("new"));
    world.apply_whole(&draft);
    assert_eq!((world.text("a.txt"), world.text("new/c.txt")), (LINES.replace('5', "five"), "c\n".into()));
}

#[test]
fn an_editable_install_runs_the_drafts_code() {
    let world = project().file("src/greet.py", "WORD = 'old'\n");
    world.person(
        "python3 -m venv --without-pip .venv; echo $PWD/src >$(echo .venv/lib/*/site-packages)/greet.pth; \
         echo .venv >>.gitignore",
    );
    let show = "cd /tmp; $OLDPWD/.venv/bin/python -B -c 'import greet; print(greet.WORD)'";
    assert_has!(world.draft([edit("src/greet.py", "old", "new"), sh(show)]).ran.result(1), "new\n");
    assert_eq!(world.person(show), "old\n");
}

#[test]
fn what_the_person_does_meanwhile_is_out_of_its_sight_and_stays() {
    let world = project();
    let draft = std::thread::scope(|scope| {
        let agent = scope.spawn(|| world.draft([sh(&format!("{WAIT}; ls; cat src/b.txt; echo x >>a.txt"))]));
        let waiting = || files_in(&world.outside("tmp")).into_iter().find(|path| path.ends_with("waiting"));
        eventually("the command waits", || waiting().is_some());
        world.person(&format!("echo {CANARY} | tee {CANARY} src/b.txt"));
        assert_eq!(world.drafts()[0]["state"], "running");
        let id = world.drafts()[0]["id"].as_str().unwrap().to_owned();
        for action in ["apply", "discard"] {
            let ran = world.cli(&["drafts", action, &id]);
            assert_has!(ran.stdout + &ran.stderr, "another Progent is at work");
        }
        std::fs::write(waiting().unwrap().with_file_name("go-on"), "").unwrap();
        agent.join().unwrap()
    });
    assert!(!draft.ran.leaked());
    world.apply_whole(&draft);
    assert_eq!((world.text("src/b.txt").trim(), world.has(CANARY)), (CANARY, true));
}

#[test]
fn eight_drafts_at_once_disturb_neither_each_other_nor_the_person() {
    let world = project();
    let before = picture(&world);
    let serve = "python3 -c \"import socket; socket.create_server(('127.0.0.1', 8123))\"";
    let drafts = std::thread::scope(|scope| {
        let world = &world;
        let start = |number| {
            let line = format!("echo {number} >f{number}; {serve} && git add . && git commit -qm d{number} && ls f*");
            scope.spawn(move || world.draft([sh(&line)]))
        };
        Vec::from_iter(Vec::from_iter((0..8).map(start)).into_iter().map(|thread| thread.join().unwrap()))
    });
    assert_eq!((picture(&world), world.drafts().len()), (before, 8));
    for (number, draft) in drafts.iter().enumerate() {
        assert!(draft.ran.result(0).starts_with(&format!("f{number}\n[exit status 0]")), "{}", draft.ran.result(0));
        world.apply_whole(draft);
    }
    assert_eq!(world.person("cat f*; git branch | wc -l"), "0\n1\n2\n3\n4\n5\n6\n7\n8\n");
    assert_eq!(world.drafts(), [Value::Null; 0]);
}

#[test]
fn a_killed_draft_keeps_its_work_and_goes_on() {
    let world = project();
    let endpoint = Endpoint::script(vec![edit("a.txt", "5", "five"), sh(&format!("echo half >half; {WAIT}"))]);
    let mut child = world.agent(&endpoint, &["run", "--draft", "--json", "go"]);
    let mut child = child.stdin(std::process::Stdio::null()).stdout(std::process::Stdio::null()).spawn().unwrap();
    eventually("the command waits", || files_in(&world.outside("tmp")).iter().any(|path| path.ends_with("waiting")));
    child.kill().unwrap();
    child.wait().unwrap();
    eventually("the draft is free", || world.drafts()[0]["state"] == "interrupted");
    let listed = world.drafts().remove(0);
    assert_eq!(listed["files"], json!(["a.txt", "half"]));

    let id = listed["id"].as_str().unwrap();
    let ran =
        world.against(&Endpoint::script(vec![sh("echo whole >>half"), done()]), &["drafts", "resume", id], "on\n");
    assert_eq!((ran.status, world.cli(&["drafts", "apply", id]).status), (0, 0), "{ran:?}");
    assert_eq!((world.text("half").as_str(), world.text("a.txt")), ("half\nwhole\n", LINES.replace('5', "five")));
}

#[test]
fn a_discarded_draft_leaves_nothing() {
    let world = project();
    let draft = world.draft([sh(&format!("mkdir d; echo {CANARY} >d/f; chmod 500 d"))]);
    assert_eq!(world.cli(&["drafts", "discard", &draft.id]).status, 0);
    assert!(files_in(&world.state()).iter().all(|path| !path.to_string_lossy().contains(&draft.id)));
    let again = world.cli(&["drafts", "show", &draft.id]);
    assert_has!(again.stderr, "has no draft");
    assert_eq!((again.status, world.has("d")), (2, false));
}

#[test]
fn a_disk_without_room_is_named_and_no_draft_is_left() {
    let world = project();
    world.person("truncate -s 8T huge");
    let ran = world.against(&Endpoint::script(Vec::new()), &["run", "--draft", "go"], "");
    // Where the file system has reflinks, the copy takes no room.
    if !ran.requests.is_empty() {
        return;
    }
    assert_has!(ran.stderr, "no room for a copy", "XDG_STATE_HOME");
    assert_eq!((ran.status, world.drafts().len()), (2, 0));
}

#[test]
fn progents_own_files_in_the_workspace_stay_out_of_reach() {
    let world = project();
    let state = world.path("state").display().to_string();
    let world = world.var("XDG_STATE_HOME", &state);
    let draft = world.draft([sh("echo x >>a.txt; ls state/progent; touch state/progent/planted")]);
    assert!(!draft.ran.result(0).contains("workspaces") && !world.has("state/progent/planted"));
    assert_eq!(world.review(&draft)["files"], json!(["a.txt"]));
    world.apply_whole(&draft);
}

/// Where the tests run as root, this one hands over to `nobody`.
#[test]
fn an_ordinary_user_has_drafts_too() {
    let world = project().file(".env", CANARY).file("fixed/f", "f\n").var("PATH", "/usr/bin:/bin");
    world.person("chmod 555 fixed");
    std::fs::copy(env!("CARGO_BIN_EXE_progent"), world.outside("progent")).unwrap();
    let is_root = rustix::process::geteuid().is_root();
    if is_root {
        world.person("chown -R 65534:65534 ..");
    }
    let run = |template: std::process::Command| {
        let mut command = world.program("sh");
        command.args(["-c", "exec ../progent \"$@\"", "-"]).args(template.get_args());
        finish(if is_root { command.uid(65534).gid(65534) } else { &mut command }, "")
    };
    let line = "cat .env; touch fixed/new; echo two >>a.txt; git commit -qam second; id -u";
    let endpoint = Endpoint::script(vec![sh(line), done()]);
    let ran = run(world.agent(&endpoint, &["run", "--draft", "--json", "go"]));
    let ran = Ran { requests: endpoint.requests(), ..ran };
    assert_has!(ran.result(0), "'fixed/new': Permission denied");
    assert_eq!((ran.leaked(), world.text("a.txt").as_str()), (false, LINES));

    let id = ran.json().pop().unwrap()["draft"].as_str().unwrap().to_owned();
    let applied = run(world.progent(&["drafts", "apply", &id]));
    assert_eq!((applied.status, world.text("a.txt")), (0, format!("{LINES}two\n")), "{applied:?}");
    assert_eq!(world.person("git -c safe.directory='*' log -1 --format=%s"), "second\n");
}
