//! Judges an intent against the layers. Pure: it asks nobody and changes nothing.
//!
//! A verdict flows one way. Each layer gives a [`Finding`] on each check, a grant may lift a finding that asks, and the
//! strictest finding is the verdict. The gate then acts on the [`Judgement`].

use std::cell::RefCell;

use serde_json::{Value, json};

use super::grants::Grant;
use super::intent::{Check, Intent, Scope};
use super::layers::{Cause, Layers, Triggered};
use super::origins::asks_for;
use crate::common::call::{CONNECT, Call, Effect, PRIVILEGES, READ_SECRET};
use crate::common::state::hex_digest;
use crate::common::text::clip;
use crate::policy::origin::{Origin, Origins, Source as ValueSource};
use crate::policy::schema::Undecided;
use crate::policy::{Decision, Policy, Rule, Verdict};

/// One layer's verdict on one check.
#[derive(Debug, Clone)]
pub struct Finding {
    pub verdict: Verdict,
    pub reason: String,
    /// For an ask, what the person can give so as not to be asked again.
    pub offer: Option<Offer>,
    /// For an ask, the check that it is about.
    pub asks_about: Option<Call>,
    source: Source,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Source {
    /// The policy file, its updates or the gate itself, with the verdict before any grant.
    Policy(Verdict),
    PlanMode,
    TaskPolicy,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Offer {
    Grant(Grant),
    /// Frees the call's tool from the task policy for the rest of the request. Any yes frees the call itself.
    Exemption(Call),
}

#[derive(Debug, Clone, Default)]
pub struct Judgement {
    pub findings: Vec<Finding>,
    /// The updates of the rules that decided, if they are not in force yet.
    pub fired: Vec<Triggered>,
    /// The origins that were found on the way. With these alone, the same layers give the same verdict.
    pub origins: Vec<Origin>,
}

/// Notes each origin that a rule relies on.
struct Noting<'a> {
    origins: &'a dyn Origins,
    /// Whose checks are being judged.
    intent: &'a Intent,
    noted: RefCell<Vec<Origin>>,
}

impl Origins for Noting<'_> {
    fn came_from(&self, argument: &str, value: &Value, source: &ValueSource) -> Result<bool, Undecided> {
        let holds = if self.intent.call.tool == CONNECT && argument == "url" && *source == ValueSource::User {
            let is_redirect =
                self.intent.redirect.as_deref().zip(value.as_str()).is_some_and(|(to, url)| asks_for(to, url));
            is_redirect || self.origins.is_typed_address(value)?
        } else {
            self.origins.came_from(argument, value, source)?
        };
        let origin = || Origin { argument: argument.to_owned(), value: value.clone(), source: source.clone() };
        self.noted.borrow_mut().extend(holds.then(origin));
        Ok(holds)
    }

    fn is_complete(&self) -> bool {
        self.origins.is_complete()
    }
}

impl Judgement {
    /// With nothing found, nothing allowed the call.
    pub fn verdict(&self) -> Verdict {
        self.findings.iter().map(|finding| finding.verdict).min().unwrap_or(Verdict::Deny)
    }

    /// Whether any layer objects. Unlike [`Self::verdict`] this suits checks on which no layer need have an opinion.
    pub fn objection(&self) -> Option<Verdict> {
        self.findings.iter().map(|finding| finding.verdict).min().filter(|verdict| *verdict != Verdict::Allow)
    }

    /// The verdict of the policy file and its updates alone.
    pub fn by_policy(&self) -> Verdict {
        let before_grants =
            |finding: &Finding| if let Source::Policy(verdict) = finding.source { Some(verdict) } else { None };
        self.findings.iter().filter_map(before_grants).min().unwrap_or(Verdict::Deny)
    }

    /// The verdict with the task policy left out.
    pub fn without_task_policy(&self) -> Verdict {
        let others = self.findings.iter().filter(|finding| finding.source != Source::TaskPolicy);
        others.map(|finding| finding.verdict).min().unwrap_or(Verdict::Deny)
    }

    /// Whether another task policy could change the verdict.
    pub fn depends_on_task_policy(&self) -> bool {
        self.findings.iter().any(|finding| finding.source == Source::TaskPolicy)
            && self.without_task_policy() >= Verdict::Ask
    }

    /// Why the task policy does not allow the call, unless it does or another layer denies the call anyway.
    pub fn miss(&self) -> Option<String> {
        let objects = |finding: &&Finding| finding.source == Source::TaskPolicy && finding.verdict != Verdict::Allow;
        let objection = self.findings.iter().find(objects)?;
        let is_denied = |finding: &Finding| finding.source != Source::TaskPolicy && finding.verdict < Verdict::Ask;
        (!self.findings.iter().any(is_denied)).then(|| objection.reason.clone())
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

impl Finding {
    fn new(verdict: Verdict, reason: String, source: Source, offer: impl FnOnce() -> Offer) -> Self {
        Self { verdict, reason, source, offer: (verdict == Verdict::Ask).then(offer), asks_about: None }
    }
}

impl Layers {
    pub fn judge(&self, intent: &Intent) -> Judgement {
        self.judge_given(intent, &*self.origins)
    }

    /// Judges as if values had these origins, and not those that the conversation has seen.
    pub fn judge_given(&self, intent: &Intent, origins: &dyn Origins) -> Judgement {
        let mut findings = Vec::new();
        let mut fired = Vec::new();
        let origins = Noting { origins, intent, noted: RefCell::default() };
        let under_other_names = self.alias_checks(intent);
        let refusals = intent.deny_reasons.iter().map(|why| (Verdict::Deny, why));
        let unknown = intent.checks.iter().filter_map(|check| self.doubt_about_text(check));
        for (verdict, why) in refusals.chain(intent.ask_reasons.iter().chain(unknown).map(|why| (Verdict::Ask, why))) {
            // Stored grants name their question by this text.
            let offer = || Offer::Grant(Grant::exactly(format!("doubt: {why}"), &intent.call));
            findings.push((&intent.call, Finding::new(verdict, why.clone(), Source::Policy(verdict), offer)));
        }
        for check @ Check { call, .. } in intent.checks.iter().chain(&under_other_names) {
            for (policy, update) in self.user_policies(&call.tool) {
                let Some(decision) = decide(policy, check, &origins) else { continue };
                let (verdict, reason) = (decision.verdict(), of_part(call, intent, explain(&decision, call, update)));
                let source =
                    if update.is_some_and(Triggered::is_plan) { Source::PlanMode } else { Source::Policy(verdict) };
                let offer = || Offer::Grant(grant_for(asker(update, decision.rule()), check, intent));
                findings.push((call, Finding::new(verdict, reason, source, offer)));
                let new = decision.rule().and_then(|rule| rule.update.clone()).filter(|policy| !self.has_fired(policy));
                fired.extend(new.map(|policy| Triggered { policy, cause: Cause::Update(call.brief()) }));
            }
        }
        for check @ Check { call, .. } in &intent.checks {
            let Some(mut ruling) = self.task.as_ref().and_then(|task| task.decide(check, &origins)) else { continue };
            // No policy model knows the person's indexes, so the answer `d` fills in where it has said nothing.
            let is_silent = ruling.verdict == Verdict::Ask && !ruling.is_by_rule;
            if let Some(given) = self.grants.covering_everywhere(call).filter(|_| is_silent) {
                ruling.verdict = Verdict::Allow;
                ruling.reason = format!("you granted {given}");
            }
            let offer = || Offer::Exemption(call.clone());
            let reason = of_part(call, intent, ruling.reason);
            findings.push((call, Finding::new(ruling.verdict, reason, Source::TaskPolicy, offer)));
        }
        if intent.traits.effect == Effect::Unconfined {
            findings.iter_mut().for_each(|(_, finding)| finding.offer = None);
            if let Some(update) = self.triggered.iter().find(|update| !update.is_plan()) {
                let reason =
                    format!("restricted since {}: nothing may run outside the sandbox until `clear`", update.cause);
                let verdict = Verdict::Deny;
                let source = Source::Policy(verdict);
                findings.push((&intent.call, Finding { verdict, reason, offer: None, asks_about: None, source }));
            }
        }
        for (call, finding) in findings.iter_mut().filter(|(_, finding)| finding.verdict == Verdict::Ask) {
            finding.asks_about = Some(Call::clone(call));
        }
        let findings = findings.into_iter().map(|(call, finding)| self.lift(finding, call)).collect();
        Judgement { findings, fired, origins: origins.noted.into_inner() }
    }

    /// The reason to ask, if the check is of a text that is not known and a rule has a condition on that text.
    fn doubt_about_text<'a>(&self, Check { call, scope }: &'a Check) -> Option<&'a String> {
        let Scope::UnknownText { argument, why } = scope else { return None };
        let task = self.task.as_ref().filter(|task| task.binds(&call.tool)).and_then(|task| task.policy.as_deref());
        let policies = self.user_policies(&call.tool).map(|(policy, _)| policy).chain(task);
        let mut rules = policies.flat_map(|policy| policy.rules(&call.tool));
        let depends =
            |rule: &Rule| rule.condition(argument).is_some() || rule.from.iter().any(|(name, _)| name == argument);
        rules.any(depends).then_some(why)
    }

    /// A grant lifts only the ask that it was made for: no deny, and no ask of another rule or layer.
    fn lift(&self, finding: Finding, call: &Call) -> Finding {
        match &finding.offer {
            Some(Offer::Grant(grant)) if let Some(given) = self.grants.covering(&grant.asker, call) => {
                Finding { verdict: Verdict::Allow, reason: format!("you granted {given}"), offer: None, ..finding }
            }
            Some(Offer::Grant(grant)) => {
                Finding { offer: Some(Offer::Grant(self.narrowed(grant.clone(), call))), ..finding }
            }
            _ => finding,
        }
    }
}

/// A person's policy on a check, or nothing if the check is not one that the deciding rule binds.
fn decide<'a>(policy: &'a Policy, check: &'a Check, origins: &dyn Origins) -> Option<Decision<'a>> {
    let Call { tool, args } = &check.call;
    let (decision, argument) = match check.scope {
        Scope::All | Scope::Person => return Some(policy.decide_given(tool, args, origins)),
        Scope::Foreseen => {
            return Some(policy.decide_given(tool, args, origins)).filter(|it| it.verdict() < Verdict::Ask);
        }
        Scope::IfNamed => return policy.names(tool).then(|| policy.decide_given(tool, args, origins)),
        Scope::Change { asks_lifted, .. } => {
            let decision = policy.decide_among(tool, args, origins, speaks_of_files);
            return (!asks_lifted || decision.verdict() != Verdict::Ask).then_some(decision);
        }
        Scope::ChangeInBuildFolder | Scope::UnknownText { .. } | Scope::TaskDenials => return None,
        Scope::WholeLine(ref argument) => (policy.decide_given(tool, args, origins), argument.as_str()),
        Scope::PathDenials => {
            let counts = |rule: &Rule| rule.verdict == Verdict::Allow || rule.denies_by("file_path");
            (policy.decide_among(tool, args, origins, counts), "file_path")
        }
    };
    let rule = decision.rule()?;
    // A condition that could not be evaluated denies the call, whichever argument it is on.
    let undecided = rule.verdict != decision.verdict();
    (undecided || rule.denies_by(argument)).then_some(decision)
}

/// A denial of some content says nothing about which files a command may change.
pub(super) fn speaks_of_files(rule: &Rule) -> bool {
    rule.verdict == Verdict::Allow || rule.conditions.is_empty() && rule.from.is_empty() || rule.denies_by("file_path")
}

/// Names a layer and its rule, in the form that grants store.
pub(super) fn asker(update: Option<&Triggered>, rule: Option<&Rule>) -> String {
    let digest = |update: &Triggered| format!("update {}", hex_digest(update.policy.to_value().to_string().as_bytes()));
    let rule = rule.map(Rule::to_value).unwrap_or_default();
    // A rule without `from` keeps the name under which its grants are stored.
    let parts = Vec::from_iter([&rule["conditions"], &rule["required"]].into_iter().chain(rule.get("from")));
    format!("{}: {}", update.map_or("file".to_owned(), digest), json!(parts))
}

fn grant_for(asker: String, check: &Check, intent: &Intent) -> Grant {
    match check.scope {
        Scope::WholeLine(_) => Grant::exactly(asker, &check.call),
        _ => Grant::like(
            asker,
            &check.call,
            intent.traits.grant_argument.filter(|_| check.call.tool == intent.call.tool),
        ),
    }
}

fn of_part(part: &Call, whole: &Intent, reason: String) -> String {
    if *part == whole.call { reason } else { format!("`{}`: {reason}", clip(&part.subject(), 120)) }
}

fn explain(decision: &Decision<'_>, call: &Call, update: Option<&Triggered>) -> String {
    let reason = decision.reason();
    match update.map(|update| &update.cause) {
        Some(Cause::Update(cause)) => format!("restricted since {cause}: {reason}"),
        None if decision.rule().is_none() && PRIVILEGES.contains(&&*call.tool) => {
            let rule = json!({"effect": "allow", "conditions": Grant::exactly(String::new(), call).conditions()});
            let reveal = if call.tool == READ_SECRET { ". The user can let commands read it with /reveal" } else { "" };
            format!("{reason}. To allow it, the policy file needs \"{}\": [{rule}]{reveal}", call.tool)
        }
        Some(Cause::PlanMode) | None => reason,
    }
}
