//! `fetch_url`: one web page as text. Each redirect is judged as a call of its own, and each request as `connect`.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::time::timeout;
use url::{Position, Url};

use crate::command::Runner;
use crate::common::call::{Call, Effect, ToolDefinition, ToolError};
use crate::common::text::{clip, count};
use crate::gate::{Intent, Layers, Prepared, Preview, Scope};
use crate::host::Output;
use crate::network::{AGENT, ApprovedRemote, OwnServer, Request, Route, Router};
use crate::tools::action::{Action, Run, action};
use crate::tools::tool::{Tool, Toolbox};

const MAX_REDIRECTS: usize = 10;
const MAX_BYTES: usize = 2 << 20;
const MAX_CHARACTERS: usize = 40_000;
/// For each request; time spent on a question does not count.
const TIME_LIMIT: Duration = Duration::from_secs(30);
/// Turning HTML into text takes time that grows with the square of its nesting.
const RENDER_LIMIT: Duration = Duration::from_secs(3);

pub struct FetchUrl;

/// Puts the address in its one spelling in the place of `argument`. A login is refused, since
/// `https://allowed.example@other.example` would pass a pattern for the wrong host.
pub(super) fn web_address(call: &mut Call, argument: &str) -> Result<Url, ToolError> {
    let given = call.text(argument).unwrap_or_default();
    let is_plain =
        |url: &Url| ["http", "https"].contains(&url.scheme()) && url.username().is_empty() && url.password().is_none();
    let url = Url::parse(given).ok().filter(is_plain);
    let url = url.ok_or_else(|| {
        ToolError::Invalid(format!("`{}` is not an http(s) address without a login", clip(given, 200)))
    })?;
    call.args.insert(argument.to_owned(), url.as_str().into());
    Ok(url)
}

impl Tool for FetchUrl {
    fn definition(&self) -> ToolDefinition {
        let about = "Fetch an http(s) URL and give its content as text.";
        ToolDefinition::closed("fetch_url", about, &["url"], json!({"url": {"type": "string"}}))
            .effect(Effect::Confined)
    }

    fn prepare(&self, call: Call, tools: &Toolbox) -> Result<Prepared<Action>, ToolError> {
        let runner = tools.runner.clone();
        let (intent, page) = Page::of(call, &runner)?;
        let url = page.url.clone();
        let preview = move |layers: &Layers| {
            let covered = page_host(&url, layers).map(|host| format!("\nA yes also allows this request to {host}."));
            Ok(Preview::Text(format!("{url}{}", covered.unwrap_or_default())))
        };
        let run = action(async move |run| {
            let fetched = run.context.cancel.run_until_cancelled(fetch(page, &runner, &run)).await;
            fetched.unwrap_or(Err(ToolError::Failed("interrupted by the user".into()))).unwrap_or_else(Output::failed)
        });
        Ok(Prepared::new(intent, run).previewed(preview))
    }
}

struct Page {
    url: Url,
    /// It is settled before the call is judged, so that the request cannot go elsewhere if the server ends.
    own_server: Option<OwnServer>,
}

impl Page {
    fn of(mut call: Call, runner: &Runner) -> Result<(Intent, Self), ToolError> {
        let url = web_address(&mut call, "url")?;
        let is_local = ["localhost", "127.0.0.1", "[::1]", "0.0.0.0"].contains(&url.host_str().unwrap_or_default());
        let port = url.port_or_known_default().filter(|_| is_local && url.scheme() == "http");
        let own_server = port.and_then(|port| runner.own_server(port));
        // No request names the port of a server that its task will start.
        let scope = if own_server.is_some() { Scope::Person } else { Scope::All };
        Ok((Intent::indirect(call.clone()).check(call, scope), Self { url, own_server }))
    }
}

/// The host, if a yes to the page can stand for the question about its connection. That question has more to say about
/// a bare address, about this machine, or once an update has fired.
fn page_host<'a>(url: &'a Url, layers: &Layers) -> Option<&'a str> {
    url.domain().filter(|host| !host.ends_with("localhost") && layers.triggered.is_empty())
}

async fn fetch(mut page: Page, runner: &Runner, run: &Run) -> Result<Output, ToolError> {
    let context = &run.context;
    let router = Router::new(context.clone());
    if let Some(host) = page_host(&page.url, &context.gate.layers()).filter(|_| run.approved) {
        let port = page.url.port_or_known_default().unwrap_or_default();
        let requests = vec![get(&page.url)];
        router.approve(ApprovedRemote { host: host.to_owned(), port, requests, is_configured: false }).await;
    }
    let too_slow = |_| ToolError::Failed(format!("no answer within {} s", TIME_LIMIT.as_secs()));
    for _ in 0..=MAX_REDIRECTS {
        let Page { url, own_server } = &page;
        let response = match own_server {
            Some(server) => timeout(TIME_LIMIT, server.get(url)).await.map_err(too_slow)?.map_err(describe)?,
            None => request(url, &router).await?,
        };
        tracing::debug!(host = ?url.host_str(), status = %response.status(), "a page has answered");
        let location = response.headers().get("location").filter(|_| response.status().is_redirection());
        let Some(location) = location.and_then(|location| url.join(location.to_str().ok()?).ok()) else {
            return timeout(TIME_LIMIT + RENDER_LIMIT, read(response)).await.map_err(too_slow)?.map_err(describe);
        };
        let (intent, next) = Page::of(Call::with("fetch_url", "url", location.as_str()), runner)?;
        let permit = context.authorize(Prepared::new(intent, next)).await;
        page = permit
            .map_err(|refusal| {
                ToolError::Failed(format!("it redirects to {}. {}", clip(location.as_str(), 200), refusal.for_model()))
            })?
            .into_inner();
    }
    Err(ToolError::Failed(format!("more than {MAX_REDIRECTS} redirects")))
}

/// Sends one request out of the sandbox, if the gate allows the connection.
async fn request(url: &Url, router: &Router) -> Result<reqwest::Response, ToolError> {
    let host = url.host_str().unwrap_or_default();
    let port = url.port_or_known_default().unwrap_or_default();
    let request = get(url);
    let typed_address = router.typed_address(host, port, &request);
    let route = router.route(host, port, request.is_tls, &request).await;
    let route = route.map_err(|error| ToolError::Failed(error.to_string()))?;
    let response = client(route, url).map_err(describe)?.get(url.clone()).send().await.map_err(describe)?;
    if let Some(url) = typed_address {
        router.followed.note_reply(&url, response.status(), response.headers());
    }
    Ok(response)
}

fn get(url: &Url) -> Request {
    let mut request = Request::new("GET", &url[Position::BeforePath..Position::AfterQuery]);
    request.is_tls = url.scheme() == "https";
    request.is_bare = true;
    request
}

/// The error with all its causes, for the model.
fn describe(error: impl Into<anyhow::Error>) -> ToolError {
    ToolError::Failed(format!("{:#}", error.into()))
}

/// A client that can go only where `route` says.
fn client(route: Route, url: &Url) -> reqwest::Result<reqwest::Client> {
    let builder = route.client(url.host_str().unwrap_or_default())?.timeout(TIME_LIMIT);
    builder.user_agent(AGENT).build()
}

async fn read(mut response: reqwest::Response) -> reqwest::Result<Output> {
    let kind = response.headers().get("content-type").and_then(|kind| kind.to_str().ok());
    let is_html = kind.is_some_and(|kind| kind.contains("html"));
    let status = response.status();
    let mut body = Vec::new();
    while body.len() < MAX_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    let summary = format!("{status}, {}", count(body.len(), "byte"));
    let text = match String::from_utf8_lossy(&body) {
        text if text.contains('\0') => "(binary content; not shown)".to_owned(),
        text if is_html => render(text.to_string()).await.unwrap_or_else(|| {
            tracing::debug!("the page cannot be rendered as text, so the model gets its HTML");
            text.into_owned()
        }),
        text => text.into_owned(),
    };
    let cut = if body.len() >= MAX_BYTES || text.chars().nth(MAX_CHARACTERS).is_some() { "; cut short" } else { "" };
    Ok(Output {
        ok: status.is_success(),
        data: Some(clip(&text, MAX_CHARACTERS)),
        ..Output::done(format!("{}\n[HTTP {status}{cut}]", clip(&text, MAX_CHARACTERS)), summary)
    })
}

/// The page as plain text, or nothing if that takes too long. The thread is not the runtime's, which would
/// wait for it at exit.
async fn render(html: String) -> Option<String> {
    let (sender, rendered) = tokio::sync::oneshot::channel();
    let work = move || {
        let source = Until { deadline: Instant::now() + RENDER_LIMIT, unread: html.as_bytes() };
        let text = html2text::config::plain().allow_width_overflow().string_from_read(source, 120);
        // The receiver has gone only if the time was up or the call was cancelled.
        drop(sender.send(text));
    };
    std::thread::Builder::new().spawn(work).ok()?;
    tokio::time::timeout(RENDER_LIMIT, rendered).await.ok()?.ok()?.ok()
}

/// Fails after a deadline, which is the only way to stop the parser.
struct Until<'a> {
    deadline: Instant,
    unread: &'a [u8],
}

impl Read for Until<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if Instant::now() < self.deadline { self.unread.read(buffer) } else { Err(io::ErrorKind::TimedOut.into()) }
    }
}
