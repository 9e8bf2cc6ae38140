//! Reaches into the workspace one name at a time and through no symlink, so that a planted one leads nowhere.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Component, Path};

use cap_std::fs::Dir;
use rustix::fs::{Mode, OFlags};

use super::snapshot::decode;
use crate::workspace::MAX_FILE_BYTES;

fn open(folder: &Dir, name: &OsStr, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(folder, name, flags, Mode::empty())?.into())
}

pub fn root(path: &Path) -> io::Result<Dir> {
    Dir::open_ambient_dir(path, cap_std::ambient_authority())
}

pub fn enter(folder: &Dir, name: &OsStr) -> io::Result<Dir> {
    open(folder, name, OFlags::DIRECTORY).map(Dir::from_std_file)
}

/// The content of a regular file within the size limit.
pub fn read(folder: &Dir, name: &OsStr) -> io::Result<Vec<u8>> {
    let file = open(folder, name, OFlags::empty())?;
    let (meta, limit) = (file.metadata()?, MAX_FILE_BYTES as u64);
    if !meta.is_file() {
        return Err(ErrorKind::InvalidInput.into());
    }
    let mut bytes = Vec::with_capacity(meta.len().min(limit) as usize);
    file.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES { Err(ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
}

/// The folder that holds an encoded `path`, and its last name. With `create`, missing folders are made.
pub fn parent(root: &Dir, path: &str, create: bool) -> io::Result<(Dir, OsString)> {
    let path = decode(path);
    let is_inside = path.components().all(|part| matches!(part, Component::Normal(_)));
    let (Some(above), Some(name), true) = (path.parent(), path.file_name(), is_inside) else {
        return Err(io::Error::other("it is not a path inside the workspace"));
    };
    let mut folder = root.try_clone()?;
    for part in above {
        match folder.symlink_metadata(part) {
            Ok(meta) if !meta.is_dir() => return Err(ErrorKind::NotADirectory.into()),
            Err(_) if create => folder.create_dir(part)?,
            _ => {}
        }
        folder = enter(&folder, part)?;
    }
    Ok((folder, name.to_owned()))
}
