//! The one operation behind a refusal, a yes to what was held aside, `/undo`, `/redo` and recovery after a kill.
//!
//! A restore is in the log before its first step. Each step looks at what is there, so after a kill or a full disk the
//! whole restore is simply carried out again.
//!
//! Invariant: whatever a restore replaces or removes is kept.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use rustix::fs::{AtFlags, FileType, Mode};

use super::committed::StillInGit;
use super::entry::{Entry, Node, file, is_folder, names, plain, same};
use super::history::{Purpose, Record, Restore, Step};
use super::ledger::{Keep, Ledger};
use super::plan::Decided;
use super::replace::{CHANGED_MEANWHILE, Replacement, rename_to_free_name};
use super::set::database_of;
use crate::common::text::{clip, count, one_line};
use crate::workspace::modes::set_mode;

/// What came of a restore. Paths are relative, and untrusted text.
#[derive(Debug, Default)]
pub struct Restored {
    pub restored: Vec<String>,
    pub removed: Vec<String>,
    /// What stays as it is, and why.
    pub left: Vec<(String, String)>,
    /// The folder that holds what was replaced or removed, if anything was.
    pub kept: Option<PathBuf>,
    /// The disk was full, so the next start finishes it.
    pub is_unfinished: bool,
    /// The next undo tries again with some of what is left.
    pub again: bool,
    pub in_git: StillInGit,
}

impl Restored {
    /// For the model after an undo or a redo, unless nothing changed.
    pub fn note(&self, opening: &str) -> Option<String> {
        let done = listed("Restored", self.restored.iter()) + &listed("Removed", self.removed.iter());
        let left = listed("Not undone", self.left.iter().map(|(path, _)| path));
        (!done.is_empty()).then(|| format!("{opening}{done}{left} Read files again before you rely on them."))
    }

    /// For the person and the model after a refusal or a recovery.
    pub fn describe(&self) -> String {
        let mut sentences = Vec::new();
        for (label, paths) in [("Put back as before", &self.restored), ("Taken away", &self.removed)] {
            if !paths.is_empty() {
                sentences.push(format!("{label}: {}.", names(paths.iter())));
            }
        }
        for (path, why) in self.left.iter().take(10) {
            sentences.push(format!("{} stays as it is: {why}.", one_line(&clip(path, 200))));
        }
        if self.left.len() > 10 {
            sentences.push(format!("So do {} more.", self.left.len() - 10));
        }
        if self.is_unfinished {
            sentences.push("The next start of Progent finishes this.".to_owned());
        }
        if let Some(folder) = &self.kept {
            sentences.push(format!("What was there is kept in {}", folder.display()));
        }
        sentences.join(" ")
    }
}

fn listed<'a>(label: &str, paths: impl ExactSizeIterator<Item = &'a String>) -> String {
    let total = paths.len();
    let shown = Vec::from_iter(paths.take(30).map(|path| format!("{:?}", clip(path, 200))));
    let more = if total > shown.len() { ", …" } else { "" };
    if total == 0 { String::new() } else { format!(" {label} ({}): {}{more}.", count(total, "path"), shown.join(", ")) }
}

/// Carries out a restore that is in the conversation's log, and logs its end.
pub fn finish(ledger: &Ledger, decided: Decided) -> Restored {
    let id = decided.restore.id;
    let (restored, record) = carry_out(ledger, decided);
    ledger.with_log(|log| {
        if log.history.restores.contains_key(&id) {
            ledger.note_failure(log.write(record));
        }
    });
    restored
}

/// Carries out a restore that is in the log. Also gives the record of its end, which the caller must log.
pub fn carry_out(ledger: &Ledger, decided: Decided) -> (Restored, Record) {
    let Decided { restore, left, mut given_up } = decided;
    let mut work = Work { ledger, restore: &restore, failures: BTreeMap::new() };
    // A path that fails in one pass is left out of the later ones. Nothing is removed until all have been checked.
    work.pass(Order::Downwards, Work::prepare);
    work.spare_broken_databases();
    work.pass(Order::Downwards, Work::move_back);
    work.pass(Order::Upwards, Work::clear);
    work.pass(Order::Downwards, Work::put_back);
    work.set_folder_modes();

    let mut failures = work.failures;
    let mut outcome = Restored::default();
    let mut done = BTreeMap::new();
    outcome.left.extend(left.into_iter().map(|(path, why)| (plain(&path).into_owned(), why)));
    for (path, Step { change, .. }) in &restore.steps {
        ledger.kill_point();
        let shown = plain(path).into_owned();
        match failures.remove(path.as_str()) {
            None => {
                let now = change.before.as_ref().map(|target| as_written(ledger, path, target));
                ledger.note_in_snapshot(path, now.as_ref());
                if now.is_some() {
                    outcome.restored.push(shown);
                } else {
                    outcome.removed.push(shown);
                }
                done.insert(path.clone(), now);
            }
            // A new folder stays for the sake of what else is in it.
            Some(error) if error.kind() == ErrorKind::DirectoryNotEmpty && change.before.is_none() => {
                given_up.insert(path.clone());
                if matches!(restore.purpose, Purpose::Undo | Purpose::Redo) {
                    outcome.left.push((shown, "it holds other files".to_owned()));
                }
            }
            Some(error) => {
                outcome.is_unfinished |= matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
                tracing::debug!(?path, %error, "a path could not be restored");
                let why = if error.raw_os_error().is_some() { error.kind().to_string() } else { error.to_string() };
                outcome.left.push((shown, why));
            }
        }
    }
    outcome.kept = restore.kept.exists().then(|| restore.kept.clone());
    if !restore.steps.is_empty() || !outcome.left.is_empty() {
        tracing::debug!(purpose = ?restore.purpose, restored = outcome.restored.len(), removed = outcome.removed.len(), left = outcome.left.len(), is_unfinished = outcome.is_unfinished, "a restore has been carried out");
    }
    let record = Record::Restored { id: restore.id, done, given_up, finished: !outcome.is_unfinished };
    (outcome, record)
}

/// The restored content with the stamp that it has now, by which a later move of it is known.
fn as_written(ledger: &Ledger, path: &str, target: &Entry) -> Entry {
    let found = ledger.find(path).ok().flatten().filter(|(_, status)| status.stamp.size == target.1.size);
    Entry(target.0.clone(), found.map_or(target.1, |(_, status)| status.stamp))
}

#[derive(PartialEq)]
enum Order {
    /// A folder before what it holds.
    Downwards,
    Upwards,
}

/// A restore under way, with the paths at which it has failed so far.
struct Work<'a> {
    ledger: &'a Ledger,
    restore: &'a Restore,
    failures: BTreeMap<&'a str, io::Error>,
}

impl<'a> Work<'a> {
    /// Does `work` for each path that has not failed yet.
    fn pass(&mut self, order: Order, work: fn(&Self, &'a str, &'a Step) -> io::Result<()>) {
        let mut steps = Vec::from_iter(&self.restore.steps);
        if order == Order::Upwards {
            steps.reverse();
        }
        for (path, step) in steps {
            if !self.failures.contains_key(path.as_str())
                && let Err(error) = work(self, path, step)
            {
                self.failures.insert(path, error);
            }
        }
    }

    fn now(&self, path: &str) -> io::Result<Option<Entry>> {
        self.ledger.look(path, Keep::Digest)
    }

    /// Opens a folder that the agent has closed, clears up after an earlier attempt, and sees that the step can work.
    fn prepare(&self, path: &'a str, Step { change, seen, .. }: &'a Step) -> io::Result<()> {
        self.ledger.kill_point();
        if let Ok(replacement) = Replacement::new(self.ledger, self.restore, path, false) {
            replacement.clear_draft()?;
        }
        if let Some((slot, status)) = self.ledger.find(path)?
            && status.kind == FileType::Directory
            && status.mode & 0o700 != 0o700
        {
            set_mode(&slot.handle()?, status.mode | 0o700)?;
        }
        let now = self.now(path)?;
        if same(now.as_ref(), change.before.as_ref()) {
            return Ok(());
        }
        // An earlier attempt may have been killed between clearing the path and putting it back.
        let is_half_done = match &now {
            Some(now) => now.is_folder() && (is_folder(seen) || is_folder(&change.before)),
            None => is_folder(seen) != is_folder(&change.before) || seen.iter().any(|it| it.omission().is_some()),
        };
        if !is_half_done && !same(now.as_ref(), seen.as_ref()) {
            return Err(io::Error::other(CHANGED_MEANWHILE));
        }
        // A copy is checked before anything is removed to make way for it.
        match change.before.as_ref().and_then(Entry::digest) {
            Some(digest) => self.ledger.store.copy_to(digest, &mut io::sink()),
            None => Ok(()),
        }
    }

    /// If one file of a database cannot be restored, the others stay too, since a mix of old and new would be corrupt.
    fn spare_broken_databases(&mut self) {
        let broken: HashSet<&str> = self.failures.keys().map(|path| database_of(path)).collect();
        for path in self.restore.steps.keys().filter(|path| broken.contains(database_of(path))) {
            let why = "the files of a database are restored only together";
            self.failures.entry(path).or_insert_with(|| io::Error::other(why));
        }
    }

    /// Gives a file that was moved, and has no copy, its old name.
    fn move_back(&self, path: &'a str, step: &'a Step) -> io::Result<()> {
        let Some(target) = step.change.before.as_ref().filter(|target| target.omission().is_some()) else {
            return Ok(());
        };
        if same(self.now(path)?.as_ref(), Some(target)) {
            return Ok(());
        }
        let holds_it = |(other, step): &(&String, &Step)| {
            same(step.seen.as_ref(), Some(target)) && self.now(other).is_ok_and(|now| same(now.as_ref(), Some(target)))
        };
        let (source, _) = self.restore.steps.iter().find(holds_it).ok_or_else(|| io::Error::other("it has no copy"))?;
        if file(&step.seen).is_some() {
            Replacement::new(self.ledger, self.restore, path, false)?.carry_out(None)?;
        }
        let from = self.ledger.slot(source, false)?;
        let to = self.ledger.slot(path, true)?;
        from.with_write_access(|| to.with_write_access(|| rename_to_free_name(&from, &to)))
    }

    /// Removes what is not to be there, and what no exchange of names can replace.
    fn clear(&self, path: &'a str, step: &'a Step) -> io::Result<()> {
        let Some((slot, status)) = self.ledger.find(path)? else { return Ok(()) };
        let is_folder = status.kind == FileType::Directory;
        match &step.change.before {
            Some(target) if target.is_folder() == is_folder => Ok(()),
            _ if is_folder => {
                self.ledger.kill_point();
                slot.with_write_access(|| Ok(rustix::fs::unlinkat(&slot.folder, &slot.name, AtFlags::REMOVEDIR)?))
            }
            _ => Replacement::new(self.ledger, self.restore, path, false)?.carry_out(None),
        }
    }

    /// Makes the folder, file or link that was there before, unless it is there already.
    fn put_back(&self, path: &'a str, step: &'a Step) -> io::Result<()> {
        let Some(target) = &step.change.before else { return Ok(()) };
        match self.now(path)? {
            Some(now) if now.is_folder() && target.is_folder() || same(Some(&now), Some(target)) => Ok(()),
            _ if target.is_folder() => {
                let slot = self.ledger.slot(path, true)?;
                self.ledger.kill_point();
                slot.with_write_access(|| Ok(rustix::fs::mkdirat(&slot.folder, &slot.name, Mode::RWXU)?))
            }
            _ => Replacement::new(self.ledger, self.restore, path, true)?.carry_out(Some(target)),
        }
    }

    /// Comes last, since a folder may be read-only. One that had to stay gets back the mode that it had.
    fn set_folder_modes(&mut self) {
        let mut failed = BTreeSet::new();
        for (path, step) in self.restore.steps.iter().rev() {
            let wanted = if self.failures.contains_key(path.as_str()) { &step.seen } else { &step.change.before };
            let Some(Entry(Node::Folder { mode }, _)) = wanted else { continue };
            let Ok(Some((slot, status))) = self.ledger.find(path) else { continue };
            let is_due = status.kind == FileType::Directory && status.mode != *mode;
            if is_due && slot.handle().and_then(|handle| set_mode(&handle, *mode)).is_err() {
                failed.insert(path.as_str());
            }
        }
        for path in failed {
            self.failures.entry(path).or_insert_with(|| io::Error::other("its mode cannot be set"));
        }
    }
}
