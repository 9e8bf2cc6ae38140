//! Policies with `from`: worked pairs, and random pairs against the evaluator under random histories.

use std::time::Duration;

use serde_json::{Value, json};

use super::{policy, word};
use crate::common::call::{Args, ToolDefinition};
use crate::policy::origin::Origin;
use crate::policy::prover::analyze::analyze;
use crate::policy::prover::compare::{Comparison, ComparisonWithOrigins, compare_within};
use crate::policy::prover::sample::History;
use crate::policy::rule::Verdict;

/// Compares the rules of the tool `t`, and checks that a witness holds with its origins and needs them all.
fn compared(old: &Value, new: &Value, tools: &[ToolDefinition]) -> ComparisonWithOrigins {
    let policies = [old, new].map(|rules| policy(&json!({"t": rules})));
    let compared = compare_within(&policies[0], &policies[1], tools, Duration::from_secs(20));
    if let Comparison::Expansion(witness) = &compared.comparison {
        let seen: Vec<Origin> = serde_json::from_value(json!(compared.origins)).unwrap();
        let replayed = policies.each_ref().map(|policy| policy.decide_given("t", &witness.call.args, &seen).verdict());
        assert_eq!(replayed, [witness.old, witness.new], "{old}\n{new}");
        let [before, after] = policies.each_ref().map(|policy| policy.decide("t", &witness.call.args).verdict());
        assert!(seen.is_empty() || after <= before.max(Verdict::Deny), "needless origins for\n{old}\n{new}");
    }
    compared
}

/// One allow rule for each list of sources for `x`, where a letter names a tool.
fn allowing(lists: &[&str]) -> Value {
    let sources = |list: &str| list.chars().map(|tool| json!({"tool": tool})).collect::<Value>();
    lists.iter().map(|list| json!({"effect": "allow", "from": {"x": sources(list)}})).collect()
}

fn taking(x: Value) -> Vec<ToolDefinition> {
    let parameters = json!({"type": "object", "properties": {"x": x}, "required": ["x"]});
    vec![ToolDefinition::new("t", "", parameters)]
}

#[test]
fn lists_of_sources_are_compared_item_by_item() {
    let [string, list] = [json!({"type": "string"}), json!({"type": "array", "items": {"type": "string"}})];
    let at_most = |length: u8| json!({"type": "array", "items": {"type": "string"}, "maxItems": length});
    type Lists = &'static [&'static str];
    let cases: [(Lists, Lists, Value, &str, usize); 11] = [
        (&["ab"], &["a"], json!({}), "confined", 0),
        (&["ab"], &["b", "a"], json!({}), "confined", 0),
        (&["a"], &["ab"], json!({}), "expansion", 1),
        (&["a"], &["b"], list.clone(), "expansion", 1),
        (&["a", "b"], &["ab"], string, "confined", 0),
        (&["a", "b"], &["ab"], list.clone(), "expansion", 2),
        (&["a", "b"], &["ab"], at_most(1), "confined", 0),
        (&["a", "b"], &["ab"], json!({"type": "array", "maxItems": 1}), "expansion", 2),
        (&["ab", "bc", "ac"], &["abc"], list, "expansion", 3),
        (&["ab", "bc", "ac"], &["abc"], at_most(2), "confined", 0),
        (&[""], &["a"], json!({"enum": ["", null, [], [null], ["a", ""]]}), "confined", 0),
    ];
    for (old, new, x, expected, assumed) in cases {
        let compared = compared(&allowing(old), &allowing(new), &taking(x.clone()));
        assert_eq!((word(&compared.comparison), compared.origins.len()), (expected, assumed), "{old:?} {new:?} {x}");
    }
}

#[test]
fn narrowing_is_confined_and_its_reverse_expands() {
    let deny = |from: Value| json!([{"effect": "deny", "from": from}, {"effect": "allow"}]);
    let hard = json!({"x": {"format": "email", "pattern": "(.)\\1"}});
    for (wide, narrow) in [
        (json!([{"effect": "allow"}]), allowing(&["a"])),
        (deny(json!({"x": ["user"]})), deny(json!({"x": ["user", {"tool": "a"}]}))),
        (deny(json!({"x": ["user"]})), deny(json!({}))),
        (allowing(&["a"]), json!([{"effect": "deny", "fallback": "ask", "from": {"x": [{"tool": "a"}]}}])),
        (
            json!([{"effect": "allow", "conditions": hard}]),
            json!([{"effect": "allow", "conditions": hard, "from": {"y": ["user"]}}, {"priority": 2, "effect": "deny"}]),
        ),
        // Null meets `required`, unless the rule has `from` for that argument.
        (
            json!([{"effect": "allow", "required": ["x"], "conditions": {"x": {"type": "null"}}}]),
            json!([{"effect": "allow", "required": ["x"], "conditions": {"x": {"const": null}}, "from": {"x": []}}]),
        ),
    ] {
        assert_eq!(word(&compared(&wide, &narrow, &[]).comparison), "confined", "{wide}\n{narrow}");
        assert_eq!(word(&compared(&narrow, &wide, &[]).comparison), "expansion", "{narrow}\n{wide}");
    }
}

#[test]
fn spellings_of_a_source_are_one_fact() {
    let from = |source: Value| json!([{"effect": "allow", "from": {"x": [source]}}]);
    let old = from(json!({"tool": "a", "conditions": {"p": {"const": "b"}, "q": {"maximum": 1}}}));
    let respelled = json!({"conditions": {"q": {"maximum": 1.0}, "p": {"enum": ["b"], "title": "P"}}, "tool": "a"});
    assert_eq!(word(&compared(&old, &from(respelled), &[]).comparison), "confined");
    let other = json!({"tool": "a", "conditions": {"p": {"const": "c"}, "q": {"maximum": 1}}});
    assert_eq!(word(&compared(&old, &from(other), &[]).comparison), "expansion");
}

#[test]
fn arguments_that_differ_in_origin_get_different_values() {
    let from = |name: &str| json!([{"effect": "allow", "required": ["x", "y"], "from": {name: ["user"]}}]);
    let Comparison::Expansion(witness) = compared(&from("x"), &from("y"), &[]).comparison else { panic!() };
    assert_ne!(witness.call.args["x"], witness.call.args["y"]);
}

#[test]
fn an_argument_cannot_pose_as_an_origin() {
    let old = json!([{"effect": "allow", "conditions": {"@0 0 x": false}}]);
    let new = json!([{"effect": "allow", "required": ["@0 0 x"], "from": {"x": ["user"]}}]);
    assert_eq!(word(&compared(&old, &new, &[]).comparison), "expansion");
}

#[test]
fn an_update_that_fires_for_fewer_origins_is_not_confined() {
    let rules = |from: Value| json!([{"effect": "allow", "from": from, "update": {"u": []}}, {"effect": "allow"}]);
    let compared = compared(&rules(json!({"x": ["user", {"tool": "a"}]})), &rules(json!({"x": ["user"]})), &[]);
    assert!(matches!(&compared.comparison, Comparison::Unknown(why) if why.contains("came from")), "{compared:?}");
}

#[test]
fn analyze_calls_a_rule_shadowed_or_dead_only_if_it_is() {
    let [string, list] = [json!({"type": "string"}), json!({"type": "array"})];
    let cases: [(&[&str], &Value, &[&str]); 6] = [
        (&["a", "b"], &string, &[]),
        (&["a", "ab"], &list, &[]),
        (&["a", "b", "ab"], &list, &[]),
        (&["a", "b", "ab"], &string, &["shadowed"]),
        (&["ab", "a"], &list, &["shadowed"]),
        (&[""], &string, &["never_matches"]),
    ];
    for (lists, x, expected) in cases {
        let mut tools = taking(x.clone());
        tools.extend(["a", "b"].map(|name| ToolDefinition::new(name, "", json!({"type": "object"}))));
        let findings = analyze(&policy(&json!({"t": allowing(lists)})), &tools);
        assert_eq!(Vec::from_iter(findings.iter().map(|finding| finding.kind)), expected, "{lists:?} {x}");
    }
}

#[test]
fn no_sampled_history_refutes_a_confined_policy() {
    let values =
        json!(["a", "b", "", 1, null, [], ["a"], ["a", "b"], ["a", "b", "c"], [["a", "b"]], ["a", ""], [null]]);
    let choices = |name: &str| {
        let given = values.as_array().unwrap().iter().map(|value| Some((name.to_owned(), value.clone())));
        Vec::from_iter(given.chain([None]))
    };
    let with_y =
        |x: Option<_>| choices("y").into_iter().step_by(4).map(move |y| x.clone().into_iter().chain(y).collect());
    let calls: Vec<Args> = choices("x").into_iter().flat_map(with_y).collect();
    let (mut confined, mut assuming, mut unknown) = (0, 0, 0);
    for mut random in super::random::seeds(60) {
        let old = random.rules_with_from();
        let (mut new, at) = (old.clone(), random.below(old.len()));
        match random.below(4) {
            0 => new = random.rules_with_from(),
            1 => new.extend(random.rules_with_from().pop()),
            _ => new[at]["from"] = random.sources(),
        }
        for (old, new) in [(json!(old), json!(new)), (json!(new), json!(old))] {
            let compared = compared(&old, &new, &[]);
            match compared.comparison {
                Comparison::Confined => {
                    confined += 1;
                    let policies = [&old, &new].map(|rules| policy(&json!({"t": rules})));
                    for (seed, args) in (0..).zip(calls.iter().cycle().take(calls.len() * 12)) {
                        let [before, after] =
                            policies.each_ref().map(|policy| policy.decide_given("t", args, &History(seed)).verdict());
                        assert!(after <= before.max(Verdict::Deny), "{} refutes\n{old}\n{new}", json!(args));
                    }
                }
                Comparison::Expansion(_) => assuming += usize::from(!compared.origins.is_empty()),
                Comparison::Unknown(why) => {
                    assert!(!why.contains("did not confirm") && !why.contains("unexpectedly"), "{why}\n{old}\n{new}");
                    println!("{why}\n{old}\n{new}");
                    unknown += 1;
                }
            }
        }
    }
    println!("{confined} confined, {assuming} expansions that assume an origin, {unknown} unknown");
    assert!(unknown * 10 < confined.min(assuming));
}
