//! The write broker: makes, for a command, the changes that its read-only workspace would refuse.
//!
//! `calls` copies a call's arguments out of the command. `resolve` finds what its paths name. If that lies in the
//! workspace, `files` or `names` asks the `guard` and makes the change at a `target`. Any other call goes on in the
//! kernel, which is safe however the command races, because the mounts refuse it. For a command in the background
//! it serves `reads` too.
//!
//! Invariant: the broker has the command's user and no capability, so it can do nothing that the command could not on
//! a writable mount.

mod calls;
mod files;
mod guard;
mod held;
mod names;
mod reads;
mod resolve;
mod target;
mod writer;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use guard::{Action, Guard, Ruling, Write};
pub use held::Held;
use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::SocketAddrUnix;
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags};

use self::calls::{FileCall, New, Operand};
use self::reads::Read;
use self::resolve::{Caller, Resolved};
use self::target::{Target, Tree, errno};
use self::writer::Writer;
use crate::common::state::open_private;
use crate::sandbox::syscalls::Syscall;

/// How often a call starts over because its file was swapped or leased meanwhile.
const MAX_ATTEMPTS: usize = 200;

/// With one of these, an open may change a file.
const CHANGING: OFlags = OFlags::WRONLY.union(OFlags::RDWR).union(OFlags::TRUNC).union(OFlags::CREATE);

/// What a broker is made from.
pub struct Brokering {
    pub workspace: PathBuf,
    /// The folders in it that have a mount of their own, which decides about writes there.
    pub mounted_over: Vec<PathBuf>,
    pub guard: Box<dyn Guard>,
    pub held: Arc<Mutex<Held>>,
    /// A file whose lock all brokers of the workspace share.
    pub lock: PathBuf,
    /// With this, the broker serves reads too, and gives this file of the sandbox for one that the guard does not show.
    pub stand_in: Option<PathBuf>,
}

pub struct Broker {
    writer: Writer,
    lock: File,
    stand_in: Option<PathBuf>,
    /// The first program is bubblewrap, and the second is the command.
    programs_started: usize,
    /// The root folder of the sandbox, once that has been set up.
    root: Option<OwnedFd>,
}

enum Answer {
    /// The kernel is to run the call.
    GoOn,
    Done,
    Opened(OwnedFd, OFlags),
}

impl Broker {
    /// Must be called on the thread that is to use it.
    #[allow(unsafe_code, reason = "unshare has no safe wrapper")]
    pub fn new(Brokering { workspace, mounted_over, guard, held, lock, stand_in }: Brokering) -> io::Result<Self> {
        let tree = Tree::open(workspace, mounted_over)?;
        let lock = open_private(&lock)?;
        // SAFETY: only the umask and the working folder become this thread's own, and no descriptor.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS) }?;
        let none = CapabilitySet::empty();
        rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
        Ok(Self {
            writer: Writer { tree, guard, held, links: HashMap::new() },
            lock,
            stand_in,
            programs_started: 0,
            root: None,
        })
    }

    pub fn guard(&mut self) -> &mut dyn Guard {
        &mut *self.writer.guard
    }

    pub fn answer(&mut self, call: Syscall) {
        // The call may start a program that reads what has been held aside.
        self.release_held();
        if call.number() == libc::SYS_execve {
            self.programs_started += 1;
            return;
        } else if self.programs_started < 2 {
            return;
        } else if calls::opens_bare_handle(&call) {
            self.writer.guard.distrust_closes();
        }
        let Some(decoded) = calls::decode(&call) else { return };
        let mut answer = self.attempt(&call, &decoded);
        for _ in 1..MAX_ATTEMPTS {
            if !matches!(answer, Err(Errno::STALE)) || !call.is_waiting() {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
            answer = self.attempt(&call, &decoded);
        }
        // Git reads its settings back as soon as it has renamed them into place.
        if matches!(answer, Ok(Answer::Done)) {
            self.release_held();
        }
        match answer {
            Ok(Answer::GoOn) => {}
            Ok(Answer::Done) => call.finish(Ok(())),
            Ok(Answer::Opened(file, flags)) => {
                let may_be_run = flags.intersects(CHANGING)
                    && rustix::fs::fstat(&file).is_ok_and(|status| status.st_mode & 0o111 != 0);
                call.finish_with(file, flags.contains(OFlags::CLOEXEC), may_be_run);
            }
            Err(error) => call.finish(Err(error)),
        }
    }

    /// Puts in place what was held aside, has been closed, and needs no question now that its content is known.
    fn release_held(&mut self) {
        // No other command may change the files around it between the look and the write.
        if crate::common::state::lock(&self.writer.held).has_unexamined() && self.lock.lock().is_ok() {
            self.writer.release_held();
            // If this fails, so does the next call, which reports it.
            drop(self.lock.unlock());
        }
    }

    fn attempt(&mut self, call: &Syscall, decoded: &FileCall) -> Result<Answer> {
        if self.root.is_none() {
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
            let root = rustix::fs::open(format!("/proc/{}/root", call.thread()), flags, Mode::empty());
            // Had the thread died, its number could by now be that of a process outside the sandbox.
            self.root = root.ok().filter(|_| call.is_waiting());
        }
        let Some(root) = &self.root else { return Ok(Answer::GoOn) };
        let mut answer = Answer::GoOn;
        if !matches!(decoded, FileCall::Open { flags, .. } if !flags.intersects(CHANGING)) {
            // Between the judging of a path and the write, no other command may give a folder on it another name. So whatever
            // may rename a folder, or must itself go by a path, runs alone.
            let runs_alone = matches!(decoded, FileCall::Rename { .. } | FileCall::Make { what: New::Socket, .. });
            if runs_alone { self.lock.lock() } else { self.lock.lock_shared() }.map_err(errno)?;
            let made = Attempt { writer: &mut self.writer, root, call }.make(decoded);
            self.lock.unlock().map_err(errno)?;
            answer = made?;
        }
        // An open that only may create a file also reads one that is there.
        if let (Answer::GoOn, FileCall::Open { file, flags, .. }, Some(stand_in)) = (&answer, decoded, &self.stand_in)
            && !flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::DIRECTORY)
            && let Some(opened) =
                (Read { file, flags: *flags, root, thread: call.thread(), stand_in }).open(&mut self.writer)?
        {
            return Ok(Answer::Opened(opened, *flags));
        }
        Ok(answer)
    }
}

/// One try at one call.
struct Attempt<'a> {
    writer: &'a mut Writer,
    root: &'a OwnedFd,
    call: &'a Syscall,
}

impl Attempt<'_> {
    fn make(&mut self, decoded: &FileCall) -> Result<Answer> {
        let call = self.call;
        let umask = || call.status_field("Umask:", 8).unwrap_or(0o077);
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
        done.map_or(Ok(Answer::GoOn), |done| done.map(|()| Answer::Done))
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
