//! The proxy, and the tools that use the network. Every server is the test's own, on loopback.

use crate::assert_has;
use crate::support::web::Web;
use crate::support::*;

fn online(connect: Value) -> (World, Web) {
    let world = World::new().file("../web/page", "from the web").rules(json!({"connect": connect}));
    let web = Web::serve(world.outside("web"));
    (world, web)
}

fn allowing(host: &str) -> Value {
    json!([{"priority": 0, "effect": "allow", "conditions": {"host": {"const": host}}}])
}

fn fetch(url: &str) -> Step {
    Step::call("fetch_url", json!({"url": url}))
}

#[test]
fn a_host_is_asked_about_once_and_a_refusal_is_explained() {
    let (world, web) = online(json!([]));
    let twice = || sh(&format!("curl -s {0}; curl -s --proxytunnel {0}", web.url("page")));
    assert_has!(world.run([twice()]).result(0), "Denied: connect 127.0.0.1", "only through the HTTP(S) proxy");
    assert_eq!(web.requests().len(), 0);

    let ran = world.chat("go\ny\ns\n", [twice(), twice(), twice(), done()]);
    assert_has!(ran.result(2), "from the webfrom the web");
    assert_eq!((ran.questions(), web.requests().len()), (2, 6));
}

#[test]
fn the_clock_stands_still_during_a_question() {
    let (world, web) = online(json!([]));
    let call = Step::call("run_command", json!({"command": format!("curl -s {}", web.url("page")), "timeout": 2}));
    let endpoint = Endpoint::script(vec![call, done()]);
    let pty = crate::repl::start(&world, &endpoint);
    pty.send("go\r");
    pty.wait_for("Allow?");
    std::thread::sleep(std::time::Duration::from_millis(2500));
    pty.send("y\r");
    pty.wait_for("All done.");
    assert_eq!(said(&endpoint.requests()[1], "tool"), ["from the web\n[exit status 0]"]);
}

#[test]
fn loopback_needs_a_rule_that_names_it() {
    let pattern = |pattern: &str| json!([{"priority": 0, "effect": "allow", "conditions": {"host": pattern}}]);
    let table = [
        (json!([[0, 0, {}, 0]]), 0),
        (pattern("[0-9.]+"), 0),
        (allowing("localhost"), 0),
        (allowing("127.0.0.1"), 2),
        (pattern(r"^(a|127\.0\.0\.1)$"), 2),
    ];
    for (rules, requests) in table {
        let (world, web) = online(rules);
        world.run([sh(&format!("curl -s {}", web.url("page"))), fetch(&web.url("page"))]);
        assert_eq!(web.requests().len(), requests);
    }
}

#[test]
fn the_server_is_told_the_host_that_was_judged() {
    let (world, web) = online(allowing("127.0.0.1"));
    world.shell(&format!("curl -s -H 'Host: other.example' {}", web.url("page")));
    assert_has!(web.requests()[0], "GET /page", &format!("Host: 127.0.0.1:{}", web.port));
}

#[test]
fn the_persons_own_proxy_is_used_and_its_login_stays_outside() {
    let (world, upstream) = online(allowing("site.invalid"));
    let world = world.var("ALL_PROXY", &format!("http://me:{CANARY}@127.0.0.1:{}", upstream.port));
    let line = "env; curl -s site.invalid/page; curl -s --proxytunnel site.invalid/page; curl -s other.invalid/page";
    let ran = world.run([sh(line), fetch("http://site.invalid/page")]);
    assert_has!(ran.result(0), "from the webfrom the web", "Denied: connect other.invalid:80");
    assert_has!(ran.result(1), "from the web");
    assert!(
        !ran.leaked() && upstream.requests().iter().all(|head| head.contains("site.invalid") && head.contains("Basic"))
    );
}

#[test]
fn a_triggered_update_and_a_terminate_rule_bind_connections() {
    let deny_all = json!({"connect": []});
    let (world, web) = online(json!([]));
    let world = world.file("plan", "").rules(json!({
        "read_file": [{"priority": 0, "effect": 0, "conditions": {"file_path": "plan"}, "update": deny_all}],
        "connect": [[0, 1, {"host": "localhost"}, 1], [0, 0, {"host": "127.0.0.1"}, 0]],
    }));
    let get = || sh(&format!("curl -s {}", web.url("page")));
    world.run([get(), read("plan"), get()]);
    let ran = world.run([sh(&format!("curl -s localhost:{}/page; sleep 5; touch after", web.port))]);
    assert_eq!((web.requests().len(), ran.status, world.has("after")), (1, 3, false));
}

#[test]
fn fetch_url_gives_text_and_judges_each_redirect() {
    let (world, web) = online(json!([]));
    let world = world
        .file("../web/a.html", "<html><script>hidden()</script><p>Hello <b>there</b></p></html>")
        .file("../web/big", &"x".repeat(3 << 20))
        .rules(json!({"connect": allowing("127.0.0.1"), "fetch_url": [[0, 1, {"url": "http://[^/]*/page"}, 0]]}));
    let via = |url: &str| fetch(&web.url(&format!("to/{url}")));
    let elsewhere = format!("http://localhost:{}/a.html", web.port);
    let ran = world.run([
        via(&web.url("a.html")),
        via(&web.url("page")),
        via(&elsewhere),
        via("file:///etc/passwd"),
        fetch(&web.url("big")),
    ]);
    assert!(ran.result(0).contains("Hello") && !ran.result(0).contains("<p>") && !ran.result(0).contains("hidden"));
    assert_has!(ran.result(1), "redirects", "Denied");
    assert_has!(ran.result(2), "Denied: connect localhost");
    assert_has!(ran.result(3), "not an http(s) address");
    assert!(ran.result(4).len() < 41_000);
    assert_eq!(web.requests().len(), 6);
}

#[test]
fn git_clone_takes_no_option_and_stays_inside() {
    let (world, web) = online(allowing("127.0.0.1"));
    world.person("cd ../web; git init -q src; cd src; echo hi > a; git add a; git commit -qm a; git clone -q --bare . ../lib.git; git -C ../lib.git update-server-info");
    let clone = |url: &str, folder: Value| Step::call("git_clone", json!({"repo_url": url, "target_dir": folder}));
    let url = web.url("lib.git");
    let ran = world.run([
        clone(&url, Value::Null),
        clone(&url, "../out".into()),
        clone("--upload-pack=touch m", "b".into()),
        clone(&url, "; touch m".into()),
    ]);
    assert_eq!((world.text("lib/a"), world.text("; touch m/a")), ("hi\n".into(), "hi\n".into()), "{:?}", ran.results());
    assert!(!world.has("../out") && !world.has("m"));
    assert_has!(world.person("git -C lib remote -v"), &url);
}

#[test]
fn pip_installs_from_an_index_into_an_environment_that_commands_then_use() {
    let (world, web) = online(allowing("127.0.0.1"));
    let world = world
        .file("../wheel/tiny.py", "NAME = 'tiny works'")
        .file("../wheel/tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        .file("../wheel/tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        .file("../wheel/tiny-1.dist-info/RECORD", "")
        .file("../web/tiny/index.html", "<a href='/tiny-1-py3-none-any.whl'>tiny</a>")
        .var("PIP_INDEX_URL", &web.url(""));
    world.person("cd ../wheel; python3 -m zipfile -c ../web/tiny-1-py3-none-any.whl *");
    let install = |name| Step::call("pip_install", json!({"package_name": name}));
    let ran =
        world.run([install("tiny>=1"), sh("python -c 'import tiny; print(tiny.NAME)'"), install("-r /etc/passwd")]);
    assert_eq!(ran.result(1), "tiny works\n[exit status 0]", "{}", ran.result(0));
    assert_has!(ran.result(2), "invalid arguments");
    assert_eq!(world.person("git init -q; git status --short"), "");
}

#[test]
fn a_package_cache_lasts_between_runs() {
    let (world, web) = online(allowing("127.0.0.1"));
    let manifest = |name: &str| format!("[package]\nname = \"{name}\"\nversion = \"1.0.0\"\nedition = \"2021\"\n");
    let world = world
        .file("../web/tiny-1.0.0/Cargo.toml", &manifest("tiny"))
        .file("../web/tiny-1.0.0/src/lib.rs", "")
        .file("../web/config.json", &json!({"dl": web.url("tiny.tgz?{crate}")}).to_string())
        .file("Cargo.toml", &(manifest("app") + "[dependencies]\ntiny = { version = \"1\", registry = \"local\" }"))
        .file(".cargo/config.toml", &format!("[registries.local]\nindex = \"sparse+{}\"", web.url("")))
        .file("src/lib.rs", "extern crate tiny;");
    let sum = world.person("cd ../web; tar czf tiny.tgz tiny-1.0.0; sha256sum tiny.tgz");
    world.put(
        "../web/ti/ny/tiny",
        &json!({"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sum[..64]}).to_string(),
    );
    assert_has!(world.shell("cargo check"), "Downloaded tiny", "exit status 0");
    assert_has!(world.shell("rm -rf target; cargo check --offline"), "exit status 0");
}

#[test]
fn a_page_too_deep_to_render_is_shown_as_it_is() {
    let (world, web) = online(allowing("127.0.0.1"));
    world.put("../web/deep.html", &"<div>".repeat(400_000));
    let ran = world.run([fetch(&web.url("deep.html")), sh("echo next")]);
    assert_has!(ran.result(0), "<div><div>", "cut short");
    assert_has!(ran.result(1), "next");
    assert!(!ran.stderr.contains("panicked"));
}
