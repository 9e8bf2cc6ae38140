//! Time and peak memory at a large input and at ten times that.

use crate::instant::Model;
use crate::support::*;
use crate::{Cost, cost, project};

const RUNS: usize = 3;

fn words(line: &str) -> Vec<String> {
    line.split(' ').map(String::from).collect()
}

/// A run that makes these calls, with no state left from the last.
fn run(world: &World, calls: &[(&'static str, Value)]) -> Vec<String> {
    drop(std::fs::remove_dir_all(world.state()));
    let calls = calls.to_vec();
    words(&format!("run go --task-policy off --api-base {}", Model::start(move |n| calls.get(n).cloned()).url))
}

fn policy(rules: usize) -> Cost {
    let rule = |n| json!({"effect": "allow", "conditions": {"path": {"pattern": format!("^src/part{n}/.*\\.rs$")}}});
    let world = World::new().policy(json!({"tool": (0..rules).map(rule).collect::<Vec<_>>()}));
    cost(&world, RUNS, || {
        words(&format!("check -t tool -a {}", json!({"path": format!("src/part{}/a.rs", rules - 1)})))
    })
}

fn workspace(files: usize) -> Cost {
    let (world, search) = (project(files), ("search_files", json!({"pattern": "file 77$"})));
    cost(&world, RUNS, || run(&world, &[search.clone(), ("run_command", json!({"command": "true"}))]))
}

fn file(kilobytes: usize) -> Cost {
    let (world, text) = (World::new(), "a line of 20 letters\n".repeat(kilobytes * 1000 / 21) + "last\n");
    let edit = ("edit_file", json!({"file_path": "a", "old_string": "last", "new_string": "end"}));
    cost(&world, RUNS, || {
        world.put("a", &text);
        run(&world, &[("read_file", json!({"file_path": "a"})), edit.clone()])
    })
}

fn conversation(calls: usize) -> Cost {
    let world = World::new().file("a", &"a line\n".repeat(calls + 20));
    let world = world.config("{agent: {max_steps: 20000}, llm: {context_size: 9000000}}");
    crate::instant::laps(&world, calls, |n| ("read_file", json!({"file_path": "a", "offset": n, "limit": 10})));
    cost(&world, RUNS, || {
        words(&format!("run go --continue --task-policy off --api-base {}", Model::start(|_| None).url))
    })
}

pub fn main() {
    let report = |what: &str, size: usize, measure: fn(usize) -> Cost| {
        let [small, large] = [size, size * 10].map(measure);
        let (time, memory) = (large.time.as_secs_f64() / small.time.as_secs_f64(), large.mebibytes / small.mebibytes);
        println!("  {size} {what}: {small}; ten times that: {large}; time ×{time:.1}, memory ×{memory:.1}");
    };
    report("rules, load and check", 1000, policy);
    report("files, search and command", 5000, workspace);
    report("KB, read and edit", 1000, file);
    report("calls, resume and one turn", 500, conversation);
}
