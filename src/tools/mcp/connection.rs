//! One server of the agent's, which is started again if it has died.
//!
//! Invariant: a server runs outside the sandbox. So if it may run something from the workspace, and an agent has written
//! there, it starts only after a yes.

use std::sync::Arc;

use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::settings::McpSettings;
use super::upstream::{Address, Upstream};
use crate::command::Runner;
use crate::common::call::ToolError;
use crate::common::state::{List, hex_digest};
use crate::gate::Gate;
use crate::host::Question;

const MAX_APPROVALS: usize = 100;

type Started = Result<Arc<Upstream>, ToolError>;

pub struct Connection {
    pub name: String,
    address: Address,
    settings: McpSettings,
    runner: Arc<Runner>,
    /// The digest of each start that the person has agreed to, with the state of the workspace then.
    approvals: List<String>,
    /// Nothing until the first start. It is locked during one.
    state: Arc<Mutex<Option<Started>>>,
}

impl Connection {
    pub fn new(
        name: String,
        address: Address,
        settings: McpSettings,
        runner: Arc<Runner>,
        approvals: List<String>,
    ) -> Self {
        Self { name, address, settings, runner, approvals, state: Arc::default() }
    }

    /// Starts it in the background, unless that needs a question.
    pub fn start_ahead(self: &Arc<Self>) -> Option<AbortOnDropHandle<()>> {
        let mut state = self.state.clone().try_lock_owned().ok().filter(|_| self.missing_approval().is_none())?;
        let this = self.clone();
        Some(AbortOnDropHandle::new(tokio::spawn(async move { *state = Some(this.connect().await) })))
    }

    /// Returns once no start is under way.
    pub async fn settled(&self) {
        drop(self.state.lock().await);
    }

    /// The running server. One that has failed to start, or was refused, is not tried again.
    pub async fn upstream(&self, gate: &Gate) -> Started {
        let mut state = self.state.lock().await;
        match &*state {
            Some(Ok(upstream)) if upstream.is_closed() => upstream.close().await,
            Some(known) => return known.clone(),
            None => {}
        }
        let started = async {
            self.ask_if_needed(gate).await?;
            self.connect().await
        };
        state.insert(started.await).clone()
    }

    pub async fn close(&self) {
        if let Some(Ok(upstream)) = self.state.try_lock().ok().and_then(|state| state.clone()) {
            upstream.close().await;
        }
    }

    async fn connect(&self) -> Started {
        Upstream::connect(&self.address, &self.settings).await.map(Arc::new).map_err(|fault| match fault.wants_login {
            true => ToolError::Failed(format!("{fault}; to log in: progent mcp login {}", self.name)),
            false => ToolError::Failed(fault.to_string()),
        })
    }

    fn missing_approval(&self) -> Option<String> {
        let Address::Stdio(launch) = &self.address else { return None };
        if !launch.reaches_into(self.runner.workspace.root()) {
            return None;
        }
        let approval = hex_digest(format!("{} {}", self.runner.changes.last_write()?, launch.shown()).as_bytes());
        (!self.approvals.read().is_ok_and(|given| given.contains(&approval))).then_some(approval)
    }

    async fn ask_if_needed(&self, gate: &Gate) -> Result<(), ToolError> {
        let (Address::Stdio(launch), Some(approval)) = (&self.address, self.missing_approval()) else { return Ok(()) };
        let reason = "it runs outside the sandbox, and may run what an agent has written in the workspace";
        let question = Question {
            title: format!("Start the MCP server {}?", self.name),
            detail: self.runner.secrets().values.without_any(launch.shown()),
            reasons: vec![reason.to_owned()],
            ..Question::default()
        };
        if !gate.confirm(&question).await {
            return Err(ToolError::Failed(format!("it was not started without your yes, since {reason}")));
        }
        let kept = self.approvals.update(|given| {
            given.insert(0, approval);
            given.truncate(MAX_APPROVALS);
        });
        kept.map_err(|error| ToolError::Failed(format!("your yes cannot be kept: {error}")))
    }
}
