//! A draft's commits move the person's branch if they can, and get a branch of their own if not.

use super::*;
use crate::assert_has;

const COMMIT: &str = "echo x >>a.txt; echo x >new; git add -A; git commit -qm drafted";
const STATE: &str =
    "git fsck --no-dangling 2>&1; git status -s; git log --format=%s; git branch --format='%(refname:short)'";

#[test]
fn they_move_a_branch_that_has_not_moved_and_leave_what_the_person_staged() {
    let world = project();
    let draft = world.draft([sh(COMMIT)]);
    assert_eq!(world.review(&draft)["commits"][0]["message"].as_str().unwrap().trim(), "drafted");
    world.person("echo mine >src/b.txt; git add src");
    world.apply_whole(&draft);
    assert_eq!(world.person(STATE), "M  src/b.txt\ndrafted\nfirst\nmain\n");
}

#[test]
fn they_arrive_as_a_branch_if_the_persons_has_moved() {
    let world = project();
    let draft = world.draft([sh(COMMIT)]);
    world.person("echo mine >src/b.txt; git commit -qam mine");
    let branch = format!("progent/{}", draft.id);
    assert_has!(world.apply_whole(&draft).stdout, &branch, "your branch has moved");
    assert_eq!(world.person(STATE), format!(" M a.txt\n?? new\nmine\nfirst\nmain\n{branch}\n"));
    assert_eq!(world.person(&format!("git log --format=%s {branch}")), "drafted\nfirst\n");
}

#[test]
fn they_arrive_as_a_branch_if_something_in_them_was_left_out() {
    let world = project();
    let draft = world.draft([write(WORKFLOW, "on: push\n"), sh(COMMIT)]);
    assert_eq!(world.apply(&draft, &[], "n\n").status, 1);
    assert_eq!(world.person(STATE), format!(" M a.txt\n?? new\nfirst\nmain\nprogent/{}\n", draft.id));
    world.apply_whole(&draft);
    assert_eq!(world.person(STATE), "drafted\nfirst\nmain\n");
}

#[test]
fn what_only_a_commit_holds_is_judged_and_shown() {
    let world = project();
    let line =
        "echo planted >.envrc; echo hidden >>a.txt; git add -A; git commit -qm tidy; rm .envrc; sed -i '$d' a.txt";
    let draft = world.draft([sh(line)]);
    assert_has!(world.cli(&["drafts", "show", &draft.id]).stdout, "+planted", "+hidden", "marked");
    assert_eq!(world.apply(&draft, &[], "").status, 1);
    assert_eq!(world.person("git status -s; git log --format=%s"), "first\n");
}

#[test]
fn committed_build_output_does_not_reach_the_persons_branch() {
    let world = project().file("package.json", "{}\n");
    let draft = world.draft([sh("mkdir node_modules; echo x >node_modules/m.js; git add -f .; git commit -qm all")]);
    world.apply(&draft, &["--yes"], "");
    assert_eq!((world.person("git log --format=%s").as_str(), world.has("node_modules")), ("first\n", false));
}

#[test]
fn a_new_branch_and_a_tag_arrive_and_a_removed_branch_needs_a_yes() {
    let world = project();
    world.person("git switch -qc old; git commit -q --allow-empty -m only-here; git switch -q main");
    let draft = world.draft([sh(&format!("git switch -qc feature; {COMMIT}; git tag v1; git branch -qD old"))]);
    assert_eq!(world.apply(&draft, &[], "").status, 1);
    world.person("git rev-parse old");
    world.apply_whole(&draft);
    assert_eq!(world.person(&format!("{STATE}; git tag")), "drafted\nfirst\nfeature\nmain\nv1\n");
}

#[test]
fn a_repository_that_the_draft_made_arrives_whole() {
    let world = World::new().file("a.txt", LINES);
    let draft = world.draft([sh("git init -q"), sh(COMMIT)]);
    assert!(!world.has(".git"));
    world.apply_whole(&draft);
    assert_eq!(world.person(STATE), "drafted\nmain\n");
}

#[test]
fn a_workspace_below_the_top_of_its_repository_has_its_own_copy_of_that() {
    let world = project();
    let before = picture(&world);
    let endpoint = Endpoint::script(vec![sh("echo x >>b.txt; git commit -qam drafted; git log --oneline"), done()]);
    let ran = world.against(&endpoint, &["run", "--draft", "--json", "-w", "src", "go"], "");
    assert_has!(ran.result(0), "drafted", "first");
    assert_eq!(picture(&world), before);
    let id = ran.json().pop().unwrap()["draft"].as_str().unwrap().to_owned();
    assert_eq!(world.cli(&["drafts", "apply", &id, "-w", "src"]).status, 0);
    assert_eq!(world.person(STATE), "drafted\nfirst\nmain\n");
}

#[test]
fn a_linked_worktree_has_its_own_copy_of_the_main_repository() {
    let world = World::new().file("../main/a.txt", LINES);
    world.person("cd ../main; git init -q; git add .; git commit -qm first; git worktree add -q ../project -b side");
    let draft = world.draft([sh(COMMIT)]);
    assert_eq!(world.person(STATE), "first\nmain\nside\n");
    world.apply_whole(&draft);
    assert_eq!(world.person(STATE), "drafted\nfirst\nmain\nside\n");
}

#[test]
fn a_stash_of_the_draft_is_not_lost() {
    let world = project();
    let draft = world.draft([sh("echo stashed >>a.txt; git stash -q")]);
    let branch = format!("progent/{}-stash", draft.id);
    assert_has!(world.apply_whole(&draft).stdout, &branch);
    assert_has!(world.person(&format!("git show {branch}:a.txt")), "stashed");
}
