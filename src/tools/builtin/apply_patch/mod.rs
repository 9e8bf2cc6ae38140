//! `apply_patch`: changes to several files in one call, for the models that are trained on it.
//!
//! Invariant: it is no power of its own. Each file is judged as the `write_file` or `edit_file` that would do the same,
//! and a removal or a move is made in the sandbox, where it is judged like a command's.

mod format;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use self::format::{FilePatch, Hunk, Operation};
use super::edit_file::edit_checks;
use super::run_command::{confined, execute};
use super::write_file::replacing;
use crate::changes::CallFacts;
use crate::command::Runner;
use crate::common::call::{APPLY_PATCH, Call, EDIT_FILE, ToolDefinition, ToolError, WRITE_FILE};
use crate::common::text::{clip, count};
use crate::executor::CallContext;
use crate::gate::{Intent, Layers, Prepared, Preview, Scope};
use crate::host::Output;
use crate::tools::access::{access, on_file, reach, refused, with_file_checks};
use crate::tools::action::{Action, Run, action};
use crate::tools::elision;
use crate::tools::files::Change;
use crate::tools::tool::{Tool, Toolbox};
use crate::workspace::{Basis, FileError, Kind, Links, Loss, Workspace, WorkspacePath};

const TIME_LIMIT: Duration = Duration::from_secs(60);
/// Takes pairs of paths. An empty second one is a removal. A move replaces no file.
const RENAME: &str = r#"set -e
while (($#)); do
  if [[ -z $2 ]]; then rm -- "$1"
  elif [[ -e $2 ]]; then echo "$2 exists already"; exit 1
  else mkdir -p -- "$(dirname -- "$2")"; mv -T -- "$1" "$2"; fi
  shift 2
done"#;

pub struct ApplyPatch;

impl Tool for ApplyPatch {
    fn definition(&self) -> ToolDefinition {
        let about = "Add, change, move and delete files with one patch:\n*** Begin Patch\n*** Add File: PATH\n+line\n\
            *** Update File: PATH\n*** Move to: PATH (optional)\n@@ line to look after (optional)\n context\n-old\n+new\n\
            *** Delete File: PATH\n*** End Patch";
        let arguments = json!({"input": {"type": "string", "description": "The whole patch"}});
        ToolDefinition::closed(APPLY_PATCH, about, &["input"], arguments).incidental(&["input"])
    }

    fn prepare(&self, call: Call, tools: &Toolbox) -> Result<Prepared<Action>, ToolError> {
        let files = format::parse(&call.string("input")?)?;
        let mut intent = Intent::indirect(call.clone()).check(call.clone(), Scope::IfNamed);
        let mut patch = Patch { workspace: tools.workspace.clone(), changes: Vec::new(), renames: Vec::new() };
        let mut named = HashSet::new();
        for FilePatch { path, operation } in files {
            let moved_to = if let Operation::Update { moved_to, .. } = &operation { moved_to.as_deref() } else { None };
            let locate = |path: &str| tools.runner.locate(Path::new(path));
            // A path is resolved to what it leads to, which is not what should go.
            if (moved_to.is_some() || operation == Operation::Delete) && is_link(&tools.runner, &path) {
                return Ok(refused(call, format!("`{path}` is a link, which only a command can remove or move")));
            }
            let (path, moved_to) = match (locate(&path), moved_to.map(locate).transpose()) {
                (Ok(path), Ok(moved_to)) => (path.clone(), moved_to.filter(|to| *to != path)),
                (Err(why), _) | (_, Err(why)) => return Ok(refused(call, why)),
            };
            for path in [&path].into_iter().chain(&moved_to) {
                intent.checks.extend(reach(path));
                if !named.insert(path.clone()) {
                    return Err(ToolError::Invalid(format!("the patch names `{path}` twice; give it one section")));
                }
            }
            intent = match operation {
                Operation::Add(content) => patch.add(tools, &path, content, intent),
                Operation::Update { hunks, .. } => patch.update(tools, &path, hunks, intent),
                Operation::Delete => patch.rename(tools, &path, None, intent),
            };
            if let Some(to) = moved_to {
                intent = patch.rename(tools, &path, Some(to), intent);
            }
        }
        let patch = Arc::new(patch);
        let shown = patch.clone();
        let runner = tools.runner.clone();
        let run = action(async move |run| patch.apply(&runner, run).await);
        Ok(Prepared::new(intent, run).previewed(move |layers| Ok(Preview::Diff(shown.diff(layers)?, None))))
    }
}

fn is_link(runner: &Runner, path: &str) -> bool {
    let path = Path::new(path);
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let real = runner.locate(path);
    let folder = runner.locate(folder);
    let Ok(real) = real else { return false };
    let Ok(folder) = folder else { return false };
    real.parent() != folder || path.file_name().is_none_or(|name| name != real.name())
}

struct Patch {
    workspace: Arc<Workspace>,
    changes: Vec<Change>,
    /// Each file that is moved, or with no new name removed.
    renames: Vec<(WorkspacePath, Option<WorkspacePath>)>,
}

impl Patch {
    fn add(&mut self, tools: &Toolbox, path: &WorkspacePath, content: String, intent: Intent) -> Intent {
        let target = Links::new(&tools.workspace).target(path.clone());
        let intent = with_file_checks(&target, &on_file(WRITE_FILE, path).arg("content", &*content), true, intent);
        self.changes.push(Change::new(tools, target, Basis::Known, replacing(tools, path, content)));
        intent
    }

    fn update(&mut self, tools: &Toolbox, path: &WorkspacePath, hunks: Vec<Hunk>, mut intent: Intent) -> Intent {
        let target = Links::new(&tools.workspace).target(path.clone());
        for hunk in &hunks {
            let edit = on_file(EDIT_FILE, path).arg("old_string", hunk.old_text()).arg("new_string", hunk.new_text());
            intent = edit_checks(&target, &edit.arg("replace_all", false), intent);
        }
        if hunks.is_empty() {
            return access(&tools.workspace, path, true, intent);
        }
        let name = path.to_string();
        self.changes.push(Change::new(tools, target, Basis::OwnCommands, move |content| {
            let invalid = |why: &dyn std::fmt::Display| ToolError::Invalid(format!("`{name}`: {why}"));
            let text = str::from_utf8(content.ok_or(FileError::Missing)?);
            let text = text.map_err(|_| invalid(&"it is not UTF-8; use edit_file, which keeps such bytes"))?;
            let patched = format::apply(text, &hunks).map_err(|why| invalid(&why))?;
            match elision::placeholder(text, &patched) {
                Some(line) => Err(FileError::Unseen(Loss::Placeholder(clip(line, 100))).into()),
                None => Ok(patched.into_bytes()),
            }
        }));
        intent
    }

    fn rename(&mut self, tools: &Toolbox, from: &WorkspacePath, to: Option<WorkspacePath>, intent: Intent) -> Intent {
        let mut intent = access(&tools.workspace, from, true, intent);
        if let Some(to) = &to {
            // With no sandbox, nothing else would keep a hidden file from being moved into view.
            intent = access(&tools.workspace, from, false, intent);
            intent = access(&tools.workspace, to, true, intent);
        }
        self.renames.push((from.clone(), to));
        confined(intent, &tools.runner)
    }

    /// Fails if any part of the patch does not apply.
    fn diff(&self, layers: &Layers) -> Result<String, ToolError> {
        for (from, to) in &self.renames {
            // The rules for the files in a folder have not been asked.
            if !matches!(self.workspace.kind(from), Ok(Kind::File)) {
                return Err(ToolError::Invalid(format!("`{from}` is no file")));
            } else if let Some(to) = to.as_ref().filter(|to| self.workspace.kind(to).is_ok()) {
                return Err(ToolError::Invalid(format!("`{to}` exists already")));
            }
        }
        let mut diff = String::new();
        for change in &self.changes {
            diff += &format!("{}\n{}", change.path(), change.hunks(layers)?);
        }
        Ok(diff + &self.describe_renames())
    }

    fn describe_renames(&self) -> String {
        let line = |(from, to): &(WorkspacePath, Option<WorkspacePath>)| match to {
            Some(to) => format!("Moved {from} to {to}.\n"),
            None => format!("Deleted {from}.\n"),
        };
        self.renames.iter().map(line).collect()
    }

    async fn apply(self: Arc<Self>, runner: &Runner, run: Run) -> Output {
        let patch = self.clone();
        let context = run.context.clone();
        let mut output = match tokio::task::spawn_blocking(move || patch.write(&context)).await {
            Ok(output) if output.ok && !self.renames.is_empty() => output,
            done => return done.unwrap_or_else(Output::failed),
        };
        let pairs = self.renames.iter().flat_map(|(from, to)| [Some(from), to.as_ref()]);
        let paths = Vec::from_iter(pairs.map(|path| path.map(ToString::to_string).unwrap_or_default()));
        let start = ["bash", "--norc", "-c", RENAME, "apply_patch"].map(String::from);
        let words = Vec::from_iter(start.into_iter().chain(paths.clone()));
        let facts = CallFacts { approved: paths, ..CallFacts::default() };
        let renamed = execute(runner, &words, facts, TIME_LIMIT, &run).await;
        // A refusal puts the file back.
        output.ok = renamed.ok && self.renames.iter().all(|(from, _)| self.workspace.kind(from).is_err());
        output.content += &match output.ok {
            true => self.describe_renames(),
            false => format!("Deleting and moving files gave:\n{}", renamed.content),
        };
        output
    }

    fn write(&self, context: &CallContext) -> Output {
        // All of it is worked out first, so that a hunk which does not fit leaves every file as it was.
        let diff = match self.diff(&context.gate.layers()) {
            Ok(diff) => diff,
            Err(error) => return Output::failed(format!("no file was changed: {error}")),
        };
        let mut done = String::new();
        for change in &self.changes {
            match change.apply(context) {
                Ok(output) => done += &format!("{}\n", output.content),
                Err(error) => return Output::failed(format!("{error}\n{done}The rest of the patch was not applied.")),
            }
        }
        let files = HashSet::<&WorkspacePath>::from_iter(
            self.changes.iter().map(Change::path).chain(self.renames.iter().map(|(from, _)| from)),
        );
        Output { diff: Some(diff), ..Output::done(done, count(files.len(), "file")) }
    }
}
