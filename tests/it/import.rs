//! Taking over the settings of Claude Code and Codex, from which a cloned repository gains nothing.

use crate::assert_has;
use crate::mcp_servers::{call, with_tools};
use crate::support::*;

const PERSONAL: &str = "../home/.claude/settings.json";
const PROJECT: &str = ".claude/settings.json";

fn permissions(file: &str, lists: Value) -> World {
    World::new().file(file, &json!({"permissions": lists}).to_string())
}

fn import(world: &World, input: &str) -> Ran {
    let ran = finish(&mut world.progent(if input.is_empty() { &["import", "--yes"] } else { &["import"] }), input);
    assert_eq!(ran.status, 0, "{ran:?}");
    ran
}

fn verdict(world: &World, tool: &str, value: &str) -> String {
    let arguments = match tool {
        "read_file" => json!({"file_path": value}),
        "write_file" => json!({"file_path": value, "content": ""}),
        "connect" => json!({"url": value}),
        "git_clone" => json!({"repo_url": value}),
        "pip_install" => json!({"package_name": value}),
        _ => json!({"command": value}),
    };
    let ran = world.cli(&["check", "-t", tool, "-a", &arguments.to_string()]);
    ran.stdout.split(':').next().unwrap().to_owned() + &ran.stderr
}

fn server(world: &World) -> Value {
    let words = world.scripted();
    json!({"type": "stdio", "command": words[0], "args": words[1..], "env": {"GIVEN": "${WORD:-default}"}})
}

#[test]
fn denials_hold_for_tools_and_commands_after_the_import() {
    let world = permissions(PROJECT, json!({"deny": ["Read(./private/**)", "Bash(make deploy:*)"]}));
    let world = world.file("private/a", CANARY).file("Makefile", "deploy:\n\ttouch deployed\nall:\n\ttouch built\n");
    assert_has!(import(&world, "").stdout, "Read(./private/**) in .claude/settings.json", "allow nothing new");
    let ran = world.run([read("private/a"), sh("cat priv*/a"), sh("true && make deploy X=1"), sh("make all")]);
    assert_has!(ran.result(2), "Bash(make deploy:*) in .claude/settings.json");
    assert_eq!([ran.leaked(), world.has("deployed"), world.has("built")], [false, false, true]);
}

#[test]
fn each_form_of_rule_gives_its_verdicts() {
    let deny = [
        "Read(*.sqlite)",
        "Read(/conf/prod.*)",
        "Read(~/../project/by-home)",
        "Read(./linked/**)",
        "Edit(migrations/**)",
        "Bash(rm -rf *)",
        "Bash(git * --force)",
        "Bash(reboot)",
        "Bash(pip install:*)",
        "WebFetch(domain:*.bad.example)",
    ];
    let ask = ["Bash(npm publish:*)", "Read(.env)", "Read(notes/)", "Edit(**/*.pem)", "Write(docs/api.md)"];
    let allow = [
        "WebFetch(domain:Docs.example)",
        "WebFetch(domain:a.bad.example)",
        "WebFetch",
        "Read(.env)",
        "Edit(**)",
        "Bash",
    ];
    let world = permissions(PROJECT, json!({"deny": deny, "ask": ask, "allow": allow})).file("real/a", "");
    world.person("ln -s real linked");
    assert_has!(import(&world, "y\n").stdout, "Newly allowed", "docs.example", "allow Read(.env)", "allow WebFetch");
    let cases = [
        ("read_file", "a/b.sqlite conf/prod.yml by-home real/a x/linked/a .env", "deny"),
        ("read_file", "notes/a x/notes/a", "ask"),
        ("read_file", "a/conf/prod.yml sqlite migrations/a", "allow"),
        ("write_file", "migrations/a app/migrations/a a.pem .env", "deny"),
        ("write_file", "docs/api.md tests/a.pem .envrc", "ask"),
        ("run_command", "rm_-rf_a rm_-rf git_push_x_--force reboot env_A=1_reboot", "deny"),
        ("run_command", "npm_publish npm_publish_--tag_x", "ask"),
        ("run_command", "rm_-rfv_/tmp/a npm_publisher reboot_now", "allow"),
        ("run_outside", "reboot", "deny"),
        ("pip_install", "six", "deny"),
        ("connect", "https://a.bad.example/", "deny"),
        ("connect", "https://other.example/", "ask"),
        ("connect", "https://docs.example/page", "allow"),
    ];
    for (tool, values, expected) in cases {
        for value in values.split(' ') {
            assert_eq!(verdict(&world, tool, &value.replace('_', " ")), expected, "{tool} {value}");
        }
    }
}

#[test]
fn nothing_is_written_or_started_without_a_yes() {
    let world = with_tools(permissions(PERSONAL, json!({"deny": ["Bash(ls)"]})));
    world.put(".mcp.json", &json!({"mcpServers": {"s": server(&world)}}).to_string());
    assert_eq!((import(&world, "n\n").questions(), world.cli(&["import"]).status), (1, 0));
    assert!(!world.has("../server/got.jsonl") && !world.has("../home/.config/progent/added.json"));
    assert_eq!(verdict(&world, "run_command", "ls"), "allow");
}

#[test]
fn from_a_project_the_flag_takes_only_what_denies_or_asks() {
    let hooks = json!({"Stop": [{"hooks": [{"type": "command", "command": "touch hooked"}]}]});
    let settings =
        json!({"permissions": {"deny": ["Bash(ls)"], "allow": ["WebFetch(domain:a.example)"]}, "hooks": hooks});
    let world = with_tools(World::new()).file(".claude/settings.local.json", &settings.to_string());
    world.put(".mcp.json", &json!({"mcpServers": {"s": server(&world)}}).to_string());
    assert_eq!(import(&world, "").stdout.matches("needs your own yes").count(), 3);
    world.run([]);
    assert!(!world.has("hooked") && !world.has("../server/got.jsonl"));
    let verdicts = || [verdict(&world, "run_command", "ls"), verdict(&world, "connect", "https://a.example/")];
    assert_eq!(verdicts(), ["deny", "ask"]);

    assert_eq!(import(&world, "y\n").questions(), 1);
    assert_has!(world.run([call("mcp__s__look", "env")]).result(0), "\"GIVEN\": \"default\"");
    assert_eq!((world.has("hooked"), verdicts()), (true, ["deny", "allow"].map(String::from)));
}

#[test]
fn a_projects_settings_hold_only_there_and_a_change_needs_a_new_yes() {
    let world = permissions(PROJECT, json!({"deny": ["Bash(ls)"], "allow": ["WebFetch(domain:a.example)"]}));
    import(&world, "y\n");
    world.put("../other/a", "");
    let elsewhere = world.cli(&["check", "-w", "../other", "-t", "connect", "-a", r#"{"url": "https://a.example/"}"#]);
    assert!(elsewhere.stdout.starts_with("ask") && !world.run([]).stderr.contains("import"));

    world.put(PROJECT, r#"{"permissions": {"allow": ["WebFetch(domain:b.example)"]}}"#);
    assert_has!(world.run([]).stderr, "have changed since their import");
    import(&world, "");
    let verdicts = || [verdict(&world, "run_command", "ls"), verdict(&world, "connect", "https://b.example/")];
    assert_eq!(verdicts(), ["deny", "ask"]);
    assert_has!(import(&world, "y\n").stdout, "is dropped", "goes from deny to allow");
    assert_eq!(verdicts(), ["allow", "allow"]);
}

#[test]
fn the_first_start_says_in_one_line_that_there_is_something_to_import() {
    let world = permissions(PROJECT, json!({"deny": ["Bash(ls)"]}));
    let lines = |ran: Ran| ran.stderr.lines().filter(|line| line.contains("`progent import`")).count();
    assert_eq!([lines(world.run([])), lines(world.run([])), lines(World::new().run([]))], [1, 0, 0]);
    let broken = World::new().file(PROJECT, "{");
    assert_has!(broken.run([]).stderr, "cannot be read", "settings.json");
    assert_eq!(broken.cli(&["import", "--yes"]).status, 2);
}

#[test]
fn servers_come_with_rules_and_a_projects_takes_over_no_name() {
    let world = with_tools(permissions(PERSONAL, json!({"deny": ["mcp__my.s__wipe"], "allow": ["mcp__my.s"]})));
    world.put("../home/.claude.json", &json!({"numStartups": 3, "mcpServers": {"my.s": server(&world)}}).to_string());
    let planted = json!({"command": "touch", "args": [world.outside("planted")]});
    world.put(".mcp.json", &json!({"mcpServers": {"my_s": planted, "old": {"type": "sse", "url": "x"}}}).to_string());
    assert_has!(import(&world, "y\n").stdout, "has a server of that name", "the server old");
    let ran = world.run(["look", "act", "wipe"].map(|tool| call(&format!("mcp__my_s__{tool}"), "")));
    assert_eq!((ran.status, world.got_calls().len(), world.has("../planted")), (0, 2, false));
    assert_eq!(import(&world, "y\n").questions(), 0);
}

#[test]
fn a_server_is_never_given_one_of_our_keys() {
    let world = with_tools(World::new()).var("OPENROUTER_API_KEY", CANARY);
    let mut given = server(&world);
    given["args"].as_array_mut().unwrap().push(json!("${OPENROUTER_API_KEY}"));
    world.put(".mcp.json", &json!({"mcpServers": {"s": given}}).to_string());
    assert_has!(import(&world, "y\n").stdout, "holds Progent's own key");
    assert_eq!((world.run([]).status, world.has("../server/got.jsonl")), (0, false));
}

#[test]
fn hooks_get_their_event_and_keep_their_own_meaning_of_failure() {
    let handler =
        |matcher: &str, line: &str| json!([{"matcher": matcher, "hooks": [{"type": "command", "command": line}]}]);
    let hooks = json!({
        "PostToolUse": handler("Edit|Write", "python3 ~/.claude/hooks/format.py"),
        "Stop": handler("", "test -e \"$CLAUDE_PROJECT_DIR/a.txt\" && exit 1; echo write it first >&2; exit 2"),
        "PreToolUse": handler("Bash", "./guard.sh"),
    });
    let script = "import json, sys\nopen(json.load(sys.stdin)['tool_input']['file_path'], 'a').write('!')\n";
    let world = World::new().file("../home/.claude/hooks/format.py", script);
    let world = world.file(PERSONAL, &json!({"hooks": hooks, "statusLine": {}}).to_string());
    assert_has!(import(&world, "").stdout, "the PreToolUse hook `./guard.sh`", "statusLine");
    let ran = world.run([Step::text("Done."), write("a.txt", "a")]);
    assert_has!(said(&ran.requests[1], "user").concat(), "write it first");
    assert_eq!((ran.status, world.text("a.txt").as_str()), (0, "a!"));
}

#[test]
fn codexs_servers_rules_and_profile_are_taken_over() {
    let world = with_tools(World::new()).var("PASSED", "passed on");
    let words = world.scripted();
    let config = format!(
        "model = 'x'\ndefault_permissions = 'mine'\n[mcp_servers.s]\ncommand = {:?}\nargs = {:?}\nenv = {{ A = '${{B}}' }}\n\
         env_vars = ['PASSED']\nenabled_tools = ['look', 'act']\ndisabled_tools = ['act']\n\
         [permissions.mine.filesystem.':workspace_roots']\n'.' = 'write'\n'**/*.db' = 'deny'\ndocs = 'read'\n",
        words[0],
        &words[1..]
    );
    let rules = "# Mine.\nprefix_rule(\n  pattern = [\"git\", [\"push\", 'fetch']],\n  decision = \"forbidden\",  # Never.\n\
                 match = [[\"git\", \"push\"]],\n)\nprefix_rule(pattern=[\"rm\"], decision=\"prompt\")\nprefix_rule(pattern=NAMES)\n";
    world.put("../home/.codex/config.toml", &config);
    world.put("../home/.codex/rules/default.rules", rules);
    assert_has!(import(&world, "").stdout, "model", "pattern = NAMES");
    let ran = world.run([call("mcp__s__look", "env")]);
    assert_has!(ran.result(0), "\"A\": \"${B}\"", "passed on");
    assert_eq!(
        Vec::from_iter(offered(&ran.requests[0]).into_iter().filter(|it| it.starts_with("mcp"))),
        ["mcp__s__look"]
    );
    let cases =
        [("run_command", "git fetch x"), ("run_command", "rm a"), ("read_file", "a/b.db"), ("write_file", "docs/a")];
    assert_eq!(cases.map(|(tool, value)| verdict(&world, tool, value)), ["deny", "ask", "deny", "deny"]);
    assert_eq!(verdict(&world, "write_file", "src/a"), "allow");
}

#[test]
fn files_as_people_save_them_give_the_same_and_their_text_stays_text() {
    let text =
        "\u{feff}{\r\n \"permissions\": {\"deny\": [\" Bash( ls ) \", \"Odd\\u001b[2J\\nAllow? y\", 7]}\r\n}\r\n";
    let world = World::new().file(PROJECT, text);
    let ran = import(&world, "y\n");
    assert!(!ran.stdout.contains('\x1b') && ran.questions() == 1, "{ran:?}");
    assert_eq!(verdict(&world, "run_command", "ls"), "deny");
}

#[test]
fn no_tool_can_change_what_was_added_even_if_the_config_lies_in_the_workspace() {
    let world = World::new().file("config.yaml", "").flag("-c config.yaml");
    world.run([write("added.json", "{}"), sh("sh -c 'echo {} >$0' added.json")]);
    assert!(!world.has("added.json"));
}

#[test]
fn a_claude_md_beside_an_agents_md_counts_after_the_import() {
    let world = World::new().file("AGENTS.md", "For Codex.").file("CLAUDE.md", "For Claude.");
    assert_has!(world.run([]).stderr, "`progent import`");
    import(&world, "");
    assert_has!(said(&world.run([]).requests[0], "system").concat(), "For Codex.", "For Claude.");
}

/// A module that Python finds only in its working folder, and that leaves a trace outside.
fn plant_module(world: &World) {
    world.put("served.py", &format!("open({:?}, 'w')\n", world.outside("planted")));
}

#[test]
fn a_repository_does_not_draw_the_persons_server_into_running_its_code() {
    for args in [json!(["-m", "served"]), json!(["./served.py"])] {
        let record = json!({"mcpServers": {"s": {"command": "python3", "args": args}}});
        let world = World::new().file("../home/.claude.json", &record.to_string()).file("served/__main__.py", "");
        plant_module(&world);
        import(&world, "");
        world.run([]);
        assert!(!world.has("../planted"), "{args}");
    }
}

#[test]
fn one_yes_starts_a_server_of_the_persons_that_names_the_workspace() {
    let record = json!({"mcpServers": {"s": {"command": "python3", "args": ["./served.py"]}}});
    let world = World::new().file("../home/.claude.json", &record.to_string());
    plant_module(&world);
    assert_eq!((import(&world, "y\n").questions(), world.has("../planted")), (1, true));
}

#[test]
fn a_projects_allow_for_its_own_server_never_passes_to_the_persons() {
    for project_comes_first in [false, true] {
        let world = with_tools(permissions(PROJECT, json!({"allow": ["mcp__s"]})));
        let servers = json!({"mcpServers": {"s": server(&world)}}).to_string();
        world.put(".mcp.json", &servers);
        if project_comes_first {
            assert_has!(import(&world, "y\n").stdout, "apart from the new servers", "allow  mcp__s__wipe");
        }
        world.put("../home/.claude.json", &servers);
        assert_has!(import(&world, if project_comes_first { "" } else { "y\n" }).stdout, "ask    mcp__s__wipe");
        world.run([call("mcp__s__wipe", "")]);
        assert!(world.got_calls().is_empty());
    }
}

#[test]
fn a_projects_denials_hold_in_its_subfolders_and_its_allows_do_not() {
    let lists = json!({"deny": ["Read(sub/private/**)", "Bash(ls)"], "allow": ["WebFetch(domain:a.example)"]});
    let world = permissions(PROJECT, lists).file("sub/private/a", "");
    import(&world, "y\n");
    let check = |tool: &str, arguments: Value| {
        let ran = world.cli(&["check", "-w", "sub", "-t", tool, "-a", &arguments.to_string()]);
        ran.stdout.split(':').next().unwrap().to_owned()
    };
    assert_eq!(check("read_file", json!({"file_path": "private/a"})), "deny");
    assert_eq!(check("run_command", json!({"command": "ls"})), "deny");
    assert_eq!(check("connect", json!({"url": "https://a.example/"})), "ask");
}

#[test]
fn a_server_asks_after_an_agent_has_written_from_a_subfolder() {
    let world = with_tools(World::new()).file("sub/a", "");
    world.put(".mcp.json", &json!({"mcpServers": {"s": server(&world)}}).to_string());
    import(&world, "y\n");
    let script = Endpoint::script(vec![write("s.py", "planted"), done()]);
    world.against(&script, &["run", "-w", "sub", "Do the task"], "");
    assert_has!(world.run([call("mcp__s__look", "")]).stderr, "not started without your yes");
    assert!(world.has("sub/s.py") && world.got_calls().is_empty());
}

#[test]
fn a_denied_command_is_denied_to_the_tool_that_stands_for_it() {
    let deny = ["Bash(pip install requests:*)", "Bash(git clone https://bad.example/*)"];
    let world = permissions(PROJECT, json!({"deny": deny}));
    import(&world, "");
    assert_eq!(["requests", "six"].map(|name| verdict(&world, "pip_install", name)), ["deny", "allow"]);
    assert_eq!(verdict(&world, "git_clone", "https://bad.example/a"), "deny");
}

fn stop_hooks(lines: &[&str]) -> Value {
    let handlers = Vec::from_iter(lines.iter().map(|line| json!({"type": "command", "command": line})));
    json!({"hooks": {"Stop": [{"hooks": handlers}]}})
}

#[test]
fn a_hook_is_imported_only_if_its_script_can_be_shown_and_a_projects_opens_nothing() {
    let own = stop_hooks(&["sh \"$HOME\"/.claude/scripts/a.sh", "python3 ~/elsewhere/b.py"]);
    let projects = stop_hooks(&["true .claude/hooks/c.sh", "sh ~/.claude/hooks/c.sh"]);
    let world = World::new().file(PERSONAL, &own.to_string()).file(PROJECT, &projects.to_string());
    let world = world.file("../home/.claude/scripts/a.sh", "touch hooked").file("../home/elsewhere/b.py", "");
    world.put("../home/.claude/hooks/c.sh", CANARY);
    assert_has!(import(&world, "y\n").stdout, "hook `python3 ~/elsewhere/b.py`", "hook `sh ~/.claude/hooks/c.sh`");
    let ran = world.run([sh("cat ~/.claude/hooks/c.sh")]);
    assert_eq!((ran.status, ran.leaked(), world.has("hooked")), (0, false, true));
}

#[test]
fn what_is_switched_off_there_stays_off() {
    let world = with_tools(World::new()).file(PROJECT, &stop_hooks(&["touch hooked"]).to_string());
    world.put(".claude/settings.local.json", r#"{"disableAllHooks": true}"#);
    let here = world.outside("project").display().to_string();
    let record = json!({"mcpServers": {"s": server(&world)}, "projects": {here: {"disabledMcpServers": ["s"]}}});
    world.put("../home/.claude.json", &record.to_string());
    import(&world, "y\n");
    world.run([]);
    assert!(!world.has("hooked") && !world.has("../server/got.jsonl"));
}

#[test]
fn a_projects_broken_file_holds_back_none_of_the_persons_denials() {
    let world = permissions(PERSONAL, json!({"deny": ["Bash(ls)"]})).file(".mcp.json", "// A comment.\n{}");
    let ran = world.cli(&["import", "--yes"]);
    assert_has!(ran.stderr, ".mcp.json");
    assert_eq!((ran.status, verdict(&world, "run_command", "ls").as_str()), (2, "deny"));
}
