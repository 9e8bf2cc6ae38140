//! Judges each connection of one call, and settles the very addresses that it may use.
//!
//! The host is judged by name, then looked up, and judged again if it turns out to be on a private network.
//!
//! Invariant: a direct connection goes only to the addresses that were judged, so a second DNS answer cannot divert it.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use serde_json::json;

use super::address::{is_inward, literal, normal_host};
use crate::common::call::{CONNECT, Call, ToolError};
use crate::common::state::lock;
use crate::executor::CallContext;
use crate::gate::{Intent, Prepared, Preview};
use crate::host::Event;
use crate::policy::Verdict;

const LOOKUP_TIME: Duration = Duration::from_secs(10);
/// Behind a proxy, names often do not resolve here at all.
const LOOKUP_TIME_BEHIND_PROXY: Duration = Duration::from_secs(2);

pub enum Route {
    Direct(Vec<SocketAddr>),
    /// Through the person's own proxy.
    Upstream(Box<Intercept>),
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
}

pub struct Router {
    context: CallContext,
    /// The person's answers, which hold for the whole call. Locked while a connection is being judged.
    answers: tokio::sync::Mutex<HashMap<(String, u16), Result<(), RouteError>>>,
    refusals: Mutex<Vec<String>>,
}

impl Router {
    pub fn new(context: CallContext) -> Self {
        Self { context, answers: Default::default(), refusals: Mutex::default() }
    }

    /// A connection is waiting for the gate, so the call's clock stands still.
    pub fn is_waiting(&self) -> bool {
        self.answers.try_lock().is_err()
    }

    /// What was refused since the last time.
    pub fn refusals(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.refusals))
    }

    /// `tls` tells which of the person's proxy settings applies.
    pub async fn route(&self, authority: &str, port: u16, tls: bool) -> Result<Route, RouteError> {
        let host = normal_host(authority).ok_or_else(|| RouteError::InvalidHost(authority.to_owned()))?;
        let known = literal(&host);
        // Judged before the look-up, which would already carry the name out.
        let approved = self.admit(&host, port, known.is_some_and(is_inward)).await?;
        let uri = format!("{}://{authority}:{port}", if tls { "https" } else { "http" }).parse().ok();
        if let Some(stand_in) = self.context.gate.host().stand_in_network() {
            let proxy =
                uri.and_then(|uri| Matcher::builder().all(format!("http://{stand_in}")).build().intercept(&uri));
            return proxy.map(|proxy| Route::Upstream(Box::new(proxy))).ok_or(RouteError::Unreachable(host));
        }
        let upstream =
            uri.filter(|_| !known.is_some_and(|a| a.is_loopback())).and_then(|uri| Matcher::from_env().intercept(&uri));
        let addresses = match known {
            Some(address) if host.ends_with("localhost") => {
                vec![(address, port).into(), (std::net::Ipv6Addr::LOCALHOST, port).into()]
            }
            Some(address) => vec![(address, port).into()],
            None => look_up(&host, port, if upstream.is_some() { LOOKUP_TIME_BEHIND_PROXY } else { LOOKUP_TIME }).await,
        };
        if known.is_none() && !approved && addresses.iter().any(|address| is_inward(address.ip())) {
            self.admit(&host, port, true).await?;
        }
        match upstream {
            Some(proxy) => Ok(Route::Upstream(Box::new(proxy))),
            None if addresses.is_empty() => Err(RouteError::Unresolved(host)),
            None => Ok(Route::Direct(addresses)),
        }
    }

    /// Says whether it was the person who allowed it.
    async fn admit(&self, host: &str, port: u16, inward: bool) -> Result<bool, RouteError> {
        let mut answers = self.answers.lock().await;
        let mut call = Call::with(CONNECT, "host", host);
        call.args.insert("port".to_owned(), json!(port));
        let (mut intent, layers) = (Intent::plain(call), self.context.gate.layers());
        if inward && !layers.names_host(&intent.call) {
            intent.ask_reasons.push(format!("{host} is this machine or on a private network, and no rule names it"));
        }
        let key = (host.to_owned(), if port == 80 { 443 } else { port });
        if let Some(answer) = answers.get(&key).filter(|_| layers.judge(&intent).verdict() >= Verdict::Ask) {
            return answer.clone().map(|()| true);
        }
        // A test that polls for its own server to come up must not raise a question.
        let local = literal(host).is_some_and(|address| address.is_loopback());
        let subject = intent.call.subject();
        let shown = subject.clone();
        let prepared = Prepared::new(intent, ()).previewed(move |_| match local && !is_listening(port) {
            true => Err(ToolError::Failed("nothing is listening there".into())),
            false => Ok(Preview::Text(format!("Open a network connection to {shown}"))),
        });
        let (asked, ruling) = match self.context.authorize(prepared).await {
            Ok(permit) => (permit.asked(), Ok(())),
            Err(refusal) => (refusal.asked, Err(RouteError::Denied { subject, reason: refusal.reason })),
        };
        if let Err(text) = ruling.as_ref().map_err(RouteError::to_string)
            && let mut refusals = lock(&self.refusals)
            && refusals.len() < 10
            && !refusals.contains(&text)
        {
            refusals.push(text.clone());
            self.context.event(Event::Notice { text });
        }
        answers.extend(asked.then(|| (key, ruling.clone())));
        ruling.map(|()| asked)
    }
}

async fn look_up(host: &str, port: u16, limit: Duration) -> Vec<SocketAddr> {
    let found = tokio::time::timeout(limit, tokio::net::lookup_host((host, port))).await;
    found.into_iter().flatten().flatten().collect()
}

/// Whether any program on this machine listens on the port; true if that cannot be told.
fn is_listening(port: u16) -> bool {
    let Ok(v4) = std::fs::read_to_string("/proc/net/tcp") else { return true };
    let (table, port) = (v4 + &std::fs::read_to_string("/proc/net/tcp6").unwrap_or_default(), format!(":{port:04X}"));
    let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    rows.into_iter().any(|row| matches!(row[..], [_, local, _, "0A", ..] if local.ends_with(&port)))
}
