//! One session: an agent on a thread of its own, so that work which blocks holds up no other session.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::host::{EditorHost, Turn};
use super::mcp_servers::{self, McpServer};
use super::prompt::{Block, Prompt};
use super::replay::replay;
use super::rpc::{Client, Code, Error};
use super::stored::Sessions;
use crate::agent::{Agent, Failure, Outcome, switch_plan};
use crate::common::text::{clip, one_line, suggest, visible};
use crate::frontends::setup::flags::Flags;
use crate::frontends::setup::settings::Settings;
use crate::frontends::slash::{self, Commands};
use crate::frontends::terminal::Screen;
use crate::gate::Gate;
use crate::host::{Event, Host};
use crate::tools::Toolbox;

/// How often a running command's output is sent.
const OUTPUT_INTERVAL: Duration = Duration::from_millis(100);
/// The seconds between repeats of the list of commands, since a long session takes a client longer to draw.
const REPEAT_SECONDS: [u64; 3] = [1, 3, 10];
/// As much as the main thread has, on which the REPL runs the same agent.
const STACK_BYTES: usize = 8 << 20;
const DEFAULT_MODE: &str = "default";
const PLAN_MODE: &str = "plan";

/// What a session is opened with.
pub struct Opening {
    /// The id of the request, which is answered once the session is open.
    pub request: Value,
    pub flags: Flags,
    pub cwd: PathBuf,
    pub servers: Vec<McpServer>,
    pub earlier: Option<Earlier>,
    /// Whether the client shows commands in display-only terminals.
    pub has_terminals: bool,
}

/// A session that is picked up again.
pub struct Earlier {
    pub id: String,
    pub replays: bool,
}

enum Job {
    Prompt(Vec<Block>, Turn),
    /// Stores a change of mode.
    Save,
}

/// The server's end of a session. None of it waits for a turn, except `close`.
pub struct Handle {
    pub id: String,
    pub host: Arc<EditorHost>,
    gate: Arc<Gate>,
    tools: Toolbox,
    jobs: mpsc::UnboundedSender<Job>,
    ended: CancellationToken,
}

impl Handle {
    /// On success the request has been answered.
    pub async fn open(opening: Opening, client: Arc<Client>) -> Result<Self, Error> {
        let (runtime, (opened, outcome)) = (tokio::runtime::Handle::current(), oneshot::channel());
        let live = async move || {
            let ((jobs, queue), ended) = (mpsc::unbounded_channel(), CancellationToken::new());
            let _ended = ended.clone().drop_guard();
            match Session::open(opening, client).await {
                Err(error) => drop(opened.send(Err(error))),
                Ok(session) => {
                    let (gate, tools) = (session.agent.gate.clone(), session.agent.tools.clone());
                    drop(opened.send(Ok(Self {
                        id: session.id.clone(),
                        host: session.host.clone(),
                        gate,
                        tools,
                        jobs,
                        ended,
                    })));
                    session.serve(queue).await;
                }
            }
        };
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || runtime.block_on(live()))?;
        outcome.await?
    }

    /// The request is answered when the turn ends.
    pub fn prompt(&self, request: &Value, blocks: Vec<Block>) -> Result<(), Error> {
        self.ensure_idle()?;
        let turn = Turn { request: request.clone(), cancel: self.host.closing.child_token() };
        self.host.queue_turn(turn.clone());
        self.jobs.send(Job::Prompt(blocks, turn)).map_err(|_| Code::Internal.because("the session has ended"))
    }

    /// A cancelled turn does not count, since a client may send the next message without waiting for its end.
    pub fn ensure_idle(&self) -> Result<(), Error> {
        let busy = || Code::InvalidRequest.because("the session is in the middle of a turn; wait for it, or cancel it");
        self.host.turns().iter().all(|turn| turn.cancel.is_cancelled()).then_some(()).ok_or_else(busy)
    }

    /// Binds the next call, even in the middle of a turn.
    pub fn set_mode(&self, mode: &str) -> Result<(), Error> {
        let modes = [DEFAULT_MODE, PLAN_MODE];
        if !modes.contains(&mode) {
            return Err(Code::InvalidParams.because(format!(
                "unknown mode `{}`{}",
                clip(mode, 60),
                suggest(mode, modes)
            )));
        }
        if mode != mode_of(&self.gate) {
            switch_plan(&self.gate, &self.tools, mode == PLAN_MODE)?;
            drop(self.jobs.send(Job::Save));
        }
        show_mode(&self.host, &self.gate);
        Ok(())
    }

    /// Cancels the turn, and returns once that is answered and the session's processes have ended.
    pub async fn close(self) {
        self.host.closing.cancel();
        drop(self.jobs);
        self.ended.cancelled().await;
    }
}

fn mode_of(gate: &Gate) -> &'static str {
    if gate.layers().is_planning() { PLAN_MODE } else { DEFAULT_MODE }
}

fn show_mode(host: &EditorHost, gate: &Gate) {
    host.update(json!({"sessionUpdate": "current_mode_update", "currentModeId": mode_of(gate)}));
}

struct Session {
    id: String,
    stored: Sessions,
    agent: Agent,
    settings: Settings,
    host: Arc<EditorHost>,
    client: Arc<Client>,
}

impl Session {
    async fn open(opening: Opening, client: Arc<Client>) -> Result<Self, Error> {
        let Opening { request, mut flags, cwd, servers, earlier, has_terminals } = opening;
        flags.places.workspace = Some(cwd.clone());
        let mut settings = Settings::with_flags(&flags)?;
        let host = Arc::new(EditorHost::new(client.clone(), cwd, settings.secrets(), has_terminals));
        mcp_servers::add(servers, &mut settings, &*host);
        let tools = settings.toolbox()?;
        let stored = Sessions::of(&settings.state, tools.workspace.root());
        let conversation = earlier.as_ref().map(|earlier| earlier.conversation(&stored)).transpose()?.flatten();
        let mut agent = settings.agent(tools, host.clone())?;
        let mut transcript = None;
        if let Some(conversation) = &conversation {
            agent.resume(conversation).await?;
            let store = agent.store().filter(|_| earlier.as_ref().is_some_and(|earlier| earlier.replays));
            transcript = store.map(|store| store.transcript(conversation)).transpose()?;
        }
        if !agent.tools.runner.confines() {
            host.event(Event::Warning { text: format!("the sandbox is {}", agent.tools.runner.status()) });
        }
        let id = earlier.as_ref().map_or(&agent.conversation().id, |earlier| &earlier.id).clone();
        host.open_as(&id, earlier.as_ref().is_some_and(|earlier| !earlier.replays));
        transcript.iter().for_each(|transcript| replay(transcript, &host));

        let modes = json!([
            {"id": DEFAULT_MODE, "name": "Default", "description": "Do what the policy allows"},
            {"id": PLAN_MODE, "name": "Plan", "description": "Look and plan, but change nothing"},
        ]);
        let mut result = json!({"modes": {"currentModeId": mode_of(&agent.gate), "availableModes": modes}});
        if earlier.is_none() {
            result["sessionId"] = json!(id);
        }
        let mut session = Self { id, stored, agent, settings, host, client };
        session.follow_conversation();
        session.client.respond(&request, Ok(result));
        session.show_commands();
        Ok(session)
    }

    async fn serve(mut self, mut jobs: mpsc::UnboundedReceiver<Job>) {
        let mut is_first = true;
        while let Some(job) = self.next_job(&mut jobs, is_first).await {
            let Job::Prompt(blocks, turn) = job else {
                self.agent.note_remarks();
                self.agent.remember_layers();
                continue;
            };
            self.host.begin_turn();
            // A client may have dropped the list, which came right on the heels of the session's id.
            if std::mem::take(&mut is_first) {
                self.show_commands();
            }
            let stop = self.turn_with_live_output(blocks, &turn.cancel).await;
            self.follow_conversation();
            // The protocol wants this reason after a cancellation, whatever else came of the turn.
            let stop = if turn.cancel.is_cancelled() { Ok("cancelled") } else { stop };
            self.host.end_turn();
            self.client.respond(&turn.request, stop.map(|reason| json!({"stopReason": reason})));
        }
        self.agent.shut_down().await;
        self.agent.remember_layers();
    }

    /// Zed drops a list of commands that comes before it has drawn a loaded session, and then refuses to send any.
    async fn next_job(&mut self, jobs: &mut mpsc::UnboundedReceiver<Job>, is_first: bool) -> Option<Job> {
        for seconds in REPEAT_SECONDS.into_iter().filter(|_| is_first) {
            match tokio::time::timeout(Duration::from_secs(seconds), jobs.recv()).await {
                Ok(job) => return job,
                Err(_) => self.show_commands(),
            }
        }
        jobs.recv().await
    }

    async fn turn_with_live_output(
        &mut self,
        blocks: Vec<Block>,
        cancel: &CancellationToken,
    ) -> Result<&'static str, Error> {
        let host = self.host.clone();
        let mut turn = std::pin::pin!(self.turn(blocks, cancel));
        loop {
            match tokio::time::timeout(OUTPUT_INTERVAL, &mut turn).await {
                Ok(stop) => return stop,
                Err(_) => host.show_output(),
            }
        }
    }

    /// Gives the stop reason.
    async fn turn(&mut self, blocks: Vec<Block>, cancel: &CancellationToken) -> Result<&'static str, Error> {
        // It was cancelled while it waited, and a command such as `/clear` would not look.
        if cancel.is_cancelled() {
            return Ok("cancelled");
        }
        if let Some(reason) = self.agent.gate.ended() {
            return Err(
                Code::Internal.because(format!("the policy has ended this session: {reason}. Start a new one."))
            );
        }
        let Prompt { words, attachments } = Prompt::read(blocks, &self.host.cwd, &*self.host)?;
        if let Some((name, argument)) = slash::parse(&words)
            && (slash::is_shared(name) || self.agent.called_skill(&words).is_none())
        {
            // Some editors attach the open file to every message, and a command has no use for it.
            let argument = argument.split("[attachment ").next().unwrap_or_default().trim();
            self.command(name, argument, cancel).await;
            return Ok("end_turn");
        }
        let outcome = self.agent.request_with(&words, attachments, cancel).await;
        let (stop, cause) = match outcome {
            Outcome::Answered(_) => return Ok("end_turn"),
            Outcome::Interrupted => return Ok("cancelled"),
            Outcome::Failed(Failure::Error, cause) => return Err(Code::Internal.because(cause)),
            Outcome::Failed(Failure::Length, cause) => ("max_tokens", cause),
            Outcome::Failed(Failure::Limit, cause) => ("max_turn_requests", cause),
            Outcome::Failed(Failure::Refused, cause) => ("refusal", cause),
            Outcome::Terminated(reason) => {
                self.agent.shut_down().await;
                ("refusal", format!("Terminated by the policy: {reason}"))
            }
        };
        self.host.say(&cause);
        Ok(stop)
    }

    async fn command(&mut self, name: &str, argument: &str, cancel: &CancellationToken) {
        if !slash::is_shared(name) {
            let known = Vec::from_iter(self.commands().into_iter().map(|(name, _)| format!("/{name}")));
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
            "plan" => show_mode(&self.host, &self.agent.gate),
            "clear" => {
                self.host.update(json!({"sessionUpdate": "plan", "entries": []}));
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

    /// Each command's name and description. A built-in command hides a skill of its name.
    fn commands(&mut self) -> Vec<(String, String)> {
        let built_in = slash::COMMANDS.iter().map(|(name, does)| (name[1..].to_owned(), (*does).to_owned()));
        let skills = self.agent.skills().iter().filter(|skill| !slash::is_shared(&skill.name));
        let skills = skills.map(|skill| {
            (skill.name.clone(), format!("skill: {}", one_line(&visible(&clip(&skill.description, 100)))))
        });
        built_in.filter(|(name, _)| slash::is_shared(name)).chain(skills).collect()
    }

    fn show_commands(&mut self) {
        let describe = |(name, description): (String, String)| {
            let hint = match name.as_str() {
                "grants" => Some("revoke N"),
                "add-dir" | "reveal" => Some("path"),
                "model" => Some("name"),
                name => (!slash::is_shared(name)).then_some("request"),
            };
            json!({"name": name, "description": description, "input": hint.map(|hint| json!({"hint": hint}))})
        };
        let commands = Vec::from_iter(self.commands().into_iter().map(describe));
        self.host.update(json!({"sessionUpdate": "available_commands_update", "availableCommands": commands}));
    }
}

impl Earlier {
    /// Nothing for a session in which nothing has been said yet.
    fn conversation(&self, stored: &Sessions) -> Result<Option<String>, Error> {
        let conversation = stored.conversation(&self.id)?;
        if conversation.is_none() && !stored.is_recorded(&self.id)? {
            return Err(Code::NotFound.because(format!("session `{}` not found in this workspace", clip(&self.id, 60))));
        }
        Ok(conversation)
    }
}
