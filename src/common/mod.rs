//! What every part uses: calls and tool definitions, stored files, JSON and text.

pub mod call;
pub mod diff;
pub mod json;
pub mod state;
pub mod text;
