//! What the file tools share: changing a file, paging a result, and judging the files of a walk.

use std::ops::ControlFlow::{self, Break, Continue};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::access::{about, reading};
use super::action::{Action, Run, blocking};
use super::globs::Globs;
use super::near_names::{self, NearNames, fold, spell};
use super::tool::Toolbox;
use crate::changes::Changes;
use crate::common::call::ToolError;
use crate::common::diff::Diff;
use crate::common::text::count;
use crate::executor::CallContext;
use crate::gate::{Intent, Layers, Prepared, Preview};
use crate::host::{FileChange, Output};
use crate::workspace::{Basis, FileError, Links, MAX_FILE_BYTES, Target, Workspace, WorkspacePath};

/// The most text that one result holds, its closing notes aside.
const MAX_RESULT_BYTES: usize = 50_000;
/// A front end gets only the hunks of a larger file.
const MAX_SHOWN_IN_FULL: usize = 1 << 20;

/// Why a file gets no new content.
#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error(transparent)]
    File(#[from] FileError),
    /// The call itself is at fault.
    #[error(transparent)]
    Call(#[from] ToolError),
}

/// Makes a file's new content of its present one, which a new file lacks.
pub trait Rewrite: Fn(Option<&[u8]>) -> Result<Vec<u8>, ChangeError> + Send + Sync + 'static {}

impl<F: Fn(Option<&[u8]>) -> Result<Vec<u8>, ChangeError> + Send + Sync + 'static> Rewrite for F {}

/// A change to one file, which is worked out once and can then be shown and made.
pub struct Change {
    workspace: Arc<Workspace>,
    changes: Changes,
    target: Target,
    starts_from: Basis,
    rewrite: Box<dyn Rewrite>,
    /// What the file held when first looked at, so that what is done is what the person was shown.
    basis: OnceLock<Option<Vec<u8>>>,
}

impl Change {
    pub fn new(
        tools: &Toolbox,
        target: Target,
        starts_from: Basis,
        rewrite: impl Fn(Option<&[u8]>) -> Result<Vec<u8>, ChangeError> + Send + Sync + 'static,
    ) -> Self {
        let workspace = tools.workspace.clone();
        let changes = tools.runner.changes.clone();
        Self { workspace, changes, target, starts_from, rewrite: Box::new(rewrite), basis: OnceLock::new() }
    }

    /// The call that makes just this change.
    pub fn prepared(self, intent: Intent) -> Prepared<Action> {
        let change = Arc::new(self);
        let shown = change.clone();
        Prepared::new(intent, blocking(move |run| change.apply(&run.context))).previewed(move |layers| {
            let (old, new) = shown.plan(layers)?;
            Ok(Preview::Diff(Diff::between(old.unwrap_or_default(), &new).hunks, shown.in_full(old, &new)))
        })
    }

    pub fn path(&self) -> &WorkspacePath {
        &self.target.path
    }

    pub fn hunks(&self, layers: &Layers) -> Result<String, ToolError> {
        let (old, new) = self.plan(layers)?;
        Ok(Diff::between(old.unwrap_or_default(), &new).hunks)
    }

    /// The content before and after the change. A new file has none before.
    fn plan(&self, layers: &Layers) -> Result<(Option<&[u8]>, Vec<u8>), ToolError> {
        let explain = |error| NearNames::new(&self.workspace, layers).explain(&self.target.path, error);
        let now = self.workspace.read_basis(&self.target, self.starts_from).map_err(explain)?;
        let old = self.basis.get_or_init(|| now).as_deref();
        match (self.rewrite)(old) {
            Ok(new) if new.len() > MAX_FILE_BYTES => Err(explain(FileError::Huge(new.len() as u64))),
            Ok(new) => Ok((old, new)),
            Err(ChangeError::File(error)) => Err(explain(error)),
            Err(ChangeError::Call(message)) => Err(message),
        }
    }

    /// Both versions for a front end, if the file is in the workspace and each is text of a modest size.
    fn in_full(&self, old: Option<&[u8]>, new: &[u8]) -> Option<FileChange> {
        if self.target.path.place().is_some() {
            return None;
        }
        let old = match old {
            Some(old) => Some(showable_text(old)?),
            None => None,
        };
        Some(FileChange { path: self.target.path.to_string(), old, new: showable_text(new)? })
    }

    pub fn apply(&self, context: &CallContext) -> Result<Output, ToolError> {
        let layers = &context.gate.layers();
        let path = &self.target.path;
        let (old, new) = self.plan(layers)?;
        let twins = NearNames::new(&self.workspace, layers).twins(path);
        let write = |draft: &str| self.workspace.write(&self.target, old, &new, draft);
        let written = match path.place() {
            // Nothing in a scratch folder is undone.
            Some(_) => Ok(write(&format!(".progent-{:x}.tmp", fastrand::u64(..)))),
            None => self.changes.record_file(Path::new(path.as_str()), context, write),
        };
        written
            .map_err(|error| ToolError::Failed(error.to_string()))?
            .map_err(|error| ToolError::Failed(about(path)(error)))?;
        let Diff { hunks, added, removed } = Diff::between(old.unwrap_or_default(), &new);
        tracing::debug!(path = ?path.as_str(), added, removed, is_new = old.is_none(), "a file has been written");
        let output = match old {
            None => {
                let mut content = format!("Created {path}: {}.", count(added, "line"));
                // A twin may be what was meant, so it is made, but not in silence.
                if !twins.is_empty() {
                    content +=
                        &format!("\n[A near name exists already, and is unchanged: did you mean {}?]", spell(&twins));
                }
                Output::done(content, format!("+{added}, new file"))
            }
            Some(_) => {
                let content = format!("Updated {path}: {} added, {removed} removed.", count(added, "line"));
                Output::done(content, format!("+{added} -{removed}"))
            }
        };
        Ok(Output { diff: Some(hunks), change: self.in_full(old, &new), ..output })
    }
}

fn showable_text(bytes: &[u8]) -> Option<String> {
    let text = str::from_utf8(bytes).ok()?;
    (text.len() <= MAX_SHOWN_IN_FULL).then(|| text.to_owned())
}

/// The lines of a result, up to a limit.
pub struct Page {
    text: String,
    max_lines: usize,
    pub lines: usize,
}

impl Page {
    pub fn of(max_lines: usize) -> Self {
        Self { text: String::new(), max_lines, lines: 0 }
    }

    /// Breaks if there is no room for the line.
    pub fn push(&mut self, line: &str) -> ControlFlow<()> {
        if self.lines == self.max_lines || self.text.len() + line.len() >= MAX_RESULT_BYTES {
            return Break(());
        }
        self.text.extend([line, "\n"]);
        self.lines += 1;
        Continue(())
    }

    /// The lines, or else `if_empty`, and then the notes.
    pub fn finish(self, if_empty: &str, notes: impl IntoIterator<Item = String>) -> String {
        let body = self.text.strip_suffix('\n').unwrap_or(if_empty).to_owned();
        notes.into_iter().fold(body, |text, note| format!("{text}\n[{note}]"))
    }
}

/// Visits the files under `start` that match `glob` and that `read_file` would show unasked. Returns notes for the
/// model on what was left out.
pub fn walk_readable(
    workspace: &Workspace,
    start: &WorkspacePath,
    glob: Option<&str>,
    run: &Run,
    mut visit: impl FnMut(&Target, &Intent) -> ControlFlow<()>,
) -> Result<Vec<String>, ToolError> {
    let root = workspace.root().to_string_lossy();
    let near_glob = glob.and_then(|glob| Globs::new(&fold(glob), &fold(&root)).ok());
    let glob = glob.map(|glob| Globs::new(glob, &root)).transpose()?;
    let is_near = |path: &WorkspacePath| {
        near_glob.as_ref().is_some_and(|glob| glob.matches(&fold(path.as_str()), &fold(start.as_str())))
    };
    let links = Links::new(workspace);
    let mut withheld = 0;
    let mut matched = false;
    let mut near = Vec::new();
    let walked = workspace.walk(start, &run.context.cancel, |path| {
        let target = links.target(path);
        let read = reading(&target);
        // Counted before any matching, or the count would answer questions about their names and text.
        if !run.context.gate.would_allow(&read) {
            withheld += 1;
        } else if glob.as_ref().is_none_or(|glob| glob.matches(target.path.as_str(), start.as_str())) {
            matched = true;
            visit(&target, &read)?;
        } else if !matched && near.len() < near_names::MAX_OFFERED && is_near(&target.path) {
            near.push(target.path.to_string());
        }
        Continue(())
    });
    let walked = walked.map_err(|error| NearNames::new(workspace, &run.context.gate.layers()).explain(start, error))?;
    let mut notes = Vec::new();
    if !matched && !near.is_empty() {
        notes.push(format!("No name matches the glob as it is spelt; did you mean {}?", spell(&near)));
    }
    if run.context.cancel.is_cancelled() {
        notes.push("Interrupted: the results are incomplete".to_owned());
    } else if walked.cut_short {
        notes.push("Stopped at the limit, so there may be more: narrow the call".to_owned());
    }
    if withheld > 0 {
        notes.push(format!("{} withheld by policy, matching or not", count(withheld, "file")));
    }
    if walked.skipped_folders > 0 {
        notes.push(format!("{} skipped: unreadable or too deep", count(walked.skipped_folders, "folder")));
    }
    Ok(notes)
}
