//! The MCP client, through which other servers' tools become ours, and the transport that `progent mcp` shares.

mod argument_roles;
mod child;
mod connection;
mod handshake;
mod images;
mod lines;
mod login;
mod pins;
mod request;
mod servers;
mod settings;
mod tool;
mod upstream;

pub use argument_roles::ArgumentRoles;
pub use child::Launch;
pub use connection::Connection;
pub use lines::Lines;
pub use login::{Login, Registration};
pub use request::Request;
pub use servers::Servers;
pub use settings::{McpSettings, ServerSettings};
pub use tool::{server_of, text_of, tool_name, without_descriptions};
pub use upstream::{Address, Listed, Upstream, failure};

/// Later revisions have no handshake, and no requests from a server, which our questions are.
pub const PROTOCOL: rmcp::model::ProtocolVersion = rmcp::model::ProtocolVersion::V_2025_11_25;

pub fn identity() -> rmcp::model::Implementation {
    rmcp::model::Implementation::new("progent", env!("CARGO_PKG_VERSION"))
}
