//! What a line's git commands are allowed.

use super::remote::Remote;

/// What the gate allowed a line's git commands.
#[derive(Debug, Clone, Default)]
pub struct GitNeeds {
    /// Of the commands that write or reach a remote. With none, there is no git helper.
    pub subcommands: Vec<String>,
    /// If the line also runs other programs, the arguments of those commands, each of which then gets a sandbox of its
    /// own. A word that only the shell can work out is absent.
    pub apart: Vec<Vec<Option<String>>>,
    /// The remotes that were judged with the line, and whether for a push.
    pub remotes: Vec<(Remote, bool)>,
    /// The remotes whose hosts the person approved with the line.
    pub approved: Vec<Remote>,
}

/// Whether git may have this variable from the line, because it names no program and no other repository.
pub fn is_harmless_variable(name: &str, value: &str) -> bool {
    let among = |names: &str, word| names.split(' ').any(|known| known == word);
    name.starts_with("GIT_AUTHOR_")
        || name.starts_with("GIT_COMMITTER_")
        || among("GIT_TERMINAL_PROMPT GIT_MERGE_AUTOEDIT GIT_LFS_SKIP_SMUDGE TZ LANG LC_ALL", name)
        || among("GIT_EDITOR GIT_SEQUENCE_EDITOR EDITOR VISUAL GIT_PAGER PAGER", name) && among("true : cat", value)
}
