//! What the host does only to keep its own books, and which therefore needs no rule: some tools, and its plan files.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Input;
use crate::gate::Layers;
use crate::workspace::{PathError, Workspace, places};

/// These touch no file of the project, run no command and send nothing beyond the session.
const TOOLS: [&str; 21] = [
    "AskUserQuestion",
    "BashOutput",
    "CronDelete",
    "CronList",
    "EndConversation",
    "EnterPlanMode",
    "ExitPlanMode",
    "KillShell",
    "ReportFindings",
    "ScheduleWakeup",
    "StructuredOutput",
    "SubagentHandback",
    "TaskCreate",
    "TaskGet",
    "TaskList",
    "TaskOutput",
    "TaskStop",
    "TaskUpdate",
    "TodoWrite",
    "ToolSearch",
    "WaitForMcpServers",
];

/// What these go on to do passes the gate call by call: in this hook, or in our own MCP server.
const JUDGED_LATER: [&str; 4] = ["Agent", "Task", "Skill", "mcp__progent__.*"];

/// The pattern of the tools for which the host should start the hook.
pub fn matcher() -> String {
    format!("^(?!({}|{})$).*", TOOLS.join("|"), JUDGED_LATER.join("|"))
}

/// Settings with a wider matcher send bookkeeping tools here too. A policy that names one of them still decides it.
pub fn covers(input: &Input, workspace: &Workspace, layers: &Layers) -> bool {
    match input.tool_name.as_str() {
        "Read" | "Write" | "Edit" | "MultiEdit" => is_plan_file(input, workspace).unwrap_or(false),
        tool => TOOLS.contains(&tool) && !input.is_named_in(layers),
    }
}

/// Whether the call is about a Markdown file directly in the host's folder of plans. Inside the workspace the policy
/// decides, as for any other file.
fn is_plan_file(input: &Input, workspace: &Workspace) -> Option<bool> {
    let home = std::env::home_dir();
    let config = std::env::var_os("CLAUDE_CONFIG_DIR").filter(|path| !path.is_empty()).map(PathBuf::from);
    let plans = std::path::absolute(config.or_else(|| Some(home.as_ref()?.join(".claude")))?.join("plans")).ok()?;
    let given = Path::new(input.tool_input.get("file_path")?.as_str()?);
    let path = match given.strip_prefix("~") {
        Ok(below) => home?.join(below),
        Err(_) => input.cwd.as_deref().unwrap_or(workspace.root()).join(given),
    };
    // The real path counts, so that neither `..` nor a link among the plans leads to some other file.
    let Err(PathError::Outside(real)) = workspace.resolve(&path) else { return None };
    let has_other_names = real.metadata().is_ok_and(|meta| meta.nlink() > 1);
    Some(real.parent()? == places(&plans).first()? && real.extension()? == "md" && !has_other_names)
}
