//! `find_files`: the paths that match a glob, among the files that could be read unasked.

use serde_json::json;

use crate::common::call::{Call, Effect, ToolDefinition, ToolError};
use crate::common::text::{count, one_line};
use crate::gate::{Intent, Prepared};
use crate::host::Output;
use crate::tools::access::with_path;
use crate::tools::action::{Action, blocking};
use crate::tools::files::{Page, walk_readable};
use crate::tools::tool::{Tool, Toolbox};

const MAX_PATHS: usize = 1000;

pub struct FindFiles;

impl Tool for FindFiles {
    fn definition(&self) -> ToolDefinition {
        let description = "Find files by name. Skips what .gitignore names.";
        let arguments = json!({
            "glob": {"type": "string", "description": "Such as *.py (at any depth) or src/**/*.{ts,tsx}"},
            "path": {"type": "string", "default": ".", "description": "Folder to look in"},
        });
        ToolDefinition::closed("find_files", description, &["glob"], arguments).effect(Effect::Reads)
    }

    fn prepare(&self, call: Call, tools: &Toolbox) -> Result<Prepared<Action>, ToolError> {
        let workspace = tools.workspace.clone();
        with_path(&tools.runner, call, "path", |call, start| {
            let glob = call.string("glob")?;
            let action = blocking(move |run| {
                let mut page = Page::of(MAX_PATHS);
                let notes = walk_readable(&workspace, &start, Some(&glob), &run, |file, _| {
                    page.push(&one_line(file.path.as_str()))
                })?;
                let summary = count(page.lines, "file");
                Ok(Output::done(page.finish("No files found.", notes), summary))
            });
            Ok(Prepared::new(Intent::plain(call), action))
        })
    }
}
