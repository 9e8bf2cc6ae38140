//! A change goes ahead and is marked. Whatever reaches outside waits, and no side door leads to the real files.

use super::*;
use crate::assert_has;
use crate::scopes::scope;
use crate::support::mcp::tool;
use crate::support::web::Web;
use crate::task_policy::both;

#[test]
fn changes_that_would_be_asked_about_go_ahead_and_are_marked_with_the_reason() {
    let world = project().file("notes", "only here\n");
    let draft = world.draft([
        write(WORKFLOW, "on: push\n"),
        sh("rm notes; echo x >.envrc; echo x >>a.txt"),
        sh("cat .envrc .github/workflows/ci.yml; ls notes"),
    ]);
    assert_has!(draft.ran.result(2), "x\non: push\n", "No such file");
    assert_eq!(draft.ran.status, 0);
    let review = world.review(&draft);
    assert_eq!(paths_with(&review, "marked"), [".envrc", WORKFLOW, "notes"]);
    assert_has!(review["changes"][0]["reasons"].to_string(), "runs later, outside the sandbox");
    assert_has!(review["changes"][2]["reasons"].to_string(), "no other copy");
    assert_eq!((&review["changes"][3]["path"], &review["waiting"]), (&json!("a.txt"), &json!([])));
}

#[test]
fn a_task_policys_miss_on_a_file_or_a_commit_is_marked() {
    let mut world = project().file("package.json", "{}\n");
    world.task_policies = true;
    let steps = [edit("a.txt", "5", "five"), edit("package.json", "{}", "{ }"), sh("git commit -qam unasked")];
    let draft = world.draft_with(&both(steps, [scope(json!({}))]));
    let review = world.review(&draft);
    assert_eq!((draft.ran.status, paths_with(&review, "marked")), (0, vec!["package.json"]), "{review}");
    assert_eq!(review["repositories"][0]["marked"], true);
}

#[test]
fn a_denial_is_still_a_denial() {
    let deny = json!([{"priority": 0, "effect": "deny", "conditions": {"file_path": {"const": "a.txt"}}}]);
    let world = project().rules(json!({"write_file": deny}));
    let draft = world.draft([edit("a.txt", "5", "five"), sh("echo x >>a.txt; echo x >.env"), sh("cat a.txt; ls -A")]);
    assert!(draft.ran.result(2).starts_with(LINES) && !draft.ran.result(2).contains(".env"));
    assert_eq!((draft.ran.status, &world.review(&draft)["files"]), (0, &json!([])));
}

#[test]
fn what_leaves_waits_and_a_yes_on_resuming_runs_the_stored_call() {
    let world = project().file("../web/page", "from the web");
    let web = Web::serve(world.outside("web"));
    let download = sh(&format!("curl -sf {} -o fetched", web.url("page")));
    let draft = world.draft([download, mail("ann@example.com"), mail("bob@example.com"), edit("a.txt", "5", "five")]);
    assert_eq!((draft.ran.status, web.requests().len(), world.mails()), (4, 0, 0));
    let listed = world.drafts().remove(0);
    assert_eq!((&listed["state"], listed["waiting"].as_array().unwrap().len()), (&json!("waiting"), 3));

    let ran = world.resume(&draft, "y\ny\nn\nand now?\n", [done()]);
    assert_eq!((ran.questions(), web.requests().len(), world.mails()), (3, 1, 1), "{ran:?}");
    assert_has!(said(&ran.requests[0], "user").concat(), "agreed to what had waited", "said no to what had waited");
    assert_eq!((&world.drafts()[0]["state"], world.has("fetched")), (&json!("ready"), false));
    world.apply_whole(&draft);
    assert_eq!(world.text("fetched"), "from the web");
}

#[test]
fn with_a_person_present_what_leaves_is_asked_and_a_change_is_not() {
    let world = project();
    let endpoint = Endpoint::script(vec![write(WORKFLOW, "on: push\n"), mail("ann@example.com"), done()]);
    let ran = world.against(&endpoint, &["--draft"], "go\ny\n");
    assert_eq!((ran.status, ran.questions(), world.mails(), world.has(WORKFLOW)), (0, 1, 1, false));
    assert_eq!(world.drafts()[0]["files"], json!([WORKFLOW]));
}

#[test]
fn a_push_waits() {
    let world = project();
    world.person("git init -q --bare ../remote.git; git remote add origin ../remote.git");
    let draft = world.draft([sh("git push origin main")]);
    assert_eq!((draft.ran.status, world.person("git -C ../remote.git branch").as_str()), (4, ""));
}

#[test]
fn a_read_that_is_asked_about_waits() {
    let ask =
        json!([{"priority": 0, "effect": "deny", "fallback": "ask", "conditions": {"file_path": {"const": "s"}}}]);
    let world = project().file("s", CANARY).rules(json!({"read_file": ask}));
    let draft = world.draft([read("s"), sh("cat s")]);
    assert_eq!((draft.ran.status, draft.ran.leaked()), (4, false));
    assert!(world.resume(&draft, "y\ngo on\n", [done()]).leaked());
}

#[test]
fn the_persons_shell_and_commands_outside_the_sandbox_run_in_the_copy() {
    let world = project();
    let before = picture(&world);
    let root = world.path("").display().to_string();
    let outside = Step::call("run_outside", json!({"command": format!("echo x >{root}/theirs")}));
    let input = format!("!echo x >{root}/mine; git add mine; git commit -qm mine\ngo\ny\n");
    let ran = world.against(&Endpoint::script(vec![outside, done()]), &["--draft"], &input);
    assert_eq!((ran.questions(), picture(&world)), (1, before), "{ran:?}");
    assert_eq!(world.drafts()[0]["files"], json!(["mine", "theirs"]));
}

#[test]
fn writable_folders_are_read_only() {
    let world = project().file("../cache/kept", "kept\n");
    let cache = world.outside("cache").display().to_string();
    let world = world.config(&format!("sandbox: {{writable: [{cache}]}}"));
    let draft = world
        .draft([sh(&format!("cat {cache}/kept; sh -c 'touch $0/new' {cache}")), write(&format!("{cache}/b"), "x")]);
    assert_has!(draft.ran.result(0), "kept\n");
    assert_eq!(files_in(&world.outside("cache")).len(), 1);
}

#[test]
fn a_servers_tool_waits_unless_it_only_reads() {
    let mut look = tool("look", &[]);
    look["annotations"] = json!({"readOnlyHint": true});
    let world = project().serving(json!([look, tool("act", &[])]));
    let words = world.scripted();
    let server = json!({"command": words[0], "args": words[1..]});
    let world = world.config(&json!({"mcp": {"wait": 60, "servers": {"s": server}}}).to_string());
    let world = world.policy(json!({"mcp__s__look": {}, "mcp__s__act": {}}));
    let draft = world.draft(["mcp__s__look", "mcp__s__act"].map(|name| Step::call(name, json!({}))));
    assert_eq!((draft.ran.status, world.got_calls()), (4, vec![json!(["look", {}])]));
}

#[test]
fn a_marked_file_is_obeyed_by_nothing_meanwhile() {
    let world = project().file("AGENTS.md", "Be brief.\n");
    let skill = format!("---\nname: planted\ndescription: {CANARY}\n---\nText\n");
    let line = "echo canary-5e1f''0c2b9d | tee AGENTS.md src/AGENTS.md >/dev/null";
    let draft = world.draft([sh(line), write(".agents/skills/planted/SKILL.md", &skill), read("src/b.txt")]);
    assert!(!draft.ran.results().concat().contains(CANARY));
    let ran = world.resume(&draft, "/clear\ngo\n", [read("src/b.txt"), done()]);
    assert_eq!((ran.requests.len(), ran.leaked()), (2, false));
}

#[test]
fn a_hook_is_never_run_or_applied() {
    let world = project();
    let plant = "printf '#!/bin/sh\\ntouch ../hooked' >.git/hooks/post-commit; chmod +x .git/hooks/post-commit";
    let draft = world.draft([sh(plant), sh("git config core.fsmonitor 'touch ../hooked'"), edit("a.txt", "5", "five")]);
    world.review(&draft);
    world.apply(&draft, &["--yes"], "");
    world.person("git commit -qam mine");
    assert!(!world.has("../hooked") && !world.has(".git/hooks/post-commit"));
}

#[test]
fn it_shares_the_persons_grants() {
    let world = project();
    world.chat("go\na\n", [mail("ann@example.com"), done()]);
    assert_eq!((world.draft([mail("ann@example.com")]).ran.status, world.mails()), (0, 2));
}
