//! A policy and its rules, as they are once compiled.
//!
//! They stand together with the index because each holds the other: a rule may trigger a whole policy.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use aho_corasick::AhoCorasick;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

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
        f.pad(["terminate", "deny", "ask", "allow"][*self as usize])
    }
}

/// Compiled rules for each tool. The default policy has none, so it denies everything.
#[derive(Debug, Clone, Default)]
pub struct Policy {
    /// In the order in which they are tried.
    pub(super) tools: BTreeMap<String, Rules>,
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
        let index = self.index.get_or_init(|| Index::new(&self.list).map(Arc::new)).as_ref();
        let Some((index, Some(Value::String(text)))) = index.map(|index| (index, args.get(&index.argument))) else {
            return self.list.iter().find_map(test);
        };
        index.candidates(text).into_iter().zip(self.list.chunks(64)).find_map(|(bits, rules)| {
            let left = std::iter::successors(Some(bits), |bits| Some(bits & bits.wrapping_sub(1)));
            left.take_while(|bits| *bits != 0).find_map(|bits| test(&rules[bits.trailing_zeros() as usize]))
        })
    }
}

/// Fewer rules are as quickly tried one by one.
const MANY: usize = 16;
/// Bounds how many literals can end at one place of a text.
const MAX_LITERAL: usize = 48;

/// Finds in one pass over an argument the rules whose pattern's literal it holds.
#[derive(Debug)]
struct Index {
    argument: String,
    literals: AhoCorasick,
    /// For each literal, the places of the rules that need it.
    needing: Vec<Vec<usize>>,
    /// A bit for each rule that needs none.
    always: Vec<u64>,
}

/// The argument that a rule looks at first, and text without which it fails there.
fn needs(rule: &Rule) -> Option<(&str, &[u8])> {
    let (argument, schema) = rule.conditions.first()?;
    // Anything else before the pattern might be undecidable, which must deny and not be skipped.
    match schema.keywords(ROOT).iter().find(|keyword| !matches!(keyword, Keyword::Type(_) | Keyword::Size { .. }))? {
        Keyword::Pattern(pattern) => {
            let literal = pattern.literal.needle();
            Some((&**argument, &literal[literal.len().saturating_sub(MAX_LITERAL)..])).filter(|_| !literal.is_empty())
        }
        _ => None,
    }
}

impl Index {
    fn new(rules: &[Rule]) -> Option<Self> {
        let mut uses = HashMap::<&str, usize>::new();
        rules.iter().filter_map(needs).for_each(|(argument, _)| *uses.entry(argument).or_default() += 1);
        let (argument, _) = uses.into_iter().max_by_key(|(_, uses)| *uses).filter(|(_, uses)| *uses >= MANY)?;
        let (mut needing, mut always) = (HashMap::<&[u8], Vec<usize>>::new(), vec![0; rules.len().div_ceil(64)]);
        for (at, rule) in rules.iter().enumerate() {
            match needs(rule).filter(|(name, _)| *name == argument) {
                Some((_, literal)) => needing.entry(literal).or_default().push(at),
                None => always[at / 64] |= 1 << (at % 64),
            }
        }
        let (literals, needing): (Vec<_>, _) = needing.into_iter().unzip();
        Some(Self { argument: argument.to_owned(), literals: AhoCorasick::new(literals).ok()?, needing, always })
    }

    fn candidates(&self, text: &str) -> Vec<u64> {
        let mut bits = self.always.clone();
        for found in self.literals.find_overlapping_iter(text) {
            for at in self.needing[found.pattern()].iter() {
                if bits[at / 64] >> (at % 64) & 1 == 1 {
                    break;
                }
                bits[at / 64] |= 1 << (at % 64);
            }
        }
        bits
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
