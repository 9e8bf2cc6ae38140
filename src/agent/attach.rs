//! What reaches the acting model without its asking: each `@path` in a message, and what an editor attaches.
//!
//! Invariant: it is data, never the person's words, and whatever names a file passes the gate as a read of that file.

use std::path::Path;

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

/// Something that goes to the model along with a message.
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

/// The paths that `words` mention, each once. A mention that names no file, such as a decorator or a handle, is just text.
fn mentioned_paths<'a>(words: &'a str, root: &Path) -> Vec<&'a str> {
    let mut paths = Vec::new();
    for mention in mentions(words) {
        let spellings = [mention, mention.trim_end_matches([',', '.', ';', ':', '?', '!', ')'])];
        let existing = spellings.into_iter().find(|path| !path.is_empty() && root.join(path).exists());
        if let Some(path) = existing
            && !paths.contains(&path)
        {
            paths.push(path);
        }
    }
    paths
}

impl Agent {
    /// Adds to the conversation the skill and the files that `words` name, and then what the front end has `given`.
    pub(super) async fn attach(&mut self, words: &str, given: Vec<Attachment>, cancel: &CancellationToken) {
        self.attach_skill(words);
        let root = self.tools.workspace.root().to_owned();
        let paths = mentioned_paths(words, &root);
        if paths.len() > MAX_ATTACHMENTS {
            self.host.event(Event::Warning { text: format!("only the first {MAX_ATTACHMENTS} files are attached") });
        }
        let mentioned = paths.into_iter().take(MAX_ATTACHMENTS).map(|path| {
            let name = format!("{} {path}", Reader::of(&root, path).tool);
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
        let executor = self.executor.for_attachments();
        let tools = self.tools.clone();
        let mut outputs = match content {
            Some(content) => {
                let calls = [Reader::FILE.call(index, path)];
                self.execute_all(executor, &Embedded { tools: &tools, content }, &calls, cancel).await
            }
            None => {
                let calls = [Reader::of(tools.workspace.root(), path).call(index, path)];
                self.execute_all(executor, &Lenient(&tools), &calls, cancel).await
            }
        };
        outputs.pop().unwrap_or_default()
    }
}

/// A tool that shows what is at a path, and the argument in which it takes the path.
struct Reader {
    tool: &'static str,
    argument: &'static str,
}

impl Reader {
    const FILE: Self = Self { tool: "read_file", argument: "file_path" };
    const FOLDER: Self = Self { tool: "list_directory", argument: "path" };

    fn of(root: &Path, path: &str) -> Self {
        if root.join(path).is_dir() { Self::FOLDER } else { Self::FILE }
    }

    fn call(&self, index: usize, path: &str) -> ToolCall {
        let arguments = json!({self.argument: path}).to_string();
        ToolCall { id: format!("attachment_{index}"), name: self.tool.into(), arguments }
    }
}
