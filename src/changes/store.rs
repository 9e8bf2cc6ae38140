//! Saved contents, each under its SHA-256 digest.
//!
//! A large content is cut where its own bytes say, and stored as a list of such chunks. So two versions of a database
//! share all the chunks that did not change.
//!
//! Invariant: a content is checked against its digest as it is read, and no content that holds a key is stored.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use fastcdc::v2020::StreamCDC;
use sha2::{Digest, Sha256};

use super::log::VERSION;
use crate::common::secret_values::SecretValues;
use crate::common::state::{about, check_version, hex, hex_digest, make_private_dir, open_private, write_private};

/// A larger content is stored in chunks, of which none is larger than this.
pub const CHUNK_BYTES: usize = 1 << 20;
/// The end of the name of a list of chunks.
pub const CHUNKS: &str = ".chunks";

pub struct Store {
    pub folder: PathBuf,
    /// A file that holds one of its keys is not saved.
    secrets: SecretValues,
}

/// While one lives, no program clears away a content that has been stored and not yet named in a log.
pub struct InUse(#[expect(dead_code, reason = "only its lock matters")] File);

impl Store {
    pub fn new(folder: PathBuf, secrets: SecretValues) -> Self {
        Self { folder, secrets }
    }

    pub fn enter(&self) -> io::Result<InUse> {
        let lock = open_private(&self.folder.join("lock"))?;
        lock.lock_shared()?;
        // An earlier release would take every content for garbage, since it cannot read the logs that name them.
        if self.version()? < VERSION {
            self.write_version()?;
        }
        Ok(InUse(lock))
    }

    /// Nothing while anybody else uses the store.
    pub fn enter_alone(&self) -> io::Result<Option<InUse>> {
        let lock = open_private(&self.folder.join("lock"))?;
        self.version()?;
        Ok(lock.try_lock().is_ok().then_some(InUse(lock)))
    }

    /// Refuses a store of a later release.
    pub fn version(&self) -> io::Result<u64> {
        let text = fs::read_to_string(self.version_file()).unwrap_or_default();
        let found = text.trim().parse().unwrap_or(0);
        check_version(found, VERSION).map_err(about(&self.folder))?;
        Ok(found)
    }

    pub fn version_file(&self) -> PathBuf {
        self.folder.join("version")
    }

    pub fn write_version(&self) -> io::Result<()> {
        write_private(&self.version_file(), format!("{VERSION}\n").as_bytes())
    }

    /// The folder of the log of the conversation with this id.
    pub fn conversation(&self, id: &str) -> PathBuf {
        self.folder.join("conversations").join(&hex_digest(id.as_bytes())[..16])
    }

    pub fn conversations(&self) -> io::Result<Vec<PathBuf>> {
        children(&self.folder.join("conversations"))
    }

    pub fn objects(&self) -> io::Result<Vec<PathBuf>> {
        children(&self.folder.join("objects"))
    }

    fn object(&self, name: &str) -> PathBuf {
        self.folder.join("objects").join(name)
    }

    /// The size of an object that is as it was written. Its time is set to zero last, so a torn or altered one shows.
    fn size_if_whole(&self, name: &str) -> Option<u64> {
        let found = self.object(name).metadata().ok()?;
        (found.modified().ok()? == UNIX_EPOCH).then_some(found.len())
    }

    pub fn has(&self, digest: &str, size: u64) -> bool {
        self.size_if_whole(digest) == Some(size)
            || self.chunks(digest).is_some_and(|chunks| chunks.iter().all(|chunk| self.size_if_whole(chunk).is_some()))
    }

    /// The digests of the chunks of a content, if it is stored so.
    pub fn chunks(&self, digest: &str) -> Option<Vec<String>> {
        let name = format!("{digest}{CHUNKS}");
        self.size_if_whole(&name)?;
        Some(fs::read_to_string(self.object(&name)).ok()?.lines().map(str::to_owned).collect())
    }

    /// Saves a content of at most `size` bytes and gives its digest, or nothing if it holds a key.
    pub fn put(&self, source: impl Read, size: u64) -> io::Result<Option<String>> {
        // Bounded, since a file that is still being written may have no end.
        let mut source = source.take(size);
        if size > CHUNK_BYTES as u64 {
            return self.put_in_chunks(source);
        }
        let mut content = Vec::with_capacity(size as usize);
        source.read_to_end(&mut content)?;
        if self.secrets.is_key_in(&content) {
            return Ok(None);
        }
        let digest = hex_digest(&content);
        self.write_object(&digest, &content)?;
        Ok(Some(digest))
    }

    fn put_in_chunks(&self, source: impl Read) -> io::Result<Option<String>> {
        let longest_key = self.secrets.keys().iter().map(String::len).max().unwrap_or(0);
        let mut whole = Sha256::new();
        let mut list = String::new();
        let mut window = Vec::new();
        for chunk in StreamCDC::new(source, CHUNK_BYTES / 16, CHUNK_BYTES / 4, CHUNK_BYTES) {
            let chunk = chunk?.data;
            // The end of the last chunk stays, since a key may lie across two.
            window.drain(..window.len().saturating_sub(longest_key));
            window.extend_from_slice(&chunk);
            if self.secrets.is_key_in(&window) {
                return Ok(None);
            }
            whole.update(&chunk);
            let digest = hex_digest(&chunk);
            self.write_object(&digest, &chunk)?;
            list.extend([&digest, "\n"]);
        }
        let digest = hex(&whole.finalize());
        self.write_object(&format!("{digest}{CHUNKS}"), list.as_bytes())?;
        Ok(Some(digest))
    }

    /// Two programs that write one object at once write the same bytes, so neither needs a temporary name.
    fn write_object(&self, name: &str, content: &[u8]) -> io::Result<()> {
        if self.size_if_whole(name) == Some(content.len() as u64) {
            return Ok(());
        }
        let path = self.object(name);
        let mut options = File::options();
        options.write(true).create(true).mode(0o600);
        let mut file = options.open(&path).or_else(|_| {
            make_private_dir(&self.folder.join("objects"))?;
            options.open(&path).map_err(about(&path))
        })?;
        file.write_all(content)?;
        file.set_len(content.len() as u64)?;
        file.set_modified(UNIX_EPOCH)
    }

    /// Writes a content to `output`. If its copy is missing or damaged, a part may have been written.
    pub fn copy_to(&self, digest: &str, output: &mut impl Write) -> io::Result<()> {
        let mut hashing = Hashing { hasher: Sha256::new(), output };
        let parts = self.chunks(digest).unwrap_or_else(|| vec![digest.to_owned()]);
        for mut part in parts.iter().map_while(|part| File::open(self.object(part)).ok()) {
            io::copy(&mut part, &mut hashing)?;
        }
        if hex(&hashing.hasher.finalize()) != digest {
            // The next time that this content is saved, it must be written anew.
            for part in &parts {
                self.remove_if_damaged(part);
            }
            return Err(io::Error::other("its stored copy is missing or damaged"));
        }
        Ok(())
    }

    fn remove_if_damaged(&self, name: &str) {
        if File::open(self.object(name)).and_then(digest_of).is_ok_and(|digest| digest != name) {
            match fs::remove_file(self.object(name)) {
                Ok(()) => tracing::debug!(name, "a damaged copy was removed from the store"),
                Err(error) => tracing::debug!(name, %error, "a damaged copy stays in the store"),
            }
        }
    }

    pub fn read(&self, digest: &str) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        self.copy_to(digest, &mut content)?;
        Ok(content)
    }

    /// How many more bytes may be saved: half of the free space, so that copies never fill the disk.
    pub fn room(&self) -> u64 {
        rustix::fs::statvfs(&self.folder).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize) / 2)
    }
}

pub fn digest_of(mut source: impl Read) -> io::Result<String> {
    let mut hashing = Hashing { hasher: Sha256::new(), output: io::sink() };
    io::copy(&mut source, &mut hashing)?;
    Ok(hex(&hashing.hasher.finalize()))
}

struct Hashing<W> {
    hasher: Sha256,
    output: W,
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.hasher.update(bytes);
        self.output.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    match folder.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries.map_err(about(folder))?.map(|entry| Ok(entry?.path())).collect(),
    }
}
