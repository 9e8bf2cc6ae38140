//! What every part uses: calls and tool definitions, stored files, secret values, images, JSON, YAML and text.

pub mod call;
pub mod diff;
pub mod image;
pub mod json;
pub mod peers;
pub mod secret_values;
pub mod state;
pub mod text;
pub mod yaml;
