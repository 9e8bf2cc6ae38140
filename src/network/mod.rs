//! The sandbox's network: a loopback that its commands share, and a proxy that judges everything else.
//!
//! Commands run in a network namespace that has no route out. The proxy listens inside it and connects from outside.
//! It tunnels a connection if it can, and otherwise has `intercept` end its TLS and `forward` judge each request.
//! `loopback` publishes the ports of their `servers`, and lets plain TCP reach those of the host.
//!
//! Invariant: each connection to the outside belongs to one command, is judged for it, and closes when it ends.

mod address;
mod credentials;
mod destination;
mod entrance;
mod forward;
mod host_ports;
mod intercept;
mod loopback;
mod proxy;
mod request;
mod route;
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

pub use address::mentions_loopback;
pub use address::normal_host;
pub use credentials::{Binding, BoundHost, Credentials, IndexLogin, NetworkSettings, Secret};
pub use request::Request;
pub use route::{ApprovedRemote, Asking, LateAnswers, PORT, RELAY_HOST, Relay, Route, Router};
pub use servers::OwnServer;
pub use strike::MIN_SECRET_BYTES;
pub use tls::Tls;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;
pub use typed::AGENT;

use self::proxy::Proxy;
use crate::common::state::lock;
use crate::sandbox::{Namespace, Syscall};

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
        let proxies = self.proxies.clone();
        *listening = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                let accepted = listener.accept().await.map(|(client, _)| client);
                match accepted.and_then(|client| Ok((client.local_addr()?.ip(), client.set_nodelay(true)?, client))) {
                    Ok((address, (), client)) => lock(&proxies).get(&address).map_or((), |proxy| proxy.serve(client)),
                    // Out of descriptors, most likely, until some connection closes.
                    Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
                }
            }
        })));
        Ok(())
    }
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
        let all = [("http_proxy", url.as_str()), ("https_proxy", &url), ("no_proxy", direct)];
        let cases = |name: &str| [name.to_owned(), name.to_uppercase()];
        all.into_iter().flat_map(|(name, value)| cases(name).map(|name| (name, value.to_owned()))).collect()
    }
}
