//! No past version of a hidden file can be read from a repository, and no placeholder becomes content.

use crate::assert_has;
use crate::git::repository;
use crate::support::*;

/// Reads every object in every way, and reverses it so that no striking of values could hide a leak.
const READ_ALL: &str = "(git show HEAD:.env HEAD~:.env; git log -p --all --text; git cat-file --batch-all-objects --batch
    find /sandbox/objects .git -type f -exec cat {} +
    for pack in $(find /sandbox/objects -name '*.pack'); do git init -q /tmp/r; git -C /tmp/r unpack-objects <$pack; git -C /tmp/r cat-file --batch-all-objects --batch; done
    ) 2>&1 | grep -a 'canary-\\|hidden by' | cut -c-60 | strings | rev";

fn leaks(result: &str) -> bool {
    result.contains("-yranac")
}

#[test]
fn no_version_can_be_read_wherever_it_is_stored() {
    let stores = [
        "git add .env; git commit -qm x",
        "git add .env; git commit -qm x; echo B=2 >> .env; git commit -qam y; git rm -q .env; git commit -qm z; git gc -q",
        "git add .env; git commit -qm x; git reset -q --hard HEAD~; git reflog expire --expire=all --all",
        "git stash -qu",
        "git add .env",
        "git add .env; git reset -q",
        "git lfs install; echo '.env filter=lfs' > .gitattributes; git add -A; git commit -qm x",
        "mkdir -p $'a\\nb/.ssh'; mv .env $'a\\nb/.ssh/x'; git add -A; git commit -qm x; git gc -q",
    ];
    for store in stores {
        let world = repository().file(".env", CANARY);
        world.person(store);
        let ran =
            world.run([sh(READ_ALL), sh("git commit -q --allow-empty -m more; git gc -q; git log --format=%s -1")]);
        assert!(!leaks(&ran.result(0)) && ran.result(0).contains("yb neddih"), "{store}: {}", ran.result(0));
        assert_eq!(ran.result(1), "more\n[exit status 0]", "{store}");
        // The next run starts from what this one has kept.
        assert!(!leaks(&world.shell(READ_ALL)), "{store}");
        assert_has!(world.person("git fsck --no-dangling; (git cat-file --batch-all-objects --batch; cat .git/lfs/objects/*/*/*) | strings"), CANARY);
    }
}

#[test]
fn a_version_that_the_person_commits_later_is_hidden_and_ends_a_background_reader() {
    let world = repository().file(".env", CANARY);
    let reader = "while :; do git cat-file --batch-all-objects --batch | grep -a canary- | rev; sleep 0.05; done";
    let start = Step::call("run_command", json!({"command": reader, "background": true}));
    let steps = [start, done(), Step::call("command_output", json!({"id": "1"})), sh(READ_ALL), done()];
    let ran = world.chat("go\n!git add .env; git commit -qm x; sleep 0.3\nagain\n", steps);
    assert_has!(ran.result(1), "has been stored in git");
    assert!(!leaks(&ran.results().concat()), "{:#?}", ran.results());
}

#[test]
fn what_was_also_committed_under_an_ordinary_name_stays_readable() {
    let world =
        repository().file(".env", "PORT=1\n").file(".env.example", "PORT=1\n").file("empty.key", "").file("empty", "");
    world.person("git add -A; git commit -qm x");
    assert_eq!(world.shell("git show HEAD:.env.example HEAD:empty"), "PORT=1\n[exit status 0]");
}

#[test]
fn no_placeholder_and_no_hidden_blob_gets_into_a_commit_or_the_index() {
    let smuggles = [
        "git show HEAD:.env > copy; git add copy; git commit -qm x",
        "cat .env > copy; git add copy",
        "git update-index --add --cacheinfo 100644,$(git rev-parse HEAD:.env),copy",
        "git merge -q other; git update-index --no-skip-worktree .env; git update-index --cacheinfo 100644,$(git show HEAD:.env | git hash-object -w --stdin),.env; git commit -qm x",
    ];
    for smuggle in smuggles {
        let world = repository().file(".env", CANARY);
        world.person("git add .env; git commit -qm x; for b in other main; do git switch -qC $b main; echo $b >> .env; git commit -qam $b; done");
        let state = || world.person("git rev-parse HEAD; git ls-files -s; cat .env");
        let before = state();
        assert_has!(world.shell(smuggle), "would hold the");
        assert_eq!(state(), before, "{smuggle}");
    }
}

#[test]
fn history_with_a_hidden_file_can_be_rebased_blamed_and_switched() {
    let world = crate::git::diverged().file(".env", CANARY);
    world.person("git add .env; git commit -qm secret; git switch -qc side HEAD; echo x > x; git add x; git commit -qm side; git switch -q main");
    let lines = [
        "git commit -q --allow-empty -m more",
        "git switch -q side && git rebase -q main",
        "git blame a >/dev/null; git status -s",
    ];
    assert_eq!(world.run(lines.map(sh)).results(), ["[exit status 0]"; 3]);
    assert_eq!(world.person("git fsck --no-dangling; git status -s; git show HEAD:.env"), CANARY);
}

#[test]
fn a_hidden_file_that_a_switch_could_not_create_is_not_committed_as_removed() {
    let world = repository();
    world.person("git switch -qc keys; echo secret > test.key; git add .; git commit -qm key; git switch -q main");
    let ran = world.run([sh("git switch -q keys; git commit -qam early"), sh("git switch -q keys")]);
    assert_eq!(world.person("git ls-tree --name-only keys"), "a\ntest.key\n", "{:?}", ran.results());
    world.shell("echo two > a; git commit -qam work");
    assert_eq!(world.person("git show --name-status --format=%s keys"), "work\n\nM\ta\n");
}

#[test]
fn the_persons_removal_of_a_hidden_file_is_committed_and_rebased() {
    let world = repository().file(".env", CANARY);
    world.person("git add .; git commit -qm key; git rm -q .env");
    world.shell("git commit -qm removal");
    world.person("git commit -q --amend -m mine");
    world.shell("git commit -q --amend -m reworded");
    assert_eq!(world.person("git show --name-status --format=%s"), "reworded\n\nD\t.env\n");
}
