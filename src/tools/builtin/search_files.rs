//! `search_files`: the lines that match a regex, in the files that could be read unasked.

use std::fs::File;
use std::io::{self, Read};
use std::ops::ControlFlow::Continue;

use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, sinks};
use serde_json::json;

use crate::common::call::{Call, Effect, ToolDefinition, ToolError};
use crate::common::text::one_line;
use crate::common::text::{clip, count};
use crate::gate::{Intent, Prepared};
use crate::host::Output;
use crate::tools::access::with_path;
use crate::tools::files::{Page, walk_readable};
use crate::tools::{Action, Run, Tool, Toolbox, blocking};
use crate::workspace::{MAX_FILE_BYTES, Workspace, WorkspacePath};

const MAX_MATCHES: usize = 300;
const MAX_LINE_CHARS: usize = 300;
const MAX_REGEX_BYTES: usize = 10 << 20;

pub struct SearchFiles;

impl Tool for SearchFiles {
    fn definition(&self) -> ToolDefinition {
        let description =
            "Search the text of files, giving path:line:text. Skips binary files and what .gitignore names.";
        let arguments = json!({
            "pattern": {"type": "string", "description": "Regex for one line, as in ripgrep; (?i) ignores case"},
            "path": {"type": "string", "default": ".", "description": "Folder or file to search"},
            "glob": {"type": "string", "description": "Only files that match, such as *.py"},
        });
        ToolDefinition::closed("search_files", description, &["pattern"], arguments).effect(Effect::Reads)
    }

    fn prepare(&self, call: Call, tools: &Toolbox) -> Result<Prepared<Action>, ToolError> {
        let workspace = tools.workspace.clone();
        with_path(&tools.sandbox, call, "path", |call, start| {
            let pattern = call.string("pattern")?;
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
) -> Result<Output, ToolError> {
    let mut regex = RegexMatcherBuilder::new();
    regex.multi_line(true).crlf(true).line_terminator(Some(b'\n')).size_limit(MAX_REGEX_BYTES);
    let regex = regex
        .build(pattern)
        .map_err(|error| ToolError::Invalid(format!("invalid pattern: {}", clip(&error.to_string(), 500))))?;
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
