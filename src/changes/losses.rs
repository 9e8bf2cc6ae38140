//! Works out what the person would lose by a command's changes.
//!
//! Invariant: a content counts as safe only if it can be shown to exist elsewhere, or to be the agent's own.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::path::Path;

use super::committed::{Commits, Version, committed};
use super::entry::{Entry, Mark, Node, encode_path, file, is_in_git, same};
use super::history::PendingCall;
use super::ledger::Ledger;
use super::output::Cover;
use super::set::{Change, ChangeSet, database_of};
use super::store::digest_of;
use crate::common::state::lock;

#[derive(Default)]
pub struct Losses<'a> {
    /// The paths that held something of the person's before the command.
    pub persons: HashSet<&'a str>,
    /// Those of them whose content was removed or discarded, and is nowhere else.
    pub lost: HashSet<&'a str>,
    /// Where each file went that was moved.
    pub destinations: HashMap<&'a str, &'a str>,
    /// How many of the person's files were removed, and not moved.
    pub removed: usize,
}

impl<'a> Losses<'a> {
    /// `earlier` is all that the conversation had changed before.
    pub fn of(ledger: &Ledger, call: &PendingCall, changes: &'a ChangeSet, earlier: &ChangeSet) -> Self {
        let moved = &mut *lock(&ledger.moved);
        let originals = originals(earlier, moved, changes);
        let destinations = destinations(changes);
        moved.retain(|path, _| changes.get(path).is_none_or(|change| change.before.is_some()));
        for (from, to) in &destinations {
            moved.extend(originals.get(from).map(|original| ((*to).to_owned(), original.clone())));
        }

        let mut at_stake = BTreeSet::from_iter(originals.keys().copied());
        at_stake.retain(|path| !destinations.contains_key(path) && !is_side_file(ledger, path));
        let (gone, replaced): (Vec<&str>, Vec<&str>) =
            at_stake.iter().partition(|path| file(&changes[**path].after).is_none());
        let removed = if call.facts.git_write { 0 } else { gone.len() };

        let mut lost: HashSet<&str> = gone.into_iter().chain(discarded(ledger, call, changes, replaced)).collect();
        let written: HashSet<&str> = changes.values().filter_map(|change| change.after.as_ref()?.digest()).collect();
        for (path, _) in versions(&lost, changes, &originals).into_iter().filter(|(_, entry)| is_safe(entry, &written))
        {
            lost.remove(path);
        }
        for path in committed(ledger, versions(&lost, changes, &originals), Commits::All) {
            lost.remove(path);
        }
        if !call.facts.is_foreseen {
            for path in still_in_workspace(ledger, versions(&lost, changes, &originals)) {
                lost.remove(path);
            }
        }
        Self { persons: originals.keys().copied().collect(), lost, destinations, removed }
    }
}

/// SQLite removes a side file once its content is in the database, so nothing is lost by that.
fn is_side_file(ledger: &Ledger, path: &str) -> bool {
    database_of(path) != path && ledger.find(database_of(path)).is_ok_and(|found| found.is_some())
}

/// The contents of which one must be found elsewhere for each of the `paths` not to be lost.
fn versions<'a>(
    paths: &HashSet<&'a str>,
    changes: &'a ChangeSet,
    originals: &'a HashMap<&str, Entry>,
) -> Vec<Version<'a>> {
    let mut versions = Vec::new();
    for &path in paths {
        // The agent's later version stands for the person's too, unless it has been emptied.
        if let Some(later) = file(&changes[path].before).filter(|entry| entry.1.size > 0) {
            versions.push((path, later));
        }
        versions.push((path, &originals[path]));
    }
    versions
}

/// Whether the entry holds nothing to lose, or the command has `written` the same content to another file.
fn is_safe(entry: &Entry, written: &HashSet<&str>) -> bool {
    !matches!(entry.0, Node::File { .. } | Node::Omitted(_))
        || entry.1.size == 0
        || entry.digest().is_some_and(|digest| written.contains(digest))
}

/// What the person had in each changed file before the agent first touched it. If they have written since, it is that.
fn originals<'a>(
    earlier: &ChangeSet,
    moved: &HashMap<String, Entry>,
    changes: &'a ChangeSet,
) -> HashMap<&'a str, Entry> {
    // A file that the agent has moved or copied still holds the person's content, under a name that the agent made.
    let displaced = earlier.values().flat_map(Change::chain).filter_map(|change| file(&change.before));
    let displaced: HashMap<Mark, &Entry> = displaced.flat_map(|it| it.marks().map(move |mark| (mark, it))).collect();
    let mut originals = HashMap::new();
    for (path, change) in changes {
        let Some(before) = file(&change.before) else { continue };
        let original = match earlier.get(path) {
            Some(known) if known.is_certain() && same(known.after.as_ref(), Some(before)) => {
                let carried = before.marks().find_map(|mark| displaced.get(&mark).copied());
                moved.get(path).or(carried).or(file(&known.before))
            }
            _ => Some(before),
        };
        originals.extend(original.map(|original| (path.as_str(), original.clone())));
    }
    originals
}

/// The new path of each file that has gone from its old one.
fn destinations(changes: &ChangeSet) -> HashMap<&str, &str> {
    let written = changes.iter().filter_map(|(path, change)| Some((path.as_str(), file(&change.after)?)));
    let written: HashMap<Mark, &str> =
        written.flat_map(|(path, it)| it.marks().map(move |mark| (mark, path))).collect();
    let gone = changes.iter().filter(|(_, change)| file(&change.after).is_none());
    gone.filter_map(|(path, change)| {
        let to = file(&change.before)?.marks().find_map(|mark| written.get(&mark).copied())?;
        Some((path.as_str(), to))
    })
    .collect()
}

/// Those of the `replaced` files that now hold a version which git had already, as after `git restore`.
fn discarded<'a>(ledger: &Ledger, call: &PendingCall, changes: &'a ChangeSet, replaced: Vec<&'a str>) -> Vec<&'a str> {
    if call.facts.discards {
        return replaced;
    }
    let is_rewritten = |path: &&str| {
        changes[*path].before.as_ref().map(Entry::digest) != changes[*path].after.as_ref().map(Entry::digest)
    };
    let versions =
        replaced.into_iter().filter(is_rewritten).filter_map(|path| Some((path, changes[path].after.as_ref()?)));
    let commits = if call.facts.may_commit { Commits::Before(call.began) } else { Commits::Without(&call.new_objects) };
    committed(ledger, versions.collect(), commits).into_iter().collect()
}

/// The paths of which a version is in some other file. This walks the workspace, so it comes last, before a question.
fn still_in_workspace<'a>(ledger: &Ledger, versions: Vec<Version<'a>>) -> HashSet<&'a str> {
    // A file with no digest cannot be recognised, and others of its size may be too large to read.
    let sizes: HashSet<u64> = versions.iter().filter_map(|(_, entry)| entry.digest().and(Some(entry.1.size))).collect();
    let mut present = HashSet::new();
    let mut folders = Vec::from_iter((!sizes.is_empty()).then(|| ledger.root().to_owned()));
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let absolute = entry.path();
            let path = encode_path(absolute.strip_prefix(ledger.root()).unwrap_or(Path::new("")));
            let Ok(found) = entry.metadata() else { continue };
            // Nobody means to keep what lies in build output, and the state folder holds the very copy that was just made.
            if is_in_git(&path) || ledger.config.workspace.protected().contains(&absolute) {
                continue;
            } else if found.is_dir() && ledger.output().cover_inside(&path) == Cover::None {
                folders.push(absolute);
            } else if found.is_file() && sizes.contains(&found.len()) {
                let file: Option<File> = ledger.slot(&path, false).and_then(|slot| slot.open()).ok();
                present.extend(file.and_then(|file| digest_of(file).ok()));
            }
        }
    }
    let is_present = |(_, entry): &Version<'_>| entry.digest().is_some_and(|digest| present.contains(digest));
    versions.into_iter().filter(is_present).map(|(path, _)| path).collect()
}
