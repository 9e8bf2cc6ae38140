//! Claude Code's settings.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use super::found::Found;
use super::{hooks, permissions, servers};
use crate::common::peers::{claude_folder, in_home_folder};
use crate::common::state::read_text;
use crate::frontends::cli::added::{Origin, Reach, Subject};

/// It also holds Claude Code's own records.
const MAX_RECORD_BYTES: usize = 64 << 20;
const KNOWN: [&str; 8] = [
    "$schema",
    "permissions",
    "hooks",
    "disableAllHooks",
    "sandbox",
    "disabledMcpjsonServers",
    "enabledMcpjsonServers",
    "enableAllProjectMcpServers",
];

/// The part of `.claude.json` that holds settings, at its top and for each project.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Record {
    mcp_servers: Value,
    disabled_mcp_servers: Vec<String>,
    disabled_mcpjson_servers: Vec<String>,
    projects: HashMap<PathBuf, Record>,
}

/// `folders` are the workspace and, if that is another, the top of its repository.
pub fn read(folders: &[&Path]) -> Result<Vec<Found>> {
    let workspace = folders[0];
    let mut personal = Found::new(Origin::Claude, Reach::Personal, workspace);
    let mut local = Found::new(Origin::Claude, Reach::Local(workspace.to_owned()), workspace);
    let mut project = Found::new(Origin::Claude, Reach::Project(workspace.to_owned()), workspace);
    let mut switched_off = Vec::new();

    if let Some(folder) = claude_folder() {
        switched_off.extend(add_settings(&mut personal, &folder.join("settings.json"), &folder)?);
        leave_out_agents(&mut personal, &folder);
    }
    if let Some(file) = record_file().filter(|file| file.is_file()) {
        let text = read_text(&file, MAX_RECORD_BYTES)?;
        let record: Record = serde_json::from_str(&text).with_context(|| file.display().to_string())?;
        servers::add_claudes(&mut personal, &record.mcp_servers, &[]);
        for own in folders.iter().filter_map(|folder| record.projects.get(*folder)) {
            servers::add_claudes(&mut local, &own.mcp_servers, &own.disabled_mcp_servers);
            switched_off.extend(own.disabled_mcpjson_servers.iter().chain(&own.disabled_mcp_servers).cloned());
        }
        personal.files.push(file.clone());
        local.files.push(file);
    }
    // In the home folder, `.claude` is the person's.
    for folder in folders.iter().filter(|folder| Some(folder.join(".claude")) != claude_folder()) {
        for name in [".claude/settings.json", ".claude/settings.local.json"] {
            switched_off.extend(add_settings(&mut project, &folder.join(name), folder)?);
        }
        let shared = project.read_json(&folder.join(".mcp.json"))?;
        servers::add_claudes(&mut project, shared.get("mcpServers").unwrap_or(&shared), &switched_off);
        leave_out_agents(&mut project, &folder.join(".claude"));
        project.addition.reads_all_notes |= has_other_notes(folder);
    }
    Ok(vec![personal, local, project])
}

fn record_file() -> Option<PathBuf> {
    let is_moved = claude_folder() != in_home_folder(".claude");
    if is_moved { Some(claude_folder()?.join(".claude.json")) } else { in_home_folder(".claude.json") }
}

/// Gives the servers that the file switches off. `base` is the folder that a path's single `/` stands for.
fn add_settings(found: &mut Found, file: &Path, base: &Path) -> Result<Vec<String>> {
    let settings = found.read_json(file)?;
    let lists = &settings["permissions"];
    for (list, asks) in [("deny", false), ("ask", true)] {
        found.texts(&lists[list]).iter().for_each(|rule| permissions::add_limit(found, rule, asks, base));
    }
    found.texts(&lists["allow"]).iter().for_each(|rule| permissions::add_allow(found, rule));
    if !lists.is_object() && !lists.is_null() {
        found.leave_out("permissions", "an object was expected");
    }
    found.leave_out_others(lists, "permissions.", &["allow", "ask", "deny"]);
    add_sandbox(found, &settings["sandbox"], base);
    if settings["disableAllHooks"] != true {
        hooks::add(found, &settings["hooks"]);
    }
    found.leave_out_others(&settings, "", &KNOWN);
    Ok(found.texts(&settings["disabledMcpjsonServers"]))
}

fn add_sandbox(found: &mut Found, sandbox: &Value, base: &Path) {
    // Unlike in a permission rule, a single `/` is the root here.
    let path = |written: &str| {
        let rooted = if written.starts_with('~') { written.to_owned() } else { format!("/{written}") };
        permissions::path_pattern(Some(&rooted), base)
    };
    for written in found.texts(&sandbox["filesystem"]["denyRead"]) {
        found.limit(false, Subject::Read(path(&written)), &format!("denyRead {written}"));
    }
    for written in found.texts(&sandbox["filesystem"]["denyWrite"]) {
        found.limit(false, Subject::Write(path(&written)), &format!("denyWrite {written}"));
    }
    for host in found.texts(&sandbox["network"]["deniedDomains"]) {
        found.limit(false, Subject::Host(permissions::host_pattern(&host)), &format!("deniedDomains {host}"));
    }
    found
        .texts(&sandbox["network"]["allowedDomains"])
        .iter()
        .for_each(|host| permissions::allow_host(found, host, host));
    if sandbox["allowUnsandboxedCommands"] == false {
        found.limit(false, Subject::Tool("run_outside".to_owned()), "allowUnsandboxedCommands");
    }
    found.leave_out_others(&sandbox["filesystem"], "sandbox.filesystem.", &["denyRead", "denyWrite"]);
    found.leave_out_others(&sandbox["network"], "sandbox.network.", &["allowedDomains", "deniedDomains"]);
    found.leave_out_others(sandbox, "sandbox.", &["enabled", "filesystem", "network", "allowUnsandboxedCommands"]);
}

fn leave_out_agents(found: &mut Found, folder: &Path) {
    for inside in ["agents", "output-styles"].map(|name| folder.join(name)) {
        if inside.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            found.leave_out(found.name_of(&inside), "Progent has one kind of sub-agent, and one style");
        }
    }
}

/// Whether the folder has an `AGENTS.md`, and a `CLAUDE.md` that does more than repeat it or point to it.
fn has_other_notes(folder: &Path) -> bool {
    let text_of =
        |name: &str| Some(folder.join(name)).filter(|file| file.is_file()).and_then(|it| read_text(&it, 1 << 20).ok());
    let Some(ours) = text_of("AGENTS.override.md").or_else(|| text_of("AGENTS.md")) else { return false };
    let mut theirs = ["CLAUDE.md", ".claude/CLAUDE.md"].into_iter().filter_map(text_of);
    theirs.any(|text| ![ours.trim(), "@AGENTS.md", ""].contains(&text.trim()))
}
