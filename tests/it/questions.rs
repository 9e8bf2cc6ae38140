//! What questions say and offer, and the one that `progent init` asks.

use crate::assert_has;
use crate::support::web::Web;
use crate::support::*;

#[test]
fn a_question_about_a_host_outlasts_its_command_and_a_yes_is_for_the_next_try() {
    let world = World::new().file("../web/page", "plums");
    let web = Web::serve(world.outside("web"));
    let get = |options: &str| sh(&format!("curl -s {options} {}; touch ended", web.url("page")));
    let endpoint = Endpoint::script(vec![get("--max-time 2"), sh("true"), get(""), get(""), done()]);
    let mut child = world.agent(&endpoint, &[]);
    let mut child = child.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::piped()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    std::io::Write::write_all(&mut input, b"go\n").unwrap();
    eventually("the command gives up", || world.has("ended") && !is_running(&web.url("page")));
    std::thread::sleep(std::time::Duration::from_millis(300));
    std::io::Write::write_all(&mut input, b"y\nn\n").unwrap();
    drop(input);
    let stdout = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    let ran = Ran { status: 0, stdout, stderr: String::new(), requests: endpoint.requests() };
    assert_has!(ran.stdout, "The command: curl -s --max-time 2");
    assert_has!(ran.result(0), "had given up by then. Run it again");
    assert_has!(ran.result(2), "plums");
    assert_has!(ran.result(3), "the user said no");
    assert_eq!((ran.questions(), web.requests().len()), (2, 1));
}

#[test]
fn no_lasting_answer_is_offered_for_what_one_command_happened_to_do() {
    let world = World::new().file("a", "one").file("b", "two");
    let ran = world.chat("go\nn\nn\n", [sh("rm a b"), mail("ann@example.com"), done()]);
    let prompts = Vec::from_iter(ran.stdout.lines().filter(|line| line.starts_with("Allow?")));
    assert_eq!(prompts, ["Allow? [y/n] n", "Allow? [y/n/s/a] n"]);
}

/// A machine whose only package manager is npm, with a registry that keeps its files on a second host.
fn with_registry() -> (World, [Web; 2]) {
    let world = World::new().file("../files/package/package.json", r#"{"name": "ms", "version": "1.0.0"}"#);
    world.person("cd ../files; tar czf ms.tgz package; mkdir ../bin ../registry");
    world.person("for it in bash bwrap node npm mkdir env; do ln -s $(command -v $it) ../bin; done");
    let [registry, files] = ["registry", "files"].map(|name| Web::serve(world.outside(name)));
    let version = json!({"name": "ms", "version": "1.0.0", "dist": {"tarball": files.url("ms.tgz")}});
    let package = json!({"name": "ms", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}});
    world.put("../registry/ms", &package.to_string());
    world.put("../home/.npmrc", &format!("registry={}", registry.url("")));
    (world, [registry, files])
}

#[test]
fn init_offers_the_hosts_that_an_install_really_uses() {
    let (world, webs) = with_registry();
    let init = |answer: &str| finish(world.progent(&["init"]).env("PATH", world.outside("bin")), answer);
    let install = || world.shell("echo {} >package.json; npm install --fetch-retries 0 ms");
    assert_eq!((init("").questions(), webs[0].requests().len()), (0, 0));

    let ran = init("n\n");
    webs.iter().for_each(|web| assert_has!(ran.stdout, &format!("127.0.0.1:{}", web.port)));
    assert_has!(install(), "nobody can be asked");
    assert_eq!(init("y\n").questions(), 1);
    assert_has!(install(), "added 1 package");
    assert_has!(world.shell(&format!("curl -s -d x {}", webs[0].url("ms"))), "nobody can be asked");
    assert_eq!(init("y\n").questions(), 0);
}
