//! Shows a stored conversation to the editor again. Nothing of it runs.

use super::calls;
use super::host::{AGENT, EditorHost, USER};
use super::markdown::{block, inline};
use super::prose::Prose;
use crate::agent::ATTACHED;
use crate::agent::conversation::History;
use crate::common::call::{Call, EDIT_FILE, WRITE_FILE, parse_args};
use crate::host::{Event, FileChange, Host, Output};
use crate::model::Message;

/// How the result of a call that did not run, or that failed, begins.
const FAILURES: [&str; 4] = ["Error: ", calls::DENIED, "Not started: ", "No result: "];

pub fn replay(history: &History, host: &EditorHost) {
    let (mut open, mut attached) = (Vec::new(), Vec::new());
    for (message, is_typed) in history.entries() {
        match message {
            Message::User { content, .. } if is_typed => {
                host.message(USER, [block(content)].into_iter().chain(attached.drain(..)))
            }
            // The rest of these are notes for the model, which the person was never shown.
            Message::User { content, images } => {
                if let Some(name) =
                    content.lines().next().and_then(|line| line.strip_prefix('[')?.strip_suffix(ATTACHED))
                {
                    attached.push(block(&format!("\n\n{}", inline(name))));
                    attached.extend(images.iter().map(calls::image));
                }
            }
            Message::System { .. } => {}
            Message::Assistant { content, tool_calls, .. } => {
                let mut prose = Prose::default();
                let shown = prose.push(content) + &prose.finish();
                host.message(AGENT, (!shown.is_empty()).then(|| block(&shown)));
                open.clone_from(tool_calls);
            }
            Message::Tool { call_id, content, images } => {
                let Some(made) = open.iter().find(|call| call.id == *call_id) else { continue };
                let call = Call::new(&made.name, parse_args(&made.arguments).unwrap_or_default());
                let ok = succeeded(&call, content);
                let change = change(&call, content).filter(|_| ok);
                let exit_status = exit_status(content);
                let output = Output {
                    ok,
                    content: content.clone(),
                    change,
                    images: images.clone(),
                    exit_status,
                    ..Output::default()
                };
                host.call_proposed(call_id, &call);
                host.event(Event::ToolResult { id: call_id.clone(), tool: call.tool, output });
            }
        }
    }
}

/// Only a result's text is stored, so this is read from the text.
fn succeeded(call: &Call, result: &str) -> bool {
    let is_command = calls::kind(&call.tool) == "execute" && call.tool != "stop_command";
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
    let text = |name| call.text(name).map(str::to_owned);
    let (old, new) = match call.tool.as_str() {
        EDIT_FILE => (Some(text("old_string")?), text("new_string")?),
        WRITE_FILE if result.starts_with("Created ") => (None, text("content")?),
        _ => return None,
    };
    Some(FileChange { path: text("file_path")?, old, new })
}
