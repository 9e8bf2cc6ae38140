//! The write broker: makes, for a command, the changes that its read-only workspace would refuse.
//!
//! `calls` copies a call's arguments out of the command. An `attempt` has `resolve` find what its paths name. If that
//! lies in the workspace, `files` or `names` asks the `guard` and makes the change at a `target`. Any other call goes on
//! in the kernel, which is safe however the command races, because the mounts refuse it. For a command in the
//! background the broker serves `reads` too.
//!
//! Invariant: the broker has the command's user and no capability, so it can do nothing that the command could not on
//! a writable mount.

mod attempt;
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
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use guard::{Action, Guard, Ruling, Write};
pub use held::Held;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags};

use self::attempt::{Answer, Attempt};
use self::calls::{FileCall, New};
use self::reads::Read;
use self::target::{Tree, errno};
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

/// Answers the calls of one command, on a thread of its own.
pub struct Broker {
    writer: Writer,
    lock: File,
    stand_in: Option<PathBuf>,
    /// The first program is bubblewrap, and the second is the command.
    programs_started: usize,
    /// The root folder of the sandbox, once that has been set up.
    root: Option<OwnedFd>,
}

impl Broker {
    /// Must be called on the thread that is to use it.
    #[allow(unsafe_code, reason = "unshare has no safe wrapper")]
    pub fn new(brokering: Brokering) -> io::Result<Self> {
        let Brokering { workspace, mounted_over, guard, held, lock, stand_in } = brokering;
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

    /// Makes the call for the command, or refuses it. On an early return `call` is dropped, which lets the kernel run it.
    pub fn answer(&mut self, call: Syscall) {
        // The call may start a program that reads what has been held aside.
        self.release_held();
        if call.number() == libc::SYS_execve {
            self.programs_started += 1;
            return;
        }
        // Until then, the calls are those of bubblewrap setting up the mounts.
        if self.programs_started < 2 {
            return;
        }
        if calls::opens_bare_handle(&call) {
            self.writer.guard.distrust_closes();
        }
        let Some(decoded) = calls::decode(&call) else { return };
        let answer = self.attempt_until_settled(&call, &decoded);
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

    /// Starts over for as long as the file is swapped or leased under the call, up to a limit.
    fn attempt_until_settled(&mut self, call: &Syscall, decoded: &FileCall) -> Result<Answer> {
        let mut answer = self.attempt(call, decoded);
        for _ in 1..MAX_ATTEMPTS {
            if !matches!(answer, Err(Errno::STALE)) || !call.is_waiting() {
                return answer;
            }
            std::thread::sleep(Duration::from_millis(1));
            answer = self.attempt(call, decoded);
        }
        if matches!(answer, Err(Errno::STALE)) {
            tracing::debug!(
                call = call.number(),
                "a command's call fails, since its file kept being swapped or leased"
            );
        }
        answer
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
        let only_reads = matches!(decoded, FileCall::Open { flags, .. } if !flags.intersects(CHANGING));
        if !only_reads {
            // Between the judging of a path and the write, no other command may give a folder on it another name. So whatever
            // may rename a folder, or must itself go by a path, runs alone.
            let runs_alone = matches!(decoded, FileCall::Rename { .. } | FileCall::Make { what: New::Socket, .. });
            let locked = if runs_alone { self.lock.lock() } else { self.lock.lock_shared() };
            locked.map_err(errno)?;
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
