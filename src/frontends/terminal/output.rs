//! Remembers that output could not be written, so that the program does not end as if it had been.

use std::io::{self, ErrorKind, Write};
use std::sync::OnceLock;

static FAILURE: OnceLock<(ErrorKind, String)> = OnceLock::new();

/// Passes on the result of a write, and remembers the first failure.
pub fn noted(written: io::Result<()>) -> io::Result<()> {
    written.inspect_err(|error| {
        FAILURE.get_or_init(|| (error.kind(), error.to_string()));
    })
}

pub fn print(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    noted(stdout.write_all(bytes).and_then(|()| stdout.flush()))
}

/// Why output was lost. A reader that has gone away, as `head` does, has lost nothing.
pub fn lost() -> Option<&'static str> {
    FAILURE.get().filter(|(kind, _)| *kind != ErrorKind::BrokenPipe).map(|(_, cause)| cause.as_str())
}

/// Whether `error` is the failed write itself, and so needs no message of its own.
pub fn explains(error: &anyhow::Error) -> bool {
    FAILURE.get().is_some_and(|(kind, _)| error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == *kind))
}

/// Prints one line of JSON.
pub(crate) fn print_json(value: &impl serde::Serialize) -> std::io::Result<()> {
    print_escaped(&serde_json::to_string(value)?)
}

/// Prints JSON text, escaping also the control characters that JSON may leave raw.
pub(crate) fn print_escaped(json: &str) -> std::io::Result<()> {
    let mut line = String::new();
    for c in json.chars() {
        match c {
            '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' => line.push_str(&format!("\\u{:04x}", u32::from(c))),
            c => line.push(c),
        }
    }
    print((line + "\n").as_bytes())
}
