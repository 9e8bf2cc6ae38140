//! Puts one path back, without ever overwriting what somebody saves there at the same moment.
//!
//! The old content is written under a draft name, and the two names are then exchanged in one step. What comes out is
//! compared with what was checked, and goes straight back if it differs.
//!
//! Invariant: whatever leaves a name is at the draft name until it has been kept, and a draft's name follows from the log.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::disk::{Slot, Status};
use super::entry::{Entry, Node, decode, same};
use super::history::{Purpose, Restore, Step};
use super::ledger::{Keep, Ledger, draft_name};
use crate::common::state::{make_private_dir, open_private};
use crate::workspace::lease::Exclusive;

pub const CHANGED_MEANWHILE: &str = "it was changed while it was being restored";
pub const IN_USE: &str = "another program has it open";

/// One step of a restore, with the place of its path and of its draft.
pub struct Replacement<'a> {
    ledger: &'a Ledger,
    restore: &'a Restore,
    path: &'a str,
    step: &'a Step,
    slot: Slot,
    draft: Slot,
}

impl<'a> Replacement<'a> {
    /// With `create`, the folders on the way are made.
    pub fn new(ledger: &'a Ledger, restore: &'a Restore, path: &'a str, create: bool) -> io::Result<Self> {
        let slot = ledger.slot(path, create)?;
        let draft = slot.beside(draft_name(restore.id, path))?;
        Ok(Self { ledger, restore, path, step: &restore.steps[path], slot, draft })
    }

    /// Has `target` take the place of the file or link that is there, or with no target removes that.
    pub fn carry_out(&self, target: Option<&Entry>) -> io::Result<()> {
        self.slot.with_write_access(|| {
            let result = self.swap_in(target);
            self.ledger.kill_point();
            result.and(self.clear_draft())
        })
    }

    fn swap_in(&self, target: Option<&Entry>) -> io::Result<()> {
        let found = self.slot.status()?;
        if let Some(target) = target {
            self.write_draft(target, found.as_ref())?;
            self.ledger.kill_point();
        }
        let Some(checked) = found else {
            return target.map_or(Ok(()), |_| rename_to_free_name(&self.draft, &self.slot));
        };
        let exclusive = self.check(&checked)?;
        match target {
            Some(_) => exchange(&self.slot, &self.draft)?,
            None => rename_to_free_name(&self.slot, &self.draft)?,
        }
        self.ledger.kill_point();
        let is_as_checked = self.draft.status()?.is_some_and(|now| {
            (now.stamp.inode, now.stamp.size, now.stamp.modified)
                == (checked.stamp.inode, checked.stamp.size, checked.stamp.modified)
        });
        let kept = if is_as_checked && !exclusive.as_ref().is_some_and(Exclusive::is_wanted) {
            // Keeping it may mean reading it, which our own lease would hold up.
            drop(exclusive);
            self.keep_draft()
        } else {
            Err(io::Error::other(CHANGED_MEANWHILE))
        };
        // What came out is not what was checked, or it cannot be kept, so it gets its name back.
        if kept.is_err() {
            match target {
                Some(_) => exchange(&self.slot, &self.draft)?,
                None => rename_to_free_name(&self.draft, &self.slot)?,
            }
        }
        kept
    }

    /// Makes sure that the file is what the restore was decided on, and that no other program has it open.
    fn check(&self, status: &Status) -> io::Result<Option<Exclusive>> {
        let seen = self.step.seen.as_ref();
        if !same(seen, Some(&self.ledger.entry(&self.slot, status, Keep::Digest))) {
            return Err(io::Error::other(CHANGED_MEANWHILE));
        }
        if status.kind != FileType::RegularFile || self.step.in_use {
            return Ok(None);
        }
        // Another user's file may be closed to us, and then no lease could be had either.
        let Ok(file) = self.slot.open() else { return Ok(None) };
        Exclusive::take(file).map(Some).ok_or_else(|| io::Error::other(IN_USE))
    }

    /// Writes the saved content under the draft name, with the owner of the file that it will replace.
    fn write_draft(&self, Entry(node, stamp): &Entry, replaced: Option<&Status>) -> io::Result<()> {
        let Slot { folder, name } = &self.draft;
        let (digest, mode) = match node {
            Node::File { digest, mode } => (digest, *mode),
            Node::Link { target } => return Ok(rustix::fs::symlinkat(decode(target), folder, name)?),
            Node::Omitted(why) => return Err(io::Error::other(*why)),
            Node::Folder { .. } | Node::Special => return Err(ErrorKind::Unsupported.into()),
        };
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::openat(folder, name, flags, Mode::from_raw_mode(0o600))?);
        self.ledger.store.copy_to(digest, &mut file)?;
        let above = rustix::fs::fstat(folder)?;
        let (owner, group) = replaced.map_or((above.st_uid, above.st_gid), |status| (status.owner, status.group));
        // A failure is harmless: only root can give a file away, and only root has to.
        drop(fchown(&file, Some(owner), Some(group)));
        if self.restore.purpose == Purpose::Planning {
            // With a new time, old build output would pass for being up to date.
            file.set_modified(UNIX_EPOCH + Duration::from_nanos(stamp.modified.try_into().unwrap_or(0)))?;
        }
        file.set_permissions(PermissionsExt::from_mode(mode))
    }

    /// Removes a draft that an error or a kill has left. It is kept unless it is surely a copy from the store.
    pub fn clear_draft(&self) -> io::Result<()> {
        let Some(status) = self.draft.status()? else { return Ok(()) };
        let draft = self.ledger.entry(&self.draft, &status, Keep::Digest);
        let now = self.slot.status()?.map(|status| self.ledger.entry(&self.slot, &status, Keep::Digest));
        let target = self.step.change.before.as_ref();
        let is_unused = same(now.as_ref(), self.step.seen.as_ref()) && target.is_some();
        if is_unused || same(Some(&draft), target) { self.remove_draft() } else { self.keep_draft() }
    }

    fn remove_draft(&self) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(&self.draft.folder, &self.draft.name, AtFlags::empty())?)
    }

    /// Moves what is at the draft name to the folder for what the restore replaces.
    fn keep_draft(&self) -> io::Result<()> {
        let Some(status) = self.draft.status()? else { return Ok(()) };
        let is_agents = same(self.step.seen.as_ref(), self.step.change.after.as_ref()) && self.step.change.is_certain();
        let has_content = matches!(status.kind, FileType::RegularFile | FileType::Symlink);
        // Plan mode would otherwise keep a whole build for each command.
        if !has_content || self.restore.purpose == Purpose::Planning && is_agents {
            return self.remove_draft();
        }
        let mut to = self.restore.kept.join(decode(self.path.trim_start_matches('/')));
        while to.symlink_metadata().is_ok() {
            to.as_mut_os_string().push("~");
        }
        to.parent().map_or(Ok(()), make_private_dir)?;
        match rustix::fs::renameat(&self.draft.folder, &self.draft.name, CWD, &to) {
            Err(Errno::XDEV) => {
                if let Err(error) = self.copy_draft(&status, &to) {
                    if let Err(error) = std::fs::remove_file(&to) {
                        tracing::debug!(?to, %error, "a part of a kept file may be left");
                    }
                    return Err(error);
                }
                self.remove_draft()
            }
            renamed => Ok(renamed?),
        }
    }

    fn copy_draft(&self, status: &Status, to: &Path) -> io::Result<()> {
        match status.kind {
            FileType::Symlink => std::os::unix::fs::symlink(self.draft.link_target()?, to),
            _ => io::copy(&mut self.draft.open()?, &mut open_private(to)?).map(drop),
        }
    }
}

/// Fails if somebody has taken the new name meanwhile.
pub fn rename_to_free_name(from: &Slot, to: &Slot) -> io::Result<()> {
    match rustix::fs::renameat_with(&from.folder, &from.name, &to.folder, &to.name, RenameFlags::NOREPLACE) {
        // Network file systems lack the flag.
        Err(Errno::INVAL) if to.status()?.is_none() => {
            Ok(rustix::fs::renameat(&from.folder, &from.name, &to.folder, &to.name)?)
        }
        Err(Errno::EXIST | Errno::INVAL) => Err(io::Error::other(CHANGED_MEANWHILE)),
        renamed => Ok(renamed?),
    }
}

/// Swaps what the two names hold, in one step if the file system can.
fn exchange(slot: &Slot, draft: &Slot) -> io::Result<()> {
    match rustix::fs::renameat_with(&slot.folder, &slot.name, &draft.folder, &draft.name, RenameFlags::EXCHANGE) {
        // Where the file system lacks the flag, the name is free for a moment.
        Err(Errno::INVAL) => {
            let third = draft.beside(Path::new(&draft.name).with_extension("old.tmp"))?;
            rename_to_free_name(slot, &third)?;
            let placed = rename_to_free_name(draft, slot);
            rustix::fs::renameat(&third.folder, &third.name, &draft.folder, &draft.name)?;
            placed
        }
        exchanged => Ok(exchanged?),
    }
}
