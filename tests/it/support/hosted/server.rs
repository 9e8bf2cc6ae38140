//! HTTP on loopback, plain or through a proxy's tunnel. The server is its own proxy: it answers `CONNECT` for one host
//! name, ends the TLS itself, and forwards nothing.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::super::endpoint::{Listener, read_request};
use super::Headers;

/// From the request line, the headers and the body to a status and a body.
type Answer = dyn Fn(&str, Headers, &[u8]) -> (u16, String) + Send + Sync;

pub struct Server {
    pub listener: Listener,
    /// Self-signed, as PEM.
    pub certificate: String,
    shared: Arc<Shared>,
}

struct Shared {
    host: &'static str,
    tls: Arc<ServerConfig>,
    answer: Box<Answer>,
    tunnels: AtomicUsize,
}

impl Server {
    pub fn start(
        host: &'static str,
        answer: impl Fn(&str, Headers, &[u8]) -> (u16, String) + Send + Sync + 'static,
    ) -> Self {
        let made = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        #[allow(deprecated, reason = "ring is the provider that the crate is built with")]
        let tls = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let tls = Arc::new(tls.with_single_cert(vec![made.cert.der().clone()], key.into()).unwrap());
        let shared = Arc::new(Shared { host, tls, answer: Box::new(answer), tunnels: 0.into() });
        let serving = shared.clone();
        Self {
            listener: Listener::start(move |stream, _| serving.accept(stream)),
            certificate: made.cert.pem(),
            shared,
        }
    }

    pub fn tunnels(&self) -> usize {
        self.shared.tunnels.load(SeqCst)
    }
}

impl Shared {
    fn accept(&self, mut stream: TcpStream) -> io::Result<()> {
        let mut first = [0];
        stream.peek(&mut first)?;
        if first != *b"C" {
            return self.serve(stream);
        }
        // The client sends no more until it is answered, so the reader cannot take a part of the handshake with it.
        let Some((line, ..)) = read_request(&mut BufReader::new(&stream))? else { return Ok(()) };
        if !line.starts_with(&format!("CONNECT {}:443 ", self.host)) {
            return stream.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n");
        }
        self.tunnels.fetch_add(1, SeqCst);
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        self.serve(StreamOwned::new(ServerConnection::new(self.tls.clone()).unwrap(), stream))
    }

    fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        while let Some((line, headers, body)) = read_request(&mut reader)? {
            let (status, body) = (self.answer)(&line, headers, &body);
            let media = if body.starts_with(['{', '[']) { "application/json" } else { "text/event-stream" };
            let head = format!("HTTP/1.1 {status} Mock\r\ncontent-type: {media}\r\ncontent-length: {}", body.len());
            reader.get_mut().write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
            reader.get_mut().flush()?;
        }
        Ok(())
    }
}
