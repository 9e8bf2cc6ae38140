//! Rules on methods and paths, and the answer `d`. Every server is the test's own, on loopback.

use crate::assert_has;
use crate::support::site::{HOST, ISSUER, Site};
use crate::support::*;

/// Allows downloads of what is not under `/private/`, and refuses the rest.
fn downloads_only(host: &str) -> Value {
    let conditions = json!({"host": {"const": host}, "method": {"enum": ["GET", "HEAD"]}});
    json!({"connect": [[-2, 1, {"path": "^/private/"}, 0], [-1, 0, conditions, 0], [0, 1, {}, 0]]})
}

fn curl(options: &str) -> Step {
    sh(&format!("curl -sS --path-as-is {}", options.replace("URL", &format!("https://{HOST}"))))
}

#[test]
fn each_request_is_judged_however_it_is_dressed() {
    let (world, site) = Site::in_world();
    let refused = [
        "-d secret URL/page",
        "-X GET -d secret URL/page",
        "-X GET -H 'Transfer-Encoding: chunked' -d secret URL/page",
        "-H 'X-HTTP-Method-Override: DELETE' URL/page",
        "-H 'Connection: Upgrade' -H 'Upgrade: websocket' URL/page",
        "-H 'Host: other.invalid' URL/page",
        "--request-target https://other.invalid/page URL",
        "URL/a/../private/x",
        "URL/a/%2e%2e/%70rivate/x",
        "URL/private%2Fx",
    ];
    let allowed = [
        curl("URL/a/../page?q --next -sS -T /etc/passwd URL/page"),
        Step::call("fetch_url", json!({"url": format!("https://{HOST}/private/x")})),
    ];
    let ran = world.rules(downloads_only(HOST)).run(refused.map(curl).into_iter().chain(allowed));
    (0..refused.len()).for_each(|index| assert_has!(ran.result(index), "[Denied: connect site.invalid:443"));
    assert_has!(ran.result(refused.len()), "from the web\nDenied: connect site.invalid:443 PUT /page");
    assert_has!(ran.result(refused.len() + 1), "Denied: connect site.invalid:443 GET /private/x");
    assert_eq!(site.requests(), ["GET /page?q"]);
}

#[test]
fn plain_http_direct_connections_and_other_protocols_are_judged_too() {
    let (world, site) = Site::in_world();
    let at = format!("127.0.0.1:{}", site.port());
    let ways = [format!("http://{at}"), format!("-p http://{at}"), format!("--noproxy '*' https://{at}")];
    let both = |way: &String| curl(&format!("{way}/page; curl -sS -d secret {way}/page"));
    let greet = "s = socket.create_connection(('127.0.0.1', sys.argv[1])); s.send(b'hello\\n\\n'); print(s.recv(99))";
    let raw = || sh(&format!("python3 -c \"import socket, sys; {greet}\" {}", site.port()));
    let world = world.rules(downloads_only("127.0.0.1"));
    let ran = world.run(ways.iter().map(both).chain([raw()]));
    (0..3).for_each(|index| assert_has!(ran.result(index), "from the web", "POST /page"));
    assert_has!(ran.result(3), &format!("Denied: connect {at} TCP"));
    assert_eq!(site.requests(), ["GET /page"; 3]);

    let world =
        world.rules(json!({"connect": [[0, 0, {"host": {"const": "127.0.0.1"}, "method": {"const": "TCP"}}, 0]]}));
    assert_has!(world.run([raw(), both(&ways[1])]).result(0), "200 OK");
    assert_eq!(site.requests()[3..], ["hello"]);
}

#[test]
fn a_rule_on_the_host_alone_is_tunnelled_and_an_intercepted_server_is_verified() {
    let (world, site) = Site::in_world();
    let world = world.rules(json!({"connect": [[0, 0, {"host": {"const": HOST}}, 0]]}));
    assert_has!(world.run([curl("-v -d a URL/page")]).result(0), ISSUER);
    assert_eq!(site.uploads(), ["POST /page"]);

    let mut world = world.rules(downloads_only(HOST));
    let other_name =
        format!("-k --connect-to other.invalid:443:{HOST}:443 -H 'Host: {HOST}' https://other.invalid/page");
    let ran = world.run([
        curl("-v URL/page"),
        curl(&other_name),
        sh("grep -rl --exclude=progent --exclude-dir=sockets PRIVATE /sandbox"),
    ]);
    assert_has!(ran.result(0), "Progent sandbox CA", "from the web");
    assert_has!(ran.result(1), "the TLS server name is `other.invalid`");
    assert_eq!(ran.result(2), "[exit status 1]");
    world.env.retain(|(name, _)| name != "SSL_CERT_FILE");
    assert_has!(world.run([curl("-k URL/page")]).result(0), "invalid peer certificate", "SSL_CERT_FILE");
    assert_eq!(site.requests().len(), 2);
}

#[test]
fn after_one_d_downloads_never_ask_and_uploads_do_until_it_is_revoked() {
    let (world, site) = Site::in_world();
    world
        .person("cd ../web; git init -q src; git -C src commit -q --allow-empty -m a; git clone -q --bare src lib.git");
    // The `d` is given to a connection that was opened for an upload, which then asks in its turn.
    let ran = world.chat("go\nd\nn\n", [curl("-d secret URL/page"), curl("URL/page"), done()]);
    assert_has!(ran.stdout, "downloads from this host, in every workspace", "POST /page");
    assert_has!(ran.result(1), "from the web");
    assert_eq!((ran.questions(), site.uploads().len()), (2, 0));

    world.put("../other/a", "");
    let world = world.flag("--workspace ../other");
    let git = format!("git clone -q https://{HOST}/lib.git && cd lib && git commit -q --allow-empty -m b && git log");
    let ran = world.run([sh(&git), sh("/usr/bin/env -C lib bash -c \"$(echo git) push\"")]);
    assert_has!(ran.result(0), "exit status 0");
    assert!(site.requests().contains(&"POST /lib.git/git-upload-pack".to_owned()) && site.uploads().is_empty());

    let ran = world.chat("go\ny\n", [curl("-T a URL/1 -T a URL/2"), done()]);
    assert_eq!((ran.questions(), site.uploads().len()), (1, 2));
    let listed = world.chat("/grants\n/grants revoke 1\n", []).stdout;
    assert_has!(listed, "connect for downloads where host is \"site.invalid\"", "(every workspace)");
    assert_has!(world.run([curl("URL/page")]).result(0), "nobody can be asked");
}

#[test]
fn d_on_a_terminal_holds_in_another_workspace_and_for_no_upload() {
    let (world, site) = Site::in_world();
    let endpoint = Endpoint::script(vec![curl("URL/page"), done()]);
    let pty = crate::repl::start(&world, &endpoint);
    pty.send("go\r");
    pty.wait_for("Allow? [y/n/s/a/d]");
    pty.send("d\r");
    pty.wait_for("All done.");
    let ran = world.file("../other/a", "").flag("--workspace ../other").run([curl("URL/page"), curl("-T a URL/a")]);
    assert_has!(ran.result(1), "PUT /a", "needs approval");
    assert_eq!(site.requests(), ["GET /page"; 2]);
}

#[test]
fn d_also_answers_a_later_task_policy_that_does_not_know_the_host() {
    use crate::task_policy::{both, set_policy};
    let (mut world, site) = Site::in_world();
    world.task_policies = true;
    let models = || both([curl("URL/page"), curl("-d a URL/page")], [set_policy(json!({"run_command": {}}))]);
    assert_eq!(world.against(&models(), &[], "go\nd\nn\n").questions(), 2);
    assert_eq!(world.against(&models(), &[], "go\nn\n").questions(), 1);
    assert_eq!(site.requests(), ["GET /page"; 2]);
}

#[test]
fn d_for_a_typed_host_also_holds_where_it_was_not_typed() {
    let (world, site) = Site::in_world();
    let local = format!("https://127.0.0.1:{}/page", site.port());
    // The host is typed and the port is not, so only the doubt about a private address asks.
    assert_eq!(world.chat("Try 127.0.0.1\nd\n", [curl(&local), done()]).questions(), 1);
    world.run([curl(&local)]);
    assert_eq!(site.requests(), ["GET /page"; 2]);
}

#[test]
fn a_typed_host_needs_no_question_for_downloads_and_on_loopback_only_at_the_typed_port() {
    let (world, site) = Site::in_world();
    let other = crate::support::web::Web::serve(world.outside("web"));
    let local = format!("https://127.0.0.1:{}/page", site.port());
    let fetch = Step::call("fetch_url", json!({"url": format!("https://{HOST}/page")}));
    let refused = ["-d secret URL/page", &format!("-d secret {local}"), &other.url("page")].map(curl);
    let steps = refused.into_iter().chain([curl("URL/page"), fetch, curl(&local), done()]).collect();
    let ran = world.against(&Endpoint::script(steps), &["run", &format!("Read https://{HOST}/page and {local}")], "");
    (0..2).for_each(|index| assert_has!(ran.result(index), "POST /page", "needs approval"));
    assert_has!(ran.result(2), "private network");
    assert_eq!((site.requests(), other.requests().len()), (vec!["GET /page".to_owned(); 3], 0));
}

#[test]
fn a_rule_that_names_a_private_host_for_downloads_opens_no_tunnel_to_it() {
    let (world, site) = Site::in_world();
    let get = json!({"host": {"const": "127.0.0.1"}, "method": {"const": "GET"}});
    let local = format!("https://127.0.0.1:{}/page", site.port());
    let world = world.rules(json!({"connect": [[-1, 0, get, 0], [0, 0, {}, 0]]}));
    assert_has!(world.run([curl(&local), curl(&format!("-d secret {local}"))]).result(1), "private network");
    assert_eq!(site.requests(), ["GET /page"]);
}

#[test]
fn a_rule_that_denies_some_requests_holds_however_they_are_sent() {
    let (world, site) = Site::in_world();
    let (delete, hosts) = (json!({"method": {"const": "DELETE"}}), json!({"host": {"enum": [HOST, "127.0.0.1"]}}));
    let rules = json!([[-2, 1, delete, 0], [-1, 1, {"path": "^/$"}, 0], [0, 0, hosts, 0]]);
    let script = r#"
import socket, ssl, sys
def send(protocol, data):
    context = ssl.create_default_context()
    context.set_alpn_protocols([protocol])
    with context.wrap_socket(socket.create_connection(("127.0.0.1", sys.argv[1])), server_hostname="127.0.0.1") as tls:
        tls.sendall(data)
        print(tls.makefile("rb").read())
send("http/1.1", b"GET /page HTTP/1.1\r\n\r\nDELETE /page HTTP/1.1\r\n\r\nGET /next HTTP/1.1\r\nConnection: close\r\n\r\n")
send("h2", b"")
"#;
    let ran = world.file("send.py", script).rules(json!({"connect": rules})).run([
        sh(&format!("timeout 20 python3 send.py {}", site.port())),
        curl(&format!("-m 20 -p --http2-prior-knowledge -X DELETE http://127.0.0.1:{}/page", site.port())),
        curl(&format!("--request-target https://{HOST}?a URL")),
    ]);
    assert_has!(ran.result(0), "from the web", "DELETE /page", "not in HTTP/2");
    assert_has!(ran.result(1), "not in HTTP/2");
    assert_has!(ran.result(2), "Denied: connect site.invalid:443 GET /:");
    assert_eq!(site.requests(), ["GET /page", "GET /next"]);
}

#[test]
fn git_fetches_after_d_and_a_yes_to_its_push_answers_no_other_rule() {
    let (world, site) = Site::in_world();
    world
        .person("cd ../web; git init -q src; git -C src commit -q --allow-empty -m a; git clone -q --bare src lib.git");
    let world = world.rules(json!({"connect": [[0, 1, {"path": "^/admin"}, 2]]}));
    let clone = sh(&format!("git clone -q https://{HOST}/lib.git . && git commit -q --allow-empty -m b"));
    let push = || sh(&format!("git push -q; curl -sS https://{HOST}/admin"));
    let ran = world.chat("go\nd\nn\ny\nn\n", [clone, sh("git push -q"), push(), done()]);
    assert_has!(ran.result(1), "the user said no");
    assert_has!(ran.result(2), "GET /admin: the user said no");
    assert_eq!((ran.questions(), site.uploads()), (4, vec!["POST /lib.git/git-receive-pack".to_owned()]));
}

#[test]
fn a_grant_of_the_released_version_opens_its_tunnel_and_answers_no_new_rule() {
    let (world, site) = Site::in_world();
    world.chat("go\na\n", [mail("a@example.com"), done()]);
    let file = files_in(&world.state()).into_iter().find(|file| file.ends_with("grants.json")).unwrap();
    let conditions = json!({"host": {"const": HOST}, "port": {"enum": [80, 443]}});
    let grant = json!({"asker": "file: [{},null]", "tool": "connect", "conditions": conditions, "closed": true});
    std::fs::write(file, json!({"version": 1, "items": [grant]}).to_string()).unwrap();
    assert_has!(world.run([curl("-v -d a URL/1")]).result(0), ISSUER);

    let world = world.rules(json!({"connect": [[0, 1, {"method": {"const": "POST"}}, 2]]}));
    world.run([curl("-d a URL/2"), curl("URL/3")]);
    world.file("../other/a", "").flag("--workspace ../other").run([curl("URL/4")]);
    assert_eq!(site.requests(), ["POST /1", "GET /3"]);
}

#[test]
fn check_judges_a_request_as_the_proxy_would() {
    let world = World::new().rules(downloads_only(HOST));
    let status = |mut args: Value| {
        (args["host"], args["port"]) = (HOST.into(), 443.into());
        world.cli(&["check", "-t", "connect", "-a", &args.to_string()]).status
    };
    let get = |path: &str| json!({"method": "GET", "path": path});
    assert_eq!([get("/a"), get("/a/../private/b"), json!({"path": "/a"})].map(status), [0, 1, 1]);
}
