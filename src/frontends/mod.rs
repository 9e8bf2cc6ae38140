//! The ways in. Each turns its own input into calls for the executor, or into requests for the agent, and shows what
//! comes of them. None of them judges or runs a call itself.
//!
//! Those that run the agent share `setup`, which builds it, and `slash`, the commands that a person types to it.

#[cfg(feature = "agent")]
mod acp;
#[cfg(feature = "agent")]
pub mod cli;
#[cfg(feature = "agent")]
mod eval;
#[cfg(feature = "agent")]
mod hook;
pub mod library;
#[cfg(feature = "agent")]
mod mcp;
#[cfg(feature = "agent")]
mod setup;
#[cfg(feature = "agent")]
mod slash;
#[cfg(feature = "agent")]
mod terminal;
