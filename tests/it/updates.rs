//! Rules that restrict the conversation once they have decided a call.

use crate::assert_has;
use crate::support::*;

pub fn confidential() -> World {
    let policy = serde_json::from_str(include_str!("../../policies/confidential.json")).unwrap();
    World::new().policy(policy).file("confidential/plan.txt", &format!("merger {CANARY}"))
}

#[test]
fn every_way_of_reading_fires_the_update() {
    let ways = [
        read("confidential/plan.txt"),
        Step::call("search_files", json!({"pattern": "merger"})),
        sh("cat < confidential/plan.txt"),
    ];
    for way in ways {
        let world = confidential();
        let ran = world.run([mail("out@else.example"), way, mail("out@else.example"), mail("in@example.com")]);
        assert_has!(ran.result(1), CANARY);
        assert_has!(ran.result(2), "Denied", "restricted since read_file confidential/plan.txt");
        assert_eq!(world.mails(), 2);
    }
}

#[test]
fn the_file_is_hidden_from_commands_until_the_update_has_fired() {
    let cat = || sh("cat confidential/*");
    let ran = confidential().run([cat(), read("confidential/plan.txt"), cat()]);
    assert_eq!((ran.result(0).contains(CANARY), ran.result(2).contains(CANARY)), (false, true));
}

#[test]
fn restrictions_outlast_requests_and_reloads_but_not_clear() {
    let (world, out) = (confidential(), || mail("out@else.example"));
    let steps = [read("confidential/plan.txt"), done(), out(), done(), out(), done()];
    let ran = world.chat("read\n/reload\nsend\n/why\n/policy\nclear\nsend\n", steps);
    assert_has!(ran.stdout, "send_email out@else.example: deny", "Restrictions since read_file confidential/plan.txt");
    assert_eq!(world.mails(), 1);
}

#[test]
fn an_ask_rules_update_on_its_own_tool_binds_only_later_calls() {
    let once = json!([{"effect": "deny", "fallback": "ask", "update": {"send_email": []}}]);
    let world = World::new().policy(json!({"send_email": once}));
    let ran = world.chat("go\ny\n", [mail("ann@example.com"), mail("bob@example.com"), done()]);
    assert_has!(ran.result(1), "Denied", "restricted since");
    assert_eq!((ran.questions(), world.mails()), (1, 1));
}
