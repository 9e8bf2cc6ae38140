//! `write_file`: gives a file exactly the content of the call, unless that would lose what the model has not seen.

use std::ops::Range;

use serde_json::json;

use super::read_file::{is_binary, is_cut};
use crate::common::call::{Call, ToolDefinition, ToolError};
use crate::common::secret_values::KEY_REMOVED;
use crate::common::text::{clip, without_bom};
use crate::gate::{Intent, Prepared};
use crate::tools::access::{with_file_checks, with_path};
use crate::tools::action::Action;
use crate::tools::elision;
use crate::tools::files::{Change, Rewrite};
use crate::tools::tool::{Tool, Toolbox};
use crate::workspace::{Basis, FileError, Links, Loss, WorkspacePath};

pub struct WriteFile;

impl Tool for WriteFile {
    fn definition(&self) -> ToolDefinition {
        let description = "Create a file, with any missing folders, or replace one that you have read in full. \
                           To change a part of a file, use edit_file.";
        let arguments = json!({
            "file_path": {"type": "string", "description": "Path relative to the workspace"},
            "content": {"type": "string", "description": "The whole text of the file"},
        });
        ToolDefinition::closed("write_file", description, &["file_path", "content"], arguments)
            .granted_by("file_path")
            .incidental(&["content"])
    }

    fn prepare(&self, call: Call, tools: &Toolbox) -> Result<Prepared<Action>, ToolError> {
        let names_folder = call.string("file_path")?.ends_with('/');
        with_path(&tools.runner, call, "file_path", |call, path| {
            let content = call.string("content")?;
            let target = Links::new(&tools.workspace).target(path.clone());
            // The whole call is checked: with `content` left out, every condition on it would hold.
            let intent = with_file_checks(&target, &call, true, Intent::indirect(call.clone()));
            let replace = replacing(tools, &path, content);
            let change = Change::new(tools, target, Basis::Known, move |old| {
                if names_folder {
                    let why = "`file_path` ends in `/`; name a file, and its folders are made with it";
                    return Err(ToolError::Invalid(why.into()).into());
                }
                replace(old)
            });
            Ok(change.prepared(intent))
        })
    }
}

/// Gives the file at `path` this whole `content`, unless that loses something.
pub(super) fn replacing(tools: &Toolbox, path: &WorkspacePath, content: String) -> impl Rewrite + use<> {
    let workspace = tools.workspace.clone();
    let path = path.clone();
    move |old: Option<&[u8]>| match old.and_then(|old| loss(old, &workspace.unseen_lines(&path), &content)) {
        Some(loss) => Err(FileError::Unseen(loss).into()),
        None => Ok(content.clone().into_bytes()),
    }
}

/// What `old` holds that the model cannot have carried over into `new`, because it was never shown.
fn loss(old: &[u8], unseen: &[Range<usize>], new: &str) -> Option<Loss> {
    if is_binary(old) && !unseen.is_empty() {
        return Some(Loss::Binary);
    }
    let Ok(old) = std::str::from_utf8(old) else { return Some(Loss::NotUtf8) };
    if new.matches(KEY_REMOVED).count() > old.matches(KEY_REMOVED).count() {
        return Some(Loss::Key);
    }
    if let Some(line) = elision::placeholder(old, new) {
        return Some(Loss::Placeholder(clip(line, 100)));
    }
    let first = unseen.first()?;
    // A cut line is named first, since reading the other lines would not help.
    let is_unseen = |index| unseen.iter().any(|range| range.contains(&index));
    Some(match without_bom(old).lines().enumerate().find(|(index, line)| is_cut(line) && is_unseen(*index)) {
        Some((index, _)) => Loss::CutLine(index + 1),
        None => Loss::Lines { first: first.start + 1, count: unseen.iter().map(Range::len).sum() },
    })
}
