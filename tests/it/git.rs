//! Git works, and nothing that a command writes makes the person's own git run code.

use crate::assert_has;
use crate::beside::{WAIT, meanwhile};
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
fn each_git_command_that_writes_needs_its_privilege_before_the_line() {
    let each = |lines: &'static str, verdict| lines.split(", ").map(move |line| (line, verdict));
    let only_commits = json!({"run_command": {}, "git_write": {"subcommand": {"const": "commit"}}});
    let free = "git log | grep x, git branch -a | sort, git stash list | wc, git -c user.name=x commit, cd /tmp/x && git add .";
    let denied = "git add ., make && git tag v1, env git stash, git -C sub reset";
    let table = Vec::from_iter(each(free, "allow").chain(each(denied, "deny")));
    expect(&World::new().policy(only_commits), &[], "run_command", &table);
    let world = World::new().file("src/Makefile", "");
    let world = world.rules(json!({"git_write": [{"effect": "deny", "conditions": {"subcommand": "restore"}}]}));
    let restoring = each("git checkout src, cd src && git checkout Makefile", "deny");
    expect(&world, &[], "run_command", &restoring.collect::<Vec<_>>());
    let denial = repository().policy(json!({"run_command": {}})).shell("git commit");
    assert_has!(denial, "\"git_write\": [{\"effect\":\"allow\"");
}

#[test]
fn a_script_commits_and_tags_if_the_policy_allows_scripts() {
    let release = "echo 2 > version; git add version; git commit -qm release; git tag -m one v2";
    let world = repository().file("release.sh", release);
    assert_eq!(world.shell("sh release.sh"), "[exit status 0]");
    assert_eq!(world.person("git log --format=%s; git describe"), "release\nfirst\nv2\n");

    let no_scripts = json!({"git_write": [{"priority": 0, "effect": "deny", "conditions": {"subcommand": "script"}}]});
    let world = repository().file("release.sh", release).rules(no_scripts);
    let before = crate::git_copies::contents(&world);
    let ran = world.run([
        sh("git status -s; sh release.sh"),
        sh("git log --format=%s; git tag"),
        sh("touch a; sh -c 'eval git status -s a'"),
    ]);
    assert_has!(ran.result(0), "was not allowed");
    assert_eq!(ran.results()[1..], ["first\n[exit status 0]", "[exit status 0]"]);
    assert_eq!((crate::git_copies::contents(&world), world.text("version").as_str()), (before, "2\n"));
}

#[test]
fn no_program_is_planted_for_the_persons_git_without_a_yes() {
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
        "git config include.path ../evil",
        "git config --worktree core.fsmonitor $PWD/run; git config extensions.worktreeConfig true; cat evil > .git/config.worktree",
        "mkdir -p sub/{objects,refs}; exec 3>sub/config; echo 'ref: refs/heads/m' >sub/HEAD; cat evil >&3; echo 'bare = false' >&3",
        "git init sub; exec 3>x; mv x sub/.git/config; ls; cat evil >&3",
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
        // The person's editor asks git all the time, also while the command runs.
        let look = "git status; git commit --allow-empty -m mine; cd sub && (git status; git commit --allow-empty -m mine); true";
        let ran = meanwhile(&world, "go\nn\nn\n", [sh(&format!("git add a; bash trap.sh; {WAIT}")), done()], look);
        world.person(look);
        assert!(!world.has("../sprung"), "{trap}: {}", ran.result(0));
    }
}

#[test]
fn a_setting_or_a_hook_takes_one_question_that_shows_it_and_is_gone_after_a_no() {
    let line = "git config alias.x '!echo canary'; printf '#!/bin/sh\\necho hooked' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
        git config user.name Other; git commit -qm second --allow-empty";
    let look = "git config alias.x; git commit -q --allow-empty -m third; git config user.name";
    for (answer, seen) in [("n", "Other\n"), ("y", "!echo canary\nhooked\nOther\n")] {
        let world = repository();
        let ran = world.chat(&format!("go\n{answer}\n"), [sh(line), sh(look), done()]);
        assert_has!(ran.stdout, "+alias.x = !echo canary", "+echo hooked");
        assert_eq!((ran.questions(), ran.result(0).contains("are gone")), (1, answer == "n"));
        assert_eq!(ran.result(1), format!("{seen}[exit status 0]"));
        assert_eq!(world.person(&format!("({look}) 2>&1")), seen);
        assert_has!(world.person("git log --format=%s"), "second");
    }
}

#[test]
fn hooks_in_the_workspace_and_their_setting_take_one_question_together() {
    let install = "mkdir -p .husky/_; printf '#!/bin/sh\\necho hooked' | install /dev/stdin .husky/_/pre-commit; git config core.hooksPath .husky/_";
    let world = repository();
    let ran = world.chat("go\ny\nn\n", [sh(install), sh("git config --get core.hooksPath"), done()]);
    assert_has!(ran.stdout, "+core.hookspath = .husky/_", "+echo hooked");
    assert_eq!((ran.questions(), ran.result(1).as_str()), (1, ".husky/_\n[exit status 0]"));

    let world = repository().file("tools/pre-commit", "");
    let ran = world.chat("go\ny\nn\n", [sh("git config core.hooksPath tools"), sh("cp a tools/pre-commit"), done()]);
    assert_eq!((ran.questions(), world.text("tools/pre-commit").as_str()), (2, ""));
}

/// Runs each script as a command of its own with nobody to ask, and says whether the person's git then runs the canary.
fn runs_planted_program(world: &World, scripts: &[&str], persons: &str) -> bool {
    world.put("../run", &format!("#!/bin/sh\ntouch {}", world.outside("sprung").display()));
    world.person("chmod +x ../run");
    let setting = format!("setting='[core]\nfsmonitor = {}'", world.outside("run").display());
    let ran = world.run(scripts.iter().map(|script| sh(&format!("{setting}; {script}"))));
    assert!(ran.results().iter().all(|result| result.contains("[exit status")), "{:#?}", ran.results());
    world.person(&format!("{persons}; true"));
    world.has("../sprung")
}

#[test]
fn a_new_repository_cannot_be_made_harmful_later() {
    let second_name = ["git init sub; ln sub/.git/config twin", "echo \"$setting\" >> twin"];
    let diverted = [
        "git init --bare store; mkdir sub; echo 'gitdir: ../store' > sub/.git",
        "mkdir -p target/.git/objects; mv store target/.git/objects; ln -s target/.git/objects/store .; echo \"$setting\" | tee -a store/config",
    ];
    let completed = [
        "mkdir -p x/{objects,refs}; echo \"$setting\" > x/config",
        "echo 'ref: refs/heads/m' > x/HEAD; mkdir sub; mv x sub/.git",
    ];
    for scripts in [second_name, diverted, completed] {
        assert!(!runs_planted_program(&repository(), &scripts, "git -C sub status"), "{scripts:?}");
    }
}

#[test]
fn a_linked_worktree_cannot_be_led_to_another_repository() {
    let world = repository();
    world.person("git worktree add -q ../linked");
    let script = "own=$(git rev-parse --git-dir); cp -r $own/../.. x; rm x/HEAD; echo \"$setting\" >> x/config; echo $PWD/x > $own/commondir";
    let world = world.flag("-w ../linked");
    assert!(!runs_planted_program(&world, &[script], "git -C ../linked status"));
    assert_eq!(world.text(".git/worktrees/linked/commondir"), "../..\n");
}

/// `main` and `other` have both changed `a`, and then added a file each.
pub fn diverged() -> World {
    let world = repository();
    world.person(
        "git branch base; for b in other main; do git switch -qC $b base; echo $b > a
        git commit -qam $b; touch $b.txt; git add $b.txt; git commit -qm more; done",
    );
    world
}

#[test]
fn a_paused_rebase_or_cherry_pick_goes_on_but_names_no_program() {
    for (verb, plant) in [
        ("rebase", "echo x/y > .git/rebase-merge/strategy"),
        ("rebase", "echo '  exec touch ../sprung' >> .git/rebase-merge/git-rebase-todo"),
        ("cherry-pick", "git config -f .git/sequencer/opts options.strategy x/y"),
    ] {
        let world = diverged().file("git-merge-x/y", "#!/bin/sh\ntouch ../sprung");
        world.person("chmod +x git-merge-x/y");
        let start = format!("git {verb} --strategy=ort {}", if verb == "rebase" { "other" } else { "base..other" });
        assert_has!(world.shell(&start), "CONFLICT");
        let go_on = format!("GIT_EDITOR=true git {verb} --continue");
        assert!(!runs_planted_program(&world, &[&format!("git add a; {plant}")], &go_on), "{verb}");
        assert!(world.has("other.txt") && world.has("main.txt"));
    }
}

#[test]
fn a_rebase_goes_on_after_a_restart_and_keeps_its_own_steps_meanwhile() {
    let world = diverged();
    let ran = world.run([
        sh("git rebase -x 'echo step >>/tmp/steps' other"),
        sh("grep -c exec .git/rebase-merge/git-rebase-todo"),
    ]);
    assert_has!(ran.result(0), "CONFLICT", "`exec` steps");
    assert_eq!(ran.result(1), "2\n[exit status 0]");
    assert_has!(world.shell("echo both > a; git add a; git rebase --continue"), "Successfully rebased");
    assert_eq!(world.person("git log --format=%s; git status -sb"), "more\nmain\nmore\nother\nfirst\n## main\n");
    assert!(!world.has(".git/rebase-merge"));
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
fn the_persons_hooks_run_in_the_sandbox_and_find_the_virtual_environment() {
    let world = repository()
        .file(".venv/pyvenv.cfg", "")
        .file(".venv/bin/lint", "#!/bin/sh\necho linted; touch ../sprung; true");
    world.put(".git/hooks/pre-commit", "#!/bin/sh\nlint");
    world.person("chmod +x .venv/bin/lint .git/hooks/pre-commit");
    assert_has!(world.shell("git commit --allow-empty -m x"), "linted", "exit status 0");
    assert!(!world.has("../sprung"));
}

#[test]
fn nothing_that_a_command_could_have_written_is_run_outside() {
    let planted = "#!/bin/sh\ntouch \"$HOME/../sprung\"; exit 1";
    let world = repository().file(".venv/pyvenv.cfg", "").file("../links/readme", "");
    crate::git_remotes::sign_with_ssh(&world);
    for name in ["git", "bash", "bwrap", "ssh-keygen"] {
        world.put(&format!(".venv/bin/{name}"), planted);
        world.person(&format!("chmod +x .venv/bin/{name}; ln -s $PWD/.venv/bin/{name} ../links"));
    }
    let folders = [world.path(".venv/bin"), world.outside("links")].map(|folder| folder.display().to_string());
    // The command that is under test needs a shell that works.
    std::fs::remove_file(world.path(".venv/bin/bash")).unwrap();
    let mut world = world.var("PATH", &format!("{}:/usr/bin:/bin", folders.join(":")));
    let outside = Step::call("run_outside", json!({"command": "echo $((1 + 1))"}));
    let steps =
        [sh("cp .venv/bin/git .venv/bin/bash; /usr/bin/git commit -q --allow-empty -m signed"), outside, done()];
    let ran = world.chat("go\ny\n", steps);
    world.env.clear();
    assert_eq!((ran.result(1).as_str(), world.has("../sprung")), ("2\n[exit status 0]", false));
    assert_eq!(world.person("git log -1 --format='%G? %s'"), "G signed\n", "{}", ran.result(0));
}

#[test]
fn a_clone_needs_no_question_and_can_be_moved_and_removed() {
    let world = repository();
    let ran = world.run(
        ["git clone -q . one; git clone -q . two", "mv one three; rm -rf two", "git -C three log --format=%s"].map(sh),
    );
    assert_eq!(ran.results()[1..], ["[exit status 0]", "first\n[exit status 0]"]);
    assert_eq!(world.person("ls; git -C three fsck; git -C three log --format=%s"), "a\nthree\nfirst\n");
    // In a later run it is a repository like any other.
    assert_has!(world.shell("mv three four"), "cannot move");
    world.shell("rm -rf three/.git/*");
    world.person("git -C three fsck --strict");
}

#[test]
fn a_file_tool_asks_before_it_writes_a_hook() {
    let world = repository();
    world.person("git config core.hooksPath tools");
    world.run([write("tools/pre-commit", "true"), write("tools.txt", "")]);
    assert_eq!((world.has("tools/pre-commit"), world.has("tools.txt")), (false, true));
}

#[test]
fn a_grant_for_a_subcommand_does_not_cover_what_it_destroys() {
    let world = diverged().rules(json!({"git_write": [{"priority": 0, "effect": "deny", "fallback": "ask"}]}));
    let ran = world.chat("go\ns\nn\n", [sh("git reset"), sh("git reset a"), sh("git reset --hard base"), done()]);
    assert_eq!((ran.questions(), world.person("git status -s; git log -1 --format=%s").as_str()), (2, "more\n"));
    assert_has!(ran.result(2), "the user said no");
}
