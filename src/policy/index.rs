//! A tool's rules in order, and for many rules a way to skip those that cannot match.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use aho_corasick::AhoCorasick;
use serde_json::Value;

use super::{Rule, Source};
use crate::common::call::Args;
use crate::policy::schema::{Keyword, ROOT};

/// Fewer rules are as quickly tried one by one.
const MANY: usize = 16;
/// Bounds how many literals can end at one place of a text.
const MAX_LITERAL: usize = 48;

#[derive(Debug, Clone, Default)]
pub struct Rules {
    pub list: Vec<Rule>,
    index: OnceLock<Option<Arc<Index>>>,
    sources: OnceLock<Vec<Source>>,
}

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
