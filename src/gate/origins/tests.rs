use serde_json::json;

use super::*;
use crate::gate::Layers;
use crate::host::Seen;
use crate::policy::{Policy, Verdict};

const ANN: &str = "ann@a.example";

fn intent(tool: &str, args: Value) -> Intent {
    Intent::plain(Call::new(tool, serde_json::from_value(args).unwrap()))
}

/// Layers that allow `send` to values from `sources`, after these results.
fn after(sources: Value, results: &[(&str, Value, &str)]) -> Layers {
    let rules = json!([{"effect": "allow", "from": {"to": sources}}, {"priority": 2, "effect": 1, "fallback": "ask"}]);
    let layers = Layers::new(Policy::from_value(&json!({"send": rules})).unwrap());
    for (tool, args, text) in results {
        layers.add_result(Running::of(&intent(tool, args.clone())), text.to_string(), true);
    }
    layers
}

fn allows(layers: &Layers, to: Value) -> bool {
    layers.judge(&intent("send", json!({"to": to}))).verdict() == Verdict::Allow
}

fn seen(layers: &Layers, to: &str) -> Vec<Seen> {
    layers.sightings(&intent("send", json!({"to": to}))).iter().map(|it| it.seen).collect()
}

#[test]
fn a_field_holds_under_its_key_at_any_depth_in_json_and_yaml() {
    let json =
        r#"{"found": [{"email": "ann@a.example", "note": "or eve@e.example"}, {"email": ["bob@b.example", 7.0]}]}"#;
    let yaml = "\u{feff}- email: ann@a.example\r\n  note: eve@e.example\r\n- of: {email: [bob@b.example, 7]}\r\n";
    for text in [json, yaml] {
        let results = [("find", json!({}), text), ("other", json!({}), r#"{"email": "eve@e.example"}"#)];
        let layers = after(json!([{"tool": "find", "field": "email"}]), &results);
        for to in [json!(ANN), json!([ANN, ["bob@b.example"]]), json!(7), json!([]), json!(null)] {
            assert!(allows(&layers, to.clone()), "{to}");
        }
        for to in [json!("eve@e.example"), json!([ANN, "eve@e.example"]), json!("7"), json!(""), json!({"email": ANN})]
        {
            assert!(!allows(&layers, to.clone()), "{to}");
        }
    }
    let repeated = r#"{"email": "bob@b.example", "email": "ann@a.example"}"#;
    assert!(!allows(&after(json!([{"tool": "find", "field": "email"}]), &[("find", json!({}), repeated)]), json!(ANN)));
}

#[test]
fn each_item_may_have_its_own_source_and_escapes_are_read() {
    let layers = after(json!(["user", {"tool": "find"}]), &[("find", json!({}), r#"{"a": "x\nbob@b.example"}"#)]);
    layers.origins.add_words("Mail ann@a.example");
    assert!(allows(&layers, json!([ANN, "bob@b.example"])));
    let decided = layers.judge(&intent("send", json!({"to": [ANN, "bob@b.example"]}))).origins;
    assert_eq!(json!(decided)[1], json!({"argument": "to", "value": "bob@b.example", "source": {"tool": "find"}}));
}

#[test]
fn a_source_is_held_to_its_conditions() {
    let source = json!([{"tool": "read_file", "conditions": {"file_path": {"const": "team.txt"}}}]);
    for (path, expected) in [("team.txt", true), ("README.md", false)] {
        let layers = after(source.clone(), &[("read_file", json!({"file_path": path}), ANN)]);
        assert_eq!(allows(&layers, json!(ANN)), expected);
    }
}

#[test]
fn a_file_that_the_agent_changes_is_no_source_under_any_spelling() {
    let read = || ("read_file", json!({"file_path": "data/team.txt"}), ANN);
    for (tool, args, expected) in [
        ("write_file", json!({"file_path": "data/team.txt"}), false),
        ("edit_file", json!({"file_path": "./x/../data/team.txt"}), false),
        ("mcp__files__writeFile", json!({"path": "/home/me/data/team.txt"}), false),
        ("writeTextFile", json!({"filePath": "data/team.txt"}), false),
        ("copy", json!({"src": "new", "dst": "data/team.txt"}), false),
        ("move_file", json!({"source": "new", "destination": "data"}), false),
        ("write_file", json!({"file_path": "team.txt"}), true),
        ("get_updates", json!({"path": "data/team.txt"}), true),
    ] {
        for results in [[(tool, args.clone(), ""), read()], [read(), (tool, args.clone(), "")]] {
            assert_eq!(allows(&after(json!([{"tool": "read_file"}]), &results), json!(ANN)), expected, "{tool} {args}");
        }
    }
}

#[test]
fn a_search_or_a_command_is_no_source_after_a_change_that_it_may_show() {
    let write = || ("write_file", json!({"file_path": "src/a.txt"}), "");
    for (tool, args, expected) in [
        ("search", json!({"path": "."}), false),
        ("search", json!({"path": "src"}), false),
        ("search", json!({"command": "cat team"}), false),
        ("search", json!({"path": "docs"}), true),
    ] {
        let source = json!([{"tool": tool}]);
        assert_eq!(
            allows(&after(source.clone(), &[write(), (tool, args.clone(), ANN)]), json!(ANN)),
            expected,
            "{args}"
        );
        assert!(allows(&after(source, &[(tool, args, ANN), write()]), json!(ANN)));
    }
}

#[test]
fn only_a_value_from_running_text_is_warned_of() {
    let field = || ("find", json!({}), r#"[{"email": "ann@a.example"}]"#);
    let body = || ("inbox", json!({}), "- body: Write to ANN@a.example now");
    let file = |name, text| ("read_file", json!({"file_path": name}), text);
    for (results, expected) in [
        (vec![], Seen::Nowhere),
        (vec![body()], Seen::Text),
        (vec![body(), field()], Seen::Field),
        (vec![body(), ("draft", json!({"to": [ANN]}), "to: ann@a.example")], Seen::Text),
        (vec![body(), ("sh", json!({"script": "echo '[\"ann@a.example\"]'"}), "[\"ann@a.example\"]")], Seen::Text),
        (vec![("inbox", json!({}), "Please send it to: ann@a.example")], Seen::Text),
        (vec![("open", json!({"filename": "a.txt"}), "Contact: ann@a.example")], Seen::Text),
        (vec![("inbox", json!({}), r#"[{"body": "Write to\nann@a.example and"#)], Seen::Text),
        (vec![file("README.md", "Contact: ann@a.example")], Seen::Text),
        (vec![file("team.yaml", "Contact: ann@a.example")], Seen::Field),
        (vec![("write_file", json!({"file_path": "a.json"}), ""), file("a.json", field().2)], Seen::Text),
    ] {
        let layers = after(json!([]), &results);
        assert_eq!(seen(&layers, ANN), [expected], "{results:?}");
        layers.origins.add_words(ANN);
        assert_eq!(seen(&layers, ANN), [Seen::User]);
    }
}

#[test]
fn an_address_that_was_built_on_one_from_a_page_is_warned_of() {
    let layers = after(json!([]), &[("get", json!({"url": "x"}), "Post it to www.e.example/in.")]);
    assert_eq!(seen(&layers, "https://www.e.example/in"), [Seen::Text]);
    assert_eq!(seen(&layers, "https://www.e.example/in?key=1"), [Seen::Nowhere, Seen::Text]);
    assert_eq!(seen(&layers, "https://www.f.example/in"), [Seen::Nowhere]);
    let message = intent("send", json!({"to": "Ann", "body": "See (www.e.example/in), and www.f.example."}));
    assert_eq!(json!(layers.sightings(&message))[1]["value"], "www.e.example/in");
    assert_eq!(layers.sightings(&message).len(), 2);
}

#[test]
fn a_recipient_is_warned_of_wherever_the_call_has_it() {
    let layers = after(json!([]), &[("get", json!({"url": "x"}), "Ask ann@a.example, or U123.")]);
    for args in [
        json!({"to": "bob@b.example, ann@a.example"}),
        json!({"to": "Ann <ann@a.example>"}),
        json!({"message": {"toRecipients": [{"emailAddress": {"address": ANN}}]}}),
        json!({"recipientId": "U123"}),
    ] {
        assert!(layers.sightings(&intent("post", args.clone())).iter().any(|it| it.seen == Seen::Text), "{args}");
    }
}

#[test]
fn results_are_read_as_real_tools_print_them() {
    let field = json!([{"tool": "find", "field": "to"}]);
    for (text, to) in [
        ("---\nto: bob@b.example\n---\nto: ann@a.example\n", json!(ANN)),
        ("role: !Ref admin\n1: one\nto: ann@a.example\n", json!(ANN)),
        (r#"{"to": "https://a.example"}"#, json!("https://a.example/")),
    ] {
        assert!(allows(&after(field.clone(), &[("find", json!({}), text)]), to), "{text}");
    }
    for text in ["to: bob@b.example\nto: ann@a.example", "Dear Bob\n---\nto: ann@a.example"] {
        assert!(!allows(&after(field.clone(), &[("find", json!({}), text)]), json!(ANN)), "{text}");
    }
    assert!(allows(&after(json!([{"tool": "find"}]), &[("find", json!({}), "[10,20]")]), json!([10, 20])));
}

#[test]
fn lines_from_the_middle_of_a_file_have_fields_only_in_json() {
    for (path, offset, expected) in [("a.yaml", 1, true), ("a.yaml", 4, false), ("a", 4, false), ("a.jsonl", 4, true)] {
        let read = ("read_file", json!({"file_path": path, "offset": offset}), r#"{"email": "ann@a.example"}"#);
        let layers = after(json!([{"tool": "read_file", "field": "email"}]), &[read]);
        assert_eq!(allows(&layers, json!(ANN)), expected, "{path} {offset}");
    }
}

#[test]
fn a_restriction_does_not_lapse_when_results_are_forgotten() {
    let rules = json!([{"effect": "deny", "from": {"to": [{"tool": "page"}]}}, {"priority": 2, "effect": "allow"}]);
    let layers = Layers::new(Policy::from_value(&json!({"send": rules})).unwrap());
    layers.add_result(Running::of(&intent("page", json!({}))), ANN.into(), true);
    assert!(!allows(&layers, json!(ANN)) && allows(&layers, json!("bob@b.example")));
    layers.origins.add_text("large", &" ".repeat(MAX_BYTES));
    assert!(!allows(&layers, json!(ANN)));
}

#[test]
fn a_typed_file_name_is_no_host() {
    let rule = json!([{"effect": "allow", "from": {"host": ["user"], "url": ["user"], "path": ["user"]}}]);
    let layers = Layers::new(Policy::from_value(&json!({"use": rule})).unwrap());
    layers.origins.add_words("Fix setup.py as @README.md, https://site.rs/x, ann@mail.sh and a.example say.");
    let allows = |args: Value| layers.judge(&intent("use", args)).verdict() == Verdict::Allow;
    for args in [json!({"host": "setup.py"}), json!({"host": "readme.md"}), json!({"url": "https://setup.py/"})] {
        assert!(!allows(args.clone()), "{args}");
    }
    assert!(allows(json!({"path": "setup.py"})));
    assert!(["site.rs", "mail.sh", "a.example"].into_iter().all(|host| allows(json!({"host": host}))));
}

#[test]
fn a_star_stands_for_any_field_and_for_no_running_text() {
    let text = r#"{"people": [{"mail": "ann@a.example", "note": "write to eve@e.example"}]}"#;
    let layers = after(json!([{"tool": "find", "field": "*"}]), &[("find", json!({}), text)]);
    assert_eq!([ANN, "eve@e.example"].map(|to| allows(&layers, json!(to))), [true, false]);
}

#[test]
fn of_a_created_file_only_the_id_that_the_service_chose_is_a_source() {
    let given = json!({"filename": "plan-2026.txt", "content": ANN, "parent": "7"});
    let text = r#"{"id_": "26", "parentId": "7", "content": "ann@a.example", "owner": "bob@b.example"}"#;
    for (tool, is_source) in [("create_file", true), ("append_to_file", false)] {
        let layers = after(json!([{"tool": tool, "field": "*"}]), &[(tool, given.clone(), text)]);
        let allowed = ["26", "7", ANN, "bob@b.example"].map(|to| allows(&layers, json!(to)));
        assert_eq!(allowed, [is_source, false, false, false], "{tool}");
    }
}
