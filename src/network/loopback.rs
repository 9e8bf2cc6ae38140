//! Joins the sandbox's loopback to the host's, one `listen` or `connect` at a time.
//!
//! No port is kept open inside for a server of the host, so a command can bind any. Its own socket is connected, on its
//! behalf, to a relay that takes this one connection.
//!
//! Invariant: a server in the sandbox comes first, and a server of the host is reached only by a route.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::address::normal_host;
use super::destination::Destination;
use super::host_ports;
use super::proxy::Proxy;
use super::route::Route;
use super::router::PORT;
use super::servers::{Servers, relay};
use crate::sandbox::Syscall;

const DNS_PORT: u16 = 53;

#[derive(Clone)]
pub struct Loopback {
    pub proxy: Proxy,
    pub servers: Arc<Servers>,
}

impl Loopback {
    /// Follows the command whose calls are sent to the result, until it ends.
    pub fn follow(self) -> mpsc::UnboundedSender<Syscall> {
        let (sender, mut calls) = mpsc::unbounded_channel::<Syscall>();
        self.proxy.clone().spawn(async move {
            while let Some(call) = calls.recv().await {
                // Each call has a task of its own, since one may wait for the person.
                match call.backlog() {
                    Some(backlog) => self.proxy.spawn(self.clone().listen(call, backlog)),
                    None => self.proxy.spawn(self.clone().connect(call)),
                };
            }
        });
        sender
    }

    /// The call is held until the port is published, so a server that says it is ready can be reached.
    async fn listen(self, call: Syscall, backlog: i32) -> Option<()> {
        let socket = call.socket()?;
        // Listening twice does no harm, and only a socket that listens is sure to have its port.
        rustix::net::listen(&socket, backlog).ok()?;
        let added = self.servers.add(socket, self.proxy.router, self.proxy.namespace).await;
        added.inspect_err(|error| tracing::debug!(%error, "a command's server works only inside the sandbox")).ok()
    }

    /// On any early return the call goes on inside the sandbox, where it finds a command's server or is refused.
    async fn connect(self, call: Syscall) -> Option<()> {
        let destination = call.destination()?;
        let address = destination.ip().to_canonical();
        let port = destination.port();
        let router = &self.proxy.router;
        // Only a client that ignores the proxy connects to another machine, or looks a name up.
        if !address.is_loopback() || port == DNS_PORT {
            router.note_bypass();
        }
        if !address.is_loopback() || port == PORT || self.servers.has(port) {
            return None;
        }
        // Some clients connect again to learn whether the first call has finished.
        let socket = call.socket().filter(|socket| rustix::net::getpeername(socket).is_err())?;
        let listeners = tokio::task::spawn_blocking(move || host_ports::listeners(port)).await.ok()?;
        let names = host_names(address, &listeners);
        let name = self.name_to_judge(&names, port)?;
        let find_own_server = || std::future::ready(self.servers.has(port).then_some(()));
        if router.wait_for_own_server(name, port, find_own_server).await.is_some() {
            return None;
        }
        // The client shows only an address, and may know the server by any of these names.
        let known_as = [address.to_string()].into_iter().chain(names.iter().filter_map(|name| normal_host(name)));
        let to = Destination { names: known_as.collect(), ..Destination::new(name, port, true) };
        let route = self.proxy.route_whole(&to).await.ok()?;
        // While the person was asked, a command may have taken the port, or the client may have given up.
        if self.servers.has(port) || !call.is_waiting() {
            return None;
        }
        let server = match route {
            Some(Route::Direct(addresses)) => Some(TcpStream::connect(&addresses[..]).await.ok()?),
            Some(Route::Upstream(_)) => return None,
            None => None,
        };

        let client = self.divert(call, socket, destination).await?;
        tracing::debug!(%address, port, intercepted = server.is_none(), "a command reaches a port of the host");
        match server {
            Some(server) => relay(client, server).await.ok(),
            None => self.proxy.intercept(Box::new(client), to).await.ok(),
        }
    }

    /// A name that is allowed comes first, and then one that has rules for its requests.
    fn name_to_judge<'a>(&self, names: &'a [String], port: u16) -> Option<&'a String> {
        let router = &self.proxy.router;
        let allowed = names.iter().find(|name| router.allows(name, port, None));
        allowed.or_else(|| names.iter().find(|name| router.tells_requests_apart(name, port))).or(names.first())
    }

    /// Connects the command's `socket` to a relay that takes only this connection, ends its call, and gives our end.
    async fn divert(&self, call: Syscall, socket: OwnedFd, mut destination: SocketAddr) -> Option<TcpStream> {
        let address = destination.ip().to_canonical();
        let entrance = self.proxy.namespace.clone().socket_for(address).await.ok()?;
        entrance.bind((address, 0).into()).ok()?;
        let entrance = entrance.listen(8).ok()?;
        destination.set_port(entrance.local_addr().ok()?.port());
        let connect = move || (rustix::net::connect(&socket, &destination), rustix::net::getsockname(&socket));
        let (result, source) = tokio::task::spawn_blocking(connect).await.ok()?;
        call.finish(result);
        if !matches!(result, Ok(()) | Err(rustix::io::Errno::INPROGRESS)) {
            return None;
        }
        let source = SocketAddr::try_from(source.ok()?).ok()?;
        let client = loop {
            // Another command could connect to the relay first, and the route is not for it.
            let (client, peer) = entrance.accept().await.ok()?;
            if (peer.ip(), peer.port()) == (source.ip().to_canonical(), source.port()) {
                break client;
            }
        };
        drop(entrance);
        client.set_nodelay(true).ok()?;
        Some(client)
    }
}

/// What a policy may call the host's server that a connection to `address` is meant for; the first is asked about.
///
/// A client that was given `localhost` shows only an address, and tries both families in turn.
fn host_names(address: IpAddr, listeners: &[IpAddr]) -> Vec<String> {
    let v4 = IpAddr::from(Ipv4Addr::LOCALHOST);
    let v6 = IpAddr::from(Ipv6Addr::LOCALHOST);
    let is_open = |address| host_ports::accepts(listeners, address);
    let names: &[&str] = match address {
        _ if !is_open(address) => &[],
        _ if address == v4 => &["127.0.0.1", "localhost"],
        _ if address == v6 && is_open(v4) => &["127.0.0.1", "localhost", "[::1]"],
        _ if address == v6 => &["[::1]", "localhost"],
        _ => &[&address.to_string()],
    };
    names.iter().map(ToString::to_string).collect()
}
