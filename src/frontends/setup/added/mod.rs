//! What `progent import` and `progent mcp add` have added to the person's settings, in `added.json` beside the config.
//!
//! Invariant: an addition never loosens a rule about files or commands, and one that came from a project holds only there.

mod addition;
mod limit;
mod path_pattern;
mod variables;

pub use self::addition::{AddedServer, Addition, FILE, InForce, Origin, Reach};
pub use self::limit::{Limit, Subject, command_pattern, words_pattern};
pub use self::path_pattern::PathPattern;
pub use self::variables::{WORKSPACE, WORKSPACE_NAMES, expanded, literal, names_workspace};
