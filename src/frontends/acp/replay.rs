//! Shows a stored conversation to the editor again. Nothing of it runs.

use agent_client_protocol_schema::v1::ToolKind;

use super::calls;
use super::feed::Voice;
use super::host::EditorHost;
use super::markdown::{block, inline};
use super::prose::Prose;
use crate::agent::ATTACHED;
use crate::agent::conversation::History;
use crate::common::call::{Call, EDIT_FILE, WRITE_FILE, parse_args};
use crate::common::image::Image;
use crate::host::{Event, FileChange, Host, Output};
use crate::model::Message;

/// How the result of a call that did not run, or that failed, begins.
const FAILURES: [&str; 4] = ["Error: ", calls::DENIED, "Not started: ", "No result: "];

pub fn replay(history: &History, host: &EditorHost) {
    // The calls of the model's last message, to which the next results belong.
    let mut open = Vec::new();
    // Attachments are stored before the message that they came with, and are shown after its words.
    let mut attached = Vec::new();
    for (message, is_typed) in history.entries() {
        match message {
            Message::User { content, .. } if is_typed => {
                host.message(Voice::User, [block(content)].into_iter().chain(attached.drain(..)))
            }
            // One that was not typed is an attachment, or a note for the model, which the person was never shown.
            Message::User { content, images } => {
                if let Some(name) = attachment_name(content) {
                    attached.push(block(&format!("\n\n{}", inline(name))));
                    attached.extend(images.iter().map(calls::image));
                }
            }
            Message::System { .. } => {}
            Message::Assistant { content, tool_calls, .. } => {
                let mut prose = Prose::default();
                let shown = prose.push(content) + &prose.finish();
                host.message(Voice::Agent, (!shown.is_empty()).then(|| block(&shown)));
                open.clone_from(tool_calls);
            }
            Message::Tool { call_id, content, images } => {
                let Some(made) = open.iter().find(|call| call.id == *call_id) else { continue };
                let call = Call::new(&made.name, parse_args(&made.arguments).unwrap_or_default());
                let output = output(&call, content, images);
                host.call_proposed(call_id, &call);
                host.event(Event::ToolResult { id: call_id.clone(), tool: call.tool, output });
            }
        }
    }
}

fn attachment_name(message: &str) -> Option<&str> {
    message.lines().next()?.strip_prefix('[')?.strip_suffix(ATTACHED)
}

/// As much of a call's output as its stored result tells.
fn output(call: &Call, result: &str, images: &[Image]) -> Output {
    let ok = succeeded(call, result);
    Output {
        ok,
        content: result.to_owned(),
        change: change(call, result).filter(|_| ok),
        images: images.to_vec(),
        exit_status: exit_status(result),
        ..Output::default()
    }
}

/// Only a result's text is stored, so this is read from the text.
fn succeeded(call: &Call, result: &str) -> bool {
    let is_command = calls::kind(&call.tool) == ToolKind::Execute && call.tool != "stop_command";
    if is_command && call.args.get("background").is_none_or(|background| *background == false) {
        return exit_status(result) == Some(0);
    }
    !FAILURES.iter().any(|opening| result.starts_with(opening))
}

fn exit_status(result: &str) -> Option<i32> {
    result.lines().rev().find_map(|line| line.strip_prefix("[exit status ")?.strip_suffix(']')?.parse().ok())
}

/// As much of a change as its call tells: a new file, or the piece that an edit replaced.
fn change(call: &Call, result: &str) -> Option<FileChange> {
    let path = call.text("file_path")?.to_owned();
    match call.tool.as_str() {
        EDIT_FILE => {
            let old = call.text("old_string")?.to_owned();
            Some(FileChange { path, old: Some(old), new: call.text("new_string")?.to_owned() })
        }
        WRITE_FILE if result.starts_with("Created ") => {
            Some(FileChange { path, old: None, new: call.text("content")?.to_owned() })
        }
        _ => None,
    }
}
