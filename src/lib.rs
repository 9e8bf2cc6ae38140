#![doc = include_str!("../docs/library.md")]
#![cfg_attr(not(feature = "agent"), allow(dead_code, unused_imports, reason = "the enforcer uses a part of the gate"))]

#[cfg(feature = "agent")]
mod agent;
#[cfg(feature = "agent")]
mod changes;
#[cfg(feature = "agent")]
mod command;
mod common;
#[cfg(feature = "agent")]
mod drafts;
mod executor;
mod frontends;
#[cfg(all(feature = "agent", any(test, fuzzing)))]
pub mod fuzz;
mod gate;
#[cfg(feature = "agent")]
mod git;
mod host;
#[cfg(feature = "agent")]
mod model;
#[cfg(feature = "agent")]
mod network;
mod policy;
#[cfg(feature = "agent")]
mod sandbox;
#[cfg(feature = "agent")]
mod secrets;
#[cfg(feature = "agent")]
mod tools;
#[cfg(feature = "agent")]
mod workspace;

pub use common::call::{Args, Call, ToolDefinition};
pub use executor::Checked;
#[cfg(feature = "agent")]
#[doc(hidden)]
pub use frontends::cli::main;
pub use frontends::library::{Enforcer, EnforcerBuilder};
#[cfg(feature = "agent")]
pub use frontends::library::{GenerateError, PolicyModel};
pub use gate::{Permit, Refusal};
pub use host::{Answer, Approver, Question, Seen, Sighting};
#[cfg(feature = "prover")]
pub use policy::prover::{
    AssumedOrigin, Comparison, ComparisonWithOrigins, Finding, Witness, analyze, compare, compare_with_origins,
};
pub use policy::{Decision, Policy, PolicyError, Verdict};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
