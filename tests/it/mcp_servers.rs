//! Adding and removing the agent's MCP servers, logging in to them, and when they start.

use crate::assert_has;
use crate::support::mcp::tool;
use crate::support::*;

pub fn with_tools(world: World) -> World {
    let mut look = tool("look", &[]);
    look["annotations"] = json!({"readOnlyHint": true});
    world.serving(json!([look, tool("act", &[]), tool("wipe", &[])])).config("mcp: {wait: 60}")
}

pub fn call(name: &str, action: &str) -> Step {
    Step::call(name, json!({"do": action}))
}

fn add(world: &World, args: &[&str], input: &str) -> Ran {
    finish(world.progent(&["mcp", "add", "s"]).args(args).arg("--").args(world.scripted()), input)
}

fn starts(world: &World) -> usize {
    if !world.has("../server/got.jsonl") {
        return 0;
    }
    world.got().iter().filter(|message| message["method"] == "initialize").count()
}

#[test]
fn adding_a_server_allows_what_only_reads_and_asks_about_the_rest() {
    let world = with_tools(World::new());
    assert_has!(add(&world, &[], "y\n").stdout, "allow  mcp__s__look", "ask    mcp__s__act");
    assert_has!(world.cli(&["mcp", "list"]).stdout, "server.py", "1 tool allowed, 2 asked about");
    let ran = world.chat("go\nn\n", [call("mcp__s__look", ""), call("mcp__s__act", ""), done()]);
    assert_eq!((ran.questions(), world.got_calls()), (1, vec![json!(["look", {"do": ""}])]));
    assert_has!(add(&world, &[], "").stderr, "already");

    assert_eq!(world.cli(&["mcp", "remove", "s"]).status, 0);
    assert!(!offered(&world.run([]).requests[0]).contains(&"mcp__s__look"));
    assert_eq!(world.cli(&["mcp", "remove", "s"]).status, 2);
}

#[test]
fn without_a_yes_the_tools_stay_denied_and_the_person_is_told_the_way() {
    let world = with_tools(World::new());
    add(&world, &[], "n\n");
    let ran = world.run([call("mcp__s__look", "")]);
    assert_has!(ran.stderr, "progent mcp allow s");
    assert_eq!(world.got_calls().len(), 0);
    world.cli(&["mcp", "allow", "s", "--yes"]);
    world.run([call("mcp__s__look", "")]);
    assert_eq!(world.got_calls().len(), 1);
}

#[test]
fn the_policy_file_keeps_its_say_and_one_named_by_a_flag_gains_nothing() {
    let world = with_tools(World::new());
    add(&world, &["--yes"], "");
    let world = world.policy(json!({"$extends": "default", "mcp__s__look": {"do": {"const": "fine"}}}));
    world.run([call("mcp__s__look", "other"), call("mcp__s__look", "fine")]);
    assert_eq!(world.got_calls(), [json!(["look", {"do": "fine"}])]);
    let world = world.file("../strict.json", r#"{"read_file": {}}"#).flag("-p ../strict.json");
    assert!(!offered(&world.run([]).requests[0]).contains(&"mcp__s__act"));
}

#[test]
fn variables_are_expanded_at_each_start_and_never_to_one_of_our_keys() {
    let world = with_tools(World::new()).var("WORD", "first");
    add(&world, &["--yes", "-e", "GIVEN=${WORD}/${UNSET:-default}/$${WORD}"], "");
    let world = world.var("WORD", "second");
    assert_has!(world.run([call("mcp__s__look", "env")]).result(0), "second/default/${WORD}");

    let world = world.var("OPENAI_API_KEY", CANARY).var("WORD", CANARY);
    let before = starts(&world);
    let ran = world.run([]);
    assert_has!(ran.stderr, "MCP server s is left out", "WORD holds Progent's own key");
    assert_eq!((ran.status, starts(&world)), (0, before));
}

#[test]
fn a_server_that_dies_is_started_again_and_the_call_is_not_repeated() {
    let world = with_tools(World::new());
    add(&world, &["--yes"], "");
    let ran = world.run([call("mcp__s__look", "die"), call("mcp__s__look", "again")]);
    assert_has!(ran.result(0), "has gone");
    assert_has!(ran.result(1), "again");
    assert_eq!((world.got_calls().len(), starts(&world)), (2, 3));
}

#[test]
fn a_server_in_the_workspace_asks_before_it_starts_once_an_agent_has_written_there() {
    let ways =
        ["args: [PEER, FOLDER], cwd: ROOT", "args: [PEER, FOLDER, --root=ROOT/src]", "args: [PEER, FOLDER, LINK]"];
    for way in ways {
        let world = with_tools(World::new()).policy(json!({"$extends": "default", "mcp__s__look": {}}));
        world.person("ln -s project ../link");
        let [python, peer, folder] = world.scripted().try_into().unwrap();
        let way =
            way.replace("PEER", &peer).replace("FOLDER", &folder).replace("ROOT", &world.path("").to_string_lossy());
        let way = way.replace("LINK", &world.outside("link").to_string_lossy());
        let world = world.config(&format!("mcp: {{wait: 60, servers: {{s: {{command: {python}, {way}}}}}}}"));
        assert_eq!((world.run([sh("ls")]).status, world.run([sh("mkdir node_modules")]).status), (0, 0));
        assert_eq!((world.run([]).status, starts(&world)), (4, 2), "{way}");
        assert_eq!((world.chat("go\ny\n", [done()]).questions(), starts(&world)), (1, 3));

        // The yes holds until the next write, which also counts for a start after a death.
        let ran = world.run([write("a", "a"), call("mcp__s__look", "die"), call("mcp__s__look", "")]);
        assert_has!(ran.result(2), "without your yes");
        assert_eq!(starts(&world), 4);
    }
}

#[test]
fn a_server_elsewhere_starts_unasked() {
    let world = with_tools(World::new());
    add(&world, &["--yes"], "");
    world.run([write("a", "a")]);
    assert_eq!((world.run([call("mcp__s__look", "")]).status, world.got_calls().len()), (0, 1));
}

#[test]
fn a_login_with_oauth_is_renewed_and_kept_from_commands() {
    let world = World::new().var("BROWSER", "curl -sL").config("mcp: {wait: 60}");
    let (_server, url) = world.peer_server("oauth_server", "");
    let added = world.cli(&["mcp", "add", "notes", &url, "--yes"]);
    assert_has!(added.stdout, "You are logged in", "allow  mcp__notes__greet");
    let stored =
        || files_in(&world.state().join("mcp-logins")).into_iter().find(|it| it.extension().unwrap() == "json");
    let file = stored().unwrap();
    assert_has!(std::fs::read_to_string(&file).unwrap(), "test_access_token");

    let greet = || Step::call("mcp__notes__greet", json!({}));
    let ran = world.run([greet(), greet(), sh(&format!("env; cat {}", file.display())), read(&file.to_string_lossy())]);
    assert_eq!(ran.results()[..2], ["hello from the server"; 2]);
    assert!(!json!(ran.requests).to_string().contains("test_access_token"));

    std::fs::remove_file(file).unwrap();
    assert_has!(world.run([]).stderr, "progent mcp login notes");
    assert_eq!((world.cli(&["mcp", "login", "notes"]).status, world.run([greet()]).result(0).len()), (0, 21));
    world.cli(&["mcp", "remove", "notes"]);
    assert_eq!(stored(), None);
}
