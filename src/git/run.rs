//! Runs git outside the sandbox, for the whole program.
//!
//! Invariant: it works only on a real repository or on a folder of Progent's own, never on a private copy. It starts no
//! hook or helper and fetches nothing. Callers use only commands that run no filter.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};

use crate::workspace::programs::{self, Program, Programs, input_of, read_all};

/// A pipe in the place of one of git's files would otherwise hold it up for ever.
const QUERY_TIME: Duration = Duration::from_secs(60);
/// For work whose time grows with a repository's history.
pub const BULK_TIME: Duration = Duration::from_secs(3600);

/// These settings keep git from starting a program or reaching a remote, whatever the repository says.
const INERT: [&str; 7] = [
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
    // Newer versions of git take hooks from settings too. These are the events that our commands cause.
    "hook.reference-transaction.enabled=false",
    "hook.post-index-change.enabled=false",
    "protocol.allow=never",
    "gc.auto=0",
    "core.splitIndex=false",
];

#[derive(Clone)]
pub struct Git {
    /// Nothing if git is not installed.
    program: Option<Program>,
    folder: PathBuf,
    variables: Vec<(&'static str, OsString)>,
    limit: Duration,
}

impl Git {
    /// A git that works in no repository.
    pub fn new(programs: &Programs) -> Self {
        Self::at(programs, Path::new("git"))
    }

    /// The same with a program that has been found before.
    pub fn at(programs: &Programs, program: &Path) -> Self {
        Self { program: programs.find(program).ok(), folder: "/".into(), variables: Vec::new(), limit: QUERY_TIME }
    }

    /// It works in `folder`, and finds the repository from there.
    pub fn in_folder(&self, folder: &Path) -> Self {
        Self { folder: folder.to_owned(), variables: Vec::new(), ..self.clone() }
    }

    /// It works on this git folder, and knows nothing of its working tree.
    pub fn on(&self, git_folder: &Path) -> Self {
        self.in_folder(git_folder).with("GIT_DIR", git_folder).with("GIT_WORK_TREE", git_folder)
    }

    pub fn with(mut self, variable: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((variable, value.into()));
        self
    }

    pub fn within(&self, limit: Duration) -> Self {
        Self { limit, ..self.clone() }
    }

    /// The same git, with time for work that grows with the history.
    pub fn patient(&self) -> Self {
        self.within(BULK_TIME)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn program(&self) -> io::Result<&Program> {
        self.program.as_ref().ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "git is not installed"))
    }

    /// A command with the inert settings, and with only those variables that git needs to find its own.
    pub fn command(&self, arguments: &[&str]) -> io::Result<Command> {
        let program = self.program()?;
        let mut command = program.command();
        let is_needed = |(name, _): &(&OsString, _)| ["PATH", "HOME", "XDG_CONFIG_HOME"].iter().any(|it| name == it);
        command.env_clear().envs(program.environment().iter().filter(is_needed));
        command.env("GIT_NO_LAZY_FETCH", "1").envs(self.variables.iter().cloned()).current_dir(&self.folder);
        command.args(INERT.iter().flat_map(|setting| ["-c", setting]));
        command.args(["--no-replace-objects", "--literal-pathspecs"]).args(arguments);
        Ok(command)
    }

    /// `read` takes the output as it comes.
    pub fn stream<T>(
        &self,
        arguments: &[&str],
        input: impl Into<Stdio>,
        read: impl FnOnce(ChildStdout) -> io::Result<T>,
    ) -> io::Result<T> {
        let name = arguments.first().copied().unwrap_or_default();
        let result = programs::run(self.command(arguments)?, input, self.limit, read);
        // Neither the other arguments nor git's complaint are logged, since they may hold a login.
        tracing::debug!(subcommand = name, folder = ?self.folder, failure = ?result.as_ref().err().map(io::Error::kind), "git has run outside the sandbox");
        result.map_err(|error| io::Error::new(error.kind(), format!("git {name}: {error}")))
    }

    pub fn output(&self, arguments: &[&str], input: impl AsRef<[u8]>) -> io::Result<Vec<u8>> {
        self.stream(arguments, input_of(input.as_ref())?, read_all)
    }

    pub fn lines(&self, arguments: &[&str], input: impl AsRef<[u8]>) -> io::Result<Vec<String>> {
        Ok(String::from_utf8_lossy(&self.output(arguments, input)?).lines().map(str::to_owned).collect())
    }

    /// The first line that it prints, if it succeeds and prints any.
    pub fn answer(&self, arguments: &[&str]) -> Option<String> {
        self.lines(arguments, "").ok()?.into_iter().next().filter(|line| !line.is_empty())
    }

    /// What a command prints that needs the person's own variables, since they may hold settings.
    pub fn as_person(&self, arguments: &[&str]) -> io::Result<Vec<u8>> {
        let mut command = self.program()?.command();
        command.args(arguments).current_dir(&self.folder);
        programs::run(command, Stdio::null(), Duration::from_secs(5), read_all)
    }
}

/// The items as the lines of a program's input.
pub fn as_lines<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| format!("{}\n", item.as_ref())).collect()
}

/// Does work that waits for git, and meanwhile lets the runtime's other tasks go on where it can.
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}
