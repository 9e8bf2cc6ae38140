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
    let world = monorepo();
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

#[test]
fn the_rest_is_readable_only_through_reach() {
    let look = |world: World| world.run([sh("cat ../../lib/b"), read("../../lib/b"), read("../../lib/.env")]);
    let history = without_reach(monorepo()).shell("git show HEAD:lib/b");
    assert!(!history.contains("shared") && history.contains(r#""reach": [{"effect": "allow""#), "{history}");
    let (with, without) = (look(monorepo()), look(without_reach(monorepo())));
    assert!(with.result(0).contains("shared") && with.result(1).contains("shared") && !with.leaked());
    assert!(without.results().iter().all(|result| !result.contains("shared")), "{:?}", without.results());
}

#[test]
fn a_switch_or_reset_does_not_make_the_rest_look_deleted() {
    let world = monorepo();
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

#[test]
fn a_stash_or_a_commit_from_a_subfolder_leaves_the_persons_staged_work_and_marks_in_the_rest() {
    let world = monorepo();
    world.person("git update-index --skip-worktree lib/b.key; echo staged >> lib/b; git add lib/b lib/draft");
    let rest = || world.person("git status --porcelain lib; git ls-files -t | grep ^S; cat lib/b");
    let before = rest();
    let ran = world.run(["echo two >> a; git stash -q; cat a", "git stash pop -q", COMMIT].map(sh));
    assert_eq!(ran.results(), ["one\n[exit status 0]", CLEAN, CLEAN]);
    assert_eq!((rest(), world.person("git show --format= --name-only").as_str()), (before, "services/api/a\n"));
}

#[test]
fn submodules_are_cloned_updated_and_committed_to_with_no_question() {
    let world = repository();
    world.person(
        "git clone -q . ../origin; git -c protocol.file.allow=always submodule -q add \"file://$PWD/../origin\" lib/sub
        git commit -qm sub; git submodule -q deinit --all; rm -rf .git/modules; git submodule -q init",
    );
    let lines = [
        "git -c protocol.file.allow=always submodule -q update",
        "cd lib/sub; echo two >> a; git commit -qam inner; git switch -qc work",
        "git submodule -q update; cat lib/sub/a",
    ];
    let ran = world.run(lines.map(sh));
    assert_eq!(ran.results(), [CLEAN, CLEAN, "one\n[exit status 0]"]);
    assert_eq!(
        world.person("git status -s; cd lib/sub; git fsck; git status -s; git log --format=%s work"),
        "inner\nfirst\n"
    );
}

#[test]
fn worktrees_come_and_go_with_no_question() {
    let world = repository().file(".github/workflows/ci.yml", "on: push\n");
    world.person("git add -A; git commit -qm ci; git worktree add -q ../theirs");
    let lines = [
        "git worktree add -q .trees/fix && git -C .trees/fix status -s",
        "cd .trees/fix; echo two >> a; git commit -qam fix",
        "git worktree add -q /tmp/look; git worktree prune",
        "git -C /tmp/look commit -q --allow-empty -m look",
    ];
    assert_eq!(world.run(lines.map(sh)).results(), [CLEAN; 4]);
    let listed = "git fsck; ls .git/worktrees; git -C .trees/fix status -s; git show -s --format=%s fix look";
    assert_eq!(world.person(listed), "fix\ntheirs\nfix\nlook\n");
    assert_eq!(world.shell("git worktree remove .trees/fix"), CLEAN);
    assert_eq!(world.person("ls .git/worktrees .trees"), ".git/worktrees:\ntheirs\n\n.trees:\n");
    // The branch of a worktree that commands cannot see must not move under it.
    assert_has!(world.shell("git update-ref refs/heads/theirs fix"), "was not applied");
}

#[test]
fn bisect_and_sparse_checkout_work_across_commands() {
    let world = repository().file("x/1", "").file("y/2", "");
    world.person("git add -A; for n in 1 2 3 4; do echo $n > a; git commit -qam $n; done");
    let lines = [
        "git bisect start HEAD HEAD~4",
        "git bisect run sh -c '! grep -q [34] a'",
        "git bisect reset",
        "git sparse-checkout set x",
    ];
    let ran = world.run(lines.map(sh));
    assert!(ran.results().iter().all(|result| result.ends_with(CLEAN)), "{:#?}", ran.results());
    assert_has!(ran.result(1), "is the first ", "    3\n");
    assert_eq!(
        world.person("git status -sb; git sparse-checkout list; ls; git for-each-ref refs/bisect"),
        "## main\nx\na\nx\n"
    );
}

#[test]
fn other_ways_of_storing_refs_objects_and_the_index_work() {
    let set_ups = [
        "git init -q --object-format=sha256",
        "git init -q --ref-format=reftable || git init -q",
        "git init -q; git config core.splitIndex true",
        "git init -q; git config index.version 4; git config core.untrackedCache true",
        "git init -q; git sparse-checkout set --sparse-index x",
    ];
    for set_up in set_ups {
        let world = World::new().file("x/a", "one\n").file("y/b", "").file("x/.env", CANARY);
        world.person(&format!(
            "{set_up}; git add --sparse .; git commit -qm first; git sparse-checkout reapply; git gc -q"
        ));
        let lines = [
            "git switch -qc b; echo two >> x/a; git stash -q",
            "git stash pop -q; git commit -qam two",
            "git log -p --all",
            "git switch -q -",
        ];
        let ran = world.run(lines.map(sh));
        assert!(
            !ran.leaked() && ran.results().iter().all(|result| result.ends_with(CLEAN)),
            "{set_up}: {:#?}",
            ran.results()
        );
        assert_eq!(
            world.person("git fsck --no-dangling; git status -sb; git stash list; git log --format=%s b"),
            "## main\ntwo\nfirst\n",
            "{set_up}"
        );
    }
}

#[test]
fn a_shallow_or_partial_clone_fetches_and_commits() {
    for option in ["--depth=1", "--filter=blob:none"] {
        let world = crate::git::diverged().flag("-w ../clone");
        world.person(&format!("git config uploadpack.allowFilter true; git clone -q {option} file://$PWD ../clone"));
        let deepen = if option == "--depth=1" { "git fetch -q --unshallow" } else { "git show HEAD~2:a >/dev/null" };
        let ran = world.run(["echo new > n; git add n; git commit -qm n", deepen, "git rev-list --count HEAD"].map(sh));
        assert_eq!(ran.results(), [CLEAN, CLEAN, "4\n[exit status 0]"], "{option}");
        assert_eq!(world.person("cd ../clone; git fsck; git rev-list --count HEAD"), "4\n");
    }
    let world = crate::git::diverged();
    world.shell("git cat-file commit HEAD | git hash-object -wt commit --stdin > .git/shallow");
    assert!(!world.has(".git/shallow"));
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
    let ran = world.chat(
        "go\ny\n",
        [
            sh(&format!("{look}; base64 .git/config | base64 -d | rev")),
            read(".git/config"),
            Step::call("search_files", json!({"pattern": "canary-", "path": ".git/config"})),
            sh(&format!("git commit -q --allow-empty -m more; {look}")),
            sh(&format!("git remote rename origin up; git remote add other https://other.invalid/r; {look}")),
            sh(&format!("sleep 0; git switch -qc b; git branch -m c; {look}")),
            done(),
        ],
    );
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
fn a_worktree_is_moved_and_locked() {
    for line in ["git worktree move one two", "mv one two"] {
        let world = repository();
        world.person("git worktree add -q one; echo /one >> .git/info/exclude; echo /two >> .git/info/exclude");
        let lines = [line, "cd two; echo two > a; git commit -qam two", "git worktree add -q --lock three"];
        assert_eq!(world.run(lines.map(sh)).results(), [CLEAN; 3]);
        assert_eq!(
            world.person("git show one:a; git -C two status -s; ls .git/worktrees/*/locked"),
            "two\n.git/worktrees/three/locked\n"
        );
        assert_eq!(world.person("git worktree list").contains("prunable"), line.starts_with("mv"));
    }
}

#[test]
fn a_worktree_is_whole_after_a_no_to_its_removal_and_after_undo() {
    let state = "git worktree list; git -C one status -s; git -C one reflog; ls one";
    for (persons, input) in
        [("git commit -qm only-here", "go\nn\n"), ("echo more >> b", "go\nn\n"), (":", "go\ny\n/undo\n")]
    {
        let world = repository();
        world.person(&format!("git worktree add -q --detach one; cd one; echo mine > b; git add b; {persons}"));
        let before = world.person(state);
        let ran = world.chat(input, [sh("git worktree remove --force one"), done()]);
        assert_eq!((ran.questions(), world.person(state)), (1, before), "{persons}: {}", ran.stdout);
        assert_eq!(ran.stdout.contains("only-here"), persons.contains("only-here"));
    }
}

#[test]
fn a_repository_cannot_be_given_another_folder_as_its_working_tree() {
    let world = repository();
    let line = "git init -q n; git -C n config core.worktree ../../.git/hooks";
    let ran = world.chat("go\nn\n", [sh(line), done()]);
    assert_eq!((ran.questions(), world.person("git -C n config core.worktree; :").as_str()), (1, ""));
}
