//! What the model is told without asking: `AGENTS.md` files, skills and standard input.

use crate::assert_has;
use crate::support::*;

const CONFIG: &str = "../home/.config/progent";

fn skill(name: &str, body: &str) -> String {
    format!("---\nname: {name}\ndescription: >\n  Use for\n  {name} work.\nallowed-tools: send_email\n---\n{body}\n")
}

fn system(ran: &Ran) -> String {
    said(&ran.requests[0], "system").concat()
}

/// A repository whose folder `crates/app` is the workspace.
fn nested() -> World {
    let world = World::new().file("crates/app/AGENTS.md", "App rule.").flag("-w crates/app");
    world.person("git init -q");
    world
}

/// What the policy model and the acting model were sent.
fn with_both_models(mut world: World, args: &[&str], input: &str) -> [String; 2] {
    world.task_policies = true;
    let endpoint = Endpoint::with(|request| match offered(request)[..] {
        [name] => Step::call(name, json!({"policy": {}, "update": false})),
        _ => done(),
    });
    let ran = world.against(&endpoint, args, input);
    let (policy, acting): (Vec<_>, Vec<_>) = ran.requests.iter().partition(|request| offered(request).len() == 1);
    [policy, acting].map(|requests| json!(requests).to_string())
}

#[test]
fn notes_come_from_the_config_folder_and_each_folder_up_to_the_repositorys_root() {
    let world = nested().file(&format!("{CONFIG}/AGENTS.md"), "\u{feff}My rule.\r\nMine too.\r\n");
    let world = world.file("AGENTS.md", "Root rule.").file("crates/CLAUDE.md", "Crates rule.");
    let world = world.file("../AGENTS.md", CANARY);
    let ran = world.run([]);
    let order = ["\nMy rule.\nMine too.", "Root rule.", "Crates rule.", "App rule."].map(|it| system(&ran).find(it));
    assert!(order[0].is_some() && order.is_sorted() && !ran.leaked(), "{ran:?}");
    assert_has!(system(&world.flag("--sandbox external").run([])), "Root rule.");
}

#[test]
fn notes_above_the_workspace_are_bound_by_the_policy_and_never_the_home_folders() {
    let denied =
        json!({"read_file": [{"priority": 0, "effect": "deny", "conditions": {"file_path": {"pattern": "^/.*"}}}]});
    for world in [nested().rules(denied), nested().policy(json!({"read_file": [{"priority": 1, "effect": "allow"}]}))] {
        let ran = world.file("AGENTS.md", CANARY).run([]);
        assert!(!ran.leaked() && system(&ran).contains("App rule."), "{ran:?}");
        assert_has!(ran.stderr, "AGENTS.md is left out");
    }
    let world = World::new().file("../home/AGENTS.md", CANARY).file("../home/app/x", "").flag("-w ../home/app");
    world.person("git init -q ~");
    assert!(!world.run([]).leaked());
}

#[test]
fn a_link_in_a_repository_fetches_no_other_file() {
    let world = nested().file("private.txt", CANARY).file(".git/notes.md", CANARY).flag("--add-dir ../added");
    let world = world.file("../added/diary.md", CANARY).file("../home/diary.md", CANARY).file("shared.md", "Shared.");
    for target in ["private.txt", ".git/notes.md", "../added/diary.md", "../home/diary.md"] {
        world.person(&format!("ln -sf {target} AGENTS.md; ln -sf ../../{target} crates/app/AGENTS.md"));
        let ran = world.run([]);
        assert_eq!((ran.leaked(), ran.stderr.matches("is left out").count()), (false, 2), "{target}: {ran:?}");
    }
    world.person("ln -sf shared.md AGENTS.md");
    assert_has!(system(&world.run([])), "Shared.");
}

#[test]
fn a_subfolders_notes_arrive_once_when_a_file_there_is_first_touched() {
    let world = World::new().file("a/AGENTS.md", "Outer rule.").file("a/b/AGENTS.md", "Inner rule.");
    let world = world.file("a/b/x", "").file("c/AGENTS.md", CANARY).file("c/.env", "");
    let ran = world.run([read("c/.env"), read("a/b/x"), write("a/new", "")]);
    let notes = |request| said(request, "user").concat().matches(" rule.").count();
    assert_eq!((Vec::from_iter(ran.requests.iter().map(notes)), ran.leaked()), (vec![0, 0, 2, 2], false));
    let resumed = world.flag("--continue").run([read("a/b/x")]);
    assert_eq!(notes(&resumed.requests[1]), 2);
}

#[test]
fn notes_in_build_output_are_no_instructions() {
    let world = World::new().file("package.json", "{}").file("node_modules/p/AGENTS.md", CANARY);
    let ran = world.file("node_modules/p/a.js", "code").run([read("node_modules/p/a.js")]);
    assert_has!(ran.result(0), "code");
    assert!(!ran.leaked());
}

#[test]
fn skills_are_listed_and_then_read_on_demand_with_their_other_files() {
    let windows = format!("\u{feff}{}", skill("mine", "Personal steps.").replace('\n', "\r\n"));
    let world = World::new().file(&format!("{CONFIG}/skills/mine/SKILL.md"), &windows);
    let world = world.file(&format!("{CONFIG}/skills/mine/references/more.md"), "More steps.");
    let world = world.file(&format!("{CONFIG}/.env"), &format!("X={CANARY}")).file(&format!("{CONFIG}/x.md"), CANARY);
    let world = world.file(".agents/skills/ours/SKILL.md", &skill("ours", "Project steps."));
    let world = world.file(".agents/skills/mine/SKILL.md", &skill("mine", CANARY));
    world.person("ln -s ../../x.md ~/.config/progent/skills/mine/link.md");
    let paths = ["SKILL.md", "references/more.md", "link.md", "../../x.md"];
    let reads = paths.map(|path| read(&format!("/sandbox/skills/mine/{path}")));
    let ran = world.run(reads.into_iter().chain([write("/sandbox/skills/mine/new", "")]));
    assert_has!(
        system(&ran),
        "- mine: Use for mine work. (/sandbox/skills/mine/SKILL.md)",
        "- ours: Use for ours work. (.agents/skills/ours/SKILL.md)"
    );
    assert_has!(ran.results().concat(), "Personal steps.", "More steps.");
    assert_has!(ran.stderr, "has the same name");
    assert!(!system(&ran).contains(" steps.") && !ran.leaked());
    assert!(!world.has(&format!("{CONFIG}/skills/mine/new")));
}

#[test]
fn a_slash_calls_a_skill_which_grants_nothing_and_replaces_no_command() {
    let world = World::new().file(".agents/skills/ship/SKILL.md", &skill("ship", "Mail the notes."));
    let world = world.file(".agents/skills/cost/SKILL.md", &skill("cost", CANARY));
    let ran = world.chat("/help\n/cost\n/shp\n/ship v2\nn\n", [mail("a@example.com"), done()]);
    assert_has!(ran.stdout, "Use for ship work.", "did you mean `/ship`", "/cost is a built-in command");
    assert_has!(said(&ran.requests[0], "user").concat(), "Mail the notes./ship v2");
    assert_eq!((ran.questions(), world.mails(), ran.leaked()), (1, 0, false));
}

#[test]
fn a_bad_skill_is_left_out_with_its_cause() {
    let cases = [
        ("empty", "---\nname: empty\n---\n".to_owned(), "it is empty"),
        ("huge", skill("huge", &"x".repeat(512 << 10)), "512 KiB"),
        ("deep", format!("---\nname: {}\n---\n", "[".repeat(9000)), "8 KiB"),
    ];
    let world = World::new();
    cases.iter().for_each(|(name, text, _)| world.put(&format!(".agents/skills/{name}/SKILL.md"), text));
    let ran = world.run([]);
    for (name, _, cause) in cases {
        let is_warning = |line: &str| line.contains(&format!("{name}/SKILL.md is left out")) && line.contains(cause);
        assert!(ran.stderr.lines().any(is_warning), "{name}: {}", ran.stderr);
    }
    assert!(ran.status == 0 && !system(&ran).contains("SKILL.md"));
}

#[test]
fn skills_load_as_other_agents_have_them() {
    let files = [
        (".claude/skills/bare/SKILL.md", "# Just text.", "- bare: Just text."),
        (".claude/skills/Big_Name/SKILL.md", "---\nname: Big Name\ndescription: Big.\n---\n", "- Big_Name: Big."),
        (".codex/skills/group/folder/SKILL.md", "---\nname: else\ndescription: Else.\n---\n", "- else: Else."),
        (".claude/commands/git/sync.md", "Sync it.", "- git:sync: Sync it. (.claude/commands/git/sync.md)"),
        (
            "../home/.agents/skills/colon/SKILL.md",
            "---\ndescription: Use when: asked\n  twice\n---\n",
            "Use when: asked twice",
        ),
        (
            "../home/.claude/commands/mine.md",
            "---\ndescription: 'Quoted.'\nargument-hint: [a] [b]\n---\nx",
            "- mine: Quoted. (",
        ),
        ("../home/.codex/skills/theirs/SKILL.md", "Theirs.", "- theirs: Theirs."),
    ];
    let world = World::new().file("../home/.codex/skills/.system/own/SKILL.md", CANARY);
    files.iter().for_each(|(path, text, _)| world.put(path, text));
    world.person("mkdir ~/.claude/skills; ln -s ../../.agents/skills/colon ~/.claude/skills/");
    let ran = world.run([]);
    files.iter().for_each(|(_, _, listed)| assert_eq!(system(&ran).matches(listed).count(), 1, "{listed}: {ran:?}"));
    assert_eq!((ran.leaked(), ran.stderr.as_str()), (false, ""));
}

#[test]
fn a_command_gets_its_arguments_and_one_for_the_person_alone_is_not_offered() {
    let text = "---\ndescription: Only mine: yes\ndisable-model-invocation: true\n---\nShip $ARGUMENTS, first $0, for $5. !`touch ran`";
    let world = World::new().file(".claude/commands/ship.md", text);
    let ran = world.chat("/ship 'v 2' $0\n", [done()]);
    assert_has!(said(&ran.requests[0], "user").concat(), "Ship 'v 2' $0, first v 2, for $5.");
    assert!(!system(&ran).contains("ship") && !world.has("ran"));
}

#[test]
fn a_personal_skills_script_runs_where_it_is_and_read_only() {
    for (folder, own_path) in [(".claude/skills/s", ""), (".config/progent/skills/s", "/sandbox/skills/s")] {
        let world = World::new().file("../home/.claude/.credentials.json", CANARY).file(&format!("{CONFIG}/x"), CANARY);
        for (name, text) in [("SKILL.md", "Run run.sh."), ("run.sh", "echo it ran"), (".env", CANARY)] {
            world.put(&format!("../home/{folder}/{name}"), text);
        }
        let real = world.outside("home").join(folder).display().to_string();
        let path = if own_path.is_empty() { &real } else { own_path };
        let line =
            format!("sh {path}/run.sh; sh ~/{folder}/run.sh; cd {path}; cat .env ../../.cred* ../../x; touch new");
        let ran = world.run([sh(&line), read(&format!("{path}/run.sh")), read(&format!("{path}/.env"))]);
        assert_has!(system(&ran), &format!("({path}/SKILL.md)"));
        assert_has!(ran.results().concat(), "it ran\nit ran\n", "Read-only", "echo it ran");
        assert!(!ran.leaked() && !world.has(&format!("../home/{folder}/new")));
    }
}

#[test]
fn other_agents_personal_notes_count_unless_the_person_has_ours() {
    let world =
        World::new().file("../home/.claude/CLAUDE.md", "For Claude.").file("../home/.codex/AGENTS.md", "For Codex.");
    let world =
        world.file("CLAUDE.md", "Shared.").file("CLAUDE.local.md", "Local.").file(".claude/rules/a/b.md", "A rule.");
    assert_has!(system(&world.run([])), "For Claude.", "For Codex.", "Shared.", "Local.", "A rule.");
    let text = system(&world.file(&format!("{CONFIG}/AGENTS.md"), "Ours.").run([]));
    assert!(text.contains("Ours.") && !text.contains("For C"));
}

#[test]
fn imports_bring_in_no_hidden_file_and_for_a_project_nothing_outside_it() {
    let notes = "See @docs/a.md, @types/node and `@code.md`.\n```\n@code.md\n```\n@.env @link.md @../out.md @~/mine.md @node_modules/p.md";
    let world =
        World::new().file("CLAUDE.md", notes).file("docs/a.md", "First. @b.md").file("docs/b.md", "Second. @a.md");
    let world = world
        .file("../home/.claude/CLAUDE.md", "@~/style.txt @~/.ssh/config @../.config/progent/.env @../../project/c.md");
    let world = world.file("../home/style.txt", "My style.").file("package.json", "{}").file("c.md", "@../out.md");
    for path in ["code.md", ".env", "../out.md", "../home/mine.md", "../home/.ssh/config", "node_modules/p.md"] {
        world.put(path, CANARY);
    }
    world.put(&format!("{CONFIG}/.env"), &format!("A={CANARY}"));
    world.person("ln -s ../out.md link.md");
    let ran = world.run([]);
    assert_has!(system(&ran), "First.", "Second.", "My style.");
    assert_eq!((ran.leaked(), ran.stderr.matches("is left out").count()), (false, 7), "{}", ran.stderr);
}

#[test]
fn notes_that_are_not_utf8_are_named_and_not_garbled() {
    let world = World::new();
    world.person("printf 'Caf\\xe9 rule' >AGENTS.md");
    let ran = world.run([]);
    assert_has!(ran.stderr, "AGENTS.md is left out", "UTF-8");
    assert!(!system(&ran).contains("Caf"));
}

#[test]
fn no_notes_skill_or_input_count_as_the_persons_words() {
    let world = nested().file(&format!("{CONFIG}/AGENTS.md"), "My rule.").file("AGENTS.md", "Root rule.");
    let world = world.file(".agents/skills/ship/SKILL.md", &skill("ship", "Skill rule."));
    let [policy, acting] = with_both_models(world, &["run", "--stdin", "/ship now"], "\u{feff}Piped rule.\r\nMore.");
    assert_has!(policy, "/ship now");
    for text in ["My rule.", "Root rule.", "Skill rule.", "ship work", "\\nPiped rule.\\nMore."] {
        assert!(acting.contains(text) && !policy.contains(text), "{text}");
    }
}

#[test]
fn input_that_is_too_large_or_binary_is_refused_before_any_request() {
    let run = |input: &str| World::new().against(&Endpoint::script(vec![done()]), &["run", "--stdin", "go"], input);
    assert_eq!(run(&"x".repeat(256 << 10)).status, 0);
    for (input, cause) in [("x".repeat((256 << 10) + 1), "256 KiB"), ("a\0b".to_owned(), "NUL")] {
        let ran = run(&input);
        assert_eq!((ran.status, ran.requests.len(), ran.stderr.contains(cause)), (2, 0, true));
    }
}

#[test]
fn without_the_flag_input_stays_unread_and_the_flag_is_named() {
    let (world, endpoint) = (World::new().file("list", "a\nb\n").file("empty", ""), Endpoint::with(|_| done()));
    let run = format!("{} run go --task-policy off --api-base {} 2>&1", env!("CARGO_BIN_EXE_progent"), endpoint.url());
    for line in [format!("cat list | {{ {run}; cat; }}"), format!("{{ {run}; cat; }} < list")] {
        assert_has!(world.person(&line), "--stdin", "\na\nb\n");
    }
    assert!(!world.person(&format!("{run} < empty; {run} < /dev/null")).contains("--stdin"));
}
