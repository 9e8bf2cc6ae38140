//! What every part uses: calls and tool definitions, stored files, images, JSON, YAML and text.

pub mod call;
pub mod diff;
pub mod image;
pub mod json;
pub mod state;
pub mod text;
pub mod yaml;
