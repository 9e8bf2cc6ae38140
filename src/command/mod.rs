//! One command's life, put together from the sandbox, the network, git and the log of changes.
//!
//! `foreground` tells it from start to end, and `background` does for a command that runs on between calls:
//!
//! 1. `launch` makes the sandbox's plan: `protection` finds what the policy hides, `masks` makes stand-ins for it, and
//!    `view` adds the folders around the workspace.
//! 2. `running` supervises the command, while `guard` rules on its writes and `git_helper` signs and pushes for it.
//! 3. Its changes are settled, and `report` puts the result into words.
//!
//! Invariant: a command runs unconfined only if the person vouched for a container, or agreed to that command.

mod activity;
mod backend;
mod background;
mod covers;
mod foreground;
mod git_helper;
mod guard;
mod index_logins;
mod java;
mod jobs;
mod launch;
mod masks;
mod opened;
mod places;
mod protection;
mod recovery;
mod redact;
mod report;
mod reveal;
mod runner;
mod running;
mod settings;
mod surroundings;
mod tool_settings;
mod view;
mod writes;

pub use foreground::Order;
pub use runner::Runner;
pub use settings::{Mode, SandboxSettings, WritePermissions};
