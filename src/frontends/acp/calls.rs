//! How a tool call, its result and the plan look in the protocol.

use std::path::Path;

use serde_json::{Value, json};

use super::markdown::{block, fenced, inline};
use crate::common::call::{CHECKLIST, Call};
use crate::common::image::Image;
use crate::common::text::clip;
use crate::host::{FileChange, Output};

/// How the result of a refused call begins.
pub const DENIED: &str = "Denied, not run: ";

/// Editors choose an icon by it, and some approve whole kinds by themselves.
pub fn kind(tool: &str) -> &'static str {
    match tool {
        "read_file" | "list_directory" | "command_output" => "read",
        "search_files" | "find_files" => "search",
        "write_file" | "edit_file" | "apply_patch" => "edit",
        "run_command" | "run_outside" | "stop_command" | "pip_install" | "git_clone" => "execute",
        "fetch_url" => "fetch",
        "update_plan" | "delegate" => "think",
        _ => "other",
    }
}

/// The fields of a tool call that say what it is.
pub fn describe(call: &Call, cwd: &Path) -> Value {
    // The name is the model's too.
    let is_word = call.tool.starts_with(char::is_alphabetic)
        && call.tool.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    let (tool, subject) = (clip(&call.tool, 80), clip(call.subject().trim(), 200));
    let tool = if is_word { tool } else { inline(&tool) };
    let title = if subject.is_empty() { tool } else { format!("{tool} {}", inline(&subject)) };
    let kind = kind(&call.tool);
    let path = call.text("file_path").or(call.text("path")).filter(|_| ["read", "search", "edit"].contains(&kind));
    let locations = Vec::from_iter(path.and_then(|path| location(call, path, cwd)));
    json!({"title": title, "kind": kind, "locations": locations, "rawInput": call.args})
}

/// An editor may open a location by itself, so only one in the workspace is given.
fn location(call: &Call, path: &str, cwd: &Path) -> Option<Value> {
    let path = std::path::PathBuf::from_iter(cwd.join(path).components());
    let is_inside = path.strip_prefix(cwd).is_ok_and(|rest| rest.iter().all(|part| part != ".."));
    let mut location = is_inside.then(|| json!({"path": path.to_string_lossy()}))?;
    if let Some(line) = call.args.get("offset").and_then(Value::as_u64).and_then(|line| u32::try_from(line).ok()) {
        location["line"] = line.into();
    }
    Some(location)
}

/// A part of a tool call's content.
pub fn text(language: &str, text: &str) -> Value {
    markdown(&fenced(language, text))
}

pub fn markdown(markdown: &str) -> Value {
    json!({"type": "content", "content": block(markdown)})
}

pub fn diff(FileChange { path, old, new }: &FileChange, cwd: &Path) -> Value {
    json!({"type": "diff", "path": cwd.join(path).to_string_lossy(), "oldText": old, "newText": new})
}

pub fn image(image: &Image) -> Value {
    json!({"type": "image", "mimeType": image.media_type, "data": image.data})
}

/// The fields of a tool call that say how it ended.
pub fn result(output: &Output, cwd: &Path) -> Value {
    let change = output.change.as_ref().map(|change| diff(change, cwd));
    let change = change.or_else(|| Some(text("diff", output.diff.as_ref()?)));
    let images = output.images.iter().map(|it| json!({"type": "content", "content": image(it)}));
    let content = Vec::from_iter(change.into_iter().chain([text("", &output.content)]).chain(images));
    json!({"status": if output.ok { "completed" } else { "failed" }, "content": content})
}

/// The update for a result of `update_plan`, if `checklist` is one.
pub fn plan(checklist: &str) -> Option<Value> {
    let entry = |line: &str| {
        let (mark, step) = line.split_at_checked(4)?;
        let status = match mark {
            "[x] " => "completed",
            "[>] " => "in_progress",
            "[ ] " => "pending",
            _ => return None,
        };
        Some(json!({"content": step, "priority": "medium", "status": status}))
    };
    let entries = Vec::from_iter(checklist.strip_prefix(CHECKLIST)?.lines().skip(1).map_while(entry));
    Some(json!({"sessionUpdate": "plan", "entries": entries}))
}
