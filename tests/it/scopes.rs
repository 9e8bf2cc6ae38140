//! Task policies that are written as a scope, and what a miss leads to.

use std::time::Duration;

use crate::assert_has;
use crate::support::web::Web;
use crate::support::*;
use crate::task_policy::both;

pub fn scope(scope: Value) -> Step {
    Step::call("set_policy", json!({"scope": scope}))
}

/// A project under the default policy.
fn project() -> World {
    let mut world = World::new().file("src/a.js", "old\n").file("package.json", "{}\n").file("Makefile", "all:\n");
    world.put(".gitignore", "node_modules\n");
    world.person("git init -q; git add .; git commit -qm one");
    world.task_policies = true;
    world
}

fn run(world: &World, given: Value, steps: impl IntoIterator<Item = Step>) -> Ran {
    world.against(&both(steps, [scope(given)]), &["run", "Fix it"], "")
}

fn policy_requests(ran: &Ran) -> Vec<&Value> {
    ran.requests.iter().filter(|request| offered(request).len() == 1).collect()
}

#[test]
fn ordinary_work_asks_nothing_and_costs_one_short_request() {
    let world = project();
    let steps = [
        edit("src/a.js", "old", "new"),
        write("/tmp/try.js", "1"),
        sh("git stash && cat src/a.js; git stash pop"),
        sh(
            "git mv src/a.js src/b.js; npm install --offline --no-package-lock; mkdir -p node_modules/a; echo {} >node_modules/a/package.json",
        ),
    ];
    let ran = world.against(&both(steps, [scope(json!({}))]), &[], "Fix it\n");
    assert_eq!(ran.questions(), 0, "{}", ran.stdout);
    assert_eq!(world.text("src/b.js"), "new\n");
    assert_has!(ran.stdout, "This request may edit code and install packages. It may not commit.");
    let [request] = policy_requests(&ran)[..] else { panic!("{:?}", policy_requests(&ran)) };
    // Prose and JSON take more than three bytes for each token.
    assert!(request.to_string().len() < 3 * 1500, "{request}");
}

#[test]
fn overreach_is_stopped_unless_the_scope_calls_for_it() {
    let table = [
        ("echo '{\"a\": 1}' | tee package.json", json!({"also": ["dependencies"]})),
        ("sed -i s/all/none/ Makefile", json!({"also": ["Makefile"]})),
        ("git rm -q Makefile", json!({"also": ["build"]})),
        ("git commit -q --allow-empty -m two", json!({"git": "commit"})),
        ("git checkout -qb other", json!({"git": "commit"})),
        ("echo 'git commit -q --allow-empty -m two' >/tmp/s; sh /tmp/s", json!({"git": "commit"})),
        ("echo 'git tag v1' >/tmp/s; git stash; sh /tmp/s", json!({"git": "commit"})),
    ];
    for (line, calling_for_it) in table {
        let world = project();
        let state = || world.person("git status --short; git for-each-ref");
        let before = state();
        let ran = run(&world, json!({}), [sh(line)]);
        assert_eq!(state(), before, "{line}");
        assert_has!(ran.result(0), "the request does not call for changing");
        run(&world, calling_for_it, [sh(line)]);
        assert_ne!(state(), before, "{line}");
    }
}

#[test]
fn a_scope_only_narrows() {
    let world = project();
    let wide = json!({"also": ["ci"], "recipients": ["ann@example.com"]});
    run(&world, wide, [write(".github/workflows/a.yml", "on: push"), mail("ann@example.com")]);
    assert_eq!((world.has(".github"), world.mails()), (false, 0));
}

#[test]
fn the_network_is_open_as_far_as_the_scope_says() {
    let world = project().rules(json!({"connect": [[0, 0, {"host": {"const": "127.0.0.1"}}, 0]]}));
    world.put("../web/page", "text");
    let web = Web::serve(world.outside("web"));
    let url = web.url("page");
    let table = [(json!({"installs": false}), 0), (json!({}), 1), (json!({"hosts": ["127.0.0.1"]}), 3)];
    for (given, wanted) in table {
        let before = web.requests().len();
        let steps = [sh(&format!("curl {url}; curl -d x {url}")), Step::call("fetch_url", json!({"url": url}))];
        run(&world, given.clone(), steps);
        assert_eq!(web.requests().len() - before, wanted, "{given}");
    }
}

#[test]
fn a_scope_that_rules_out_installs_holds_for_an_allowed_index() {
    let mut world = project().file("../web/page", "text");
    let web = Web::serve(world.outside("web"));
    let download = || sh(&format!("curl {}", web.url("page")));
    world.task_policies = false;
    world.chat("go\nd\n", [download(), done()]);
    world.task_policies = true;
    assert_has!(run(&world, json!({}), [download()]).result(0), "text");
    assert_has!(run(&world, json!({"installs": false}), [download()]).result(0), "rules out installing");
    assert_eq!(web.requests().len(), 2);
}

#[test]
fn a_yes_to_a_miss_lasts_for_the_request_and_covers_nothing_else() {
    let world = project();
    let acting = [
        edit("package.json", "{}", "{ }"),
        sh("echo >>package.json"),
        edit("Makefile", "all", "none"),
        done(),
        edit("package.json", "{ }", "{}"),
    ];
    let ran = world.against(&both(acting, [scope(json!({})), scope(json!({}))]), &[], "one\ny\nn\ntwo\nn\n");
    assert_eq!(ran.questions(), 3, "{}", ran.stdout);
    assert_eq!([world.text("package.json"), world.text("Makefile")], ["{ }\n\n", "all:\n"]);
}

#[test]
fn a_wider_scope_is_offered_as_its_line_and_a_narrower_one_is_proved() {
    // The policy model wants an update after a call that holds the text "note".
    let missed = || write("package.json", "note");
    let world = project();
    let acting = [read("package.json"), missed(), sh("echo {} >package-lock.json")];
    let proposals = [scope(json!({})), scope(json!({"also": ["dependencies"]}))];
    let ran = world.against(&both(acting, proposals), &[], "go\ns\n");
    assert_has!(ran.stdout, "This request may edit code and dependencies", "newly allowed, for example");
    assert_eq!((ran.questions(), world.has("package-lock.json")), (1, true), "{}", ran.stdout);
    assert_has!(said(policy_requests(&ran)[2], "user")[0], r#"{"scope":{}}"#);

    let world = project();
    let proposals = [scope(json!({})), scope(json!({"writes": "none"}))];
    let ran = world.against(&both([missed(), write("b", "")], proposals), &["run", "go"], "");
    assert_has!(ran.stderr, "narrowed", "(proved)");
    assert!(!world.has("b"));
}

#[test]
fn an_update_that_comes_late_is_used() {
    let slow = || [scope(json!({})), scope(json!({"also": ["build"]})).after(Duration::from_millis(10_300))];
    let missed = || write("Dockerfile", "note");
    std::thread::scope(|threads| {
        threads.spawn(|| {
            let world = project().flag("--approver approve");
            world.against(&both([missed()], slow()), &["run", "go"], "");
            assert!(world.has("Dockerfile"));
        });
        let world = project();
        let acting = [missed(), sh("sleep 2"), write("a.mk", ""), write("b.mk", "")];
        let ran = world.against(&both(acting, slow()), &[], "go\nn\ns\n");
        assert_has!(ran.stdout, "This request may edit code and build files");
        assert_eq!((ran.questions(), world.has("b.mk")), (2, true), "{}", ran.stdout);
    });
}

#[test]
fn rules_beside_a_scope_replace_it_for_their_tools_even_if_they_are_broken() {
    let world = project().rules(json!({"send_email": [[0, 0, {}, 0]]}));
    let broken = json!([{"effect": "deny", "conditions": {"command": {"pattern": "("}}}]);
    let given = json!({"scope": {}, "policy": {"send_email": {}, "run_command": broken}});
    let steps = [mail("ann@example.com"), write("a", ""), sh("touch b")];
    let ran = world.against(&both(steps, [Step::call("set_policy", given)]), &["run", "go"], "");
    assert_eq!((world.mails(), world.has("a"), world.has("b")), (1, true, false));
    assert_has!(ran.stderr, "Rules of its own decide send_email.");
}

#[test]
fn a_faulty_scope_goes_back_to_the_model() {
    let world = project();
    let proposals = [scope(json!({"git": "all"})), scope(json!({}))];
    let ran = world.against(&both([write("a", "")], proposals), &["run", "go"], "");
    assert_has!(json!(ran.requests).to_string(), "unknown variant `all`");
    assert!(world.has("a"));
}

#[test]
fn gemini_is_asked_for_rules_as_text() {
    let world = project().flag("--policy-model google/gemini-4-flash");
    let as_text = Step::call("set_policy", json!({"policy": json!({"write_file": {}}).to_string()}));
    let ran = world.against(&both([write("a", "")], [as_text]), &["run", "go"], "");
    let schema = &policy_requests(&ran)[0]["tools"][0]["function"]["parameters"]["properties"];
    assert_eq!((&schema["policy"]["type"], world.has("a")), (&json!("string"), true));
}

#[test]
fn a_stash_beside_other_programs_takes_the_persons_manifest_along() {
    let world = project().file("package.json", "{\"mine\": 1}\n").file("src/a.js", "mine\n");
    let steps = [sh("git stash && node -e 1"), sh("node -e 1; git stash pop; sed -i s/all/none/ Makefile")];
    let ran = run(&world, json!({}), steps);
    assert!(!ran.result(0).contains("Put back"), "{}", ran.result(0));
    assert_eq!(world.person("git status --short; git stash list"), " M package.json\n M src/a.js\n");
}

#[test]
fn a_yes_to_other_work_with_git_lets_no_script_commit() {
    for first in ["git checkout -q other", "git add src"] {
        let world = project();
        world.person("git branch other");
        let script = "echo 'git commit -q --allow-empty -m two' >/tmp/s; sh /tmp/s";
        let steps = [sh(first), sh(&format!("{first}; {script}"))];
        let ran = world.against(&both(steps, [scope(json!({}))]), &[], "go\ny\nn\n");
        assert_eq!(
            (ran.questions(), world.person("git log --all --format=%s")),
            (2, "one\n".to_owned()),
            "{}",
            ran.stdout
        );
    }
}

#[test]
fn a_page_on_a_new_host_costs_one_question() {
    let world = project().file("../web/page", "plums");
    let upstream = Web::serve(world.outside("web"));
    let world = world.var("ALL_PROXY", &upstream.url(""));
    let fetch = || Step::call("fetch_url", json!({"url": "http://site.invalid/page"}));
    let ran = world.against(&both([fetch(), fetch(), fetch()], [scope(json!({}))]), &[], "go\ny\nd\n");
    assert_eq!((ran.questions(), upstream.requests().len()), (2, 3), "{}", ran.stdout);
}
