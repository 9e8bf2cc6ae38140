//! A draft's copy of a repository: the `baseline` that it began with, what has been `drafted` since, and how that finds its
//! `arrival` in the real one.

mod arrival;
mod baseline;
mod drafted;

pub use arrival::{Arrival, Planned};
pub use baseline::Baseline;
pub use drafted::{Drafted, DraftedVersion};
