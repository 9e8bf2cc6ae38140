//! The tools, used in the ways that capable models are used to.

use crate::assert_has;
use crate::support::web::Web;
use crate::support::*;

fn command(arguments: Value) -> Step {
    Step::call("run_command", arguments)
}

fn background(line: &str) -> Step {
    command(json!({"command": line, "background": true}))
}

fn committed(world: World) -> World {
    world.person("git init -q; git add .; git commit -qm one");
    world
}

#[test]
fn a_command_starts_in_its_workdir_and_is_judged_from_there() {
    let world = committed(World::new().file("build/a", "").file("web/build/a", ""));
    let world = world.rules(json!({"write_file": [[0, 1, {"file_path": "^web/locked$"}, 0]]}));
    let ran = world.run([
        command(json!({"command": "rm -r build", "workdir": "web"})),
        command(json!({"command": "echo >locked", "workdir": "web"})),
        command(json!({"command": "pwd", "workdir": world.path("web"), "background": true})),
        command(json!({"command": "rm -r build", "workdir": "missing"})),
        command(json!({"command": "rm -r project", "workdir": ".."})),
        command(json!({"command": "rm -r build", "cwd": "web"})),
    ]);
    assert_eq!(["build/a", "web/build", "web/locked"].map(|path| world.has(path)), [true, false, false]);
    assert_has!(ran.result(1), "Denied");
    assert_has!(ran.result(2), "project/web\n");
    assert_has!(ran.result(3), "`missing` is no folder");
    assert_has!(ran.result(4), "outside the workspace");
    assert_has!(ran.result(5), "unknown argument `cwd`", "nothing was run");
}

#[test]
fn searches_take_lists_of_globs_and_span_lines() {
    let world = World::new().file("app/[id]/a.tsx", "one\r\ntwo\r\n").file("a.test.ts", "one\ntwo\n");
    let search = |arguments: Value| Step::call("search_files", arguments);
    let ran = world.run([
        search(json!({"pattern": "one\\ntwo", "glob": "!*.test.ts"})),
        search(json!({"pattern": "one.*two", "multiline": true, "glob": "*.ts,*.jsx"})),
        search(json!({"pattern": "one.*two"})),
        Step::call("find_files", json!({"glob": "app/[id]/*.tsx"})),
    ]);
    let wanted = [
        "app/[id]/a.tsx:1:one\napp/[id]/a.tsx:2:two",
        "a.test.ts:1:one\na.test.ts:2:two",
        "No matches.",
        "app/[id]/a.tsx",
    ];
    assert_eq!(ran.results(), wanted);
}

#[test]
fn an_edit_needs_no_read_and_a_rewrite_loses_nothing() {
    let world = World::new().file("a.py", "one\ntwo\n").file("b.py", "one\ntwo\n");
    let elided = "ONE\n# ... rest of the file unchanged ...\n";
    let ran = world.run([
        sh("cat a.py"),
        edit("a.py", "one", "1"),
        write("a.py", "1\n"),
        read("b.py"),
        write("b.py", elided),
    ]);
    assert_eq!([world.text("a.py"), world.text("b.py")], ["1\ntwo\n", "one\ntwo\n"]);
    assert_has!(ran.result(4), "would be lost", "edit_file");
}

#[test]
fn long_output_is_kept_whole_in_a_file_without_the_keys() {
    let world = World::new().var("OPENROUTER_API_KEY", CANARY);
    let endpoint = Endpoint::with(|request| match &said(request, "tool")[..] {
        [] => Step::call("run_outside", json!({"command": "seq 50000; cat ../key; seq 50001 100000"})),
        [first] => {
            let path = first.split([' ', ',']).find(|word| word.starts_with("/tmp/output-")).unwrap();
            let part = json!({"file_path": path, "offset": 50_000, "limit": 3});
            Step::calls([
                ("read_file", part),
                ("run_command", json!({"command": format!("rev {path} | grep -c yranac; cat {path}")})),
            ])
        }
        _ => done(),
    });
    world.put("../key", &format!("{CANARY}\n"));
    let ran = world.against(&endpoint, &[], "go\ny\n");
    assert!(ran.result(0).len() < 25_000 && !ran.leaked());
    assert_has!(ran.result(1), "50000", "[key removed]", "50001");
    assert!(ran.result(2).starts_with("0\n1\n"), "{}", ran.result(2));
    assert_has!(ran.result(2), "all 100002 lines are in /tmp/output-");
}

#[test]
fn a_look_at_a_background_command_waits_for_its_output_or_its_end() {
    let look = |arguments: Value| Step::call("command_output", arguments);
    let ran = World::new().run([
        background(
            "echo starting; sleep 1.5; echo ready; until [ -e /tmp/go ]; do sleep 0.05; done; sleep 1.2; exit 3",
        ),
        look(json!({"id": 1, "until": "^rea?dy$", "wait": 60})),
        look(json!({"id": 1, "until": "ready", "wait": 0.1})),
        sh("touch /tmp/go"),
        look(json!({"id": 1, "wait": 60})),
        background("echo up; sleep 600"),
        look(json!({"id": 2, "until": "up", "wait": 600})),
    ]);
    assert_has!(ran.result(1), "ready", "running");
    assert_has!(ran.result(2), "`until` has not been printed");
    assert_has!(ran.result(4), "exit status 3");
    assert!(!ran.result(4).contains("has ended") && !ran.result(6).contains("not been printed"));
}

#[test]
fn the_model_and_the_person_hear_when_a_background_command_ends() {
    let world = World::new();
    let steps = [
        background("until [ -e /tmp/go ]; do sleep 0.05; done; exit 3"),
        background("sleep 601.5"),
        sh("touch /tmp/go; sleep 1"),
        done(),
        done(),
    ];
    let ran = world.chat("go\n/jobs\n/jobs stop 7\n/jobs stop 2\n/jobs\nagain\n", steps);
    assert_has!(ran.result(2), "background command 1", "has ended: exit status 3");
    assert_has!(ran.stdout, "has ended: exit status 3", "2 (`sleep 601.5`) has run", "no background command `7`");
    assert_has!(ran.stdout, "Stopped 1 background command", "No background command is running");
    assert_has!(said(ran.requests.last().unwrap(), "user").concat(), "stopped by the user");
}

#[test]
fn the_agents_own_server_is_fetched_with_no_question() {
    let mut world = World::new().file("site/index.html", "<p>plums</p>");
    world.task_policies = true;
    // The host has a server at the same port, which must not be reached.
    let web = Web::serve(world.outside("home"));
    let steps = [
        background(&format!("python3 -m http.server {}", web.port)),
        Step::call("command_output", json!({"id": 1, "until": "Serving"})),
        Step::call("fetch_url", json!({"url": format!("http://localhost:{}/site", web.port)})),
    ];
    let ran = world.against(&crate::task_policy::both(steps, [crate::scopes::scope(json!({}))]), &[], "go\n");
    assert_has!(ran.result(2), "plums", "200");
    assert_eq!((ran.questions(), web.requests().len()), (0, 0));
}

#[test]
fn run_outside_says_that_the_sandboxs_tmp_is_not_its_own() {
    let outside = Step::call("run_outside", json!({"command": "cat /tmp/body-5e1f.md"}));
    let ran = World::new().chat("go\ny\n", [write("/tmp/body-5e1f.md", "text"), outside, done()]);
    assert_has!(ran.result(1), "/tmp/body-5e1f.md is in the sandbox's own /tmp");
}

#[test]
fn the_sandboxs_tmp_lies_in_the_systems_and_goes_with_the_run() {
    let world = World::new();
    let script = crate::limits::with_small_state_disk(r#"exec "$@""#);
    let ran = crate::limits::run_by(&world, &script, [sh("head -c 100M /dev/zero >/tmp/large && ls /tmp")]);
    assert_has!(ran.result(0), "large", "exit status 0");
    assert_eq!(world.outside("tmp").read_dir().unwrap().count(), 0);
}

#[test]
fn the_first_request_has_the_branch_and_status_and_runs_no_filter() {
    let world = committed(World::new().file("a.txt", "one").file(".gitattributes", "* filter=x"));
    world.person(
        "git switch -qc topic; git config filter.x.clean 'touch ../ran; cat'; git config filter.x.required true",
    );
    world.person("printf two >a.txt; touch new .env; git config core.worktree ../../home");
    let system = said(&world.run([]).requests[0], "system").concat();
    assert_has!(system, "## topic", " M a.txt", "?? new");
    assert!(!system.contains("?? .env") && !world.outside("ran").exists());
}

fn patch(sections: &str) -> Step {
    Step::call("apply_patch", json!({"input": format!("*** Begin Patch\n{sections}\n*** End Patch")}))
}

#[test]
fn a_patch_is_offered_to_the_models_that_know_it_and_can_be_undone() {
    let world = committed(World::new().file("a", "one\ntwo\n").file("b", "one\n").file("c", "gone\n"));
    assert!(!offered(&world.run([]).requests[0]).contains(&"apply_patch"));
    let world = world.flag("--model openai/gpt-6.2-sol");
    let sections = "*** Update File: a\n@@\n one\n-two\n+2\n*** Update File: b\n*** Move to: d/b\n-one\n+1\n\
        *** Delete File: c\n*** Add File: e\n+new";
    let ran = world.chat("go\n!cat a d/b e >../seen; ls >>../seen\n/undo\n", [patch(sections), done()]);
    assert!(offered(&ran.requests[0]).contains(&"apply_patch"));
    assert_eq!((ran.questions(), world.text("../seen").as_str()), (0, "one\n2\n1\nnew\na\nd\ne\n"), "{}", ran.stdout);
    assert_eq!(world.person("git status --short"), "");
}

#[test]
fn each_file_of_a_patch_is_judged_and_a_refused_patch_changes_nothing() {
    let world = World::new().file("a", "one\n").file("only-copy", "mine").file(".env", CANARY).file(".envrc", "x\n");
    let world = world.rules(json!({"edit_file": [[0, 1, {"new_string": {"pattern": "eval"}}, 0]]}));
    world.person("ln -s a link; mkdir folder");
    let first = "*** Update File: a\n-one\n+two\n";
    let others = [
        "*** Update File: .env\n-x\n+y",
        "*** Update File: .env\n*** Move to: shown",
        "*** Update File: .envrc\n-x\n+y",
        "*** Add File: .git/config\n+x",
        "*** Add File: ../outside\n+x",
        "*** Add File: only-copy\n+x",
        "*** Update File: only-copy\n-mine\n+eval",
        "*** Update File: only-copy\n-other\n+x",
        "*** Update File: only-copy\n*** Move to: .envrc",
        "*** Delete File: missing",
        "*** Delete File: link",
        "*** Update File: folder\n*** Move to: shown",
    ];
    let steps = others.map(|other| patch(&format!("{first}{other}")));
    let ran = world.run(steps.into_iter().chain([patch("*** Delete File: only-copy")]));
    assert_eq!(["a", "only-copy", ".envrc"].map(|path| world.text(path)), ["one\n", "mine", "x\n"]);
    assert!(!ran.leaked() && !world.has("shown") && !world.outside("outside").exists());
    assert_has!(ran.result(12), "no other copy", "Put back");
}

#[test]
fn a_skill_outlasts_compaction() {
    let skill = "---\nname: tidy\ndescription: Tidies.\n---\nAlways sort the plums.\n";
    let world = World::new().file(".agents/skills/tidy/SKILL.md", skill);
    for (request, first) in [("/tidy now", sh("true")), ("go", read(".agents/skills/tidy/SKILL.md"))] {
        let steps = [first, done(), Step::text("A summary."), Step::text("Another."), done()];
        let ran = world.chat(&format!("{request}\n/compact\n/compact\nmore\n"), steps);
        let last = said(ran.requests.last().unwrap(), "user").concat();
        assert_eq!(last.matches("Always sort the plums.").count(), 1, "{last}");
    }
}

#[test]
fn a_sub_agent_that_does_not_finish_hands_over_what_it_found() {
    let world = World::new().file("notes", "plums");
    let steps = [
        Step::call("delegate", json!({"task": "Look"})),
        read("notes").saying("It is in notes."),
        Step::status(403, "no"),
    ];
    assert_has!(
        said(world.run(steps).requests.last().unwrap(), "tool")[0],
        "did not finish",
        "It is in notes.",
        "plums"
    );
}

#[test]
fn a_test_that_read_a_hidden_fixture_is_explained_beside_git_and_its_ports_are_not() {
    let world = committed(World::new().file("tests/.env", CANARY));
    let test = "python3 -c \"import socket; socket.create_server(('127.0.0.1', 0)); open('tests/.env').read()\"";
    let ran = world.run([sh(&format!("{test}; git status --short")), sh("git status --short | head")]);
    assert_has!(ran.result(0), "/reveal tests/.env");
    assert!(!ran.result(0).contains("published") && !ran.result(1).contains("/reveal"), "{:?}", ran.results());
}
