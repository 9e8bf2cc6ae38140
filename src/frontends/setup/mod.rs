//! What every front end starts from: the person's settings, and the agent, tools and policy that they come to.

pub mod added;
mod addresses;
pub mod config;
pub mod env_file;
pub mod flags;
mod logging;
pub mod peers;
pub mod provider;
pub mod session;
pub mod settings;
