//! Reads the policy file format in all its shapes. A typo is an error that names its place and the likely fix.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::conditions::conditions;
use super::error::{MAX_BYTES, PolicyError, at, invalid};
use super::extends;
use super::origin::{self, Source};
use super::rule::{Policy, Rule, Rules, Verdict};
use super::spelling::hint_for_tool;
use crate::common::call::ToolDefinition;
use crate::common::text::{clip, suggest};

const MAX_RULES: usize = 10_000;
/// The first four are also the members of a rule written as a list.
pub(super) const FIELDS: [&str; 8] =
    ["priority", "effect", "conditions", "fallback", "required", "reason", "update", "from"];

impl std::str::FromStr for Policy {
    type Err = PolicyError;

    fn from_str(text: &str) -> Result<Self, PolicyError> {
        if text.len() > MAX_BYTES {
            return Err(PolicyError(format!("a policy may be at most {} MiB", MAX_BYTES >> 20)));
        }
        Self::from_value(&crate::common::json::parse(text).map_err(at("invalid JSON"))?)
    }
}

impl Policy {
    /// Compiles a policy in the file format.
    pub fn from_value(value: &Value) -> Result<Self, PolicyError> {
        let written_out = super::shared::written_out(value)?;
        let value = written_out.as_ref().unwrap_or(value);
        let Some((base, entries)) = value.get(extends::KEY).zip(value.as_object()) else {
            return policy(value, &mut 0);
        };
        let mut own = entries.clone();
        own.shift_remove(extends::KEY);
        policy(&own.into(), &mut 0)?.extending(base)
    }

    /// Refuses a condition on an argument that its tool lacks, since it would always hold. Returns warnings about
    /// rules for tools that are not among `tools`.
    pub fn fit(&self, tools: &[ToolDefinition]) -> Result<Vec<String>, PolicyError> {
        let mut warnings = Vec::new();
        for (name, rules) in self.tools() {
            let tool = tools.iter().find(|tool| tool.name() == name);
            if tool.is_none() && rules.first().is_none_or(|rule| !rule.is_built_in) {
                let hint = hint_for_tool(name, tools);
                warnings.push(format!("the policy has rules for `{name}`, but there is no such tool{hint}"));
            }
            for rule in rules {
                let place = format!("{name}, rule {}", rule.number);
                if let Some(fault) = tool.and_then(|tool| rule.unknown_argument(tool)) {
                    return Err(PolicyError(format!("{place}: {fault}")));
                }
                if let Some(fault) = rule.unfit_source(tools) {
                    return Err(PolicyError(format!("{place}, `from`: {fault}")));
                }
                for source in rule.from.iter().flat_map(|(_, sources)| sources) {
                    if let Source::Tool { tool: name, .. } = source
                        && tools.iter().all(|tool| tool.name() != name)
                    {
                        let hint = suggest(name, tools.iter().map(ToolDefinition::name));
                        warnings.push(format!("{place}: `from` names `{name}`, but there is no such tool{hint}"));
                    }
                }
                if let Some(update) = &rule.update {
                    warnings.extend(update.fit(tools).map_err(at(format_args!("{place}, update")))?);
                }
            }
        }
        Ok(warnings)
    }
}

impl Rule {
    /// Describes the first argument that a source in `from` names and the source's tool lacks.
    pub fn unfit_source(&self, tools: &[ToolDefinition]) -> Option<String> {
        self.from.iter().flat_map(|(_, sources)| sources).find_map(|source| {
            let Source::Tool { tool: name, conditions, .. } = source else { return None };
            unknown_argument(conditions.iter().map(|(name, _)| name), tools.iter().find(|tool| tool.name() == name)?)
        })
    }

    /// Describes the first argument that the rule names and `tool` lacks.
    pub fn unknown_argument(&self, tool: &ToolDefinition) -> Option<String> {
        let named = self.conditions.iter().map(|(name, _)| name).chain(&self.required);
        unknown_argument(named.chain(self.from.iter().map(|(name, _)| name)), tool)
    }
}

pub(super) fn unknown_argument<'a>(
    mut named: impl Iterator<Item = &'a String>,
    tool: &ToolDefinition,
) -> Option<String> {
    let unknown = named.find(|name| !tool.accepts(name))?;
    let hint = suggest(unknown, tool.arguments().map(|(name, _)| name));
    Some(format!("{} has no argument `{unknown}`{hint}", tool.name()))
}

fn policy(value: &Value, count: &mut usize) -> Result<Policy, PolicyError> {
    let entries = value.as_object().ok_or_else(|| invalid("a policy is a JSON object from tool name to rules"))?;
    let mut policy = Policy::default();
    for (tool, entry) in entries.iter().filter(|(key, _)| *key != "$schema") {
        let written = written_rules(entry)
            .ok_or_else(|| invalid(format!("{tool}: expected a list of rules, such as [{{\"effect\": \"allow\"}}]")))?;
        *count += written.len();
        if *count > MAX_RULES {
            return Err(invalid("a policy may have at most 10,000 rules"));
        }
        let mut rules = Vec::with_capacity(written.len());
        for (number, value) in (1..).zip(written.iter()) {
            rules.push(rule(value, number, count).map_err(at(format_args!("{tool}, rule {number}")))?);
        }
        rules.sort_by_key(|rule| (rule.priority, rule.verdict == Verdict::Allow));
        policy.tools.insert(tool.clone(), Rules::new(rules));
    }
    Ok(policy)
}

/// A tool's entry as a list of rules. It may also be written as one rule, or as the conditions of one allow rule.
pub(super) fn written_rules(entry: &Value) -> Option<Cow<'_, [Value]>> {
    match entry {
        Value::Array(rules) => Some(rules.into()),
        Value::Object(object) if looks_like_a_rule(object) => Some(std::slice::from_ref(entry).into()),
        Value::Object(_) => Some(vec![serde_json::json!({"effect": 0, "conditions": entry})].into()),
        _ => None,
    }
}

/// Bare conditions allow, so anything that might be a misspelt rule is read as a rule, and fails as one.
fn looks_like_a_rule(object: &Map<String, Value>) -> bool {
    let near = |key: &str| FIELDS[..4].iter().any(|field| strsim::osa_distance(&key.to_lowercase(), field) <= 1);
    object.iter().any(|(key, value)| near(key) || value == "deny" || (key == "reason" && value.is_string()))
}

pub(super) fn rule(value: &Value, number: usize, count: &mut usize) -> Result<Rule, PolicyError> {
    let field = |name: &str| match value {
        Value::Array(members) => members.get(FIELDS.iter().position(|field| *field == name)?),
        _ => value.get(name),
    };
    match value {
        Value::Array(members) if (3..=4).contains(&members.len()) => {}
        Value::Object(object) => {
            if let Some(key) = object.keys().find(|key| !FIELDS.contains(&key.as_str())) {
                let hint = suggest(key, FIELDS);
                let advice = "conditions on arguments go under `conditions`";
                return Err(invalid(format!("unknown field `{key}`{hint} ({advice})")));
            }
        }
        _ => return Err(invalid("a rule is an object, or the list [priority, effect, conditions, fallback]")),
    }
    let effect = field("effect").ok_or_else(|| invalid("`effect` is missing; write \"allow\" or \"deny\""))?;
    let denies = choice(effect, "effect", &["allow", "deny"])? == 1;
    let fallback = field("fallback").filter(|value| !value.is_null());
    let fallback = fallback.map_or(Ok(0), |value| choice(value, "fallback", &["error", "terminate", "ask"]))?;
    let update = field("update").map(|value| policy(value, count).map_err(at("update")));
    Ok(Rule {
        number,
        priority: typed(field("priority"), "`priority` must be an integer")?.unwrap_or(1),
        verdict: if denies { [Verdict::Deny, Verdict::Terminate, Verdict::Ask][fallback] } else { Verdict::Allow },
        conditions: conditions(field("conditions"))?,
        from: field("from").map_or(Ok(Vec::new()), origin::load)?,
        required: typed(field("required"), "`required` must be a list of argument names")?.unwrap_or_default(),
        reason: typed(field("reason"), "`reason` must be text")?.filter(|text: &String| !text.trim().is_empty()),
        update: update.transpose()?.map(Arc::new),
        is_built_in: false,
    })
}

fn typed<T: serde::de::DeserializeOwned>(value: Option<&Value>, otherwise: &str) -> Result<Option<T>, PolicyError> {
    value.map(|value| T::deserialize(value).map_err(|_| invalid(otherwise))).transpose()
}

/// The index of a value that is given by word or by number.
fn choice(value: &Value, field: &str, words: &[&str]) -> Result<usize, PolicyError> {
    (0..words.len()).find(|&index| *value == words[index] || *value == index).ok_or_else(|| {
        let choices: Vec<String> = words.iter().enumerate().map(|(index, w)| format!("{index} or \"{w}\"")).collect();
        let hint = if *value == "ask" { "; to ask, deny with \"fallback\": \"ask\"" } else { "" };
        invalid(format!("`{field}` is {}; expected {}{hint}", clip(&value.to_string(), 40), choices.join(", ")))
    })
}
