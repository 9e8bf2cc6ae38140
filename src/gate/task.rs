//! The layer that the policy model writes, and how it binds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;

use super::intent::{Check, Scope};
use crate::common::call::EDIT_FILE;
use crate::policy::{Decision, Policy, Verdict};

/// Who answers when the policy model wants to allow more.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "agent", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Approval {
    /// Ask the person
    #[default]
    Human,
    /// Keep the old policy
    Deny,
    /// Accept every proposal
    Approve,
}

/// The person's standing choices about task policies.
#[derive(Debug, Clone, Default)]
pub struct TaskSettings {
    pub exempt: Vec<String>,
    pub approver: Approval,
    pub approvers: BTreeMap<String, Approval>,
}

impl TaskSettings {
    pub fn approver_of(&self, tool: &str) -> Approval {
        self.approvers.get(tool).copied().unwrap_or(self.approver)
    }

    pub fn exempts(&self, tool: &str) -> bool {
        self.exempt.iter().any(|name| name == tool)
    }
}

/// The task layer of one request.
#[derive(Debug, Clone, Default)]
pub struct Task {
    pub settings: Arc<TaskSettings>,
    /// Absent until the model has written a usable one.
    pub policy: Option<Arc<Policy>>,
    /// Tools that the person has exempted for the rest of the request.
    pub exempted_tools: BTreeSet<String>,
    /// How it came about.
    pub history: Vec<String>,
}

impl Task {
    pub fn binds(&self, tool: &str) -> bool {
        !self.settings.exempts(tool) && !self.exempted_tools.contains(tool)
    }

    /// A miss is no dead end where a person approves, and is never waved through where none does.
    pub(super) fn decide(&self, Check { call, scope }: &Check) -> Option<(Verdict, String)> {
        let is_change = matches!(scope, Scope::Change { task: true, .. });
        let applies = match scope {
            Scope::IfNamed => self.policy.as_ref().is_some_and(|policy| policy.names(&call.tool)),
            _ => *scope == Scope::All || is_change && self.binds(EDIT_FILE),
        };
        let Some(policy) = (applies && self.binds(&call.tool)).then_some(&self.policy)? else {
            return Some((Verdict::Ask, "there is no usable task policy".to_owned()));
        };
        let decision = match policy.decide(&call.tool, &call.args) {
            write if is_change => std::cmp::max_by_key(policy.decide(EDIT_FILE, &call.args), write, Decision::verdict),
            decision => decision,
        };
        let verdict = match decision.verdict() {
            Verdict::Allow => return Some((Verdict::Allow, format!("task policy: {}", decision.reason()))),
            Verdict::Ask => Verdict::Ask,
            _ if self.settings.approver_of(&call.tool) == Approval::Human => Verdict::Ask,
            _ => Verdict::Deny,
        };
        Some((verdict, format!("outside the task policy: {}", decision.reason())))
    }
}
