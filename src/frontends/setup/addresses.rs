//! What the settings say about other servers: where they are, and which variables they get.
//!
//! Invariant: no server is given one of Progent's own keys.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use url::Url;

use super::added::{Reach, WORKSPACE_NAMES, expanded, names_workspace};
use super::settings::Settings;
use crate::host::{Event, Host};
use crate::tools::Toolbox;
use crate::tools::mcp::{Address, ArgumentRoles, Connection, Launch, Login, ServerSettings, Servers};

const WITHHELD: &str = "Progent's own key or one of `network.credentials`, which no server gets; give it a key of its own, in another variable";

impl Settings {
    /// Starts the servers that the config names and those that were added, if there are any.
    pub fn servers(&self, tools: &Toolbox, host: &dyn Host) -> Result<Option<Servers>> {
        let mcp = &self.config.mcp;
        let mut connections = Vec::new();
        for name in self.all_servers(tools)?.keys() {
            match self.connection(name, tools) {
                Ok(connection) => connections.push(connection),
                // A variable that is missing today must not keep the agent from starting.
                Err(cause) if !mcp.servers.contains_key(name) => {
                    host.event(Event::Warning { text: format!("MCP server {name} is left out: {cause:#}") });
                }
                Err(cause) => return Err(cause.context(format!("{}: mcp.servers.{name}", self.config_path.display()))),
            }
        }
        let roles = ArgumentRoles::new(mcp, tools.workspace.clone());
        Ok((!connections.is_empty()).then(|| Servers::start(connections, mcp, roles, &self.state)))
    }

    /// Each as it is written, by name.
    pub fn all_servers(&self, tools: &Toolbox) -> Result<BTreeMap<String, ServerSettings>> {
        let in_force = self.additions(tools)?;
        let added =
            in_force.servers().into_iter().filter_map(|(name, (_, it))| Some((name.to_owned(), it.settings.clone()?)));
        Ok(added.chain(self.config.mcp.servers.clone()).collect())
    }

    pub fn server_named(&self, name: &str, tools: &Toolbox) -> Result<(ServerSettings, Address)> {
        let server =
            self.all_servers(tools)?.remove(name).with_context(|| format!("there is no server named {name}"))?;
        let address = match self.config.mcp.servers.contains_key(name) {
            true => self.server_address(name, &server)?,
            false => self.added_address(name, &server, tools)?,
        };
        Ok((server, address))
    }

    pub fn connection(&self, name: &str, tools: &Toolbox) -> Result<Connection> {
        let (server, address) = self.server_named(name, tools)?;
        let settings = self.config.mcp.clone();
        let mut connection =
            Connection::new(name.to_owned(), address, settings, tools.runner.clone(), self.state.clone());
        let is_personal = self.additions(tools)?.servers().get(name).is_some_and(|(it, _)| it.reach == Reach::Personal);
        connection.follows_person = is_personal && names_workspace(&server);
        Ok(connection)
    }

    /// With its variables expanded.
    pub fn added_address(&self, name: &str, server: &ServerSettings, tools: &Toolbox) -> Result<Address> {
        let ours = self.key_variables();
        let value_of = |variable: &str| {
            if WORKSPACE_NAMES.contains(&variable) {
                return Ok(Some(tools.workspace.root().to_string_lossy().into_owned()));
            }
            let value = self.variable(variable);
            let is_ours =
                ours.contains(&variable.into()) || value.as_deref().is_some_and(|value| self.holds_key(value));
            ensure!(!is_ours, "{variable} holds {WITHHELD}");
            Ok(value)
        };
        self.server_address(name, &expanded(server, value_of)?)
    }

    pub fn server_address(&self, name: &str, server: &ServerSettings) -> Result<Address> {
        ensure!(Servers::is_name(name), "a name is up to 32 letters, digits and `-`, with single `_` between them");
        let ServerSettings { command, args, cwd, env, pass_env, url, token_env, headers, .. } = server;
        let ours = self.key_variables();
        if let Some(name) = pass_env.iter().chain(token_env).find(|name| ours.contains(&name.into())) {
            bail!("{name} holds {WITHHELD}");
        }
        let is_local = !args.is_empty() || cwd.is_some() || !env.is_empty() || !pass_env.is_empty();
        match (command, url) {
            (Some(program), None) if token_env.is_none() && headers.is_empty() => {
                let passed = pass_env.iter().filter_map(|name| Some((name.clone(), self.variable(name)?)));
                let env: Vec<_> = passed.chain(env.clone()).collect();
                if let Some((name, _)) = env.iter().find(|(_, value)| self.holds_key(value)) {
                    bail!("{name} holds {WITHHELD}");
                }
                // Not the workspace, where `python -m` or `npx` would run what the model has written.
                let folder = cwd.clone().unwrap_or_else(|| self.config_path.with_file_name(""));
                Ok(Address::Stdio(Launch {
                    program: program.into(),
                    args: args.iter().map(Into::into).collect(),
                    env: env.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
                    folder,
                    shares_stderr: false,
                }))
            }
            (None, Some(url)) if !is_local => {
                let token =
                    token_env.as_ref().map(|name| self.variable(name).with_context(|| format!("{name} is not set")));
                self.http_address(url, token.transpose()?, headers)
            }
            _ => bail!("give either `command` (with args, cwd, env, pass_env) or `url` (with token_env, headers)"),
        }
    }

    pub(crate) fn http_address(
        &self,
        url: &str,
        token: Option<String>,
        given: &BTreeMap<String, String>,
    ) -> Result<Address> {
        let url = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.context("the server's address must be an http or https URL")?;
        ensure!(!token.iter().any(|token| self.holds_key(token)), "the token is {WITHHELD}");
        let mut headers = http::HeaderMap::new();
        for (name, value) in given {
            ensure!(!self.holds_key(value), "{name} holds {WITHHELD}");
            let header = http::HeaderName::try_from(name).ok().zip(http::HeaderValue::try_from(value).ok());
            let (name, value) = header.with_context(|| format!("`{name}` is not a valid header"))?;
            headers.append(name, value);
        }
        let has_token = token.is_some() || headers.contains_key(http::header::AUTHORIZATION);
        Ok(Address::Http { login: (!has_token).then(|| Login::new(&self.state, &url)), url, token, headers })
    }

    fn holds_key(&self, text: &str) -> bool {
        self.secrets().is_key_in(text.as_bytes())
    }
}
