//! `progent diff` and `progent analyze`.

use crate::assert_has;
use crate::support::*;

fn diff(old: Value, new: Value, more: &[&str]) -> Ran {
    let tools = json!([{"type": "function", "function": {"name": "t", "parameters": {"properties": {"x": {"type": "string"}}}}}]);
    let world =
        World::new().file("old", &old.to_string()).file("new", &new.to_string()).file("tools", &tools.to_string());
    world.cli(&[&["diff", "old", "new"], more].concat())
}

#[test]
fn diff_proves_or_shows_a_witness() {
    let on_x = |schema: Value| json!({"t": {"x": schema}});
    let (typed, untyped) = (on_x(json!("^a")), on_x(json!({"pattern": "^ab"})));
    assert_eq!(diff(typed.clone(), untyped.clone(), &[]).status, 1);
    assert_eq!(diff(typed.clone(), untyped, &["--tools", "tools"]).status, 0);
    assert_eq!(diff(on_x(json!(r"(a+)\1$")), on_x(json!(r"(a+)\1\1\1$")), &[]).status, 3);
    assert_eq!(diff(typed, json!({"t": 5}), &[]).status, 2);

    let (one, two) = (on_x(json!({"enum": [1]})), on_x(json!({"enum": [1, 2]})));
    assert_has!(
        diff(one.clone(), two.clone(), &[]).stdout,
        "+ allow calls where `x` must be one of 1, 2",
        "t {\"x\":2} goes from deny to allow"
    );
    let report = &diff(one, two, &["--json"]).json()[0];
    assert_eq!((&report["result"], &report["witness"]), (&json!("expansion"), &json!({"tool": "t", "args": {"x": 2}})));
}

#[test]
fn diff_says_which_origins_a_witness_assumes() {
    let from = |sources: Value| json!({"t": {"effect": "allow", "from": {"x": sources}}});
    let contacts = json!({"tool": "contacts", "field": "email"});
    let (narrow, wide) = (from(json!(["user"])), from(json!(["user", contacts])));
    assert_eq!(diff(wide.clone(), narrow.clone(), &[]).status, 0);
    assert_has!(
        diff(narrow.clone(), wide.clone(), &[]).stdout,
        "- allow calls where `x` must come from the user's words\n",
        "goes from deny to allow, assuming only that",
        "in `x` came from the field `email` of a result of contacts"
    );
    let report = &diff(narrow, wide, &["--json"]).json()[0];
    assert_eq!(
        report["origins"],
        json!([{"argument": "x", "value": report["witness"]["args"]["x"], "source": contacts}])
    );
}

#[test]
fn diff_notes_protections_that_are_lost_without_an_expansion() {
    let old =
        json!({"run_command": [[1, 1, {"command": "curl .*\\| sh"}, 1], [2, 0, {"command": "(curl|sh) [^|]*$"}, 0]]});
    let new =
        json!({"run_command": [{"effect": 0, "required": ["command"], "conditions": {"command": "(curl|sh) [^|]*$"}}]});
    let ran = diff(old, new, &[]);
    assert_has!(ran.stdout, "terminate rule is dropped", "whole-line deny is dropped");
    assert_eq!(ran.status, 0);
}

#[test]
fn analyze_reports_each_kind_of_finding() {
    let reading = |from: Value| json!({"read_file": {"effect": "allow", "from": from}});
    let table = [
        ("unknown_tool", reading(json!({"file_path": [{"tool": "reed_file"}]}))),
        ("unknown_argument", reading(json!({"path": ["user"]}))),
        ("unknown_argument", reading(json!({"file_path": [{"tool": "read_file", "conditions": {"path": "a"}}]}))),
        ("optional_argument", reading(json!({"limit": ["user"]}))),
        ("never_matches", json!({"read_file": {"file_path": {"pattern": "^a+$", "const": "b"}}})),
        ("shadowed", json!({"read_file": [[1, 0, {"file_path": "src/"}, 0], [2, 1, {"file_path": "src/a"}, 0]]})),
        ("overlap", json!({"read_file": [[1, 0, {"file_path": "src/"}, 0], [1, 1, {"file_path": ".*key"}, 0]]})),
        ("overlap", json!({"read_file": [[1, 1, {"file_path": "src/"}, 2], [1, 1, {"file_path": ".*key"}, 0]]})),
        ("unknown_tool", json!({"reed_file": {}})),
        ("unknown_argument", json!({"read_file": {"path": "a"}})),
        ("type_mismatch", json!({"read_file": {"file_path": {"maximum": 5}}})),
        ("unanchored", json!({"read_file": {"file_path": {"pattern": "^a|b"}}})),
        ("unanchored", json!({"read_file": [[1, 1, {"file_path": {"not": {"pattern": "src/"}}}, 0], [2, 0, {}, 0]]})),
        ("unanchored", json!({"connect": {"host": "(github|gitlab)\\.com"}})),
        ("unanchored", json!({"send_email": {"to": ".*@example\\.com"}})),
        ("edit_beyond_write", json!({"read_file": {}, "edit_file": {}, "write_file": {"file_path": "src/"}})),
        ("optional_argument", json!({"read_file": {"limit": {"maximum": 5}}})),
    ];
    for (kind, policy) in table {
        let ran = World::new().policy(policy).cli(&["analyze", "--json"]);
        let report = &ran.json()[0];
        let kinds: Vec<_> = report["findings"].as_array().unwrap().iter().map(|finding| &finding["kind"]).collect();
        assert_eq!((ran.status, kinds), (1, vec![&json!(kind)]), "{report}");
    }
}

#[test]
fn the_shipped_policies_are_clean() {
    let checkout = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    for path in files_in(&checkout.join("policies")).into_iter().chain([checkout.join("policies.json")]) {
        let ran = World::new().cli(&["analyze", "-p", path.to_str().unwrap()]);
        assert_eq!(ran.status, 0, "{}{}", ran.stdout, ran.stderr);
    }
}

#[test]
fn analyze_leaves_sensible_patterns_alone() {
    let policy = json!({
        "read_file": {"file_path": {"allOf": [{"pattern": "^src/"}, {"pattern": "\\.rs$"}]}},
        "write_file": {"file_path": {"pattern": ".*\\.md$"}},
        "run_command": {"command": "cargo test"},
        "connect": {"host": "github\\.com$"},
        "fetch_url": {"url": "https://example\\.com/docs"},
    });
    let ran = World::new().policy(policy).cli(&["analyze"]);
    assert_eq!(ran.status, 0, "{}", ran.stdout);
}

#[test]
fn analyze_looks_inside_items_unions_and_references() {
    let properties = json!({
        "to": {"type": "array", "items": {"type": "string"}},
        "n": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        "mode": {"$ref": "#/$defs/Mode"},
    });
    let parameters = json!({"properties": properties, "$defs": {"Mode": {"type": "string"}}});
    let tools = json!([{"name": "t", "inputSchema": parameters}, {"name": "bare", "description": null}]);
    let policy =
        json!({"t": {"to": {"items": {"pattern": "a", "maximum": 3}}, "n": {"pattern": "^1"}, "mode": {"minimum": 1}}});
    assert_has!(
        World::new().policy(policy).file("tools", &tools.to_string()).cli(&["analyze", "--tools", "tools"]).stdout,
        "matches anywhere in `to[]`",
        "`to[]` is of type string",
        "`n` is of type integer or null",
        "`mode` is of type string"
    );
}

#[test]
fn diff_shows_every_change_and_keeps_examples_short() {
    let shown = |old: Value, new: Value| diff(json!({"t": {"x": old}}), json!({"t": {"x": new}}), &[]).stdout;
    let names = |n| json!({"enum": (0..n).map(|n| format!("name{n}")).collect::<Vec<_>>()});
    assert_has!(shown(names(20), names(19)), "as written", "\"name19\"");
    assert_has!(shown(json!({"pattern": "a"}), json!("a")), "+ allow calls where `x` must match `a` from its start");
    let long = shown(json!({"maxLength": 5000}), json!({"maxLength": 6000}));
    assert!(long.contains("(5001 characters)") && long.len() < 500, "{long}");
    assert_has!(diff(json!({}), json!({"t": {"y": "a"}}), &["--tools", "tools"]).stdout, "t has no argument `y`");
}

#[test]
fn oversized_conditions_are_refused_with_their_limit() {
    let table = [
        (json!({"anyOf": vec![true; 20_001]}), "at most 20000 subschemas"),
        (json!({"$id": "urn:a", "anyOf": vec![true; 501]}), "at most 500 subschemas"),
        (json!({"properties": {"k".repeat(5000): {}}}), "at most 4096 bytes"),
        (json!("\\p{L}".repeat(65)), "more than 64 Unicode classes"),
        (json!(format!("(?i){}", "[\\u0100-\\u0300]".repeat(65))), "more than 64 Unicode classes"),
    ];
    for (condition, limit) in table {
        let ran = diff(json!({}), json!({"t": {"x": condition}}), &[]);
        assert!(ran.status == 2 && ran.stderr.contains(limit), "{}", ran.stderr);
    }
}

#[test]
fn a_policy_that_extends_the_default_has_its_own_rules_tried_first() {
    let own = json!({
        "$extends": "default",
        "read_file": [{"priority": 50, "effect": "deny", "conditions": {"file_path": {"const": "private.txt"}}}],
        "run_command": [{"effect": "deny", "fallback": "ask"}],
    });
    let world = World::new().policy(own.clone());
    for (file, status) in [("private.txt", 1), (".env", 1), ("a.txt", 0)] {
        assert_eq!(
            world.cli(&["check", "-t", "read_file", "--args", &json!({"file_path": file}).to_string()]).status,
            status
        );
    }
    assert_has!(world.cli(&["analyze"]).stdout, "0 findings");
    let default = json!({"$extends": "default"});
    assert_eq!([diff(default.clone(), own.clone(), &[]).status, diff(own.clone(), default, &[]).status], [0, 1]);
    let policy = progent::Policy::from_value(&own).unwrap();
    assert_eq!(policy.decide("list_directory", &Default::default()).verdict(), progent::Verdict::Allow);
    assert_has!(world.policy(json!({"$extends": "strict"})).cli(&["analyze"]).stderr, "must be \"default\"");

    let fresh = World::new();
    fresh.cli(&["init"]);
    assert_has!(fresh.text("../home/.config/progent/policies.json"), "\"$extends\": \"default\"");
}

#[test]
fn a_rule_that_its_spelling_keeps_from_matching_is_told_the_one_that_works() {
    let root = |world: &World| world.path("a.txt").display().to_string();
    let world = World::new().config("mcp: {servers: {notes: {command: 'false'}}}");
    let paths = json!({"enum": ["./private.txt", "secrets/", "*.pem", root(&world), "fine/a.txt"]});
    let world = world.policy(json!({
        "read_file": [[1, 1, {"file_path": paths}], [2, 1, {"file_path": "^\\./keys/"}]],
        "connect": [[1, 1, {"host": {"const": "https://Evil.example:443/"}}]],
        "mcp__notes__*": [{"effect": "deny"}],
    }));
    let fixes = [
        "`private.txt`",
        "`^secrets(/|$)`",
        r"`(^|/)[^/]*\.pem$`",
        "write `a.txt`",
        "`^keys/`",
        "`evil.example`",
        "`mcp__notes__TOOL`",
    ];
    let [analysed, started] = [world.cli(&["analyze"]).stdout, world.run([]).stderr];
    fixes.iter().for_each(|fix| [&analysed, &started].iter().for_each(|text| assert_has!(text, fix)));
    assert_has!(analysed, "7 findings");
}
