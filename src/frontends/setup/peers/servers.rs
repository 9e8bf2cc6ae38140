//! MCP servers, as Claude Code and as Codex write them.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::found::{Found, members};
use crate::frontends::setup::added::{AddedServer, Reach, Subject, WORKSPACE, literal};
use crate::tools::mcp::{ServerSettings, Servers, tool_name};

const CLAUDES: [&str; 7] = ["type", "command", "args", "env", "url", "headers", "oauth"];
const CODEXS: [&str; 15] = [
    "command",
    "args",
    "env",
    "env_vars",
    "cwd",
    "url",
    "bearer_token_env_var",
    "http_headers",
    "env_http_headers",
    "oauth",
    "enabled",
    "enabled_tools",
    "disabled_tools",
    "tools",
    "default_tools_approval_mode",
];
pub const SWITCHED_OFF: &str = "it is switched off";

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

fn texts_by_name(value: &Value) -> BTreeMap<String, String> {
    members(value).map(|(name, value)| (name.to_owned(), text(value).unwrap_or_else(|| value.to_string()))).collect()
}

fn port(value: &Value) -> Option<u16> {
    value.as_u64()?.try_into().ok()
}

pub fn add_claudes(found: &mut Found, servers: &Value, switched_off: &[String]) {
    for (label, given) in members(servers) {
        if switched_off.iter().any(|name| name == label) {
            found.leave_out(format!("the server {label}"), SWITCHED_OFF);
            continue;
        } else if !["stdio", "http", "streamable-http"].contains(&given["type"].as_str().unwrap_or("stdio")) {
            found.leave_out(format!("the server {label}"), "Progent speaks only stdio and streamable HTTP");
            continue;
        }
        found.leave_out_others(given, &format!("{label}."), &CLAUDES);
        let mut server = ServerSettings {
            env: texts_by_name(&given["env"]),
            url: text(&given["url"]),
            headers: texts_by_name(&given["headers"]),
            client_id: text(&given["oauth"]["clientId"]),
            callback_port: port(&given["oauth"]["callbackPort"]),
            ..ServerSettings::default()
        };
        if let Some(command) = text(&given["command"]) {
            server = server.starting(command, found.texts(&given["args"]));
        }
        add(found, label, server, None);
    }
}

pub fn add_codexs(found: &mut Found, servers: &Value) {
    for (label, given) in members(servers) {
        if given["enabled"] == false {
            found.leave_out(format!("the server {label}"), SWITCHED_OFF);
            continue;
        }
        found.leave_out_others(given, &format!("mcp_servers.{label}."), &CODEXS);
        // Codex expands no variables.
        let literals = |value: &Value| texts_by_name(value).into_iter().map(|(name, value)| (name, literal(&value)));
        let from_variables = texts_by_name(&given["env_http_headers"]).into_iter();
        let from_variables = from_variables.map(|(name, variable)| (name, format!("${{{variable}:-}}")));
        let mut server = ServerSettings {
            env: literals(&given["env"]).collect(),
            pass_env: found.texts(&given["env_vars"]),
            cwd: text(&given["cwd"]).map(|folder| match Path::new(&folder).is_absolute() {
                true => literal(&folder).into(),
                false => format!("${{{WORKSPACE}}}/{}", literal(&folder)).into(),
            }),
            url: text(&given["url"]).as_deref().map(literal),
            token_env: text(&given["bearer_token_env_var"]),
            headers: literals(&given["http_headers"]).chain(from_variables).collect(),
            client_id: text(&given["oauth"]["client_id"]),
            callback_port: port(&given["oauth"]["callback_port"]),
            ..ServerSettings::default()
        };
        if let Some(command) = given["command"].as_str() {
            server =
                server.starting(literal(command), found.texts(&given["args"]).iter().map(|it| literal(it)).collect());
        }
        add_codexs_rules(found, label, given);
        let only_tools = given.get("enabled_tools").map(|tools| found.texts(tools));
        add(found, label, server, only_tools);
    }
}

fn add_codexs_rules(found: &mut Found, label: &str, given: &Value) {
    let name = Servers::name_from(label);
    for tool in found.texts(&given["disabled_tools"]) {
        found.limit(false, Subject::Tool(tool_name(&name, &tool)), &format!("{label}.disabled_tools {tool}"));
    }
    let of_each = members(&given["tools"]).map(|(tool, settings)| (tool_name(&name, tool), &settings["approval_mode"]));
    for (tools, mode) in of_each.chain([(format!("mcp__{name}__*"), &given["default_tools_approval_mode"])]) {
        match mode.as_str() {
            Some("prompt") => found.limit(true, Subject::Tool(tools.clone()), &format!("the approval mode of {tools}")),
            Some("approve") => found.addition.allowed_tools.push(tools),
            _ => {}
        }
    }
}

fn add(found: &mut Found, label: &str, mut server: ServerSettings, only_tools: Option<Vec<String>>) {
    let name = Servers::name_from(label);
    if name.is_empty() || found.addition.servers.contains_key(&name) {
        return found.leave_out(format!("the server {label}"), "its name is taken, or has no letter or digit");
    } else if server.command.is_some() == server.url.is_some() {
        return found.leave_out(format!("the server {label}"), "it needs either a command or an address");
    }
    // Those agents start a server in the project. Ours does so only where that may matter, since it then needs a question.
    let is_relative = |word: &String| word == "." || word.starts_with("./") || word.starts_with("../");
    let has_relative_program = server.command.iter().any(|it| it.contains('/') && !it.starts_with(['/', '$']));
    // Only the settings decide this. What lies in the workspace must not draw the person's server into it.
    let needs_workspace =
        found.addition.reach != Reach::Personal || has_relative_program || server.args.iter().any(is_relative);
    if server.command.is_some() && server.cwd.is_none() && needs_workspace {
        server.cwd = Some(format!("${{{WORKSPACE}}}").into());
    }
    found.addition.servers.insert(name, AddedServer { settings: Some(server), only_tools, ..AddedServer::default() });
}
