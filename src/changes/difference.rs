//! Shows changes to the person: for `/diff`, and in the question about a command's changes.

use super::entry::{Entry, Node, file, names, plain, same};
use super::history::History;
use super::ledger::Ledger;
use super::set::{Change, ChangeSet};
use crate::common::diff::Diff;
use crate::common::text::{count, one_line};
use crate::workspace::MAX_FILE_BYTES;

const MAX_DIFFS: usize = 10;
/// Of all differences together, so that the list of files stays on the screen.
const MAX_DIFF_LINES: usize = 30;

/// All of its text is untrusted.
#[derive(Debug)]
pub struct Difference {
    /// A folder's ends in `/`.
    pub path: String,
    /// In a few words, such as "created, binary".
    pub summary: String,
    /// Old and new, if the content changed and is text.
    pub texts: Option<[Vec<u8>; 2]>,
}

/// From before the first request that touched a path to after the last.
pub fn net(history: &History) -> ChangeSet {
    let mut net = history.net();
    for change in net.values_mut() {
        change.before = change.chain().last().and_then(|first| first.before.clone());
    }
    net.retain(|_, change| !same(change.before.as_ref(), change.after.as_ref()));
    net
}

impl Difference {
    pub(super) fn new(ledger: &Ledger, path: &str, change: &Change) -> Self {
        let before = change.before.as_ref();
        let after = change.after.as_ref();
        let sides = [before, after];
        let verb = if before.is_none() { "created" } else { after.map_or("deleted", |_| "changed") };
        let mut words = vec![verb.to_owned()];
        words.extend(mode_or_link(before, after));
        let [old, new] = sides.map(|side| side.and_then(Entry::digest));
        let mut texts = None;
        if let Some(why) = sides.into_iter().flatten().find_map(Entry::omission) {
            words.push(why.to_string());
        } else if sides.into_iter().flatten().any(|side| side.1.size > MAX_FILE_BYTES as u64) {
            words.push("too large to show".to_owned());
        } else if old != new {
            match content(ledger, path, before).and_then(|old| Ok([old, content(ledger, path, after)?])) {
                Ok(both) if both.iter().any(|bytes| bytes.contains(&0)) => words.push("binary".to_owned()),
                Ok(both) => texts = Some(both),
                Err(error) => words.push(error.to_string()),
            }
        }
        // A diff does not show line endings.
        if let Some([old, new]) = &texts
            && !old.is_empty()
            && !new.is_empty()
            && has_crlf(old) != has_crlf(new)
        {
            words.push("other line endings".to_owned());
        }
        let slash = if after.or(before).is_some_and(Entry::is_folder) { "/" } else { "" };
        Self { path: format!("{}{slash}", plain(path)), summary: words.join(", "), texts }
    }
}

/// A few words on a mode or a link's target, if there is something to say.
fn mode_or_link(before: Option<&Entry>, after: Option<&Entry>) -> Option<String> {
    match [before, after].map(|side| side.map(|entry| &entry.0)) {
        [Some(Node::File { mode: old, .. }), Some(Node::File { mode: new, .. })]
        | [Some(Node::Folder { mode: old }), Some(Node::Folder { mode: new })] => {
            (old != new).then(|| format!("mode {old:o} to {new:o}"))
        }
        [None, Some(Node::File { mode, .. })] if mode & 0o111 != 0 => Some("executable".to_owned()),
        [None, Some(Node::Folder { mode })] if mode & 0o002 != 0 => Some(format!("mode {mode:o}")),
        [_, Some(Node::Link { target })] => Some(format!("a link to {}", plain(target))),
        [Some(Node::Link { target }), _] => Some(format!("was a link to {}", plain(target))),
        _ => None,
    }
}

/// What one side of a change holds. Anything but a regular file counts as empty.
fn content(ledger: &Ledger, path: &str, side: Option<&Entry>) -> std::io::Result<Vec<u8>> {
    match side.filter(|entry| entry.digest().is_some()) {
        Some(entry) => ledger.read(path, entry),
        None => Ok(Vec::new()),
    }
}

fn has_crlf(text: &[u8]) -> bool {
    memchr::memmem::find(text, b"\r\n").is_some()
}

/// What the command did to a file, as the question about it says.
fn verb_of(change: &Change, is_held: bool) -> &'static str {
    match (file(&change.before), file(&change.after)) {
        _ if is_held => "would write",
        (Some(_), None) => "removed",
        (Some(_), Some(_)) => "changed",
        (None, _) => "created",
    }
}

/// The files in groups, and the start of the first few differences. Those that are `held` come first.
pub fn preview(ledger: &Ledger, changes: &ChangeSet, held: &ChangeSet) -> String {
    let mut files = Vec::from_iter(changes.iter().filter(|(_, change)| change.is_of_file()));
    files.sort_by_key(|(path, _)| !held.contains_key(*path));
    let mut text = String::new();
    for verb in ["would write", "removed", "changed", "created"] {
        let group = files.iter().filter(|(path, change)| verb_of(change, held.contains_key(*path)) == verb);
        let paths = Vec::from_iter(group.map(|(path, _)| path));
        if !paths.is_empty() {
            text += &format!("The command {verb} {}: {}\n", count(paths.len(), "file"), names(paths.into_iter()));
        }
    }
    let is_many = files.len() > MAX_DIFFS;
    let lines_each = MAX_DIFF_LINES / files.len().clamp(1, MAX_DIFFS);
    for (at, (path, change)) in files.into_iter().enumerate() {
        // A file that is held aside runs later, outside the sandbox, so no part of it may be kept from the person.
        let is_held = held.contains_key(path);
        if at >= MAX_DIFFS && !is_held {
            break;
        } else if change.after.is_none() && is_many {
            continue;
        }
        let Difference { path, summary, texts } = Difference::new(ledger, path, change);
        let hunks = texts.map(|[old, new]| Diff::between(&old, &new).hunks).unwrap_or_default();
        let shown = if is_held { usize::MAX } else { lines_each };
        let hidden = hunks.lines().count().saturating_sub(shown);
        text += &format!("File {}: {}\n", one_line(&path), one_line(&summary));
        text.extend(hunks.split_inclusive('\n').take(shown));
        if hidden > 0 {
            text += &format!("… {} more\n", count(hidden, "line"));
        }
    }
    text
}
