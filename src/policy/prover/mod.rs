//! Proves that one policy permits no call that another does not. This is the only module that uses Z3.
//!
//! A question such as "does the new policy allow a call that the old one denies?" is written as a [`Formula`].
//! `translate` turns it into a `term`, a Boolean combination of atoms about one JSON value, and `search` looks for a
//! value that satisfies the term. The search is lazy SMT. Z3 sees only the Boolean structure, the types and the numeric
//! bounds, and proposes a conjunction of literals, which we call a case (`smt`, `cases`). The theory solvers in `text`,
//! `numbers` and `collections` then build a value for that case or refute it. A value that is found is the witness, or
//! counterexample, that the person is shown. Before all that, `origins` turns each test of where a value came from into
//! Boolean unknowns.
//!
//! Invariant: "impossible" is concluded only from facts that hold of all values, and every witness is confirmed by the
//! real evaluator. Everything else is [`Unknown`], which callers treat as an expansion. A proof is about what the
//! conditions mean, so it ignores that the evaluator also denies a value too large for its step or backtracking limit.

mod analyze;
mod assumption;
mod cases;
mod collections;
mod compare;
mod domain;
mod exit;
mod formats;
mod formula;
mod lints;
mod numbers;
mod origins;
#[cfg(any(test, fuzzing))]
pub mod sample;
mod search;
mod smt;
mod solve;
mod term;
#[cfg(test)]
mod tests;
mod text;
mod translate;
mod worker;

use std::time::{Duration, Instant};

pub(crate) use analyze::analyze_in;
pub use analyze::{Finding, analyze, lost_protections};
pub use assumption::{AssumedOrigin, assuming};
pub use compare::{
    Comparison, ComparisonWithOrigins, Witness, compare, compare_each, compare_tool, compare_with_origins,
};
pub use formula::Formula;
pub use solve::{Example, Solution, solve};
#[cfg(feature = "agent")]
pub(crate) use text::endings::telling_endings;
pub use worker::warm_up;

use crate::policy::schema::Undecided;

/// How long a caller waits for an answer.
const TIME_LIMIT: Duration = Duration::from_secs(2);

/// The solver's third answer, beside satisfiable and unsatisfiable. It holds the reason, which the person is shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Unknown(&'static str);

impl Unknown {
    const TIMEOUT: Self = Self("the prover ran out of time");
    const TOO_LARGE: Self = Self("the conditions are too large for the prover");
    const WITNESS_TOO_LARGE: Self = Self("the only calls that differ are too large to write out");
}

impl From<Undecided> for Unknown {
    fn from(Undecided(why): Undecided) -> Self {
        Self(why)
    }
}

/// The result of a step at which the prover may give up.
type Fallible<T> = Result<T, Unknown>;

/// `Ok(Some(_))` is a solution, and `Ok(None)` is a proof that there is none. An error proves nothing either way.
type Answer<T = serde_json::Value> = Fallible<Option<T>>;

#[derive(Debug, Clone, Copy)]
struct Deadline(Instant);

impl Default for Deadline {
    fn default() -> Self {
        Self::after(TIME_LIMIT)
    }
}

impl Deadline {
    fn after(limit: Duration) -> Self {
        Self(Instant::now() + limit)
    }

    fn left(self) -> Duration {
        self.0.saturating_duration_since(Instant::now())
    }

    /// Every long computation calls this often, so it is also where one halts when the process exits.
    fn check(self) -> Fallible<()> {
        exit::park_if_exiting();
        if self.left().is_zero() { Err(Unknown::TIMEOUT) } else { Ok(()) }
    }
}
