//! A conversation's log on disk: one JSON record a line, which is also the journal after a kill.
//!
//! The program that writes a log holds its lock. A marker beside it says that a call or a restore has not ended, so
//! that a start need not read every log to learn that nobody was killed.
//!
//! Invariant: the record of a file's old content is on disk before the file changes.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::history::{History, Record};
use crate::common::state::{Journal, about, check_version, open_private, write_private};
use crate::workspace::stamp::{Time, time};

/// Of the log, and of the store that it names contents in.
pub const VERSION: u64 = 3;
const FILE: &str = "log.jsonl";
const UNFINISHED: &str = "unfinished";
/// A log with more records than this is rewritten as one when nothing is under way.
const MAX_RECORDS: usize = 20_000;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u64,
}

pub struct Log {
    pub history: History,
    /// The last sign of life from the program that wrote the log before this one.
    pub last_beat: Time,
    folder: PathBuf,
    journal: Journal,
    records: usize,
    is_marked: bool,
    /// Nothing if the folder cannot be written, and the log lives in memory.
    lock: Option<File>,
}

impl Log {
    /// Becomes the only writer of the log in `folder`. Gives nothing if another program is that.
    pub fn open(folder: &Path) -> io::Result<Option<Self>> {
        let lock = open_private(&folder.join("lock"))?;
        match lock.try_lock() {
            Err(fs::TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        let mut log = Self { lock: Some(lock), is_marked: is_unfinished(folder), ..Self::in_memory(folder) };
        match read(folder)? {
            Some(history) => log.history = history,
            None => log.rewrite()?,
        }
        log.last_beat = time(folder.join(FILE).metadata()?.modified()?);
        Ok(Some(log))
    }

    /// Serves `/undo` for as long as this program runs.
    pub fn in_memory(folder: &Path) -> Self {
        Self {
            history: History::default(),
            last_beat: 0,
            folder: folder.to_owned(),
            journal: Journal::at(folder.join(FILE), Default::default()),
            records: 0,
            is_marked: false,
            lock: None,
        }
    }

    /// Adds a record that can wait for the next flush.
    pub fn queue(&mut self, record: Record) {
        if self.lock.is_some() {
            // Only a path that is not UTF-8 cannot be written as JSON, and paths are encoded.
            if let Err(error) = self.journal.queue(&record) {
                tracing::debug!(%error, "a record is kept in memory only");
            }
        }
        self.records += 1;
        self.history.apply(record);
    }

    /// After an error the record still counts, and is written by the next flush that succeeds.
    pub fn write(&mut self, record: Record) -> io::Result<()> {
        self.queue(record);
        self.flush()
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if self.lock.is_none() || self.journal.is_flushed() {
            return Ok(());
        }
        let is_unfinished = self.history.is_unfinished();
        if is_unfinished && !self.is_marked {
            open_private(&self.folder.join(UNFINISHED))?;
            self.is_marked = true;
        }
        self.journal.own()?;
        self.journal.flush()?;
        if !is_unfinished && self.records > MAX_RECORDS {
            self.rewrite()?;
        }
        self.unmark()
    }

    /// Takes the marker away if nothing is under way.
    pub fn unmark(&mut self) -> io::Result<()> {
        if self.is_marked && !self.history.is_unfinished() {
            self.is_marked = false;
            fs::remove_file(self.folder.join(UNFINISHED))?;
        }
        Ok(())
    }

    /// Says that the program is still alive. What changes well after the last beat is not a killed command's doing.
    pub fn beat(&mut self) {
        // Without the beat, a recovery only leaves more files as they are.
        if self.is_marked
            && let Ok(Some(file)) = self.journal.own()
            && let Err(error) = file.set_modified(SystemTime::now())
        {
            tracing::debug!(%error, "the log misses a heartbeat");
        }
    }

    /// Replaces the records by what they amount to.
    pub fn rewrite(&mut self) -> io::Result<()> {
        if self.lock.is_none() {
            return Ok(());
        }
        if self.history.is_unfinished() {
            open_private(&self.folder.join(UNFINISHED))?;
            self.is_marked = true;
        }
        let header = serde_json::to_string(&Header { version: VERSION })?;
        let start = serde_json::to_string(&Record::Start(Box::new(self.history.clone())))?;
        write_private(&self.folder.join(FILE), format!("{header}\n{start}\n").as_bytes())?;
        self.journal = Journal::at(self.folder.join(FILE), Default::default());
        self.records = 0;
        Ok(())
    }
}

/// Whether a call or a restore has begun in the log in `folder`, and not ended.
pub fn is_unfinished(folder: &Path) -> bool {
    folder.join(UNFINISHED).exists()
}

/// When a call last began or ended in the log in `folder`, going by the coming and going of its marker.
pub fn last_used(folder: &Path) -> Option<SystemTime> {
    folder.metadata().and_then(|found| found.modified()).ok()
}

/// What the log in `folder` amounts to, if there is one.
pub fn read(folder: &Path) -> io::Result<Option<History>> {
    let path = folder.join(FILE);
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        bytes => bytes.map_err(about(&path))?,
    };
    let mut lines = bytes.split(|byte| *byte == b'\n');
    if let Ok(Header { version }) = serde_json::from_slice(lines.next().unwrap_or_default()) {
        check_version(version, VERSION).map_err(about(&path))?;
    }
    let mut history = History::default();
    // A kill can tear a line, and then what it was to announce has not happened.
    for record in lines.filter_map(|line| serde_json::from_slice(line).ok()) {
        history.apply(record);
    }
    Ok(Some(history))
}

/// Whether a running program writes the log in `folder`.
pub fn is_in_use(folder: &Path) -> bool {
    File::open(folder.join("lock")).is_ok_and(|lock| lock.try_lock().is_err())
}
