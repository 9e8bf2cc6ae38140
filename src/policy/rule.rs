//! A policy and its rules, as they are once compiled.
//!
//! They share a file because each holds the other: a rule's `update` is a whole policy.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::index::{Index, Need};
use super::origin::{self, Source};
use super::schema::{Keyword, ROOT, Schema};
use crate::common::call::{Args, ToolDefinition};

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
        f.pad(match self {
            Self::Terminate => "terminate",
            Self::Deny => "deny",
            Self::Ask => "ask",
            Self::Allow => "allow",
        })
    }
}

/// Compiled rules for each tool. The default policy has none, so it denies everything.
#[derive(Debug, Clone, Default)]
pub struct Policy {
    /// In the order in which they are tried.
    pub(super) tools: BTreeMap<String, Rules>,
}

/// One rule for a tool: which calls it matches, and what becomes of them.
#[derive(Debug, Clone)]
pub struct Rule {
    /// Its place among the tool's rules as written, from 1.
    pub number: usize,
    /// Rules with a lower number are tried first.
    pub priority: i64,
    pub verdict: Verdict,
    /// For each of these arguments, the schema that its value must meet if it is given.
    pub conditions: Vec<(String, Arc<Schema>)>,
    /// For each of these arguments, the sources that its value must have come from.
    pub from: Vec<(String, Vec<Source>)>,
    /// The arguments without which it does not match.
    pub required: Vec<String>,
    /// The author's own explanation, shown in place of one made from the conditions.
    pub reason: Option<String>,
    /// The policy that binds in addition once this rule has decided a call.
    pub update: Option<Arc<Policy>>,
    /// It came with `$extends`, and is nothing that the file's author could mend.
    pub is_built_in: bool,
}

impl Policy {
    /// The tool's rules, in the order in which they are tried.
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

    /// Whether it has an entry for the tool, even an empty one.
    pub(crate) fn names(&self, tool: &str) -> bool {
        self.tools.contains_key(tool)
    }

    /// False when the rules plainly refuse every call of the tool, so that offering it would only waste steps.
    pub(crate) fn may_permit(&self, tool: &ToolDefinition) -> bool {
        let mut reachable = self.rules(tool.name()).iter().take_while(|rule| !rule.refuses_every_call(tool));
        reachable.any(|rule| rule.verdict >= Verdict::Ask && !rule.matches_no_call(tool))
    }

    /// With a rule that allows everything for each optional privilege among `tools` that it has no entry for.
    pub(crate) fn made_explicit(mut self, tools: &[ToolDefinition]) -> Self {
        for tool in tools.iter().filter(|tool| tool.is_optional()) {
            self.tools.entry(tool.name().to_owned()).or_insert_with(|| Rules::new(vec![Rule::allowing_everything()]));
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
            rule.verdict = rule.verdict.max(Verdict::Deny);
            rule.reason = None;
            rule.update = None;
        }
        self
    }

    /// The policy in the file format, with the numeric effects and fallbacks that every reader of it knows.
    pub fn to_value(&self) -> Value {
        self.tools().map(|(tool, rules)| (tool, in_written_order(rules))).collect()
    }
}

/// The rules in the file format, in the order in which their author wrote them.
fn in_written_order(rules: &[Rule]) -> Value {
    let mut rules: Vec<&Rule> = rules.iter().collect();
    rules.sort_by_key(|rule| rule.number);
    rules.into_iter().map(Rule::to_value).collect()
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
    fn allowing_everything() -> Self {
        Self {
            number: 1,
            priority: 1,
            verdict: Verdict::Allow,
            conditions: Vec::new(),
            from: Vec::new(),
            required: Vec::new(),
            reason: None,
            update: None,
            is_built_in: true,
        }
    }

    pub fn condition(&self, argument: &str) -> Option<&Schema> {
        self.conditions.iter().find(|(name, _)| name == argument).map(|(_, schema)| &**schema)
    }

    /// Whether it has a condition on `argument`, or on its origin.
    pub fn tests(&self, argument: &str) -> bool {
        self.condition(argument).is_some() || self.sources(argument).is_some()
    }

    /// Whether it tests `argument` and does anything but allow.
    pub fn denies_by(&self, argument: &str) -> bool {
        self.verdict != Verdict::Allow && self.tests(argument)
    }

    /// Whether it counts where only the denials of a path do. An allow rule always counts, as it may come first.
    pub fn allows_or_denies_by_path(&self) -> bool {
        self.verdict == Verdict::Allow || self.denies_by("file_path")
    }

    /// Whether it bears on which files may be changed. A denial of some content says nothing about that.
    pub fn speaks_of_files(&self) -> bool {
        let is_unconditional = self.conditions.is_empty() && self.from.is_empty();
        is_unconditional || self.allows_or_denies_by_path()
    }

    /// Whether it plainly matches and refuses every valid call of the tool.
    fn refuses_every_call(&self, tool: &ToolDefinition) -> bool {
        self.verdict < Verdict::Ask
            && self.from.is_empty()
            && self.required.iter().all(|name| tool.requires(name))
            && self.conditions.iter().all(|(name, schema)| only_repeats_type(schema, tool.argument(name)))
    }

    /// Whether it has the condition `false` on an argument that every call of the tool gives.
    fn matches_no_call(&self, tool: &ToolDefinition) -> bool {
        self.conditions.iter().any(|(name, schema)| tool.requires(name) && schema.source == false)
    }

    /// The argument that it looks at first, and text without which it fails there.
    fn need(&self) -> Option<Need<'_>> {
        let (argument, schema) = self.conditions.first()?;
        // Anything else before the pattern might be undecidable, which must deny and not be skipped.
        let mut keywords = schema.keywords(ROOT).iter();
        match keywords.find(|keyword| !matches!(keyword, Keyword::Type(_) | Keyword::Size { .. }))? {
            Keyword::Pattern(pattern) => Need::new(argument, pattern.literal.needle()),
            _ => None,
        }
    }

    /// The sources that `argument` must have come from, if the rule has a `from` for it.
    pub fn sources(&self, argument: &str) -> Option<&[Source]> {
        self.from.iter().find(|(name, _)| name == argument).map(|(_, sources)| &**sources)
    }

    /// The rule in the file format. Stored grants name their rule by parts of this.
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

/// Whether a condition asks for no more than the type that the argument's `declared` schema gives it anyway.
fn only_repeats_type(condition: &Schema, declared: Option<&Value>) -> bool {
    let declared_type = declared.and_then(|schema| schema.get("type")).and_then(Value::as_str);
    condition.keywords(ROOT).iter().all(|keyword| match keyword {
        Keyword::Type(kinds) => kinds.iter().any(|kind| declared_type == Some(kind.name())),
        _ => false,
    })
}

impl std::fmt::Display for Rule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.verdict, self.scope())?;
        let restricted =
            self.update.iter().flat_map(|update| update.tools.keys().map(String::as_str)).collect::<Vec<_>>();
        if restricted.is_empty() { Ok(()) } else { write!(f, ", then restrict {}", restricted.join(", ")) }
    }
}

/// The rules of one tool, in the order in which they are tried, with what is worked out from them on first use.
#[derive(Debug, Clone, Default)]
pub struct Rules {
    pub list: Vec<Rule>,
    index: OnceLock<Option<Arc<Index>>>,
    sources: OnceLock<Vec<Source>>,
}

impl Rules {
    pub fn new(list: Vec<Rule>) -> Self {
        Self { list, index: OnceLock::new(), sources: OnceLock::new() }
    }

    /// The different sources that the rules name.
    pub fn sources(&self) -> &[Source] {
        self.sources.get_or_init(|| {
            let named = self.list.iter().flat_map(|rule| &rule.from).flat_map(|(_, sources)| sources);
            let mut seen = HashSet::new();
            named.filter(|source| seen.insert(source.to_value().to_string())).cloned().collect()
        })
    }

    /// As `find_map` over the rules, less some that do not match `args`.
    pub fn find_map<'a, T>(&'a self, args: &Args, mut test: impl FnMut(&'a Rule) -> Option<T>) -> Option<T> {
        let index = self.index.get_or_init(|| Index::new(self.list.iter().map(Rule::need)).map(Arc::new));
        if let Some(index) = index
            && let Some(Value::String(text)) = args.get(&index.argument)
        {
            index.find_map(text, |place| test(&self.list[place]))
        } else {
            self.list.iter().find_map(test)
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::policy::Policy;

    #[test]
    fn the_index_picks_the_rule_that_trying_each_would() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut word =
            |length| (0..random.usize(length)).map(|_| random.choice(['a', 'b', 'é']).unwrap()).collect::<String>();
        let (mut matched, shapes) = (0, ["^W$", "W.W$", "^(?!W)W", "W|W", "(?i)^W$"]);
        for round in 0..20 {
            let rule = |n: usize| {
                let pattern = shapes[(n + round) % 5].replacen('W', &word(3..7), 1).replace('W', &word(4..7));
                json!({"effect": n % 2, "priority": n % 3, "conditions": {(["x", "x", "y"][n % 3]): {"pattern": pattern}}})
            };
            let policy = Policy::from_value(&json!({"t": (0..150).map(rule).collect::<Vec<_>>()})).unwrap();
            for n in 0..100 {
                let x = if n % 10 == 0 { json!(n) } else { json!(word(0..9)) };
                let args = serde_json::from_value(json!({(if n % 25 == 1 { "z" } else { "x" }): x, "y": ""})).unwrap();
                let plainly = policy.rules("t").iter().find(|rule| rule.conditions_hold(&args) == Ok(true));
                assert_eq!(policy.decide("t", &args).rule().map(|rule| rule.number), plainly.map(|rule| rule.number));
                matched += usize::from(plainly.is_some());
            }
            assert!(policy.tools["t"].index.get().unwrap().is_some());
        }
        assert!((400..1900).contains(&matched), "{matched}");
    }
}
