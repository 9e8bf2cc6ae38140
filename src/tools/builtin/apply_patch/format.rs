//! The patch format that OpenAI's models are trained on: reading it, and applying its hunks to a text. Pure.

use crate::common::call::ToolError;
use crate::common::text::{clip, without_bom};

const BEGIN: &str = "*** Begin Patch";
const END: &str = "*** End Patch";

#[derive(Debug, PartialEq)]
pub struct FilePatch {
    pub path: String,
    pub operation: Operation,
}

#[derive(Debug, PartialEq)]
pub enum Operation {
    Add(String),
    Update { hunks: Vec<Hunk>, moved_to: Option<String> },
    Delete,
}

#[derive(Debug, Default, PartialEq)]
pub struct Hunk {
    /// Lines to pass before the hunk is looked for, such as that of its class or function.
    after: Vec<String>,
    /// Each with its sign: a space, `-` or `+`.
    lines: Vec<(char, String)>,
    is_at_end: bool,
}

impl Hunk {
    pub fn old_text(&self) -> String {
        self.side('+').join("\n")
    }

    pub fn new_text(&self) -> String {
        self.side('-').join("\n")
    }

    fn side(&self, other_sign: char) -> Vec<&str> {
        self.lines.iter().filter(|(sign, _)| *sign != other_sign).map(|(_, text)| text.as_str()).collect()
    }
}

pub fn parse(patch: &str) -> Result<Vec<FilePatch>, ToolError> {
    let lines = Vec::from_iter(patch.trim().lines());
    let [first, body @ .., last] = &lines[..] else { return Err(no_frame()) };
    if first.trim() != BEGIN || last.trim() != END {
        return Err(no_frame());
    }
    let mut files: Vec<FilePatch> = Vec::new();
    for (index, line) in body.iter().enumerate() {
        let next = || body[index..].iter().find(|line| !line.is_empty());
        if line.is_empty() && next().is_none_or(|next| next.starts_with("*** ") || next.starts_with("@@")) {
            continue;
        }
        let is_understood = match (start_of_file(line), files.last_mut()) {
            (Some(file), _) => {
                // Deleting a file and adding it again is replacing it.
                let is_replaced = |last: &mut FilePatch| last.path == file.path && last.operation == Operation::Delete;
                files.pop_if(|last| matches!(file.operation, Operation::Add(_)) && is_replaced(last));
                files.push(file);
                true
            }
            (None, Some(file)) => file.operation.take(line),
            (None, None) => false,
        };
        if !is_understood {
            let line = clip(line, 100);
            let number = index + 2;
            return Err(ToolError::Invalid(format!("line {number} of the patch does not belong there: {line}")));
        }
    }
    if files.is_empty() { Err(ToolError::Invalid("the patch names no file".to_owned())) } else { Ok(files) }
}

fn no_frame() -> ToolError {
    ToolError::Invalid(format!("a patch starts with the line `{BEGIN}` and ends with the line `{END}`"))
}

fn start_of_file(line: &str) -> Option<FilePatch> {
    let (verb, path) = line.strip_prefix("*** ")?.split_once(" File:")?;
    let operation = match verb {
        "Add" => Operation::Add(String::new()),
        "Update" => Operation::Update { hunks: Vec::new(), moved_to: None },
        "Delete" => Operation::Delete,
        _ => return None,
    };
    Some(FilePatch { path: path.trim().to_owned(), operation })
}

impl Operation {
    /// Takes in the next line of the file's section, and says whether it can stand there.
    fn take(&mut self, line: &str) -> bool {
        let (hunks, moved_to) = match self {
            Self::Add(content) => return line.strip_prefix('+').map(|text| content.extend([text, "\n"])).is_some(),
            Self::Delete => return line.is_empty(),
            Self::Update { hunks, moved_to } => (hunks, moved_to),
        };
        if let Some(path) = line.strip_prefix("*** Move to:") {
            return hunks.is_empty() && moved_to.replace(path.trim().to_owned()).is_none();
        }
        // The line numbers of a unified diff are no heading, and models get them wrong.
        let is_unified = line.starts_with("@@ -") && line[2..].contains("@@");
        let heading = line.strip_prefix("@@").map(|heading| if is_unified { "" } else { heading.trim() });
        if hunks.last().is_none_or(|last| heading.is_some() && !last.lines.is_empty()) {
            hunks.push(Hunk::default());
        }
        let Some(hunk) = hunks.last_mut() else { return false };
        // Models leave out the space before an empty line of context.
        let mut characters = line.chars();
        match (heading, characters.next().unwrap_or(' ')) {
            (Some(""), _) => {}
            (Some(heading), _) => hunk.after.push(heading.to_owned()),
            (None, sign @ (' ' | '-' | '+')) => hunk.lines.push((sign, characters.as_str().to_owned())),
            _ if line.trim() == "*** End of File" => hunk.is_at_end = true,
            _ => return false,
        }
        true
    }
}

/// Lines that the hunks do not change keep their bytes, and new ones end as the file's first line does.
pub fn apply(text: &str, hunks: &[Hunk]) -> Result<String, ToolError> {
    let body = without_bom(text);
    let lines = Vec::from_iter(body.split_inclusive('\n'));
    let ending = if lines.first().is_some_and(|line| line.ends_with("\r\n")) { "\r\n" } else { "\n" };
    let mut patched: Vec<String> = Vec::new();
    let mut copied = 0;
    for (index, hunk) in hunks.iter().enumerate() {
        let alike = hunks[index..].iter().filter(|other| other.side('+') == hunk.side('+')).count();
        let start = locate(hunk, &lines, copied, alike)?;
        patched.extend(lines[copied..start].iter().map(ToString::to_string));
        copied = start;
        for (sign, new) in &hunk.lines {
            match sign {
                '+' => patched.push(format!("{new}{ending}")),
                ' ' => patched.push(lines[copied].to_owned()),
                _ => {}
            }
            copied += usize::from(*sign != '+');
        }
    }
    patched.extend(lines[copied..].iter().map(ToString::to_string));
    // What was the last line may now have another after it.
    for line in patched.iter_mut().filter(|line| !line.ends_with('\n')) {
        line.push_str(ending);
    }
    let mut patched = text[..text.len() - body.len()].to_owned() + &patched.concat();
    if !body.is_empty() && !body.ends_with('\n') {
        patched.truncate(patched.strip_suffix(ending).unwrap_or(&patched).len());
    }
    Ok(patched)
}

/// The line at which the hunk starts, at or after `from`. This one and those to come make `alike` with its old text.
fn locate(hunk: &Hunk, lines: &[&str], mut from: usize, alike: usize) -> Result<usize, ToolError> {
    let missing =
        |what: &str| ToolError::Invalid(format!("the patch does not apply: not found:\n{}", clip(what, 1000)));
    let mut earliest = from;
    for heading in &hunk.after {
        let found = lines[from..].iter().position(|line| line.trim() == heading);
        let found = found.or_else(|| lines[from..].iter().position(|line| has_words(line, heading)));
        // The hunk's context may begin with the heading's own line.
        earliest = from + found.ok_or_else(|| missing(heading))?;
        from = earliest + 1;
    }
    let old = hunk.side('+');
    if old.is_empty() {
        return Ok(if hunk.after.is_empty() || hunk.is_at_end { lines.len() } else { from });
    }
    let last = lines.len().checked_sub(old.len());
    let starts = last.map_or(0..0, |last| earliest.max(if hunk.is_at_end { last } else { 0 })..last + 1);
    // White space at the end of a line cannot be seen. Indentation can, and the new lines depend on it.
    let fits = |start: &usize| lines[*start..].iter().zip(&old).all(|(line, old)| line.trim_end() == old.trim_end());
    let matches = Vec::from_iter(starts.filter(fits).take(alike + 1));
    if hunk.after.is_empty() && matches.len() > alike {
        let numbers = Vec::from_iter(matches.iter().map(|start| (start + 1).to_string())).join(", ");
        return Err(ToolError::Invalid(format!(
            "a hunk fits at lines {numbers}; give it more context, or a line after `@@`"
        )));
    }
    matches.first().copied().ok_or_else(|| missing(&hunk.old_text()))
}

/// `def run` stands in `def run(self):`, and not in `def run_all():`.
fn has_words(line: &str, words: &str) -> bool {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    line.match_indices(words).any(|(at, _)| {
        let starts_inside = words.starts_with(is_in_word) && line[..at].ends_with(is_in_word);
        let ends_inside = words.ends_with(is_in_word) && line[at + words.len()..].starts_with(is_in_word);
        !starts_inside && !ends_inside
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patched(text: &str, section: &str) -> Result<String, ToolError> {
        let files = parse(&format!("{BEGIN}\n*** Update File: a\n{section}\n{END}\n"))?;
        let Operation::Update { hunks, .. } = &files[0].operation else { panic!() };
        apply(text, hunks)
    }

    #[test]
    fn hunks_change_their_lines_and_no_other_byte() {
        let table = [
            ("a\nb\nc\n", "@@\n a\n-b\n+B\n c", "a\nB\nc\n"),
            ("\u{feff}a\r\nb\r\n", " a\n+new", "\u{feff}a\r\nnew\r\nb\r\n"),
            ("def f():\n  x\ndef g():\n  x\n", "@@ def g():\n-  x\n+  y", "def f():\n  x\ndef g():\n  y\n"),
            ("def f():\n  x\n", "@@ def f():\n def f():\n-  x\n+  y", "def f():\n  y\n"),
            ("x\ny\nx\n", "-x\n+z\n*** End of File", "x\ny\nz\n"),
            ("a\nb", "@@\n b\n+c", "a\nb\nc"),
            ("a  \n\nb\nc\n", "@@\n a\n\n-b\n@@\n-c\n+d", "a  \n\nd\n"),
            ("a\n", "@@\n+b", "a\nb\n"),
            ("def ab():\n x\ndef a():\n x\n", "@@ def a\n- x\n+ y", "def ab():\n x\ndef a():\n y\n"),
            ("x\nx\n", "@@ -1 +1 @@\n-x\n+y\n\n@@\n-x\n+z\n", "y\nz\n"),
        ];
        for (text, section, wanted) in table {
            assert_eq!(patched(text, section).unwrap(), wanted, "{section}");
        }
    }

    #[test]
    fn a_patch_that_does_not_fit_names_the_place() {
        let table = [
            ("-b\n-c", "not found:\nb\nc"),
            ("@@ def h\n-a", "def h"),
            ("?a", "line 3"),
            ("-a", "lines 1, 2"),
            ("-  d\n+  e", "not found"),
        ];
        for (section, cause) in table {
            assert!(patched("a\na\n    d\n", section).unwrap_err().to_string().contains(cause), "{section}");
        }
        assert!(parse("--- a\n+++ b\n").unwrap_err().to_string().contains(BEGIN));
    }
}
