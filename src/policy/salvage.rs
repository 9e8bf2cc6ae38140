//! Keeps what is valid in a policy that does not load. What is kept permits no call that the policy would have
//! refused, whatever its broken rules were meant to match.

use serde_json::{Map, Value};

use super::error::{PolicyError, invalid};
use super::load::{self, written_rules};
use super::rule::{Policy, Verdict};
use crate::common::call::ToolDefinition;

impl Policy {
    /// The rules of `written` that are safe to keep, and a sentence for each loss. `None` if it is no policy at all.
    pub(crate) fn salvage(written: &Value, tools: &[ToolDefinition]) -> Option<(Self, Vec<String>)> {
        let mut kept = Map::new();
        let mut dropped = Vec::new();
        for (name, entry) in written.as_object()?.iter().filter(|(key, _)| *key != "$schema") {
            let tool = tools.iter().find(|tool| tool.name() == name);
            // Without its entry an optional privilege would be allowed, and with an empty one it is denied.
            if tool.is_some_and(|tool| tool.is_optional()) {
                kept.insert(name.clone(), Value::Array(Vec::new()));
            }
            match valid_rules(name, entry, tools) {
                Ok((rules, faults)) => {
                    dropped.extend(faults);
                    if !rules.is_empty() {
                        kept.insert(name.clone(), rules.into());
                    }
                }
                Err(fault) => dropped.push(format!("all rules for {name} ({fault})")),
            }
        }
        Some((Self::from_value(&kept.into()).ok()?, dropped))
    }
}

/// The rules that are kept, and a sentence for each that is not.
type Salvaged = (Vec<Value>, Vec<String>);

/// The rules of one tool, less the broken ones that plainly allow. A call that such a rule would have decided got the
/// most permissive verdict there is, so no later rule can give it more.
///
/// A broken rule that may have been a restriction is an error. Without it the other rules might permit more, so they
/// are all dropped, and a tool without rules is denied.
fn valid_rules(name: &str, entry: &Value, tools: &[ToolDefinition]) -> Result<Salvaged, PolicyError> {
    let tool = tools.iter().find(|tool| tool.name() == name);
    let written = written_rules(entry).ok_or_else(|| invalid("they are not a list of rules"))?;
    let mut rules = Vec::new();
    let mut faults = Vec::new();
    for (number, value) in (1..).zip(written.iter()) {
        let fault = match load::rule(value, number, &mut 0) {
            Ok(rule) => tool.and_then(|tool| rule.unknown_argument(tool)).or_else(|| rule.unfit_source(tools)),
            Err(error) => Some(error.to_string()),
        };
        match fault {
            None => rules.push(value.clone()),
            Some(fault) if only_allows(value) => faults.push(format!("{name} rule {number} ({fault})")),
            Some(fault) => return Err(invalid(format!("rule {number} may be a restriction, and is broken: {fault}"))),
        }
    }
    Ok((rules, faults))
}

/// Whether a broken rule is an allow rule, however it is mended.
fn only_allows(rule: &Value) -> bool {
    let effect = match rule {
        Value::Array(members) if (3..=4).contains(&members.len()) => members.get(1),
        // A field such as `deny` or `except` may be meant to refuse calls that another rule allows, and so may an
        // update.
        Value::Object(fields) if fields.keys().all(|key| load::FIELDS.contains(&key.as_str()) && key != "update") => {
            fields.get("effect")
        }
        _ => None,
    };
    effect.is_some_and(|effect| *effect == 0 || *effect == Verdict::Allow.to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn salvaged(rules: Value) -> (Value, Vec<String>) {
        let tool = ToolDefinition::new("t", "", json!({"type": "object", "properties": {"x": {}}}));
        let (policy, dropped) = Policy::salvage(&json!({"t": rules, "other": {}}), &[tool]).unwrap();
        assert!(policy.names("other"));
        (policy.to_value()["t"].take(), dropped)
    }

    #[test]
    fn only_the_broken_allow_rule_is_dropped() {
        for broken in [
            json!({"effect": "allow", "conditions": {"x": {"pattern": "("}}}),
            json!({"effect": 0, "conditions": {"stray": {"const": 1}}}),
            json!({"effect": "allow", "priority": "high"}),
            json!([1, 0, "x"]),
            // The whole rule goes, since without its `from` it would allow more.
            json!({"effect": "allow", "from": {"x": ["users"]}}),
            json!({"effect": "allow", "from": {"x": "user"}}),
            json!({"effect": "allow", "from": {"stray": ["user"]}}),
            json!({"effect": "allow", "from": {"x": [{"tool": "t", "feild": "x"}]}}),
            json!({"effect": "allow", "from": null}),
            json!({"effect": "allow", "conditions": {"x": {"from": ["user"]}}}),
            json!({"effect": "allow", "from": {"x": [{"tool": "t", "conditions": {"stray": {"const": 1}}}]}}),
        ] {
            let (kept, dropped) = salvaged(json!([{"effect": "deny", "required": ["x"]}, broken, {"effect": "allow"}]));
            assert_eq!((kept.as_array().unwrap().len(), dropped.len()), (2, 1), "{broken}");
            assert!(dropped[0].starts_with("t rule 2 ("), "{dropped:?}");
        }
    }

    #[test]
    fn a_rule_that_is_kept_keeps_its_from() {
        let from = json!({"x": ["user", {"tool": "t", "field": "x"}]});
        let (kept, _) = salvaged(json!([{"effect": "allow", "from": from}, {"effect": "allow", "priority": "high"}]));
        assert_eq!(kept[0]["from"], from);
    }

    #[test]
    fn a_broken_rule_that_may_restrict_drops_all_rules_of_its_tool() {
        for broken in [
            json!({"effect": "deny", "conditions": {"x": {"pattern": "("}}}),
            json!({"effect": 1, "fallback": "ask", "conditions": {"stray": {"const": 1}}}),
            json!({"effect": "deny", "from": {"x": ["users"]}}),
            json!({"effect": "block"}),
            json!({"conditions": {}}),
            json!({"effect": "allow", "deny": {"x": "a"}}),
            json!({"effect": "allow", "update": 5}),
            json!([0, 1, "x"]),
            json!([1, 0]),
            json!("deny"),
        ] {
            let (kept, dropped) = salvaged(json!([{"effect": "allow"}, broken]));
            assert_eq!((kept, dropped.len()), (Value::Null, 1), "{broken}");
            assert!(dropped[0].starts_with("all rules for t (rule 2 "), "{dropped:?}");
        }
        assert_eq!(salvaged(json!(true)).0, Value::Null);
    }
}
