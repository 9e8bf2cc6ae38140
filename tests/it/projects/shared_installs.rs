//! What the agent installs works for the person, and the reverse.

use std::path::Path;

use super::packages::index_wheels;
use crate::assert_has;
use crate::support::web::Web;
use crate::support::*;

/// A world with the programs that scripts/projects has put in this folder of its tools, and with loopback allowed.
fn with_tools(folder: &str) -> World {
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/test-tools").join(folder);
    let world = World::new().rules(json!({"connect": [[0, 0, {"host": {"const": "127.0.0.1"}}, 0]]}));
    world.var("PATH", &format!("{}:{}", tools.display(), std::env::var("PATH").unwrap()))
}

fn npm_registry(world: &World) -> Web {
    let web = Web::serve(world.outside("web"));
    for name in ["one", "two", "three"] {
        world.put("../web/package/package.json", &json!({"name": name, "version": "1.0.0"}).to_string());
        world.put("../web/package/index.js", &format!("console.log('{name}')"));
        let sum = world.person(&format!("cd ../web; tar czf {name}.tgz package; sha1sum {name}.tgz"));
        let dist = json!({"tarball": web.url(&format!("{name}.tgz")), "shasum": sum[..40]});
        let versions = json!({"1.0.0": {"name": name, "version": "1.0.0", "dist": dist}});
        let time = json!({"1.0.0": "2020-01-01T00:00:00Z"});
        let package = json!({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions, "time": time});
        world.put(&format!("../web/{name}"), &package.to_string());
    }
    world.put("../home/.npmrc", &format!("registry={}\n", web.url("")));
    web
}

#[test]
#[ignore = "slow; run by scripts/projects"]
fn pnpm_goes_on_from_either_sides_install() {
    for (version, is_home_on_path) in [("10", false), ("12", false), ("12", true)] {
        let mut world = with_tools(&format!("pnpm-{version}/bin")).file("package.json", "{}");
        if is_home_on_path {
            // Pnpm's own installer does this, and the sandbox then shows the folder that holds the store.
            let home = world.outside("home/pnpm").display().to_string();
            let path = format!("{home}:{}", world.env[0].1);
            world = world.file("../home/pnpm/keep", "").var("PNPM_HOME", &home).var("PATH", &path);
        }
        let _registry = npm_registry(&world);
        assert_has!(world.shell("pnpm add one"), "exit status 0");
        world.person("pnpm add two");
        let store = || world.person("find $(pnpm store path) -type f | sort | xargs cksum");
        let before = store();
        assert_has!(world.shell("pnpm add three && node -e \"require('two')\""), "two\n[exit status 0]");
        assert_eq!(store(), before);
        assert_eq!(world.person("pnpm install >&2; node -e \"require('one'); require('three')\""), "one\nthree\n");
    }
}

#[test]
#[ignore = "slow; run by scripts/projects"]
fn uv_goes_on_from_either_sides_install() {
    let project = "[project]\nname = \"app\"\nversion = \"1\"\nrequires-python = \">=3.11\"\n";
    let world = with_tools("uv/bin").file("pyproject.toml", project);
    index_wheels(&world, "wheels", "../web");
    let web = Web::serve(world.outside("web"));
    world.put("../home/.config/uv/uv.toml", &format!("[[index]]\nurl = '{}'\ndefault = true\n", web.url("")));
    assert_has!(world.shell("uv add cfgv"), "exit status 0");
    world.person("uv add identify");
    assert_has!(world.shell("uv add nodeenv && uv run python -c 'import identify'"), "exit status 0");
    world.person("uv run --offline --locked python -c 'import cfgv, nodeenv'");
}

#[test]
#[ignore = "slow; run by scripts/projects"]
fn go_under_the_home_folder_builds_from_the_persons_proxy() {
    let main = "package main\nimport \"example.com/tiny\"\nfunc main() { println(tiny.Answer, flagged) }\n";
    let world = with_tools("bin")
        .file("go.mod", "module app\ngo 1.19\n")
        .file("main.go", main)
        .file("flagged.go", "//go:build mine\n\npackage main\nconst flagged = \"with flags\"\n")
        .file("../web/example.com/tiny@v1.0.0/tiny.go", "package tiny\nconst Answer = 42\n")
        .file("../web/example.com/tiny/@v/v1.0.0.mod", "module example.com/tiny\n")
        .file("../web/example.com/tiny/@v/v1.0.0.info", r#"{"Version": "v1.0.0"}"#)
        .file("../web/example.com/tiny/@v/list", "v1.0.0\n");
    let zip = "import zipfile; zipfile.ZipFile('example.com/tiny/@v/v1.0.0.zip', 'w').write('example.com/tiny@v1.0.0/tiny.go')";
    world.person(&format!("cd ../web; python3 -c \"{zip}\"; mkdir ~/sdk; cp -rL \"$(go env GOROOT)\" ~/sdk/go1"));
    let path = format!("{}:/usr/bin:/bin", world.outside("home/sdk/go1/bin").display());
    let world = world.var("PATH", &path);
    let web = Web::serve(world.outside("web"));
    world.person(&format!("go env -w GOPROXY={} GOSUMDB=off GOFLAGS='-tags=mine -modcacherw'", web.url("")));
    assert_has!(world.shell("go env GOROOT; go get example.com/tiny && go run ."), "home/sdk/go1\n", "42 with flags");
    assert_eq!(world.person("go run . 2>&1 | tail -1"), "42 with flags\n");
}
