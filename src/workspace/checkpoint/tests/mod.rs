//! What needs a chosen conversation, a change of policy or a look into the store.

mod interleaved;

use std::collections::BTreeMap;
use std::fs;

use super::*;
use crate::common::state::{hex_digest, write_private};
use crate::gate::{Gate, Layers};
use crate::host::{Host, Nobody};

const OPEN: &str = r#"{"read_file": {}, "write_file": {}}"#;
const HIDES_KEY: &str =
    r#"{"write_file": {}, "read_file": [{"effect": "allow", "conditions": {"file_path": {"not": {"const": "key"}}}}]}"#;

struct Fixture(tempfile::TempDir);

impl Fixture {
    fn new() -> Self {
        let fixture = Self(tempfile::tempdir().unwrap());
        fs::create_dir(fixture.path("")).unwrap();
        fixture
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
    fn program(&self, conversation: &str) -> Program {
        self.program_with(conversation, OPEN, Arc::new(Nobody))
    }

    fn program_with(&self, conversation: &str, policy: &str, host: Arc<dyn Host>) -> Program {
        let workspace = Arc::new(Workspace::open(&self.path(""), &[]).unwrap());
        let context = CallContext::new(Arc::new(Gate::new(Layers::new(policy.parse().unwrap()), host)));
        let config = CheckpointConfig {
            program: fastrand::u32(..),
            workspace,
            folder: self.store(""),
            build_folders: Vec::new(),
            keys: Vec::new(),
            git: None,
        };
        let checkpoints = Checkpoints::new(config);
        checkpoints.switch_to(conversation);
        Program { checkpoints, context }
    }
}

struct Program {
    checkpoints: Checkpoints,
    context: CallContext,
}

impl Program {
    async fn undo(&self) -> io::Result<Option<Undone>> {
        self.checkpoints.undo(&self.context).await
    }

    async fn end_request(&self) {
        self.checkpoints.settle(Author::Person, &self.context).await;
        self.checkpoints.end_request(Next::Nothing, &self.context).await;
    }

    async fn before_call(&self) {
        self.checkpoints.begin(&self.context).await;
        self.checkpoints.settle(Author::Person, &self.context).await;
    }

    async fn start_command(&self) {
        self.before_call().await;
        self.checkpoints.announce(CommandFacts::default(), &self.context);
    }

    async fn finish_command(&self) {
        self.checkpoints
            .settle(Author::Command { busy: Some(Vec::new()), held: HeldFiles::default() }, &self.context)
            .await;
    }
}

async fn call(program: &Program, work: impl FnOnce()) {
    program.start_command().await;
    work();
    program.finish_command().await;
}

async fn request(program: &Program, work: impl FnOnce()) {
    call(program, work).await;
    program.end_request().await;
}

#[tokio::test]
async fn the_first_format_stays_readable_and_a_later_one_is_refused() {
    let fixture = Fixture::new();
    let files: BTreeMap<String, String> =
        serde_json::from_str(include_str!("../../../../tests/cases/checkpoints-v1.json")).unwrap();
    files.iter().for_each(|(name, text)| write_private(&fixture.store(name), text.as_bytes()).unwrap());
    fixture.put("100%", "new\n");
    let program = fixture.program("sample");
    for _ in 0..2 {
        program.undo().await.unwrap().unwrap();
    }
    assert_eq!(["100%", "link", "d/a", "out/b"].map(|name| fixture.text(name)), ["old\n"; 4]);
    fs::write(fixture.store("version"), "3\n").unwrap();
    assert!(program.undo().await.unwrap_err().to_string().contains("newer Progent"));
}

#[tokio::test]
async fn a_killed_request_is_undone_but_for_what_changed_after_its_last_call() {
    let fixture = Fixture::new();
    fixture.put("a", "old");
    let (killed, next) = (fixture.program("one"), fixture.program("one"));
    call(&killed, || fixture.put("a", "new")).await;
    assert!(next.undo().await.unwrap_err().to_string().contains("another Progent"));
    drop(killed);
    // A file's time lags behind the clock, so the person saves until it is dated after the call.
    let killed_at = std::time::SystemTime::now();
    while !fixture.path("mine").metadata().is_ok_and(|file| file.modified().unwrap() > killed_at) {
        fixture.put("mine", "kept");
    }
    let undone = next.undo().await.unwrap().unwrap();
    assert_eq!((fixture.text("a"), fixture.text("mine"), undone.again), ("old".into(), "kept".into(), true));
}

#[tokio::test]
async fn a_change_of_policy_is_no_change_to_a_file() {
    for [first, then] in [[HIDES_KEY, OPEN], [OPEN, HIDES_KEY]] {
        let fixture = Fixture::new();
        fixture.put("key", "secret");
        let program = fixture.program("one");
        let set = |policy: &str| program.context.gate.change(|layers| *layers = Layers::new(policy.parse().unwrap()));
        set(first);
        request(&program, || set(then)).await;
        assert!(program.undo().await.unwrap().is_none());
        assert_eq!((fixture.text("key").as_str(), fixture.object("secret").exists()), ("secret", first == OPEN));
    }
}

#[tokio::test]
async fn a_damaged_copy_is_not_restored() {
    let fixture = Fixture::new();
    fixture.put("a", "old");
    let program = fixture.program("one");
    request(&program, || fixture.put("a", "new")).await;
    fs::write(fixture.object("old"), "odd").unwrap();
    assert!(program.undo().await.unwrap().unwrap().left[0].1.contains("damaged"));
    assert_eq!((fixture.text("a").as_str(), fixture.path("").read_dir().unwrap().count()), ("new", 1));
}

#[tokio::test]
async fn a_damaged_copy_is_repaired_from_the_renamed_file() {
    let fixture = Fixture::new();
    fixture.put("a", "old");
    let program = fixture.program("one");
    request(&program, || fs::rename(fixture.path("a"), fixture.path("b")).unwrap()).await;
    fs::write(fixture.object("old"), "odd").unwrap();
    let undone = program.undo().await.unwrap().unwrap();
    assert_eq!((fixture.text("a").as_str(), fixture.path("b").exists(), undone.left.len()), ("old", false, 0));
}

#[tokio::test]
async fn changes_that_could_not_be_checked_are_judged_later() {
    for ends_request in [false, true] {
        let fixture = Fixture::new();
        fixture.put("a", "old");
        let program = fixture.program_with("one", r#"{"read_file": {}}"#, Arc::new(Nobody));
        call(&program, || {
            fixture.put("a", "new");
            fs::write(fixture.store("version"), "99").unwrap();
        })
        .await;
        assert_eq!(program.checkpoints.unsaved(&program.context), [PathBuf::new()]);
        if ends_request {
            program.end_request().await;
        }
        fs::remove_file(fixture.store("version")).unwrap();
        program.before_call().await;
        assert_eq!(fixture.text("a"), "old");
    }
}

#[tokio::test]
async fn pruning_drops_the_oldest_and_spares_what_another_program_needs() {
    let fixture = Fixture::new();
    fixture.put("b", "needed");
    let (busy, other) = (fixture.program("busy"), fixture.program("other"));
    call(&other, || fixture.put("b", "changed")).await;
    for n in 0..store::MAX_REQUESTS + 2 {
        request(&busy, || fixture.put("a", &n.to_string())).await;
    }
    assert_eq!(["0", "1", "needed"].map(|text| fixture.object(text).exists()), [false, true, true]);

    other.end_request().await;
    let saved = fixture.store("conversations").join(&hex_digest(b"other")[..16]);
    fs::File::open(&saved).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    request(&busy, || ()).await;
    assert!(!saved.exists() && !fixture.object("needed").exists());
}
