//! Reads the settings of Claude Code and Codex, as additions to ours.
//!
//! `claude` and `codex` each fill a `found`, with the help of `permissions`, `codex_rules`, `servers` and `hooks`. `survey`
//! gathers those for `progent import`, and `notice` tells of them at the start of a conversation.
//!
//! Invariant: whatever a file of theirs holds is either imported or named as left out.

mod claude;
mod codex;
mod codex_rules;
pub mod found;
mod hooks;
pub mod notice;
mod permissions;
mod servers;
pub mod survey;
