//! A request that has not ended: the workspace as it was last seen, and what the request has changed so far.
//!
//! The workspace is looked at before and after each call, so that each change has an author. The first snapshot and a
//! line for each thing learnt since are on disk, under a lock, so that another program can end the request after a kill.
//!
//! Invariant: a change is written to disk as the request's only once it has been judged.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::coverage::Coverage;
use super::handles;
use super::scan::FileScanner;
use super::snapshot::{CommandFacts, Entry, Line, Omission, Request, Snapshot, above, decode, encode_path};
use super::store::{ConversationCheckpoints, MAX_REQUESTS};
use crate::common::state::{lock, open_private, write_private};
use crate::workspace::changes::{Change, ChangeSet, same};
use crate::workspace::stamp::{Stamp, Time, tick, time};

pub type Changes = ChangeSet<String, Entry>;

pub struct Open {
    pub current: Snapshot,
    pub changes: Changes,
    pub coverage: Coverage,
    began: Time,
    /// Locked, if this program runs the request.
    file: Option<File>,
}

/// What a killed program left undone.
pub struct Abandoned {
    pub open: Open,
    /// The command that was running, with the stored layers and the changes that it made before the kill.
    pub command: Option<(CommandFacts, serde_json::Value, Changes)>,
}

/// How long after its last heartbeat a killed program's command may still have written.
const AFTERLIFE: Time = 300_000_000;

impl Open {
    pub fn begin(scanner: &FileScanner, saved: &ConversationCheckpoints) -> io::Result<Self> {
        let coverage = Coverage::new();
        let current = scanner.scan(None, &coverage)?;
        let mut open = Self { began: current.taken, current, changes: Changes::new(), coverage, file: None };
        open.start_journal(scanner, saved);
        Ok(open)
    }

    fn start_journal(&mut self, scanner: &FileScanner, saved: &ConversationCheckpoints) {
        let journal = || {
            let mut line = serde_json::to_vec(&self.current)?;
            line.push(b'\n');
            write_private(&saved.open_request(), &line)?;
            scanner.store.set_cache(&saved.open_request())?;
            let file = open_private(&saved.open_request())?;
            file.lock().map(|()| file)
        };
        // Without the journal only a kill loses the checkpoint, so the request goes on from memory.
        self.file = journal().map_err(|error| scanner.failure.set(error)).ok();
    }

    /// If a line is lost, a recovery only asks or puts back more.
    pub fn log(&self, lines: impl IntoIterator<Item = Line>) {
        let text: String =
            lines.into_iter().flat_map(|line| serde_json::to_string(&line)).map(|line| line + "\n").collect();
        self.file.iter().filter(|_| !text.is_empty()).for_each(|mut file| drop(file.write_all(text.as_bytes())));
    }

    /// Says that the program is still alive.
    pub fn beat(&self) {
        self.file.iter().for_each(|file| drop(file.set_modified(SystemTime::now())));
    }

    /// Whether only a scan can tell what has changed. `written` is a file tool's path, and `busy` are the folders in which
    /// a command made or removed names, if that is known.
    pub fn needs_scan(&self, root: &Path, written: Option<&str>, busy: Option<&[PathBuf]>) -> bool {
        let written = written.map(decode);
        let is_expected = |path: &Path| {
            let is_own = |written: &PathBuf| written.starts_with(path) || is_draft(&path.to_string_lossy());
            path.ends_with(".git") || written.as_ref().is_some_and(is_own)
        };
        let was_written = |path: &String| {
            let now = root
                .join(decode(path))
                .symlink_metadata()
                .map(|meta| Stamp::of(&cap_std::fs::Metadata::from_just_metadata(meta)));
            self.current.entries.get(path).map(|entry| entry.1.changed) != now.ok().map(|stamp| stamp.changed)
        };
        // A hard link made in a build folder, which is not watched, would let a command write a file unseen.
        let is_unwatched = |folder: &PathBuf| {
            let is_covered = self.current.entries.get(&encode_path(folder)).is_some_and(Entry::is_folder);
            !is_covered && !folder.as_os_str().is_empty() && !folder.iter().any(|name| name == ".git")
        };
        self.coverage.activity.take(is_expected)
            || busy.is_none_or(|busy| busy.iter().any(is_unwatched))
            || lock(&self.coverage.linked).iter().any(was_written)
    }

    /// What has changed since the workspace was last seen.
    pub fn rescan(&mut self, scanner: &FileScanner) -> io::Result<Changes> {
        let later = scanner.scan(Some(&self.current), &self.coverage)?;
        let differs = |(path, entry): &(&String, &mut Entry)| later.entries.get(*path) != Some(entry);
        scanner.copy_from_git(self.current.entries.iter_mut().filter(differs).map(|(_, entry)| entry));
        let changes = self.current.changes_to(&later);
        self.current = later;
        Ok(changes)
    }

    /// The same for a few paths. Folders must come before what they hold.
    pub fn look_at<'p>(&mut self, scanner: &FileScanner, paths: impl IntoIterator<Item = &'p str>) -> Changes {
        let mut changes = Changes::new();
        for path in paths {
            let Ok(now) = scanner.look(path) else { continue };
            if now.as_ref().is_some_and(Entry::is_folder)
                && let Ok((folder, _)) = handles::parent(&scanner.root, &format!("{path}/-"), false)
            {
                self.coverage.activity.watch(&folder, &decode(path));
            }
            let mut before = self.set(path, now.clone());
            scanner.copy_from_git(before.iter_mut());
            changes.record(&path.to_owned(), before.as_ref(), now.as_ref());
        }
        changes
    }

    fn set(&mut self, path: &str, entry: Option<Entry>) -> Option<Entry> {
        match entry {
            Some(entry) => self.current.entries.insert(path.to_owned(), entry),
            None => self.current.entries.remove(path),
        }
    }

    /// Covers a file tool's `path` and its folders even if they are build output.
    pub fn cover(&mut self, scanner: &FileScanner, path: &str) -> io::Result<()> {
        let paths = || above(path).chain([path]);
        self.coverage.named.extend(paths().map(str::to_owned));
        if paths().any(|path| self.current.entries.get(path).and_then(Entry::omission) == Some(Omission::Ignored)) {
            let changes = self.rescan(scanner)?;
            self.note_foreign(changes);
            self.log(paths().map(|path| Line::Named(path.to_owned(), self.current.entries.get(path).cloned())));
        }
        Ok(())
    }

    /// Changes that somebody else made, which an undo leaves alone.
    pub fn note_foreign(&self, changes: Changes) {
        self.log(changes.by_path.into_iter().map(|(path, change)| Line::Named(path, change.after)));
    }

    pub fn note_own(&mut self, changes: Changes) {
        self.log(changes.by_path.iter().map(|(path, change)| Line::Changed(path.clone(), change.clone())));
        append(&mut self.changes, changes);
    }

    /// The request that a killed program left open, if there is one.
    pub fn abandoned(scanner: &FileScanner, saved: &ConversationCheckpoints) -> io::Result<Option<Abandoned>> {
        if saved.is_in_use() {
            return Err(io::Error::other("another Progent is in the middle of a request in this conversation"));
        }
        let Some((current, lines)) = saved.read_open_request()? else { return Ok(None) };
        let (killed, is_first_format) = (time(saved.open_request().metadata()?.modified()?), current.version == 1);
        let mut open =
            Self { began: current.taken, current, changes: Changes::new(), coverage: Coverage::new(), file: None };
        let (mut ran, mut layers, mut command) = (Vec::new(), serde_json::Value::Null, None);
        for line in lines {
            match line {
                Line::Named(path, entry) => {
                    open.coverage.named.insert(path.clone());
                    open.set(&path, entry);
                }
                Line::Changed(path, change) => {
                    open.set(&path, change.after.clone());
                    append(&mut open.changes, Changes { by_path: [(path, change)].into() });
                }
                Line::Layers(stored) => layers = stored,
                Line::Command(from, facts) => command = Some((from, facts)),
                Line::Ran(from, until) => {
                    ran.extend(is_first_format.then_some((from, until)));
                    command = None;
                }
            }
        }
        let mut later = open.rescan(scanner)?;
        let within = |(from, until): (Time, Time), path: &str, change: &Change<Entry>| {
            changed_at(scanner, path, change).is_some_and(|time| (from - tick(time)..=until).contains(&time))
        };
        // A rename leaves the times of what a folder holds as they were, so there is no lower bound.
        let by_command = later
            .by_path
            .extract_if(.., |path, change| command.is_some() && within((0, killed + AFTERLIFE), path, change));
        let by_command = Changes { by_path: by_command.collect() };
        for (path, change) in &mut later.by_path {
            change.unsure = !change.after.as_ref().is_some_and(Entry::is_folder)
                && !ran.iter().any(|ran| within(*ran, path, change));
        }
        append(&mut open.changes, later);
        Ok(Some(Abandoned { open, command: command.map(|(_, facts)| (facts, layers, by_command)) }))
    }

    /// Keeps only what changed. With `joins`, that becomes part of the request before.
    pub fn end(mut self, scanner: &FileScanner, saved: &ConversationCheckpoints, joins: bool) -> io::Result<()> {
        let forgot = self.store_changes(saved, joins)?;
        self.file = None;
        drop(fs::remove_file(saved.open_request()));
        scanner.store.prune(forgot)
    }

    /// Ends the request and begins the next from the same look, so that no change falls between the two.
    pub fn roll_over(&mut self, scanner: &FileScanner, saved: &ConversationCheckpoints, joins: bool) -> io::Result<()> {
        let forgot = self.store_changes(saved, joins)?;
        self.began = self.current.taken;
        self.start_journal(scanner, saved);
        scanner.store.prune(forgot)
    }

    /// Says whether an old request had to go.
    fn store_changes(&mut self, saved: &ConversationCheckpoints, joins: bool) -> io::Result<bool> {
        let (began, changes, mut forgot) = (self.began, std::mem::replace(&mut self.changes, Changes::new()), false);
        if !changes.by_path.is_empty() {
            saved.requests().update(|requests| {
                let is_new = requests.iter().all(|request| request.began != began);
                match requests.last_mut() {
                    Some(last) if joins => append(&mut last.changes, changes),
                    _ => requests.extend(is_new.then_some(Request { began, attempts: 0, changes })),
                }
                forgot = requests.drain(..requests.len().saturating_sub(MAX_REQUESTS)).count() > 0;
            })?;
        }
        Ok(forgot)
    }
}

/// Adds `later` changes to `changes`. Where somebody else wrote in between, taking both back needs their consent.
pub fn append(changes: &mut Changes, later: Changes) {
    for (path, mut change) in later.by_path {
        if let Some(first) = changes.by_path.remove(&path) {
            change.unsure |= first.unsure || !same(first.after.as_ref(), change.before.as_ref());
            // If their version is all that this would bring back, it is what must be kept.
            if !same(first.before.as_ref(), change.after.as_ref()) || same(first.after.as_ref(), change.before.as_ref())
            {
                change.before = first.before;
            }
        }
        if !same(change.before.as_ref(), change.after.as_ref()) {
            changes.by_path.insert(path, change);
        }
    }
}

/// Whether it is the temporary file of a write or an undo.
pub fn is_draft(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| name.starts_with(".progent-") && name.ends_with(".tmp"))
}

/// A deletion is dated by the nearest folder that is left.
fn changed_at(scanner: &FileScanner, path: &str, change: &Change<Entry>) -> Option<Time> {
    let folder = || {
        let (folder, _) =
            [path].into_iter().chain(above(path)).find_map(|up| handles::parent(&scanner.root, up, false).ok())?;
        Some(Stamp::of(&folder.dir_metadata().ok()?))
    };
    change.after.as_ref().map(|after| after.1).or_else(folder).map(|stamp| stamp.changed)
}
