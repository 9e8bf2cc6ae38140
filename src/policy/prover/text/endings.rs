//! Finds the endings at which conditions could tell two beginnings of a string apart.

use serde_json::Value;

use super::automaton::Built;
use super::bdd::Bdd;
use super::{Effort, Query, StringSolver};
use crate::policy::prover::unknown::{Deadline, Fallible};
use crate::policy::schema::{Keyword, Schema};

/// For each pattern and list of values in the `schemas`: a shortest ending that it accepts after one of the `beginnings`
/// and not after the other, each way round. Nothing if the search gave up.
pub fn telling_endings<'a>(schemas: impl Iterator<Item = &'a Schema>, beginnings: [&str; 2]) -> Option<Vec<String>> {
    let mut solver = StringSolver::new(Deadline::default());
    solver.automaton.bdds.fuel = Effort::Full as u32;
    let mut endings = Vec::new();
    for keyword in schemas.flat_map(Schema::all_keywords) {
        let state = match keyword {
            Keyword::Pattern(pattern) => solver.automaton.pattern(&pattern.tree),
            Keyword::Enum(values) => {
                let strings = Vec::from_iter(values.iter().filter_map(Value::as_str).map(str::to_owned));
                solver.automaton.strings(strings.iter())
            }
            _ => continue,
        };
        endings.extend(state.and_then(|state| solver.telling(state, beginnings)).ok()?);
    }
    Some(endings)
}

impl StringSolver {
    fn telling(&mut self, state: Bdd, [one, other]: [&str; 2]) -> Fallible<Vec<String>> {
        let one = self.after(state, one)?;
        let other = self.after(state, other)?;
        let mut endings = Vec::new();
        for (accepting, refusing) in [(one, other), (other, one)] {
            let refused = self.automaton.bdds.not(refusing)?;
            let start = self.automaton.bdds.and(accepting, refused)?;
            endings.extend(self.shortest(Query { start, min: 1, max: u64::MAX, printable: false })?);
        }
        Ok(endings)
    }

    fn after(&mut self, state: Bdd, text: &str) -> Built {
        text.chars().try_fold(state, |state, c| self.automaton.derivative(state, c))
    }
}
