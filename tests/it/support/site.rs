//! A TLS server on loopback, with a CA of its own, that stands for a package index, a git host or an API.
//!
//! It is also the person's proxy for the name `HOST`, whose tunnels lead back to itself. It forwards nothing.

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::World;
use super::endpoint::{Listener, read_request};

pub const HOST: &str = "site.invalid";
pub const ISSUER: &str = "Test CA";

pub struct Site {
    listener: Listener,
    authority: String,
    shared: Arc<Shared>,
}

struct Shared {
    folder: PathBuf,
    tls: Arc<ServerConfig>,
    /// The `Authorization` that every request needs.
    login: Mutex<Option<String>>,
    requests: Mutex<Vec<String>>,
    last_headers: Mutex<HashMap<String, String>>,
}

impl Site {
    /// Serves the files and git repositories in `folder`, and takes any upload. `/echo` repeats the request's
    /// `Authorization`, and `/zipped` does so in a body that it calls compressed.
    pub fn serve(folder: PathBuf) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, ISSUER);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let (names, key) = ([HOST, "127.0.0.1", "localhost"].map(String::from), KeyPair::generate().unwrap());
        let chain = vec![CertificateParams::new(names).unwrap().signed_by(&key, &authority).unwrap().into()];
        #[allow(deprecated, reason = "ring is the provider that the crate is built with")]
        let tls = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let tls = Arc::new(tls.with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into()).unwrap());
        let shared = Arc::new(Shared {
            folder,
            tls,
            login: Mutex::default(),
            requests: Mutex::default(),
            last_headers: Mutex::default(),
        });
        let serving = shared.clone();
        Self { listener: Listener::start(move |stream, _| serving.accept(stream)), authority: authority.pem(), shared }
    }

    /// A world whose person trusts the site and reaches `HOST` through it. It serves `../web`.
    pub fn in_world() -> (World, Self) {
        let world = World::new().file("../web/page", "from the web\n");
        let site = Self::serve(world.outside("web"));
        (site.known_to(world), site)
    }

    pub fn known_to(&self, world: World) -> World {
        let file = world.outside("ca.pem").display().to_string();
        let world = world.file("../ca.pem", &self.authority).var("SSL_CERT_FILE", &file);
        world.var("HTTPS_PROXY", &format!("http://{}", self.listener.address))
    }

    pub fn require(&self, authorization: &str) {
        *self.shared.login.lock().unwrap() = Some(authorization.to_owned());
    }

    pub fn port(&self) -> u16 {
        self.listener.address.port()
    }

    /// The method, target and `Authorization` of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.shared.requests.lock().unwrap().clone()
    }

    pub fn last_headers(&self) -> HashMap<String, String> {
        self.shared.last_headers.lock().unwrap().clone()
    }

    /// Those that are neither a GET, a HEAD nor git's fetch.
    pub fn uploads(&self) -> Vec<String> {
        let is_download = |line: &String| ["GET /", "HEAD /", "/git-upload-pack"].iter().any(|it| line.contains(it));
        self.requests().into_iter().filter(|line| !is_download(line)).collect()
    }
}

impl Shared {
    fn accept(&self, mut stream: TcpStream) -> io::Result<()> {
        let mut first = [0];
        stream.peek(&mut first)?;
        match first[0] {
            0x16 => self.serve(StreamOwned::new(ServerConnection::new(self.tls.clone()).unwrap(), stream)),
            b'C' => {
                read_request(&mut BufReader::new(&stream))?;
                stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
                self.accept(stream)
            }
            _ => self.serve(stream),
        }
    }

    fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        while let Some((line, headers, body)) = read_request(&mut reader)? {
            let login = headers.get("authorization").cloned().unwrap_or_default();
            self.last_headers.lock().unwrap().clone_from(&headers);
            let request = line.trim_end_matches(" HTTP/1.1");
            self.requests.lock().unwrap().push(format!("{request} {login}").trim_end().to_owned());
            let (method, target) = request.split_once(' ').unwrap_or((request, ""));
            let (path, query) = target.split_once('?').unwrap_or((target, ""));
            let file = self.folder.join(path.trim_start_matches('/').replace("%2f", "/"));
            let file = if file.is_dir() { file.join("index.html") } else { file };
            let text = |head: &str, text: &str| (head.to_owned(), text.as_bytes().to_vec());
            let (head, content) = match path {
                _ if self.login.lock().unwrap().as_ref().is_some_and(|wanted| *wanted != login) => {
                    text("401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"site\"", "")
                }
                "/echo" => {
                    text(&format!("200 {login}\r\nX-Echo: {login}\r\nAccept-Ranges: bytes"), &format!("echo {login}\n"))
                }
                "/zipped" => text("200 OK\r\nContent-Encoding: gzip", &login),
                _ if path.contains(".git/") => self.git(method, path, query, &headers, &body)?,
                _ if !["GET", "HEAD"].contains(&method) => text("200 OK", "{}"),
                _ => match std::fs::read(&file) {
                    Ok(page) if file.ends_with("index.html") => ("200 OK\r\nContent-Type: text/html".to_owned(), page),
                    Ok(content) => ("200 OK".to_owned(), content),
                    Err(_) => text("404 Not Found", ""),
                },
            };
            let client = reader.get_mut();
            client.write_all(format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n", content.len()).as_bytes())?;
            client.write_all(if method == "HEAD" { &[] } else { &content })?;
            client.flush()?;
        }
        Ok(())
    }

    fn git(
        &self,
        method: &str,
        path: &str,
        query: &str,
        headers: &HashMap<String, String>,
        body: &[u8],
    ) -> io::Result<(String, Vec<u8>)> {
        let mut backend = Command::new("git");
        backend.arg("http-backend").env("GIT_PROJECT_ROOT", &self.folder).stdin(Stdio::piped()).stdout(Stdio::piped());
        backend.envs([("GIT_HTTP_EXPORT_ALL", "1"), ("REMOTE_USER", "me"), ("REQUEST_METHOD", method)]);
        backend.envs([("PATH_INFO", path), ("QUERY_STRING", query)]);
        backend.envs(headers.get("content-encoding").map(|encoding| ("HTTP_CONTENT_ENCODING", encoding)));
        let mut backend = backend.envs(headers.get("content-type").map(|kind| ("CONTENT_TYPE", kind))).spawn()?;
        backend.stdin.take().unwrap().write_all(body)?;
        let output = backend.wait_with_output()?.stdout;
        let end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap();
        Ok((format!("200 OK\r\n{}", String::from_utf8_lossy(&output[..end])), output[end + 4..].to_vec()))
    }
}
