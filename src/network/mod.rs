//! The sandbox's network: a loopback that its commands share, and a proxy that judges everything else.
//!
//! Commands run in a network namespace that has no route out. The proxy listens inside it and connects from outside.
//! It tunnels a connection if it can, and otherwise has `intercept` end its TLS and `forward` judge each request.
//! Each call has a `router`, whose `admission` gives a connection its `route` and may raise `questions`.
//! `loopback` publishes the ports of the commands' `servers`, and lets plain TCP reach those of the host.
//!
//! Invariant: each connection to the outside belongs to one command, is judged for it, and closes when it ends.

mod address;
mod admission;
mod credentials;
mod destination;
mod dialogue;
mod entrance;
mod forward;
mod host_ports;
mod intercept;
mod loopback;
mod own_ports;
mod proxy;
mod questions;
mod request;
mod route;
mod router;
mod secret;
mod servers;
mod strike;
mod tls;
pub mod trust;
mod typed;
mod verify;

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex};

pub use address::{mentions_loopback, normal_host};
pub use admission::{ApprovedRemote, Asking};
pub use credentials::{Binding, BoundHost, Credentials, IndexLogin, NetworkSettings};
pub use dialogue::LateAnswers;
pub use request::Request;
pub use route::Route;
pub use router::{PORT, RELAY_HOST, Relay, Router};
pub use secret::Secret;
pub use servers::OwnServer;
pub use strike::MIN_SECRET_BYTES;
pub use tls::Tls;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;
pub use typed::AGENT;

use self::proxy::Proxy;
use crate::common::state::lock;
use crate::sandbox::{Namespace, Syscall};

/// The network that all commands of one run share.
pub struct Network {
    namespace: Arc<Namespace>,
    /// Each command is told another loopback address for the proxy, which is how a connection is traced to it.
    proxies: Arc<Mutex<HashMap<IpAddr, Proxy>>>,
    listening: Mutex<Option<AbortOnDropHandle<()>>>,
    servers: Arc<servers::Servers>,
}

/// A command's use of the proxy. Dropping it closes its connections.
pub struct Lease {
    address: IpAddr,
    loopback: loopback::Loopback,
    _open: DropGuard,
}

impl Network {
    pub fn new(namespace: Arc<Namespace>) -> Self {
        Self { namespace, proxies: Arc::default(), listening: Mutex::default(), servers: Arc::default() }
    }

    /// Gives a command an address of its own for the proxy, which starts to listen if this is the first.
    pub fn lease(&self, router: Arc<Router>, tls: Arc<Tls>, credentials: Arc<Credentials>) -> io::Result<Lease> {
        self.listen()?;
        let address = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255)).into();
        let open = CancellationToken::new();
        let mut proxies = lock(&self.proxies);
        proxies.retain(|_, proxy| !proxy.open.is_cancelled());
        let proxy = Proxy { router, namespace: self.namespace.clone(), tls, credentials, open: open.clone() };
        proxies.insert(address, proxy.clone());
        Ok(Lease {
            address,
            loopback: loopback::Loopback { proxy, servers: self.servers.clone() },
            _open: open.drop_guard(),
        })
    }

    pub fn own_server(&self, port: u16) -> Option<OwnServer> {
        self.servers.find(port, self.namespace.clone())
    }

    fn listen(&self) -> io::Result<()> {
        let mut listening = lock(&self.listening);
        if listening.is_some() {
            return Ok(());
        }
        let socket = self.namespace.socket(false)?;
        socket.bind((Ipv4Addr::UNSPECIFIED, PORT).into())?;
        let listener = socket.listen(256)?;
        tracing::debug!(port = PORT, "the proxy listens in the sandbox's network");
        *listening = Some(AbortOnDropHandle::new(tokio::spawn(serve(listener, self.proxies.clone()))));
        Ok(())
    }
}

/// Hands each connection to the proxy of the command whose address it was made to.
async fn serve(listener: TcpListener, proxies: Arc<Mutex<HashMap<IpAddr, Proxy>>>) {
    loop {
        match accept(&listener).await {
            Ok((address, client)) => {
                if let Some(proxy) = lock(&proxies).get(&address) {
                    proxy.serve(client);
                }
            }
            // Most likely there are no descriptors left, until some connection closes.
            Err(error) => {
                tracing::debug!(%error, "the proxy cannot take a connection, and tries again");
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            }
        }
    }
}

/// The next connection, with the address that it was made to.
async fn accept(listener: &TcpListener) -> io::Result<(IpAddr, TcpStream)> {
    let (client, _) = listener.accept().await?;
    let address = client.local_addr()?.ip();
    client.set_nodelay(true)?;
    Ok((address, client))
}

impl Lease {
    /// Follows the command whose `connect` and `listen` calls are sent to the result.
    pub fn follow(&self) -> mpsc::UnboundedSender<Syscall> {
        self.loopback.clone().follow()
    }

    /// The usual proxy variables. Loopback stays direct unless the command may mean a server `outside` the sandbox.
    pub fn variables(&self, outside: bool) -> Vec<(String, String)> {
        let url = format!("http://{}:{PORT}", self.address);
        let direct = if outside { "" } else { "localhost,127.0.0.1,::1" };
        let mut variables = Vec::new();
        for (name, value) in [("http_proxy", url.as_str()), ("https_proxy", &url), ("no_proxy", direct)] {
            // Programs differ in which case they read.
            variables.push((name.to_owned(), value.to_owned()));
            variables.push((name.to_uppercase(), value.to_owned()));
        }
        variables
    }
}
