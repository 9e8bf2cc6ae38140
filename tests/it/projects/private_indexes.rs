//! Each package manager against an index that wants a login, over TLS: it installs, and it does not publish.

use crate::assert_has;
use crate::credentials::basic;
use crate::support::site::{HOST, Site};
use crate::support::*;

/// By name through the person's proxy, and on this machine, where the one `d` also answers the warning about that.
const ADDRESSES: [fn(&Site) -> String; 2] = [|_| HOST.to_owned(), |site| format!("localhost:{}", site.port())];

/// The person answers `d` and agrees to the login for the install, and refuses the upload.
fn installs_and_does_not_publish(world: &World, site: &Site, install: &str, publish: &str) -> String {
    let ran = world.chat("go\nd\ny\nn\n", [sh(install), sh(publish), done()]);
    assert_has!(ran.result(0), "exit status 0");
    assert_has!(ran.result(1), "Denied: connect ", "the user said no");
    assert!([" PUT /", " POST /"].iter().any(|upload| ran.result(1).contains(upload)), "{}", ran.result(1));
    assert_eq!((ran.questions(), site.uploads(), ran.leaked()), (3, Vec::new(), false), "{}", ran.stdout);
    ran.result(0)
}

#[test]
#[ignore = "slow; run by scripts/projects"]
fn pip() {
    for address in ADDRESSES {
        let (world, site) = Site::in_world();
        let host = address(&site);
        site.require(&basic(&format!("me:{CANARY}")));
        let world = world
            .file("../wheel/tiny.py", "")
            .file("../wheel/tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
            .file("../wheel/tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            .file("../wheel/tiny-1.dist-info/RECORD", "")
            .file("../home/.config/pip/pip.conf", &format!("[global]\nindex-url = https://me:{CANARY}@{host}/simple"));
        super::packages::index_wheels(&world, "twine-wheels", "../web/simple");
        world.person("cd ../wheel; python3 -m zipfile -c ../project/tiny-1-py3-none-any.whl *");
        // pip cannot publish, so it installs the program that does.
        let install = "python3 -m pip install --no-compile --target site-packages twine";
        let upload = format!(
            "PYTHONPATH=site-packages python3 -m twine upload -u me -p other --repository-url https://{host}/ *.whl"
        );
        assert_has!(installs_and_does_not_publish(&world, &site, install, &upload), "Successfully installed");
    }
}

#[test]
#[ignore = "slow; run by scripts/projects"]
fn npm() {
    for address in ADDRESSES {
        let (world, site) = Site::in_world();
        let host = address(&site);
        site.require(&format!("Bearer {CANARY}"));
        let version =
            json!({"name": "@ours/tiny", "version": "1.0.0", "dist": {"tarball": format!("https://{host}/tiny.tgz")}});
        let listing = json!({"name": "@ours/tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}});
        let world = world
            .file("../web/package/package.json", &version.to_string())
            .file("../web/@ours/tiny", &listing.to_string())
            .file("package.json", r#"{"name": "app", "version": "1.0.0"}"#)
            .file("../home/.npmrc", &format!("registry=https://{host}/\n//{host}/:_authToken={CANARY}"));
        world.person("cd ../web; tar czf tiny.tgz package");
        let publish = format!("npm publish --//{host}/:_authToken=other");
        assert_has!(
            installs_and_does_not_publish(&world, &site, "npm install @ours/tiny", &publish),
            "audit was skipped"
        );
        assert!(world.has("node_modules/@ours/tiny/package.json"));
    }
}

#[test]
#[ignore = "slow; run by scripts/projects"]
fn cargo() {
    for address in ADDRESSES {
        let (world, site) = Site::in_world();
        let host = address(&site);
        site.require(CANARY);
        let manifest = |name: &str| format!("[package]\nname = \"{name}\"\nversion = \"1.0.0\"\nedition = \"2021\"\n");
        let index = json!({"dl": format!("https://{host}/tiny.tgz?{{crate}}"), "api": format!("https://{host}"), "auth-required": true});
        let world = world
            .file("../web/tiny-1.0.0/Cargo.toml", &manifest("tiny"))
            .file("../web/tiny-1.0.0/src/lib.rs", "")
            .file("../web/config.json", &index.to_string())
            .file("Cargo.toml", &(manifest("app") + "[dependencies]\ntiny = { version = \"1\", registry = \"ours\" }"))
            .file("src/lib.rs", "")
            .file("../home/.cargo/config.toml", &format!("[registries.ours]\nindex = 'sparse+https://{host}/'"))
            .file("../home/.cargo/credentials.toml", &format!("[registries.ours]\ntoken = '{CANARY}'"));
        let sum = world.person("cd ../web; tar czf tiny.tgz tiny-1.0.0; sha256sum tiny.tgz");
        let entry = json!({"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sum[..64]});
        world.put("../web/ti/ny/tiny", &entry.to_string());
        let publish = "cargo publish --registry ours --no-verify";
        assert_has!(installs_and_does_not_publish(&world, &site, "cargo fetch", publish), "Downloaded tiny");
    }
}

#[test]
#[ignore = "slow; run by scripts/projects"]
fn maven() {
    for address in ADDRESSES {
        let site = Site::serve(super::packages::MAVEN_REPOSITORY.into());
        let host = address(&site);
        site.require(&basic(&format!("me:{CANARY}")));
        let settings = format!(
            "<settings><servers><server><id>ours</id><username>me</username><password>{CANARY}</password></server></servers>\
        <mirrors><mirror><id>ours</id><mirrorOf>*</mirrorOf><url>https://{host}/</url></mirror></mirrors></settings>"
        );
        let world = site.known_to(World::new()).file("../home/.m2/settings.xml", &settings).file("a.jar", "a");
        let plugin = |name: &str, goal: &str| {
            let version = super::packages::maven_plugin_version(name);
            format!("mvn -B -q org.apache.maven.plugins:{name}:{version}:{goal}")
        };
        world.put("pom.xml", "<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>a</artifactId><version>1</version></project>");
        let deploy = format!("deploy-file -Dfile=a.jar -DpomFile=pom.xml -DrepositoryId=ours -Durl=https://{host}/");
        let (install, publish) =
            (plugin("maven-resources-plugin", "resources"), plugin("maven-deploy-plugin", &deploy));
        installs_and_does_not_publish(&world, &site, &install, &publish);
    }
}
