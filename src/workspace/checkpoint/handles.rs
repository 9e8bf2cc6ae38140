//! Reaches into the workspace one name at a time and through no symlink, so that a planted one leads nowhere.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::Component;

use cap_std::fs::Dir;

use super::snapshot::decode;
use crate::workspace::open::open_folder;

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
        folder = open_folder(&folder, part)?;
    }
    Ok((folder, name.to_owned()))
}
