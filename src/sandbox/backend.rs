//! Starts bubblewrap once to see that it works, and then builds each command's sandbox.
//!
//! The arguments for everything outside the workspace are worked out once. Each command adds the mounts of its plan.
//!
//! Invariant: the probe starts with the same options as a command, so a backend that exists can confine one.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use tokio::net::unix::pipe::Receiver;
use tokio::process::Command;

use super::broker::Attachment;
use super::bubblewrap::{self, Arguments, HOME, StartError};
use super::layout::Layout;
use super::limits::Limits;
use super::masks::{Masks, Sizes, UserGitConfig, recorded_sizes};
use super::network::{Credentials, Lease, Network, Router, Tls, trust};
use super::plan::Plan;
use super::process::{Process, Streams, detach, filled_pipe, piped_streams};
use super::protection::SandboxConfig;
use super::quarantine::Watch;
use super::scratch::{self, Scratch};
use super::stage::Stage;
use super::system::{self, Environment};
use super::tool_settings::ToolSettings;
use super::view::{View, ViewCache};
use super::{SandboxSettings, repos};
use crate::common::state::{hex_digest, lock, make_private_dir, write_private};
use crate::workspace::Workspace;

/// In the run's folder: the roots that commands trust.
const TRUST: &str = "trust";

pub struct Backend {
    program: PathBuf,
    root: PathBuf,
    /// Everything but the workspace.
    arguments: Arguments,
    filters: Vec<Vec<u8>>,
    /// Where in `arguments` the folders around the workspace go.
    views_at: usize,
    pub view_cache: Mutex<ViewCache>,
    pub git: UserGitConfig,
    masks: Mutex<Option<(Vec<PathBuf>, Arc<Masks>)>>,
    network: Network,
    /// Made for the first command.
    tls: Mutex<Option<Arc<Tls>>>,
    credentials: Arc<Credentials>,
    pub tools: ToolSettings,
    pub watch: Mutex<Watch>,
    scratch: Scratch,
    home: PathBuf,
    limits: Limits,
}

impl Backend {
    pub fn start(
        workspace: &Workspace,
        settings: &SandboxSettings,
        state: &Path,
        layout: &Layout,
    ) -> Result<Self, StartError> {
        let (root, filters) = (workspace.root(), bubblewrap::seccomp_filters()?);
        let program = system::find_program("bwrap", root).ok_or(StartError::NotInstalled)?;
        let network = Network::new(&program).map_err(|error| StartError::Refused(error.to_string()))?;
        let home = state.join("home");
        let scratch = make_private_dir(&home).and_then(|()| Scratch::new(&state.join("runs")));
        let scratch = scratch.map_err(StartError::StateFolder)?;

        scratch::unlock(&home);
        let mut tools = ToolSettings::install(root, &home).map_err(StartError::StateFolder)?;
        let mut arguments = Arguments::base();
        let shown = [system::toolchains(root, &tools.paths), settings.read_only.clone()].concat();
        let outside = || shown.iter().chain(&settings.writable).map(PathBuf::as_path);
        arguments.tmp(&scratch.tmp(), outside().chain([root]));
        arguments.add("--bind", &[&home, Path::new(HOME)]);
        make_private_dir(&scratch.path().join(TRUST)).map_err(StartError::StateFolder)?;
        arguments.add("--ro-bind", &[&scratch.path().join(TRUST), Path::new(trust::FOLDER)]);
        tools.link(&mut arguments, &outside().collect::<Vec<_>>());
        let views_at = arguments.0.len();
        shown.iter().for_each(|path| arguments.show(path));
        settings.writable.iter().for_each(|path| arguments.add("--bind-try", &[path, path]));
        let is_visible =
            |path: &&PathBuf| outside().chain(system::SYSTEM.map(Path::new)).any(|above| path.starts_with(above));
        // Progent's own files hold keys and grants, so they are blanked where a folder that is shown holds them.
        let own = workspace.protected().iter().filter(is_visible);
        let own = own.filter(|own| !own.starts_with(root) && own.exists() && !own.is_symlink());
        own.chain(&system::secrets()).for_each(|path| arguments.blank(path));
        tools.cover_system_files(&mut arguments, scratch.path()).map_err(StartError::StateFolder)?;

        // The probe starts as a command does, so a bubblewrap that lacks one of the options fails here and not later.
        let probe = || {
            let words = ["/bin/sh", "-c", ":"].map(String::from);
            let Invocation { mut command, inherited, info: _kept_open } =
                Invocation::new(&program, &network, &filters, &arguments, Path::new("/"), &words)?;
            detach(&mut command, inherited.iter().map(AsRawFd::as_raw_fd).collect());
            let child =
                command.as_std_mut().stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
            // Both take a few milliseconds, which start-up thus spends only once.
            let git = UserGitConfig::read(root, layout);
            io::Result::Ok((child.wait_with_output()?, git))
        };
        let (probe, git) = probe().map_err(|error| StartError::Refused(error.to_string()))?;
        if !probe.status.success() {
            return Err(StartError::Refused(String::from_utf8_lossy(&probe.stderr).into_owned()));
        }
        let holds_nothing_of_ours =
            |folder: &&PathBuf| workspace.protected().iter().all(|own| !own.starts_with(folder));
        git.global_hooks.iter().filter(holds_nothing_of_ours).for_each(|folder| arguments.show(folder));
        let (own, build_folders) = (workspace.protected().to_vec(), settings.build_folders.clone());
        let config =
            SandboxConfig { root: root.to_owned(), own, hooks: git.hooks.clone(), common: None, build_folders };
        let (watch, masks) = (Mutex::new(Watch::new(config, scratch.path().to_owned())), Mutex::default());
        Ok(Self {
            program,
            root: root.to_owned(),
            arguments,
            views_at,
            view_cache: Mutex::default(),
            filters,
            git,
            masks,
            network,
            tls: Mutex::default(),
            credentials: Arc::new(Credentials::new(settings.credentials.clone(), std::mem::take(&mut tools.logins))),
            tools,
            watch,
            scratch,
            home,
            limits: settings.limits,
        })
    }

    /// A command's use of the proxy.
    pub fn lease(&self, router: Arc<Router>) -> io::Result<Lease> {
        let mut made = lock(&self.tls);
        let establish = || trust::establish(&self.scratch.path().join(TRUST), &self.tools, &self.root).map(Arc::new);
        let tls = made.take().map_or_else(establish, Ok)?;
        self.network.lease(router, made.insert(tls).clone(), self.credentials.clone())
    }

    /// The masks must be kept for as long as the process runs.
    pub async fn spawn(
        &self,
        words: &[String],
        mut environment: Environment,
        plan: &Plan,
        lease: &Lease,
        view: &View,
        attachment: Attachment,
    ) -> io::Result<(Process, Receiver, Arc<Masks>)> {
        trust::point(&mut environment);
        self.credentials.give_stand_ins(&mut environment);
        self.tools.apply(&mut environment)?;
        let (masks, writes) = (self.masks_for(plan, &view.layout)?, view.writes);
        let mut arguments = self.arguments.clone();
        arguments.0.splice(self.views_at..self.views_at, view.below.0.iter().cloned());
        let sizes = if writes.git { recorded_sizes(&self.root, plan, &view.layout).await } else { Sizes::new() };
        let mut stage = Stage::new(&self.root, self.scratch.path(), plan.mounts.len())?;
        arguments.workspace(&self.root, plan, &masks, &sizes, &mut stage)?;
        for (file, content) in masks.overrides(&self.root, &view.layout, writes.git)? {
            arguments.add("--ro-bind", &[&self.file_with(&content)?, &file]);
        }
        arguments.0.extend(view.above.0.iter().cloned());
        // Git would commit what it can read, so a command that may write to a repository gets the stand-ins.
        for file in plan.hidden_files().filter(|file| !writes.git && view.revealed.contains(file)) {
            arguments.show(&self.root.join(file));
        }
        arguments.0.extend(attachment.mounts.0);
        let (streams, output) = piped_streams()?;
        let (folder, streams) = attachment.client.unwrap_or((self.root.clone(), streams));
        let Invocation { mut command, inherited, info } =
            Invocation::new(&self.program, &self.network, &self.filters, &arguments, &folder, words)?;
        command.envs(environment).env("HOME", HOME).env("GIT_CONFIG_GLOBAL", view.git_mode.config());
        // The workspace is a mount of its own, at whose edge git would stop looking for the repository.
        command.envs(view.layout.top.iter().map(|_| ("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1")));
        let (backstops, follow) = (self.limits.backstops(), lease.follow()?);
        let prepare = Box::new(move || {
            stage.as_ref().map_or(Ok(()), Stage::mount)?;
            backstops().and_then(|()| follow())
        });
        command.envs(attachment.variables);
        let mut process =
            Process::start_in(self.network.namespace.descriptors(), command, inherited, streams, prepare)?;
        process.adopt(Receiver::from_owned_fd(info.into())?).await?;
        Ok((process, output, masks))
    }

    /// Starts `words` in a sandbox that has the system's folders and `mounts`, and nothing of the workspace.
    pub async fn spawn_bare(
        &self,
        words: &[String],
        environment: Environment,
        mounts: Arguments,
        folder: &Path,
        streams: Streams,
    ) -> io::Result<Process> {
        let mut arguments = Arguments::base();
        arguments.add("--tmpfs", &[Path::new("/tmp")]);
        system::toolchains(&self.root, &Default::default()).iter().for_each(|path| arguments.show(path));
        system::secrets().iter().for_each(|path| arguments.blank(path));
        arguments.0.extend(mounts.0);
        let Invocation { mut command, inherited, info } =
            Invocation::new(&self.program, &self.network, &self.filters, &arguments, folder, words)?;
        command.envs(environment).env("HOME", "/tmp");
        let mut process = Process::start(command, inherited, streams)?;
        process.adopt(Receiver::from_owned_fd(info.into())?).await?;
        Ok(process)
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
    pub fn lasting_sandbox(&self) -> std::process::Command {
        let mut command = std::process::Command::new(&self.program);
        command.args(self.arguments.0.iter().filter(|word| *word != "--die-with-parent")).env_clear();
        command.envs(std::env::join_paths(system::search_path(&self.root)).map(|path| ("PATH", path)));
        command
    }

    /// What commands see as `/tmp` and as their home.
    pub fn scratch_folders(&self) -> [PathBuf; 2] {
        [self.scratch.tmp(), self.home.clone()]
    }

    /// Whether the person has set their git up to run programs in this workspace.
    pub fn has_hooks(&self) -> bool {
        let git = lock(&self.watch).protection.config.common.clone().unwrap_or_else(|| self.root.join(".git"));
        self.git.has_hooks_path
            || repos::ControlFiles::of([&git]).files.keys().any(|file| file.starts_with(git.join("hooks")))
    }

    fn masks_for(&self, plan: &Plan, layout: &Layout) -> io::Result<Arc<Masks>> {
        let (mut current, hidden) = (
            lock(&self.masks),
            plan.hidden_files()
                .chain(plan.hidden_folders())
                .chain(layout.git.iter().map(|git| &git.own))
                .cloned()
                .collect::<Vec<_>>(),
        );
        match &*current {
            Some((known, masks)) if *known == hidden => Ok(masks.clone()),
            _ => {
                let masks = Arc::new(Masks::new(plan, &self.root, self.scratch.path(), &self.git, layout)?);
                Ok(current.insert((hidden, masks)).1.clone())
            }
        }
    }
}

/// One run of bubblewrap, with an empty environment. The probe and every command get their options from here.
struct Invocation {
    command: Command,
    /// The descriptors that its options name.
    inherited: Vec<OwnedFd>,
    /// Where bubblewrap reports the sandbox's first process.
    info: io::PipeReader,
}

impl Invocation {
    fn new(
        program: &Path,
        network: &Network,
        filters: &[Vec<u8>],
        arguments: &Arguments,
        folder: &Path,
        words: &[String],
    ) -> io::Result<Self> {
        let mut command = Command::new(program);
        command.args(&arguments.0).arg("--chdir").arg(folder).env_clear();
        network.namespace.enter(command.as_std_mut());
        let (info, info_writer) = io::pipe()?;
        let mut inherited = vec![("--info-fd", OwnedFd::from(info_writer))];
        for filter in filters {
            inherited.push(("--add-seccomp-fd", filled_pipe(filter)?));
        }
        command.args(inherited.iter().flat_map(|(option, fd)| [(*option).to_owned(), fd.as_raw_fd().to_string()]));
        command.args(["--remount-ro", "/", "--"]).args(words);
        Ok(Self { command, inherited: inherited.into_iter().map(|(_, fd)| fd).collect(), info })
    }
}
