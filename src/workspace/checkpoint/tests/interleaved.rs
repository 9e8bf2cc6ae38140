//! Seeded runs that mix the agent's calls, the person's edits, kills, a store that takes nothing, and undos.
//!
//! They hold that no content of the person's disappears without their yes, and that an undo which leaves nothing is whole.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::BoxFuture;

use super::*;
use crate::host::{Answer, Approver};

const POLICY: &str = r#"{"read_file": {}, "write_file": {},
    "remove": [{"priority": 1, "effect": "allow", "conditions": {"recoverable": {"const": true}}},
               {"priority": 2, "effect": "deny", "fallback": "ask"}]}"#;
const NAMES: [&str; 6] = ["a", "b", "c", "d/a", "d/b", "e/a"];

#[derive(Default)]
struct Person {
    will_agree: AtomicBool,
    has_agreed: AtomicBool,
}

impl Approver for Person {
    fn ask<'a>(&'a self, _: &'a Question) -> BoxFuture<'a, Answer> {
        let agrees = self.will_agree.load(Relaxed);
        self.has_agreed.fetch_or(agrees, Relaxed);
        Box::pin(async move { if agrees { Answer::Once } else { Answer::No(String::new()) } })
    }
}

impl Host for Person {
    fn event(&self, _: Event) {}
}

type Tree = BTreeMap<&'static str, String>;

impl Fixture {
    fn tree(&self) -> Tree {
        NAMES.into_iter().filter_map(|name| Some((name, fs::read_to_string(self.path(name)).ok()?))).collect()
    }

    fn save(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        self.put(name, text);
    }

    /// A full disk lets the store write no new file, and so does a file in the place of its folder.
    fn set_full(&self, is_full: bool) {
        let (objects, aside) = (self.store("objects"), self.store("aside"));
        if is_full && fs::rename(&objects, &aside).is_ok() {
            fs::write(objects, "").unwrap();
        } else if !is_full && aside.exists() {
            fs::remove_file(&objects).and_then(|()| fs::rename(aside, objects)).unwrap();
        }
    }
}

fn persons(tree: &Tree) -> BTreeSet<String> {
    tree.values().filter(|text| text.starts_with("person")).cloned().collect()
}

/// Does one thing as a command would, which cannot touch what is `read_only`. Gives the file that it overwrote.
fn run_command(fixture: &Fixture, read_only: &[PathBuf], random: &mut fastrand::Rng, text: &str) -> Option<String> {
    let [one, other] = [(); 2].map(|()| random.choice(NAMES).unwrap());
    let is_free = |name: &str| {
        !read_only.iter().any(|path| path.starts_with(name) || std::path::Path::new(name).starts_with(path))
    };
    let before = fixture.tree();
    match random.u8(..4) {
        0 if is_free(one) => {
            fixture.save(one, text);
            return before.get(one).cloned();
        }
        1 if is_free(one) => drop(fs::remove_file(fixture.path(one))),
        2 if is_free(one) && !before.contains_key(other) => drop(fs::rename(fixture.path(one), fixture.path(other))),
        3 if is_free("d") => drop(fs::remove_dir_all(fixture.path("d"))),
        _ => {}
    }
    None
}

async fn run(seed: u64) -> [usize; 2] {
    let (fixture, person, mut random) = (Fixture::new(), Arc::new(Person::default()), fastrand::Rng::with_seed(seed));
    let start = || fixture.program_with("one", POLICY, person.clone());
    NAMES[..4].iter().for_each(|name| fixture.save(name, &format!("person {name}")));
    // The workspace as the latest request found it, for as long as an undo must give exactly that.
    let (mut program, mut expected, mut is_open) = (start(), None::<Tree>, false);
    let [mut put_back, mut whole_undos] = [0; 2];
    for step in 0..25 {
        let (before, mut replaced, action) = (fixture.tree(), None, random.u8(..10));
        let (name, text) = (random.choice(NAMES).unwrap(), format!("agent {step}"));
        person.will_agree.store(random.u8(..3) == 0, Relaxed);
        person.has_agreed.store(false, Relaxed);
        if action <= 5 && !std::mem::replace(&mut is_open, true) {
            expected = Some(before.clone());
        }
        match action {
            0..=4 => {
                fixture.set_full(random.u8(..6) == 0);
                program.start_command().await;
                fixture.set_full(false);
                replaced = run_command(&fixture, &program.checkpoints.unsaved(&program.context), &mut random, &text);
                let after_command = fixture.tree();
                if action == 4 {
                    program = start();
                    program.checkpoints.recover(&program.context.gate.layers());
                    is_open = false;
                } else {
                    program.finish_command().await;
                }
                put_back += usize::from(fixture.tree() != after_command);
            }
            5 => {
                program.before_call().await;
                program.checkpoints.cover(name.as_ref(), &program.context).await;
                fixture.save(name, &text);
                program.checkpoints.settle(Author::FileTool(name.into()), &program.context).await;
                replaced = before.get(name).cloned();
            }
            6 | 7 => {
                fixture.save(name, &format!("person {step}"));
                (replaced, expected) = (before.get(name).cloned(), None);
            }
            _ => {
                program.end_request().await;
                is_open = false;
                expected.take_if(|expected| *expected == before);
                if action == 9 {
                    let is_whole = program.undo().await.unwrap().is_some_and(|undone| undone.left.is_empty());
                    if let Some(expected) = expected.take().filter(|_| is_whole) {
                        assert_eq!(fixture.tree(), expected, "seed {seed}, step {step}");
                        whole_undos += 1;
                    }
                }
            }
        }
        // The policy lets the agent overwrite a file. That an undo brings it back is checked above.
        let lost = &(&persons(&before) - &persons(&fixture.tree())) - &replaced.into_iter().collect();
        assert!(
            lost.is_empty() || person.has_agreed.load(Relaxed),
            "seed {seed}, step {step}, action {action}: {lost:?}"
        );
    }
    [put_back, whole_undos]
}

#[tokio::test]
async fn nothing_of_the_persons_is_lost_and_a_whole_undo_is_whole() {
    let mut totals = [0; 2];
    for seed in 0..60 {
        let counts = run(seed).await;
        totals = [0, 1].map(|at| totals[at] + counts[at]);
    }
    assert!(totals.iter().all(|total| *total >= 20), "the runs hardly put back or undid anything: {totals:?}");
}
