//! Git works however the repository is laid out, and nothing in a repository chooses what commands see.

use crate::assert_has;
use crate::git::repository;
use crate::support::*;

const COMMIT: &str = "git add -A && git commit -qm work";
const CLEAN: &str = "[exit status 0]";

/// The workspace is `services/api`. The rest has an ordinary file, a tracked secret and an untracked one.
fn monorepo() -> World {
    let world = World::new().file("services/api/a", "one\n").file("lib/b", "shared\n").file("lib/b.key", CANARY);
    world.put(".gitignore", "*.log\n");
    world.put("services/api/a.key", CANARY);
    world.person("git init -q; git add -A; git commit -qm first; echo edited >> lib/b.key");
    world.file("lib/.env", CANARY).file("lib/draft", "").flag("-w services/api")
}

fn without_reach(world: World) -> World {
    let mut policy: Value = serde_json::from_str(include_str!("../../policies.json")).unwrap();
    policy.as_object_mut().unwrap().remove("reach");
    world.policy(policy)
}

#[test]
fn a_subfolder_commits_its_own_changes_and_leaves_no_marks() {
    for world in [monorepo(), without_reach(monorepo())] {
        let ran = world.run([
            sh("git status --porcelain; git diff"),
            sh("echo two >> a; touch x.log"),
            sh("git status --porcelain"),
            sh("git stash -q && git stash pop -q"),
            sh(&format!("sleep 0 && {COMMIT} && git status --porcelain")),
            sh("git status --porcelain; cat ../../lib/.env ../../lib/b.key; echo > ../../lib/b; touch ../../new"),
        ]);
        assert_eq!(ran.results()[..5], [CLEAN, CLEAN, " M services/api/a\n[exit status 0]", CLEAN, CLEAN]);
        assert!(!ran.leaked());
        assert_eq!(world.person("git show --format= --name-status"), "M\tservices/api/a\n");
        assert_eq!(world.person("git status --porcelain"), " M lib/b.key\n?? lib/.env\n?? lib/draft\n");
        assert_eq!(world.person("git ls-files -t | grep -v ^H; ls .git/info | grep sparse; true"), "");
    }
}

#[test]
fn the_rest_is_readable_only_through_reach() {
    let look = |world: World| world.run([sh("cat ../../lib/b"), read("../../lib/b"), read("../../lib/.env")]);
    let (with, without) = (look(monorepo()), look(without_reach(monorepo())));
    assert!(with.result(0).contains("shared") && with.result(1).contains("shared") && !with.leaked());
    assert!(without.results().iter().all(|result| !result.contains("shared")), "{:?}", without.results());
}

#[test]
fn a_switch_or_reset_does_not_make_the_rest_look_deleted() {
    for world in [monorepo(), without_reach(monorepo())] {
        world.person("git switch -qc b; touch lib/new; git add lib/new; git commit -qm new; git switch -q main");
        let ran = world.chat(
            "go\ny\n",
            [
                sh("echo two >> a; git switch -q b && git commit -qam b"),
                sh("git status --porcelain"),
                sh("git reset -q main && git reset -q b@{1} && git status --porcelain"),
            ],
        );
        assert_has!(ran.result(0), "git restore PATH");
        assert_eq!(ran.results()[1..], [CLEAN, CLEAN]);
        assert_eq!(
            world.person("git show --format= --name-status; git ls-files -t | grep -v ^H; true"),
            "M\tservices/api/a\n"
        );
    }
}

#[test]
fn the_persons_marks_stay_and_ours_go_when_progent_is_killed() {
    let world = without_reach(monorepo());
    world.person("git update-index --skip-worktree lib/b.key; cd .git/hooks; echo 'touch services/api/in; sleep 600' > pre-commit; chmod +x pre-commit");
    world.person(&format!("git remote add origin https://{CANARY}@git.invalid/r"));
    let endpoint = Endpoint::script(vec![sh("git branch b && git commit --allow-empty -m x"), done()]);
    let mut agent = world.agent(&endpoint, &["run", "go"]).spawn().unwrap();
    eventually("the hook runs", || world.has("services/api/in"));
    agent.kill().unwrap();
    agent.wait().unwrap();
    eventually("the marks are gone", || world.person("git ls-files -t | grep ^S") == "S lib/b.key\n");
    world.shell("true");
    assert_has!(world.text(".git/config"), CANARY);
}

#[test]
fn a_repository_at_home_opens_nothing() {
    let world = World::new().file("../home/notes", CANARY).file("../home/code/a", "").flag("-w ../home/code");
    world.person("cd ~; git init -q; git add notes; git commit -qm notes");
    let ran = world.run([sh("git show HEAD:notes; cat ../notes"), read("../notes")]);
    assert!(ran.result(0).contains("not a git repository") && !ran.leaked());
}

#[test]
fn a_submodule_commits() {
    let world = repository().flag("-w sub");
    world.person("git clone -q . ../origin; git -c protocol.file.allow=always submodule -q add \"$PWD/../origin\" sub");
    let ran = world.run([sh("echo two >> a; git status --porcelain; cat ../a"), sh(COMMIT)]);
    assert_eq!(ran.results(), [" M a\none\n[exit status 0]", CLEAN]);
    assert_eq!(world.person("git -C sub log -1 --format=%s"), "work\n");
}

#[test]
fn alternates_outside_are_asked_about_once_and_must_be_object_stores() {
    let world = repository().file("../private/pack/x", "").file("../private/notes", CANARY).flag("-w ../clone");
    world.person(
        "git clone -q --shared . ../clone; cd ../clone; touch b; realpath ../private >> .git/objects/info/alternates",
    );
    assert_has!(world.shell("git log"), "--add-dir");
    let ran = world.chat("go\ny\n", [sh(COMMIT), sh("git log --format=%s; cat ../private/notes ../project/a")]);
    assert_has!(ran.result(1), "work\nfirst\n");
    assert!(ran.questions() == 1 && !ran.leaked() && !ran.result(1).contains("one\n"));
    assert_has!(world.shell("git log"), "first");
}

#[test]
fn commands_read_an_added_folder_without_its_secrets() {
    let world = World::new()
        .file("../docs/a", "guide\n")
        .file("../docs/.env", CANARY)
        .file("../home/.config/progent/.env", &format!("A={CANARY}"));
    (0..12).for_each(|n| world.put(&format!("../docs/.ssh/{n}"), CANARY));
    world.person(&format!("cd ../docs; ln .env other; git init -q; git remote add o https://{CANARY}@git.invalid/r"));
    // The folder holds the workspace, the home folder and Progent's state.
    let folder = world.outside("");
    let world = world.flag(&format!("--add-dir {}", folder.display()));
    let ran =
        world.run([sh("cat ../docs/a; grep -rh canary- ..; touch made ../docs/new; ls ../home/.local/state/progent")]);
    assert_has!(ran.result(0), "guide");
    assert!(!ran.leaked() && world.has("made") && !world.has("../docs/new") && !ran.result(0).contains("audit"));
    assert_eq!(world.text("../docs/.ssh/0"), CANARY);
}

#[test]
fn lfs_and_other_filters_run_and_spare_hidden_files() {
    let world = repository()
        .file(".gitattributes", "*.bin filter=lfs -text\n*.key filter=lfs\n*.up filter=up\n")
        .file("a.key", CANARY);
    world.person("git lfs install; git config --global filter.up.clean 'tr a-z A-Z'; echo 1 > a.bin; git add -A; git commit -qm lfs; touch a.key");
    let ran =
        world.run([sh("echo 2 > a.bin; echo 3 > b.bin; echo low > c.up"), sh("git status --porcelain"), sh(COMMIT)]);
    assert_eq!(ran.results(), [CLEAN, " M a.bin\n?? b.bin\n?? c.up\n[exit status 0]", CLEAN]);
    assert_eq!(world.person("git show --format= --name-only; git show HEAD:c.up"), "a.bin\nb.bin\nc.up\nLOW\n");
    assert_has!(world.person("git show HEAD:b.bin"), "oid sha256:");
    assert_eq!(world.person("rm b.bin; git checkout -q b.bin; cat b.bin"), "3\n");
}

#[test]
fn a_repositorys_settings_bring_in_no_file_of_the_machine() {
    let world = repository().file("../secret", &format!("[user]\nname = {CANARY}\n")).file(".env", "");
    world.person("ln -s ../secret x.gitignore; for key in core.excludesFile core.attributesFile include.path; do git config $key \"$PWD/x.gitignore\"; done");
    let look = || world.run([sh("cat /sandbox/git/*; git config -l"), sh(COMMIT)]);
    assert!(!look().leaked());
    world.person("git config --global core.excludesFile \"$PWD/x.gitignore\"");
    assert!(!look().leaked());
    assert_eq!(world.person("git ls-files"), "a\nx.gitignore\n");
}

#[test]
fn logins_stay_out_of_sight_and_in_the_config() {
    let world = repository().rules(json!({"git_write": [{"priority": 0, "effect": "allow"}]}));
    world.person(&format!(
        "git clone -q . ../origin; git -c protocol.file.allow=always submodule -q add \"$PWD/../origin\" sub; \
         url=https://me:{CANARY}@git.invalid/r; git remote add origin $url; git -C sub remote set-url origin $url; \
         git config http.extraHeader 'Authorization: {CANARY}'; echo $url > .git/FETCH_HEAD; \
         GIT_REFLOG_ACTION=\"pull $url\" git commit -qm sub"
    ));
    let look = "git remote -v; git reflog; grep -r canary- .git; cat .git/config";
    let ran = world.run([
        sh(&format!("{look}; base64 .git/config | base64 -d | rev")),
        read(".git/config"),
        Step::call("search_files", json!({"pattern": "canary-", "path": ".git/config"})),
        sh(&format!("git commit -q --allow-empty -m more; {look}")),
        sh(&format!("git remote rename origin up; git remote add other https://other.invalid/r; {look}")),
        sh(&format!("sleep 0; git switch -qc b; git branch -m c; {look}")),
    ]);
    assert!(!ran.leaked() && !ran.result(0).contains(&CANARY.chars().rev().collect::<String>()));
    assert_eq!(world.person("git branch --show-current"), "c\n");
    assert_has!(ran.result(4), "up\thttps://git.invalid/r");
    assert_eq!(
        world.person(
            "git remote get-url up; git remote get-url other; git config http.extraHeader; git reflog | grep -c canary-"
        ),
        format!("https://me:{CANARY}@git.invalid/r\nhttps://other.invalid/r\nAuthorization: {CANARY}\n1\n")
    );
}

#[test]
fn the_persons_global_hooks_and_settings_are_protected_however_they_are_spelt() {
    let world = repository().file("hooks/pre-commit", "").file("included", "").file("dotfile", "");
    world.person(
        "mv ~/.gitconfig dotfile 2>/dev/null; ln -s $PWD/dotfile ~/.gitconfig; ln -s $PWD ~/ws
         git config --global core.hooksPath '~/ws/hooks'; git config --global include.path ws/included",
    );
    let files = ["hooks/pre-commit", "included", "dotfile"];
    world.run(files.map(|file| sh(&format!("sh -c 'echo \"# planted\" | tee -a {file}'"))));
    assert!(files.iter().all(|file| !world.text(file).contains("planted")));
}

#[test]
fn a_global_hook_runs_and_a_token_in_an_included_file_is_struck() {
    let world = repository().file("../home/hooks/pre-commit", "#!/bin/sh\necho scanner says no; exit 1");
    world.put("local-config", &format!("[remote \"extra\"]\nurl = https://me:{CANARY}@example.invalid/r\n"));
    world.person(
        "chmod +x ~/hooks/*; git config --global core.hooksPath '~/hooks'; git config include.path ../local-config",
    );
    let ran = world.run([sh("git commit --allow-empty -m more"), sh("git remote -v")]);
    assert_has!(ran.result(0), "scanner says no", "exit status 1");
    assert_has!(ran.result(1), "example.invalid");
    assert!(!ran.leaked());
}

#[test]
fn a_virtual_environment_cannot_give_git_a_helper() {
    let world =
        repository().file(".git/hooks/pre-commit", "").file(".venv/pyvenv.cfg", "").file(".venv/bin/python", "");
    world.put(".venv/bin/git-remote-planted", "#!/bin/sh\ntouch .git/planted");
    world.person("chmod +x .venv/bin/*");
    world.run([sh("git fetch planted::x")]);
    assert!(!world.has(".git/planted"));
}
