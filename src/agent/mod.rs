//! The agent. Its loop is in `request`: ask the model, run its `calls` through the gate, repeat. Knows no terminal.

mod attach;
mod calls;
mod compaction;
mod context;
pub mod conventions;
pub mod conversation;
pub mod hook_settings;
mod hooks;
mod mcp_tools;
mod memory;
mod outcome;
mod plan;
mod prompt;
mod remembering;
mod repeats;
mod reply;
mod request;
mod review;
mod rewind;
mod skill;
mod skill_file;
mod spending;
mod state;
mod status;
mod sub_agent;
mod waiting;

pub use self::attach::{ATTACHED, Attachment, MAX_ATTACHMENTS};
pub use self::context::USUAL_SIZE;
pub use self::outcome::{Failure, Outcome};
pub use self::plan::switch_plan;
pub use self::state::{Agent, Options};
