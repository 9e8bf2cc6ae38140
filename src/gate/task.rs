//! The layer that the policy model writes, how it binds, and what follows when a call misses it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};

use super::download::is_download;
use super::intent::{Check, Scope};
use crate::common::call::{CONNECT, Call, EDIT_FILE, RUN_COMMAND, WRITE_FILE};
use crate::policy::origin::Origins;
use crate::policy::{Decision, Policy, Rule, Verdict};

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
    pub scoped: Option<Scoped>,
    /// Tools that the person has exempted for the rest of the request.
    pub exempted_tools: BTreeSet<String>,
    /// The misses that they have said yes to, as [`subject_of_miss`] names them.
    pub approved: Arc<BTreeSet<String>>,
    /// How it came about.
    pub history: Vec<String>,
    /// Absent if the first policy stands for the whole request. It is weak because the reviser holds the gate.
    pub reviser: Option<Weak<dyn Reviser>>,
}

/// What is known of a task policy that was written as a scope.
#[derive(Debug, Clone)]
pub struct Scoped {
    /// What it allows, for the person.
    pub line: String,
    /// For the policy model to revise.
    pub written: Value,
    /// The tools that have rules beside the scope.
    pub own_tools: Vec<String>,
}

impl Task {
    pub fn binds(&self, tool: &str) -> bool {
        !self.settings.exempts(tool) && !self.exempted_tools.contains(tool)
    }

    /// A miss is no dead end where a person approves, and is never waved through where none does.
    pub(super) fn decide(&self, Check { call, scope }: &Check, origins: &dyn Origins) -> Option<Ruling> {
        let is_change = matches!(scope, Scope::Change { task: true, .. } | Scope::ChangeInBuildFolder);
        let applies = match scope {
            Scope::IfNamed | Scope::TaskDenials => self.policy.as_ref().is_some_and(|policy| policy.names(&call.tool)),
            _ => *scope == Scope::All || is_change && self.binds(EDIT_FILE),
        };
        if !applies || !self.binds(&call.tool) {
            return None;
        } else if self.has_approved(call) {
            let reason = "you allowed this earlier in the request".to_owned();
            return Some(Ruling { verdict: Verdict::Allow, reason, is_by_rule: true });
        }
        let Some(policy) = &self.policy else {
            let reason = "there is no usable task policy".to_owned();
            return Some(Ruling { verdict: Verdict::Ask, reason, is_by_rule: false });
        };
        let decision = match policy.decide_given(&call.tool, &call.args, origins) {
            write if is_change => {
                std::cmp::max_by_key(policy.decide_given(EDIT_FILE, &call.args, origins), write, Decision::verdict)
            }
            decision => decision,
        };
        let picks_it_out = |rule: &Rule| call.args.keys().any(|argument| rule.denies_by(argument));
        if *scope == Scope::TaskDenials && !decision.rule().is_some_and(picks_it_out) {
            return None;
        }
        let (verdict, lead) = match decision.verdict() {
            Verdict::Allow => (Verdict::Allow, "task policy"),
            Verdict::Ask => (Verdict::Ask, "outside the task policy"),
            _ if self.settings.approver_of(&call.tool) == Approval::Human => (Verdict::Ask, "outside the task policy"),
            _ => (Verdict::Deny, "outside the task policy"),
        };
        // Only the rules of a scope have reasons, and the person has never seen their numbers.
        let reason = decision.rule().and_then(|rule| rule.reason.clone()).unwrap_or_else(|| decision.reason());
        Some(Ruling { verdict, reason: format!("{lead}: {reason}"), is_by_rule: decision.rule().is_some() })
    }

    fn has_approved(&self, call: &Call) -> bool {
        let whole_connection = || {
            let mut connection = call.clone();
            connection.args.shift_remove("method");
            subject_of_miss(&connection)
        };
        !self.approved.is_empty()
            && (self.approved.contains(&subject_of_miss(call))
                || call.tool == CONNECT && self.approved.contains(&whole_connection()))
    }
}

/// The task layer's verdict on one check.
pub(super) struct Ruling {
    pub verdict: Verdict,
    pub reason: String,
    /// False if the policy is silent on the call.
    pub is_by_rule: bool,
}

/// What a yes to a miss of `call` is a yes to: the same file, command, recipient, or kind of request to a host. For any
/// other tool it is the very same call.
pub(super) fn subject_of_miss(call: &Call) -> String {
    let argument = |name: &str| call.args.get(name);
    match call.tool.as_str() {
        WRITE_FILE | EDIT_FILE if let Some(path) = argument("file_path") => json!([WRITE_FILE, path]),
        RUN_COMMAND if let Some(command) = argument("command") => json!([RUN_COMMAND, command]),
        "send_email" if let Some(to) = argument("to") => json!(["send_email", to]),
        "fetch_url" if let Some(url) = call.text("url").and_then(|url| url::Url::parse(url).ok()) => {
            json!(["fetch_url", url.host_str(), url.port()])
        }
        CONNECT if let Some(host) = argument("host") => {
            let method = if is_download(call) { Some("GET") } else { call.text("method") };
            json!([CONNECT, host, argument("port"), method])
        }
        _ => json!([call]),
    }
    .to_string()
}

/// A call that the task policy does not allow and no other layer denies.
pub struct Miss {
    pub reason: String,
    /// Nobody will be asked, and an update could let it run.
    pub depends_on_update: bool,
}

/// Updates the task policy after a miss.
pub trait Reviser: Send + Sync {
    /// An expansion that came too late for the miss that prompted it, if it `covers` this one.
    fn take_late(&self, covers: &dyn Fn(&Expansion) -> bool) -> Option<Expansion>;

    /// Applies an update that needs no approval. One that needs the person's is returned, and is not asked about.
    fn after_miss<'a>(&'a self, call_id: Option<&'a str>, miss: Miss) -> BoxFuture<'a, Option<Expansion>>;
}

/// A proposed task policy that has not been proved confined.
pub struct Expansion {
    pub old: Arc<Policy>,
    pub new: Arc<Policy>,
    pub scoped: Option<Scoped>,
    /// The tools for which it may allow more.
    pub tools: Vec<String>,
    /// The changed rules, in words.
    pub rules: String,
    /// For each of the tools, a newly allowed call, or why the prover gave no answer.
    pub examples: Vec<String>,
}
