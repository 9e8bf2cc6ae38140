//! The workspace's repository as it was before any command ran.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::layout::Layout;
use super::user_config::UserGitConfig;
use crate::common::state::List;
use crate::executor::CallContext;
use crate::host::Question;
use crate::sandbox::system;
use crate::workspace::git::Git;
use crate::workspace::{PlaceKind, Workspace};

/// A pipe in the place of one of git's files would make it wait for ever.
const QUERY_TIME: Duration = Duration::from_secs(5);

pub struct Repository {
    pub workspace: Arc<Workspace>,
    /// The top of the repository that held the workspace before any command ran, so its settings are the person's.
    pub top: Option<PathBuf>,
    /// A git that no command can have written.
    pub program: Option<PathBuf>,
    /// The variables that hold Progent's own keys.
    pub withheld_variables: Vec<std::ffi::OsString>,
    /// The folders outside the workspace that commands can write to.
    pub writable: Vec<PathBuf>,
    /// The workspace's part of the state folder.
    state: PathBuf,
    layout: OnceLock<Layout>,
    /// Set once the person has been asked about the layout.
    layout_asked: OnceLock<()>,
    hooks: OnceLock<Vec<PathBuf>>,
}

impl Repository {
    pub fn new(
        workspace: Arc<Workspace>,
        state: PathBuf,
        withheld_variables: Vec<std::ffi::OsString>,
        writable: Vec<PathBuf>,
    ) -> Self {
        Self {
            top: workspace.root().ancestors().find(|top| top.join(".git").exists()).map(PathBuf::from),
            program: system::find_program("git", workspace.root()),
            workspace,
            withheld_variables,
            writable,
            state,
            layout: OnceLock::new(),
            layout_asked: OnceLock::new(),
            hooks: OnceLock::new(),
        }
    }

    pub fn git(&self) -> Git<'_> {
        Git { program: self.program.as_deref(), root: self.workspace.root() }
    }

    /// Whether the person's git runs, or takes settings from, this path of the workspace.
    pub fn is_hook(&self, path: &str) -> bool {
        let root = self.workspace.root();
        self.hooks().iter().any(|hook| hook.starts_with(root) && root.join(path).starts_with(hook))
    }

    /// The hooks and included settings that git takes from outside `.git`.
    pub fn hooks(&self) -> &[PathBuf] {
        self.hooks.get_or_init(|| UserGitConfig::read(self.workspace.root(), self.layout()).hooks)
    }

    pub fn layout(&self) -> &Layout {
        self.layout.get_or_init(|| Layout::find(&self.workspace))
    }

    /// The layout without the foreign folders that the person has not agreed to, which stay in `foreign`.
    pub async fn agreed_layout(&self, context: &CallContext) -> std::io::Result<Layout> {
        let mut layout = self.layout().clone();
        if layout.foreign.is_empty() {
            return Ok(layout);
        }
        let (stored, places) = (List::<PathBuf>::at(self.state.join("git-folders.json")), self.workspace.places());
        let mut agreed = stored.read()?;
        agreed.extend(places.iter().filter(|it| it.kind == PlaceKind::Added).map(|it| it.path.clone()));
        layout.foreign.retain(|folder| !agreed.iter().any(|above| folder.starts_with(above)));
        if !layout.foreign.is_empty() && self.layout_asked.set(()).is_ok() {
            let question = Question {
                title: "Let commands use the git data that this repository keeps elsewhere?".to_owned(),
                detail: layout.foreign.iter().map(|folder| format!("{}\n", folder.display())).collect(),
                reasons: vec![
                    "the repository names these folders, and commands could read all of the history in them; a yes is \
                     kept for this workspace"
                        .to_owned(),
                ],
                ..Question::default()
            };
            if context.confirm(question).await {
                stored.update(|agreed| agreed.append(&mut layout.foreign))?;
            }
        }
        layout.stores.retain(|store| !layout.foreign.contains(store));
        layout.git.take_if(|git| layout.foreign.contains(&git.common));
        Ok(layout)
    }

    /// The addresses that commands have put into settings, each with its file. All workspaces share the list, since
    /// a repository that a command made may later be a workspace itself.
    pub fn planted_urls(&self) -> List<(PathBuf, String)> {
        let shared = self.state.parent().filter(|above| above.ends_with("workspaces")).and_then(Path::parent);
        List::at(shared.unwrap_or(&self.state).join("git-urls.json"))
    }

    pub fn note_planted_urls(&self, mut urls: Vec<(PathBuf, String)>) -> io::Result<()> {
        if urls.is_empty() {
            return Ok(());
        }
        self.planted_urls().update(|known| {
            known.append(&mut urls);
            known.sort();
            known.dedup();
        })
    }

    /// What a git command that only reads prints in `folder`, if it succeeds.
    pub fn query_git(&self, folder: &Path, arguments: &[&str]) -> Option<String> {
        let mut git = std::process::Command::new(self.program.as_ref()?);
        // This is outside the sandbox, so git must start no helper and fetch no missing object.
        git.args(["-c", "core.fsmonitor=false", "-c", "safe.bareRepository=explicit"]).args(arguments);
        git.env("GIT_ALLOW_PROTOCOL", "none").env("GIT_NO_LAZY_FETCH", "1").current_dir(folder);
        let mut child = git.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
        let (mut output, (sender, receiver)) = (child.stdout.take()?, std::sync::mpsc::channel());
        // Without a thread the sender is dropped, and git is ended as after a time-out.
        drop(std::thread::Builder::new().spawn(move || {
            let mut bytes = Vec::new();
            drop(sender.send(io::Read::read_to_end(&mut output, &mut bytes).map(|_| bytes)));
        }));
        let bytes = receiver.recv_timeout(QUERY_TIME).inspect_err(|_| drop(child.kill()));
        child.wait().ok().filter(|status| status.success())?;
        Some(String::from_utf8_lossy(&bytes.ok()?.ok()?).trim_end_matches('\n').to_owned())
    }
}
