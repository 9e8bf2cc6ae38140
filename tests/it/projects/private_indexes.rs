//! Each package manager against an index that wants a login, over TLS: it installs, and it does not publish.

use crate::assert_has;
use crate::credentials::basic;
use crate::support::site::{HOST, Site};
use crate::support::*;

/// The person answers `d` and agrees to the login for the install, and refuses the upload.
fn installs_and_does_not_publish(world: &World, site: &Site, install: &str, publish: &str) -> String {
    let ran = world.chat("go\nd\ny\nn\n", [sh(install), sh(publish), done()]);
    assert_has!(ran.result(0), "exit status 0");
    assert_has!(ran.result(1), "Denied: connect site.invalid:443 P", "the user said no");
    assert_eq!((ran.questions(), site.uploads(), ran.leaked()), (3, Vec::new(), false), "{}", ran.stdout);
    ran.result(0)
}

#[test]
#[ignore = "slow; run by scripts/projects"]
fn pip() {
    let (world, site) = Site::in_world();
    site.require(&basic(&format!("me:{CANARY}")));
    let world = world
        .file("../wheel/tiny.py", "")
        .file("../wheel/tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        .file("../wheel/tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        .file("../wheel/tiny-1.dist-info/RECORD", "")
        .file("../web/simple/tiny/index.html", "<a href='/tiny-1-py3-none-any.whl'>tiny</a>")
        .file("../home/.config/pip/pip.conf", &format!("[global]\nindex-url = https://me:{CANARY}@{HOST}/simple"));
    world.person("cd ../wheel; python3 -m zipfile -c ../web/tiny-1-py3-none-any.whl *");
    // pip cannot publish, so this is the request that twine makes, with the same library.
    let upload = format!(
        "python3 -c 'from pip._vendor import requests; requests.post(\"https://{HOST}/\", files=dict(a=\"b\"))'"
    );
    installs_and_does_not_publish(&world, &site, "python3 -m pip install --target lib tiny", &upload);
    assert!(world.has("lib/tiny.py"));
}

#[test]
#[ignore = "slow; run by scripts/projects"]
fn npm() {
    let (world, site) = Site::in_world();
    site.require(&format!("Bearer {CANARY}"));
    let version =
        json!({"name": "@ours/tiny", "version": "1.0.0", "dist": {"tarball": format!("https://{HOST}/tiny.tgz")}});
    let listing = json!({"name": "@ours/tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}});
    let world = world
        .file("../web/package/package.json", &version.to_string())
        .file("../web/@ours/tiny", &listing.to_string())
        .file("package.json", r#"{"name": "app", "version": "1.0.0"}"#)
        .file("../home/.npmrc", &format!("registry=https://{HOST}/\n//{HOST}/:_authToken={CANARY}"));
    world.person("cd ../web; tar czf tiny.tgz package");
    let publish = format!("npm publish --//{HOST}/:_authToken=other");
    assert_has!(installs_and_does_not_publish(&world, &site, "npm install @ours/tiny", &publish), "audit was skipped");
    assert!(world.has("node_modules/@ours/tiny/package.json"));
}

#[test]
#[ignore = "slow; run by scripts/projects"]
fn cargo() {
    let (world, site) = Site::in_world();
    site.require(CANARY);
    let manifest = |name: &str| format!("[package]\nname = \"{name}\"\nversion = \"1.0.0\"\nedition = \"2021\"\n");
    let index = json!({"dl": format!("https://{HOST}/tiny.tgz?{{crate}}"), "api": format!("https://{HOST}"), "auth-required": true});
    let world = world
        .file("../web/tiny-1.0.0/Cargo.toml", &manifest("tiny"))
        .file("../web/tiny-1.0.0/src/lib.rs", "")
        .file("../web/config.json", &index.to_string())
        .file("Cargo.toml", &(manifest("app") + "[dependencies]\ntiny = { version = \"1\", registry = \"ours\" }"))
        .file("src/lib.rs", "")
        .file("../home/.cargo/config.toml", &format!("[registries.ours]\nindex = 'sparse+https://{HOST}/'"))
        .file("../home/.cargo/credentials.toml", &format!("[registries.ours]\ntoken = '{CANARY}'"));
    let sum = world.person("cd ../web; tar czf tiny.tgz tiny-1.0.0; sha256sum tiny.tgz");
    let entry = json!({"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sum[..64]});
    world.put("../web/ti/ny/tiny", &entry.to_string());
    let publish = "cargo publish --registry ours --no-verify";
    assert_has!(installs_and_does_not_publish(&world, &site, "cargo fetch", publish), "Downloaded tiny");
}

#[test]
#[ignore = "slow; run by scripts/projects"]
fn maven() {
    let site = Site::serve(super::packages::MAVEN_REPOSITORY.into());
    site.require(&basic(&format!("me:{CANARY}")));
    let settings = format!(
        "<settings><servers><server><id>ours</id><username>me</username><password>{CANARY}</password></server></servers>\
        <mirrors><mirror><id>ours</id><mirrorOf>*</mirrorOf><url>https://{HOST}/</url></mirror></mirrors></settings>"
    );
    let world = site.known_to(World::new()).file("../home/.m2/settings.xml", &settings).file("a.jar", "a");
    let plugin = |name: &str, goal: &str| {
        let version = super::packages::maven_plugin_version(name);
        format!("mvn -B -q org.apache.maven.plugins:{name}:{version}:{goal}")
    };
    world.put("pom.xml", "<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>a</artifactId><version>1</version></project>");
    let deploy = format!("deploy-file -Dfile=a.jar -DpomFile=pom.xml -DrepositoryId=ours -Durl=https://{HOST}/");
    let (install, publish) = (plugin("maven-resources-plugin", "resources"), plugin("maven-deploy-plugin", &deploy));
    installs_and_does_not_publish(&world, &site, &install, &publish);
}
