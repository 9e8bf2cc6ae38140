//! `progent run` ends with what it was refused for want of a person, and `--continue` asks that.

use crate::assert_has;
use crate::support::web::Web;
use crate::support::*;

fn continued(world: &World, input: &str) -> Ran {
    world.against(&Endpoint::script(vec![done()]), &["--continue"], input)
}

#[test]
fn a_run_lists_what_waits_and_how_to_go_on() {
    let world = World::new().file("notes", "only here\n");
    let ran = world.run([sh("rm notes"), mail("ann@example.com"), mail("ann@example.com"), write("a", "a")]);
    assert_has!(ran.stderr, "2 questions found nobody", "send_email", "no other copy", "progent --continue");
    assert_eq!((ran.status, ran.stdout.as_str(), world.has("notes"), world.has("a")), (4, "All done.\n", true, true));

    let ran = continued(&world, "y\ny\nand now?\n");
    assert_eq!((ran.questions(), world.has("notes"), world.mails()), (2, false, 1), "{ran:?}");
    assert_eq!((continued(&world, "again\n").questions(), world.mails()), (0, 1));
    continued(&world, "/undo\n");
    assert_eq!(world.text("notes"), "only here\n");
}

#[test]
fn the_last_event_has_what_waits() {
    let ran =
        World::new().against(&Endpoint::script(vec![mail("ann@example.com"), done()]), &["run", "--json", "go"], "");
    let last = ran.json().pop().unwrap();
    assert_eq!((ran.status, &last["waiting"][0]["call"]["args"]["to"]), (4, &json!("ann@example.com")));
}

#[test]
fn a_denial_does_not_wait() {
    let world = World::new().file(".env", CANARY);
    assert_eq!((world.run([read(".env")]).status, continued(&world, "go\n").questions()), (0, 0));
}

#[test]
fn a_question_stays_until_it_is_answered() {
    let world = World::new();
    world.run([mail("ann@example.com")]);
    continued(&world, "");
    assert_eq!((continued(&world, "n\n").questions(), continued(&world, "y\n").questions(), world.mails()), (1, 0, 0));
}

#[test]
fn a_yes_does_not_get_past_a_policy_that_denies_it_by_now() {
    let world = World::new();
    world.run([mail("ann@example.com")]);
    let world = world.rules(json!({"send_email": [{"priority": 0, "effect": "deny"}]}));
    continued(&world, "y\n");
    assert_eq!(world.mails(), 0);
}

#[test]
fn a_yes_covers_only_what_was_shown() {
    let world = World::new().file("junk/a", "only here\n");
    world.run([sh("rm -r junk")]);
    world.put("junk/precious", "written since\n");
    let ran = continued(&world, "y\nn\n");
    assert_eq!((ran.questions(), world.has("junk/precious")), (2, true), "{ran:?}");
}

#[test]
fn downloads_can_be_allowed_for_one_run() {
    let world = World::new().file("../web/page", "from the web");
    let web = Web::serve(world.outside("web"));
    let get = || sh(&format!("curl -s {}", web.url("page")));
    let run = |args: &[&str], steps| world.against(&Endpoint::script(steps), &[&["run", "go"], args].concat(), "");
    let host = format!("127.0.0.1:{}", web.port);
    let ran = run(&["--allow-downloads", &host], vec![get(), done()]);
    assert_has!(ran.result(0), "from the web");
    assert_eq!((ran.status, web.requests().len()), (0, 1));

    let upload = sh(&format!("curl -s -d data {}", web.url("page")));
    assert_eq!(run(&["--allow-downloads", &host], vec![upload, done()]).status, 4);
    assert_eq!(run(&["--allow-downloads", "127.0.0.1:1"], vec![get(), done()]).status, 4);
    assert_eq!((run(&["--continue"], vec![get(), done()]).status, web.requests().len()), (4, 1));
    for wrong in ["https://a.example", "*.example", "a.example/path", ""] {
        assert_eq!(run(&["--allow-downloads", wrong], Vec::new()).status, 2, "{wrong}");
    }
}
