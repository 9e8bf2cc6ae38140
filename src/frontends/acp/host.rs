//! One session's side of the editor: events become updates, and questions become permission requests.
//!
//! Invariant: the client is told of a tool call before any update or question about it, under an id of its own.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use agent_client_protocol_schema::v1::{
    CLIENT_METHOD_NAMES, ContentBlock, Cost, RequestPermissionRequest, SessionUpdate, ToolCallId, ToolCallStatus,
    ToolCallUpdate, ToolCallUpdateFields, ToolKind, UsageUpdate,
};
use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::feed::{Feed, Voice};
use super::markdown::{block, fenced, inline};
use super::open_call::OpenCall;
use super::rpc::Client;
use super::terminal::Terminal;
use super::{calls, outgoing, permission};
use crate::agent::USUAL_SIZE;
use crate::common::call::{CHECKLIST, Call, UPDATE_PLAN};
use crate::common::secret_values::SecretValues;
use crate::common::state::lock;
use crate::host::{Answer, Approver, Event, Host, Output, Question, Status};
use crate::policy::Verdict;

/// The host of one session's agent. The server's thread shares it, to queue and cancel turns.
pub struct EditorHost {
    client: Arc<Client>,
    /// As the editor spells it, which may be through a symlink.
    pub cwd: PathBuf,
    secrets: SecretValues,
    has_terminals: bool,
    /// Once this is cancelled, nobody is asked anything.
    pub closing: CancellationToken,
    state: Mutex<State>,
}

struct State {
    feed: Feed,
    /// The prompts that have no response yet. The first is running, and all but the last have been cancelled.
    turns: VecDeque<Turn>,
    /// Remarks that wait for a turn, since clients may drop what comes outside one.
    held: Vec<(Voice, String)>,
    /// The calls that have no result yet, by the agent's id.
    open: HashMap<String, OpenCall>,
    /// Whether any of the model's present reply has been shown.
    has_reply: bool,
}

/// A prompt that has no response yet.
#[derive(Clone)]
pub struct Turn {
    /// The id of the `session/prompt` request.
    pub request: Value,
    pub cancel: CancellationToken,
}

/// A permission request that is ready to be sent.
struct Asking<'a> {
    params: Value,
    /// Withdraws the request.
    cancel: CancellationToken,
    made_up: Option<MadeUpCall<'a>>,
}

impl State {
    /// Shows words of ours as a message of their own.
    fn remark(&mut self, voice: Voice, text: String) {
        if self.turns.is_empty() {
            self.held.push((voice, text));
        } else {
            // The line ends keep the fences on lines of their own, whatever the client joins them to.
            self.feed.whole_message(voice, [block(&format!("\n{}\n", fenced("", &text)))]);
        }
    }
}

impl EditorHost {
    pub fn new(client: Arc<Client>, cwd: PathBuf, secrets: SecretValues, has_terminals: bool) -> Self {
        let state = State {
            feed: Feed::new(client.clone(), secrets.clone()),
            turns: VecDeque::new(),
            held: Vec::new(),
            open: HashMap::new(),
            has_reply: false,
        };
        Self { client, cwd, secrets, has_terminals, closing: CancellationToken::new(), state: Mutex::new(state) }
    }

    pub fn open_as(&self, session_id: &str, has_unknown_calls: bool) {
        lock(&self.state).feed.open_as(session_id, has_unknown_calls);
    }

    pub fn turns(&self) -> Vec<Turn> {
        lock(&self.state).turns.clone().into()
    }

    pub fn queue_turn(&self, turn: Turn) {
        lock(&self.state).turns.push_back(turn);
    }

    /// Begins the first turn in the queue.
    pub fn begin_turn(&self) {
        let state = &mut *lock(&self.state);
        state.feed.begin_turn();
        for (voice, text) in std::mem::take(&mut state.held) {
            state.remark(voice, text);
        }
    }

    pub fn end_turn(&self) {
        let state = &mut *lock(&self.state);
        state.feed.end_message();
        state.turns.pop_front();
    }

    pub fn update(&self, update: SessionUpdate) {
        lock(&self.state).feed.send(update);
    }

    /// Shows a whole message that is made of these content blocks.
    pub fn message(&self, voice: Voice, blocks: impl IntoIterator<Item = ContentBlock>) {
        lock(&self.state).feed.whole_message(voice, blocks);
    }

    /// Shows words of ours, which may quote anything.
    pub fn say(&self, text: &str) {
        if !text.trim().is_empty() {
            lock(&self.state).remark(Voice::Agent, text.to_owned());
        }
    }

    /// Shows what running commands have printed since the last time.
    pub fn show_output(&self) {
        let state = &mut *lock(&self.state);
        for call in state.open.values_mut() {
            if let Some(update) = call.news(&self.secrets) {
                state.feed.update_call(update);
            }
        }
    }

    /// Shows that the gate has decided a call.
    fn settle(&self, state: &mut State, id: &str, call: &Call, verdict: Verdict) {
        let Some(open) = state.open.get_mut(id) else { return };
        open.is_settled = true;
        // A refused call's result follows at once, and gives the reason.
        if verdict == Verdict::Allow {
            let content = open.terminal.as_ref().map(Terminal::content).unwrap_or_default();
            let fields = calls::describe(call, &self.cwd).status(ToolCallStatus::InProgress).content(content);
            state.feed.update_call(ToolCallUpdate::new(open.id.clone(), fields));
        }
    }

    fn finish(&self, state: &mut State, id: &str, tool: &str, output: &Output) {
        let Some(open) = state.open.remove(id) else { return };
        state.feed.update_call(open.end(output, &self.cwd));
        if tool == UPDATE_PLAN
            && output.ok
            && let Some(plan) = calls::plan(&output.content)
        {
            state.feed.send(SessionUpdate::Plan(plan));
        }
    }

    async fn request_permission(&self, question: &Question) -> Answer {
        let Some(Asking { params, cancel, mut made_up }) = self.prepare_request(question) else {
            tracing::debug!("the editor is not asked, since the turn is cancelled or the session is not open");
            return Answer::Unavailable;
        };
        let request = self.client.request(CLIENT_METHOD_NAMES.session_request_permission, params);
        let answer = match cancel.run_until_cancelled(request).await {
            Some(result) if !cancel.is_cancelled() => permission::answer(question, result),
            // A yes that comes after the cancellation is too late.
            _ => Answer::No(String::new()),
        };
        tracing::debug!(?answer, is_cancelled = cancel.is_cancelled(), "a question in the editor has ended");
        if let Some(call) = &mut made_up {
            call.is_allowed = answer.is_yes() || answer == Answer::Downloads;
        }
        answer
    }

    /// Nothing if nobody may be asked now.
    fn prepare_request(&self, question: &Question) -> Option<Asking<'_>> {
        let state = &mut *lock(&self.state);
        let cancel = state.turns.front().map_or(&self.closing, |turn| &turn.cancel).clone();
        let session_id = state.feed.session_id().filter(|_| !cancel.is_cancelled())?;
        let content = permission::content(question, &self.cwd);
        let own = question.call_id.as_ref().and_then(|id| state.open.get(id)).filter(|call| !call.is_settled);
        let mut made_up = None;
        let mut call = match own {
            Some(own) => ToolCallUpdate::new(own.id.clone(), own.described.clone().content(content)),
            // A question that a running call raises gets a call of its own, or live output would replace its text.
            None => {
                let fields =
                    ToolCallUpdateFields::new().title(inline(&question.title)).kind(ToolKind::Other).content(content);
                let id = state.feed.announce("question", fields.clone(), None);
                // Dropping this takes the lock that is held here, so nothing below may return early.
                made_up = Some(MadeUpCall { host: self, id: id.clone(), is_allowed: false });
                ToolCallUpdate::new(id, fields)
            }
        };
        let fields = &mut call.fields;
        // Zed shows a command's title whole and as plain text, where a reason would read as more of the command.
        if !(self.has_terminals && fields.kind == Some(ToolKind::Execute)) {
            fields.title = Some(permission::title(question, fields.title.as_deref().unwrap_or_default()));
        }
        // Some clients show only the diff of an `edit`, which would hide the proposed rules and their witness.
        if permission::offers_expansion(question) {
            fields.kind = Some(ToolKind::Other);
        }
        let request = RequestPermissionRequest::new(session_id, call, permission::options(question));
        Some(Asking { params: outgoing::permission_request(&request, &self.secrets), cancel, made_up })
    }
}

/// The tool call that a question hangs on if it has none. It ends when this is dropped, as when the question lapses.
struct MadeUpCall<'a> {
    host: &'a EditorHost,
    id: ToolCallId,
    is_allowed: bool,
}

impl Drop for MadeUpCall<'_> {
    fn drop(&mut self) {
        let fields = ToolCallUpdateFields::new().status(calls::ended(self.is_allowed));
        lock(&self.host.state).feed.update_call(ToolCallUpdate::new(self.id.clone(), fields));
    }
}

impl Approver for EditorHost {
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Answer> {
        Box::pin(self.request_permission(question))
    }
}

impl Host for EditorHost {
    fn call_proposed(&self, id: &str, call: &Call) {
        let state = &mut *lock(&self.state);
        let described = calls::describe(call, &self.cwd);
        let terminal = (self.has_terminals && described.kind == Some(ToolKind::Execute)).then(Terminal::new);
        let shown_id = state.feed.announce(id, described.clone(), terminal.as_ref().map(Terminal::info));
        state.open.insert(id.to_owned(), OpenCall::new(shown_id, described, terminal));
    }

    fn event(&self, event: Event) {
        let state = &mut *lock(&self.state);
        match event {
            Event::Thinking => {
                state.feed.end_message();
                state.has_reply = false;
            }
            Event::Text { text } => {
                state.has_reply = true;
                state.feed.stream(Voice::Agent, &text);
            }
            Event::Reasoning { text } => state.feed.stream(Voice::Thought, &text),
            // The protocol cannot take text back.
            Event::Retry { text } if state.has_reply => {
                state.has_reply = false;
                state.remark(Voice::Agent, format!("The reply above broke off, and is void: {text}"));
            }
            Event::Retry { text } | Event::Policy { text } => state.remark(Voice::Thought, text),
            Event::ToolCall { id, call, decision, .. } => self.settle(state, &id, &call, decision),
            Event::ToolOutput { id, text } => {
                if let Some(call) = state.open.get_mut(&id) {
                    call.push_output(&text, &self.secrets);
                }
            }
            Event::ToolResult { id, tool, output } => self.finish(state, &id, &tool, &output),
            // The plan of a loaded conversation is shown as a plan.
            Event::Notice { text } if text.starts_with(CHECKLIST) => {}
            Event::Notice { text } => state.remark(Voice::Agent, text),
            Event::Warning { text } => state.remark(Voice::Agent, format!("Warning: {text}")),
        }
    }

    fn status(&self, Status { context: (used, size), cost }: Status) {
        let cost = cost.map(|amount| Cost::new(amount, "USD"));
        self.update(SessionUpdate::UsageUpdate(UsageUpdate::new(used, size.unwrap_or(USUAL_SIZE)).cost(cost)));
    }
}
