//! JSON-RPC 2.0, one message a line. No input, however broken, ends the connection or passes for a result.
//!
//! A line has a size limit, and one that repeats a key is refused, since two readers could take it differently.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use agent_client_protocol_schema::v1::{CancelRequestNotification, ErrorCode, PROTOCOL_LEVEL_METHOD_NAMES};
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::error::Error;
use crate::common::state::lock;
use crate::common::text::clip;
use crate::frontends::terminal::output::print_json;

const MAX_LINE: usize = 64 << 20;
/// How long leaving waits for a client that has stopped reading.
const FLUSH_WAIT: Duration = Duration::from_secs(2);

/// One line from the client. An id stays as it came, so that the response repeats it exactly.
pub enum Message {
    Request {
        id: Value,
        method: String,
        params: Value,
    },
    Notification {
        method: String,
        params: Value,
    },
    /// An error, and a response that cannot be read, have no result.
    Response {
        id: Value,
        result: Option<Value>,
    },
    Invalid {
        id: Value,
        error: Error,
    },
}

/// The way from the editor.
pub struct Reader<I>(BufReader<I>);

impl<I: AsyncRead + Unpin> Reader<I> {
    pub fn new(input: I) -> Self {
        Self(BufReader::new(input))
    }

    /// Nothing once the input has ended.
    pub async fn next(&mut self) -> Option<Message> {
        loop {
            let line = self.piece().await?;
            if is_cut(&line) {
                let message = unreadable(&line, ErrorCode::InvalidRequest, "it is too large: the limit is 64 MiB");
                // The rest of the line is skipped piece by piece, so that only one piece is in memory.
                drop(line);
                while self.piece().await.is_some_and(|rest| is_cut(&rest)) {}
                return Some(message);
            }
            if !line.trim_ascii().is_empty() {
                return Some(read(&line));
            }
        }
    }

    /// The next line, or as much of it as the limit allows.
    async fn piece(&mut self) -> Option<Vec<u8>> {
        let mut piece = Vec::new();
        match (&mut self.0).take(MAX_LINE as u64).read_until(b'\n', &mut piece).await {
            Ok(0) => None,
            Ok(_) => Some(piece),
            Err(error) => {
                tracing::debug!(%error, "the editor's input cannot be read, so it counts as closed");
                None
            }
        }
    }
}

fn is_cut(piece: &[u8]) -> bool {
    piece.len() == MAX_LINE && !piece.ends_with(b"\n")
}

fn is_id(id: &Value) -> bool {
    id.is_string() || id.is_i64() || id.is_u64() || id.is_null()
}

fn read(line: &[u8]) -> Message {
    let Ok(text) = str::from_utf8(line) else {
        return unreadable(line, ErrorCode::ParseError, "it is not UTF-8");
    };
    let mut fields = match crate::common::json::parse(text) {
        Ok(Value::Object(fields)) if fields.get("jsonrpc").is_some_and(|version| version == "2.0") => fields,
        Ok(_) => return unreadable(line, ErrorCode::InvalidRequest, "expected one JSON-RPC 2.0 object"),
        Err(fault) => return unreadable(line, ErrorCode::ParseError, &fault.to_string()),
    };
    let [id, method, params, result, error] =
        ["id", "method", "params", "result", "error"].map(|key| fields.remove(key));
    let params = params.filter(|params| !params.is_null()).unwrap_or_else(|| json!({}));
    match (id, method) {
        (Some(id), Some(Value::String(method))) if is_id(&id) => Message::Request { id, method, params },
        (None, Some(Value::String(method))) => Message::Notification { method, params },
        (Some(id), None) => Message::Response { id, result: result.filter(|_| error.is_none()) },
        _ => unreadable(line, ErrorCode::InvalidRequest, "it is not a request, a notification or a response"),
    }
}

/// Finds out who is waiting for a line that cannot be used, from as much of it as can be read.
fn unreadable(line: &[u8], code: ErrorCode, fault: &str) -> Message {
    let mut envelope = Envelope::default();
    // This may well fail too, and what was found before the fault still counts.
    drop(serde_json::Deserializer::from_slice(line).deserialize_map(&mut envelope));
    let id = Some(envelope.id).filter(is_id).unwrap_or_default();
    if envelope.is_response && !envelope.has_method {
        return Message::Response { id, result: None };
    }
    let id = if envelope.has_method { id } else { Value::Null };
    Message::Invalid { id, error: Error::new(code, format!("invalid message: {}", clip(fault, 300))) }
}

/// The outer fields of a message, as far as they were read.
#[derive(Default)]
struct Envelope {
    id: Value,
    has_method: bool,
    is_response: bool,
}

impl<'de> Visitor<'de> for &mut Envelope {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(key) = fields.next_key::<String>()? {
            self.has_method |= key == "method";
            self.is_response |= key == "result" || key == "error";
            if key == "id" {
                self.id = fields.next_value()?;
            } else {
                fields.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}

enum Outgoing {
    Message(Value),
    /// Is answered once all before it has been written.
    Flush(oneshot::Sender<()>),
}

/// Returns once the queue or the output is closed, or a flush has outlasted its wait.
fn write_out(queued: &mpsc::Receiver<Outgoing>) {
    for outgoing in queued {
        match outgoing {
            Outgoing::Message(message) => {
                if let Err(error) = print_json(&message) {
                    tracing::debug!(%error, "the editor cannot be written to, so Progent stops");
                    return;
                }
            }
            Outgoing::Flush(done) => {
                if done.send(()).is_err() {
                    return;
                }
            }
        }
    }
}

/// The way to the editor. Sending never waits, so a client that writes before it reads cannot jam the connection.
pub struct Client {
    queue: mpsc::Sender<Outgoing>,
    last_id: AtomicI64,
    /// Our requests that have no response yet.
    waiting: Mutex<HashMap<i64, oneshot::Sender<Option<Value>>>>,
}

impl Client {
    /// Cancels `gone` if the output is closed.
    pub fn on_stdout(gone: CancellationToken) -> io::Result<Arc<Self>> {
        let (queue, queued) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            let _gone = gone.drop_guard();
            write_out(&queued);
        })?;
        Ok(Arc::new(Self { queue, last_id: AtomicI64::new(0), waiting: Mutex::default() }))
    }

    fn send(&self, message: Value) {
        // This fails only once the output is closed, which has cancelled `gone`.
        drop(self.queue.send(Outgoing::Message(message)));
    }

    pub fn notify(&self, method: &str, params: Value) {
        self.send(json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    pub fn respond(&self, id: &Value, result: Result<Value, Error>) {
        self.send(match result {
            Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
            Err(error) => {
                let error = error.into_protocol();
                // The message is not logged, since it may quote a prompt or a header.
                tracing::debug!(?id, code = ?error.code, "answered the editor with an error");
                json!({"jsonrpc": "2.0", "id": id, "error": error})
            }
        });
    }

    /// The result, if there is one. Dropping the future withdraws the request.
    pub async fn request(&self, method: &str, params: Value) -> Option<Value> {
        let (sender, response) = oneshot::channel();
        let pending = Pending { client: self, id: self.last_id.fetch_add(1, Ordering::Relaxed) + 1 };
        lock(&self.waiting).insert(pending.id, sender);
        self.send(json!({"jsonrpc": "2.0", "id": pending.id, "method": method, "params": params}));
        response.await.ok()?
    }

    /// A response that nothing waits for, such as one to a withdrawn request, has no effect.
    pub fn deliver(&self, id: &Value, result: Option<Value>) {
        let Some(waiter) = id.as_i64().and_then(|id| lock(&self.waiting).remove(&id)) else {
            tracing::debug!("ignored a response of the editor's that nothing waits for");
            return;
        };
        // This fails only if the request is being withdrawn at this moment.
        drop(waiter.send(result));
    }

    /// Waits a short while for all that has been sent to be written.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        // If the output is closed, `done` is dropped here, which ends the wait.
        drop(self.queue.send(Outgoing::Flush(done)));
        if tokio::time::timeout(FLUSH_WAIT, flushed).await.is_err() {
            tracing::debug!("the editor has stopped reading, so the last messages are lost");
        }
    }
}

/// A request of ours, which is withdrawn if this is dropped before the response comes.
struct Pending<'a> {
    client: &'a Client,
    id: i64,
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        if lock(&self.client.waiting).remove(&self.id).is_some() {
            tracing::debug!(id = self.id, "withdrew a request to the editor");
            let withdrawal = CancelRequestNotification::new(self.id);
            self.client.notify(PROTOCOL_LEVEL_METHOD_NAMES.cancel_request, json!(withdrawal));
        }
    }
}
