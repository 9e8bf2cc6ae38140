//! A person and an agent change one tree at random, and the agent's changes are refused, undone and redone.

use fastrand::Rng;

use super::*;

const PATHS: [&str; 8] = ["a", "b", "no", "d", "d/a", "d/no", "d/e", "d/e/a"];
/// A file whose name is `no` is put back after each command.
const POLICY: &str = r#"{"read_file": {}, "write_file": [{"effect": "allow", "conditions": {"file_path": {"not": {"pattern": "no$"}}}}]}"#;

/// No two writes have the same text, which starts with the name of the `writer`.
fn random_act(random: &mut Rng, writer: &str) -> Act {
    let path = PATHS[random.usize(..PATHS.len())];
    match random.u8(..10) {
        0..=3 => Act::Write(path, format!("{writer} {}", random.u64(..))),
        4 | 5 => Act::Remove(path),
        6 => Act::Rename(path, PATHS[random.usize(..PATHS.len())]),
        7 => Act::MakeFolder(path),
        8 => Act::Link(path),
        _ => Act::SetMode(path, [0o700, 0o755][random.usize(..2)]),
    }
}

fn fixture(random: &mut Rng) -> Fixture {
    let fixture = Fixture::new();
    fs::create_dir_all(fixture.path("d/e")).unwrap();
    (0..8).for_each(|_| drop(random_act(random, "person").perform(&fixture.path(""))));
    fixture
}

#[tokio::test]
async fn with_nobody_else_writing_each_undo_and_redo_gives_an_earlier_tree_exactly() {
    for seed in 0..60 {
        let random = &mut Rng::with_seed(seed);
        let fixture = fixture(random);
        let program = fixture.program("one", OPEN);
        let mut trees = vec![fixture.tree()];
        for _ in 0..3 {
            program.request(&Vec::from_iter((0..6).map(|_| random_act(random, "agent")))).await;
            trees.push(fixture.tree());
        }
        trees.dedup();
        for tree in trees.iter().rev().skip(1) {
            program.undo().await.unwrap();
            assert_eq!(&fixture.tree(), tree, "seed {seed}");
        }
        assert!(program.undo().await.unwrap().is_none(), "seed {seed}");
        for tree in trees.iter().skip(1) {
            program.changes.redo(&program.context).await.unwrap();
            assert_eq!(&fixture.tree(), tree, "seed {seed}");
        }
    }
}

#[tokio::test]
async fn what_the_person_wrote_last_at_a_path_is_never_touched_and_what_the_agent_overwrote_is_kept() {
    for seed in 0..150 {
        let random = &mut Rng::with_seed(seed);
        let fixture = fixture(random);
        let program = fixture.program("one", POLICY);
        // The files that the person has written and no act has touched since, with their texts.
        let mut theirs = BTreeMap::<&str, String>::new();
        let check = |theirs: &BTreeMap<&str, String>| {
            for (path, text) in theirs {
                assert_eq!(&fs::read_to_string(fixture.path(path)).unwrap_or_default(), text, "seed {seed}: {path}");
            }
        };
        for _ in 0..4 {
            program.changes.begin_request();
            let command = program.start_command().await;
            for _ in 0..8 {
                let is_persons = random.bool();
                let act = random_act(random, if is_persons { "person" } else { "agent" });
                let touched = Vec::from_iter(act.paths().into_iter().filter_map(|path| theirs.remove(path)));
                if !is_persons {
                    program.act(&command, &act);
                    assert!(touched.iter().all(|text| fixture.object(text).exists()), "seed {seed}: {act:?}");
                } else if let (Ok(()), Act::Write(path, text)) = (act.perform(&fixture.path("")), act) {
                    theirs.insert(path, text);
                }
            }
            program.end_command(&command).await;
            check(&theirs);
            for _ in 0..random.u8(..3) {
                match random.bool() {
                    true => program.undo().await.unwrap(),
                    false => program.changes.redo(&program.context).await.unwrap(),
                };
                check(&theirs);
            }
        }
        assert!(fixture.tree().keys().all(|path| PATHS.map(Path::new).contains(&&**path)), "seed {seed}");
    }
}
