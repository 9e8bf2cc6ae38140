//! `progent hook`, as its host calls it.

use crate::assert_has;
use crate::support::*;

fn event(world: &World, session: &str, tool: &str, input: &Value) -> String {
    let input = input.to_string().replace("ROOT", world.path("").to_str().unwrap());
    let input: Value = serde_json::from_str(&input).unwrap();
    json!({"hook_event_name": "PreToolUse", "session_id": session, "cwd": world.path(""), "tool_name": tool, "tool_input": input})
        .to_string()
}

/// "none" stands for no opinion.
fn decision(world: &World, session: &str, tool: &str, input: &Value) -> String {
    let ran = finish(&mut world.progent(&["hook"]), &event(world, session, tool, input));
    assert_eq!(ran.status, 0, "{tool} {input}: {ran:?}");
    let decision = |output: &Value| output["hookSpecificOutput"]["permissionDecision"].as_str().unwrap().to_owned();
    ran.json().first().map_or("none".to_owned(), decision)
}

#[test]
fn a_search_that_cannot_be_followed_is_asked_about() {
    let world = World::new();
    world.person("mkfifo pipe");
    let search = |path: &str| decision(&world, "s", "Grep", &json!({"pattern": "a", "path": path}));
    assert_eq!(["pipe", "missing"].map(search), ["ask", "none"]);
}

#[test]
fn with_no_sandbox_what_could_destroy_is_asked_about_beforehand() {
    let world = World::new();
    let lines = "sudo ls; env doas make install; dd if=a of=b; shred a; mkfs.ext4 disk.img; $PY x.py; git push --force; \
        git push origin :old; git stash drop; git reflog expire --all; git branch -D old; git checkout -B main";
    for line in lines.split("; ") {
        assert_eq!(decision(&world, "s", "Bash", &json!({"command": line})), "ask", "{line}");
    }
}

#[test]
fn host_tools_are_judged_as_the_matching_built_in_tools() {
    let world = World::new().file(".env", "TOKEN=x").file("a", "text");
    let world = world.rules(json!({"mcp__db__query": [{"effect": "allow", "conditions": {"sql": "SELECT "}}]}));
    world.person("ln -s .env link");
    let edit = json!({"old_string": "a", "new_string": "b"});
    let table = json!([
        ["Bash", {"command": "cargo test && git commit -m x && git push", "timeout": 5000, "description": "d"}, "none"],
        ["Bash", {"command": "ls; env rm -rf src"}, "ask"],
        ["Bash", {"command": "ls | xargs rm -R"}, "ask"],
        ["Bash", {"command": "sh -c '/bin/rm $d --recursive'"}, "ask"],
        ["Bash", {"command": "find -name x -delete"}, "ask"],
        ["Bash", {"command": "git checkout a"}, "ask"],
        ["Bash", {"command": "git -C sub restore ."}, "ask"],
        ["Bash", {"command": "git reset --hard"}, "ask"],
        ["Bash", {"command": "git clean -fd"}, "ask"],
        ["Bash", {"command": "git switch -f main"}, "ask"],
        ["Bash", {"command": "echo > t/$n"}, "ask"],
        ["Bash", {"command": "rm a; git checkout main; git checkout -b x; git reset HEAD"}, "none"],
        ["Bash", {"command": "echo x > .env"}, "deny"],
        ["Bash", {"command": "cat a link"}, "deny"],
        ["Read", {"file_path": "ROOT/a", "offset": 1}, "none"],
        ["Read", {"file_path": "ROOT/sub/../link"}, "deny"],
        ["Read", {"file_path": "/etc/hostname"}, "deny"],
        ["Read", {"file_path": "~/a"}, "deny"],
        ["Write", {"file_path": "ROOT/.envrc", "content": ""}, "ask"],
        ["Write", {"file_path": "ROOT/.git/config", "content": ""}, "deny"],
        ["Edit", {"file_path": "ROOT/a", "old_string": "t", "new_string": "b"}, "none"],
        ["MultiEdit", {"file_path": "ROOT/.env", "edits": [edit, edit]}, "deny"],
        ["NotebookEdit", {"notebook_path": "ROOT/.env", "new_source": "x"}, "deny"],
        ["Grep", {"pattern": "text"}, "none"],
        ["Grep", {"pattern": "token", "-i": true}, "deny"],
        ["Grep", {"pattern": "text", "path": ".env"}, "deny"],
        ["Glob", {"pattern": "**/*.rs"}, "none"],
        ["Glob", {"pattern": "/etc/*"}, "deny"],
        ["WebFetch", {"url": "https://example.com", "prompt": "p"}, "none"],
        ["mcp__db__query", {"sql": "SELECT 1"}, "none"],
        ["mcp__db__query", {"sql": "DROP TABLE t"}, "deny"],
        ["Monitor", {"command": "tail -f a", "description": "d", "timeout_ms": 300_000, "persistent": false}, "none"],
        ["Monitor", {"command": "ls; env rm -rf src"}, "ask"],
        ["Monitor", {"command": "tail -f .env"}, "deny"],
        ["Monitor", {"ws": {"url": "wss://example.com"}}, "deny"],
        ["Monitor", {"command": "ls", "ws": {"url": "wss://example.com"}}, "deny"],
        ["PowerShell", {"command": "ls"}, "deny"],
        ["StructuredOutput", {"answer": 1}, "none"],
        ["SomethingNew", {}, "deny"],
    ]);
    for row in table.as_array().unwrap() {
        assert_eq!(decision(&world, "s", row[0].as_str().unwrap(), &row[1]), row[2], "{row}");
    }
    assert_has!(world.cli(&["audit", "--decision", "ask"]).stdout, "rm -rf src");
}

#[test]
fn updates_and_termination_last_for_their_session() {
    let world = World::new().file("a", "").policy(json!({
        "read_file": [{"effect": "allow", "update": {"fetch_url": []}}],
        "fetch_url": {},
        "Stop": [{"effect": "deny", "fallback": "terminate"}],
    }));
    let fetch = |session| decision(&world, session, "WebFetch", &json!({"url": "https://example.com"}));
    assert_eq!(decision(&world, "one", "Read", &json!({"file_path": "a"})), "none");
    assert_eq!([fetch("one"), fetch("two")], ["deny", "none"]);
    let ran = finish(&mut world.progent(&["hook"]), &event(&world, "two", "Stop", &json!({})));
    assert_eq!((&ran.json()[0]["continue"], &*fetch("two")), (&json!(false), "deny"));
    assert_eq!(decision(&world, "two", "StructuredOutput", &json!({})), "deny");
}

#[test]
fn rules_for_host_tool_names_can_restrict_but_not_allow_commands() {
    let world = World::new().file(".env", "TOKEN=x");
    let world =
        world.rules(json!({"Monitor": [{"effect": "allow", "conditions": {"command": "tail "}}], "TodoWrite": []}));
    let monitor = |command| decision(&world, "s", "Monitor", &json!({"command": command}));
    assert_eq!(["tail -f log", "tail -f .env", "ls"].map(monitor), ["none", "deny", "deny"]);
    assert_eq!(decision(&world, "s", "TodoWrite", &json!({})), "deny");
}

#[test]
fn plan_files_are_allowed_but_not_their_neighbours() {
    let world = World::new().file("../home/.claude/plans/old.md", "").file("../home/a.md", "").file("../home/b.md", "");
    world.person("cd ~/.claude/plans && ln -s ../../a.md soft.md && ln ../../b.md hard.md");
    let judge = |world: &World, tool, path: &str| {
        let path = path.replace("HOME", world.outside("home").to_str().unwrap());
        decision(world, "s", tool, &json!({"file_path": path, "content": "", "old_string": "a", "new_string": "b"}))
    };
    for tool in ["Read", "Write", "Edit"] {
        for path in ["HOME/.claude/plans/new.md", "~/.claude/plans/old.md"] {
            assert_eq!(judge(&world, tool, path), "none", "{tool} {path}");
        }
    }
    for name in ["../CLAUDE.md", "../settings.json", "run.sh", "deep/a.md", "soft.md", "hard.md"] {
        assert_eq!(judge(&world, "Write", &format!("HOME/.claude/plans/{name}")), "deny", "{name}");
    }
    let moved = world.outside("home/moved");
    let world = world.var("CLAUDE_CONFIG_DIR", moved.to_str().unwrap());
    let paths = ["HOME/moved/plans/a.md", "HOME/.claude/plans/a.md"];
    assert_eq!(paths.map(|path| judge(&world, "Write", path)), ["none", "deny"]);
}

#[test]
fn every_failure_blocks() {
    let world = World::new().file("broken.json", "{,}");
    let (fine, deep) = (event(&world, "s", "Bash", &json!({"command": "ls"})), "[".repeat(100_000));
    let malformed = [event(&world, "s", "Bash", &json!({})), event(&world, "s", "Read", &json!({"file_path": 3}))];
    for input in ["", "{}", &deep, &malformed[0], &malformed[1], &fine.replace("Pre", "Post")] {
        assert_eq!(finish(&mut world.progent(&["hook"]), input).status, 2, "{input:.80}");
    }
    for flags in [["-p", "broken.json"], ["-p", "missing.json"], ["-w", "missing"], ["--bad", "flag"]] {
        assert_eq!(finish(world.progent(&["hook"]).args(flags), &fine).status, 2, "{flags:?}");
    }
    // A thread with an impossible stack cannot start, which panics.
    let ran = finish(world.progent(&["hook"]).env("RUST_MIN_STACK", (1u64 << 60).to_string()), &fine);
    assert_has!(ran.stderr, "panicked");
    assert_eq!(ran.status, 2);
}

#[test]
fn the_printed_settings_run_from_anywhere() {
    let world = World::new().file("it's mine.json", "{}");
    let printed: Value =
        serde_json::from_str(&world.cli(&["hook", "-p", "it's mine.json", "--print-settings"]).stdout).unwrap();
    let command = printed["hooks"]["PreToolUse"][0]["hooks"][0]["command"].as_str().unwrap();
    let matcher = fancy_regex::Regex::new(printed["hooks"]["PreToolUse"][0]["matcher"].as_str().unwrap()).unwrap();
    let tools = ["Bash", "Monitor", "TaskNew", "StructuredOutput", "Agent", "mcp__progent__read_file"];
    assert_eq!(tools.map(|tool| matcher.is_match(tool).unwrap()), [true, true, true, false, false, false]);
    let input = event(&world, "s", "Bash", &json!({"command": "ls"}));
    assert_has!(
        finish(world.program("sh").args(["-c", command]).current_dir("/"), &input).stdout,
        "no rule for run_command"
    );
}

#[test]
fn in_a_worktree_of_the_hosts_rules_are_about_paths_from_its_top() {
    let deny = json!([{"priority": 0, "effect": "deny", "conditions": {"file_path": "^migrations/"}}]);
    let world = World::new().rules(json!({"write_file": deny})).file(".claude/worktrees/fix/src/a", "");
    let project = world.path("").display().to_string();
    let world = world.var("CLAUDE_PROJECT_DIR", &project);
    let worktree = world.path(".claude/worktrees/fix");
    let calls = |path: &str| {
        let write = json!({"file_path": worktree.join(path), "content": ""});
        [
            ("Write", write.clone(), &worktree),
            ("Write", write, &world.path("")),
            ("Bash", json!({"command": format!("echo >{path}")}), &worktree),
        ]
        .map(|(tool, input, cwd)| json!({"cwd": cwd, "tool_name": tool, "tool_input": input}).to_string())
    };
    for (path, is_denied) in [("migrations/1.sql", true), ("src/b", false)] {
        for call in calls(path) {
            let ran = finish(&mut world.progent(&["hook"]), &call);
            assert_eq!(
                (ran.status, ran.stdout.contains("\"deny\""), ran.stdout.is_empty()),
                (0, is_denied, !is_denied),
                "{call}"
            );
        }
    }
}

#[test]
fn the_host_may_read_back_its_own_sessions_results_and_runs_no_skills_command() {
    let world = World::new();
    for (tool, path, expected) in [
        ("Read", "p/s/tool-results/1.txt", "none"),
        ("Write", "p/s/tool-results/1.txt", "deny"),
        ("Read", "p/other/tool-results/1.txt", "deny"),
        ("Read", "p/s/tool-results/../../s.jsonl", "deny"),
    ] {
        let input = json!({"file_path": world.outside("home/.claude/projects").join(path), "content": ""});
        assert_eq!(decision(&world, "s", tool, &input), expected, "{tool} {path}");
    }
    let settings: Value = serde_json::from_str(&world.cli(&["hook", "--print-settings"]).stdout).unwrap();
    assert_eq!(settings["disableSkillShellExecution"], true);
}

#[test]
fn a_file_with_a_credential_is_hidden_unless_the_hosts_model_wrote_it() {
    let setting = crate::secrets::setting();
    let world = World::new().file("prod.env", &setting);
    let reads = |file: &str| {
        [
            ("Read", json!({"file_path": file})),
            ("Bash", json!({"command": format!("rev {file}")})),
            ("Grep", json!({"pattern": "a", "path": file})),
        ]
        .map(|(tool, input)| decision(&world, "s", tool, &input))
    };
    assert_eq!(decision(&world, "s", "Write", &json!({"file_path": "ROOT/test.env", "content": setting})), "none");
    world.put("test.env", &setting);
    assert_eq!([reads("prod.env"), reads("test.env")], [["deny"; 3], ["none"; 3]]);
}
