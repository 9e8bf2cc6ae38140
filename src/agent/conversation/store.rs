//! The folder of one workspace's conversations: listing them, and picking one up whatever happened to it.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{Conversation, History, Record, VERSION};
use crate::common::secret_values::SecretValues;
use crate::common::state::{Journal, about, check_version, workspace_dir};
use crate::common::text::{clip, count};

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
            Ok(Record::Request { words }) => Some(clip(words.lines().next().unwrap_or_default(), 60)),
            _ => None,
        };
        lines.take(50).find_map(words).unwrap_or_default()
    }
}

impl Store {
    pub fn of(state: &Path, workspace: &Path, secrets: SecretValues) -> Self {
        Self { folder: workspace_dir(state, workspace).join("conversations"), secrets }
    }

    /// All that was said in a conversation, including what has since been trimmed or summarised for the model.
    pub fn transcript(&self, id: &str) -> io::Result<History> {
        let (path, mut history) = (self.folder.join(format!("{id}.jsonl")), History::default());
        let bytes = std::fs::read(&path).map_err(about(&path))?;
        let records = bytes.split(|byte| *byte == b'\n').flat_map(serde_json::from_slice);
        records
            .filter(|record| !matches!(record, Record::Trim { .. } | Record::Fold { .. }))
            .for_each(|record| history.apply(record));
        history.close_calls();
        Ok(history)
    }

    pub(super) fn journal(&self, id: &str) -> Journal {
        Journal::at(self.folder.join(format!("{id}.jsonl")), self.secrets.clone())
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

    /// `id` may be just the start of one.
    pub fn resume(&self, id: &str) -> io::Result<Resumed> {
        let found: Vec<Listed> = self.list().into_iter().filter(|listed| listed.id.starts_with(id)).collect();
        let [Listed { id, path, .. }] = &found[..] else {
            let how_many = if found.is_empty() { "no" } else { "more than one" };
            return Err(io::Error::other(format!("this workspace has {how_many} conversation `{}`", clip(id, 60))));
        };
        self.load(id, path).map_err(about(path))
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
