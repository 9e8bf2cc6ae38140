//! Tells, without a scan, that nothing has happened in the workspace, so that a command that changes nothing is cheap.
//!
//! Each folder is watched with inotify before it is listed. A write through `mmap` raises no event, but its close does.
//!
//! Invariant: whenever events may have been missed, the answer is that anything may have happened.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cap_std::fs::Dir;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::common::state::lock;

pub struct Activity(Mutex<Option<Watches>>);

struct Watches {
    inotify: OwnedFd,
    folders: HashMap<i32, PathBuf>,
}

impl Activity {
    pub fn new() -> Self {
        let inotify = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok();
        Self(Mutex::new(inotify.map(|inotify| Watches { inotify, folders: HashMap::new() })))
    }

    /// `path` is the relative path of the open `folder`.
    pub fn watch(&self, folder: &Dir, path: &Path) {
        let mut slot = lock(&self.0);
        let Some(watches) = &mut *slot else { return };
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let contents = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
        // Through its descriptor, so that the folder that is watched is the one that is listed.
        match inotify::add_watch(&watches.inotify, format!("/proc/self/fd/{}", folder.as_raw_fd()), names | contents) {
            Ok(watch) => drop(watches.folders.insert(watch, path.to_owned())),
            // Most likely the user's limit on watches. Ours are given back, and every call then takes a scan.
            Err(_) => *slot = None,
        }
    }

    /// Whether anything but the `expected` paths may have changed since the last time.
    pub fn take(&self, expected: impl Fn(&Path) -> bool) -> bool {
        let Some(Watches { inotify, folders }) = &*lock(&self.0) else { return true };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let (mut events, mut any) = (inotify::Reader::new(inotify, &mut buffer), false);
        loop {
            let event = match events.next() {
                Ok(event) => event,
                Err(error) => return any || error != rustix::io::Errno::AGAIN,
            };
            // An overflow of the queue belongs to no folder.
            let name = OsStr::from_bytes(event.file_name().map_or(&[], |name| name.to_bytes()));
            any = any || folders.get(&event.wd()).is_none_or(|folder| !expected(&folder.join(name)));
        }
    }
}

/// Closing an inotify descriptor waits some milliseconds for the kernel, which a request's end need not.
impl Drop for Activity {
    fn drop(&mut self) {
        let watches = lock(&self.0).take();
        drop(std::thread::Builder::new().spawn(move || drop(watches)));
    }
}
