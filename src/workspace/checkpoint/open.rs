//! A request that has not ended: its first snapshot, then a line for each thing learnt since.
//!
//! All of it is on disk and the program that runs the request holds a lock on it, so another can end it after a kill.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};

use serde::{Deserialize, Serialize};

use super::handles;
use super::scan::FileScanner;
use super::snapshot::{Change, Entry, Omission, Origins, Request, Snapshot, Stamp, Time, above, tick};
use super::store::{ConversationCheckpoints, MAX_REQUESTS};
use crate::common::state::{about, open_private, write_private};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    /// A call ran from and until.
    Ran(Time, Time),
    /// What was at a path that a file tool was about to write, and that the snapshot has no copy of.
    Named(String, Option<Entry>),
}

pub struct Open {
    start: Snapshot,
    ran: Vec<(Time, Time)>,
    named: BTreeMap<String, Option<Entry>>,
    /// Locked, if this program runs the request.
    file: Option<File>,
}

impl Open {
    pub fn begin(eye: &FileScanner, shelf: &ConversationCheckpoints) -> io::Result<Self> {
        Self::end_abandoned(eye, shelf)?;
        let start = eye.scan(None)?;
        let mut line = serde_json::to_vec(&start)?;
        line.push(b'\n');
        write_private(&shelf.open_request(), &line)?;
        eye.store.set_cache(&shelf.open_request())?;
        let file = open_private(&shelf.open_request())?;
        file.lock()?;
        Ok(Self { start, ran: Vec::new(), named: BTreeMap::new(), file: Some(file) })
    }

    pub fn is_held(shelf: &ConversationCheckpoints) -> bool {
        File::open(shelf.open_request()).is_ok_and(|file| file.try_lock().is_err())
    }

    pub fn read(shelf: &ConversationCheckpoints) -> io::Result<Option<Self>> {
        let path = shelf.open_request();
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(about(&path))?,
        };
        let mut lines = bytes.split(|byte| *byte == b'\n');
        // A power cut can leave the snapshot torn, and then there is nothing to go back to.
        let Ok(start) = serde_json::from_slice(lines.next().unwrap_or_default()) else { return Ok(None) };
        let mut open = Self { start, ran: Vec::new(), named: BTreeMap::new(), file: None };
        lines.filter_map(|line| serde_json::from_slice(line).ok()).for_each(|line| open.learn(line));
        Ok(Some(open))
    }

    pub fn into_entries(self) -> impl Iterator<Item = Entry> {
        self.start.entries.into_values().chain(self.named.into_values().flatten())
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
    pub fn name(&mut self, eye: &FileScanner, path: &str) -> io::Result<()> {
        for path in above(path).chain([path]) {
            let entry = match self.start.at(path) {
                _ if self.named.contains_key(path) => continue,
                Some(Some(entry)) if entry.omission().is_none() => continue,
                Some(None) => eye.look(path, true)?.filter(|now| Origins::new(&self.start).was_omitted(&now.1)),
                _ => eye.look(path, true)?,
            };
            self.append(Line::Named(path.to_owned(), entry))?;
        }
        Ok(())
    }

    /// Ends a request whose program was killed, or failed to end it.
    pub fn end_abandoned(eye: &FileScanner, shelf: &ConversationCheckpoints) -> io::Result<()> {
        if Self::is_held(shelf) {
            return Err(io::Error::other("another Progent is in the middle of a request in this conversation"));
        }
        Self::read(shelf)?.map_or(Ok(()), |open| open.end(eye, shelf))
    }

    /// Keeps only what changed.
    pub fn end(self, eye: &FileScanner, shelf: &ConversationCheckpoints) -> io::Result<()> {
        let after = eye.scan(Some(&self.start))?;
        let mut changes = self.start.changes_to(&after);
        for (path, before) in &self.named {
            let moved = after.entries.get(path).filter(|entry| entry.omission() == Some(Omission::Moved));
            let Ok(after) = moved.map_or_else(|| eye.look(path, true), |moved| Ok(Some(moved.clone()))) else {
                continue;
            };
            changes.remove(path);
            changes.extend(Change::between(before.as_ref(), after.as_ref()).map(|change| (path.clone(), change)));
        }
        for (path, change) in &mut changes {
            // Any work in a folder moves its times, and undo removes only an empty one.
            let is_folder = change.after.as_ref().is_some_and(Entry::is_folder);
            change.unsure = !is_folder && !changed_at(eye, path, change).is_some_and(|time| self.was_running(time));
        }
        let (began, mut forgot) = (self.start.taken, false);
        if !changes.is_empty() {
            shelf.requests().update(|requests| {
                if requests.iter().all(|request| request.began != began) {
                    requests.push(Request { began, attempts: 0, changes });
                }
                forgot = requests.drain(..requests.len().saturating_sub(MAX_REQUESTS)).count() > 0;
            })?;
        }
        fs::remove_file(shelf.open_request())?;
        eye.store.prune(forgot)
    }

    fn was_running(&self, stamped: Time) -> bool {
        self.ran.iter().any(|(from, until)| (from - tick(stamped)..=*until).contains(&stamped))
    }
}

/// A deletion is dated by the nearest folder that is left.
fn changed_at(eye: &FileScanner, path: &str, change: &Change) -> Option<Time> {
    let folder = || {
        let (folder, _) =
            [path].into_iter().chain(above(path)).find_map(|up| handles::parent(&eye.root, up, false).ok())?;
        Some(Stamp::of(&folder.dir_metadata().ok()?))
    };
    change.after.as_ref().map(|after| after.1).or_else(folder).map(|stamp| stamp.changed)
}
