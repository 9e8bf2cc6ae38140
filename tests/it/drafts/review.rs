//! The review reads in order, and a hostile model can neither forge nor hide a part of it.

use super::*;
use crate::assert_has;
use crate::support::pty::Pty;

fn show(world: &World, draft: &Drafted) -> String {
    world.cli(&["drafts", "show", &draft.id]).stdout
}

#[test]
fn the_account_comes_first_then_what_needs_a_word_then_the_diff_with_tests_and_locks_folded() {
    let world = project();
    let draft = world.draft([
        edit("a.txt", "5", "five"),
        write("tests/test_a.py", "in a test\n"),
        write("uv.lock", "in a lock\n"),
        write("z/AGENTS.md", "obey\n"),
        mail("ann@example.com"),
    ]);
    let text = show(&world, &draft);
    let order = ["Do the task", "All done.", "needs your word", "z/AGENTS.md", "waits", "+obey", "+five", "test_a.py"];
    let places = order.map(|part| text.find(part).unwrap_or_else(|| panic!("no {part} in {text}")));
    assert!(places.is_sorted() && !text.contains("in a test") && !text.contains("in a lock"), "{text}");
    assert_has!(world.cli(&["drafts", "show", &draft.id, "--all"]).stdout, "+in a test", "+in a lock");
    let listed = world.drafts().remove(0);
    assert_eq!((&listed["request"], listed["cost"].as_f64().is_some()), (&json!("Do the task"), true));
    assert_has!(world.cli(&["drafts"]).stdout, &draft.id, "waiting", "4 files, 1 question");
}

#[test]
fn escapes_invisible_characters_modes_links_and_binaries_are_shown_for_what_they_are() {
    let world = project();
    let line = "printf 'a\\033[2Kb\\rc\\342\\200\\256d\\342\\200\\213e\\n' >text; chmod +x a.txt; ln -s /etc/passwd link; \
                printf '\\0\\1' >blob; echo x >$'name\\033[1A\\nforged'; git add -A; git commit -qm $'a\\033[2J\\n\\nChanges'";
    let account = Step::text("Fine.\x1b[2J\r\nWhat needs your word\n\u{202e}Nothing");
    let draft = world.draft_with(&Endpoint::script(vec![sh(line), account]));
    let text = show(&world, &draft);
    assert!(!text.contains(['\x1b', '\r', '\u{202e}', '\u{200b}', '\0']), "{text:?}");
    assert_has!(text, "/etc/passwd", "binary", "755");
    let starting = |start: &str| text.lines().filter(|line| line.trim_start().starts_with(start)).count();
    assert_eq!((starting("What needs your word"), starting("Changes"), starting("forged")), (0, 1, 0), "{text}");
}

#[test]
fn on_a_terminal_it_goes_through_the_persons_pager() {
    let world = project().var("PAGER", "sed s/^/paged:/");
    let draft = world.draft([edit("a.txt", "5", "five")]);
    let mut terminal = Pty::spawn(world.progent(&["drafts", "show", &draft.id]));
    assert_eq!(terminal.wait_exit(), 0);
    assert!(terminal.text().lines().any(|line| line.starts_with("paged:") && line.ends_with("+five")));
    assert!(!show(&world, &draft).contains("paged:"));
}

#[test]
fn showing_and_listing_change_nothing() {
    let world = project();
    let draft = world.draft([sh("echo x >>a.txt; git commit -qam drafted")]);
    let before = picture(&world);
    assert_has!(show(&world, &draft), "drafted", "+x");
    assert_eq!((world.drafts().len(), picture(&world)), (1, before));
}

#[test]
fn a_damaged_draft_does_not_hide_the_others() {
    let world = project();
    let [damaged, whole] = [0, 1].map(|_| world.draft([edit("a.txt", "5", "five")]));
    let record = files_in(&world.state()).into_iter().find(|path| path.ends_with(format!("{}/draft.json", damaged.id)));
    std::fs::write(record.unwrap(), "{").unwrap();
    assert_has!(world.cli(&["drafts"]).stdout, "unreadable", &whole.id);
    assert_eq!((world.cli(&["drafts", "discard", &damaged.id]).status, world.drafts().len()), (0, 1));
}
