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
