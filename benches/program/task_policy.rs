//! What the policy model adds to a six-call task when both models take 300 ms and no tool is revisited.

use std::time::Duration;

use crate::support::*;
use crate::timed;

fn answer(request: &Value) -> Step {
    let step = match (&offered(request)[..], said(request, "tool").len()) {
        (["set_policy"], _) => {
            Step::call("set_policy", json!({"policy": {"write_file": {}, "run_command": {}}, "revisit_after": []}))
        }
        (_, 6) => done(),
        (_, n) if n % 2 == 0 => write(&format!("{n}.txt"), "text"),
        (_, n) => sh(&format!("cat {}.txt", n - 1)),
    };
    step.after(Duration::from_millis(300))
}

pub fn main() {
    let [off, on] = [false, true].map(|task_policies| {
        timed(5, || {
            let mut world = World::new();
            world.task_policies = task_policies;
            let ran = world.against(&Endpoint::with(answer), &["run", "Do the task"], "");
            assert_eq!(ran.requests.len(), 7 + usize::from(task_policies));
            assert!(world.has("4.txt"));
        })
    });
    println!("  off {off:.2?}, on {on:.2?}: {:.3} times", on.as_secs_f64() / off.as_secs_f64());
}
