//! The one path from a call to its effect, for the agent and for every front end.
//!
//! [`Executor::judge`] gives a verdict and runs nothing. [`Executor::execute`] has the call prepared, has the gate
//! authorize it, tells the [`Hook`]s, runs it, and strikes keys from its result. A front end brings its tools as a
//! [`Toolset`] and answers questions as a [`Host`](crate::host::Host); it never sequences these steps itself.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::common::call::{Call, ToolError, Traits};
use crate::common::secret_values::SecretValues;
use crate::gate::{Gate, Intent, Permit, Prepared, Refusal, Running};
use crate::host::{Event, Output, Question};
use crate::policy::Verdict;

/// Takes calls through the gate and on to their tools. Its clones share one gate.
#[derive(Clone)]
pub struct Executor {
    pub gate: Arc<Gate>,
    /// These are struck from every result.
    secrets: SecretValues,
    /// Its results are attachments, which no rule's `from` can rely on.
    attaches: bool,
}

/// Works out what calls would really do.
pub trait Prepare: Sync {
    /// What carries out a prepared call. It holds its own arguments, so that what runs is what was judged.
    type Action: Send;

    fn prepare(&self, call: Call) -> Result<Prepared<Self::Action>, ToolError>;
}

/// Tools that can also be run.
pub trait Toolset: Prepare {
    type Output: CallResult;

    fn run(&self, permit: Permit<Self::Action>, context: &CallContext) -> impl Future<Output = Self::Output> + Send;
}

/// A result in the form that a front end passes on.
pub trait CallResult: From<NotRun> + Send {
    /// Adds a remark for the model.
    fn add_note(&mut self, _note: &str) {}

    /// Replaces each piece of its text.
    fn rewrite(&mut self, _change: &dyn Fn(&mut String)) {}

    /// What a model would read.
    fn text(&self) -> String {
        String::new()
    }

    /// What the tool itself gave, and whether it succeeded. Nothing if the call is run elsewhere.
    fn take_data(&mut self) -> Option<(String, bool)> {
        None
    }
}

/// Why a call did not run.
pub enum NotRun {
    Unprepared(ToolError),
    Refused(Refusal),
    /// A terminate rule had ended the session before the call was made.
    Ended(Refusal),
    Cancelled,
}

/// Something that follows each call: the policy model, or the stored conversation.
pub trait Hook: Sync {
    /// Comes before the gate judges the call. `given` is the call as the model or the client wrote it.
    fn prepared(&self, _call_id: Option<&str>, _given: &Call, _intent: &Intent) {}

    /// Comes once the call is settled, and before it runs.
    fn before<'a>(&'a self, call: &'a Settled) -> BoxFuture<'a, Option<After<'a>>>;
}

/// What a hook does once the call is over. It is given a way to get the result's text.
pub type After<'a> = Box<dyn FnOnce(&dyn Fn() -> String) + Send + 'a>;

/// A call that the gate has allowed or refused, after any question.
pub struct Settled {
    pub call_id: Option<String>,
    /// With its defaults filled in and its paths resolved.
    pub call: Call,
    pub traits: Traits,
    pub verdict: Verdict,
    pub reason: String,
    /// Whether the person was asked about this call.
    pub asked: bool,
}

impl Settled {
    fn new<T>(call_id: Option<String>, call: Call, traits: Traits, authorized: &Result<Permit<T>, Refusal>) -> Self {
        let (verdict, reason, asked) = match authorized {
            Ok(permit) => (Verdict::Allow, permit.reason().to_owned(), permit.asked()),
            Err(refusal) => (refusal.verdict, refusal.reason.clone(), refusal.asked),
        };
        Self { call_id, call, traits, verdict, reason, asked }
    }
}

/// What a verdict of [`Executor::judge`] is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Judging {
    /// To learn what would happen. Nothing is logged, and no update fires.
    DryRun,
    /// Another program asks the person and runs the call, so the verdict is logged and its updates fire.
    ForAnotherProgram,
}

/// The verdict that a call would get.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checked {
    /// What would become of the call.
    pub verdict: Verdict,
    /// Why, in plain words.
    pub reason: String,
}

impl From<ToolError> for Checked {
    fn from(error: ToolError) -> Self {
        Self { verdict: Verdict::Deny, reason: error.to_string() }
    }
}

impl Executor {
    pub fn new(gate: Gate, secrets: SecretValues) -> Self {
        Self { gate: Arc::new(gate), secrets, attaches: false }
    }

    /// The same executor, for calls that attach a file to the person's message.
    pub fn for_attachments(&self) -> Self {
        Self { attaches: true, ..self.clone() }
    }

    /// The verdict on a call, and a note on arguments that it would lose. Nobody is asked and nothing runs.
    pub fn judge(
        &self,
        tools: &impl Prepare,
        call: Call,
        purpose: Judging,
    ) -> Result<(Checked, Option<String>), ToolError> {
        // For another program, `enforce` below gives this same verdict, and logs it too.
        if let Some(reason) = self.gate.ended()
            && purpose == Judging::DryRun
        {
            return Ok((Checked { verdict: Verdict::Terminate, reason }, None));
        }
        let Prepared { intent, note, .. } = tools.prepare(call)?;
        let judgement = self.gate.layers().judge(&intent);
        let (verdict, reason) = match purpose {
            Judging::DryRun => (judgement.verdict(), judgement.reason()),
            Judging::ForAnotherProgram => self.gate.enforce(&intent, &judgement),
        };
        Ok((Checked { verdict, reason }, note))
    }

    /// Carries a call from the model or the client to its result. Every outcome gives a truthful result.
    pub async fn execute<T: Toolset>(
        &self,
        tools: &T,
        call: Call,
        context: &CallContext,
        hooks: &[&dyn Hook],
    ) -> T::Output {
        let span = tracing::info_span!("call", id = context.call_id, tool = self.redact(&call.tool));
        match self.carry_out(tools, &call, context, hooks).instrument(span).await {
            Ok(result) => result,
            Err(why) => self.without_secrets(why.into()),
        }
    }

    /// The steps of [`Self::execute`]. It fails only for a call that got no verdict, since a refusal is a result that
    /// the hooks must see.
    async fn carry_out<T: Toolset>(
        &self,
        tools: &T,
        call: &Call,
        context: &CallContext,
        hooks: &[&dyn Hook],
    ) -> Result<T::Output, NotRun> {
        if let Some(refusal) = self.gate.refusal_after_end() {
            tracing::debug!("the call is not started, because the policy has ended the session");
            return Err(NotRun::Ended(refusal));
        }
        let mut prepared = tools.prepare(call.clone()).map_err(|error| {
            // The error may quote the arguments, so it stays out of the log.
            tracing::debug!("the call cannot be prepared, so it is not judged");
            NotRun::Unprepared(error)
        })?;
        let note = prepared.note.take();
        let traits = prepared.intent.traits;
        let resolved = prepared.intent.call.clone();
        for hook in hooks {
            hook.prepared(context.call_id.as_deref(), call, &prepared.intent);
        }
        let mut running = Running::of(&prepared.intent);

        let Some(authorized) = context.cancel.run_until_cancelled(context.authorize(prepared)).await else {
            tracing::debug!("the call was cancelled while it waited for a verdict");
            return Err(NotRun::Cancelled);
        };
        let settled = Settled::new(context.call_id.clone(), resolved, traits, &authorized);
        self.log_decision(&settled);

        // The layers are taken now, so that a result which comes after `clear` stays with its own conversation.
        let layers = self.gate.layers();
        if authorized.is_ok() {
            layers.origins.begin(&mut running);
        }
        let mut afterwards = Vec::new();
        for hook in hooks {
            if let Some(after) = hook.before(&settled).await {
                afterwards.push(after);
            }
        }
        let mut result = match authorized {
            Ok(permit) => {
                let mut result = tools.run(permit, context).await;
                if let Some((data, succeeded)) = result.take_data() {
                    tracing::debug!(succeeded, bytes = data.len(), "the call has run");
                    let is_source = succeeded && !self.attaches;
                    layers.add_result(running, self.secrets.without_any(data), is_source);
                }
                result
            }
            Err(refusal) => NotRun::Refused(refusal).into(),
        };
        if let Some(note) = &note {
            result.add_note(note);
        }
        let result = self.without_secrets(result);
        for after in afterwards {
            after(&|| result.text());
        }
        Ok(result)
    }

    /// Writes the line that the setting `log_tool_calls` asks for.
    fn log_decision(&self, settled: &Settled) {
        let Settled { call, verdict, reason, .. } = settled;
        tracing::info!(target: "progent::calls", call = self.redact(&call.to_string()), decision = %verdict, reason);
    }

    /// The text with Progent's own keys removed.
    pub fn redact(&self, text: &str) -> String {
        self.secrets.without_keys(text.to_owned())
    }

    /// The result with every known secret value removed from its text.
    pub fn without_secrets<R: CallResult>(&self, mut result: R) -> R {
        result.rewrite(&|text| *text = self.secrets.without_any(std::mem::take(text)));
        result
    }
}

impl From<NotRun> for Output {
    fn from(why: NotRun) -> Self {
        let (content, summary) = match why {
            NotRun::Unprepared(error) => return Self::failed(error),
            NotRun::Refused(refusal) => (refusal.for_model(), "not run"),
            NotRun::Ended(_) => ("Not started: the policy ended the session.".to_owned(), "not started"),
            NotRun::Cancelled => ("Not started: the user interrupted.".to_owned(), "not started"),
        };
        Self { content, ..Self::failed(summary) }
    }
}

impl CallResult for Output {
    fn add_note(&mut self, note: &str) {
        self.content += &format!("\nNote: {note}");
    }

    fn rewrite(&mut self, change: &dyn Fn(&mut String)) {
        change(&mut self.content);
        change(&mut self.summary);
        if let Some(diff) = &mut self.diff {
            change(diff);
        }
        if let Some(file) = &mut self.change {
            if let Some(old) = &mut file.old {
                change(old);
            }
            change(&mut file.new);
        }
    }

    fn text(&self) -> String {
        self.content.clone()
    }

    fn take_data(&mut self) -> Option<(String, bool)> {
        let data = self.data.take().unwrap_or_else(|| self.content.clone());
        Some((data, self.ok))
    }
}

/// What a running call may use: the gate, for what comes up on the way (the files of a walk, the connections of a
/// command), and through it the front end.
#[derive(Clone)]
pub struct CallContext {
    pub gate: Arc<Gate>,
    /// The id that the model or the client gave the call. Absent for work that belongs to no call.
    pub call_id: Option<String>,
    /// On this, the call stops soon and says truthfully how far it got.
    pub cancel: CancellationToken,
}

impl CallContext {
    /// For work that belongs to no call and that nobody cancels.
    pub fn new(gate: Arc<Gate>) -> Self {
        Self { gate, call_id: None, cancel: CancellationToken::new() }
    }

    /// Tells the front end of something that has happened.
    pub fn event(&self, event: Event) {
        self.gate.host().event(event);
    }

    /// Has the gate judge the call, or something that it needs on the way.
    pub async fn authorize<T>(&self, prepared: Prepared<T>) -> Result<Permit<T>, Refusal> {
        self.gate.authorize(prepared, self.call_id.as_deref()).await
    }

    /// Asks the person a yes-or-no question that the call has raised. Cancelling is a no.
    pub async fn confirm(&self, question: Question) -> bool {
        let question = Question { call_id: self.call_id.clone(), ..question };
        self.cancel.run_until_cancelled(self.gate.confirm(&question)).await == Some(true)
    }
}
