//! Keeps the head and the tail of a command's output in bounded memory.
//!
//! The first bytes are kept, the last ones slide through a window, and those between are only counted.
//!
//! Invariant: output is never dropped without a mark that says how much.

const HEAD: usize = 8_000;
const TAIL: usize = 16_000;

#[derive(Debug, Default)]
pub struct Capture {
    head: Vec<u8>,
    tail: Vec<u8>,
    total: u64,
}

impl Capture {
    pub fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        let (head, rest) = bytes.split_at(bytes.len().min(HEAD - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend_from_slice(&rest[rest.len().saturating_sub(TAIL)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL));
    }

    pub fn is_empty(&self) -> bool {
        self.total == 0
    }

    /// Empties it, and gives what it held with a mark where bytes were dropped.
    pub fn take(&mut self) -> String {
        let Self { mut head, tail, total } = std::mem::take(self);
        let dropped = total - (head.len() + tail.len()) as u64;
        if dropped > 0 {
            head.extend_from_slice(format!("\n[… {dropped} bytes dropped …]\n").as_bytes());
        }
        String::from_utf8_lossy(&[head, tail].concat()).into_owned()
    }
}
