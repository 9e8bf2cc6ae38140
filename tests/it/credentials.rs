//! Credentials that commands use and never see. Every server is the test's own, on loopback.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::assert_has;
use crate::support::site::{HOST, Site};
use crate::support::*;

pub fn basic(login: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(login))
}

fn assert_kept_secret(world: &World, ran: &Ran) {
    let holds = |file: &std::path::PathBuf| String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains(CANARY);
    let files = [files_in(&world.state()), files_in(&world.path(""))].concat();
    assert_eq!(files.iter().filter(|file| file.is_file()).find(|file| holds(file)), None);
    assert!(!ran.leaked() && !ran.stdout.contains(CANARY));
}

#[test]
fn a_stand_in_is_swapped_only_in_headers_over_tls_at_its_host() {
    let (world, site) = Site::in_world();
    let config = format!(
        "network: {{credentials: [{{env: TOKEN, hosts: [{HOST}, localhost]}}]}}\nsandbox: {{pass_env: [COPY]}}"
    );
    let rules = json!([[-1, 1, {"method": {"const": "PUT"}}, 0], [0, 0, {"host": {"enum": [HOST, "127.0.0.1", "localhost"]}}, 0]]);
    let world = world.config(&config).var("TOKEN", CANARY).var("COPY", CANARY).rules(json!({"connect": rules}));
    let bearer = |url: &str| sh(&format!("curl -sSi -H \"Authorization: Bearer $TOKEN\" {url} | tee -a replies"));
    let ran = world.run([
        sh("echo $TOKEN | tee stand-in; env > variables"),
        bearer(&format!("https://{HOST}/echo?$TOKEN")),
        sh(&format!("curl -s -u me:$TOKEN https://{HOST}/echo | cut -d' ' -f3 | base64 -d > decoded")),
        bearer(&format!("https://127.0.0.1:{}/elsewhere", site.port())),
        bearer(&format!("http://localhost:{}/plain", site.port())),
        bearer(&format!("-X PUT https://{HOST}/refused")),
        bearer(&format!("https://{HOST}/zipped")),
    ]);
    let stand_in = world.text("stand-in").trim().to_owned();
    assert!(stand_in.len() == CANARY.len() && stand_in != CANARY);
    let expected = [
        format!("GET /echo?{stand_in} Bearer {CANARY}"),
        format!("GET /echo {}", basic(&format!("me:{CANARY}"))),
        format!("GET /elsewhere Bearer {stand_in}"),
        format!("GET /plain Bearer {stand_in}"),
        format!("GET /zipped Bearer {CANARY}"),
    ];
    assert_eq!(site.requests(), expected);
    assert_has!(ran.result(1), &format!("x-echo: Bearer {stand_in}"), &format!("echo Bearer {stand_in}"));
    assert!(!ran.result(1).contains("accept-ranges"));
    assert_has!(ran.result(6), "502", "compressed");
    assert_has!(world.text("decoded"), &stand_in[..stand_in.len() - 1]);
    assert_kept_secret(&world, &ran);
}

#[test]
fn git_logs_in_with_a_stand_in_and_a_declined_upgrade_is_searched() {
    let (world, site) = Site::in_world();
    world
        .person("cd ../web; git init -q src; git -C src commit -q --allow-empty -m a; git clone -q --bare src lib.git");
    let world =
        world.config(&format!("network: {{credentials: [{{env: TOKEN, hosts: [{HOST}]}}]}}")).var("TOKEN", CANARY);
    let world = world.file("../web/kept", CANARY).rules(json!({"connect": [[0, 0, {"host": {"const": HOST}}, 0]]}));
    let upgrade = format!("curl -sS -H 'Connection: Upgrade' -H 'Upgrade: websocket' https://{HOST}/kept | tee reply");
    assert_kept_secret(&world, &world.run([sh(&upgrade)]));
    assert_eq!(world.text("reply").len(), CANARY.len());

    site.require(&basic(&format!("me:{CANARY}")));
    let clone = sh(&format!("git clone -q https://me:$TOKEN@{HOST}/lib.git && git -C lib log --format=%s"));
    // The question is about a git command that only the shell can spell out.
    let ran = world.chat("go\ny\n", [clone, done()]);
    assert_has!(ran.result(0), "a\n", "exit status 0");
    assert_kept_secret(&world, &ran);
}

#[test]
fn run_outside_does_not_get_a_bound_variable_however_short() {
    let world = World::new().config("network: {credentials: [{env: PIN, hosts: [a.invalid]}]}").var("PIN", "1234");
    world.chat("go\ny\n", [Step::call("run_outside", json!({"command": "echo ${PIN-unset} > seen"})), done()]);
    assert_eq!(world.text("seen"), "unset\n");
}

#[test]
fn a_faulty_binding_is_refused_by_name() {
    for (binding, cause) in
        [("{env: A, hosts: ['https://a.example']}", "is no host"), ("{env: A, hosts: []}", "no host")]
    {
        let ran = World::new().config(&format!("network: {{credentials: [{binding}]}}")).run([]);
        assert!(ran.status != 0 && ran.stderr.contains(cause), "{ran:?}");
    }
}

#[test]
fn an_indexs_login_is_used_for_downloads_after_one_yes() {
    let (world, site) = Site::in_world();
    let world = world.file("../home/.npmrc", &format!("registry=https://{HOST}/\n//{HOST}/:_authToken={CANARY}"));
    let world = world.rules(json!({"connect": [[0, 0, {"host": {"const": HOST}}, 0]]}));
    let requests =
        || sh(&format!("cat ~/.npmrc; curl -s https://{HOST}/echo | tee reply; curl -s -d a https://{HOST}/up"));
    assert_has!(world.run([requests()]).result(0), "have not agreed");
    assert_eq!(site.requests(), ["GET /echo", "POST /up"]);

    assert_eq!(world.chat("go\ny\n", [requests(), requests(), done()]).questions(), 1);
    let ran = world.run([requests()]);
    assert_eq!(site.requests()[6..], [format!("GET /echo Bearer {CANARY}"), "POST /up".to_owned()]);
    assert_kept_secret(&world, &ran);

    world.chat("/grants revoke 1\n", []);
    assert_has!(world.run([requests()]).result(0), "have not agreed");
}

#[test]
fn a_stand_in_is_swapped_only_in_a_header_that_carries_a_login() {
    let (world, site) = Site::in_world();
    let config = format!("network: {{credentials: [{{env: TOKEN, hosts: [{HOST}], headers: [X-Own-Key]}}]}}");
    let world = world.config(&config).var("TOKEN", CANARY);
    let world = world.rules(json!({"connect": [[0, 0, {"host": {"const": HOST}}, 0]]}));
    let headers =
        ["User-Agent", "Referer", "X-Log-Token", "Private-Token", "X-Own-Key"].map(|it| format!("-H \"{it}: $TOKEN\""));
    assert_has!(
        world.shell(&format!("curl -sS {} https://{HOST}/page", headers.join(" "))),
        "user-agent kept the stand-in"
    );
    let seen = site.last_headers();
    let swapped =
        std::collections::BTreeSet::from_iter(seen.iter().filter(|(_, value)| *value == CANARY).map(|it| &**it.0));
    assert_eq!(swapped, ["private-token", "x-own-key"].into());
}
