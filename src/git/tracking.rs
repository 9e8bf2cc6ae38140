//! Checks the remote-tracking refs that a command has moved against the remote itself.
//!
//! Invariant: such a ref reaches the real repository only with a value that the remote has, so it can be relied on.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use super::changed::Changed;
use super::copy::PrivateCopy;
use super::parts::ref_of;
use super::refs::{self, Kind};
use super::settings::Settings;
use super::step::{Move, RefMoves};
use super::waiting::Waiting;
use super::witness::Witness;

/// Leaves in `changed.tracking` only what the remotes confirm, and gives those of the moves that need no yes.
///
/// The others belong to a remote whose address the command has edited, and are added to `waiting`.
pub async fn confirm(
    copy: &PrivateCopy,
    workspace: &Path,
    witness: &dyn Witness,
    changed: &mut Changed,
    waiting: &mut Waiting,
) -> io::Result<RefMoves> {
    let moves = std::mem::take(&mut changed.tracking);
    let settings = if moves.is_empty() { Settings::default() } else { copy.real.settings()? };
    let addresses = waiting.settings.values().flatten().filter(|change| change.key.ends_with(".url"));
    let edited = BTreeMap::from_iter(addresses.filter_map(|it| Some((it.subject("remote")?.to_owned(), &it.new))));
    let remotes = BTreeSet::from_iter(settings.remotes().into_iter().chain(edited.keys().cloned()));
    let folder = copy.location.main_checkout(workspace).map_or(copy.real.path(), |(_, top)| top);

    let mut confirmed = RefMoves::new();
    let mut advertised: BTreeMap<&String, Vec<Advertised>> = BTreeMap::new();
    for (name, moved) in &moves {
        let Some((remote, branch)) = owner(name, &remotes, &settings) else {
            changed.dropped.push(format!("{name}, which belongs to no remote"));
            continue;
        };
        let only_follows = edited.contains_key(remote) && follows_remote(branch, moved, &moves);
        if !only_follows && !advertised.contains_key(remote) {
            let urls = edited.get(remote).map_or_else(|| urls_of(copy, remote), |urls| urls.iter().cloned().collect());
            advertised.insert(remote, ask(witness, urls, folder).await);
        }
        if !only_follows && !advertised[remote].iter().any(|refs| refs.confirms(remote, branch, moved)) {
            tracing::debug!(?name, "a remote-tracking ref is left out, since its remote does not confirm it");
            changed.dropped.push(format!("the change to {name}, which {remote} does not confirm"));
            continue;
        }
        let group = if edited.contains_key(remote) { &mut waiting.tracking } else { &mut confirmed };
        group.insert(name.clone(), moved.clone());
        changed.tracking.insert(name.clone(), moved.clone());
    }
    changed
        .reflogs
        .retain(|path, _| Kind::of(&ref_of(path)) != Kind::Tracking || confirmed.contains_key(&ref_of(path)));
    Ok(confirmed)
}

/// The addresses for fetching and for pushing, after the person's `insteadOf` rules.
fn urls_of(copy: &PrivateCopy, remote: &str) -> BTreeSet<String> {
    let listed =
        ["--no-push", "--push"].map(|way| copy.real.git.lines(&["remote", "get-url", "--all", way, "--", remote], ""));
    // A remote with no address confirms nothing.
    listed.into_iter().flatten().flatten().collect()
}

/// The refs at each of the addresses that the command has reached.
async fn ask(witness: &dyn Witness, urls: BTreeSet<String>, folder: &Path) -> Vec<Advertised> {
    let mut advertised = Vec::new();
    for url in urls {
        advertised.extend(witness.refs_at(&url, folder).await.map(|listed| Advertised::parse(&listed)));
    }
    advertised
}

/// The remote that a tracking ref belongs to, and the branch's name there.
fn owner<'a>(name: &'a str, remotes: &'a BTreeSet<String>, settings: &Settings) -> Option<(&'a String, &'a str)> {
    let rest = name.strip_prefix("refs/remotes/")?;
    let named =
        remotes.iter().filter_map(|remote| Some((remote, rest.strip_prefix(remote.as_str())?.strip_prefix('/')?)));
    // A remote's name may have slashes too.
    named.max_by_key(|(remote, _)| remote.len()).or_else(|| {
        remotes.iter().find_map(|remote| {
            let refspecs = settings.0.get(&format!("remote.{remote}.fetch"))?;
            Some((remote, refspecs.iter().find_map(|refspec| fetched_as(refspec, name))?))
        })
    })
}

/// What the `*` of a refspec stands for in `name`, or the last part of a name that it spells out.
fn fetched_as<'a>(refspec: &str, name: &'a str) -> Option<&'a str> {
    let (_, destination) = refspec.split_once(':')?;
    match destination.split_once('*') {
        Some((start, end)) => name.strip_prefix(start)?.strip_suffix(end),
        None => name.rsplit('/').next().filter(|_| name == destination),
    }
}

/// The refs of a remote.
struct Advertised(BTreeMap<String, String>);

impl Advertised {
    /// Reads what `git ls-remote` prints.
    fn parse(listed: &str) -> Self {
        let refs = listed.lines().filter_map(|line| line.split_once('\t'));
        Self(refs.map(|(id, name)| (name.to_owned(), id.to_owned())).collect())
    }

    fn confirms(&self, remote: &str, branch: &str, moved: &Move<String>) -> bool {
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
fn follows_remote(branch: &str, moved: &Move<String>, all: &RefMoves) -> bool {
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
