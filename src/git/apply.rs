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
        let mut applied = self.attempt(real);
        for _ in 1..MAX_ATTEMPTS {
            if applied.is_err() {
                std::thread::sleep(LOCK_PAUSE * 10);
                applied = self.attempt(real);
            }
        }
        applied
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
        self.write_refs(real, &current, &applied.done, &mut transaction);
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
            // A reftable's list of stashes is told anew each time, so there only the stashes themselves count.
            let is_same = |side: &Option<Content>| match path == STASH_LOG {
                true => refs::stashes(side.as_ref()) == refs::stashes(now.as_ref()),
                false => *side == now,
            };
            if !is_same(&moved.old) && !is_same(&moved.new) {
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
                conflicts.extend(entries.contains_key(checkout).then(|| format!("{checkout}index")));
                conflicts.extend(refs.get(head).filter(|moved| moved.is_change()).map(|_| head.clone()));
                blocked.insert(checkout.to_owned());
            }
            // A branch must not move under a checkout whose index and files stay behind.
            let follows = refs.contains_key(head) && !blocked.contains(checkout) || checkout.is_empty() && real.is_bare;
            let branch = current.get(head).and_then(|value| refs::target(value)).filter(|_| !follows);
            conflicts.extend(branch.filter(|branch| refs.get(*branch).is_some_and(Move::is_change)).map(str::to_owned));
        }
        Ok(blocked)
    }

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

    fn write_refs(&self, real: &Real, current: &Refs, done: &Step, transaction: &mut Transaction) {
        let command = |words: &[&str], input: String| (words.iter().map(|word| (*word).to_owned()).collect(), input);
        let null = "0".repeat(real.format.length() * 2);
        let moved = Vec::from_iter(done.moved_refs().filter(|(name, moved)| current.get(*name) != moved.new.as_ref()));
        // Git cannot remove `a` and make `a/b` in one go, nor the other way round.
        let is_in_the_way = |name: &str| {
            let nests = |outer: &str, inner: &str| inner.strip_prefix(outer).is_some_and(|rest| rest.starts_with('/'));
            moved.iter().any(|(other, moved)| moved.old.is_none() && (nests(name, other) || nests(other, name)))
        };
        let mut clearing = String::new();
        let mut updates = String::new();
        let mut later = Vec::new();
        for (name, Move { new, .. }) in &moved {
            let is_file = !real.is_reftable && !Kind::of(name).is_lasting() && !split(name).1.starts_with("refs/");
            // Git cannot check the old value of a symbolic ref.
            let old = current.get(*name).map_or(&*null, |value| if refs::target(value).is_some() { "" } else { value });
            match (new, new.as_deref().and_then(refs::target)) {
                _ if is_file => {
                    let content = new.as_ref().map(|value| Content::file(format!("{value}\n")));
                    transaction.placements.push(Placement::new(name, content));
                }
                (_, Some(branch)) => {
                    later.push(command(&["symbolic-ref", "-m", &self.last_switch(name), name, branch], String::new()))
                }
                (Some(id), _) if Kind::of(name) == Kind::Head => {
                    later.push(command(&["update-ref", "--no-deref", "-m", self.message, name, id], String::new()));
                }
                (Some(id), _) => updates += &format!("{}\n", format!("update {name} {id} {old}").trim_end()),
                (None, _) => {
                    let list = if is_in_the_way(name) { &mut clearing } else { &mut updates };
                    *list += &format!("{}\n", format!("delete {name} {old}").trim_end());
                }
            }
        }
        if let Some(Move { new: Some(list), .. }) = done.files.get(STASH_LOG).filter(|_| real.is_reftable) {
            later.push(command(&["update-ref", "-d", STASH], String::new()));
            for stash in refs::entries_in(list.bytes()).unwrap_or_default() {
                later.push(command(
                    &["update-ref", "--create-reflog", "-m", &stash.message, STASH, &stash.new],
                    String::new(),
                ));
            }
        }
        let lists = [clearing, updates].into_iter().filter(|list| !list.is_empty());
        transaction
            .commands
            .extend(lists.map(|list| command(&["update-ref", "--no-deref", "-m", self.message, "--stdin"], list)));
        transaction.commands.extend(later);
    }

    /// `git switch -` finds the previous branch by this message, and a reftable gets no other entry of the reflog.
    fn last_switch(&self, head: &str) -> String {
        let added = self.reflogs.get(&format!("{}logs/HEAD", split(head).0)).and_then(|added| refs::entries_in(added));
        let switch = added.into_iter().flatten().rfind(|entry| entry.message.starts_with("checkout: "));
        switch.map_or_else(|| self.message.to_owned(), |entry| entry.message)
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
    (0..MAX_LOCK_PAUSES).all(|_| {
        let is_locked = real.folder.dir.exists(lock);
        std::thread::sleep(if is_locked { LOCK_PAUSE } else { Duration::ZERO });
        is_locked
    })
}
