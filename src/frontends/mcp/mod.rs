//! `progent mcp`: an MCP server on stdio, which offers either our own tools or those of the server that it guards.

mod elicitation;
mod proxy;
mod reply;
mod server;

pub use elicitation::ElicitationHost;
pub use proxy::{Proxy, resource_privileges};
pub use server::{Backing, Server};
