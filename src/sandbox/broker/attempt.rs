//! One try at one call that may change a file: finds its targets, and hands it to `files` or `names`.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::SocketAddrUnix;

use super::calls::{FileCall, New, Operand};
use super::resolve::{Caller, Resolved};
use super::target::Target;
use super::writer::Writer;
use super::{files, names};
use crate::sandbox::syscalls::Syscall;

/// What the command gets for a call that has not failed.
pub enum Answer {
    /// The kernel is to run the call.
    GoOn,
    /// The broker has made the change.
    Done,
    /// The broker has opened the file, with the flags that the command asked for.
    Opened(OwnedFd, OFlags),
}

pub struct Attempt<'a> {
    pub writer: &'a mut Writer,
    /// The root folder of the sandbox.
    pub root: &'a OwnedFd,
    pub call: &'a Syscall,
}

impl Attempt<'_> {
    /// `ESTALE` says that a file was swapped or leased meanwhile, so that the call must start over.
    pub fn make(&mut self, decoded: &FileCall) -> Result<Answer> {
        let call = self.call;
        let umask = || call.status_field("Umask:", 8).unwrap_or(0o077);
        // Nothing here means that the call is not the broker's to make.
        let done = match decoded {
            FileCall::Open { file, flags, mode } => {
                let Some(target) = self.written(file)? else { return Ok(Answer::GoOn) };
                let opened = files::open(self.writer, target, *flags, *mode, umask)?;
                return Ok(opened.map_or(Answer::GoOn, |file| Answer::Opened(file, *flags)));
            }
            FileCall::Access { file, mode } => match self.caller().resolve(&as_followed(file))? {
                Resolved::Inside(target) => Some(files::access(self.writer, &target, *mode)),
                _ => None,
            },
            FileCall::Make { file, what } => {
                self.named(file)?.and_then(|target| self.make_new(file, &target, what, umask))
            }
            FileCall::Remove { file, is_folder } => {
                self.named(file)?.map(|it| files::remove(self.writer, &it, *is_folder))
            }
            FileCall::Rename { from, to, flags } => {
                let from = self.named(from)?;
                let to = self.named(to)?;
                from.zip(to).map(|(from, to)| names::rename(self.writer, &from, &to, *flags))
            }
            FileCall::Link { from, to } => match (self.caller().resolve(&as_followed(from))?, self.named(to)?) {
                (Resolved::Inside(from), Some(to)) => Some(names::link(self.writer, &from, &to)),
                // The kernel would find the read-only mount before it found that the two lie on different ones.
                (Resolved::Outside(_), Some(_)) => Some(Err(Errno::XDEV)),
                _ => None,
            },
            // The broker opened such a descriptor, on a writable mount, and the file counts as changing until it is closed.
            FileCall::Alter { file, .. } if file.path.is_empty() && self.caller().can_write_through(file.base) => None,
            FileCall::Alter { file, how } => {
                self.written(&as_followed(file))?.map(|it| files::alter(self.writer, it, how))
            }
        };
        match done {
            Some(result) => result.map(|()| Answer::Done),
            None => Ok(Answer::GoOn),
        }
    }

    fn caller(&self) -> Caller<'_> {
        Caller { tree: &self.writer.tree, root: self.root, thread: self.call.thread() }
    }

    /// The target of a write, if it is the broker's to make.
    fn written(&mut self, operand: &Operand) -> Result<Option<Target>> {
        match self.caller().resolve(operand)? {
            // What was read of the caller's folders was another process's if the caller has died meanwhile.
            Resolved::Inside(_) if !self.call.is_waiting() => Err(Errno::SRCH),
            Resolved::Inside(target) => Ok(Some(target)),
            Resolved::Outside(path) if self.would_vanish(operand, &path) => {
                self.writer.guard.outside(&Path::new("..").join(path.file_name().unwrap_or_default()));
                Err(Errno::ROFS)
            }
            Resolved::Outside(path) => {
                self.writer.guard.outside(&path);
                Ok(None)
            }
            Resolved::Unknown => Ok(None),
        }
    }

    /// The same for a call that makes or removes a name. The kernel refuses `.` and `..` there, each in its own way.
    fn named(&mut self, operand: &Operand) -> Result<Option<Target>> {
        let last = operand.path.split(|byte| *byte == b'/').rfind(|name| !name.is_empty());
        if matches!(last, None | Some(b"." | b"..")) {
            return Ok(None);
        }
        Ok(self.written(operand)?.filter(|target| !target.is_root()))
    }

    /// Whether the command means a new neighbour of a workspace that lies directly in `/tmp`. It would get one in its
    /// private `/tmp`, which the person never sees.
    fn would_vanish(&self, operand: &Operand, path: &Path) -> bool {
        let workspace = self.writer.tree.workspace();
        let is_neighbour = path.parent() == Some(Path::new("/tmp")) && workspace.parent() == path.parent();
        let climbs_out = operand.path.starts_with(b"../")
            && self.caller().path_of(operand.base).is_some_and(|base| base.starts_with(workspace));
        is_neighbour && (climbs_out || Path::new(OsStr::from_bytes(&operand.path)).starts_with(workspace.join("..")))
    }

    /// Gives nothing for a device, which the kernel refuses.
    fn make_new(
        &mut self,
        operand: &Operand,
        target: &Target,
        what: &New,
        umask: impl Fn() -> u32,
    ) -> Option<Result<()>> {
        let kind = match what {
            New::Folder { .. } => FileType::Directory,
            New::Symlink { .. } => FileType::Symlink,
            New::Socket => return Some(self.bind(operand, target, umask())),
            New::Node { mode } if mode & libc::S_IFMT == 0 => FileType::RegularFile,
            New::Node { mode } => Some(FileType::from_raw_mode(*mode))
                .filter(|kind| matches!(kind, FileType::RegularFile | FileType::Fifo | FileType::Socket))?,
        };
        Some(files::make(self.writer, target, kind, |Target { folder, name, .. }| {
            files::with_umask(umask(), || match what {
                New::Folder { mode } => rustix::fs::mkdirat(folder, name, Mode::from_raw_mode(*mode)),
                New::Node { mode } => rustix::fs::mknodat(folder, name, kind, Mode::from_raw_mode(*mode), 0),
                New::Symlink { target } => rustix::fs::symlinkat(&target[..], folder, name),
                New::Socket => Err(Errno::INVAL),
            })
        }))
    }

    /// There is no `bindat`, so this goes by a path from this thread's own working folder.
    fn bind(&mut self, operand: &Operand, target: &Target, umask: u32) -> Result<()> {
        let socket = self.call.descriptor().ok_or(Errno::BADF)?;
        let tree = &self.writer.tree;
        let given = Path::new(OsStr::from_bytes(&operand.path));
        let whole = tree.workspace().join(&target.path);
        // A socket reports the name that it was given, so that is kept where it spells the end of the target's own path.
        let start = whole
            .ancestors()
            .nth(given.iter().filter(|name| *name != ".").count())
            .filter(|start| start.join(given) == whole);
        let address = match start.and_then(|start| tree.target(start).ok()) {
            _ if given == whole => SocketAddrUnix::new(given)?,
            Some(start) => {
                rustix::process::fchdir(start.handle()?.0)?;
                SocketAddrUnix::new(given)?
            }
            None => {
                rustix::process::fchdir(&target.folder)?;
                SocketAddrUnix::new(&target.name)?
            }
        };
        let bound = files::make(self.writer, target, FileType::Socket, |_| {
            files::with_umask(umask, || rustix::net::bind(&socket, &address))
        });
        bound.map_err(|error| if error == Errno::EXIST { Errno::ADDRINUSE } else { error })
    }
}

/// A slash after a symlink's name has it followed, even by a call that would not.
fn as_followed(operand: &Operand) -> Operand {
    Operand {
        follows: operand.follows || operand.path.ends_with(b"/") || operand.path.ends_with(b"/."),
        ..operand.clone()
    }
}
