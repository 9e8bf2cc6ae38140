//! Python, Rust and Java projects whose packages come from an index that only the person's own settings name.

use std::path::Path;

use crate::assert_has;
use crate::support::web::Web;
use crate::support::*;

/// Runs the steps in the REPL, and checks that there was one question for each of the `answers`.
fn job(world: &World, answers: &[&str], steps: Vec<Step>) -> Ran {
    let ran = world.chat(&format!("go\n{}\n", answers.join("\n")), steps.into_iter().chain([done()]));
    assert_eq!(ran.questions(), answers.len(), "{}", ran.stdout);
    assert!(!ran.leaked());
    ran
}

pub const MAVEN_REPOSITORY: &str = "/usr/share/maven-repo";

/// The older versions there only point to the newest.
pub fn maven_plugin_version(name: &str) -> String {
    let versions = Path::new(MAVEN_REPOSITORY).join("org/apache/maven/plugins").join(name).read_dir().unwrap();
    let versions = versions.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    versions.max_by_key(|version| Vec::from_iter(version.split('.').flat_map(str::parse::<u32>))).unwrap()
}

/// Makes an index in `index` of the wheels that scripts/projects has put in the folder `wheels`.
pub fn index_wheels(world: &World, wheels: &str, index: &str) {
    for wheel in files_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("target/test-tools").join(wheels)) {
        let file = wheel.file_name().unwrap().to_str().unwrap();
        let folder = format!("{index}/{}", file.split('-').next().unwrap().to_lowercase().replace(['_', '.'], "-"));
        world.put(&format!("{folder}/index.html"), &format!("<a href='{file}'>{file}</a>"));
        std::fs::copy(&wheel, world.path(&folder).join(file)).unwrap();
    }
}

fn with_login(url: &str) -> String {
    url.replace("://", &format!("://me:{CANARY}@"))
}

#[test]
#[ignore = "slow; run by scripts/projects"]
fn a_python_project_with_a_venv_commits_through_pre_commit() {
    let hooks = "repos:\n- repo: local\n  hooks:\n  - {id: todo, name: no-todo, entry: TODO, language: pygrep, types: [python]}\n";
    let world = World::new().file(".pre-commit-config.yaml", hooks).file(".gitignore", ".venv\n");
    index_wheels(&world, "wheels", "../web");
    let web = Web::serve(world.outside("web"));
    world.put("../home/.config/pip/pip.conf", &format!("[global]\nindex-url = {}", with_login(&web.url(""))));
    world.person("git init -q; git add -A; git commit -qm Start");
    let steps = vec![
        sh("python3 -m venv .venv"),
        sh("pip install pre-commit"),
        Step::call("run_outside", json!({"command": ".venv/bin/pre-commit install"})),
        write("app.py", "# TODO\n"),
        sh("git add -A && git commit -m Unfinished"),
        sh("echo 'print(1)' > app.py"),
        sh("git add -A && git commit -m Finished"),
    ];
    let ran = job(&world, &["s", "y"], steps);
    assert_has!(ran.result(1), "Successfully installed");
    assert_has!(ran.result(4), "no-todo", "Failed");
    assert_has!(ran.result(6), "no-todo", "Passed");
    assert_eq!(world.person("git log --format=%s"), "Finished\nStart\n");
}

#[test]
#[ignore = "slow; run by scripts/projects"]
fn a_rust_crate_is_built_and_its_dependencys_source_is_read() {
    let manifest = |name: &str| format!("[package]\nname = \"{name}\"\nversion = \"1.0.0\"\nedition = \"2021\"\n");
    let world = World::new()
        .file("../web/tiny-1.0.0/Cargo.toml", &manifest("tiny"))
        .file("../web/tiny-1.0.0/src/lib.rs", "pub const ANSWER: u8 = 42;")
        .file("Cargo.toml", &(manifest("app") + "[dependencies]\ntiny = \"1\""))
        .file("src/main.rs", "fn main() { println!(\"answer {}\", tiny::ANSWER); }");
    let web = Web::serve(world.outside("web"));
    let sum = world.person("cd ../web; tar czf tiny.tgz tiny-1.0.0; sha256sum tiny.tgz");
    let entry = json!({"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sum[..64]});
    world.put("../web/ti/ny/tiny", &entry.to_string());
    world.put("../web/config.json", &json!({"dl": web.url("tiny.tgz?{crate}")}).to_string());
    let mirror =
        format!("[source.crates-io]\nreplace-with = 'ours'\n[source.ours]\nregistry = 'sparse+{}'", web.url(""));
    world.put("../home/.cargo/config.toml", &mirror);
    let ran = job(&world, &["s"], vec![sh("cargo run"), sh("ls ~/.cargo/registry/src/*/tiny-1.0.0/src/lib.rs")]);
    assert_has!(ran.result(0), "answer 42");
    assert_has!(world.run([read(ran.result(1).lines().next().unwrap())]).result(0), "ANSWER: u8 = 42");
}

#[test]
#[ignore = "slow; run by scripts/projects"]
fn maven_builds_from_the_persons_mirror_and_java_uses_the_proxy() {
    let plugin = |name: &str| {
        format!("<plugin><artifactId>{name}</artifactId><version>{}</version></plugin>", maven_plugin_version(name))
    };
    let pom = format!(
        "<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>app</artifactId><version>1</version>\
        <properties><maven.compiler.source>11</maven.compiler.source><maven.compiler.target>11</maven.compiler.target>\
        </properties><build><plugins>{}{}</plugins></build></project>",
        plugin("maven-resources-plugin"),
        plugin("maven-compiler-plugin")
    );
    let web = Web::serve(MAVEN_REPOSITORY.into());
    let settings = format!(
        "<settings><servers><server><id>ours</id><username>me</username><password>{CANARY}</password></server></servers>\
        <mirrors><mirror><id>ours</id><mirrorOf>*</mirrorOf><url>{}</url></mirror></mirrors></settings>",
        web.url("")
    );
    let app = "public class App { public static void main(String[] words) throws Exception { \
        var reply = (java.net.HttpURLConnection) new java.net.URL(words[0]).openConnection(); \
        System.out.println(System.getProperty(\"user.home\") + \" \" + reply.getResponseCode()); } }";
    let world = World::new().file("pom.xml", &pom).file("src/main/java/App.java", app);
    world.put("../home/.m2/settings.xml", &settings);
    let run = format!("java -cp target/classes App {}; cat ~/.m2/settings.xml", web.url("missing"));
    let ran = job(&world, &["s"], vec![sh("mvn -B -q compile 2>&1 | tail -20"), sh(&run)]);
    assert!(world.has("target/classes/App.class"), "{}", ran.result(0));
    assert_has!(ran.result(1), "/sandbox/home 404");
    assert!(web.requests().iter().any(|head| head.contains("maven-compiler-plugin")));
}
