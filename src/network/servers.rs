//! The servers that commands run, and their ports on the host's loopback.
//!
//! Invariant: a port is published only with a permit for `listen`, only on loopback, and only while its server listens.
//! What is not HTTP passes only with a permit of its own.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, Weak};
use std::task::Poll;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use rustix::event::epoll;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use url::{Position, Url};

use super::host_ports::Claim;
use super::intercept::may_be_http;
use super::router::Router;
use crate::common::state::lock;
use crate::sandbox::Namespace;

/// How often a server is looked at, to see whether it has gone.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

const MAX_FIRST_LINE_BYTES: usize = 64 << 10;

/// By their port inside the sandbox.
#[derive(Default)]
pub struct Servers(Mutex<HashMap<u16, Arc<Server>>>);

/// The sockets that listen on one port, such as one for IPv4 and one for IPv6.
struct Server {
    /// Holds the sockets without keeping them open: the kernel takes one out when its last descriptor is closed.
    sockets: OwnedFd,
    addresses: Mutex<Vec<SocketAddr>>,
    published: Mutex<Option<(Vec<TcpListener>, Claim)>>,
}

impl Server {
    fn is_listening(&self) -> bool {
        let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", self.sockets.as_raw_fd()));
        info.is_ok_and(|info| info.contains("tfd:"))
    }
}

impl Servers {
    /// Whether a command listens on `port`. If its server has gone, the port is withdrawn.
    pub fn has(&self, port: u16) -> bool {
        let mut servers = lock(&self.0);
        if servers.get(&port).is_some_and(|server| !server.is_listening()) {
            servers.remove(&port);
        }
        servers.contains_key(&port)
    }

    /// The server at this port of the sandbox, or else the one that is published at this port of the host.
    pub fn find(&self, port: u16, namespace: Arc<Namespace>) -> Option<OwnServer> {
        let servers = lock(&self.0);
        let is_published = |server: &&Arc<Server>| lock(&server.published).as_ref().is_some_and(|(_, it)| it.0 == port);
        let server = servers.get(&port).or_else(|| servers.values().find(is_published))?;
        server.is_listening().then(|| OwnServer { addresses: lock(&server.addresses).clone(), namespace })
    }

    /// Takes note of a socket that listens, and publishes its port if that is new and allowed.
    pub async fn add(
        self: Arc<Self>,
        socket: OwnedFd,
        router: Arc<Router>,
        namespace: Arc<Namespace>,
    ) -> io::Result<()> {
        let mut address = SocketAddr::try_from(rustix::net::getsockname(&socket)?)?;
        let port = address.port();
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        // This withdraws the port if an earlier server there has gone.
        self.has(port);
        let sockets = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let new = Arc::new(Server { sockets, addresses: Mutex::default(), published: Mutex::default() });
        let server = {
            let mut servers = lock(&self.0);
            let server = servers.entry(port).or_insert_with(|| new.clone());
            epoll::add(&server.sockets, &socket, epoll::EventData::new_u64(0), epoll::EventFlags::empty())?;
            server.clone()
        };
        drop(socket);
        lock(&server.addresses).push(address);
        if !Arc::ptr_eq(&server, &new) {
            return Ok(());
        }
        if router.admit_listener(port).await {
            match bind(port).await {
                Ok((listeners, claim)) => {
                    tracing::debug!(port, on_host = claim.0, "a command's server is published");
                    let taken = if claim.0 == port { String::new() } else { format!(", since {port} is taken there") };
                    router.announce_port(format!(
                        "port {port} is published on the user's machine at http://127.0.0.1:{}{taken}, while its server runs",
                        claim.0
                    ));
                    *lock(&server.published) = Some((listeners, claim));
                }
                Err(error) => router.announce(format!("port {port} could not be published: {error}")),
            }
        }
        let door = Arc::new(Door { port, router, namespace, passes_anything: Default::default() });
        tokio::spawn(self.serve(Arc::downgrade(&server), door));
        Ok(())
    }

    /// Passes on the host's connections until the server has gone.
    async fn serve(self: Arc<Self>, server: Weak<Server>, door: Arc<Door>) {
        while self.has(door.port) && server.strong_count() > 0 {
            let accept = std::future::poll_fn(|context| {
                let Some(server) = server.upgrade() else { return Poll::Pending };
                let published = lock(&server.published);
                for listener in published.iter().flat_map(|(listeners, _)| listeners) {
                    if let Poll::Ready(Ok((client, _))) = listener.poll_accept(context) {
                        return Poll::Ready((client, lock(&server.addresses).clone()));
                    }
                }
                Poll::Pending
            });
            if let Ok((client, addresses)) = tokio::time::timeout(CHECK_INTERVAL, accept).await {
                tokio::spawn(door.clone().forward(client, addresses));
            }
        }
    }
}

/// A command's server. Reaching it leaves the sandbox no more than a command's own connection to it does.
pub struct OwnServer {
    addresses: Vec<SocketAddr>,
    namespace: Arc<Namespace>,
}

impl OwnServer {
    pub async fn connect(&self) -> io::Result<TcpStream> {
        let mut result = Err(io::ErrorKind::NotConnected.into());
        for address in &self.addresses {
            result = self.namespace.clone().socket_for(address.ip()).await?.connect(*address).await;
            if result.is_ok() {
                break;
            }
        }
        result
    }

    /// Sends it one request in plain HTTP.
    pub async fn get(&self, url: &Url) -> io::Result<reqwest::Response> {
        let stream = TokioIo::new(self.connect().await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        let request = http::Request::get(&url[Position::BeforePath..Position::AfterQuery])
            .header(http::header::HOST, &url[Position::BeforeHost..Position::AfterPort])
            .header(http::header::ACCEPT, "*/*")
            .body(String::new());
        let response = sender.send_request(request.map_err(io::Error::other)?).await.map_err(io::Error::other)?;
        Ok(response.map(reqwest::Body::wrap).into())
    }
}

/// The way from the host to one server.
struct Door {
    port: u16,
    router: Arc<Router>,
    namespace: Arc<Namespace>,
    /// The ruling on what is not HTTP, which holds while the server runs.
    passes_anything: tokio::sync::OnceCell<bool>,
}

impl Door {
    async fn forward(self: Arc<Self>, mut client: TcpStream, addresses: Vec<SocketAddr>) -> io::Result<()> {
        let mut server = OwnServer { addresses, namespace: self.namespace.clone() }.connect().await?;
        let mut start = Vec::new();
        let is_http = tokio::select! {
            is_http = read_first_line(&mut client, &mut start) => is_http?,
            // A server of HTTP does not speak first.
            greeting = has_greeting(&server) => if greeting? { false } else { return Ok(()) },
        };
        if is_http || *self.passes_anything.get_or_init(|| self.router.admit_other_protocol(self.port)).await {
            server.write_all(&start).await?;
            return relay(client, server).await;
        }
        Ok(())
    }
}

/// Reads until it is known whether the client speaks HTTP. One that leaves before that is an error.
async fn read_first_line(client: &mut TcpStream, start: &mut Vec<u8>) -> io::Result<bool> {
    while may_be_http(start) && start.len() < MAX_FIRST_LINE_BYTES {
        if start.trim_ascii_start().contains(&b'\n') {
            return Ok(true);
        } else if client.read_buf(start).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(false)
}

/// False if the server closes the connection with nothing said.
async fn has_greeting(server: &TcpStream) -> io::Result<bool> {
    Ok(server.peek(&mut [0]).await? > 0)
}

/// Copies bytes both ways, so that any protocol passes.
pub async fn relay(mut client: TcpStream, mut server: TcpStream) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}

/// Listens on the host's loopback: on `port` if that is free, and otherwise on any.
async fn bind(port: u16) -> io::Result<(Vec<TcpListener>, Claim)> {
    match bind_exactly(port).await {
        Err(error) => {
            tracing::debug!(port, %error, "a command's server is published on another port");
            bind_exactly(0).await
        }
        bound => bound,
    }
}

/// Port 0 has the kernel choose one.
async fn bind_exactly(port: u16) -> io::Result<(Vec<TcpListener>, Claim)> {
    let v4 = tokio::net::TcpSocket::new_v4()?;
    v4.set_reuseaddr(true)?;
    v4.bind((Ipv4Addr::LOCALHOST, port).into())?;
    let claim = Claim::new(v4.local_addr()?.port());
    let mut listeners = vec![v4.listen(1024)?];
    match TcpListener::bind((IpAddr::from(Ipv6Addr::LOCALHOST), claim.0)).await {
        // `localhost` would lead to two different servers.
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(error),
        // A machine may have no IPv6.
        v6 => listeners.extend(v6),
    }
    Ok((listeners, claim))
}
