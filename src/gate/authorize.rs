//! Acts on a verdict: logs it, puts updates in force, asks the person, and issues the [`Permit`].
//!
//! Invariant: no other file can make a permit.

use std::sync::Arc;

use super::audit::{AuditEvent, VerdictRecord};
use super::intent::Intent;
use super::judgement::Judgement;
use super::layers::Layers;
use super::prepared::{Prepared, Preview};
use super::refusal::Refusal;
use super::state::Gate;
use super::task::Expansion;
use crate::common::state::lock;
use crate::policy::Verdict;

impl Gate {
    /// Whether a tool that walks a tree may show what `read` would, unasked.
    pub fn would_allow(&self, read: &Intent) -> bool {
        self.layers().judge(read).verdict() == Verdict::Allow
    }

    /// Judges `read` as part of a call that is already running, and whose result is about to show the file's text.
    pub fn allow_unasked(&self, read: &Intent) -> bool {
        let judgement = self.layers().judge(read);
        if judgement.verdict() != Verdict::Allow {
            return false;
        }
        let logged =
            self.log(|| AuditEvent::Verdict(VerdictRecord::new(read, &judgement, Verdict::Allow, &judgement.reason())));
        // Nothing may be shown unrecorded.
        if logged.is_err() {
            return false;
        }
        self.fire(&judgement);
        true
    }

    /// Judges a prepared call, asks the person if the verdict says so, and gives either a permit or a refusal.
    pub async fn authorize<T>(&self, prepared: Prepared<T>, call_id: Option<&str>) -> Result<Permit<T>, Refusal> {
        let Prepared { mut intent, action, preview, .. } = prepared;
        let mut layers = self.layers();
        // A file's other names become checks of the intent, so that they are logged and a replay of the log agrees.
        intent.checks.extend(layers.alias_checks(&intent));
        let mut judgement = layers.judge(&intent);

        // The layers may change during each wait below, so each wait is followed by `judge_again`.
        let mut expansion = None;
        if judgement.depends_on_task_policy() {
            self.task_settled().await;
            self.judge_again(&intent, &mut layers, &mut judgement);
            if self.marks_for(&intent, &judgement).is_none() {
                expansion = self.revise_after_miss(&intent, &judgement, call_id).await;
                self.judge_again(&intent, &mut layers, &mut judgement);
            }
        }
        // Questions are asked one at a time, and the answer to an earlier one may grant this call too.
        let mut _asking = None;
        if judgement.verdict() == Verdict::Ask {
            _asking = Some(self.asking.lock().await);
            self.judge_again(&intent, &mut layers, &mut judgement);
        }

        let (verdict, reason) = self.enforce(&intent, &judgement);
        // The reason may quote the arguments, so only the audit log has it. These verdicts show which layer decided.
        tracing::debug!(
            tool = ?intent.call.tool,
            %verdict,
            by_policy_file = %judgement.by_policy(),
            without_task_policy = %judgement.without_task_policy(),
            checks = intent.checks.len(),
            "the gate has judged a call"
        );
        match verdict {
            Verdict::Allow => Ok(Permit { action, reason, asked: false }),
            Verdict::Deny | Verdict::Terminate => Err(Refusal { verdict, reason, asked: false }),
            // In a draft, some questions wait for the review, and the call runs meanwhile.
            Verdict::Ask if let Some(marks) = self.marks_for(&intent, &judgement) => {
                self.mark(marks).map_err(|error| Refusal::denied(format!("it cannot be marked: {error}")))?;
                tracing::debug!("the call is marked for the review, and nobody is asked now");
                let reason = format!("marked for the review: {reason}");
                self.log_settled(&intent, &judgement, Verdict::Allow, &reason)?;
                Ok(Permit { action, reason, asked: false })
            }
            Verdict::Ask => {
                let preview = preview.map(|preview| preview(&self.layers())).transpose().map_err(Refusal::denied)?;
                self.settle_by_asking(&intent, call_id, preview, &judgement, expansion).await?;
                Ok(Permit { action, reason, asked: true })
            }
        }
    }

    /// Brings `layers` up to date, and `judgement` with them if they have changed.
    fn judge_again(&self, intent: &Intent, layers: &mut Arc<Layers>, judgement: &mut Judgement) {
        let previous = std::mem::replace(layers, self.layers());
        if !Arc::ptr_eq(&previous, layers) {
            *judgement = layers.judge(intent);
        }
    }

    /// Asks the person, checks that a yes still holds, and logs the outcome. The caller holds the lock `asking`.
    async fn settle_by_asking(
        &self,
        intent: &Intent,
        call_id: Option<&str>,
        preview: Option<Preview>,
        judgement: &Judgement,
        expansion: Option<Expansion>,
    ) -> Result<(), Refusal> {
        let answered = self.ask(intent, call_id, preview, judgement, expansion).await;
        let outcome = answered.and_then(|()| self.still_open(intent, judgement));
        tracing::debug!(tool = ?intent.call.tool, is_approved = outcome.is_ok(), "the question about a call is settled");
        match &outcome {
            Ok(()) => self.log_settled(intent, judgement, Verdict::Allow, "approved")?,
            Err(refusal) => self.log_settled(intent, judgement, refusal.verdict, &refusal.reason)?,
        }
        outcome
    }

    /// Logs what became of a call whose verdict was an ask.
    fn log_settled(
        &self,
        intent: &Intent,
        judgement: &Judgement,
        verdict: Verdict,
        reason: &str,
    ) -> Result<(), Refusal> {
        self.log(|| AuditEvent::Verdict(VerdictRecord::settling(intent, judgement, verdict, reason)))
    }

    /// Logs a judgement and puts its updates in force. The verdict is stricter if the session has ended, or if the log
    /// cannot be written: nothing may run unrecorded.
    pub fn enforce(&self, intent: &Intent, judgement: &Judgement) -> (Verdict, String) {
        if judgement.verdict() == Verdict::Terminate {
            self.end(judgement.reason());
        }
        let (verdict, reason) = match self.ended() {
            Some(why) => (Verdict::Terminate, why),
            None => (judgement.verdict(), judgement.reason()),
        };
        *lock(&self.last) = Some((intent.call.clone(), judgement.clone()));
        let logged = self.log(|| AuditEvent::Verdict(VerdictRecord::new(intent, judgement, verdict, &reason)));
        self.fire(judgement);
        match logged {
            Err(refusal) if verdict >= Verdict::Ask => (refusal.verdict, refusal.reason),
            _ => (verdict, reason),
        }
    }

    /// Whether a yes still holds. Another call may have fired an update, or ended the session, while the person made up
    /// their mind.
    fn still_open(&self, intent: &Intent, asked: &Judgement) -> Result<(), Refusal> {
        let mut layers = Layers::clone(&self.layers());
        // The call's own updates bind the calls after it. Counting them here would cancel the yes that it just got.
        layers.triggered.retain(|update| !asked.fired.iter().any(|own| Arc::ptr_eq(&own.policy, &update.policy)));
        let now = layers.judge(intent);
        match self.ended() {
            Some(reason) => Err(Refusal { verdict: Verdict::Terminate, reason, asked: true }),
            None if now.verdict() < Verdict::Ask => Err(Refusal { asked: true, ..Refusal::denied(now.reason()) }),
            None => Ok(()),
        }
    }

    /// Puts in force the updates of the rules that decided a call.
    fn fire(&self, judgement: &Judgement) {
        for update in &judgement.fired {
            if !self.layers().has_fired(&update.policy) {
                self.change(|layers| layers.triggered.push(update.clone()));
                let tools: Vec<&str> = update.policy.tools().map(|(tool, _)| tool).collect();
                tracing::debug!(?tools, "an update has fired, and restricts these tools");
                let text = format!("{} restricts {} until `clear`", update.cause, tools.join(", "));
                self.announce(text, update.policy.to_value());
            }
        }
    }
}

/// Proof that the gate let a call through. It owns the call, cannot be cloned, and is used up by running it.
///
/// It cannot be made by hand:
///
/// ```compile_fail,E0451
/// let forged = progent::Permit { action: (), reason: String::new(), asked: false };
/// ```
///
/// or copied:
///
/// ```compile_fail,E0277
/// fn copy(permit: &progent::Permit<()>) -> progent::Permit<()> { Clone::clone(permit) }
/// ```
///
/// or used twice:
///
/// ```compile_fail,E0382
/// fn twice(permit: progent::Permit<()>) { permit.into_inner(); permit.into_inner(); }
/// ```
#[derive(Debug)]
pub struct Permit<T> {
    action: T,
    reason: String,
    asked: bool,
}

impl<T> Permit<T> {
    /// Why the call is allowed.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// Whether the person was asked about this very call.
    pub fn asked(&self) -> bool {
        self.asked
    }

    /// Gives up the permit for what it permits.
    pub fn into_inner(self) -> T {
        self.action
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::BoxFuture;
    use serde_json::json;

    use super::*;
    use crate::common::call::Call;
    use crate::host::Host;
    use crate::host::{Answer, Approver, Event, Question};
    use crate::policy::Policy;

    struct Slow(tokio::sync::Notify);

    impl Approver for Slow {
        fn ask<'a>(&'a self, _: &'a Question) -> BoxFuture<'a, Answer> {
            Box::pin(async {
                self.0.notified().await;
                Answer::Once
            })
        }
    }

    impl Host for Slow {
        fn event(&self, _: Event) {}
    }

    #[tokio::test]
    async fn a_yes_does_not_lift_what_came_while_the_question_was_open() {
        for other in [json!({"effect": 0, "update": {"send": []}}), json!({"effect": 1, "fallback": "terminate"})] {
            let policy = Policy::from_value(&json!({"send": [{"effect": 1, "fallback": "ask"}], "other": [other]}));
            let person = Arc::new(Slow(Default::default()));
            let gate = Gate::new(Layers::new(policy.unwrap()), person.clone());
            let call = |tool| gate.authorize(Prepared::new(Intent::plain(Call::with(tool, "a", 1)), ()), None);
            let meanwhile = async {
                drop(call("other").await);
                person.0.notify_one();
            };
            assert!(tokio::join!(biased; call("send"), meanwhile).0.is_err_and(|refusal| refusal.asked));
        }
    }
}
