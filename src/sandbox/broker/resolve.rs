//! Works out what a path names for a command, whose mounts and `/proc` are not Progent's.
//!
//! The result is only a path. It is opened anew from the broker's own tree, so a command that changes a link during
//! the walk gains nothing: it could have named that path directly.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

use super::calls::Operand;
use super::target::{Target, Tree};

/// Linux gives up after as many.
const MAX_LINKS: usize = 40;

pub enum Resolved {
    Inside(Target),
    /// With its absolute path in the sandbox.
    Outside(PathBuf),
    /// The path is faulty, or names no file that has a name. The kernel knows what to do.
    Unknown,
}

/// The view of one calling thread.
pub struct Caller<'a> {
    pub tree: &'a Tree,
    /// The root folder of the sandbox.
    pub root: &'a OwnedFd,
    pub thread: u32,
}

impl Caller<'_> {
    pub fn resolve(&self, operand: &Operand) -> Result<Resolved> {
        if operand.path.is_empty() {
            return Ok(self.open_file(operand.base).map_or(Resolved::Unknown, Resolved::Inside));
        }
        let Some(whole) = self.absolute(operand) else { return Ok(Resolved::Unknown) };
        let resolved = match self.locate(&whole, operand.follows) {
            Err(Errno::LOOP) => match self.walk(&whole, operand.follows) {
                Some(real) => self.locate(&real, operand.follows)?,
                None => Resolved::Unknown,
            },
            located => located?,
        };
        let has_slash = operand.path.ends_with(b"/") || operand.path.ends_with(b"/.");
        Ok(match resolved {
            Resolved::Inside(target) => Resolved::Inside(Target { has_slash, ..target }),
            other => other,
        })
    }

    /// The operand with the path of its base before it. It may still hold symlinks and `..`.
    pub fn absolute(&self, operand: &Operand) -> Option<PathBuf> {
        let path = Path::new(OsStr::from_bytes(&operand.path));
        if path.is_absolute() {
            return Some(path.to_owned());
        }
        let base = self.path_of(operand.base)?;
        // This is taken off at once, since a folder that has been removed still has its parent.
        match path.strip_prefix("..") {
            Ok(rest) => Some(base.parent().unwrap_or(&base).join(rest)),
            Err(_) => Some(base.join(path)),
        }
    }

    fn link_of(&self, descriptor: i32) -> PathBuf {
        match descriptor {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread).into(),
            _ => format!("/proc/{}/fd/{descriptor}", self.thread).into(),
        }
    }

    /// A pipe or a socket has no absolute path.
    pub fn path_of(&self, descriptor: i32) -> Option<PathBuf> {
        self.link_of(descriptor).read_link().ok().filter(|path| path.is_absolute())
    }

    /// Whether a descriptor of the caller's was opened for writing. Its link in `/proc` then has that permission.
    pub fn can_write_through(&self, descriptor: i32) -> bool {
        descriptor >= 0 && self.link_of(descriptor).symlink_metadata().is_ok_and(|link| link.mode() & 0o200 != 0)
    }

    /// The name of the file behind a descriptor, unless it has lost that name or is a stand-in that lies over it.
    fn open_file(&self, descriptor: i32) -> Option<Target> {
        let path = self.path_of(descriptor).filter(|path| self.tree.contain(path))?;
        let file = self.link_of(descriptor).metadata().ok()?;
        let target = self.tree.target(&path).ok()?;
        target.status.is_some_and(|status| (status.st_dev, status.st_ino) == (file.dev(), file.ino())).then_some(target)
    }

    /// Takes the path as it is written, which is right for nearly all. `ELOOP` says that it must be walked.
    pub fn locate(&self, path: &Path, follows: bool) -> Result<Resolved> {
        if path.components().any(|part| part == Component::ParentDir) {
            return Err(Errno::LOOP);
        }
        let path = PathBuf::from_iter(path.components());
        if self.tree.contain(&path) {
            let target = self.tree.target(&path)?;
            let is_link = target.kind() == Some(FileType::Symlink);
            return if is_link && follows { Err(Errno::LOOP) } else { Ok(Resolved::Inside(target)) };
        }
        match self.open_in_sandbox(&path, if follows { OFlags::empty() } else { OFlags::NOFOLLOW }) {
            Err(Errno::LOOP) => Err(Errno::LOOP),
            _ => Ok(Resolved::Outside(path)),
        }
    }

    fn open_in_sandbox(&self, path: &Path, flags: OFlags) -> Result<OwnedFd> {
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        rustix::fs::openat2(self.root, path, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve)
    }

    /// Follows each symlink and `..` as the kernel would. Only the last name need not exist.
    fn walk(&self, path: &Path, follows: bool) -> Option<PathBuf> {
        let mut real = PathBuf::from("/");
        let mut ahead = reversed(path);
        let mut links = 0;
        while let Some(name) = ahead.pop() {
            if name == ".." {
                real.pop();
                continue;
            }
            real.push(name);
            let is_last = ahead.is_empty();
            match self.step(&real) {
                _ if is_last && !follows => {}
                Ok(Step::Link(target)) if links < MAX_LINKS => {
                    links += 1;
                    real.pop();
                    ahead.extend(reversed(&target));
                }
                Ok(Step::Folder) => {}
                Ok(Step::Other) | Err(Errno::NOENT) if is_last => {}
                _ => return None,
            }
        }
        Some(real)
    }

    fn step(&self, path: &Path) -> Result<Step> {
        // These two lead somewhere else for each process that follows them.
        let own = ["/proc/self", "/proc/thread-self"].iter().find_map(|own| path.strip_prefix(own).ok());
        let handle = match own {
            Some(rest) => {
                let path = Path::new("/proc").join(self.thread.to_string()).join(rest);
                let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                rustix::fs::openat2(rustix::fs::CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?
            }
            None => self.open_in_sandbox(path, OFlags::NOFOLLOW)?,
        };
        match FileType::from_raw_mode(rustix::fs::fstat(&handle)?.st_mode) {
            FileType::Directory => Ok(Step::Folder),
            FileType::Symlink => {
                let target = rustix::fs::readlinkat(&handle, "", Vec::new())?.into_bytes();
                // A link to an open file only describes it. That is no path for a pipe, or for a file that has been removed.
                let is_description =
                    path.starts_with("/proc") && (!target.starts_with(b"/") || target.ends_with(b" (deleted)"));
                if is_description { Err(Errno::NXIO) } else { Ok(Step::Link(OsString::from_vec(target).into())) }
            }
            _ => Ok(Step::Other),
        }
    }
}

enum Step {
    Folder,
    Link(PathBuf),
    Other,
}

/// The names of a path, last first. That of the root is `/`, which starts a path anew when it is pushed.
fn reversed(path: &Path) -> Vec<OsString> {
    path.components().rev().filter(|part| *part != Component::CurDir).map(|part| part.as_os_str().to_owned()).collect()
}
