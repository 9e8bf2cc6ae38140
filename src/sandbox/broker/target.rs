//! The folder that the broker may write to, and one name in it.
//!
//! Invariant: a target is reached from its root through no symlink and no `..`, so the path that is judged is the
//! place that is changed, however the command races.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::{Errno, Result};

use super::guard::{Action, Write};

pub struct Tree {
    workspace: PathBuf,
    handle: OwnedFd,
    /// The folders in the workspace that have a mount of their own, so that what a command sees there is not the real one.
    mounted_over: Vec<PathBuf>,
}

pub struct Target {
    /// As a [`Write`] has it. The workspace itself is `.`.
    pub path: PathBuf,
    pub folder: OwnedFd,
    pub name: OsString,
    /// Of what has the name, if anything does.
    pub status: Option<Stat>,
    /// The command wrote a slash after the name, so it must be a folder's.
    pub has_slash: bool,
}

impl Tree {
    /// Each path is absolute and free of symlinks, and the same inside the sandbox.
    pub fn open(workspace: PathBuf, mounted_over: Vec<PathBuf>) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let handle = rustix::fs::openat2(rustix::fs::CWD, &workspace, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
        Ok(Self { workspace, handle, mounted_over })
    }

    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    pub fn contain(&self, absolute: &Path) -> bool {
        absolute.starts_with(&self.workspace) && !self.mounted_over.iter().any(|folder| absolute.starts_with(folder))
    }

    /// `path` is absolute, or relative to the workspace. A symlink on the way gives `ELOOP`.
    pub fn target(&self, path: &Path) -> Result<Target> {
        let absolute = self.workspace.join(path);
        let inside = absolute.strip_prefix(&self.workspace).map_err(|_| Errno::XDEV)?;
        let parent = inside.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = rustix::fs::openat2(
            &self.handle,
            parent,
            flags,
            Mode::empty(),
            ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS,
        )?;
        let name = inside.file_name().unwrap_or(OsStr::new("."));
        let path = if inside.as_os_str().is_empty() { PathBuf::from(".") } else { inside.to_owned() };
        Target::new(path, folder, name.to_owned())
    }
}

impl Target {
    pub fn new(path: PathBuf, folder: OwnedFd, name: OsString) -> Result<Self> {
        let status = match rustix::fs::statat(&folder, &name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => None,
            status => Some(status?),
        };
        Ok(Self { path, folder, name, status, has_slash: false })
    }

    /// The same name, looked at again.
    pub fn refreshed(self) -> Result<Self> {
        Ok(Self { has_slash: self.has_slash, ..Self::new(self.path, self.folder, self.name)? })
    }

    pub fn kind(&self) -> Option<FileType> {
        self.status.map(|status| FileType::from_raw_mode(status.st_mode))
    }

    pub fn is_folder(&self) -> bool {
        self.kind() == Some(FileType::Directory)
    }

    pub fn is_root(&self) -> bool {
        self.name == "."
    }

    /// Fails as the kernel does if nothing is there, or if a slash follows the name of something that is no folder.
    pub fn existing(&self) -> Result<FileType> {
        let kind = self.kind().ok_or(Errno::NOENT)?;
        if self.has_slash && kind != FileType::Directory { Err(Errno::NOTDIR) } else { Ok(kind) }
    }

    pub fn write(&self, action: Action, kind: FileType) -> Write {
        Write { path: self.path.clone(), action, kind, exists: self.status.is_some() }
    }

    /// A handle on the very file that was looked at.
    pub fn handle(&self) -> Result<Handle> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let handle = rustix::fs::openat(&self.folder, &self.name, flags, Mode::empty())?;
        self.check_is_same(&handle)?;
        Ok(Handle(handle))
    }

    /// Another command may have swapped a file in that has a name outside the workspace too. `ESTALE` starts over.
    pub fn check_is_same(&self, opened: &OwnedFd) -> Result<()> {
        let now = rustix::fs::fstat(opened)?;
        let is_same = self.status.is_some_and(|then| {
            (then.st_dev, then.st_ino) == (now.st_dev, now.st_ino) && now.st_nlink <= then.st_nlink
        });
        if is_same { Ok(()) } else { Err(Errno::STALE) }
    }
}

/// Stands for one file, and gives no access to it.
pub struct Handle(pub OwnedFd);

impl Handle {
    /// For the calls that take only a path. It leads to the file itself, even if that is a symlink.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}

pub fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}
