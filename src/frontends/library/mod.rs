//! The gate and the policy model as other Rust programs use them.

mod enforcer;
mod files;
#[cfg(feature = "agent")]
mod policy_model;

pub use enforcer::{Enforcer, EnforcerBuilder, Registered};
#[cfg(feature = "agent")]
pub use policy_model::{GenerateError, PolicyModel};
