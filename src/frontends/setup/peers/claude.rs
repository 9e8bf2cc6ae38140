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
use crate::frontends::setup::added::{Origin, Reach, Subject};
use crate::tools::mcp::Servers;

/// It also holds Claude Code's own records.
const MAX_RECORD_BYTES: usize = 64 << 20;
/// Where a company keeps the settings that it enforces.
const MANAGED_SETTINGS: &str = "/etc/claude-code/managed-settings.json";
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

/// What one file switches off for those that are read after it.
#[derive(Default)]
struct SwitchedOff {
    servers: Vec<String>,
    hooks: bool,
}

/// `folders` are the workspace and, if that is another, the top of its repository.
pub fn read(folders: &[&Path]) -> Vec<Found> {
    let workspace = folders[0];
    let mut personal = Found::new(Origin::Claude, Reach::Personal, workspace);
    let mut local = Found::new(Origin::Claude, Reach::Local(workspace.to_owned()), workspace);
    let mut project = Found::new(Origin::Claude, Reach::Project(workspace.to_owned()), workspace);
    let mut off = SwitchedOff::default();

    if let Some(folder) = claude_folder() {
        let files = [folder.join("settings.json"), MANAGED_SETTINGS.into()];
        personal.attempt(|found| add_settings(found, &files, &folder, &mut off));
        leave_out_agents(&mut personal, &folder);
    }
    if let Some(file) = record_file().filter(|file| file.is_file()) {
        personal.attempt(|personal| add_record(personal, &mut local, &file, folders, &mut off));
        local.fault.clone_from(&personal.fault);
    }
    // In the home folder, `.claude` is the person's.
    for folder in folders.iter().filter(|folder| Some(folder.join(".claude")) != claude_folder()) {
        project.attempt(|found| add_project(found, folder, &mut off));
    }
    vec![personal, local, project]
}

fn add_record(
    personal: &mut Found,
    local: &mut Found,
    file: &Path,
    folders: &[&Path],
    off: &mut SwitchedOff,
) -> Result<()> {
    let text = read_text(file, MAX_RECORD_BYTES)?;
    let record: Record = serde_json::from_str(&text).with_context(|| file.display().to_string())?;
    servers::add_claudes(personal, &record.mcp_servers, &[]);
    for own in folders.iter().filter_map(|folder| record.projects.get(*folder)) {
        servers::add_claudes(local, &own.mcp_servers, &own.disabled_mcp_servers);
        let of_personal = own.disabled_mcp_servers.iter().filter(|name| record.mcp_servers.get(name).is_some());
        local.addition.switched_off.extend(of_personal.map(|name| Servers::name_from(name)));
        off.servers.extend(own.disabled_mcpjson_servers.iter().chain(&own.disabled_mcp_servers).cloned());
    }
    personal.files.push(file.to_owned());
    local.files.push(file.to_owned());
    Ok(())
}

fn add_project(found: &mut Found, folder: &Path, off: &mut SwitchedOff) -> Result<()> {
    let files = [".claude/settings.json", ".claude/settings.local.json"].map(|name| folder.join(name));
    add_settings(found, &files, folder, off)?;
    let shared = found.read_json(&folder.join(".mcp.json"))?;
    servers::add_claudes(found, shared.get("mcpServers").unwrap_or(&shared), &off.servers);
    leave_out_agents(found, &folder.join(".claude"));
    found.addition.reads_all_notes |= has_other_notes(folder);
    Ok(())
}

fn record_file() -> Option<PathBuf> {
    let is_moved = claude_folder() != in_home_folder(".claude");
    if is_moved { Some(claude_folder()?.join(".claude.json")) } else { in_home_folder(".claude.json") }
}

/// A later file's switch overrides an earlier one's. `base` is the folder that a path's single `/` stands for.
fn add_settings(found: &mut Found, files: &[PathBuf], base: &Path, off: &mut SwitchedOff) -> Result<()> {
    let mut all_hooks = Vec::new();
    for file in files {
        let settings = found.read_json(file)?;
        add_rules(found, &settings, base);
        found.leave_out_others(&settings, "", &KNOWN);
        off.servers.extend(found.texts(&settings["disabledMcpjsonServers"]));
        off.hooks = settings["disableAllHooks"].as_bool().unwrap_or(off.hooks);
        all_hooks.extend(settings.get("hooks").cloned());
    }
    if !off.hooks {
        all_hooks.iter().for_each(|given| hooks::add(found, given));
    } else if !found.files.is_empty() {
        found.leave_out("its hooks", servers::SWITCHED_OFF);
    }
    Ok(())
}

fn add_rules(found: &mut Found, settings: &Value, base: &Path) {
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
