//! The MCP client, through which other servers' tools become ours, and the transport that `progent mcp` shares.

mod argument_roles;
mod child;
mod connection;
mod handshake;
mod identity;
mod images;
mod lines;
mod login;
mod notifications;
mod pins;
mod request;
mod servers;
mod settings;
mod tool;
mod upstream;

pub use self::argument_roles::ArgumentRoles;
pub use self::child::Launch;
pub use self::connection::Connection;
pub use self::identity::{PROTOCOL, identity};
pub use self::lines::Lines;
pub use self::login::{Login, Registration};
pub use self::request::Request;
pub use self::servers::Servers;
pub use self::settings::{McpSettings, ServerSettings};
pub use self::tool::{server_of, text_of, tool_name, without_descriptions};
pub use self::upstream::{Address, Listed, Upstream, failure};
