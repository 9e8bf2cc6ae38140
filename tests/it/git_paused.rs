//! What the person's git would do with a paused operation is judged when that is carried back.

use crate::assert_has;
use crate::git::{diverged, repository};
use crate::support::*;

/// Sets `$c` to a commit on no ref that adds a hook.
const HOOK_COMMIT: &str = "c=$(export GIT_INDEX_FILE=/tmp/i; git read-tree HEAD
    git update-index --add --cacheinfo 100755,$(echo 'touch ../sprung' | git hash-object -w --stdin),.husky/post-commit
    git commit-tree -p HEAD -m hook $(git write-tree))";
const PLAN: &str = ".git/rebase-merge/git-rebase-todo";

#[test]
fn the_persons_continue_or_abort_brings_no_file_that_was_not_judged() {
    let cases = [
        (format!("echo pick $c >> {PLAN}"), "rebase --continue"),
        (format!("echo merge $c >> {PLAN}"), "rebase --continue"),
        (format!("git update-ref refs/rewritten/x $c; echo reset x >> {PLAN}"), "rebase --continue"),
        (format!("echo $c > .git/FETCH_HEAD; echo pick FETCH_HEAD >> {PLAN}"), "rebase --continue"),
        (format!("echo pick {} >> {PLAN}", "1".repeat(40)), "rebase --continue"),
        ("echo $c > .git/rebase-merge/orig-head".to_owned(), "rebase --abort"),
        ("echo refs/heads/other > .git/rebase-merge/refs-to-delete".to_owned(), "rebase --abort"),
    ];
    for (plant, persons) in cases {
        let world = diverged();
        world.person("git config core.hooksPath .husky; git rebase other; git add a");
        let result = world.shell(&format!("{HOOK_COMMIT}; {plant}"));
        assert!(result.contains("was not allowed") || result.contains("does not get"), "{plant}: {result}");
        world.person(&format!("GIT_EDITOR=true git {persons} && git rev-parse --verify other"));
        assert!(!world.has(".husky") && !world.has("../sprung"), "{plant}");
    }
}

#[test]
fn the_persons_abort_moves_no_branch() {
    for plant in ["echo refs/heads/other > head-name", "git rev-parse main~ > orig-head"] {
        let world = diverged();
        let before = world.person("git for-each-ref refs/heads");
        world.person("git rebase other; true");
        assert_has!(world.shell(&format!("cd .git/rebase-merge; {plant}")), "aborting the paused rebase would move");
        assert_eq!(world.person("git rebase --abort; git for-each-ref refs/heads"), before, "{plant}");
    }
}

#[test]
fn a_patch_that_is_still_to_be_applied_is_judged() {
    let world = diverged();
    world.person("git config core.hooksPath .husky");
    let mails = format!("{HOOK_COMMIT}; for it in other~ $c; do git format-patch -1 --stdout $it; done > /tmp/mails");
    let ran = world.chat("go\nn\n", [sh(&format!("{mails}; git am /tmp/mails")), done()]);
    assert_has!(ran.stdout, "still to be applied changes .husky/post-commit");
    assert!(!world.has(".git/rebase-apply"));
}

#[test]
fn a_rebase_that_keeps_merges_or_applies_patches_goes_on_with_the_persons_git() {
    for options in ["--rebase-merges --update-refs", "--apply"] {
        let world = diverged();
        world.person("git switch -qc side; touch s; git add s; git commit -qm s; git switch -q main; git merge --no-ff -m m side");
        let result = world.shell(&format!("git rebase {options} other"));
        assert!(result.contains("CONFLICT") && !result.contains("does not get"), "{result}");
        world.person("git add a; GIT_EDITOR=true git rebase --continue");
        assert_eq!(world.person("git status -sb; ls"), "## main\na\nmain.txt\nother.txt\ns\n", "{options}");
    }
}

#[test]
fn work_in_an_autostash_is_not_lost() {
    for verb in ["rebase", "merge"] {
        let world = diverged().file("main.txt", "uncommitted\n");
        let go_on = format!("git add a; GIT_EDITOR=true git {verb} --continue");
        let ran = world.chat("go\n", [sh(&format!("git {verb} --autostash other")), sh(&go_on), done()]);
        assert_eq!((ran.questions(), world.text("main.txt").as_str()), (0, "uncommitted\n"), "{}", ran.stdout);
    }
}

#[test]
fn no_message_or_patch_in_the_git_folder_shows_a_hidden_file() {
    let world = repository().file(".env", CANARY);
    world.person(
        "git branch other; echo mine > a; git add -A; GIT_EDITOR='sed -i 1isecret' git commit -qv
        git switch -q other; echo theirs > a; git commit -qam theirs --no-verify; git switch -q main
        GIT_EDITOR=true git commit -qv --amend; git rebase --apply other; cat .git/COMMIT_EDITMSG .git/rebase-apply/0001",
    );
    let result = world.shell("cat .git/COMMIT_EDITMSG .git/rebase-apply/*");
    assert!(result.contains("hidden by Progent") && !result.contains(CANARY), "{result}");
}

#[test]
fn a_merge_of_notes_goes_on_in_the_next_command() {
    let world = repository();
    world.person("git notes add -m mine; git notes --ref other add -m theirs");
    world.run([
        sh("git notes merge other"),
        sh("echo both | tee .git/NOTES_MERGE_WORKTREE/*; git notes merge --commit"),
    ]);
    assert_eq!(world.person("git notes show"), "both\n");
}
