//! `"$extends": "default"`: a policy whose own rules are tried first, and then the built-in ones.
//!
//! The result is an ordinary policy, so the prover and the audit log need know nothing of this.

use serde_json::Value;

use super::error::{PolicyError, invalid};
use super::rule::{Policy, Rule, Rules};

pub const KEY: &str = "$extends";
/// The built-in policy, in the file format.
pub const DEFAULT_POLICY: &str = include_str!("../../policies.json");

impl Policy {
    /// `base` is the value under [`KEY`].
    pub(super) fn extending(mut self, base: &Value) -> Result<Self, PolicyError> {
        if base != "default" {
            return Err(invalid(format!("`{KEY}` must be \"default\"")));
        }
        for (tool, built_in) in DEFAULT_POLICY.parse::<Self>()?.tools {
            let mut rules = self.tools.remove(&tool).map(|own| own.list).unwrap_or_default();
            let own_count = rules.len();
            // Each built-in priority is at least 1.
            let last_own = rules.last().map_or(0, |rule| rule.priority.max(0));
            for rule in built_in.list {
                let priority = rule.priority.checked_add(last_own);
                let priority =
                    priority.ok_or_else(|| invalid(format!("{tool}: a priority leaves no room after it")))?;
                rules.push(Rule { number: own_count + rule.number, priority, is_built_in: true, ..rule });
            }
            self.tools.insert(tool, Rules::new(rules));
        }
        Ok(self)
    }
}
