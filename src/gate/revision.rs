//! Changes to the task layer: after a call that it missed, or as an update.

use std::sync::Arc;

use serde_json::Value;

use super::intent::Intent;
use super::judgement::Judgement;
use super::layers::Layers;
use super::state::Gate;
use super::task::{Approval, Expansion, Miss, Scoped, Task};
use crate::common::call::Call;
use crate::host::Sighting;
use crate::policy::origin::items;
use crate::policy::{Policy, Verdict};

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
            if let Some(task) = &mut expanded.task {
                task.policy = Some(expansion.new.clone());
            }
            expanded.judge(intent).miss().is_none()
        };
        if let Some(expansion) = reviser.take_late(&covers) {
            return Some(expansion);
        }
        let approves = settings.approvers.values().chain([&settings.approver]).any(|it| *it == Approval::Approve);
        let depends_on_update = approves && judgement.verdict() < Verdict::Ask;
        tracing::debug!(tool = ?intent.call.tool, depends_on_update, "the task policy missed a call");
        reviser.after_miss(call_id, Miss { reason, depends_on_update }).await.filter(covers)
    }

    /// Lets the calls through for the rest of the request that these misses were about.
    pub(super) fn approve_misses(&self, subjects: Vec<String>) {
        if !subjects.is_empty() {
            self.change(|layers| {
                if let Some(task) = &mut layers.task {
                    Arc::make_mut(&mut task.approved).extend(subjects);
                }
            });
        }
    }

    /// Puts an approved expansion in force. `cause` is the call that led to it.
    pub fn expand_task(&self, expansion: &Expansion, cause: &str) {
        let Expansion { old, new, scoped, examples, .. } = expansion;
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
        tracing::debug!(is_replaced, "a new task policy has come");
        if is_replaced {
            self.note_task(text, Some(new));
        } else {
            self.note_task("an update was dropped, because the task policy had changed meanwhile".into(), None);
        }
    }

    /// Tells the person of a step in the task layer's history, and logs it with the policy that it brought.
    pub fn note_task(&self, text: String, policy: Option<&Policy>) {
        self.announce(text.clone(), serde_json::json!(policy));
        self.change(|layers| {
            if let Some(task) = &mut layers.task {
                task.history.push(text);
            }
        });
    }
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
