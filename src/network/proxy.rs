//! What all of one command's connections share: their router and credentials, and the ways to reach a server.
//!
//! Invariant: nothing is dialled outside the sandbox without a route, and the person's proxy login never enters it.

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::header::{CONTENT_TYPE, HOST, PROXY_AUTHORIZATION};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{Either, Empty};
use hyper::body::{Body, Bytes, Incoming};
use hyper::client::conn::http1::SendRequest;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::credentials::Credentials;
use super::destination::Destination;
use super::route::{Route, RouteError};
use super::router::Router;
use super::tls::{Stream, Tls};
use crate::sandbox::Namespace;

pub const CONNECT_TIME: Duration = Duration::from_secs(30);

pub type Reply = Response<Either<Incoming, reqwest::Body>>;

/// The connections of one command.
#[derive(Clone)]
pub struct Proxy {
    pub router: Arc<Router>,
    pub namespace: Arc<Namespace>,
    pub tls: Arc<Tls>,
    pub credentials: Arc<Credentials>,
    /// Cancelled when the command ends.
    pub open: CancellationToken,
}

pub fn text_reply(status: StatusCode, text: &dyn Display) -> Reply {
    let mut reply = Response::new(Either::Right(format!("{text}\n").into()));
    *reply.status_mut() = status;
    // Git shows the body of a refusal only if it is marked as text.
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    reply
}

impl Proxy {
    /// An error from `answer` drops the connection, which is how a client learns that nothing is there.
    pub(super) fn serve_http<F>(&self, client: Stream, answer: impl Fn(Request<Incoming>) -> F + Send + 'static)
    where
        F: Future<Output = io::Result<Reply>> + Send + 'static,
    {
        let mut server = hyper::server::conn::http1::Builder::new();
        server.preserve_header_case(true).half_close(true);
        self.spawn(server.serve_connection(TokioIo::new(client), hyper::service::service_fn(answer)).with_upgrades());
    }

    /// Runs `work` until the command ends.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<Option<T>> {
        tokio::spawn(self.open.clone().run_until_cancelled_owned(work))
    }

    /// The route for a connection that is allowed whatever it carries, or nothing if it has to be intercepted.
    pub(super) async fn route_whole(&self, to: &Destination) -> Result<Option<Route>, RouteError> {
        match self.router.resolve(&to.host, to.port, true, None).await {
            // A credential can be put only into a request that the proxy reads.
            Ok(_) if self.credentials.are_bound_to(to) => Ok(None),
            Ok(admitted) => Ok(Some(admitted.route)),
            Err(RouteError::DependsOnRequest) => Ok(None),
            Err(why) => Err(why),
        }
    }

    /// A connection to the host itself, or else the refusal of the person's proxy.
    pub(super) async fn tunnel(&self, route: &Route, host: &str, port: u16) -> io::Result<Result<Stream, Reply>> {
        let server = Box::new(dial(route).await?);
        let Route::Upstream(upstream) = route else { return Ok(Ok(server)) };
        let authority = format!("{host}:{port}");
        let request = Request::connect(&authority).header(HOST, &authority).body(Empty::<Bytes>::new());
        let mut request = request.map_err(io::Error::other)?;
        if let Some(login) = upstream.basic_auth() {
            request.headers_mut().insert(PROXY_AUTHORIZATION, login.clone());
        }
        let reply = self.handshake(server).await?.send_request(request).await.map_err(io::Error::other)?;
        if !reply.status().is_success() {
            tracing::debug!(?host, port, status = %reply.status(), "the person's proxy has refused a tunnel");
            return Ok(Err(reply.map(Either::Left)));
        }
        Ok(Ok(Box::new(TokioIo::new(hyper::upgrade::on(reply).await.map_err(io::Error::other)?))))
    }

    pub(super) async fn handshake<B>(&self, server: Stream) -> io::Result<SendRequest<B>>
    where
        B: Body<Data: Send, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
    {
        let mut client = hyper::client::conn::http1::Builder::new();
        client.preserve_header_case(true).title_case_headers(true);
        let (sender, connection) = client.handshake(TokioIo::new(server)).await.map_err(io::Error::other)?;
        self.spawn(connection.with_upgrades());
        Ok(sender)
    }
}

/// A connection to the host, or to the person's proxy.
pub async fn dial(route: &Route) -> io::Result<TcpStream> {
    let connect = async {
        match route {
            Route::Direct(addresses) => TcpStream::connect(&addresses[..]).await,
            Route::Upstream(proxy) => {
                let uri = proxy.uri();
                let host = uri.host().filter(|_| uri.scheme_str() == Some("http")).ok_or(io::ErrorKind::Unsupported)?;
                TcpStream::connect(format!("{host}:{}", uri.port_u16().unwrap_or(80))).await
            }
        }
    };
    let connected = tokio::time::timeout(CONNECT_TIME, connect).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    let server = connected.inspect_err(|error| tracing::debug!(%error, "a connection to the outside has failed"))?;
    server.set_nodelay(true)?;
    Ok(server)
}
