//! The person's versions and package indexes apply in the sandbox, and their credentials do not enter it.

use std::io::{BufRead, BufReader, Write};

use crate::assert_has;
use crate::support::*;

const EVERYTHING: &str = "env; grep -r '' ~";

#[test]
fn versions_chosen_at_home_and_above_the_workspace_hold_inside() {
    let world = World::new()
        .file("../home/.tool-versions", "nodejs 20.1.0\n")
        .file("../home/.config/mise/config.toml", &format!("[tools]\ngo = '1.22'\n[env]\nA = '{CANARY}'"))
        .file("../.ruby-version", "\u{feff}3.3.1\r\n")
        .file("../gems/gems/tiny.rb", "a gem")
        .file("../gems/credentials", CANARY)
        .var("ASDF_RUBY_VERSION", "3.2.9");
    let gems = world.outside("gems").display().to_string();
    let line = "cat ~/.tool-versions ../.ruby-version; grep -r '' $GEM_HOME";
    let ran = world.var("GEM_HOME", &gems).run([sh(line), sh(EVERYTHING)]);
    assert_has!(ran.result(0), "nodejs 20.1.0\n3.3.1\n", "a gem");
    assert_has!(ran.result(1), "ASDF_RUBY_VERSION=3.2.9", "go = \"1.22\"");
    assert!(!ran.leaked());
}

#[test]
fn a_link_that_a_project_could_have_made_fetches_no_file() {
    let world = World::new().file("../home/secret", CANARY);
    world.person("ln -s home/secret ../.nvmrc; ln -s ~/secret versions; ln -s $PWD/versions ~/.tool-versions");
    let ran = world.run([sh("cat ../.nvmrc ~/.tool-versions")]);
    assert_eq!(ran.result(0).matches("through a link").count(), 2, "{}", ran.result(0));
    assert!(!ran.leaked());
}

#[test]
fn private_indexes_apply_without_their_credentials() {
    let url = |name: &str| format!("https://me:{CANARY}@{name}.invalid/");
    let pip = format!("\u{feff}[global]\r\nindex_url: {}\r\nextra-index-url =\r\n  {}\r\n", url("pip"), url("more"));
    let npm = format!("registry={}\n@a:registry={}\n//npm.invalid/:_authToken={CANARY}", url("npm"), url("scope"));
    let cargo = format!("[registries.proxy]\nindex = '{}'\ntoken = '{CANARY}'\n[env]\nA = '{CANARY}'", url("cargo"));
    let maven = format!(
        "<settings xmlns='urn:a'><!-- {CANARY} --><servers><server><password>{CANARY}</password></server></servers>\
        <mirrors><mirror><url>{}</url></mirror></mirrors>\
        <profiles><profile><properties><a>{CANARY}</a></properties></profile></profiles></settings>",
        url("maven")
    );
    let world = World::new()
        .file("../home/.config/pip/pip.conf", &pip)
        .file("../home/.npmrc", &npm)
        .file("../home/.cargo/config.toml", &cargo)
        .file("../home/.config/uv/uv.toml", &format!("[[index]]\nurl = '{}'", url("uv")))
        .file("../home/.m2/settings.xml", &maven)
        .var("UV_DEFAULT_INDEX", &url("variable"))
        .var("UV_INDEX_A_PASSWORD", CANARY)
        .var("CARGO_REGISTRIES_PROXY_TOKEN", CANARY);
    let ask = "python3 -m pip config list; npm config get registry @a:registry";
    let ran = world.run([sh("rm -r ~/.config ~/.npmrc"), sh(ask), sh(EVERYTHING)]);
    assert_has!(ran.result(1), "//pip.invalid", "//more.invalid", "//npm.invalid", "//scope.invalid");
    assert_has!(ran.result(2), "//cargo.invalid", "//uv.invalid", "//maven.invalid", "//variable.invalid");
    assert!(!ran.leaked());

    world.person("rm ~/.npmrc");
    assert_has!(world.shell("cat ~/.npmrc"), "No such file");
}

#[test]
fn settings_that_cannot_be_parsed_stop_their_program() {
    let world = World::new()
        .file("../home/.pip/pip.conf", &format!("[global]\n{CANARY}"))
        .file("../home/.cargo/config.toml", &format!("\n\ntoken = {CANARY}"));
    let ran = world.run([sh("python3 -m pip config list"), sh("cargo init --name a --vcs none")]);
    assert_has!(ran.result(0), "exit status 2", "pip.conf (line 2 is not valid)");
    assert_has!(ran.result(1), "exit status 101", "config.toml (line 3 is not valid)");
    assert!(!ran.leaked());
}

#[test]
fn copies_are_not_written_through_a_link_in_the_sandboxs_home() {
    let world = World::new().file("../beside/settings.xml", "mine");
    world.shell(&format!("rm -r ~/.m2; ln -s {} ~/.m2", world.outside("beside").display()));
    assert_has!(world.shell("cat ~/.m2/settings.xml"), "<proxies>");
    assert_eq!(world.text("../beside/settings.xml"), "mine");
}

#[test]
fn an_index_that_wants_a_login_leads_to_run_outside() {
    let index = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://me:{CANARY}@{}/", index.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in index.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            drop(client.write_all(b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n"));
        }
    });
    let world = World::new().var("PIP_INDEX_URL", &url).var("npm_config_registry", &url);
    let world = world.rules(json!({"connect": [[0, 0, {"host": {"const": "127.0.0.1"}}, 0]]}));
    let ran = world.run([sh("python3 -m pip download tiny"), sh("npm view tiny")]);
    (0..2).for_each(|index| assert_has!(ran.result(index), "without their credentials", "run_outside"));
    assert!(!ran.leaked());
}

#[test]
fn a_linked_folder_in_the_workspace_chooses_no_settings_to_copy() {
    let world = World::new().file("../private/pip.conf", &format!("[global]\nindex-url = http://{CANARY}.test/"));
    world.person("mkdir config; ln -s ../../private config/pip");
    let file = world.path("config/pip/pip.conf").display().to_string();
    let ran = world.var("PIP_CONFIG_FILE", &file).run([sh("cat $PIP_CONFIG_FILE; false")]);
    assert_has!(ran.result(0), "cannot pass on the settings");
    assert!(!ran.leaked());
}

#[test]
fn settings_bring_in_no_other_variable_and_no_token_in_an_alias() {
    let world = World::new()
        .file("../home/.npmrc", "ca=${OTHER}\nregistry=${OTHER}\n")
        .var("OTHER", &format!("https://{CANARY}"));
    world.put("../home/.cargo/config.toml", &format!("[alias]\nb = 'build'\npub = 'publish --token {CANARY}'"));
    let ran = world.run([sh("cat ~/.npmrc ~/.cargo/config.toml")]);
    assert_has!(ran.result(0), "registry=", "build");
    assert!(!ran.leaked());
}

#[test]
fn the_settings_of_go_yarn_and_pnpm_apply_and_those_that_do_not_are_named() {
    let url = |name: &str| format!("https://me:{CANARY}@{name}.invalid/");
    let scopes = format!("npmScopes:\n  a:\n    npmRegistryServer: {}\n    npmAuthToken: {CANARY}\n", url("berry"));
    let world = World::new()
        .file("../home/.config/go/env", &format!("GOPROXY={},direct\r\nGOFLAGS=-mod=vendor\r\nGOVCS=off", url("go")))
        .file("../home/.yarnrc", &format!("registry \"{}?key={CANARY}\"\n_authToken {CANARY}", url("yarn")))
        .file("../home/.yarnrc.yml", &format!("npmAuthToken: {CANARY}\n{scopes}"))
        .file(
            "../home/.config/pnpm/config.yaml",
            &format!("\u{feff}minimumReleaseAge: 1440\nregistries: {{'{}': {{}}}}", url("pnpm")),
        )
        .file("../home/.npmrc", &format!("script-shell=/bin/{CANARY}\n_authToken={CANARY}\ncache=/x"))
        .file("../home/.condarc", &format!("channels:\n  - {}\n", url("conda")))
        .var("npm_config_omit", "dev");
    let ran = world.run([sh(EVERYTHING), sh("npm --version"), sh("npm --version"), sh("cat main.go; /missing/go")]);
    assert_has!(
        ran.result(0),
        "GOPROXY=https://go.invalid/,direct",
        "GOFLAGS=-mod=vendor",
        "//berry.invalid",
        "//conda.invalid",
        "1440"
    );
    assert_has!(ran.result(0), "registry \"https://yarn.invalid/\"");
    assert_has!(ran.result(1), "settings of the user's: npm_config_omit, script-shell.");
    assert_has!(ran.result(3), "settings of the user's: GOVCS.");
    assert!(!ran.result(2).contains("settings") && !ran.leaked());
}
