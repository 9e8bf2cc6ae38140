//! The person's git settings, read before a command starts, and the programs that they name.
//!
//! Invariant: a program that is run from here comes from no folder that a command can write to, nor starts in one.

use std::io;
use std::path::{Path, PathBuf};

use tokio::process::Command;

use super::error::HelperError;
use super::repository::Repository;
use crate::sandbox::detach;
use crate::sandbox::system::{self, Environment};

pub struct Setting {
    pub file: PathBuf,
    pub key: String,
    pub value: String,
}

pub struct Person {
    /// In git's order, so the last of a key holds.
    pub settings: Vec<Setting>,
    /// What a relative path in them starts from.
    pub folder: PathBuf,
    /// The workspace, and the other folders that commands can write to.
    writable: Vec<PathBuf>,
    environment: Environment,
}

impl Person {
    pub fn read(repository: &Repository) -> io::Result<Self> {
        let (root, folder) = (repository.workspace.root(), repository.top.as_deref().unwrap_or(Path::new("/")));
        let listed = repository.query_git(folder, &["config", "-z", "--list", "--show-origin"]);
        // Going on without them could leave a commit unsigned.
        let listed = listed.ok_or_else(|| io::Error::other("git cannot read its settings; see `git config --list`"))?;
        let fields: Vec<&str> = listed.split_terminator('\0').collect();
        let setting = |[origin, entry]: &[&str; 2]| {
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            let file = origin.strip_prefix("file:").and_then(|file| folder.join(file).canonicalize().ok());
            Setting { file: file.unwrap_or_default(), key: key.to_owned(), value: value.to_owned() }
        };
        let mut environment: Environment = std::env::vars_os().collect();
        // A prompt for a passphrase must not take over the terminal.
        environment.retain(|name, _| !repository.withheld_variables.contains(name) && name != "GPG_TTY");
        environment.insert("GIT_TERMINAL_PROMPT".into(), "0".into());
        environment.insert("PATH".into(), std::env::join_paths(system::search_path(root)).map_err(io::Error::other)?);
        let writable = [root.to_owned()].into_iter().chain(repository.writable.clone()).collect();
        Ok(Self {
            settings: fields.as_chunks().0.iter().map(setting).collect(),
            folder: folder.to_owned(),
            writable,
            environment,
        })
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.settings.iter().rfind(|setting| setting.key == key).map(|setting| &*setting.value)
    }

    /// The subsection and value of each `section.*.name`.
    pub fn each<'a>(&'a self, section: &'a str, name: &'a str) -> impl Iterator<Item = (&'a str, &'a Setting)> {
        self.settings.iter().filter_map(move |setting| {
            let middle = setting.key.strip_prefix(section)?.strip_prefix('.')?.strip_suffix(name)?;
            Some((middle.strip_suffix('.').or(middle.is_empty().then_some(""))?, setting))
        })
    }

    fn is_writable(&self, path: &Path) -> bool {
        let real = path.canonicalize().unwrap_or_default();
        self.writable.iter().any(|folder| path.starts_with(folder) || real.starts_with(folder))
    }

    /// Refuses a command line that names a file which a command could have written.
    pub fn vet(&self, line: &str) -> Result<(), HelperError> {
        let home = std::env::home_dir().unwrap_or_default();
        let words = shlex::split(line.trim_start_matches('!')).unwrap_or_else(|| vec![line.to_owned()]);
        let mut paths = words.iter().flat_map(|word| word.split([' ', '=', ';'])).map(expand_home);
        // Programs also take settings from the home folder, and git from the files that it includes.
        let is_open = |file: &Path| self.is_writable(file) && !file.iter().any(|name| name == ".git");
        let from_open_file = self.settings.iter().any(|setting| setting.value == line && is_open(&setting.file));
        if paths.any(|path| path.is_absolute() && self.is_writable(&path)) || self.is_writable(&home) || from_open_file
        {
            return Err(HelperError::Writable(words.into_iter().next().unwrap_or_default()));
        }
        Ok(())
    }

    /// A shell line from the settings, to which arguments can be added, as git would run it.
    pub fn command(&self, line: &str) -> Result<Command, HelperError> {
        self.vet(line)?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &format!("{line} \"$@\""), "sh"]).current_dir("/");
        command.env_clear().envs(&self.environment).kill_on_drop(true);
        Ok(command)
    }
}

/// Runs `command` on `input`, and keeps what it prints.
pub async fn output_of(mut command: Command, input: &[u8]) -> io::Result<std::process::Output> {
    let mut file = tempfile::tempfile()?;
    io::Write::write_all(&mut file, input)?;
    io::Seek::rewind(&mut file)?;
    detach(&mut command, Vec::new());
    command.stdin(file).output().await
}

pub fn expand_home(path: &str) -> PathBuf {
    let below = ["~/", "$HOME/", "${HOME}/"].into_iter().find_map(|home| path.strip_prefix(home));
    below.map_or_else(|| path.into(), |below| std::env::home_dir().unwrap_or_default().join(below))
}

/// A word as git quotes it for a shell, which is also the only form that `git-shell` takes.
pub fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''").replace('!', r"'\!'"))
}

/// The variables that give git these settings, above those of any file.
pub fn as_variables<'a>(settings: impl IntoIterator<Item = (&'a str, &'a str)>) -> Environment {
    let mut all = Environment::new();
    for (index, (key, value)) in settings.into_iter().enumerate() {
        all.insert(format!("GIT_CONFIG_KEY_{index}").into(), key.into());
        all.insert(format!("GIT_CONFIG_VALUE_{index}").into(), value.into());
        all.insert("GIT_CONFIG_COUNT".into(), (index + 1).to_string().into());
    }
    all
}
