//! `find_files`: the paths that match a glob, among the files that could be read unasked.

use std::sync::Arc;

use serde_json::json;

use super::files::{Page, one_line, text, walk_readable, with_path};
use super::{Action, Tool, blocking};
use crate::common::call::{Call, ToolDefinition};
use crate::common::host::Output;
use crate::common::text::count;
use crate::gate::{Intent, Prepared};
use crate::workspace::Workspace;

const MAX_PATHS: usize = 1000;

pub struct FindFiles {
    workspace: Arc<Workspace>,
    definition: ToolDefinition,
}

impl FindFiles {
    pub fn new(workspace: Arc<Workspace>) -> Self {
        let description = "Find files by name. Skips what .gitignore names.";
        let arguments = json!({
            "glob": {"type": "string", "description": "Such as *.py (at any depth) or src/**/*.{ts,tsx}"},
            "path": {"type": "string", "default": ".", "description": "Folder to look in"},
        });
        Self { workspace, definition: ToolDefinition::closed("find_files", description, &["glob"], arguments) }
    }
}

impl Tool for FindFiles {
    fn definition(&self) -> &ToolDefinition {
        &self.definition
    }

    fn only_reads(&self) -> bool {
        true
    }

    fn prepare(&self, call: Call) -> Result<Prepared<Action>, String> {
        let workspace = self.workspace.clone();
        with_path(&self.workspace, call, "path", |call, start| {
            let glob = text(&call, "glob")?;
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
