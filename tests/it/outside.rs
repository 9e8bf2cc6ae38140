//! Ways past the sandbox's walls: places outside the workspace, revealed files and `run_outside`.

use crate::assert_has;
use crate::support::*;

fn outside(command: &str) -> Step {
    Step::call("run_outside", json!({"command": command}))
}

#[test]
fn file_tools_and_commands_share_tmp_and_home_and_read_toolchains() {
    let ran = World::new().run([
        write("/tmp/notes/a.txt", "from the tool"),
        sh("cat /tmp/notes/a.txt; mkdir ~/src; echo 'fn dependency() {}' > /sandbox/home/src/lib.rs"),
        Step::call("search_files", json!({"pattern": "dependency", "path": "/sandbox/home"})),
        Step::call("list_directory", json!({"path": "/tmp/notes"})),
        read("/usr/include/stdio.h"),
        write("/usr/include/new.h", ""),
    ]);
    assert_has!(ran.result(1), "from the tool");
    assert_has!(ran.result(2), "/sandbox/home/src/lib.rs:1:fn dependency");
    assert_eq!(ran.result(3), "a.txt");
    assert_has!(ran.result(4), "#include");
    assert_has!(ran.result(5), "Denied", "can only be read");
}

#[test]
fn a_link_planted_in_scratch_leads_nowhere_new() {
    let world = World::new().file(".env", CANARY).file("../beside/secret", CANARY);
    let plant = format!("ln -s {} /tmp/a; ln -s $PWD/.env /tmp/b; ln -s .. ~/up", world.outside("beside").display());
    let ran = world.run([
        sh(&plant),
        read("/tmp/a/secret"),
        read("/tmp/b"),
        write("/tmp/a/new", ""),
        write("/sandbox/home/up/grants.json", ""),
    ]);
    assert_has!(ran.result(1), "outside the workspace", "/add-dir", "--add-dir");
    assert_has!(ran.result(2), "secret files");
    assert!(ran.results()[3..].iter().all(|result| result.contains("Denied")));
    assert!(!ran.leaked() && !world.outside("beside/new").exists());
}

#[test]
fn a_policy_without_reach_gains_no_place_and_is_shown_the_rule() {
    let ran = World::new()
        .policy(json!({"read_file": {}, "write_file": {}}))
        .run([write("/tmp/a", ""), read("/usr/include/stdio.h")]);
    assert_has!(ran.result(0), "Denied", r#""reach": ["#, "scratch");
    assert_has!(ran.result(1), "Denied", "toolchains");
    assert!(!offered(&ran.requests[0]).contains(&"run_outside"));
}

#[test]
fn an_added_folder_is_read_under_the_policy_and_never_written() {
    let world = World::new().file("../lib/a.txt", "added text").file("../lib/.env", CANARY);
    let [text, secret] = ["lib/a.txt", "lib/.env"].map(|path| world.outside(path).display().to_string());
    let steps = [read(&text), done(), read(&text), read(&secret), write(&text, ""), done()];
    let ran = world.chat("go\n/add-dir ../missing\n/add-dir ../lib\ngo\n", steps);
    assert_has!(ran.result(0), "Denied", "/add-dir");
    assert_has!(ran.stdout, "missing: No such file");
    assert_has!(ran.result(1), "added text");
    assert_has!(ran.result(3), "can only be read");
    assert!(!ran.leaked());
    let flag = format!("--add-dir {}", world.outside("lib").display());
    assert_has!(world.flag(&flag).run([read(&text)]).result(0), "added text");
}

#[test]
fn opening_a_hidden_file_is_reported_and_revealing_it_lets_the_build_work() {
    let world = World::new().file(".env", &format!("TOKEN={CANARY}\n")).file("b.pem", "other");
    let build = || sh(". ./.env; echo \"token $TOKEN\" | tee out");
    let steps = [build(), sh("ls -a"), done(), build(), read("out"), read(".env"), done()];
    let ran = world.chat("go\n/reveal .env\ngo\n", steps);
    assert_has!(ran.result(0), "opened .env, which the policy hides", "/reveal .env");
    assert!(!ran.result(1).contains("opened") && !ran.result(2).contains("opened"));
    assert!(ran.results()[2..4].iter().all(|result| result.contains("token [revealed value removed]")));
    assert_has!(ran.result(4), "Denied");
    assert!(world.text("out").contains(CANARY) && !ran.leaked() && !ran.stdout.contains(CANARY));
}

#[test]
fn a_revealed_file_is_not_committed_and_cannot_skip_an_update() {
    let world = World::new()
        .file(".env", &format!("TOKEN={CANARY}\n"))
        .file("plan", CANARY)
        .config("sandbox: {reveal: [.env, plan]}");
    let fires = json!({"effect": "allow", "conditions": {"file_path": "plan"}, "update": {"send_email": []}});
    let hides = json!({"effect": "deny", "conditions": {"file_path": "\\.env"}});
    let world = world.rules(json!({"read_file": [fires, hides, {"priority": 2, "effect": "allow"}]}));
    world.person("git init -q");
    let ran = world.run([sh("git add -f .env"), sh("cp plan copy; wc -c < /dev/null; cp .env env-copy")]);
    assert!(!world.person("git show :.env 2>&1 || true").contains(CANARY));
    assert_eq!(
        [world.text("copy").contains(CANARY), world.text("env-copy").contains(CANARY)],
        [false, true],
        "{:?}",
        ran.results()
    );
}

#[test]
fn run_outside_asks_each_time_and_gets_no_key() {
    let key = "sk-0123456789abcdef";
    let world = World::new().var("OPENAI_API_KEY", key).var("COPY", key).var("MINE", "kept");
    let line = "touch ../made; env | tee seen";
    let ran =
        world.chat("go\ns\ngo\ny\nn\n", [outside("touch ../never"), done(), outside(line), outside(line), done()]);
    assert_eq!((ran.questions(), world.outside("made").exists(), world.outside("never").exists()), (3, true, false));
    assert_has!(ran.stdout, "Nothing confines this command");
    assert!(world.text("seen").contains("MINE=kept") && !world.text("seen").contains(key));
    assert_has!(ran.result(2), "the user said no");
}

#[test]
fn run_outside_is_refused_in_plan_mode_and_after_an_update() {
    let fires = json!([{"effect": "allow", "update": {"send_email": []}}]);
    let world = World::new().policy(json!({"run_outside": {}, "read_file": fires})).file("a", "");
    let steps = [outside("touch planned"), done(), outside("touch before"), read("a"), outside("touch after"), done()];
    let ran = world.chat("/plan\ngo\n/plan\ngo\n", steps);
    assert_eq!(["planned", "before", "after"].map(|name| world.has(name)), [false, true, false]);
    assert_has!(ran.result(3), "nothing may run outside the sandbox");
}

#[test]
fn the_hook_refuses_a_redirect_to_the_real_tmp() {
    let world = World::new();
    let event = json!({"tool_name": "Bash", "tool_input": {"command": "echo x > /tmp/x"}, "cwd": world.path("")});
    assert_has!(finish(&mut world.progent(&["hook"]), &event.to_string()).stdout, "deny", "outside the workspace");
}
