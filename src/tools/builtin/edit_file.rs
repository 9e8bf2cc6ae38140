//! `edit_file`: replaces a piece of a file's text and keeps every other byte.
//!
//! A model cannot see line endings, so `\n` matches `\r\n` too, and new lines end like those that they replace.

use std::time::{Duration, Instant};

use serde_json::json;

use super::read_file::numbered;
use crate::common::call::{Call, ToolDefinition, ToolError};
use crate::common::diff::compare;
use crate::common::text::without_bom;
use crate::gate::{Intent, Prepared, Scope};
use crate::tools::access::{names, on_file, with_file_checks, with_path};
use crate::tools::action::Action;
use crate::tools::files::Change;
use crate::tools::tool::{Tool, Toolbox};
use crate::workspace::{Basis, FileError, Links, MAX_FILE_BYTES, Target};

const MAX_MATCHES_NAMED: usize = 20;
const MAX_NEAREST_LINES: usize = 20;
const MAX_NEAREST_TIME: Duration = Duration::from_secs(1);

pub struct EditFile;

impl Tool for EditFile {
    fn definition(&self) -> ToolDefinition {
        let description =
            "Replace exact text in a file. old_string must occur exactly once, unless replace_all is set.";
        let arguments = json!({
            "file_path": {"type": "string", "description": "Path relative to the workspace"},
            "old_string": {"type": "string", "description": "Exact text, with indentation and no line numbers"},
            "new_string": {"type": "string", "description": "The text to put in its place"},
            "replace_all": {"type": "boolean", "default": false, "description": "Replace every occurrence"},
        });
        let required = ["file_path", "old_string", "new_string"];
        ToolDefinition::closed("edit_file", description, &required, arguments).granted_by("file_path").incidental(&[
            "old_string",
            "new_string",
            "replace_all",
        ])
    }

    fn prepare(&self, call: Call, tools: &Toolbox) -> Result<Prepared<Action>, ToolError> {
        with_path(&tools.runner, call, "file_path", |call, path| {
            let old = call.string("old_string")?;
            let new = call.string("new_string")?;
            let all = call.args.get("replace_all").is_some_and(|all| *all == true);
            let target = Links::new(&tools.workspace).target(path);
            let intent = edit_checks(&target, &call, Intent::indirect(call.clone()));
            // A single match is the very text that the model means. Further ones may be text that a command has added.
            let basis = if all { Basis::KnownOrUnread } else { Basis::OwnCommands };
            let change = Change::new(tools, target, basis, move |content| {
                Ok(replace(content.ok_or(FileError::Missing)?, &old, &new, all)?)
            });
            Ok(change.prepared(intent))
        })
    }
}

/// Adds the checks for one edit, which reads the file as well as writing it.
pub(super) fn edit_checks(target: &Target, edit: &Call, intent: Intent) -> Intent {
    names(target).fold(with_file_checks(target, edit, true, intent), |intent, name| {
        intent.check(on_file("read_file", name), Scope::Person).check(on_file("write_file", name), Scope::PathDenials)
    })
}

fn replace(content: &[u8], old: &str, new: &str, all: bool) -> Result<Vec<u8>, ToolError> {
    if old.is_empty() {
        return Err(ToolError::Invalid("old_string is empty; to give a file its whole content, use write_file".into()));
    }
    if old == new {
        return Err(ToolError::Invalid("old_string and new_string are the same, so nothing would change".into()));
    }
    // A call that spells out a `\r` which is really there means its endings as written.
    let literal = old.contains('\r') && find(content, old, false).next().is_some();
    let view = if literal { View { text: content.to_vec(), dropped: Vec::new() } } else { View::unix(content) };
    let (old, new) = match old.contains('\r') && !literal {
        true => (&*old.replace("\r\n", "\n"), &*new.replace("\r\n", "\n")),
        false => (old, new),
    };
    let starts = places_to_replace(content, &view, old, all)?;
    if starts.len().saturating_mul(new.len()) > MAX_FILE_BYTES {
        return Err(ToolError::Invalid("the file would grow too large".into()));
    }
    let new_lines = new.split_inclusive('\n').collect::<Vec<_>>();
    let origins = origins(old, new);
    let line_ends: Vec<usize> = (0..view.text.len()).filter(|at| view.text[*at] == b'\n').collect();
    let mut edited = Vec::with_capacity(content.len());
    let mut copied = 0;
    for start in starts {
        edited.extend(&content[copied..view.original(start)]);
        let first_line = line_ends.partition_point(|end| *end < start);
        for (line, origin) in new_lines.iter().zip(&origins) {
            // A new line ends as the line does that it stands in for.
            let end = line_ends.get(first_line + origin).or(line_ends.last());
            let crlf = end.is_some_and(|end| view.dropped.binary_search(end).is_ok());
            match line.strip_suffix('\n').filter(|text| crlf && !text.ends_with('\r')) {
                Some(text) => edited.extend(text.bytes().chain(*b"\r\n")),
                None => edited.extend(line.bytes()),
            }
        }
        copied = view.original(start + old.len());
    }
    edited.extend(&content[copied..]);
    Ok(edited)
}

/// Where `old` starts in the view of `content`. It must occur, and only once unless `all` are to be replaced.
fn places_to_replace(content: &[u8], view: &View, old: &str, all: bool) -> Result<Vec<usize>, ToolError> {
    let most = if all { usize::MAX } else { MAX_MATCHES_NAMED + 1 };
    let starts: Vec<usize> = find(&view.text, old, !all).take(most).collect();
    match starts.len() {
        0 if old.contains('\u{fffd}') && std::str::from_utf8(content).is_err() => {
            return Err(ToolError::Invalid(
                "old_string was not found: \u{fffd} stands for bytes that are not UTF-8, which no text matches; \
                        edit the text before or after them, or convert the file with a command such as iconv"
                    .to_owned(),
            ));
        }
        0 => return Err(ToolError::Invalid(no_match(&String::from_utf8_lossy(&view.text), old))),
        2.. if !all => return Err(ToolError::Invalid(several_matches(&view.text, &starts))),
        _ => {}
    }
    Ok(starts)
}

/// A file as it is matched.
struct View {
    text: Vec<u8>,
    /// Where in `text` there is a `\n` that had a `\r` before it.
    dropped: Vec<usize>,
}

impl View {
    fn unix(content: &[u8]) -> Self {
        let mut view = Self { text: Vec::with_capacity(content.len()), dropped: Vec::new() };
        for (at, byte) in content.iter().enumerate() {
            if content[at..].starts_with(b"\r\n") {
                view.dropped.push(view.text.len());
            } else {
                view.text.push(*byte);
            }
        }
        view
    }

    /// The place in the file of this place in `text`.
    fn original(&self, at: usize) -> usize {
        at + self.dropped.partition_point(|dropped| *dropped < at)
    }
}

/// Where `needle` starts. Being UTF-8, it can only lie within a valid stretch of `bytes`.
fn find<'a>(bytes: &'a [u8], needle: &'a str, overlapping: bool) -> impl Iterator<Item = usize> + 'a {
    let step = if overlapping { needle.chars().next().map_or(1, char::len_utf8) } else { needle.len() };
    let mut passed = 0;
    bytes.utf8_chunks().flat_map(move |chunk| {
        let base = passed;
        let text = chunk.valid();
        passed += text.len() + chunk.invalid().len();
        let next = move |at: &usize| Some(at + step + text.get(at + step..)?.find(needle)?);
        std::iter::successors(text.find(needle), next).map(move |at| base + at)
    })
}

/// For each line of `new`, the line of `old` that it keeps or stands in for.
fn origins(old: &str, new: &str) -> Vec<usize> {
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let mut origins = vec![0; new.len()];
    for op in compare(&old, &new) {
        let from = op.old_range();
        for (step, line) in op.new_range().enumerate() {
            origins[line] = (from.start + step).min(from.end.saturating_sub(1));
        }
    }
    origins
}

fn several_matches(text: &[u8], starts: &[usize]) -> String {
    let line = |start: &usize| (text[..*start].iter().filter(|byte| **byte == b'\n').count() + 1).to_string();
    let mut lines: Vec<String> = starts.iter().take(MAX_MATCHES_NAMED).map(line).collect();
    let how_many = format!("{}{}", if starts.len() > lines.len() { "more than " } else { "" }, lines.len());
    lines.dedup();
    format!(
        "old_string has {how_many} matches, at {} {}; add the text around the one you mean, or set replace_all",
        if lines.len() == 1 { "line" } else { "lines" },
        lines.join(", ")
    )
}

fn no_match(text: &str, old: &str) -> String {
    let lines: Vec<&str> = without_bom(text).lines().collect();
    let wanted: Vec<&str> = old.trim().lines().take(MAX_NEAREST_LINES).collect();
    let deadline = Instant::now() + MAX_NEAREST_TIME;
    let scores = (0..lines.len()).take_while(|_| Instant::now() < deadline).map(|start| {
        let score: f64 = lines[start..].iter().zip(&wanted).map(|(line, wanted)| likeness(line, wanted)).sum();
        (start, score)
    });
    match scores.filter(|(_, score)| *score > 0.0).min_by(|a, b| b.1.total_cmp(&a.1)) {
        None => "old_string was not found, nor anything like it".to_owned(),
        Some((start, _)) => {
            let nearest = lines.iter().enumerate().skip(start).take(wanted.len());
            let nearest: Vec<String> = nearest.map(|(index, line)| numbered(index + 1, line)).collect();
            format!("old_string was not found; whitespace must match too.\nThe nearest text:\n{}", nearest.join("\n"))
        }
    }
}

/// How alike the starts of two lines are, from 0 to 1. A blank line is like no other.
fn likeness(a: &str, b: &str) -> f64 {
    let [a, b] = [a, b].map(|line| &line[..line.floor_char_boundary(200)]);
    if a.trim().is_empty() || b.trim().is_empty() { 0.0 } else { strsim::sorensen_dice(a, b) }
}
