//! Proves that one policy permits no call that another does not. The only user of Z3.
//!
//! A question about calls is a [`Formula`], which `translate` turns into a `term` about one JSON value. `search` looks
//! for such a value, type by type. Z3 settles rule order, absent arguments, types and bounds and proposes `cases`;
//! `text`, `numbers` and `collections` each build a value for a case or refute it.
//!
//! "Impossible" is only ever concluded from facts that hold of all values, and whatever is found is confirmed by the
//! evaluator. All else is unknown. A proof is about what conditions mean: it does not count it as a policy's doing
//! that the evaluator denies a value too large for its step or backtracking limit.

mod analyze;
mod cases;
mod collections;
mod compare;
mod domain;
mod exit;
mod formats;
mod formula;
mod numbers;
#[cfg(any(test, fuzzing))]
pub mod sample;
mod search;
mod smt;
mod term;
#[cfg(test)]
mod tests;
mod text;
mod translate;
mod wording;
mod worker;

use std::time::{Duration, Instant};

pub use analyze::{Finding, analyze, lost_protections};
pub use compare::{Comparison, Witness, compare, compare_each, compare_tool};
pub use formula::{Formula, Solution, solve};
pub use worker::warm_up;

use crate::policy::schema::Undecided;

/// How long a caller waits for an answer.
const TIME_LIMIT: Duration = Duration::from_secs(2);

/// Why a question was left open, in plain words.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Stuck(&'static str);

impl Stuck {
    const TIME: Self = Self("the prover ran out of time");
    const SIZE: Self = Self("the conditions are too large for the prover");
}

impl From<Undecided> for Stuck {
    fn from(Undecided(why): Undecided) -> Self {
        Self(why)
    }
}

/// Something that was looked for, or `None` for a proof that there is no such thing.
type Answer<T = serde_json::Value> = Result<Option<T>, Stuck>;

#[derive(Debug, Clone, Copy)]
struct Deadline(Instant);

impl Deadline {
    fn after(limit: Duration) -> Self {
        Self(Instant::now() + limit)
    }

    fn left(self) -> Duration {
        self.0.saturating_duration_since(Instant::now())
    }

    /// Every long computation calls this often, so it is also where one halts when the process exits.
    fn check(self) -> Result<(), Stuck> {
        exit::park_if_exiting();
        if self.left().is_zero() { Err(Stuck::TIME) } else { Ok(()) }
    }
}
