//! Judges the calls of Claude Code and the Claude Agent SDK, which run them themselves. Knows no stdout.

mod bookkeeping;
mod mapping;

use std::io;
use std::path::{Path, PathBuf};

pub use bookkeeping::matcher;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::mapping::HostTools;
use crate::common::call::{Args, Call};
use crate::common::state::{List, hex_digest};
use crate::executor::{Checked, Executor, Judging};
use crate::gate::{ConversationLayers, Layers};
use crate::policy::Verdict;
use crate::tools::Toolbox;
use crate::workspace::places;

pub const EVENT: &str = "PreToolUse";

/// What the host sends, less what is of no use here.
#[derive(Debug, Deserialize)]
pub struct Input {
    pub hook_event_name: Option<String>,
    #[serde(default)]
    session_id: String,
    pub cwd: Option<PathBuf>,
    tool_name: String,
    tool_input: Args,
}

impl Input {
    /// The file or folder that the call names, as an absolute path. `project` is where the host is unless it says.
    fn path(&self, project: &Path) -> Option<PathBuf> {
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
    fn note_written(&self, tools: &Toolbox) -> io::Result<()> {
        let written = ["content", "new_string"].iter().find_map(|name| self.tool_input.get(*name)?.as_str());
        let file = self.path(tools.workspace.root()).and_then(|path| places(&path).into_iter().next());
        let (Some(written), Some(file)) = (written, file) else { return Ok(()) };
        tools.runner.secrets().note_text(&file, written)
    }

    /// Whether the policy, or an update that has fired, has rules under the host's own name for the tool.
    fn is_named_in(&self, layers: &Layers) -> bool {
        let updates = layers.triggered.iter().map(|update| &update.policy);
        updates.chain([&layers.file]).any(|policy| policy.names(&self.tool_name))
    }
}

/// What outlasts one call, since each is a process of its own.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum SessionRecord {
    Acquired(ConversationLayers),
    Ended(String),
}

/// What to print, or nothing for no opinion. `folder` keeps the sessions' restrictions.
pub fn answer(input: &Input, tools: &Toolbox, executor: &Executor, folder: &Path) -> io::Result<Option<Value>> {
    let gate = &executor.gate;
    gate.audit_as(&input.session_id);
    // The host keeps the messages and results to itself.
    gate.layers().origins.mark_incomplete();
    let session = List::at(folder.join(format!("{}.json", &hex_digest(input.session_id.as_bytes())[..32])));
    for kept in session.read()? {
        match kept {
            SessionRecord::Acquired(acquired) => gate.change(|layers| layers.merge(acquired)),
            SessionRecord::Ended(reason) => gate.end(reason),
        }
    }
    let (before, had_ended) = (gate.layers(), gate.ended().is_some());
    if !had_ended && bookkeeping::covers(input, &tools.workspace, &before) {
        return Ok(None);
    }
    let (host_tools, call) =
        (HostTools { input, tools, layers: &before }, Call::new(&input.tool_name, input.tool_input.clone()));
    let judged = executor.judge(&host_tools, call, Judging::ForAnotherProgram);
    let (Checked { verdict, reason }, _) =
        judged.map_err(|error| io::Error::other(format!("{}: {error}", input.tool_name)))?;
    if verdict >= Verdict::Ask {
        input.note_written(tools)?;
    }
    let fired = (gate.layers().triggered.len() > before.triggered.len()).then(|| gate.layers().acquired());
    let notifications: Vec<_> = fired
        .map(SessionRecord::Acquired)
        .into_iter()
        .chain(gate.ended().filter(|_| !had_ended).map(SessionRecord::Ended))
        .collect();
    if !notifications.is_empty() {
        session.update(|kept| kept.extend(notifications))?;
    }
    let reason = format!("Progent: {reason}");
    let decision = if verdict == Verdict::Ask { "ask" } else { "deny" };
    let mut output = json!({"hookSpecificOutput":
        {"hookEventName": EVENT, "permissionDecision": decision, "permissionDecisionReason": reason}});
    if verdict == Verdict::Terminate {
        (output["continue"], output["stopReason"]) = (false.into(), reason.into());
    }
    Ok((verdict != Verdict::Allow).then_some(output))
}
