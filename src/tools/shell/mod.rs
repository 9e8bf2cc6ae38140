//! Splits a bash line into what the gate judges: its simple commands, the files it redirects, and the reasons why
//! those two lists may be incomplete.
//!
//! Nothing here touches the system. Whatever is not understood becomes a doubt.

mod builtins;
mod folders;
mod options;
mod parse;
mod redirects;
mod simple;
#[cfg(test)]
mod tests;
mod text;
mod walk;
mod wrappers;

use std::path::{Path, PathBuf};

/// The longest line that is read, in bytes.
pub const MAX_BYTES: usize = 256 * 1024;
/// The most words and operators in one piece of shell text.
pub const MAX_TOKENS: usize = 50_000;
/// How deep blocks, expansions and wrappers may nest, all counted together.
pub const MAX_DEPTH: usize = 32;
/// How deep `case` may nest. The grammar backtracks there, so each level can double the time.
pub const MAX_CASE_DEPTH: usize = 3;
/// The most commands listed for one line, and the most redirects.
pub const MAX_COMMANDS: usize = 1000;
/// The most folders that may be in force at one point, and the deepest `pushd` stack.
pub const MAX_FOLDERS: usize = 16;

/// Everything that a line may do, as far as its text tells.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Line {
    /// Every simple command. Substitutions come before the command that uses them, wrappers before what they wrap.
    pub commands: Vec<Command>,
    /// Every file that a redirect opens.
    pub redirects: Vec<Redirect>,
    /// Why the line is at best an ask, in plain words.
    pub doubts: Vec<String>,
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
}

/// A file opened by a redirect. There is one for each folder that may be in force.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Redirect {
    /// Whether the file is written rather than read.
    pub write: bool,
    /// The target joined to the folder in force, and not otherwise normalised.
    pub path: PathBuf,
}

/// Splits `line`, which starts in the absolute, symlink-free folder `start`.
pub fn split(line: &str, start: &Path, is_dir: &dyn Fn(&Path) -> bool) -> Line {
    walk::Walker::new(start, is_dir).line(line)
}
