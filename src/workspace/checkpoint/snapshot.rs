//! What a workspace held at one moment, and what differs between two moments. Touches no file.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

use crate::workspace::changes::{Change, ChangeSet, State};
use crate::workspace::stamp::{Stamp, Time};

pub const VERSION: u64 = 2;

/// A name as text. One that is not UTF-8, or holds a `%`, is percent-encoded.
pub fn encode(name: &OsStr) -> Cow<'_, str> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    match name.to_str() {
        Some(text) if !text.contains('%') => text.into(),
        _ => percent_encode(name.as_bytes(), ESCAPED).into(),
    }
}

/// Encodes each name of a relative path by itself. Most paths need no escape, and are taken whole.
pub fn encode_path(path: &Path) -> String {
    let Cow::Borrowed(text) = encode(path.as_os_str()) else {
        return Vec::from_iter(path.iter().map(encode)).join("/");
    };
    text.to_owned()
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

/// Why there is no copy of something.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Omission {
    /// Also `.git`, build folders, Progent's own files, pipes and sockets.
    #[error("ignored files are not copied")]
    Ignored,
    #[error("the policy hides it or it holds a key, so it is not copied")]
    Secret,
    #[error("there is no room for a copy of it")]
    Huge,
    #[error("it could not be read")]
    Unreadable,
    /// Written by version 1 only, which kept no copy of what it removed.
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

impl State for Entry {
    /// Without a copy, only the stamp can tell.
    fn is_same(&self, other: &Self) -> bool {
        if self.omission().or(other.omission()).is_some() { self.1 == other.1 } else { self.0 == other.0 }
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
    /// What is at `path`, if that is known: below a folder that was not entered it is not.
    pub fn at(&self, path: &str) -> Option<Option<&Entry>> {
        match self.entries.get(path) {
            None if above(path).filter_map(|up| self.entries.get(up)).any(|up| up.omission().is_some()) => None,
            entry => Some(entry),
        }
    }

    pub fn changes_to(&self, later: &Self) -> ChangeSet<String, Entry> {
        let mut changes = ChangeSet::new();
        for path in self.entries.keys().chain(later.entries.keys().filter(|path| !self.entries.contains_key(*path))) {
            // What was covered and is now out of sight, as in a folder that was made unreadable, counts as gone.
            let (Some(before), after) = (self.at(path), later.entries.get(path)) else { continue };
            // A file that gives way to a build folder or a pipe has been removed all the same.
            let [before, after] =
                [before, after].map(|side| side.filter(|it| it.omission() != Some(Omission::Ignored)));
            if before.is_some() || self.at(path) == Some(None) || after.is_some_and(|it| !it.is_folder()) {
                changes.record(path, before, after);
            }
        }
        changes
    }
}

/// One line of the journal of a request that has not ended.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Line {
    /// A call ran from and until, and its changes have been judged.
    Ran(Time, Time),
    /// What is at a path through no doing of the request's.
    Named(String, Option<Entry>),
    /// A change that the request made, and that may stay.
    Changed(String, Change<Entry>),
    /// The policy layers that judge the commands from here on.
    Layers(serde_json::Value),
    /// A command is about to start.
    Command(Time, CommandFacts),
}

/// What one request changed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    pub began: Time,
    /// How often an undo has left some of it standing.
    pub attempts: u32,
    pub changes: ChangeSet<String, Entry>,
}

/// What the verdict on a command's changes depends on, besides the changes.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct CommandFacts {
    /// It ran in the sandbox.
    pub confined: bool,
    /// It was allowed to write where the person's layers would ask.
    pub asks_lifted: bool,
    /// It was allowed a `git_write`, so its removals are not counted.
    pub git_write: bool,
    /// It may discard uncommitted edits, which is then judged as their removal.
    pub discards: bool,
    /// The files that the gate has already allowed, as its redirects.
    pub approved: Vec<String>,
    /// It runs in the background, so a change may as well be the person's.
    pub background: bool,
    /// It ran on after its request had ended, so that request's task policy has no say.
    pub after_request: bool,
}
