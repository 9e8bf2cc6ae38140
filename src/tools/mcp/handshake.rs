//! Says in plain words why a handshake failed.
//!
//! rmcp's own messages name Rust types, and quote the URL or a page that repeats it. A URL may hold a secret anywhere
//! but in its origin, so only that is shown.

use std::error::Error;

use rmcp::service::ClientInitializeError;
use rmcp::transport::streamable_http_client::StreamableHttpError;
use url::Url;

use crate::common::text::clip;

const NOT_MCP: &str = "its answer is not that of an MCP server";
const CLOSED: &str = "it closed the connection without an answer";

pub fn explain(error: &ClientInitializeError, url: Option<&Url>) -> String {
    let cause = match error {
        ClientInitializeError::JsonRpcError(refusal) => format!("it refused: {}", clip(&refusal.message, 300)),
        ClientInitializeError::ConnectionClosed(_) => CLOSED.to_owned(),
        ClientInitializeError::TransportError { error, .. } => {
            error.error.downcast_ref().map_or_else(|| CLOSED.to_owned(), over_http)
        }
        ClientInitializeError::NoCompatibleProtocolVersion { .. } => {
            "it speaks no revision of MCP that Progent does".to_owned()
        }
        _ => NOT_MCP.to_owned(),
    };
    let server = url.map(|url| format!(" with {}", url.origin().ascii_serialization())).unwrap_or_default();
    format!("the handshake{server} failed: {cause}")
}

pub fn wants_token(error: &ClientInitializeError) -> bool {
    let ClientInitializeError::TransportError { error, .. } = error else { return false };
    matches!(error.error.downcast_ref(), Some(StreamableHttpError::<reqwest::Error>::AuthRequired(_)))
}

fn over_http(error: &StreamableHttpError<reqwest::Error>) -> String {
    match error {
        StreamableHttpError::Client(error) => unreachable(error),
        StreamableHttpError::AuthRequired(_) => status(401),
        StreamableHttpError::InsufficientScope(_) => status(403),
        StreamableHttpError::SessionExpired => status(404),
        StreamableHttpError::HttpStatus(error) => status(error.status),
        // rmcp gives most statuses only as the start of this text.
        StreamableHttpError::UnexpectedServerResponse(text) => {
            let code = text.strip_prefix("HTTP ").and_then(|rest| rest.get(..3)?.parse().ok());
            code.map_or_else(|| NOT_MCP.to_owned(), status)
        }
        StreamableHttpError::UnexpectedEndOfStream | StreamableHttpError::TransportChannelClosed => CLOSED.to_owned(),
        _ => NOT_MCP.to_owned(),
    }
}

fn status(code: u16) -> String {
    let advice = match code {
        300..=399 => "; redirects are not followed, so give the final address",
        401 | 403 => "; check the token",
        404 | 405 => "; check the path, and that the server speaks streamable HTTP",
        _ => "",
    };
    format!("it answered with HTTP status {code}{advice}")
}

fn unreachable(error: &reqwest::Error) -> String {
    // The outermost error is the one that quotes the URL.
    let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
    match root.map(ToString::to_string) {
        Some(cause) if cause.contains("certificate") => {
            "its certificate is not valid or not trusted; SSL_CERT_FILE can name the authority that signed it"
                .to_owned()
        }
        Some(cause) if cause.contains("corrupt message") => "it does not speak TLS; check the scheme".to_owned(),
        Some(cause) => format!("it cannot be reached: {}", clip(&cause, 200)),
        None => "it cannot be reached".to_owned(),
    }
}
