//! Splits a goal into cases: conjunctions of atoms and negated atoms.
//!
//! Z3 proposes a case. Each independent part of the value is then built, or else a few facts that cannot hold together
//! go back to Z3, which rules out every case that has them.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::{Map, Value};

use super::search::Search;
use super::smt::Cases;
use super::term::{Node, Term};
use super::text::Effort;
use super::{Answer, Stuck, numbers};

/// How many undecided cases are passed over in the hope of a solution in another.
const MAX_DOUBTS: usize = 8;
/// Conflicts up to this size are worth making minimal.
const SMALL_CONFLICT: usize = 8;

/// A part of a value that can be chosen without regard to the others.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Number,
    Text,
    Items,
    Property(Rc<str>),
    /// The properties that the goal does not name.
    Members {
        unnamed: Term,
    },
}

/// Facts about one part that cannot hold together, or for which that is in doubt.
struct Conflict {
    part: Part,
    facts: Vec<Term>,
    doubt: Option<Stuck>,
}

impl Search<'_> {
    pub fn is_case(&self, goal: Term) -> bool {
        self.terms.conjuncts(goal).iter().all(|fact| !matches!(self.terms.node(*fact), Node::All(_)))
    }

    /// A value that meets `goal`, opaque facts aside. `rest` is the part that all but named properties are about.
    pub fn by_cases(&mut self, goal: Term, rest: Part) -> Answer {
        if goal == Term::FALSE {
            return Ok(None);
        }
        if self.is_case(goal) {
            let built = self.build(self.terms.conjuncts(goal), &rest);
            return built.map(Some).or_else(|conflict| conflict.doubt.map_or(Ok(None), Err));
        }
        let mut cases = Cases::new(&self.terms, goal)?;
        let mut doubts = Vec::new();
        while doubts.len() < MAX_DOUBTS
            && let Some(case) = cases.next(&self.terms)?
        {
            let conflict = match self.build(case, &rest) {
                Ok(value) => return Ok(Some(value)),
                Err(conflict) => conflict,
            };
            doubts.extend(conflict.doubt);
            let facts = self.essential(conflict);
            cases.rule_out(&self.terms, &facts)?;
        }
        doubts.first().map_or(Ok(None), |doubt| Err(*doubt))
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
            match self.reconcile(part, facts)? {
                Value::Object(properties) => whole.extend(properties),
                only_part => return Ok(only_part),
            }
        }
        Ok(Value::Object(whole))
    }

    /// Solves for a few of the facts, and takes in more only as a solution breaks them. Most never matter, which keeps
    /// both the automata and the conflicts small.
    fn reconcile(&mut self, part: Part, mut waiting: Vec<Term>) -> Result<Value, Conflict> {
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
                other => return Err(Conflict { part, facts, doubt: other.err() }),
            }
        }
    }

    /// The facts of a conflict, less those without which it still is one.
    fn essential(&mut self, Conflict { part, mut facts, doubt }: Conflict) -> Vec<Term> {
        if doubt.is_none() && facts.len() <= SMALL_CONFLICT {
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
                self.texts.find(&self.terms, goal, Effort::Full)
            }
            Part::Items => self.array(facts),
            Part::Members { unnamed } => self.object(facts, *unnamed),
            Part::Property(_) if !facts.iter().any(|fact| fact.is_positive()) => Ok(Some(Map::new().into())),
            Part::Property(name) => {
                let demand = |fact: &Term| match self.terms.node(*fact) {
                    Node::Property(_, value) => value.being(fact.is_positive()),
                    _ => Term::TRUE,
                };
                let demands: Vec<Term> = facts.iter().map(demand).collect();
                let goal = self.terms.all(demands);
                Ok(self.satisfy(goal)?.map(|value| [(&**name, value)].into_iter().collect()))
            }
        }
    }
}
