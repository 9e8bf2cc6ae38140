//! The servers that the config names: started in the background, and asked for their tools before each request.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::argument_roles::ArgumentRoles;
use super::connection::Connection;
use super::pins::{Pin, Pins};
use super::settings::McpSettings;
use super::tool::{McpTool, is_name_character, server_of};
use crate::common::call::ToolError;
use crate::common::diff::Diff;
use crate::common::text::{clip, suggest};
use crate::gate::Gate;
use crate::host::{Event, Question};
use crate::policy::Policy;
use crate::tools::tool::Tool;

pub struct Servers {
    all: Vec<Named>,
    roles: Arc<ArgumentRoles>,
    pins: Pins,
    wait: Duration,
    /// Only one request waits for a server to start.
    waited: bool,
    /// Each warning is given once.
    warned: HashSet<String>,
    declined: Vec<Value>,
}

struct Named {
    name: String,
    /// See [`ServerSettings::rules_go`](ServerSettings::rules_go).
    rules_go: Option<String>,
    connection: Arc<Connection>,
    starting: Option<AbortOnDropHandle<()>>,
}

impl Named {
    fn is_named_in(&self, policy: &Policy) -> bool {
        policy.tools().any(|(tool, _)| server_of(tool) == Some(&self.name))
    }

    fn lacks_rules(&self, policy: &Policy) -> Option<String> {
        let name = &self.name;
        let text = format!(
            "MCP server {name}: its tools are denied until they have rules. To add some: progent mcp allow {name}"
        );
        (self.rules_go.is_none() && !self.is_named_in(policy)).then_some(text)
    }

    /// What to tell the person about an editor's server for which the policy has no rule at all.
    fn how_to_allow(&self, tools: &[McpTool], policy: &Policy) -> Option<String> {
        let place = self.rules_go.as_ref().filter(|_| !self.is_named_in(policy))?;
        let names = Vec::from_iter(tools.iter().map(|tool| tool.definition.name()));
        Some(format!(
            "MCP server {}: its tools are denied until the policy names them. To allow one, add a line like this to \
             {place}, and send /reload:\n  \"{}\": [{{\"effect\": \"allow\"}}],\nIts tools: {}",
            self.name,
            names.first()?,
            clip(&names.join(", "), 4000)
        ))
    }
}

impl Servers {
    /// Whether `mcp__NAME__TOOL` can be read in only one way.
    pub fn is_name(name: &str) -> bool {
        name.len() <= 32 && name.split('_').all(|part| !part.is_empty() && part.chars().all(is_name_character))
    }

    /// The nearest that [`Self::is_name`] accepts to a name that was written for people. It may be empty.
    pub fn name_from(label: &str) -> String {
        let words = label.split(|c| c == '_' || !is_name_character(c)).filter(|word| !word.is_empty());
        let mut name = Vec::from_iter(words).join("_");
        name.truncate(32);
        name.trim_end_matches('_').to_owned()
    }

    /// Returns at once.
    pub fn start(connections: Vec<Connection>, settings: &McpSettings, roles: ArgumentRoles, state: &Path) -> Self {
        let start = |connection: Connection| {
            let name = connection.name.clone();
            let rules_go = settings.servers.get(&name).and_then(|server| server.rules_go.clone());
            let connection = Arc::new(connection);
            Named { name, rules_go, starting: connection.start_ahead(), connection }
        };
        let all = connections.into_iter().map(start).collect();
        let wait = Duration::from_secs(settings.wait.into());
        let roles = Arc::new(roles);
        let pins = Pins::under(state);
        Self { all, roles, pins, wait, waited: false, warned: HashSet::new(), declined: Vec::new() }
    }

    pub async fn close(&self) {
        let close = async |server: &Named| {
            if let Some(starting) = &server.starting {
                starting.abort();
            }
            server.connection.close().await;
        };
        join_all(self.all.iter().map(close)).await;
    }

    /// The tools that can be used now. Asks about each that the policy allows and that has changed.
    pub async fn tools(&mut self, gate: &Gate) -> Vec<Arc<dyn Tool>> {
        let policy = gate.layers().file.clone();
        let mut warnings = Vec::new();
        let mut found = Vec::new();
        for (server, listed) in self.all.iter().zip(join_all(self.all.iter().map(|it| self.list(it, gate))).await) {
            warnings.extend(server.lacks_rules(&policy));
            match listed {
                Ok(tools) => {
                    let tools = self.usable_tools(&server.name, tools, &policy, &mut warnings);
                    tracing::debug!(server = ?server.name, usable = tools.len(), "an MCP server has listed its tools");
                    warnings.extend(server.how_to_allow(&tools, &policy));
                    found.extend(tools);
                }
                Err(fault) => warnings.extend(fault.map(|fault| format!("MCP server {}: {fault}", server.name))),
            }
        }
        self.waited = true;
        let tools = self.unchanged(found, gate, &mut warnings).await;
        for text in warnings.into_iter().filter(|text| self.warned.insert(text.clone())) {
            gate.host().event(Event::Warning { text });
        }
        tools
    }

    /// A server of the config whose tools the policy does not name is not waited for, nor is its lateness worth a word.
    async fn list(&self, server: &Named, gate: &Gate) -> Result<Vec<McpTool>, Option<ToolError>> {
        let is_wanted = server.is_named_in(&gate.layers().file) || server.rules_go.is_some();
        if !is_wanted && server.starting.is_none() {
            return Err(None);
        }
        let wait = if is_wanted { self.wait } else { Duration::ZERO };
        let late = |_| is_wanted.then(|| ToolError::Failed("it is not ready; its tools join a later request".into()));
        timeout(if self.waited { Duration::ZERO } else { wait }, server.connection.settled()).await.map_err(late)?;
        let upstream = server.connection.upstream(gate).await?;
        let listed = timeout(wait, upstream.tools()).await.map_err(late)?;
        let listed = listed.map_err(|error| ToolError::Failed(clip(&error.message, 400)))?;
        let wrap = |tool| McpTool::new(server.connection.clone(), tool, upstream.folder.clone(), self.roles.clone());
        Ok(listed.iter().cloned().map(wrap).collect())
    }

    /// Keeps the tools that have a name to themselves, can be offered to a model, and fit the policy.
    fn usable_tools(
        &self,
        server: &str,
        tools: Vec<McpTool>,
        policy: &Policy,
        warnings: &mut Vec<String>,
    ) -> Vec<McpTool> {
        let names: Vec<String> = tools.iter().map(|tool| tool.definition.name().to_owned()).collect();
        let named = policy.tools().map(|(tool, _)| tool).chain(self.roles.tools());
        for unknown in named.filter(|tool| server_of(tool) == Some(server) && names.iter().all(|name| name != tool)) {
            warnings
                .push(format!("there is no tool `{unknown}`{}", suggest(unknown, names.iter().map(String::as_str))));
        }
        let keep = |tool: &McpTool| {
            let name = tool.definition.name();
            let checked = match names.iter().filter(|other| *other == name).count() {
                1 if policy.names(name) => tool.check().and_then(|()| self.roles.fit(&tool.definition, policy)),
                1 => tool.check(),
                _ => Err(ToolError::Failed("the server has several tools that come to this name".into())),
            };
            let fault = checked.as_ref().err().filter(|_| policy.names(name));
            warnings.extend(fault.map(|fault| format!("{name} is left out: {fault}")));
            checked.is_ok()
        };
        tools.into_iter().filter(keep).collect()
    }

    async fn unchanged(&mut self, tools: Vec<McpTool>, gate: &Gate, warnings: &mut Vec<String>) -> Vec<Arc<dyn Tool>> {
        let pin = |tool: &McpTool| Pin { tool: tool.definition.name().to_owned(), definition: tool.identity() };
        let seen: Vec<Pin> = tools.iter().map(pin).collect();
        let pins = self.pins.see(&seen).unwrap_or_else(|error| {
            warnings.push(format!("outside tools are held back, as their definitions cannot be checked: {error}"));
            Vec::new()
        });
        let mut kept = Vec::<Arc<dyn Tool>>::new();
        for (tool, now) in tools.into_iter().zip(seen) {
            let Some(pinned) = pins.iter().find(|pin| pin.tool == now.tool) else { continue };
            if pinned.definition == now.definition {
                kept.push(Arc::new(tool));
            } else if gate.layers().may_permit(&tool.definition) {
                match self.accept(pinned, now, gate).await {
                    Ok(()) => kept.push(Arc::new(tool)),
                    Err(why) => warnings.push(format!("{} is held back: {why}", pinned.tool)),
                }
            }
        }
        kept
    }

    async fn accept(&mut self, old: &Pin, new: Pin, gate: &Gate) -> Result<(), ToolError> {
        let [before, after] = [old, &new].map(|pin| format!("{:#}\n", pin.definition));
        let question = Question {
            title: format!("the changed definition of {}", new.tool),
            detail: Diff::between(before.as_bytes(), after.as_bytes()).hunks,
            is_diff: true,
            reasons: vec!["the model reads a tool's definition, so a server can steer it with a new one".to_owned()],
            ..Question::default()
        };
        if !self.declined.contains(&json!(new)) {
            if gate.confirm(&question).await {
                return self.pins.accept(new).map_err(|error| ToolError::Failed(error.to_string()));
            }
            self.declined.push(json!(new));
        }
        Err(ToolError::Failed("its definition has changed; start a conversation to see how, and to accept it".into()))
    }
}
