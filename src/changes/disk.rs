//! Reaches into the workspace through no symlink, so that a planted one leads nowhere.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Component, Path};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;

use super::entry::decode;
use crate::workspace::modes::{open_unreadable, set_mode};
use crate::workspace::open_in;
use crate::workspace::stamp::Stamp;

const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// A name in a folder that is held open.
pub struct Slot {
    pub folder: OwnedFd,
    pub name: OsString,
}

/// What is known of a file without reading it.
#[derive(Clone, Copy)]
pub struct Status {
    pub kind: FileType,
    pub mode: u32,
    pub owner: u32,
    pub group: u32,
    pub links: u32,
    pub stamp: Stamp,
}

impl Slot {
    /// The slot of an encoded path. With `create`, missing folders on the way are made.
    pub fn of(root: impl AsFd, path: &str, create: bool) -> io::Result<Self> {
        let path = decode(path);
        if path.components().any(|part| part == Component::ParentDir) {
            return Err(io::Error::other("it is not a path inside the workspace"));
        }
        let parent = path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
        let folder = match rustix::fs::openat2(&root, parent, FOLDER, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            Err(Errno::NOENT) if !create => return Err(Errno::NOENT.into()),
            // One call is much faster, but cannot make folders, nor take a path of any length.
            opened => opened.or_else(|_| walk(root, parent, create))?,
        };
        Ok(Self { folder, name: path.file_name().unwrap_or(".".as_ref()).to_owned() })
    }

    /// Another name in the same folder.
    pub fn beside(&self, name: impl Into<OsString>) -> io::Result<Self> {
        Ok(Self { folder: self.folder.try_clone()?, name: name.into() })
    }

    /// Nothing if the name is free.
    pub fn status(&self) -> io::Result<Option<Status>> {
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME;
        let found = match rustix::fs::statx(&self.folder, &self.name, AtFlags::SYMLINK_NOFOLLOW, wanted) {
            Err(Errno::NOENT) => return Ok(None),
            found => found?,
        };
        let mode = u32::from(found.stx_mode);
        Ok(Some(Status {
            kind: FileType::from_raw_mode(mode),
            mode: mode & 0o7777,
            owner: found.stx_uid,
            group: found.stx_gid,
            links: found.stx_nlink,
            stamp: Stamp::of_statx(&found),
        }))
    }

    /// Opens a regular file to read it, even if its owner has taken away their own right to.
    pub fn open(&self) -> io::Result<File> {
        let file = match open_in(&self.folder, &self.name, OFlags::empty()) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::ACCESS) => open_unreadable(&self.handle()?)?,
            opened => opened?,
        };
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
    }

    /// Stands for whatever has the name, and gives no access to it.
    pub fn handle(&self) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.folder, &self.name, flags, Mode::empty())?)
    }

    pub fn link_target(&self) -> io::Result<OsString> {
        let target = rustix::fs::readlinkat(&self.folder, &self.name, Vec::new())?;
        Ok(std::os::unix::ffi::OsStringExt::from_vec(target.into_bytes()))
    }

    /// Does `work` even if the folder is read-only.
    pub fn with_write_access<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let mode = rustix::fs::fstat(&self.folder)?.st_mode;
        let is_opened = mode & 0o300 != 0o300 && set_mode(&self.folder, mode | 0o300).is_ok();
        let result = work();
        if is_opened {
            set_mode(&self.folder, mode)?;
        }
        result
    }
}

fn walk(root: impl AsFd, path: &Path, create: bool) -> rustix::io::Result<OwnedFd> {
    let mut folder = rustix::io::fcntl_dupfd_cloexec(root, 0)?;
    for name in path {
        folder = match rustix::fs::openat(&folder, name, FOLDER, Mode::empty()) {
            Err(Errno::NOENT) if create => {
                rustix::fs::mkdirat(&folder, name, Mode::from_raw_mode(0o777))?;
                rustix::fs::openat(&folder, name, FOLDER, Mode::empty())?
            }
            opened => opened?,
        };
    }
    Ok(folder)
}

/// The slot and status of what is at `path`, if anything is.
pub fn find(root: impl AsFd, path: &str) -> io::Result<Option<(Slot, Status)>> {
    let slot = match Slot::of(root, path, false) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
        slot => slot?,
    };
    Ok(slot.status()?.map(|status| (slot, status)))
}

pub fn open_root(root: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(root, FOLDER, Mode::empty())?)
}
