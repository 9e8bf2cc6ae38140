//! What the host does only to keep its own books, and which therefore needs no rule: some tools, its plan files
//! and its stored results.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::input::Input;
use crate::common::peers::claude_folder;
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
        "Read" | "Grep" if is_stored_result(input, workspace) == Some(true) => true,
        "Read" | "Write" | "Edit" | "MultiEdit" => is_plan_file(input, workspace).unwrap_or(false),
        tool => TOOLS.contains(&tool) && !input.is_named_in(layers),
    }
}

/// The real path of a folder that the host keeps beside its settings.
fn hosts_folder(name: &str) -> Option<PathBuf> {
    places(&claude_folder()?.join(name)).into_iter().next()
}

/// The real path of the call's file, so that neither `..` nor a link leads to some other. Inside the workspace the policy
/// decides, as for any other file.
fn file_outside(input: &Input, workspace: &Workspace) -> Option<PathBuf> {
    let Err(PathError::Outside(real)) = workspace.resolve(&input.path(workspace.root())?) else { return None };
    let has_other_names = real.metadata().is_ok_and(|meta| meta.nlink() > 1);
    (!has_other_names).then_some(real)
}

/// Whether the call is about a Markdown file directly in the host's folder of plans.
fn is_plan_file(input: &Input, workspace: &Workspace) -> Option<bool> {
    let file = file_outside(input, workspace)?;
    Some(file.parent()? == hosts_folder("plans")? && file.extension()? == "md")
}

/// Whether the call is about a long result of this session, which the host keeps in `projects/PROJECT/SESSION/tool-results`.
fn is_stored_result(input: &Input, workspace: &Workspace) -> Option<bool> {
    let file = file_outside(input, workspace)?;
    let folder = file.parent()?.strip_prefix(hosts_folder("projects")?).ok()?;
    Some(folder.iter().skip(1).eq([&*input.session_id, "tool-results"].map(OsStr::new)))
}
