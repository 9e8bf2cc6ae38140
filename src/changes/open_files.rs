//! Follows the files that a call has open, and logs what each holds once it is closed.
//!
//! The write broker sees a file opened, but neither the writes to it nor its closing. A lease shows that nobody has it
//! open any more. The file is then finished: what it holds is the call's work, and what is written later is not.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

use rustix::fs::FileType;

use super::call_log::CallLog;
use super::disk::{Slot, Status};
use super::entry::{Entry, Node, Omission, decode};
use super::ledger::{Keep, Ledger};
use super::store::CHUNK_BYTES;
use crate::secrets::Writing;
use crate::workspace::lease;
use crate::workspace::stamp::Stamp;

/// So many of a call's results are saved too, so that `/diff` can show them after somebody has changed them again.
const MAX_SAVED_RESULTS: usize = 500;
/// Before each write, so many of the files that were opened last are checked for having been closed.
const RECENT: usize = 4;

pub struct OpenFiles {
    /// The files that may still be open, each with its stamp when it was opened.
    open: BTreeMap<String, Stamp>,
    /// The files whose credentials are the call's own, until they are finished.
    writing: BTreeMap<String, Arc<Writing>>,
    /// The files that were opened last.
    recent: VecDeque<String>,
    /// False once the call may hold a file in a way that no lease shows.
    pub trusts_closes: bool,
    saved_results: usize,
}

/// A file that is still open when one stretch of a call ends, and so begins the next.
pub struct StillOpen {
    path: String,
    opened: Stamp,
    now: Option<Entry>,
}

impl OpenFiles {
    pub fn new() -> Self {
        Self {
            open: BTreeMap::new(),
            writing: BTreeMap::new(),
            recent: VecDeque::new(),
            trusts_closes: true,
            saved_results: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.open.keys().map(String::as_str)
    }

    /// Whether a credential that appears at `path` now counts as the call's own.
    pub fn is_writing(&self, path: &str) -> bool {
        self.writing.contains_key(path)
    }

    /// From now until the file is finished, a credential that appears in it does not hide it.
    pub fn begin_writing(&mut self, ledger: &Ledger, path: &str) {
        let file = ledger.root().join(decode(path));
        self.writing.insert(path.to_owned(), ledger.secrets().begin_write(file));
    }

    fn end_writing(&mut self, ledger: &Ledger, path: &str, slot: &Slot) {
        // The mark lasts until the credentials are noted, so that the file is not hidden in between.
        if let Some(_until_noted) = self.writing.remove(path) {
            let file = ledger.root().join(decode(path));
            ledger.note_failure(ledger.secrets().note_written(&file, slot.open()));
        }
    }

    /// Comes after a write to `path`. Logs the result at once, unless it is a regular file that may be open.
    pub fn note_result(&mut self, log: &mut CallLog, path: String, was_opened: bool) {
        self.open.remove(&path);
        let stamp = match log.ledger.find(&path) {
            Ok(Some((_, status))) if status.kind == FileType::RegularFile => status.stamp,
            found => return self.finish(log, path, found, false),
        };
        if let Some(writing) = self.writing.get(&path) {
            writing.inode.get_or_init(|| stamp.inode);
        }
        self.open.insert(path.clone(), stamp);
        // A file may have been renamed or altered while it is open.
        if was_opened || !self.finish_if_closed(log, &path) {
            self.recent.push_back(path);
            self.recent.drain(..self.recent.len().saturating_sub(RECENT));
        }
    }

    /// Finishes the file at `path` if nobody has it open any more. Says whether it is finished.
    ///
    /// A descriptor that only reads counts too, since a command can open the file again through it.
    pub fn finish_if_closed(&mut self, log: &mut CallLog, path: &str) -> bool {
        let Some(opened) = self.open.get(path).copied() else { return true };
        if !self.trusts_closes {
            return false;
        }
        let Ok(found) = find_opened(&log.ledger, path, opened) else { return false };
        // A file that has lost its name cannot change what has that name, so it counts as closed.
        if found.as_ref().is_some_and(may_be_open) {
            return false;
        }
        self.open.remove(path);
        self.finish_opened(log, path.to_owned(), opened, found, false);
        true
    }

    /// Looks only at the files that were opened last, which is cheap enough to do before each write.
    pub fn finish_recently_closed(&mut self, log: &mut CallLog) {
        for path in std::mem::take(&mut self.recent) {
            if !self.finish_if_closed(log, &path) {
                self.recent.push_back(path);
            }
        }
    }

    pub fn finish_all_closed(&mut self, log: &mut CallLog) {
        if !self.trusts_closes {
            return;
        }
        for path in Vec::from_iter(self.open.keys().cloned()) {
            self.finish_if_closed(log, &path);
        }
    }

    /// Finishes every file, for when none of the call's processes is left.
    pub fn finish_all(&mut self, log: &mut CallLog) {
        for (path, opened) in std::mem::take(&mut self.open) {
            let slot = find_opened(&log.ledger, &path, opened).ok().flatten();
            let unsure = slot.as_ref().is_some_and(has_other_writer);
            self.finish_opened(log, path, opened, slot, unsure);
        }
    }

    /// Logs what each open file holds now, for when a stretch ends while the call runs on.
    pub fn suspend(&mut self, log: &mut CallLog) -> Vec<StillOpen> {
        let mut still_open = Vec::new();
        for (path, opened) in std::mem::take(&mut self.open) {
            // A command may keep a file of the person's open for hours, in which they save a secret. One that it began
            // empty, such as its log, stays its own.
            if opened.size > 0
                && let Ok(Some(slot)) = find_opened(&log.ledger, &path, opened)
            {
                self.end_writing(&log.ledger, &path, &slot);
            }
            // What it holds now is what the next stretch starts from, so that needs a copy.
            let now = log.ledger.look(&path, Keep::CopyIfPossible).unwrap_or_default();
            log.changed(path.clone(), now.clone(), false);
            still_open.push(StillOpen { path, opened, now });
        }
        still_open
    }

    /// Begins the next stretch with the files that [`Self::suspend`] gave.
    pub fn resume(&mut self, log: &mut CallLog, still_open: Vec<StillOpen>) {
        for StillOpen { path, opened, now } in still_open {
            log.changing(path.clone(), now);
            self.open.insert(path, opened);
        }
    }

    /// Stops following some files without logging them, and gives the paths of those that were open.
    pub fn forget(&mut self, is_among: impl Fn(&str) -> bool) -> Vec<String> {
        let paths = self.open.extract_if(.., |path, _| is_among(path)).map(|(path, _)| path).collect();
        self.writing.retain(|path, _| !is_among(path));
        paths
    }

    fn finish_opened(&mut self, log: &mut CallLog, path: String, opened: Stamp, slot: Option<Slot>, unsure: bool) {
        // It is looked at again, since the call may have written to it until it was seen to be closed.
        let found = slot.and_then(|slot| slot.status().ok()?.map(|status| (slot, status)));
        if found.as_ref().is_some_and(|(_, status)| status.stamp.inode == opened.inode) {
            return self.finish(log, path, Ok(found), unsure);
        }
        // Somebody else has replaced or removed it, and what is there now must not pass for the call's work.
        tracing::debug!(?path, "a file was replaced or removed while a call had it open");
        let after = Entry(Node::Omitted(Omission::Unreadable), Stamp { modified: 0, ..opened });
        self.writing.remove(&path);
        log.changed(path, Some(after), true);
    }

    /// Logs what was `found` at `path` as the call's work.
    fn finish(&mut self, log: &mut CallLog, path: String, found: io::Result<Option<(Slot, Status)>>, unsure: bool) {
        // The stretch must have begun before anything is saved for it, since that keeps the store from being pruned.
        log.stretch();
        if let Ok(Some((slot, status))) = &found
            && status.kind == FileType::RegularFile
            && !unsure
        {
            self.end_writing(&log.ledger, &path, slot);
        } else {
            self.writing.remove(&path);
        }
        let after = match found {
            Ok(found) => found.map(|(slot, status)| self.result_entry(&log.ledger, &slot, &status)),
            // It could be reached before the write, so it lies in a folder that has been closed since.
            Err(_) => Some(Entry(Node::Omitted(Omission::Unreadable), Stamp::default())),
        };
        log.ledger.note_in_snapshot(&path, after.as_ref());
        log.changed(path, after, unsure);
    }

    fn result_entry(&mut self, ledger: &Ledger, slot: &Slot, status: &Status) -> Entry {
        let is_saved = status.stamp.size <= CHUNK_BYTES as u64 && self.saved_results < MAX_SAVED_RESULTS;
        self.saved_results += 1;
        ledger.entry(slot, status, if is_saved { Keep::CopyIfPossible } else { Keep::Digest })
    }
}

/// The place of the file that was `opened`, unless it has lost its name.
fn find_opened(ledger: &Ledger, path: &str, opened: Stamp) -> io::Result<Option<Slot>> {
    Ok(ledger.find(path)?.filter(|(_, status)| status.stamp.inode == opened.inode).map(|(slot, _)| slot))
}

/// A file counts as open unless a lease shows that it is not.
fn may_be_open(slot: &Slot) -> bool {
    slot.open().ok().and_then(lease::is_open) != Some(false)
}

/// For when the call's processes are gone, so that whoever writes to the file, or goes on being able to, is somebody else.
fn has_other_writer(slot: &Slot) -> bool {
    let before = stamp_of(slot);
    let without_writer = lease::patiently(|| {
        let has_writer = slot.open().ok().and_then(lease::has_writer) == Some(true);
        (!has_writer).then_some(())
    });
    without_writer.is_none() || stamp_of(slot) != before
}

fn stamp_of(slot: &Slot) -> Option<Stamp> {
    slot.status().ok().flatten().map(|status| status.stamp)
}
