//! What every part uses: calls and tool definitions, what a front end is told and asked, stored files, JSON and text.

pub mod call;
pub mod host;
pub mod json;
pub mod state;
pub mod text;
