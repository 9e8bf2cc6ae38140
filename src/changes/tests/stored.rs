//! The store: its earlier formats, its damage and its limits.

use super::*;
use crate::common::state::write_private;

fn with_store(files: &str) -> Fixture {
    let fixture = Fixture::new();
    for (name, text) in serde_json::from_str::<BTreeMap<String, String>>(files).unwrap() {
        write_private(&fixture.state("checkpoints").join(name), text.as_bytes()).unwrap();
    }
    fixture
}

#[tokio::test]
async fn the_first_format_stays_readable_and_a_later_one_is_refused() {
    let fixture = with_store(include_str!("../../../tests/cases/checkpoints-v1.json"));
    fixture.put("100%", "new\n");
    let program = fixture.program("sample", OPEN);
    program.changes.recover();
    for _ in 0..2 {
        program.undo().await.unwrap().unwrap();
    }
    assert_eq!(["100%", "link", "d/a", "out/b"].map(|name| fixture.text(name)), ["old\n"; 4]);
    fs::write(fixture.state("checkpoints/version"), "4\n").unwrap();
    assert!(program.undo().await.unwrap_err().to_string().contains("newer Progent"));
}

/// One request changed `a`. The next changed `b`, and was killed after its second command had removed `c`.
#[tokio::test]
async fn the_second_format_stays_readable_with_its_killed_request() {
    let fixture = with_store(include_str!("../../../tests/cases/checkpoints-v2.json"));
    ["a", "b"].into_iter().for_each(|name| fixture.put(name, "new\n"));
    // The time of the journal is the killed program's last sign of life.
    let journal = fs::File::open(fixture.state("checkpoints/conversations/af2bdbe1aa9b6ec1/open.jsonl")).unwrap();
    journal.set_modified(std::time::SystemTime::now()).unwrap();
    let program = fixture.program("sample", OPEN);
    assert!(program.changes.recover().concat().contains("Put back as before: c"));
    for texts in [["new\n", "old b\n", "old c\n"], ["old a\n", "old b\n", "old c\n"]] {
        program.undo().await.unwrap().unwrap();
        assert_eq!(["a", "b", "c"].map(|name| fixture.text(name)), texts);
    }
}

#[tokio::test]
async fn a_damaged_copy_is_not_restored() {
    let fixture = Fixture::new();
    fixture.put("a", "old");
    let program = fixture.program("one", OPEN);
    program.request(&[write("a", "new")]).await;
    fs::write(fixture.object("old"), "odd").unwrap();
    let undone = program.undo().await.unwrap().unwrap();
    assert_eq!(
        (fixture.text("a").as_str(), undone.left[0].1.as_str()),
        ("new", "its stored copy is missing or damaged")
    );
}

#[test]
fn a_content_that_holds_a_key_is_not_stored_wherever_the_key_lies() {
    let fixture = Fixture::new();
    let store = &fixture.program("one", OPEN).changes.ledger.store;
    // Zeros are cut into chunks of the largest size.
    for at in [0, store::CHUNK_BYTES - 2] {
        let content = [vec![0; at], b"a-key".to_vec(), vec![0; at]].concat();
        assert_eq!(store.put(&content[..], content.len() as u64).unwrap(), None);
    }
}

#[tokio::test]
async fn past_its_limit_the_store_drops_the_oldest_first_and_keeps_the_latest_request() {
    let fixture = Fixture::new();
    let text = |letter: &str| letter.repeat(1000);
    fixture.put("a", &text("0"));
    fixture.program("old", OPEN).request(&[write("a", &text("1"))]).await;
    let program = fixture.program("new", OPEN);
    for letter in ["2", "3"] {
        program.request(&[write("a", &text(letter))]).await;
    }
    let ledger = &program.changes.ledger;
    for (limit, stored) in [(4000, [true; 4]), (3000, [false, true, true, true]), (0, [false, false, true, true])] {
        assert!(ledger.with_log(|log| prune::prune(&ledger.store, Some(log), true, limit)).unwrap());
        assert_eq!(["0", "1", "2", "3"].map(|letter| fixture.object(&text(letter)).exists()), stored, "{limit}");
    }
    program.undo().await.unwrap().unwrap();
    assert_eq!(fixture.text("a"), text("2"));
}

#[tokio::test]
async fn nothing_is_pruned_while_a_call_may_be_saving() {
    let fixture = Fixture::new();
    let program = fixture.program("one", OPEN);
    let command = program.start_command().await;
    program.act(&command, &write("a", "new"));
    assert!(!prune::prune(&program.changes.ledger.store, None, true, 0).unwrap());
}
