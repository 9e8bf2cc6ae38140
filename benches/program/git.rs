//! Git through a private copy and outside the sandbox, in a repository with 100,000 files and 10,000 refs.

use std::time::Duration;

use crate::instant::laps;
use crate::support::{World, json};
use crate::{median, project, timed};

/// They take turns, so that a busy spell of the machine slows each.
const ROUNDS: usize = 3;
const RUNS: usize = 10;
const LINES: [(&str, &str); 3] = [
    ("no git", "true"),
    ("git status", "git status -s"),
    ("a small commit", "f=src/0/0/0.rs; echo >>$f; git add $f; git commit -qm more"),
];
/// Git trusts its index only for files that are older than it. Each ref is a file of its own, with a reflog.
const SET_UP: &str = "sleep 1; git -c core.compression=0 add src; git config gc.auto 0; git commit -qm all
    seq 10000 | sed 's|.*|create refs/heads/b& HEAD|' | git update-ref --stdin; git status -s; sync";

/// The time of the first command, and the median of the others.
fn inside(world: &World, line: &'static str) -> (Duration, Duration) {
    let laps = laps(world, RUNS, move |n| ("run_command", json!({"command": format!("{line} # {n}")})));
    (laps[0].time, median(laps[1..].iter().map(|lap| lap.time).collect()))
}

pub fn main() {
    let world = project(100_000);
    world.person(SET_UP);
    println!("  the first command ever: {:.2?}", inside(&world, "true").0);
    for (name, line) in LINES {
        let round = |_| (inside(&world, line), timed(RUNS, || drop(world.person(line))));
        let (laps, outside): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
        let (first, later): (Vec<_>, Vec<_>) = laps.into_iter().unzip();
        let [first, later, outside] = [first, later, outside].map(median);
        println!(
            "  {name}: {later:.1?}, {:.1?} more than outside ({outside:.1?}); first in a run {first:.2?}",
            later.saturating_sub(outside)
        );
    }
}
