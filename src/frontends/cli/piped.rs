//! Standard input for `progent run`. It is read only with `--stdin`, since scripts call `run` in loops that share it.

use std::io::{IsTerminal, Read};

use anyhow::{Context, Result, ensure};
use rustix::fs::FileType;

use crate::common::text::without_bom;
use crate::frontends::terminal::{Screen, Tone};

/// About 64,000 tokens, which leaves room to work in most models' contexts.
const MAX_BYTES: usize = 256 << 10;

/// The message that gives standard input to the model, unless there is none.
pub fn attachment(screen: &Screen) -> Result<Option<String>> {
    let input = std::io::stdin();
    let mut bytes = Vec::new();
    if input.is_terminal() {
        screen.say(Tone::Dim, "Reading standard input; Ctrl-D ends it.");
    }
    input.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).context("cannot read standard input")?;
    ensure!(
        bytes.len() <= MAX_BYTES,
        "standard input is too large: the limit is 256 KiB. Shorten it, as with `tail`, or save it in the workspace \
         and name the file"
    );
    ensure!(!bytes.contains(&0), "standard input holds a NUL byte, so it is not text in UTF-8");
    if str::from_utf8(&bytes).is_err() {
        screen.say(Tone::Warn, "Standard input has bytes that are not UTF-8; the model sees \u{fffd} for them.");
    }
    let text = without_bom(&String::from_utf8_lossy(&bytes)).replace("\r\n", "\n");
    if text.trim().is_empty() {
        screen.say(Tone::Warn, "Standard input is empty, so nothing is attached.");
        return Ok(None);
    }
    Ok(Some(format!("[Standard input, attached to the next message as data]\n{text}")))
}

/// Names the flag if something seems to have been given, without reading any of it.
pub fn mention_flag(screen: &Screen) {
    let is_given =
        rustix::fs::fstat(std::io::stdin()).is_ok_and(|input| match FileType::from_raw_mode(input.st_mode) {
            FileType::Fifo => true,
            FileType::RegularFile => input.st_size > 0,
            _ => false,
        });
    if is_given {
        screen.say(Tone::Dim, "Standard input is not read; pass --stdin to attach it.");
    }
}
