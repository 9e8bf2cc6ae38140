//! The [`Agent`] itself: its parts, and how it starts and ends.

use std::sync::Arc;

use futures_util::future::{BoxFuture, Shared};
use tokio_util::sync::CancellationToken;

use super::context::Context;
use super::conversation::Store;
use super::hook_settings::HookSettings;
use super::memory::Memory;
use super::spending::Spending;
use crate::executor::{CallContext, Executor};
use crate::gate::{Gate, Waiting};
use crate::host::Host;
use crate::model::Metered;
use crate::model::task_policy::{RequestPolicy, TaskPolicyManager};
use crate::tools::Toolbox;
use crate::tools::mcp::Servers;

/// The settings of one agent.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The acting model's name.
    pub model: String,
    /// The person's additions to the system prompt.
    pub instructions: String,
    /// Holds the person's own `AGENTS.md` and `skills`.
    pub config_folder: Option<std::path::PathBuf>,
    /// How often the model may be asked in one request.
    pub max_steps: usize,
    /// The limit in dollars, for both models and all that this agent does.
    pub max_cost: Option<f64>,
    /// The context's size in tokens. Without it, the endpoint is asked.
    pub context_size: Option<u64>,
    pub hooks: HookSettings,
    /// The project's `CLAUDE.md` counts even beside an `AGENTS.md`.
    pub reads_all_notes: bool,
}

/// Ends when the workspace is ready for tools, or with why it never will be.
pub type Readiness = Shared<BoxFuture<'static, Result<(), String>>>;

/// A model, its tools and one conversation at a time. [`Agent::request`] sets it to work.
pub struct Agent {
    pub options: Options,
    pub(super) executor: Executor,
    /// The same gate as the executor's.
    pub gate: Arc<Gate>,
    pub tools: Toolbox,
    /// Absent while task policies are off.
    pub task_policies: Option<TaskPolicyManager>,
    /// Absent if the config names no MCP server.
    pub servers: Option<Servers>,
    /// The policy model's work on the latest message, while a request is under way.
    pub(super) request_policy: Option<RequestPolicy>,
    pub(super) model: Arc<Metered>,
    /// The front end. A sub-agent has one that keeps its prose out of sight.
    pub(super) host: Arc<dyn Host>,
    pub(super) memory: Memory,
    pub(super) context: Context,
    pub spending: Spending,
    /// For a sub-agent, the id of the `delegate` call that it answers.
    pub(super) parent_call: Option<String>,
    /// The questions that have found nobody to ask since the start.
    pub unanswered: Vec<Waiting>,
    /// Set while a draft may still be being copied.
    pub readiness: Option<Readiness>,
}

impl Agent {
    /// An agent with a new conversation, which is kept in `store` if there is one.
    pub fn new(
        options: Options,
        model: Arc<Metered>,
        executor: Executor,
        tools: Toolbox,
        store: Option<Store>,
    ) -> std::io::Result<Self> {
        let mut agent = Self::unfiled(options, model, executor, tools, store)?;
        agent.file_under_conversation();
        Ok(agent)
    }

    /// An agent that leaves the audit log and the checkpoints with the conversation that they have.
    pub(super) fn unfiled(
        options: Options,
        model: Arc<Metered>,
        executor: Executor,
        tools: Toolbox,
        store: Option<Store>,
    ) -> std::io::Result<Self> {
        let gate = executor.gate.clone();
        Ok(Self {
            options,
            tools,
            task_policies: None,
            servers: None,
            request_policy: None,
            model,
            host: gate.host(),
            memory: Memory::new(store)?,
            context: Context::default(),
            spending: Spending::default(),
            executor,
            gate,
            parent_call: None,
            unanswered: Vec::new(),
            readiness: None,
        })
    }

    /// Ends what the conversation has left running.
    pub async fn close(&self) {
        self.tools.runner.stop_all("the conversation ended", &CallContext::new(self.gate.clone())).await;
    }

    /// Ends what the conversation has left running, and also the MCP servers, which outlast a conversation.
    pub async fn shut_down(&self) {
        self.close().await;
        if let Some(servers) = &self.servers {
            servers.close().await;
        }
    }

    /// Waits until a draft has been copied. Call it before anything touches the workspace.
    pub async fn workspace_ready(&self, cancel: &CancellationToken) -> Result<(), String> {
        let Some(readiness) = self.readiness.clone() else { return Ok(()) };
        cancel.run_until_cancelled(readiness).await.unwrap_or_else(|| Err("interrupted by the user".to_owned()))
    }

    /// Strikes the known secrets from a text, before it is stored or sent to a model.
    pub(super) fn redact(&self, text: &str) -> String {
        self.executor.redact(text)
    }
}
