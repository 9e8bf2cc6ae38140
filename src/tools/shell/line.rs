//! What a shell line comes to: its commands, its redirections, and what cannot be known of them.

use std::path::{Path, PathBuf};

/// Everything that a line may do, as far as its text tells.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Line {
    /// Every simple command. Substitutions come before the command that uses them, wrappers before what they wrap.
    pub commands: Vec<Command>,
    /// Every file that a redirect opens.
    pub redirects: Vec<Redirect>,
    /// Why those two lists may be incomplete.
    pub doubts: Vec<Doubt>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Doubt {
    pub about: Unknown,
    /// In plain words.
    pub why: String,
}

/// What the text of a line leaves open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unknown {
    /// Which file a redirect opens.
    Redirect,
    /// The name of a program.
    Program,
    Anything,
}

/// One simple command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    /// Assignments and words, joined by single spaces and quoted only where needed. Expansions stay as written.
    pub text: String,
    /// The names of the variables it assigns, those given to `env` or `sudo` included.
    pub assignments: Vec<String>,
    /// The value of each word, or `None` where that is known only at run time. What `xargs` appends is a last `None`.
    pub words: Vec<Option<String>>,
    /// Whether its inner command is listed too.
    pub wraps: bool,
    /// The folders that it may run in, if the text settles them.
    pub folders: Option<Vec<PathBuf>>,
}

impl Command {
    /// What `word` names from each folder that the command may run in. `None` is a path that the text does not settle.
    pub fn paths(&self, word: Option<&str>) -> Vec<Option<PathBuf>> {
        match (word.map(Path::new), &self.folders) {
            (Some(path), _) if path.is_absolute() => vec![Some(path.to_owned())],
            (Some(path), Some(folders)) => folders.iter().map(|folder| Some(folder.join(path))).collect(),
            _ => vec![None],
        }
    }
}

/// A file opened by a redirect. There is one for each folder that may be in force.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Redirect {
    /// Whether the file is written rather than read.
    pub write: bool,
    /// The target joined to the folder in force, and not otherwise normalised.
    pub path: PathBuf,
}
