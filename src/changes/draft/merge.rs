//! Joins what a draft and what the person have done to one path.

use std::io;

use super::bases::Base;
use crate::changes::entry::{Entry, Node, same};
use crate::changes::store::Store;
use crate::workspace::MAX_FILE_BYTES;
use crate::workspace::stamp::Stamp;

/// The first line of a conflict.
const MARKER: &[u8] = b"<<<<<<< ours\n";

/// The three versions of a path, whose contents are in the store. `None` means that nothing is there.
#[derive(Clone)]
pub struct Sides {
    pub base: Base,
    pub persons: Option<Entry>,
    pub drafted: Option<Entry>,
}

pub enum Merged {
    Clean(Option<Entry>),
    /// Why, and what the draft should hold so that the agent can resolve it.
    Conflict(&'static str, Option<Entry>),
    /// Both have changed what is not text.
    Unmergeable,
    /// The draft still holds the markers of an earlier conflict.
    Unresolved,
}

/// Whether a file of the workspace is still as it was copied. The copy has another inode, and the same time.
fn is_as_copied(base: Option<&Entry>, persons: Option<&Entry>) -> bool {
    match (base, persons) {
        (Some(base), Some(persons)) if base.omission().or(persons.omission()).is_some() => {
            (base.1.size, base.1.modified) == (persons.1.size, persons.1.modified)
        }
        _ => same(base, persons),
    }
}

/// Nothing for anything but a text file of a size that can be merged.
fn text_of(entry: Option<&Entry>, store: &Store) -> io::Result<Option<Vec<u8>>> {
    let digest = entry.filter(|entry| entry.1.size <= MAX_FILE_BYTES as u64).and_then(Entry::digest);
    Ok(digest.map(|digest| store.read(digest)).transpose()?.filter(|bytes| !bytes.contains(&0)))
}

fn has_markers(entry: Option<&Entry>, store: &Store) -> io::Result<bool> {
    let text = text_of(entry, store)?.unwrap_or_default();
    Ok(text.split_inclusive(|byte| *byte == b'\n').any(|line| line == MARKER))
}

pub fn merge(Sides { base, persons, drafted }: &Sides, store: &Store) -> io::Result<Merged> {
    let is_folder = |side: &Option<Entry>| side.as_ref().is_some_and(Entry::is_folder);
    if base.has_markers && has_markers(drafted.as_ref(), store)? && !has_markers(base.entry.as_ref(), store)? {
        return Ok(Merged::Unresolved);
    }
    let base = &base.entry;
    if is_as_copied(base.as_ref(), persons.as_ref()) || same(persons.as_ref(), drafted.as_ref()) {
        return Ok(Merged::Clean(drafted.clone()));
    }
    Ok(match (persons, drafted) {
        // A folder holds nothing of its own to lose.
        (_, Some(_)) if is_folder(drafted) && (is_folder(persons) || is_folder(base) && persons.is_none()) => {
            Merged::Clean(persons.clone())
        }
        (Some(_), None) if is_folder(persons) && is_folder(base) => Merged::Clean(None),
        (None, _) => Merged::Conflict("you removed it, and the draft changed it", drafted.clone()),
        (_, None) => Merged::Conflict("you changed it, and the draft removed it", persons.clone()),
        (Some(persons), Some(drafted)) => merge_files(base.as_ref(), persons, drafted, store)?,
    })
}

fn merge_files(base: Option<&Entry>, persons: &Entry, drafted: &Entry, store: &Store) -> io::Result<Merged> {
    let (Node::File { mode: persons_mode, .. }, Node::File { mode: drafted_mode, .. }) = (&persons.0, &drafted.0)
    else {
        return Ok(Merged::Unmergeable);
    };
    let has_kept_mode = base.is_some_and(|base| matches!(&base.0, Node::File { mode, .. } if mode == drafted_mode));
    let mode = if has_kept_mode { *persons_mode } else { *drafted_mode };
    let with_mode = |digest: &str, size: u64| {
        Some(Entry(Node::File { digest: digest.to_owned(), mode }, Stamp { size, ..Stamp::default() }))
    };
    let base_digest = base.and_then(Entry::digest);
    for (kept, other) in [(persons, drafted), (drafted, persons)] {
        if let Some(digest) = kept.digest().filter(|_| [base_digest, kept.digest()].contains(&other.digest())) {
            return Ok(Merged::Clean(with_mode(digest, kept.1.size)));
        }
    }
    let ancestor = if base.is_some() { text_of(base, store)? } else { Some(Vec::new()) };
    let (Some(ancestor), Some(ours), Some(theirs)) =
        (ancestor, text_of(Some(drafted), store)?, text_of(Some(persons), store)?)
    else {
        return Ok(Merged::Unmergeable);
    };
    let merged = diffy::merge_bytes(&ancestor, &ours, &theirs);
    let (Ok(text) | Err(text)) = &merged;
    let size = text.len() as u64;
    let entry = with_mode(&store.put(&text[..], size)?.ok_or_else(|| io::Error::other("it would hold a key"))?, size);
    Ok(if merged.is_ok() { Merged::Clean(entry) } else { Merged::Conflict("you both changed the same lines", entry) })
}
