//! Judges an intent against every layer of policy; the strictest verdict wins. Pure.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::grants::{Grant, Grants};
use super::intent::{Check, Intent, Scope};
use super::task::Task;
use crate::common::call::{CONNECT, Call, GIT_WRITE, ToolDefinition};
use crate::common::state::hex_digest;
use crate::common::text::clip;
use crate::policy::{Decision, Policy, Rule, Verdict};

/// Everything that binds a call at one moment.
#[derive(Debug, Clone, Default)]
pub struct Layers {
    pub file: Arc<Policy>,
    pub triggered: Vec<Triggered>,
    /// Absent while task policies are off.
    pub task: Option<Task>,
    pub grants: Grants,
}

/// A rule's `update`, and the call that fires it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Triggered {
    pub policy: Arc<Policy>,
    pub cause: String,
}

/// One layer's verdict on one check.
#[derive(Debug, Clone)]
pub struct Finding {
    pub verdict: Verdict,
    pub reason: String,
    /// For an ask, what would turn it into an allow for longer than once.
    pub relief: Option<Relief>,
    /// The verdict before grants, unless it is the task policy's or plan mode's.
    by_policy: Option<Verdict>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Relief {
    Grant(Grant),
    /// Lets this tool off the task policy.
    Excuse(String),
}

#[derive(Debug, Clone, Default)]
pub struct Judgement {
    pub findings: Vec<Finding>,
    /// The updates of the rules that decided, if they are not in force yet.
    pub fired: Vec<Triggered>,
}

impl Judgement {
    /// With nothing found, nothing allowed the call.
    pub fn verdict(&self) -> Verdict {
        self.findings.iter().map(|finding| finding.verdict).min().unwrap_or(Verdict::Deny)
    }

    /// The verdict of the policy file and its updates alone.
    pub fn by_policy(&self) -> Verdict {
        self.findings.iter().filter_map(|finding| finding.by_policy).min().unwrap_or(Verdict::Deny)
    }

    /// The distinct reasons of the findings that set the verdict.
    pub fn reasons(&self) -> Vec<String> {
        let verdict = self.verdict();
        let mut reasons = Vec::new();
        for finding in self.findings.iter().filter(|finding| finding.verdict == verdict) {
            if reasons.len() < 5 && !reasons.contains(&finding.reason) {
                reasons.push(finding.reason.clone());
            }
        }
        reasons
    }

    pub fn reason(&self) -> String {
        self.reasons().join("; ")
    }
}

impl Layers {
    pub fn new(file: Policy) -> Self {
        Self { file: Arc::new(file), ..Self::default() }
    }

    /// The person's policies that bind `tool`: the file, and each update that names it.
    pub(super) fn persons(&self, tool: &str) -> impl Iterator<Item = (&Policy, Option<&Triggered>)> {
        let updates = self.triggered.iter().filter(move |update| update.policy.names(tool));
        [(&*self.file, None)].into_iter().chain(updates.map(|update| (&*update.policy, Some(update))))
    }

    /// False for a tool whose every call the policy file refuses.
    pub fn may_permit(&self, tool: &ToolDefinition) -> bool {
        self.file.may_permit(tool)
    }

    /// Whether the task layer has a say in a call of `tool`.
    pub fn task_binds(&self, tool: &str) -> bool {
        self.task.as_ref().is_some_and(|task| task.binds(tool))
    }

    /// Whether no read can change the verdict on the next call of `tool`, so that the two may run side by side.
    pub fn is_steady_for(&self, tool: &str) -> bool {
        let fires = |(policy, _): (&Policy, _)| policy.rules("read_file").iter().any(|rule| rule.update.is_some());
        !self.task_binds(tool) && !self.persons("read_file").any(fires)
    }

    pub fn has_fired(&self, update: &Arc<Policy>) -> bool {
        self.triggered
            .iter()
            .filter(|known| !known.is_plan())
            .any(|known| Arc::ptr_eq(&known.policy, update) || known.policy.to_value() == update.to_value())
    }

    pub fn judge(&self, intent: &Intent) -> Judgement {
        let mut judgement = self.judge_as_person(intent);
        let Some(task) = &self.task else { return judgement };
        for Check { call, .. } in intent.checks.iter().filter(|c| c.reach == Scope::All && task.binds(&c.call.tool)) {
            let (verdict, reason) = task.decide(call);
            let relief = (verdict == Verdict::Ask).then(|| Relief::Excuse(call.tool.clone()));
            judgement.findings.push(Finding {
                verdict,
                reason: of_part(call, intent, reason),
                relief,
                by_policy: None,
            });
        }
        judgement
    }

    /// Leaves the task layer out.
    pub fn judge_as_person(&self, intent: &Intent) -> Judgement {
        let mut judgement = Judgement::default();
        for why in &intent.bars {
            let verdict = Verdict::Deny;
            judgement.findings.push(Finding { verdict, reason: why.clone(), relief: None, by_policy: Some(verdict) });
        }
        for doubt in &intent.doubts {
            let grant = || Grant::exactly(format!("doubt: {doubt}"), &intent.call);
            judgement.findings.push(self.finding(Verdict::Ask, doubt.clone(), &intent.call, grant));
        }
        for check in &intent.checks {
            for (policy, update) in self.persons(&check.call.tool) {
                let Some(decision) = decide(policy, check) else { continue };
                let reason = of_part(&check.call, intent, explain(&decision, &check.call, update));
                let grant = || grant_for(update, decision.rule(), check);
                let mut finding = self.finding(decision.verdict(), reason, &check.call, grant);
                finding.by_policy.take_if(|_| update.is_some_and(Triggered::is_plan));
                judgement.findings.push(finding);
                let fired =
                    decision.rule().and_then(|rule| rule.update.clone()).filter(|policy| !self.has_fired(policy));
                judgement.fired.extend(fired.map(|policy| Triggered { policy, cause: check.call.brief() }));
            }
        }
        judgement
    }

    /// A grant lifts only the ask that it was made for.
    fn finding(&self, verdict: Verdict, reason: String, call: &Call, grant: impl FnOnce() -> Grant) -> Finding {
        let by_policy = Some(verdict);
        match (verdict == Verdict::Ask).then(grant) {
            Some(grant) if let Some(given) = self.grants.covering(&grant.asker, call) => {
                Finding { verdict: Verdict::Allow, reason: format!("you granted {given}"), relief: None, by_policy }
            }
            grant => Finding { verdict, reason, relief: grant.map(Relief::Grant), by_policy },
        }
    }
}

/// A person's policy on a check, or nothing if the check is not one that the deciding rule binds.
fn decide<'a>(policy: &'a Policy, check: &'a Check) -> Option<Decision<'a>> {
    let Call { tool, args } = &check.call;
    let (decision, argument) = match check.reach {
        Scope::All | Scope::Person => return Some(policy.decide(tool, args)),
        Scope::WholeLine(ref argument) => (policy.decide(tool, args), argument.as_str()),
        Scope::PathDenials => {
            let counts = |rule: &Rule| rule.verdict == Verdict::Allow || rule.denies_by("file_path");
            (policy.decide_among(tool, args, counts), "file_path")
        }
    };
    let rule = decision.rule()?;
    let undecided = rule.verdict != decision.verdict();
    (undecided || rule.denies_by(argument)).then_some(decision)
}

pub(super) fn grant_for(update: Option<&Triggered>, rule: Option<&Rule>, check: &Check) -> Grant {
    let digest = |update: &Triggered| format!("update {}", hex_digest(update.policy.to_value().to_string().as_bytes()));
    let rule = rule.map(Rule::to_value).unwrap_or_default();
    let asker =
        format!("{}: {}", update.map_or("file".to_owned(), digest), json!([rule["conditions"], rule["required"]]));
    match check.reach {
        Scope::WholeLine(_) => Grant::exactly(asker, &check.call),
        _ => Grant::like(asker, &check.call),
    }
}

fn of_part(part: &Call, whole: &Intent, reason: String) -> String {
    if *part == whole.call { reason } else { format!("`{}`: {reason}", clip(&part.subject(), 120)) }
}

fn explain(decision: &Decision<'_>, call: &Call, update: Option<&Triggered>) -> String {
    let reason = decision.reason();
    match update {
        Some(update) if update.is_plan() => reason,
        Some(update) => format!("restricted since {}: {reason}", update.cause),
        None if decision.rule().is_none() && [CONNECT, GIT_WRITE].contains(&call.tool.as_str()) => {
            let rule = json!({"effect": "allow", "conditions": Grant::exactly(String::new(), call).conditions()});
            format!("{reason}. To allow it, the policy file needs \"{}\": [{rule}]", call.tool)
        }
        None => reason,
    }
}
