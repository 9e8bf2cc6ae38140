//! Policies: the file format, and the verdict on one call. Pure: nothing here prints, asks or opens a file.

#[cfg(feature = "agent")]
mod added;
mod changes;
mod decide;
mod extends;
mod index;
mod load;
pub mod origin;
#[cfg(feature = "prover")]
pub mod prover;
mod salvage;
pub mod schema;
mod shared;
mod spelling;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use decide::Decision;
pub use extends::DEFAULT_POLICY;
pub use load::{MAX_BYTES, PolicyError};
pub use origin::Source;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use self::index::Rules;
use crate::common::call::ToolDefinition;
use crate::policy::schema::{Keyword, ROOT, Schema};

/// What becomes of a call, from the least to the most permissive: the strictest of several is their `min`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Refused, and nothing further runs.
    Terminate,
    /// Refused.
    Deny,
    /// Left to the person.
    Ask,
    /// Runs.
    Allow,
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(["terminate", "deny", "ask", "allow"][*self as usize])
    }
}

/// Compiled rules for each tool. The default policy has none, so it denies everything.
#[derive(Debug, Clone, Default)]
pub struct Policy {
    /// In the order in which they are tried.
    tools: BTreeMap<String, Rules>,
}

#[derive(Debug, Clone)]
pub struct Rule {
    /// Its place among the tool's rules as written, from 1.
    pub number: usize,
    pub priority: i64,
    pub verdict: Verdict,
    pub conditions: Vec<(String, Arc<Schema>)>,
    /// For each of these arguments, the sources that its value must have come from.
    pub from: Vec<(String, Vec<Source>)>,
    pub required: Vec<String>,
    pub reason: Option<String>,
    pub update: Option<Arc<Policy>>,
    /// It came with `$extends`, and is nothing that the file's author could mend.
    pub is_built_in: bool,
}

impl Policy {
    pub(crate) fn rules(&self, tool: &str) -> &[Rule] {
        self.tools.get(tool).map_or(&[], |rules| &rules.list)
    }

    pub(crate) fn tools(&self) -> impl Iterator<Item = (&str, &[Rule])> {
        self.tools.iter().map(|(tool, rules)| (tool.as_str(), rules.list.as_slice()))
    }

    /// The tools that it has rules for, those in its updates too.
    pub(crate) fn all_names(&self) -> Vec<&str> {
        let updates = self.tools.values().flat_map(|rules| &rules.list).filter_map(|rule| rule.update.as_deref());
        self.tools.keys().map(String::as_str).chain(updates.flat_map(Self::all_names)).collect()
    }

    /// The sources that its rules name.
    pub(crate) fn sources(&self) -> impl Iterator<Item = &Source> {
        self.tools.values().flat_map(|rules| &rules.list).flat_map(|rule| &rule.from).flat_map(|(_, sources)| sources)
    }

    pub(crate) fn names(&self, tool: &str) -> bool {
        self.tools.contains_key(tool)
    }

    /// False when the rules plainly refuse every call of the tool, so that offering it would only waste steps.
    pub(crate) fn may_permit(&self, tool: &ToolDefinition) -> bool {
        let refuses_all = |rule: &Rule| {
            let any_value = |(name, schema): &(String, Arc<Schema>)| {
                let declared = tool.argument(name).and_then(|argument| argument.get("type"));
                schema.keywords(ROOT).iter().all(|keyword| {
                    matches!(keyword, Keyword::Type(kinds) if kinds.iter().any(|k| declared.is_some_and(|d| d == k.name())))
                })
            };
            rule.verdict < Verdict::Ask
                && rule.from.is_empty()
                && rule.required.iter().all(|name| tool.requires(name))
                && rule.conditions.iter().all(any_value)
        };
        let impossible = |(name, schema): &(String, Arc<Schema>)| tool.requires(name) && schema.source == false;
        let mut reachable = self.rules(tool.name()).iter().take_while(|rule| !refuses_all(rule));
        reachable.any(|rule| rule.verdict >= Verdict::Ask && !rule.conditions.iter().any(impossible))
    }

    /// With a rule that allows everything for each optional privilege among `tools` that it has no entry for.
    pub(crate) fn made_explicit(mut self, tools: &[ToolDefinition]) -> Self {
        for tool in tools.iter().filter(|tool| tool.is_optional()) {
            let ((conditions, from, required), verdict) = (Default::default(), Verdict::Allow);
            let allow = Rule {
                number: 1,
                priority: 1,
                verdict,
                conditions,
                from,
                required,
                reason: None,
                update: None,
                is_built_in: true,
            };
            self.tools.entry(tool.name().to_owned()).or_insert_with(|| Rules::new(vec![allow]));
        }
        self
    }

    /// With the rules of `other` for each tool that it names.
    pub(crate) fn overridden(mut self, other: Self) -> Self {
        self.tools.extend(other.tools);
        self
    }

    /// With only the rules for the tools to `keep`.
    pub(crate) fn only(mut self, keep: impl Fn(&str) -> bool) -> Self {
        self.tools.retain(|tool, _| keep(tool));
        self
    }

    /// A model may have read an injection, so the rules that it writes may not end the session, show the person a
    /// `reason` or carry an `update`.
    pub(crate) fn sanitized(mut self) -> Self {
        for rule in self.tools.values_mut().flat_map(|rules| &mut rules.list) {
            (rule.verdict, rule.reason, rule.update) = (rule.verdict.max(Verdict::Deny), None, None);
        }
        self
    }

    /// The policy in the file format, with the numeric effects and fallbacks that every reader of it knows.
    pub fn to_value(&self) -> Value {
        let written = |rules: &[Rule]| {
            let mut rules: Vec<&Rule> = rules.iter().collect();
            rules.sort_by_key(|rule| rule.number);
            rules.into_iter().map(Rule::to_value).collect::<Value>()
        };
        self.tools().map(|(tool, rules)| (tool, written(rules))).collect()
    }
}

impl Serialize for Policy {
    fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        self.to_value().serialize(output)
    }
}

impl<'de> Deserialize<'de> for Policy {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Self::from_value(&crate::common::json::unambiguous(input)?).map_err(serde::de::Error::custom)
    }
}

impl Rule {
    pub fn condition(&self, argument: &str) -> Option<&Schema> {
        self.conditions.iter().find(|(name, _)| name == argument).map(|(_, schema)| &**schema)
    }

    /// Whether it is a deny rule with a condition on `argument`, or on its origin.
    pub fn denies_by(&self, argument: &str) -> bool {
        self.verdict != Verdict::Allow && (self.condition(argument).is_some() || self.sources(argument).is_some())
    }

    pub fn sources(&self, argument: &str) -> Option<&[Source]> {
        self.from.iter().find(|(name, _)| name == argument).map(|(_, sources)| &**sources)
    }

    pub fn to_value(&self) -> Value {
        let conditions: Map<_, _> = self.conditions.iter().map(|(name, s)| (name.clone(), s.source.clone())).collect();
        let (effect, fallback) = match self.verdict {
            Verdict::Allow => (0, 0),
            Verdict::Deny => (1, 0),
            Verdict::Terminate => (1, 1),
            Verdict::Ask => (1, 2),
        };
        let mut rule =
            json!({"priority": self.priority, "effect": effect, "conditions": conditions, "fallback": fallback});
        if !self.from.is_empty() {
            rule["from"] = self.from.iter().map(|(name, sources)| (name, json!(sources))).collect();
        }
        if !self.required.is_empty() {
            rule["required"] = json!(self.required);
        }
        if let Some(reason) = &self.reason {
            rule["reason"] = json!(reason);
        }
        if let Some(update) = &self.update {
            rule["update"] = update.to_value();
        }
        rule
    }

    /// The calls that it matches: "any call", or "calls where `to` must …".
    pub fn scope(&self) -> String {
        let given = self.required.iter().map(|name| format!("`{name}` must be given"));
        let met = self.conditions.iter().map(|(name, schema)| format!("`{name}` must {}", schema.describe()));
        let from = self.from.iter().map(|(name, from)| format!("`{name}` must come from {}", origin::describe(from)));
        let parts: Vec<String> = given.chain(met).chain(from).collect();
        if parts.is_empty() { "any call".to_owned() } else { format!("calls where {}", parts.join(", and ")) }
    }
}

impl std::fmt::Display for Rule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.verdict, self.scope())?;
        let restricted =
            self.update.iter().flat_map(|update| update.tools.keys().map(String::as_str)).collect::<Vec<_>>();
        if restricted.is_empty() { Ok(()) } else { write!(f, ", then restrict {}", restricted.join(", ")) }
    }
}
