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
//! Strings are solved with our own automata because the string theory of Z3 4.8.12 cannot settle ordinary patterns.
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
mod unknown;
mod witness;
mod worker;

pub(crate) use self::analyze::analyze_in;
pub use self::analyze::{Finding, analyze, lost_protections};
pub use self::assumption::{AssumedOrigin, assuming};
pub use self::compare::{
    Comparison, ComparisonWithOrigins, Witness, compare, compare_each, compare_tool, compare_with_origins,
};
#[cfg(feature = "agent")]
pub(crate) use self::text::endings::telling_endings;
pub use self::witness::Example;
pub use self::worker::warm_up;
