//! The editor's MCP servers, which join those of the config and are treated like them.

use std::path::{Path, PathBuf};

use agent_client_protocol_schema::v1::{McpServerHttp, McpServerStdio};
use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::error::Error;
use super::incoming::{fill_in, optional_string, parse, replace, string};
use crate::common::text::{clip, one_line};
use crate::frontends::setup::settings::Settings;
use crate::host::{Event, Host};
use crate::tools::mcp::{ServerSettings, Servers};

/// A server that the editor has named, which may be of no use.
pub struct EditorServer {
    name: String,
    transport: Transport,
}

enum Transport {
    Stdio(McpServerStdio),
    Http(McpServerHttp),
    StdioWithoutCommand,
    HttpWithoutUrl,
    Unsupported,
}

/// Takes the servers out of the params that open a session, and leaves an empty list.
///
/// They are not read as the crate's `McpServer`. It would refuse the whole session for one server that lacks a field,
/// and would take a server of an unknown `type` for a program to start.
pub fn take(params: &mut Value) -> Result<Vec<EditorServer>, Error> {
    let listed: Option<Vec<Value>> = parse(replace(params, "mcpServers", json!([])).unwrap_or_default())?;
    listed.unwrap_or_default().into_iter().map(read).collect()
}

fn read(mut server: Value) -> Result<EditorServer, Error> {
    let name = string(&server, "name")?.to_owned();
    for list in ["args", "env", "headers"] {
        fill_in(&mut server, list, json!([]));
    }
    let transport = match optional_string(&server, "type")?.unwrap_or("stdio") {
        "stdio" if server["command"].is_null() => Transport::StdioWithoutCommand,
        "stdio" => Transport::Stdio(parse(server)?),
        "http" if server["url"].is_null() => Transport::HttpWithoutUrl,
        "http" => Transport::Http(parse(server)?),
        _ => Transport::Unsupported,
    };
    Ok(EditorServer { name, transport })
}

/// A server that cannot be used is left out with a warning, since the person may never have meant it for Progent.
pub fn add(servers: Vec<EditorServer>, settings: &mut Settings, host: &dyn Host) {
    for server in servers {
        let label = one_line(&clip(&server.name, 80));
        let added = add_one(server, settings);
        // The cause is not logged, since it may quote the server's URL.
        tracing::debug!(name = ?label, is_added = added.is_ok(), "the editor named an MCP server");
        if let Err(cause) = added {
            host.event(Event::Warning { text: format!("the editor's MCP server {label} is left out: {cause:#}") });
        }
    }
}

fn add_one(given: EditorServer, settings: &mut Settings) -> Result<()> {
    let name = Servers::name_from(&given.name);
    let is_taken = settings.config.mcp.servers.contains_key(&name);
    let server = match given.transport {
        Transport::Unsupported => bail!("only the stdio and streamable HTTP transports are supported"),
        // Otherwise it would take over the rules that were written for the other.
        _ if is_taken => bail!("there is a server named {name} already"),
        Transport::StdioWithoutCommand => bail!("it has no command"),
        // `server_address` refuses this below, and says what a server needs.
        Transport::HttpWithoutUrl => ServerSettings::default(),
        Transport::Stdio(server) => stdio_settings(server, &settings.config_path),
        Transport::Http(server) => http_settings(server),
    };
    settings.server_address(&name, &server)?;
    let rules_go = Some(where_rules_go(settings));
    settings.config.mcp.servers.insert(name, ServerSettings { rules_go, ..server });
    Ok(())
}

fn stdio_settings(server: McpServerStdio, config_path: &Path) -> ServerSettings {
    let env = server.env.into_iter().map(|variable| (variable.name, variable.value)).collect();
    let settings = ServerSettings { env, cwd: starting_folder(config_path), ..Default::default() };
    settings.starting(server.command.to_string_lossy().into_owned(), server.args)
}

fn http_settings(server: McpServerHttp) -> ServerSettings {
    let headers = server.headers.into_iter().map(|header| (header.name, header.value)).collect();
    ServerSettings { url: Some(server.url), headers, ..Default::default() }
}

/// The config's folder, or the root if that does not exist. In the workspace, a launcher such as `npx` could run what
/// the model has written.
fn starting_folder(config_path: &Path) -> Option<PathBuf> {
    let folders = [config_path.parent(), Some(Path::new("/"))];
    folders.into_iter().flatten().find(|folder| folder.is_dir()).map(Path::to_path_buf)
}

/// The file to which the person should add rules for a server's tools.
fn where_rules_go(settings: &Settings) -> String {
    match settings.policy_path() {
        Some(file) => file.display().to_string(),
        None => format!(
            "{} (`progent init` writes the default policy)",
            settings.config_path.with_file_name("policies.json").display()
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_needs_no_empty_lists_and_one_of_an_unknown_type_is_not_started() {
        let bare = read(json!({"name": "a", "command": "a"})).unwrap();
        assert!(matches!(bare.transport, Transport::Stdio(_)));
        let unknown = read(json!({"type": "ws", "name": "a", "command": "a", "args": [], "env": []})).unwrap();
        assert!(matches!(unknown.transport, Transport::Unsupported));
    }
}
