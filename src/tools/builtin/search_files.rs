//! `search_files`: the lines that match a regex, in the files that could be read unasked.

use std::io::{self, Read};
use std::ops::ControlFlow::Continue;

use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use serde_json::{Value, json};

use crate::command::Runner;
use crate::common::call::{Call, Effect, ToolDefinition, ToolError};
use crate::common::text::{clip, count, one_line};
use crate::gate::{Intent, Prepared};
use crate::host::Output;
use crate::tools::access::{holds, with_path};
use crate::tools::action::{Action, Run, blocking};
use crate::tools::files::{Page, walk_readable};
use crate::tools::tool::{Tool, Toolbox};
use crate::workspace::{MAX_FILE_BYTES, WorkspacePath};

const MAX_MATCHES: usize = 300;
const MAX_LINES_WITH_CONTEXT: usize = 1000;
/// Stands between lines that are not neighbours.
const GAP: &str = "--";
const MAX_LINE_CHARS: usize = 300;
const MAX_REGEX_BYTES: usize = 10 << 20;

pub struct SearchFiles;

impl Tool for SearchFiles {
    fn definition(&self) -> ToolDefinition {
        let description =
            "Search the text of files, giving path:line:text. Skips binary files and what .gitignore names.";
        let arguments = json!({
            "pattern": {"type": "string", "description": "Regex, as in ripgrep"},
            "path": {"type": "string", "default": ".", "description": "Folder or file to search"},
            "glob": {"type": "string", "description": "Only files that match, such as *.py or *.ts,!*.test.ts"},
            "context": {"type": "integer", "minimum": 0, "maximum": 100, "description": "Lines to show on each side of a match"},
            "ignore_case": {"type": "boolean"},
            "multiline": {"type": "boolean", "description": "Let a match span lines, and . match a line break"},
        });
        ToolDefinition::closed("search_files", description, &["pattern"], arguments)
            .effect(Effect::Reads)
            .incidental(&["context", "ignore_case", "multiline"])
    }

    fn prepare(&self, call: Call, tools: &Toolbox) -> Result<Prepared<Action>, ToolError> {
        let runner = tools.runner.clone();
        with_path(&tools.runner, call, "path", |call, start| {
            let pattern = call.string("pattern")?;
            let glob = call.text("glob").filter(|glob| !glob.is_empty()).map(str::to_owned);
            // To JSON Schema, 2.0 is an integer too.
            let context = call.args.get("context").and_then(Value::as_f64).unwrap_or_default() as usize;
            let ignore_case = call.args.get("ignore_case").is_some_and(|ignore| *ignore == true);
            let multiline = call.args.get("multiline").is_some_and(|wanted| *wanted == true);
            let query = Query { pattern, glob, context, ignore_case, multiline };
            let action = blocking(move |run| search(&runner, &start, query, &run));
            Ok(Prepared::new(Intent::plain(call), action))
        })
    }
}

struct Query {
    pattern: String,
    glob: Option<String>,
    context: usize,
    ignore_case: bool,
    multiline: bool,
}

impl Query {
    /// The regex, and a searcher that suits it.
    fn compile(&self) -> Result<(RegexMatcher, Searcher), ToolError> {
        // A pattern that spells out a line break, or any character whatever, can only be meant across lines.
        let means_lines = ["(?s)", r"[\s\S]", r"[\S\s]"].iter().any(|idiom| self.pattern.contains(idiom));
        let mut spans_lines = self.multiline || means_lines;
        let regex = self.regex(spans_lines).or_else(|error| {
            spans_lines = true;
            self.regex(spans_lines).map_err(|_| error)
        });
        let regex =
            regex.map_err(|error| ToolError::Invalid(format!("invalid pattern: {}", clip(&error.to_string(), 500))))?;
        let mut searcher = SearcherBuilder::new();
        searcher.binary_detection(BinaryDetection::quit(0)).multi_line(spans_lines);
        searcher.before_context(self.context).after_context(self.context);
        Ok((regex, searcher.build()))
    }

    fn regex(&self, spans_lines: bool) -> Result<RegexMatcher, grep_regex::Error> {
        let mut regex = RegexMatcherBuilder::new();
        regex.case_insensitive(self.ignore_case).multi_line(true).crlf(true).dot_matches_new_line(self.multiline);
        regex.line_terminator((!spans_lines).then_some(b'\n')).size_limit(MAX_REGEX_BYTES);
        // A model cannot see that a file's lines end in CRLF.
        if spans_lines { regex.build(&with_any_line_ending(&self.pattern)) } else { regex.build(&self.pattern) }
    }
}

fn search(runner: &Runner, start: &WorkspacePath, query: Query, run: &Run) -> Result<Output, ToolError> {
    let (regex, mut searcher) = query.compile()?;
    let Query { glob, context, .. } = query;
    let mut page = Page::of(if context == 0 { MAX_MATCHES } else { MAX_LINES_WITH_CONTEXT });
    let Runner { workspace, changes, .. } = runner;
    let mut matching = 0;
    let mut skipped = 0;
    let mut with_secrets = 0;
    let mut data = String::new();
    let mut notes = walk_readable(workspace, start, glob.as_deref(), run, |target, read| {
        let held = holds(runner, &target.path);
        let read = &held.add_to(read.clone(), target.path.as_str());
        // Counted before the text is matched, or the count would answer questions about it.
        if held.is_hidden(&run.context.gate.layers(), target.path.as_str()) && !run.context.gate.would_allow(read) {
            with_secrets += 1;
            return Continue(());
        }
        let path = one_line(target.path.as_str());
        let mut found = Found { path: &path, lines: Vec::new() };
        let file = workspace.open_file(target).ok().map(|file| file.take(MAX_FILE_BYTES as u64));
        match file.and_then(|file| searcher.search_reader(&regex, file, &mut found).ok()) {
            None => skipped += 1,
            // A refusal at this point is not counted: that would tell that the file matched.
            Some(()) if found.lines.is_empty() || !run.context.gate.allow_unasked(read) => {}
            Some(()) => {
                if changes.may_have_changed_unseen(&target.path) {
                    run.context.gate.layers().origins.add_changes([target.path.as_str().into()]);
                }
                if context > 0 && page.lines > 0 {
                    page.push(GAP)?;
                }
                for (line, matches) in &found.lines {
                    page.push(line)?;
                    matching += usize::from(*matches);
                    // In `path-7-text`, the text would not stand whole.
                    let text = line.strip_prefix(&path).and_then(|rest| rest.get(1..)?.split_once([':', '-']));
                    if let Some((_, text)) = text {
                        data.extend([&path, "\t", text, "\n"]);
                    }
                }
            }
        }
        Continue(())
    })?;
    if with_secrets > 0 {
        notes.push(format!("{} withheld for holding a secret, matching or not", count(with_secrets, "file")));
    }
    if skipped > 0 {
        notes.push(format!("{} skipped: too large or unreadable", count(skipped, "file")));
    }
    let summary = count(matching, "matching line");
    Ok(Output { data: Some(data), ..Output::done(page.finish("No matches.", notes), summary) })
}

/// Lets each `\n` outside a class of characters match `\r\n` too.
fn with_any_line_ending(pattern: &str) -> String {
    let mut widened = String::new();
    let mut classes = 0_usize;
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        let escaped = if character == '\\' { characters.next() } else { None };
        match (character, escaped) {
            ('\n', _) | (_, Some('n')) if classes == 0 => {
                widened += r"(?:\r?\n)";
                continue;
            }
            ('[', _) => classes += 1,
            (']', _) => classes = classes.saturating_sub(1),
            _ => {}
        }
        widened.extend([character].into_iter().chain(escaped));
    }
    widened
}

/// One file's part of a result, in grep's form. It stops at one line more than a result can hold.
struct Found<'a> {
    path: &'a str,
    /// Each line, and whether it matches.
    lines: Vec<(String, bool)>,
}

impl Found<'_> {
    fn add(&mut self, number: Option<u64>, line: &[u8], matches: bool) -> io::Result<bool> {
        let text = String::from_utf8_lossy(line);
        let mark = if matches { ':' } else { '-' };
        let text = clip(text.trim_end_matches(['\r', '\n']), MAX_LINE_CHARS);
        self.lines.push((format!("{}{mark}{}{mark}{text}", self.path, number.unwrap_or_default()), matches));
        Ok(self.lines.len() <= MAX_LINES_WITH_CONTEXT)
    }
}

impl Sink for Found<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch<'_>) -> io::Result<bool> {
        for (number, text) in (line.line_number().unwrap_or_default()..).zip(line.lines()) {
            if !self.add(Some(number), text, true)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext<'_>) -> io::Result<bool> {
        self.add(line.line_number(), line.bytes(), false)
    }

    fn context_break(&mut self, _: &Searcher) -> io::Result<bool> {
        self.lines.push((GAP.to_owned(), false));
        Ok(true)
    }
}
