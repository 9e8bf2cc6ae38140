//! `search_files`: the lines that match a regex, in the files that could be read unasked.

use std::fs::File;
use std::io::{self, Read};
use std::ops::ControlFlow::Continue;
use std::sync::Arc;

use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, sinks};
use serde_json::json;

use super::files::{Page, one_line, text, walk_readable, with_path};
use super::{Action, Run, Tool, blocking};
use crate::common::call::{Call, ToolDefinition};
use crate::common::host::Output;
use crate::common::text::{clip, count};
use crate::gate::{Intent, Prepared};
use crate::workspace::{MAX_FILE_BYTES, Workspace, WorkspacePath};

const MAX_MATCHES: usize = 300;
const MAX_LINE_CHARS: usize = 300;
const MAX_REGEX_BYTES: usize = 10 << 20;

pub struct SearchFiles {
    workspace: Arc<Workspace>,
    definition: ToolDefinition,
}

impl SearchFiles {
    pub fn new(workspace: Arc<Workspace>) -> Self {
        let description =
            "Search the text of files, giving path:line:text. Skips binary files and what .gitignore names.";
        let arguments = json!({
            "pattern": {"type": "string", "description": "Regex for one line, as in ripgrep; (?i) ignores case"},
            "path": {"type": "string", "default": ".", "description": "Folder or file to search"},
            "glob": {"type": "string", "description": "Only files that match, such as *.py"},
        });
        Self { workspace, definition: ToolDefinition::closed("search_files", description, &["pattern"], arguments) }
    }
}

impl Tool for SearchFiles {
    fn definition(&self) -> &ToolDefinition {
        &self.definition
    }

    fn only_reads(&self) -> bool {
        true
    }

    fn prepare(&self, call: Call) -> Result<Prepared<Action>, String> {
        let workspace = self.workspace.clone();
        with_path(&self.workspace, call, "path", |call, start| {
            let pattern = text(&call, "pattern")?;
            let glob = call.text("glob").filter(|glob| !glob.is_empty()).map(str::to_owned);
            let action = blocking(move |run| search(&workspace, &start, &pattern, glob.as_deref(), &run));
            Ok(Prepared::new(Intent::plain(call), action))
        })
    }
}

fn search(
    workspace: &Workspace,
    start: &WorkspacePath,
    pattern: &str,
    glob: Option<&str>,
    run: &Run,
) -> Result<Output, String> {
    let mut regex = RegexMatcherBuilder::new();
    regex.multi_line(true).crlf(true).line_terminator(Some(b'\n')).size_limit(MAX_REGEX_BYTES);
    let regex = regex.build(pattern).map_err(|error| format!("invalid pattern: {}", clip(&error.to_string(), 500)))?;
    let mut searcher = SearcherBuilder::new().binary_detection(BinaryDetection::quit(0)).build();
    let (mut page, mut skipped) = (Page::of(MAX_MATCHES), 0);
    let mut notes = walk_readable(workspace, start, glob, run, |target, read| {
        match workspace.open_file(target).ok().and_then(|file| matches(&mut searcher, &regex, file).ok()) {
            None => skipped += 1,
            // A refusal at this point is not counted: that would tell that the file matched.
            Some(lines) if lines.is_empty() || !run.context.gate.allow_unasked(read) => {}
            Some(lines) => {
                let path = one_line(target.path.as_str());
                lines.iter().try_for_each(|line| page.push(&format!("{path}:{line}")))?;
            }
        }
        Continue(())
    })?;
    if skipped > 0 {
        notes.push(format!("{} skipped: too large or unreadable", count(skipped, "file")));
    }
    let summary = count(page.lines, "matching line");
    Ok(Output::done(page.finish("No matches.", notes), summary))
}

/// Each as `line:text`; at most one more than a result can hold.
fn matches(searcher: &mut Searcher, regex: &RegexMatcher, file: File) -> io::Result<Vec<String>> {
    let mut lines = Vec::new();
    let sink = sinks::Lossy(|number, line| {
        lines.push(format!("{number}:{}", clip(line.trim_end_matches(['\r', '\n']), MAX_LINE_CHARS)));
        Ok(lines.len() <= MAX_MATCHES)
    });
    searcher.search_reader(regex, file.take(MAX_FILE_BYTES as u64), sink)?;
    Ok(lines)
}
