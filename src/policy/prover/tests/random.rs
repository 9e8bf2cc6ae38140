//! The prover against the evaluator, on seeded random input. `PROVER_ROUNDS=100` runs a hundred times as many cases.

use serde_json::{Value, json};

use super::{allowing, compared, policy};
use crate::common::call::Args;
use crate::policy::prover::compare::Comparison;
use crate::policy::prover::sample::{Generator, LETTERS};
use crate::policy::rule::Verdict;
use crate::policy::schema::Schema;

pub fn seeds(count: u64) -> impl Iterator<Item = Generator> {
    let rounds = std::env::var("PROVER_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    (0..count * rounds).map(|seed| Generator(seed << 32))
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
fn no_sampled_call_refutes_a_confined_policy() {
    let pairs = seeds(150).map(|mut random| {
        let theme = random.below(5);
        let old = random.rules(theme);
        let (mut new, at) = (old.clone(), random.below(old.len()));
        match random.below(6) {
            0 => new = random.rules(theme),
            1 => new.push(random.rule(theme)),
            2 => new[at]["priority"] = json!(random.below(3)),
            3 => new[at]["fallback"] = json!(random.below(3)),
            _ => random.mutate(&mut new[at]["conditions"]["x"], theme),
        }
        (json!({"t": old}), json!({"t": new}))
    });
    let mut random = Generator(1);
    check(pairs, &(0..1000).map(|_| random.args()).collect::<Vec<_>>());
}

#[test]
fn no_sampled_value_refutes_a_confined_schema() {
    let pairs = seeds(300).map(|mut random| {
        let theme = random.below(5);
        let old = random.schema(3, theme);
        let mut new = if random.below(3) == 0 { random.schema(2, theme) } else { old.clone() };
        random.mutate(&mut new, theme);
        (allowing(&old), allowing(&new))
    });
    let mut random = Generator(2);
    check(pairs, &calls((0..1000).map(|_| random.value(2))));
}

/// The prover is not told the value outright, since it would then just evaluate the schema on it.
#[test]
fn a_schema_that_some_value_meets_is_never_called_impossible() {
    let nothing = json!({});
    for mut random in seeds(150) {
        let (theme, value) = (2 + random.below(3), random.value(2));
        // Each schema becomes a deny rule that `value` gets past, by negation if need be.
        let mut rules = Vec::new();
        for mut schema in (0..6).map(|_| random.schema(2, theme)) {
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
fn no_short_string_refutes_a_confined_pattern() {
    let pairs = seeds(100).map(|mut random| {
        let old = json!({"pattern": random.pattern(2), "minLength": random.below(3)});
        (allowing(&old), allowing(&json!({"pattern": random.pattern(2), "maxLength": 2 + random.below(9)})))
    });
    check(pairs, &calls(strings(4).into_iter().map(Value::from)));
}

#[test]
fn the_prover_reads_patterns_as_the_evaluator_does() {
    let texts = strings(3);
    for mut random in seeds(100) {
        let pattern = json!({"type": "string", "pattern": random.pattern(2)});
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
