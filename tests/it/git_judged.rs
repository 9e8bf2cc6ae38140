//! Git is judged by what it did, however the line spelt it, and `/undo` takes that back.

use crate::assert_has;
use crate::git::{diverged, repository};
use crate::support::*;

const WORKFLOW: &str = ".github/workflows/ci.yml";

fn state(world: &World) -> String {
    world.person("git for-each-ref; git stash list; git symbolic-ref HEAD; git ls-files -s; git status -s; cat a")
}

#[test]
fn losing_the_persons_commits_asks_and_a_no_leaves_everything_as_it_was() {
    let lines = [
        "git branch -d --forc other",
        "git branch -D empty",
        "rm .git/packed-refs",
        "git reset -q --hard HEAD~",
        "git reset -q --hard base; git commit -q --allow-empty -m new",
        "git update-ref refs/heads/other base",
        "git checkout -q --detach; git branch -D main",
        "git stash clear",
        "python3 -c 'import os; os.system(\"git stash drop\")'",
    ];
    for line in lines {
        let world = diverged();
        world.person("git branch empty $(git commit-tree -p base -m empty base^{tree}); git switch -q base; echo mine > a; git stash -q; git switch -q main; git pack-refs --all");
        let before = state(&world);
        let ran = world.chat("go\nn\n", [sh(line), sh("git status -s"), done()]);
        assert_eq!((ran.questions(), state(&world)), (1, before), "{line}: {}", ran.result(0));
        assert_has!(ran.stdout, "on no ref");
        assert_eq!(ran.result(1), "[exit status 0]", "{line}");
    }
}

#[test]
fn rewriting_that_loses_nothing_asks_nothing() {
    let lines = [
        "git commit -q --amend -m other",
        "git rebase -q -Xtheirs other",
        "git reset -q --soft base; git commit -qm squashed",
        "git reset -q HEAD~",
        "git branch -d base; git branch -m other other/new; git tag v1; git tag -d v1",
        "git switch -qc mine; echo 1 > n; git add n; git commit -qm n; git switch -q main",
        "git stash pop -q",
        "git clean -n; git apply --check /dev/null; git notes add -m x",
    ];
    for line in lines {
        let world = diverged();
        world.person("echo mine > main.txt; git stash -q");
        let before = state(&world);
        let ran = world.chat("go\n", [sh(line), sh("git branch -D mine"), done()]);
        assert_eq!(ran.questions(), 0, "{line}: {}", ran.stdout);
        assert_eq!(state(&world) == before, line.contains("mine"), "{line}: {}", ran.result(0));
    }
}

#[test]
fn a_no_to_discarding_staged_work_puts_it_back_in_the_index_too() {
    let world = repository();
    world.person("echo staged >> a; git add a");
    let before = state(&world);
    assert_eq!(world.chat("go\nn\n", [sh("git reset -q --hard"), done()]).questions(), 1);
    assert_eq!(state(&world), before);
}

/// Commits a file with no write to the working tree.
fn plumbing(path: &str) -> String {
    format!("git update-index --add --cacheinfo 100644,$(echo planted | git hash-object -w --stdin),{path}")
}

#[test]
fn the_paths_of_new_commits_and_index_entries_are_judged() {
    for path in [WORKFLOW, ".env"] {
        let staged = plumbing(path);
        let elsewhere = format!(
            "export GIT_INDEX_FILE=/tmp/i; git read-tree HEAD; {staged}; git tag x $(git commit-tree -p HEAD -m x $(git write-tree))"
        );
        for line in [staged.clone(), format!("{staged}; git commit -qm x"), elsewhere] {
            let world = repository();
            let before = state(&world);
            let ran = world.chat("go\nn\n", [sh(&line), done()]);
            assert_eq!((ran.questions(), state(&world)), (usize::from(path == WORKFLOW), before), "{line}");
            assert_eq!(ran.stdout.contains("+planted"), path == WORKFLOW);
        }
    }
}

#[test]
fn a_file_that_was_allowed_or_is_the_persons_is_committed_with_no_further_question() {
    let world = repository().file(".envrc", "theirs\n");
    let steps = [
        write(WORKFLOW, "on: push\n"),
        sh("git add -A"),
        sh("git commit -qm ci; git rm -q .envrc; git commit -qm less"),
        done(),
    ];
    let ran = world.chat("go\ny\ny\n", steps);
    assert_eq!(
        (ran.questions(), world.person("git ls-files; git status -s").as_str()),
        (2, ".github/workflows/ci.yml\na\n")
    );
}

#[test]
fn only_the_persons_own_branches_vouch_for_a_file_and_at_once() {
    let world = repository().file(WORKFLOW, "old\n");
    world.person(&format!(
        "git add -A; git commit -qm old; for b in theirs stranger; do git switch -qc $b main; echo $b > {WORKFLOW}; git commit -qam $b; done
        git switch -q main; git update-ref refs/remotes/origin/pr stranger; git branch -qD stranger"
    ));
    let there_and_back = format!("git switch -q theirs && git status -s && cat {WORKFLOW} && git switch -q main");
    assert_eq!(world.shell(&there_and_back), "theirs\n[exit status 0]");
    let agents = format!("git switch -qc agent; {}; git commit -qm x; git switch -qf main", plumbing(WORKFLOW));
    world.chat("go\ny\n", [sh(&agents), sh("git branch pr origin/pr"), done()]);
    for branch in ["agent", "pr"] {
        assert_has!(world.shell(&format!("git checkout -q {branch} -- {WORKFLOW}")), "nobody can be asked");
        assert_eq!(world.text(WORKFLOW), "old\n", "{branch}");
    }
}

#[test]
fn undo_and_redo_cover_commits_branches_the_stash_and_the_index() {
    let world = diverged();
    world.person("echo mine > main.txt; git stash -q; echo staged > b; git add b");
    let before = state(&world);
    let lines = [
        "git switch -qc work; echo two > a; git commit -qam two",
        "git tag v1; git stash pop -q; git add .; git branch -D base",
    ];
    world.chat("go\n", lines.map(sh).into_iter().chain([done()]));
    let after = state(&world);
    let world = world.flag("--continue");
    assert_has!(world.chat("/undo\n", []).stdout, "refs/heads/work", "Undone");
    assert_eq!(state(&world), before);
    world.chat("/redo\n", []);
    assert_eq!(state(&world), after);
    world.chat("/undo\n", []);
    assert_eq!(state(&world), before);
}

#[test]
fn undo_leaves_commits_that_the_person_has_built_on() {
    for persons in ["git commit -q --allow-empty -m mine", "git tag mine"] {
        let world = repository();
        let ran = world.chat(&format!("go\n!{persons}\n/undo\n"), [sh("git commit -q --allow-empty -m agent"), done()]);
        assert_has!(ran.stdout, "you have built on its commits");
        assert_has!(world.person("git log --format=%s"), "agent");
    }
}

#[test]
fn a_commit_is_judged_whichever_ref_it_came_by() {
    for place in ["refs/notes/x", "refs/bisect/x", "ORIG_HEAD"] {
        let world = repository();
        let commit = format!("export GIT_INDEX_FILE=/tmp/i; git read-tree HEAD; {}", plumbing(WORKFLOW));
        let first = format!("{commit}; git update-ref {place} $(git commit-tree -p HEAD -m x $(git write-tree))");
        world.run([sh(&first), sh(&format!("git update-ref refs/heads/main {place}"))]);
        assert_eq!(world.person("git log --format=%s"), "first\n", "{place}");
    }
}

#[test]
fn the_persons_stash_does_not_become_the_agents_by_way_of_a_branch() {
    let world = repository();
    world.person("echo mine > a; git stash -q");
    let ran = world.chat("go\nn\n", [sh("git branch t stash; git stash drop"), sh("git branch -D t"), done()]);
    assert_eq!((ran.questions(), world.person("git show t:a").as_str()), (1, "mine\n"));
}
