//! One session: opens an agent in the editor's workspace, and runs its turns one after another.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol_schema::v1::{
    AvailableCommandsUpdate, ContentBlock, LoadSessionResponse, NewSessionResponse, Plan, PromptResponse,
    ResumeSessionResponse, SessionUpdate, StopReason,
};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::error::Error;
use super::host::{EditorHost, Turn};
use super::mcp_servers::{self, EditorServer};
use super::prompt::Prompt;
use super::replay::replay;
use super::rpc::Client;
use super::stored::Sessions;
use super::{commands, modes};
use crate::agent::{Agent, Failure, Outcome};
use crate::common::text::{clip, suggest};
use crate::frontends::setup::flags::Flags;
use crate::frontends::setup::settings::Settings;
use crate::frontends::slash::{self, Commands};
use crate::frontends::terminal::Screen;
use crate::host::{Event, Host};

/// How often a running command's output is sent.
const OUTPUT_INTERVAL: Duration = Duration::from_millis(100);
/// The seconds between repeats of the list of commands, since a long session takes a client longer to draw.
const REPEAT_SECONDS: [u64; 3] = [1, 3, 10];

/// What a session is opened with.
pub struct Opening {
    /// The id of the request, which is answered once the session is open.
    pub request: Value,
    pub flags: Flags,
    pub cwd: PathBuf,
    pub servers: Vec<EditorServer>,
    pub earlier: Option<Earlier>,
    /// Whether the client shows commands in display-only terminals.
    pub has_terminals: bool,
}

/// A session that is picked up again.
pub struct Earlier {
    pub id: String,
    /// Whether the editor is shown its conversation again, as `session/load` asks and `session/resume` does not.
    pub replays: bool,
}

/// What the server gives a session to do.
pub enum Job {
    Prompt(Vec<ContentBlock>, Turn),
    /// Stores a change of mode.
    Save,
}

/// An agent, with the editor as its host.
pub struct Session {
    pub id: String,
    stored: Sessions,
    pub agent: Agent,
    settings: Settings,
    pub host: Arc<EditorHost>,
    client: Arc<Client>,
}

impl Session {
    /// On success the request has been answered.
    pub async fn open(opening: Opening, client: Arc<Client>) -> Result<Self, Error> {
        let Opening { request, mut flags, cwd, servers, earlier, has_terminals } = opening;
        flags.places.workspace = Some(cwd.clone());
        let mut settings = Settings::with_flags(&flags)?;
        let host = Arc::new(EditorHost::new(client.clone(), cwd, settings.secrets(), has_terminals));
        mcp_servers::add(servers, &mut settings, &*host);
        let tools = settings.toolbox()?;
        let stored = Sessions::of(&settings.state, tools.workspace.root());
        let conversation = match &earlier {
            Some(earlier) => earlier.conversation(&stored)?,
            None => None,
        };
        let replays = earlier.as_ref().is_some_and(|earlier| earlier.replays);
        let mut agent = settings.agent(tools, host.clone())?;
        let mut transcript = None;
        if let Some(conversation) = &conversation {
            agent.resume(conversation).await?;
            if replays && let Some(store) = agent.store() {
                transcript = Some(store.transcript(conversation)?);
            }
        }
        if !agent.tools.runner.confines() {
            host.event(Event::Warning { text: format!("the sandbox is {}", agent.tools.runner.status()) });
        }
        let id = earlier.as_ref().map_or(&agent.conversation().id, |earlier| &earlier.id).clone();
        let has_unknown_calls = earlier.is_some() && !replays;
        host.open_as(&id, has_unknown_calls);
        if let Some(transcript) = &transcript {
            replay(transcript, &host);
        }
        tracing::debug!(session = ?id, cwd = ?host.cwd, ?conversation, replays, has_terminals, "opened a session");

        let modes = modes::state(&agent.gate);
        let result = match earlier {
            None => json!(NewSessionResponse::new(id.clone()).modes(modes)),
            Some(_) if replays => json!(LoadSessionResponse::new().modes(modes)),
            Some(_) => json!(ResumeSessionResponse::new().modes(modes)),
        };
        let mut session = Self { id, stored, agent, settings, host, client };
        session.follow_conversation();
        session.client.respond(&request, Ok(result));
        session.show_commands();
        Ok(session)
    }

    /// Does each job in order, and ends the session's processes once the queue is closed.
    pub async fn serve(mut self, mut jobs: mpsc::UnboundedReceiver<Job>) {
        let mut is_first = true;
        while let Some(job) = self.next_job(&mut jobs, is_first).await {
            match job {
                Job::Prompt(blocks, turn) => {
                    self.answer_prompt(blocks, &turn, is_first).await;
                    is_first = false;
                }
                Job::Save => {
                    self.agent.note_remarks();
                    self.agent.remember_layers();
                }
            }
        }
        self.agent.shut_down().await;
        self.agent.remember_layers();
        tracing::debug!(session = ?self.id, "closed a session");
    }

    async fn answer_prompt(&mut self, blocks: Vec<ContentBlock>, turn: &Turn, is_first: bool) {
        self.host.begin_turn();
        // A client may have dropped the list, which came right on the heels of the session's id.
        if is_first {
            self.show_commands();
        }
        let stop = self.turn_with_live_output(blocks, &turn.cancel).await;
        self.follow_conversation();
        // The protocol wants this reason after a cancellation, whatever else came of the turn.
        let stop = if turn.cancel.is_cancelled() { Ok(StopReason::Cancelled) } else { stop };
        self.host.end_turn();
        tracing::debug!(session = ?self.id, reason = ?stop.as_ref().ok(), "a turn has ended");
        self.client.respond(&turn.request, stop.map(|reason| json!(PromptResponse::new(reason))));
    }

    /// Until the first prompt, it repeats the list of commands while it waits. Zed drops a list that comes before it has
    /// drawn a loaded session, and then refuses to send any command.
    async fn next_job(&mut self, jobs: &mut mpsc::UnboundedReceiver<Job>, is_first: bool) -> Option<Job> {
        if is_first {
            for seconds in REPEAT_SECONDS {
                match tokio::time::timeout(Duration::from_secs(seconds), jobs.recv()).await {
                    Ok(job) => return job,
                    Err(_) => self.show_commands(),
                }
            }
        }
        jobs.recv().await
    }

    async fn turn_with_live_output(
        &mut self,
        blocks: Vec<ContentBlock>,
        cancel: &CancellationToken,
    ) -> Result<StopReason, Error> {
        let host = self.host.clone();
        let mut turn = std::pin::pin!(self.turn(blocks, cancel));
        loop {
            match tokio::time::timeout(OUTPUT_INTERVAL, &mut turn).await {
                Ok(stop) => return stop,
                Err(_) => host.show_output(),
            }
        }
    }

    async fn turn(&mut self, blocks: Vec<ContentBlock>, cancel: &CancellationToken) -> Result<StopReason, Error> {
        // It was cancelled while it waited, and a command such as `/clear` would not look.
        if cancel.is_cancelled() {
            return Ok(StopReason::Cancelled);
        }
        if let Some(reason) = self.agent.gate.ended() {
            return Err(Error::internal(format!("the policy has ended this session: {reason}. Start a new one.")));
        }
        let Prompt { words, attachments } = Prompt::read(blocks, &self.host.cwd, &*self.host)?;
        if let Some((name, argument)) = slash::parse(&words)
            && (slash::is_shared(name) || self.agent.called_skill(&words).is_none())
        {
            // Some editors attach the open file to every message, and a command has no use for it.
            let argument = argument.split("[attachment ").next().unwrap_or_default().trim();
            self.command(name, argument, cancel).await;
            return Ok(StopReason::EndTurn);
        }
        let outcome = self.agent.request_with(&words, attachments, cancel).await;
        let (stop, cause) = match outcome {
            Outcome::Answered(_) => return Ok(StopReason::EndTurn),
            Outcome::Interrupted => return Ok(StopReason::Cancelled),
            Outcome::Failed(Failure::Error, cause) => return Err(Error::internal(cause)),
            Outcome::Failed(Failure::Length, cause) => (StopReason::MaxTokens, cause),
            Outcome::Failed(Failure::Limit, cause) => (StopReason::MaxTurnRequests, cause),
            Outcome::Failed(Failure::Refused, cause) => (StopReason::Refusal, cause),
            Outcome::Terminated(reason) => {
                self.agent.shut_down().await;
                (StopReason::Refusal, format!("Terminated by the policy: {reason}"))
            }
        };
        self.host.say(&cause);
        Ok(stop)
    }

    /// Runs a slash command, and shows what it would have printed in the terminal.
    async fn command(&mut self, name: &str, argument: &str, cancel: &CancellationToken) {
        if !slash::is_shared(name) {
            let known = Vec::from_iter(commands::available(&mut self.agent).iter().map(|it| format!("/{}", it.name)));
            let hint = suggest(&format!("/{name}"), known.iter().map(String::as_str));
            return self.host.say(&format!("error: unknown command /{}{hint}", clip(name, 60)));
        }
        let Self { agent, settings, .. } = self;
        let (done, printed) =
            Screen::capture(async |screen| Commands { agent, settings, screen }.run(name, argument, cancel).await)
                .await;
        self.host.say(&printed);
        if let Err(error) = done {
            self.host.say(&format!("error: {error:#}"));
        }
        match name {
            "plan" => self.host.update(modes::update(&self.agent.gate)),
            "clear" => {
                self.host.update(SessionUpdate::Plan(Plan::new(Vec::new())));
                self.show_commands();
            }
            _ => {}
        }
        self.agent.show_status();
    }

    /// Makes sure that loading this session later leads to the conversation that it is in now.
    /// Another window may have loaded the session meanwhile, and pointed it to a copy.
    fn follow_conversation(&self) {
        if let Err(error) = self.stored.record(&self.id, self.agent.conversation()) {
            let text = format!("the editor may not find this conversation when it loads the session again: {error}");
            self.host.event(Event::Warning { text });
        }
    }

    fn show_commands(&mut self) {
        let update = AvailableCommandsUpdate::new(commands::available(&mut self.agent));
        self.host.update(SessionUpdate::AvailableCommandsUpdate(update));
    }
}

impl Earlier {
    /// Nothing for a session in which nothing has been said yet.
    fn conversation(&self, stored: &Sessions) -> Result<Option<String>, Error> {
        let conversation = stored.conversation(&self.id)?;
        if conversation.is_none() && !stored.is_recorded(&self.id)? {
            return Err(Error::not_found(format!("session `{}` not found in this workspace", clip(&self.id, 60))));
        }
        Ok(conversation)
    }
}
