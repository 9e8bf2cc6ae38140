//! What the gate has allowed a line's git commands before it runs.

use super::remote::Remote;

#[derive(Debug, Clone, Default)]
pub struct GitNeeds {
    /// Of the git commands that the line spells, and that write or reach a remote.
    pub subcommands: Vec<String>,
    /// A `git_write` was judged with the line. Otherwise one is judged when something needs it.
    pub may_write: bool,
    /// One of its git commands is meant to commit, or to move a branch, a tag or `HEAD`.
    pub names_ref_work: bool,
    /// It runs a program other than git and those that only show things.
    pub has_other_programs: bool,
    /// The remotes that it may fetch from.
    pub remotes: Vec<Remote>,
}

impl GitNeeds {
    pub fn has(&self, subcommand: &str) -> bool {
        self.subcommands.iter().any(|known| known == subcommand)
    }
}
