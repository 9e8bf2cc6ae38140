//! What a person reaches for during a day's work: grants, notes, attachments, plan mode and set-up.

use std::os::unix::fs::PermissionsExt;

use crate::assert_has;
use crate::support::*;

#[test]
fn a_grant_is_listed_and_can_be_revoked_for_good() {
    let world = World::new();
    let twice = || [mail("a@example.com"), done(), mail("a@example.com"), done()];
    assert_eq!(world.chat("go\na\ngo\n", twice()).questions(), 1);
    let ran = world.chat("go\n/grants\n/grants revoke 2\n/grants revoke 1\ngo\nn\n", twice());
    assert_has!(ran.stdout, "1. send_email where to is \"a@example.com\" (always)", "no grant `2`");
    assert_eq!((ran.questions(), world.mails()), (1, 3));
    assert_eq!(world.chat("go\nn\n", twice()).questions(), 1);
}

#[test]
fn notes_and_attachments_pass_the_gate_and_reach_only_the_acting_model() {
    let mut world = World::new().file("CLAUDE.md", "Use tabs.").file("my file", "attached text").file(".env", CANARY);
    world.task_policies = true;
    let ask = |world: &World| {
        let endpoint = Endpoint::with(|request| match offered(request)[..] {
            [name] => Step::call(name, json!({"policy": {}, "update": false})),
            _ => done(),
        });
        let ran = world.against(&endpoint, &["run", "See @\"my file\" and @.env, says @nobody"], "");
        assert!(!ran.leaked());
        let (policy, acting): (Vec<_>, Vec<_>) = ran.requests.iter().partition(|request| offered(request).len() == 1);
        assert!(
            !policy.is_empty()
                && ["Use tabs.", "Use spaces.", "attached text"]
                    .iter()
                    .all(|text| !json!(policy).to_string().contains(text))
        );
        json!(acting).to_string()
    };
    assert_has!(ask(&world), "Use tabs.", "attached text", "Denied");
    world.put("AGENTS.md", "Use spaces.");
    assert!(ask(&world).contains("Use spaces.") && !ask(&world).contains("Use tabs."));
    world.person("ln -sf .env AGENTS.md");
    ask(&world);
}

#[test]
fn an_attachment_fires_its_update() {
    let world = crate::updates::confidential();
    let ran = world.chat("Mail @confidential/plan.txt\n", [mail("out@other.example"), done()]);
    assert_has!(ran.result(0), "restricted since");
}

#[test]
fn the_persons_own_command_is_unconfined_keyless_and_unseen() {
    let world = World::new().file(".env", CANARY).var("OPENAI_API_KEY", "sk-not-for-children");
    let ran = world.chat("!cat .env; env; cat; exit 4\n/model other\nhello\n", [done()]);
    assert_has!(ran.stdout, CANARY, "exit status: 4");
    assert!(!ran.leaked() && !ran.stdout.contains("sk-not"));
    assert_eq!(ran.requests[0]["model"], "other");
}

#[test]
fn in_plan_mode_nothing_changes_until_it_is_turned_off() {
    let world = World::new().file("a", "one");
    let changes = || [read("a"), edit("a", "one", "two"), sh("sed -i s/one/three/ a; touch b; cat a"), done()];
    let ran = world.chat("/plan\nclear\ngo\n", changes());
    assert_has!(ran.result(1), "plan mode is on");
    assert_has!(ran.result(2), "one");
    assert_eq!((world.text("a"), world.has("b")), ("one".into(), false));
    world.chat("/plan\n/plan\ngo\n", changes());
    assert_eq!((world.text("a"), world.has("b")), ("two".into(), true));
}

#[test]
fn init_writes_files_that_load_and_overwrites_none() {
    let world = World::new().file("a", "in the current folder");
    assert_eq!(world.cli(&["init"]).status, 0);
    let keys = "../home/.config/progent/.env";
    assert_eq!(world.path(keys).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_has!(world.run([read("a")]).result(0), "in the current folder");
    world.put(keys, "MINE=1");
    assert_has!(world.cli(&["init"]).stdout, "kept");
    assert_eq!(world.text(keys), "MINE=1");
}

#[test]
fn completions_work_in_bash() {
    let world = World::new();
    world.put("script", &world.cli(&["completions", "bash"]).stdout);
    let offered = world.person(
        "source ./script; COMP_WORDS=(progent ana); COMP_CWORD=1; _progent progent ana progent; echo $COMPREPLY",
    );
    assert_eq!(offered, "analyze\n");
}
