//! Adds rules from elsewhere to a policy. The result is an ordinary policy, which the prover and the audit log can
//! read.

use serde_json::{Value, json};

use super::error::PolicyError;
use super::rule::{Policy, Rule, Rules, Verdict};

impl Policy {
    /// With the rules of `more` after the author's own, but before the built-in ones and a question about all the rest.
    pub(crate) fn permitting(mut self, more: Self) -> Self {
        for (tool, added) in more.tools {
            let mut rules = self.rules(&tool).to_vec();
            let gives_way = |rule: &Rule| {
                rule.is_built_in || rule.verdict == Verdict::Ask && rule.matches_any_call() && rule.update.is_none()
            };
            let after_own = rules.iter().position(gives_way).unwrap_or(rules.len());
            let added = Vec::from_iter(numbered(added.list, rules.len()));
            rules.splice(after_own..after_own, added);
            self.tools.insert(tool, in_this_order(rules));
        }
        self
    }

    /// A call that matches a rule of `limits` gets the stricter of that rule's verdict and the one that it had.
    pub(crate) fn limited_by(mut self, limits: Self) -> Result<Self, PolicyError> {
        for (tool, limits) in limits.tools {
            let Some(own) = self.tools.remove(&tool).map(|rules| rules.list) else { continue };
            let limits = Vec::from_iter(numbered(limits.list, own.len()));
            // Put first, an ask would turn the denials after it into questions. So it goes only before looser rules.
            let is_never_looser = |limit: &Rule| {
                let has_catch_all = own.iter().any(Rule::matches_any_call);
                own.iter().all(|rule| rule.verdict >= limit.verdict && rule.update.is_none())
                    && (has_catch_all || limit.verdict <= Verdict::Deny)
            };
            let (mut rules, narrow): (Vec<Rule>, Vec<Rule>) = limits.into_iter().partition(is_never_looser);
            for rule in own {
                for limit in narrow.iter().filter(|limit| limit.verdict < rule.verdict) {
                    rules.push(rule.narrowed_to(limit)?);
                }
                rules.push(rule);
            }
            self.tools.insert(tool, in_this_order(rules));
        }
        Ok(self)
    }
}

impl Rule {
    fn matches_any_call(&self) -> bool {
        self.conditions.is_empty() && self.from.is_empty() && self.required.is_empty()
    }

    /// The rule that decides as `limit` does, about the calls that both match. It still triggers this rule's update.
    fn narrowed_to(&self, limit: &Self) -> Result<Self, PolicyError> {
        let mut conditions = self.conditions.clone();
        for (name, schema) in &limit.conditions {
            match conditions.iter_mut().find(|(known, _)| known == name) {
                None => conditions.push((name.clone(), schema.clone())),
                Some((_, own)) => {
                    let rule = json!({"effect": "allow", "conditions": {name: both(&own.source, &schema.source)}});
                    let compiled = Policy::from_value(&json!({"tool": [rule]}))?;
                    for (_, joined) in compiled.rules("tool").iter().flat_map(|rule| &rule.conditions) {
                        *own = joined.clone();
                    }
                }
            }
        }
        let Self { from, required, update, .. } = self.clone();
        Ok(Self { conditions, from, required, update, ..limit.clone() })
    }
}

/// `own` stays at the top of the schema, where its references expect it.
fn both(own: &Value, other: &Value) -> Value {
    let mut schema = match own {
        Value::String(start) => json!({"type": "string", "pattern": format!("^(?:{start})")}),
        Value::Bool(_) => json!({"allOf": [own]}),
        _ => own.clone(),
    };
    schema["allOf"] = schema["allOf"].as_array().into_iter().flatten().chain([other]).cloned().collect();
    schema
}

/// They are numbered after the `known` rules, whose numbers the person finds in their file.
fn numbered(rules: Vec<Rule>, known: usize) -> impl Iterator<Item = Rule> {
    rules.into_iter().zip(known + 1..).map(|(rule, number)| Rule { number, is_built_in: true, ..rule })
}

fn in_this_order(rules: Vec<Rule>) -> Rules {
    Rules::new(rules.into_iter().zip(1..).map(|(rule, priority)| Rule { priority, ..rule }).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::common::call::Call;

    #[test]
    fn a_limit_gives_the_stricter_verdict_and_never_a_looser_one() {
        let rule = |verdict: usize, pattern: &str| {
            let conditions = if pattern.is_empty() { json!({}) } else { json!({"x": {"pattern": pattern}}) };
            let fallback = ["terminate", "error", "ask", "error"][verdict];
            json!({"effect": if verdict == 3 { "allow" } else { "deny" }, "fallback": fallback, "conditions": conditions})
        };
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut rules = |verdicts: std::ops::Range<usize>| {
                let count = random.usize(..4);
                Vec::from_iter(
                    (0..count).map(|_| rule(random.usize(verdicts.clone()), ["", "a", "b", "c"][random.usize(..4)])),
                )
            };
            let mut own = rules(0..4);
            own.iter_mut().zip(1..).for_each(|(rule, priority)| rule["priority"] = json!(priority));
            let mut limits = rules(1..3);
            limits.iter_mut().for_each(|rule| rule["priority"] = json!(if rule["fallback"] == "ask" { 2 } else { 1 }));
            let own = Policy::from_value(&json!({"t": own})).unwrap();
            let limits = Policy::from_value(&json!({"t": limits})).unwrap();
            let limited = own.clone().limited_by(limits.clone()).unwrap();
            let stored = Policy::from_value(&limited.to_value()).unwrap();
            for value in ["", "a", "b", "c", "ab", "ac", "bc", "abc"] {
                let args = Call::with("t", "x", value).args;
                let limit = limits.decide("t", &args).rule().map_or(Verdict::Allow, |rule| rule.verdict);
                let expected = own.decide("t", &args).verdict().min(limit);
                assert_eq!(
                    [&limited, &stored].map(|it| it.decide("t", &args).verdict()),
                    [expected; 2],
                    "{value}: {limited:?}"
                );
            }
        }
    }
}
