//! One draft's folder in the state folder, and the list of a workspace's drafts.
//!
//! Invariant: whoever works in a draft, applies it or removes it holds its lock.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::agent::conversation::Store;
use crate::changes::{DraftFiles, decode};
use crate::common::secret_values::SecretValues;
use crate::common::state::{List, about, open_private};
use crate::common::text::clip;
use crate::gate::{Mark, Waiting};
use crate::git::Baseline;
use crate::model::Message;
use crate::sandbox::scratch::remove_folder;
use crate::workspace::stamp::{Time, now};

/// The extension of a draft's folder from the moment at which the draft is gone.
const REMOVED: &str = "removed";
/// A listing holds each lock for a moment, to see whether it is free.
const LOCK_ATTEMPTS: usize = 10;
const LOCK_PAUSE: Duration = Duration::from_millis(20);

pub struct Drafts {
    folder: PathBuf,
}

#[derive(Debug, Clone)]
pub struct Draft {
    pub id: String,
    folder: PathBuf,
}

/// The lock of a draft.
pub struct Held(#[expect(dead_code, reason = "only its lock matters")] File);

/// How the last run in a draft ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Finished,
    Failed,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Record {
    pub created: Time,
    /// Absent for a conversation, whose first message stands for it.
    pub request: Option<String>,
    /// Absent while it runs, and after a kill.
    pub ending: Option<Ending>,
    /// How many files were copied, once all have been. No tool runs before that.
    pub copied: Option<usize>,
    /// The encoded paths that are hidden. Inside the draft, each shows the real file, read-only.
    pub hidden: BTreeSet<String>,
    /// Those of them that are hidden only as a hard link to another. A folder's listing shows no link across a mount, so
    /// inside the draft they are guarded like Progent's own files.
    pub other_names: BTreeSet<String>,
    /// The git folder of the workspace's repository, if that lies outside the workspace.
    pub outer_git: Option<PathBuf>,
    pub repositories: Vec<Baseline>,
}

/// What is known of a draft without a look at its files.
pub struct Summary {
    /// `running`, `waiting`, `ready`, `failed` or `interrupted`.
    pub state: &'static str,
    pub request: String,
    /// The model's last words.
    pub account: String,
    pub waiting: Vec<Waiting>,
    /// In dollars.
    pub cost: Option<f64>,
}

impl Drafts {
    /// `state` is the workspace's part of the state folder.
    pub fn in_folder(state: &Path) -> Self {
        Self { folder: state.join("drafts") }
    }

    pub fn create(&self, request: Option<String>) -> io::Result<(Draft, Held)> {
        let id = format!("{:08x}", fastrand::u32(..));
        let draft = Draft { folder: self.folder.join(&id), id };
        let held = draft.hold()?;
        draft.update(|record| *record = Record { created: now(), request, ..Record::default() })?;
        Ok((draft, held))
    }

    fn folders(&self) -> impl Iterator<Item = PathBuf> {
        self.folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
    }

    /// The oldest first.
    pub fn list(&self) -> Vec<Draft> {
        let folders =
            self.folders().filter(|folder| folder.extension().is_none() && folder.join("draft.json").exists());
        let draft_in = |folder: PathBuf| Some(Draft { id: folder.file_name()?.to_str()?.to_owned(), folder });
        let mut all = Vec::from_iter(folders.filter_map(draft_in));
        all.sort_by_cached_key(|draft| draft.record().map(|record| record.created).ok());
        all
    }

    /// `id` may be just the start of one.
    pub fn find(&self, id: &str) -> io::Result<Draft> {
        let mut found = self.list();
        found.retain(|draft| !id.is_empty() && draft.id.starts_with(id));
        if found.len() == 1 {
            return Ok(found.remove(0));
        }
        let how_many = if found.is_empty() { "no" } else { "more than one" };
        Err(io::Error::other(format!("this workspace has {how_many} draft `{}`", clip(id, 60))))
    }

    /// Frees the space of the drafts that are gone.
    pub fn sweep(&self) -> io::Result<()> {
        for folder in self.folders().filter(|folder| folder.extension().is_some_and(|it| it == REMOVED)) {
            let Ok(lock) = File::open(&folder) else { continue };
            // If it cannot be locked, another program is sweeping it.
            if lock.try_lock().is_ok() && folder.exists() {
                remove_folder(&folder).map_err(about(&folder))?;
            }
        }
        Ok(())
    }
}

impl Draft {
    /// The copy of the workspace.
    pub fn tree(&self) -> PathBuf {
        self.folder.join("tree")
    }

    /// The copy of [`Record::outer_git`].
    pub fn outer_git(&self) -> PathBuf {
        self.folder.join("git")
    }

    /// It holds what a workspace's part of the state folder does, as far as the draft does not share that.
    pub fn state(&self) -> PathBuf {
        self.folder.join("state")
    }

    /// Git's indexes as the draft found them.
    pub fn indexes(&self) -> PathBuf {
        self.folder.join("indexes")
    }

    pub fn marks(&self) -> List<Mark> {
        List::at(self.folder.join("marks.json"))
    }

    pub fn conversations(&self, secrets: SecretValues) -> Store {
        Store::in_folder(&self.state(), secrets)
    }

    fn stored(&self) -> List<Record> {
        List::at(self.folder.join("draft.json"))
    }

    pub fn record(&self) -> io::Result<Record> {
        self.stored().read()?.pop().ok_or_else(|| io::Error::other(format!("draft {} is gone", self.id)))
    }

    pub fn update(&self, change: impl FnOnce(&mut Record)) -> io::Result<()> {
        self.stored().update(|records| {
            let mut record = records.pop().unwrap_or_default();
            change(&mut record);
            records.push(record);
        })
    }

    /// The relative paths that no tool in the draft may touch.
    pub fn guarded_paths(&self) -> io::Result<Vec<PathBuf>> {
        Ok(self.record()?.other_names.iter().map(|path| decode(path)).collect())
    }

    pub fn files(&self, record: &Record) -> DraftFiles {
        DraftFiles {
            tree: self.tree(),
            state: self.state(),
            uncopied: record.hidden.iter().map(|it| decode(it)).collect(),
        }
    }

    /// Takes the draft's lock. It fails if another program keeps that.
    pub fn hold(&self) -> io::Result<Held> {
        let lock = open_private(&self.folder.join("lock"))?;
        for _ in 0..LOCK_ATTEMPTS {
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
                locked => return Ok(locked.map(|()| Held(lock))?),
            }
        }
        Err(io::Error::other(format!("another Progent is at work in draft {}; let it end first", self.id)))
    }

    fn is_running(&self) -> bool {
        File::open(self.folder.join("lock")).is_ok_and(|lock| lock.try_lock_shared().is_err())
    }

    /// Makes it gone at once. [`Drafts::sweep`] frees its space.
    pub fn remove(&self, _: &Held) -> io::Result<()> {
        std::fs::rename(&self.folder, self.folder.with_extension(REMOVED)).map_err(about(&self.folder))
    }

    pub fn summary(&self) -> io::Result<Summary> {
        let record = self.record()?;
        let store = self.conversations(SecretValues::default());
        let mut summary = Summary {
            state: "",
            request: record.request.unwrap_or_default(),
            account: String::new(),
            waiting: Vec::new(),
            cost: None,
        };
        if let Some(latest) = store.list().first() {
            let history = store.transcript(&latest.id)?;
            if summary.request.is_empty() {
                history.words().next().unwrap_or_default().clone_into(&mut summary.request);
            }
            let mut replies = history.messages().iter().filter(|it| matches!(it, Message::Assistant { .. }));
            replies.rfind(|it| !it.content().is_empty()).map_or("", Message::content).clone_into(&mut summary.account);
            summary.waiting = store.waiting(&latest.id).read()?;
            summary.cost = history.spent.total().cost;
        }
        summary.state = match record.ending {
            _ if self.is_running() => "running",
            None => "interrupted",
            Some(_) if !summary.waiting.is_empty() => "waiting",
            Some(Ending::Failed) => "failed",
            Some(Ending::Finished) => "ready",
        };
        Ok(summary)
    }
}
