//! What a workspace held at one moment, and what differs between two moments. Touches no file.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use cap_std::fs::{Metadata, MetadataExt};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

pub const VERSION: u64 = 1;

/// Nanoseconds since 1970.
pub type Time = i64;

pub fn time(moment: SystemTime) -> Time {
    moment.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as Time)
}

pub fn now() -> Time {
    time(SystemTime::now())
}

/// How far a file's time may lag behind the clock. Whole seconds mark a coarse file system.
pub fn tick(stamped: Time) -> Time {
    if stamped % 1_000_000_000 == 0 { 2_100_000_000 } else { 25_000_000 }
}

/// A name as text. One that is not UTF-8, or holds a `%`, is percent-encoded.
pub fn encode(name: &OsStr) -> Cow<'_, str> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    match name.to_str() {
        Some(text) if !text.contains('%') => text.into(),
        _ => percent_encode(name.as_bytes(), ESCAPED).into(),
    }
}

pub fn decode(text: &str) -> PathBuf {
    OsString::from_vec(percent_decode_str(text).collect()).into()
}

/// An encoded path as people and policies know it.
pub fn plain(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}

/// The folders above `path`, nearest first.
pub fn above(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(end, _)| &path[..end])
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    pub modified: Time,
    /// No program can set this one back.
    pub changed: Time,
    /// Zero where the file system does not tell.
    pub born: Time,
}

/// As a list, since the fields' names would be a fifth of a snapshot.
impl Serialize for Stamp {
    fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        (self.inode, self.size, self.modified, self.changed, self.born).serialize(output)
    }
}

impl Stamp {
    pub fn of(meta: &Metadata) -> Self {
        let join = |seconds: i64, nanos| seconds.saturating_mul(1_000_000_000).saturating_add(nanos);
        Self {
            inode: meta.ino(),
            size: meta.len(),
            modified: join(meta.mtime(), meta.mtime_nsec()),
            changed: join(meta.ctime(), meta.ctime_nsec()),
            born: meta.created().map_or(0, |born| time(born.into_std())),
        }
    }

    /// Survives a rename, and differs when an inode is used again.
    fn identity(&self) -> (u64, Time) {
        (self.inode, self.born)
    }
}

/// Why there is no copy of something.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Omission {
    /// Also `.git`, build folders, Progent's own files, pipes and sockets.
    #[error("ignored files are not copied")]
    Ignored,
    #[error("the policy hides it or it holds a key, so it is not copied")]
    Secret,
    #[error("it is over the size limit, so it is not copied")]
    Huge,
    #[error("it could not be read")]
    Unreadable,
    #[error("it was moved here from a place that is not copied")]
    Moved,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Node {
    File {
        digest: String,
        mode: u32,
    },
    Link {
        target: String,
    },
    Folder {
        mode: u32,
    },
    /// It exists, and nothing is known of what it holds.
    Omitted(Omission),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry(pub Node, pub Stamp);

impl Entry {
    pub fn omission(&self) -> Option<Omission> {
        if let Node::Omitted(why) = self.0 { Some(why) } else { None }
    }

    pub fn digest(&self) -> Option<&str> {
        if let Node::File { digest, .. } = &self.0 { Some(digest) } else { None }
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.0, Node::Folder { .. })
    }
}

/// Whether a path holds the same at two moments. Without a copy, only its stamp can tell.
pub fn same(a: Option<&Entry>, b: Option<&Entry>) -> bool {
    match (a, b) {
        (Some(a), Some(b)) if a.omission().or(b.omission()).is_some() => a.1 == b.1,
        _ => a.map(|entry| &entry.0) == b.map(|entry| &entry.0),
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub version: u64,
    /// When the scan began.
    pub taken: Time,
    /// By encoded relative path, so a folder comes before what it holds.
    pub entries: BTreeMap<String, Entry>,
}

impl Snapshot {
    /// What is at `path`, if that is known: below an omitted folder it is not.
    pub fn at(&self, path: &str) -> Option<Option<&Entry>> {
        match self.entries.get(path) {
            None if above(path).filter_map(|up| self.entries.get(up)).any(|up| up.omission().is_some()) => None,
            entry => Some(entry),
        }
    }

    pub fn changes_to(&self, after: &Self) -> BTreeMap<String, Change> {
        let created = after.entries.keys().filter(|path| !self.entries.contains_key(*path));
        let change = |path: &String| {
            let (before, after) = (self.at(path)?, after.at(path)?);
            let ignored = before.or(after)?.omission() == Some(Omission::Ignored);
            Some((Change::between(before, after).filter(|_| !ignored)?, path.clone()))
        };
        self.entries.keys().chain(created).filter_map(change).map(|(change, path)| (path, change)).collect()
    }
}

/// Tells which files a snapshot has no copy of, wherever they have been moved since.
pub struct Origins {
    taken: Time,
    /// Whether it is omitted, by identity.
    known: HashMap<(u64, Time), bool>,
}

impl Origins {
    pub fn new(start: &Snapshot) -> Self {
        let mut known = HashMap::new();
        for entry in start.entries.values() {
            // Of several hard links, one copy is enough.
            *known.entry(entry.1.identity()).or_insert(true) &= entry.omission().is_some();
        }
        Self { taken: start.taken, known }
    }

    /// Such a file may look created, but to delete it would destroy the only copy of something older.
    pub fn was_omitted(&self, stamp: &Stamp) -> bool {
        let is_older = stamp.born != 0 && stamp.born + tick(stamp.born) < self.taken;
        self.known.get(&stamp.identity()).copied().unwrap_or(is_older)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub before: Option<Entry>,
    pub after: Option<Entry>,
    /// It was not made while a call is known to have run, so it may be the person's.
    pub unsure: bool,
}

impl Change {
    pub fn between(before: Option<&Entry>, after: Option<&Entry>) -> Option<Self> {
        (!same(before, after)).then(|| Self { before: before.cloned(), after: after.cloned(), unsure: false })
    }
}

/// What one request changed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    pub began: Time,
    /// How often an undo has left some of it standing.
    pub attempts: u32,
    pub changes: BTreeMap<String, Change>,
}
