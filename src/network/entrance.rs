//! The sandbox's only way out: an HTTP proxy that sends each request or tunnel where its router says.
//!
//! A plain request is forwarded on a connection of its own. A `CONNECT` becomes a tunnel that is not looked into, unless
//! its requests have to be judged or given a credential; then `intercept` takes it.

use std::io;
use std::sync::Arc;

use http::{Method, Request, Response, StatusCode};
use http_body_util::Either;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::address::{literal, normal_host};
use super::destination::Destination;
use super::forward::Forwarder;
use super::proxy::{Proxy, Reply, text_reply};
use super::router::RELAY_HOST;
use super::tls::Stream;

impl Proxy {
    pub fn serve(&self, client: TcpStream) {
        let proxy = self.clone();
        self.serve_http(Box::new(client), move |request| proxy.clone().answer(request));
    }

    async fn answer(self, request: Request<Incoming>) -> io::Result<Reply> {
        let uri = request.uri().clone();
        let is_tunnel = request.method() == Method::CONNECT;
        let Some(host) = uri.host().filter(|_| is_tunnel || uri.scheme_str() == Some("http")) else {
            return Ok(text_reply(StatusCode::BAD_REQUEST, &"Progent's proxy takes http:// URLs and CONNECT"));
        };
        if let Some(relay) = self.router.relay.get().filter(|_| host == RELAY_HOST) {
            return Ok(match relay.send(request, &self.router).await {
                Ok(reply) => reply.map(Either::Right),
                Err(why) => text_reply(StatusCode::FORBIDDEN, &why),
            });
        }
        let port = uri.port_u16().unwrap_or(if is_tunnel { 443 } else { 80 });
        let destination = Destination::new(host, port, is_tunnel);
        let inside = match self.inside(host, port).await {
            None => self.router.wait_for_own_server(host, port, || self.inside(host, port)).await,
            found => found,
        };
        if !is_tunnel {
            let forwarder = Forwarder::new(self, destination);
            return match inside {
                Some(server) => forwarder.forward_inside(request, server).await,
                None => Arc::new(forwarder).forward(request).await,
            };
        }
        self.open_tunnel(request, destination, inside).await
    }

    /// Answers a `CONNECT`. `inside` is the command's own server, if the tunnel leads to one.
    async fn open_tunnel(
        &self,
        mut request: Request<Incoming>,
        destination: Destination,
        inside: Option<TcpStream>,
    ) -> io::Result<Reply> {
        let host = &destination.host;
        let port = destination.port;
        // With no server here, the tunnel is intercepted.
        let server: Option<Stream> = match inside {
            Some(server) => Some(Box::new(server)),
            None => {
                // A task of its own, so that a question stays open when an impatient client hangs up and tries again.
                let proxy = self.clone();
                let to = destination.clone();
                let routing = self.spawn(async move { proxy.route_whole(&to).await });
                match routing.await?.ok_or(io::ErrorKind::Interrupted)? {
                    Ok(Some(route)) => match self.tunnel(&route, host, port).await? {
                        Ok(server) => Some(server),
                        Err(refusal) => return Ok(refusal),
                    },
                    Ok(None) => None,
                    Err(why) => return Ok(text_reply(StatusCode::FORBIDDEN, &why)),
                }
            }
        };
        tracing::debug!(?host, port, intercepted = server.is_none(), "a command has opened a tunnel");
        let client = hyper::upgrade::on(&mut request);
        let proxy = self.clone();
        self.spawn(async move {
            let mut client = TokioIo::new(client.await.map_err(io::Error::other)?);
            match server {
                Some(mut server) => tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop),
                None => proxy.intercept(Box::new(client), destination).await,
            }
        });
        Ok(Response::new(Either::Right("".into())))
    }

    /// A server on the sandbox's own loopback comes first, and is not judged.
    async fn inside(&self, host: &str, port: u16) -> Option<TcpStream> {
        let address = literal(&normal_host(host)?).filter(|address| address.is_loopback())?;
        let mut addresses = vec![address];
        if host == "localhost" {
            addresses.push(std::net::Ipv6Addr::LOCALHOST.into());
        }
        for address in addresses {
            if let Ok(server) = self.namespace.socket(address.is_ipv6()).ok()?.connect((address, port).into()).await {
                return Some(server);
            }
        }
        None
    }
}
