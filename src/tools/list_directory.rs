//! `list_directory`: the names in one folder, without those that the policy keeps from being read.

use std::path::Path;
use std::sync::Arc;

use serde_json::json;

use super::files::{Page, on_file, one_line, reading, with_path};
use super::near_names::NearNames;
use super::{Action, Run, Tool, blocking};
use crate::common::call::{Call, ToolDefinition};
use crate::common::host::Output;
use crate::common::text::count;
use crate::gate::{Intent, Layers, Prepared, Scope};
use crate::policy::Verdict;
use crate::workspace::{Kind, Links, Workspace, WorkspacePath};

const MAX_NAMES: usize = 1000;

pub struct ListDirectory {
    workspace: Arc<Workspace>,
    definition: ToolDefinition,
}

impl ListDirectory {
    pub fn new(workspace: Arc<Workspace>) -> Self {
        let description = "List the names in one folder. Those of folders end in /.";
        let arguments =
            json!({"path": {"type": "string", "default": ".", "description": "Folder relative to the workspace"}});
        Self { workspace, definition: ToolDefinition::closed("list_directory", description, &[], arguments) }
    }
}

impl Tool for ListDirectory {
    fn definition(&self) -> &ToolDefinition {
        &self.definition
    }

    fn only_reads(&self) -> bool {
        true
    }

    fn prepare(&self, call: Call) -> Result<Prepared<Action>, String> {
        let workspace = self.workspace.clone();
        with_path(&self.workspace, call, "path", |call, path| {
            Ok(Prepared::new(Intent::plain(call), blocking(move |run| list(&workspace, &path, &run))))
        })
    }
}

/// What a listing puts after the name of an entry that leads to `real`, or nothing if the policy hides the entry.
pub(super) fn listed(
    workspace: &Workspace,
    links: &Links,
    layers: &Layers,
    real: &WorkspacePath,
) -> Option<&'static str> {
    if matches!(workspace.kind(real), Ok(Kind::Folder)) {
        // A policy that allows only `src/…` has no rule for `src`, so it takes a deny rule to hide a folder.
        let read = on_file("read_file", real);
        let found = layers.judge(&Intent::indirect(read.clone()).check(read, Scope::PathDenials)).findings;
        found.iter().all(|finding| finding.verdict >= Verdict::Ask).then_some("/")
    } else {
        (layers.judge(&reading(&links.target(real.clone()))).verdict() >= Verdict::Ask).then_some("")
    }
}

fn list(workspace: &Workspace, folder: &WorkspacePath, run: &Run) -> Result<Output, String> {
    let (links, layers) = (Links::new(workspace), run.context.gate.layers());
    let shown = |entry: &WorkspacePath| {
        let real = workspace.resolve(Path::new(entry.as_str())).ok()?;
        Some(one_line(entry.name()) + listed(workspace, &links, &layers, &real)?)
    };
    let entries =
        workspace.entries(folder).map_err(|error| NearNames::new(workspace, &layers).explain(folder, error))?;
    let (mut page, mut withheld, mut notes) = (Page::of(MAX_NAMES), 0, Vec::new());
    for (index, (entry, _)) in entries.iter().enumerate() {
        let name = shown(entry);
        if run.context.cancel.is_cancelled() || name.as_ref().is_some_and(|name| page.push(name).is_break()) {
            notes.push(format!("{} more not listed; use find_files to pick some", entries.len() - index));
            break;
        }
        withheld += usize::from(name.is_none());
    }
    if withheld > 0 {
        notes.push(format!("{} withheld by policy", count(withheld, "name")));
    }
    let summary = count(page.lines, "name");
    Ok(Output::done(page.finish("(nothing to list)", notes), summary))
}
