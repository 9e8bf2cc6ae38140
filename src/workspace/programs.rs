//! Starts the programs that Progent itself runs outside the sandbox: git, a signer, `ssh`, bash and bubblewrap.
//!
//! Invariant: such a program is no file that a command could have written, finds none through its `PATH`, and gets
//! none of Progent's keys. Clippy forbids making a command in any other way.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use rustix::process::{Pid, Signal};

use crate::common::text::clip;

/// Linux follows no more symlinks in one path.
const MAX_LINKS: usize = 40;
/// Only the system's packages put links into these, and they are too large to be listed at each start.
const SYSTEM_FOLDERS: [&str; 4] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"];

pub type Environment = BTreeMap<OsString, OsString>;

pub struct Programs {
    /// The workspace, and the other folders that commands can write to.
    writable: Vec<PathBuf>,
    /// The variables that hold Progent's own keys.
    withheld: Vec<OsString>,
    environment: OnceLock<Arc<CleanEnvironment>>,
}

struct CleanEnvironment {
    variables: Environment,
    /// They stand on `PATH` for folders that hold a link to a writable file, and last as long as this does.
    _stand_ins: Vec<tempfile::TempDir>,
}

/// A file that may be run outside the sandbox.
#[derive(Clone)]
pub struct Program {
    path: PathBuf,
    environment: Arc<CleanEnvironment>,
}

impl Programs {
    pub fn new(writable: impl IntoIterator<Item = PathBuf>, withheld: Vec<OsString>) -> Self {
        let writable = writable.into_iter().map(|folder| folder.canonicalize().unwrap_or(folder)).collect();
        Self { writable, withheld, environment: OnceLock::new() }
    }

    /// The first program of this name on the person's `PATH` that no command could have written. The name may also be
    /// an absolute path.
    pub fn find(&self, name: impl AsRef<Path>) -> io::Result<Program> {
        let name = name.as_ref();
        let is_executable =
            |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
        let folders = persons_path().into_iter().chain(name.is_absolute().then(PathBuf::new));
        let path = folders.map(|folder| folder.join(name)).filter(is_executable).find(|path| !self.is_writable(path));
        let missing = || format!("{} is not on PATH, or only where a command could have changed it", name.display());
        let path = path.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, missing()))?;
        Ok(Program { path, environment: self.environment.get_or_init(|| self.clean_environment().into()).clone() })
    }

    /// Whether a command could change what this absolute path leads to, at its end or at a symlink on the way.
    pub fn is_writable(&self, path: &Path) -> bool {
        route(path).iter().any(|step| self.writable.iter().any(|folder| step.starts_with(folder)))
    }

    /// The person's variables, without those that are withheld or that could lead a program to a command's code.
    fn clean_environment(&self) -> CleanEnvironment {
        let mut variables: Environment = std::env::vars_os().collect();
        variables.retain(|name, value| !self.withheld.contains(name) && !self.leads_to_writable(name, value));
        let mut stand_ins = Vec::new();
        let mut path = Vec::new();
        for folder in persons_path().into_iter().filter(|folder| !self.is_writable(folder)) {
            match self.without_writable_links(&folder) {
                Ok(None) => path.push(folder),
                Ok(Some(stand_in)) => {
                    path.push(stand_in.path().to_owned());
                    stand_ins.push(stand_in);
                }
                Err(error) => tracing::debug!(?folder, %error, "a folder is left off the PATH of outside programs"),
            }
        }
        // An empty `PATH` would mean the working folder.
        if path.is_empty() {
            path.push(PathBuf::from("/usr/bin"));
        }
        variables.insert("PATH".into(), std::env::join_paths(path).unwrap_or_else(|_| "/usr/bin".into()));
        CleanEnvironment { variables, _stand_ins: stand_ins }
    }

    /// Through a variable such as `PYTHONPATH` or `BASH_ENV`, a program would load a command's code.
    fn leads_to_writable(&self, name: &OsStr, value: &OsStr) -> bool {
        // The files that these name are guarded one by one.
        let names_settings = ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"].iter().any(|known| name == *known);
        let is_inside = |path: PathBuf| self.writable.iter().any(|folder| path.starts_with(folder));
        !names_settings && std::env::split_paths(value).any(is_inside)
    }

    /// A folder of links to the folder's safe programs, if it has others too.
    fn without_writable_links(&self, folder: &Path) -> io::Result<Option<tempfile::TempDir>> {
        if self.writable.is_empty() || SYSTEM_FOLDERS.iter().any(|system| folder == Path::new(system)) {
            return Ok(None);
        }
        let entries = folder.read_dir()?.collect::<io::Result<Vec<_>>>()?;
        let is_safe = |entry: &&std::fs::DirEntry| {
            entry.file_type().is_ok_and(|kind| !kind.is_symlink()) || !self.is_writable(&entry.path())
        };
        let safe = Vec::from_iter(entries.iter().filter(is_safe));
        if safe.len() == entries.len() {
            return Ok(None);
        }
        let stand_in = tempfile::tempdir()?;
        if self.is_writable(stand_in.path()) {
            return Err(io::Error::other("commands can write to the folder for temporary files"));
        }
        for entry in safe {
            std::os::unix::fs::symlink(entry.path(), stand_in.path().join(entry.file_name()))?;
        }
        Ok(Some(stand_in))
    }
}

impl Program {
    /// The running Progent, whatever has become of its file since it started.
    pub fn ourselves(&self) -> Self {
        Self { path: "/proc/self/exe".into(), environment: self.environment.clone() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The person's variables, as far as the program may have them.
    pub fn environment(&self) -> &Environment {
        &self.environment.variables
    }

    /// A command with those variables, which starts in the root folder.
    #[expect(clippy::disallowed_methods, reason = "this is the one place where a vetted program becomes a command")]
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.env_clear().envs(self.environment()).current_dir("/");
        command
    }
}

/// The absolute folders on the person's `PATH`.
fn persons_path() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).filter(|folder| folder.is_absolute()).collect()
}

/// Each place that the kernel passes on its way along the absolute `path`.
fn route(path: &Path) -> Vec<PathBuf> {
    let mut ahead = Vec::from_iter(path.iter().rev().map(PathBuf::from));
    let mut place = PathBuf::new();
    let mut route = Vec::new();
    let mut links = 0;
    while let Some(name) = ahead.pop().filter(|_| links < MAX_LINKS) {
        if name == Path::new("..") {
            place.pop();
            continue;
        }
        place.push(name);
        route.push(place.components().collect());
        if let Ok(target) = place.read_link() {
            links += 1;
            place.pop();
            ahead.extend(target.iter().rev().map(PathBuf::from));
        }
    }
    route
}

/// A file in memory that holds `bytes`, to be a program's input.
pub fn input_of(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(rustix::fs::memfd_create("input", rustix::fs::MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file)
}

/// Runs `command` to its end while `read` takes its output, and kills it at the time `limit`.
///
/// If it fails, the error has what it complained of.
pub fn run<T>(
    mut command: Command,
    input: impl Into<Stdio>,
    limit: Duration,
    read: impl FnOnce(ChildStdout) -> io::Result<T>,
) -> io::Result<T> {
    let mut errors = input_of(b"")?;
    // In a group of its own, neither Ctrl-C nor a kill of Progent's group stops it half way.
    command.process_group(0).stdin(input).stdout(Stdio::piped()).stderr(errors.try_clone()?);
    let mut child = command.spawn()?;
    // The command still holds its input, which may be a pipe whose writer must notice when the program is gone.
    drop(command);
    let output = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let group = Pid::from_child(&child);
    let (finished, finish) = mpsc::channel::<()>();
    let watchdog = std::thread::Builder::new().spawn(move || {
        let is_late = finish.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout);
        is_late && rustix::process::kill_process_group(group, Signal::KILL).is_ok()
    })?;
    let result = read(output);
    let status = child.wait()?;
    // This tells the watchdog that the program has ended.
    drop(finished);
    if status.success() {
        return result;
    } else if watchdog.join().unwrap_or_default() {
        return Err(io::Error::new(io::ErrorKind::TimedOut, format!("a program took over {} s", limit.as_secs())));
    }
    let mut complaint = Vec::new();
    errors.rewind()?;
    errors.take(1 << 16).read_to_end(&mut complaint)?;
    Err(io::Error::other(clip(String::from_utf8_lossy(&complaint).trim(), 500).to_string()))
}

pub fn read_all(mut output: ChildStdout) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    output.read_to_end(&mut bytes)?;
    Ok(bytes)
}
