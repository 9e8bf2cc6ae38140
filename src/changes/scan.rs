//! Finds changes that did not go through the write broker, by comparing the workspace before and after.
//!
//! That cannot tell who made them, so each is marked as scanned.
//!
//! Invariant: a folder that the earlier scan entered is entered again, so a new marker cannot hide what was removed.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use rustix::fs::FileType;

use super::disk::{Slot, Status};
use super::entry::{Entry, Node, Omission, above, decode, encode, is_in_git, same};
use super::ledger::{BUDGET_BYTES, Keep, Ledger, Snapshot};
use super::log::VERSION;
use super::output::{Cover, is_evidence};
use super::set::{Change, ChangeSet};
use crate::common::state::{lock, write_private};
use crate::gate::Layers;
use crate::workspace::Links;
use crate::workspace::stamp::{Time, now};

const MAX_ENTRIES: usize = 500_000;
const MAX_DEPTH: usize = 100;
/// In the store. It spares the next scan the reading, and lets the next start compare after a kill.
pub const SNAPSHOT: &str = "scan.json";

/// Saves the workspace as it is now, for [`changes`] to compare with.
pub fn begin(ledger: &Ledger, layers: &Layers) -> io::Result<()> {
    let mut snapshot = lock(&ledger.snapshot);
    let known = snapshot.take().unwrap_or_else(|| stored(ledger));
    let now = Scan { ledger, layers, known: &known, compares: false }.run()?;
    store_if_changed(ledger, &known, &now);
    *snapshot = Some(now);
    Ok(())
}

/// What has changed since the last scan.
pub fn changes(ledger: &Ledger, layers: &Layers) -> io::Result<ChangeSet> {
    let Some(snapshot) = &mut *lock(&ledger.snapshot) else { return Ok(ChangeSet::new()) };
    let (changes, now) = compare(ledger, layers, snapshot)?;
    store_if_changed(ledger, snapshot, &now);
    *snapshot = now;
    Ok(changes)
}

pub fn stored(ledger: &Ledger) -> Snapshot {
    let bytes = std::fs::read(ledger.store.folder.join(SNAPSHOT)).unwrap_or_default();
    serde_json::from_slice(&bytes).unwrap_or_default()
}

fn store_if_changed(ledger: &Ledger, known: &Snapshot, now: &Snapshot) {
    let file = ledger.store.folder.join(SNAPSHOT);
    if known.is_amended || known.entries != now.entries || !file.exists() {
        let bytes = serde_json::to_vec(now).map_err(io::Error::from);
        ledger.note_failure(bytes.and_then(|bytes| write_private(&file, &bytes)));
    }
}

/// How the workspace differs from an `earlier` snapshot, and what it holds now.
pub fn compare(ledger: &Ledger, layers: &Layers, earlier: &Snapshot) -> io::Result<(ChangeSet, Snapshot)> {
    let now = Scan { ledger, layers, known: earlier, compares: true }.run()?;
    let mut changes = ChangeSet::new();
    for path in earlier.entries.keys().chain(now.entries.keys()) {
        // Of what the earlier scan left out, nothing is known.
        let nearest = [path.as_str()].into_iter().chain(above(path)).find_map(|path| earlier.entries.get(path));
        if nearest.is_some_and(|entry| entry.omission() == Some(Omission::Ignored)) {
            continue;
        }
        let before = earlier.entries.get(path);
        let after = now.entries.get(path).filter(|entry| entry.omission() != Some(Omission::Ignored));
        if !same(before, after) {
            changes.insert(path.clone(), Change { scanned: true, ..Change::new(before.cloned(), after.cloned()) });
        }
    }
    let mut output = ledger.output();
    for (path, change) in changes.iter().filter(|(path, _)| is_evidence(path)) {
        if change.before.is_none() || change.after.is_none() {
            output.made.set(path, change.after.is_some());
        }
    }
    ledger.note_failure(output.made.flush());
    Ok((changes, now))
}

/// The files of the last scan that have no copy, although the policy does not hide them.
pub fn unsaved(ledger: &Ledger, layers: &Layers) -> Vec<PathBuf> {
    let snapshot = lock(&ledger.snapshot);
    let entries = snapshot.iter().flat_map(|snapshot| &snapshot.entries);
    let lacking = entries.filter(|(_, entry)| matches!(entry.omission(), Some(Omission::Huge | Omission::Secret)));
    lacking.filter(|(path, _)| !ledger.hides(layers, path)).map(|(path, _)| decode(path)).collect()
}

struct Scan<'a> {
    ledger: &'a Ledger,
    layers: &'a Layers,
    known: &'a Snapshot,
    /// The result is to be compared with `known`, and so must cover what that covers.
    compares: bool,
}

impl Scan<'_> {
    fn run(&self) -> io::Result<Snapshot> {
        let taken = now();
        self.ledger.refresh_output();
        let mut entries = BTreeMap::new();
        let mut files = Vec::new();
        let mut folders = vec![String::new()];
        while let Some(folder) = folders.pop() {
            // What a folder holds that cannot be listed counts as gone, which at worst asks a question.
            for (path, slot, status) in self.list(&folder).into_iter().flatten() {
                if self.leaves_out(&path, &status) {
                    entries.insert(path, Entry(Node::Omitted(Omission::Ignored), status.stamp));
                } else if status.kind == FileType::RegularFile {
                    files.push((path, status));
                } else {
                    entries.insert(path.clone(), self.ledger.entry(&slot, &status, Keep::Digest));
                    if status.kind == FileType::Directory {
                        folders.push(path);
                    }
                }
            }
            if entries.len() + files.len() > MAX_ENTRIES {
                return Err(io::Error::other(format!("the workspace has over {MAX_ENTRIES} files and folders")));
            }
        }
        // The smallest go first, so that one large file does not use up the budget of many.
        files.sort_by_key(|(_, status)| status.stamp.size);
        let links = Links::new(&self.ledger.config.workspace);
        let mut budget = BUDGET_BYTES;
        for (path, status) in files {
            let entry = self.file(&path, &status, &links, &mut budget);
            entries.insert(path, entry);
        }
        Ok(Snapshot { version: VERSION, taken, entries, is_amended: false })
    }

    fn list<'f>(&self, folder: &'f str) -> io::Result<impl Iterator<Item = (String, Slot, Status)> + use<'f>> {
        let inside = self.ledger.slot(&format!("{folder}{}-", if folder.is_empty() { "" } else { "/" }), false)?;
        let names = self.ledger.root().join(decode(folder)).read_dir()?.flatten().map(|entry| entry.file_name());
        Ok(names.filter_map(move |name| {
            let path = if folder.is_empty() { encode(&name).into() } else { format!("{folder}/{}", encode(&name)) };
            let slot = inside.beside(name).ok()?;
            let status = slot.status().ok()??;
            Some((path, slot, status))
        }))
    }

    fn leaves_out(&self, path: &str, status: &Status) -> bool {
        let absolute = self.ledger.root().join(decode(path));
        if is_in_git(path) {
            return !self.ledger.scans_git.load(Ordering::Relaxed)
                || self.ledger.config.git.is_copied(&absolute)
                || !self.is_vetted(&absolute, status);
        } else if self.ledger.config.workspace.protected().contains(&absolute) || above(path).count() > MAX_DEPTH {
            return true;
        }
        let known = self.known.entries.get(path).filter(|_| self.compares);
        if known.is_some_and(|entry| entry.omission() != Some(Omission::Ignored)) {
            return false;
        }
        let mut output = self.ledger.output();
        match status.kind {
            FileType::Directory => output.cover_inside(path) == Cover::All,
            _ => output.has(path),
        }
    }

    /// Whether something in a git folder is a file that git obeys, or may lead to one.
    fn is_vetted(&self, absolute: &Path, status: &Status) -> bool {
        let git = &self.ledger.config.git;
        if status.kind == FileType::RegularFile {
            return git.obeys(&git.user_config().hooks, absolute, false);
        }
        let is_bulk = ["objects", "refs", "logs", "lfs"].iter().any(|name| absolute.ends_with(name))
            && absolute.with_file_name("HEAD").exists();
        !is_bulk
    }

    /// Saves a regular file, unless it is known from the last scan, is hidden, or exceeds the `budget`.
    fn file(&self, path: &str, status: &Status, links: &Links<'_>, budget: &mut u64) -> Entry {
        let omitted = |why| Entry(Node::Omitted(why), status.stamp);
        let known = self.known.entries.get(path);
        let known = known.filter(|known| known.1 == status.stamp && status.stamp.is_settled(self.known.taken));
        let is_saved = |entry: &&Entry| entry.digest().is_some_and(|it| self.ledger.store.has(it, status.stamp.size));
        if let Some(entry) = known.filter(|entry| self.compares || is_saved(entry)) {
            *budget = budget.saturating_sub(status.stamp.size);
            return entry.clone();
        }
        if self.ledger.hides(self.layers, path) || status.links > 1 && self.has_secret_name(path, links) {
            return omitted(Omission::Secret);
        }
        let Some(left) = budget.checked_sub(status.stamp.size) else { return omitted(Omission::Huge) };
        *budget = left;
        self.ledger.look(path, Keep::Copy).ok().flatten().unwrap_or_else(|| omitted(Omission::Unreadable))
    }

    /// Whether another hard link to the file has a name that is hidden.
    fn has_secret_name(&self, path: &str, links: &Links<'_>) -> bool {
        let Ok(path) = self.ledger.config.workspace.resolve(&decode(path)) else { return true };
        let target = links.target(path);
        target.protected || target.other_names.iter().any(|name| self.layers.hides(name.as_str()))
    }
}

/// After a kill: marks as unsure what has changed after the moment `until`, when the killed call can no longer have run.
pub fn mark_later_changes(ledger: &Ledger, changes: &mut ChangeSet, until: Time) {
    for (path, change) in changes {
        // A removal is dated by the nearest folder that is left.
        let nearest =
            [path.as_str()].into_iter().chain(above(path)).chain(["."]).find_map(|it| ledger.find(it).ok()?);
        change.unsure = change.is_of_file() && nearest.is_none_or(|(_, status)| status.stamp.changed > until);
    }
}
