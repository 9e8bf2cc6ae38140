//! Judges each connection or request of one call, and settles the very addresses that it may use.
//!
//! The host is judged by name, then looked up, and judged again if it turns out to be on a private network.
//!
//! Invariant: a direct connection goes only to the addresses that were judged, so a second DNS answer cannot divert it.

use std::net::SocketAddr;

use super::address::{is_inward, literal, normal_host};
use super::dialogue::{Asked, Dialogue, Requests};
use super::request::Request;
use super::route::{self, FoundRoute, Route, RouteError};
use super::router::Router;
use super::typed::NOT_BARE;
use crate::common::call::{CONNECT, Call};
use crate::gate::Intent;
use crate::policy::Verdict;

/// A host that the person has approved in the question about a push, with the requests that the push makes there.
pub struct ApprovedRemote {
    pub host: String,
    pub port: u16,
    pub requests: Vec<Request>,
    /// The person set the remote up themselves, so they know where its name leads.
    pub is_configured: bool,
}

/// Who asks the person about a request of Progent's own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Asking {
    Now,
    /// Another question covers it, so only a denial counts here.
    Elsewhere,
}

/// The route of a connection that has been allowed.
pub struct Admitted {
    pub route: Route,
    /// It leads to this machine or to a private network.
    pub is_inward: bool,
}

impl Router {
    /// Judges a request of Progent's own, and gives its route. `tls` tells which of the person's proxy settings applies.
    pub async fn route(&self, authority: &str, port: u16, tls: bool, request: &Request) -> Result<Route, RouteError> {
        Ok(self.resolve(authority, port, tls, Some(request)).await?.route)
    }

    /// The same, where another question may cover the request.
    pub async fn route_asking(
        &self,
        authority: &str,
        port: u16,
        tls: bool,
        request: &Request,
        asking: Asking,
    ) -> Result<Route, RouteError> {
        if asking == Asking::Now {
            return self.route(authority, port, tls, request).await;
        }
        let host = valid_host(authority)?;
        let intent = self.intent(&host, port, false, Some(request));
        if self.context.gate.layers().judge(&intent).verdict() < Verdict::Ask {
            let about = Asked::about_connection(&host, port, false);
            self.authorize(&mut *self.turn().await, about, intent, String::new()).await?;
        }
        Ok(self.look_up_route(authority, &host, port, tls).await?.route)
    }

    /// Judges a request, or without one a tunnel, and gives its route.
    pub(super) async fn resolve(
        &self,
        authority: &str,
        port: u16,
        tls: bool,
        request: Option<&Request>,
    ) -> Result<Admitted, RouteError> {
        let host = valid_host(authority)?;
        // The name is judged before the look-up, which would already carry it out.
        self.admit(&host, port, is_spelled_inward(&host), request).await?;
        let FoundRoute { route, addresses } = self.look_up_route(authority, &host, port, tls).await?;
        if literal(&host).is_none() {
            self.admit_resolved(&host, port, &addresses, request).await?;
        }
        Ok(Admitted { route, is_inward: is_spelled_inward(&host) || has_inward(&addresses) })
    }

    async fn look_up_route(&self, authority: &str, host: &str, port: u16, tls: bool) -> Result<FoundRoute, RouteError> {
        let origin = route::origin(authority, port, tls);
        if let Some(stand_in) = self.context.gate.host().stand_in_network() {
            return route::through_stand_in(&stand_in.to_string(), origin, host);
        }
        route::find(origin, host, port).await
    }

    /// Judges a further request on a route that [`Self::resolve`] gave.
    pub(super) async fn admit_next(
        &self,
        authority: &str,
        port: u16,
        inward: bool,
        request: &Request,
    ) -> Result<(), RouteError> {
        let host = valid_host(authority)?;
        self.admit(&host, port, inward, Some(request)).await
    }

    /// A yes to the name was given without knowing where it leads, so a private address is asked about again.
    async fn admit_resolved(
        &self,
        host: &str,
        port: u16,
        addresses: &[SocketAddr],
        request: Option<&Request>,
    ) -> Result<(), RouteError> {
        if has_inward(addresses) {
            self.admit(host, port, true, request).await?;
        }
        Ok(())
    }

    /// Judges the connection as a whole where the request makes no difference, and otherwise the request.
    async fn admit(&self, host: &str, port: u16, inward: bool, request: Option<&Request>) -> Result<(), RouteError> {
        let dialogue = &mut *self.turn().await;
        if let Some(ruling) = self.admit_connection(dialogue, host, port, inward, request).await {
            return ruling;
        }
        let request = request.ok_or(RouteError::DependsOnRequest)?;
        self.admit_request(dialogue, host, port, inward, request).await
    }

    /// The ruling on the whole connection. Nothing if its requests have to be judged one by one.
    async fn admit_connection(
        &self,
        dialogue: &mut Dialogue,
        host: &str,
        port: u16,
        inward: bool,
        request: Option<&Request>,
    ) -> Option<Result<(), RouteError>> {
        let gate = &self.context.gate;
        if self.depends_on_request(host, port, inward) {
            return None;
        }
        // An allowed request is still judged as itself, which puts its method and path in the audit log.
        if request.is_some() && gate.would_allow(&self.intent(host, port, inward, None)) {
            return None;
        }
        let intent = self.intent(host, port, inward, None);
        let key = Asked::about_connection(host, port, !intent.ask_reasons.is_empty());
        // An earlier answer does not count once the layers deny the connection.
        if let Some(answer) = self.answer(dialogue, &key)
            && gate.layers().judge(&intent).verdict() >= Verdict::Ask
        {
            return Some(answer);
        }
        let first = request.map(|it| format!(", starting with {}", it.describe())).unwrap_or_default();
        let shown = format!("Open a network connection to {}{first}", intent.call.subject());
        let ruling = self.authorize(dialogue, key.clone(), intent, shown).await;
        // The person may have allowed only downloads, or the layers may have changed meanwhile. Then a yes opens no tunnel.
        if ruling.is_ok() && self.depends_on_request(host, port, inward) {
            dialogue.answers.remove(&key);
            return None;
        }
        Some(ruling)
    }

    async fn admit_request(
        &self,
        dialogue: &mut Dialogue,
        host: &str,
        port: u16,
        inward: bool,
        request: &Request,
    ) -> Result<(), RouteError> {
        let intent = self.intent(host, port, inward, Some(request));
        let judgement = self.context.gate.layers().judge(&intent);
        let (requests, like) = match intent.call.text("method") {
            Some(method) if !request.is_download() => (Requests::Method(method.to_owned()), format!("use of {method}")),
            _ => (Requests::Downloads, "downloads".to_owned()),
        };
        let whole = Asked::about_connection(host, port, !intent.ask_reasons.is_empty());
        let key = whole.narrowed_to(requests, judgement.askers());
        // A request that fires a policy's update must reach the gate, whatever was answered before.
        if judgement.verdict() == Verdict::Ask && judgement.fired.is_empty() {
            let any_request = whole.narrowed_to(Requests::All, judgement.askers());
            for about in [&key, &any_request, &whole] {
                if let Some(answer) = self.answer(dialogue, about) {
                    return answer;
                }
            }
            if request.is_incidental_audit {
                tracing::debug!(?host, "npm's audit is refused with no question");
                self.announce(RouteError::AuditSkipped.to_string());
                return Err(RouteError::AuditSkipped);
            }
        }
        let shown =
            format!("Send {host}:{port} {}\nA yes also covers this call's further {like} there.", request.describe());
        self.authorize(dialogue, key, intent, shown).await
    }

    /// Takes on the answer that the person gave about a push.
    pub async fn approve(&self, remote: ApprovedRemote) {
        let ApprovedRemote { host, port, requests, is_configured } = remote;
        let answers = &mut self.dialogue.lock().await.answers;
        for warned in [false, is_spelled_inward(&host) || is_configured] {
            let whole = Asked::about_connection(&host, port, warned);
            if !self.tells_requests_apart(&host, port) {
                answers.insert(whole, Ok(()));
                continue;
            }
            // The yes is no answer to a rule that has nothing to say about a push.
            for request in &requests {
                let askers =
                    self.context.gate.layers().judge(&self.intent(&host, port, warned, Some(request))).askers();
                answers.insert(whole.narrowed_to(Requests::All, askers), Ok(()));
            }
        }
    }

    /// Whether the request, or without one a tunnel, is allowed with no question.
    pub(super) fn allows(&self, authority: &str, port: u16, request: Option<&Request>) -> bool {
        let Some(host) = normal_host(authority) else { return false };
        let intent = self.intent(&host, port, is_spelled_inward(&host), request);
        (request.is_some() || !self.tells_requests_apart(authority, port)) && self.context.gate.would_allow(&intent)
    }

    /// Whether the rules treat some requests to this host otherwise than others, so that it gets no tunnel.
    pub(super) fn tells_requests_apart(&self, authority: &str, port: u16) -> bool {
        normal_host(authority).is_some_and(|host| self.depends_on_request(&host, port, is_spelled_inward(&host)))
    }

    fn depends_on_request(&self, host: &str, port: u16, inward: bool) -> bool {
        self.context.gate.layers().tells_requests_apart(&self.intent(host, port, inward, None))
    }

    /// Whether a rule would object to some request on this connection.
    pub(super) fn watches_for_requests(&self, authority: &str, port: u16) -> bool {
        let Some(host) = normal_host(authority) else { return true };
        self.context.gate.layers().watches_for_requests(&self.intent(&host, port, false, None).call)
    }

    /// The request's whole address, if it is allowed only because the person typed that.
    pub fn typed_address(&self, authority: &str, port: u16, request: &Request) -> Option<String> {
        let intent = self.plain_intent(&normal_host(authority)?, port, Some(request));
        self.context.gate.layers().relies_on_typed_address(&intent).then(|| request.url(&intent.call))
    }

    /// What the gate is to judge: the request, or without one the connection.
    fn plain_intent(&self, host: &str, port: u16, request: Option<&Request>) -> Intent {
        let connection = Call::with(CONNECT, "host", host).arg("port", port);
        let intent = match request {
            Some(request) => request.intent(&connection),
            None => Intent::plain(connection),
        };
        Intent { redirect: self.followed.redirect_to(host, port), ..intent }
    }

    /// The same with the reasons to ask that no rule gives.
    pub(super) fn intent(&self, host: &str, port: u16, inward: bool, request: Option<&Request>) -> Intent {
        let mut intent = self.plain_intent(host, port, request);
        let layers = self.context.gate.layers();
        if request.is_some_and(|it| !it.is_bare) && layers.relies_on_typed_address(&intent) {
            intent.ask_reasons.push(NOT_BARE.to_owned());
        }
        // Typing a name says nothing of where it leads, and typing one port nothing of this machine's other servers.
        let is_local = literal(host).is_some_and(|it| it.is_loopback());
        if inward && !layers.names_host(&intent.call) && !(is_local && layers.allows_as_typed(&intent)) {
            intent.ask_reasons.push(format!("{host} is this machine or on a private network, and no rule names it"));
        }
        intent
    }
}

fn valid_host(authority: &str) -> Result<String, RouteError> {
    normal_host(authority).ok_or_else(|| RouteError::InvalidHost(authority.to_owned()))
}

/// Whether the host is known with no look-up to be this machine or on a private network.
fn is_spelled_inward(host: &str) -> bool {
    literal(host).is_some_and(is_inward)
}

fn has_inward(addresses: &[SocketAddr]) -> bool {
    addresses.iter().any(|address| is_inward(address.ip()))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures_util::future::BoxFuture;
    use serde_json::json;

    use super::*;
    use crate::executor::CallContext;
    use crate::gate::{Gate, Layers};
    use crate::host::{Answer, Approver, Event, Host, Question};
    use crate::policy::Policy;

    /// Agrees to a name, and refuses once warned.
    struct Wary(Answer);

    impl Approver for Wary {
        fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Answer> {
            let warned = question.reasons.iter().any(|reason| reason.contains("private network"));
            Box::pin(async move { if warned { Answer::No(String::new()) } else { self.0.clone() } })
        }
    }

    impl Host for Wary {
        fn event(&self, _: Event) {}
    }

    #[tokio::test]
    async fn a_yes_to_a_name_does_not_skip_the_warning_of_a_private_address() {
        for answer in [Answer::Once, Answer::Conversation] {
            let policy = Policy::from_value(&json!({"connect": [{"effect": 1, "fallback": "ask"}]})).unwrap();
            let router =
                Router::new(CallContext::new(Arc::new(Gate::new(Layers::new(policy), Arc::new(Wary(answer))))));
            router.admit("db.example", 443, false, None).await.unwrap();
            for (address, allowed) in [("8.8.8.8:443", true), ("10.0.0.1:443", false)] {
                let ruling = router.admit_resolved("db.example", 443, &[address.parse().unwrap()], None).await;
                assert_eq!(ruling.is_ok(), allowed, "{address}");
            }
        }
    }
}
