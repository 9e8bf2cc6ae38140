//! What is recorded of one path at one moment, and how a path is written down. Touches no file.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

use crate::common::text::one_line;
use crate::workspace::stamp::Stamp;

const MAX_NAMED: usize = 10;

/// A name as text. One that is not UTF-8, or holds a `%`, is percent-encoded.
pub fn encode(name: &OsStr) -> Cow<'_, str> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    match name.to_str() {
        Some(text) if !text.contains('%') => text.into(),
        _ => percent_encode(name.as_bytes(), ESCAPED).into(),
    }
}

/// Encodes each name of a path by itself, so that a folder's encoding starts that of everything in it.
pub fn encode_path(path: &Path) -> String {
    if let Cow::Borrowed(text) = encode(path.as_os_str()) {
        return text.to_owned();
    }
    let names = path.as_os_str().as_bytes().split(|byte| *byte == b'/');
    Vec::from_iter(names.map(|name| encode(OsStr::from_bytes(name)))).join("/")
}

/// The path that [`encode_path`] made this text of.
pub fn decode(text: &str) -> PathBuf {
    OsString::from_vec(percent_decode_str(text).collect()).into()
}

/// An encoded path as people and policies know it.
pub fn plain(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}

/// The folders above `path`, nearest first.
pub fn above(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.rmatch_indices('/').map(|(end, _)| &path[..end])
}

/// Whether the path is git's own. An earlier release also logged absolute paths, in a repository's folder outside the workspace.
pub fn is_in_git(path: &str) -> bool {
    path.starts_with('/') || path.split('/').any(|name| name.eq_ignore_ascii_case(".git"))
}

/// The first few of some paths, on one line.
pub fn names(paths: impl ExactSizeIterator<Item = impl AsRef<str>>) -> String {
    let more = match paths.len().saturating_sub(MAX_NAMED) {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    let shown = paths.take(MAX_NAMED).map(|path| one_line(&plain(path.as_ref())));
    Vec::from_iter(shown).join(", ") + &more
}

/// Why there is no copy of something.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Omission {
    /// A folder that a scan does not enter.
    #[error("it was not copied")]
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
    /// A pipe or a socket, which holds nothing to lose.
    Special,
    /// It exists, and nothing is known of what it holds.
    Omitted(Omission),
}

/// What is at a path, and the stamp that it had when it was looked at.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry(pub Node, pub Stamp);

/// What a file is known by under another name.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Mark {
    Content(String),
    /// With its birth time, since the number alone is soon given to another file.
    Inode(u64, i64),
}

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

    /// What stays the same when a file is moved: its content if that is known, and otherwise its inode, time and size.
    pub fn identity(&self) -> String {
        match &self.0 {
            Node::File { digest, .. } => digest.clone(),
            Node::Link { target } => format!("link {target}"),
            _ => format!("{} {} {}", self.1.inode, self.1.modified, self.1.size),
        }
    }

    /// An empty file has no content to be known by, or every such file would be a copy of every other.
    pub fn marks(&self) -> impl Iterator<Item = Mark> + use<> {
        let inode = (self.1.born != 0).then_some(Mark::Inode(self.1.inode, self.1.born));
        let content = (self.1.size > 0).then(|| Mark::Content(self.identity()));
        inode.into_iter().chain(content)
    }
}

/// Whether a path holds the same at two moments. `None` means that nothing is there.
pub fn same(one: Option<&Entry>, other: Option<&Entry>) -> bool {
    match (one, other) {
        // Without a digest, only the stamp can tell. The change time is left out, because a rename alters it.
        (Some(one), Some(other)) if one.omission().or(other.omission()).is_some() => {
            (one.1.inode, one.1.size, one.1.modified) == (other.1.inode, other.1.size, other.1.modified)
        }
        (Some(one), Some(other)) => one.0 == other.0,
        _ => one.is_none() && other.is_none(),
    }
}

/// The entry, unless there is none or it is a folder.
pub fn file(side: &Option<Entry>) -> Option<&Entry> {
    side.as_ref().filter(|entry| !entry.is_folder())
}

/// Whether there is an entry, and it is a folder.
pub fn is_folder(side: &Option<Entry>) -> bool {
    side.as_ref().is_some_and(Entry::is_folder)
}
