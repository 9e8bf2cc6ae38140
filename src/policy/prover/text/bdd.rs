//! Reduced ordered binary decision diagrams (BDDs), under a budget of steps and memory.
//!
//! Every operation is built from if-then-else ([`BddStore::ite`]), whose results are cached.
//!
//! Invariant: equal Boolean functions get the same handle. That is what lets a search of an automaton's states come to
//! an end.

use rustc_hash::FxHashMap;

use crate::policy::prover::unknown::{Deadline, Fallible, Unknown};

const MAX_ENTRIES: usize = 3_000_000;
/// Operations recurse once for each variable.
const MAX_VARIABLES: u32 = 200_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bdd(u32);

impl Bdd {
    pub const FALSE: Self = Self(0);
    pub const TRUE: Self = Self(1);

    pub fn constant(truth: bool) -> Self {
        Self(truth.into())
    }
}

/// A test of one variable. Higher variables are tested first, so adding a new one to a function is cheap.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Branch {
    pub variable: u32,
    pub yes: Bdd,
    pub no: Bdd,
}

#[derive(Default)]
pub struct BddStore {
    branches: Vec<Branch>,
    known: FxHashMap<Branch, Bdd>,
    choices: FxHashMap<[Bdd; 3], Bdd>,
    deadline: Deadline,
    /// The steps that the current search may still take.
    pub fuel: u32,
}

impl BddStore {
    pub fn new(deadline: Deadline) -> Self {
        Self { deadline, ..Self::default() }
    }

    /// Accounts for one step of work.
    pub fn step(&mut self) -> Fallible<()> {
        self.fuel = self.fuel.checked_sub(1).filter(|_| self.choices.len() < MAX_ENTRIES).ok_or(Unknown::TOO_LARGE)?;
        if self.fuel.is_multiple_of(1024) { self.deadline.check() } else { Ok(()) }
    }

    /// The first test of a function that is not constant.
    pub fn branch(&self, function: Bdd) -> Option<Branch> {
        self.branches.get(function.0.checked_sub(2)? as usize).copied()
    }

    pub fn variable(&mut self, variable: u32) -> Fallible<Bdd> {
        if variable > MAX_VARIABLES {
            return Err(Unknown::TOO_LARGE);
        }
        Ok(self.make(Branch { variable, yes: Bdd::TRUE, no: Bdd::FALSE }))
    }

    fn make(&mut self, branch: Branch) -> Bdd {
        if branch.yes == branch.no {
            return branch.yes;
        }
        *self.known.entry(branch).or_insert_with(|| {
            self.branches.push(branch);
            Bdd(self.branches.len() as u32 + 1)
        })
    }

    /// If `test` then `yes`, else `no`.
    pub fn ite(&mut self, test: Bdd, yes: Bdd, no: Bdd) -> Fallible<Bdd> {
        let Some(first) = self.branch(test) else { return Ok(if test == Bdd::TRUE { yes } else { no }) };
        if yes == no {
            return Ok(yes);
        }
        if (yes, no) == (Bdd::TRUE, Bdd::FALSE) {
            return Ok(test);
        }
        let key = [test, yes, no];
        if let Some(chosen) = self.choices.get(&key) {
            return Ok(*chosen);
        }
        self.step()?;
        let variable = key.iter().filter_map(|f| self.branch(*f)).fold(first.variable, |top, b| top.max(b.variable));
        let [test, yes, no] = key.map(|f| match self.branch(f) {
            Some(branch) if branch.variable == variable => (branch.yes, branch.no),
            _ => (f, f),
        });
        let branch = Branch { variable, yes: self.ite(test.0, yes.0, no.0)?, no: self.ite(test.1, yes.1, no.1)? };
        let chosen = self.make(branch);
        self.choices.insert(key, chosen);
        Ok(chosen)
    }

    pub fn not(&mut self, function: Bdd) -> Fallible<Bdd> {
        self.ite(function, Bdd::FALSE, Bdd::TRUE)
    }

    pub fn and(&mut self, a: Bdd, b: Bdd) -> Fallible<Bdd> {
        self.ite(a, b, Bdd::FALSE)
    }

    pub fn or(&mut self, a: Bdd, b: Bdd) -> Fallible<Bdd> {
        self.ite(a, Bdd::TRUE, b)
    }

    pub fn all(&mut self, mut functions: Vec<Bdd>) -> Fallible<Bdd> {
        functions.sort_by_key(|function| self.branch(*function).map(|branch| branch.variable));
        functions.into_iter().try_fold(Bdd::TRUE, |all, function| self.and(function, all))
    }

    /// `function` with `variable` false.
    pub fn without(&mut self, function: Bdd, variable: u32, done: &mut FxHashMap<Bdd, Bdd>) -> Fallible<Bdd> {
        Ok(match self.branch(function).filter(|branch| branch.variable >= variable) {
            None => function,
            Some(branch) if branch.variable == variable => branch.no,
            Some(_) if let Some(result) = done.get(&function) => *result,
            Some(branch) => {
                self.step()?;
                let yes = self.without(branch.yes, variable, done)?;
                let no = self.without(branch.no, variable, done)?;
                let result = self.make(Branch { yes, no, ..branch });
                done.insert(function, result);
                result
            }
        })
    }
}
