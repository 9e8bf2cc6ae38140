//! The tools. Each describes itself, prepares a call into what will really happen, and runs exactly that.
//!
//! Ours are in `builtin`, whose opening says how to add one. `mcp` brings those of other servers. The rest is shared.

mod access;
mod action;
pub mod builtin;
#[cfg(test)]
mod confinement_tests;
mod elision;
pub mod embedded;
mod files;
mod git_command;
mod git_line;
mod git_remote;
mod globs;
pub mod images;
mod mailer;
pub mod mcp;
mod near_names;
mod removals;
pub mod shell;
pub mod shell_line;
mod tool;
mod toolbox;

pub use self::access::access;
pub use self::globs::Globs;
pub use self::mailer::{MailSettings, Mailer};
pub use self::tool::Toolbox;
pub use self::toolbox::Lenient;
pub use crate::common::diff::Diff;
