//! Files that reach the acting model without its asking: each `@path` in a message. They pass the gate.

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::Agent;
use super::conversation::Record;
use crate::host::Event;
use crate::model::{Message, ToolCall};

const MAX_ATTACHMENTS: usize = 20;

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
    pub(super) async fn attach(&mut self, words: &str, cancel: &CancellationToken) {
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
        for (index, path) in paths.into_iter().take(MAX_ATTACHMENTS).enumerate() {
            let (name, arguments) = match root.join(path).is_dir() {
                true => ("list_directory", json!({"path": path})),
                false => ("read_file", json!({"file_path": path})),
            };
            let call =
                ToolCall { id: format!("attachment_{index}"), name: name.into(), arguments: arguments.to_string() };
            for output in self.run_together(self.executor.for_attachments(), &[call], cancel).await {
                let content =
                    self.redact(&format!("[{name} {path}, attached to the next message as data]\n{}", output.content));
                self.remember(Record::Message { message: Message::User { content, images: output.images } });
            }
        }
    }
}
