//! Judges an intent against the layers. Pure: it asks nobody and changes nothing.
//!
//! A verdict flows one way. Each layer gives a [`Finding`] on each check, a grant may lift a finding that asks, and the
//! strictest finding is the verdict. The gate then acts on the [`Judgement`].

use std::cell::RefCell;

use serde_json::{Value, json};

use super::grants::Grant;
use super::intent::{Check, Intent, Scope};
use super::judgement::{Finding, Judgement, Layer, Offer};
use super::layers::{Cause, Layers, Triggered};
use super::origins::asks_for;
use crate::common::call::{CONNECT, Call, Effect, PRIVILEGES, READ_SECRET};
use crate::common::state::hex_digest;
use crate::common::text::clip;
use crate::policy::origin::{Origin, Origins, Source};
use crate::policy::schema::Undecided;
use crate::policy::{Decision, Policy, Rule, Verdict};

/// A finding, with the call or the check that it is about.
struct Found<'a> {
    call: &'a Call,
    finding: Finding,
    /// The rule that would allow a privilege for which the policy has none.
    missing_rule: Option<String>,
}

impl<'a> Found<'a> {
    fn new(call: &'a Call, finding: Finding) -> Self {
        Self { call, finding, missing_rule: None }
    }
}

impl Layers {
    /// Judges an intent, with the origins that the conversation has seen.
    pub fn judge(&self, intent: &Intent) -> Judgement {
        self.judge_given(intent, &*self.origins)
    }

    /// Judges as if values had these origins, and not those that the conversation has seen.
    pub fn judge_given(&self, intent: &Intent, origins: &dyn Origins) -> Judgement {
        let mut found = Vec::new();
        let mut fired = Vec::new();
        let origins = Noting { origins, intent, noted: RefCell::default() };
        let under_other_names = self.alias_checks(intent);

        self.add_own_objections(intent, &mut found);
        for check in intent.checks.iter().chain(&under_other_names) {
            self.add_user_findings(check, intent, &origins, &mut found, &mut fired);
        }
        for check in &intent.checks {
            if let Some(finding) = self.task_finding(check, intent, &origins) {
                found.push(Found::new(&check.call, finding));
            }
        }
        if intent.traits.effect == Effect::Unconfined {
            self.restrict_unconfined(intent, &mut found);
        }
        advise_missing_rules(&mut found);
        for Found { call, finding, .. } in &mut found {
            if finding.verdict == Verdict::Ask {
                finding.asks_about = Some(Call::clone(call));
            }
        }
        let findings = found.into_iter().map(|Found { call, finding, .. }| self.lift(finding, call)).collect();
        Judgement { findings, fired, origins: origins.noted.into_inner() }
    }

    /// Adds what the gate itself objects to, whatever the rules decide.
    fn add_own_objections<'a>(&self, intent: &'a Intent, found: &mut Vec<Found<'a>>) {
        for why in &intent.deny_reasons {
            found.push(own_objection(intent, Verdict::Deny, why));
        }
        let doubts = intent.checks.iter().filter_map(|check| self.doubt_about_text(check));
        for why in intent.ask_reasons.iter().chain(doubts) {
            found.push(own_objection(intent, Verdict::Ask, why));
        }
    }

    /// Adds what the policy file, plan mode and the updates in force say of one check, and the updates that it fires.
    fn add_user_findings<'a>(
        &self,
        check: &'a Check,
        intent: &Intent,
        origins: &dyn Origins,
        found: &mut Vec<Found<'a>>,
        fired: &mut Vec<Triggered>,
    ) {
        let call = &check.call;
        for (policy, update) in self.user_policies(&call.tool) {
            let Some(decision) = decide(policy, check, origins) else { continue };
            let verdict = decision.verdict();
            let reason = of_part(call, intent, explain(&decision, call, update));
            let layer = if update.is_some_and(Triggered::is_plan) { Layer::PlanMode } else { Layer::Policy(verdict) };
            let finding = Finding::new(verdict, reason, layer, || {
                Offer::Grant(grant_for(asker(update, decision.rule()), check, intent))
            });
            let lacks_rule = update.is_none() && decision.rule().is_none() && PRIVILEGES.contains(&&*call.tool);
            found.push(Found { call, finding, missing_rule: lacks_rule.then(|| rule_to_allow(call)) });
            if let Some(rule) = decision.rule()
                && let Some(restriction) = &rule.update
                && !self.has_fired(restriction)
            {
                fired.push(Triggered { policy: restriction.clone(), cause: Cause::Update(call.brief()) });
            }
        }
    }

    /// What the task policy says of one check, if it binds that check.
    fn task_finding(&self, check: &Check, intent: &Intent, origins: &dyn Origins) -> Option<Finding> {
        let call = &check.call;
        let mut ruling = self.task.as_ref()?.decide(check, origins)?;
        // The policy model cannot know which package indexes the person uses. So where it has said nothing, a grant of
        // downloads in every workspace (the answer `d`) fills in.
        let is_silent = ruling.verdict == Verdict::Ask && !ruling.is_by_rule;
        if is_silent && let Some(given) = self.grants.covering_everywhere(call) {
            ruling.verdict = Verdict::Allow;
            ruling.reason = format!("you granted {given}");
        }
        let reason = of_part(call, intent, ruling.reason);
        Some(Finding::new(ruling.verdict, reason, Layer::TaskPolicy, || Offer::Exemption(call.clone())))
    }

    /// A call outside the sandbox could ignore any restriction. So no answer about it lasts, and it is denied once an
    /// update has fired.
    fn restrict_unconfined<'a>(&self, intent: &'a Intent, found: &mut Vec<Found<'a>>) {
        for Found { finding, .. } in found.iter_mut() {
            finding.offer = None;
        }
        if let Some(update) = self.triggered.iter().find(|update| !update.is_plan()) {
            let reason =
                format!("restricted since {}: nothing may run outside the sandbox until `clear`", update.cause);
            let verdict = Verdict::Deny;
            let finding = Finding { verdict, reason, offer: None, asks_about: None, layer: Layer::Policy(verdict) };
            found.push(Found::new(&intent.call, finding));
        }
    }

    /// The reason to ask, if the check is of a text that is not known and a rule has a condition on that text.
    fn doubt_about_text<'a>(&self, Check { call, scope }: &'a Check) -> Option<&'a String> {
        let Scope::UnknownText { argument, why } = scope else { return None };
        let task = self.task.as_ref().filter(|task| task.binds(&call.tool)).and_then(|task| task.policy.as_deref());
        let policies = self.user_policies(&call.tool).map(|(policy, _)| policy).chain(task);
        let mut rules = policies.flat_map(|policy| policy.rules(&call.tool));
        rules.any(|rule| rule.tests(argument)).then_some(why)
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

/// A finding that comes from the gate and from no rule.
fn own_objection<'a>(intent: &'a Intent, verdict: Verdict, why: &str) -> Found<'a> {
    let finding = Finding::new(verdict, why.to_owned(), Layer::Policy(verdict), || {
        // Stored grants name their question by this text, so it must not change.
        Offer::Grant(Grant::exactly(format!("doubt: {why}"), &intent.call))
    });
    Found::new(&intent.call, finding)
}

/// A person's policy on a check, or nothing if the check is not one that the deciding rule binds.
fn decide<'a>(policy: &'a Policy, check: &'a Check, origins: &dyn Origins) -> Option<Decision<'a>> {
    let Call { tool, args } = &check.call;
    let (decision, argument) = match check.scope {
        Scope::All | Scope::Person => return Some(policy.decide_given(tool, args, origins)),
        Scope::Foreseen => {
            let decision = policy.decide_given(tool, args, origins);
            return (decision.verdict() < Verdict::Ask).then_some(decision);
        }
        Scope::IfNamed => return policy.names(tool).then(|| policy.decide_given(tool, args, origins)),
        Scope::Change { asks_lifted, .. } => {
            let decision = policy.decide_among(tool, args, origins, Rule::speaks_of_files);
            return (!asks_lifted || decision.verdict() != Verdict::Ask).then_some(decision);
        }
        Scope::ChangeInBuildFolder | Scope::UnknownText { .. } | Scope::TaskDenials => return None,
        Scope::WholeLine(ref argument) => (policy.decide_given(tool, args, origins), argument.as_str()),
        Scope::PathDenials => (policy.decide_among(tool, args, origins, Rule::allows_or_denies_by_path), "file_path"),
    };
    let rule = decision.rule()?;
    // A condition that could not be evaluated denies the call, whichever argument it is on.
    let undecided = rule.verdict != decision.verdict();
    (undecided || rule.denies_by(argument)).then_some(decision)
}

/// Names a layer and its rule, in the form that grants store.
pub(super) fn asker(update: Option<&Triggered>, rule: Option<&Rule>) -> String {
    let layer = match update {
        Some(update) => format!("update {}", hex_digest(update.policy.to_value().to_string().as_bytes())),
        None => "file".to_owned(),
    };
    let rule = rule.map(Rule::to_value).unwrap_or_default();
    // A rule without `from` keeps the name under which its grants are stored.
    let parts = Vec::from_iter([&rule["conditions"], &rule["required"]].into_iter().chain(rule.get("from")));
    format!("{layer}: {}", json!(parts))
}

/// The grant to offer when `asker` asks about a check.
fn grant_for(asker: String, check: &Check, intent: &Intent) -> Grant {
    if matches!(check.scope, Scope::WholeLine(_)) {
        return Grant::exactly(asker, &check.call);
    }
    // The traits are those of the tool that was called, and say nothing of a check under another tool's name.
    let argument = if check.call.tool == intent.call.tool { intent.traits.grant_argument } else { None };
    Grant::like(asker, &check.call, argument)
}

/// Says which part of the call a reason is about, unless it is about the whole call.
fn of_part(part: &Call, whole: &Intent, reason: String) -> String {
    if *part == whole.call { reason } else { format!("`{}`: {reason}", clip(&part.subject(), 120)) }
}

/// The decision's reason, with the call that restricted the conversation, or with the way to a secret file.
fn explain(decision: &Decision<'_>, call: &Call, update: Option<&Triggered>) -> String {
    let reason = decision.reason();
    match update.map(|update| &update.cause) {
        Some(Cause::Update(cause)) => format!("restricted since {cause}: {reason}"),
        None if decision.rule().is_none() && call.tool == READ_SECRET => {
            format!("{reason}. The user can let commands read it with /reveal PATH")
        }
        Some(Cause::PlanMode) | None => reason,
    }
}

/// The entry of a policy file that allows exactly this call.
fn rule_to_allow(call: &Call) -> String {
    let rule = json!({"effect": "allow", "conditions": Grant::exactly(String::new(), call).conditions()});
    format!("\"{}\": [{rule}]", call.tool)
}

/// Names the rules that are missing, unless the call would still be denied once they were added.
fn advise_missing_rules(found: &mut [Found<'_>]) {
    if found.iter().any(|it| it.missing_rule.is_none() && it.finding.verdict < Verdict::Ask) {
        return;
    }
    for Found { finding, missing_rule, .. } in found {
        if let Some(rule) = missing_rule {
            finding.reason += &format!(". To allow it, the policy file needs {rule}");
        }
    }
}

/// Notes each origin that a rule relies on.
struct Noting<'a> {
    origins: &'a dyn Origins,
    /// The intent whose checks are being judged.
    intent: &'a Intent,
    noted: RefCell<Vec<Origin>>,
}

impl Origins for Noting<'_> {
    fn came_from(&self, argument: &str, value: &Value, source: &Source) -> Result<bool, Undecided> {
        let holds = if self.intent.call.tool == CONNECT && argument == "url" && *source == Source::User {
            // A request's address counts as the person's if they typed it, or if one that they typed redirected to it.
            let is_redirect =
                self.intent.redirect.as_deref().zip(value.as_str()).is_some_and(|(to, url)| asks_for(to, url));
            is_redirect || self.origins.is_typed_address(value)?
        } else {
            self.origins.came_from(argument, value, source)?
        };
        if holds {
            let origin = Origin { argument: argument.to_owned(), value: value.clone(), source: source.clone() };
            self.noted.borrow_mut().push(origin);
        }
        Ok(holds)
    }

    fn is_complete(&self) -> bool {
        self.origins.is_complete()
    }
}
