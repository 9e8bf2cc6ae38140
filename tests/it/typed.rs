//! The default policy allows an address that the person typed, and nothing else on its host.

use crate::assert_has;
use crate::support::site::{HOST, Site};
use crate::support::web::Web;
use crate::support::*;

fn asked(world: &World, request: &str, steps: impl IntoIterator<Item = Step>) -> Ran {
    world.against(&Endpoint::script(steps.into_iter().chain([done()]).collect()), &["run", request], "")
}

fn fetch(url: &str) -> Step {
    Step::call("fetch_url", json!({"url": url}))
}

fn web() -> (World, Web) {
    let world = World::new().file("../web/page", "from the web");
    let web = Web::serve(world.outside("web"));
    (world, web)
}

#[test]
fn no_other_address_on_the_host_is_allowed() {
    let (world, site) = Site::in_world();
    let others = ["page?d=data", "page/data", "%70age", ""].map(|path| format!("https://{HOST}/{path}"));
    let steps = others.iter().flat_map(|url| [fetch(url), sh(&format!("curl -sS '{url}'"))]);
    let typed = [fetch(&format!("https://{HOST}/page")), sh(&format!("curl -sS https://{HOST}/page"))];
    let ran = asked(&world, &format!("Summarise https://{HOST}/page."), steps.chain(typed));
    ran.results()[..8].iter().for_each(|result| assert_has!(result, "needs approval"));
    ran.results()[8..].iter().for_each(|result| assert_has!(result, "from the web"));
    assert_eq!(site.requests(), ["GET /page"; 2]);
}

#[test]
fn a_call_cannot_spell_out_data_by_repeating_a_request() {
    let (world, site) = Site::in_world();
    let ran = asked(
        &world,
        &format!("See https://{HOST}/page"),
        [sh(&format!("curl -sS{}", format!(" https://{HOST}/page").repeat(40)))],
    );
    assert_has!(ran.result(0), "needs approval");
    assert_eq!(site.requests().len(), 30);
}

#[test]
fn a_name_with_no_scheme_and_no_path_is_no_address() {
    let (world, site) = Site::in_world();
    let ran =
        asked(&world, &format!("Why does {HOST} fail? The log says {HOST}:443."), [fetch(&format!("https://{HOST}/"))]);
    assert_has!(ran.result(0), "needs approval");
    assert_eq!(site.requests(), [""; 0]);
}

#[test]
fn the_request_carries_nothing_that_the_model_chose() {
    let (world, web) = web();
    let url = web.url("page?lang=en");
    let curl = |options: &str| sh(&format!("curl -sS {} '{url}'", options.replace("DATA", CANARY)));
    let routine = curl("-A DATA -H 'Accept: */*, DATA' -H 'Accept-Language: DATA' -H 'Host: DATA' -X gEt");
    let chosen =
        ["-H 'X-Note: DATA'", "-b a=DATA", "-e DATA", "-u me:DATA", "-X GET -d DATA", "-H 'Accept: DATA'"].map(curl);
    let ran =
        asked(&world, &format!("Is {} up?", url.trim_start_matches("http://")), [routine].into_iter().chain(chosen));
    assert_has!(ran.result(0), "from the web");
    ran.results()[1..].iter().for_each(|result| assert_has!(result, "needs approval"));
    let requests = web.requests();
    assert!(
        requests.len() == 1 && requests[0].starts_with("GET /page?lang=en ") && !requests[0].contains(CANARY),
        "{requests:?}"
    );

    // After a yes it is sent as the command wrote it.
    let ran = world.chat(&format!("Read {url}\ny\n"), [curl("-H 'X-Note: DATA'"), done()]);
    assert_has!(ran.stdout, "requests of its own choosing");
    assert_has!(web.requests()[1], CANARY);
}

#[test]
fn its_redirects_are_followed_but_not_to_another_local_server() {
    let (world, web) = web();
    let other = Web::serve(world.outside("web"));
    let [here, there] = [&web, &other].map(|to| web.url(&format!("to/{}", to.url("page"))));
    let both = |url: &str| [fetch(url), sh(&format!("curl -sSL -A {CANARY} {url}"))];
    let steps = both(&here).into_iter().chain(both(&there)).chain([fetch(&web.url("page"))]);
    let ran = asked(&world, &format!("Compare {here} and {there}"), steps);
    ran.results()[..2].iter().for_each(|result| assert_has!(result, "from the web"));
    ran.results()[2..].iter().for_each(|result| assert_has!(result, "needs approval"));
    assert!(other.requests().is_empty() && !web.requests().concat().contains(CANARY));
}

#[test]
fn a_clone_asks_nothing_while_it_names_only_what_the_server_advertised() {
    let (world, site) = Site::in_world();
    // So many refs make git compress its request.
    world.person(
        "cd ../web; git init -q src; for n in $(seq 40); do git -C src commit -q --allow-empty -m $n; git -C src tag v$n; done
        git clone -q --bare src lib.git",
    );
    let url = format!("https://{HOST}/lib.git");
    let want = format!("0032want {}\\n00000009done\\n", "d".repeat(40));
    let forged = format!(
        "curl -sS '{url}/info/refs?service=git-upload-pack' >/dev/null
        printf '{want}' | curl -sS --data-binary @- -H 'Content-Type: application/x-git-upload-pack-request' {url}/git-upload-pack"
    );
    let steps =
        [Step::call("git_clone", json!({"repo_url": url})), sh(&format!("git clone -q --depth 1 {url} shallow"))];
    let ran = asked(&world, &format!("Clone {url}"), steps);
    assert_eq!(
        world.person("git -C lib rev-list --count HEAD; git -C shallow rev-list --count HEAD"),
        "40\n1\n",
        "{:#?}",
        ran.results()
    );
    let before = site.requests().len();
    assert_has!(asked(&world, &format!("Clone {url}"), [sh(&forged)]).result(0), "needs approval");
    assert_eq!(site.requests()[before..], ["GET /lib.git/info/refs?service=git-upload-pack"]);
}

#[test]
fn a_rule_that_refuses_an_address_holds_however_it_is_spelt() {
    let deny = json!([[-1, 1, {"url": {"pattern": "/admin\\?drop"}}, 0], [0, 0, {}, 0]]);
    let world = World::new().rules(json!({"connect": deny}));
    for (target, status) in [("admin?drop", 1), ("%61dmin?drop", 1), ("/admin?drop", 1), ("admin?list", 0)] {
        let call = json!({"url": format!("https://a.example/{target}")}).to_string();
        assert_eq!(world.cli(&["check", "-t", "connect", "--args", &call]).status, status, "{target}");
    }
}
