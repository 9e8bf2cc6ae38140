//! MCP on both sides of the gate: a server for other agents, and a client of other servers. The only user of rmcp.

mod child;
mod front;
mod handshake;
mod lines;
mod marks;
mod outside;
mod pins;
mod proxy;
mod request;
mod server;
mod servers;
mod settings;
mod upstream;

pub use child::Launch;
pub use front::Front;
pub use marks::Marks;
pub use outside::{blind, server_of};
pub use proxy::{Proxy, openings};
pub use server::{Backing, Server};
pub use servers::Servers;
pub use settings::{McpSettings, ServerSettings};
pub use upstream::{Address, Upstream};

/// Later revisions have no handshake, and no requests from a server, which our questions are.
const PROTOCOL: rmcp::model::ProtocolVersion = rmcp::model::ProtocolVersion::V_2025_11_25;

fn identity() -> rmcp::model::Implementation {
    rmcp::model::Implementation::new("progent", env!("CARGO_PKG_VERSION"))
}
