//! Asks git about the workspace, from outside the sandbox.
//!
//! Callers use only commands that start no filter, hook or helper. If git is missing or fails, it knows nothing.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

/// A pipe in the place of one of git's files would otherwise hold it up for ever.
const TIME_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Git<'a> {
    /// A git that no command can have written.
    pub program: Option<&'a Path>,
    pub root: &'a Path,
}

impl Git<'_> {
    /// Those of the relative `paths` that git tracks.
    pub fn tracked(&self, paths: &[&PathBuf]) -> Vec<PathBuf> {
        let inside = paths.iter().filter(|path| path.is_relative()).flat_map(|path| path.to_str());
        let arguments = Vec::from_iter(["--literal-pathspecs", "ls-files", "-z", "--"].into_iter().chain(inside));
        self.output(&arguments, "").split(|byte| *byte == 0).map(|path| OsStr::from_bytes(path).into()).collect()
    }

    /// Empty if git fails.
    pub fn output(&self, arguments: &[&str], input: &str) -> Vec<u8> {
        self.run(arguments, input, read_all).unwrap_or_default()
    }

    pub fn run<T>(
        &self,
        arguments: &[&str],
        input: &str,
        read: impl FnOnce(ChildStdout) -> io::Result<T>,
    ) -> io::Result<T> {
        let in_repository = self.root.ancestors().any(|folder| folder.join(".git").exists());
        let mut git = Command::new(self.program.filter(|_| in_repository).ok_or(io::ErrorKind::NotFound)?);
        git.args(["-c", "core.fsmonitor=false", "-c", "protocol.allow=never", "--no-replace-objects"]).args(arguments);
        git.env_clear()
            .envs(["HOME", "XDG_CONFIG_HOME"].iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        git.env("GIT_NO_LAZY_FETCH", "1").current_dir(self.root).stderr(Stdio::null());
        let mut child = git.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut stdin = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let (finished, finish) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            std::thread::Builder::new().spawn_scoped(scope, move || stdin.write_all(input.as_bytes()))?;
            let watchdog = std::thread::Builder::new().spawn_scoped(scope, move || {
                if finish.recv_timeout(TIME_LIMIT) == Err(mpsc::RecvTimeoutError::Timeout) {
                    drop(child.kill());
                }
                child.wait()
            })?;
            let result = read(stdout);
            drop(finished);
            let succeeded = watchdog.join().is_ok_and(|status| status.is_ok_and(|status| status.success()));
            if succeeded { result } else { Err(io::Error::other("git failed")) }
        })
    }
}

pub fn read_all(mut output: ChildStdout) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    output.read_to_end(&mut bytes).map(|_| bytes)
}
