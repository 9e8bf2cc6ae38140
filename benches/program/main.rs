//! Times the real program against an instant scripted model: `cargo bench --bench program [-- NAME…]`.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a benchmark that cannot run should stop")]
#![allow(clippy::disallowed_methods, reason = "they start programs as the person would")]

mod broker;
mod conversation;
mod download;
mod drafts;
mod git;
mod instant;
mod mcp;
mod origins;
mod sandbox;
mod scaling;
#[path = "../../tests/it/support/mod.rs"]
mod support;
mod task_policy;
mod turn;

use std::time::{Duration, Instant};

use support::World;

const BENCHMARKS: &[(&str, fn())] = &[
    ("turn", turn::main),
    ("conversation", conversation::main),
    ("sandbox", sandbox::main),
    ("download", download::main),
    ("task-policy", task_policy::main),
    ("broker", broker::main),
    ("git", git::main),
    ("drafts", drafts::main),
    ("mcp", mcp::main),
    ("origins", origins::main),
    ("scaling", scaling::main),
];

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    for (name, run) in BENCHMARKS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|w| w == name)) {
        println!("{name}");
        run();
    }
}

fn median<T: Ord + Copy>(mut all: Vec<T>) -> T {
    all.sort();
    all[all.len() / 2]
}

fn timed(runs: usize, mut work: impl FnMut()) -> Duration {
    let once = |_| {
        let began = Instant::now();
        work();
        began.elapsed()
    };
    median((0..runs).map(once).collect())
}

/// The medians of a program's runs.
struct Cost {
    time: Duration,
    /// The peak of its largest process, as GNU time reports it.
    mebibytes: f64,
}

impl Cost {
    /// `prepare` gives the arguments of each run, and is not timed.
    fn of(world: &World, program: &str, runs: usize, prepare: impl Fn() -> Vec<String>) -> Self {
        let once = |_| {
            let mut command = world.program("time");
            command.args(["-f", "%M", program]).args(prepare());
            let began = Instant::now();
            let (ran, time) = (support::finish(&mut command, ""), began.elapsed());
            assert!(ran.status == 0 && !ran.stderr.contains('✗'), "{}", ran.stderr);
            (time, ran.stderr.lines().last().unwrap().parse::<u32>().unwrap())
        };
        let (times, peaks) = (0..runs).map(once).unzip();
        Self { time: median(times), mebibytes: f64::from(median::<u32>(peaks)) / 1024.0 }
    }
}

impl std::fmt::Display for Cost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.1?} and {:.0} MiB", self.time, self.mebibytes)
    }
}

fn cost(world: &World, runs: usize, prepare: impl Fn() -> Vec<String>) -> Cost {
    Cost::of(world, env!("CARGO_BIN_EXE_progent"), runs, prepare)
}

/// A workspace of small source files, 25 to a folder.
fn project(files: usize) -> World {
    let world = World::new().file(".env", "TOKEN=canary\n");
    // With a known key, each file and each blob is searched for it.
    let world = world.var("PROGENT_SMTP_PASSWORD", support::CANARY);
    (0..files).for_each(|n| world.put(&format!("src/{}/{}/{n}.rs", n / 1000, n / 25), &format!("// file {n}\n")));
    world.person("git init -q");
    world
}
