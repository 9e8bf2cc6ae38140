//! What all commands of one workspace share.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::activity::Activity;
use super::aliases::AliasSources;
use super::backend::{Backend, StateFolders};
use super::jobs::Jobs;
use super::settings::{Mode, SandboxSettings};
use super::tool_settings::ToolSettings;
use crate::changes::{Changes, ChangesConfig};
use crate::common::state::{Owner, lock};
use crate::gate::Aliases;
use crate::git::Repository;
use crate::network::{LateAnswers, OwnServer};
use crate::sandbox::StartError;
use crate::secrets::{MIN_KEY_BYTES, Secrets};
use crate::workspace::Workspace;
use crate::workspace::programs::Programs;

pub struct Runner {
    pub workspace: Arc<Workspace>,
    pub changes: Changes,
    pub git: Arc<Repository>,
    /// The gate must be given these.
    pub aliases: Arc<Aliases>,
    alias_sources: Mutex<Option<AliasSources>>,
    activity: OnceLock<Arc<Activity>>,
    pub(super) settings: SandboxSettings,
    /// This workspace's part of the state folder, or its draft's.
    pub(super) state: PathBuf,
    /// The commands' home folder. Drafts share it with their workspace, so that nothing needs downloading again.
    pub(super) home: PathBuf,
    /// Held by the command in the foreground.
    pub(super) foreground: tokio::sync::Mutex<()>,
    pub(super) jobs: Jobs,
    /// These last until the request ends.
    pub late_answers: Arc<LateAnswers>,
    /// Holds long output where there is no sandbox with a `/tmp` for it.
    pub(super) output_folder: OnceLock<Option<tempfile::TempDir>>,
    pub(super) places_opened: OnceLock<()>,
    /// The hidden files that the person lets commands read until Progent ends.
    pub(super) revealed: Mutex<BTreeSet<PathBuf>>,
    tools: ToolSettings,
    /// Keeps the state from being pruned.
    claim: OnceLock<Option<std::fs::File>>,
    /// Started by the first command, since many requests need none.
    backend: OnceLock<Result<Backend, StartError>>,
}

impl Runner {
    pub fn new(workspace: Arc<Workspace>, mut settings: SandboxSettings, shared: PathBuf) -> Self {
        let state = settings.draft.clone().unwrap_or_else(|| shared.clone());
        let home = shared.join("home");
        let writable = [workspace.root().to_owned(), home.clone(), state.join("runs"), shared.join("pnpm-store")];
        let programs =
            Programs::new(writable.into_iter().chain(settings.writable.clone()), settings.withheld_variables.clone());
        if settings.draft.is_some() {
            // What a command wrote there would reach the person with no review.
            settings.read_only.append(&mut settings.writable);
        }
        let tools = ToolSettings::read_all(workspace.root(), &settings.pass_env);
        let logins = tools.logins.iter().filter(|login| !login.may_be_name).map(|login| login.secret.real().to_owned());
        settings.secrets.add_keys(logins.filter(|login| login.len() >= MIN_KEY_BYTES));
        let secrets = Arc::new(Secrets::new(settings.secrets.clone(), workspace.clone(), &shared));
        let git = Arc::new(Repository::new(workspace.clone(), Arc::new(programs), secrets, state.clone()));
        let changes = Changes::new(ChangesConfig {
            workspace: workspace.clone(),
            state: state.clone(),
            build_folders: settings.build_folders.clone(),
            git: git.clone(),
            is_draft: settings.draft.is_some(),
        });
        Self {
            workspace,
            changes,
            git,
            revealed: Mutex::new(settings.reveal.iter().cloned().collect()),
            tools,
            aliases: Arc::default(),
            alias_sources: Mutex::default(),
            activity: OnceLock::new(),
            settings,
            state,
            home,
            foreground: tokio::sync::Mutex::new(()),
            jobs: Jobs::default(),
            late_answers: Arc::default(),
            output_folder: OnceLock::new(),
            places_opened: OnceLock::new(),
            claim: OnceLock::new(),
            backend: OnceLock::new(),
        }
    }

    /// Marks the workspace's state as in use. Whatever needs a state folder that cannot be written reports that itself.
    pub fn claim_state(&self) {
        self.claim.get_or_init(|| Owner::claim(&self.state, self.workspace.root()).ok());
    }

    /// Brings the gate's aliases up to date. It comes before anything is written.
    pub fn find_aliases(&self) {
        let mut sources = lock(&self.alias_sources);
        let sources = sources.get_or_insert_with(|| AliasSources::new(self.workspace.root(), self.activity()));
        self.aliases.set(sources.find(&self.workspace, &self.changes));
    }

    pub(super) fn activity(&self) -> Arc<Activity> {
        self.activity.get_or_init(|| Arc::new(Activity::new())).clone()
    }

    /// Nothing if the person vouches for a container.
    fn started(&self) -> Option<&Result<Backend, StartError>> {
        let start = || {
            let folders = StateFolders { own: &self.state, home: &self.home };
            Backend::start(&self.git, &self.changes, &self.settings, self.tools.clone(), self.activity(), folders)
                .inspect_err(|error| tracing::debug!(%error, "the sandbox cannot start"))
        };
        (self.settings.mode == Mode::Auto).then(|| self.backend.get_or_init(start))
    }

    /// Nothing if commands run unconfined.
    pub(super) fn backend(&self) -> Option<&Backend> {
        self.started()?.as_ref().ok()
    }

    /// The server that a command runs at this port of the sandbox, or that is published at this port.
    pub fn own_server(&self, port: u16) -> Option<OwnServer> {
        self.backend.get()?.as_ref().ok()?.network.own_server(port)
    }

    pub fn confines(&self) -> bool {
        self.backend().is_some()
    }

    pub fn has_broker(&self) -> bool {
        self.backend().is_some_and(|backend| backend.has_broker)
    }

    /// Whether calls are judged as ones that run in the sandbox.
    pub fn counts_as_confined(&self) -> bool {
        self.confines() || self.settings.mode == Mode::Assumed
    }

    pub fn is_in_draft(&self) -> bool {
        self.settings.draft.is_some()
    }

    pub fn secrets(&self) -> &Secrets {
        &self.git.secrets
    }

    /// Whether a command could change something lasting at or under `path` that no change set shows. `None` is any path.
    pub fn is_unwatched(&self, path: Option<&Path>) -> bool {
        let is_confined = self.settings.mode == Mode::Assumed || self.confines();
        let Some(path) = path else { return !is_confined || !self.settings.writable.is_empty() };
        let mut writable = self.settings.writable.iter().filter_map(|folder| folder.canonicalize().ok());
        !path.starts_with(self.workspace.root())
            && (writable.any(|folder| path.starts_with(&folder) || folder.starts_with(path))
                || !is_confined && (!path.starts_with("/tmp") || self.workspace.root().starts_with(path)))
    }

    /// Why the sandbox cannot start, and how to mend it.
    pub fn fault(&self) -> Option<&StartError> {
        self.started()?.as_ref().err()
    }

    pub fn status(&self) -> String {
        match self.started() {
            Some(Ok(backend)) if backend.has_broker => "bubblewrap".to_owned(),
            Some(Ok(_)) => "bubblewrap, with no write broker on this system: what you change during a command may be taken for its work".to_owned(),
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
                hidden or read-only, what needs the user's yes is held aside, and changes that it refuses are put back. Git works on a private copy of .git, from which \
                commits, refs and the index are carried back when the command ends. The network is reached only through the HTTP(S) proxy in the \
                environment, for hosts that the user allows. Plain TCP reaches only allowed ports of localhost, and \
                names do not resolve, so a client that ignores the proxy needs run_outside for any other host. The \
                file tools share /tmp and $HOME (/sandbox/home), and can read the toolchains. The user can add a folder \
                to read with /add-dir, and let commands read a hidden file with /reveal. What cannot work in a sandbox, \
                such as Docker, needs run_outside if you have that tool, or else the user can run it with !command."
            }
        }
    }
}
