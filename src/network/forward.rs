//! Judges each HTTP request of a command, and sends on those that are allowed.
//!
//! A request is parsed and written anew, so the server cannot find a second one in it that the proxy did not see.
//!
//! Invariant: a credential is added only to a request that was allowed, on TLS to a server that was verified.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, HOST, PROXY_AUTHORIZATION, TRANSFER_ENCODING, UPGRADE};
use http::uri::Authority;
use http::{HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, Either};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::SendRequest;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::destination::Destination;
use super::proxy::{CONNECT_TIME, Proxy, Reply, dial, text_reply};
use super::request::Request;
use super::route::{Route, RouteError};
use super::tls::Stream;

/// How long the body of a refused request is read. A client that cannot finish sending never sees the refusal.
const DRAIN_TIME: Duration = Duration::from_secs(5);

/// The requests of one connection.
pub struct Forwarder {
    proxy: Proxy,
    destination: Destination,
    /// The route that the first request was given, and whether it leads to a private address.
    route: Mutex<Option<(Route, bool)>>,
    sender: Mutex<Option<SendRequest<Incoming>>>,
}

impl Forwarder {
    pub fn new(proxy: Proxy, destination: Destination) -> Self {
        Self { proxy, destination, route: Mutex::default(), sender: Mutex::default() }
    }

    /// Has the connection judged as `TCP`, and opens it.
    pub async fn open_raw(&self) -> io::Result<Stream> {
        self.open(self.judge(&Request::tcp()).await.map_err(io::Error::other)?).await
    }

    pub async fn forward(self: Arc<Self>, mut request: http::Request<Incoming>) -> io::Result<Reply> {
        let router = &self.proxy.router;
        let destination = &self.destination;
        if let Err(why) = self.check_target(&request) {
            return Ok(refusal(request, &router.refuse(why)).await);
        }
        // Java offers HTTP/2 this way with every plain request, and carries on without it.
        if request.headers().get(UPGRADE).is_some_and(|protocol| protocol == "h2c") {
            for name in [UPGRADE.as_str(), CONNECTION.as_str(), "http2-settings"] {
                request.headers_mut().remove(name);
            }
        }
        let read = Request::read(
            request.method().as_str(),
            &target_of(&request),
            request.headers(),
            !request.body().is_end_stream(),
        );

        // A task of its own, so that a question stays open when an impatient client hangs up and tries again.
        let this = self.clone();
        let judged = read.clone();
        let judging = self.proxy.spawn(async move {
            let route = this.judge(&judged).await?;
            Ok::<_, RouteError>((
                route,
                this.proxy.credentials.index_login(&this.destination, &judged, &this.proxy.router).await,
            ))
        });
        let (route, login) = match judging.await?.ok_or(io::ErrorKind::Interrupted)? {
            Ok(allowed) => allowed,
            Err(why) => return Ok(refusal(request, &why).await),
        };

        let client = request.headers().contains_key(UPGRADE).then(|| hyper::upgrade::on(&mut request));
        self.address(&mut request, &read.target, &route)?;
        let striker = self.proxy.credentials.apply(destination, login, request.headers_mut())?;
        let mut reply = match self.send(request, route).await {
            Ok(reply) => reply,
            // An error drops the connection, which is how a client learns that nothing is there.
            Err(error) if !destination.is_tunnel => return Err(error),
            Err(error) => return Ok(self.bad_gateway(&error)),
        };
        if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
            let client = client.ok_or(io::ErrorKind::InvalidData)?;
            let server = hyper::upgrade::on(&mut reply);
            self.proxy.spawn(async move {
                let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
                tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await
            });
            return Ok(reply.map(Either::Left));
        }
        Ok(match striker {
            Some(striker) => {
                striker.reply(reply).map_or_else(|error| self.bad_gateway(&error), |it| it.map(Either::Right))
            }
            None => reply.map(Either::Left),
        })
    }

    /// Sends a plain request to a command's own server, which needs no verdict.
    pub async fn forward_inside(&self, mut request: http::Request<Incoming>, server: TcpStream) -> io::Result<Reply> {
        let target = target_of(&request);
        self.address(&mut request, &target, &Route::Direct(Vec::new()))?;
        let reply = self.proxy.handshake(Box::new(server)).await?.send_request(request).await;
        Ok(reply.map_err(io::Error::other)?.map(Either::Left))
    }

    /// On a shared address, another name in the request would lead to a host that nobody judged.
    fn check_target(&self, request: &http::Request<Incoming>) -> Result<(), RouteError> {
        let destination = &self.destination;
        let uri = request.uri();
        if request.method() == Method::CONNECT {
            return Err(destination.disagreement("target of a second CONNECT", &uri.to_string()));
        }
        let headers = request.headers().get_all(HOST).iter().map(|name| name.to_str().unwrap_or_default());
        let mut names = headers.chain(uri.authority().map(Authority::as_str)).filter(|_| destination.is_tunnel);
        names
            .find(|name| !destination.is_called(name))
            .map_or(Ok(()), |name| Err(destination.disagreement("Host", name)))
    }

    /// Later requests keep the addresses of the first, which saves a look-up each.
    async fn judge(&self, request: &Request) -> Result<Route, RouteError> {
        let (Destination { host, port, is_tunnel, .. }, router) = (&self.destination, &self.proxy.router);
        let mut known = self.route.lock().await;
        match &*known {
            Some((route, inward)) => router.admit_next(host, *port, *inward, request).await.map(|()| route.clone()),
            None => Ok(known.insert(router.resolve(host, *port, *is_tunnel, Some(request)).await?).0.clone()),
        }
    }

    /// Gives the request the target that was judged, and takes out what was meant for this proxy.
    fn address(&self, request: &mut http::Request<Incoming>, target: &str, route: &Route) -> io::Result<()> {
        let authority = self.destination.authority();
        let is_tunnel = self.destination.is_tunnel;
        let upstream = if let (Route::Upstream(proxy), false) = (route, is_tunnel) { Some(proxy) } else { None };
        let target = if upstream.is_some() { format!("http://{authority}{target}") } else { target.to_owned() };
        *request.uri_mut() = target.parse().map_err(io::Error::other)?;
        let headers = request.headers_mut();
        if !is_tunnel || !headers.contains_key(HOST) {
            headers.insert(HOST, authority.parse().map_err(io::Error::other)?);
        }
        [PROXY_AUTHORIZATION.as_str(), "proxy-connection"].into_iter().for_each(|name| drop(headers.remove(name)));
        headers.extend(upstream.and_then(|proxy| proxy.basic_auth()).map(|login| (PROXY_AUTHORIZATION, login.clone())));
        // Given both, a server might end the body early and take the rest for a request.
        if headers.contains_key(TRANSFER_ENCODING) {
            headers.remove(CONTENT_LENGTH);
        }
        if !is_tunnel && !headers.contains_key(UPGRADE) {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(())
    }

    async fn send(&self, request: http::Request<Incoming>, route: Route) -> io::Result<http::Response<Incoming>> {
        let mut kept = self.sender.lock().await;
        let reusable = match kept.take() {
            Some(mut sender) => sender.ready().await.is_ok().then_some(sender),
            None => None,
        };
        let sender = match reusable {
            Some(sender) => sender,
            None => self.proxy.handshake(self.open(route).await?).await?,
        };
        kept.insert(sender).send_request(request).await.map_err(io::Error::other)
    }

    async fn open(&self, route: Route) -> io::Result<Stream> {
        let Destination { host, port, is_tunnel, server_name, protocol, .. } = &self.destination;
        if !is_tunnel {
            return Ok(Box::new(dial(&route).await?));
        }
        let refused = |reply: Reply| io::Error::other(format!("the user's proxy answered {}", reply.status()));
        let server = self.proxy.tunnel(&route, host, *port).await?.map_err(refused)?;
        match server_name {
            Some(name) => timeout(CONNECT_TIME, self.proxy.tls.connect(name, protocol.as_deref(), server)).await?,
            None => Ok(server),
        }
    }

    fn bad_gateway(&self, error: &io::Error) -> Reply {
        let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
        let hint = match cause {
            Some(rustls::Error::InvalidCertificate(_)) => {
                ". If its CA is private, the user can name it in SSL_CERT_FILE"
            }
            _ => "",
        };
        let text = format!("Progent's proxy has no reply from {}: {error}{hint}", self.destination.authority());
        self.proxy.router.announce(text.clone());
        text_reply(StatusCode::BAD_GATEWAY, &text)
    }
}

/// The path and query. An address may have a query and no path, which means `/`.
fn target_of(request: &http::Request<Incoming>) -> String {
    let path = request.uri().path();
    let query = request.uri().query();
    format!(
        "{}{}",
        if path.is_empty() { "/" } else { path },
        query.map(|query| format!("?{query}")).unwrap_or_default()
    )
}

async fn refusal(request: http::Request<Incoming>, why: &RouteError) -> Reply {
    // Reading would tell such a client to go ahead and send.
    if !request.headers().contains_key(EXPECT) {
        let mut body = request.into_body();
        let _ = timeout(DRAIN_TIME, async { while let Some(Ok(_)) = body.frame().await {} }).await;
    }
    text_reply(StatusCode::FORBIDDEN, why)
}
