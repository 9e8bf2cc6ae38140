//! `list_directory`: the names in one folder, without those that the policy keeps from being read.

use std::path::Path;

use serde_json::json;

use crate::common::call::{Call, Effect, ToolDefinition, ToolError};
use crate::common::text::{count, one_line};
use crate::gate::{Intent, Prepared};
use crate::host::Output;
use crate::tools::access::{listed, with_path};
use crate::tools::action::{Action, Run, blocking};
use crate::tools::files::Page;
use crate::tools::near_names::NearNames;
use crate::tools::tool::{Tool, Toolbox};
use crate::workspace::{Links, Workspace, WorkspacePath};

const MAX_NAMES: usize = 1000;

pub struct ListDirectory;

impl Tool for ListDirectory {
    fn definition(&self) -> ToolDefinition {
        let description = "List the names in one folder. Those of folders end in /.";
        let arguments =
            json!({"path": {"type": "string", "default": ".", "description": "Folder relative to the workspace"}});
        ToolDefinition::closed("list_directory", description, &[], arguments).effect(Effect::Reads)
    }

    fn prepare(&self, call: Call, tools: &Toolbox) -> Result<Prepared<Action>, ToolError> {
        let workspace = tools.workspace.clone();
        with_path(&tools.runner, call, "path", |call, path| {
            Ok(Prepared::new(Intent::plain(call), blocking(move |run| list(&workspace, &path, &run))))
        })
    }
}

fn list(workspace: &Workspace, folder: &WorkspacePath, run: &Run) -> Result<Output, ToolError> {
    let links = Links::new(workspace);
    let layers = run.context.gate.layers();
    let shown = |entry: &WorkspacePath| {
        let real = workspace.locate(Path::new(entry.as_str())).ok()?;
        Some(one_line(entry.name()) + listed(workspace, &links, &layers, &real)?)
    };
    let entries =
        workspace.entries(folder).map_err(|error| NearNames::new(workspace, &layers).explain(folder, error))?;
    let mut page = Page::of(MAX_NAMES);
    let mut withheld = 0;
    let mut notes = Vec::new();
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
