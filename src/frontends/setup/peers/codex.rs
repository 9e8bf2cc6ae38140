//! Codex's settings.

use std::path::Path;

use anyhow::{Result, anyhow};
use serde_json::Value;

use super::found::{Found, members};
use super::{codex_rules, hooks, permissions, servers};
use crate::common::peers::codex_folder;
use crate::frontends::setup::added::{Origin, PathPattern, Reach, Subject};

/// `projects` and `notice` are Codex's own records.
const KNOWN: [&str; 6] = ["mcp_servers", "hooks", "default_permissions", "permissions", "projects", "notice"];
const WORKSPACE_KEYS: [&str; 2] = [":workspace_roots", ":project_roots"];

/// `folders` are the workspace and, if that is another, the top of its repository.
pub fn read(folders: &[&Path]) -> Vec<Found> {
    let workspace = folders[0];
    let mut personal = Found::new(Origin::Codex, Reach::Personal, workspace);
    let mut project = Found::new(Origin::Codex, Reach::Project(workspace.to_owned()), workspace);
    if let Some(folder) = codex_folder() {
        personal.attempt(|found| add_folder(found, &folder));
    }
    for folder in folders.iter().map(|folder| folder.join(".codex")).filter(|it| Some(it) != codex_folder().as_ref()) {
        project.attempt(|found| add_folder(found, &folder));
    }
    vec![personal, project]
}

fn add_folder(found: &mut Found, folder: &Path) -> Result<()> {
    let file = folder.join("config.toml");
    if let Some(text) = found.read(&file)? {
        // The parser's own message quotes the line, which may hold a token.
        let config: Value = toml::from_str(&text).map_err(|error: toml::de::Error| {
            let line = text[..error.span().unwrap_or_default().start].matches('\n').count() + 1;
            anyhow!("{}, line {line}: {}", file.display(), error.message())
        })?;
        servers::add_codexs(found, &config["mcp_servers"]);
        hooks::add(found, &config["hooks"]);
        for (name, profile) in members(&config["permissions"]) {
            match config["default_permissions"] == name {
                true => add_profile(found, name, profile),
                false => found.leave_out(format!("permissions.{name}"), "it is not the default profile"),
            }
        }
        found.leave_out_others(&config, "", &KNOWN);
    }
    let hook_file = found.read_json(&folder.join("hooks.json"))?;
    hooks::add(found, &hook_file["hooks"]);

    let mut rule_files =
        Vec::from_iter(folder.join("rules").read_dir().into_iter().flatten().flatten().map(|it| it.path()));
    rule_files.sort();
    for file in rule_files.iter().filter(|file| file.extension().is_some_and(|extension| extension == "rules")) {
        found.read(file)?.iter().for_each(|text| codex_rules::add(found, text));
    }
    for inside in ["prompts", "agents"].map(|name| folder.join(name)).iter().filter(|inside| inside.is_dir()) {
        found.leave_out(found.name_of(inside), "Progent reads skills, and has one kind of sub-agent");
    }
    Ok(())
}

fn add_profile(found: &mut Found, name: &str, profile: &Value) {
    for (path, access) in members(&profile["filesystem"]) {
        let base = match path {
            _ if WORKSPACE_KEYS.contains(&path) => Some(PathPattern { base: None, glob: String::new() }),
            _ if path.starts_with('/') => Some(PathPattern { base: Some("/".into()), glob: path.to_owned() }),
            _ if path.starts_with('~') => Some(permissions::path_pattern(Some(path), Path::new("/"))),
            _ => None,
        };
        let whole = access.is_string().then_some((".", access));
        for (below, access) in members(access).chain(whole) {
            let pattern = base.clone().map(|base| PathPattern { glob: format!("{}/{below}", base.glob), ..base });
            let written = format!("{path}/{below} = {access}").replace("/. =", " =");
            match (access.as_str(), pattern) {
                (Some("deny" | "none"), Some(pattern)) => {
                    found.limit(false, Subject::Read(pattern.clone()), &written);
                    found.limit(false, Subject::Write(pattern), &written);
                }
                // The whole of a folder may be given as readable, with parts of it writable.
                (Some("read"), Some(pattern)) if pattern.base.is_none() && below != "." => {
                    found.limit(false, Subject::Write(pattern), &written);
                }
                _ => found
                    .leave_out(written, "Progent's sandbox decides what lies open; see sandbox.read_only and /plan"),
            }
        }
    }
    for (host, access) in members(&profile["network"]["domains"]) {
        // Codex writes `**.` for a name together with all below it.
        for host in [Some(host), host.strip_prefix("**.")].into_iter().flatten() {
            match access == "allow" {
                true => permissions::allow_host(found, host, host),
                false => {
                    found.limit(false, Subject::Host(permissions::host_pattern(host)), &format!("{host} = {access}"))
                }
            }
        }
    }
    found.leave_out_others(&profile["network"], &format!("permissions.{name}.network."), &["domains"]);
    found.leave_out_others(profile, &format!("permissions.{name}."), &["filesystem", "network", "description"]);
}
