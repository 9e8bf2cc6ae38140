//! A connection that cannot be tunnelled: ends its TLS, and tells HTTP from everything else.
//!
//! Invariant: no byte reaches the server but in a request that was judged, or on a connection judged as `TCP`.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;

use super::address::normal_host;
use super::destination::Destination;
use super::forward::Forwarder;
use super::proxy::Proxy;
use super::request::Request;
use super::route::RouteError;
use super::tls::{HTTP_1, Stream};

const HTTP_2: &[u8] = b"h2";
const HTTP_2_PREFACE: &[u8] = b"PRI *";
const TLS_HANDSHAKE: u8 = 0x16;
/// How long a silent client is given, before it is taken to wait for the server's greeting.
const SILENCE: Duration = Duration::from_secs(3);
/// The same where that raises no question, so that a wrong guess costs nothing.
const SHORT_SILENCE: Duration = Duration::from_millis(50);

impl Proxy {
    pub(super) async fn intercept(self, client: Stream, mut destination: Destination) -> io::Result<()> {
        let mut client = BufReader::new(client);
        loop {
            let forwarder = Forwarder::new(self.clone(), destination.clone());
            let host = &destination.host;
            let port = destination.port;
            // Checked before any wait, since a server of HTTP/2 speaks first.
            if destination.protocol.as_deref() == Some(HTTP_2) {
                self.admit_http_2(&destination)?;
            }
            let patience = if self.router.allows(host, port, Some(&Request::tcp())) { SHORT_SILENCE } else { SILENCE };
            // A client of HTTP may open a connection long before it has a request.
            let expects_http = destination.protocol.as_deref() == Some(HTTP_1) || [80, 443].contains(&port);
            if !expects_http && timeout(patience, client.fill_buf()).await.is_err() {
                let mut server = BufReader::new(forwarder.open_raw().await?);
                let server_is_first = tokio::select! {
                    biased;
                    _ = client.fill_buf() => false,
                    _ = server.fill_buf() => true,
                };
                // Otherwise the client was only slow, and what it sends is still looked at.
                if server_is_first {
                    return tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop);
                }
            }
            match client.fill_buf().await? {
                [] => return Ok(()),
                [TLS_HANDSHAKE, ..] if destination.server_name.is_none() => {
                    client = BufReader::new(self.end_tls(Box::new(client), &mut destination).await?);
                }
                start if may_be_http(start) => {
                    let forwarder = Arc::new(forwarder);
                    self.serve_http(Box::new(client), move |request| forwarder.clone().forward(request));
                    return Ok(());
                }
                start => {
                    if start.starts_with(HTTP_2_PREFACE) {
                        self.admit_http_2(&destination)?;
                    }
                    return tokio::io::copy_bidirectional(&mut client, &mut forwarder.open_raw().await?)
                        .await
                        .map(drop);
                }
            }
        }
    }

    /// HTTP/2 passes as `TCP`, which would be an easy way round a rule that refuses some requests and allows the rest.
    fn admit_http_2(&self, Destination { host, port, .. }: &Destination) -> io::Result<()> {
        if !self.router.watches_for_requests(host, *port) {
            return Ok(());
        }
        let reason =
            "a rule there goes by method or path, which Progent reads only in HTTP/1.1, not in HTTP/2".to_owned();
        Err(io::Error::other(self.router.refuse(RouteError::Denied { subject: format!("{host}:{port}"), reason })))
    }

    async fn end_tls(&self, client: Stream, destination: &mut Destination) -> io::Result<Stream> {
        let handshake = LazyConfigAcceptor::new(rustls::server::Acceptor::default(), client).await?;
        let hello = handshake.client_hello();
        // A client that was given an address sends no name.
        let name = hello.server_name().map_or(destination.names.first().cloned(), normal_host).unwrap_or_default();
        if !destination.names.contains(&name) {
            self.router.refuse(destination.disagreement("TLS server name", &name));
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        // HTTP/2 cannot be judged by request, so it is spoken only if there is no choice, and then counts as `TCP`.
        let offered = Vec::from_iter(hello.alpn().into_iter().flatten());
        let protocol = offered.iter().find(|protocol| **protocol == HTTP_1).or(offered.first());
        destination.server_name = Some(name);
        destination.protocol = protocol.map(|protocol| protocol.to_vec());
        let config = self.tls.server(&destination.names, destination.protocol.as_deref().unwrap_or(HTTP_1))?;
        let accepted = handshake.into_stream(config).await.inspect_err(|error| {
            tracing::debug!(host = ?destination.host, %error, "TLS with a command has failed");
            self.router.announce(format!(
                "TLS with the command failed for {} ({error}). Progent judges each request to that host, so the program \
                must trust the roots in $SSL_CERT_FILE; one that pins its certificates needs run_outside",
                destination.host
            ));
        })?;
        Ok(Box::new(accepted))
    }
}

/// Whether these bytes are, or could grow into, the first line of an HTTP/1 request.
pub(super) fn may_be_http(start: &[u8]) -> bool {
    let start = String::from_utf8_lossy(start.trim_ascii_start());
    match start.split_once('\n') {
        Some((line, _)) => line.contains(" HTTP/1."),
        None => {
            let (method, target) = start.split_once(' ').unwrap_or((&start, ""));
            let may_start_with = |opening: &&str| target.starts_with(opening) || opening.starts_with(target);
            method.bytes().all(|byte| byte.is_ascii_uppercase())
                && ["/", "http://", "https://"].iter().any(may_start_with)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn http_is_told_from_other_protocols_by_its_first_bytes() {
        for start in
            ["GET / HTTP/1.1\r\n", "\r\npost /a HTTP/1.0\n", "PO", "POST /a-long-pa", "PUT ht", "PUT https://a"]
        {
            assert!(may_be_http(start.as_bytes()), "{start}");
        }
        for start in ["SSH-2.0-OpenSSH\r\n", "PRI * HTTP/2.0\r\n", "GET key\r\n", "\0\0\0\x08", "hello"] {
            assert!(!may_be_http(start.as_bytes()), "{start}");
        }
    }
}
