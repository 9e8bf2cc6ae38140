//! One server of the agent's, which is started again if it has died.
//!
//! Invariant: a server runs outside the sandbox. So if it may run something from the workspace, and an agent has
//! written there, it starts only after a yes. So does one that follows the person into a workspace where it has not
//! run.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::child::Launch;
use super::settings::McpSettings;
use super::upstream::{Address, Upstream};
use crate::changes::LAST_WRITE;
use crate::command::Runner;
use crate::common::call::ToolError;
use crate::common::state::{List, Owner, hex_digest};
use crate::gate::Gate;
use crate::host::Question;

const MAX_APPROVALS: usize = 100;

type Started = Result<Arc<Upstream>, ToolError>;

pub struct Connection {
    pub name: String,
    address: Address,
    settings: McpSettings,
    runner: Arc<Runner>,
    /// Progent's state folder.
    state_folder: PathBuf,
    /// It names whichever workspace is open, so the person has not chosen this one for it.
    pub follows_person: bool,
    /// Nothing until the first start. It is locked during one.
    state: Arc<Mutex<Option<Started>>>,
}

impl Connection {
    pub fn new(
        name: String,
        address: Address,
        settings: McpSettings,
        runner: Arc<Runner>,
        state_folder: PathBuf,
    ) -> Self {
        Self { name, address, settings, runner, state_folder, follows_person: false, state: Arc::default() }
    }

    /// Starts it in the background, unless that needs a question.
    pub fn start_ahead(self: &Arc<Self>) -> Option<AbortOnDropHandle<()>> {
        let mut state = self.state.clone().try_lock_owned().ok().filter(|_| self.missing_approval().is_none())?;
        let this = self.clone();
        Some(AbortOnDropHandle::new(tokio::spawn(async move { *state = Some(this.connect().await) })))
    }

    /// Returns once no start is under way.
    pub async fn settled(&self) {
        // Getting the lock is the wait, so it is given back at once.
        drop(self.state.lock().await);
    }

    /// The running server. One that has failed to start, or was refused, is not tried again.
    pub async fn upstream(&self, gate: &Gate) -> Started {
        let mut state = self.state.lock().await;
        match &*state {
            Some(Ok(upstream)) if upstream.is_closed() => {
                tracing::debug!(server = ?self.name, "an MCP server has gone, and is started again");
                upstream.close().await;
            }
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
        let connected = Upstream::connect(&self.address, &self.settings).await;
        // A fault may quote what the server wrote, so it stays out of the log.
        tracing::debug!(server = ?self.name, is_connected = connected.is_ok(), "connecting to an MCP server is over");
        match connected {
            Ok(upstream) => Ok(Arc::new(upstream)),
            Err(fault) if fault.wants_login => {
                Err(ToolError::Failed(format!("{fault}; to log in: progent mcp login {}", self.name)))
            }
            Err(fault) => Err(ToolError::Failed(fault.to_string())),
        }
    }

    /// The digest of each start that the person has agreed to, with the state of the workspaces then.
    fn approvals(&self) -> List<String> {
        List::at(self.state_folder.join("mcp-starts.json"))
    }

    /// The mark of the last write in each workspace from which the server may run something.
    fn last_writes(&self, launch: &Launch) -> Vec<String> {
        let root = self.runner.workspace.root();
        let reaches_here = launch.reaches_into(root);
        let mut marks = Vec::from_iter(self.runner.changes.last_write().filter(|_| reaches_here));
        // An agent that was started in a subfolder, or elsewhere, has kept its mark there.
        for folder in self.state_folder.join("workspaces").read_dir().into_iter().flatten().flatten() {
            let Ok(mark) = std::fs::read_to_string(folder.path().join(LAST_WRITE)) else { continue };
            let Ok(Some(Owner { workspace, .. })) = Owner::of(&folder.path()) else { continue };
            if workspace != root && (reaches_here && workspace.starts_with(root) || launch.reaches_into(&workspace)) {
                marks.push(mark);
            }
        }
        marks.sort();
        marks
    }

    /// The digest of this start, if it needs a yes that has not been given.
    fn missing_approval(&self) -> Option<String> {
        let Address::Stdio(launch) = &self.address else { return None };
        let marks = self.last_writes(launch);
        if marks.is_empty() && !(self.follows_person && launch.reaches_into(self.runner.workspace.root())) {
            return None;
        }
        let approval = hex_digest(format!("{} {}", marks.join(" "), launch.shown()).as_bytes());
        (!self.approvals().read().is_ok_and(|given| given.contains(&approval))).then_some(approval)
    }

    /// For a yes that the person has given to another question, which named this server.
    pub fn approve_start(&self) -> Result<(), ToolError> {
        self.missing_approval().map_or(Ok(()), |approval| self.keep(approval))
    }

    async fn ask_if_needed(&self, gate: &Gate) -> Result<(), ToolError> {
        let Address::Stdio(launch) = &self.address else { return Ok(()) };
        let Some(approval) = self.missing_approval() else { return Ok(()) };
        let reason = "it runs outside the sandbox, and may run what an agent or a stranger has written in a workspace";
        let question = Question {
            title: format!("Start the MCP server {}?", self.name),
            detail: self.runner.secrets().values.without_any(launch.shown()),
            reasons: vec![reason.to_owned()],
            ..Question::default()
        };
        if !gate.confirm(&question).await {
            tracing::debug!(server = ?self.name, "an MCP server is not started, for want of a yes");
            return Err(ToolError::Failed(format!("it was not started without your yes, since {reason}")));
        }
        self.keep(approval)
    }

    fn keep(&self, approval: String) -> Result<(), ToolError> {
        let kept = self.approvals().update(|given| {
            given.insert(0, approval);
            given.truncate(MAX_APPROVALS);
        });
        kept.map_err(|error| ToolError::Failed(format!("your yes cannot be kept: {error}")))
    }
}
