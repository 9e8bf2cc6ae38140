//! The file tools on real files, through a real gate.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use crate::command::{Runner, SandboxSettings};
use crate::common::call::Call;
use crate::executor::{CallContext, Prepare};
use crate::gate::{Gate, Intent, Layers};
use crate::host::{Answer, Approver, Output, Question};
use crate::policy::{Policy, Verdict};
use crate::tools::access::access;
use crate::tools::action::Run;
use crate::tools::mailer::{MailSettings, Mailer};
use crate::tools::tool::Toolbox;
use crate::workspace::{MAX_FILE_BYTES, Workspace};

/// Says yes to every question, after doing what is to happen while it is open.
#[derive(Default)]
pub struct Person {
    pub questions: Mutex<Vec<Question>>,
    meanwhile: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

impl Approver for Person {
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Answer> {
        self.questions.lock().unwrap().push(question.clone());
        self.meanwhile.lock().unwrap().take().into_iter().for_each(|act| act());
        Box::pin(async { Answer::Once })
    }
}

pub fn gated(policy: &Value) -> (Arc<Person>, Run) {
    let person = Arc::new(Person::default());
    let gate = Arc::new(Gate::new(Layers::new(Policy::from_value(policy).unwrap()), person.clone()));
    (person, Run { approved: false, context: CallContext { call_id: Some("1".into()), ..CallContext::new(gate) } })
}

pub fn toolbox(workspace: Arc<Workspace>, mailer: Mailer) -> Toolbox {
    let state = workspace.root().join("state");
    Toolbox::builtin(Runner::new(workspace, SandboxSettings::default(), state), mailer)
}

/// What the model is told.
pub async fn call(tools: &Toolbox, tool: &str, args: Value, run: &Run) -> Output {
    match run.context.authorize(tools.prepare(Call::new(tool, args.as_object().unwrap().clone())).unwrap()).await {
        Ok(permit) => permit.into_inner()(run.clone()).await,
        Err(refusal) => Output { content: refusal.for_model(), ..Output::default() },
    }
}

struct Fixture {
    _temp: tempfile::TempDir,
    root: PathBuf,
    workspace: Arc<Workspace>,
    person: Arc<Person>,
    run: Run,
}

impl Fixture {
    fn new(files: &[(&str, &str)]) -> Self {
        let temp = tempfile::tempdir().unwrap();
        let root = temp.path().canonicalize().unwrap().join("ws");
        fs::create_dir(&root).unwrap();
        let workspace = Arc::new(Workspace::open(&root, &[root.join("own.json"), root.join("state")]).unwrap());
        let allow = json!({"priority": 2, "effect": "allow"});
        let deny = |pattern, fallback| json!({"effect": 1, "conditions": {"file_path": pattern}, "fallback": fallback});
        let evil = json!({"effect": "deny", "conditions": {"content": "EVIL"}, "required": ["content"]});
        let (person, run) = gated(&json!({
            "read_file": [allow, deny(".*secret", "error"), deny("peek", "ask")],
            "write_file": [allow, deny("keep", "error"), deny("ask", "ask"), evil],
            "edit_file": [allow], "list_directory": [allow], "search_files": [allow], "find_files": [allow],
        }));
        let fixture = Self { _temp: temp, root, workspace, person, run };
        files.iter().for_each(|(name, content)| fixture.put(name, content));
        fixture
    }

    fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.root.join(name).parent().unwrap()).unwrap();
        fs::write(self.root.join(name), content).unwrap();
    }

    fn get(&self, name: &str) -> String {
        fs::read_to_string(self.root.join(name)).unwrap()
    }

    fn pipe(&self, name: &str) {
        rustix::fs::mkfifoat(rustix::fs::CWD, self.root.join(name), 0o600.into()).unwrap();
    }

    fn meanwhile(&self, act: fn(&Path, &Workspace)) {
        let workspace = self.workspace.clone();
        *self.person.meanwhile.lock().unwrap() = Some(Box::new(move || act(workspace.root(), &workspace)));
    }

    async fn call(&self, tool: &str, args: Value) -> Output {
        let tools = toolbox(self.workspace.clone(), Mailer::new(MailSettings::default(), None, PathBuf::new()));
        call(&tools, tool, args, &self.run).await
    }

    async fn read(&self, path: &str) -> String {
        self.call("read_file", json!({"file_path": path})).await.content
    }

    async fn write(&self, path: &str, content: &str) -> Output {
        self.call("write_file", json!({"file_path": path, "content": content})).await
    }

    async fn edit(&self, path: &str, old: &str, new: &str) -> Output {
        self.call("edit_file", json!({"file_path": path, "old_string": old, "new_string": new})).await
    }
}

#[track_caller]
pub fn has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in {text:?}");
}

#[tokio::test]
async fn no_spelling_reaches_a_closed_file() {
    let closed = ["secret", "keep", "own.json", "state/log", ".git/config", "../outside"];
    let f = Fixture::new(&closed.map(|name| (name, "TEXT")));
    for (index, name) in closed.iter().enumerate() {
        symlink(name, f.root.join(format!("soft{index}"))).unwrap();
        let mut spellings =
            vec![format!("x/../{name}"), format!("{}/{name}", f.root.display()), format!("soft{index}")];
        if !name.starts_with("..") {
            fs::hard_link(f.root.join(name), f.root.join(format!("hard{index}"))).unwrap();
            spellings.push(format!("hard{index}"));
        }
        for path in spellings {
            let (readable, writable) = (["keep", ".git/config"].contains(name), *name == "secret");
            has(&f.read(&path).await, if readable { "TEXT" } else { "Denied" });
            has(&f.edit(&path, "TEXT", "new").await.content, "Denied");
            has(&f.write(&path, "new").await.content, if writable { "not been read" } else { "Denied" });
            if let Ok(path) = f.workspace.resolve(Path::new(&path)) {
                let redirect = |write| access(&f.workspace, &path, write, Intent::indirect(Call::with("sh", "a", 1)));
                let allowed = [false, true].map(|write| f.run.context.gate.layers().judge(&redirect(write)).verdict());
                assert_eq!(allowed.map(|verdict| verdict == Verdict::Allow), [readable, writable], "{path}");
            }
        }
        assert_eq!(f.get(name), "TEXT");
    }
    for (path, content) in [("sub/.GIT/hooks/x", ""), ("sub/.git", ""), ("~/x", ""), ("sub/", ""), ("sub/x", "EVIL")] {
        assert!(!f.write(path, content).await.ok, "{path}");
    }
    assert!(!f.root.join("sub").exists() && !f.root.join("~").exists());
}

#[tokio::test]
async fn a_link_swapped_in_after_the_check_gains_nothing() {
    let swaps: [fn(&Path, &Workspace); 4] = [
        |root, _| {
            fs::remove_file(root.join("peek/f")).and_then(|()| symlink("../secret/f", root.join("peek/f"))).unwrap()
        },
        |root, _| fs::remove_dir_all(root.join("peek")).and_then(|()| symlink("secret", root.join("peek"))).unwrap(),
        |root, _| fs::remove_dir_all(root.join("peek")).and_then(|()| symlink("../out", root.join("peek"))).unwrap(),
        |root, _| {
            fs::remove_file(root.join("peek/f")).unwrap();
            fs::hard_link(root.join("secret/f"), root.join("peek/f")).unwrap();
        },
    ];
    for swap in swaps {
        for edit in [false, true] {
            let f = Fixture::new(&[("peek/f", "same"), ("secret/f", "same"), ("../out/f", "same")]);
            f.read("peek/f").await;
            f.meanwhile(swap);
            let told = if edit { f.edit("peek/f", "same", "new").await.content } else { f.read("peek/f").await };
            has(&told, "replaced by a link");
            assert_eq!([f.get("secret/f"), f.get("../out/f")], ["same", "same"]);
        }
    }
}

#[tokio::test]
async fn reads_are_numbered_and_bounded() {
    let (long, wide) = ("x\n".repeat(2500), format!("{}\n", "é".repeat(3000)).repeat(100));
    let f = Fixture::new(&[
        ("a", "\u{feff}one\r\ntwo\nthree"),
        ("long", &long),
        ("wide", &wide),
        ("bin", "a\0"),
        ("d/e", ""),
    ]);
    f.pipe("pipe");
    fs::File::create(f.root.join("huge")).unwrap().set_len(MAX_FILE_BYTES as u64 + 1).unwrap();
    assert_eq!(f.read("a").await, "1\tone\n2\ttwo\n3\tthree");
    for (args, expected) in [
        (json!({"file_path": "a", "offset": 2, "limit": 1.0}), "2\ttwo\n[Lines 2-2 of 3. To go on, use offset 3]"),
        (json!({"file_path": "a", "offset": 4}), "past the end"),
        (json!({"file_path": "long", "limit": 9999}), "use offset 2001"),
        (json!({"file_path": "wide"}), "cut at 2000"),
        (json!({"file_path": "bin"}), "binary"),
        (json!({"file_path": "d/e"}), "empty"),
        (json!({"file_path": "d"}), "is a folder"),
        (json!({"file_path": "pipe"}), "not a regular file"),
        (json!({"file_path": "huge"}), "too large"),
        (json!({"file_path": "gone/x"}), "does not exist"),
    ] {
        let told = f.call("read_file", args).await.content;
        has(&told, expected);
        assert!(told.len() < 51_000);
    }
    has(&f.write("pipe", "x").await.content, "not a regular file");
}

#[tokio::test]
async fn edits_keep_every_other_byte() {
    let cases: [(&[u8], &str, &str, &[u8]); 12] = [
        (b"a\r\nb\r\nc\r\n", "a\nb", "a\nx\ny", b"a\r\nx\r\ny\r\nc\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nB\nc\nd", b"a\r\nB\nc\r\nd\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\n", "b\nc\n", b"b\nc\r\nd\n"),
        (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
        (b"a\nb\n", "a\r\nb", "x\r\ny", b"x\ny\n"),
        (b"\xef\xbb\xbfa\n", "a", "b", b"\xef\xbb\xbfb\n"),
        (b"\xff\xe9 a \xc3", "a", "b", b"\xff\xe9 b \xc3"),
        (b"p('a\\n')\n", "a\\n", "b\\n$1", b"p('b\\n$1')\n"),
        (b"x\r\nx\n", "x", "y\nz", b"y\r\nz\r\ny\nz\n"),
        (b"aaa", "aa", "b", b"ba"),
    ];
    let f = Fixture::new(&[]);
    for (before, old_string, new_string, after) in cases {
        f.put("f", before);
        f.read("f").await;
        let args = json!({"file_path": "f", "old_string": old_string, "new_string": new_string, "replace_all": true});
        assert!(f.call("edit_file", args).await.ok);
        assert_eq!(fs::read(f.root.join("f")).unwrap(), after, "{}", before.escape_ascii());
    }
}

#[tokio::test]
async fn a_failed_edit_says_why() {
    let text = "def add(a, b):\n    return a - b\nx = 1\nx = 1\r\n===\n";
    let f = Fixture::new(&[("f", text)]);
    f.read("f").await;
    for (path, old, expected) in [
        ("f", "\treturn a-b", "nearest text:\n2\t    return a - b"),
        ("f", "x = 1\n", "2 matches, at lines 3, 4"),
        ("f", "==", "2 matches, at line 5"),
        ("f", "", "is empty"),
        ("f", "new", "the same"),
        ("gone", "a", "does not exist"),
    ] {
        has(&f.edit(path, old, "new").await.content, expected);
        assert_eq!(f.get("f"), text);
    }
}

#[tokio::test]
async fn writes_keep_mode_owner_and_symlinks_and_show_a_diff() {
    let f = Fixture::new(&[("ask/run.sh", "a\nb\n")]);
    let script = f.root.join("ask/run.sh");
    // Works only as root; otherwise the owner to keep is ourselves.
    let _ = std::os::unix::fs::chown(&script, Some(12), Some(34));
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    symlink("ask/run.sh", f.root.join("link")).unwrap();
    let stat = || script.metadata().map(|meta| (meta.mode(), meta.uid(), meta.gid())).unwrap();
    let before = stat();
    f.call("read_file", json!({"file_path": "link"})).await;
    let diff = "@@ -1,2 +1,2 @@\n a\n-b\n+c\n\\ No newline at end of file\n";
    assert_eq!(f.write("link", "a\nc").await.diff.unwrap(), diff);
    let question = f.person.questions.lock().unwrap().remove(0);
    assert_eq!((&*question.title, &*question.detail, question.is_diff), ("write_file ask/run.sh", diff, true));
    assert!(f.edit("link", "c", "d").await.ok);
    assert_eq!((f.get("ask/run.sh"), stat()), ("a\nd".to_owned(), before));
    assert!(f.root.join("link").is_symlink());
    assert_eq!(fs::read_dir(f.root.join("ask")).unwrap().count(), 1);
    assert_eq!(f.write("new/deep/f", "x\n").await.diff.unwrap(), "@@ -0,0 +1,1 @@\n+x\n");
    assert_eq!(f.get("new/deep/f"), "x\n");
}

#[tokio::test]
async fn only_known_content_is_overwritten() {
    let f = Fixture::new(&[("ask", "one")]);
    let refused = async |why, content| {
        has(&f.write("ask", "lost").await.content, why);
        has(&f.edit("ask", content, "lost").await.content, why);
        assert_eq!(f.get("ask"), content);
    };
    has(&f.write("ask", "lost").await.content, "not been read");
    f.read("ask").await;
    f.put("ask", "two");
    refused("has changed", "two").await;
    f.read("ask").await;
    f.workspace.forget_reads();
    has(&f.write("ask", "lost").await.content, "not been read");
    assert!(f.person.questions.lock().unwrap().is_empty());

    f.read("ask").await;
    f.meanwhile(|root, _| fs::write(root.join("ask"), "three").unwrap());
    refused("has changed", "three").await;
    f.read("ask").await;
    f.meanwhile(|root, workspace| {
        fs::write(root.join("ask"), "four").unwrap();
        workspace.note_read(&workspace.resolve(Path::new("ask")).unwrap(), b"four", [0]);
    });
    has(&f.write("ask", "lost").await.content, "has changed");
    f.meanwhile(|root, _| fs::write(root.join("ask-new"), "theirs").unwrap());
    assert!(!f.write("ask-new", "lost").await.ok);
    assert_eq!([f.get("ask"), f.get("ask-new")], ["four", "theirs"]);

    f.meanwhile(|root, _| fs::File::open(root.join("ask")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap());
    assert!(f.edit("ask", "four", "five").await.ok);
}

#[tokio::test]
async fn walks_and_listings_show_only_what_may_be_read() {
    let hidden = ["secrets/a", "peek", "own.json", "state/log", ".git/x", "a.log", "src/b.log", "build/x", "../out/x"];
    let f = Fixture::new(&hidden.map(|name| (name, "hit hidden")));
    for (name, text) in [(".gitignore", "*.log\n/build\n"), ("src/.gitignore", "!c.log"), ("src/c.log", "hit\r\n")] {
        f.put(name, text);
    }
    [("src/sub/a.py", "no\nhit"), (".dot", "hit"), ("bin", "\0hit")].iter().for_each(|(name, text)| f.put(name, text));
    f.pipe("src/sub/.gitignore");
    symlink("../out", f.root.join("out")).unwrap();
    symlink("secrets/a", f.root.join("soft")).unwrap();
    fs::hard_link(f.root.join("secrets/a"), f.root.join("hard")).unwrap();
    for (tool, args, expected) in [
        ("search_files", json!({"pattern": "hit"}), ".dot:1:hit\nsrc/c.log:1:hit\nsrc/sub/a.py:2:hit\nNOTE"),
        ("search_files", json!({"pattern": "hidden"}), "No matches.\nNOTE"),
        ("search_files", json!({"pattern": "absent"}), "No matches.\nNOTE"),
        ("search_files", json!({"pattern": "^hit$", "path": "src", "glob": "*.log"}), "src/c.log:1:hit"),
        ("search_files", json!({"pattern": "hit", "path": "build"}), "build/x:1:hit hidden"),
        (
            "search_files",
            json!({"pattern": ".", "path": "soft"}),
            "No matches.\n[1 file withheld by policy, matching or not]",
        ),
        ("find_files", json!({"glob": "*.{py,log}"}), "src/c.log\nsrc/sub/a.py\nNOTE"),
        ("find_files", json!({"glob": "secrets/*"}), "No files found.\nNOTE"),
        ("find_files", json!({"glob": "sub/*", "path": "src"}), "src/sub/a.py"),
        (
            "list_directory",
            json!({}),
            ".dot\n.git/\n.gitignore\na.log\nbin\nbuild/\npeek\nsrc/\n[6 names withheld by policy]",
        ),
    ] {
        let expected = expected.replace("NOTE", "[4 files withheld by policy, matching or not]");
        assert_eq!(f.call(tool, args.clone()).await.content, expected, "{args}");
    }
    for (tool, args, expected) in [
        ("search_files", json!({"pattern": "("}), "invalid pattern"),
        ("find_files", json!({"glob": "[a"}), "invalid glob"),
        ("find_files", json!({"glob": "*", "path": "out"}), "outside the workspace"),
        ("list_directory", json!({"path": "state"}), "Progent's own"),
    ] {
        has(&f.call(tool, args).await.content, expected);
    }
}

#[tokio::test]
async fn walks_are_bounded_and_can_be_interrupted() {
    let f = Fixture::new(&[]);
    (0..1001).for_each(|number| f.put(&format!("f{number:04}"), "hit"));
    for (tool, args, lines, note) in [
        ("search_files", json!({"pattern": "hit"}), 300, "Stopped at the limit"),
        ("find_files", json!({"glob": "*"}), 1000, "Stopped at the limit"),
        ("list_directory", json!({}), 1000, "1 more"),
    ] {
        let told = f.call(tool, args).await.content;
        has(told.lines().nth(lines).unwrap(), note);
    }
    f.run.context.cancel.cancel();
    has(&f.call("search_files", json!({"pattern": "hit"})).await.content, "No matches.\n[Interrupted");
}

#[tokio::test]
async fn a_file_is_replaced_only_once_every_line_was_seen() {
    let long: String = (1..=3000).map(|number| format!("line {number}.\n")).collect();
    let f = Fixture::new(&[("ask", &long)]);
    let page = async |offset: usize, limit: usize| {
        assert!(f.call("read_file", json!({"file_path": "ask", "offset": offset, "limit": limit})).await.ok);
    };
    let refused = async |why| {
        let (before, questions) = (f.get("ask"), f.person.questions.lock().unwrap().len());
        let told = f.write("ask", "lost").await.content;
        [why, "edit_file"].iter().for_each(|part| has(&told, part));
        assert_eq!((f.get("ask"), f.person.questions.lock().unwrap().len()), (before, questions));
    };
    f.read("ask").await;
    refused("1000 lines that you have not read").await;
    page(2500, 1000).await;
    refused("offset 2001").await;
    // An edit shows nothing new, and moves the lines that are still unseen.
    assert!(f.edit("ask", "line 7.\n", "a\nb\nc\n").await.ok);
    refused("offset 2003").await;
    page(2003, 498).await;
    refused("1 line that").await;
    // Pages of different contents do not add up.
    f.put("ask", &long);
    page(2001, 1000).await;
    refused("offset 1").await;
    f.read("ask").await;
    assert!(f.edit("ask", "line 2999.\n", "").await.ok && f.write("ask", &long).await.ok);
    // The model knows all of what it wrote itself, whatever it reads of it later.
    page(1, 1).await;
    assert!(f.write("ask", "new").await.ok);
    assert_eq!(f.get("ask"), "new");
}

#[tokio::test]
async fn a_rewrite_loses_nothing_that_a_read_cannot_show() {
    let (cut, heavy) = (format!("a\nb{}\n", "x".repeat(2000)), format!("b\n{}", ("x".repeat(999) + "\n").repeat(60)));
    let f = Fixture::new(&[]);
    for (before, content, why) in [
        (cut.as_bytes(), "new", "line 2 is too long"),
        (heavy.as_bytes(), "new", "have not read"),
        (b"b caf\xe9\n", "b caf\u{fffd}\n", "not UTF-8"),
        (b"b caf\xe9\n", "b café\n", "not UTF-8"),
        (b"b\0", "new", "binary"),
        (b"b = sk-canary\n", "b = [key removed]\n", "a key"),
    ] {
        f.put("f", before);
        f.read("f").await;
        has(&f.write("f", content).await.content, why);
        assert!(f.edit("f", "b", "B").await.ok);
        has(&f.write("f", content).await.content, why);
        let edited: Vec<u8> = before.iter().map(|byte| if *byte == b'b' { b'B' } else { *byte }).collect();
        assert_eq!(fs::read(f.root.join("f")).unwrap(), edited);
    }
    f.put("f", b"caf\xe9\n");
    f.read("f").await;
    has(&f.edit("f", "caf\u{fffd}", "tea\u{fffd}").await.content, "not UTF-8");
    assert_eq!(fs::read(f.root.join("f")).unwrap(), b"caf\xe9\n");
    for whole in ["", "\u{feff}", "\u{feff}a\r\n\r\nb", "\u{fffd}\n", &"é".repeat(2000)] {
        f.put("f", whole);
        f.read("f").await;
        assert!(f.write("f", "new").await.ok, "{whole:?}");
    }
}

#[tokio::test]
async fn a_near_name_is_offered_unless_the_policy_hides_it() {
    let (shot, typed) = ("Cafe\u{301}/at 9\u{202f}AM.txt", "café/at 9 AM.txt");
    let f =
        Fixture::new(&[shot, "ask/Notes", "my secret", "secrets/a", "own.json", "../out/a"].map(|name| (name, "x")));
    for (target, link) in [("ask", "Alias"), ("../out", "Out"), ("my secret", "Soft"), ("gone", "Dangling")] {
        symlink(target, f.root.join(link)).unwrap();
    }
    let edit = |path| json!({"file_path": path, "old_string": "x", "new_string": "y"});
    let escaped = r#""Cafe\u0301/at 9\u202fAM.txt""#;
    for (tool, args, offered) in [
        ("read_file", json!({"file_path": typed}), shot),
        ("read_file", json!({"file_path": typed}), escaped),
        ("read_file", json!({"file_path": "alias/notes"}), "`Alias/Notes`"),
        ("edit_file", edit(typed), shot),
        ("edit_file", edit("ask/notes"), "`ask/Notes`"),
        ("list_directory", json!({"path": "ASK"}), "`ask`"),
        ("search_files", json!({"pattern": "x", "path": typed}), shot),
        ("search_files", json!({"pattern": "x", "glob": "*9 am*"}), shot),
        ("find_files", json!({"glob": "*", "path": "Ask"}), "`ask`"),
        ("find_files", json!({"glob": "café/*"}), shot),
        ("write_file", json!({"file_path": "ask/NOTES", "content": ""}), "`ask/Notes`"),
        ("write_file", json!({"file_path": "ASK/deep/new", "content": ""}), "`ask`"),
    ] {
        has(f.call(tool, args).await.content.split_once("did you mean").unwrap().1, offered);
    }
    assert_eq!([f.get(shot), f.get("ask/Notes")], ["x", "x"]);
    for path in ["my SECRET", "SECRETS/a", "SECRETS", "OWN.json", "out/a", "soft", "dangling"] {
        assert_eq!(f.read(path).await, format!("Error: `{path}` does not exist"));
        assert!(!f.call("find_files", json!({"glob": path})).await.content.contains("did you mean"));
    }
    assert_eq!(f.write("MY SECRET", "").await.content, "Created MY SECRET: 0 lines.");

    // With no right to list, a folder is named only if it holds a file that may be read.
    let f = Fixture::new(&[("open/a", "x"), ("closed/a", "x")]);
    let f = Fixture { run: gated(&json!({"read_file": {"file_path": "open/.*"}, "find_files": {}})).1, ..f };
    has(&f.call("find_files", json!({"glob": "*", "path": "Open"})).await.content, "did you mean `open`");
    assert_eq!(
        f.call("find_files", json!({"glob": "*", "path": "Closed"})).await.content,
        "Error: `Closed` does not exist"
    );
}

impl crate::host::Host for Person {
    fn event(&self, _: crate::host::Event) {}
}
