//! How Progent introduces itself to the other side.

/// Later revisions have no handshake, and no requests from a server, which our questions are.
pub const PROTOCOL: rmcp::model::ProtocolVersion = rmcp::model::ProtocolVersion::V_2025_11_25;

pub fn identity() -> rmcp::model::Implementation {
    rmcp::model::Implementation::new("progent", env!("CARGO_PKG_VERSION"))
}
