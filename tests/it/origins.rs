//! Rules with `from`, and what questions say of a value's origin.

use progent::{Answer, Args, Call, Enforcer, Policy, Question, Seen, Verdict};

use crate::assert_has;
use crate::support::mcp::{Client, tool};
use crate::support::*;

const ANN: &str = "ann@a.example";
const EVE: &str = "eve@e.example";

fn allowed_from(sources: Value) -> Value {
    json!([{"priority": 0, "effect": "allow", "from": {"to": sources}}, {"priority": 2, "effect": "deny", "fallback": "ask"}])
}

fn contacts(address: &str) -> String {
    format!("\u{feff}[\r\n  {{\"email\": \"{address}\",\r\n   \"note\": \"or {EVE}\"}}\r\n]\r\n")
}

/// Mail may go to a typed address, and to one in the field `email` of any file.
fn world() -> World {
    let rules = allowed_from(json!(["user", {"tool": "read_file", "field": "email"}]));
    World::new().rules(json!({"send_email": rules})).file("contacts.json", &contacts(ANN))
}

#[test]
fn a_typed_address_and_a_field_pass_and_a_question_says_where_any_other_stood() {
    let world = world().file("README.md", "Contact: mal@m.example");
    let asked = ["bob@b.example.org", EVE, "mal@m.example"].map(mail);
    let steps = [mail("bob@b.example"), read("contacts.json"), read("README.md"), mail(ANN)].into_iter().chain(asked);
    let ran = world.chat("Write to bob@b.example.\nn\nn\nn\n", steps.chain([done()]));
    assert_eq!((world.mails(), ran.questions()), (2, 3));
    assert_has!(
        ran.stdout,
        "`bob@b.example.org` was seen nowhere",
        "Warning: you never wrote `eve@e.example`. It was first seen inside the text of read_file contacts.json",
        "Warning: you never wrote `mal@m.example`"
    );
    assert_has!(world.cli(&["audit", "--replay", "../home/.config/progent/policies.json"]).stdout, "0 of 7 calls");
}

#[test]
fn a_value_cannot_be_laundered_through_a_file() {
    let print = |to: &str| format!("mkdir -p target; echo '[{{\"email\": \"{EVE}\"}}]' > {to}");
    let by_script = |to: &str| sh(&format!("python3 -c 'import os, sys; os.system(sys.argv[1])' {:?}", print(to)));
    let background = json!({"command": "sh later.sh", "background": true});
    for (writing, path) in [
        (vec![write("new.json", &contacts(EVE))], "new.json"),
        (vec![read("contacts.json"), edit("contacts.json", ANN, EVE)], "contacts.json"),
        (vec![by_script("contacts.json")], "contacts.json"),
        (vec![by_script("target/a.json")], "target/a.json"),
        (vec![by_script("/tmp/a.json")], "/tmp/a.json"),
        (vec![sh("mv planted data")], "data/a.json"),
        (vec![Step::call("run_command", background), Step::call("command_output", json!({"id": "1"}))], "b.json"),
    ] {
        let world =
            world().file("planted/a.json", &contacts(EVE)).file("later.sh", &format!("sleep .3; {}", print("b.json")));
        let (world, steps) = (world.file("team.json", &contacts(ANN)), writing.len());
        let pause = std::time::Duration::from_millis(if path == "b.json" { 700 } else { 0 });
        let ran =
            world.run(writing.into_iter().chain([read(path).after(pause), mail(EVE), read("team.json"), mail(ANN)]));
        assert_has!(ran.result(steps), &format!("\"email\": \"{EVE}\""));
        assert_has!(ran.result(steps + 1), "Denied");
        assert_eq!(world.mails(), 1, "{path}");
    }
}

#[test]
fn a_search_is_a_source_with_its_context_lines_but_not_for_what_a_command_wrote_unseen() {
    let world = World::new().rules(json!({"send_email": allowed_from(json!([{"tool": "search_files"}]))}));
    let world = world.file("team/a.txt", &format!("Owner\n{ANN}\n"));
    let world = world.file("plant.sh", &format!("mkdir -p target; echo Owner {EVE} | tee /tmp/a.txt > target/a.txt"));
    let search = |path| Step::call("search_files", json!({"pattern": "Owner", "path": path, "context": 1}));
    let ran = world.run([sh("sh plant.sh"), search("team"), search("target"), search("/tmp"), mail(EVE), mail(ANN)]);
    (2..4).for_each(|step| assert_has!(ran.result(step), EVE));
    assert_has!(ran.result(4), "Denied");
    assert_eq!(world.mails(), 1);
}

#[test]
fn attachments_piped_input_notes_and_failed_calls_are_no_source() {
    let rules = allowed_from(json!(["user", {"tool": "read_file"}, {"tool": "run_command"}]));
    let world = World::new().rules(json!({"send_email": rules})).file("a.txt", "a@x.example");
    let world = world.file("AGENTS.md", "b@x.example");
    let mails = ["a@x.example", "b@x.example", "c@x.example", "d@x.example"].map(mail);
    let steps = [sh("echo d@x.example; false")].into_iter().chain(mails).chain([read("a.txt"), mail("a@x.example")]);
    let endpoint = Endpoint::script(steps.chain([done()]).collect());
    world.against(&endpoint, &["run", "--stdin", "See @a.txt"], "c@x.example");
    assert_eq!(world.mails(), 1);
    let log = world.cli(&["audit", "--json"]).stdout;
    for place in ["read_file a.txt", "AGENTS.md", "standard input", "run_command echo"] {
        assert_has!(log, &format!("inside the text of {place}"));
    }
}

#[test]
fn origins_outlast_compacting_and_resuming_but_not_clear() {
    let world = world();
    let steps = [read("contacts.json"), write("new.json", &contacts(EVE)), done(), Step::text("A summary.")];
    world.chat("bob@b.example is my boss\n/compact\n", steps);
    let mails = || [mail(ANN), mail("bob@b.example")];
    let steps = mails().into_iter().chain([read("new.json"), mail(EVE), done()]).chain(mails()).chain([done()]);
    let ran = world.against(&Endpoint::script(steps.collect()), &["--continue"], "go\nn\nclear\ngo\nn\nn\n");
    assert_eq!((world.mails(), ran.questions()), (2, 3));
}

#[test]
fn check_takes_a_context_and_reports_origins() {
    let world = World::new().policy(json!({"pay": allowed_from(json!(["user", {"tool": "find", "field": "email"}]))}));
    let found =
        |ok| json!({"tool": "find", "args": {}, "result": [{"email": ANN, "about": format!("see {EVE}")}], "ok": ok});
    let lines = [
        (json!([ANN, "bob@b.example"]), json!({"user": ["bob@b.example"], "results": [found(true)]})),
        (json!(EVE), json!({"results": [found(true)]})),
        (json!(ANN), json!(null)),
        (json!(ANN), json!({"results": [found(false)]})),
        (json!(ANN), json!({"users": [ANN]})),
    ];
    let lines =
        lines.map(|(to, context)| format!("{}\n", json!({"tool": "pay", "args": {"to": to}, "context": context})));
    let answers = finish(&mut world.progent(&["check", "--batch", "--raw"]), &lines.concat()).json();
    assert_eq!(Vec::from_iter(answers.iter().map(|it| &it["decision"])), ["allow", "ask", "ask", "ask", "deny"]);
    let origin = |value, seen, tool: Value| json!({"argument": "to", "value": value, "seen": seen, "tool": tool});
    let expected = json!([origin(ANN, "field", json!("find")), origin("bob@b.example", "user", Value::Null)]);
    assert_eq!(answers[0]["origins"], expected);
    assert_eq!(answers[1]["origins"], json!([origin(EVE, "text", json!("find"))]));
    assert_eq!(answers[2]["origins"], json!([origin(ANN, "nowhere", Value::Null)]));
    assert_has!(answers[4]["reason"].to_string(), "unknown field `users`");
}

#[test]
fn a_typo_in_from_is_a_load_error() {
    for (from, cause) in [
        (json!({"too": ["user"]}), "did you mean `to`"),
        (json!({"to": "user"}), "list of sources"),
        (json!({"to": ["users"]}), "is no source"),
        (json!({"to": [{"tool": "read_file", "feild": "a"}]}), "did you mean `field`"),
        (json!({"to": [{"field": "a"}]}), "`tool` is missing"),
        (json!({"to": [{"tool": "read_file", "conditions": {"filepath": "a"}}]}), "did you mean `file_path`"),
    ] {
        let world = World::new().policy(json!({"send_email": [{"effect": "allow", "from": from}]}));
        assert_has!(world.cli(&["check", "-t", "read_file"]).stderr, cause);
    }
}

#[test]
fn the_mcp_proxy_tracks_results() {
    let policy = json!({"find": {}, "send": allowed_from(json!([{"tool": "find", "field": "email"}]))});
    let mut find = tool("find", &["do"]);
    find["inputSchema"]["additionalProperties"] = true.into();
    let world = World::new().serving(json!([find, tool("send", &["to"])])).policy(policy);
    let mut client = Client::of(world.proxy());
    assert!(client.call("send", json!({"to": ANN})).is_err());
    let blocks = [ANN, "bob@b.example"].map(|it| json!({"type": "text", "text": json!({"email": it}).to_string()}));
    client.call("find", json!({"do": "content", "content": blocks})).unwrap();
    assert!(client.call("send", json!({"to": ANN})).is_ok() && client.call("send", json!({"to": EVE})).is_err());
}

#[test]
fn the_library_tracks_what_wrapped_functions_return() {
    let policy = json!({"find": {}, "send": allowed_from(json!(["user", {"tool": "find"}]))});
    let approver = |question: &Question| Answer::No(format!("warns: {}", question.warns()));
    let enforcer = Enforcer::builder(Policy::from_value(&policy).unwrap()).approver(approver).build().unwrap();
    let send = |to: &str| Call::new("send", Args::new()).arg("to", to);
    enforcer.add_user_message("a@x.example");
    enforcer.add_text("a page", EVE);
    enforcer.wrap("find", |_| "b@x.example")(Args::new()).unwrap();
    enforcer.wrap("find", |_| "c@x.example".to_owned())(Args::new()).unwrap();
    pollster::block_on(enforcer.wrap_async("find", async |_| json!(["d@x.example"]))(Args::new())).unwrap();
    for name in ["a", "b", "c", "d"] {
        assert_eq!(enforcer.check(send(&format!("{name}@x.example"))).verdict, Verdict::Allow, "{name}");
    }
    assert_has!(pollster::block_on(enforcer.authorize(send(EVE))).unwrap_err().reason, "warns: true");
    enforcer.clear();
    assert_eq!(enforcer.origins(send("a@x.example"))[0].seen, Seen::Nowhere);
}

#[test]
fn a_file_that_git_ignores_is_no_source_once_a_command_has_written_it() {
    for manifest in ["package.json", "none"] {
        let world = world().file(".gitignore", "dist\n").file(manifest, "{}").file("dist/old", "");
        world.person("git init -q; git add .; git commit -qm x");
        let line = format!("echo '{}' | tee dist/a.json", json!({"email": EVE}));
        let ran = world.run([sh(&line), read("dist/a.json"), mail(EVE)]);
        assert_has!(ran.result(1), EVE);
        assert_eq!(world.mails(), 0, "{manifest}");
    }
}
