//! The layers of policy that bind a call: the person's file, the updates that have fired, and the task policy.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::aliases::Aliases;
use super::grants::Grants;
use super::intent::{Check, Intent, Scope};
use super::origins::{OriginLog, Running};
use super::task::Task;
use crate::common::call::{READ_FILE, ToolDefinition, WRITE_FILE};
use crate::host::Sighting;
use crate::policy::{Policy, Verdict};

/// Everything that binds a call at one moment.
#[derive(Debug, Clone, Default)]
pub struct Layers {
    pub file: Arc<Policy>,
    pub triggered: Vec<Triggered>,
    /// Absent while task policies are off.
    pub task: Option<Task>,
    pub grants: Grants,
    /// What the conversation has seen. It grows in place, so it does not make the layers a new value.
    pub origins: Arc<OriginLog>,
    /// These change in place too.
    pub aliases: Arc<Aliases>,
}

/// A policy that binds on top of the file for a while.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Triggered {
    pub policy: Arc<Policy>,
    pub cause: Cause,
}

/// Why a layer is in force. It is stored as text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    #[serde(rename = "/plan")]
    PlanMode,
    /// A rule's `update`, with the call that fired it. That text holds a space, so it is never read as plan mode.
    #[serde(untagged)]
    Update(String),
}

impl std::fmt::Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if let Self::Update(call) = self { call } else { "/plan" })
    }
}

impl Triggered {
    pub fn is_plan(&self) -> bool {
        self.cause == Cause::PlanMode
    }
}

impl Layers {
    pub fn new(file: Policy) -> Self {
        Self { file: Arc::new(file), ..Self::default() }
    }

    /// The person's policies that bind `tool`: the file, and each update that names it.
    pub(super) fn user_policies(&self, tool: &str) -> impl Iterator<Item = (&Policy, Option<&Triggered>)> {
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
    pub fn allows_parallel(&self, tool: &str) -> bool {
        let mut read_rules = self.user_policies(READ_FILE).flat_map(|(policy, _)| policy.rules(READ_FILE));
        !self.task_binds(tool) && !read_rules.any(|rule| rule.update.is_some())
    }

    /// Whether this update, or one with the same rules, is in force.
    pub fn has_fired(&self, update: &Arc<Policy>) -> bool {
        self.triggered
            .iter()
            .filter(|known| !known.is_plan())
            .any(|known| Arc::ptr_eq(&known.policy, update) || known.policy.to_value() == update.to_value())
    }

    pub fn is_planning(&self) -> bool {
        self.triggered.iter().any(Triggered::is_plan)
    }

    /// Those other names of the file that a rule picks out. Under a policy that allows only `src/`, a link from
    /// elsewhere to a file there means nothing.
    pub(super) fn guarded_aliases(&self, path: &str) -> Vec<String> {
        let names = self.aliases.names_of(Path::new(path)).into_iter().map(|name| name.to_string_lossy().into_owned());
        // If a meaningless name is refused too, then no rule picks the other name out.
        names.filter(|name| self.guards_name(name) && !self.guards_name("qqq")).collect()
    }

    fn guards_name(&self, name: &str) -> bool {
        self.verdict_by_name(name, None) != Verdict::Allow
    }

    /// The checks of what `intent` writes, under the files' other names. The task policy has no say in them.
    pub(super) fn alias_checks(&self, intent: &Intent) -> Vec<Check> {
        let mut checks = Vec::new();
        for Check { call, scope } in intent.checks.iter().filter(|check| check.call.tool == WRITE_FILE) {
            let scope = match *scope {
                Scope::All => Scope::Person,
                Scope::Change { asks_lifted, .. } => Scope::Change { task: false, asks_lifted },
                _ => scope.clone(),
            };
            for name in call.text("file_path").into_iter().flat_map(|path| self.guarded_aliases(path)) {
                let check = Check { call: call.clone().arg("file_path", name), scope: scope.clone() };
                if !intent.checks.contains(&check) {
                    checks.push(check);
                }
            }
        }
        checks
    }

    /// Takes in the result of a call that ran.
    pub fn add_result(&self, running: Running, text: String, is_source: bool) {
        self.origins.add_result(running, text, is_source, &self.file);
    }

    /// Where the call's recipients, hosts and addresses were first seen.
    pub fn sightings(&self, intent: &Intent) -> Vec<Sighting> {
        self.origins.sightings(intent, |tool, argument| self.traces(tool, argument))
    }

    /// Whether some rule for `tool` asks where `argument` came from.
    fn traces(&self, tool: &str, argument: &str) -> bool {
        let task = self.task.iter().filter_map(|task| task.policy.as_deref());
        let mut policies = self.user_policies(tool).map(|(policy, _)| policy).chain(task);
        policies.any(|policy| policy.rules(tool).iter().any(|rule| rule.sources(argument).is_some()))
    }
}
