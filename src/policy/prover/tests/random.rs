//! The prover against the evaluator, on seeded random input. `PROVER_ROUNDS=100` runs a hundred times as many cases.

use serde_json::{Value, json};

use super::{allowing, compared, policy};
use crate::common::call::Args;
use crate::policy::Verdict;
use crate::policy::prover::Comparison;
use crate::policy::prover::sample::{Dice, LETTERS};
use crate::policy::schema::Schema;

fn seeds(count: u64) -> impl Iterator<Item = Dice> {
    let rounds = std::env::var("PROVER_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    (0..count * rounds).map(|seed| Dice(seed << 32))
}

/// Checks that each "confined" survives all `calls`, and that each answer comes up while few stay unknown.
fn check(pairs: impl Iterator<Item = (Value, Value)>, calls: &[Args]) {
    let (mut confined, mut expanded, mut unknown) = (0, 0, 0);
    for (old, new) in pairs.flat_map(|(a, b)| [(a.clone(), b.clone()), (b, a)]) {
        match compared(&old, &new, &[]) {
            Comparison::Confined => {
                confined += 1;
                let policies = [policy(&old), policy(&new)];
                for args in calls {
                    let [before, after] = policies.each_ref().map(|policy| policy.decide("t", args).verdict());
                    assert!(after <= before.max(Verdict::Deny), "{} refutes\n{old}\n{new}", json!(args));
                }
            }
            Comparison::Expansion(_) => expanded += 1,
            Comparison::Unknown(why) => {
                assert!(!why.contains("did not confirm") && !why.contains("unexpectedly"), "{why}\n{old}\n{new}");
                println!("{why}\n{old}\n{new}");
                unknown += 1;
            }
        }
    }
    println!("{confined} confined, {expanded} expansions, {unknown} unknown");
    assert!(unknown * 10 < confined.min(expanded));
}

fn calls(values: impl IntoIterator<Item = Value>) -> Vec<Args> {
    values.into_iter().map(|value| Args::from_iter([("x".to_owned(), value)])).collect()
}

/// All strings of up to `length` letters.
fn strings(length: usize) -> Vec<String> {
    let shorter = if length == 0 { Vec::new() } else { strings(length - 1) };
    shorter.iter().flat_map(|text| LETTERS.map(|letter| format!("{text}{letter}"))).chain([String::new()]).collect()
}

#[test]
fn confined_policies_survive_sampled_calls() {
    let pairs = seeds(150).map(|mut dice| {
        let theme = dice.below(5);
        let old = dice.rules(theme);
        let (mut new, at) = (old.clone(), dice.below(old.len()));
        match dice.below(6) {
            0 => new = dice.rules(theme),
            1 => new.push(dice.rule(theme)),
            2 => new[at]["priority"] = json!(dice.below(3)),
            3 => new[at]["fallback"] = json!(dice.below(3)),
            _ => dice.mutate(&mut new[at]["conditions"]["x"], theme),
        }
        (json!({"t": old}), json!({"t": new}))
    });
    let mut dice = Dice(1);
    check(pairs, &(0..1000).map(|_| dice.args()).collect::<Vec<_>>());
}

#[test]
fn confined_schemas_survive_sampled_values() {
    let pairs = seeds(300).map(|mut dice| {
        let theme = dice.below(5);
        let old = dice.schema(3, theme);
        let mut new = if dice.below(3) == 0 { dice.schema(2, theme) } else { old.clone() };
        dice.mutate(&mut new, theme);
        (allowing(&old), allowing(&new))
    });
    let mut dice = Dice(2);
    check(pairs, &calls((0..1000).map(|_| dice.value(2))));
}

/// The prover is not told the value outright, since it would then just evaluate the schema on it.
#[test]
fn a_schema_that_some_value_meets_is_never_called_impossible() {
    let nothing = json!({});
    for mut dice in seeds(150) {
        let (theme, value) = (2 + dice.below(3), dice.value(2));
        // Each schema becomes a deny rule that `value` gets past, by negation if need be.
        let mut rules = Vec::new();
        for mut schema in (0..6).map(|_| dice.schema(2, theme)) {
            if Schema::compile(&schema).unwrap().holds(&value).unwrap() {
                let moved = schema.to_string().replace("\"#\"", "\"#/not\"");
                schema = json!({"not": moved.parse::<Value>().unwrap()});
            }
            rules.push(json!([0, 1, {"x": schema}]));
        }
        rules.push(json!([1, 0, {}]));
        let new = json!({"t": rules});
        assert_ne!(compared(&nothing, &new, &[]), Comparison::Confined, "{value} is allowed by {new}");
    }
}

#[test]
fn confined_patterns_survive_all_short_strings() {
    let pairs = seeds(100).map(|mut dice| {
        let old = json!({"pattern": dice.pattern(2), "minLength": dice.below(3)});
        (allowing(&old), allowing(&json!({"pattern": dice.pattern(2), "maxLength": 2 + dice.below(9)})))
    });
    check(pairs, &calls(strings(4).into_iter().map(Value::from)));
}

#[test]
fn the_prover_reads_patterns_as_the_evaluator_does() {
    let texts = strings(3);
    for mut dice in seeds(100) {
        let pattern = json!({"type": "string", "pattern": dice.pattern(2)});
        let schema = Schema::compile(&pattern).unwrap();
        // Written as patterns, the strings go through the automaton instead of being evaluated one by one.
        let [matching, others] = [true, false].map(|truth| {
            let picked = texts.iter().filter(|text| schema.holds(&json!(text)) == Ok(truth)).map(String::as_str);
            json!(format!("({})$", picked.chain(["[]"]).collect::<Vec<_>>().join("|")))
        });
        for (wide, narrow) in [(pattern.clone(), matching), (json!({"not": pattern}), others)] {
            assert_eq!(compared(&allowing(&wide), &allowing(&narrow), &[]), Comparison::Confined, "{wide}");
        }
    }
}
