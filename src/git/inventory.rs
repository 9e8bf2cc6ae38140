//! Tells which names in a folder tree have changed since the last look.
//!
//! With inotify, a look at a tree in which nothing happened costs nothing. Without it, the tree is walked.
//!
//! Invariant: a name may be reported although it has not changed, and none that has is left out.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use cap_std::fs::Dir;
use rustix::fs::inotify::{ReadFlags, WatchFlags};

use crate::common::state::lock;
use crate::workspace::inotify::Inotify;
use crate::workspace::stamp::{Stamp, now};

/// A folder at this depth counts as a file.
const MAX_DEPTH: usize = 64;

/// Relative to the tree's root. They sort as bytes, so the paths in a folder lie together.
pub type Paths = BTreeSet<OsString>;

/// Shared by all inventories, since a user may have only a few inotify descriptors.
#[derive(Clone)]
pub struct Watcher(Arc<Mutex<Watches>>);

struct Watches {
    inotify: Option<Inotify>,
    /// For each watch, the inventories that have the folder, and its path in each.
    folders: HashMap<i32, BTreeMap<u64, OsString>>,
    /// The paths that have had an event, for each inventory that has missed none.
    pending: HashMap<u64, Paths>,
}

impl Watcher {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Watches {
            inotify: Inotify::new(),
            folders: HashMap::new(),
            pending: HashMap::new(),
        })))
    }

    /// The paths that have had an event, unless some may have been missed. Events are collected again from now on.
    fn take(&self, inventory: u64) -> Option<Paths> {
        let Watches { inotify, folders, pending } = &mut *lock(&self.0);
        let is_complete = inotify.as_ref()?.drain(|event| {
            for (inventory, folder) in folders.get(&event.watch).into_iter().flatten() {
                if let (Some(paths), Some(name)) = (pending.get_mut(inventory), event.name) {
                    paths.insert(Path::new(folder).join(name).into());
                }
            }
            if event.flags.contains(ReadFlags::IGNORED) {
                folders.remove(&event.watch);
            }
        });
        if !is_complete {
            pending.clear();
        }
        pending.insert(inventory, Paths::new())
    }

    /// Says whether the inventory still gets all events.
    fn watch(&self, inventory: u64, folder: &Dir, path: &OsStr) -> bool {
        let Watches { inotify, folders, pending } = &mut *lock(&self.0);
        let events =
            WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MODIFY | WatchFlags::ATTRIB;
        let inotify = inotify.as_ref().filter(|inotify| folders.len() < inotify.most_watches);
        match inotify.and_then(|inotify| inotify.watch(folder, events)) {
            Some(watch) => {
                folders.entry(watch).or_default().insert(inventory, path.to_owned());
            }
            None => {
                // With one folder unwatched, the next look must walk the whole tree.
                pending.remove(&inventory);
            }
        }
        pending.contains_key(&inventory)
    }
}

pub struct Inventory {
    id: u64,
    watcher: Watcher,
    root: Dir,
    /// Whether to look into the folder at a path.
    enters: fn(&str) -> bool,
    entries: BTreeMap<OsString, Seen>,
}

#[derive(Clone, Copy, PartialEq)]
enum Seen {
    Folder,
    /// With the stamp that vouches for it, which is taken only where no events come.
    File(Option<Stamp>),
}

impl Inventory {
    /// Its first look reports everything.
    pub fn new(watcher: &Watcher, root: &Dir, enters: fn(&str) -> bool) -> io::Result<Self> {
        let root = root.try_clone()?;
        Ok(Self { id: fastrand::u64(..), watcher: watcher.clone(), root, enters, entries: BTreeMap::new() })
    }

    /// The files and folders of the last look.
    pub fn paths(&self) -> impl Iterator<Item = &OsString> {
        self.entries.keys()
    }

    /// What has come, gone or been written since the last look.
    pub fn changes(&mut self) -> io::Result<Paths> {
        let mut before = BTreeMap::new();
        let mut after = BTreeMap::new();
        let looked = match self.watcher.take(self.id) {
            Some(events) => events.into_iter().try_for_each(|path| {
                before.extend(self.take_out(&path));
                self.look_at(path, &mut after)
            }),
            None => {
                before = std::mem::take(&mut self.entries);
                self.list(OsStr::new(""), &mut after)
            }
        };
        if let Err(error) = looked {
            // The next look walks the tree, and must still learn what has gone.
            lock(&self.watcher.0).pending.remove(&self.id);
            self.entries.extend(before);
            return Err(error);
        }
        let is_same = |(path, seen): &(&OsString, &Seen)| **seen != Seen::File(None) && before.get(*path) == Some(seen);
        let mut changed = Paths::from_iter(after.iter().filter(|entry| !is_same(entry)).map(|(path, _)| path.clone()));
        changed.extend(before.into_keys().filter(|path| !after.contains_key(path)));
        self.entries.extend(after);
        Ok(changed)
    }

    /// Forgets `path` and everything in it.
    fn take_out(&mut self, path: &OsStr) -> Vec<(OsString, Seen)> {
        // The digit zero is the byte after the slash.
        let [first, end] = [b"/", b"0"].map(|byte| OsStr::from_bytes(&[path.as_bytes(), byte].concat()).to_owned());
        let mut taken = Vec::from_iter(self.entries.extract_if(first..end, |_, _| true));
        taken.extend(self.entries.remove_entry(path));
        taken
    }

    fn look_at(&self, path: OsString, found: &mut BTreeMap<OsString, Seen>) -> io::Result<()> {
        match self.root.symlink_metadata(&path) {
            Ok(metadata) if metadata.is_dir() => self.enter(path, found),
            Ok(_) => {
                found.insert(path, Seen::File(None));
                Ok(())
            }
            Err(error) if is_gone(&error) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn enter(&self, path: OsString, found: &mut BTreeMap<OsString, Seen>) -> io::Result<()> {
        if path.to_str().is_some_and(self.enters) && Path::new(&path).iter().count() < MAX_DEPTH {
            self.list(&path, found).or_else(|error| if is_gone(&error) { Ok(()) } else { Err(error) })?;
        }
        found.insert(path, Seen::Folder);
        Ok(())
    }

    fn list(&self, path: &OsStr, found: &mut BTreeMap<OsString, Seen>) -> io::Result<()> {
        let folder = self.root.open_dir(Path::new(".").join(path))?;
        // It is watched before it is listed, so that no name slips in between.
        let is_watched = self.watcher.watch(self.id, &folder, path);
        let listed_at = now();
        for entry in folder.entries()? {
            let entry = entry?;
            let inside = Path::new(path).join(entry.file_name()).into_os_string();
            if crate::workspace::Kind::of(&entry)? == crate::workspace::Kind::Folder {
                self.enter(inside, found)?;
                continue;
            }
            let stamp = if is_watched { None } else { entry.metadata().ok().map(|metadata| Stamp::of(&metadata)) };
            found.insert(inside, Seen::File(stamp.filter(|stamp| stamp.is_settled(listed_at))));
        }
        Ok(())
    }
}

impl Drop for Inventory {
    fn drop(&mut self) {
        lock(&self.watcher.0).pending.remove(&self.id);
    }
}

pub fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_same_changes_are_found_with_events_and_without() {
        for has_events in [true, false] {
            let root = tempfile::tempdir().unwrap();
            let watcher = Watcher::new();
            lock(&watcher.0).inotify.take_if(|_| !has_events);
            fs::create_dir_all(root.path().join("a/b")).unwrap();
            ["a/b/c", "a-file", "same"].iter().for_each(|name| fs::write(root.path().join(name), "1").unwrap());
            std::thread::sleep(std::time::Duration::from_millis(40));
            let folder = Dir::open_ambient_dir(root.path(), cap_std::ambient_authority()).unwrap();
            let mut inventory = Inventory::new(&watcher, &folder, |path| path != "closed").unwrap();
            assert_eq!(inventory.changes().unwrap().len(), 5);

            fs::rename(root.path().join("a"), root.path().join("z")).unwrap();
            fs::write(root.path().join("a-file"), "2").unwrap();
            fs::create_dir_all(root.path().join("closed/inner")).unwrap();
            fs::write(root.path().join("brief"), "").unwrap();
            fs::remove_file(root.path().join("brief")).unwrap();
            let expected = ["a", "a-file", "a/b", "a/b/c", "closed", "z", "z/b", "z/b/c"];
            assert_eq!(Vec::from_iter(inventory.changes().unwrap()), expected);
            fs::write(root.path().join("z/b/new"), "").unwrap();
            assert!(inventory.changes().unwrap().contains(OsStr::new("z/b/new")));
        }
    }
}
