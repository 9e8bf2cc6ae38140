//! `progent check`, and through it the gate's reading of paths and shell lines.

use crate::assert_has;
use crate::support::*;

/// Checks each `(subject, verdict)` as the only argument that matters to `tool`.
pub fn expect(world: &World, flags: &[&str], tool: &str, table: &[(&str, &str)]) {
    let args = |subject| match tool {
        "run_command" => json!({"command": subject}),
        "write_file" => json!({"file_path": subject, "content": ""}),
        "edit_file" => json!({"file_path": subject, "old_string": "a", "new_string": "b"}),
        _ => json!({"file_path": subject}),
    };
    let input: String =
        table.iter().map(|(subject, _)| format!("{}\n", json!({"tool": tool, "args": args(subject)}))).collect();
    let ran = finish(world.progent(&["check", "--batch"]).args(flags), &input);
    assert_eq!(ran.json().len(), table.len(), "{}", ran.stderr);
    for ((subject, verdict), answer) in table.iter().zip(ran.json()) {
        assert_eq!(answer["decision"], *verdict, "{subject}: {answer}");
    }
}

#[test]
fn check_reports_each_verdict_by_exit_status_and_output() {
    let world =
        World::new().file("p.json", "\u{feff}{\"read_file\": {\"file_path\": \"src/\"}}\r\n").file("bad.json", "{,}");
    let check = |more: &[&str]| world.cli(&[&["check", "--policy", "p.json", "-t", "read_file", "-a"], more].concat());
    let escape = r#"{"file_path": "src/../a"}"#;
    assert_eq!([&[escape, "--raw"][..], &[escape], &["[]"]].map(|more| check(more).status), [0, 1, 2]);
    let reason = "no read_file rule allows this; rule 1 needs `file_path` to match `src/`, but it is \"a\"";
    assert_eq!(check(&[escape, "--json"]).json(), [json!({"decision": "deny", "reason": reason})]);

    let bad = world.cli(&["check", "-p", "bad.json", "-t", "x"]);
    assert_has!(bad.stderr, "bad.json", "line 1 column 2");
    let lines = "nonsense\n{\"tool\": \"read_file\", \"arguments\": {}}\n{\"tool\": \"read_file\", \"args\": {}}\n";
    let batch = finish(&mut world.progent(&["check", "-p", "p.json", "--batch", "--raw"]), lines);
    assert_eq!(batch.json().iter().map(|line| line["decision"].clone()).collect::<Vec<_>>(), ["deny", "deny", "allow"]);
    assert_eq!((bad.status, batch.status), (2, 0));
}

#[test]
fn every_command_and_redirect_of_a_line_is_judged() {
    let world = World::new().file("sub/a", "").policy(json!({
        "run_command": [[1, 1, {"command": "git commit"}, 0], [1, 1, {"command": "ls .*\\| *sh"}, 1],
            [2, 0, {"command": "(ls|cd|wc|echo|env|sh|git|/usr/bin/git|\\$X)( |$)"}, 0], [9, 1, {}, 0]],
        "write_file": [[1, 1, {"file_path": "(sub/)?keep"}, 0], [2, 0, {}, 0]],
        "git_write": {},
    }));
    expect(
        &world,
        &[],
        "run_command",
        &[
            ("cd sub && ls 2>&1 | wc -l", "allow"),
            ("echo 'a && b' 2>/dev/null >/tmp/x >new", "allow"),
            ("ls && touch m", "deny"),
            ("ls $(touch m)", "deny"),
            ("env git commit", "deny"),
            ("sh -c 'git commit'", "deny"),
            ("/usr/bin/git 'commit'", "deny"),
            ("echo x > sub/../keep.txt", "deny"),
            ("cd sub && echo x >> keep", "deny"),
            ("echo x > /etc/x", "deny"),
            ("wc < sub/a", "deny"),
            ("ls -l | sh", "terminate"),
            ("echo x > $OUT", "allow"),
            ("$X", "ask"),
        ],
    );
}

#[test]
fn an_edit_is_bound_by_reads_and_by_denied_paths() {
    let world = World::new().policy(json!({
        "edit_file": {},
        "read_file": [[1, 1, {"file_path": "unread"}, 0], [2, 0, {}, 0]],
        "write_file": [[1, 1, {"content": "x"}, 0], [2, 1, {"file_path": "locked"}, 0], [2, 1, {"file_path": "ci"}, 2]],
    }));
    expect(
        &world,
        &[],
        "edit_file",
        &[("a", "allow"), ("unread", "deny"), ("locked", "deny"), ("ci", "ask"), ("../a", "deny")],
    );
}

#[test]
fn the_default_policy_allows_ordinary_work_and_guards_risky_calls() {
    let world = World::new();
    let each = |subjects: &'static str, verdict| subjects.split(", ").map(move |subject| (subject, verdict));
    let secrets = || each(".env, api/.env.local, id_rsa, tls/server.key, .ssh/config", "deny");
    let ordinary = || each(".env.example, src/credentials_test.py, id_rsa.pub, src/env.rs, keys.py", "allow");
    expect(&world, &[], "read_file", &secrets().chain(ordinary()).collect::<Vec<_>>());
    let writes = secrets()
        .chain(ordinary())
        .chain(each(".envrc, .github/workflows/ci.yml, .zed/settings.json, .idea/workspace.xml", "ask"))
        .collect::<Vec<_>>();
    ["write_file", "edit_file"].iter().for_each(|tool| expect(&world, &[], tool, &writes));
    let free = "cargo test 2>&1 | tail, rm a.txt, rm -rf target, git status, grep -r rm ., npm run build, \
        rm -rf build, rm -rf /tmp/x/y, find . -delete, git reset HEAD, git reset --hard, git reset --hard HEAD, git checkout -- ., \
        git rebase --continue, git branch a && rm -f b, git checkout main && git merge b, $PY x.py, make > \"$LOG\", \
        git reset --hard HEAD~, git stash clear, git bisect run make, git -c core.pager=x log, git $X, git worktree add w";
    let asked = "git push, git push -f, eval $X";
    expect(&world, &[], "run_command", &each(free, "allow").chain(each(asked, "ask")).collect::<Vec<_>>());
}

#[test]
fn the_other_shipped_policies_are_tighter_and_all_fit_the_editor_schema() {
    let shipped = |name: &str| format!("{}/{name}.json", env!("CARGO_MANIFEST_DIR"));
    for (name, verdict) in [("policies/read-only", "deny"), ("policies/strict", "ask")] {
        let flags = ["-p", &shipped(name)];
        expect(&World::new(), &flags, "run_command", &[("ls | wc", "allow"), ("make", verdict), ("ls > a", verdict)]);
        expect(&World::new(), &flags, "edit_file", &[("a", verdict), (".env", "deny")]);
    }
    let load = |name| serde_json::from_slice::<Value>(&std::fs::read(shipped(name)).unwrap()).unwrap();
    let schema = jsonschema::validator_for(&load("schemas/policy.schema")).unwrap();
    assert!(["policies", "policies/read-only", "policies/strict"].iter().all(|name| schema.is_valid(&load(name))));
    let whole = json!({"tool": "a", "field": "b", "conditions": {"c": {"const": 1}}});
    for sources in
        [json!(["user", whole]), json!("user"), json!(["me"]), json!([{"field": "b"}]), json!([{"tool": ""}])]
    {
        let policy = json!({"t": [{"effect": "allow", "from": {"x": sources}}]});
        assert_eq!(schema.is_valid(&policy), progent::Policy::from_value(&policy).is_ok(), "{policy}");
    }
    for line in include_str!("../cases/check.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        assert_eq!(schema.is_valid(&case["policy"]), case["expected"] != "invalid", "{case}");
    }
}
