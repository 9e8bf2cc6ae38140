//! Fits the policy to each request, beside the acting model. Knows no front end.

mod blind;
mod review;
mod sighted;
mod writer;

use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use blind::{TrustedInput, UserMessage};
pub use sighted::UntrustedResult;
use tokio_util::task::AbortOnDropHandle;
pub use writer::PolicyWriter;
use writer::Proposal;

use crate::common::call::Call;
use crate::common::host::{Event, Host};
use crate::common::state::lock;
use crate::gate::{Gate, Task, TaskSettings};
use crate::policy::Policy;

/// How long an answered request waits for steps that are all but done, so that their cost and outcome are known.
const GRACE: Duration = Duration::from_millis(150);

#[derive(Clone)]
pub struct TaskPolicyManager {
    pub writer: PolicyWriter,
    pub terms: Arc<TaskSettings>,
    /// The person reviews each request's first policy.
    pub review_first: bool,
    /// Otherwise the first policy stands for the whole request.
    pub updates: bool,
    pub gate: Arc<Gate>,
    pub host: Arc<dyn Host>,
}

/// The policy model's work on one request. Dropping it stops that work.
pub struct RequestPolicy {
    task_policies: TaskPolicyManager,
    trusted: Arc<TrustedInput>,
    /// The latest job, which owns the one before it and runs after it.
    latest: Mutex<Option<AbortOnDropHandle<()>>>,
}

/// The blind step for one call, under way.
pub struct PendingUpdate {
    call: Call,
    wanted: AbortOnDropHandle<bool>,
}

impl TaskPolicyManager {
    /// Drops the last request's policy and starts on this one's. Calls that need it wait at the gate.
    pub fn begin(&self, trusted: TrustedInput, acting_model: Option<&str>) -> RequestPolicy {
        self.gate.change(|layers| layers.task = Some(Task { terms: self.terms.clone(), ..Task::default() }));
        let round = RequestPolicy { task_policies: self.clone(), trusted: Arc::new(trusted), latest: Mutex::default() };
        let (task_policies, trusted) = (self.clone(), round.trusted.clone());
        let is_acting = acting_model == Some(&self.writer.name);
        round.queue(async move {
            task_policies.adopt_first(task_policies.writer.first_policy(&trusted).await, is_acting).await
        });
        round
    }

    /// Notes a failure in the task layer's history and in the audit log.
    fn log(&self, text: &str) {
        self.gate.change(|layers| layers.task.iter_mut().for_each(|task| task.history.push(text.to_owned())));
        self.gate.log_change(text, serde_json::Value::Null);
    }

    fn warn(&self, text: String) {
        self.log(&text);
        self.host.event(Event::Warning { text });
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

impl RequestPolicy {
    /// Starts the blind step, which needs no result and so runs beside the tool.
    pub fn call_made(&self, call: Call, refused: bool) -> Option<PendingUpdate> {
        let (writer, trusted, seen) = (self.task_policies.writer.clone(), self.trusted.clone(), call.clone());
        let decide = async move { writer.wants_update(&trusted, &seen, refused).await };
        self.task_policies.updates.then(|| PendingUpdate { call, wanted: AbortOnDropHandle::new(tokio::spawn(decide)) })
    }

    pub fn result_known(&self, PendingUpdate { call, wanted }: PendingUpdate, result: UntrustedResult) {
        let (task_policies, trusted) = (self.task_policies.clone(), self.trusted.clone());
        self.queue(async move {
            let current = task_policies.gate.layers().task.as_ref().and_then(|task| task.policy.clone());
            let (Some(current), Ok(true)) = (current, wanted.await) else { return };
            crate::policy::prover::warm_up();
            match task_policies
                .writer
                .propose(sighted::update(&trusted, &call, &result, &current), &trusted.tools)
                .await
            {
                Ok(proposal) => {
                    let new = task_policies.report_dropped(proposal);
                    task_policies.adopt_update(current, new, trusted.tools.clone(), (&call, &result)).await
                }
                Err(fault) => {
                    task_policies.record(None, format!("the update was unusable, the task policy stays: {fault}"))
                }
            }
        });
    }

    /// A question that is already on the screen is left to be answered.
    pub async fn finish(&self) {
        let gate = &self.task_policies.gate;
        if tokio::time::timeout(GRACE, gate.task_settled()).await.is_err() {
            gate.answered().await;
        }
    }

    fn queue(&self, job: impl Future<Output = ()> + Send + 'static) {
        let hold = self.task_policies.gate.hold_task();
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
