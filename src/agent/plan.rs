//! Plan mode: a layer under which the agent can look but not change.

use serde_json::{Map, json};

use super::Agent;
use crate::common::call::{Effect, RUN_COMMAND};
use crate::policy::{Policy, PolicyError};

impl Agent {
    /// Says whether plan mode is on now.
    pub fn toggle_plan(&mut self) -> Result<bool, PolicyError> {
        if self.gate.layers().is_planning() {
            self.gate.plan(None);
            self.note("[Plan mode is off: changes are allowed again.]");
            return Ok(false);
        }
        self.gate.plan(Some(self.plan()?));
        self.note("[Plan mode is on: nothing can be changed. Look into the task, and answer with a plan.]");
        Ok(true)
    }

    /// Extends plan mode, if it is on, to tools that have come since.
    pub(super) fn renew_plan(&self) -> Result<(), PolicyError> {
        if let Some(layer) = self.gate.layers().triggered.iter().find(|layer| layer.is_plan()) {
            let plan = self.plan()?;
            if plan.tools().any(|(tool, _)| !layer.policy.names(tool)) {
                self.gate.plan(Some(plan));
            }
        }
        Ok(())
    }

    fn plan(&self) -> Result<Policy, PolicyError> {
        let mut rules = Map::new();
        // Denying `write_file` is also what makes the workspace read-only for commands.
        for tool in self
            .tools
            .policy_names()
            .iter()
            .filter(|tool| matches!(tool.traits.effect, Effect::Changes | Effect::Unconfined))
        {
            rules.insert(tool.name().to_owned(), json!([{"effect": "deny", "reason": "plan mode is on"}]));
        }
        if !self.tools.sandbox.confines() {
            let reason = "plan mode is on, and no sandbox keeps a command from changing files";
            rules.insert(RUN_COMMAND.into(), json!([{"effect": "deny", "fallback": "ask", "reason": reason}]));
        }
        Policy::from_value(&rules.into())
    }
}
