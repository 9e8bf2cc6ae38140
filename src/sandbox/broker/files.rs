//! Opens, makes, alters and removes one file for a command, and fails as the kernel would have.

use std::os::fd::OwnedFd;

use rustix::fs::{Access, AtFlags, FileType, Gid, Mode, OFlags, XattrFlags};
use rustix::io::{Errno, Result};

use super::calls::Alteration;
use super::guard::{Action, Ruling};
use super::target::Target;
use super::writer::Writer;
use crate::common::state::lock;

/// Does `make` under the command's umask, so that the kernel applies that, or a folder's default ACL in its place.
pub fn with_umask<T>(umask: u32, make: impl FnOnce() -> T) -> T {
    let own = rustix::process::umask(Mode::from_raw_mode(umask));
    let made = make();
    rustix::process::umask(own);
    made
}

/// Gives nothing for an open that writes to no regular file. The kernel can make that one on the read-only mount, and
/// a pipe would block the broker.
pub fn open(
    writer: &mut Writer,
    target: Target,
    flags: OFlags,
    mode: u32,
    umask: impl Fn() -> u32,
) -> Result<Option<OwnedFd>> {
    if flags.contains(OFlags::TMPFILE) {
        // Programs fall back to a file with a name, which can be judged.
        return Err(Errno::OPNOTSUPP);
    }
    let held = writer.held_for(&target)?;
    let writes = flags.intersects(OFlags::WRONLY | OFlags::RDWR);
    match held.as_ref().unwrap_or(&target).kind() {
        _ if target.has_slash || flags.contains(OFlags::DIRECTORY) => return Ok(None),
        None if !flags.contains(OFlags::CREATE) => return Err(Errno::NOENT),
        Some(_) if flags.contains(OFlags::CREATE | OFlags::EXCL) => return Err(Errno::EXIST),
        Some(FileType::RegularFile) if writes || held.is_some() => {}
        Some(_) if held.is_some() => return Err(Errno::LOOP),
        Some(_) => return Ok(None),
        None => {}
    }
    let opened = writer.modify(target, Action::Open, |target| {
        if target.status.is_some() { open_existing(target, flags) } else { create(target, flags, mode, umask()) }
    });
    opened.map(Some)
}

/// A file that has taken the name since it was judged gives `ESTALE`, so that the call starts over.
fn create(target: &Target, flags: OFlags, mode: u32, umask: u32) -> Result<OwnedFd> {
    let flags = flags | OFlags::EXCL | OFlags::CLOEXEC;
    let made = with_umask(umask, || rustix::fs::openat(&target.folder, &target.name, flags, Mode::from_raw_mode(mode)));
    made.map_err(|error| if error == Errno::EXIST { Errno::STALE } else { error })
}

/// The file is emptied only once it is known to be the one that was judged, and no pipe that has taken its name.
fn open_existing(target: &Target, flags: OFlags) -> Result<OwnedFd> {
    let careful = flags.difference(OFlags::TRUNC | OFlags::CREATE)
        | OFlags::NOFOLLOW
        | OFlags::NONBLOCK
        | OFlags::CLOEXEC
        | OFlags::NOCTTY;
    let file = match rustix::fs::openat(&target.folder, &target.name, careful, Mode::empty()) {
        Err(Errno::NOENT | Errno::AGAIN) => return Err(Errno::STALE),
        opened => opened?,
    };
    target.check_is_same(&file)?;
    rustix::fs::fcntl_setfl(&file, flags)?;
    if flags.intersects(OFlags::WRONLY | OFlags::RDWR) && flags.contains(OFlags::TRUNC) {
        rustix::fs::ftruncate(&file, 0)?;
    }
    Ok(file)
}

/// Answers a command that asks whether it may write, which the read-only mount would always deny.
pub fn access(writer: &mut Writer, target: &Target, mode: u32) -> Result<()> {
    let held = writer.held_for(target)?;
    let file = held.as_ref().unwrap_or(target);
    if writer.guard.rule(&target.write(Action::Probe, file.existing()?)) == Ruling::Refuse {
        return Err(Errno::ACCESS);
    }
    let wanted = Access::from_bits(mode as _).ok_or(Errno::INVAL)?;
    rustix::fs::accessat(&file.folder, &file.name, wanted, AtFlags::EACCESS | AtFlags::SYMLINK_NOFOLLOW)
}

/// Makes a new name. `make` is given where that is to be done.
pub fn make(
    writer: &mut Writer,
    target: &Target,
    kind: FileType,
    make: impl FnOnce(&Target) -> Result<()>,
) -> Result<()> {
    if target.status.is_some() || writer.held_for(target)?.is_some() {
        return Err(Errno::EXIST);
    } else if target.has_slash && kind != FileType::Directory {
        return Err(Errno::NOENT);
    }
    let write = target.write(Action::Place, kind);
    match writer.holds(&write)? {
        false => writer.change(&[write], || make(target)),
        true if matches!(kind, FileType::RegularFile | FileType::Symlink) => make(&writer.hold(target)?),
        // A pipe or a socket has no content that could be shown.
        true => Err(Errno::ACCESS),
    }
}

pub fn remove(writer: &mut Writer, target: &Target, is_folder: bool) -> Result<()> {
    if !is_folder && writer.held_for(target)?.is_some() && target.status.is_none() {
        return lock(&writer.held).discard(&target.path);
    }
    let kind = target.existing()?;
    if is_folder != (kind == FileType::Directory) {
        return Err(if is_folder { Errno::NOTDIR } else { Errno::ISDIR });
    } else if is_folder && lock(&writer.held).has_undecided_in(&target.path) {
        return Err(Errno::NOTEMPTY);
    }
    let write = target.write(Action::Remove, kind);
    // There is nothing to hold aside, and the removal can be put back.
    writer.holds(&write)?;
    let flags = if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
    writer.change(&[write], || rustix::fs::unlinkat(&target.folder, &target.name, flags))?;
    lock(&writer.held).discard(&target.path)
}

pub fn alter(writer: &mut Writer, target: Target, how: &Alteration) -> Result<()> {
    let held = writer.held_for(&target)?;
    let file = held.as_ref().unwrap_or(&target);
    let kind = file.existing()?;
    let status = file.status.ok_or(Errno::NOENT)?;
    let is_own = status.st_uid == rustix::process::geteuid().as_raw();
    let action = match how {
        Alteration::Size(_) if kind == FileType::Directory => return Err(Errno::ISDIR),
        Alteration::Size(_) if kind != FileType::RegularFile => return Err(Errno::INVAL),
        Alteration::Size(_) => Action::Open,
        // The sandbox has one user and one group, so it knows nobody else to give a file to.
        Alteration::Owner { user, .. } if ![u32::MAX, rustix::process::geteuid().as_raw()].contains(user) => {
            return Err(Errno::INVAL);
        }
        Alteration::Owner { group, .. } if ![u32::MAX, rustix::process::getegid().as_raw()].contains(group) => {
            return Err(Errno::INVAL);
        }
        Alteration::Owner { group, .. } if is_own && [u32::MAX, status.st_gid].contains(group) => return Ok(()),
        // A copy would be ours to alter, whoever owns the file.
        Alteration::Mode(_) | Alteration::Owner { .. } if !is_own => return Err(Errno::PERM),
        Alteration::Mode(_) => Action::Alter,
        // The others hold ACLs and labels, whose ids mean something else out here. `cp -a` falls back to `chmod`.
        Alteration::SetAttribute { name, .. } | Alteration::RemoveAttribute { name } if !name.starts_with(b"user.") => {
            return Err(Errno::OPNOTSUPP);
        }
        _ => Action::Annotate,
    };
    writer.modify(target, action, |target| {
        let handle = target.handle()?;
        let path = handle.path();
        match how {
            Alteration::Mode(mode) => rustix::fs::chmod(path, Mode::from_raw_mode(*mode)),
            Alteration::Size(size) => {
                let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
                rustix::fs::ftruncate(file, *size)
            }
            Alteration::Owner { group, .. } => {
                let group = (*group != u32::MAX).then(|| Gid::from_raw(*group));
                rustix::fs::chownat(&handle.0, "", None, group, AtFlags::EMPTY_PATH)
            }
            Alteration::Times(times) => rustix::fs::utimensat(&handle.0, "", times, AtFlags::EMPTY_PATH),
            Alteration::SetAttribute { name, value, flags } => {
                rustix::fs::setxattr(path, &name[..], value, XattrFlags::from_bits_retain(*flags))
            }
            Alteration::RemoveAttribute { name } => rustix::fs::removexattr(path, &name[..]),
        }
    })
}
