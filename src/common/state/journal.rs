//! A file of JSON lines that only grows.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use serde::Serialize;

use super::files::{about, open_private};
use crate::common::secret_values::SecretValues;

pub struct Journal {
    path: PathBuf,
    /// Its keys are struck from every record.
    secrets: SecretValues,
    /// Open and locked while this program is the only writer. Otherwise programs take turns, write by write.
    owned: Option<File>,
    /// Records that are not on the disk yet.
    backlog: String,
}

impl Journal {
    pub fn at(path: PathBuf, secrets: SecretValues) -> Self {
        Self { path, secrets, owned: None, backlog: String::new() }
    }

    /// Becomes the only writer. Gives nothing if another program is that.
    pub fn own(&mut self) -> io::Result<Option<&File>> {
        if self.owned.is_none() {
            let file = open_private(&self.path)?;
            match file.try_lock() {
                Err(std::fs::TryLockError::WouldBlock) => {}
                locked => self.owned = Some(locked.map(|()| file)?),
            }
        }
        Ok(self.owned.as_ref())
    }

    /// Keeps a record until a flush succeeds.
    pub fn queue(&mut self, record: &impl Serialize) -> io::Result<()> {
        self.backlog += &self.secrets.without_keys(serde_json::to_string(record)? + "\n");
        Ok(())
    }

    /// Writes a record after those that wait, or else forgets it.
    pub fn write(&mut self, record: &impl Serialize) -> io::Result<()> {
        let waiting = self.backlog.len();
        self.queue(record)?;
        self.flush().inspect_err(|_| self.backlog.truncate(waiting))
    }

    pub fn is_flushed(&self) -> bool {
        self.backlog.is_empty()
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let written = match &self.owned {
            Some(file) => append(file, &self.backlog),
            None => {
                let file = open_private(&self.path)?;
                file.lock().and_then(|()| append(&file, &self.backlog))
            }
        };
        written.map(|()| self.backlog.clear()).map_err(about(&self.path))
    }
}

/// All of `lines` or none, on a line of their own even if a kill tore the last one.
fn append(mut file: &File, lines: &str) -> io::Result<()> {
    let length = file.metadata()?.len();
    let mut last = [b'\n'];
    if length > 0 {
        file.read_exact_at(&mut last, length - 1)?;
    }
    let start = if last == [b'\n'] { Ok(()) } else { file.write_all(b"\n") };
    let written = start.and_then(|()| file.write_all(lines.as_bytes()));
    if written.is_err()
        && let Err(error) = file.set_len(length)
    {
        tracing::debug!(%error, "a failed write cannot be taken back, so the journal may keep a torn line");
    }
    written
}
