//! Splits a bash line into what the gate judges: its simple commands, the files that it redirects, and its doubts. A
//! doubt is a reason why those two lists may be incomplete, and the gate never allows a line that has one without
//! asking.
//!
//! `parse` turns the text into a syntax tree, and `walk` visits that tree in the order in which bash would run it.
//! `simple` lists each command, `builtins` and `wrappers` find the commands that it runs in turn, `redirects` lists the
//! files, and `folders` tracks the working folder that they are relative to.
//!
//! Invariant: every command and redirect that the text of the line spells is listed, or else there is a doubt. Nothing
//! here runs anything or touches the system.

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

use self::folders::Folders;
use self::parse::Dialect;
use self::redirects::Descriptors;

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

/// Splits `line`, which starts in the absolute, symlink-free folder `start`.
pub fn split(line: &str, start: &Path, is_dir: &dyn Fn(&Path) -> bool) -> Line {
    let walker = Walker {
        found: Line::default(),
        start,
        is_dir,
        dialect: Dialect::Bash,
        depth: 0,
        cd_count: 0,
        relative_redirects: 0,
        unordered: 0,
        abandoned: Folders::UNREACHABLE,
        flags: LineFlags::default(),
        descriptors: Descriptors::default(),
    };
    walker.line(line)
}

/// The state of the walk over one line. Each submodule adds the methods for its part of the grammar.
struct Walker<'a> {
    found: Line,
    start: &'a Path,
    is_dir: &'a dyn Fn(&Path) -> bool,
    dialect: Dialect,
    depth: usize,
    /// How often the current shell has changed folder. Subshells do not count.
    cd_count: usize,
    /// How many redirects have depended on the folder in force.
    relative_redirects: usize,
    /// How many enclosing constructs repeat, or run alongside or after commands written later.
    unordered: usize,
    /// Where an error in an expansion or assignment may make bash drop the rest of this line and go on with the next.
    abandoned: Folders,
    flags: LineFlags,
    descriptors: Descriptors,
}

/// What has turned up anywhere in the line so far.
#[derive(Default)]
struct LineFlags {
    /// Something that could remove a folder, or make `cd` fail in another way.
    cd_may_fail: bool,
    /// A change of folder.
    has_cd: bool,
    /// A change of folder that resolves symlinks.
    physical_cd: bool,
    /// Something that may change folder at any later point.
    folder_unknown: bool,
    /// A relative redirect in a function or trap, which runs wherever the shell is by then.
    deferred_redirect: bool,
    /// Something that reads a value as arithmetic or as the name of a variable, which runs any substitution in it.
    evaluates: bool,
    /// Quoted text that holds a substitution, such as `'a[$(cmd)]'`. Together with the above it may run unlisted.
    quotes_code: bool,
}
