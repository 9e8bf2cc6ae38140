//! The server's end of a session. The session runs on a thread of its own, so that work which blocks holds up no other.

use std::sync::Arc;

use agent_client_protocol_schema::v1::ContentBlock;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::error::Error;
use super::host::{EditorHost, Turn};
use super::modes;
use super::rpc::Client;
use super::session::{Job, Opening, Session};
use crate::agent::switch_plan;
use crate::common::text::{clip, suggest};
use crate::gate::Gate;
use crate::tools::Toolbox;

/// As much as the main thread has, on which the REPL runs the same agent.
const STACK_BYTES: usize = 8 << 20;

/// None of its methods waits for a turn, except `close`.
pub struct Handle {
    pub id: String,
    pub host: Arc<EditorHost>,
    gate: Arc<Gate>,
    tools: Toolbox,
    jobs: mpsc::UnboundedSender<Job>,
    /// Is cancelled when the session's thread is done.
    ended: CancellationToken,
}

impl Handle {
    /// On success the request has been answered.
    pub async fn open(opening: Opening, client: Arc<Client>) -> Result<Self, Error> {
        let runtime = tokio::runtime::Handle::current();
        let (opened, outcome) = oneshot::channel();
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        thread.spawn(move || runtime.block_on(open_and_serve(opening, client, opened)))?;
        outcome.await?
    }

    /// The request is answered when the turn ends.
    pub fn prompt(&self, request: &Value, blocks: Vec<ContentBlock>) -> Result<(), Error> {
        self.ensure_idle()?;
        let turn = Turn { request: request.clone(), cancel: self.host.closing.child_token() };
        self.host.queue_turn(turn.clone());
        self.jobs.send(Job::Prompt(blocks, turn)).map_err(|_| Error::internal("the session has ended"))
    }

    /// A cancelled turn does not count, since a client may send the next message without waiting for its end.
    pub fn ensure_idle(&self) -> Result<(), Error> {
        if self.host.turns().iter().any(|turn| !turn.cancel.is_cancelled()) {
            return Err(Error::invalid_request("the session is in the middle of a turn; wait for it, or cancel it"));
        }
        Ok(())
    }

    /// Binds the next call, even in the middle of a turn.
    pub fn set_mode(&self, mode: &str) -> Result<(), Error> {
        let known = [modes::DEFAULT, modes::PLAN];
        if !known.contains(&mode) {
            return Err(Error::invalid_params(format!("unknown mode `{}`{}", clip(mode, 60), suggest(mode, known))));
        }
        if mode != modes::current(&self.gate) {
            switch_plan(&self.gate, &self.tools, mode == modes::PLAN)?;
            tracing::debug!(session = ?self.id, mode, "the editor changed the mode");
            if let Err(error) = self.jobs.send(Job::Save) {
                tracing::debug!(%error, "the session has ended, so its new mode is not stored");
            }
        }
        self.host.update(modes::update(&self.gate));
        Ok(())
    }

    /// Cancels the turn, and returns once that is answered and the session's processes have ended.
    pub async fn close(self) {
        self.host.closing.cancel();
        drop(self.jobs);
        self.ended.cancelled().await;
    }
}

/// All that a session's thread does. Sending on `opened` fails only if the server is stopping. The handle is then
/// dropped, which ends the session.
async fn open_and_serve(opening: Opening, client: Arc<Client>, opened: oneshot::Sender<Result<Handle, Error>>) {
    let (jobs, queue) = mpsc::unbounded_channel();
    let ended = CancellationToken::new();
    let _ended = ended.clone().drop_guard();
    match Session::open(opening, client).await {
        Err(error) => drop(opened.send(Err(error))),
        Ok(session) => {
            let handle = Handle {
                id: session.id.clone(),
                host: session.host.clone(),
                gate: session.agent.gate.clone(),
                tools: session.agent.tools.clone(),
                jobs,
                ended,
            };
            drop(opened.send(Ok(handle)));
            session.serve(queue).await;
        }
    }
}
