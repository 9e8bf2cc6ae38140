//! Plan mode: a layer under which the agent can look but not change.

use serde_json::{Map, json};

use super::state::Agent;
use crate::common::call::{Effect, RUN_COMMAND};
use crate::gate::Gate;
use crate::policy::{Policy, PolicyError};
use crate::tools::Toolbox;
use crate::tools::mcp::server_of;

/// Turns plan mode on or off, even in the middle of a turn. The model is told before its next step.
pub fn switch_plan(gate: &Gate, tools: &Toolbox, on: bool) -> Result<(), PolicyError> {
    let layer = if on { Some(plan(gate, tools)?) } else { None };
    gate.plan(layer);
    tracing::debug!(on, "plan mode is switched");
    gate.remark(match on {
        true => "Plan mode is on: nothing can be changed. Look into the task, and answer with a plan.".to_owned(),
        false => "Plan mode is off: changes are allowed again.".to_owned(),
    });
    Ok(())
}

/// The layer that denies every tool that could change something.
fn plan(gate: &Gate, tools: &Toolbox) -> Result<Policy, PolicyError> {
    let known = tools.policy_names();
    let layers = gate.layers();
    let mut rules = Map::new();
    // Denying `write_file` is also what makes the workspace read-only for commands.
    let changing = known.iter().filter(|tool| matches!(tool.traits.effect, Effect::Changes | Effect::Unconfined));
    // `tools` may be from before a server connected, but none of its tools runs unless the policy names it.
    let outside = layers.file.tools().map(|(tool, _)| tool).filter(|tool| server_of(tool).is_some());
    for tool in changing.map(|tool| tool.name()).chain(outside) {
        rules.insert(tool.to_owned(), json!([{"effect": "deny", "reason": "plan mode is on"}]));
    }
    if !tools.runner.confines() {
        let reason = "plan mode is on, and no sandbox keeps a command from changing files";
        rules.insert(RUN_COMMAND.into(), json!([{"effect": "deny", "fallback": "ask", "reason": reason}]));
    }
    Policy::from_value(&rules.into())
}

impl Agent {
    /// Says whether plan mode is on now.
    pub fn toggle_plan(&mut self) -> Result<bool, PolicyError> {
        let on = !self.gate.layers().is_planning();
        switch_plan(&self.gate, &self.tools, on)?;
        self.note_remarks();
        Ok(on)
    }

    /// Extends plan mode, if it is on, to tools that have come since.
    pub(super) fn renew_plan(&self) -> Result<(), PolicyError> {
        if let Some(layer) = self.gate.layers().triggered.iter().find(|layer| layer.is_plan()) {
            let plan = plan(&self.gate, &self.tools)?;
            if plan.tools().any(|(tool, _)| !layer.policy.names(tool)) {
                self.gate.plan(Some(plan));
            }
        }
        Ok(())
    }
}
