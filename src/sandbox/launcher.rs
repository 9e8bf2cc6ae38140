//! Starts the sandbox that a plan describes.
//!
//! Invariant: the probe starts as a command does, so a launcher that has passed it can confine one.

use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::net::unix::pipe::Receiver;
use tokio::sync::mpsc;

use super::broker::Brokering;
use super::bubblewrap::{self, StartError};
use super::filter;
use super::limits::Limits;
use super::listener::Listener;
use super::namespace::Namespace;
use super::plan::Plan;
use super::process::{Process, Streams, filled_pipe};
use super::stage::Stage;
use super::syscalls::Syscall;
use crate::workspace::programs::Program;

pub struct Launcher {
    program: Program,
    filter: Vec<u8>,
    /// The network that all of its commands share.
    pub namespace: Arc<Namespace>,
    limits: Limits,
    /// A private folder.
    scratch: PathBuf,
}

/// Who gets a command's system calls.
pub struct Watchers {
    /// Nothing leaves the writes to the mounts alone.
    pub writes: Option<Brokering>,
    /// Gets each `connect` and `listen`. It is closed with none sent if the system refuses a listener.
    pub sockets: mpsc::UnboundedSender<Syscall>,
}

impl Launcher {
    pub fn new(program: Program, limits: Limits, scratch: &Path) -> Result<Self, StartError> {
        let filter = filter::refusals().ok_or(StartError::NoFilter)?;
        let namespace = Namespace::new(&program).map_err(|error| StartError::Refused(error.to_string()))?;
        Ok(Self { program, filter, namespace: Arc::new(namespace), limits, scratch: scratch.to_owned() })
    }

    pub async fn start(&self, plan: &Plan, streams: Streams, watchers: Option<Watchers>) -> io::Result<Process> {
        let (mut process, info) = self.spawn(plan, streams, watchers)?;
        process.adopt(Receiver::from_owned_fd(info.into())?).await?;
        Ok(process)
    }

    /// Runs a plan to its end, and does `meanwhile` while it runs. An error has what bubblewrap or the command said.
    pub fn probe(&self, plan: &Plan, watchers: Option<Watchers>, meanwhile: impl FnOnce()) -> io::Result<()> {
        let (mut said, errors) = io::pipe()?;
        let nothing = || std::fs::File::options().read(true).write(true).open("/dev/null").map(OwnedFd::from);
        let (mut process, _info) = self.spawn(plan, [nothing()?, nothing()?, errors.into()], watchers)?;
        meanwhile();
        let mut complaint = Vec::new();
        said.read_to_end(&mut complaint)?;
        match pollster::block_on(tokio::task::unconstrained(process.wait()))? {
            0 => Ok(()),
            _ => Err(io::Error::other(String::from_utf8_lossy(&complaint))),
        }
    }

    /// Also gives the pipe on which bubblewrap reports the sandbox's first process.
    fn spawn(
        &self,
        plan: &Plan,
        streams: Streams,
        watchers: Option<Watchers>,
    ) -> io::Result<(Process, io::PipeReader)> {
        let mut stage = Stage::new(plan, &self.scratch)?;
        let mut command = tokio::process::Command::from(self.program.command());
        command.args(bubblewrap::arguments(plan, Some(&mut stage))?).env_clear().envs(&plan.environment);
        let (info, info_writer) = io::pipe()?;
        let inherited = [("--info-fd", OwnedFd::from(info_writer)), ("--add-seccomp-fd", filled_pipe(&self.filter)?)];
        for (option, descriptor) in &inherited {
            command.arg(option).arg(descriptor.as_raw_fd().to_string());
        }
        command
            .arg("--chdir")
            .arg(&plan.folder)
            .args(["--die-with-parent", "--remount-ro", "/", "--"])
            .args(&plan.words);

        let listening = watchers.map(|watchers| Listener::start(watchers.writes, watchers.sockets)).transpose()?;
        let (listener, install_filter) = listening.unzip();
        let backstops = self.limits.backstops();
        let before_exec = Box::new(move || {
            stage.mount()?;
            backstops()?;
            install_filter.as_ref().map_or(Ok(()), |install| install())
        });
        let inherited = inherited.into_iter().map(|(_, descriptor)| descriptor).collect();
        let mut process = Process::start_in(self.namespace.descriptors(), command, inherited, streams, before_exec)?;
        process.listener = listener;
        Ok((process, info))
    }

    /// The plan as a command with no network and no write broker, for work of Progent's own. Arguments may be added.
    pub fn offline(&self, plan: &Plan) -> io::Result<std::process::Command> {
        let mut command = self.program.command();
        command.args(bubblewrap::arguments(plan, None)?).env_clear().envs(&plan.environment);
        command.args(["--unshare-net", "--die-with-parent", "--"]).args(&plan.words);
        Ok(command)
    }

    /// A folder that no command sees unless it is mounted.
    pub fn scratch(&self) -> &Path {
        &self.scratch
    }
}
