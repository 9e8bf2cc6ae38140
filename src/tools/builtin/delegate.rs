//! `delegate`: hands a task to a sub-agent. The agent supplies the loop; this file says what a sub-agent may use.

use serde_json::json;

use crate::common::call::{AGENT_TOOLS, Call, DELEGATE, Effect, ToolDefinition, ToolError};
use crate::gate::{Intent, Prepared};
use crate::host::Output;
use crate::tools::action::{Action, action};
use crate::tools::tool::{Tool, Toolbox};

pub struct Delegate;

impl Tool for Delegate {
    fn definition(&self) -> ToolDefinition {
        let about = "Have a sub-agent look into something, and get its answer. It can read, search and fetch pages, but \
                     cannot run commands or change anything. Use it for a wide search or long, untrusted text. Several \
                     calls in one reply run at once.";
        let task = "All that it needs to know, and what to report: it sees nothing of this conversation";
        let arguments = json!({"task": {"type": "string", "minLength": 1, "description": task}});
        ToolDefinition::closed(DELEGATE, about, &["task"], arguments).effect(Effect::Reads).incidental(&["task"])
    }

    fn prepare(&self, call: Call, tools: &Toolbox) -> Result<Prepared<Action>, ToolError> {
        let task = call.string("task")?;
        let sub_agents = tools.sub_agents.clone();
        if task.trim().is_empty() {
            return Err(ToolError::Invalid("`task` is empty".into()));
        }
        let run = action(async move |run| match sub_agents {
            Some(start) => start(task, run.context).await,
            None => Output::failed("only Progent's own agent can delegate"),
        });
        Ok(Prepared::new(Intent::plain(call), run))
    }
}

impl Toolbox {
    /// The same tools, of which only those that change nothing can be used.
    pub fn for_sub_agent(&self) -> Self {
        Self { is_sub_agents: true, sub_agents: None, ..self.clone() }
    }

    /// Why a sub-agent may not use `tool`, if these are a sub-agent's tools.
    ///
    /// Commands are out, since even with a read-only workspace they write to the sandbox's home and can post to a host.
    /// So are the tools of MCP servers, whose effects are unknown. What `fetch_url` sends is judged as for the parent.
    pub fn withheld(&self, tool: &ToolDefinition) -> Option<&'static str> {
        match tool.name() {
            _ if !self.is_sub_agents => None,
            name if AGENT_TOOLS.contains(&name) => Some("a sub-agent cannot delegate or change the plan"),
            name if tool.traits.is_builtin && (tool.traits.effect == Effect::Reads || name == "fetch_url") => None,
            _ => Some("a sub-agent can only read, search and fetch; it can change nothing"),
        }
    }
}
