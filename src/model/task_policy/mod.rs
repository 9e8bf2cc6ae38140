//! Fits the policy to each request, beside the acting model. Knows no front end.

mod blind;
mod review;
mod sighted;
mod writer;

use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use blind::{TrustedInput, UserMessage};
use futures_util::future::BoxFuture;
use sighted::UntrustedResult;
use tokio_util::task::AbortOnDropHandle;
pub use writer::PolicyWriter;
use writer::Proposal;

use crate::common::call::{AGENT_TOOLS, Call};
use crate::common::state::lock;
use crate::executor::{After, Hook, Settled};
use crate::gate::{Gate, Task, TaskSettings};
use crate::host::Event;
use crate::policy::{Policy, Verdict};

/// How long an answered request waits for steps that are all but done, so that their cost and outcome are known.
const GRACE: Duration = Duration::from_millis(150);

#[derive(Clone)]
pub struct TaskPolicyManager {
    pub writer: PolicyWriter,
    pub settings: Arc<TaskSettings>,
    /// The person reviews each request's first policy.
    pub review_first: bool,
    /// Otherwise the first policy stands for the whole request.
    pub updates: bool,
    pub gate: Arc<Gate>,
}

/// The policy model's work on one request. Dropping its last clone stops that work.
#[derive(Clone)]
pub struct RequestPolicy {
    manager: TaskPolicyManager,
    trusted: Arc<TrustedInput>,
    /// The latest job, which owns the one before it and runs after it.
    latest: Arc<Mutex<Option<AbortOnDropHandle<()>>>>,
}

impl TaskPolicyManager {
    /// Drops the last request's policy and starts on this one's. Calls that need it wait at the gate.
    pub fn begin(&self, trusted: TrustedInput, acting_model: Option<&str>) -> RequestPolicy {
        self.gate.change(|layers| layers.task = Some(Task { settings: self.settings.clone(), ..Task::default() }));
        let request = RequestPolicy { manager: self.clone(), trusted: Arc::new(trusted), latest: Arc::default() };
        let (manager, trusted) = (self.clone(), request.trusted.clone());
        let is_acting = acting_model == Some(&self.writer.name);
        request.queue(async move { manager.adopt_first(manager.writer.first_policy(&trusted).await, is_acting).await });
        request
    }

    /// Notes a failure in the task layer's history and in the audit log.
    fn log(&self, text: &str) {
        self.gate.change(|layers| layers.task.iter_mut().for_each(|task| task.history.push(text.to_owned())));
        self.gate.log_change(text, serde_json::Value::Null);
    }

    fn warn(&self, text: String) {
        self.log(&text);
        self.gate.host().event(Event::Warning { text });
    }

    /// Tells the person what was dropped from `proposal`, and returns the rest.
    fn report_dropped(&self, proposal: Proposal) -> Policy {
        if let Some(warning) = proposal.warning() {
            self.warn(warning);
        }
        proposal.policy
    }

    /// Notes a step in the task layer's history, and puts its policy in force if it has one.
    fn record(&self, policy: Option<Arc<Policy>>, text: String) {
        self.gate.announce(text.clone(), serde_json::json!(policy));
        self.gate.change(|layers| {
            if let Some(task) = &mut layers.task {
                task.policy = policy.or(task.policy.take());
                task.history.push(text.clone());
            }
        });
    }
}

impl Hook for RequestPolicy {
    /// Starts the blind step, which needs no result and so runs beside the tool.
    fn before<'a>(&'a self, settled: &'a Settled) -> BoxFuture<'a, Option<After<'a>>> {
        // A plan or a sub-agent's task is the acting model's prose, which the policy model must not see.
        let is_prose = settled.traits.is_builtin && AGENT_TOOLS.contains(&&*settled.call.tool);
        let after = (self.manager.updates && !is_prose).then(|| {
            // The defaults of another server's tool are that server's text, which the blind step must not see.
            let call = if settled.traits.is_builtin { &settled.call } else { &settled.given };
            let (writer, trusted, seen) = (self.manager.writer.clone(), self.trusted.clone(), call.clone());
            let refused = settled.verdict != Verdict::Allow;
            let decision = async move { writer.wants_update(&trusted, &seen, refused).await };
            let wanted = AbortOnDropHandle::new(tokio::spawn(decision));
            Box::new(move |result: &dyn Fn() -> String| {
                self.update(call.clone(), wanted, UntrustedResult::of(settled.call_id.clone(), &result()));
            }) as After<'a>
        });
        Box::pin(async { after })
    }
}

impl RequestPolicy {
    /// Has the policy model look at a result, if the blind step `wanted` that.
    fn update(&self, call: Call, wanted: AbortOnDropHandle<bool>, result: UntrustedResult) {
        let (manager, trusted) = (self.manager.clone(), self.trusted.clone());
        self.queue(async move {
            let current = manager.gate.layers().task.as_ref().and_then(|task| task.policy.clone());
            let (Some(current), Ok(true)) = (current, wanted.await) else { return };
            crate::policy::prover::warm_up();
            match manager.writer.propose(sighted::update(&trusted, &call, &result, &current), &trusted.tools).await {
                Ok(proposal) => {
                    let new = manager.report_dropped(proposal);
                    manager.adopt_update(current, new, trusted.tools.clone(), (&call, &result)).await
                }
                Err(fault) => manager.record(None, format!("the update was unusable, the task policy stays: {fault}")),
            }
        });
    }

    /// A question that is already on the screen is left to be answered.
    pub async fn finish(&self) {
        let gate = &self.manager.gate;
        if tokio::time::timeout(GRACE, gate.task_settled()).await.is_err() {
            gate.answered().await;
        }
    }

    fn queue(&self, job: impl Future<Output = ()> + Send + 'static) {
        let hold = self.manager.gate.hold_task();
        let mut latest = lock(&self.latest);
        let earlier = latest.take();
        *latest = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            if let Some(earlier) = earlier {
                drop(earlier.await);
            }
            job.await;
            drop(hold);
        })));
    }
}
