//! The theory solver for strings. It finds a short, readable string with given patterns and length, or shows that there
//! is none.
//!
//! The goal becomes one state of an automaton (see `automaton`), from which a breadth-first search looks for an
//! accepting state. This is done once for each range of lengths that the goal tells apart.
//!
//! Invariant: whatever an automaton cannot express is over-approximated, so "impossible" is a proof, while a string
//! that is found must still be tested by the caller.

mod automaton;
mod bdd;
#[cfg(feature = "agent")]
pub mod endings;

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use serde_json::Value;

use self::automaton::{Automaton, Built, is_exact};
use self::bdd::Bdd;
use super::term::{Node, Term, Terms};
use super::unknown::{Answer, Deadline, Fallible, Unknown};

/// The longest string that is written out.
const MAX_LENGTH: u64 = 4 << 20;

/// How many steps a search may take.
#[derive(Clone, Copy)]
pub(super) enum Effort {
    /// There is another way if this fails.
    Brief = 400_000,
    Full = 4_000_000,
}

pub(super) struct StringSolver {
    automaton: Automaton,
    atoms: FxHashMap<Term, Bdd>,
}

/// States, in the order in which they were reached, and how each was.
#[derive(Default)]
struct Layer {
    states: Vec<Bdd>,
    origins: FxHashMap<Bdd, (Bdd, char)>,
}

/// The strings from `min` to `max` characters that lead from `start` to acceptance.
#[derive(Clone, Copy)]
struct Query {
    start: Bdd,
    min: u64,
    max: u64,
    printable: bool,
}

fn is_printable(c: char) -> bool {
    matches!(c, ' '..='~')
}

impl StringSolver {
    pub fn new(deadline: Deadline) -> Self {
        Self { automaton: Automaton::new(deadline), atoms: FxHashMap::default() }
    }

    /// Whether `find` takes all of `goal` at its word.
    pub fn is_exact(terms: &Terms, goal: Term) -> bool {
        terms.atoms(goal).iter().all(|atom| match atom {
            Node::Pattern(index) => is_exact(&terms.patterns[*index].tree),
            other => !matches!(other, Node::Opaque(_)),
        })
    }

    /// A string that meets `goal`, with whatever is out of an automaton's reach read in its favour.
    pub fn find(&mut self, terms: &Terms, goal: Term, effort: Effort) -> Answer {
        self.automaton.bdds.fuel = effort as u32;
        // Between two neighbouring limits, every fact about the length is settled.
        let limit = |atom| if let Node::MinLength(min) = atom { Some(min) } else { None };
        let mut limits: Vec<u64> = terms.atoms(goal).into_iter().filter_map(limit).chain([0, 1]).collect();
        limits.sort_unstable();
        limits.dedup();
        let ends = limits.iter().skip(1).map(|next| next - 1).chain([u64::MAX]);
        let mut spans: Vec<(u64, u64)> = limits.iter().copied().zip(ends).collect();
        // The empty string makes a poor example.
        spans.rotate_left(1);
        let mut answer = Ok(None);
        for (min, max) in spans {
            let start = self.state(terms, goal, min, &mut FxHashMap::default())?;
            let query = Query { start, min, max, printable: false };
            match self.shortest(query) {
                Ok(None) => {}
                Ok(Some(text)) if text.chars().all(is_printable) => return Ok(Some(text.into())),
                Ok(Some(text)) => {
                    self.automaton.bdds.fuel = Effort::Brief as u32 / 10;
                    let plainer = self.shortest(Query { printable: true, ..query }).ok().flatten();
                    return Ok(Some(Value::String(plainer.unwrap_or(text))));
                }
                Err(why) => answer = Err(why),
            }
        }
        answer
    }

    /// The state for `term`, among strings in the span that starts at `length`.
    fn state(&mut self, terms: &Terms, term: Term, length: u64, done: &mut FxHashMap<Term, Bdd>) -> Built {
        self.automaton.bdds.step()?;
        if let Some(state) = done.get(&term) {
            return Ok(*state);
        }
        let atom = term.positive();
        let state = match terms.node(term) {
            Node::All(parts) => {
                let parts = parts.iter().map(|part| self.state(terms, *part, length, done));
                parts.collect::<Result<_, _>>().and_then(|parts| self.automaton.bdds.all(parts))?
            }
            Node::MinLength(min) => Bdd::constant(length >= *min),
            // Only a case has such a pattern, so the sign of the term is its sign in the goal.
            Node::Pattern(index) if term != atom && !is_exact(&terms.patterns[*index].tree) => Bdd::FALSE,
            _ if let Some(state) = self.atoms.get(&atom) => *state,
            Node::Pattern(index) => {
                *self.atoms.entry(atom).or_insert(self.automaton.pattern(&terms.patterns[*index].tree)?)
            }
            Node::Strings(members) => *self.atoms.entry(atom).or_insert(self.automaton.strings(members.iter())?),
            _ => return Err(Unknown("a condition on a string is out of the prover's reach")),
        };
        let state = if term == atom { state } else { self.automaton.bdds.not(state)? };
        done.insert(term, state);
        Ok(state)
    }

    fn shortest(&mut self, query: Query) -> Answer<String> {
        // The sets of states after 0, 1, 2, … characters repeat in the end, so a large `min` need not be counted out.
        let mut layers = vec![Layer { states: vec![query.start], ..Layer::default() }];
        let mut seen = FxHashMap::default();
        let mut period = 0;
        while period == 0 && layers.len() as u64 <= query.min {
            let mut layer = Layer::default();
            self.advance(&layers[layers.len() - 1].states, query, &mut layer)?;
            let mut set = layer.states.clone();
            set.sort_unstable();
            period = (layers.len() - *seen.entry(set).or_insert(layers.len())) as u64;
            layers.push(layer);
        }
        let last = layers.len() as u64 - 1;
        let after = |length: u64| {
            &layers[if length <= last { length } else { last - (period - (length - last) % period) % period } as usize]
        };

        let Some((mut state, mut reversed)) = self.finish(&after(query.min).states, query)? else { return Ok(None) };
        if query.min > MAX_LENGTH {
            return Err(Unknown::WITNESS_TOO_LARGE);
        }
        for length in (1..=query.min).rev() {
            let (earlier, c) = *after(length).origins.get(&state).ok_or(Unknown::TOO_LARGE)?;
            reversed.push(c);
            state = earlier;
        }
        Ok(Some(reversed.into_iter().rev().collect()))
    }

    /// The one of `starts` that is nearest to acceptance, and the characters that lead there, last first.
    fn finish(&mut self, starts: &[Bdd], query: Query) -> Answer<(Bdd, Vec<char>)> {
        let origins = starts.iter().map(|state| (*state, (*state, '\0'))).collect();
        let mut reached = Layer { states: starts.to_vec(), origins };
        let mut length = query.min;
        loop {
            if let Some(mut state) = reached.states.iter().copied().find(|state| self.automaton.accepts(*state)) {
                let mut reversed = Vec::new();
                while let Some((earlier, c)) = reached.origins.get(&state).filter(|(earlier, _)| *earlier != state) {
                    reversed.push(*c);
                    state = *earlier;
                }
                return Ok(Some((state, reversed)));
            }
            if reached.states.is_empty() || length == query.max {
                return Ok(None);
            }
            self.advance(&std::mem::take(&mut reached.states), query, &mut reached)?;
            length += 1;
        }
    }

    /// Adds to `layer` the states that follow `states` and are new to it.
    fn advance(&mut self, states: &[Bdd], query: Query, layer: &mut Layer) -> Fallible<()> {
        for state in states {
            for &(c, next) in self.automaton.edges(*state)?.iter() {
                if (is_printable(c) || !query.printable)
                    && let Entry::Vacant(unseen) = layer.origins.entry(next)
                {
                    unseen.insert((*state, c));
                    layer.states.push(next);
                }
            }
        }
        Ok(())
    }
}
