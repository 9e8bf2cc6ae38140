//! The editor's MCP servers, which join those of the config and are treated like them.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::common::text::{clip, one_line};
use crate::frontends::setup::settings::Settings;
use crate::host::{Event, Host};
use crate::tools::mcp::{ServerSettings, Servers};

#[derive(Deserialize)]
pub struct McpServer {
    name: String,
    #[serde(rename = "type")]
    transport: Option<String>,
    command: Option<String>,
    args: Option<Vec<String>>,
    env: Option<Vec<Pair>>,
    url: Option<String>,
    headers: Option<Vec<Pair>>,
}

#[derive(Deserialize)]
struct Pair {
    name: String,
    value: String,
}

/// A server that cannot be used is left out with a warning, since the person may never have meant it for Progent.
pub fn add(servers: Vec<McpServer>, settings: &mut Settings, host: &dyn Host) {
    for server in servers {
        let label = one_line(&clip(&server.name, 80));
        if let Err(cause) = add_one(server, settings) {
            host.event(Event::Warning { text: format!("the editor's MCP server {label} is left out: {cause:#}") });
        }
    }
}

fn add_one(given: McpServer, settings: &mut Settings) -> Result<()> {
    let transport = given.transport.as_deref().unwrap_or("stdio");
    ensure!(["stdio", "http"].contains(&transport), "only the stdio and streamable HTTP transports are supported");
    let name = Servers::name_from(&given.name);
    // Otherwise it would take over the rules that were written for the other.
    ensure!(!settings.config.mcp.servers.contains_key(&name), "there is a server named {name} already");
    let pairs = |pairs: Option<Vec<Pair>>| pairs.into_iter().flatten().map(|pair| (pair.name, pair.value));
    let server = match transport {
        "http" => ServerSettings { url: given.url, headers: pairs(given.headers).collect(), ..Default::default() },
        _ => ServerSettings {
            env: pairs(given.env).collect(),
            // Not the workspace, where a launcher could run what the model has written. The config's folder may not exist.
            cwd: settings
                .config_path
                .ancestors()
                .skip(1)
                .take(1)
                .chain([Path::new("/")])
                .find(|it| it.is_dir())
                .map(Into::into),
            ..Default::default()
        }
        .starting(given.command.context("it has no command")?, given.args.unwrap_or_default()),
    };
    settings.server_address(&name, &server)?;
    let rules_go = match settings.policy_path() {
        Some(file) => file.display().to_string(),
        None => format!(
            "{} (`progent init` writes the default policy)",
            settings.config_path.with_file_name("policies.json").display()
        ),
    };
    settings.config.mcp.servers.insert(name, ServerSettings { rules_go: Some(rules_go), ..server });
    Ok(())
}
