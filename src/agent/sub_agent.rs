//! Sub-agents: the same loop with a fresh context, behind the parent's own gate.
//!
//! Since the gate is shared, every layer binds a sub-agent, its calls are shown and audited, and an update that it fires
//! binds the parent. It never goes through [`Agent::request`], so its task cannot count as the person's words.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;

use super::conversation::Record;
use super::outcome::Outcome;
use super::spending::Spending;
use super::state::{Agent, Options};
use crate::common::text::{abridge, count};
use crate::executor::{CallContext, Executor};
use crate::host::{Answer, Approver, Event, Host, Nobody, Output, Question};
use crate::model::task_policy::RequestPolicy;
use crate::model::{Message, Metered};
use crate::tools::Toolbox;

/// Further sub-agents wait for one of these to end.
const MAX_AT_ONCE: usize = 8;
const MAX_ANSWER_BYTES: usize = 50_000;
/// How much is kept of each reply and result of a sub-agent that does not finish.
const MAX_FINDING_BYTES: usize = 2000;
const ROLE: &str = "Your role\nYou are a sub-agent. The next message is a task from the main agent, not from the user. \
You can only read, search and fetch, and nobody can answer a question of yours. Your last reply is all that the main \
agent gets, so make it complete and brief, with file names and line numbers.";

/// What the sub-agents of one reply take over from their parent.
pub(super) struct Parent {
    options: Options,
    system_prompt: String,
    model: Arc<Metered>,
    executor: Executor,
    tools: Toolbox,
    request_policy: Option<RequestPolicy>,
    spending: Spending,
    /// One permit for each sub-agent that may run at once.
    places: Semaphore,
}

impl Agent {
    /// The agent's tools, with a `delegate` that works.
    pub(super) fn delegating_tools(&mut self) -> Toolbox {
        let parent = self.parent();
        let mut tools = self.tools.clone();
        tools.sub_agents = Some(Arc::new(move |task, context| parent.clone().delegate(task, context)));
        tools
    }

    pub(super) fn parent(&mut self) -> Arc<Parent> {
        let (_, context_size) = self.context_used();
        Arc::new(Parent {
            options: Options { context_size, ..self.options.clone() },
            system_prompt: format!("{}\n\n{ROLE}", self.history().messages()[0].content()),
            model: self.model.clone(),
            executor: self.executor.clone(),
            tools: self.tools.for_sub_agent(),
            request_policy: self.request_policy.clone(),
            spending: self.spending.clone(),
            places: Semaphore::new(MAX_AT_ONCE),
        })
    }

    /// What a sub-agent that has no answer hands over in its place. No model is asked, since that may be what failed.
    fn findings(&self, cause: &str) -> Output {
        let mut output = Output::failed(format!("the sub-agent did not finish: {cause}"));
        if self.history().last_step() > 1 {
            let record = self.transcript(self.history().messages().len(), MAX_FINDING_BYTES, MAX_ANSWER_BYTES / 2);
            output.content += &format!("\nWhat it had found, in brief:\n{record}");
        }
        output
    }

    pub(super) fn is_sub_agent(&self) -> bool {
        self.parent_call.is_some()
    }

    /// The id under which a call is shown and audited. Two models may well choose the same one.
    pub(super) fn public_id(&self, id: &str) -> String {
        self.parent_call.as_ref().map_or_else(|| id.to_owned(), |parent| format!("{parent}/{id}"))
    }
}

impl Parent {
    /// Has a new sub-agent work on `task`, and gives its answer.
    pub(super) fn delegate(self: Arc<Self>, task: String, context: CallContext) -> BoxFuture<'static, Output> {
        Box::pin(async move {
            let _place = self.places.acquire().await;
            let mut agent = match self.sub_agent(context.call_id.unwrap_or_default()) {
                Ok(agent) => agent,
                Err(error) => return Output::failed(error),
            };
            agent.remember(Record::Request { words: agent.redact(&task), began: None });
            tracing::debug!(call = ?agent.parent_call, "a sub-agent starts");
            let outcome = agent.work(&context.cancel).await;
            tracing::debug!(call = ?agent.parent_call, outcome = outcome.label(), "a sub-agent has ended");
            match outcome {
                Outcome::Answered(text) if text.trim().is_empty() => agent.findings("it gave no answer"),
                Outcome::Answered(text) => {
                    let calls = agent.history().messages().iter().flat_map(Message::calls).count();
                    let answer = abridge(&text, MAX_ANSWER_BYTES, "\n[The middle is left out: the limit is 50 KB.]\n");
                    Output::done(answer, format!("answered after {}", count(calls, "call")))
                }
                Outcome::Interrupted => Output::failed("interrupted by the user"),
                Outcome::Failed(_, cause) => agent.findings(&cause),
                Outcome::Terminated(reason) => Output::failed(format!("the policy ended the session: {reason}")),
            }
        })
    }

    fn sub_agent(&self, call_id: String) -> std::io::Result<Agent> {
        let options = self.options.clone();
        let model = self.model.clone();
        let mut agent = Agent::unfiled(options, model, self.executor.clone(), self.tools.clone(), None)?;
        agent.host = Arc::new(Quiet(agent.host.clone()));
        agent.parent_call = Some(call_id);
        agent.request_policy = self.request_policy.clone();
        agent.spending = self.spending.clone();
        agent.memory.conversation.history.set_system(self.system_prompt.clone());
        Ok(agent)
    }
}

/// The host of a sub-agent's loop. It keeps the sub-agent's prose from passing for the answer, and what the person types
/// from reaching it. Calls and questions go through the gate's host.
struct Quiet(Arc<dyn Host>);

impl Approver for Quiet {
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Answer> {
        Nobody.ask(question)
    }
}

impl Host for Quiet {
    fn event(&self, event: Event) {
        match event {
            Event::Retry { text } | Event::Notice { text } => {
                self.0.event(Event::Notice { text: format!("Sub-agent: {text}") });
            }
            Event::Warning { .. } => self.0.event(event),
            _ => {}
        }
    }
}
