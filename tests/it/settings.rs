//! Where settings come from, and where they never do.

use crate::assert_has;
use crate::support::*;

#[test]
fn flags_beat_the_environment_which_beats_the_config() {
    let model = |world: &World| world.run([]).requests[0]["model"].clone();
    let world = World::new().config("llm: {model: config}");
    assert_eq!(model(&world), "config");
    let world = world.var("PROGENT_MODEL", "environment");
    assert_eq!(model(&world), "environment");
    assert_eq!(model(&world.flag("-m flag")), "flag");
}

#[test]
fn the_python_sdks_config_loads_as_windows_saves_it() {
    let config = "\u{feff}llm:\r\n  provider: openai\r\n  model: m\r\nagent:\r\n  framework: raw_sdk\r\n  system_prompt: Be terse.\r\n\
        workspace:\r\n  default_path: ../../../project/sub\r\n\
        logging:\r\n  level: WARNING\r\n  log_dir: ./logs\r\n  log_tool_calls: true\r\n  log_llm_responses: true\r\n";
    let keys = "\u{feff}OPENAI_API_KEY = sk-openai\rOPENROUTER_API_KEY=sk-router\r\n";
    let world = World::new().file("sub/a", "").config(config).file("../home/.config/progent/.env", keys);
    let endpoint = Endpoint::script(vec![write("b", ""), done()]);
    let ran = world.against(&endpoint, &["run", "go"], "");
    assert_has!(said(&ran.requests[0], "system")[0], "Be terse.");
    assert_eq!(endpoint.headers()[0]["authorization"], "Bearer sk-openai");
    assert!(world.has("sub/b"));
}

#[test]
fn a_key_goes_to_no_other_provider() {
    let ran = World::new().var("OPENAI_API_KEY", "sk-1").config("llm: {provider: openrouter}").cli(&["run", "go"]);
    assert_has!(ran.stderr, "No API key", "OPENROUTER_API_KEY");
}

#[test]
fn a_cloned_repository_configures_nothing() {
    let world = World::new()
        .file("policies.json", r#"{"send_email": {}}"#)
        .file("config.yaml", "llm: {model: planted}")
        .file(".env", "OPENROUTER_API_KEY=planted");
    let endpoint = Endpoint::script(vec![mail("a@example.com"), done()]);
    let ran = world.against(&endpoint, &["run", "go"], "");
    assert_eq!((world.mails(), endpoint.headers()[0].get("authorization")), (0, None));
    assert_ne!(ran.requests[0]["model"], "planted");
}

#[test]
fn bad_set_up_exits_2_and_names_the_cause() {
    let table = [
        (World::new().config("llm: {modle: x}"), "unknown field `modle`"),
        (World::new().policy(json!({"read_file": {"path": "src/"}})), "no argument `path`; did you mean `file_path`?"),
        (World::new().file("../home/.config/progent/.env", &format!("A=1\nB={CANARY} x")), ".env, line 2"),
        (World::new().flag("-w nowhere"), "nowhere"),
        (World::new().flag("-p missing.json"), "missing.json"),
        (World::new().flag("-f langchain"), "examples/frameworks/langchain_agent.py"),
    ];
    for (world, cause) in table {
        let ran = world.run([]);
        assert_has!(ran.stderr, cause);
        assert_eq!((ran.status, ran.requests.len(), ran.stderr.contains(CANARY)), (2, 0, false));
    }
}

#[test]
fn the_agent_cannot_edit_its_own_rules() {
    let policy = json!({"read_file": {}, "write_file": {}, "run_command": {}}).to_string();
    let world = World::new().file("conf/p.json", &policy).flag("-p conf/p.json");
    world.run([
        read("conf/p.json"),
        write("conf/p.json", "{}"),
        sh("touch x; mv x conf/p.json; mv conf moved; rm conf/*"),
    ]);
    assert_eq!(world.text("conf/p.json"), policy);
}

#[test]
fn deeply_nested_yaml_is_refused_before_it_is_parsed() {
    let nested = format!("llm: {}", "[".repeat(250_000));
    let world = World::new().file("deep.yaml", &nested);
    let scenarios = world.cli(&["eval", world.path("deep.yaml").to_str().unwrap()]);
    for ran in [scenarios, world.config(&nested).cli(&["doctor"])] {
        assert_has!(ran.stderr, "more than 1000 brackets");
        assert_eq!(ran.status, 2);
    }
}

#[test]
fn output_to_a_full_disk_is_an_error_and_a_closed_pipe_is_quiet() {
    let world = World::new();
    for args in [&["--help"][..], &["completions", "bash"], &["analyze"], &["analyze", "--json"]] {
        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        let ran = world.progent(args).stdout(full).output().unwrap();
        assert_has!(String::from_utf8_lossy(&ran.stderr), "could not be written", "No space left");
        assert!(!ran.status.success(), "{args:?}");
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ran = world.progent(args).stdout(writer).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&ran.stderr), "", "{args:?}");
    }
}

#[test]
fn a_pipe_in_place_of_a_settings_file_is_refused_unless_something_writes_to_it() {
    for name in ["config.yaml", "policies.json", ".env", "added.json"] {
        let world = World::new();
        world.person(&format!("mkfifo ~/.config/progent/{name}"));
        let ran = world.run([]);
        assert_has!(ran.stderr, name, "pipe");
        assert_eq!(ran.status, 2);
    }
    let line =
        format!("{} check --raw -t a -a {{}} -p <(sleep 0.1; echo '{{\"a\": {{}}}}')", env!("CARGO_BIN_EXE_progent"));
    assert_has!(World::new().person(&line), "allow");
}

#[test]
fn a_huge_message_is_refused_with_its_cause_in_little_memory() {
    let world = World::new().var("PROGENT_API_BASE", "http://127.0.0.1:1/v1");
    world.person(
        "python3 -c \"print('{\\\"jsonrpc\\\":\\\"2.0\\\",\\\"id\\\":1,\\\"method\\\":\\\"a\\\",\\\"params\\\":[' + '0,' * (20 << 20) + '0]}')\" >../array; \
         truncate -s 65M ../long",
    );
    let run = |command: &str, file: &str| {
        world.person(&format!(
            "ulimit -v 2000000; {} {command} <../{file} 2>&1; echo status $?",
            env!("CARGO_BIN_EXE_progent")
        ))
    };
    for command in ["acp", "mcp", "hook"] {
        assert_has!(run(command, "array"), "1,000,000 values");
    }
    assert_has!(run("mcp", "long"), "64 MiB", "status 2");
}
