//! JSON-RPC 2.0, one message a line. No input, however broken, ends the connection or passes for a result.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use serde::de::{DeserializeOwned, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::common::state::lock;
use crate::common::text::{clip, visible};
use crate::frontends::terminal::output::print_json;

const MAX_LINE: usize = 64 << 20;
/// How long leaving waits for a client that has stopped reading.
const FLUSH_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy)]
pub enum Code {
    Parse = -32700,
    InvalidRequest = -32600,
    MethodNotFound = -32601,
    InvalidParams = -32602,
    Internal = -32603,
    NotFound = -32002,
}

#[derive(Debug)]
pub struct Error(Code, String);

impl Code {
    pub fn because(self, cause: impl std::fmt::Display) -> Error {
        Error(self, format!("{cause:#}"))
    }
}

impl<E: Into<anyhow::Error>> From<E> for Error {
    fn from(error: E) -> Self {
        Code::Internal.because(error.into())
    }
}

pub fn parse<T: DeserializeOwned>(params: Value) -> Result<T, Error> {
    serde_json::from_value(params)
        .map_err(|error| Code::InvalidParams.because(format!("invalid params: {}", clip(&error.to_string(), 300))))
}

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
                let message = unreadable(&line, Code::InvalidRequest, "it is too large: the limit is 64 MiB");
                drop(line);
                while self.piece().await.is_some_and(|rest| is_cut(&rest)) {}
                return Some(message);
            }
            if !line.trim_ascii().is_empty() {
                return Some(read(&line));
            }
        }
    }

    async fn piece(&mut self) -> Option<Vec<u8>> {
        let mut piece = Vec::new();
        let length = (&mut self.0).take(MAX_LINE as u64).read_until(b'\n', &mut piece).await.ok()?;
        (length > 0).then_some(piece)
    }
}

fn is_cut(piece: &[u8]) -> bool {
    piece.len() == MAX_LINE && !piece.ends_with(b"\n")
}

fn is_id(id: &Value) -> bool {
    id.is_string() || id.is_i64() || id.is_u64() || id.is_null()
}

fn read(line: &[u8]) -> Message {
    let parsed = str::from_utf8(line).map_err(|_| "it is not UTF-8".to_owned());
    let mut fields = match parsed.and_then(|text| crate::common::json::parse(text).map_err(|error| error.to_string())) {
        Ok(Value::Object(fields)) if fields.get("jsonrpc").is_some_and(|version| version == "2.0") => fields,
        Ok(_) => return unreadable(line, Code::InvalidRequest, "expected one JSON-RPC 2.0 object"),
        Err(fault) => return unreadable(line, Code::Parse, &fault),
    };
    let [id, method, params, result, error] =
        ["id", "method", "params", "result", "error"].map(|key| fields.remove(key));
    let params = params.filter(|params| !params.is_null()).unwrap_or_else(|| json!({}));
    match (id, method) {
        (Some(id), Some(Value::String(method))) if is_id(&id) => Message::Request { id, method, params },
        (None, Some(Value::String(method))) => Message::Notification { method, params },
        (Some(id), None) => Message::Response { id, result: result.filter(|_| error.is_none()) },
        _ => unreadable(line, Code::InvalidRequest, "it is not a request, a notification or a response"),
    }
}

/// Finds out who is waiting for a line that cannot be used, from as much of it as can be read.
fn unreadable(line: &[u8], code: Code, fault: &str) -> Message {
    let mut envelope = Envelope::default();
    // What was found before the fault still counts.
    drop(serde_json::Deserializer::from_slice(line).deserialize_map(&mut envelope));
    let id = Some(envelope.id).filter(is_id).unwrap_or_default();
    if envelope.is_response && !envelope.has_method {
        return Message::Response { id, result: None };
    }
    let id = if envelope.has_method { id } else { Value::Null };
    Message::Invalid { id, error: code.because(format!("invalid message: {}", clip(fault, 300))) }
}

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

/// The way to the editor. Sending never waits, so a client that writes before it reads cannot jam the connection.
pub struct Client {
    queue: mpsc::Sender<Outgoing>,
    last_id: AtomicU64,
    /// Our requests that have no response yet.
    waiting: Mutex<HashMap<u64, oneshot::Sender<Option<Value>>>>,
}

impl Client {
    /// Cancels `gone` if the output is closed.
    pub fn on_stdout(gone: CancellationToken) -> io::Result<Arc<Self>> {
        let (queue, queued) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            let _gone = gone.drop_guard();
            queued.iter().try_for_each(|outgoing| match outgoing {
                Outgoing::Message(message) => print_json(&message).ok(),
                Outgoing::Flush(done) => done.send(()).ok(),
            })
        })?;
        Ok(Arc::new(Self { queue, last_id: AtomicU64::new(0), waiting: Mutex::default() }))
    }

    fn send(&self, message: Value) {
        drop(self.queue.send(Outgoing::Message(message)));
    }

    pub fn notify(&self, method: &str, params: Value) {
        self.send(json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    pub fn respond(&self, id: &Value, result: Result<Value, Error>) {
        self.send(match result {
            Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
            Err(Error(code, cause)) => {
                // Some clients show only `data.details`, where the protocol's own libraries put the cause.
                let cause = visible(&cause);
                let error = json!({"code": code as i32, "message": cause, "data": {"details": cause}});
                json!({"jsonrpc": "2.0", "id": id, "error": error})
            }
        });
    }

    /// The result, if there is one. Dropping the future withdraws the request.
    pub async fn request(&self, method: &str, params: Value) -> Option<Value> {
        let (sender, response) = oneshot::channel();
        let pending = Pending(self, self.last_id.fetch_add(1, Ordering::Relaxed) + 1);
        lock(&self.waiting).insert(pending.1, sender);
        self.send(json!({"jsonrpc": "2.0", "id": pending.1, "method": method, "params": params}));
        response.await.ok()?
    }

    /// A response that nothing waits for, such as one to a withdrawn request, has no effect.
    pub fn deliver(&self, id: &Value, result: Option<Value>) {
        if let Some(waiter) = id.as_u64().and_then(|id| lock(&self.waiting).remove(&id)) {
            drop(waiter.send(result));
        }
    }

    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        drop(self.queue.send(Outgoing::Flush(done)));
        drop(tokio::time::timeout(FLUSH_WAIT, flushed).await);
    }
}

struct Pending<'a>(&'a Client, u64);

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        if lock(&self.0.waiting).remove(&self.1).is_some() {
            self.0.notify("$/cancel_request", json!({"requestId": self.1}));
        }
    }
}
