//! Plan mode: a layer under which the agent can look but not change.

use serde_json::{Map, json};

use super::Agent;
use crate::common::call::CONNECT;
use crate::policy::{Policy, PolicyError};

/// They change nothing themselves. Denying `write_file` is what makes the workspace read-only for commands.
const HARMLESS: [&str; 5] = ["run_command", "command_output", "stop_command", "fetch_url", CONNECT];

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
        for tool in self.tools.policy_names().iter().map(|tool| tool.name()) {
            if !self.tools.only_reads(tool) && !HARMLESS.contains(&tool) {
                rules.insert(tool.to_owned(), json!([{"effect": "deny", "reason": "plan mode is on"}]));
            }
        }
        if !self.tools.sandbox.confines() {
            let reason = "plan mode is on, and no sandbox keeps a command from changing files";
            rules.insert("run_command".into(), json!([{"effect": "deny", "fallback": "ask", "reason": reason}]));
        }
        Policy::from_value(&rules.into())
    }
}
