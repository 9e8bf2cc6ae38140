//! A file is hidden for what it holds, wherever a command or a tool could read it.

use crate::assert_has;
use crate::git::repository;
use crate::support::site::{HOST, Site};
use crate::support::*;

pub fn setting() -> String {
    format!("API_TOKEN={CANARY}\n")
}

/// Whether the model got the canary, also from `rev`, which no striking of values would stop.
pub fn leaks(ran: &Ran) -> bool {
    ran.leaked() || json!(ran.requests).to_string().contains("-yranac")
}

fn search(pattern: &str) -> Step {
    Step::call("search_files", json!({"pattern": pattern}))
}

fn is_shown(world: &World, file: &str) -> bool {
    let ran = world.run([sh(&format!("rev {file}")), read(file)]);
    assert_eq!(ran.result(0).contains("-yranac"), ran.result(1).contains(CANARY), "{:#?}", ran.results());
    leaks(&ran)
}

#[test]
fn a_credential_hides_a_file_of_any_name_from_commands_and_tools() {
    let key = format!("-----BEGIN PRIVATE KEY-----\\n{CANARY}AAAA\\n-----END PRIVATE KEY-----\\n");
    let files = [
        (".npmrc", format!("//npm.example/:_authToken={CANARY}")),
        ("deploy/prod.env", format!("\u{feff}DATABASE_URL=postgres://app:{CANARY}@db.example/app\r\n")),
        ("terraform.tfstate", json!({"attributes": {"password": CANARY}}).to_string()),
        ("account.json", format!(r#"{{"private_key": "{key}"}}"#)),
        ("kubeconfig", format!("users:\n- user:\n    token: {CANARY}\n")),
    ];
    let world = files.iter().fold(repository(), |world, (name, text)| world.file(name, text));
    world.person("iconv -f utf-8 -t utf-16 kubeconfig >wide; ln kubeconfig twin; git init -q --bare mirror.git");
    world.person(&format!("git -C mirror.git config http.extraHeader 'X-Login: {CANARY}'"));
    let names = Vec::from_iter(files.iter().map(|(name, _)| *name).chain(["wide", "twin", "mirror.git/config"]));
    let all = sh(&format!("cat {} | tr -d '\\0' | rev", names.join(" ")));
    let ran = world.run(
        [all, search("canary-5"), edit("kubeconfig", "users", "x")].into_iter().chain(names.iter().map(|it| read(it))),
    );
    assert!(!leaks(&ran), "{:#?}", ran.results());
    assert_has!(ran.result(0), "read a placeholder", "/reveal");
    assert_has!(ran.result(1), "No matches", "8 files withheld for holding a secret");
    ran.results()[2..].iter().for_each(|result| assert_has!(result, "Denied", "read_secret"));
}

#[test]
fn a_refusal_advises_a_rule_only_if_that_would_open_the_file() {
    let world = World::new().file(".env", &setting()).file("deploy.conf", &setting());
    let ran = world.run([read(".env"), read("deploy.conf")]);
    assert_has!(ran.result(0), "/reveal PATH");
    assert!(!ran.result(0).contains("the policy file needs"), "{}", ran.result(0));
    assert_has!(ran.result(1), "/reveal PATH", "the policy file needs \"read_secret\"");
}

#[test]
fn a_policy_can_open_one_kind_and_no_policy_opens_a_key() {
    let rule = json!([{"effect": "allow", "conditions": {"kind": {"const": "named_secret"}}}]);
    let world = World::new().rules(json!({"read_secret": rule})).file("a", &setting());
    let world = world.file("b", &format!("https://me:{CANARY}@a.example"));
    assert_eq!([is_shown(&world, "a"), is_shown(&world, "b")], [true, false]);
    assert!(!is_shown(&world.var("OPENAI_API_KEY", CANARY), "a"));
}

#[test]
fn a_known_value_hides_a_file_even_in_a_commit_or_in_build_output() {
    let known: [fn(World) -> World; 3] = [
        |world| world.var("OPENROUTER_API_KEY", CANARY),
        |world| world.var("PIN", CANARY).config("network: {credentials: [{env: PIN, hosts: [a.invalid]}]}"),
        |world| world.var("PIP_INDEX_URL", &format!("https://me:{CANARY}@a.invalid/simple")),
    ];
    for make_known in known {
        let world =
            make_known(repository()).file("notes.txt", CANARY).file("package.json", "{}").file("dist/a.js", CANARY);
        world.person("git add notes.txt; git commit -qm x; git gc -q");
        world.person(&format!("git commit -q --allow-empty -m y; echo {CANARY} >.git/description"));
        let line = "(cat notes.txt dist/a.js .git/description; git show HEAD:notes.txt; git log -p) | rev";
        let ran = world.run([sh(line), read("notes.txt"), sh("touch new; git add -A .; git commit -qm z")]);
        assert!(!leaks(&ran), "{:#?}", ran.results());
        assert_eq!(world.person("git log -1 --format=%s; git show HEAD:notes.txt"), format!("z\n{CANARY}"));
    }
}

#[test]
fn what_is_committed_installed_or_the_agents_own_stays_usable() {
    let world = repository().file("fixture.env", &setting()).file("vendor/lib/test.env", &setting());
    let world = world.file("env/pyvenv.cfg", "").file("env/a.env", &setting());
    world.person("git add fixture.env; git commit -qm x; echo B=2 >>fixture.env");
    let by_command = format!("echo {} >draft; mv draft by-command; sleep 0.2; cat by-command", setting().trim());
    assert_has!(world.run([write("by-tool", &setting()), sh(&by_command)]).result(1), CANARY);
    world.person("echo B=2 >>by-tool; git add by-tool");
    for file in ["fixture.env", "vendor/lib/test.env", "env/a.env", "by-tool", "by-command"] {
        assert!(is_shown(&world, file), "{file}");
    }
    assert_has!(world.shell("git commit -qm y; git show HEAD:by-tool"), CANARY);

    world.person("echo SECRET=r7Kq2mXw9Rt4Wb8N | tee -a by-tool fixture.env");
    assert!(!is_shown(&world, "by-tool") && !is_shown(&world, "fixture.env"));
}

#[test]
fn nothing_that_a_command_does_unhides_a_file() {
    let plant = "git update-index --add --cacheinfo 100644,$(echo x | git hash-object -w --stdin),build/prod.env";
    for (before, line) in [
        ("", "git add -f build/prod.env; git commit -qm x".to_owned()),
        ("", format!("{plant}; git commit -qm x")),
        ("git add build", "git commit -qm x".to_owned()),
        ("git add build; git stash -q; git stash apply -q", "git update-ref HEAD stash; git branch b stash".to_owned()),
        ("", "git rm -qr --cached build/kept; git commit -qm x; touch build/CACHEDIR.TAG".to_owned()),
        (
            "",
            "mkdir -p vendor/a; mv build vendor/a; cp -l build/prod.env vendor/a; chmod 600 build/prod.env".to_owned(),
        ),
    ] {
        let world = repository().file("package.json", "{}").file("build/kept", "");
        world.person("git add .; git commit -qm build");
        world.put("build/prod.env", &setting());
        world.person(before);
        let look =
            || sh("(find . -name prod.env | xargs cat; git cat-file --batch-all-objects --batch) | strings | rev");
        assert!(!leaks(&world.run([sh(&line), look()])), "{line}");
        assert!(!leaks(&world.run([look(), read("build/prod.env")])), "{line}");
        assert_eq!(world.text("build/prod.env"), setting());
    }
}

#[test]
fn what_is_staged_or_stashed_is_hidden_until_the_person_commits_it() {
    for (store, commit) in [
        ("git add prod.env", ""),
        ("git stash -qu", "git stash pop -q"),
        ("git add prod.env; git reset -q; mv prod.env ..", "mv ../prod.env ."),
    ] {
        let world = repository().file("prod.env", &setting());
        world.shell("git status");
        world.person(store);
        let look = || sh("git cat-file --batch-all-objects --batch | strings | rev");
        assert!(!leaks(&world.run([look()])), "{store}");
        world.person(&format!("{commit}\ngit add prod.env; git commit -qm x"));
        assert!(leaks(&world.run([look()])) && is_shown(&world, "prod.env"), "{store}");
    }
}

#[test]
fn stashing_a_published_fixture_under_another_name_does_not_hide_it() {
    let world = repository().file("a.env", &setting());
    world
        .person("git add .; git commit -qm x; git mv a.env b.env; git commit -qm y; git rm -q b.env; git commit -qm z");
    world.shell("git status");
    world.person("git checkout -q HEAD~ b.env; git stash -q");
    assert_has!(world.shell("git show HEAD~:b.env"), CANARY);
}

#[test]
fn folders_on_path_toolchains_and_added_folders_are_examined_too() {
    let secrets =
        ["tools/bin/.env", "tools/bin/deploy", "tools/share/a/login", "home/.nvm/v1/etc/npmrc", "added/a/prod.env"];
    let world = secrets.iter().fold(World::new(), |world, name| world.file(&format!("../{name}"), &setting()));
    let world =
        world.file("../tools/lib/ca.pem", "-----BEGIN CERTIFICATE-----").file("../tools/bin/hello", "echo hello");
    world.person("chmod +x ../tools/bin/hello; ln -s tools ../linked");
    let path = format!("{}:{}", world.outside("linked/bin").display(), std::env::var("PATH").unwrap());
    let world = world.var("PATH", &path).flag("--add-dir ../added");
    let files = secrets.map(|name| world.outside(&name.replace("tools", "linked")).display().to_string());
    let ran = world.run([
        sh(&format!("rev {}; hello; cat ../linked/lib/ca.pem", files.join(" "))),
        read(&files[3]),
        read(&files[4]),
    ]);
    assert!(!leaks(&ran), "{:#?}", ran.results());
    assert_eq!(ran.result(0).matches("yb neddih").count(), secrets.len(), "{}", ran.result(0));
    assert_has!(ran.result(0), "hello", "BEGIN CERTIFICATE");

    let only_src = json!({"read_file": {"file_path": "^src/"}, "run_command": {}});
    assert_eq!(world.policy(only_src).shell("hello"), "hello\n[exit status 0]");
}

#[test]
fn a_token_in_the_path_of_an_index_is_put_back_only_there_and_after_a_yes() {
    let (world, site) = Site::in_world();
    let world = world.file(&format!("../web/{CANARY}/simple/page"), &format!("next: /{CANARY}/files"));
    let world = world.file("../home/.npmrc", &format!("registry=https://{HOST}/{CANARY}/simple"));
    let world = world.var("PIP_INDEX_URL", &format!("https://{HOST}/{CANARY}/simple"));
    let world = world.rules(json!({"connect": [[0, 0, {"host": {"const": HOST}}, 0]]}));
    let line = format!(
        "(cat ~/.npmrc; env; curl -s $PIP_INDEX_URL/page; curl -s https://{HOST}/log/${{PIP_INDEX_URL#*invalid/}}) | rev"
    );
    let ran = world.chat("go\ny\n", [sh(&line), done()]);
    assert!(!leaks(&ran) && !ran.stdout.contains(CANARY), "{}", ran.stdout);
    assert_has!(ran.result(0), ":txen");
    let requests = site.requests();
    assert_eq!((ran.questions(), &requests[0]), (1, &format!("GET /{CANARY}/simple/page")));
    assert!(requests[1].starts_with("GET /log/") && !requests[1].contains(CANARY));
}

#[test]
fn a_reveal_can_be_kept_for_the_workspace_and_revoked() {
    let world = World::new().file("prod.env", &format!("REGION=north-of-here\n{}", setting()));
    let copy = || sh("cp prod.env /tmp/a; cat /tmp/a; wc -l </tmp/a");
    world.chat("/reveal --always prod.env\n", []);
    let ran = world.run([copy(), read("prod.env")]);
    assert_has!(ran.result(0), "north-of-here\nAPI_TOKEN=[revealed value removed]\n2");
    assert_has!(ran.result(1), "Denied");
    assert_has!(world.chat("/grants\n/grants revoke 1\n", []).stdout, "reveal where file_path is \"prod.env\"");
    assert_has!(world.run([copy()]).result(0), "hidden by Progent");
}

#[test]
fn a_workspace_that_holds_the_home_folder_is_refused() {
    for workspace in ["../home", ".."] {
        let world = World::new().flag(&format!("-w {workspace}"));
        for ran in [world.run([]), world.cli(&["mcp", "-w", workspace])] {
            assert!(ran.status == 2 && ran.stderr.contains("your whole home folder"), "{ran:?}");
        }
    }
}

#[test]
fn doctor_names_the_files_that_their_content_hides() {
    let world = World::new().file("prod.env", &setting()).file(".env", &setting());
    assert_has!(world.cli(&["doctor"]).stdout, "1 file hidden for holding a secret: prod.env\n");
}

#[test]
fn a_key_among_the_tests_is_shown_once_it_is_committed() {
    let key = format!("-----BEGIN PRIVATE KEY-----\n{CANARY}AAAA\n-----END PRIVATE KEY-----\n");
    let world = repository().file("tests/server.key", &key);
    assert!(!is_shown(&world, "tests/server.key"));
    world.person("git add .; git commit -qm x");
    assert!(is_shown(&world, "tests/server.key"));
}

#[test]
fn a_file_that_was_taken_out_of_the_repository_is_hidden_in_its_history_too() {
    let world = repository().file(".npmrc", &format!("//a.example/:_authToken={CANARY}"));
    world.person("git add .; git commit -qm x; git rm -q --cached .npmrc; git commit -qm y");
    let look = || sh("(git show main~:.npmrc; cat .npmrc) | rev");
    assert!(!leaks(&world.run([look(), sh("git update-ref --no-deref HEAD main~"), look()])));
}

#[test]
fn an_edit_that_the_person_allows_does_not_make_the_secret_the_agents_own() {
    let world =
        World::new().rules(json!({"read_secret": [[0, 1, {}, 2]]})).file("prod.env", &format!("A=1\n{}", setting()));
    world.chat("go\ny\ny\n", [read("prod.env"), edit("prod.env", "A=1", "A=2"), done()]);
    assert!(world.text("prod.env").starts_with("A=2") && !is_shown(&world, "prod.env"));
}

#[test]
fn in_an_added_folder_only_its_own_packages_and_build_output_are_spared() {
    let files = ["prod.env", "dist/a.env", "node_modules/b/a.env"].map(|name| format!("../vendor/acme/app/{name}"));
    let world = files.iter().fold(World::new(), |world, file| world.file(file, &setting()));
    let world = world.file("../vendor/acme/app/package.json", "{}").flag("--add-dir ../vendor/acme/app");
    assert_eq!(files.map(|file| is_shown(&world, &file)), [false, true, true]);
}

#[test]
fn the_name_of_an_indexs_user_is_no_key() {
    let world =
        World::new().var("PIP_INDEX_URL", "https://oauth2accesstoken@a.invalid/simple").file("a", "oauth2accesstoken");
    assert_has!(world.shell("cat a"), "oauth2accesstoken");
}
