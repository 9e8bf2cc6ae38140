//! Fits the policy to each request, beside the acting model. Knows no front end.

mod blind;
mod review;
mod scope;
mod sighted;
mod writer;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use blind::SeenCall;
pub use blind::{TrustedInput, UserMessage};
use futures_util::future::BoxFuture;
pub use scope::{is_lock_file, lists_dependencies};
use sighted::UntrustedResult;
use tokio::sync::{oneshot, watch};
use tokio_util::task::AbortOnDropHandle;
pub use writer::PolicyWriter;

use crate::common::call::{AGENT_TOOLS, Call};
use crate::common::state::lock;
use crate::executor::{After, Hook, Settled};
use crate::gate::{Expansion, Gate, Intent, Miss, Reviser, Task, TaskSettings};
use crate::host::Event;
use crate::policy::{Policy, Verdict};

/// Starts what the policy model is shown in place of a result, after a miss.
pub const MISSED: &str = "Not allowed so far:";
/// How long a miss waits for the policy model's proposal, unless only that could let the call run.
const MISS_PATIENCE: Duration = Duration::from_secs(10);
/// How long an answered request waits for steps that are all but done, so that their cost and outcome are known.
const GRACE: Duration = Duration::from_millis(150);

/// Has a task policy written for each request, and puts it in force at the gate.
#[derive(Clone)]
pub struct TaskPolicyManager {
    pub writer: PolicyWriter,
    pub settings: Arc<TaskSettings>,
    /// The person reviews each request's first policy.
    pub review_first: bool,
    /// Whether a policy may be updated. Otherwise the first one stands for the whole request.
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
    late: Arc<Mutex<Late>>,
}

/// The updates that a miss has stopped waiting for. No call waits for them either.
#[derive(Default)]
struct Late {
    under_way: Vec<AbortOnDropHandle<()>>,
    /// One that needs the person's approval. The next miss offers it, since its own question is over.
    expansion: Option<Expansion>,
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
    pub fn begin(&self, mut trusted: TrustedInput, acting_model: Option<&str>) -> RequestPolicy {
        let (chosen, revisit) = watch::channel(None);
        let mut settings = TaskSettings::clone(&self.settings);
        settings.exempt.append(&mut trusted.exempt);
        trusted.exempt.clone_from(&settings.exempt);
        let manager = Self { settings: Arc::new(settings), ..self.clone() };
        let trusted = Arc::new(trusted);
        let work = Arc::new(Work {
            manager: manager.clone(),
            trusted: trusted.clone(),
            revisit,
            open_calls: Mutex::default(),
            latest: Mutex::default(),
            late: Arc::default(),
        });
        let reviser = self.updates.then(|| Arc::downgrade(&work) as Weak<dyn Reviser>);
        self.gate.change(|layers| {
            layers.task = Some(Task { settings: manager.settings.clone(), reviser, ..Task::default() })
        });
        let is_acting = acting_model == Some(&self.writer.name);
        work.queue(async move {
            let proposal = manager.writer.first_policy(&trusted).await;
            let tools = proposal.as_ref().ok().and_then(|proposal| proposal.revisit_after.clone());
            manager.adopt_first(proposal, is_acting).await;
            // Without a first policy there is nothing to update.
            let tools = if manager.current().is_some() { tools } else { Some(Vec::new()) };
            tracing::debug!(in_force = manager.current().is_some(), revisit_after = ?tools, "the first task policy is settled");
            chosen.send_replace(Some(tools.map_or(Revisit::Always, Revisit::After)));
        });
        RequestPolicy(work)
    }

    fn current(&self) -> Option<Arc<Policy>> {
        self.gate.layers().task.as_ref()?.policy.clone()
    }

    /// The sighted step. Returns the proposal if it needs the person's approval, and otherwise settles it.
    async fn revise(&self, trusted: &TrustedInput, call: &SeenCall, result: &UntrustedResult) -> Option<Expansion> {
        let Task { policy, scoped, .. } = self.gate.layers().task.clone()?;
        let current = policy?;
        let written = scoped.map_or_else(|| current.to_value(), |scoped| scoped.written);
        crate::policy::prover::warm_up();
        match self.writer.propose(sighted::update(trusted, call, result, &written), trusted).await {
            Ok(proposal) => self.adopt_update(current, proposal, trusted.tools.clone(), call).await,
            Err(fault) => {
                self.gate.note_task(format!("the update was unusable, the task policy stays: {fault}"), None);
                None
            }
        }
    }

    /// Notes a failure in the task layer's history and in the audit log.
    fn log(&self, text: &str) {
        self.gate.change(|layers| {
            if let Some(task) = &mut layers.task {
                task.history.push(text.to_owned());
            }
        });
        self.gate.log_change(text, serde_json::Value::Null);
    }

    fn warn(&self, text: String) {
        self.log(&text);
        self.gate.host().event(Event::Warning { text });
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
    fn take_late(&self, covers: &dyn Fn(&Expansion) -> bool) -> Option<Expansion> {
        let current = self.manager.current()?;
        lock(&self.late).expansion.take_if(|expansion| Arc::ptr_eq(&expansion.old, &current) && covers(expansion))
    }

    fn after_miss<'a>(&'a self, call_id: Option<&'a str>, miss: Miss) -> BoxFuture<'a, Option<Expansion>> {
        Box::pin(async move {
            self.manager.current()?;
            let call = lock(&self.open_calls).remove(&call_id.map(str::to_owned))?;
            let manager = self.manager.clone();
            let trusted = self.trusted.clone();
            // The reason may name a host or a file that a page or a program chose, so the blind step does not get it.
            let result = UntrustedResult::of(None, &format!("{MISSED} {}", miss.reason));
            let mut steps = Box::pin(async move {
                if !manager.writer.wants_update(&trusted, &call, true).await {
                    return None;
                }
                manager.revise(&trusted, &call, &result).await
            });
            let patience = if miss.depends_on_update { Duration::MAX } else { MISS_PATIENCE };
            let late = Arc::downgrade(&self.late);
            let (done, outcome) = oneshot::channel();
            self.queue(async move {
                match tokio::time::timeout(patience, &mut steps).await {
                    // A call that was cancelled no longer listens.
                    Ok(expansion) => drop(done.send(expansion)),
                    Err(_) => {
                        tracing::debug!("a miss stops waiting for the policy model, whose update goes on");
                        Late::finish(late, steps);
                    }
                }
            });
            outcome.await.ok()?
        })
    }
}

impl Late {
    /// Lets the `steps` of an update run on by themselves, and keeps the expansion that they may end in.
    fn finish(late: Weak<Mutex<Self>>, steps: impl Future<Output = Option<Expansion>> + Send + 'static) {
        let Some(owner) = late.upgrade() else { return };
        let job = tokio::spawn(async move {
            if let Some((expansion, late)) = steps.await.zip(late.upgrade()) {
                lock(&late).expansion = Some(expansion);
            }
        });
        lock(&owner).under_way.push(AbortOnDropHandle::new(job));
    }
}

impl RequestPolicy {
    /// Waits briefly for the work under way. A question that is already on the screen is left to be answered.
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
        let tool = settled.call.tool.clone();
        let refused = settled.verdict != Verdict::Allow;
        let is_covered = move |revisit: &Option<Revisit>| revisit.as_ref().is_none_or(|revisit| revisit.covers(&tool));
        if !is_covered(&self.revisit.borrow()) {
            return None;
        }
        let writer = self.manager.writer.clone();
        let trusted = self.trusted.clone();
        let mut revisit = self.revisit.clone();
        Some(AbortOnDropHandle::new(tokio::spawn(async move {
            // A call of an exempt tool may come before the first policy.
            let is_covered = revisit.wait_for(Option::is_some).await.is_ok_and(|revisit| is_covered(&revisit));
            is_covered && writer.wants_update(&trusted, &call, refused).await
        })))
    }

    /// Has the policy model look at a result, if the blind step `wanted` that.
    fn update(&self, call: SeenCall, wanted: AbortOnDropHandle<bool>, result: UntrustedResult) {
        let manager = self.manager.clone();
        let trusted = self.trusted.clone();
        self.queue(async move {
            if wanted.await.unwrap_or(false)
                && let Some(expansion) = manager.revise(&trusted, &call, &result).await
            {
                manager.ask_about(expansion, &call, &result).await;
            }
        });
    }

    /// Runs `job` after the jobs before it. Until it is done, calls that the task policy binds wait at the gate.
    fn queue(&self, job: impl Future<Output = ()> + Send + 'static) {
        let hold = self.manager.gate.hold_task();
        let mut latest = lock(&self.latest);
        let earlier = latest.take();
        *latest = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            if let Some(earlier) = earlier
                && let Err(error) = earlier.await
            {
                tracing::debug!(
                    panicked = error.is_panic(),
                    "a job of the policy model did not finish, and the next one starts"
                );
            }
            job.await;
            drop(hold);
        })));
    }
}
