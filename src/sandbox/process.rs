//! Starts a command with no input and one output pipe, and makes sure that nothing of it is left when it ends.
//!
//! The command gets a session of its own. Killing the first process of the sandbox makes the kernel kill the rest.
//!
//! Invariant: a command has no terminal, and inherits no descriptor but those that it is given.

use std::io::{self, PipeWriter};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use futures_util::future::{BoxFuture, FutureExt, Shared};
use rustix::process::{Pid, Signal};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::process::Command;

use super::listener::Listener;

/// Standard input, output and error.
pub type Streams = [OwnedFd; 3];

/// Runs in the child just before `exec`, so it may neither allocate nor lock.
pub type BeforeExec = Box<dyn Fn() -> io::Result<()> + Send>;

/// A command that has started. Dropping it kills all of its processes.
pub struct Process {
    /// The exit status, or nothing if it cannot be had.
    status: Shared<BoxFuture<'static, Option<ExitStatus>>>,
    group: Option<Pid>,
    /// The first process of the sandbox, which is the last to die.
    init: Option<OwnedFd>,
    /// The root folder of the sandbox, as seen from outside.
    pub root: Option<std::path::PathBuf>,
    pub(super) listener: Option<Listener>,
}

impl Process {
    /// Also gives the pipe that has stdout and stderr, in the order written. `inherited` stay open in the child.
    pub fn spawn(command: Command, inherited: Vec<OwnedFd>) -> io::Result<(Self, Receiver)> {
        let (streams, output) = piped_streams()?;
        Ok((Self::start(command, inherited, streams)?, output))
    }

    pub fn start(mut command: Command, inherited: Vec<OwnedFd>, [input, output, errors]: Streams) -> io::Result<Self> {
        command.stdin(input).stdout(output).stderr(errors);
        detach(&mut command, inherited.iter().map(AsRawFd::as_raw_fd).collect());
        let mut child = command.spawn()?;
        let group = child.id().and_then(|id| Pid::from_raw(id as i32));
        let status = async move { child.wait().await.ok() }.boxed().shared();
        Ok(Self { status, group, init: None, root: None, listener: None })
    }

    /// The same inside `namespaces`, and faster. Only the program, arguments and variables of `command` count.
    pub(super) fn start_in(
        namespaces: &[OwnedFd],
        command: Command,
        inherited: Vec<OwnedFd>,
        streams: Streams,
        before_exec: BeforeExec,
    ) -> io::Result<Self> {
        let detach = detachment(inherited.iter().map(AsRawFd::as_raw_fd).collect());
        let pid =
            super::spawn::spawn(command.as_std(), &streams, namespaces, &|| before_exec().and_then(|()| detach()))?;
        tracing::debug!(pid = pid.as_raw_pid(), "bubblewrap has started");
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let process = Self {
            status: receiver.map(Result::ok).boxed().shared(),
            group: Some(pid),
            init: None,
            root: None,
            listener: None,
        };
        std::thread::Builder::new().spawn(move || {
            let wait = || rustix::process::waitpid(Some(pid), rustix::process::WaitOptions::empty());
            if let Ok(Some((_, status))) = rustix::io::retry_on_intr(wait) {
                // Nobody waits for the status of a process that has been dropped.
                let _ = sender.send(ExitStatus::from_raw(status.as_raw()));
            }
        })?;
        Ok(process)
    }

    /// Learns the sandbox's first process from what bubblewrap writes to its `--info-fd`.
    pub(super) async fn adopt(&mut self, mut info: Receiver) -> io::Result<()> {
        let mut text = Vec::new();
        while !text.contains(&b'}') && info.read_buf(&mut text).await? > 0 {}
        let info: serde_json::Value = serde_json::from_slice(&text).unwrap_or_default();
        let Some(pid) = info["child-pid"].as_i64().and_then(|pid| Pid::from_raw(pid as i32)) else { return Ok(()) };
        self.root = Some(format!("/proc/{}/root", pid.as_raw_pid()).into());
        self.init = rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty()).ok();
        Ok(())
    }

    /// The exit status as a shell reports it. Can be cancelled and called again.
    pub async fn wait(&mut self) -> io::Result<i32> {
        let status = self.status.clone().await.ok_or_else(|| io::Error::other("the exit status was lost"))?;
        Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)))
    }

    /// Kills whatever is left, and waits until it is gone.
    pub async fn end(mut self) {
        let init = self.kill();
        self.status.clone().await;
        // A process descriptor becomes readable, like a pipe, when its process has ended.
        if let Some(Ok(init)) = init.map(Receiver::from_owned_fd_unchecked) {
            // This fails only when the runtime is shutting down.
            drop(init.readable().await);
        }
        // A write that the broker has begun for the command must be over too.
        if let Some(listener) = self.listener.take() {
            listener.end().await;
        }
    }

    /// Gives the sandbox's first process, to be waited for. A signal fails only if its processes have gone already.
    fn kill(&mut self) -> Option<OwnedFd> {
        if let Some(init) = &self.init {
            let _ = rustix::process::pidfd_send_signal(init, Signal::KILL);
        }
        if let Some(group) = self.group.take() {
            let _ = rustix::process::kill_process_group(group, Signal::KILL);
        }
        self.init.take()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// No input, and one pipe for both outputs.
pub fn piped_streams() -> io::Result<(Streams, Receiver)> {
    let (reader, writer) = io::pipe()?;
    let streams = [std::fs::File::open("/dev/null")?.into(), writer.try_clone()?.into(), writer.into()];
    Ok((streams, Receiver::from_owned_fd(reader.into())?))
}

/// A pipe that already holds `bytes`, which must fit its buffer.
pub fn filled_pipe(bytes: &[u8]) -> io::Result<OwnedFd> {
    let (reader, mut writer): (_, PipeWriter) = io::pipe()?;
    io::Write::write_all(&mut writer, bytes)?;
    Ok(reader.into())
}

/// Takes the child off our terminal, ties its life to ours, and closes every descriptor but `inherited`.
#[allow(unsafe_code, reason = "code that runs between fork and exec can only be given through an unsafe function")]
pub fn detach(command: &mut Command, inherited: Vec<RawFd>) {
    // SAFETY: the function makes system calls only; it neither allocates nor locks.
    unsafe { command.pre_exec(detachment(inherited)) };
}

#[allow(unsafe_code, reason = "descriptors are named by number between fork and exec")]
fn detachment(inherited: Vec<RawFd>) -> impl Fn() -> io::Result<()> {
    move || {
        rustix::process::setsid()?;
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        // SAFETY: only sets a flag on descriptors. Kernels before 5.11 refuse it, and ours have the flag anyway.
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
        for &descriptor in &inherited {
            // SAFETY: `spawn` holds the descriptor open.
            rustix::io::fcntl_setfd(
                unsafe { std::os::fd::BorrowedFd::borrow_raw(descriptor) },
                rustix::io::FdFlags::empty(),
            )?;
        }
        Ok(())
    }
}
