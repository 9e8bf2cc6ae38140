//! Sets async-openai up with our own configuration and HTTP service.
//!
//! Its defaults send credentials from the environment to any URL, lose the status and headers of a failure, retry
//! by rules of their own, and read bodies of any size.

use std::time::Duration;

use async_openai::error::OpenAIError;
use async_openai::middleware::HttpRequestFactory;
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Body, Method, Response};
use secrecy::SecretString;
use serde_json::Value;
use url::Url;

use super::endpoint::{Dialect, Endpoint};
use super::exchange::Error;
use super::fault::Fault;
use super::lines::Lines;
use super::wire::Wire;

const ANTHROPIC_VERSION: &str = "2026-10-21";
const MAX_ERROR_BYTES: usize = 256 << 10;
const MAX_DOCUMENT_BYTES: usize = 16 << 20;

/// async-openai's client. Pass its errors through [`fault`].
pub type Api = async_openai::Client<Config>;

/// The URL and the headers of every request. Nothing is added to them.
pub struct Config {
    base: Url,
    headers: HeaderMap,
    /// The trait demands one, but only `headers` is ever sent.
    no_key: SecretString,
}

impl async_openai::config::Config for Config {
    fn headers(&self) -> HeaderMap {
        self.headers.clone()
    }

    fn url(&self, path: &str) -> String {
        let mut url = self.base.clone();
        url.set_path(&format!("{}{path}", self.base.path().trim_end_matches('/')));
        url.into()
    }

    fn query(&self) -> Vec<(&str, &str)> {
        Vec::new()
    }

    fn api_base(&self) -> &str {
        self.base.as_str()
    }

    fn api_key(&self) -> &SecretString {
        &self.no_key
    }
}

/// Prepares a client, without touching the network.
pub fn open(endpoint: &Endpoint) -> Result<Api, Error> {
    let base = endpoint.base.clone();
    if !matches!(base.scheme(), "http" | "https") {
        return Err(Error::Failed("the base URL must start with https:// or http://".into()));
    }
    if !base.username().is_empty() || base.password().is_some() {
        return Err(Error::Failed("the base URL must not hold a user name or password; set an API key instead".into()));
    }
    let config = Config { base, headers: headers(endpoint)?, no_key: SecretString::default() };
    let http = http_client(endpoint).map_err(|error| {
        Error::Failed(format!("cannot set up HTTPS: {}; install the system's CA certificates", root_cause(error)))
    })?;
    tracing::debug!(?endpoint, "a client for the models is set up");
    let api = Api::build(http.clone(), config);
    Ok(api.with_http_service(tower::service_fn(move |factory: HttpRequestFactory| {
        let http = http.clone();
        async move { exchange(&http, factory.build().await?).await.map_err(|fault| OpenAIError::Boxed(fault.into())) }
    })))
}

pub fn headers(endpoint: &Endpoint) -> Result<HeaderMap, Error> {
    let mut headers = HeaderMap::new();
    if let Some(key) = endpoint.token() {
        let (name, text) = match (endpoint.wire, endpoint.dialect()) {
            (Wire::Messages, Dialect::Vendor | Dialect::Other) => ("x-api-key", key.to_owned()),
            _ => ("authorization", format!("Bearer {key}")),
        };
        let value = HeaderValue::try_from(text).ok().filter(|_| key.is_ascii());
        let fault = "the API key holds a line break or another character that no key has; copy it again";
        let mut value = value.ok_or_else(|| Error::Failed(fault.into()))?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    if endpoint.wire == Wire::Messages {
        headers.insert("anthropic-version", HeaderValue::from_static(ANTHROPIC_VERSION));
    }
    if endpoint.dialect() == Dialect::OpenRouter {
        headers.insert("x-openrouter-title", HeaderValue::from_static("Progent"));
        if let Some(home) = HeaderValue::from_str(env!("CARGO_PKG_REPOSITORY")).ok().filter(|url| !url.is_empty()) {
            headers.insert("http-referer", home);
        }
    }
    Ok(headers)
}

/// Must come before any HTTP client is built.
pub fn install_tls() {
    // This fails only if a provider is already installed, which serves as well.
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is the provider that the crate is built with"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

fn http_client(endpoint: &Endpoint) -> reqwest::Result<reqwest::Client> {
    install_tls();
    // Loading the system's roots takes longer than a whole turn against a local server.
    let without_roots = || http_builder(endpoint).tls_certs_only([]).build();
    match endpoint.base.scheme() {
        "http" if endpoint.is_loopback() => without_roots(),
        // Only a proxy could need them, so their absence is no reason to fail.
        "http" => http_builder(endpoint).build().or_else(|error| {
            tracing::debug!(%error, "plain HTTP goes on without the system's certificates");
            without_roots()
        }),
        _ => http_builder(endpoint).build(),
    }
}

/// Follows no redirect, since that could take the key to another host.
fn http_builder(endpoint: &Endpoint) -> reqwest::ClientBuilder {
    let builder = reqwest::Client::builder()
        .user_agent(concat!("progent/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(endpoint.connect_timeout);
    if endpoint.is_loopback() { builder.no_proxy() } else { builder }
}

/// Makes one request. What comes back is a success with a bounded body; for a chat, always a stream of events.
async fn exchange(http: &reqwest::Client, request: reqwest::Request) -> Result<Response, Fault> {
    let chat = request.method() == Method::POST;
    let response = http.execute(request).await.map_err(network)?;
    let status = response.status();
    tracing::debug!(%status, "the endpoint answered");
    if !status.is_success() {
        let retry_after = header(&response, RETRY_AFTER.as_str()).and_then(retry_after);
        // The status says enough if the body cannot be had.
        let bytes = read(response, MAX_ERROR_BYTES).await.unwrap_or_default();
        let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| Value::from(String::from_utf8_lossy(&bytes)));
        let mut fault = Fault::reported(Some(status.as_u16()), &body);
        fault.retry_after = retry_after.or(fault.retry_after);
        return Err(fault);
    }
    let media = header(&response, CONTENT_TYPE.as_str()).unwrap_or_default();
    let body = if media.starts_with("text/html") {
        return Err(Fault::fatal("the answer is a web page").advice("check the base URL, which usually ends in /v1"));
    } else if chat && !media.starts_with("application/json") {
        events(response)
    } else {
        let bytes = read(response, MAX_DOCUMENT_BYTES).await?;
        let document: Value =
            serde_json::from_slice(&bytes).map_err(|_| Fault::transient("the answer is not valid JSON"))?;
        if chat { format!("data: {document}\n\n").into() } else { bytes.into() }
    };
    Ok(http::Response::new(body).into())
}

/// The body as whole lines of bounded length. It ends early once a limit is passed.
fn events(response: Response) -> Body {
    let batches = stream::try_unfold(Some((response, Lines::default())), |state| async move {
        let Some((mut response, mut lines)) = state else { return reqwest::Result::Ok(None) };
        Ok(Some(match response.chunk().await? {
            Some(bytes) => (lines.push(&bytes), (!lines.is_full()).then_some((response, lines))),
            None => (lines.finish(), None),
        }))
    });
    Body::wrap_stream(batches.map_ok(|batch| stream::iter(batch).map(reqwest::Result::Ok)).try_flatten())
}

/// `api`, with every request answered by these pieces of a body and none sent.
#[cfg(any(test, fuzzing))]
pub fn replaying(api: Api, pieces: Vec<Vec<u8>>) -> Api {
    api.with_http_service(tower::service_fn(move |_: HttpRequestFactory| {
        let body = Body::wrap_stream(stream::iter(pieces.clone()).map(reqwest::Result::Ok));
        async { Ok::<Response, OpenAIError>(http::Response::new(events(http::Response::new(body).into())).into()) }
    }))
}

async fn read(mut response: Response, limit: usize) -> Result<Vec<u8>, Fault> {
    let mut body = Vec::new();
    while let Some(bytes) = response.chunk().await.map_err(network)? {
        if body.len() + bytes.len() > limit {
            return Err(Fault::fatal("the reply is too large"));
        }
        body.extend_from_slice(&bytes);
    }
    Ok(body)
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// `Retry-After` is a number of seconds or a date.
fn retry_after(text: &str) -> Option<Duration> {
    if let Ok(seconds) = text.parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
    u64::try_from(date.as_second() - jiff::Timestamp::now().as_second()).ok().map(Duration::from_secs)
}

/// Says what an error of async-openai's means for the attempt.
pub fn fault(error: OpenAIError) -> Fault {
    let other = |detail: String| Fault::fatal("the request could not be made").detail(detail);
    match error {
        OpenAIError::Boxed(boxed) => boxed.downcast().map_or_else(|error| other(error.to_string()), |fault| *fault),
        OpenAIError::Reqwest(error) => network(error),
        OpenAIError::StreamError(_) => Fault::transient("the connection broke in the middle of the reply"),
        OpenAIError::JSONDeserialize(_, text) => Fault::transient("part of the reply is not valid JSON").detail(text),
        error => other(error.to_string()),
    }
}

fn network(error: reqwest::Error) -> Fault {
    let summary = if error.is_connect() { "cannot connect" } else { "the connection broke" };
    let cause = root_cause(error);
    // The next attempt would meet the same certificate.
    if cause.contains("invalid peer certificate") {
        let advice = "if your network inspects TLS, set SSL_CERT_FILE to a file that holds its CA certificate";
        return Fault::fatal("the server's certificate is not trusted").detail(cause).advice(advice);
    }
    Fault::transient(summary).detail(cause).advice("check the base URL, the network and that the server is up")
}

/// reqwest's own message is only "error sending request"; the reason is at the end of the chain.
fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let mut cause: &dyn std::error::Error = &error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    cause.to_string()
}
