//! One command's life, put together from the sandbox, the network, git and the log of changes.
//!
//! `foreground` tells it from start to end, and `background` does for a command that runs on between calls:
//!
//! 1. `launch` makes the sandbox's plan: `protection` finds what the policy hides, `masks` makes stand-ins for it, and
//!    `view` adds the folders around the workspace, the `toolchains` and the repositories that get a private copy.
//!    `mounting` lays all of that out as mounts.
//! 2. `running` supervises the command, while `guard` rules on its writes, git's helper signs and pushes for it, and
//!    `exposure` looks out for secrets that the person saves meanwhile.
//! 3. `repositories` has its changes to the copies carried back and its files settled, and `report` puts the result into words.
//!
//! Invariant: a command runs unconfined only if the person vouched for a container, or agreed to that command.

mod activity;
mod aliases;
mod backend;
mod background;
mod coverage;
mod covers;
mod dropped;
mod errand;
mod exposure;
mod foreground;
mod guard;
mod hiding;
mod index_logins;
mod java;
mod jobs;
mod launch;
mod made;
mod masks;
mod mounting;
mod opened;
mod output;
mod outside;
mod places;
mod pnpm;
mod protection;
mod recovery;
mod redact;
mod report;
mod repositories;
mod reveal;
mod runner;
mod running;
mod sandbox;
mod settings;
mod surroundings;
mod tool_settings;
mod toolchains;
mod view;
mod wait;
mod watched;
mod writes;

pub use aliases::{MAX_IMPORT_DEPTH, imported_names};
pub use foreground::Order;
pub use repositories::Switches;
pub use runner::Runner;
pub use settings::{Mode, SandboxSettings};
pub use wait::Wait;
