//! `progent import`: turns the settings of Claude Code and Codex into additions to ours.
//!
//! `claude` and `codex` each fill a `found`, with the help of `permissions`, `codex_rules`, `servers` and `hooks`. `command`
//! shows that and stores it, and `notice` tells of it at the start of a conversation.
//!
//! Invariant: whatever a file of theirs holds is either imported or named as left out.

mod claude;
mod codex;
mod codex_rules;
mod command;
mod found;
mod hooks;
mod notice;
mod permissions;
mod report;
mod servers;
mod survey;

pub use command::{Import, main};
pub use notice::notice;
