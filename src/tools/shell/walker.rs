//! What is known while a parsed line is walked.

use std::path::Path;

use super::folders::Folders;
use super::line::Line;
use super::parse::Dialect;

/// The state of the walk over one line. Each submodule adds the methods for its part of the grammar.
pub(super) struct Walker<'a> {
    pub(super) found: Line,
    pub(super) start: &'a Path,
    pub(super) is_dir: &'a dyn Fn(&Path) -> bool,
    pub(super) dialect: Dialect,
    pub(super) depth: usize,
    /// How often the current shell has changed folder. Subshells do not count.
    pub(super) cd_count: usize,
    /// How many redirects have depended on the folder in force.
    pub(super) relative_redirects: usize,
    /// How many enclosing constructs repeat, or run alongside or after commands written later.
    pub(super) unordered: usize,
    /// Where an error in an expansion or assignment may make bash drop the rest of this line and go on with the next.
    pub(super) abandoned: Folders,
    pub(super) flags: LineFlags,
    pub(super) descriptors: Descriptors,
}

/// What has turned up anywhere in the line so far.
#[derive(Default)]
pub(super) struct LineFlags {
    /// Something that could remove a folder, or make `cd` fail in another way.
    pub(super) cd_may_fail: bool,
    /// A change of folder.
    pub(super) has_cd: bool,
    /// A change of folder that resolves symlinks.
    pub(super) physical_cd: bool,
    /// Something that may change folder at any later point.
    pub(super) folder_unknown: bool,
    /// A relative redirect in a function or trap, which runs wherever the shell is by then.
    pub(super) deferred_redirect: bool,
    /// Something that reads a value as arithmetic or as the name of a variable, which runs any substitution in it.
    pub(super) evaluates: bool,
    /// Quoted text that holds a substitution, such as `'a[$(cmd)]'`. Together with the above it may run unlisted.
    pub(super) quotes_code: bool,
}

/// On Linux `/dev/stdin` and its kin open the file behind the descriptor afresh, so `<file >/dev/stdin` writes it.
#[derive(Default)]
pub struct Descriptors {
    pub(super) reads_file: bool,
    pub(super) writes_stdin: bool,
    pub(super) writes_output: bool,
    pub(super) output_may_be_input: bool,
}

impl Descriptors {
    pub fn may_reopen_input(&self) -> bool {
        self.reads_file && (self.writes_stdin || (self.writes_output && self.output_may_be_input))
    }
}
