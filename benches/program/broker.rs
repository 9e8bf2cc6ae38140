//! Jobs that write thousands of files, through the write broker and in bubblewrap with a writable mount.
//!
//! Their packages are downloaded once into `target`, so that no download is timed.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::instant::laps;
use crate::median;
use crate::support::{CANARY, World, finish, json};

const ROUNDS: usize = 5;
const DOWNLOAD: &str = r#"set -e
    pip download -q -d wheels django==5.2 pytest==8.4.1
    echo '{"dependencies": {"vite": "6.3.5", "typescript": "5.8.3", "date-fns": "4.1.0", "lodash": "4.17.21"}}' >package.json
    npm install --silent --cache npm --omit-lockfile-registry-resolved=false
    mkdir -p crate/src; cd crate; echo 'fn main() {}' >src/main.rs
    printf '[workspace]\n[package]\nname = "job"\nedition = "2024"\n' >Cargo.toml
    cargo add -q serde_json@1.0.140 regex@1.11.1; cargo vendor -q
    touch ../done"#;
const TWO_BRANCHES: &str = "git init -q; git commit -q --allow-empty -m none; git branch none
    cp -r $FROM/node_modules/date-fns src; git add .; git -c gc.auto=0 commit -qm all; git gc -q";

struct Job {
    name: &'static str,
    /// Once, by the person. `$FROM` is the folder of downloads.
    set_up: &'static str,
    /// Before each run, by the person.
    reset: &'static str,
    line: &'static str,
    /// It only reads what the job has made, and is timed in the foreground and in the background.
    reader: Option<&'static str>,
}

const JOBS: [Job; 4] = [
    Job {
        name: "npm ci",
        set_up: "cp $FROM/package*.json .",
        reset: "rm -rf node_modules",
        line: "npm ci --silent --offline --no-audit --cache $FROM/npm",
        reader: Some("find node_modules -type f -exec cat {} +"),
    },
    Job {
        name: "venv",
        set_up: "true",
        reset: "rm -rf .venv",
        line: "python3 -m venv .venv && .venv/bin/pip install -q --no-index -f $FROM/wheels django pytest",
        reader: Some(".venv/bin/python -c 'import django.contrib.admin, pytest'"),
    },
    Job {
        name: "cargo build",
        set_up: "cp -r $FROM/crate/{Cargo.*,src} .",
        reset: "rm -rf target",
        line: r#"cargo build -q --offline --config 'source.crates-io.replace-with="v"' --config 'source.v.directory="$FROM/crate/vendor"'"#,
        reader: None,
    },
    Job {
        name: "git checkout",
        set_up: TWO_BRANCHES,
        reset: "git switch -q none",
        line: "git checkout -q main",
        reader: None,
    },
];

fn in_bubblewrap(world: &World, from: &str, line: &str) -> Duration {
    let mut command = world.program("bwrap");
    command.args("--ro-bind / / --dev /dev --proc /proc --bind /tmp /tmp --unshare-all --die-with-parent".split(' '));
    command.args(["--bind", from, from, "bash", "-c", line]);
    let began = Instant::now();
    assert_eq!(finish(&mut command, "").status, 0, "{line}");
    began.elapsed()
}

/// A first command starts the sandbox, and is not timed.
fn through_broker(world: &World, line: &str) -> Duration {
    let lines = ["true".to_owned(), line.to_owned()];
    laps(world, 2, move |n| ("run_command", json!({"command": lines[n]})))[1].time
}

/// The command times itself, since a call returns before a command in the background has ended.
fn reading(world: &World, line: &str, background: bool) -> Duration {
    world.put(
        "reader.sh",
        &format!("TIMEFORMAT=%R; for n in 1 2 3 4 5; do time {line} >/dev/null; done 2>times; touch /tmp/done"),
    );
    let wait = json!({"command": "until [ -e /tmp/done ]; do sleep 0.5; done"});
    let calls = [json!({"command": "bash reader.sh", "background": background}), wait];
    laps(world, 2, move |n| ("run_command", calls[n].clone()));
    median(world.text("times").lines().map(|seconds| Duration::from_secs_f64(seconds.parse().unwrap())).collect())
}

pub fn main() {
    let from = concat!(env!("CARGO_TARGET_TMPDIR"), "/downloads");
    if !Path::new(from).join("done").exists() {
        std::fs::create_dir_all(from).unwrap();
        assert!(Command::new("bash").args(["-c", DOWNLOAD]).current_dir(from).status().unwrap().success());
    }
    for job in JOBS {
        let world =
            World::new().config(&format!("sandbox: {{writable: [{from}]}}")).var("PROGENT_SMTP_PASSWORD", CANARY);
        let line = job.line.replace("$FROM", from);
        let reset = format!("{}; rm -rf ~/.local/state/progent; sync", job.reset);
        world.person(&job.set_up.replace("$FROM", from));
        let mut bare = Vec::new();
        let mut brokered = Vec::new();
        for _ in 0..ROUNDS {
            world.person(&reset);
            bare.push(in_bubblewrap(&world, from, &line));
            world.person(&reset);
            brokered.push(through_broker(&world, &line));
        }
        let files = world.person("find . -name .git -prune -o -type f -print").lines().count();
        let [bare, brokered] = [bare, brokered].map(median);
        let ratio = brokered.as_secs_f64() / bare.as_secs_f64();
        println!("  {}, {files} files: {brokered:.2?}, {ratio:.2} times a writable mount ({bare:.2?})", job.name);
        if let Some(line) = job.reader {
            let [foreground, background] = [false, true].map(|background| reading(&world, line, background));
            println!("    reading it: {foreground:.0?}, and {background:.0?} in the background");
        }
    }
}
