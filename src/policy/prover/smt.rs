//! The interface to Z3: a pool of reusable solvers, and the encoding of a goal's Boolean structure, types and bounds.
//!
//! Every other atom, such as a pattern, becomes a free Boolean variable. From each model, only the literals that the
//! goal needs are read back, and they form the next case.
//!
//! Invariant: Z3 is told only what is true of every value, so when it has no model left, there is no value either.
//!
//! Only functions that Z3 4.8.12 has may be called.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use num_rational::BigRational;
use rustc_hash::{FxHashMap, FxHashSet};
use z3::ast::{Bool, Int, Real};
use z3::{Model, Params, SatResult, Solver};

use super::exit;
use super::term::{KINDS, Node, Term, Terms};
use super::unknown::{Answer, Fallible, Unknown};
use crate::policy::schema::Kind;

/// Z3's own measure of work for one check: a few seconds' worth. Unlike its time-out, it needs no timer thread.
const RESOURCE_LIMIT: u32 = 10_000_000;
const Z3_UNKNOWN: Unknown = Unknown("Z3 reached its limit without an answer");

thread_local! {
    /// A search for a part of a value runs while the search for the whole is open, so there are several.
    static IDLE: RefCell<Vec<Rc<Solver>>> = const { RefCell::new(Vec::new()) };
}

/// Makes this thread's solvers ahead of their first use.
pub(super) fn warm_up() {
    for mut session in [Session::open(), Session::open()] {
        // Nothing is asserted, so the answer means nothing. The first check is what takes the time.
        drop(session.check());
    }
}

/// A solver from the pool, with nothing asserted. Dropping the session returns it.
pub(super) struct Session {
    pub solver: Rc<Solver>,
    names: u32,
    reusable: bool,
}

impl Session {
    pub fn open() -> Self {
        let solver = IDLE.with_borrow_mut(Vec::pop).unwrap_or_else(|| {
            let solver = Solver::new();
            let mut params = Params::new();
            params.set_u32("rlimit", RESOURCE_LIMIT);
            // Z3 would otherwise take over the process's handler for Ctrl-C during each check.
            params.set_bool("ctrl_c", false);
            solver.set_params(&params);
            Rc::new(solver)
        });
        // Making the context and the first push each take milliseconds, and exit need not wait for both.
        exit::park_if_exiting();
        solver.push();
        Self { solver, names: 0, reusable: true }
    }

    fn name(&mut self) -> u32 {
        self.names += 1;
        self.names
    }

    fn boolean(&mut self) -> Bool {
        Bool::new_const(self.name())
    }

    pub fn integer(&mut self) -> Int {
        Int::new_const(self.name())
    }

    pub fn assert(&self, fact: Bool) {
        self.solver.assert(fact);
    }

    pub fn check(&mut self) -> Answer<Model> {
        let answer = match exit::interruptible(|| self.solver.check()) {
            SatResult::Sat => self.solver.get_model().map(Some).ok_or(Z3_UNKNOWN),
            SatResult::Unsat => Ok(None),
            SatResult::Unknown => Err(Z3_UNKNOWN),
        };
        self.reusable &= answer.is_ok();
        answer
    }

    /// Checks with one more fact, which is not kept.
    pub fn check_with(&mut self, fact: Bool) -> Answer<Model> {
        self.solver.push();
        self.assert(fact);
        let answer = self.check();
        self.solver.pop(1);
        answer
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.solver.pop(1);
        // Z3 reports no errors here, and an assertion left behind would make later goals look impossible.
        if self.reusable && self.solver.get_assertions().is_empty() {
            IDLE.with_borrow_mut(|idle| idle.push(self.solver.clone()));
        }
    }
}

/// Z3's variables for the value itself, or for one of its properties.
struct SymbolicValue {
    present: Bool,
    kinds: [Bool; 6],
    /// A number's value, or the length of a string or an array.
    measure: Real,
    /// For each string, whether the value is that one.
    strings: HashMap<String, Bool>,
}

const ROOT_VALUE: usize = 0;

/// Enumerates the cases of a goal.
pub(super) struct CaseSolver {
    session: Session,
    goal: Term,
    values: Vec<SymbolicValue>,
    properties: HashMap<Rc<str>, usize>,
    encoded: FxHashMap<(Term, usize), Bool>,
}

impl CaseSolver {
    pub fn new(terms: &Terms, goal: Term) -> Fallible<Self> {
        let session = Session::open();
        let encoded = FxHashMap::default();
        let mut cases = Self { session, goal, values: Vec::new(), properties: HashMap::new(), encoded };
        cases.add_value();
        let goal = cases.encode(terms, goal, ROOT_VALUE)?;
        cases.session.assert(goal);
        Ok(cases)
    }

    /// Atoms and negated atoms that together make the goal true.
    pub fn next(&mut self, terms: &Terms) -> Answer<Vec<Term>> {
        terms.check_budget()?;
        let Some(model) = self.session.check()? else { return Ok(None) };
        let mut assignment = Assignment { terms, encoded: &self.encoded, model, truths: FxHashMap::default() };
        assignment.implicant(self.goal).map(Some).ok_or(Z3_UNKNOWN)
    }

    pub fn block(&mut self, terms: &Terms, facts: &[Term]) -> Fallible<()> {
        let broken = facts.iter().map(|fact| self.encode(terms, !*fact, ROOT_VALUE)).collect::<Result<Vec<_>, _>>()?;
        self.session.assert(Bool::or(&broken));
        Ok(())
    }

    fn add_value(&mut self) -> usize {
        let kinds = KINDS.map(|_| self.session.boolean());
        self.session.assert(Bool::or(&kinds));
        for (index, kind) in kinds.iter().enumerate().skip(1) {
            self.session.assert(kind.implies(Bool::or(&kinds[..index]).not()));
        }
        let present = self.session.boolean();
        let measure = Real::new_const(self.session.name());
        self.values.push(SymbolicValue { present, kinds, measure, strings: HashMap::new() });
        self.values.len() - 1
    }

    fn encode(&mut self, terms: &Terms, term: Term, place: usize) -> Fallible<Bool> {
        let key = (term.positive(), place);
        let encoded = match (self.encoded.get(&key), terms.node(term)) {
            (Some(encoded), _) => encoded.clone(),
            (None, Node::All(parts)) => {
                terms.check_budget()?;
                Bool::and(&parts.iter().map(|part| self.encode(terms, *part, place)).collect::<Result<Vec<_>, _>>()?)
            }
            (None, Node::Ref(index)) => self.encode(terms, terms.targets[*index], place)?,
            (None, Node::Property(name, value)) if place == ROOT_VALUE => {
                let property = self.properties.get(name).copied().unwrap_or_else(|| self.add_value());
                self.properties.insert(name.clone(), property);
                let value = self.encode(terms, *value, property)?;
                Bool::and(&[&self.values[property].present, &value])
            }
            (None, atom) => self.atom(atom, place)?,
        };
        self.encoded.insert(key, encoded.clone());
        Ok(if term.is_positive() { encoded } else { encoded.not() })
    }

    fn atom(&mut self, atom: &Node, place: usize) -> Fallible<Bool> {
        let SymbolicValue { kinds, measure, strings, .. } = &mut self.values[place];
        let fact = match atom {
            Node::Is(_) => Bool::from_bool(true),
            Node::Above { limit, strict: true } => measure.gt(real(limit)?),
            Node::Above { limit, strict: false } => measure.ge(real(limit)?),
            Node::MinLength(min) | Node::Items { skip: 0, item: Term::TRUE, min } => {
                measure.ge(real(&BigRational::from_integer((*min).into()))?)
            }
            Node::Numbers(members) => {
                let equal = |member| real(member).map(|member| Bool::and(&[measure.ge(&member), measure.le(&member)]));
                Bool::or(&members.iter().map(equal).collect::<Result<Vec<_>, _>>()?)
            }
            Node::Strings(members) => {
                let equal =
                    |text: &String| strings.entry(text.clone()).or_insert_with(|| self.session.boolean()).clone();
                Bool::or(&members.iter().map(equal).collect::<Vec<_>>())
            }
            _ => self.session.boolean(),
        };
        let is = |kind: Kind| KINDS.iter().zip(&*kinds).find(|(known, _)| **known == kind).map(|(_, is)| is);
        Ok(atom.kind().and_then(is).map_or(fact.clone(), |is| Bool::and(&[is, &fact])))
    }
}

fn real(number: &BigRational) -> Fallible<Real> {
    Real::from_rational_str(&number.numer().to_string(), &number.denom().to_string()).ok_or(Z3_UNKNOWN)
}

/// A model, read as truth values of terms.
struct Assignment<'r> {
    terms: &'r Terms<'r>,
    encoded: &'r FxHashMap<(Term, usize), Bool>,
    model: Model,
    truths: FxHashMap<Term, bool>,
}

impl Assignment<'_> {
    /// Only the atoms that `goal` needs, since the model gives the others arbitrary values.
    fn implicant(&mut self, goal: Term) -> Option<Vec<Term>> {
        let mut pending = vec![goal];
        let mut seen = FxHashSet::default();
        let mut implicant = Vec::new();
        while let Some(term) = pending.pop() {
            match self.terms.node(term) {
                _ if !seen.insert(term) => {}
                Node::All(parts) if term.is_positive() => pending.extend(parts.iter()),
                Node::All(parts) if parts.iter().any(|part| seen.contains(&!*part)) => {}
                Node::All(parts) => pending.push(!*parts.iter().find(|part| self.truth(**part) == Some(false))?),
                _ => implicant.push(term),
            }
        }
        Some(implicant)
    }

    fn truth(&mut self, term: Term) -> Option<bool> {
        let truth = match (self.truths.get(&term.positive()), self.terms.node(term)) {
            (Some(truth), _) => *truth,
            (None, Node::All(parts)) => parts.iter().try_fold(true, |all, part| Some(all && self.truth(*part)?))?,
            (None, _) => self.model.eval(self.encoded.get(&(term.positive(), ROOT_VALUE))?, true)?.as_bool()?,
        };
        self.truths.insert(term.positive(), truth);
        Some(truth == term.is_positive())
    }
}
