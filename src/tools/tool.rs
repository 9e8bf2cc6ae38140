//! What a tool is, and what it is given to work with.

use std::sync::Arc;

use super::action::{Action, SubAgents};
use super::mailer::Mailer;
use crate::command::Runner;
use crate::common::call::{Call, ToolDefinition, ToolError};
use crate::gate::Prepared;
use crate::workspace::Workspace;

/// The tools at hand, and what they work on.
#[derive(Clone)]
pub struct Toolbox {
    pub workspace: Arc<Workspace>,
    pub runner: Arc<Runner>,
    pub(super) mailer: Arc<Mailer>,
    pub(super) tools: Vec<(ToolDefinition, Arc<dyn Tool>)>,
    /// What `delegate` runs. Only the agent can supply it.
    pub sub_agents: Option<SubAgents>,
    /// Whether a sub-agent makes the calls.
    pub(super) is_sub_agents: bool,
}

pub trait Tool: Send + Sync {
    /// The tool's name, arguments and [`Traits`](crate::common::call::Traits). A call is shown by its first argument.
    fn definition(&self) -> ToolDefinition;

    /// `call` fits the definition and has its defaults. Nothing is judged yet, so this changes nothing, and its error
    /// may tell nothing about any file.
    fn prepare(&self, call: Call, tools: &Toolbox) -> Result<Prepared<Action>, ToolError>;
}
