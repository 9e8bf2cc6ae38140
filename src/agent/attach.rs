//! What reaches the acting model without its asking: each `@path` in a message, and what an editor attaches.
//!
//! Invariant: it is data, never the person's words, and whatever names a file passes the gate as a read of that file.

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::conversation::Record;
use super::state::Agent;
use crate::host::{Event, Output};
use crate::model::{Message, ToolCall};
use crate::tools::Lenient;
use crate::tools::embedded::Embedded;

pub const MAX_ATTACHMENTS: usize = 20;
/// How the first line of an attachment ends.
pub const ATTACHED: &str = ", attached to the next message as data]";

pub enum Attachment {
    /// A file or a folder. With `content`, that is shown in place of what is on disk.
    File { name: String, path: String, content: Option<Output> },
    /// Something that is no file, such as a pasted image or a link to a web page.
    Data { name: String, content: Output },
}

/// What follows each `@` that starts a word; in double quotes it may hold spaces.
fn mentions(words: &str) -> impl Iterator<Item = &str> {
    let starts = words.match_indices('@').filter(|(at, _)| *at == 0 || words[..*at].ends_with([' ', '\n', '\t', '(']));
    starts.filter_map(|(at, _)| match words[at + 1..].strip_prefix('"') {
        Some(quoted) => Some(quoted.split_once('"')?.0),
        None => words[at + 1..].split(char::is_whitespace).next(),
    })
}

impl Agent {
    /// A mention that names no file, such as a decorator or a handle, is just text.
    pub(super) async fn attach(&mut self, words: &str, given: Vec<Attachment>, cancel: &CancellationToken) {
        self.attach_skill(words);
        let (root, mut paths) = (self.tools.workspace.root().to_owned(), Vec::new());
        for mention in mentions(words) {
            let spellings = [mention, mention.trim_end_matches([',', '.', ';', ':', '?', '!', ')'])];
            let path = spellings.into_iter().find(|path| !path.is_empty() && root.join(path).exists());
            paths.extend(path.filter(|path| !paths.contains(path)));
        }
        if paths.len() > MAX_ATTACHMENTS {
            self.host.event(Event::Warning { text: format!("only the first {MAX_ATTACHMENTS} files are attached") });
        }
        let mentioned = paths.into_iter().take(MAX_ATTACHMENTS).map(|path| {
            let name = format!("{} {path}", reading(&root, path).0);
            Attachment::File { name, path: path.to_owned(), content: None }
        });
        self.attach_each(mentioned.collect(), cancel).await;
        // The person did not type these names, so the policy model, which follows calls, is not told of them.
        let request_policy = self.request_policy.take();
        self.attach_each(given, cancel).await;
        self.request_policy = request_policy;
    }

    async fn attach_each(&mut self, attachments: Vec<Attachment>, cancel: &CancellationToken) {
        for (index, attachment) in attachments.into_iter().enumerate() {
            let (name, output) = match attachment {
                Attachment::File { name, path, content } => {
                    (name, self.read_attached(index, &path, content, cancel).await)
                }
                Attachment::Data { name, content } => {
                    self.gate.layers().origins.add_text(&name, &self.redact(&content.content));
                    (name, content)
                }
            };
            let content = self.redact(&format!("[{name}{ATTACHED}\n{}", output.content));
            self.remember(Record::Message { message: Message::User { content, images: output.images } });
        }
    }

    async fn read_attached(
        &mut self,
        index: usize,
        path: &str,
        content: Option<Output>,
        cancel: &CancellationToken,
    ) -> Output {
        let (executor, tools) = (self.executor.for_attachments(), self.tools.clone());
        let call = |(name, argument): (&str, &str)| {
            let arguments = json!({argument: path}).to_string();
            [ToolCall { id: format!("attachment_{index}"), name: name.into(), arguments }]
        };
        let mut outputs = match content {
            Some(content) => {
                self.execute_all(executor, &Embedded { tools: &tools, content }, &call(READ), cancel).await
            }
            None => {
                self.execute_all(executor, &Lenient(&tools), &call(reading(tools.workspace.root(), path)), cancel).await
            }
        };
        outputs.pop().unwrap_or_default()
    }
}

const READ: (&str, &str) = ("read_file", "file_path");

/// The tool that shows what is at `path`, and its argument.
fn reading(root: &std::path::Path, path: &str) -> (&'static str, &'static str) {
    if root.join(path).is_dir() { ("list_directory", "path") } else { READ }
}
