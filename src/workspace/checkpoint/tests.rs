//! What needs a chosen conversation, a change of policy or a look into the store.

use std::collections::BTreeMap;
use std::fs;

use super::*;
use crate::common::host::Nobody;
use crate::common::state::{hex_digest, write_private};
use crate::gate::Layers;

const OPEN: &str = r#"{"read_file": {}}"#;
const HIDES_KEY: &str =
    r#"{"read_file": [{"effect": "allow", "conditions": {"file_path": {"not": {"const": "key"}}}}]}"#;

struct Place(tempfile::TempDir);

impl Place {
    fn new() -> Self {
        let place = Self(tempfile::tempdir().unwrap());
        fs::create_dir(place.path("")).unwrap();
        place
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("project").join(name)
    }

    fn store(&self, name: &str) -> PathBuf {
        self.0.path().join("store").join(name)
    }

    fn object(&self, text: &str) -> PathBuf {
        self.store("objects").join(hex_digest(text.as_bytes()))
    }

    fn put(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// A program with nobody to ask.
    fn program(&self, conversation: &str) -> Checkpoints {
        let workspace = Arc::new(Workspace::open(&self.path(""), &[]).unwrap());
        let gate = Arc::new(Gate::new(Layers::new(OPEN.parse().unwrap()), Arc::new(Nobody)));
        let ground =
            CheckpointConfig { workspace, folder: self.store(""), build_folders: Vec::new(), keys: Vec::new() };
        let mut checkpoints = Checkpoints::new(ground, gate, Arc::new(Nobody));
        checkpoints.switch_to(conversation);
        checkpoints
    }
}

async fn call(program: &Checkpoints, work: impl FnOnce()) {
    let _running = program.before_change(&Call::with("run_command", "command", ":")).await;
    work();
}

async fn request(program: &Checkpoints, work: impl FnOnce()) {
    call(program, work).await;
    program.end_request().await;
}

#[tokio::test]
async fn the_first_format_stays_readable_and_a_later_one_is_refused() {
    let place = Place::new();
    let files: BTreeMap<String, String> =
        serde_json::from_str(include_str!("../../../tests/cases/checkpoints-v1.json")).unwrap();
    files.iter().for_each(|(name, text)| write_private(&place.store(name), text.as_bytes()).unwrap());
    place.put("100%", "new\n");
    let program = place.program("sample");
    for _ in 0..2 {
        program.undo().await.unwrap().unwrap();
    }
    assert_eq!(["100%", "link", "d/a", "out/b"].map(|name| place.text(name)), ["old\n"; 4]);
    fs::write(place.store("version"), "2\n").unwrap();
    assert!(program.undo().await.unwrap_err().to_string().contains("newer Progent"));
}

#[tokio::test]
async fn a_killed_request_is_undone_but_for_what_changed_after_its_last_call() {
    let place = Place::new();
    place.put("a", "old");
    let (killed, next) = (place.program("one"), place.program("one"));
    call(&killed, || place.put("a", "new")).await;
    assert!(next.undo().await.unwrap_err().to_string().contains("another Progent"));
    drop(killed);
    std::thread::sleep(std::time::Duration::from_millis(50));
    place.put("mine", "kept");
    let undone = next.undo().await.unwrap().unwrap();
    assert_eq!((place.text("a"), place.text("mine"), undone.again), ("old".into(), "kept".into(), true));
}

#[tokio::test]
async fn a_change_of_policy_is_no_change_to_a_file() {
    for [first, then] in [[HIDES_KEY, OPEN], [OPEN, HIDES_KEY]] {
        let place = Place::new();
        place.put("key", "secret");
        let program = place.program("one");
        let set = |policy: &str| program.gate.change(|layers| *layers = Layers::new(policy.parse().unwrap()));
        set(first);
        request(&program, || set(then)).await;
        assert!(program.undo().await.unwrap().is_none());
        assert_eq!((place.text("key").as_str(), place.object("secret").exists()), ("secret", first == OPEN));
    }
}

#[tokio::test]
async fn a_damaged_copy_is_not_restored() {
    let place = Place::new();
    place.put("a", "old");
    let program = place.program("one");
    request(&program, || place.put("a", "new")).await;
    fs::write(place.object("old"), "odd").unwrap();
    assert!(program.undo().await.unwrap().unwrap().left[0].1.contains("damaged"));
    assert_eq!((place.text("a").as_str(), place.path("").read_dir().unwrap().count()), ("new", 1));
}

#[tokio::test]
async fn pruning_drops_the_oldest_and_spares_what_another_program_needs() {
    let place = Place::new();
    place.put("b", "needed");
    let (busy, other) = (place.program("busy"), place.program("other"));
    call(&other, || place.put("b", "changed")).await;
    for n in 0..store::MAX_REQUESTS + 2 {
        request(&busy, || place.put("a", &n.to_string())).await;
    }
    assert_eq!(["0", "1", "needed"].map(|text| place.object(text).exists()), [false, true, true]);

    other.end_request().await;
    let shelf = place.store("conversations").join(&hex_digest(b"other")[..16]);
    fs::File::open(&shelf).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    request(&busy, || ()).await;
    assert!(!shelf.exists() && !place.object("needed").exists());
}
