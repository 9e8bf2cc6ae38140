//! What all parts of this folder share: the workspace, the store, the log and what is known of build output.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use super::disk::{self, Slot, Status};
use super::entry::{Entry, Node, Omission, decode, encode, encode_path, plain};
use super::history::Id;
use super::log::Log;
use super::made::Made;
use super::output::BuildOutput;
use super::store::{CHUNK_BYTES, Store, digest_of};
use crate::common::state::{hex_digest, lock, write_private};
use crate::gate::Layers;
use crate::git::{Bytes, Content, Git, Repository};
use crate::secrets::{Provenance, Secrets};
use crate::workspace::stamp::{Stamp, Time, now};
use crate::workspace::{MAX_FILE_BYTES, Workspace};

/// The most that is saved for one call. A larger file is not even read.
pub const BUDGET_BYTES: u64 = 1 << 30;

pub struct ChangesConfig {
    pub workspace: Arc<Workspace>,
    /// The workspace's part of the state folder, which is out of every tool's reach.
    pub state: PathBuf,
    pub build_folders: Vec<String>,
    pub git: Arc<Repository>,
    /// The workspace is a draft's copy, and the state is that draft's.
    pub is_draft: bool,
}

/// The file that holds a new random number after each call that writes.
pub const LAST_WRITE: &str = "last-write";

/// How much a look keeps of a regular file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    Digest,
    /// A copy too. If none can be made, the entry is an omission that says why.
    Copy,
    /// A copy if one can be made, and otherwise the digest.
    CopyIfPossible,
}

pub struct Conversation {
    pub id: String,
    /// When the latest request began.
    pub request: Time,
    /// That request has ended, and only background commands run on.
    pub is_between_requests: bool,
    /// Opened when it is first needed.
    pub log: Option<Log>,
}

impl Conversation {
    pub fn new(id: String) -> Self {
        Self { id, request: now(), is_between_requests: false, log: None }
    }
}

/// Everything in the workspace but build output.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub version: u64,
    /// When the scan began.
    pub taken: Time,
    pub entries: BTreeMap<String, Entry>,
    /// It has been amended since it was stored.
    #[serde(skip)]
    pub is_amended: bool,
}

pub struct Ledger {
    pub config: ChangesConfig,
    pub store: Store,
    pub conversation: Mutex<Conversation>,
    /// The workspace as the last scan saw it, and as this program has changed it since.
    pub snapshot: Mutex<Option<Snapshot>>,
    /// The person's content that a file which the agent has moved began with, by its present path.
    pub moved: Mutex<HashMap<String, Entry>>,
    /// Scans look at git's control files too, since confined commands run with no write broker.
    pub scans_git: AtomicBool,
    /// How much has been saved since the store was last held to its limit.
    pub saved_bytes: AtomicU64,
    /// Why a copy or a record could not be stored, the first time that one could not.
    pub failure: OnceLock<String>,
    /// How many more steps restores get before a test has the program die.
    #[cfg(test)]
    pub steps_left: AtomicU64,
    /// The repository's `info/exclude` before the first call, since a command can add to it.
    pub exclude_rules: OnceLock<Vec<u8>>,
    root: OnceLock<OwnedFd>,
    output: Mutex<BuildOutput>,
    /// The digests of large files, by inode, so that one that has not changed is not read again.
    digests: Mutex<HashMap<u64, (Stamp, String)>>,
}

impl Ledger {
    pub fn new(config: ChangesConfig) -> Self {
        let store = Store::new(config.state.join("checkpoints"), config.git.secrets.values.clone());
        let made = Made::new(&store.folder);
        let output = BuildOutput::new(config.workspace.root(), config.git.clone(), config.build_folders.clone(), made);
        Self {
            config,
            store,
            conversation: Mutex::new(Conversation::new(format!("{:016x}", new_id()))),
            snapshot: Mutex::default(),
            moved: Mutex::default(),
            scans_git: AtomicBool::new(false),
            saved_bytes: AtomicU64::new(0),
            failure: OnceLock::new(),
            #[cfg(test)]
            steps_left: AtomicU64::new(u64::MAX),
            exclude_rules: OnceLock::new(),
            root: OnceLock::new(),
            output: Mutex::new(output),
            digests: Mutex::default(),
        }
    }

    pub fn root(&self) -> &Path {
        self.config.workspace.root()
    }

    pub fn git(&self) -> &Git {
        self.config.git.git()
    }

    pub fn secrets(&self) -> &Secrets {
        &self.config.git.secrets
    }

    /// Whether the policy hides the file at this encoded path, by its name or by its content.
    pub fn hides(&self, layers: &Layers, path: &str) -> bool {
        let name = plain(path);
        layers.hides(&name) || self.secrets().in_file(&self.root().join(decode(path))).is_hidden(layers, &name)
    }

    /// Comes before a call's first write, also to build output.
    pub fn note_write(&self) {
        let file = self.config.state.join(LAST_WRITE);
        // On a full disk the old mark must not stay, since a yes was given for that.
        if write_private(&file, new_id().to_string().as_bytes()).is_err() && file.exists() {
            self.note_failure(std::fs::remove_file(&file));
        }
    }

    /// The mark that [`Self::note_write`] left last, or nothing if no agent has written here.
    pub fn last_write(&self) -> Option<String> {
        if let Ok(mark) = std::fs::read_to_string(self.config.state.join(LAST_WRITE)) {
            return Some(mark);
        }
        // An earlier release has left only its logs.
        let conversations = self.store.conversations().unwrap_or_default();
        conversations.iter().any(|folder| may_have_changes(folder)).then(String::new)
    }

    /// Does `work` on the conversation's log, which lives in memory if it cannot be opened.
    pub fn with_log<T>(&self, work: impl FnOnce(&mut Log) -> T) -> T {
        let Conversation { id, log, .. } = &mut *lock(&self.conversation);
        work(log.get_or_insert_with(|| {
            let folder = self.store.conversation(id);
            self.note_failure(self.open_log(&folder)).unwrap_or_else(|| Log::in_memory(&folder))
        }))
    }

    pub fn open_log(&self, folder: &Path) -> io::Result<Log> {
        let _in_use = self.store.enter()?;
        Log::open(folder)?.ok_or_else(|| io::Error::other("another Progent is at work in this conversation"))
    }

    /// Keeps the next scan from finding a change that is in the log already.
    pub fn note_in_snapshot(&self, path: &str, now: Option<&Entry>) {
        let Some(Snapshot { entries, is_amended, .. }) = &mut *lock(&self.snapshot) else { return };
        *is_amended = true;
        match now {
            Some(entry) => entries.insert(path.to_owned(), entry.clone()),
            None => entries.remove(path),
        };
    }

    pub fn output(&self) -> MutexGuard<'_, BuildOutput> {
        lock(&self.output)
    }

    /// Has build output worked out afresh, since the person or another agent may have changed the evidence.
    pub fn refresh_output(&self) {
        let mut output = self.output();
        output.forget();
        self.note_failure(output.made.refresh());
    }

    /// For an error that costs a copy or a record, and does not stop the work.
    pub fn note_failure<T>(&self, result: io::Result<T>) -> Option<T> {
        if let Err(error) = &result {
            tracing::debug!(%error, "a copy or a record was not stored, so /undo may miss a change");
            self.failure.get_or_init(|| error.to_string());
        }
        result.ok()
    }

    /// A point at which a kill leaves something else on disk than at the point before.
    pub fn kill_point(&self) {
        #[cfg(test)]
        if self.steps_left.fetch_sub(1, Ordering::Relaxed) == 0 {
            std::panic::resume_unwind(Box::new("killed"));
        }
    }

    fn root_handle(&self) -> io::Result<&OwnedFd> {
        if let Some(handle) = self.root.get() {
            return Ok(handle);
        }
        let handle = disk::open_root(self.root())?;
        Ok(self.root.get_or_init(|| handle))
    }

    /// The folder and the name of `path`, reached through no link. With `create`, the folders on the way are made.
    pub fn slot(&self, path: &str, create: bool) -> io::Result<Slot> {
        Slot::of(self.root_handle()?, path, create)
    }

    pub fn find(&self, path: &str) -> io::Result<Option<(Slot, Status)>> {
        disk::find(self.root_handle()?, path)
    }

    /// What is at `path` now.
    pub fn look(&self, path: &str, keep: Keep) -> io::Result<Option<Entry>> {
        Ok(self.find(path)?.map(|(slot, status)| self.entry(&slot, &status, keep)))
    }

    /// Describes what is in the `slot`, and saves as much of a regular file as `keep` says.
    pub fn entry(&self, slot: &Slot, status: &Status, keep: Keep) -> Entry {
        let node = match status.kind {
            FileType::Directory => Node::Folder { mode: status.mode },
            FileType::Symlink => match slot.link_target() {
                Ok(target) => Node::Link { target: encode(&target).into() },
                Err(_) => Node::Omitted(Omission::Unreadable),
            },
            FileType::RegularFile => match self.content(slot, status, keep) {
                // Set-id bits must not pass to whoever restores the file.
                Ok(digest) => Node::File { digest, mode: status.mode & 0o777 },
                Err(_) if keep == Keep::CopyIfPossible => return self.entry(slot, status, Keep::Digest),
                Err(why) => Node::Omitted(why),
            },
            _ => Node::Special,
        };
        Entry(node, status.stamp)
    }

    /// The digest of a regular file.
    fn content(&self, slot: &Slot, status: &Status, keep: Keep) -> Result<String, Omission> {
        let Stamp { inode, size, .. } = status.stamp;
        if let Some((stamp, digest)) = lock(&self.digests).get(&inode)
            && *stamp == status.stamp
            && (keep == Keep::Digest || self.store.has(digest, size))
        {
            return Ok(digest.clone());
        }
        if size > BUDGET_BYTES || keep != Keep::Digest && size > self.store.room() {
            return Err(Omission::Huge);
        }
        let read_at = now();
        let file = slot.open().map_err(|_| Omission::Unreadable)?;
        let digest = if keep == Keep::Digest {
            digest_of(io::Read::take(file, size)).map_err(|_| Omission::Unreadable)?
        } else {
            self.saved_bytes.fetch_add(size, Ordering::Relaxed);
            self.note_failure(self.store.put(file, size)).ok_or(Omission::Huge)?.ok_or(Omission::Secret)?
        };
        if size > CHUNK_BYTES as u64 && status.stamp.is_settled(read_at) {
            lock(&self.digests).insert(inode, (status.stamp, digest.clone()));
        }
        Ok(digest)
    }

    /// The bytes of an entry, from the store or else from the file at `path`, if that still holds them.
    pub fn read(&self, path: &str, entry: &Entry) -> io::Result<Vec<u8>> {
        let digest = entry.digest().ok_or_else(|| io::Error::other("it is not a regular file"))?;
        self.store.read(digest).or_else(|error| {
            let mut content = Vec::new();
            let file = self.slot(path, false).and_then(|slot| slot.open());
            let read =
                file.and_then(|file| io::Read::read_to_end(&mut io::Read::take(file, entry.1.size), &mut content));
            if read.is_ok() && hex_digest(&content) == digest { Ok(content) } else { Err(error) }
        })
    }

    /// What an entry holds, as git would read it. Nothing for a folder, a special file or one that is too large to matter.
    pub fn as_content(&self, path: &str, entry: &Entry) -> Option<Content> {
        let bytes = || self.read(path, entry).ok().map(Bytes);
        match &entry.0 {
            Node::Link { target } => Some(Content::Link(Bytes(decode(target).into_os_string().into_encoded_bytes()))),
            Node::File { .. } if entry.1.size > MAX_FILE_BYTES as u64 => None,
            Node::File { mode, .. } if mode & 0o111 != 0 => bytes().map(Content::Executable),
            Node::File { .. } => bytes().map(Content::File),
            _ => None,
        }
    }

    /// A folder that does not exist yet, for what a restore replaces. Its name starts with the time.
    pub fn kept_folder(&self, id: Id) -> PathBuf {
        let time = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S");
        self.config.state.join("moved").join(format!("{time}-{:06x}", id & 0xff_ffff))
    }
}

impl Provenance for Ledger {
    fn is_build_output(&self, path: &Path) -> bool {
        match path.parent().filter(|_| path.is_absolute()) {
            Some(folder) => self.output().is_output_outside(folder),
            None => self.output().has(&encode_path(path)),
        }
    }

    fn committed(&self, file: &Path, by_person: bool) -> Option<Vec<u8>> {
        self.config.git.committed(file, by_person)
    }

    fn commit_stamps(&self, file: &Path) -> Option<Vec<Option<Stamp>>> {
        self.config.git.commit_stamps(file)
    }
}

/// Whether the log in `folder` names any content. One that cannot be read may.
fn may_have_changes(folder: &Path) -> bool {
    match super::log::read(folder) {
        Ok(history) => history.is_some_and(|history| history.entries().next().is_some()),
        Err(_) => true,
    }
}

/// The temporary name under which a call or a restore writes `path`. The next start finds it from the log.
pub fn draft_name(id: Id, path: &str) -> String {
    format!(".progent-{id:x}-{}.tmp", &hex_digest(path.as_bytes())[..8])
}

pub fn new_id() -> Id {
    fastrand::u64(..)
}
