//! Cuts a response into the whole, bounded lines that async-openai's event parser can safely be given.
//!
//! Left to itself that parser buffers without limit, takes quadratic time over a line that comes in pieces, panics
//! on a byte-order mark, and makes a finished stream look the same as one that was cut.

use serde_json::json;

use super::assembly::{DONE, MAX_REPLY_BYTES};

/// Every token comes wrapped in a few hundred bytes, so a stream is far larger than its reply.
const MAX_STREAM_BYTES: usize = 128 << 20;

/// The line splitter of one response.
#[derive(Debug, Default)]
pub struct Lines {
    partial: Vec<u8>,
    total: usize,
    full: bool,
}

impl Lines {
    /// The lines that `bytes` completes. Past a limit, they end in an error event and [`Lines::is_full`] holds.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<String> {
        self.total = self.total.saturating_add(bytes.len());
        let mut lines = Vec::new();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            if self.total > MAX_STREAM_BYTES || self.partial.len() + piece.len() > MAX_REPLY_BYTES {
                self.full = true;
                let error = json!({"message": "the reply is too large", "availability": {"retryable": false}});
                lines.push(format!("\ndata: {}\n\n", json!({"error": error})));
                break;
            }
            self.partial.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                lines.push(self.take());
            }
        }
        lines
    }

    /// Closes the last event, which some servers leave open.
    pub fn finish(mut self) -> Vec<String> {
        vec![self.take() + "\n\n"]
    }

    pub fn is_full(&self) -> bool {
        self.full
    }

    fn take(&mut self) -> String {
        let text = String::from_utf8_lossy(&self.partial);
        let line = match text.trim_start_matches('\u{feff}') {
            // In quotes it is JSON, and gets through as a chunk like any other.
            line if line.strip_prefix("data:").is_some_and(|data| data.trim() == DONE) => {
                format!("\ndata: \"{DONE}\"\n\n")
            }
            line => line.to_owned(),
        };
        self.partial.clear();
        line
    }
}
