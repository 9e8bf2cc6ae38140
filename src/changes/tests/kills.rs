//! A program dies at each step in turn, and the next start must end where the first would have.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::*;

const NO_WRITES: &str = r#"{"read_file": {}}"#;

fn fixture() -> Fixture {
    let fixture = Fixture::new();
    for name in ["changed", "removed", "moved", "was-file", "was-folder/inner", "mode"] {
        fixture.put(name, name);
    }
    fixture
}

fn wreck() -> Vec<Act> {
    vec![
        write("changed", "new"),
        Act::Remove("removed"),
        Act::MakeFolder("made"),
        Act::Rename("moved", "made/moved"),
        Act::Remove("was-file"),
        Act::MakeFolder("was-file"),
        write("was-file/inner", "new"),
        Act::Remove("was-folder/inner"),
        Act::Remove("was-folder"),
        Act::Link("was-folder"),
        Act::SetMode("mode", 0o600),
    ]
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Operation {
    Refusal,
    Undo,
    Redo,
}

#[tokio::test]
async fn a_restore_that_is_killed_at_any_step_is_finished_by_the_next_start() {
    for operation in [Operation::Refusal, Operation::Undo, Operation::Redo] {
        let mut steps = 0;
        while is_killed_and_recovers(operation, steps).await {
            steps += 1;
        }
        assert!(steps > 20, "{operation:?} has only {steps} steps");
    }
}

async fn is_killed_and_recovers(operation: Operation, steps: u64) -> bool {
    let fixture = fixture();
    let before = fixture.tree();
    let program = fixture.program("one", if operation == Operation::Refusal { NO_WRITES } else { OPEN });
    let steps_left = &program.changes.ledger.steps_left;
    let command = program.start_command().await;
    wreck().iter().for_each(|act| program.act(&command, act));
    let wrecked = fixture.tree();
    if operation != Operation::Refusal {
        program.end_command(&command).await;
    }
    if operation == Operation::Redo {
        program.undo().await.unwrap();
    }
    steps_left.store(steps, Ordering::Relaxed);
    match operation {
        Operation::Refusal => program.end_command(&command).await,
        Operation::Undo => drop(program.undo().await),
        Operation::Redo => drop(program.changes.redo(&program.context).await),
    }
    let was_killed = steps_left.load(Ordering::Relaxed) > steps;
    drop((command, program));

    let next = fixture.program("one", OPEN);
    assert_eq!(next.changes.recover().len(), usize::from(was_killed), "{operation:?} {steps}");
    assert_eq!(&fixture.tree(), if operation == Operation::Redo { &wrecked } else { &before }, "{operation:?} {steps}");
    assert_eq!(next.changes.recover(), [""; 0]);
    // The log must have come out as it would have, too.
    match operation {
        Operation::Undo => {
            assert!(next.changes.redo(&next.context).await.unwrap().is_some() && fixture.tree() == wrecked)
        }
        _ => assert_eq!((next.undo().await.unwrap().is_some(), fixture.tree()), (operation == Operation::Redo, before)),
    }
    was_killed
}

#[tokio::test]
async fn an_apply_that_is_killed_at_any_step_is_finished_by_the_next_start() {
    let mut steps = 0;
    while is_killed_in_apply_and_recovers(steps).await {
        steps += 1;
    }
    assert!(steps > 20, "an apply has only {steps} steps");
}

async fn is_killed_in_apply_and_recovers(steps: u64) -> bool {
    let copy = fixture();
    copy.program_in("draft", OPEN, true).request(&wreck()).await;
    let files = DraftFiles { tree: copy.path(""), state: copy.state(""), uncopied: Default::default() };
    let fixture = fixture();
    let before = fixture.tree();
    let apply = async |program: &Program| {
        let proposal = program.changes.proposal(files.clone(), &program.context.gate.layers())?;
        let selection = proposal.select(|_| true, |_| true);
        program.changes.apply(&proposal, selection, Vec::new(), &program.context).await
    };
    let program = fixture.program("one", OPEN);
    program.changes.ledger.steps_left.store(steps, Ordering::Relaxed);
    let was_killed = apply(&program).await.is_err();
    drop(program);

    let next = fixture.program("one", OPEN);
    assert_eq!(next.changes.recover().len(), usize::from(was_killed), "{steps}");
    assert_eq!(fixture.tree(), copy.tree(), "{steps}");
    // The draft is still there, and applying it again finds nothing to do.
    assert_eq!(apply(&next).await.unwrap().restored, [""; 0], "{steps}");
    next.undo().await.unwrap();
    assert_eq!(fixture.tree(), before, "{steps}");
    was_killed
}

#[tokio::test]
async fn a_command_that_is_killed_in_any_write_is_judged_by_the_next_start() {
    for (policy, last) in
        [OPEN, NO_WRITES].into_iter().flat_map(|policy| (0..wreck().len()).map(move |last| (policy, last)))
    {
        let fixture = fixture();
        let before = fixture.tree();
        let program = fixture.program("one", policy);
        let command = program.start_command().await;
        wreck()[..last].iter().for_each(|act| program.act(&command, act));
        let die = || program.act_and(&command, &wreck()[last], || resume_unwind(Box::new("killed")));
        assert!(catch_unwind(AssertUnwindSafe(die)).is_err());
        let wrecked = fixture.tree();
        drop((command, program));

        let next = fixture.program("one", OPEN);
        next.changes.recover();
        if policy == OPEN {
            assert_eq!(fixture.tree(), wrecked);
            next.undo().await.unwrap();
        }
        assert_eq!(fixture.tree(), before, "{policy} {last}");
    }
}

#[tokio::test]
async fn what_the_person_saves_after_a_kill_stays() {
    for steps in 0..6 {
        let fixture = fixture();
        let program = fixture.program("one", OPEN);
        program.request(&[write("changed", "new")]).await;
        program.changes.ledger.steps_left.store(steps, Ordering::Relaxed);
        drop(program.undo().await);
        drop(program);
        fixture.put("changed", "mine");
        fixture.program("one", OPEN).changes.recover();
        assert_eq!((fixture.text("changed").as_str(), fixture.tree().len()), ("mine", 7), "{steps}");
    }
}

#[tokio::test]
async fn a_running_programs_call_is_left_to_it() {
    let fixture = fixture();
    let program = fixture.program("one", NO_WRITES);
    let command = program.start_command().await;
    program.act(&command, &write("changed", "new"));
    let other = fixture.program("one", OPEN);
    assert_eq!((other.changes.recover().len(), fixture.text("changed").as_str()), (0, "new"));
    assert!(other.undo().await.unwrap_err().to_string().contains("another Progent"));
}

#[tokio::test]
async fn a_reader_that_soon_lets_go_does_not_hold_a_restore_up() {
    let fixture = fixture();
    let program = fixture.program("one", OPEN);
    program.request(&[write("changed", "new")]).await;
    let reader = fs::File::open(program.changes.ledger.root().join("changed")).unwrap();
    std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_millis(20));
        drop(reader);
    });
    program.undo().await.unwrap();
    assert_eq!(fixture.text("changed"), "changed");
}
