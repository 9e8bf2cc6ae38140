//! Completes slash commands, and paths in the workspace with or without a leading `@`.

use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use rustyline::completion::{Completer, Pair};
use rustyline::{Context, Helper, Highlighter, Validator};

use super::escape::visible;
use crate::common::state::lock;

#[derive(Clone, Helper, Highlighter, Validator)]
pub struct Completions {
    pub commands: Vec<&'static str>,
    pub workspace: PathBuf,
    pub draft: Arc<Mutex<Draft>>,
}

/// The line that is being edited, which rustyline does not give back when it is interrupted.
#[derive(Default)]
pub struct Draft {
    /// The text on each side of the cursor.
    pub typed: (String, String),
    pub last_edit: Option<Instant>,
}

/// It gives no hint, but is called after each edit.
impl rustyline::hint::Hinter for Completions {
    type Hint = String;

    fn hint(&self, line: &str, cursor: usize, _: &rustyline::Context<'_>) -> Option<String> {
        let (left, right) = line.split_at_checked(cursor)?;
        let last_edit = (!line.is_empty()).then(Instant::now);
        *lock(&self.draft) = Draft { typed: (left.to_owned(), right.to_owned()), last_edit };
        None
    }
}

impl Completions {
    /// Where the last word of `typed` starts, and what could replace it.
    fn candidates(&self, typed: &str) -> (usize, Vec<String>) {
        let word = typed.rsplit(char::is_whitespace).next().unwrap_or_default();
        if word == typed && word.starts_with('/') {
            return (0, self.commands.iter().filter(|name| name.starts_with(word)).map(|&name| name.into()).collect());
        }
        let path = word.trim_start_matches(['@', '`', '"', '\'', '(']);
        let (folder, start) = path.rsplit_once('/').unwrap_or((".", path));
        let inside = Path::new(path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        let mut names = Vec::new();
        if inside && let Ok(entries) = self.workspace.join(folder).read_dir() {
            names.extend(entries.flatten().filter_map(|entry| completion(&entry, start)));
        }
        names.sort();
        (typed.len() - start.len(), names)
    }
}

/// The entry's name, if it is one to offer for `start`.
fn completion(entry: &std::fs::DirEntry, start: &str) -> Option<String> {
    let name = entry.file_name().into_string().ok()?;
    let wanted = name.starts_with(start) && (!name.starts_with('.') || !start.is_empty());
    // The editor prints what it is given as it is.
    let safe = visible(&name) == name && !name.contains(['\n', '\t']);
    (wanted && safe).then(|| if entry.path().is_dir() { name + "/" } else { name })
}

impl Completer for Completions {
    type Candidate = Pair;

    fn complete(&self, line: &str, cursor: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<Pair>)> {
        let (start, words) = self.candidates(&line[..cursor]);
        Ok((start, words.into_iter().map(|word| Pair { display: word.clone(), replacement: word }).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_and_workspace_paths_complete() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("src")).unwrap();
        for name in ["src/main.rs", "src/m\x1b[2J", "src/.hidden"] {
            std::fs::write(folder.path().join(name), "").unwrap();
        }
        let completions =
            Completions { commands: vec!["/help", "/policy"], workspace: folder.path().into(), draft: Arc::default() };
        let complete = |typed: &str| {
            let (start, words) = completions.candidates(typed);
            Vec::from_iter(words.iter().map(|word| format!("{}{word}", &typed[..start])))
        };
        assert_eq!(complete("/h"), ["/help"]);
        assert_eq!(complete("é @s"), ["é @src/"]);
        assert_eq!(complete("read src/"), ["read src/main.rs"]);
        assert!(complete("read ../").is_empty() && complete("read /").is_empty());
    }
}
