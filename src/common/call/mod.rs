//! Tool definitions, calls, and the validation of a call's arguments. Knows nothing of policies.

mod definition;
mod error;
mod names;
mod privileges;
mod tool_call;
mod unquote;

pub use self::definition::{Completed, Effect, ToolDefinition, Traits};
pub use self::error::ToolError;
pub use self::names::*;
pub use self::privileges::privileges;
pub use self::tool_call::{Args, Call, parse_args};
