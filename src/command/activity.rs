//! Tells, without a scan, which names have come or gone in the workspace, so that a command's start costs the same in
//! a workspace of any size. Each folder is watched with inotify before it is listed.
//!
//! Invariant: whenever events may have been missed, the answer is that anything may have happened.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cap_std::fs::Dir;
use rustix::fs::inotify::{ReadFlags, WatchFlags};

use crate::common::state::lock;
use crate::workspace::inotify::Inotify;

pub struct Activity(Mutex<Option<Watches>>);

struct Watches {
    inotify: Inotify,
    folders: HashMap<i32, PathBuf>,
}

impl Activity {
    pub fn new() -> Self {
        Self(Mutex::new(Inotify::new().map(|inotify| Watches { inotify, folders: HashMap::new() })))
    }

    /// `path` is the relative path of the open `folder`.
    pub fn watch(&self, folder: &Dir, path: &Path) {
        let mut slot = lock(&self.0);
        let Some(Watches { inotify, folders }) = &mut *slot else { return };
        let events = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ATTRIB;
        match inotify.watch(folder, events).filter(|_| folders.len() < inotify.most_watches) {
            Some(watch) => drop(folders.insert(watch, path.to_owned())),
            // Our watches are given back, and every command then takes a scan.
            None => *slot = None,
        }
    }

    /// Whether a folder has come, gone or been altered since the last time, or a file that `matters` has come or gone.
    pub fn take(&self, matters: impl Fn(&Path) -> bool) -> bool {
        let Some(Watches { inotify, folders }) = &mut *lock(&self.0) else { return true };
        let mut any = false;
        let is_complete = inotify.drain(|event| {
            if event.flags.contains(ReadFlags::IGNORED) {
                folders.remove(&event.watch);
            }
            let path = folders.get(&event.watch).zip(event.name).map(|(folder, name)| folder.join(name));
            any = any
                || event.flags.contains(ReadFlags::ISDIR)
                || !event.flags.contains(ReadFlags::ATTRIB) && path.is_none_or(|path| matters(&path));
        });
        any || !is_complete
    }
}
