//! Opens the workspace's files for a command that only reads them, so that each is judged as it is at that moment.
//!
//! Invariant: a file is opened through the sandbox's own mounts, so the command gets no more than they would give it.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

use super::calls::Operand;
use super::resolve::{Caller, Resolved};
use super::writer::Writer;

/// `openat2` refuses the unknown flags that `open` ignores.
const KEPT: OFlags = OFlags::NOFOLLOW.union(OFlags::NOATIME).union(OFlags::DIRECT).union(OFlags::LARGEFILE);

pub struct Read<'a> {
    pub file: &'a Operand,
    pub flags: OFlags,
    /// The root folder of the sandbox.
    pub root: &'a OwnedFd,
    pub thread: u32,
    /// What the command gets for a file that the guard does not show, by its path in the sandbox.
    pub stand_in: &'a Path,
}

impl Read<'_> {
    /// Gives nothing for what is no regular file of the workspace, which the kernel is to open.
    pub fn open(&self, writer: &mut Writer) -> Result<Option<OwnedFd>> {
        let caller = Caller { tree: &writer.tree, root: self.root, thread: self.thread };
        let target = match caller.resolve(self.file) {
            Ok(Resolved::Inside(target)) if !target.has_slash => target,
            // The kernel might find a file there that has come meanwhile.
            Err(Errno::NOENT) => return Err(Errno::NOENT),
            _ => return Ok(None),
        };
        match target.kind() {
            None => return Err(Errno::NOENT),
            Some(FileType::RegularFile) => {}
            Some(_) => return Ok(None),
        }
        let opened = self.open_in_sandbox(&writer.tree.workspace().join(&target.path))?;
        let shown =
            if writer.guard.shows(&target.path, &opened) { opened } else { self.open_in_sandbox(self.stand_in)? };
        rustix::fs::fcntl_setfl(&shown, self.flags)?;
        Ok(Some(shown.into()))
    }

    fn open_in_sandbox(&self, path: &Path) -> Result<File> {
        // A pipe may have taken the file's name, and would block the broker.
        let flags = self.flags.intersection(KEPT) | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        match rustix::fs::openat2(self.root, path, flags, Mode::empty(), resolve) {
            Err(Errno::LOOP | Errno::AGAIN) => Err(Errno::STALE),
            opened => opened.map(File::from),
        }
    }
}
