//! What judging a call gives: each layer's findings, and the verdict and the reasons that follow from them.

use super::grants::Grant;
use super::layers::Triggered;
use crate::common::call::Call;
use crate::policy::Verdict;
use crate::policy::origin::Origin;

/// More reasons than this would bury the question or the refusal that shows them.
const MAX_REASONS: usize = 5;

/// One layer's verdict on one check.
#[derive(Debug, Clone)]
pub struct Finding {
    pub verdict: Verdict,
    pub reason: String,
    /// For an ask, what the person can give so as not to be asked again.
    pub offer: Option<Offer>,
    /// For an ask, the check that it is about.
    pub asks_about: Option<Call>,
    pub(super) layer: Layer,
}

/// Who made a finding.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Layer {
    /// The policy file, its updates or the gate itself, with the verdict before any grant.
    Policy(Verdict),
    PlanMode,
    TaskPolicy,
}

/// What an answer can give that lasts beyond the one call.
#[derive(Debug, Clone, PartialEq)]
pub enum Offer {
    Grant(Grant),
    /// Frees the call's tool from the task policy for the rest of the request. Any yes frees the call itself.
    Exemption(Call),
}

/// All that the layers found about one call.
#[derive(Debug, Clone, Default)]
pub struct Judgement {
    pub findings: Vec<Finding>,
    /// The updates of the rules that decided, if they are not in force yet.
    pub fired: Vec<Triggered>,
    /// The origins that were found on the way. With these alone, the same layers give the same verdict.
    pub origins: Vec<Origin>,
}

impl Judgement {
    /// The strictest finding's verdict. A call with no findings is denied, since nothing allowed it.
    pub fn verdict(&self) -> Verdict {
        self.findings.iter().map(|finding| finding.verdict).min().unwrap_or(Verdict::Deny)
    }

    /// Whether any layer objects. Unlike [`Self::verdict`] this suits checks on which no layer need have an opinion.
    pub fn objection(&self) -> Option<Verdict> {
        self.findings.iter().map(|finding| finding.verdict).min().filter(|verdict| *verdict != Verdict::Allow)
    }

    /// The verdict of the policy file and its updates alone.
    pub fn by_policy(&self) -> Verdict {
        let before_grants = self.findings.iter().filter_map(|finding| match finding.layer {
            Layer::Policy(verdict) => Some(verdict),
            Layer::PlanMode | Layer::TaskPolicy => None,
        });
        before_grants.min().unwrap_or(Verdict::Deny)
    }

    /// The verdict with the task policy left out.
    pub fn without_task_policy(&self) -> Verdict {
        let others = self.findings.iter().filter(|finding| !finding.is_of_task_policy());
        others.map(|finding| finding.verdict).min().unwrap_or(Verdict::Deny)
    }

    /// Whether another task policy could change the verdict.
    pub fn depends_on_task_policy(&self) -> bool {
        self.findings.iter().any(Finding::is_of_task_policy) && self.without_task_policy() >= Verdict::Ask
    }

    /// Why the task policy does not allow the call, unless it does or another layer denies the call anyway.
    pub fn miss(&self) -> Option<String> {
        let objection = self.findings.iter().find(|it| it.is_of_task_policy() && it.verdict != Verdict::Allow)?;
        let is_denied_anyway = self.findings.iter().any(|it| !it.is_of_task_policy() && it.verdict < Verdict::Ask);
        if is_denied_anyway { None } else { Some(objection.reason.clone()) }
    }

    /// The distinct reasons of the findings that set the verdict.
    pub fn reasons(&self) -> Vec<String> {
        let verdict = self.verdict();
        let mut reasons = Vec::new();
        for finding in self.findings.iter().filter(|finding| finding.verdict == verdict) {
            if reasons.len() < MAX_REASONS && !reasons.contains(&finding.reason) {
                reasons.push(finding.reason.clone());
            }
        }
        reasons
    }

    /// Those reasons as one text.
    pub fn reason(&self) -> String {
        self.reasons().join("; ")
    }
}

impl Finding {
    /// `offer` is called only for an ask.
    pub(super) fn new(verdict: Verdict, reason: String, layer: Layer, offer: impl FnOnce() -> Offer) -> Self {
        Self { verdict, reason, layer, offer: (verdict == Verdict::Ask).then(offer), asks_about: None }
    }

    fn is_of_task_policy(&self) -> bool {
        self.layer == Layer::TaskPolicy
    }
}
