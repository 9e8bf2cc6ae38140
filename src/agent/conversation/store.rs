//! The folder of one workspace's conversations: listing them, and picking one up whatever happened to it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::history::{History, Record};
use crate::common::secret_values::SecretValues;
use crate::common::state::{Journal, List, about, check_version, open_private, workspace_dir};
use crate::common::text::{clip, count};
use crate::gate::{OriginLog, Waiting};

/// The version of the stored format.
const VERSION: u64 = 1;

/// The conversations of one workspace or draft, each in a file of JSON lines.
pub struct Store {
    pub folder: PathBuf,
    /// Struck from every record.
    pub secrets: SecretValues,
}

/// A stored conversation that has not been read yet.
pub struct Listed {
    pub id: String,
    pub changed: SystemTime,
    path: PathBuf,
}

/// A stored conversation that has been picked up.
pub struct Resumed {
    pub conversation: Conversation,
    pub origins: OriginLog,
    pub warnings: Vec<String>,
    /// Records other than the last are unreadable, and one may have held a restriction.
    pub damaged: bool,
}

impl Listed {
    /// How the first request begins.
    pub fn title(&self) -> String {
        let Ok(file) = File::open(&self.path) else { return String::new() };
        for line in BufReader::new(file).lines().map_while(Result::ok).take(50) {
            if let Ok(Record::Request { words, .. }) = serde_json::from_str(&line) {
                return clip(words.lines().next().unwrap_or_default(), 60);
            }
        }
        String::new()
    }

    /// Nothing for an entry that is no conversation, or an empty one.
    fn of(entry: std::fs::DirEntry) -> Option<Self> {
        let id = entry.file_name().to_str()?.strip_suffix(".jsonl")?.to_owned();
        let changed = entry.metadata().ok().filter(|file| file.len() > 0)?.modified().ok()?;
        Some(Self { id, changed, path: entry.path() })
    }
}

impl Store {
    pub fn of(state: &Path, workspace: &Path, secrets: SecretValues) -> Self {
        Self::in_folder(&workspace_dir(state, workspace), secrets)
    }

    /// `state` is a workspace's part of the state folder, or a draft's.
    pub fn in_folder(state: &Path, secrets: SecretValues) -> Self {
        Self { folder: state.join("conversations"), secrets }
    }

    /// The conversation's questions that found nobody to ask.
    pub fn waiting(&self, id: &str) -> List<Waiting> {
        List::at(self.folder.join(format!("{id}.waiting.json")))
    }

    /// Copies a conversation to another store, where it is the latest. Gives its id there.
    pub fn copy(&self, id: &str, to: &Self) -> io::Result<String> {
        let new_id = Conversation::new(None)?.id;
        io::copy(&mut self.open(id)?, &mut open_private(&to.file(&new_id))?).map(|_| new_id)
    }

    /// The records that can be read.
    pub fn records(&self, id: &str) -> io::Result<impl Iterator<Item = Record> + use<>> {
        let lines = BufReader::new(self.open(id)?).split(b'\n').map_while(Result::ok);
        Ok(lines.flat_map(|line| serde_json::from_slice(&line)))
    }

    /// Stores a new conversation, and gives its id.
    pub fn add(&self, records: impl IntoIterator<Item = Record>) -> io::Result<String> {
        let id = Conversation::new(None)?.id;
        let mut journal = self.journal(&id);
        journal.own()?;
        journal.write(&Record::Start { version: VERSION })?;
        for record in records.into_iter().filter(|record| !matches!(record, Record::Start { .. })) {
            journal.write(&record)?;
        }
        Ok(id)
    }

    fn file(&self, id: &str) -> PathBuf {
        self.folder.join(format!("{id}.jsonl"))
    }

    fn open(&self, id: &str) -> io::Result<File> {
        File::open(self.file(id)).map_err(about(&self.file(id)))
    }

    /// All that was said in a conversation, including what has since been trimmed or summarised for the model.
    pub fn transcript(&self, id: &str) -> io::Result<History> {
        let mut history = History::default();
        for record in self.records(id)? {
            if !matches!(record, Record::Trim { .. } | Record::Fold { .. }) {
                history.apply(record);
            }
        }
        history.close_calls();
        Ok(history)
    }

    pub(super) fn journal(&self, id: &str) -> Journal {
        Journal::at(self.file(id), self.secrets.clone())
    }

    /// The stored conversations, the latest first.
    pub fn list(&self) -> Vec<Listed> {
        let Ok(entries) = self.folder.read_dir() else { return Vec::new() };
        let mut all: Vec<Listed> = entries.flatten().filter_map(Listed::of).collect();
        all.sort_by_key(|listed| std::cmp::Reverse(listed.changed));
        all
    }

    /// The whole id of the one conversation whose id begins with `start`.
    pub fn find(&self, start: &str) -> io::Result<String> {
        let found: Vec<Listed> = self.list().into_iter().filter(|listed| listed.id.starts_with(start)).collect();
        let [Listed { id, .. }] = &found[..] else {
            let how_many = if found.is_empty() { "no" } else { "more than one" };
            return Err(io::Error::other(format!("this workspace has {how_many} conversation `{}`", clip(start, 60))));
        };
        Ok(id.clone())
    }

    /// Picks up a conversation. `id` may be just the start of its id.
    pub fn resume(&self, id: &str) -> io::Result<Resumed> {
        let id = self.find(id)?;
        self.load(&id, &self.file(&id)).map_err(about(&self.file(&id)))
    }

    fn load(&self, id: &str, path: &Path) -> io::Result<Resumed> {
        let mut journal = self.journal(id);
        let mut warnings = Vec::new();
        let owned = journal.own()?;
        let Stored { mut history, origins, unreadable, whole, is_torn } = read(BufReader::new(File::open(path)?))?;
        tracing::debug!(
            ?id,
            bytes = whole,
            unreadable,
            is_torn,
            is_open_elsewhere = owned.is_none(),
            "a conversation is read"
        );
        if is_torn {
            warnings.push("the conversation's last record was cut short, and is left out".to_owned());
        }
        if unreadable > 0 {
            warnings.push(format!("{} of the conversation cannot be read", count(unreadable, "record")));
        }
        let mut id = id.to_owned();
        match owned {
            // The next record would otherwise be joined to the torn one, and be lost with it.
            Some(file) if is_torn => file.set_len(whole)?,
            Some(_) => {}
            None => {
                id = Conversation::new(None)?.id;
                warnings.push(format!("another Progent has this conversation open, so this is a copy: {id}"));
                journal = self.journal(&id);
                let mut original = File::open(path)?.take(whole);
                io::copy(&mut original, &mut journal.own()?.ok_or(io::ErrorKind::ResourceBusy)?)?;
            }
        }
        if whole == 0 {
            journal.queue(&Record::Start { version: VERSION })?;
        }
        history.close_calls();
        let conversation = Conversation { id, history, journal: Some(journal), begun: true };
        Ok(Resumed { conversation, origins, warnings, damaged: unreadable > 0 })
    }
}

/// What a conversation's file amounts to.
#[derive(Default)]
pub struct Stored {
    pub history: History,
    origins: OriginLog,
    /// How many records are damaged.
    pub unreadable: usize,
    /// The length without a torn last record.
    pub whole: u64,
    is_torn: bool,
}

/// Goes record by record, since the file holds every result that the conversation has ever had.
pub fn read(mut file: impl BufRead) -> io::Result<Stored> {
    let mut stored = Stored::default();
    let mut line = Vec::new();
    while file.read_until(b'\n', &mut line)? > 0 {
        match serde_json::from_slice(&line) {
            Ok(Record::Start { version }) => check_version(version, VERSION)?,
            Ok(Record::Origin { observation }) => stored.origins.add(observation),
            Ok(record) => stored.history.apply(record),
            Err(_) if line.trim_ascii().is_empty() => {}
            Err(_) if !line.ends_with(b"\n") => return Ok(Stored { is_torn: true, ..stored }),
            Err(_) => stored.unreadable += 1,
        }
        stored.whole += line.len() as u64;
        line.clear();
    }
    Ok(stored)
}

/// The conversation under way: its history, and the file to which each record goes.
pub struct Conversation {
    pub id: String,
    pub history: History,
    /// Absent if nothing is to be stored.
    journal: Option<Journal>,
    /// Nothing is written until the person has asked for something.
    begun: bool,
}

impl Conversation {
    pub fn new(store: Option<&Store>) -> io::Result<Self> {
        let id = format!("{:08x}", fastrand::u32(..));
        let mut journal = store.map(|store| store.journal(&id));
        if let Some(journal) = &mut journal {
            journal.queue(&Record::Start { version: VERSION })?;
        }
        Ok(Self { id, history: History::default(), journal, begun: false })
    }

    pub fn is_begun(&self) -> bool {
        self.begun
    }

    /// The record counts even if it cannot be stored now; it is then stored with the next that can.
    pub fn add(&mut self, record: Record) -> io::Result<()> {
        self.begun |= matches!(record, Record::Request { .. });
        let queued = match &mut self.journal {
            Some(journal) => journal.queue(&record),
            None => Ok(()),
        };
        self.history.apply(record);
        let Some(journal) = self.journal.as_mut().filter(|_| self.begun) else { return queued };
        queued?;
        journal.own()?.ok_or(io::ErrorKind::ResourceBusy)?;
        journal.flush()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::gate::Observation;

    #[test]
    fn a_result_that_the_gate_forgets_is_freed() {
        let observation = Arc::new(Observation::Changed(Vec::new()));
        let mut conversation = Conversation::new(None).unwrap();
        conversation.add(Record::Origin { observation: observation.clone() }).unwrap();
        assert_eq!(Arc::strong_count(&observation), 1);
    }
}
