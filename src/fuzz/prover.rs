//! An old policy, a new one, then arguments, one a line. "Confined" survives every call and history tried, and
//! witnesses replay with the origins that they assume.

use serde_json::{Value, json};

use super::{COMPARISONS, parts, values};
use crate::common::call::Args;
use crate::policy::origin::Origin;
use crate::policy::prover::sample::{Generator, History};
use crate::policy::prover::{Comparison, compare_with_origins};
use crate::policy::{Policy, Verdict};

pub fn check(input: &[u8]) {
    let lines: Vec<Value> = values(&String::from_utf8_lossy(input)).collect();
    let [old, new, given @ ..] = &lines[..] else { return };
    let (Ok(old), Ok(new)) = (Policy::from_value(old), Policy::from_value(new)) else { return };
    for (old, new) in [(&old, &new), (&new, &old)] {
        if !is_confined(old, new) {
            continue;
        }
        for (tool, _) in new.tools() {
            for (seed, args) in (0..).zip(calls([old, new], tool, given)) {
                let [before, after] = [old, new].map(|policy| policy.decide_given(tool, &args, &History(seed)));
                // A proof is about what conditions mean, not about the evaluator's limits.
                let holds = after.verdict() <= before.verdict().max(Verdict::Deny)
                    || before.reason().contains("could not be decided");
                assert!(holds, "{tool} {} refutes\n{}\n{}", json!(args), old.to_value(), new.to_value());
            }
        }
    }
}

/// Compares, and replays the witness from its text, as a person would.
pub fn is_confined(old: &Policy, new: &Policy) -> bool {
    let compared = compare_with_origins(old, new, &[]);
    match compared.comparison {
        Comparison::Confined => return true,
        Comparison::Expansion(witness) => {
            let args: Args = serde_json::from_str(&json!(witness.call.args).to_string()).unwrap();
            let seen: Vec<Origin> = serde_json::from_str(&json!(compared.origins).to_string()).unwrap();
            let replayed = [old, new].map(|policy| policy.decide_given(&witness.call.tool, &args, &seen).verdict());
            assert_eq!(replayed, [witness.old, witness.new], "{}", witness.call);
            assert!(witness.new > witness.old.max(Verdict::Deny), "{}", witness.call);
        }
        Comparison::Unknown(why) => assert!(!why.contains("did not confirm"), "{why}"),
    }
    false
}

/// The calls given, each again with one argument set to something that a condition mentions or to a stock value.
fn calls(policies: [&Policy; 2], tool: &str, given: &[Value]) -> Vec<Args> {
    let conditions = || policies.iter().flat_map(|policy| policy.rules(tool)).flat_map(|rule| &rule.conditions);
    let mut random = Generator(0);
    let mut tried: Vec<Value> = (0..60).map(|_| random.value(2)).collect();
    tried.extend(conditions().flat_map(|(_, schema)| parts(&schema.source)).flat_map(|(_, part)| neighbours(part)));
    let traced = policies.iter().flat_map(|policy| policy.rules(tool)).flat_map(|rule| &rule.from);
    let mut names: Vec<&String> = conditions().map(|(name, _)| name).chain(traced.map(|(name, _)| name)).collect();
    names.sort();
    names.dedup();

    let mut calls = Vec::new();
    for base in given.iter().filter_map(Value::as_object).take(2).chain([&Args::new()]) {
        calls.push(base.clone());
        for (name, value) in names.iter().flat_map(|name| tried.iter().map(move |value| (*name, value))) {
            calls.push(base.clone().into_iter().chain([(name.clone(), value.clone())]).collect());
        }
    }
    calls
}

fn neighbours(value: &Value) -> Vec<Value> {
    let mut near = vec![value.clone(), json!([value])];
    if let Some(number) = value.as_f64() {
        near.extend([number, number.next_up(), number.next_down(), number * 2.0].map(Value::from));
    }
    if let Some(whole) = value.as_i64() {
        near.extend([whole.saturating_add(1), whole.saturating_sub(1)].map(Value::from));
    }
    if let Some(text) = value.as_str() {
        let bare = text.replace(['^', '$', '\\', '*', '+', '(', ')'], "");
        near.extend([json!({text: 1}), json!(format!("{bare}\n")), json!(bare)]);
    }
    near
}

pub fn seeds() -> Vec<String> {
    let random = (0..150).map(|seed| {
        let (mut random, theme) = (Generator(seed << 32), seed as usize % 5);
        let mut rules = random.rules(theme);
        rules[0] = json!([1, 0, {"x": random.schema(2, theme)}]);
        let old = json!({"t": rules});
        let mut new = old.clone();
        random.mutate(&mut new["t"][0][2]["x"], theme);
        format!("{old}\n{new}\n{}", json!(random.args()))
    });
    let with_from = (0..30).map(|seed| {
        let mut random = Generator(seed << 32);
        let old = json!({"t": random.rules_with_from()});
        let mut new = old.clone();
        new["t"][0]["from"] = random.sources();
        format!("{old}\n{new}\n{}", json!(random.args()))
    });
    let written = |case: Value| format!("{}\n{}\n{}", case["old"], case["new"], case["witness"]["args"]);
    values(COMPARISONS).map(written).chain(random).chain(with_from).collect()
}
