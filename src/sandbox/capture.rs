//! Keeps a command's output in bounded memory.
//!
//! The first bytes are kept, the last ones slide through a window, and those between are only counted.
//!
//! Invariant: output is never dropped without a mark that says how much.

/// With the tail, this stays below the size of a file that the file tools can read.
const LONG_HEAD: usize = 15 << 20;
const SHORT_HEAD: usize = 8_000;
const TAIL: usize = 16_000;

#[derive(Debug)]
pub struct Capture {
    head: Vec<u8>,
    tail: Vec<u8>,
    total: u64,
    max_head: usize,
}

impl Default for Capture {
    fn default() -> Self {
        Self { max_head: LONG_HEAD, ..Self::short() }
    }
}

impl Capture {
    /// Keeps as much as a model or a screen is given at once.
    pub fn short() -> Self {
        Self { head: Vec::new(), tail: Vec::new(), total: 0, max_head: SHORT_HEAD }
    }

    /// Whether a short capture would keep all of `text`.
    pub fn is_short(text: &str) -> bool {
        text.len() <= SHORT_HEAD + TAIL
    }

    /// What a short capture keeps of `text`, from which `dropped` bytes are missing already.
    pub fn shorten(text: &str, dropped: u64) -> String {
        let mut capture = Self::short();
        capture.push(text.as_bytes());
        capture.total += dropped.saturating_sub(mark(dropped).len() as u64);
        capture.take()
    }

    pub fn dropped(&self) -> u64 {
        self.total - (self.head.len() + self.tail.len()) as u64
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        let (head, rest) = bytes.split_at(bytes.len().min(self.max_head - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend_from_slice(&rest[rest.len().saturating_sub(TAIL)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL));
    }

    pub fn is_empty(&self) -> bool {
        self.total == 0
    }

    /// What it holds, in one or two pieces.
    pub fn pieces(&self) -> [&[u8]; 2] {
        [&self.head, &self.tail]
    }

    /// Empties it, and gives what it held with a mark where bytes were dropped.
    pub fn take(&mut self) -> String {
        let dropped = self.dropped();
        let empty = Self { max_head: self.max_head, ..Self::short() };
        let Self { mut head, tail, .. } = std::mem::replace(self, empty);
        if dropped > 0 {
            head.extend(mark(dropped).bytes());
        }
        head.extend(tail);
        String::from_utf8_lossy(&head).into_owned()
    }
}

fn mark(dropped: u64) -> String {
    format!("\n[… {dropped} bytes dropped …]\n")
}
