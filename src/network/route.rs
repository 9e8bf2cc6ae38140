//! The way to a host: the very addresses that it has, or the person's own proxy.
//!
//! Nothing is judged here. `admission` does that before and after the look-up.

use std::net::{Ipv6Addr, SocketAddr};
use std::time::Duration;

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

use super::address::literal;

const LOOKUP_TIME: Duration = Duration::from_secs(10);
/// Behind a proxy, names often do not resolve here at all.
const LOOKUP_TIME_BEHIND_PROXY: Duration = Duration::from_secs(2);

/// How an allowed connection reaches its host.
#[derive(Clone)]
pub enum Route {
    Direct(Vec<SocketAddr>),
    /// Through the person's own proxy.
    Upstream(Box<Intercept>),
}

impl Route {
    /// An HTTP client that reaches `host` this way alone, and so follows no redirect.
    pub fn client(self, host: &str) -> reqwest::Result<reqwest::ClientBuilder> {
        crate::model::install_tls();
        let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy();
        Ok(match self {
            Self::Direct(addresses) => builder.resolve_to_addrs(host, &addresses),
            Self::Upstream(upstream) => {
                let mut proxy = reqwest::Proxy::all(upstream.uri().to_string())?;
                if let Some(login) = upstream.basic_auth() {
                    proxy = proxy.custom_http_auth(login.clone());
                }
                builder.proxy(proxy)
            }
        })
    }
}

/// Why a connection is not made.
#[derive(Debug, Clone, thiserror::Error)]
pub enum RouteError {
    #[error("`{0}` is no host name")]
    InvalidHost(String),
    #[error("{0} is out of reach")]
    Unreachable(String),
    #[error("the name {0} does not resolve")]
    Unresolved(String),
    #[error("Denied: connect {subject}: {reason}")]
    Denied { subject: String, reason: String },
    #[error("npm's audit was skipped, since it uploads the list of packages; `npm audit` asks the user")]
    AuditSkipped,
    /// No tunnel can be allowed or refused as a whole.
    #[error("each request to this host has to be judged")]
    DependsOnRequest,
}

/// A route, with the addresses that its host has as far as they are known here.
pub struct FoundRoute {
    pub route: Route,
    pub addresses: Vec<SocketAddr>,
}

/// The address by which a proxy is chosen for a host. `authority` is the host as a URL spells it.
pub fn origin(authority: &str, port: u16, tls: bool) -> Option<Uri> {
    let scheme = if tls { "https" } else { "http" };
    format!("{scheme}://{authority}:{port}").parse().ok()
}

/// The route through a proxy that stands in for the whole network, so that no name is looked up.
pub fn through_stand_in(proxy: &str, origin: Option<Uri>, host: &str) -> Result<FoundRoute, RouteError> {
    let matcher = Matcher::builder().all(format!("http://{proxy}")).build();
    match origin.and_then(|origin| matcher.intercept(&origin)) {
        Some(proxy) => Ok(FoundRoute { route: Route::Upstream(Box::new(proxy)), addresses: Vec::new() }),
        None => Err(RouteError::Unreachable(host.to_owned())),
    }
}

/// Looks the host up, and goes through the person's proxy if their variables name one for it.
pub async fn find(origin: Option<Uri>, host: &str, port: u16) -> Result<FoundRoute, RouteError> {
    let known = literal(host);
    // To the person's proxy, a loopback address would mean its own machine.
    let is_loopback = known.is_some_and(|address| address.is_loopback());
    let upstream = origin.filter(|_| !is_loopback).and_then(|origin| Matcher::from_env().intercept(&origin));
    let addresses = match known {
        Some(address) if host.ends_with("localhost") => {
            vec![(address, port).into(), (Ipv6Addr::LOCALHOST, port).into()]
        }
        Some(address) => vec![(address, port).into()],
        None if upstream.is_some() => look_up(host, port, LOOKUP_TIME_BEHIND_PROXY).await,
        None => look_up(host, port, LOOKUP_TIME).await,
    };
    tracing::debug!(?host, ?addresses, through_proxy = upstream.is_some(), "a host was looked up");
    let route = match upstream {
        Some(proxy) => Route::Upstream(Box::new(proxy)),
        None if addresses.is_empty() => return Err(RouteError::Unresolved(host.to_owned())),
        None => Route::Direct(addresses.clone()),
    };
    Ok(FoundRoute { route, addresses })
}

/// Gives no address if the look-up fails or takes longer than `limit`.
async fn look_up(host: &str, port: u16, limit: Duration) -> Vec<SocketAddr> {
    match tokio::time::timeout(limit, tokio::net::lookup_host((host, port))).await {
        Ok(Ok(addresses)) => return addresses.collect(),
        Ok(Err(error)) => tracing::debug!(?host, %error, "a name does not resolve"),
        Err(_) => tracing::debug!(?host, ?limit, "the look-up of a name has timed out"),
    }
    Vec::new()
}
