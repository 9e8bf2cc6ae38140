//! The person's git settings, read before a command starts, and the programs that they name.
//!
//! Invariant: a program that is run from here comes from no folder that a command can write to, nor starts in one.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use super::error::HelperError;
use super::run::Git;
use crate::sandbox::detach;
use crate::workspace::programs::{Environment, Programs, input_of};
use crate::workspace::stamp::Stamp;

/// The person may have to touch a key, or to answer their agent.
const PROGRAM_TIME: Duration = Duration::from_secs(300);

pub struct Setting {
    /// The file as git names it, and its real path.
    pub origin: PathBuf,
    pub file: PathBuf,
    /// It is one of their own, and no repository's.
    pub is_persons: bool,
    pub key: String,
    pub value: String,
}

pub struct Person {
    /// In git's order, so the last of a key holds.
    pub settings: Vec<Setting>,
    pub is_unreadable: bool,
    /// What a relative path in them starts from.
    pub folder: PathBuf,
    programs: Arc<Programs>,
    /// Of the files that the settings came from, or could have.
    stamps: Vec<(PathBuf, Option<Stamp>)>,
}

/// Where git looks for the person's own settings.
pub fn global_files() -> Vec<PathBuf> {
    let home = std::env::home_dir().unwrap_or_default();
    let usual = std::env::var_os("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from);
    let named = std::env::var_os("GIT_CONFIG_GLOBAL").map(PathBuf::from);
    [home.join(".gitconfig"), usual.join("git/config")].into_iter().chain(named).collect()
}

fn stamp_of(file: &Path) -> Option<Stamp> {
    Stamp::at(&file.canonicalize().ok()?)
}

impl Person {
    /// `top` and `git_folder` are those of the workspace's repository, which need not exist.
    pub fn read(git: &Git, programs: Arc<Programs>, top: &Path, git_folder: &Path) -> Self {
        let files = global_files().into_iter().chain([git_folder.join("config")]);
        let mut stamps = Vec::from_iter(files.map(|file| (file.clone(), stamp_of(&file))));
        let listed = git.in_folder(top).as_person(&["config", "-z", "--list", "--show-scope", "--show-origin"]);
        let text = String::from_utf8_lossy(listed.as_deref().unwrap_or_default());
        let fields = Vec::from_iter(text.split_terminator('\0'));
        let mut settings = Vec::new();
        for [scope, origin, entry] in fields.as_chunks().0 {
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            let origin = origin.strip_prefix("file:").map(|file| top.join(file)).unwrap_or_default();
            let file = origin.canonicalize().unwrap_or_default();
            let is_persons = ["global", "system", "command"].contains(scope);
            settings.push(Setting { origin, file, is_persons, key: key.to_owned(), value: value.to_owned() });
        }
        for Setting { file, .. } in &settings {
            if stamps.iter().all(|(known, _)| known != file) {
                stamps.push((file.clone(), stamp_of(file)));
            }
        }
        Self { settings, is_unreadable: listed.is_err(), folder: top.to_owned(), programs, stamps }
    }

    pub fn is_outdated(&self) -> bool {
        self.stamps.iter().any(|(file, stamp)| stamp_of(file) != *stamp)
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

    /// Refuses a command line that names a file which a command could have written.
    pub fn vet(&self, line: &str) -> Result<(), HelperError> {
        let home = std::env::home_dir().unwrap_or_default();
        let words = shlex::split(line.trim_start_matches('!')).unwrap_or_else(|| vec![line.to_owned()]);
        let mut paths = words.iter().flat_map(|word| word.split([' ', '=', ';'])).map(expand_home);
        // Programs also take settings from the home folder, and git from the files that it includes.
        let is_open = |file: &Path| self.programs.is_writable(file) && !file.iter().any(|name| name == ".git");
        let from_open_file = self.settings.iter().any(|setting| setting.value == line && is_open(&setting.file));
        if paths.any(|path| path.is_absolute() && self.programs.is_writable(&path))
            || self.programs.is_writable(&home)
            || from_open_file
        {
            return Err(HelperError::Writable(words.into_iter().next().unwrap_or_default()));
        }
        Ok(())
    }

    /// A shell line from the settings, to which arguments can be added, as git would run it.
    pub fn command(&self, line: &str) -> Result<Command, HelperError> {
        self.vet(line)?;
        let mut command = self.programs.find("/bin/sh")?.command();
        command.args(["-c", &format!("{line} \"$@\""), "sh"]);
        // A prompt for a passphrase must not take over the terminal.
        command.env_remove("GPG_TTY").env("GIT_TERMINAL_PROMPT", "0");
        Ok(command)
    }
}

/// Runs `command` on `input`, and keeps what it prints.
pub async fn output_of(command: Command, input: &[u8]) -> io::Result<std::process::Output> {
    let mut command = tokio::process::Command::from(command);
    detach(&mut command, Vec::new());
    tokio::time::timeout(PROGRAM_TIME, command.kill_on_drop(true).stdin(input_of(input)?).output()).await?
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
