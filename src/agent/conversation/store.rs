//! The folder of one workspace's conversations: listing them, and picking one up whatever happened to it.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{Conversation, History, Record, VERSION};
use crate::common::secret_values::SecretValues;
use crate::common::state::{Journal, List, about, check_version, workspace_dir, write_private};
use crate::common::text::{clip, count};
use crate::gate::Waiting;

pub struct Store {
    pub folder: PathBuf,
    /// Struck from every record.
    pub secrets: SecretValues,
}

pub struct Listed {
    pub id: String,
    pub changed: SystemTime,
    path: PathBuf,
}

pub struct Resumed {
    pub conversation: Conversation,
    pub warnings: Vec<String>,
    /// Records other than the last are unreadable, and one may have held a restriction.
    pub damaged: bool,
}

impl Listed {
    /// How the first request begins.
    pub fn title(&self) -> String {
        let lines =
            File::open(&self.path).into_iter().flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
        let words = |line: String| match serde_json::from_str(&line) {
            Ok(Record::Request { words, .. }) => Some(clip(words.lines().next().unwrap_or_default(), 60)),
            _ => None,
        };
        lines.take(50).find_map(words).unwrap_or_default()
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
        write_private(&to.file(&new_id), &self.bytes(id)?).map(|()| new_id)
    }

    /// The records that can be read.
    pub fn records(&self, id: &str) -> io::Result<Vec<Record>> {
        Ok(self.bytes(id)?.split(|byte| *byte == b'\n').flat_map(serde_json::from_slice).collect())
    }

    /// Stores a new conversation, and gives its id.
    pub fn add(&self, records: impl IntoIterator<Item = Record>) -> io::Result<String> {
        let id = Conversation::new(None)?.id;
        let mut journal = self.journal(&id);
        journal.queue(&Record::Start { version: VERSION })?;
        for record in records.into_iter().filter(|record| !matches!(record, Record::Start { .. })) {
            journal.queue(&record)?;
        }
        journal.own()?;
        journal.flush().map(|()| id)
    }

    fn file(&self, id: &str) -> PathBuf {
        self.folder.join(format!("{id}.jsonl"))
    }

    fn bytes(&self, id: &str) -> io::Result<Vec<u8>> {
        std::fs::read(self.file(id)).map_err(about(&self.file(id)))
    }

    /// All that was said in a conversation, including what has since been trimmed or summarised for the model.
    pub fn transcript(&self, id: &str) -> io::Result<History> {
        let mut history = History::default();
        let records = self.records(id)?.into_iter();
        records
            .filter(|record| !matches!(record, Record::Trim { .. } | Record::Fold { .. }))
            .for_each(|record| history.apply(record));
        history.close_calls();
        Ok(history)
    }

    pub(super) fn journal(&self, id: &str) -> Journal {
        Journal::at(self.file(id), self.secrets.clone())
    }

    /// The latest first.
    pub fn list(&self) -> Vec<Listed> {
        let listed = |entry: std::fs::DirEntry| {
            let id = entry.file_name().to_str()?.strip_suffix(".jsonl")?.to_owned();
            let changed = entry.metadata().ok().filter(|file| file.len() > 0)?.modified().ok()?;
            Some(Listed { id, changed, path: entry.path() })
        };
        let mut all: Vec<Listed> = self.folder.read_dir().into_iter().flatten().flatten().filter_map(listed).collect();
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

    /// `id` may be just the start of one.
    pub fn resume(&self, id: &str) -> io::Result<Resumed> {
        let id = self.find(id)?;
        self.load(&id, &self.file(&id)).map_err(about(&self.file(&id)))
    }

    fn load(&self, id: &str, path: &Path) -> io::Result<Resumed> {
        let (mut journal, mut warnings) = (self.journal(id), Vec::new());
        let owned = journal.own()?;
        let bytes = std::fs::read(path)?;
        let (mut history, unreadable, whole) = read(&bytes)?;
        if whole < bytes.len() {
            warnings.push("the conversation's last record was cut short, and is left out".to_owned());
        }
        if unreadable > 0 {
            warnings.push(format!("{} of the conversation cannot be read", count(unreadable, "record")));
        }
        let mut id = id.to_owned();
        match owned {
            Some(file) if whole < bytes.len() => file.set_len(whole as u64)?,
            Some(_) => {}
            None => {
                id = Conversation::new(None)?.id;
                warnings.push(format!("another Progent has this conversation open, so this is a copy: {id}"));
                journal = self.journal(&id);
                io::Write::write_all(&mut journal.own()?.ok_or(io::ErrorKind::ResourceBusy)?, &bytes[..whole])?;
            }
        }
        if whole == 0 {
            journal.queue(&Record::Start { version: VERSION })?;
        }
        history.close_calls();
        let conversation = Conversation { id, history, journal: Some(journal), begun: true };
        Ok(Resumed { conversation, warnings, damaged: unreadable > 0 })
    }
}

/// The history, the number of damaged records, and the length without a torn last one.
pub fn read(bytes: &[u8]) -> io::Result<(History, usize, usize)> {
    let (mut history, mut unreadable, mut whole) = (History::default(), 0, bytes.len());
    for line in bytes.split_inclusive(|byte| *byte == b'\n') {
        match serde_json::from_slice(line) {
            Ok(Record::Start { version }) => check_version(version, VERSION)?,
            Ok(record) => history.apply(record),
            Err(_) if line.trim_ascii().is_empty() => {}
            Err(_) if !line.ends_with(b"\n") => whole -= line.len(),
            Err(_) => unreadable += 1,
        }
    }
    Ok((history, unreadable, whole))
}
