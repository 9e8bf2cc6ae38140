//! The process of a stdio server, which ends with us, along with its process group.
//!
//! If Progent is killed outright, nothing signals the group. The kernel then kills the server itself, but the server's
//! children only see their input close.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, ChildStdout, Command};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::lines::Lines;
use crate::common::state::lock;
use crate::workspace::places;

/// How long a server gets to leave once its input has ended, and again after SIGTERM.
const GRACE: Duration = Duration::from_millis(400);
const KEPT_STDERR: usize = 400;

/// How a server is started.
pub struct Launch {
    pub program: OsString,
    pub args: Vec<OsString>,
    /// All of its environment.
    pub env: Vec<(OsString, OsString)>,
    pub folder: PathBuf,
    /// Whether it writes to our own stderr. Otherwise only the end of that output is kept, to explain a failure.
    pub shares_stderr: bool,
}

/// A running server. Dropping this kills its process group.
pub struct Child {
    group: Arc<Group>,
    gone: CancellationToken,
    stderr: Arc<Mutex<Vec<u8>>>,
    _watcher: AbortOnDropHandle<()>,
}

/// The server's process group. It is forgotten once it is killed, since its number may then be given to another.
struct Group(Mutex<Option<Pid>>);

impl Group {
    fn signal(&self, signal: Signal) {
        let mut group = lock(&self.0);
        if let Some(id) = *group {
            // Failure means that the processes have gone already.
            let _ = kill_process_group(id, signal);
        }
        if signal == Signal::KILL {
            *group = None;
        }
    }
}

impl Launch {
    pub fn spawn(&self) -> io::Result<(Child, Lines<ChildStdout>)> {
        #[expect(clippy::disallowed_methods, reason = "the person's config names this program and all its variables")]
        let mut command = Command::new(self.located()?);
        command.args(&self.args).env_clear().envs(self.env.iter().cloned()).current_dir(&self.folder);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(if self.shares_stderr { Stdio::inherit() } else { Stdio::piped() });
        crate::sandbox::detach(&mut command, Vec::new());
        let mut child = command.spawn()?;
        let (input, output) = child.stdout.take().zip(child.stdin.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let group = Arc::new(Group(Mutex::new(child.id().and_then(|id| Pid::from_raw(id as i32)))));
        let gone = CancellationToken::new();
        let stderr: Arc<Mutex<Vec<u8>>> = Arc::default();
        tracing::debug!(program = ?self.program, pid = child.id(), "an MCP server has been started");
        let watcher = tokio::spawn(watch(child, group.clone(), stderr.clone(), gone.clone()));
        Ok((Child { group, gone, stderr, _watcher: AbortOnDropHandle::new(watcher) }, Lines::new(input, output)))
    }

    pub fn shown(&self) -> String {
        let words = [&self.program].into_iter().chain(&self.args).map(|word| word.to_string_lossy());
        format!("In {}:\n{}", self.folder.display(), Vec::from_iter(words).join(" "))
    }

    /// Whether its folder or its program lies in `workspace`, or an argument or a variable names something there.
    pub fn reaches_into(&self, workspace: &Path) -> bool {
        let texts =
            Vec::from_iter(self.args.iter().chain(self.env.iter().map(|(_, it)| it)).map(|it| it.to_string_lossy()));
        // A path may stand in a shell line, in a list of folders, or after an option.
        let parts = texts.iter().flat_map(|text| text.split(|c: char| c.is_whitespace() || "=:,;'\"".contains(c)));
        let named = texts.iter().map(|text| &**text).chain(parts).map(|part| self.folder.join(part));
        let mut paths = named.chain([self.folder.clone()]).chain(self.located());
        let inside = format!("{}/", workspace.display());
        texts.iter().any(|text| text.contains(&inside))
            || paths.any(|path| places(&path).iter().any(|place| place.starts_with(workspace)))
    }

    /// The program is looked up in our own `PATH`, which the server may not be given.
    fn located(&self) -> io::Result<PathBuf> {
        if self.program.as_encoded_bytes().contains(&b'/') {
            return Ok(self.folder.join(&self.program));
        }
        let runs = |file: &Path| file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok();
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut files = std::env::split_paths(&path).map(|folder| folder.join(&self.program));
        files.find(|file| file.is_absolute() && runs(file)).ok_or_else(|| io::Error::other("it is not in PATH"))
    }
}

/// Waits for the server to end, keeps the end of its stderr in `tail` meanwhile, and then cancels `gone`.
async fn watch(
    mut child: tokio::process::Child,
    group: Arc<Group>,
    tail: Arc<Mutex<Vec<u8>>>,
    gone: CancellationToken,
) {
    let pid = child.id();
    let pipe = child.stderr.take();
    let exit = async {
        let status = child.wait().await;
        // What it left behind would hold the pipe open, and calls would wait for nothing.
        group.signal(Signal::KILL);
        match status {
            Ok(status) => tracing::debug!(pid, %status, "an MCP server has ended"),
            Err(error) => tracing::debug!(pid, %error, "an MCP server cannot be waited for, so it is killed"),
        }
    };
    tokio::join!(exit, keep_end(pipe, &tail));
    gone.cancel();
}

async fn keep_end(pipe: Option<ChildStderr>, tail: &Mutex<Vec<u8>>) {
    let Some(mut pipe) = pipe else { return };
    let mut piece = [0; 4096];
    while let Ok(length @ 1..) = pipe.read(&mut piece).await {
        let mut tail = lock(tail);
        tail.extend(&piece[..length]);
        let surplus = tail.len().saturating_sub(KEPT_STDERR);
        tail.drain(..surplus);
    }
}

impl Child {
    /// Ends a server whose input has been closed, by force if need be. Gives the end of what it wrote to stderr.
    pub async fn end(&self) -> String {
        for signal in [Signal::TERM, Signal::KILL] {
            if timeout(GRACE, self.gone.cancelled()).await.is_err() {
                tracing::debug!(?signal, "an MCP server has not left in time, so it gets a signal");
                self.group.signal(signal);
            }
        }
        String::from_utf8_lossy(&lock(&self.stderr)).trim().to_owned()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.group.signal(Signal::KILL);
    }
}
