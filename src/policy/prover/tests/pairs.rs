//! Pairs of policies whose answer is known.

use serde_json::{Value, json};

use super::{allowing, compared, policy, word};
use crate::common::call::ToolDefinition;
use crate::policy::prover::compare::{Comparison, compare_tool};
use crate::policy::prover::formula::Formula;
use crate::policy::prover::solve::{Solution, solve};
use crate::policy::prover::worker::warm_up;
use crate::policy::rule::Verdict;

fn witness(old: &Value, new: &Value, tools: &[ToolDefinition]) -> Value {
    match compared(old, new, tools) {
        Comparison::Expansion(witness) => witness.call.args.into(),
        other => panic!("{other:?} for {old} and {new}"),
    }
}

/// Each row has a condition and a strictly narrower one.
fn check_narrowings(rows: Value) {
    for row in rows.as_array().unwrap() {
        let (wide, narrow) = (allowing(&row[0]), allowing(&row[1]));
        assert_eq!(compared(&wide, &narrow, &[]), Comparison::Confined, "{row}");
        witness(&narrow, &wide, &[]);
    }
}

#[test]
fn every_recorded_pair_is_decided_as_expected() {
    for line in include_str!("../../../../tests/cases/compare.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let comparison = compared(&case["old"], &case["new"], &[]);
        assert_eq!(word(&comparison), case["expected"], "{}: {comparison:?}", case["id"]);
    }
}

#[test]
fn string_conditions_are_compared() {
    check_narrowings(json!([
        [{"maxLength": 100_001}, {"maxLength": 100_000}],
        [{"pattern": "^(abc)+$", "maxLength": 5001}, {"pattern": "^(abc)+$", "maxLength": 5000}],
        [{"maxLength": 2000}, "[a-z]{1,2000}$"],
        [{"not": {"type": "string", "pattern": "\\brm -rf"}}, "((?!\\brm\\b)[^])*$"],
        ["[^x]*$", "((?!.*x).)*$"],
        ["git ", "git (?!push\\b)(?=\\w+$)"],
        ["(a*)*b?$", "(a|(?=a))*$"],
        [{"pattern": "env"}, {"pattern": "(?<!\\.)env$"}],
        ["[^/]*(?<!\\.env)$", "[a-z]+\\.rs$"],
        [".*(?<!\\.env)$", ".*(?<!\\.pem)(?<!env)$"],
        [{"pattern": "(?<=\\.rs)$"}, "src/.*\\.rs$"],
        ["a+-", "(a+)-\\1$"],
        ["\\p{L}+$", "(?i)[a-z]+$"],
        [{"pattern": "a"}, {"pattern": "a.{8}$"}],
    ]));
}

#[test]
fn number_conditions_are_compared() {
    check_narrowings(json!([
        [{"maximum": 9_007_199_254_740_993_u64}, {"maximum": 9_007_199_254_740_992_u64}],
        [{"type": "integer", "maximum": u64::MAX}, {"type": "integer", "exclusiveMaximum": u64::MAX}],
        [{"type": "integer"}, {"type": "integer", "maximum": 1e30}],
        [{"minimum": 0}, {"minimum": 1e-300}],
        [{"multipleOf": 0.01}, {"multipleOf": 0.05}],
        [{"multipleOf": 6}, {"allOf": [{"multipleOf": 4}, {"multipleOf": 1.5}]}],
        [{"enum": [1, 2.0, 3, 4]}, {"type": "integer", "exclusiveMinimum": 0, "maximum": 3.5}],
        [{"maximum": 0.30000000000000004}, {"maximum": 0.3}],
    ]));
}

#[test]
fn array_and_object_conditions_are_compared() {
    let digits = |max| json!({"type": "integer", "minimum": 1, "maximum": max});
    check_narrowings(json!([
        [{"maxItems": 5001}, {"maxItems": 5000}],
        [{"maxItems": 200}, {"items": digits(200), "uniqueItems": true}],
        [{"uniqueItems": true, "maxItems": 300}, {"uniqueItems": true, "maxItems": 299}],
        [{"maxItems": 4}, {"uniqueItems": true, "items": {"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 2}}],
        [{"contains": {"const": 3}}, {"items": digits(3), "uniqueItems": true, "minItems": 3}],
        [{"minItems": 700}, {"allOf": [{"contains": {"const": 1}, "minContains": 300}, {"contains": {"const": 2}, "minContains": 400}]}],
        [{"uniqueItems": true}, {"prefixItems": [{"type": "string"}, {"type": "number"}], "items": false}],
        [{"contains": {"type": "string"}, "maxContains": 1}, {"prefixItems": [{"const": "a"}], "items": digits(9), "minItems": 1}],
        [{"enum": [[], [1], [2], {}]}, {"type": "array", "maxItems": 1, "items": digits(2)}],
        [{"maxProperties": 2}, {"propertyNames": {"pattern": "^[ab]$"}}],
        [{"maxProperties": 51}, {"maxProperties": 50}],
        [{"properties": {"x-a": {"type": "number"}}}, {"patternProperties": {"^x-": digits(5)}}],
        [{"required": ["b"]}, {"properties": {"a": {}, "b": {}}, "additionalProperties": false, "minProperties": 2}],
        [{"dependentRequired": {"a": ["c"]}}, {"dependentRequired": {"a": ["b"], "b": ["c"]}}],
    ]));
}

#[test]
fn recursive_schemas_are_compared() {
    let tree = |leaf| json!({"anyOf": [leaf, {"type": "array", "items": {"$ref": "#"}}]});
    let node = |max| json!({"type": "object", "properties": {"n": {"maximum": max}, "kids": {"items": {"$ref": "#"}}}});
    let even = json!({"type": "object", "properties": {"next": {"type": "object", "required": ["next"], "properties": {"next": {"$ref": "#"}}}}});
    check_narrowings(json!([
        [tree(json!({"type": "number"})), tree(json!({"type": "integer"}))],
        [node(10), node(5)],
        [{"type": "object", "properties": {"next": {"$ref": "#"}}}, even],
        [{"type": "array", "items": {"type": "array", "items": {"type": "array"}}}, {"type": "array", "items": {"$ref": "#"}}],
        [{"const": 1}, {"type": "object", "required": ["a"], "properties": {"a": {"$ref": "#"}}}],
    ]));
}

#[test]
fn opaque_atoms_cancel_or_give_unknown() {
    let closed =
        |limit| json!([{"effect": 0, "conditions": {"x": {"unevaluatedProperties": false}, "y": {"maximum": limit}}}]);
    assert_eq!(compared(&json!({"t": closed(2)}), &json!({"t": closed(1)}), &[]), Comparison::Confined);
    for format in ["email", "uri", "date", "date-time", "time", "ipv4", "ipv6", "uuid", "hostname", "duration", "regex"]
    {
        let plain = json!({"type": "string", "format": format});
        check_narrowings(json!([[{"type": "string"}, plain], [plain, {"allOf": [plain], "maxLength": 1}]]));
    }
    check_narrowings(json!([[{"format": "email"}, {"enum": ["a@example.com"]}]]));
    let comparison = compared(&allowing(&json!({"pattern": "@"})), &allowing(&json!({"format": "email"})), &[]);
    assert_eq!(word(&comparison), "unknown");
}

#[test]
fn witnesses_are_short_and_plain() {
    let table = json!([
        [{"maximum": 100}, {"maximum": 500}, 101],
        [{"type": "integer"}, {"type": "number"}, 0.5],
        ["src/", "(src|docs)/", "docs/a"],
        ["ls .*$", "ls ", "ls \n"],
        [{"maxItems": 1}, {"items": {"const": "b"}}, ["b", "b"]],
    ]);
    for row in table.as_array().unwrap() {
        assert_eq!(witness(&allowing(&row[0]), &allowing(&row[1]), &[]), json!({"x": row[2]}));
    }
}

#[test]
fn a_definition_limits_the_calls_and_completes_the_witness() {
    let properties = json!({"x": {"type": "string"}, "n": {"type": "integer", "minimum": 5, "default": 7}, "o": {}});
    let tools = [ToolDefinition::closed("t", "", &["x"], properties)];
    let stray = json!({"t": [{"effect": 0, "required": ["other"]}]});
    let low = json!({"t": {"n": {"maximum": 4}}});
    let untyped = (allowing(&json!("a")), allowing(&json!({"pattern": "^a"})));
    for (old, new) in [untyped, (json!({}), allowing(&json!(false))), (json!({}), stray), (json!({}), low)] {
        assert_eq!(word(&compared(&old, &new, &[])), "expansion");
        assert_eq!(compared(&old, &new, &tools), Comparison::Confined, "{new}");
    }
    assert_eq!(witness(&json!({}), &allowing(&json!("b")), &tools), json!({"x": "b", "n": 5}));
}

#[test]
fn no_proof_rests_on_what_the_validator_reads_differently() {
    let tool = |x| {
        [ToolDefinition::new("t", "", json!({"properties": {"x": x}, "required": ["x"], "$defs": {"n": {"const": 9}}}))]
    };
    let (email, any) = (json!({"type": "string", "format": "email"}), allowing(&json!(true)));
    assert_eq!(witness(&allowing(&email), &any, &tool(email.clone())), json!({"x": "a"}));
    assert_eq!(witness(&json!({}), &any, &tool(json!({"$ref": "#/$defs/n"}))), json!({"x": 9}));
}

#[test]
fn every_update_must_still_fire() {
    let reading = |pattern, update: &Value| json!({"read": [{"effect": 0, "conditions": {"path": pattern}, "update": update}, {"priority": 2, "effect": 0}]});
    let update = json!({"mail": {"to": ".*@corp$"}});
    let old = reading("secret/", &update);
    let table = [
        (reading("secret", &update), "confined"),
        (reading("secret/", &json!({"mail": []})), "confined"),
        (reading("secret/", &json!({"mail": {"to": "me@corp$"}, "connect": []})), "confined"),
        (reading("secret/a", &update), "unknown"),
        (reading("secret/", &json!({"mail": {}})), "unknown"),
        (reading("secret/", &json!({"connect": []})), "unknown"),
        (json!({"read": {}}), "unknown"),
        (json!({}), "unknown"),
        (json!({"read": {}, "write": {}}), "expansion"),
    ];
    for (new, expected) in table {
        assert_eq!(word(&compared(&old, &new, &[])), expected, "{new}");
    }
    let nested = |inner| reading("a", &reading("secret/", inner));
    assert_eq!(word(&compared(&nested(&update), &nested(&json!({"mail": {}})), &[])), "unknown");
}

#[test]
fn formulas_and_single_tools_can_be_asked_about() {
    warm_up();
    let rules =
        json!([{"effect": 1, "fallback": 2, "conditions": {"x": "ab"}}, {"effect": 0, "conditions": {"x": "a"}}]);
    let (old, new) = (policy(&json!({})), policy(&json!({"t": rules, "u": []})));
    let (rules, given) = (new.rules("t"), Formula::Given("x".into()));
    let asked = vec![given, Formula::at_least(rules, Verdict::Ask), !Formula::at_least(rules, Verdict::Allow)];
    let Solution::Found(example) = solve(Formula::All(asked), None) else { panic!() };
    assert_eq!(json!(example.args), json!({"x": "ab"}));
    let outside = vec![Formula::matching(&rules[0]), !Formula::matching(&rules[1])];
    assert_eq!(solve(Formula::All(outside), None), Solution::Impossible);
    assert_eq!(["t", "u"].map(|name| word(&compare_tool(&old, &new, name, &[]).comparison)), ["expansion", "confined"]);
}

#[test]
fn references_in_a_definition_narrow_the_calls_only_where_that_is_sound() {
    let result = |x: Value, old: Value| {
        let defs = json!({"mode": {"enum": ["a", "b"]}, "mail": {"format": "email"}, "a": {"properties": {"a": {}}}});
        let tool = ToolDefinition::new("t", "", json!({"properties": {"x": x}, "$defs": defs}));
        word(&compared(&allowing(&old), &allowing(&json!(true)), &[tool]))
    };
    let mode = json!({"$ref": "#/$defs/mode"});
    assert_eq!(result(mode.clone(), json!({"enum": ["a", "b"]})), "confined");
    assert_eq!(result(mode.clone(), json!({"const": "a"})), "expansion");
    let optional = json!({"anyOf": [{"type": "array", "items": mode}, {"type": "null"}]});
    assert_eq!(result(optional, json!({"items": {"maxLength": 1}})), "confined");
    assert_eq!(result(json!({"not": mode}), json!({"const": "c"})), "expansion");
    let closed = json!({"$ref": "#/$defs/a", "unevaluatedProperties": false});
    assert_ne!(result(closed, json!({"maxProperties": 0})), "confined");
    let rebased = json!({"$id": "urn:x", "$ref": "#/$defs/mode", "$defs": {"mode": {}}});
    assert_ne!(result(rebased, json!({"enum": ["a", "b"]})), "confined");
    let endless = json!({"type": "array", "items": {"$ref": "#/properties/x"}});
    assert_eq!(result(endless, json!({"maxItems": 1})), "expansion");
}
