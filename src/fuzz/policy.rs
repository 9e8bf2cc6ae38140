//! A policy, then arguments, one a line. Saving and loading changes no verdict, and conditions mean what the
//! `jsonschema` crate takes them to mean.

use serde_json::{Value, json};

use super::{CHECKS, parts, values};
use crate::common::call::Args;
use crate::policy::Policy;
use crate::policy::prover::sample::{Generator, History};
use crate::policy::schema::Schema;

pub fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let (written, rest) = text.split_once('\n').unwrap_or((text, ""));
    let Ok(policy) = written.parse::<Policy>() else { return };
    let saved = policy.to_value();
    // As an editor on Windows would leave it.
    let loaded: Policy = format!("\u{feff}{saved:#}\n").replace('\n', "\r\n").parse().unwrap();
    assert_eq!(loaded.to_value(), saved);

    let calls: Vec<Args> = values(rest).filter_map(|args| args.as_object().cloned()).chain([Args::new()]).collect();
    for (tool, rules) in policy.tools() {
        for (seed, args) in (0..).zip(&calls) {
            let [before, after] = [&policy, &loaded].map(|policy| policy.decide_given(tool, args, &History(seed)));
            assert_eq!((before.verdict(), before.reason()), (after.verdict(), after.reason()));
        }
        for (_, schema) in rules.iter().flat_map(|rule| &rule.conditions) {
            agrees_with_the_crate(schema, calls.iter().flat_map(Args::values));
        }
    }
}

fn agrees_with_the_crate<'a>(schema: &Schema, given: impl Iterator<Item = &'a Value>) {
    // The crate has another dialect of patterns, other drafts, and divides in binary.
    let differs = |key| ["pattern", "patternProperties", "format", "multipleOf", "$schema"].contains(&key);
    let inner = parts(&schema.source);
    if inner.iter().any(|(key, _)| differs(*key)) {
        return;
    }
    let Ok(validator) = jsonschema::draft202012::new(&schema.source) else { return };
    let check = |value: &Value| {
        if let Ok(holds) = schema.holds(value) {
            assert_eq!(holds, validator.is_valid(value), "{} on {value}", schema.source);
        }
    };
    given.for_each(check);
    inner.iter().for_each(|(_, value)| check(value));
}

pub fn seeds() -> Vec<String> {
    let random = (0..100).map(|seed| {
        let mut random = Generator(seed << 32);
        let mut rule = random.rule(4);
        if seed % 4 == 0 {
            rule["from"] = random.sources();
        }
        format!("{}\n{}\n{}", json!({"t": [rule]}), json!(random.args()), json!({"x": random.value(2)}))
    });
    let shipped = include_str!("../../policies/confidential.json").replace('\n', "");
    values(CHECKS).map(|case| format!("{}\n{}", case["policy"], case["args"])).chain(random).chain([shipped]).collect()
}
