//! The stdio transport. Unlike rmcp's own it refuses a repeated key, and keeps each result exactly as it was sent.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rmcp::model::{CustomResult, JsonRpcMessage, RequestId};
use rmcp::service::{RxJsonRpcMessage, ServiceRole, TxJsonRpcMessage};
use rmcp::transport::Transport;
use serde::Deserialize;
use serde::de::Error;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::common::text::clip;

/// A longer message ends the connection.
const MAX_LINE: usize = 64 << 20;
const FLUSH_WAIT: Duration = Duration::from_millis(500);

pub struct Lines<I> {
    input: BufReader<I>,
    /// Kept here because reading may be cancelled halfway.
    line: Vec<u8>,
    queue: mpsc::UnboundedSender<(String, oneshot::Sender<io::Result<()>>)>,
    _writer: AbortOnDropHandle<()>,
    /// Set when a message that is too long has ended the connection.
    pub has_overflowed: Arc<AtomicBool>,
}

impl<I: AsyncRead + Unpin> Lines<I> {
    pub fn new(input: I, mut output: impl AsyncWrite + Send + Unpin + 'static) -> Self {
        let (queue, mut queued) = mpsc::unbounded_channel::<(String, oneshot::Sender<_>)>();
        // One writer keeps messages whole and in order, whatever becomes of their senders.
        let writer = tokio::spawn(async move {
            while let Some((line, written)) = queued.recv().await {
                let outcome = output.write_all(line.as_bytes()).await.and(output.flush().await);
                // The sender need not wait to hear how it went.
                drop(written.send(outcome));
            }
        });
        Self {
            input: BufReader::new(input),
            line: Vec::new(),
            queue,
            _writer: AbortOnDropHandle::new(writer),
            has_overflowed: Arc::default(),
        }
    }

    /// Queues the line at once. The future only tells how writing it went, and may be dropped.
    fn write(&self, line: String) -> impl Future<Output = io::Result<()>> + use<I> {
        let (written, outcome) = oneshot::channel();
        // If the writer has gone, `written` is dropped with the line, and `outcome` reports that.
        drop(self.queue.send((line, written)));
        async { outcome.await.map_err(io::Error::other)? }
    }

    /// Waits a little for what is queued to be written.
    fn flush(&self) -> impl Future<Output = io::Result<()>> + use<I> {
        let flushed = tokio::time::timeout(FLUSH_WAIT, self.write(String::new()));
        async { flushed.await.unwrap_or(Ok(())) }
    }

    async fn next_line(&mut self) -> Option<Vec<u8>> {
        let room = MAX_LINE - self.line.len();
        (&mut self.input).take(room as u64).read_until(b'\n', &mut self.line).await.ok()?;
        self.has_overflowed.store(self.line.len() == MAX_LINE, Ordering::Relaxed);
        (1..MAX_LINE).contains(&self.line.len()).then(|| std::mem::take(&mut self.line))
    }
}

impl<R: ServiceRole<PeerResp: From<CustomResult>>, I: AsyncRead + Send + Unpin + 'static> Transport<R> for Lines<I> {
    type Error = io::Error;

    fn send(&mut self, message: TxJsonRpcMessage<R>) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let written = serde_json::to_string(&message).map(|line| self.write(line + "\n"));
        async { written?.await }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<R>> {
        loop {
            let Some(line) = self.next_line().await else {
                // rmcp does not close a connection that ends during the handshake, and our last error would be lost.
                if let Err(error) = self.flush().await {
                    tracing::debug!(%error, "the other side has left before our last message");
                }
                return None;
            };
            let fault = match read::<R>(&line) {
                Ok(message) => return Some(message),
                Err(_) if line.trim_ascii().is_empty() => continue,
                Err(fault) => clip(&fault.to_string(), 300),
            };
            // Read leniently, and only one level deep, to learn who is waiting for it.
            let text = String::from_utf8_lossy(&line);
            let code = if serde_json::from_str::<&RawValue>(&text).is_ok() { -32600 } else { -32700 };
            let loose: HashMap<String, &RawValue> = serde_json::from_str(&text).unwrap_or_default();
            let id = loose.get("id").and_then(|id| serde_json::from_str::<RequestId>(id.get()).ok());
            let error = json!({"code": code, "message": format!("invalid message: {fault}")});
            let error = json!({"jsonrpc": "2.0", "id": id, "error": error});
            let has = |key| loose.contains_key(key);
            if has("id") && !has("method") && (has("result") || has("error")) {
                if let Ok(failure) = serde_json::from_value(error) {
                    return Some(failure);
                }
            } else if !R::IS_CLIENT || has("id") && has("method") {
                // Many a server prints its log to stdout, and expects no answer to that.
                // The answer is queued, and reading goes on without waiting for it to be written.
                drop(self.write(format!("{error}\n")));
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.flush().await
    }
}

fn read<R: ServiceRole<PeerResp: From<CustomResult>>>(line: &[u8]) -> serde_json::Result<RxJsonRpcMessage<R>> {
    let mut value = crate::common::json::parse(str::from_utf8(line).map_err(Error::custom)?)?;
    if !value.is_object() {
        return Err(Error::custom("expected one JSON object"));
    }
    let is_plain_result = value.get("result").is_some_and(|result| result.get("protocolVersion").is_none());
    if is_plain_result && value.get("method").is_none() && value.get("error").is_none() {
        let id = Deserialize::deserialize(&value["id"])?;
        return Ok(JsonRpcMessage::response(CustomResult(value["result"].take()).into(), id));
    }
    // Some clients write `null` for no arguments.
    if let Some(Value::Object(params)) = value.get_mut("params") {
        params.retain(|name, value| name != "arguments" || !value.is_null());
    }
    serde_json::from_value(value).map_err(|_| Error::custom("it is not a JSON-RPC 2.0 request, result or notification"))
}
