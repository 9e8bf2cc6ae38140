//! The sandbox's network: a loopback that its commands share, and a proxy that judges everything else.
//!
//! Commands run in a network namespace that has no route out. The proxy listens inside it and connects from outside.
//! It tunnels a connection if it can, and otherwise has `intercept` end its TLS and `forward` judge each request.
//! `loopback` publishes the ports of their `servers`, and lets plain TCP reach those of the host.
//!
//! Invariant: each connection to the outside belongs to one command, is judged for it, and closes when it ends.

mod address;
mod credentials;
mod forward;
mod host_ports;
mod intercept;
#[cfg(target_os = "linux")]
mod loopback;
mod namespace;
mod proxy;
mod request;
mod route;
#[cfg(target_os = "linux")]
mod servers;
mod strike;
#[cfg(target_os = "linux")]
mod syscalls;
mod tls;
pub mod trust;
mod verify;

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::sync::{Arc, Mutex};

pub use address::mentions_loopback;
pub use credentials::{Binding, BoundHost, Credentials, NetworkSettings, Secret};
pub use namespace::Namespace;
pub use request::Request;
pub use route::{Route, Router};
pub use strike::MIN_SECRET_BYTES;
pub use tls::Tls;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

use self::proxy::Proxy;
use crate::common::state::lock;

/// Below the range of ephemeral ports, and not one that development servers use.
pub const PORT: u16 = 29_128;

pub struct Network {
    pub namespace: Arc<Namespace>,
    /// Each command is told another loopback address for the proxy, which is how a connection is traced to it.
    proxies: Arc<Mutex<HashMap<IpAddr, Proxy>>>,
    listening: Mutex<Option<AbortOnDropHandle<()>>>,
    #[cfg(target_os = "linux")]
    servers: Arc<servers::Servers>,
}

/// A command's use of the proxy. Dropping it closes its connections.
pub struct Lease {
    address: IpAddr,
    #[cfg(target_os = "linux")]
    loopback: loopback::Loopback,
    _open: DropGuard,
}

impl Network {
    pub fn new(bubblewrap: &Path) -> io::Result<Self> {
        let namespace = Arc::new(Namespace::new(bubblewrap)?);
        Ok(Self {
            namespace,
            proxies: Arc::default(),
            listening: Mutex::default(),
            #[cfg(target_os = "linux")]
            servers: Arc::default(),
        })
    }

    pub fn lease(&self, router: Arc<Router>, tls: Arc<Tls>, credentials: Arc<Credentials>) -> io::Result<Lease> {
        self.listen()?;
        let address = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255)).into();
        let (open, mut proxies) = (CancellationToken::new(), lock(&self.proxies));
        proxies.retain(|_, proxy| !proxy.open.is_cancelled());
        let proxy = Proxy { router, namespace: self.namespace.clone(), tls, credentials, open: open.clone() };
        proxies.insert(address, proxy.clone());
        Ok(Lease {
            address,
            #[cfg(target_os = "linux")]
            loopback: loopback::Loopback { proxy, servers: self.servers.clone() },
            _open: open.drop_guard(),
        })
    }

    fn listen(&self) -> io::Result<()> {
        let mut listening = lock(&self.listening);
        if listening.is_some() {
            return Ok(());
        }
        let socket = self.namespace.socket(false)?;
        socket.bind((Ipv4Addr::UNSPECIFIED, PORT).into())?;
        let (listener, proxies) = (socket.listen(256)?, self.proxies.clone());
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
    /// Follows the `connect` and `listen` calls of the command that is started with the result.
    pub fn follow(&self) -> io::Result<super::process::BeforeExec> {
        #[cfg(target_os = "linux")]
        return self.loopback.clone().follow();
        #[cfg(not(target_os = "linux"))]
        Ok(Box::new(|| Ok(())))
    }

    /// The usual proxy variables. Loopback stays direct unless the command may mean a server `outside` the sandbox.
    pub fn variables(&self, outside: bool) -> Vec<(String, String)> {
        let (url, direct) =
            (format!("http://{}:{PORT}", self.address), if outside { "" } else { "localhost,127.0.0.1,::1" });
        let all = [("http_proxy", url.as_str()), ("https_proxy", &url), ("no_proxy", direct)];
        let cases = |name: &str| [name.to_owned(), name.to_uppercase()];
        all.into_iter().flat_map(|(name, value)| cases(name).map(|name| (name, value.to_owned()))).collect()
    }
}
