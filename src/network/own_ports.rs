//! Rules on the ports of a command's own servers: whether one is published, and what it may carry.

use std::time::Duration;

use tokio::time::Instant;

use super::address::{literal, normal_host};
use super::host_ports;
use super::request::Request;
use super::router::Router;
use crate::common::call::{Call, LISTEN};
use crate::common::state::lock;
use crate::gate::{Intent, Prepared, Preview, Scope};
use crate::policy::Verdict;

/// How long a question about a loopback port waits for a server of the command to take that port.
const OWN_SERVER_TIME: Duration = Duration::from_secs(1);

impl Router {
    /// Whether a command's port may be published.
    pub(super) async fn admit_listener(&self, port: u16) -> bool {
        let call = Call::with(LISTEN, "port", port);
        let prepared = Prepared::new(Intent::indirect(call.clone()).check(call, Scope::Person), ())
            .previewed(move |_| Ok(Preview::Text(format!("Publish port {port} on this machine's loopback"))));
        let ruling = self.off_the_clock(self.context.authorize(prepared)).await;
        if let Err(refusal) = &ruling {
            self.announce(format!("port {port} works only inside the sandbox. Denied: listen: {refusal}"));
        }
        ruling.is_ok()
    }

    /// Whether a published port may carry what is not HTTP. A program of the person's may take it for their database, and
    /// send its password.
    pub(super) async fn admit_other_protocol(&self, port: u16) -> bool {
        let call = Call::with(LISTEN, "port", port);
        if self.context.gate.layers().names_port(port) {
            return true;
        }
        let mut intent = Intent::indirect(call.clone()).check(call, Scope::Person);
        intent.ask_reasons.push("what the command's server would get is not HTTP, and may hold a password".to_owned());
        let shown = format!("A program on this machine has connected to port {port}, where a command's server listens");
        let prepared = Prepared::new(intent, ()).previewed(move |_| Ok(Preview::Text(shown.clone())));
        let ruling = self.off_the_clock(self.context.authorize(prepared)).await;
        if let Err(refusal) = &ruling {
            self.announce(format!("port {port} passes on only HTTP. Denied: listen: {refusal}"));
        }
        ruling.is_ok()
    }

    /// A command may be polling for its own server, on a port that the host uses too. So before a question about the
    /// host's, `find` is tried for a moment.
    pub(super) async fn wait_for_own_server<T, F>(&self, authority: &str, port: u16, find: impl Fn() -> F) -> Option<T>
    where
        F: Future<Output = Option<T>>,
    {
        let host = normal_host(authority).filter(|host| literal(host).is_some_and(|address| address.is_loopback()))?;
        // This only decides whether to wait, so a download may stand for the requests that have not been read yet.
        let download = self.tells_requests_apart(&host, port).then(|| Request::new("GET", "/"));
        let verdict = self.context.gate.layers().judge(&self.intent(&host, port, true, download.as_ref())).verdict();
        if verdict != Verdict::Ask || host_ports::listeners(port).is_empty() {
            return None;
        }
        let deadline = *lock(&self.own_server_deadlines).entry(port).or_insert(Instant::now() + OWN_SERVER_TIME);
        while Instant::now() < deadline {
            self.off_the_clock(tokio::time::sleep(OWN_SERVER_TIME / 20)).await;
            if let Some(found) = find().await {
                return Some(found);
            }
        }
        None
    }
}
