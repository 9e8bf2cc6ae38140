//! The layer that the policy model writes, how it binds, and what follows when a call misses it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};

use super::intent::{Check, Intent, Scope};
use super::{Gate, Judgement, Layers, is_download};
use crate::common::call::{CONNECT, Call, EDIT_FILE, RUN_COMMAND, WRITE_FILE};
use crate::host::Sighting;
use crate::policy::origin::{Origins, items};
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

impl Expansion {
    /// What the question about a miss offers beside a yes to the one call.
    pub(crate) const OFFER: &str = "for the rest of this request: the rules that the policy model proposes";

    /// Where the recipients, hosts and addresses were first seen that the new rules name and the old ones do not.
    pub fn sightings(&self, layers: &Layers) -> Vec<Sighting> {
        let mut sightings = Vec::new();
        for tool in &self.tools {
            let known = named_values(&self.old, tool);
            for (argument, value) in named_values(&self.new, tool).into_iter().filter(|it| !known.contains(it)) {
                sightings.extend(layers.sightings(&Intent::plain(Call::with(tool, argument, value.clone()))));
            }
        }
        sightings
    }

    /// What the question about a miss says of it.
    pub(super) fn reasons(&self) -> impl Iterator<Item = String> {
        let rules = format!("the policy model proposes these rules:\n{}", self.rules.trim_end());
        [rules].into_iter().chain(self.examples.iter().cloned())
    }
}

/// The values that the rules which allow `tool` spell out, each with its argument.
fn named_values<'a>(policy: &'a Policy, tool: &str) -> Vec<(&'a str, &'a Value)> {
    fn in_schema(schema: &Value) -> Vec<&Value> {
        let members = items(schema).filter_map(Value::as_object).flatten();
        let named = members.map(|(keyword, value)| match keyword.as_str() {
            "const" | "enum" => items(value).collect(),
            "not" => Vec::new(),
            _ => in_schema(value),
        });
        named.flatten().collect()
    }
    let allowing = policy.rules(tool).iter().filter(|rule| rule.verdict == Verdict::Allow);
    let conditions = allowing.flat_map(|rule| &rule.conditions);
    conditions.flat_map(|(name, schema)| in_schema(&schema.source).into_iter().map(|it| (name.as_str(), it))).collect()
}

impl Gate {
    /// If `judgement` is a miss, has the task policy updated. Returns an expansion that would cover the call, so that
    /// one question can settle both.
    pub(super) async fn revise_after_miss(
        &self,
        intent: &Intent,
        judgement: &Judgement,
        call_id: Option<&str>,
    ) -> Option<Expansion> {
        // What missed may be a command's connection or write, which the command's own call does not show.
        let reason = format!("{}: {}", intent.call.brief(), judgement.miss()?);
        let Task { reviser, settings, .. } = self.layers().task.clone()?;
        let reviser = reviser?.upgrade()?;
        // Rules that do not even cover the call have no place in a question about it.
        let covers = |expansion: &Expansion| {
            let mut expanded = Layers::clone(&self.layers());
            expanded.task.iter_mut().for_each(|task| task.policy = Some(expansion.new.clone()));
            expanded.judge(intent).miss().is_none()
        };
        if let Some(expansion) = reviser.take_late(&covers) {
            return Some(expansion);
        }
        let approves = settings.approvers.values().chain([&settings.approver]).any(|it| *it == Approval::Approve);
        let depends_on_update = approves && judgement.verdict() < Verdict::Ask;
        reviser.after_miss(call_id, Miss { reason, depends_on_update }).await.filter(covers)
    }

    /// Lets the calls through for the rest of the request that these misses were about.
    pub(super) fn approve_misses(&self, subjects: Vec<String>) {
        if !subjects.is_empty() {
            self.change(|layers| layers.task.as_mut().map(|task| Arc::make_mut(&mut task.approved).extend(subjects)));
        }
    }

    /// Puts an approved expansion in force. `cause` is the call that led to it.
    pub fn expand_task(&self, Expansion { old, new, scoped, examples, .. }: &Expansion, cause: &str) {
        let what = scoped.as_ref().map_or(format!("; {}", examples.join("; ")), |scoped| format!(": {}", scoped.line));
        let text = format!("task policy expanded after {cause} (approved){what}");
        self.replace_task_policy(Some(old), new, scoped.clone(), text);
    }

    /// Puts `new` in force if `old` still is. A proof or an approval holds only for the policy that it started from.
    pub fn replace_task_policy(
        &self,
        old: Option<&Arc<Policy>>,
        new: &Arc<Policy>,
        scoped: Option<Scoped>,
        text: String,
    ) {
        let is_replaced = self.change(|layers| {
            let is_current = |task: &&mut Task| task.policy.as_ref().map(Arc::as_ptr) == old.map(Arc::as_ptr);
            let Some(task) = layers.task.as_mut().filter(is_current) else { return false };
            task.policy = Some(new.clone());
            task.scoped = scoped;
            true
        });
        match is_replaced {
            true => self.note_task(text, Some(new)),
            false => {
                self.note_task("an update was dropped, because the task policy had changed meanwhile".into(), None)
            }
        }
    }

    /// Tells the person of a step in the task layer's history, and logs it with the policy that it brought.
    pub fn note_task(&self, text: String, policy: Option<&Policy>) {
        self.announce(text.clone(), serde_json::json!(policy));
        self.change(|layers| layers.task.iter_mut().for_each(|task| task.history.push(text.clone())));
    }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Nobody;

    #[test]
    fn an_update_of_a_policy_that_has_been_replaced_is_dropped() {
        let [first, second, late] = [(); 3].map(|()| Arc::new(Policy::default()));
        let gate = Gate::new(Layers { task: Some(Task::default()), ..Layers::default() }, Arc::new(Nobody));
        gate.replace_task_policy(None, &first, None, String::new());
        gate.replace_task_policy(Some(&first), &second, None, String::new());
        gate.replace_task_policy(Some(&first), &late, None, String::new());
        assert!(Arc::ptr_eq(gate.layers().task.as_ref().unwrap().policy.as_ref().unwrap(), &second));
    }
}
