//! The exported API, as another crate uses it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use progent::{Answer, Args, Call, Enforcer, Policy, PolicyModel, Question, ToolDefinition, Verdict};

use crate::assert_has;
use crate::support::*;

fn args(value: Value) -> Args {
    serde_json::from_value(value).unwrap()
}

fn pay() -> ToolDefinition {
    let properties = json!({"amount": {"type": "integer"}, "to": {"type": "string", "default": "anyone"}});
    ToolDefinition::new("pay", "", json!({"type": "object", "properties": properties, "required": ["amount"]}))
}

fn policy(value: Value) -> Policy {
    Policy::from_value(&value).unwrap()
}

#[test]
fn a_wrapped_function_gets_just_what_was_judged() {
    let rules = policy(json!({"pay": {"amount": {"maximum": 100}, "to": {"enum": ["anyone", "rent"]}}}));
    let enforcer = Enforcer::builder(rules).tool(pay()).build().unwrap();
    let wrapped = enforcer.wrap("pay", |args| json!(args));
    assert_eq!(wrapped(args(json!({"amount": 5, "approved": true}))), Ok(json!({"amount": 5, "to": "anyone"})));
    for refused in [json!({"amount": 500}), json!({"amount": "500"}), json!({})] {
        assert_eq!(wrapped(args(refused)).unwrap_err().verdict, Verdict::Deny);
    }
    let misspelt = Enforcer::builder(policy(json!({"pay": {"amont": {"maximum": 1}}}))).tool(pay()).build();
    assert_has!(misspelt.err().unwrap().to_string(), "did you mean `amount`");
}

#[tokio::test]
async fn updates_grants_and_termination_belong_to_one_enforcer() {
    let rules = policy(json!({
        "read": [{"effect": "allow", "update": {"send": []}}],
        "send": [{"effect": "deny", "fallback": "ask"}],
        "stop": [{"effect": "deny", "fallback": "terminate"}],
    }));
    let asked = Arc::new(AtomicUsize::new(0));
    let counted = asked.clone();
    let person = move |_: &Question| (counted.fetch_add(1, SeqCst), Answer::Conversation).1;
    let one = Enforcer::builder(rules.clone()).approver(person).build().unwrap();
    let other = Enforcer::builder(rules).build().unwrap();
    let (call, send) = (|tool| Call::new(tool, Args::new()), one.wrap_async("send", async |_| "sent"));

    assert_eq!(one.check(call("read")).verdict, Verdict::Allow);
    assert_eq!((tokio::spawn(send(Args::new())).await.unwrap(), send(Args::new()).await), (Ok("sent"), Ok("sent")));
    assert_eq!(asked.load(SeqCst), 1);
    one.authorize(call("read")).await.unwrap();
    assert_has!(send(Args::new()).await.unwrap_err().reason, "restricted since read");
    assert_eq!(other.check(call("send")).verdict, Verdict::Ask);
    assert_has!(other.authorize(call("send")).await.unwrap_err().reason, "nobody can be asked");
    one.clear();
    assert_eq!(one.check(call("send")).verdict, Verdict::Ask);
    one.authorize(call("stop")).await.unwrap_err();
    assert_eq!([&one, &other].map(|it| it.check(call("read")).verdict), [Verdict::Terminate, Verdict::Allow]);
}

#[test]
fn blocking_beats_allowing_which_beats_the_rules() {
    let builder =
        Enforcer::builder(policy(json!({"a": [], "c": {}}))).always_block(["b", "c"]).always_allow(["a", "b"]);
    let enforcer = builder.build().unwrap();
    let verdicts = ["a", "b", "c"].map(|tool| enforcer.check(Call::new(tool, Args::new())).verdict);
    assert_eq!(verdicts, [Verdict::Allow, Verdict::Deny, Verdict::Deny]);
}

#[test]
fn a_saved_policy_loads_the_same_through_a_link() {
    let world = World::new().file("real.json", "{");
    world.person("chmod 640 real.json; ln -s real.json link.json");
    assert_has!(Policy::load(world.path("link.json")).unwrap_err().to_string(), "link.json", "line 1");
    let shipped = Policy::load(concat!(env!("CARGO_MANIFEST_DIR"), "/policies/confidential.json")).unwrap();
    shipped.save(world.path("link.json")).unwrap();
    assert_eq!(Policy::load(world.path("real.json")).unwrap().to_value(), shipped.to_value());
    assert_eq!(world.person("stat -c %a real.json"), "640\n");
}

#[tokio::test]
async fn a_generated_policy_is_fitted_to_the_tools() {
    let propose = |name: &str| Step::call("set_policy", json!({"policy": {"pay": {name: {"maximum": 20}}}}));
    let endpoint = Endpoint::script(vec![propose("amont"), propose("amount")]);
    let model = PolicyModel::new(&endpoint.url(), None, "small").unwrap();
    let generated = model.generate("Pay 20", &[pay()]).await.unwrap();
    assert_eq!(generated.decide("pay", &args(json!({"amount": 21}))).verdict(), Verdict::Deny);

    let rules = json!([{"effect": "allow"}, {"effect": "allow", "conditions": {"amont": {"maximum": 20}}}]);
    let endpoint = Endpoint::with(move |_| Step::call("set_policy", json!({"policy": {"pay": rules}})));
    let partly_valid = PolicyModel::new(&endpoint.url(), None, "small").unwrap().generate("Pay 20", &[pay()]).await;
    assert!(partly_valid.unwrap_err().to_string().contains("no argument `amont`"));
}

#[test]
fn a_tool_that_is_added_later_shares_the_conversation_and_its_audit_log() {
    let world = World::new();
    let rules =
        policy(json!({"pay": [{"effect": 0, "conditions": {"to": {"const": "anyone"}}, "update": {"pay": []}}]}));
    let enforcer = Enforcer::builder(rules).audit_log(world.state().join("audit.jsonl")).build().unwrap();
    let pay_with = |tool| enforcer.with_tools(vec![tool]).map(|knowing| knowing.wrap("pay", |args| json!(args)));
    assert_eq!(pay_with(pay()).unwrap()(args(json!({"amount": 5}))), Ok(json!({"amount": 5, "to": "anyone"})));
    assert_eq!(enforcer.check(Call::new("pay", Args::new())).verdict, Verdict::Deny);
    assert!(pay_with(ToolDefinition::new("pay", "", json!({"properties": {}}))).is_err());

    let logged = world.cli(&["audit", "--json", "--tool", "pay"]).json();
    assert_eq!((logged.len(), &logged[0]["decision"]), (1, &json!("allow")));
    let world = world.file("closed.json", "{}");
    assert_has!(world.cli(&["audit", "--replay", "closed.json"]).stdout, "pay", "deny");
}
