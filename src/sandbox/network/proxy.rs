//! The sandbox's only way out: an HTTP proxy that sends each request or tunnel where its router says.
//!
//! A plain request is forwarded on a connection of its own, and a `CONNECT` becomes a tunnel that is not looked into.
//!
//! Invariant: nothing is dialled outside the sandbox without a route, and the person's proxy login never enters it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::header::{CONNECTION, HOST, PROXY_AUTHORIZATION};
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::{Either, Empty};
use hyper::body::{Body, Bytes, Incoming};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::address::{literal, normal_host};
use super::namespace::Namespace;
use super::route::{Route, Router};
use crate::sandbox::broker::RELAY_HOST;

const CONNECT_TIME: Duration = Duration::from_secs(30);

type Reply = Response<Either<Incoming, reqwest::Body>>;

/// The connections of one command.
#[derive(Clone)]
pub struct Proxy {
    pub router: Arc<Router>,
    pub namespace: Arc<Namespace>,
    /// Cancelled when the command ends.
    pub open: CancellationToken,
}

fn text_reply(status: StatusCode, text: String) -> Reply {
    let mut reply = Response::new(Either::Right(text.into()));
    *reply.status_mut() = status;
    reply
}

impl Proxy {
    pub fn serve(&self, client: TcpStream) {
        let proxy = self.clone();
        // An error drops the connection, which is how a client learns that nothing is there.
        let service = hyper::service::service_fn(move |request| proxy.clone().answer(request));
        let mut server = hyper::server::conn::http1::Builder::new();
        server.preserve_header_case(true).half_close(true);
        self.spawn(server.serve_connection(TokioIo::new(client), service).with_upgrades());
    }

    /// Runs `work` until the command ends.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<Option<T>> {
        tokio::spawn(self.open.clone().run_until_cancelled_owned(work))
    }

    async fn answer(self, mut request: Request<Incoming>) -> io::Result<Reply> {
        let (uri, tunnel) = (request.uri().clone(), request.method() == Method::CONNECT);
        let Some(host) = uri.host().filter(|_| tunnel || uri.scheme_str() == Some("http")).map(str::to_owned) else {
            return Ok(text_reply(
                StatusCode::BAD_REQUEST,
                "Progent's proxy takes http:// URLs and CONNECT\n".to_owned(),
            ));
        };
        if let Some(remotes) = self.router.git.get().filter(|_| host == RELAY_HOST) {
            return Ok(match remotes.relay(request, &self.router).await {
                Ok(reply) => reply.map(Either::Right),
                // Git shows the body of a refusal only if it is marked as text.
                Err(why) => {
                    let mut reply = text_reply(StatusCode::FORBIDDEN, format!("{why}\n"));
                    reply.headers_mut().insert(http::header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
                    reply
                }
            });
        }
        let port = uri.port_u16().unwrap_or(if tunnel { 443 } else { 80 });
        let inside = match self.inside(&host, port).await {
            None => self.router.wait_for_own_server(&host, port, || self.inside(&host, port)).await,
            found => found,
        };
        let (server, upstream) = match inside {
            Some(server) => (server, None),
            None => {
                // A task of its own, so that a question stays open when an impatient client hangs up and tries again.
                let (router, name) = (self.router.clone(), host.clone());
                let routing = self.spawn(async move { router.route(&name, port, tunnel).await });
                match routing.await?.ok_or(io::ErrorKind::Interrupted)? {
                    Ok(route) => tokio::time::timeout(CONNECT_TIME, dial(route)).await??,
                    Err(why) => return Ok(text_reply(StatusCode::FORBIDDEN, format!("{why}\n"))),
                }
            }
        };
        // The server must be told the host that was judged, or a shared address would lead anywhere.
        let authority = if port == 80 && !tunnel { host } else { format!("{host}:{port}") };
        let target = match (&upstream, uri.path_and_query().map_or("/", |path| path.as_str())) {
            _ if tunnel => authority.clone(),
            (Some(_), path) => format!("http://{authority}{path}"),
            (None, path) => path.to_owned(),
        };
        let client = tunnel.then(|| hyper::upgrade::on(&mut request));
        let (mut head, body) = request.into_parts();
        head.uri = target.parse::<Uri>().map_err(io::Error::other)?;
        head.headers.insert(HOST, authority.parse().map_err(io::Error::other)?);
        [PROXY_AUTHORIZATION.as_str(), "proxy-connection"].into_iter().for_each(|name| drop(head.headers.remove(name)));
        head.headers.extend(upstream.clone().flatten().map(|login| (PROXY_AUTHORIZATION, login)));
        let Some(client) = client else {
            head.headers.insert(CONNECTION, HeaderValue::from_static("close"));
            return Ok(self.send(server, Request::from_parts(head, body)).await?.map(Either::Left));
        };
        let mut server: Box<dyn Duplex> = if upstream.is_some() {
            let reply = self.send(server, Request::from_parts(head, Empty::<Bytes>::new())).await?;
            if !reply.status().is_success() {
                return Ok(reply.map(Either::Left));
            }
            Box::new(TokioIo::new(hyper::upgrade::on(reply).await.map_err(io::Error::other)?))
        } else {
            Box::new(server)
        };
        self.spawn(async move {
            let mut client = TokioIo::new(client.await.map_err(io::Error::other)?);
            tokio::io::copy_bidirectional(&mut client, &mut server).await
        });
        Ok(text_reply(StatusCode::OK, String::new()))
    }

    /// A server on the sandbox's own loopback comes first, and is not judged.
    async fn inside(&self, host: &str, port: u16) -> Option<TcpStream> {
        let address = literal(&normal_host(host)?).filter(|address| address.is_loopback())?;
        let mut addresses = vec![address];
        addresses.extend((host == "localhost").then_some(std::net::IpAddr::from(std::net::Ipv6Addr::LOCALHOST)));
        for address in addresses {
            if let Ok(server) = self.namespace.socket(address.is_ipv6()).ok()?.connect((address, port).into()).await {
                return Some(server);
            }
        }
        None
    }

    async fn send<B>(&self, server: TcpStream, request: Request<B>) -> io::Result<Response<Incoming>>
    where
        B: Body<Data: Send, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
    {
        let mut client = hyper::client::conn::http1::Builder::new();
        client.preserve_header_case(true).title_case_headers(true);
        let (mut sender, connection) = client.handshake(TokioIo::new(server)).await.map_err(io::Error::other)?;
        self.spawn(connection.with_upgrades());
        sender.send_request(request).await.map_err(io::Error::other)
    }
}

trait Duplex: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin {}
impl<T: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin> Duplex for T {}

/// The connection, and if it is to the person's proxy, the login that this may need.
async fn dial(route: Route) -> io::Result<(TcpStream, Option<Option<HeaderValue>>)> {
    let (server, upstream) = match route {
        Route::Direct(addresses) => (TcpStream::connect(&addresses[..]).await?, None),
        Route::Upstream(proxy) => {
            let uri = proxy.uri();
            let host = uri.host().filter(|_| uri.scheme_str() == Some("http")).ok_or(io::ErrorKind::Unsupported)?;
            let server = TcpStream::connect(format!("{host}:{}", uri.port_u16().unwrap_or(80))).await?;
            (server, Some(proxy.basic_auth().cloned()))
        }
    };
    server.set_nodelay(true)?;
    Ok((server, upstream))
}
