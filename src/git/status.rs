//! The branch and the uncommitted changes, with which a conversation starts.
//!
//! Invariant: git runs no filter for it, since the workspace chooses the files that one would be run on.

use std::path::Path;
use std::time::Duration;

use super::find::is_top;
use super::repository::Repository;

/// The first request waits for it, and the model can always ask git itself.
const TIME_LIMIT: Duration = Duration::from_secs(2);

pub struct Status {
    /// Such as `main...origin/main [ahead 1]`.
    pub branch: String,
    /// The two letters of `git status --short` for each path, which is relative to the workspace.
    pub changes: Vec<(String, String)>,
}

impl Repository {
    /// Nothing if the workspace is in no repository that commands may see, or if git takes too long.
    pub fn status(&self) -> Option<Status> {
        let root = self.workspace.root();
        let layout = self.layout();
        let top = layout.top.as_deref().unwrap_or(root);
        if !is_top(top) || !layout.foreign.is_empty() {
            return None;
        }
        let git = self.git().within(TIME_LIMIT).with("GIT_OPTIONAL_LOCKS", "0");
        // The repository's own setting could name any folder, and have its files listed.
        let git = git.with("GIT_WORK_TREE", top);
        let keys = String::from_utf8(git.output(&["config", "--list", "--name-only", "-z"], "").ok()?).ok()?;
        let mut settings = Vec::new();
        for key in keys.split('\0').filter(|key| key.starts_with("filter.")) {
            // `-c` would end the key at its `=`, and so leave the filter on.
            let key = Some(key).filter(|key| !key.contains('='))?;
            settings.push(format!("{key}="));
        }
        let mut arguments = Vec::from_iter(settings.iter().flat_map(|setting| ["-c", setting]));
        arguments.extend(["status", "--porcelain", "-z", "--branch", "--no-renames", "--ignore-submodules", "--", "."]);
        let listed = git.output(&arguments, "").ok()?;
        let listed = String::from_utf8_lossy(&listed);
        let mut entries = listed.split_terminator('\0');
        let branch = entries.next()?.strip_prefix("## ")?.to_owned();
        let below = root.strip_prefix(top).ok().filter(|below| *below != Path::new(""));
        let prefix = below.map(|below| format!("{}/", below.display())).unwrap_or_default();
        let change =
            |entry: &str| Some((entry.get(..2)?.to_owned(), entry.get(3..)?.strip_prefix(&prefix)?.to_owned()));
        Some(Status { branch, changes: entries.filter_map(change).collect() })
    }
}
