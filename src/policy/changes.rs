//! How one policy differs from another, for a person to read.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Value, json};

use super::rule::{Policy, Rule};
use crate::common::diff::{Diff, compare};

impl Policy {
    /// The rules of `tool` in words, each marked `-` if only `self` has it and `+` if only `new` has.
    pub(crate) fn changes(&self, new: &Self, tool: &str) -> Vec<String> {
        let [old, new] = [self, new].map(|policy| policy.rules(tool));
        let meaning = |rule: &Rule| {
            let value = rule.to_value();
            json!([rule.verdict, value["conditions"], value["from"], value["required"], value["update"]]).to_string()
        };
        let [before, after] = [old, new].map(|rules| rules.iter().map(meaning).collect::<Vec<_>>());
        let steps = compare(&before, &after);
        let changed = steps.iter().filter(|step| step.tag() != similar::DiffTag::Equal).flat_map(|step| {
            let removed = old[step.old_range()].iter().map(|rule| format!("- {rule}"));
            removed.chain(new[step.new_range()].iter().map(|rule| format!("+ {rule}")))
        });
        changed.collect()
    }

    /// The tools that either policy names.
    pub(crate) fn tools_with<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a str> {
        self.tools.keys().chain(other.tools.keys()).map(String::as_str).collect()
    }

    /// The lines that differ in the rules as JSON, if their `words` do not show the whole change.
    pub(crate) fn written_changes(&self, new: &Self, tool: &str, words: &[String]) -> Vec<String> {
        if !hides_the_change(words) {
            return Vec::new();
        }
        let [old, new] = [self, new].map(|policy| {
            let rules: Value = policy.rules(tool).iter().map(Rule::to_value).collect();
            // Without commas, an added last item leaves the line before it alone.
            format!("{rules:#}\n").replace(",\n", "\n")
        });
        let diff = Diff::with_context(old.as_bytes(), new.as_bytes(), 1).hunks;
        ["as written:".to_owned()].into_iter().chain(diff.lines().map(|line| format!("  {line}"))).collect()
    }
}

/// Whether the rules in words are cut short, or read the same before and after.
fn hides_the_change(rules: &[String]) -> bool {
    let removed: HashSet<&str> = rules.iter().filter_map(|rule| rule.strip_prefix('-')).collect();
    rules.iter().any(|rule| rule.contains('…') || rule.strip_prefix('+').is_some_and(|rule| removed.contains(rule)))
}
