//! Keeps track of what the model has seen of each file, so that it overwrites nothing unseen.

use std::ops::Range;
use std::path::Path;

use super::known::Known;
use super::path::WorkspacePath;
use super::root::Workspace;
use crate::common::state::{hex_digest, lock};

impl Workspace {
    /// Notes that `path` holds `content`, and that the model was shown these lines of it in full, counted from 0.
    /// The pages of one content add up; other content starts afresh.
    pub fn note_read(&self, path: &WorkspacePath, content: &[u8], shown: impl IntoIterator<Item = usize>) {
        let digest = hex_digest(content);
        let mut files = lock(&self.known);
        let mut unseen = match files.remove(path) {
            Some(known) if known.digest == digest => known.unseen,
            _ => all_lines(lines(content).count()),
        };
        for line in shown {
            let at = unseen.partition_point(|range| range.end <= line);
            if let Some(range) = unseen.get(at).filter(|range| range.contains(&line)).cloned() {
                unseen.splice(at..=at, without_empty([range.start..line, line + 1..range.end]));
            }
        }
        files.insert(path.clone(), Known { digest, after_commands: None, line_count: lines(content).count(), unseen });
    }

    /// Notes that a tool put `new` in the place of `old`. An edit shows the model nothing, so what was unseen stays so.
    pub(super) fn note_write(&self, path: &WorkspacePath, old: Option<&[u8]>, new: &[u8]) {
        let unseen = old.map(|old| carry_over(&self.unseen_of(path, old), old, new)).unwrap_or_default();
        lock(&self.known).insert(
            path.clone(),
            Known { digest: hex_digest(new), after_commands: None, line_count: lines(new).count(), unseen },
        );
    }

    /// The lines of `content`, which is or was at `path`, that the model has not seen.
    fn unseen_of(&self, path: &WorkspacePath, content: &[u8]) -> Vec<Range<usize>> {
        match lock(&self.known).get(path) {
            Some(known) if known.digest == hex_digest(content) => known.unseen.clone(),
            // A command has changed the file, and any line may be new to the model.
            _ => all_lines(lines(content).count()),
        }
    }

    /// Notes that a command of the model's has changed a file from one digest to another.
    pub fn note_command(&self, path: &Path, before: &str, after: &str) {
        let Ok(path) = self.relative(&self.root.join(path)) else { return };
        if let Some(known) = lock(&self.known).get_mut(&path)
            && (known.digest == before || known.after_commands.as_deref() == Some(before))
        {
            known.after_commands = Some(after.to_owned());
        }
    }

    /// The lines, counted from 0, that the model has not seen of a file that it has read.
    pub fn unseen_lines(&self, path: &WorkspacePath) -> Vec<Range<usize>> {
        lock(&self.known).get(path).map(|known| known.unseen.clone()).unwrap_or_default()
    }

    /// Results have been dropped from the model's context, so it may still edit a file but not rewrite it from memory.
    pub fn forget_lines(&self) {
        for known in lock(&self.known).values_mut() {
            known.unseen = all_lines(known.line_count);
        }
    }

    /// The model no longer knows any file: the conversation was cleared.
    pub fn forget_reads(&self) {
        lock(&self.known).clear();
    }
}

/// A byte order mark is never shown, so a file that holds nothing else has no line.
fn lines(content: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content).split_inclusive(|byte| *byte == b'\n')
}

fn all_lines(count: usize) -> Vec<Range<usize>> {
    without_empty(std::iter::once(0..count))
}

fn without_empty(ranges: impl IntoIterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    ranges.into_iter().filter(|range| !range.is_empty()).collect()
}

/// Where the `unseen` lines of `old` lie in `new`. The stretch that changed is unseen if any line of it was.
fn carry_over(unseen: &[Range<usize>], old: &[u8], new: &[u8]) -> Vec<Range<usize>> {
    let old_count = lines(old).count();
    let new_count = lines(new).count();
    let head = lines(old).zip(lines(new)).take_while(|(a, b)| a == b).count();
    let tail = lines(old).rev().zip(lines(new).rev()).take_while(|(a, b)| a == b).count();
    let tail = tail.min(old_count.min(new_count) - head);
    let old_end = old_count - tail;
    let new_end = new_count - tail;
    let before = unseen.iter().map(|range| range.start..range.end.min(head));
    let changed = unseen.iter().any(|range| range.start.max(head) < range.end.min(old_end)).then_some(head..new_end);
    let moved = |line: usize| line.saturating_sub(old_end) + new_end;
    let after = unseen.iter().map(|range| moved(range.start)..moved(range.end));
    without_empty(before.chain(changed).chain(after))
}
