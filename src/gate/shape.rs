//! What the person's layers mean for a file that a command touches, where no call can be judged.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::grants::{ActiveGrant, Grant};
use super::intent::Intent;
use super::judge::asker;
use super::layers::{Cause, Layers, Triggered};
use super::task::Task;
use crate::common::call::{Call, READ_FILE, WRITE_FILE};
use crate::policy::{Decision, Policy, PolicyError, Rule, Verdict};

impl Layers {
    /// Whether commands must not see the file's content: it may not be read unasked, or reading it fires an update.
    pub fn hides(&self, path: &str) -> bool {
        let call = Call::with(READ_FILE, "file_path", path);
        self.user_policies(&call.tool).any(|(policy, update)| {
            let decision = policy.decide(&call.tool, &call.args);
            let fires =
                decision.rule().and_then(|rule| rule.update.as_ref()).is_some_and(|update| !self.has_fired(update));
            fires || self.after_grants(&decision, update, &call) != Verdict::Allow
        })
    }

    /// Whether reading the file would fire an update that is not in force yet.
    pub fn reading_fires_update(&self, path: &str) -> bool {
        !self.judge(&Intent::plain(Call::with(READ_FILE, "file_path", path))).fired.is_empty()
    }

    /// The same as [`Self::hides`] for a file under `.git`, where only a deny rule that speaks of git counts: git must keep working.
    pub fn hides_in_git(&self, path: &str) -> bool {
        let call = Call::with(READ_FILE, "file_path", path);
        let denies = |rule: &Rule| rule.denies_by("file_path") && names(rule, ".git/");
        self.user_policies(&call.tool)
            .any(|(policy, _)| policy.decide(&call.tool, &call.args).rule().is_some_and(denies))
    }

    /// Whether the policy file's rule for a connection spells out its host, which a mere wildcard does not.
    pub fn names_host(&self, connect: &Call) -> bool {
        let decision = self.file.decide(&connect.tool, &connect.args);
        let written = decision
            .rule()
            .and_then(|rule| rule.condition("host"))
            .map(|schema| schema.source.to_string().replace('\\', ""));
        let is_separator = |c: char| !c.is_alphanumeric() && !".:-".contains(c);
        written.is_some_and(|text| {
            text.replace("?:", "").split(is_separator).any(|word| Some(word) == connect.text("host"))
        })
    }

    /// The verdict on a command changing the file. Inside a `build_folder`, only deny rules that name it count.
    pub fn write_verdict(&self, path: &str, build_folder: Option<&str>) -> Verdict {
        let call = Call::with(WRITE_FILE, "file_path", path);
        let counts = |rule: &Rule| match build_folder {
            _ if rule.verdict == Verdict::Allow => true,
            Some(folder) => names(rule, folder),
            // A denial of some content says nothing about which files may change.
            None => rule.conditions.is_empty() || rule.condition("file_path").is_some(),
        };
        let verdict = |(policy, update): (&Policy, _)| match policy.decide_among(&call.tool, &call.args, counts) {
            decision if build_folder.is_some() && decision.rule().is_none() => Verdict::Allow,
            decision => self.after_grants(&decision, update, &call),
        };
        self.user_policies(&call.tool).map(verdict).min().unwrap_or(Verdict::Deny)
    }

    fn after_grants(&self, decision: &Decision<'_>, update: Option<&Triggered>, call: &Call) -> Verdict {
        match decision.verdict() {
            Verdict::Ask
                if !self.grants.0.is_empty()
                    && self.grants.covering(&asker(update, decision.rule()), call).is_some() =>
            {
                Verdict::Allow
            }
            verdict => verdict,
        }
    }

    /// The identities of the policies and of the grants that shape a sandbox.
    fn identities(&self) -> (Vec<*const Policy>, Vec<*const ActiveGrant>) {
        let policies = self.triggered.iter().map(|update| &update.policy).chain([&self.file]);
        let grants = self.grants.0.iter().filter(|given| given.grant.conditions().contains_key("file_path"));
        (policies.map(Arc::as_ptr).collect(), grants.map(Arc::as_ptr).collect())
    }

    /// Whether `hides` and `guards` answer as they do for `other`.
    pub fn has_same_file_rules(&self, other: &Self) -> bool {
        self.identities() == other.identities()
    }

    /// Whether a policy has come or a grant has gone since `earlier`.
    pub fn may_be_tighter_than(&self, earlier: &Self) -> bool {
        let (now, then) = (self.identities().0, earlier.identities().0);
        let is_kept = |given: &Arc<ActiveGrant>| self.grants.0.iter().any(|still| still.grant == given.grant);
        !now.iter().all(|policy| then.contains(policy)) || !earlier.grants.0.iter().all(is_kept)
    }

    /// What shapes a sandbox, for storing.
    pub fn shape(&self) -> Value {
        let triggered: Vec<Value> = self.triggered.iter().map(|update| update.policy.to_value()).collect();
        let grants: Vec<&Grant> = self.grants.0.iter().map(|given| &given.grant).collect();
        let task = self.task.as_ref().map(|task| {
            json!({"policy": task.policy, "exempt": Vec::from_iter(task.settings.exempt.iter().chain(&task.exempted_tools))})
        });
        json!({"file": self.file.to_value(), "triggered": triggered, "grants": grants, "task": task})
    }

    pub fn from_shape(shape: &Value) -> Result<Self, PolicyError> {
        let each = |name: &str| shape[name].as_array().into_iter().flatten();
        let mut layers = Self::new(Policy::from_value(&shape["file"])?);
        for policy in each("triggered") {
            layers
                .triggered
                .push(Triggered { policy: Arc::new(Policy::from_value(policy)?), cause: Cause::Update(String::new()) });
        }
        each("grants").flat_map(Grant::deserialize).for_each(|grant| layers.grants.add(grant, false));
        if let task @ Value::Object(_) = &shape["task"] {
            let policy = (!task["policy"].is_null()).then(|| Policy::from_value(&task["policy"])).transpose()?;
            let exempted_tools = Deserialize::deserialize(&task["exempt"]).unwrap_or_default();
            layers.task = Some(Task { policy: policy.map(Arc::new), exempted_tools, ..Task::default() });
        }
        Ok(layers)
    }
}

/// Whether the rule's condition on the path has the folder's name in it.
fn names(rule: &Rule, folder: &str) -> bool {
    rule.condition("file_path").is_some_and(|schema| schema.source.to_string().contains(folder.trim_start_matches('.')))
}
