//! Policies: the file format, and the verdict on one call. Pure: nothing here prints, asks or opens a file.

#[cfg(feature = "agent")]
mod added;
mod changes;
mod conditions;
mod decide;
mod error;
mod extends;
mod index;
mod load;
pub mod origin;
#[cfg(feature = "prover")]
pub mod prover;
mod rule;
mod salvage;
pub mod schema;
mod shared;
mod spelling;
#[cfg(test)]
mod tests;

pub use self::decide::Decision;
pub use self::error::{MAX_BYTES, PolicyError};
pub use self::extends::DEFAULT_POLICY;
pub use self::rule::{Policy, Rule, Verdict};
