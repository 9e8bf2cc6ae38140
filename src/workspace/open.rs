//! Opens what was judged and nothing else. A resolved path holds no symlink, so any that turns up is refused.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::path::Path;

use cap_std::fs::{Dir, DirEntry, FileType};
use rustix::fs::{Mode, OFlags};

use super::credentials;
use super::known::Loss;
use super::lease::open_when_free;
use super::links::{Target, linked_id};
use super::path::WorkspacePath;
use super::root::Workspace;

/// The largest file that tools read, search or write.
pub const MAX_FILE_BYTES: usize = 16 << 20;

/// Why a file or folder cannot be used. Each reads on from its path.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("does not exist")]
    Missing,
    #[error("is a folder; use list_directory to see what it holds")]
    Folder,
    #[error("needs a folder where there is a file")]
    NotFolder,
    #[error("is not a regular file (a pipe, socket or device)")]
    Special,
    #[error("is too large: {0} bytes, and the limit is {MAX_FILE_BYTES}; use a command to work on a part of it")]
    Huge(u64),
    #[error("was replaced by a link after the call was checked")]
    Swapped,
    #[error("exists and has not been read; read it with read_file first")]
    Unread,
    #[error("has changed since it was read; read it again first")]
    Stale,
    #[error("is not replaced, because {0}")]
    Unseen(Loss),
    #[error("cannot be used: {0}")]
    Io(io::Error),
}

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::NotFound { Self::Missing } else { Self::Io(error) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    File,
    Folder,
    Symlink,
    Special,
}

impl From<FileType> for Kind {
    fn from(kind: FileType) -> Self {
        match kind {
            _ if kind.is_file() => Self::File,
            _ if kind.is_dir() => Self::Folder,
            _ if kind.is_symlink() => Self::Symlink,
            _ => Self::Special,
        }
    }
}

impl Kind {
    /// Some file systems do not tell the kind along with the name, and then it takes a `stat`.
    pub fn of(entry: &DirEntry) -> io::Result<Self> {
        let listed = entry.file_type().map(Self::from).ok().filter(|kind| *kind != Self::Special);
        listed.map_or_else(|| Ok(entry.metadata()?.file_type().into()), Ok)
    }
}

impl Workspace {
    pub fn kind(&self, path: &WorkspacePath) -> Result<Kind, FileError> {
        kind_in(&self.folder(&path.parent(), false)?, path.name())
    }

    /// Opens a regular file of at most [`MAX_FILE_BYTES`]. One of git's own comes without its logins.
    pub fn open_file(&self, target: &Target) -> Result<File, FileError> {
        let open = || open_target(&self.folder(&target.path.parent(), false)?, target);
        if target.other_names.iter().chain([&target.path]).any(WorkspacePath::is_under_git) {
            let bytes = read_all(&open()?)?;
            return Ok(credentials::copy(&credentials::without_logins(&bytes).unwrap_or(bytes))?);
        }
        open()
    }

    pub fn read(&self, target: &Target) -> Result<Vec<u8>, FileError> {
        read_all(&self.open_file(target)?)
    }

    /// What a folder holds, sorted. Names that are not UTF-8 are left out, since no call could give them.
    pub fn entries(&self, path: &WorkspacePath) -> Result<Vec<(WorkspacePath, Kind)>, FileError> {
        let mut entries = Vec::new();
        for entry in self.folder(path, false)?.entries()? {
            let entry = entry?;
            let Ok(name) = entry.file_name().into_string() else { continue };
            entries.push((path.child(&name), Kind::of(&entry).unwrap_or(Kind::Special)));
        }
        entries.sort();
        Ok(entries)
    }

    pub(super) fn folder(&self, path: &WorkspacePath, create: bool) -> Result<Dir, FileError> {
        let mut folder = match path.place() {
            Some(place) => Dir::open_ambient_dir(&place.real, cap_std::ambient_authority())?,
            None => self.dir.try_clone()?,
        };
        for name in path.parts() {
            if create
                && let Err(error) = folder.create_dir(name)
                && kind_in(&folder, name).is_err()
            {
                return Err(error.into());
            }
            folder = match open_folder(&folder, name) {
                Ok(inner) => inner,
                Err(error) => match kind_in(&folder, name)? {
                    Kind::Symlink => return Err(FileError::Swapped),
                    Kind::File | Kind::Special => return Err(FileError::NotFolder),
                    Kind::Folder => return Err(error.into()),
                },
            };
        }
        Ok(folder)
    }
}

fn kind_in(folder: &Dir, name: impl AsRef<Path>) -> Result<Kind, FileError> {
    Ok(folder.symlink_metadata(name)?.file_type().into())
}

/// `Dir::open` follows links that stay inside, and one of those may lead to a file that the policy denies.
///
/// A pipe that has taken the file's place does not hold the open up.
pub fn open_in(folder: impl AsFd, name: impl AsRef<Path>, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let open = || rustix::fs::openat(&folder, name.as_ref(), flags, Mode::empty());
    Ok(open_when_free(open)?.into())
}

pub(super) fn open_folder(parent: impl AsFd, name: impl AsRef<Path>) -> io::Result<Dir> {
    open_in(parent, name, OFlags::DIRECTORY).map(Dir::from_std_file)
}

pub(super) fn open_regular(folder: &Dir, name: impl AsRef<Path>) -> Result<File, FileError> {
    // Looking first spares pipes and devices an open, which can have effects. Looking again settles any race.
    let file = match kind_in(folder, &name)? {
        Kind::File => open_in(folder, name, OFlags::empty())?,
        Kind::Folder => return Err(FileError::Folder),
        Kind::Symlink => return Err(FileError::Swapped),
        Kind::Special => return Err(FileError::Special),
    };
    match file.metadata()? {
        meta if !meta.is_file() => Err(FileError::Special),
        meta if meta.len() > MAX_FILE_BYTES as u64 => Err(FileError::Huge(meta.len())),
        _ => Ok(file),
    }
}

pub(super) fn open_target(folder: &Dir, target: &Target) -> Result<File, FileError> {
    let file = open_regular(folder, target.path.name())?;
    match linked_id(&file.metadata()?) {
        Some(id) if target.linked != Some(id) => Err(FileError::Swapped),
        _ => Ok(file),
    }
}

pub(super) fn read_all(file: &File) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::with_capacity(MAX_FILE_BYTES.min(file.metadata()?.len() as usize));
    file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES { Err(FileError::Huge(file.metadata()?.len())) } else { Ok(bytes) }
}
