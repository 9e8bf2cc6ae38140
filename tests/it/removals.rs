//! The privilege `remove` outside a change set: foreseen from a line's text, compared, and checked.

use crate::assert_has;
use crate::support::*;

#[test]
fn a_recursive_removal_in_a_writable_folder_is_asked_about_beforehand() {
    let world = World::new().file("../cache/d/a", "precious");
    let cache = world.outside("cache").canonicalize().unwrap().display().to_string();
    let world = world.config(&format!("sandbox: {{writable: [{cache}]}}"));
    for line in ["rm -r CACHE/d", "cd CACHE && env rm -rf d", "find CACHE -delete", "d=CACHE; rm -r $d/d"] {
        let ran = world.chat("go\nn\n", [sh(&line.replace("CACHE", &cache)), done(), done()]);
        assert_eq!((ran.questions(), world.text("../cache/d/a").as_str()), (1, "precious"), "{line}");
    }
    assert_eq!(world.chat("go\n", [sh("mkdir t; rm -r t /tmp/x/y"), done()]).questions(), 0);
}

#[test]
fn git_in_scratch_runs_unasked() {
    let ran = World::new().chat("go\n", [sh("mkdir /tmp/r && cd /tmp/r && git init -q && ls -a"), done()]);
    assert_eq!(ran.questions(), 0);
    assert_has!(ran.result(0), ".git", "exit status 0");
}

#[test]
fn a_missing_entry_allows_the_privilege_and_denies_a_real_tool() {
    let world = World::new().file("none.json", "{}").file("empty.json", r#"{"remove": []}"#);
    let world = world.file("some.json", r#"{"remove": {"count": {"maximum": 3}}}"#);
    let world = world.file("tools.json", r#"[{"name": "remove", "parameters": {"type": "object"}}]"#);
    let [none, empty, some, tools] =
        ["none", "empty", "some", "tools"].map(|name| world.path(&format!("{name}.json")).display().to_string());
    let status = |args: &[&str]| world.cli(args).status;
    for entry in [&empty, &some] {
        assert_eq!([status(&["diff", &none, entry]), status(&["diff", entry, &none])], [0, 1]);
    }
    let real = |old, new| status(&["diff", old, new, "--tools", &tools]);
    assert_eq!([real(&none, &some), real(&some, &none)], [1, 0]);
    let check = ["check", "-p", &none, "-t", "remove"];
    assert_eq!([status(&check), status(&[&check[..], &["--raw"]].concat())], [0, 1]);
}

/// Reads other people's data from `../shared`, and is skipped where that is absent.
#[test]
fn the_default_policy_stops_few_real_commands() {
    let corpus = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/cases/real-commands/commands.jsonl.gz");
    if !std::path::Path::new(corpus).exists() {
        return eprintln!("skipped: {corpus} is absent");
    }
    let world = World::new();
    let lines = world.person(&format!("gzip -dc '{corpus}'")).replace("/workspace", world.path("").to_str().unwrap());
    let commands = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["command"].take());
    let commands = Vec::from_iter(commands);
    let call = |command| json!({"tool": "run_command", "args": {"command": command}}).to_string() + "\n";
    world.put("calls", &commands.iter().map(call).collect::<String>());
    let calls = std::fs::File::open(world.path("calls")).unwrap();
    let verdicts =
        String::from_utf8(world.progent(&["check", "--batch"]).stdin(calls).output().unwrap().stdout).unwrap();
    let passes =
        |verdict: &&str| verdict.starts_with(r#"{"decision":"allow""#) || verdict.contains(r#""`push`: git would"#);
    let stopped = commands.len() - verdicts.lines().filter(passes).count();
    assert!(stopped * 1000 <= commands.len() * 3, "{stopped} of {}", commands.len());
}
