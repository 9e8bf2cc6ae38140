//! A sandboxed command through the whole loop, beside bare bubblewrap: one that does nothing, and one that changes a file.

use std::process::Command;
use std::time::Duration;

use crate::instant::laps;
use crate::support::{World, json};
use crate::{median, project, timed};

/// They take turns, so that a busy spell of the machine slows each.
const ROUNDS: usize = 5;
const RUNS: usize = 20;
const BARE: &str = "--ro-bind / / --dev /dev --proc /proc --tmpfs /tmp --unshare-all --die-with-parent true";

struct Round {
    first: Duration,
    idle: Duration,
    changing: Duration,
    bare: Duration,
}

/// The times of a request's commands, each of which is `start` followed by a number.
fn times(world: &World, start: &'static str) -> Vec<Duration> {
    let laps = laps(world, RUNS, move |n| ("run_command", json!({"command": format!("{start} {n}")})));
    laps.iter().map(|lap| lap.time).collect()
}

fn round(world: &World) -> Round {
    let idle = times(world, "true");
    let changing = times(world, "f=src/0/0/0.rs; echo >>$f");
    let bare = timed(RUNS, || assert!(Command::new("bwrap").args(BARE.split(' ')).status().unwrap().success()));
    Round { first: idle[0], idle: median(idle[1..].to_vec()), changing: median(changing[1..].to_vec()), bare }
}

pub fn main() {
    for files in [500, 100_000] {
        let world = project(files);
        // Git trusts its index only for files that are older than it.
        world.person("sleep 1; git -c core.compression=0 add src; git -c gc.auto=0 commit -qm all; sync");
        let rounds = Vec::from_iter((0..ROUNDS).map(|_| round(&world)));
        let of = |part: fn(&Round) -> Duration| median(rounds.iter().map(part).collect());
        let idle = of(|round| round.idle);
        let bare = of(|round| round.bare);
        println!(
            "  {files:>6} files: `true` {idle:.1?}, {:.2} times bare ({bare:.1?}); one file changed {:.1?}; the first {:.2?}",
            idle.as_secs_f64() / bare.as_secs_f64(),
            of(|round| round.changing),
            of(|round| round.first),
        );
    }
}
