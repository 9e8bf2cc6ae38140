//! One session's side of the editor: events become updates, and questions become permission requests.
//!
//! Invariant: the client is told of a tool call before any update or question about it, under an id of its own.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::markdown::{block, fenced, inline};
use super::prose::Prose;
use super::rpc::Client;
use super::terminal::Terminal;
use super::{calls, permission};
use crate::agent::USUAL_SIZE;
use crate::common::call::{CHECKLIST, Call, UPDATE_PLAN};
use crate::common::secret_values::SecretValues;
use crate::common::state::lock;
use crate::host::{Answer, Approver, Event, Host, Output, Question, Status};
use crate::policy::Verdict;

pub const USER: &str = "user_message_chunk";
pub const AGENT: &str = "agent_message_chunk";
const THOUGHT: &str = "agent_thought_chunk";
/// How much of a running command's output is shown. Each update replaces the last, so it cannot be all.
const LIVE_BYTES: usize = 8 << 10;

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

#[derive(Default)]
struct State {
    /// Absent until the session is open.
    session_id: Option<String>,
    /// The prompts that have no response yet. The first is running, and all but the last have been cancelled.
    turns: VecDeque<Turn>,
    /// Remarks that wait for a turn, since clients may drop what comes outside one.
    held: Vec<(&'static str, String)>,
    /// The calls that have no result yet, by the agent's id.
    open: HashMap<String, OpenCall>,
    /// The agent may use an id again, as for attachments and after compacting. The client would take it for the old call.
    used_ids: HashSet<String>,
    /// The session was resumed with no replay, so the client may hold calls whose ids are not among those.
    has_unknown_calls: bool,
    /// The kind and the id of the message that is being streamed.
    message: Option<(&'static str, String)>,
    /// That message, if it is the model's, with its kind.
    prose: Option<(&'static str, Prose)>,
    /// Whether the last update was text, to which a client may join the next without a gap.
    after_text: bool,
    /// Whether any of the model's present reply has been shown.
    has_reply: bool,
}

#[derive(Clone)]
pub struct Turn {
    /// The id of the `session/prompt` request.
    pub request: Value,
    pub cancel: CancellationToken,
}

#[derive(Default)]
struct OpenCall {
    id: String,
    /// Is repeated in a question, since some clients show nothing else.
    described: Value,
    is_settled: bool,
    output: String,
    has_new_output: bool,
    /// Takes the output instead, if the client has terminals and this is a command.
    terminal: Option<Terminal>,
}

impl EditorHost {
    pub fn new(client: Arc<Client>, cwd: PathBuf, secrets: SecretValues, has_terminals: bool) -> Self {
        Self { client, cwd, secrets, has_terminals, closing: CancellationToken::new(), state: Mutex::default() }
    }

    pub fn open_as(&self, session_id: &str, has_unknown_calls: bool) {
        let state = &mut *lock(&self.state);
        (state.session_id, state.has_unknown_calls) = (Some(session_id.to_owned()), has_unknown_calls);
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
        (state.message, state.after_text) = (None, false);
        std::mem::take(&mut state.held).into_iter().for_each(|(kind, text)| self.remark(state, kind, text));
    }

    pub fn end_turn(&self) {
        let state = &mut *lock(&self.state);
        self.end_message(state);
        state.turns.pop_front();
    }

    pub fn update(&self, update: Value) {
        self.send(&lock(&self.state), update);
    }

    /// Shows a whole message that is made of these content blocks.
    pub fn message(&self, kind: &'static str, blocks: impl IntoIterator<Item = Value>) {
        let state = &mut *lock(&self.state);
        self.end_message(state);
        blocks.into_iter().for_each(|content| self.chunk(state, kind, content));
        self.end_message(state);
    }

    /// Shows words of ours, which may quote anything.
    pub fn say(&self, text: &str) {
        if !text.trim().is_empty() {
            self.remark(&mut lock(&self.state), AGENT, text.to_owned());
        }
    }

    /// Shows what running commands have printed since the last time.
    pub fn show_output(&self) {
        let state = &mut *lock(&self.state);
        let news = |call: &mut OpenCall| match &mut call.terminal {
            Some(terminal) => terminal.news(&self.secrets),
            None => {
                std::mem::take(&mut call.has_new_output).then(|| json!({"content": [calls::text("", &call.output)]}))
            }
        };
        let updates = Vec::from_iter(state.open.values_mut().filter_map(|call| Some((call.id.clone(), news(call)?))));
        updates.into_iter().for_each(|(id, fields)| self.update_call(state, &id, fields));
    }

    fn send(&self, state: &State, update: Value) {
        if let Some(session_id) = &state.session_id {
            self.client.notify("session/update", self.without_keys(json!({"sessionId": session_id, "update": update})));
        }
    }

    /// An editor stores what it is sent. Live output and the file in a question have not been through the executor.
    fn without_keys(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.secrets.without_keys(text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.without_keys(item)).collect(),
            Value::Object(fields) => fields.into_iter().map(|(name, it)| (name, self.without_keys(it))).collect(),
            other => other,
        }
    }

    /// Shows a piece of the model's own text.
    fn stream(&self, state: &mut State, kind: &'static str, text: &str) {
        if state.prose.as_ref().is_some_and(|(present, _)| *present != kind) {
            self.end_message(state);
        }
        let shown = state.prose.get_or_insert((kind, Prose::default())).1.push(text);
        if !shown.is_empty() {
            self.chunk(state, kind, block(&shown));
        }
    }

    fn end_message(&self, state: &mut State) {
        let rest = state.prose.take().map(|(kind, prose)| (kind, prose.finish()));
        if let Some((kind, text)) = rest.filter(|(_, text)| !text.is_empty()) {
            self.chunk(state, kind, block(&text));
        }
        state.message = None;
    }

    fn chunk(&self, state: &mut State, kind: &'static str, mut content: Value) {
        if state.message.as_ref().is_none_or(|(present, _)| *present != kind) {
            let follows_text = std::mem::replace(&mut state.after_text, kind == AGENT) && kind == AGENT;
            if let Some(Value::String(text)) = content.get_mut("text").filter(|_| follows_text) {
                text.insert_str(0, "\n\n");
            }
            state.message = Some((kind, format!("{:016x}", fastrand::u64(..))));
        }
        let id = state.message.as_ref().map(|(_, id)| id);
        self.send(state, json!({"sessionUpdate": kind, "messageId": id, "content": content}));
    }

    fn remark(&self, state: &mut State, kind: &'static str, text: String) {
        if state.turns.is_empty() {
            return state.held.push((kind, text));
        }
        // The line ends keep the fences on lines of their own, whatever the client joins them to.
        self.end_message(state);
        self.chunk(state, kind, block(&format!("\n{}\n", fenced("", &text))));
        self.end_message(state);
    }

    /// Tells the client of a new call, and gives the id by which the client knows it.
    fn announce(&self, state: &mut State, wanted_id: &str, mut fields: Value) -> String {
        let is_free = !state.has_unknown_calls && state.used_ids.insert(wanted_id.to_owned());
        let id = if is_free { wanted_id.to_owned() } else { format!("{wanted_id}-{:016x}", fastrand::u64(..)) };
        (fields["sessionUpdate"], fields["toolCallId"], fields["status"]) =
            ("tool_call".into(), json!(id), "pending".into());
        self.end_message(state);
        state.after_text = false;
        self.send(state, fields);
        id
    }

    fn update_call(&self, state: &State, id: &str, mut fields: Value) {
        (fields["sessionUpdate"], fields["toolCallId"]) = ("tool_call_update".into(), id.into());
        self.send(state, fields);
    }

    fn settle(&self, state: &mut State, id: &str, call: &Call, verdict: Verdict) {
        let Some(open) = state.open.get_mut(id) else { return };
        open.is_settled = true;
        // A refused call's result follows at once, and gives the reason.
        if verdict == Verdict::Allow {
            let (id, mut fields) = (open.id.clone(), calls::describe(call, &self.cwd));
            let content = open.terminal.as_ref().map_or(json!([]), Terminal::content);
            (fields["status"], fields["content"]) = ("in_progress".into(), content);
            self.update_call(state, &id, fields);
        }
    }

    fn finish(&self, state: &mut State, id: &str, tool: &str, output: &Output) {
        let Some(open) = state.open.remove(id) else { return };
        let mut fields = calls::result(output, &self.cwd);
        match open.terminal {
            // Zed's terminal can hide its first line, which here is the reason. It does show the text of other kinds.
            Some(terminal) if terminal.is_blank() && output.content.starts_with(calls::DENIED) => {
                fields["kind"] = "other".into()
            }
            Some(terminal) => fields = terminal.end(output),
            None => {}
        }
        self.update_call(state, &open.id, fields);
        if let Some(plan) = calls::plan(&output.content).filter(|_| tool == UPDATE_PLAN && output.ok) {
            self.send(state, plan);
        }
    }

    async fn request_permission(&self, question: &Question) -> Answer {
        let (params, cancel, mut made_up) = {
            let state = &mut *lock(&self.state);
            let cancel = state.turns.front().map_or(&self.closing, |turn| &turn.cancel).clone();
            let Some(session_id) = state.session_id.clone().filter(|_| !cancel.is_cancelled()) else {
                return Answer::Unavailable;
            };
            let content = permission::content(question, &self.cwd);
            let own = question.call_id.as_ref().and_then(|id| state.open.get(id)).filter(|call| !call.is_settled);
            let (mut call, made_up) = match own {
                Some(own) => {
                    let mut call = own.described.clone();
                    call["toolCallId"] = json!(own.id);
                    (call, None)
                }
                // A question that a running call raises gets a call of its own, or live output would replace its text.
                None => {
                    let mut call = json!({"title": inline(&question.title), "kind": "other", "content": content});
                    let id = self.announce(state, "question", call.clone());
                    call["toolCallId"] = json!(id);
                    (call, Some(MadeUpCall { host: self, id, is_allowed: false }))
                }
            };
            // Zed shows a command's title whole and as plain text, where a reason would read as more of the command.
            if !(self.has_terminals && call["kind"] == "execute") {
                call["title"] = permission::title(question, call["title"].as_str().unwrap_or_default()).into();
            }
            call["content"] = content;
            // Some clients show only the diff of an `edit`, which would hide the proposed rules and their witness.
            if permission::offers_expansion(question) {
                call["kind"] = "other".into();
            }
            let params = json!({"sessionId": session_id, "toolCall": call, "options": permission::options(question)});
            (self.without_keys(params), cancel, made_up)
        };
        let result = cancel.run_until_cancelled(self.client.request("session/request_permission", params)).await;
        // A yes that comes after the cancellation is too late.
        let result = result.filter(|_| !cancel.is_cancelled());
        let answer = result.map_or(Answer::No(String::new()), |result| permission::answer(question, result));
        if let Some(call) = &mut made_up {
            call.is_allowed = answer.is_yes() || answer == Answer::Downloads;
        }
        answer
    }
}

/// The tool call that a question hangs on if it has none. It ends when this is dropped, as when the question lapses.
struct MadeUpCall<'a> {
    host: &'a EditorHost,
    id: String,
    is_allowed: bool,
}

impl Drop for MadeUpCall<'_> {
    fn drop(&mut self) {
        let status = if self.is_allowed { "completed" } else { "failed" };
        self.host.update_call(&lock(&self.host.state), &self.id, json!({"status": status}));
    }
}

impl Approver for EditorHost {
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Answer> {
        Box::pin(self.request_permission(question))
    }
}

impl Host for EditorHost {
    fn call_proposed(&self, id: &str, call: &Call) {
        let (state, described) = (&mut *lock(&self.state), calls::describe(call, &self.cwd));
        let terminal = (self.has_terminals && described["kind"] == "execute").then(Terminal::new);
        let mut fields = described.clone();
        if let Some(terminal) = &terminal {
            fields["_meta"] = terminal.info();
        }
        let open = OpenCall { id: self.announce(state, id, fields), described, terminal, ..OpenCall::default() };
        state.open.insert(id.to_owned(), open);
    }

    fn event(&self, event: Event) {
        let state = &mut *lock(&self.state);
        match event {
            Event::Thinking => {
                self.end_message(state);
                state.has_reply = false;
            }
            Event::Text { text } => {
                state.has_reply = true;
                self.stream(state, AGENT, &text);
            }
            Event::Reasoning { text } => self.stream(state, THOUGHT, &text),
            // The protocol cannot take text back.
            Event::Retry { text } if std::mem::take(&mut state.has_reply) => {
                self.remark(state, AGENT, format!("The reply above broke off, and is void: {text}"));
            }
            Event::Retry { text } | Event::Policy { text } => self.remark(state, THOUGHT, text),
            Event::ToolCall { id, call, decision, .. } => self.settle(state, &id, &call, decision),
            Event::ToolOutput { id, text } => {
                let Some(call) = state.open.get_mut(&id) else { return };
                if let Some(terminal) = &mut call.terminal {
                    terminal.push(&text, &self.secrets);
                } else {
                    call.output += &text;
                    call.output.drain(..call.output.ceil_char_boundary(call.output.len().saturating_sub(LIVE_BYTES)));
                    call.has_new_output = true;
                }
            }
            Event::ToolResult { id, tool, output } => self.finish(state, &id, &tool, &output),
            // The plan of a loaded conversation is shown as a plan.
            Event::Notice { text } if text.starts_with(CHECKLIST) => {}
            Event::Notice { text } => self.remark(state, AGENT, text),
            Event::Warning { text } => self.remark(state, AGENT, format!("Warning: {text}")),
        }
    }

    fn status(&self, Status { context: (used, size), cost }: Status) {
        let cost = cost.map(|amount| json!({"amount": amount, "currency": "USD"}));
        self.update(
            json!({"sessionUpdate": "usage_update", "used": used, "size": size.unwrap_or(USUAL_SIZE), "cost": cost}),
        );
    }
}
