//! Starts the sandbox once to see that it works, and keeps what all confined commands share.
//!
//! Invariant: a backend has a write broker only if one has answered a command's write on this system.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::mpsc;

use super::activity::Activity;
use super::covers::Covers;
use super::made::MadeRepositories;
use super::masks::Masks;
use super::outside::{Outside, TRUST};
use super::protection::{Ground, Protection};
use super::settings::SandboxSettings;
use super::surroundings::Surrounding;
use super::tool_settings::ToolSettings;
use super::toolchains::Toolchains;
use crate::changes::Changes;
use crate::common::state::{hex_digest, lock, make_private_dir, write_private};
use crate::git::{Copies, Repository, StandIns, UserGitConfig};
use crate::network::{Credentials, Lease, Network, Router, Tls, trust};
use crate::sandbox::scratch::{self, Scratch};
use crate::sandbox::{
    Brokering, Guard, Held, Launcher, Mounts, Plan, Ruling, StartError, Watchers, WorkspaceMount, Write, system,
};

/// A sandbox that is known to work.
pub struct Backend {
    pub launcher: Arc<Launcher>,
    pub has_broker: bool,
    /// The system, `/tmp` and the home folder.
    pub base: Mounts,
    /// The toolchains and the person's own folders, which lie over the folders around the workspace.
    pub shown: Mounts,
    pub protection: Mutex<Protection>,
    pub surroundings: Mutex<HashMap<PathBuf, Surrounding>>,
    activity: Arc<Activity>,
    pub copies: Copies,
    pub made_repositories: Arc<MadeRepositories>,
    /// Nothing if git is not installed.
    pub stand_ins: Option<Arc<StandIns>>,
    pub tools: ToolSettings,
    pub credentials: Arc<Credentials>,
    /// The person's answer about files that a scan could not save, which holds until Progent ends.
    pub may_change_unsaved: tokio::sync::OnceCell<bool>,
    root: PathBuf,
    repository: Arc<Repository>,
    /// Where the toolchains are shown. They are looked into for the first command.
    toolchain_mounts: Vec<PathBuf>,
    toolchains: OnceLock<Mutex<Toolchains>>,
    masks: Mutex<Option<MasksInUse>>,
    pub network: Network,
    /// Made for the first command.
    tls: Mutex<Option<Arc<Tls>>>,
    pub home: PathBuf,
    /// The file whose lock all brokers of the workspace share.
    write_lock: PathBuf,
    /// It comes last, since the others have files in it.
    scratch: Scratch,
}

/// Where the sandbox keeps its files.
pub struct StateFolders<'a> {
    pub own: &'a Path,
    pub home: &'a Path,
}

/// The latest masks, with what they were made for.
struct MasksInUse {
    hidden: Vec<PathBuf>,
    user: Arc<UserGitConfig>,
    masks: Arc<Masks>,
}

impl Backend {
    pub fn start(
        repository: &Arc<Repository>,
        changes: &Changes,
        settings: &SandboxSettings,
        mut tools: ToolSettings,
        activity: Arc<Activity>,
        folders: StateFolders<'_>,
    ) -> Result<Self, StartError> {
        let workspace = &repository.workspace;
        let root = workspace.root();
        let program = repository.programs.find("bwrap").map_err(|_| StartError::NotInstalled)?;
        let state = folders.own;
        let home = folders.home.to_owned();
        let is_apart = |folder: &Path| !is_in_writable(folder, root, settings);
        let scratch = make_private_dir(&home).and_then(|()| Scratch::new(&state.join("runs"), is_apart));
        let scratch = scratch.map_err(StartError::StateFolder)?;
        let launcher = Launcher::new(program, settings.limits, scratch.path())?;

        scratch::unlock(&home);
        tools.install(&home).map_err(StartError::StateFolder)?;
        let toolchain_mounts = system::toolchains(root, &tools.paths);
        let read_only = [toolchain_mounts.clone(), settings.read_only.clone()].concat();
        let outside = Outside { workspace, read_only: &read_only, writable: &settings.writable, home: &home };
        let base = outside.base_mounts(&scratch, &tools).map_err(StartError::StateFolder)?;
        let shown = outside.shown_mounts(&base, &scratch, &mut tools).map_err(StartError::StateFolder)?;

        let write_lock = state.join("writes.lock");
        let mut stand_ins = Ok(None);
        let mounts = Mounts([base.0.clone(), shown.0.clone()].concat());
        // Both take a few milliseconds, which start-up thus spends only once.
        let set_up_git = || {
            repository.user_config();
            stand_ins = StandIns::write(repository.git(), scratch.path());
        };
        let has_broker = probe(&launcher, mounts, root, &write_lock, set_up_git)
            .map_err(|error| StartError::Refused(error.to_string()))?;
        tracing::debug!(has_broker, toolchains = toolchain_mounts.len(), "the sandbox works");
        let ground = Ground {
            root: root.to_owned(),
            own: workspace.protected().to_vec(),
            hooks: Vec::new(),
            has_broker,
            changes: changes.clone(),
            secrets: repository.secrets.clone(),
        };
        Ok(Self {
            network: Network::new(launcher.namespace.clone()),
            launcher: Arc::new(launcher),
            has_broker,
            base,
            shown,
            protection: Mutex::new(Protection::new(ground, activity.clone())),
            activity,
            surroundings: Mutex::default(),
            copies: Copies::new(repository.clone(), scratch.path()),
            made_repositories: Arc::default(),
            stand_ins: stand_ins.map_err(StartError::StateFolder)?.map(Arc::new),
            credentials: Arc::new(Credentials::new(settings.credentials.clone(), std::mem::take(&mut tools.logins))),
            tools,
            may_change_unsaved: tokio::sync::OnceCell::new(),
            root: root.to_owned(),
            repository: repository.clone(),
            toolchain_mounts,
            toolchains: OnceLock::new(),
            masks: Mutex::default(),
            tls: Mutex::default(),
            scratch,
            home,
            write_lock,
        })
    }

    pub fn toolchains(&self) -> &Mutex<Toolchains> {
        self.toolchains.get_or_init(|| Toolchains::new(&self.toolchain_mounts, &self.repository, &self.activity).into())
    }

    /// A command's use of the proxy.
    pub fn lease(&self, router: Arc<Router>) -> io::Result<Lease> {
        let mut made = lock(&self.tls);
        let tls = match made.take() {
            Some(tls) => tls,
            None => {
                let folder = self.scratch.path().join(TRUST);
                Arc::new(trust::establish(&folder, &self.tools.paths, self.tools.texts(), &self.root)?)
            }
        };
        self.network.lease(router, made.insert(tls).clone(), self.credentials.clone())
    }

    pub fn brokering(
        &self,
        mounted_over: Vec<PathBuf>,
        guard: impl Guard + 'static,
        held: Arc<Mutex<Held>>,
    ) -> Brokering {
        Brokering {
            workspace: self.root.clone(),
            mounted_over,
            guard: Box::new(guard),
            held,
            lock: self.write_lock.clone(),
            stand_in: None,
        }
    }

    /// As little as lets this program run, with nothing of the workspace. Each mount adds to the time of a commit.
    pub fn mounts_for(&self, program: &Path) -> Mounts {
        let is_systems = program.canonicalize().is_ok_and(|real| real.starts_with("/usr/bin"));
        let mut mounts = if is_systems { Mounts::system() } else { Mounts::bare(&self.root) };
        mounts.0.retain(|mount| {
            !is_systems || !["/etc", "/opt", "/snap"].iter().any(|folder| mount.target == Path::new(folder))
        });
        mounts
    }

    pub fn run_folder(&self) -> &Path {
        self.scratch.path()
    }

    /// A file in the run's folder that holds `content`, to be mounted.
    pub fn file_with(&self, content: &[u8]) -> io::Result<PathBuf> {
        let path = self.scratch.path().join(hex_digest(content));
        if path.exists() { Ok(path) } else { write_private(&path, content).map(|()| path) }
    }

    /// What commands see as `/tmp` and as their home.
    pub fn scratch_folders(&self) -> [PathBuf; 2] {
        [self.scratch.tmp(), self.home.clone()]
    }

    /// The stand-ins for what is hidden. They must be kept for as long as a command runs under the `covers`.
    pub fn masks_for(&self, covers: &Covers, user: Arc<UserGitConfig>) -> io::Result<Arc<Masks>> {
        let hidden = Vec::from_iter(covers.hidden_files().chain(covers.hidden_folders()).cloned());
        let mut current = lock(&self.masks);
        if let Some(known) = current.as_ref().filter(|known| known.hidden == hidden && Arc::ptr_eq(&known.user, &user))
        {
            return Ok(known.masks.clone());
        }
        let masks = Arc::new(Masks::new(covers, &self.root, self.scratch.path(), &user)?);
        Ok(current.insert(MasksInUse { hidden, user, masks }).masks.clone())
    }
}

/// Whether a command could rename the folder, and so put a link in its place.
fn is_in_writable(folder: &Path, root: &Path, settings: &SandboxSettings) -> bool {
    let mut writable = settings.writable.iter().filter_map(|it| it.canonicalize().ok()).chain([root.to_owned()]);
    writable.any(|writable| folder.starts_with(writable))
}

/// Runs a command as any other is run, and says whether a broker got its write. An error means that none can run.
fn probe(launcher: &Launcher, mounts: Mounts, root: &Path, lock: &Path, meanwhile: impl FnOnce()) -> io::Result<bool> {
    let plan = Plan {
        mounts,
        workspace: Some(WorkspaceMount { root: root.to_owned(), is_writable: false, pins: Vec::new() }),
        folder: root.to_owned(),
        words: ["/bin/sh", "-c", "true 2>/dev/null >.progent-probe; true"].map(String::from).into(),
        ..Plan::default()
    };
    let was_asked = Arc::new(AtomicBool::new(false));
    let guard = Box::new(Refusing(was_asked.clone()));
    let held = Arc::new(Mutex::new(Held::new(Path::new("/nonexistent"))));
    let writes = Some(Brokering {
        workspace: root.to_owned(),
        mounted_over: Vec::new(),
        guard,
        held,
        lock: lock.to_owned(),
        stand_in: None,
    });
    let mut meanwhile = Some(meanwhile);
    let mut once = || {
        if let Some(work) = meanwhile.take() {
            work();
        }
    };
    let brokered = launcher.probe(&plan, Some(Watchers { writes, sockets: mpsc::unbounded_channel().0 }), &mut once);
    if brokered.is_ok() {
        return Ok(was_asked.load(Ordering::Relaxed));
    }
    tracing::debug!("the sandbox does not start with a write broker, and is tried without one");
    launcher.probe(&plan, None, once).map(|()| false)
}

/// The probe's guard, which only notes that it was asked.
struct Refusing(Arc<AtomicBool>);

impl Guard for Refusing {
    fn rule(&mut self, _: &Write) -> Ruling {
        self.0.store(true, Ordering::Relaxed);
        Ruling::Refuse
    }

    fn change(&mut self, _: &[Write], _: &mut dyn FnMut()) {}
}
