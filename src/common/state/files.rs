//! Reading and writing stored files, which only their owner may read.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::fs::{Mode, OFlags};
use sha2::{Digest, Sha256};

use crate::common::text::without_bom;

/// Locks a mutex whose value stays whole even if a holder panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Names the file in an error about it.
pub fn about(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// The text of a file that a person wrote.
pub fn read_text(path: &Path, limit: usize) -> io::Result<String> {
    let name = path.display();
    let bytes = read_start(path, limit as u64 + 1);
    let bytes = bytes.map_err(|error| io::Error::new(error.kind(), format!("cannot read {name}: {error}")))?;
    if bytes.len() > limit {
        return Err(io::Error::other(format!("{name} is too large: the limit is {} MiB", limit >> 20)));
    }
    let text =
        str::from_utf8(&bytes).map_err(|_| io::Error::other(format!("{name} is not UTF-8 text; save it as UTF-8")))?;
    Ok(without_bom(text).to_owned())
}

/// A pipe may be read, as for `<(…)`, but opening one must not wait for a writer that never comes.
pub(super) fn read_start(path: &Path, length: u64) -> io::Result<Vec<u8>> {
    let file = File::from(rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?);
    rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
    let mut bytes = Vec::new();
    (&file).take(length).read_to_end(&mut bytes)?;
    if bytes.is_empty() && file.metadata()?.file_type().is_fifo() {
        return Err(io::Error::other("it is a pipe that nothing writes to"));
    }
    Ok(bytes)
}

pub fn make_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(about(path))
}

/// Opens a private file for appending, making it and its folder as needed.
pub fn open_private(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), make_private_dir)?;
    OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path).map_err(about(path))
}

/// Writes a private file all at once or not at all.
pub fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    make_private_dir(folder)?;
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(about(path))
}

pub fn hex_digest(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The folder under `state` for what belongs to one workspace.
pub fn workspace_dir(state: &Path, workspace: &Path) -> PathBuf {
    state.join("workspaces").join(&hex_digest(workspace.as_os_str().as_encoded_bytes())[..16])
}

/// Refuses a stored format from a later release.
pub fn check_version(found: u64, known: u64) -> io::Result<()> {
    if found > known {
        return Err(io::Error::other(format!("its format version is {found}; a newer Progent is needed to read it")));
    }
    Ok(())
}
