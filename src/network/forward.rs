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
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::client::conn::http1::SendRequest;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::admission::Admitted;
use super::credentials::IndexLogin;
use super::destination::Destination;
use super::proxy::{CONNECT_TIME, Proxy, Reply, dial, text_reply};
use super::request::Request;
use super::route::{Route, RouteError};
use super::tls::{HTTP_1, Stream};
use super::typed;

/// How long the body of a refused request is read. A client that cannot finish sending never sees the refusal.
const DRAIN_TIME: Duration = Duration::from_secs(5);

/// With the command's own body, or one that has been read whole.
type OutgoingBody = Either<Incoming, Full<Bytes>>;
type Outgoing = http::Request<OutgoingBody>;

/// The requests of one connection.
pub struct Forwarder {
    proxy: Proxy,
    destination: Destination,
    /// The route that the first request was given.
    route: Mutex<Option<Admitted>>,
    /// The connection to the server, kept for the next request.
    sender: Mutex<Option<SendRequest<OutgoingBody>>>,
}

impl Forwarder {
    pub fn new(proxy: Proxy, destination: Destination) -> Self {
        Self { proxy, destination, route: Mutex::default(), sender: Mutex::default() }
    }

    /// Has the connection judged as `TCP`, and opens it.
    pub async fn open_raw(&self) -> io::Result<Stream> {
        self.open(self.judge(&Request::tcp()).await.map_err(io::Error::other)?).await
    }

    /// Judges one request, and gives the server's reply or the refusal.
    pub async fn forward(self: Arc<Self>, request: http::Request<Incoming>) -> io::Result<Reply> {
        let mut request: Outgoing = request.map(Either::Left);
        let router = &self.proxy.router;
        let destination = &self.destination;
        if let Err(why) = self.check_target(&request) {
            tracing::debug!(host = ?destination.host, "a request is refused, since it names another host");
            return Ok(refusal(request, &router.refuse(why)).await);
        }
        drop_offer_of_http_2(&mut request);
        let mut read = self.read(&request);
        let mut typed_address = router.typed_address(&destination.host, destination.port, &read);
        if let Some(url) = &typed_address {
            (request, read.is_bare) = self.made_bare(request, url).await?;
        }
        if !read.is_bare {
            typed_address = None;
        }

        // A task of its own, so that a question stays open when an impatient client hangs up and tries again.
        let judging = self.proxy.spawn(self.clone().judge_with_logins(read.clone()));
        let (route, logins) = match judging.await?.ok_or(io::ErrorKind::Interrupted)? {
            Ok(allowed) => allowed,
            Err(why) => return Ok(refusal(request, &why).await),
        };

        let client = request.headers().contains_key(UPGRADE).then(|| hyper::upgrade::on(&mut request));
        self.address(&mut request, &read.target, &route)?;
        let (mut head, body) = request.into_parts();
        let striker = self.proxy.credentials.apply(destination, logins, &mut head, router)?;
        let mut reply = match self.send(http::Request::from_parts(head, body), route).await {
            Ok(reply) => reply,
            // An error drops the connection, which is how a client learns that nothing is there.
            Err(error) if !destination.is_tunnel => return Err(error),
            Err(error) => return Ok(self.bad_gateway(&error)),
        };
        tracing::debug!(host = ?destination.host, status = %reply.status(), "a server has answered a command");
        if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
            let client = client.ok_or(io::ErrorKind::InvalidData)?;
            self.proxy.spawn(join_upgraded(client, hyper::upgrade::on(&mut reply)));
            return Ok(reply.map(Either::Left));
        }
        let reply = match striker {
            Some(striker) => {
                striker.reply(reply).map_or_else(|error| self.bad_gateway(&error), |it| it.map(Either::Right))
            }
            None => reply.map(Either::Left),
        };
        match typed_address {
            Some(url) => self.follow(&url, reply).await,
            None => Ok(reply),
        }
    }

    /// The request as a policy sees it.
    fn read(&self, request: &Outgoing) -> Request {
        let has_body = !request.body().is_end_stream();
        let mut read = Request::read(request.method().as_str(), &target_of(request), request.headers(), has_body);
        read.is_tls = self.destination.server_name.is_some();
        read
    }

    /// The route of a request that is allowed, and the logins that the person lets it carry.
    async fn judge_with_logins(self: Arc<Self>, request: Request) -> Result<(Route, Vec<IndexLogin>), RouteError> {
        let route = self.judge(&request).await?;
        let logins = self.proxy.credentials.index_logins(&self.destination, &request, &self.proxy.router).await;
        Ok((route, logins))
    }

    /// Writes a request for a typed address anew, if nothing is lost by that. Also says whether it did.
    async fn made_bare(&self, request: Outgoing, url: &str) -> io::Result<(Outgoing, bool)> {
        // The name of a protocol would reach the server too.
        let speaks_http = self.destination.protocol.as_deref().is_none_or(|protocol| protocol == HTTP_1);
        if !speaks_http
            || !typed::has_only_routine(request.headers())
            || !self.proxy.router.followed.admits_another(url)
        {
            return Ok((request, false));
        }
        let (mut head, body) = request.into_parts();
        let mut fetch = None;
        if head.method == Method::POST || !body.is_end_stream() {
            let given = whole(body).await?;
            fetch = self.proxy.router.followed.fetch_request(url, &head.headers, &given);
            if fetch.is_none() || head.method != Method::POST {
                return Ok((Outgoing::from_parts(head, Either::Right(given.into())), false));
            }
        }
        typed::make_bare(&mut head, url, fetch.as_deref());
        Ok((Outgoing::from_parts(head, Either::Right(fetch.unwrap_or_default().into())), true))
    }

    /// Takes note of where the server of a typed address sends the command next.
    async fn follow(&self, url: &str, reply: Reply) -> io::Result<Reply> {
        let followed = &self.proxy.router.followed;
        followed.note_reply(url, reply.status(), reply.headers());
        if !typed::is_advertisement(url) {
            return Ok(reply);
        }
        let (head, body) = reply.into_parts();
        let refs = whole(body).await?;
        followed.note_advertisement(url, &refs);
        Ok(Reply::from_parts(head, Either::Right(refs.into())))
    }

    /// Sends a plain request to a command's own server, which needs no verdict.
    pub async fn forward_inside(&self, mut request: http::Request<Incoming>, server: TcpStream) -> io::Result<Reply> {
        let target = target_of(&request);
        self.address(&mut request, &target, &Route::Direct(Vec::new()))?;
        let reply = self.proxy.handshake(Box::new(server)).await?.send_request(request).await;
        Ok(reply.map_err(io::Error::other)?.map(Either::Left))
    }

    /// On a shared address, another name in the request would lead to a host that nobody judged.
    fn check_target(&self, request: &Outgoing) -> Result<(), RouteError> {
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
        let Destination { host, port, is_tunnel, .. } = &self.destination;
        let router = &self.proxy.router;
        let mut known = self.route.lock().await;
        if let Some(admitted) = &*known {
            router.admit_next(host, *port, admitted.is_inward, request).await?;
            return Ok(admitted.route.clone());
        }
        let admitted = router.resolve(host, *port, *is_tunnel, Some(request)).await?;
        Ok(known.insert(admitted).route.clone())
    }

    /// Gives the request the target that was judged, and takes out what was meant for this proxy.
    fn address<B>(&self, request: &mut http::Request<B>, target: &str, route: &Route) -> io::Result<()> {
        let authority = self.destination.authority();
        let is_tunnel = self.destination.is_tunnel;
        // The person's proxy reads a plain request itself, and needs the whole address and its own login there.
        let upstream = match route {
            Route::Upstream(proxy) if !is_tunnel => Some(proxy),
            _ => None,
        };
        let target = if upstream.is_some() { format!("http://{authority}{target}") } else { target.to_owned() };
        *request.uri_mut() = target.parse().map_err(io::Error::other)?;
        let headers = request.headers_mut();
        if !is_tunnel || !headers.contains_key(HOST) {
            headers.insert(HOST, authority.parse().map_err(io::Error::other)?);
        }
        headers.remove(PROXY_AUTHORIZATION);
        headers.remove("proxy-connection");
        if let Some(login) = upstream.and_then(|proxy| proxy.basic_auth()) {
            headers.insert(PROXY_AUTHORIZATION, login.clone());
        }
        // Given both, a server might end the body early and take the rest for a request.
        if headers.contains_key(TRANSFER_ENCODING) {
            headers.remove(CONTENT_LENGTH);
        }
        if !is_tunnel && !headers.contains_key(UPGRADE) {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(())
    }

    async fn send(&self, request: Outgoing, route: Route) -> io::Result<http::Response<Incoming>> {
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
        tracing::debug!(host = ?self.destination.host, %error, "a command gets no reply from a server");
        self.proxy.router.announce(text.clone());
        text_reply(StatusCode::BAD_GATEWAY, &text)
    }
}

/// Java offers HTTP/2 this way with every plain request, and carries on without it.
fn drop_offer_of_http_2(request: &mut Outgoing) {
    if request.headers().get(UPGRADE).is_some_and(|protocol| protocol == "h2c") {
        for name in [UPGRADE.as_str(), CONNECTION.as_str(), "http2-settings"] {
            request.headers_mut().remove(name);
        }
    }
}

/// Copies bytes both ways, once both sides have switched to another protocol.
async fn join_upgraded(client: OnUpgrade, server: OnUpgrade) -> io::Result<()> {
    let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
    tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await?;
    Ok(())
}

/// The path and query. An address may have a query and no path, which means `/`.
fn target_of<B>(request: &http::Request<B>) -> String {
    let path = request.uri().path();
    let path = if path.is_empty() { "/" } else { path };
    match request.uri().query() {
        Some(query) => format!("{path}?{query}"),
        None => path.to_owned(),
    }
}

async fn whole(body: impl Body<Error: Into<Box<dyn std::error::Error + Send + Sync>>>) -> io::Result<Bytes> {
    Ok(Limited::new(body, typed::MAX_GIT_BYTES).collect().await.map_err(io::Error::other)?.to_bytes())
}

async fn refusal(request: Outgoing, why: &RouteError) -> Reply {
    // Reading would tell such a client to go ahead and send.
    if !request.headers().contains_key(EXPECT) {
        let mut body = request.into_body();
        // A client that is still sending after that long gets the refusal all the same.
        let _ = timeout(DRAIN_TIME, async { while let Some(Ok(_)) = body.frame().await {} }).await;
    }
    text_reply(StatusCode::FORBIDDEN, why)
}
