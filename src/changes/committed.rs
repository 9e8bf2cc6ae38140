//! Finds out which contents git holds in a commit or a stash.
//!
//! No filter may run outside the sandbox, so a content's id is worked out here, for each usual form that it has in git.
//! The cheap places are searched first, so that the usual answer costs the same in a repository of any size.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use super::entry::{Entry, above, decode, encode_path, plain};
use super::ledger::Ledger;
use super::set::ChangeSet;
use crate::common::state::hex;
use crate::git::{Format, Git, autostashes, is_top, top_of};
use crate::workspace::MAX_FILE_BYTES;
use crate::workspace::stamp::Time;

/// A content, and the path at which it is or was.
pub type Version<'a> = (&'a str, &'a Entry);

/// Which commits count.
#[derive(Clone, Copy)]
pub enum Commits<'a> {
    All,
    /// Those from before a command, of which it is known that it added these objects and no others.
    Without(&'a HashSet<String>),
    /// Those from before a command that had no private copy, and that began at this time.
    Before(Time),
}

/// The paths of which one of the `versions` is in one of the `commits`.
pub fn committed<'a>(ledger: &Ledger, versions: Vec<Version<'a>>, commits: Commits<'_>) -> HashSet<&'a str> {
    let mut by_repository = BTreeMap::<&str, Vec<Version<'a>>>::new();
    for version in versions {
        let top = above(version.0).find(|folder| is_top(&ledger.root().join(decode(folder))));
        by_repository.entry(top.unwrap_or_default()).or_default().push(version);
    }
    let mut found = HashSet::new();
    for (top, versions) in by_repository {
        let root = ledger.root().join(decode(top));
        if top_of(&root).is_some() {
            found.extend(in_repository(ledger, &ledger.git().in_folder(&root), top, versions, commits));
        }
    }
    found
}

fn in_repository<'a>(
    ledger: &Ledger,
    git: &Git,
    top: &str,
    versions: Vec<Version<'a>>,
    commits: Commits<'_>,
) -> HashSet<&'a str> {
    let before = if let Commits::Before(time) = commits { Some(time) } else { None };
    // A name with a line break cannot be asked about, and is found by the later searches.
    let in_head = |(path, _): &Version<'_>| format!("HEAD:./{}", plain(path[top.len()..].trim_start_matches('/')));
    let listed = existing(git, ["HEAD".to_owned()].into_iter().chain(versions.iter().map(in_head)));
    let Some(format) = listed.iter().next().map(|id| Format::of(id)) else { return HashSet::new() };
    let mut wanted: HashMap<String, Vec<&'a str>> = HashMap::new();
    let mut found = HashSet::new();
    for (path, entry) in versions {
        let ids = blob_ids(ledger, path, entry, format);
        if matches!(commits, Commits::Without(added) if ids.iter().any(|id| added.contains(id))) {
            continue;
        } else if before.is_none() && ids.iter().any(|id| listed.contains(id)) {
            found.insert(path);
        } else if entry.1.size > 0 {
            for id in ids {
                wanted.entry(id).or_default().push(path);
            }
        }
    }
    wanted.retain(|_, paths| !paths.iter().all(|path| found.contains(path)));
    if !wanted.is_empty() {
        let known = existing(git, wanted.keys());
        wanted.retain(|id, _| known.contains(id));
    }
    // An object may be known to git only because it was once staged, and git soon drops such a one.
    found.extend(reachable(git, wanted, before));
    found
}

/// The paths of those `wanted` objects that a commit or a stash holds, from `before` a time if one is given.
fn reachable<'a>(git: &Git, mut wanted: HashMap<String, Vec<&'a str>>, before: Option<Time>) -> HashSet<&'a str> {
    let mut found = HashSet::new();
    let until = before.map(|time| format!("--min-age={}", time / 1_000_000_000 - 1));
    let autostashes = top_of(git.folder()).map(autostashes).unwrap_or_default();
    // The tips are searched first, and the whole history only if something is still missing.
    for reach in ["--no-walk", "--do-walk"] {
        let mut arguments = vec!["rev-list", "--objects", "--no-object-names", "--missing=allow-any", reach];
        arguments.extend(["--all", "--ignore-missing", "refs/stash^3"].into_iter().chain(until.as_deref()));
        arguments.extend(autostashes.iter().map(String::as_str));
        if reach == "--do-walk" {
            arguments.push("--reflog");
        }
        if wanted.is_empty() {
            break;
        }
        // The result is of no interest: git fails when its output is no longer read, and what was found until then stands.
        drop(git.stream(&arguments, Stdio::null(), |output| {
            for id in BufReader::new(output).lines() {
                found.extend(wanted.remove(&id?).into_iter().flatten());
                if wanted.is_empty() {
                    break;
                }
            }
            Ok(())
        }));
    }
    found
}

/// The ids of those of the named objects that exist.
fn existing<T: AsRef<str>>(git: &Git, names: impl IntoIterator<Item = T>) -> HashSet<String> {
    // What git cannot be asked about counts as uncommitted.
    git.objects(names).unwrap_or_default().into_iter().flatten().map(|object| object.id).collect()
}

/// The ids that the content has in each of its usual forms.
fn blob_ids(ledger: &Ledger, path: &str, entry: &Entry, format: Format) -> Vec<String> {
    let Some(digest) = entry.digest() else { return Vec::new() };
    let size = entry.1.size;
    let mut ids = vec![format.lfs_pointer(digest, size)];
    if size > MAX_FILE_BYTES as u64 {
        let mut blob = format.blob_hasher(size);
        ids.extend(ledger.store.copy_to(digest, &mut blob).map(|()| hex(&blob.finish())));
    } else if let Ok(content) = ledger.read(path, entry) {
        ids = format.forms(&content);
    }
    ids
}

/// Where git still holds what an undo has taken back.
#[derive(Debug, Default)]
pub struct StillInGit {
    pub index: Vec<String>,
    pub last_commit: Vec<String>,
}

impl StillInGit {
    /// `undone` has the agent's changes.
    pub fn find(ledger: &Ledger, undone: &ChangeSet) -> Self {
        Self {
            index: holding(ledger, undone, &["diff-index", "--cached", "HEAD"]),
            last_commit: holding(ledger, undone, &["diff-tree", "-r", "--root", "--no-commit-id", "HEAD"]),
        }
    }
}

fn holding(ledger: &Ledger, undone: &ChangeSet, compare: &[&str]) -> Vec<String> {
    let options = ["--raw", "-z", "--relative", "--no-renames", "--ignore-submodules", "--"];
    let listed = ledger.git().output(&[compare, &options].concat(), "").unwrap_or_default();
    // An entry is `:MODE MODE BLOB BLOB STATUS\0PATH\0`.
    let fields = Vec::from_iter(listed.split(|byte| *byte == 0));
    let held = fields.chunks_exact(2).filter_map(|entry| {
        let about = String::from_utf8_lossy(entry[0]);
        let path = encode_path(Path::new(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(entry[1])));
        let id = about.split(' ').nth(3)?;
        let is_held = match &undone.get(&path)?.after {
            Some(after) => blob_ids(ledger, &path, after, Format::of(id)).iter().any(|known| known == id),
            None => about.ends_with('D'),
        };
        is_held.then(|| plain(&path).into_owned())
    });
    held.collect()
}
