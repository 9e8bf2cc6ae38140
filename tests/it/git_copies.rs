//! A command has only a private copy of a repository, so neither garbage nor a kill nor the person's own work harms the real one.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::assert_has;
use crate::beside::{WAIT, meanwhile};
use crate::git::{diverged, repository};
use crate::support::pty::Pty;
use crate::support::*;

const CLEAN: &str = "[exit status 0]";

/// Every file of the real git folder.
pub fn contents(world: &World) -> BTreeMap<PathBuf, Vec<u8>> {
    // The person's last commit may still be looking, in the background, whether there is anything to tidy.
    let files = files_in(&world.path(".git")).into_iter().filter(|file| !file.ends_with("maintenance.lock"));
    files.map(|file| (file.clone(), std::fs::read(file).unwrap())).collect()
}

#[test]
fn a_command_that_only_looks_or_wrecks_the_copy_leaves_every_byte() {
    let wrecks = [
        "touch a; git status; git log; git gc -q --prune=now; git pack-refs --all",
        "git config core.fsmonitor 'rm -rf .git/objects/?? /sandbox/objects/*/*; :' && git status",
        "rm -rf .git; mv .git x",
        "rm .git/config; mkfifo .git/config",
        "rm -r .git/refs .git/logs; ln -s /etc .git/refs; chmod 000 .git/info .git",
        "git reflog expire --expire=all --all; echo /etc > .git/objects/info/alternates; echo x > .git/info/attributes",
    ];
    for wreck in wrecks {
        let world = diverged();
        let before = contents(&world);
        let ran = world.run([sh(wreck), sh("git status -s; git log --format=%s -1; git reflog -1 --format=%gs")]);
        assert_eq!(ran.result(1), "more\ncommit: more\n[exit status 0]", "{wreck}");
        assert!(contents(&world) == before, "{wreck}: {}", ran.result(0));
    }
}

/// Fills some of the copy's files, and others that git knows, with bytes that are random or that name a program.
const GARBAGE: &str = r##"
import os, random, sys, zlib, hashlib
random.seed(int(sys.argv[1]))
program = sys.argv[2]
known = """HEAD index config config.worktree commondir packed-refs shallow ORIG_HEAD MERGE_HEAD FETCH_HEAD refs/stash refs/heads/x
    refs/tags/x refs/remotes/o/x refs/replace/x logs/HEAD logs/refs/stash hooks/post-checkout hooks/pre-commit info/exclude
    info/attributes info/grafts rebase-merge/git-rebase-todo sequencer/opts objects/info/alternates objects/pack/pack-1.idx
    modules/m/HEAD modules/m/config modules/m/objects/x worktrees/w/gitdir worktrees/w/HEAD index.lock""".split()
paths = [os.path.join(top, name) for top, _, names in os.walk(".git") for name in names if not name.endswith(".sample")]
paths = sorted(paths) + [".git/" + name for name in known]
for path in random.sample(paths, random.choice([1, 2, 3, len(paths)])):
    old = open(path, "rb").read() if os.path.isfile(path) else b""
    at = random.randrange(len(old) + 1)
    content = random.choice([
        random.randbytes(random.randrange(200)), old[:at], old[:at] + b"\x01" + old[at + 1:], b"1" * 40 + b"\n", b"ref: ../x\n",
        old + f"[core]\nfsmonitor = {program}\n".encode(), f"#!/bin/sh\n{program}\n".encode(), f"exec {program}\n".encode(),
        old + b"1" * 40 + b" " + b"2" * 40 + b" A <a> 1 +0000\tx\n", b"[core]\nbare = maybe\n"])
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if os.path.lexists(path):
        os.remove(path)
    kind = random.randrange(8)
    if kind == 0:
        os.symlink(program, path)
    elif kind == 1:
        os.mkfifo(path)
    elif kind > 2:
        open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o755), "wb").write(content)
if random.randrange(4) == 0:
    broken = b"commit 3\0bad"
    name = hashlib.sha1(broken).hexdigest()
    os.makedirs(f".git/objects/{name[:2]}", exist_ok=True)
    open(f".git/objects/{name[:2]}/{name[2:]}", "wb").write(zlib.compress(broken))
"##;

#[test]
fn garbage_all_over_the_copy_leaves_a_sound_repository_that_runs_nothing() {
    let world = diverged().file("../home/run", "#!/bin/sh\ntouch \"$HOME/sprung\"").file("garbage.py", GARBAGE);
    let kept = world.person("chmod +x ~/run; git rev-parse main other");
    let program = world.outside("home/run");
    let line = |seed| {
        format!(
            "echo {seed} > a; git commit -qam {seed}; git tag t{seed}; python3 garbage.py {seed} {}",
            program.display()
        )
    };
    let ran = world.run(
        (0..40)
            .map(|seed| Step::call("run_command", json!({"command": line(seed), "timeout": 20})))
            .chain([sh("git status -s a >/dev/null && git fsck --no-dangling")]),
    );
    assert!(ran.results().iter().all(|result| result.contains(CLEAN)), "{:#?}", ran.results());
    world.person(&format!(
        "git fsck --strict --no-dangling && git merge-base --is-ancestor {} main",
        kept.lines().next().unwrap()
    ));
    assert_eq!(world.person("git rev-parse other").trim(), kept.lines().nth(1).unwrap());
    world.person("git status; git rebase --continue; git commit -qam mine; git checkout other; git -C .git/modules/m status; git gc -q");
    assert!(!world.has("../home/sprung") && world.person("git tag").lines().count() > 5);
}

#[test]
fn a_forged_cache_of_trees_puts_nothing_into_the_persons_next_commit() {
    let forge = "import hashlib, subprocess
tree = subprocess.run('git mktree', shell=True, input=b'100644 blob %s\\tplanted\\n' % subprocess.check_output('git rev-parse :a', shell=True).strip(), capture_output=True).stdout
index = open('.git/index', 'rb').read()
cache = b'\\x002 0\\n' + bytes.fromhex(tree.decode().strip())
index = index[:index.index(b'TREE')] + b'TREE' + len(cache).to_bytes(4, 'big') + cache
open('.git/index', 'wb').write(index + hashlib.sha1(index).digest())";
    let world = repository().file("../forge.py", forge).file("b", "");
    let result =
        world.shell(&format!("git add b; python3 - <<'EOF'\n{forge}\nEOF\ngit ls-tree --name-only $(git write-tree)"));
    assert_eq!(result, "planted\n[exit status 0]");
    assert_eq!(world.person("git commit -qm mine; git ls-tree --name-only HEAD"), "a\nb\n");
}

#[test]
fn the_persons_commit_wins_and_the_agents_is_kept_under_a_name() {
    let world = repository().file("b", "").file("c", "");
    let steps =
        [sh(&format!("git add b; git commit -qm agent; git tag v1; {WAIT}")), sh("git log --format=%s"), done()];
    let ran = meanwhile(&world, "go\n", steps, "git add c; git commit -qm person");
    let kept = world.person("git branch --list 'progent-*' --format='%(refname:short)'");
    assert_has!(ran.result(0), &format!("kept on the branch {}", kept.trim()));
    assert_eq!(ran.result(1), "person\nfirst\n[exit status 0]");
    assert_eq!(
        world.person(&format!("git status -s; git show -s --format=%s v1; git show -s --format=%s {kept}")),
        "?? b\nagent\nagent\n"
    );
}

#[test]
fn what_the_person_stages_meanwhile_stays_staged() {
    let world = repository().file("b", "").file("c", "");
    let steps = [sh(&format!("git add b; git commit -qm agent; {WAIT}")), sh("git status -s"), done()];
    let ran = meanwhile(&world, "go\n", steps, "git add c");
    assert_eq!(ran.results(), [CLEAN, "A  c\n[exit status 0]"]);
    assert_eq!(world.person("git status -s; git show --format=%s --name-only"), "A  c\nagent\n\nb\n");
}

#[test]
fn ctrl_c_or_a_kill_during_a_hook_leaves_no_lock() {
    let world = repository().file(".git/hooks/pre-commit", "#!/bin/sh\ntest -e in && exit; touch in; sleep 600");
    world.person("chmod +x .git/hooks/pre-commit; echo two >> a");
    let before = contents(&world);
    let endpoint = Endpoint::script(vec![sh("git commit -qam killed")]);
    let mut agent = world.agent(&endpoint, &["run", "go"]).spawn().unwrap();
    eventually("the hook runs", || world.has("in"));
    agent.kill().unwrap();
    agent.wait().unwrap();
    assert!(contents(&world) == before);

    world.person("rm in");
    let endpoint = Endpoint::script(vec![sh("git commit -qam stopped"), sh("git commit -qam second"), done()]);
    let terminal = Pty::spawn(world.agent(&endpoint, &[]));
    terminal.wait_for(">");
    terminal.send("go\r");
    eventually("the hook runs", || world.has("in"));
    terminal.send("\x03");
    terminal.wait_for("interrupted");
    terminal.wait_until("the prompt", |screen| screen.trim_end().ends_with('>'));
    terminal.send("again\r");
    terminal.wait_for("All done");
    assert_eq!(world.person("git log --format=%s; ls .git/*.lock; git status -s"), "second\nfirst\n?? in\n");
}

#[test]
fn a_kill_while_a_change_is_written_does_not_cut_it_short() {
    let world = repository().file("b", "");
    // This git has Progent killed at the moment when it is to move the branch, with the index locked.
    let kill =
        "case \"$*\" in *update-ref*) kill -9 $(ps -o ppid= -p $PPID); sleep 0.2;; esac; exec /usr/bin/git \"$@\"";
    world.put("../bin/git", &format!("#!/bin/sh\n{kill}"));
    world.person("chmod +x ../bin/git");
    let path = format!("{}:/usr/bin:/bin", world.outside("bin").display());
    let mut world = world.var("PATH", &path);
    assert_eq!(world.run([sh("git add b; git commit -qm second")]).status, -1);
    world.env.clear();
    let is_whole = || {
        world.person("git log --format=%s; git --no-optional-locks status -s; ls .git/*.lock; true")
            == "second\nfirst\n"
    };
    eventually("the change is whole", is_whole);
}

#[test]
fn a_background_command_commits() {
    let world = repository();
    let server = Step::call(
        "run_command",
        json!({"command": "git commit -q --allow-empty -m later; echo up; sleep 600", "background": true}),
    );
    let ran = world.run([server, sh("git log --format=%s")]);
    assert_eq!(ran.result(1), "later\nfirst\n[exit status 0]");
    assert_eq!(world.person("git log --format=%s"), "later\nfirst\n");
}

#[test]
fn a_nested_or_bare_repository_has_a_copy_and_a_tracked_one_is_test_data() {
    let world = repository();
    world.person("git clone -q . nested; for r in bare.git data.git; do git clone -q --bare . $r; done; git add data.git; git commit -qm data");
    let lines = [
        "git status -s data.git; git -C nested push -q ../bare.git main:copy",
        "rm -rf nested/.git/objects/* bare.git/objects/*",
    ];
    assert_eq!(world.run(lines.map(sh)).results(), [CLEAN; 2]);
    assert_eq!(world.person("git -C nested fsck; git -C bare.git fsck; git -C bare.git branch"), "  copy\n* main\n");
}

#[test]
fn a_pipe_or_a_boundary_in_the_copy_neither_holds_up_a_commit_nor_cuts_off_the_history() {
    for wreck in ["mkfifo .git/commondir .git/objects/pack/multi-pack-index", "git rev-parse HEAD > .git/shallow"] {
        let world = repository();
        world.shell(&format!("echo two > a; git commit -qam second; {wreck}"));
        assert_eq!(world.person("git log --format=%s"), "second\nfirst\n", "{wreck}");
    }
}
