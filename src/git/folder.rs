//! Reads and writes the files of a git folder that somebody else may be changing.
//!
//! Invariant: no link leads out of the folder, and nothing waits at a pipe.

use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cap_std::fs::{Dir, MetadataExt, OpenOptions, OpenOptionsExt};
use serde::{Deserialize, Serialize};

use super::inventory::is_gone;
use crate::common::state::about;

/// The largest file that is read whole. An index of ten million files fits.
const MAX_BYTES: u64 = 1 << 30;

/// Bytes that JSON holds in Base64.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Bytes(pub Vec<u8>);

impl From<Bytes> for String {
    fn from(bytes: Bytes) -> Self {
        STANDARD.encode(bytes.0)
    }
}

impl TryFrom<String> for Bytes {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        STANDARD.decode(text).map(Self)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    File(Bytes),
    Executable(Bytes),
    /// With its target.
    Link(Bytes),
}

impl Content {
    pub fn file(bytes: impl Into<Vec<u8>>) -> Self {
        Self::File(Bytes(bytes.into()))
    }

    pub fn bytes(&self) -> &[u8] {
        let (Self::File(bytes) | Self::Executable(bytes) | Self::Link(bytes)) = self;
        &bytes.0
    }

    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(self.bytes())
    }

    pub fn is_link(&self) -> bool {
        matches!(self, Self::Link(_))
    }

    /// What is at an absolute path, unless that is a folder or a special file.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        match Folder::open(path.parent().unwrap_or(path)) {
            Err(error) if is_gone(&error) => Ok(None),
            folder => folder?.read(path.file_name().unwrap_or_default()),
        }
    }
}

pub struct Folder {
    pub path: PathBuf,
    pub dir: Dir,
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        let dir = Dir::open_ambient_dir(path, cap_std::ambient_authority()).map_err(about(path))?;
        Ok(Self { path: path.to_owned(), dir })
    }

    /// Nothing for what is missing, a folder or a special file.
    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<Option<Content>> {
        let path = path.as_ref();
        self.read_existing(path).or_else(|error| if is_gone(&error) { Ok(None) } else { Err(about(path)(error)) })
    }

    fn read_existing(&self, path: &Path) -> io::Result<Option<Content>> {
        let found = self.dir.symlink_metadata(path)?;
        if found.is_symlink() {
            let target = self.dir.read_link_contents(path)?;
            return Ok(Some(Content::Link(Bytes(target.into_os_string().into_vec()))));
        }
        if !found.is_file() {
            return Ok(None);
        }
        if found.len() > MAX_BYTES {
            return Err(io::Error::other("it is larger than 1 GiB"));
        }
        let mut bytes = Vec::with_capacity(found.len() as usize + 1);
        self.open_file(path)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
        let is_executable = found.mode() & 0o111 != 0;
        Ok(Some(if is_executable { Content::Executable(Bytes(bytes)) } else { Content::file(bytes) }))
    }

    /// The same, and nothing for a link either.
    pub fn bytes(&self, path: impl AsRef<Path>) -> io::Result<Option<Vec<u8>>> {
        Ok(match self.read(path)? {
            Some(Content::File(bytes) | Content::Executable(bytes)) => Some(bytes.0),
            _ => None,
        })
    }

    /// Opens a regular file. A pipe that has taken its place does not hold the call up.
    pub fn open_file(&self, path: impl AsRef<Path>) -> io::Result<std::fs::File> {
        let file = self.dir.open_with(path, OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK))?;
        if file.metadata()?.is_file() { Ok(file.into_std()) } else { Err(io::Error::other("it is no regular file")) }
    }

    /// The names in a folder, or none if it is missing.
    pub fn names(&self, path: impl AsRef<Path>) -> io::Result<Vec<String>> {
        let entries = match self.dir.read_dir(Path::new(".").join(path)) {
            Err(error) if is_gone(&error) => return Ok(Vec::new()),
            entries => entries?,
        };
        let names = entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        Ok(names.into_iter().filter_map(|name| name.into_string().ok()).collect())
    }

    pub fn is_folder(&self, path: impl AsRef<Path>) -> bool {
        self.dir.symlink_metadata(path).is_ok_and(|found| found.is_dir())
    }

    /// Makes the file, with the folders above it. It fails if the name is taken.
    pub fn create(&self, path: &Path, content: &Content) -> io::Result<()> {
        match (self.create_in_existing(path, content), path.parent()) {
            (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
                self.dir.create_dir_all(folder).and_then(|()| self.create_in_existing(path, content))
            }
            (created, _) => created,
        }
    }

    fn create_in_existing(&self, path: &Path, content: &Content) -> io::Result<()> {
        let (bytes, mode) = match content {
            Content::Link(target) => return self.dir.symlink_contents(std::ffi::OsStr::from_bytes(&target.0), path),
            Content::File(bytes) => (bytes, 0o666),
            Content::Executable(bytes) => (bytes, 0o777),
        };
        let mut file = self.dir.open_with(path, OpenOptions::new().write(true).create_new(true).mode(mode))?;
        file.write_all(&bytes.0)
    }

    /// Puts `content` in the place of whatever has the name.
    pub fn replace(&self, path: &Path, content: &Content) -> io::Result<()> {
        match self.create(path, content) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                self.remove(path).and_then(|()| self.create(path, content))
            }
            created => created,
        }
    }

    /// Removes whatever has the name, if anything does.
    pub fn remove(&self, path: &Path) -> io::Result<()> {
        let removed = if self.is_folder(path) { self.dir.remove_dir_all(path) } else { self.dir.remove_file(path) };
        removed.or_else(|error| if is_gone(&error) { Ok(()) } else { Err(error) })
    }
}
