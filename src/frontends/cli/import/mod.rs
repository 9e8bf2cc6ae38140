//! `progent import`: shows what the settings of Claude Code and Codex would add to ours, and stores that after a yes.

mod command;
mod report;

pub use self::command::{Import, main};
