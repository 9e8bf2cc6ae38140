//! The promise itself: a task policy that is proved confined never makes the gate's final verdict more permissive.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use super::shell_line::intent;
use crate::common::call::Call;
use crate::gate::{Approval, Layers, Task, TaskSettings};
use crate::policy::Policy;
use crate::policy::prover::{Comparison, compare};
use crate::workspace::Workspace;

fn rules(argument: &'static str, patterns: &'static [&str]) -> impl Strategy<Value = Vec<Value>> {
    let rule = (1..3, select(vec![(0, 0), (0, 0), (1, 0), (1, 2)]), select(patterns));
    let rule = rule.prop_map(move |(priority, (effect, fallback), pattern)| json!([priority, effect, {argument: {"pattern": pattern}}, fallback]));
    prop::collection::vec(rule, 0..4)
}

fn policy() -> impl Strategy<Value = Policy> {
    let commands = rules("command", &["", "^ls", "^(ls|cat)[^|;]*$", "^cat", r"\|", "rm", r"^(?!.*\brm\b)", "a$"]);
    (commands, rules("file_path", &["", "^a$"])).prop_map(|(commands, writes)| {
        Policy::from_value(&json!({"run_command": commands, "write_file": writes})).unwrap()
    })
}

fn line() -> impl Strategy<Value = String> {
    let command =
        select(vec!["ls", "cat a", "rm b", "env rm a", "ls $(cat b)", "ls > a", "cat >> b", "sh -c 'ls | rm a'"]);
    let parts = prop::collection::vec((command, select(vec![" | ", "; ", " && "])), 0..3);
    parts.prop_map(|parts| parts.into_iter().flat_map(|(command, joint)| [command, joint]).chain(["ls"]).collect())
}

#[test]
fn a_confined_task_policy_never_loosens_the_gate() {
    let folder = tempfile::tempdir().unwrap();
    let workspace = Workspace::open(folder.path(), &[]).unwrap();
    let runner = &mut TestRunner::deterministic();
    let mut draw = || {
        intent(
            Call::with("run_command", "command", line().new_tree(runner).unwrap().current()),
            "command",
            &workspace,
            workspace.root(),
            super::shell_line::Runs::InSandbox { has_private_copies: true },
        )
        .0
    };
    let lines: Vec<_> = (0..40).map(|_| draw()).collect();
    let roomy = json!({"run_command": [[1, 1, {"command": "cat a \\| rm"}, 2], [2, 0, {}, 0]], "write_file": {}});
    let (file, mut tightened) = (Layers::new(Policy::from_value(&roomy).unwrap()), 0);
    for round in 0..200 {
        let (old, new) = (policy(), policy()).new_tree(runner).unwrap().current();
        if !matches!(compare(&old, &new, &[]), Comparison::Confined) {
            continue;
        }
        let settings = Arc::new(TaskSettings {
            approver: [Approval::Human, Approval::Deny][round % 2],
            ..TaskSettings::default()
        });
        let under = |policy| Layers {
            task: Some(Task { settings: settings.clone(), policy: Some(Arc::new(policy)), ..Task::default() }),
            ..file.clone()
        };
        let (before, after) = (under(old), under(new));
        for line in &lines {
            let (before, after) = (before.judge(line).verdict(), after.judge(line).verdict());
            assert!(after <= before, "{}: {before} became {after}", line.call);
            tightened += usize::from(after < before);
        }
    }
    assert!(tightened > 50, "only {tightened} verdicts changed, so the test shows little");
}
