use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::*;

fn verdict(policy: &Value, tool: &str, args: &Value) -> String {
    match Policy::from_value(policy) {
        Ok(policy) => policy.decide(tool, args.as_object().unwrap()).verdict().to_string(),
        Err(_) => "invalid".to_owned(),
    }
}

/// The files of a folder of third-party cases, which are kept beside the project and may be absent.
fn third_party(folder: &str) -> Vec<PathBuf> {
    let Ok(entries) = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/cases").join(folder).read_dir() else {
        eprintln!("skipped: the third-party cases in ../shared/cases/{folder} are absent");
        return Vec::new();
    };
    entries.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_some_and(|e| e == "json")).collect()
}

#[test]
fn single_calls_get_their_verdict_also_after_saving() {
    for line in include_str!("../../tests/cases/check.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let saved = Policy::from_value(&case["policy"]).map_or(Value::Null, |policy| policy.to_value());
        for policy in [&case["policy"], &saved] {
            assert_eq!(verdict(policy, case["tool"].as_str().unwrap(), &case["args"]), case["expected"], "{case}");
        }
    }
}

#[test]
fn the_json_schema_suite_passes_and_remote_references_do_not_load() {
    let mut refused = Vec::new();
    let files = third_party("json-schema-suite");
    for path in &files {
        for group in serde_json::from_slice::<Vec<Value>>(&std::fs::read(path).unwrap()).unwrap() {
            let policy = json!({"t": [{"effect": 0, "conditions": {"x": group["schema"]}}]});
            if let Err(error) = Policy::from_value(&policy) {
                assert!(error.0.contains("condition") && error.0.contains("`$ref`"), "{}: {error}", group["schema"]);
                refused.push(group["description"].clone());
                continue;
            }
            for test in group["tests"].as_array().unwrap() {
                let expected = if test["valid"] == true { "allow" } else { "deny" };
                assert_eq!(verdict(&policy, "t", &json!({"x": test["data"]})), expected, "{} {test}", group["schema"]);
            }
        }
    }
    assert!(files.is_empty() || refused.len() == 7, "{refused:#?}");
}

#[test]
fn the_python_sdks_files_load_unchanged() {
    for path in third_party("sdk-policies") {
        let policy: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        assert_eq!(verdict(&policy, "write_file", &json!({"file_path": "a.py"})), "allow");
        assert_eq!(verdict(&policy, "write_file", &json!({"file_path": "a/.env"})), "deny");
    }
}

#[test]
fn typos_name_their_place_and_the_fix() {
    let condition = |schema: &str| format!(r#"{{"t": [{{"effect": 0, "conditions": {{"x": {schema}}}}}]}}"#);
    let nested = condition(r#"{"not": {"patern": "a"}}"#);
    let table = [
        (r#"{"t": [{"efect": 1}]}"#.to_owned(), "t, rule 1: unknown field `efect`; did you mean `effect`?"),
        (r#"{"t": {"efect": "deny"}}"#.to_owned(), "did you mean `effect`?"),
        (r#"{"t": {"reason": "never"}}"#.to_owned(), "`effect` is missing"),
        (r#"{"t": [{"effect": "ask"}]}"#.to_owned(), "\"fallback\": \"ask\""),
        (r#"{"t": [{"effect": 1, "fallback": 3}]}"#.to_owned(), "`fallback` is 3"),
        (r#"{"t": [], "t": []}"#.to_owned(), "duplicate key `t`"),
        ("{\"t\": [],\n}".to_owned(), "line 2"),
        (r#"{"t": [{"effect": 0, "update": {"u": [{}]}}]}"#.to_owned(), "t, rule 1: update: u, rule 1"),
        (nested, "`x`: at /not: unknown schema keyword `patern`; did you mean `pattern`?"),
        (condition(r#"{"$defs": {"a": {"maxlength": 1}}}"#), "did you mean `maxLength`?"),
        (condition(r#"{"$id": "urn:a:b", "items": {"tipe": "string"}}"#), "did you mean `type`?"),
        (condition(r#"{"format": "emial"}"#), "did you mean `email`?"),
        (condition(r#"{"maximum": "5"}"#), "must be a number"),
        (condition(r#"{"$ref": "file:///etc/x.json"}"#), "leaves its condition"),
        (condition(r#""(a""#), "bad pattern"),
        (format!(r#"{{"t": [{}[1,0,{{}},0]]}}"#, "[1,0,{},0],".repeat(10_000)), "10,000 rules"),
        (format!("{{}}{}", " ".repeat(MAX_BYTES)), "8 MiB"),
        (condition(&format!("{}{{}}{}", r#"{"not":"#.repeat(200), "}".repeat(200))), "recursion limit"),
    ];
    for (text, expected) in table {
        let error = text.parse::<Policy>().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn an_undecidable_condition_denies_even_in_a_deny_rule_or_under_not() {
    let slow = r"^(a|aa)+\1$";
    let conditions = [
        json!({"pattern": slow}),
        json!({"not": {"pattern": slow}}),
        json!({"$ref": "#"}),
        json!({"unevaluatedItems": false, "pattern": slow}),
    ];
    for condition in conditions {
        let policy = json!({"t": [[1, 1, {"x": condition}, 2], [2, 0, {}, 0]]});
        assert_eq!(verdict(&policy, "t", &json!({"x": format!("{}!", "a".repeat(60))})), "deny", "{condition}");
    }
}

#[test]
fn required_and_format_are_asserted_and_reasons_name_the_argument() {
    let rule = json!({"effect": "allow", "required": ["to"], "conditions": {"to": {"format": "email"}}});
    let policy = Policy::from_value(&json!({"mail": rule})).unwrap();
    let reason = |args: Value| policy.decide("mail", args.as_object().unwrap()).reason();
    assert_eq!(reason(json!({})), "no mail rule allows this; rule 1 needs `to` to be given");
    assert!(reason(json!({"to": "nobody"})).ends_with("but it is \"nobody\""));
    assert!(reason(json!({"to": "a@example.com"})).starts_with("mail rule 1 allows"));
}
