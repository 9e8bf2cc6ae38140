//! What must be remembered between runs: which credentials an agent wrote, and which files have held a secret.
//!
//! Invariant: nothing is kept of a secret but its file's name.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use serde::{Deserialize, Serialize};

use super::kinds::{Credential, Digest};
use crate::common::state::{List, lock};
use crate::workspace::stamp::Stamp;

/// Paths are absolute.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Note {
    Written { file: String, credentials: Vec<Digest> },
    Secret { file: String },
}

pub struct Notes {
    file: PathBuf,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    is_loaded: bool,
    /// Of the file, when it was last read.
    stamp: Option<Stamp>,
    /// It could not be read, so any file may have held a secret.
    is_damaged: bool,
    /// With the files that each was written to.
    written: HashMap<Digest, HashSet<String>>,
    secret_files: HashSet<String>,
}

impl Known {
    fn add(&mut self, note: &Note) {
        match note {
            Note::Secret { file } => {
                self.secret_files.insert(file.clone());
            }
            Note::Written { file, credentials } => {
                for digest in credentials {
                    self.written.entry(digest.clone()).or_default().insert(file.clone());
                }
            }
        }
    }

    fn has_written(&self, file: Option<&Path>, digest: &Digest) -> bool {
        self.written.get(digest).is_some_and(|files| file.is_none_or(|file| files.contains(&*file.to_string_lossy())))
    }
}

impl Notes {
    pub fn at(file: PathBuf) -> Self {
        Self { file, known: Mutex::default() }
    }

    /// What is known. If it is to be `fresh`, the file is read again when another program has added to it.
    fn known(&self, fresh: bool) -> MutexGuard<'_, Known> {
        let mut known = lock(&self.known);
        if !known.is_loaded || fresh && Stamp::at(&self.file) != known.stamp {
            known.is_loaded = true;
            known.stamp = Stamp::at(&self.file);
            let notes = List::at(self.file.clone()).read();
            known.is_damaged = notes.is_err();
            if known.is_damaged {
                tracing::debug!(file = ?self.file, "the notes cannot be read, so any file may have held a secret");
            }
            for note in notes.iter().flatten() {
                known.add(note);
            }
        }
        known
    }

    /// Whether an agent wrote the credential to this file, or without one to any.
    pub fn is_written(&self, file: Option<&Path>, digest: &Digest) -> bool {
        self.known(true).has_written(file, digest)
    }

    pub fn was_secret(&self, file: &Path) -> bool {
        let known = self.known(false);
        known.is_damaged || known.secret_files.contains(&*file.to_string_lossy())
    }

    pub fn add_written(&self, file: &Path, credentials: &[Credential]) -> io::Result<()> {
        let digests = credentials.iter().map(|credential| credential.digest.clone());
        let credentials = Vec::from_iter(digests.filter(|digest| !self.known(false).has_written(Some(file), digest)));
        if credentials.is_empty() {
            return Ok(());
        }
        self.add(Note::Written { file: file.to_string_lossy().into_owned(), credentials })
    }

    pub fn add_secret(&self, file: &Path) -> io::Result<()> {
        if self.was_secret(file) {
            return Ok(());
        }
        tracing::debug!(?file, "a file is hidden for its content");
        self.add(Note::Secret { file: file.to_string_lossy().into_owned() })
    }

    fn add(&self, note: Note) -> io::Result<()> {
        self.known(false).add(&note);
        List::at(self.file.clone()).update(|notes| notes.push(note))
    }
}
