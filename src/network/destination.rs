//! The host that a command has connected to, and the names by which it may call that host.

use http::uri::Authority;

use super::address::normal_host;
use super::route::RouteError;

/// Where a command's connection leads.
#[derive(Clone)]
pub struct Destination {
    /// As in a URL.
    pub host: String,
    pub port: u16,
    /// What the client may call the host, in the spelling that policies see. Only loopback has more than one.
    pub names: Vec<String>,
    /// The client opened a connection, as opposed to handing the proxy one `http://` request.
    pub is_tunnel: bool,
    /// If the client speaks TLS, the name that the server must prove.
    pub server_name: Option<String>,
    /// What was agreed on by ALPN.
    pub protocol: Option<Vec<u8>>,
}

impl Destination {
    pub fn new(host: &str, port: u16, is_tunnel: bool) -> Self {
        let names = normal_host(host).into_iter().collect();
        Self { host: host.to_owned(), port, names, is_tunnel, server_name: None, protocol: None }
    }

    pub fn is_called(&self, authority: &str) -> bool {
        authority.parse::<Authority>().is_ok_and(|parsed| {
            normal_host(parsed.host()).is_some_and(|host| self.names.contains(&host))
                && parsed.port_u16().is_none_or(|port| port == self.port)
                && !authority.contains('@')
        })
    }

    pub fn disagreement(&self, what: &str, name: &str) -> RouteError {
        let reason = format!("the {what} is `{}`, and must be the host that was connected to", name.escape_default());
        RouteError::Denied { subject: format!("{}:{}", self.host, self.port), reason }
    }

    pub fn authority(&self) -> String {
        let usual = if self.server_name.is_some() { 443 } else { 80 };
        // How a name is spelt could carry data.
        let host = normal_host(&self.host).unwrap_or_else(|| self.host.clone());
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        if self.port == usual { host } else { format!("{host}:{}", self.port) }
    }
}
