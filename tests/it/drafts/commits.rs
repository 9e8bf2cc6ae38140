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

#[test]
fn what_the_person_has_built_on_the_drafts_branch_stays() {
    let world = project();
    let draft = world.draft([sh(COMMIT)]);
    world.apply(&draft, &["new"], "");
    let branch = format!("progent/{}", draft.id);
    world.person(&format!(
        "git branch -f {branch} $(git commit-tree -p {branch} -m mine {branch}:); git commit -q --allow-empty -m moved"
    ));
    assert_has!(world.apply_whole(&draft).stdout, &format!("{branch}-2"));
    assert_eq!(world.person(&format!("git log --format=%s {branch}")), "mine\ndrafted\nfirst\n");
}

#[test]
fn the_rest_of_the_repository_around_the_workspace_cannot_be_changed() {
    let world = project().file("a.txt", "unsaved\n");
    world.against(&Endpoint::script(Vec::new()), &["--draft", "-w", "src"], "!git stash; echo x >b.txt\n");
    assert_eq!((world.text("a.txt").as_str(), world.text("src/b.txt").as_str()), ("unsaved\n", "b\n"));
    assert_has!(world.cli(&["drafts", "-w", "src", "--json"]).stdout, "b.txt");
}

#[test]
fn a_repository_that_the_draft_made_is_judged_like_any_other() {
    let world = World::new().file("lib/a.txt", LINES);
    let line = "cd lib; git init -q; echo planted >AGENTS.md; git add .; git commit -qm all; rm AGENTS.md";
    let draft = world.draft([sh(line)]);
    assert_has!(world.cli(&["drafts", "show", &draft.id]).stdout, "made this repository", "+planted", "lib/a.txt");
    assert_eq!((world.apply(&draft, &[], "").status, world.has("lib/.git")), (1, false));
    world.apply_whole(&draft);
    assert_eq!(world.person("git -C lib log --format=%s"), "all\n");
}

#[test]
fn the_review_has_the_persons_own_work_that_a_commit_took_along() {
    let world = project().file("private", "second thoughts\n").file("kept", "kept\n");
    let draft = world.draft([sh(&format!("{COMMIT}; git update-index --chmod=+x src/b.txt; git commit -qm mode"))]);
    world.person("rm private");
    let text = world.cli(&["drafts", "show", &draft.id]).stdout;
    assert_has!(text, "+second thoughts", "staged too: kept", "executable");
}

#[test]
fn commits_go_aside_if_the_persons_next_commit_would_spoil_them() {
    let merge = "git switch -qc side; git commit -q --allow-empty -m side; git switch -q main; git merge -q --no-ff --no-commit side";
    for (line, why) in
        [("sed -i 1s/1/mine/ a.txt; git add a.txt", "you have staged `a.txt`"), (merge, "middle of a merge")]
    {
        let world = project();
        let draft = world.draft([sh(&format!("{COMMIT}; git tag v1"))]);
        world.person(line);
        assert_has!(world.apply_whole(&draft).stdout, why);
        assert_eq!(world.person("git log --format=%s; git log -1 --format=%s v1"), "first\ndrafted\n");
    }
}

#[test]
fn a_draft_is_kept_while_it_holds_anything_that_has_not_arrived() {
    let stash = "echo x >>a.txt; git stash -q";
    let lines = [
        format!("{stash}; echo y >>a.txt; {stash}"),
        "git switch -q other".to_owned(),
        "echo staged >new; git add new; echo later >new".to_owned(),
        "git merge -q --no-ff --no-commit other".to_owned(),
    ];
    for line in lines {
        let world = project();
        world.person("git switch -qc other; git commit -q --allow-empty -m other; git switch -q main");
        let draft = world.draft([sh(&line)]);
        world.person("git commit -q --allow-empty -m moved");
        let ran = world.apply(&draft, &["--yes"], "");
        assert_eq!((ran.status, world.drafts().len()), (1, 1), "{line}: {ran:?}");
    }
}

#[test]
fn what_an_undo_took_back_of_a_partial_apply_is_offered_again() {
    let world = project();
    let draft = world.draft([sh(COMMIT), write(WORKFLOW, "on: push\n")]);
    assert_eq!(world.apply(&draft, &[], "n\n").status, 1);
    assert_eq!(world.person(STATE), "drafted\nfirst\nmain\n");
    world.against(&Endpoint::script(Vec::new()), &["--continue"], "/undo\n");
    assert_eq!(world.person(STATE), "first\nmain\n");
    world.apply_whole(&draft);
    assert_eq!(world.person(STATE), "?? .github/\ndrafted\nfirst\nmain\n");
}
