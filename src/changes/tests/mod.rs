//! What needs a chosen moment for a kill, a random mix of writers, or a look into the store.

mod kills;
mod random;
mod stored;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::common::state::hex_digest;
use crate::gate::Gate;
use crate::host::Nobody;
use crate::workspace::Workspace;

const OPEN: &str = r#"{"read_file": {}, "write_file": {}}"#;

struct Fixture(tempfile::TempDir);

/// Each path with its mode, and with its text or its link's target.
type Tree = BTreeMap<PathBuf, String>;

fn tree(root: &Path) -> Tree {
    let entries = ignore::WalkBuilder::new(root).standard_filters(false).build().flatten().skip(1);
    let describe = |path: &Path| match path.read_link() {
        Ok(target) => format!("link to {}", target.display()),
        Err(_) => format!(
            "{:o} {}",
            path.metadata().unwrap().permissions().mode(),
            fs::read_to_string(path).unwrap_or_default()
        ),
    };
    entries.map(|entry| (entry.path().strip_prefix(root).unwrap().to_owned(), describe(entry.path()))).collect()
}

impl Fixture {
    fn new() -> Self {
        let fixture = Self(tempfile::tempdir().unwrap());
        fs::create_dir(fixture.path("")).unwrap();
        fixture
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("project").join(name)
    }

    fn state(&self, name: &str) -> PathBuf {
        self.0.path().join("state").join(name)
    }

    fn object(&self, text: &str) -> PathBuf {
        self.state("checkpoints/objects").join(hex_digest(text.as_bytes()))
    }

    fn put(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn tree(&self) -> Tree {
        tree(&self.path(""))
    }

    /// A program with nobody to ask, which has not recovered anything yet.
    fn program(&self, conversation: &str, policy: &str) -> Program {
        self.program_in(conversation, policy, false)
    }

    fn program_in(&self, conversation: &str, policy: &str, is_draft: bool) -> Program {
        let workspace = Arc::new(Workspace::open(&self.path(""), &[]).unwrap());
        // No program is trusted, so none is started. A child would hold the log's lock for a moment after a "kill".
        let programs = Arc::new(crate::workspace::programs::Programs::new(["/".into()], Vec::new()));
        let keys = crate::common::secret_values::SecretValues::with_keys(["a-key".to_owned()]);
        let secrets = Arc::new(crate::secrets::Secrets::new(keys, workspace.clone(), &self.state("")));
        let changes = Changes::new(ChangesConfig {
            workspace: workspace.clone(),
            state: self.state(""),
            build_folders: Vec::new(),
            git: Arc::new(git::Repository::new(workspace, programs, secrets, self.state(""))),
            is_draft,
        });
        changes.switch_to(conversation);
        let gate = Gate::new(Layers::new(policy.parse().unwrap()), Arc::new(Nobody));
        Program { changes, context: CallContext::new(Arc::new(gate)), root: self.path("") }
    }
}

/// One thing that a command or the person does. It may fail, as on a path that is missing.
#[derive(Debug, Clone)]
enum Act {
    Write(&'static str, String),
    Remove(&'static str),
    Rename(&'static str, &'static str),
    MakeFolder(&'static str),
    Link(&'static str),
    SetMode(&'static str, u32),
}

impl Act {
    fn paths(&self) -> Vec<&'static str> {
        match *self {
            Self::Rename(from, to) => vec![from, to],
            Self::Write(path, _)
            | Self::Remove(path)
            | Self::MakeFolder(path)
            | Self::Link(path)
            | Self::SetMode(path, _) => vec![path],
        }
    }

    fn perform(&self, root: &Path) -> io::Result<()> {
        let path = root.join(self.paths()[0]);
        match self {
            // The broker follows a link before it logs, and logs each file of a folder that is renamed.
            Self::Write(..) | Self::SetMode(..) if path.is_symlink() => Err(io::ErrorKind::Unsupported.into()),
            Self::Rename(..) if path.is_dir() => Err(io::ErrorKind::Unsupported.into()),
            Self::Write(_, text) => fs::write(path, text),
            Self::Remove(_) => fs::remove_file(&path).or_else(|_| fs::remove_dir(&path)),
            Self::Rename(_, to) => fs::rename(path, root.join(to)),
            Self::MakeFolder(_) => fs::create_dir(path),
            Self::Link(_) => std::os::unix::fs::symlink("/nowhere", path),
            Self::SetMode(_, mode) => fs::set_permissions(path, fs::Permissions::from_mode(*mode)),
        }
    }
}

struct Program {
    changes: Changes,
    context: CallContext,
    root: PathBuf,
}

impl Program {
    async fn start_command(&self) -> Arc<Recorder> {
        self.changes.record(CallFacts::default(), &self.context).await.unwrap()
    }

    fn act(&self, command: &Recorder, act: &Act) {
        self.act_and(command, act, || ());
    }

    /// `then` comes between the write and the record of its result.
    fn act_and(&self, command: &Recorder, act: &Act, then: impl FnOnce()) {
        let write = |path| Write { path: Path::new(path), touch: Touch::Change, is_folder: false };
        let perform = || {
            drop(act.perform(&self.root));
            then();
        };
        command.change(&Vec::from_iter(act.paths().into_iter().map(write)), perform).unwrap();
    }

    async fn end_command(&self, command: &Arc<Recorder>) {
        command.gone.cancel();
        self.changes.settle(command, Vec::new(), GitOutcome::default(), &self.context).await;
    }

    async fn request(&self, acts: &[Act]) {
        self.changes.begin_request();
        let command = self.start_command().await;
        acts.iter().for_each(|act| self.act(&command, act));
        self.end_command(&command).await;
    }

    async fn undo(&self) -> io::Result<Option<Restored>> {
        self.changes.undo(&self.context).await
    }
}

fn write(path: &'static str, text: &str) -> Act {
    Act::Write(path, text.to_owned())
}
