//! Fits the policy to each request, beside the acting model. Knows no front end.

mod blind;
mod review;
mod sighted;
mod writer;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use blind::SeenCall;
pub use blind::{TrustedInput, UserMessage};
use futures_util::future::BoxFuture;
use sighted::UntrustedResult;
use tokio::sync::{oneshot, watch};
use tokio_util::task::AbortOnDropHandle;
pub use writer::PolicyWriter;
use writer::Proposal;

use crate::common::call::{AGENT_TOOLS, Call};
use crate::common::state::lock;
use crate::executor::{After, Hook, Settled};
use crate::gate::{Expansion, Gate, Intent, Reviser, Task, TaskSettings};
use crate::host::Event;
use crate::policy::{Policy, Verdict};

/// Starts what the policy model is shown in place of a result, after a miss.
pub const MISSED: &str = "Not allowed so far:";
/// How long the question about a miss waits for the policy model's proposal.
const MISS_PATIENCE: Duration = Duration::from_secs(10);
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
pub struct RequestPolicy(Arc<Work>);

struct Work {
    manager: TaskPolicyManager,
    trusted: Arc<TrustedInput>,
    /// Absent until the first policy is settled. Nothing sets it again, so no tool result can change it.
    revisit: watch::Receiver<Option<Revisit>>,
    /// The calls under way that have had no update yet, by id. Taking a call out is what limits it to one update.
    open_calls: Mutex<HashMap<Option<String>, SeenCall>>,
    /// The latest job, which owns the one before it and runs after it.
    latest: Mutex<Option<AbortOnDropHandle<()>>>,
}

/// The calls after which an update is considered, apart from misses.
enum Revisit {
    Always,
    After(Vec<String>),
}

impl Revisit {
    fn covers(&self, tool: &str) -> bool {
        match self {
            Self::Always => true,
            Self::After(tools) => tools.iter().any(|name| name == tool),
        }
    }
}

impl TaskPolicyManager {
    /// Drops the last request's policy and starts on this one's. Calls that need it wait at the gate.
    pub fn begin(&self, trusted: TrustedInput, acting_model: Option<&str>) -> RequestPolicy {
        let (chosen, revisit) = watch::channel(None);
        let (manager, trusted) = (self.clone(), Arc::new(trusted));
        let work = Arc::new(Work {
            manager: manager.clone(),
            trusted: trusted.clone(),
            revisit,
            open_calls: Mutex::default(),
            latest: Mutex::default(),
        });
        let reviser = self.updates.then(|| Arc::downgrade(&work) as Weak<dyn Reviser>);
        self.gate
            .change(|layers| layers.task = Some(Task { settings: self.settings.clone(), reviser, ..Task::default() }));
        let is_acting = acting_model == Some(&self.writer.name);
        work.queue(async move {
            let proposal = manager.writer.first_policy(&trusted).await;
            let tools = proposal.as_ref().ok().and_then(|proposal| proposal.revisit_after.clone());
            manager.adopt_first(proposal, is_acting).await;
            // Without a first policy there is nothing to update.
            let tools = if manager.current().is_some() { tools } else { Some(Vec::new()) };
            chosen.send_replace(Some(tools.map_or(Revisit::Always, Revisit::After)));
        });
        RequestPolicy(work)
    }

    fn current(&self) -> Option<Arc<Policy>> {
        self.gate.layers().task.as_ref()?.policy.clone()
    }

    /// The sighted step. Returns the proposal if it needs the person's approval, and otherwise settles it.
    async fn revise(&self, trusted: &TrustedInput, call: &SeenCall, result: &UntrustedResult) -> Option<Expansion> {
        let current = self.current()?;
        crate::policy::prover::warm_up();
        match self.writer.propose(sighted::update(trusted, call, result, &current), &trusted.tools).await {
            Ok(proposal) => {
                self.adopt_update(current, self.report_dropped(proposal), trusted.tools.clone(), call).await
            }
            Err(fault) => {
                self.gate.note_task(format!("the update was unusable, the task policy stays: {fault}"), None);
                None
            }
        }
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
}

impl Hook for RequestPolicy {
    fn prepared(&self, call_id: Option<&str>, given: &Call, intent: &Intent) {
        // A plan or a sub-agent's task is the acting model's prose, which the policy model must not see.
        let is_prose = intent.traits.is_builtin && AGENT_TOOLS.contains(&&*intent.call.tool);
        if self.0.manager.updates && !is_prose {
            // The defaults of another server's tool are that server's text, which the blind step must not see.
            let call = if intent.traits.is_builtin { &intent.call } else { given };
            lock(&self.0.open_calls).insert(call_id.map(str::to_owned), SeenCall::of(call));
        }
    }

    /// Starts the blind step, which needs no result and so runs beside the tool.
    fn before<'a>(&'a self, settled: &'a Settled) -> BoxFuture<'a, Option<After<'a>>> {
        let work = &self.0;
        let call = lock(&work.open_calls).get(&settled.call_id).cloned();
        let wanted = call.and_then(|call| work.decide(settled, call));
        let after = Box::new(move |result: &dyn Fn() -> String| {
            // It is gone if something that the call did on its way was a miss, and so had the update.
            let call = lock(&work.open_calls).remove(&settled.call_id);
            if let Some((call, wanted)) = call.zip(wanted) {
                work.update(call, wanted, UntrustedResult::of(settled.call_id.clone(), &result()));
            }
        }) as After<'a>;
        Box::pin(async { Some(after) })
    }
}

impl Reviser for Work {
    fn after_miss<'a>(&'a self, call_id: Option<&'a str>, reason: String) -> BoxFuture<'a, Option<Expansion>> {
        Box::pin(async move {
            self.manager.current()?;
            let call = lock(&self.open_calls).remove(&call_id.map(str::to_owned))?;
            let (manager, trusted, (done, outcome)) = (self.manager.clone(), self.trusted.clone(), oneshot::channel());
            // The reason may name a host or a file that a page or a program chose, so the blind step does not get it.
            let result = UntrustedResult::of(None, &format!("{MISSED} {reason}"));
            self.queue(async move {
                let steps = async {
                    manager.writer.wants_update(&trusted, &call, true).await.then_some(())?;
                    manager.revise(&trusted, &call, &result).await
                };
                drop(done.send(tokio::time::timeout(MISS_PATIENCE, steps).await.ok().flatten()));
            });
            outcome.await.ok()?
        })
    }
}

impl RequestPolicy {
    /// A question that is already on the screen is left to be answered.
    pub async fn finish(&self) {
        let gate = &self.0.manager.gate;
        if tokio::time::timeout(GRACE, gate.task_settled()).await.is_err() {
            gate.answered().await;
        }
    }
}

impl Work {
    /// Starts the blind step, unless it is known that the first policy asked for none after this tool.
    fn decide(&self, settled: &Settled, call: SeenCall) -> Option<AbortOnDropHandle<bool>> {
        let (tool, refused) = (settled.call.tool.clone(), settled.verdict != Verdict::Allow);
        let is_covered = move |revisit: &Option<Revisit>| revisit.as_ref().is_none_or(|revisit| revisit.covers(&tool));
        is_covered(&self.revisit.borrow()).then_some(())?;
        let (writer, trusted, mut revisit) = (self.manager.writer.clone(), self.trusted.clone(), self.revisit.clone());
        Some(AbortOnDropHandle::new(tokio::spawn(async move {
            // A call of an exempt tool may come before the first policy.
            let is_covered = revisit.wait_for(Option::is_some).await.is_ok_and(|revisit| is_covered(&revisit));
            is_covered && writer.wants_update(&trusted, &call, refused).await
        })))
    }

    /// Has the policy model look at a result, if the blind step `wanted` that.
    fn update(&self, call: SeenCall, wanted: AbortOnDropHandle<bool>, result: UntrustedResult) {
        let (manager, trusted) = (self.manager.clone(), self.trusted.clone());
        self.queue(async move {
            if wanted.await.unwrap_or(false)
                && let Some(expansion) = manager.revise(&trusted, &call, &result).await
            {
                manager.ask_about(expansion, &call, &result).await;
            }
        });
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
