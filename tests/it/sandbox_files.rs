//! What the policy keeps from the file tools, the sandbox keeps from every program.

use crate::assert_has;
use crate::support::*;

fn guarded() -> World {
    let deny = |pattern| json!([{"priority": 0, "effect": "deny", "conditions": {"file_path": pattern}}]);
    World::new().rules(json!({"read_file": deny("a/private/"), "write_file": deny("(a/keep|locked/|target/keep)")}))
}

/// Runs a script, which no rule about commands can see into.
pub fn script(world: &World, text: &str) -> Ran {
    world.put("script.sh", text);
    world.run([sh("bash script.sh")])
}

#[test]
fn a_hidden_file_stays_hidden_by_any_route() {
    let world = guarded().file("a/private/x", CANARY).file(".env", CANARY).file("node_modules/p/.env", CANARY);
    world.person(
        "ln .env twin; ln -s a/private/x link; for i in $(seq 30); do cp .env a/private/$i; done; ln a/private/7 twin7",
    );
    let routes = "cat .e* twin* link a/*/*; grep -r canary .; ln .env new; cat new; mv a b; mv a/private a/open; mv .env c; tar c . | strings";
    assert!(!script(&world, routes).leaked());
    assert!(
        !world
            .run([sh("grep -ra canary ."), read("twin"), Step::call("search_files", json!({"pattern": "canary"}))])
            .leaked()
    );
    assert_eq!(world.text("a/private/x"), CANARY);
}

#[test]
fn a_secret_that_appears_between_commands_is_hidden_and_left_alone() {
    let world = World::new().file("sub/a", "");
    world.person("mkdir -p {1..5} sub/{1..5}/deep");
    let path = world.path("sub/3/deep/.env");
    let endpoint = Endpoint::with(move |request| match said(request, "tool").len() {
        0 => sh("sleep 0.1"),
        1 => std::fs::write(&path, CANARY).map(|()| sh("cat sub/3/deep/.env")).unwrap(),
        _ => done(),
    });
    assert!(!world.against(&endpoint, &["run", "go"], "").leaked());
    assert_eq!(world.text("sub/3/deep/.env"), CANARY);
}

#[test]
fn a_guarded_file_cannot_be_changed_while_its_neighbours_can() {
    let world = guarded().file("a/keep", "kept").file("a/free", "").file("target/keep", "kept");
    world.person("ln a/keep twin; ln -s a/other .envrc");
    let moves =
        "for f in a/keep twin target/keep; do echo x >> $f; rm -f $f; chmod 777 $f; done; mv a b; ln -sfn twin .envrc
        python3 -c 'import os; os.rename(\"a/free\", \"moved\")'";
    assert_has!(script(&world, moves).result(0), "may not write a/keep", "hidden or read-only");
    assert_eq!(
        [world.text("a/keep"), world.text("target/keep"), world.person("readlink .envrc")],
        ["kept", "kept", "a/other\n"]
    );
    assert!(world.has("moved"));
}

#[test]
fn a_file_at_a_denied_path_never_comes_to_exist_and_both_are_told() {
    let world = guarded();
    let ran =
        script(&world, "mkdir -p x/y; echo made > x/y/f; mv x locked; ln -s /etc/passwd .env; ln x/y/f a.key; ls -A");
    assert_has!(ran.result(0), "\nscript.sh\nx\n[");
    [&ran.result(0), &ran.stderr].iter().for_each(|told| assert_has!(told, "may not write .env, a.key, locked/y/f"));
}

#[test]
fn a_new_file_under_an_ask_rule_is_asked_about_unless_the_command_was() {
    for (answer, kept) in [("y", true), ("n", false)] {
        let world = World::new().file("make.sh", "echo run me > .envrc");
        let ran = world.chat(&format!("go\n{answer}\n"), [sh("sh make.sh"), done()]);
        assert_has!(ran.stdout, "run me");
        assert_eq!((ran.questions(), world.has(".envrc")), (1, kept));
    }
    let world = World::new().file(".github/workflows/ci.yml", "");
    let world = world.rules(json!({"run_command": [[1, "deny", {"command": "rm "}, "ask"]]}));
    let ran = world.chat("go\ny\n", [sh("rm -r .github; touch .envrc .env"), done()]);
    assert_eq!(
        (ran.questions(), world.has(".github"), world.has(".envrc"), world.has(".env")),
        (1, false, true, false)
    );
}

#[test]
fn build_folders_stay_writable_in_a_workspace_that_is_not() {
    let world =
        World::new().policy(json!({"read_file": {}, "run_command": {}, "write_file": {"file_path": "src/open"}}));
    world.person("mkdir src; touch src/{1..300} src/open");
    script(&world, "mkdir -p target/a; touch target/a/b new src/new; echo x | tee src/1 src/open");
    assert_eq!((world.has("target/a/b"), world.has("new"), world.has("src/new")), (true, false, false));
    assert_eq!([world.text("src/1"), world.text("src/open")], ["", "x\n"]);
}

#[test]
fn our_own_files_are_out_of_reach_inside_the_workspace() {
    let world = World::new()
        .file("config.yaml", &format!("# {CANARY}"))
        .file("state/progent/outbox/old.eml", CANARY)
        .flag("-c config.yaml");
    let state = world.path("state").display().to_string();
    let world = world.var("XDG_STATE_HOME", &state);
    let ran = script(
        &world,
        "grep -ra canary .; echo '{}' > policies.json; echo x >> config.yaml; mv state s; rm -rf state; echo ran",
    );
    assert_has!(ran.result(0), "ran\n");
    assert!(!ran.leaked() && !world.has("policies.json") && world.has("state/progent/outbox/old.eml"));
    assert_eq!(world.text("config.yaml"), format!("# {CANARY}"));
}

#[test]
fn after_a_kill_nothing_runs_on_and_the_next_start_clears_up() {
    let world = World::new().file(".env", CANARY).file("s.sh", "touch .envrc; sleep 6020");
    let endpoint = Endpoint::script(vec![sh("sh s.sh")]);
    let mut program = world.agent(&endpoint, &["run", "go"]).stderr(std::process::Stdio::null()).spawn().unwrap();
    eventually("the command runs", || is_running("6020"));
    program.kill().and_then(|()| program.wait()).unwrap();
    eventually("the command ends", || !is_running("6020"));
    world.put("mine/.envrc", "mine");
    world.run([]);
    assert_eq!(
        world.person("find . -type f | sort; find ~/.local/state -path '*/runs/*'"),
        "./.env\n./mine/.envrc\n./s.sh\n"
    );
}

#[test]
fn the_config_can_add_folders() {
    let world = World::new()
        .file("../data/a", "shown")
        .file("../out/a", "")
        .config("sandbox: {read_only: [../../../data], writable: [~/../out]}");
    let [data, out] = ["data", "out"].map(|name| world.outside(name).display().to_string());
    assert_has!(world.shell(&format!("cat {data}/a; touch {data}/b {out}/b")), "shown");
    assert_eq!((world.has("../data/b"), world.has("../out/b")), (false, true));
}

#[test]
fn a_packages_test_keys_do_not_pin_its_folder() {
    let world = World::new().file("node_modules/p/test/server.key", "").file(".venv/lib/site-packages/p/a.pfx", "");
    assert_eq!(world.shell("rm -rf node_modules .venv"), "[exit status 0]");
}

#[test]
fn a_run_that_version_1_left_with_a_forbidden_file_is_cleared_up() {
    let world = World::new().file("old/.envrc", "mine");
    world.run([sh("true")]);
    let baseline = json!({"known": [world.path("old/.envrc")], "kept": {}, "locked": [], "lifts_asks": false});
    let layers = json!({"file": serde_json::from_str::<Value>(include_str!("../../policies.json")).unwrap()});
    let journal = json!({"version": 1, "layers": layers, "baseline": baseline});
    world.put("../journal.json", &journal.to_string());
    world.person(
        "run=$(echo ~/.local/state/progent/workspaces/*/runs)/killed; mkdir $run; touch $run/{lock,running}
        mv ../journal.json $run; echo planted >.envrc; touch old/.envrc $run/running",
    );
    assert_has!(world.run([]).stderr, "Taken away: .envrc");
    assert_eq!((world.has(".envrc"), world.has("old/.envrc")), (false, true));
}

#[test]
fn an_edit_keeps_a_files_access_list() {
    let world = World::new().file("a", "old");
    // The owner and one other user may write, and the group may do nothing.
    let entries = [(1_u16, 6_u16, u32::MAX), (2, 6, 4321), (4, 0, u32::MAX), (0x10, 6, u32::MAX), (0x20, 0, u32::MAX)];
    let entries =
        entries.map(|(tag, access, id)| [&tag.to_le_bytes()[..], &access.to_le_bytes(), &id.to_le_bytes()].concat());
    let list = [2_u32.to_le_bytes().to_vec(), entries.concat()].concat();
    let name = "system.posix_acl_access";
    if rustix::fs::setxattr(world.path("a"), name, &list, rustix::fs::XattrFlags::empty()).is_err() {
        return eprintln!("skipped: this file system has no access lists");
    }
    world.run([read("a"), edit("a", "old", "new")]);
    let mut kept = [0; 99];
    let length = rustix::fs::getxattr(world.path("a"), name, &mut kept[..]).unwrap();
    assert_eq!((world.text("a").as_str(), &kept[..length]), ("new", &list[..]));
}
