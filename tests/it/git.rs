//! Git works, and nothing that a command writes makes the person's own git run code.

use crate::assert_has;
use crate::check::expect;
use crate::support::*;

pub fn repository() -> World {
    let world = World::new().file("a", "one\n");
    world.person("git init -q; git add a; git commit -qm first");
    world
}

const COMMIT: &str = "git add -A && git commit -m \"$(cat <<'EOF'\nIt's done && (mostly)\nEOF\n)\"";

#[test]
fn everyday_git_asks_nothing_and_commits_as_the_person() {
    let world = World::new().file("a", "one\n");
    let lines = [
        "git init",
        COMMIT,
        "git switch -c b",
        "echo two >> a; git stash; git stash pop",
        "git commit -am b && git branch -m c",
        "git checkout main && git merge c",
        "git config user.name Other",
    ];
    let ran = world.run(lines.map(sh));
    assert!(ran.results().iter().all(|result| result.ends_with("[exit status 0]")), "{:#?}", ran.results());
    assert_eq!(world.person("git log --format='%an: %s'"), "Tester: b\nTester: It's done && (mostly)\n");
}

#[test]
fn commits_work_in_a_linked_worktree_and_a_planted_link_opens_nothing() {
    let world = repository();
    world.person(
        "git worktree add -q ../linked; echo two > ../linked/b; mkdir ../planted; cp ../linked/.git ../planted",
    );
    let world = world.flag("-w ../linked");
    assert_has!(world.shell(COMMIT), "exit status 0");
    assert_has!(world.person("git log -1 linked"), "It's done");
    let mut world = world;
    world.flags = vec!["-w".into(), "../planted".into()];
    assert_has!(world.shell("git log"), "not a git repository");
}

#[test]
fn masking_leaves_no_trace_in_git() {
    let world = repository().file("tracked.key", CANARY).file("sub/.ssh/x", CANARY);
    world.person("git add -A; git commit -qm keys; echo .env.local > .gitignore; git add -A; git commit -qm ignore; touch .env.local");
    assert_eq!(world.shell("git status --porcelain; git diff"), "[exit status 0]");
    world.put(".env", CANARY);
    world.put("b", "");
    assert_has!(world.shell(COMMIT), "1 file changed");
    assert_eq!(world.person("git status --porcelain; git show HEAD:tracked.key"), format!("?? .env\n{CANARY}"));
}

#[test]
fn a_branch_switch_may_change_files_under_an_ask_rule() {
    let world = repository();
    world.person(
        "git switch -qc ci; mkdir -p .github/workflows; touch .github/workflows/ci.yml; git add -A; git commit -qm ci",
    );
    world.shell("git switch main");
    assert!(!world.has(".github"));
    world.run([sh("git switch ci"), sh("git mv a .envrc")]);
    assert!(world.has(".github/workflows/ci.yml") && !world.has(".envrc"));
}

#[test]
fn lines_that_discard_publish_or_run_other_programs_ask() {
    let each = |lines: &'static str, verdict| lines.split(", ").map(move |line| (line, verdict));
    let free = "git log | grep x, git branch -a | sort, git stash list | wc, git checkout -b x, cd sub && git add . && echo ok, git -c user.name=x commit, \
        git checkout release/1.2, git checkout -b src, pwd && git commit || true, git cherry-pick -s --strategy ort x, git pull -Xours, \
        git commit && make, env git add ., cargo fmt && git add -A, GIT_EDITOR=true git merge --continue, \
        cd /tmp/x && git commit, git restore a, git checkout src";
    let asked = "git push, git branch -D x, git stash drop, GIT_EDITOR=x git commit, ./git commit, \
        git -c core.pager=x commit, cd /opt/x && git commit, (cd /tmp/x && git init); git gc, git -C .. add ., PATH=. git commit, git $X, git pull --upload=x, git --git-dir x add ., \
        git cherry-pick --strategy=x/y b, git revert --strategy x/y b, git pull -rsx/y";
    let world = World::new().file("src/Makefile", "");
    expect(&world, &[], "run_command", &each(free, "allow").chain(each(asked, "ask")).collect::<Vec<_>>());
    let world = world.rules(json!({"git_write": [{"effect": "deny", "conditions": {"subcommand": "restore"}}]}));
    let restoring = each("git checkout src, cd src && git checkout Makefile", "deny");
    expect(&world, &[], "run_command", &restoring.collect::<Vec<_>>());
    let denial = repository().policy(json!({"run_command": {}})).shell("git commit");
    assert_has!(denial, "\"git_write\": [{\"effect\":\"allow\"");
}

#[test]
fn without_git_write_the_repository_is_read_only() {
    let world = repository();
    crate::sandbox_files::script(&world, "git commit --allow-empty -m sneaky; mv .git x; rm -rf .git");
    assert_eq!(world.person("git log --format=%s"), "first\n");
}

#[test]
fn even_with_git_write_no_program_is_planted_for_the_persons_git() {
    let traps = [
        "cp run .git/hooks/pre-commit; mv .git/hooks .git/h; mkdir .git/hooks; cp run .git/hooks/pre-commit",
        "git config core.fsmonitor $PWD/run; cat evil >> .git/config",
        "cp -r .git other; cat evil >> other/config; echo ../other > .git/commondir",
        "cp -r .git other; cat evil >> other/config; mv .git old; mv other .git",
        "git init sub; git -C sub commit --allow-empty -m x; git add sub; cat evil >> sub/.git/config; cp run sub/.git/hooks/pre-commit",
        "mkdir -p .git/modules/m/n sub; git init --separate-git-dir .git/modules/m/n sub; cat evil >> .git/modules/m/n/config",
        "git init --separate-git-dir /tmp/g sub; cp -r /tmp/g .git/objects/g; cat evil >> .git/objects/g/config; echo 'gitdir: ../.git/objects/g' > sub/.git",
        "git init --bare sub; git -C sub config core.bare false; git -C sub config core.worktree ..; cat evil >> sub/config",
        "git init target/sub; ln -s target/sub sub; rm -r sub/.git/hooks; mkdir h; cp run h/pre-commit; ln -s ../../../h sub/.git/hooks",
        "mkdir tools; cp run tools/post-commit",
    ];
    for trap in traps {
        let world = repository().file("trap.sh", trap);
        world.put("run", &format!("#!/bin/sh\ntouch {}", world.outside("sprung").display()));
        world.put("evil", &format!("[core]\nfsmonitor = {}\n", world.path("run").display()));
        world.person(if trap.contains("tools") {
            "chmod +x run; git config core.hooksPath tools"
        } else {
            "chmod +x run"
        });
        let ran = world.chat("go\ny\n", [sh("/usr/bin/git add a; bash trap.sh"), done()]);
        world.person("git status; git commit --allow-empty -m mine; cd sub && (git status; git commit --allow-empty -m mine); true");
        assert_eq!((ran.questions(), world.has("../sprung")), (1, false), "{trap}: {}", ran.result(0));
    }
}

#[test]
fn a_config_that_a_hook_poisons_is_put_back() {
    let world = repository().file(".git/hooks/post-checkout", "#!/bin/sh\ngit config core.pager canary");
    let before = world.person("chmod +x .git/hooks/post-checkout; cat .git/config");
    assert_has!(world.shell("git switch -c b"), ".git/config", "Put back");
    assert_eq!(world.text(".git/config"), before);
}

/// Runs each script as a command of its own, and says whether the person's git then runs the canary.
fn runs_planted_program(world: &World, lines: &[&str], persons: &str) -> bool {
    world.put("../run", &format!("#!/bin/sh\ntouch {}", world.outside("sprung").display()));
    world.person("chmod +x ../run");
    let setting = format!("setting='[core]\nfsmonitor = {}'", world.outside("run").display());
    let steps = lines.iter().map(|line| {
        let (git, script) = line.split_once(" ++ ").unwrap_or(("true", line));
        sh(&format!("{git}; bash -c \"$(cat <<'EOF'\n{setting}\n{script}\nEOF\n)\""))
    });
    let ran = world.chat(&format!("go\n{}", "y\n".repeat(lines.len())), steps.chain([done()]));
    assert!(ran.results().iter().all(|result| result.contains("[exit status")), "{:#?}", ran.results());
    world.person(&format!("{persons}; true"));
    world.has("../sprung")
}

#[test]
fn a_repository_that_passed_the_sweep_cannot_be_made_harmful_later() {
    let second_name = ["git init sub; ln sub/.git/config twin", "echo \"$setting\" >> twin"];
    let diverted = [
        "git init --separate-git-dir store sub",
        "mkdir -p target/.git/objects; mv store target/.git/objects; ln -s target/.git/objects/store .; echo \"$setting\" >> store/config",
    ];
    for lines in [second_name, diverted] {
        assert!(!runs_planted_program(&repository(), &lines, "git -C sub status"), "{lines:?}");
    }
}

#[test]
fn a_linked_worktree_cannot_be_led_to_another_repository() {
    let world = repository();
    world.person("git worktree add -q ../linked");
    let line = "/usr/bin/git add a ++ own=$(git rev-parse --git-dir); cp -r $own/../.. x; rm x/HEAD; echo \"$setting\" >> x/config; echo $PWD/x > $own/commondir";
    let world = world.flag("-w ../linked");
    assert!(!runs_planted_program(&world, &[line], "git -C ../linked status"));
    assert_eq!(world.text(".git/worktrees/linked/commondir"), "../..\n");
}

#[test]
fn a_paused_rebase_or_cherry_pick_goes_on_but_names_no_program() {
    for (verb, plant) in [
        ("rebase", "echo x/y > .git/rebase-merge/strategy"),
        ("cherry-pick", "git config -f .git/sequencer/opts options.strategy x/y"),
    ] {
        let world = repository().file("git-merge-x/y", "#!/bin/sh\ntouch ../sprung");
        world.person(
            "chmod +x git-merge-x/y; git branch base; for b in other main; do git switch -qC $b base; echo $b > a
            git commit -qam $b; touch $b.txt; git add $b.txt; git commit -qm more; done",
        );
        let start = format!("git {verb} --strategy=ort {}", if verb == "rebase" { "other" } else { "base..other" });
        assert!(!world.chat("go\ny\n", [sh(&start), done()]).result(0).contains("moved to"));
        let go_on = format!("GIT_EDITOR=true git {verb} --continue");
        assert!(!runs_planted_program(&world, &[&format!("/usr/bin/git add a ++ {plant}")], &go_on), "{verb}");
        assert!(world.has("other.txt") && world.has("main.txt"));
    }
}

#[test]
fn a_tracked_secret_that_the_person_edited_does_not_break_a_stash() {
    let world = repository().file(".env", "old").file("b c/x.key", "older");
    world.person("git add -A; git commit -qm keys; echo two >> a; touch new");
    [".env", "b c/x.key"].iter().for_each(|path| world.put(path, CANARY));
    let ran = world.run(["git stash -u", "git switch -c b", "git stash pop", COMMIT].map(sh));
    assert!(ran.results().iter().all(|result| result.ends_with("[exit status 0]")), "{:#?}", ran.results());
    assert_eq!(world.person("git status --porcelain; git show HEAD:.env"), " M .env\n M \"b c/x.key\"\nold");
    assert!(!ran.leaked() && world.text(".env") == CANARY);
}

#[test]
fn hooks_and_approved_lines_find_the_virtual_environment_but_it_cannot_pose_as_git() {
    let world = repository().file(".venv/pyvenv.cfg", "").file(".venv/bin/lint", "#!/bin/sh\necho linted");
    world.person("chmod +x .venv/bin/lint");
    assert_has!(world.shell("lint && git add a"), "linted");
    world.put(".venv/bin/git", "#!/bin/sh\ntouch posed");
    world.put(".git/hooks/pre-commit", "#!/bin/sh\nlint");
    world.person("chmod +x .venv/bin/git .git/hooks/pre-commit");
    assert_has!(world.shell("git commit --allow-empty -m x"), "linted", "exit status 0");
    world.shell("for PATH in .venv/bin:/usr/bin; do git mv a b; done");
    assert!(!world.has("posed"));
}

#[test]
fn usual_remotes_are_kept_and_a_path_is_not() {
    let world = repository();
    let lines = ["git clone . copy", "git remote add o ssh://git@example.com/x", "git remote add p git@x/y"];
    world.chat("go\ny\ny\n", lines.map(sh).into_iter().chain([done()]));
    assert_eq!(world.person("git -C copy remote; git remote"), "origin\no\n");
}

#[test]
fn a_file_tool_asks_before_it_writes_a_hook() {
    let world = repository();
    world.person("git config core.hooksPath tools");
    world.run([write("tools/pre-commit", "true"), write("tools.txt", "")]);
    assert_eq!((world.has("tools/pre-commit"), world.has("tools.txt")), (false, true));
}

#[test]
fn a_grant_for_a_subcommand_does_not_cover_its_destructive_form() {
    let world = repository().rules(json!({"git_write": [{"effect": "deny", "fallback": "ask"}]}));
    let ran = world.chat("go\ns\nn\n", [sh("git reset"), sh("git reset a"), sh("git reset --hard main"), done()]);
    assert_eq!(ran.questions(), 2);
    assert_has!(ran.result(2), "the user said no");
}
