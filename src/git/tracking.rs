//! Checks the remote-tracking refs that a command has moved against the remote itself.
//!
//! Invariant: such a ref reaches the real repository only with a value that the remote has, so it can be relied on.

use std::collections::BTreeMap;

use super::refs;
use super::step::{Move, RefMoves};

/// The remote that a tracking ref belongs to, and the branch's name there. A remote's name may have slashes too.
pub fn owner<'a>(name: &'a str, remotes: impl Iterator<Item = &'a String>) -> Option<(&'a String, &'a str)> {
    let rest = name.strip_prefix("refs/remotes/")?;
    let fitting = remotes.filter_map(|remote| Some((remote, rest.strip_prefix(remote.as_str())?.strip_prefix('/')?)));
    fitting.max_by_key(|(remote, _)| remote.len())
}

/// The refs of a remote.
pub struct Advertised(BTreeMap<String, String>);

impl Advertised {
    /// Reads what `git ls-remote` prints.
    pub fn parse(listed: &str) -> Self {
        let refs = listed.lines().filter_map(|line| line.split_once('\t'));
        Self(refs.map(|(id, name)| (name.to_owned(), id.to_owned())).collect())
    }

    pub fn confirms(&self, remote: &str, branch: &str, moved: &Move<String>) -> bool {
        let theirs = self.0.get(&format!("refs/heads/{branch}"));
        match &moved.new {
            None => theirs.is_none(),
            Some(value) if let Some(target) = refs::target(value) => {
                branch == "HEAD" && target.starts_with(&format!("refs/remotes/{remote}/"))
            }
            // A pull request may be fetched to a name of its own, but not to that of a branch.
            Some(id) => theirs.map_or_else(|| self.0.values().any(|any| any == id), |theirs| theirs == id),
        }
    }
}

/// Whether the move only follows a remote that is renamed or removed.
pub fn follows_remote(branch: &str, moved: &Move<String>, all: &RefMoves) -> bool {
    let Some(new) = &moved.new else { return true };
    let is_its_source = |(name, other): (&String, &Move<String>)| {
        other.new.is_none() && name.ends_with(&format!("/{branch}")) && other.old.as_ref() == Some(new)
    };
    branch == "HEAD" && refs::target(new).is_some() || all.iter().any(is_its_source)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_counts_only_under_the_name_that_the_remote_gives_it() {
        let remote = Advertised::parse("aa\trefs/heads/main\nbb\trefs/pull/1/head\n");
        let confirms =
            |branch, new: Option<&str>| remote.confirms("o", branch, &Move { old: None, new: new.map(Into::into) });
        assert!(confirms("main", Some("aa")) && confirms("pr", Some("bb")) && confirms("gone", None));
        assert!(!confirms("main", Some("bb")) && !confirms("pr", Some("cc")) && !confirms("main", None));
        assert!(
            confirms("HEAD", Some("ref: refs/remotes/o/main")) && !confirms("main", Some("ref: refs/remotes/o/pr"))
        );
    }
}
