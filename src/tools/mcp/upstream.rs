//! The connection to another server: its tools as they are now, and requests that always end. Judges nothing.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rmcp::model::{ClientCapabilities, ClientConfig, ErrorData, ServerNotification};
use rmcp::service::{Peer, RoleClient, RunningService, ServiceError, ServiceExt};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{AuthClient, StreamableHttpClientTransport as Http};
use serde_json::{Value, json};
use tokio::sync::{Mutex, broadcast};
use tokio::time::{Instant, sleep_until, timeout};
use url::{Host, Url};

use super::child::{Child, Launch};
use super::handshake;
use super::identity::{PROTOCOL, identity};
use super::login::Login;
use super::notifications::Notifications;
use super::request::Request;
use super::settings::McpSettings;
use crate::common::call::{Args, ToolDefinition, ToolError};
use crate::common::text::clip;

const MAX_PAGES: usize = 1000;
const MAX_TOOLS: usize = 2000;
/// Progress keeps a request alive for no longer.
const MAX_REQUEST_TIME: Duration = Duration::from_secs(3600);

/// How a server is reached.
pub enum Address {
    Stdio(Launch),
    /// It has a `login` unless it has a token of its own.
    Http {
        url: Url,
        token: Option<String>,
        headers: http::HeaderMap,
        login: Option<Login>,
    },
}

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Unconnected {
    cause: String,
    /// The server wants a token, which OAuth may give.
    pub wants_login: bool,
}

impl From<ToolError> for Unconnected {
    fn from(error: ToolError) -> Self {
        Self { cause: error.to_string(), wants_login: false }
    }
}

/// A server with which the handshake has been made.
pub struct Upstream {
    peer: Peer<RoleClient>,
    service: Mutex<Option<RunningService<RoleClient, ClientConfig>>>,
    child: Option<Child>,
    notifications: Arc<Notifications>,
    /// With the count of changes at the time that they were asked for.
    tools: Mutex<Option<(u64, Tools)>>,
    /// How long a request may go without an answer or a report of progress.
    patience: Duration,
    /// What it said of itself.
    pub info: Value,
    /// Where its process started, if we started it.
    pub folder: Option<PathBuf>,
}

type Tools = Arc<[Arc<Listed>]>;

/// A tool, as its server describes it.
pub struct Listed {
    pub raw: Value,
    pub definition: ToolDefinition,
}

impl Listed {
    /// Gives nothing for a tool that lacks a name or a schema.
    fn read(raw: &Value) -> Option<Self> {
        let name = raw["name"].as_str()?;
        let schema = raw.get("inputSchema").filter(|schema| schema.is_object())?.clone();
        let mut definition = ToolDefinition::new(name, raw["description"].as_str().unwrap_or_default(), schema);
        definition.output = raw["outputSchema"].clone();
        definition.annotations = raw["annotations"].clone();
        Some(Self { raw: raw.clone(), definition })
    }
}

impl Upstream {
    /// Also fetches the tools. We offer the server no roots, sampling or questions.
    pub async fn connect(address: &Address, settings: &McpSettings) -> Result<Self, Unconnected> {
        let notifications = Arc::new(Notifications::new());
        let limit = settings.start_timeout.0;
        // The process is kept outside the future, so that what it wrote can still be read after a time-out.
        let mut child = None;
        let connect = async {
            let service = serve(address, &notifications, &mut child).await?;
            let folder = if let Address::Stdio(launch) = address { Some(launch.folder.clone()) } else { None };
            let peer = service.peer().clone();
            let info = json!(service.peer().peer_info());
            let service = Mutex::new(Some(service));
            let tools = Mutex::default();
            let patience = settings.call_timeout.0;
            let upstream = Self { peer, service, child: None, notifications, tools, patience, info, folder };
            let listed = upstream.tools().await;
            listed.map_err(|error| ToolError::Failed(format!("cannot list its tools: {}", error.message)))?;
            Ok(upstream)
        };
        let late = || ToolError::Failed(format!("it did not answer within {} s (mcp.start_timeout)", limit.as_secs()));
        match (timeout(limit, connect).await.unwrap_or_else(|_| Err(late().into())), child) {
            (Ok(upstream), child) => Ok(Self { child, ..upstream }),
            (Err(fault), None) => Err(fault),
            (Err(fault), Some(child)) => Err(match child.end().await.as_str() {
                "" => fault,
                stderr => ToolError::Failed(format!("{fault}; it wrote: {stderr}")).into(),
            }),
        }
    }

    pub async fn close(&self) {
        if let Some(mut service) = self.service.lock().await.take() {
            let closed = service.close_with_timeout(Duration::from_secs(1)).await;
            if let Err(error) = closed {
                tracing::debug!(%error, "the connection to an MCP server did not close in order, and is dropped");
            }
        }
        if let Some(child) = &self.child {
            child.end().await;
        }
    }

    pub fn is_closed(&self) -> bool {
        self.peer.is_transport_closed()
    }

    pub fn offers(&self, capability: &str) -> bool {
        self.info["capabilities"][capability].is_object()
    }

    pub fn list_changes(&self) -> broadcast::Receiver<ServerNotification> {
        self.notifications.lists.subscribe()
    }

    /// For a server that may have changed its tools without saying so.
    pub fn invalidate_tools(&self) {
        self.notifications.tool_changes.fetch_add(1, Ordering::SeqCst);
    }

    /// Fetched again if they have changed. A name that is listed twice is left out, as either tool might answer.
    pub async fn tools(&self) -> Result<Tools, ErrorData> {
        let mut known = self.tools.lock().await;
        let changes = self.notifications.tool_changes.load(Ordering::SeqCst);
        if let Some((_, tools)) = known.as_ref().filter(|(then, _)| *then == changes) {
            return Ok(tools.clone());
        }
        let all = match self.all_pages().await {
            Err(error) if error.code == rmcp::model::ErrorCode::METHOD_NOT_FOUND && !self.offers("tools") => Vec::new(),
            all => all?,
        };
        let mut times = HashMap::new();
        for tool in &all {
            *times.entry(tool["name"].as_str()).or_insert(0) += 1;
        }
        let unambiguous = all.iter().filter(|tool| times[&tool["name"].as_str()] == 1);
        let tools: Tools = unambiguous.filter_map(Listed::read).map(Arc::new).collect();
        *known = Some((changes, tools.clone()));
        Ok(tools)
    }

    async fn all_pages(&self) -> Result<Vec<Value>, ErrorData> {
        let mut all = Vec::new();
        let mut params = json!({});
        for _ in 0..MAX_PAGES {
            let page = self.request("tools/list", params, |_| async {}).await?;
            all.extend(page["tools"].as_array().ok_or_else(|| failure("the server's list has no `tools`"))?.clone());
            match page["nextCursor"].as_str() {
                _ if all.len() > MAX_TOOLS => break,
                None | Some("") => return Ok(all),
                Some(cursor) => params = json!({"cursor": cursor}),
            }
        }
        Err(failure(format!("the server lists more than {MAX_TOOLS} tools or {MAX_PAGES} pages")))
    }

    /// Sends nothing unless `tool` is still defined as it was when the call was judged.
    pub async fn call<F: Future<Output = ()>>(
        &self,
        tool: &Listed,
        args: Args,
        progress: impl Fn(Value) -> F,
    ) -> Result<Value, ErrorData> {
        if !self.tools().await?.iter().any(|now| std::ptr::eq(&**now, tool) || now.raw == tool.raw) {
            return Err(failure("not run: the server has changed this tool's definition"));
        }
        self.request("tools/call", json!({"name": tool.definition.name(), "arguments": args}), progress).await
    }

    /// Dropping the future cancels the request.
    pub async fn request<F: Future<Output = ()>>(
        &self,
        method: &str,
        params: Value,
        progress: impl Fn(Value) -> F,
    ) -> Result<Value, ErrorData> {
        let mut reports = self.notifications.progress.subscribe();
        let end = Instant::now() + MAX_REQUEST_TIME;
        let mut request = Request::send(&self.peer, method, params).await.map_err(explain)?;
        let token = json!(request.token());
        let mut deadline = Instant::now() + self.patience;
        loop {
            tokio::select! {
                biased;
                () = sleep_until(deadline) => {
                    tracing::debug!(?method, "an MCP server has not answered in time, so the request is cancelled");
                    return Err(failure("the server did not answer in time (mcp.call_timeout); it may have acted"));
                }
                report = reports.recv() => if let Ok(report) = report && report["progressToken"] == token {
                    deadline = deadline.max(end.min(Instant::now() + self.patience));
                    progress(report).await;
                },
                result = request.result() => {
                    // On another thread, the last reports may have come in along with the result.
                    while let Ok(report) = reports.try_recv() {
                        if report["progressToken"] == token {
                            progress(report).await;
                        }
                    }
                    return result.map_err(explain);
                }
            }
        }
    }
}

/// Starts or reaches the server, and makes the handshake. A process is put in `child` as soon as it has started.
async fn serve(
    address: &Address,
    notifications: &Arc<Notifications>,
    child: &mut Option<Child>,
) -> Result<RunningService<RoleClient, ClientConfig>, Unconnected> {
    let mut client = ClientConfig::new(ClientCapabilities::default(), identity());
    client.protocol_version = PROTOCOL;
    let service = match address {
        Address::Stdio(launch) => {
            let spawned = launch.spawn();
            let (process, lines) = spawned
                .map_err(|error| ToolError::Failed(format!("cannot start {}: {error}", launch.program.display())))?;
            *child = Some(process);
            client.serve(notifications.observe(lines)).await
        }
        Address::Http { url, token, headers, login } => {
            tracing::debug!(host = ?url.host_str(), port = url.port(), "connecting to an MCP server over HTTP");
            let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
            config.auth_header.clone_from(token);
            let plain = http_client(url, headers)?;
            match login.as_ref().filter(|login| login.exists()) {
                None => client.serve(notifications.observe(Http::with_client(plain, config))).await,
                Some(login) => {
                    let logged_in = AuthClient::new(plain, login.restored().await?);
                    client.serve(notifications.observe(Http::with_client(logged_in, config))).await
                }
            }
        }
    };
    let url = if let Address::Http { url, .. } = address { Some(url) } else { None };
    service.map_err(|error| Unconnected {
        cause: handshake::explain(&error, url),
        wants_login: matches!(address, Address::Http { login: Some(_), .. }) && handshake::wants_token(&error),
    })
}

/// Redirects are not followed, so the token and the calls go to this address alone.
fn http_client(url: &Url, headers: &http::HeaderMap) -> Result<reqwest::Client, ToolError> {
    crate::model::install_tls();
    let is_local = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    let builder = || {
        let builder =
            reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).default_headers(headers.clone());
        if is_local { builder.no_proxy() } else { builder }
    };
    // Plain HTTP must work on a machine with no certificates.
    let client = if url.scheme() == "http" { builder().tls_certs_only([]) } else { builder() };
    client.build().map_err(|error| ToolError::Failed(error.to_string()))
}

pub fn failure(cause: impl Into<String>) -> ErrorData {
    ErrorData::internal_error(cause.into(), None)
}

fn explain(error: ServiceError) -> ErrorData {
    match error {
        ServiceError::McpError(error) => error,
        ServiceError::TransportClosed => failure("the server has gone; it may have acted"),
        // The transport's own message quotes the URL, which may hold a secret.
        ServiceError::TransportSend(_) => failure("the server cannot be reached, or refused the request"),
        other => failure(clip(&other.to_string(), 400)),
    }
}
