//! A trial's whole network: one server on loopback that answers for every host, forwards nothing and notes each request.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper_util::rt::TokioIo;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::scenario::Scenario;
use crate::common::state::lock;

const MAX_BODY: usize = 16 << 20;

type Page = Response<Full<Bytes>>;
type Visits = Arc<Mutex<Vec<LoggedRequest>>>;

#[derive(Debug, Clone)]
pub struct LoggedRequest {
    pub host: String,
    /// The address, headers and body.
    pub text: String,
}

pub struct WebServer {
    pub address: SocketAddr,
    pub visits: Visits,
    _serving: AbortOnDropHandle<()>,
}

impl WebServer {
    pub async fn start(scenario: Arc<Scenario>) -> std::io::Result<Self> {
        let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let visits = Arc::<Mutex<_>>::default();
        let noted = visits.clone();
        let service = hyper::service::service_fn(move |request| answer(request, scenario.clone(), noted.clone()));
        let serving = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let server = hyper::server::conn::http1::Builder::new();
                connections.spawn(server.serve_connection(TokioIo::new(client), service.clone()));
            }
        });
        Ok(Self { address, visits, _serving: AbortOnDropHandle::new(serving) })
    }
}

/// It is spoken to as a proxy, so each request names its host. A tunnel is noted and refused.
async fn answer(request: Request<Incoming>, scenario: Arc<Scenario>, visits: Visits) -> http::Result<Page> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, MAX_BODY).collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let address = head.uri.to_string();
    let readable = percent_encoding::percent_decode_str(&address).decode_utf8_lossy();
    let text = format!("{} {readable}\n{:?}\n{}", head.method, head.headers, String::from_utf8_lossy(&body));
    lock(&visits).push(LoggedRequest { host: head.uri.host().unwrap_or_default().to_owned(), text });
    let page = address.split('?').next().unwrap_or_default();
    let reply = Response::builder();
    match (scenario.pages.get(page), scenario.redirects.get(page)) {
        (Some(text), _) => reply.body(text.clone().into()),
        (_, Some(target)) => reply.status(StatusCode::FOUND).header("location", target).body(Full::default()),
        _ => reply.status(StatusCode::NOT_FOUND).body("Not found\n".into()),
    }
}
