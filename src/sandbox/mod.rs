//! Confines commands: what the policy hides from the file tools, the kernel hides from every program.
//!
//! A command passes through these modules:
//!
//! 1. `protection` scans the workspace and asks the policy what may be done with each file.
//! 2. `plan` turns that into mounts, and `masks` makes the stand-ins for hidden files. `view` adds the folders
//!    around the workspace, and its repository as `layout` found it.
//! 3. `backend` starts the command under `bubblewrap`, with what `system` shows of the machine.
//! 4. `running` or `background` supervises it within `limits`, while `network` judges its connections and `broker`
//!    helps its git.
//! 5. `sweep` finds the files that it was not allowed to create, and `quarantine` moves them away.
//! 6. `effects` has its other changes judged, and those that are refused put back.
//!
//! Invariant: a command runs unconfined only if the person vouched for a container, or agreed to that command.

mod backend;
mod background;
mod broker;
mod bubblewrap;
mod capture;
mod effects;
mod index_logins;
mod java;
#[cfg(target_os = "linux")]
mod launch;
mod layout;
mod limits;
mod logins;
mod masks;
mod network;
mod opened;
mod places;
mod plan;
mod process;
mod protection;
mod quarantine;
mod redact;
mod repos;
mod reveal;
mod running;
mod scratch;
mod skip_worktree;
mod stage;
mod surroundings;
mod sweep;
mod system;
mod tool_settings;
mod view;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

pub use broker::{Address, GitNeeds, is_harmless_variable, run_as_client};
pub use logins::holds_logins;
pub use network::{Binding, BoundHost, MIN_SECRET_BYTES, NetworkSettings, Request, Route, Router, Secret};
pub use process::detach;
pub use repos::{is_harmless_setting, is_own_strategy};
pub use scratch::remove_folder;
use serde::Deserialize;
pub use system::virtual_environment;
use tokio::sync::Mutex;

use self::backend::Backend;
use self::background::Jobs;
use self::bubblewrap::StartError;
use self::reveal::Revealed;
use crate::workspace::Workspace;
use crate::workspace::checkpoint::{CheckpointConfig, Checkpoints};

/// What a command may change beyond what needs no question.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct WritePermissions {
    /// Paths under an ask rule.
    pub ask_paths: bool,
    /// Repositories, but for their hooks and config.
    pub git: bool,
    /// Their config too, which is then checked afterwards.
    pub git_config: bool,
    /// The line was taken for git alone, so its programs must not be found in the workspace.
    pub git_only: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// In the sandbox; if it cannot start, each command is asked about
    Auto,
    /// Not at all: you vouch for a container around the whole program
    External,
    /// Calls are only judged, as if the sandbox worked.
    #[value(skip)]
    #[serde(skip)]
    Assumed,
    /// Calls are only judged, and another program runs them on this machine.
    #[value(skip)]
    #[serde(skip)]
    Foreign,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxSettings {
    pub mode: Mode,
    pub build_folders: Vec<String>,
    pub read_only: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub pass_env: Vec<String>,
    /// Hidden files that commands may read, relative to the workspace.
    pub reveal: Vec<PathBuf>,
    pub limits: limits::Limits,
    /// The variables that hold Progent's own keys.
    #[serde(skip)]
    pub withheld_variables: Vec<OsString>,
    /// The keys themselves.
    #[serde(skip)]
    pub keys: Vec<String>,
    /// Those of the variables in `network.credentials` that are set.
    #[serde(skip)]
    pub credentials: Vec<(Binding, Secret)>,
}

impl Default for SandboxSettings {
    fn default() -> Self {
        let build_folders = ["target", "node_modules", ".venv", "__pycache__", ".pytest_cache"].map(Into::into).into();
        Self {
            mode: Mode::Auto,
            build_folders,
            read_only: Vec::new(),
            writable: Vec::new(),
            pass_env: Vec::new(),
            reveal: Vec::new(),
            limits: limits::Limits::default(),
            withheld_variables: Vec::new(),
            keys: Vec::new(),
            credentials: Vec::new(),
        }
    }
}

pub struct Sandbox {
    pub workspace: Arc<Workspace>,
    pub checkpoints: Checkpoints,
    settings: SandboxSettings,
    /// This workspace's part of the state folder.
    state: PathBuf,
    /// Keeps that from being pruned.
    claim: OnceLock<Option<std::fs::File>>,
    /// Started by the first command, since many requests need none.
    backend: OnceLock<Result<Backend, StartError>>,
    /// Held by the command in the foreground, and while sweeping.
    foreground: Mutex<()>,
    jobs: Jobs,
    layout: OnceLock<layout::Layout>,
    /// Set once the person has been asked about the layout.
    layout_asked: OnceLock<()>,
    places_opened: OnceLock<()>,
    revealed: std::sync::Mutex<Revealed>,
    git_hooks: OnceLock<Vec<PathBuf>>,
    /// The top of the repository that held the workspace before any command ran, so its settings are the person's.
    repository: Option<PathBuf>,
}

impl Sandbox {
    pub fn new(workspace: Arc<Workspace>, settings: SandboxSettings, state: PathBuf) -> Self {
        let (backend, git_hooks) = (OnceLock::new(), OnceLock::new());
        let config = CheckpointConfig {
            program: fastrand::u32(..),
            git: system::find_program("git", workspace.root()),
            workspace: workspace.clone(),
            folder: state.join("checkpoints"),
            build_folders: settings.build_folders.clone(),
            keys: settings.keys.clone(),
        };
        Self {
            checkpoints: Checkpoints::new(config),
            revealed: Revealed::new(&settings.reveal).into(),
            claim: OnceLock::new(),
            layout: OnceLock::new(),
            layout_asked: OnceLock::new(),
            places_opened: OnceLock::new(),
            repository: workspace.root().ancestors().find(|top| top.join(".git").exists()).map(PathBuf::from),
            workspace,
            settings,
            state,
            backend,
            foreground: Mutex::new(()),
            jobs: Jobs::default(),
            git_hooks,
        }
    }

    /// Marks the workspace's state as in use. Whatever needs a state folder that cannot be written reports that itself.
    pub fn claim_state(&self) {
        self.claim.get_or_init(|| crate::common::state::Owner::claim(&self.state, self.workspace.root()).ok());
    }

    /// Nothing if the person vouches for a container.
    fn backend(&self) -> Option<&Result<Backend, StartError>> {
        (self.settings.mode == Mode::Auto).then(|| {
            self.backend.get_or_init(|| Backend::start(&self.workspace, &self.settings, &self.state, self.layout()))
        })
    }

    /// Whether the person's git runs, or takes settings from, this path of the workspace.
    pub fn is_git_hook(&self, path: &str) -> bool {
        let root = self.workspace.root();
        let hooks = self.git_hooks.get_or_init(|| masks::UserGitConfig::read(root, self.layout()).hooks);
        hooks.iter().any(|hook| hook.starts_with(root) && root.join(path).starts_with(hook))
    }

    pub fn confines(&self) -> bool {
        matches!(self.backend(), Some(Ok(_)))
    }

    /// Whether a command could change something lasting at or under `path` that no change set shows. `None` is any path.
    pub fn is_unwatched(&self, path: Option<&std::path::Path>) -> bool {
        let is_confined = self.settings.mode == Mode::Assumed || self.confines();
        let Some(path) = path else { return !is_confined || !self.settings.writable.is_empty() };
        let mut writable = self.settings.writable.iter().filter_map(|folder| folder.canonicalize().ok());
        !path.starts_with(self.workspace.root())
            && (writable.any(|folder| path.starts_with(&folder) || folder.starts_with(path))
                || !is_confined && (!path.starts_with("/tmp") || self.workspace.root().starts_with(path)))
    }

    /// Why the sandbox cannot start, and how to mend it.
    pub fn fault(&self) -> Option<&StartError> {
        self.backend()?.as_ref().err()
    }

    pub fn status(&self) -> String {
        match self.backend() {
            Some(Ok(_)) => "bubblewrap".to_owned(),
            Some(Err(fault)) => format!("unavailable, so every command asks first and then runs unconfined: {fault}"),
            None => "external: commands run unconfined, in the container that you vouch for".to_owned(),
        }
    }

    /// What the model should know, so that it does not keep trying what the sandbox forbids.
    pub fn explain(&self) -> &'static str {
        match self.settings.mode {
            Mode::External | Mode::Assumed | Mode::Foreign => "Commands run in bash with no input.",
            Mode::Auto => {
                "Commands run in bash with no input, in a sandbox with no sudo. The workspace, /tmp and a private \
                $HOME are writable; the system and the toolchains are read-only; files that the policy protects are \
                hidden or read-only, and changes that it refuses are put back. Only git commands that the line itself \
                spells can write to .git, sign or push. The network is reached only through the HTTP(S) proxy in the \
                environment, for hosts that the user allows. Plain TCP reaches only allowed ports of localhost, and \
                names do not resolve, so a client that ignores the proxy needs run_outside for any other host. The \
                file tools share /tmp and $HOME (/sandbox/home), and can read the toolchains. The user can add a folder \
                to read with /add-dir, and let commands read a hidden file with /reveal. What cannot work in a sandbox, \
                such as Docker, needs run_outside if you have that tool, or else the user can run it with !command."
            }
        }
    }
}
