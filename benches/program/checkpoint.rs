//! A checkpoint of 50,000 files: the first, then of the unchanged workspace in the same and in a new process. Then the
//! first command in a git repository of 100,000 clean files.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::instant::laps;
use crate::support::*;
use crate::{median, project};

const RUNS: usize = 9;

/// For each request of one process, the time of its only step, which is a checkpoint and a small write, and the time
/// from its answer to whatever follows, which is the closing scan.
fn requests(world: &World, count: usize) -> Vec<[Duration; 2]> {
    let arrivals = Arc::new(Mutex::new(Vec::new()));
    let seen = arrivals.clone();
    let endpoint = Endpoint::with(move |_| {
        let mut seen = seen.lock().unwrap();
        seen.push(Instant::now());
        if seen.len() % 2 == 0 { done() } else { write(&format!("new-{}", fastrand::u64(..)), "text") }
    });
    let ran = world.against(&endpoint, &[], &format!("{}/undo\n", "go\n".repeat(count)));
    let mut arrivals = arrivals.lock().unwrap();
    arrivals.push(Instant::now());
    assert!(ran.stdout.contains("Undone."), "{}", ran.stdout);
    arrivals.windows(3).step_by(2).map(|times| [times[1] - times[0], times[2] - times[1]]).collect()
}

pub fn main() {
    let world = project(50_000);
    let times = requests(&world, 1 + RUNS);
    let [same, closing] = [0, 1].map(|part| median(times[1..].iter().map(|time| time[part]).collect()));
    let new = median((0..RUNS).map(|_| requests(&world, 1)[0][0]).collect());
    println!("  50,000 files: the first {:.1?}; unchanged {same:.0?}, in a new process {new:.0?}", times[0][0]);
    println!("  the scan that ends a request: {closing:.0?}");

    let world = project(100_000);
    // Git trusts its index only for files that are older than it.
    world.person("git init -q; sleep 1; git -c core.compression=0 add .; git -c gc.auto=0 commit -qm all");
    let first = |_| {
        drop(std::fs::remove_dir_all(world.state()));
        laps(&world, 1, |_| ("run_command", json!({"command": "true"})))[0].time
    };
    println!("  the first command among 100,000 clean files: {:.1?}", median((0..3).map(first).collect()));
}
