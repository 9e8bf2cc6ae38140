//! How a tool call, its result and the plan look in the protocol.

use std::path::{Path, PathBuf};

use agent_client_protocol_schema::v1::{
    ContentBlock, Diff, ImageContent, Plan, PlanEntry, PlanEntryPriority, PlanEntryStatus, ToolCallContent,
    ToolCallLocation, ToolCallStatus, ToolCallUpdateFields, ToolKind,
};
use serde_json::{Value, json};

use super::markdown::{block, fenced, inline};
use crate::common::call::{CHECKLIST, Call};
use crate::common::image::Image;
use crate::common::text::clip;
use crate::host::{FileChange, Output};

/// How the result of a refused call begins.
pub const DENIED: &str = "Denied, not run: ";

/// Editors choose an icon by it, and some approve whole kinds by themselves.
pub fn kind(tool: &str) -> ToolKind {
    match tool {
        "read_file" | "list_directory" | "command_output" => ToolKind::Read,
        "search_files" | "find_files" => ToolKind::Search,
        "write_file" | "edit_file" | "apply_patch" => ToolKind::Edit,
        "run_command" | "run_outside" | "stop_command" | "pip_install" | "git_clone" => ToolKind::Execute,
        "fetch_url" => ToolKind::Fetch,
        "update_plan" | "delegate" => ToolKind::Think,
        _ => ToolKind::Other,
    }
}

/// The fields of a tool call that say what it is.
pub fn describe(call: &Call, cwd: &Path) -> ToolCallUpdateFields {
    ToolCallUpdateFields::new()
        .title(title(call))
        .kind(kind(&call.tool))
        .locations(Vec::from_iter(location(call, cwd)))
        .raw_input(json!(call.args))
}

fn title(call: &Call) -> String {
    // The model chose the tool's name too, so any but a plain word is shown as code.
    let is_word = call.tool.starts_with(char::is_alphabetic)
        && call.tool.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    let tool = clip(&call.tool, 80);
    let tool = if is_word { tool } else { inline(&tool) };
    let subject = clip(call.subject().trim(), 200);
    if subject.is_empty() { tool } else { format!("{tool} {}", inline(&subject)) }
}

/// An editor may open a location by itself, so only one in the workspace is given.
fn location(call: &Call, cwd: &Path) -> Option<ToolCallLocation> {
    if !matches!(kind(&call.tool), ToolKind::Read | ToolKind::Search | ToolKind::Edit) {
        return None;
    }
    let path = call.text("file_path").or(call.text("path"))?;
    let path = PathBuf::from_iter(cwd.join(path).components());
    let is_inside = path.strip_prefix(cwd).is_ok_and(|rest| rest.iter().all(|part| part != ".."));
    let line = call.args.get("offset").and_then(Value::as_u64).and_then(|line| u32::try_from(line).ok());
    is_inside.then(|| ToolCallLocation::new(sendable(&path)).line(line))
}

/// The path in UTF-8, since any other cannot be written as JSON.
pub fn sendable(path: &Path) -> PathBuf {
    path.to_string_lossy().into_owned().into()
}

/// A code block, as a part of a tool call's content.
pub fn text(language: &str, text: &str) -> ToolCallContent {
    markdown(&fenced(language, text))
}

pub fn markdown(markdown: &str) -> ToolCallContent {
    block(markdown).into()
}

pub fn diff(change: &FileChange, cwd: &Path) -> ToolCallContent {
    Diff::new(sendable(&cwd.join(&change.path)), &change.new).old_text(change.old.clone()).into()
}

pub fn image(image: &Image) -> ContentBlock {
    ContentBlock::Image(ImageContent::new(&*image.data, &image.media_type))
}

/// The status of a call that has ended.
pub fn ended(ok: bool) -> ToolCallStatus {
    if ok { ToolCallStatus::Completed } else { ToolCallStatus::Failed }
}

/// The fields of a tool call that say how it ended.
pub fn result(output: &Output, cwd: &Path) -> ToolCallUpdateFields {
    let mut content = Vec::new();
    if let Some(change) = &output.change {
        content.push(diff(change, cwd));
    } else if let Some(unified) = &output.diff {
        content.push(text("diff", unified));
    }
    content.push(text("", &output.content));
    content.extend(output.images.iter().map(image).map(ToolCallContent::from));
    ToolCallUpdateFields::new().status(ended(output.ok)).content(content)
}

/// The plan in a result of `update_plan`, if `checklist` is one.
pub fn plan(checklist: &str) -> Option<Plan> {
    let steps = checklist.strip_prefix(CHECKLIST)?.lines().skip(1);
    Some(Plan::new(steps.map_while(plan_entry).collect()))
}

fn plan_entry(line: &str) -> Option<PlanEntry> {
    let (mark, step) = line.split_at_checked(4)?;
    let status = match mark {
        "[x] " => PlanEntryStatus::Completed,
        "[>] " => PlanEntryStatus::InProgress,
        "[ ] " => PlanEntryStatus::Pending,
        _ => return None,
    };
    Some(PlanEntry::new(step, PlanEntryPriority::Medium, status))
}
