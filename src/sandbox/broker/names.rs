//! Renames and links for a command.
//!
//! Invariant: a folder is renamed only if everything in it may lose its old path and have its new one.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, Dir, FileType, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};

use super::files;
use super::guard::{Action, Write};
use super::target::Target;
use super::writer::{Writer, copy, replace_by_copy};
use crate::common::state::lock;

pub fn link(writer: &mut Writer, from: &Target, to: &Target) -> Result<()> {
    let held = writer.held_for(from)?;
    let source = held.as_ref().unwrap_or(from);
    let kind = source.existing()?;
    if kind == FileType::Directory {
        return Err(Errno::PERM);
    }
    // A second name would be a way to read or write the file that its first name does not allow.
    if held.is_none() && writer.holds(&from.write(Action::LinkFrom, kind))? {
        return Err(Errno::ACCESS);
    }
    let is_copied = held.is_some() || to.status.is_none() && writer.holds(&to.write(Action::Place, kind))?;
    files::make(writer, to, kind, |place| match is_copied {
        true => copy(source, place),
        false => rustix::fs::linkat(
            rustix::fs::CWD,
            from.handle()?.path(),
            &place.folder,
            &place.name,
            AtFlags::SYMLINK_FOLLOW,
        ),
    })?;
    if let Some(status) = from.status {
        writer.links.entry(status.st_ino).or_default().extend([from.path.clone(), to.path.clone()]);
    }
    Ok(())
}

pub fn rename(writer: &mut Writer, from: &Target, to: &Target, flags: RenameFlags) -> Result<()> {
    let held = writer.held_for(from)?;
    let kind = held.as_ref().unwrap_or(from).existing()?;
    let is_taken = to.status.is_some() || writer.held_for(to)?.is_some();
    let exchanges = flags.contains(RenameFlags::EXCHANGE);
    let is_folder = kind == FileType::Directory;
    // The kernel never sees this call, so the errors that it would have given are given here.
    match () {
        () if flags.contains(RenameFlags::WHITEOUT) || exchanges && flags.contains(RenameFlags::NOREPLACE) => {
            return Err(Errno::INVAL);
        }
        () if is_taken && flags.contains(RenameFlags::NOREPLACE) => return Err(Errno::EXIST),
        () if from.path == to.path => return Ok(()),
        () if to.path.starts_with(&from.path) => return Err(Errno::INVAL),
        () if exchanges => return exchange(writer, from, to),
        () if !is_folder && to.has_slash => return Err(Errno::NOTDIR),
        () if !is_folder && to.is_folder() => return Err(Errno::ISDIR),
        () if is_folder && is_taken && !to.is_folder() => return Err(Errno::NOTDIR),
        () if to.is_folder() && !entries(to)?.is_empty() => return Err(Errno::NOTEMPTY),
        () => {}
    }
    match held {
        Some(held) => rename_held(writer, &held, from, to),
        None => rename_on_disk(writer, from, to, flags),
    }
}

/// Renames a file whose content is `held` aside.
fn rename_held(writer: &mut Writer, held: &Target, from: &Target, to: &Target) -> Result<()> {
    let write = to.write(Action::Place, held.existing()?);
    if writer.holds(&write)? {
        writer.guard.hold(&to.path);
        lock(&writer.held).rename(&from.path, &to.path)?;
    } else {
        writer.change(&[write], || replace_by_copy(held, to))?;
        lock(&writer.held).discard(&from.path)?;
    }
    // The command has moved the file away, and not only what it wrote for it.
    if from.status.is_some() { files::remove(writer, from, false) } else { Ok(()) }
}

fn rename_on_disk(writer: &mut Writer, from: &Target, to: &Target, flags: RenameFlags) -> Result<()> {
    let mut writes = Vec::new();
    let mut to_hold = Vec::new();
    for Move { leaving, arriving } in moves(writer, from, to)? {
        // Only a refusal counts for the old name, since there is nothing to hold aside for it.
        writer.holds(&leaving)?;
        match writer.holds(&arriving)? {
            true => to_hold.push((leaving, arriving.path)),
            false => writes.extend([leaving, arriving]),
        }
    }
    let already_held = lock(&writer.held).moving(&from.path, &to.path);
    // What is held moves along, so the guard may refuse its new path too.
    for (_, path) in &already_held {
        writer.holds(&Write {
            path: path.clone(),
            action: Action::Place,
            kind: FileType::RegularFile,
            exists: false,
        })?;
    }
    if !to_hold.is_empty() {
        // Files are taken aside before the rename, so the usual cause of a failure is ruled out first.
        for parent in [&from.folder, &to.folder] {
            rustix::fs::accessat(parent, ".", Access::WRITE_OK, AtFlags::EACCESS)?;
        }
    }
    for (leaving, path) in to_hold {
        take_aside(writer, leaving, &path)?;
    }
    if !writes.is_empty() {
        writer.change(&writes, || rustix::fs::renameat_with(&from.folder, &from.name, &to.folder, &to.name, flags))?;
    }
    if let Some(status) = from.status.filter(|status| status.st_nlink > 1 && !from.is_folder()) {
        writer.links.entry(status.st_ino).or_default().push(to.path.clone());
    }
    for (old, new) in already_held {
        writer.guard.hold(&new);
        lock(&writer.held).rename(&old, &new)?;
    }
    Ok(())
}

/// Takes a file out of the workspace, to be held for `path`.
fn take_aside(writer: &mut Writer, leaving: Write, path: &Path) -> Result<()> {
    let source = writer.tree.target(&leaving.path)?;
    writer.guard.hold(path);
    let held = lock(&writer.held).fresh(path)?;
    writer.change(&[Write { action: Action::Remove, ..leaving }], || {
        // Moved whole, it still gets what the command writes through a descriptor that it has. A file with another
        // name must be copied, since what is held is written with no further question.
        let is_alone =
            source.status.is_some_and(|status| status.st_nlink == 1) && source.kind() == Some(FileType::RegularFile);
        if is_alone && rustix::fs::renameat(&source.folder, &source.name, &held.folder, &held.name).is_ok() {
            return Ok(());
        }
        copy(&source, &held)?;
        rustix::fs::unlinkat(&source.folder, &source.name, AtFlags::empty())
    })
}

fn exchange(writer: &mut Writer, one: &Target, other: &Target) -> Result<()> {
    let mut writes = Vec::new();
    other.existing()?;
    for Move { leaving, arriving } in moves(writer, one, other)?.into_iter().chain(moves(writer, other, one)?) {
        if writer.holds(&leaving)? || writer.holds(&arriving)? {
            // Programs take this for a file system that cannot exchange, and fall back to plain renames.
            return Err(Errno::INVAL);
        }
        writes.extend([Write { action: Action::Remove, ..leaving }, arriving]);
    }
    writer.change(&writes, || {
        rustix::fs::renameat_with(&one.folder, &one.name, &other.folder, &other.name, RenameFlags::EXCHANGE)
    })
}

/// What a rename does to the old path and to the new path of one file.
struct Move {
    leaving: Write,
    arriving: Write,
}

/// What a rename does to `from` and to everything in it.
fn moves(writer: &Writer, from: &Target, to: &Target) -> Result<Vec<Move>> {
    let kind = from.existing()?;
    let mut moves = vec![Move { leaving: from.write(Action::MoveAway, kind), arriving: to.write(Action::Place, kind) }];
    let mut next = 0;
    while let Some(Move { leaving, arriving }) = moves.get(next) {
        next += 1;
        if leaving.kind != FileType::Directory {
            continue;
        }
        // A folder that cannot be listed may hold anything, so the error ends the rename.
        let inside = entries(&writer.tree.target(&leaving.path)?)?.into_iter().map(|(name, kind)| Move {
            leaving: Write { path: leaving.path.join(&name), action: Action::MoveAway, kind, exists: true },
            arriving: Write { path: arriving.path.join(&name), action: Action::Place, kind, exists: false },
        });
        moves.extend(Vec::from_iter(inside));
    }
    Ok(moves)
}

fn entries(folder: &Target) -> Result<Vec<(PathBuf, FileType)>> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let opened = rustix::fs::openat(&folder.folder, &folder.name, flags, Mode::empty())?;
    let mut entries = Vec::new();
    for entry in Dir::read_from(&opened)? {
        let entry = entry?;
        let name = std::ffi::OsStr::from_bytes(entry.file_name().to_bytes());
        let kind = match entry.file_type() {
            _ if name == "." || name == ".." => continue,
            FileType::Unknown => {
                FileType::from_raw_mode(rustix::fs::statat(&opened, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode)
            }
            kind => kind,
        };
        entries.push((name.into(), kind));
    }
    Ok(entries)
}
