//! Starts the sandbox once to see that it works, and keeps what all confined commands share.
//!
//! Invariant: a backend has a write broker only if one has answered a command's write on this system.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;

use super::covers::Covers;
use super::masks::Masks;
use super::protection::{Ground, Protection};
use super::settings::SandboxSettings;
use super::surroundings::Surrounding;
use super::tool_settings::ToolSettings;
use crate::changes::Changes;
use crate::common::state::{hex_digest, lock, make_private_dir, write_private};
use crate::git::logins::Logins;
use crate::git::{ControlFiles, Layout, Repository, UserGitConfig};
use crate::network::{Credentials, Lease, Network, Router, Tls, trust};
use crate::sandbox::scratch::{self, Scratch};
use crate::sandbox::{
    Brokering, Guard, HOME, Held, Launcher, Mounts, Plan, Ruling, StartError, Watchers, WorkspaceMount, Write, system,
};

/// In the run's folder: the roots that commands trust.
const TRUST: &str = "trust";

pub struct Backend {
    pub launcher: Launcher,
    pub has_broker: bool,
    /// The system, `/tmp` and the home folder.
    pub base: Mounts,
    /// The toolchains and the person's own folders, which lie over the folders around the workspace.
    pub shown: Mounts,
    pub protection: Mutex<Protection>,
    pub surroundings: Mutex<HashMap<PathBuf, Surrounding>>,
    pub logins: Mutex<Logins>,
    pub git: UserGitConfig,
    pub tools: ToolSettings,
    pub credentials: Arc<Credentials>,
    /// The person's answer about files that a scan could not save, which holds until Progent ends.
    pub may_change_unsaved: tokio::sync::OnceCell<bool>,
    root: PathBuf,
    masks: Mutex<Option<(Vec<PathBuf>, Arc<Masks>)>>,
    network: Network,
    /// Made for the first command.
    tls: Mutex<Option<Arc<Tls>>>,
    scratch: Scratch,
    home: PathBuf,
    /// The file whose lock all brokers of the workspace share.
    write_lock: PathBuf,
}

impl Backend {
    pub fn start(
        repository: &Repository,
        changes: &Changes,
        settings: &SandboxSettings,
        state: &Path,
    ) -> Result<Self, StartError> {
        let workspace = &repository.workspace;
        let root = workspace.root();
        let program = system::find_program("bwrap", root).ok_or(StartError::NotInstalled)?;
        let home = state.join("home");
        let scratch = make_private_dir(&home).and_then(|()| Scratch::new(&state.join("runs")));
        let scratch = scratch.map_err(StartError::StateFolder)?;
        let launcher = Launcher::new(program, settings.limits, scratch.path())?;

        scratch::unlock(&home);
        let mut tools = ToolSettings::install(root, &home).map_err(StartError::StateFolder)?;
        let read_only = [system::toolchains(root, &tools.paths), settings.read_only.clone()].concat();
        let outside = Vec::from_iter(read_only.iter().chain(&settings.writable).map(PathBuf::as_path));
        let mut base = Mounts::system();
        base.share_as(&scratch.tmp(), Path::new("/tmp"));
        base.parents_in_tmp(outside.iter().copied().chain([root]));
        base.share_as(&home, Path::new(HOME));
        make_private_dir(&scratch.path().join(TRUST)).map_err(StartError::StateFolder)?;
        base.show_as(&scratch.path().join(TRUST), Path::new(trust::FOLDER));
        tools.link(&mut base, &outside);

        let mut shown = Mounts::default();
        read_only.iter().for_each(|path| shown.show(path));
        settings.writable.iter().for_each(|path| shown.share(path));
        let is_visible = |path: &&PathBuf| {
            outside.iter().copied().chain(system::SYSTEM.map(Path::new)).any(|above| path.starts_with(above))
        };
        // Progent's own files hold keys and grants, so they are blanked where a folder that is shown holds them.
        let own = workspace.protected().iter().filter(is_visible);
        let own = own.filter(|own| !own.starts_with(root) && own.exists() && !own.is_symlink());
        own.chain(&system::secrets()).for_each(|path| shown.blank(path));
        tools.cover_system_files(&mut shown, scratch.path()).map_err(StartError::StateFolder)?;

        let write_lock = state.join("writes.lock");
        let mut git = UserGitConfig::default();
        let mounts = Mounts([base.0.clone(), shown.0.clone()].concat());
        // Both take a few milliseconds, which start-up thus spends only once.
        let read_settings = || git = UserGitConfig::read(root, repository.layout());
        let has_broker = probe(&launcher, mounts, root, &write_lock, read_settings)
            .map_err(|error| StartError::Refused(error.to_string()))?;
        let holds_nothing_of_ours =
            |folder: &&PathBuf| workspace.protected().iter().all(|own| !own.starts_with(folder));
        git.global_hooks.iter().filter(holds_nothing_of_ours).for_each(|folder| shown.show(folder));
        let ground = Ground {
            root: root.to_owned(),
            own: workspace.protected().to_vec(),
            hooks: git.hooks.clone(),
            common: None,
            has_broker,
            changes: changes.clone(),
        };
        Ok(Self {
            network: Network::new(launcher.namespace.clone()),
            launcher,
            has_broker,
            base,
            shown,
            protection: Mutex::new(Protection::new(ground)),
            surroundings: Mutex::default(),
            logins: Mutex::default(),
            git,
            credentials: Arc::new(Credentials::new(settings.credentials.clone(), std::mem::take(&mut tools.logins))),
            tools,
            may_change_unsaved: tokio::sync::OnceCell::new(),
            root: root.to_owned(),
            masks: Mutex::default(),
            tls: Mutex::default(),
            scratch,
            home,
            write_lock,
        })
    }

    /// A command's use of the proxy.
    pub fn lease(&self, router: Arc<Router>) -> io::Result<Lease> {
        let mut made = lock(&self.tls);
        let establish =
            || trust::establish(&self.scratch.path().join(TRUST), &self.tools.paths, self.tools.texts(), &self.root);
        let tls = made.take().map_or_else(|| establish().map(Arc::new), Ok)?;
        self.network.lease(router, made.insert(tls).clone(), self.credentials.clone())
    }

    pub fn brokering(&self, roots: Vec<PathBuf>, guard: impl Guard + 'static, held: Arc<Mutex<Held>>) -> Brokering {
        Brokering { roots, guard: Box::new(guard), held, lock: self.write_lock.clone() }
    }

    /// The system and the toolchains, with nothing of the workspace.
    pub fn bare_mounts(&self) -> Mounts {
        let mut mounts = Mounts::system();
        mounts.temporary(Path::new("/tmp"));
        system::toolchains(&self.root, &Default::default()).iter().for_each(|path| mounts.show(path));
        system::secrets().iter().for_each(|path| mounts.blank(path));
        mounts
    }

    /// A folder that no command sees unless it is mounted.
    pub fn temporary_folder(&self) -> io::Result<tempfile::TempDir> {
        tempfile::tempdir_in(self.scratch.path())
    }

    pub fn run_folder(&self) -> &Path {
        self.scratch.path()
    }

    /// A file in the run's folder that holds `content`, to be mounted.
    pub fn file_with(&self, content: &[u8]) -> io::Result<PathBuf> {
        let path = self.scratch.path().join(hex_digest(content));
        if path.exists() { Ok(path) } else { write_private(&path, content).map(|()| path) }
    }

    /// Bubblewrap with the system and the toolchains, for a script of Progent's own that may outlive it.
    pub fn lasting_sandbox(&self) -> io::Result<std::process::Command> {
        let mut command = self.launcher.lasting(Mounts([self.base.0.clone(), self.shown.0.clone()].concat()))?;
        command.envs(std::env::join_paths(system::search_path(&self.root)).map(|path| ("PATH", path)));
        Ok(command)
    }

    /// What commands see as `/tmp` and as their home.
    pub fn scratch_folders(&self) -> [PathBuf; 2] {
        [self.scratch.tmp(), self.home.clone()]
    }

    /// Whether the person has set their git up to run programs in this workspace.
    pub fn has_hooks(&self) -> bool {
        let git = lock(&self.protection).ground.common.clone().unwrap_or_else(|| self.root.join(".git"));
        self.git.has_hooks_path || ControlFiles::of([&git]).files.keys().any(|file| file.starts_with(git.join("hooks")))
    }

    /// They must be kept for as long as a command runs under the `covers`.
    pub fn masks_for(&self, covers: &Covers, layout: &Layout) -> io::Result<Arc<Masks>> {
        let git_folder = layout.git.iter().map(|git| &git.own);
        let hidden = Vec::from_iter(covers.hidden_files().chain(covers.hidden_folders()).chain(git_folder).cloned());
        let mut current = lock(&self.masks);
        match &*current {
            Some((known, masks)) if *known == hidden => Ok(masks.clone()),
            _ => {
                let masks = Arc::new(Masks::new(covers, &self.root, self.scratch.path(), &self.git, layout)?);
                Ok(current.insert((hidden, masks)).1.clone())
            }
        }
    }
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
    let writes = Some(Brokering { roots: vec![root.to_owned()], guard, held, lock: lock.to_owned() });
    let mut meanwhile = Some(meanwhile);
    let mut once = || meanwhile.take().into_iter().for_each(|work| work());
    let brokered = launcher.probe(&plan, Some(Watchers { writes, sockets: mpsc::unbounded_channel().0 }), &mut once);
    if brokered.is_ok() {
        return Ok(was_asked.load(Ordering::Relaxed));
    }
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
