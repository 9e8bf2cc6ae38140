//! A request that has not ended: its first snapshot, then a line for each thing learnt since.
//!
//! All of it is on disk and the program that runs the request holds a lock on it, so another can end it after a kill.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};

use super::handles;
use super::scan::FileScanner;
use super::snapshot::{Entry, Line, Omission, Origins, Request, Snapshot, above};
use super::store::{ConversationCheckpoints, MAX_REQUESTS};
use crate::common::state::{open_private, write_private};
use crate::workspace::changes::Change;
use crate::workspace::stamp::{Stamp, Time, tick};

pub struct Open {
    start: Snapshot,
    ran: Vec<(Time, Time)>,
    named: BTreeMap<String, Option<Entry>>,
    /// Locked, if this program runs the request.
    file: Option<File>,
}

impl Open {
    pub fn begin(scanner: &FileScanner, saved: &ConversationCheckpoints) -> io::Result<Self> {
        Self::end_abandoned(scanner, saved)?;
        let start = scanner.scan(None)?;
        let mut line = serde_json::to_vec(&start)?;
        line.push(b'\n');
        write_private(&saved.open_request(), &line)?;
        scanner.store.set_cache(&saved.open_request())?;
        let file = open_private(&saved.open_request())?;
        file.lock()?;
        Ok(Self { start, ran: Vec::new(), named: BTreeMap::new(), file: Some(file) })
    }

    fn learn(&mut self, line: Line) {
        match line {
            Line::Ran(from, until) => self.ran.push((from, until)),
            Line::Named(path, entry) => drop(self.named.insert(path, entry)),
        }
    }

    fn append(&mut self, line: Line) -> io::Result<()> {
        let text = serde_json::to_string(&line)? + "\n";
        self.learn(line);
        self.file.iter().try_for_each(|mut file| file.write_all(text.as_bytes()))
    }

    pub fn call_ran(&mut self, from: Time, until: Time) -> io::Result<()> {
        self.append(Line::Ran(from, until))
    }

    /// Covers `path` and its folders even if they are ignored.
    pub fn name(&mut self, scanner: &FileScanner, path: &str) -> io::Result<()> {
        for path in above(path).chain([path]) {
            let entry = match self.start.at(path) {
                _ if self.named.contains_key(path) => continue,
                Some(Some(entry)) if entry.omission().is_none() => continue,
                Some(None) => scanner.look(path, true)?.filter(|now| Origins::new(&self.start).was_omitted(&now.1)),
                _ => scanner.look(path, true)?,
            };
            self.append(Line::Named(path.to_owned(), entry))?;
        }
        Ok(())
    }

    /// Ends a request whose program was killed, or failed to end it.
    pub fn end_abandoned(scanner: &FileScanner, saved: &ConversationCheckpoints) -> io::Result<()> {
        if saved.is_in_use() {
            return Err(io::Error::other("another Progent is in the middle of a request in this conversation"));
        }
        let Some((start, lines)) = saved.read_open_request()? else { return Ok(()) };
        let mut open = Self { start, ran: Vec::new(), named: BTreeMap::new(), file: None };
        lines.into_iter().for_each(|line| open.learn(line));
        open.end(scanner, saved)
    }

    /// Keeps only what changed.
    pub fn end(self, scanner: &FileScanner, saved: &ConversationCheckpoints) -> io::Result<()> {
        let after = scanner.scan(Some(&self.start))?;
        let mut changes = self.start.changes_to(&after);
        for (path, before) in &self.named {
            let moved = after.entries.get(path).filter(|entry| entry.omission() == Some(Omission::Moved));
            if let Ok(after) = moved.map_or_else(|| scanner.look(path, true), |moved| Ok(Some(moved.clone()))) {
                changes.record(path, before.as_ref(), after.as_ref());
            }
        }
        for (path, change) in &mut changes.by_path {
            // Any work in a folder moves its times, and undo removes only an empty one.
            let is_folder = change.after.as_ref().is_some_and(Entry::is_folder);
            change.unsure = !is_folder && !changed_at(scanner, path, change).is_some_and(|time| self.was_running(time));
        }
        let (began, mut forgot) = (self.start.taken, false);
        if !changes.by_path.is_empty() {
            saved.requests().update(|requests| {
                if requests.iter().all(|request| request.began != began) {
                    requests.push(Request { began, attempts: 0, changes });
                }
                forgot = requests.drain(..requests.len().saturating_sub(MAX_REQUESTS)).count() > 0;
            })?;
        }
        fs::remove_file(saved.open_request())?;
        scanner.store.prune(forgot)
    }

    fn was_running(&self, stamped: Time) -> bool {
        self.ran.iter().any(|(from, until)| (from - tick(stamped)..=*until).contains(&stamped))
    }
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
