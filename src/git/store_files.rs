//! The files of an object store: which have changed, which objects each holds, and how one is linked elsewhere.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::folder::Folder;
use super::id::{Format, Id};
use super::inventory::{Inventory, Paths, Watcher, is_gone};
use super::parts::{loose_object, pack_index};
use crate::common::state::hex;

/// Where a git folder has the objects of Git LFS.
pub const LFS: &str = "lfs/objects/";

/// A real folder of objects, which is watched for changes.
pub struct Source {
    pub folder: PathBuf,
    inventory: Inventory,
    /// What has changed since the last update.
    pub pending: Paths,
}

impl Source {
    /// Only the folders that it `enters` are watched.
    pub fn new(watcher: &Watcher, folder: &Path, enters: fn(&str) -> bool) -> io::Result<Self> {
        Ok(Self {
            folder: folder.to_owned(),
            inventory: Inventory::new(watcher, &Folder::open(folder)?.dir, enters)?,
            pending: Paths::new(),
        })
    }

    pub fn look_for_changes(&mut self) -> io::Result<()> {
        self.pending.extend(self.inventory.changes()?);
        Ok(())
    }

    pub fn mark_all_pending(&mut self) {
        self.pending.extend(self.inventory.paths().cloned());
    }

    pub fn pending(&self) -> impl Iterator<Item = &str> {
        self.pending.iter().filter_map(|path| path.to_str())
    }

    pub fn all(&self) -> impl Iterator<Item = &str> {
        self.inventory.paths().filter_map(|path| path.to_str())
    }
}

/// The name under which a file of a store is remembered as searched, if it holds objects.
pub fn name_in(path: &str) -> Option<String> {
    loose_object(path).or_else(|| pack_index(path).map(str::to_owned))
}

/// The objects in a loose file, or in the pack that has this index. Nothing if the file has gone.
pub fn ids_in(folder: &Folder, path: &str, format: Format) -> io::Result<Option<Vec<Id>>> {
    if let Some(id) = loose_object(path.trim_start_matches("objects/")) {
        return Ok(Some(vec![id]));
    }
    let Some(index) = folder.bytes(path)? else { return Ok(None) };
    // After the header come 256 counts, of which the last is that of all objects, and then the sorted ids.
    let ids = index.strip_prefix(b"\xfftOc\0\0\0\x02").and_then(|rest| {
        let count = u32::from_be_bytes(rest.get(1020..1024)?.try_into().ok()?) as usize;
        rest.get(1024..1024 + count * format.length())
    });
    let ids = ids.ok_or_else(|| io::Error::other(format!("{path} is damaged, or of a version before 2")))?;
    Ok(Some(ids.chunks(format.length()).map(hex).collect()))
}

/// Gives the regular file a second name, or a copy where that cannot be. What has the name already stays.
pub fn link(from: &Path, to: &Path) -> io::Result<()> {
    if to.exists() || !from.symlink_metadata().is_ok_and(|found| found.is_file()) {
        return Ok(());
    }
    let folder = to.parent().unwrap_or(to);
    fs::create_dir_all(folder)?;
    if fs::hard_link(from, to).is_ok() {
        return Ok(());
    }
    // Git clears away a file of such a name if a kill leaves it behind.
    let draft = tempfile::Builder::new().prefix("tmp_obj_").tempfile_in(folder)?;
    unless_gone(fs::copy(from, draft.path()).and_then(|_| draft.into_temp_path().persist(to).map_err(|it| it.error)))
}

/// The person's git may pack or prune its objects at any time, and the next update learns of that.
pub fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if is_gone(&error) { Ok(()) } else { Err(error) })
}
