//! Works out how much of a step still fits the real repository, and has that written.
//!
//! Invariant: a ref, a file or an index entry is replaced only if it is as the step found it. The person's own work wins.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::entry::EntryChange;
use super::folder::{Bytes, Content};
use super::index::Index;
use super::parts::{Part, STASH, STASH_LOG, ref_of, split};
use super::real::Real;
use super::ref_commands::RefWriter;
use super::refs::{self, Kind, Refs, checkouts};
use super::step::{Move, Step};
use super::transaction::{Placement, Transaction};
use crate::workspace::stamp::{Stamp, Time, now};

/// The person's git may hold a lock, or change something between the look and the write.
const MAX_ATTEMPTS: usize = 3;
const LOCK_PAUSE: Duration = Duration::from_millis(20);
const MAX_LOCK_PAUSES: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnConflict {
    /// The rest is applied, and commits that would be lost get a branch of their own.
    KeepAside,
    /// Nothing is applied.
    Stop,
}

/// A step, and how it is to be applied.
pub struct Application<'a> {
    pub step: &'a Step,
    pub on_conflict: OnConflict,
    /// What the reflogs say, where `reflogs` has nothing for them.
    pub message: &'a str,
    pub reflogs: &'a BTreeMap<String, Vec<u8>>,
    /// For each checkout, when the index was written from which the entries remember their files.
    pub written: BTreeMap<String, Time>,
}

#[derive(Default)]
pub struct Applied {
    pub done: Step,
    /// The refs and files that somebody else has changed, and that stay as they are.
    pub conflicts: BTreeSet<String>,
    /// The branches that keep the commits of those refs.
    pub kept: Vec<String>,
    /// For each checkout whose entries all fitted, the stamp that the index had before.
    pub whole_indexes: BTreeMap<String, Option<Stamp>>,
}

impl<'a> Application<'a> {
    pub fn of(step: &'a Step, on_conflict: OnConflict, message: &'a str) -> Self {
        static NONE: BTreeMap<String, Vec<u8>> = BTreeMap::new();
        Self { step, on_conflict, message, reflogs: &NONE, written: BTreeMap::new() }
    }

    pub fn run(&self, real: &mut Real) -> io::Result<Applied> {
        let mut attempts = 1;
        loop {
            match self.attempt(real) {
                Ok(applied) => {
                    tracing::debug!(repository = ?real.path(), refs = applied.done.refs.len(), files = applied.done.files.len(), indexes = applied.done.entries.len(), conflicts = ?applied.conflicts, "a change was applied to a repository, as far as it fits");
                    return Ok(applied);
                }
                Err(error) if attempts < MAX_ATTEMPTS => {
                    tracing::debug!(?error, "a change to a repository is tried again")
                }
                Err(error) => return Err(error),
            }
            attempts += 1;
            std::thread::sleep(LOCK_PAUSE * 10);
        }
    }

    fn attempt(&self, real: &mut Real) -> io::Result<Applied> {
        let heads = Vec::from_iter(checkouts(&real.folder)?.into_iter().map(|checkout| format!("{checkout}HEAD")));
        let current = real.some_refs(self.step.refs.keys().chain(&heads))?;
        let mut applied = Applied {
            done: Step { refs: BTreeMap::new(), files: BTreeMap::new(), entries: BTreeMap::new(), ..self.step.clone() },
            ..Applied::default()
        };
        let blocked = self.find_conflicts(real, &current, &heads, &mut applied.conflicts)?;
        if self.on_conflict == OnConflict::Stop && !applied.conflicts.is_empty() {
            return Ok(applied);
        }
        let mut transaction = Transaction::in_repository(real.path());
        self.plan_refs(&current, &blocked, &mut applied);
        self.plan_files(real, &blocked, &mut applied, &mut transaction)?;
        RefWriter { real, current: &current, message: self.message, reflogs: self.reflogs }
            .write(&applied.done, &mut transaction);
        let mut indexes = Vec::new();
        for (checkout, changes) in self.step.entries.iter().filter(|(checkout, _)| !blocked.contains(*checkout)) {
            indexes.extend(self.plan_index(real, checkout, changes, &mut applied, &mut transaction)?);
        }
        for (path, added) in self.reflogs.iter().filter(|_| !real.is_reftable) {
            let owner = ref_of(path);
            let is_blocked = Kind::of(&owner) == Kind::Head && blocked.contains(split(path).0);
            if !is_blocked && !applied.conflicts.contains(&owner) {
                transaction.reflogs.push((path.clone(), Bytes(added.clone())));
            }
        }
        transaction.commit(&real.git)?;

        for NewIndex { checkout, index, modified } in indexes {
            let stamp = Stamp::at(&real.path().join(format!("{checkout}index")));
            // The person's git may have replaced it again already.
            if stamp.is_some_and(|stamp| stamp.size == index.size() && stamp.modified == modified) {
                real.remember_index(&checkout, index, stamp);
            } else {
                applied.whole_indexes.remove(&checkout);
            }
        }
        Ok(applied)
    }

    /// Gives the checkouts in which nothing may change, because they are no longer where the step found them.
    fn find_conflicts(
        &self,
        real: &Real,
        current: &Refs,
        heads: &[String],
        conflicts: &mut BTreeSet<String>,
    ) -> io::Result<BTreeSet<String>> {
        let Step { refs, files, entries, .. } = self.step;
        for (name, moved) in refs.iter().filter(|(name, _)| Kind::of(name) != Kind::Progress) {
            if ![&moved.old, &moved.new].iter().any(|value| value.as_ref() == current.get(name)) {
                conflicts.insert(name.clone());
            }
        }
        for (path, moved) in files.iter().filter(|(path, _)| Part::of(path) != Part::Progress) {
            let now = real.read(path)?;
            if !is_same_file(path, &moved.old, &now) && !is_same_file(path, &moved.new, &now) {
                conflicts.insert(path.clone());
            }
        }
        if conflicts.contains(STASH) || conflicts.contains(STASH_LOG) {
            conflicts.extend([STASH, STASH_LOG].map(str::to_owned));
        }
        let mut blocked = BTreeSet::new();
        for head in heads {
            let (checkout, _) = split(head);
            let sides = refs.get(head).into_iter().flat_map(|moved| [&moved.old, &moved.new]).flatten();
            let mut names = sides.filter_map(|value| refs::target(value)).chain([head.as_str()]);
            let is_busy = || entries.contains_key(checkout) && is_locked(real, &format!("{checkout}index.lock"));
            if names.any(|name| conflicts.contains(name)) || is_busy() {
                if entries.contains_key(checkout) {
                    conflicts.insert(format!("{checkout}index"));
                }
                if refs.get(head).is_some_and(Move::is_change) {
                    conflicts.insert(head.clone());
                }
                blocked.insert(checkout.to_owned());
            }
            // A branch must not move under a checkout whose index and files stay behind.
            let follows = refs.contains_key(head) && !blocked.contains(checkout) || checkout.is_empty() && real.is_bare;
            if !follows
                && let Some(branch) = current.get(head).and_then(|value| refs::target(value))
                && refs.get(branch).is_some_and(Move::is_change)
            {
                conflicts.insert(branch.to_owned());
            }
        }
        Ok(blocked)
    }

    /// Notes the refs that can move. Where one cannot, its new commit gets a branch of its own, so that it is not lost.
    fn plan_refs(&self, current: &Refs, blocked: &BTreeSet<String>, applied: &mut Applied) {
        for (name, moved) in &self.step.refs {
            let kind = Kind::of(name);
            if !applied.conflicts.contains(name) && (kind.is_lasting() || !blocked.contains(split(name).0)) {
                applied.done.refs.insert(name.clone(), moved.clone());
            } else if let Some(id) =
                moved.new.as_ref().filter(|value| moved.is_change() && refs::target(value).is_none())
                && matches!(kind, Kind::Head | Kind::Branch | Kind::Stash)
                && current.get(name) != Some(id)
            {
                let branch = format!("progent-{}-{}", name.rsplit('/').next().unwrap_or(name), &id[..7]);
                applied.done.refs.insert(format!("refs/heads/{branch}"), Move { old: None, new: Some(id.clone()) });
                applied.kept.push(branch);
            }
        }
    }

    fn plan_files(
        &self,
        real: &Real,
        blocked: &BTreeSet<String>,
        applied: &mut Applied,
        transaction: &mut Transaction,
    ) -> io::Result<()> {
        for (path, moved) in &self.step.files {
            let is_progress = Part::of(path) == Part::Progress;
            if applied.conflicts.contains(path) || is_progress && blocked.contains(split(path).0) {
                continue;
            }
            applied.done.files.insert(path.clone(), moved.clone());
            if path == STASH_LOG && real.is_reftable {
                continue;
            }
            let mut placement = Placement::new(path, moved.new.clone());
            placement.expected = (!is_progress).then(|| [Stamp::at(&real.path().join(path))]);
            transaction.placements.push(placement);
        }
        Ok(())
    }

    fn plan_index(
        &self,
        real: &mut Real,
        checkout: &str,
        changes: &[EntryChange],
        applied: &mut Applied,
        transaction: &mut Transaction,
    ) -> io::Result<Option<NewIndex>> {
        let name = format!("{checkout}index");
        let before = real.index(checkout)?;
        let fitting =
            Vec::from_iter(changes.iter().filter(|change| before.index.at(&change.path.0) == change.old).cloned());
        if fitting.len() == changes.len() {
            applied.whole_indexes.insert(checkout.to_owned(), before.stamp);
        } else if changes.iter().any(|change| ![&change.old, &change.new].contains(&&before.index.at(&change.path.0))) {
            applied.conflicts.insert(format!("a part of {name}"));
        }
        if fitting.is_empty() {
            return Ok(None);
        }
        let index = Arc::new(before.index.with(&fitting));
        // Git looks again at each file that is no older than the index, so this one is as old as the older of its sources.
        let times = before.stamp.map(|stamp| stamp.modified).into_iter().chain(self.written.get(checkout).copied());
        let modified = times.fold(now(), Time::min);
        transaction.place_index(&name, index.clone(), before.stamp, modified);
        applied.done.entries.insert(checkout.to_owned(), fitting);
        Ok(Some(NewIndex { checkout: checkout.to_owned(), index, modified }))
    }
}

struct NewIndex {
    checkout: String,
    index: Arc<Index>,
    modified: Time,
}

/// An editor's git takes a lock for a moment. The person's `git commit` holds it while they write the message.
fn is_locked(real: &Real, lock: &str) -> bool {
    for _ in 0..MAX_LOCK_PAUSES {
        if !real.folder.dir.exists(lock) {
            return false;
        }
        std::thread::sleep(LOCK_PAUSE);
    }
    true
}

fn is_same_file(path: &str, one: &Option<Content>, other: &Option<Content>) -> bool {
    // A reftable's list of stashes is told anew each time, so there only the stashes themselves count.
    if path == STASH_LOG { refs::stashes(one.as_ref()) == refs::stashes(other.as_ref()) } else { one == other }
}
