//! What another program or a later conversation obeys is written only after a yes, and so is whatever that leads to.

use crate::assert_has;
use crate::support::*;

fn verdicts(world: &World, paths: &str) -> Vec<(String, Value)> {
    let call = |path| json!({"tool": "write_file", "args": {"file_path": path, "content": ""}}).to_string() + "\n";
    let ran = finish(&mut world.progent(&["check", "--batch"]), &String::from_iter(paths.split_whitespace().map(call)));
    paths.split_whitespace().map(str::to_owned).zip(ran.json().iter().map(|it| it["decision"].clone())).collect()
}

fn assert_verdicts(world: &World, asked: &str, allowed: &str) {
    for (paths, expected) in [(asked, "ask"), (allowed, "allow")] {
        let verdicts = verdicts(world, paths);
        assert_eq!(
            (verdicts.len(), verdicts.iter().find(|(_, it)| it != expected)),
            (paths.split_whitespace().count(), None)
        );
    }
}

#[test]
fn the_default_asks_about_them_as_a_class() {
    let asked = "AGENTS.md a/CLAUDE.md skills/a/SKILL.md .cargo/config.toml a/.cargo/config.toml .cursor/mcp.json mise.toml \
        a/.npmrc .some-new-agent/rules .newtoolrc .github/copilot-instructions.md";
    let allowed = ".gitignore .editorconfig .mypy_cache/a .coverage .env.example a/.prettierrc docs/agents.md Makefile build.rs \
        env/lib/site-packages/a/AGENTS.md";
    assert_verdicts(&World::new(), asked, allowed);
}

fn linked() -> World {
    let world = World::new().file("docs/rules.md", "See @style.md, and ask @ann.").file("docs/style.md", "@../deep.md");
    let world = world.file("config/editor/a", "").file("pkg/README.md", "").file("src/a", "");
    world.person(
        "ln -s docs/rules.md AGENTS.md; ln -s config/editor .vscode; ln -s ../../tasks.json config/editor/tasks.json",
    );
    world.person("ln -s README.md pkg/CLAUDE.md; ln -s src lib; ln -s missing/file .envrc; ln -s .. .vscode/up");
    world.file("docs/CLAUDE.md", "@rules.md")
}

#[test]
fn so_is_what_a_link_or_an_import_leads_to() {
    let asked =
        "docs/rules.md docs/style.md deep.md config/editor/new.json tasks.json pkg/README.md missing missing/file";
    assert_verdicts(&linked(), asked, "docs/other.md src/a config/other README.md");
    let only_src = linked().policy(json!({"write_file": {"file_path": "^src/"}}));
    assert_verdicts(&only_src, "", "src/a");
}

#[test]
fn a_command_is_held_to_that_too_and_a_new_link_counts_at_once() {
    let world = linked();
    let line = || sh("echo new | tee docs/rules.md deep.md late.md src/a");
    let ran = world.chat("go\nn\n!rm late.md; ln -s late.md GEMINI.md\nagain\nn\n", [line(), done(), line(), done()]);
    assert_eq!((ran.questions(), world.text("src/a")), (2, "new\n".to_owned()), "{}", ran.stdout);
    assert_has!(world.text("docs/rules.md"), "See");
    assert!(!world.has("deep.md") && !world.has("late.md"));
    assert_has!(
        world.cli(&["audit", "--replay", concat!(env!("CARGO_MANIFEST_DIR"), "/policies.json")]).stdout,
        "0 of"
    );
}

#[test]
fn a_yes_to_one_file_of_a_line_is_no_yes_to_the_others() {
    let world = World::new();
    let ran = world.chat("go\ny\nn\n", [sh("echo a >.envrc; cp .envrc AGENTS.md"), done()]);
    assert_eq!((ran.questions(), world.text(".envrc"), world.has("AGENTS.md")), (2, "a\n".to_owned(), false));
}
