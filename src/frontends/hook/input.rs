//! The event that the other agent sends.

use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::common::call::Args;
use crate::gate::Layers;
use crate::tools::Toolbox;
use crate::workspace::places;

pub const EVENT: &str = "PreToolUse";

/// What the host sends, less what is of no use here.
#[derive(Debug, Deserialize)]
pub struct Input {
    pub hook_event_name: Option<String>,
    #[serde(default)]
    pub(super) session_id: String,
    pub cwd: Option<PathBuf>,
    pub(super) tool_name: String,
    pub(super) tool_input: Args,
}

impl Input {
    /// The file or folder that the call names, as an absolute path. `project` is where the host is unless it says.
    pub(super) fn path(&self, project: &Path) -> Option<PathBuf> {
        let given =
            ["file_path", "notebook_path", "path"].iter().find_map(|name| self.tool_input.get(*name)?.as_str())?;
        match Path::new(given).strip_prefix("~") {
            Ok(below) => Some(std::env::home_dir()?.join(below)),
            Err(_) => std::path::absolute(self.cwd.as_deref().unwrap_or(project).join(given)).ok(),
        }
    }

    /// The host's worktree of `project` that the call works in, if any. Rules are about a path from its top.
    pub fn worktree_in(&self, project: &Path) -> Option<PathBuf> {
        let worktrees = project.canonicalize().ok()?.join(".claude/worktrees");
        let real = places(&self.path(project).or_else(|| self.cwd.clone())?).into_iter().next()?;
        let worktree = worktrees.join(real.strip_prefix(&worktrees).ok()?.iter().next()?);
        worktree.is_dir().then_some(worktree)
    }

    /// Notes the credentials that the host's model is about to write, so that it can read its own file again.
    pub(super) fn note_written(&self, tools: &Toolbox) -> io::Result<()> {
        let written = ["content", "new_string"].iter().find_map(|name| self.tool_input.get(*name)?.as_str());
        let file = self.path(tools.workspace.root()).and_then(|path| places(&path).into_iter().next());
        let (Some(written), Some(file)) = (written, file) else { return Ok(()) };
        tools.runner.secrets().note_text(&file, written)
    }

    /// Whether the policy, or an update that has fired, has rules under the host's own name for the tool.
    pub(super) fn is_named_in(&self, layers: &Layers) -> bool {
        let updates = layers.triggered.iter().map(|update| &update.policy);
        updates.chain([&layers.file]).any(|policy| policy.names(&self.tool_name))
    }
}
