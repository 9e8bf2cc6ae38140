//! A command cannot take the machine down, and Progent carries on when a disk is full.

use crate::assert_has;
use crate::support::*;

/// Runs Progent as an ordinary user, whoever runs the tests.
pub const AS_USER: &str = "exec unshare -U --map-user=1000 --map-group=1000 \"$@\"";

fn world() -> World {
    let no_envrc =
        json!([{"priority": 1, "effect": "allow", "conditions": {"file_path": {"not": {"pattern": "envrc$"}}}}]);
    World::new().policy(json!({"read_file": {}, "write_file": no_envrc, "run_command": {}, "command_output": {}}))
}

/// `script` runs in a mount namespace of its own, and gets Progent's command line as its arguments.
pub fn run_by(world: &World, script: &str, steps: impl IntoIterator<Item = Step>) -> Ran {
    let endpoint = Endpoint::script(steps.into_iter().chain([done()]).collect());
    let agent = world.agent(&endpoint, &["run", "Do the task"]);
    let mut command = world.program("unshare");
    command.args(["-Urm", "bash", "-ec", script, "-"]).arg(agent.get_program()).args(agent.get_args());
    let ran = finish(&mut command, "");
    Ran { requests: endpoint.requests(), ..ran }
}

pub fn with_small_state_disk(then: &str) -> String {
    format!("mkdir -p ~/.local/state; mount -t tmpfs -o size=8m none ~/.local/state; {then}")
}

#[test]
fn a_command_is_stopped_at_each_limit_and_told_the_setting() {
    let world = world().config("sandbox: {limits: {memory: 40M, processes: 20, disk: 2M}}");
    let cases = [
        ("python3 -c 'import time; a = b\"x\" * (80 << 20); time.sleep(60)'", "memory"),
        ("dd if=/dev/zero of=/dev/shm/a bs=1M count=50; sleep 60", "memory"),
        ("for n in $(seq 30); do (setsid sleep 60 &); done; sleep 60", "processes"),
        ("for n in $(seq 20); do head -c 1M /dev/zero | tee -a ~/a >/dev/null; sleep 0.05; done; sleep 60", "disk"),
        (
            "exec 3>/tmp/a; rm /tmp/a; for n in $(seq 20); do head -c 1M /dev/zero >&3; sleep 0.05; done; sleep 60",
            "disk",
        ),
    ];
    let reserves = sh("python3 -c 'import mmap, time; a = mmap.mmap(-1, 1 << 29); time.sleep(0.3)' && test ! -e ~/a");
    let ran = run_by(&world, AS_USER, cases.iter().map(|(line, _)| sh(line)).chain([reserves]));
    for (index, (_, setting)) in cases.iter().enumerate() {
        assert_has!(ran.result(index), &format!("sandbox.limits.{setting}"));
    }
    assert_has!(ran.result(cases.len()), "exit status 0");
}

#[test]
fn a_background_command_is_bound_too() {
    let world = world().config("sandbox: {limits: {processes: 10}}");
    let line = "for n in $(seq 20); do sleep 60 & done; wait";
    let look = || Step::call("command_output", json!({"id": "1"}));
    let ran = world.run([Step::call("run_command", json!({"command": line, "background": true})), look(), look()]);
    assert_has!(ran.result(2), "limit of 10 processes", "sandbox.limits.processes");
}

#[test]
fn a_limit_that_is_no_size_is_refused() {
    let ran = world().config("sandbox: {limits: {memory: lots}}").run([]);
    assert_has!(ran.stderr, "lots", "is not a size");
}

#[test]
fn a_scratch_folder_that_fills_the_state_disk_is_emptied() {
    for folder in ["/tmp", "~"] {
        let world = world();
        let steps =
            [sh(&format!("dd if=/dev/zero of={folder}/a bs=1M count=9")), sh("dd if=/dev/zero of=~/b bs=1M count=1")];
        let ran = run_by(&world, &with_small_state_disk(&format!("TMPDIR=~/.local/state {AS_USER}")), steps);
        assert_has!(ran.result(0), "sandbox.limits.disk", "was emptied");
        assert_has!(ran.result(1), "exit status 0");
    }
}

#[test]
fn a_put_back_that_a_full_disk_stopped_is_finished_at_the_next_start() {
    let lost = json!([{"effect": "allow", "conditions": {"recoverable": {"const": true}}}]);
    let world = World::new().policy(json!({"read_file": {}, "write_file": {}, "run_command": {}, "remove": lost}));
    // The person's own download fills the workspace's disk while the command runs.
    let script = "mount -t tmpfs -o size=2m none $PWD; cd $PWD; mkdir d; for n in $(seq 100); do echo $n >d/$n; done
        (until [ -e gone ]; do sleep 0.01; done; cat /dev/zero >full || :; touch go-on) &
        \"$@\"; echo stopped at $(ls d | wc -l); rm full; \"$@\"; cat d/* | sort -n | xargs; ls -A";
    let ran = run_by(&world, script, [sh("rm -r d; touch gone; until [ -e go-on ]; do sleep 0.01; done"), done()]);
    assert_has!(ran.stderr, "The next start of Progent finishes this", "has now been carried on");
    let all = Vec::from_iter((1..=100).map(|n| n.to_string())).join(" ");
    assert_has!(ran.stdout, "stopped at 0", &format!("{all}\nd\ngo-on\ngone\n"));
}

#[test]
fn copies_that_do_not_fit_leave_room_and_nothing_is_lost() {
    let world = world();
    world.person("for n in $(seq 12); do head -c 1M /dev/urandom >f$n; done");
    let steps = [sh("echo new >made"), sh("head -c 1M /dev/zero >/tmp/a"), sh("rm f*")];
    let ran = run_by(&world, &with_small_state_disk(AS_USER), steps);
    assert_has!(ran.result(0), "exit status 0");
    assert_has!(ran.result(1), "exit status 0");
    assert_has!(ran.result(2), "no copy");
    assert!(world.has("made") && (1..=12).filter(|n| world.has(&format!("f{n}"))).count() >= 8);
}

#[test]
fn folders_that_a_command_locked_work_again_and_are_cleared() {
    let world = world();
    let lock = || sh("mkdir -p /tmp/a/b; touch /tmp/a/b/c; chmod 500 /tmp/a/b; chmod 000 /tmp/a /tmp $HOME");
    for _ in 0..2 {
        let ran = run_by(&world, AS_USER, [sh("touch ~/a"), lock(), sh("touch ~/b /tmp/b"), lock()]);
        [0, 2].into_iter().for_each(|index| assert_has!(ran.result(index), "exit status 0"));
        assert_eq!(world.person("find ~/.local/state -path '*/runs/*'; ls ../tmp"), "");
    }
}

#[test]
fn after_a_kill_progent_starts_despite_a_torn_log_or_a_full_disk() {
    let damages = [
        ("printf '{\"chang' >>$(find ~/.local/state -name log.jsonl)", "Put back"),
        ("head -c 9M /dev/zero >$run/tmp/a || :", "Put back"),
        ("head -c 9M /dev/zero >$run/../../home/a || :", "was emptied"),
    ];
    for (damage, told) in damages {
        let world = World::new().file("mine", "precious");
        let script = format!(
            "\"$@\" & while [ -e mine ]; do kill -0 $!; sleep 0.01; done; kill -9 $!; wait $! || :
            run=$(echo ~/.local/state/progent/workspaces/*/runs/.tmp*); {damage}; {AS_USER}"
        );
        let ran = run_by(
            &world,
            &with_small_state_disk(&format!("TMPDIR=~/.local/state; {script}")),
            [sh("rm mine; sleep 60"), sh("true")],
        );
        assert_has!(ran.stderr, told);
        assert_eq!((ran.status, world.text("mine").as_str()), (0, "precious"), "{ran:?}");
    }
}

#[test]
fn hundreds_of_scattered_files_are_protected_as_a_few_are() {
    let except = |pattern| json!([{"priority": 1, "effect": "allow", "conditions": {"file_path": {"not": {"pattern": pattern}}}}]);
    let world =
        World::new().policy(json!({"read_file": except("key$"), "write_file": except("lock$"), "run_command": {}}));
    world.person("for n in $(seq 100); do mkdir d$n; echo canary >d$n/key; echo old | tee d$n/lock >d$n/free; done");
    let line = "cat d*/key | grep -c canary; rm d*/key 2>/dev/null
        echo new | tee d*/lock d*/free >/dev/null 2>&1; umount d1/key; mv d2 moved; cat d*/lock | sort -u";
    assert_has!(run_by(&world, AS_USER, [sh(line)]).result(0), "0\n", "old\n", "cannot move");
    assert_eq!(world.person("cat d*/key d*/lock d*/free | uniq -c | xargs"), "100 canary 100 old 100 new\n");
}
