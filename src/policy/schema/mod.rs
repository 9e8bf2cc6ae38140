//! A JSON Schema compiled into one tree that is evaluated, put into words and handed to the prover.
//!
//! Sharing the tree is what makes a proof about a condition a fact about the evaluator. Keywords beyond the prover's
//! reach are left to the `jsonschema` crate.

mod compile;
mod delegate;
mod describe;
mod error;
mod evaluate;
pub mod number;
pub mod pattern;
mod tree;

pub use self::error::{SchemaError, Undecided};
pub use self::tree::{Keyword, Kind, NodeId, ROOT, Schema};
