//! Solves a goal one case at a time. A case is a conjunction of literals (atoms and negated atoms), which this code
//! calls facts.
//!
//! This is the loop of lazy SMT. Z3 proposes a case, and each independent part of the value goes to its theory solver.
//! If a part has no solution, the few facts that conflict go back to Z3 as a blocking clause, and it proposes another
//! case.
//!
//! Invariant: a goal is impossible only if every case was refuted. If a case was blocked because its solver could not
//! decide it, the search can still find a value, but can no longer end in a proof.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::numbers;
use super::search::{Part, Search};
use super::smt::CaseSolver;
use super::term::{Node, Term};
use super::text::Effort;
use super::unknown::{Answer, Unknown};

/// How many undecided cases are passed over in the hope of a solution in another.
const MAX_UNKNOWN_CASES: usize = 8;
/// Conflicts up to this size are worth making minimal.
const SMALL_CONFLICT: usize = 8;

/// Facts about one part that cannot hold together, or for which that is in doubt.
struct Conflict {
    part: Part,
    facts: Vec<Term>,
    unknown: Option<Unknown>,
}

impl Search<'_> {
    pub fn is_conjunction(&self, goal: Term) -> bool {
        self.terms.conjuncts(goal).iter().all(|fact| !matches!(self.terms.node(*fact), Node::All(_)))
    }

    /// A value that meets `goal`, opaque facts aside. `rest` is the part that all but named properties are about.
    pub fn split_cases(&mut self, goal: Term, rest: Part) -> Answer {
        if goal == Term::FALSE {
            return Ok(None);
        }
        if self.is_conjunction(goal) {
            let built = self.build(self.terms.conjuncts(goal), &rest);
            return built.map(Some).or_else(|conflict| conflict.unknown.map_or(Ok(None), Err));
        }
        let mut cases = CaseSolver::new(&self.terms, goal)?;
        let mut unknowns = Vec::new();
        while unknowns.len() < MAX_UNKNOWN_CASES
            && let Some(case) = cases.next(&self.terms)?
        {
            let conflict = match self.build(case, &rest) {
                Ok(value) => return Ok(Some(value)),
                Err(conflict) => conflict,
            };
            unknowns.extend(conflict.unknown);
            let facts = self.minimal_core(conflict);
            cases.block(&self.terms, &facts)?;
        }
        unknowns.first().map_or(Ok(None), |unknown| Err(*unknown))
    }

    fn build(&mut self, case: Vec<Term>, rest: &Part) -> Result<Value, Conflict> {
        let mut parts = BTreeMap::from([(rest.clone(), Vec::new())]);
        for fact in case {
            let part = match self.terms.node(fact) {
                Node::Opaque(_) => continue,
                Node::Property(name, _) => Part::Property(name.clone()),
                _ => rest.clone(),
            };
            parts.entry(part).or_default().push(fact);
        }
        let mut whole = Map::new();
        for (part, facts) in parts {
            match self.solve_lazily(part, facts)? {
                Value::Object(properties) => whole.extend(properties),
                only_part => return Ok(only_part),
            }
        }
        Ok(Value::Object(whole))
    }

    /// Solves for a few of the facts, and takes in more only as a solution breaks them. Most never matter, which keeps
    /// both the automata and the conflicts small.
    fn solve_lazily(&mut self, part: Part, mut waiting: Vec<Term>) -> Result<Value, Conflict> {
        waiting.sort_by_key(|fact| !fact.is_positive());
        let mut facts: Vec<Term> = waiting.drain(..if waiting.len() > 3 { 1 } else { waiting.len() }).collect();
        loop {
            match self.solve_part(&part, &facts) {
                Ok(Some(value)) => {
                    let broken = waiting.extract_if(.., |fact| self.terms.holds(*fact, &value) != Ok(true));
                    let broken: Vec<Term> = broken.take(1 + facts.len() / SMALL_CONFLICT).collect();
                    if broken.is_empty() {
                        return Ok(value);
                    }
                    facts.extend(broken);
                }
                Err(_) if !waiting.is_empty() => facts.append(&mut waiting),
                other => return Err(Conflict { part, facts, unknown: other.err() }),
            }
        }
    }

    /// The facts of a conflict, less those without which it still is one.
    fn minimal_core(&mut self, Conflict { part, mut facts, unknown }: Conflict) -> Vec<Term> {
        if unknown.is_none() && facts.len() <= SMALL_CONFLICT {
            for fact in facts.clone() {
                let others: Vec<Term> = facts.iter().copied().filter(|other| *other != fact).collect();
                if self.solve_part(&part, &others) == Ok(None) {
                    facts = others;
                }
            }
        }
        facts
    }

    /// A value with nothing but this part.
    fn solve_part(&mut self, part: &Part, facts: &[Term]) -> Answer {
        self.terms.check_budget()?;
        match part {
            Part::Number => numbers::find(&self.terms, facts),
            Part::Text => {
                let goal = self.terms.all(facts.iter().copied());
                self.strings.find(&self.terms, goal, Effort::Full)
            }
            Part::Items => self.array(facts),
            Part::Members { unnamed } => self.object(facts, *unnamed),
            Part::Property(_) if !facts.iter().any(|fact| fact.is_positive()) => Ok(Some(Map::new().into())),
            Part::Property(name) => {
                let constraint = |fact: &Term| match self.terms.node(*fact) {
                    Node::Property(_, value) => value.signed(fact.is_positive()),
                    _ => Term::TRUE,
                };
                let constraints: Vec<Term> = facts.iter().map(constraint).collect();
                let goal = self.terms.all(constraints);
                Ok(self.satisfy(goal)?.map(|value| [(&**name, value)].into_iter().collect()))
            }
        }
    }
}
