//! `read_file`: a bounded run of a text file's lines, numbered, or an image.

use serde_json::{Value, json};

use crate::common::call::{Call, Effect, ToolDefinition, ToolError};
use crate::common::text::{clip, count, without_bom};
use crate::gate::{Intent, Prepared};
use crate::host::Output;
use crate::tools::access::{with_file_checks, with_path};
use crate::tools::action::{Action, blocking};
use crate::tools::files::Page;
use crate::tools::images;
use crate::tools::near_names::NearNames;
use crate::tools::tool::{Tool, Toolbox};
use crate::workspace::Links;

const MAX_LINES: usize = 2000;
const MAX_LINE_CHARS: usize = 2000;
/// How far git looks for a NUL before it takes a file for text.
const SNIFF_BYTES: usize = 8000;

pub struct ReadFile;

impl Tool for ReadFile {
    fn definition(&self) -> ToolDefinition {
        let description = "Read a text file, up to 2000 lines at a time. Each line starts with its number and a tab, \
                           which are not part of the file. Also shows a PNG, JPEG, GIF or WebP image.";
        let arguments = json!({
            "file_path": {"type": "string", "description": "Path relative to the workspace"},
            "offset": {"type": "integer", "minimum": 0, "description": "First line to show, counting from 1"},
            "limit": {"type": "integer", "minimum": 1, "description": "Most lines to show"},
        });
        ToolDefinition::closed("read_file", description, &["file_path"], arguments)
            .effect(Effect::Reads)
            .incidental(&["offset", "limit"])
    }

    fn prepare(&self, call: Call, tools: &Toolbox) -> Result<Prepared<Action>, ToolError> {
        let workspace = tools.workspace.clone();
        let is_sub_agents = tools.is_sub_agents;
        let changes = tools.runner.changes.clone();
        with_path(&tools.runner, call, "file_path", |call, path| {
            // To JSON Schema, 2.0 is an integer too.
            let number = |name| call.args.get(name).and_then(Value::as_f64).map(|number| number as usize);
            let first = number("offset").unwrap_or(1).max(1);
            let limit = number("limit").unwrap_or(MAX_LINES);
            let target = Links::new(&workspace).target(path);
            let intent = with_file_checks(&target, &call, false, Intent::indirect(call.clone()));
            let action = blocking(move |run| {
                let layers = run.context.gate.layers();
                let explain = |error| NearNames::new(&workspace, &layers).explain(&target.path, error);
                let bytes = workspace.read(&target).map_err(explain)?;
                if changes.may_have_changed_unseen(&target.path) {
                    layers.origins.add_changes([target.path.as_str().into()]);
                }
                let (output, shown) = match is_image(target.path.as_str(), &bytes) {
                    true => (show_image(target.path.as_str(), &bytes)?, Vec::new()),
                    false => show(&bytes, first, limit)?,
                };
                // The model that writes has not seen what its sub-agent reads.
                if !is_sub_agents {
                    workspace.note_read(&target.path, &bytes, shown);
                }
                Ok(output)
            });
            Ok(Prepared::new(intent, action))
        })
    }
}

pub(super) fn is_binary(bytes: &[u8]) -> bool {
    bytes.iter().take(SNIFF_BYTES).any(|byte| *byte == 0)
}

/// Text stays text, even if it starts with `GIF89a` or stands in for an image, as a Git LFS pointer does.
fn is_image(path: &str, bytes: &[u8]) -> bool {
    (images::format_of(bytes).is_some() || images::has_image_name(path))
        && (is_binary(bytes) || std::str::from_utf8(bytes).is_err())
}

fn show_image(path: &str, bytes: &[u8]) -> Result<Output, ToolError> {
    let (image, about) =
        images::fit(bytes).map_err(|error| ToolError::Failed(format!("{path} cannot be shown: {error}")))?;
    Ok(Output { images: vec![image], ..Output::done(format!("[{about}]"), about) })
}

/// Whether the line is too long to be shown in full.
pub(super) fn is_cut(line: &str) -> bool {
    line.chars().nth(MAX_LINE_CHARS).is_some()
}

/// Also gives the lines that are shown in full, counted from 0.
fn show(bytes: &[u8], first: usize, limit: usize) -> Result<(Output, Vec<usize>), ToolError> {
    if is_binary(bytes) {
        let content = format!("(a binary file of {}; not shown)", count(bytes.len(), "byte"));
        return Ok((Output::done(content, "binary"), Vec::new()));
    }
    let text = String::from_utf8_lossy(bytes);
    let lines = without_bom(&text).lines();
    let total = lines.clone().count();
    if first > total.max(1) {
        return Err(ToolError::Invalid(format!(
            "offset {first} is past the end: the file has {}",
            count(total, "line")
        )));
    }
    let mut page = Page::of(limit.min(MAX_LINES));
    let mut shown = Vec::new();
    for (index, line) in lines.enumerate().skip(first - 1) {
        if page.push(&numbered(index + 1, line)).is_break() {
            break;
        }
        if !is_cut(line) {
            shown.push(index);
        }
    }
    let next = first + page.lines;
    let mut notes = Vec::new();
    if shown.len() < page.lines {
        notes.push(format!("Lines are cut at {MAX_LINE_CHARS} characters, where they end in …"));
    }
    if std::str::from_utf8(bytes).is_err() {
        notes.push("Bytes that are not UTF-8 are shown as \u{fffd}; edit_file keeps them".to_owned());
    }
    if next <= total {
        notes.push(format!("Lines {first}-{} of {total}. To go on, use offset {next}", next - 1));
    }
    let all = count(total, "line");
    let summary = if page.lines == total { all } else { format!("{} of {all}", page.lines) };
    let data = Some(Vec::from_iter(without_bom(&text).lines().skip(first - 1).take(page.lines)).join("\n"));
    Ok((Output { data, ..Output::done(page.finish("(an empty file)", notes), summary) }, shown))
}

pub(super) fn numbered(number: usize, line: &str) -> String {
    format!("{number}\t{}", clip(line, MAX_LINE_CHARS))
}
