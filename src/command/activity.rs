//! Tells, without a scan, which names have come or gone in the workspace, so that a command's start costs the same in
//! a workspace of any size. Each folder is watched with inotify before it is listed.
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
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::common::state::lock;

/// ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS, F2FS and bcachefs. On others, another machine may change files unseen.
const LOCAL_FILE_SYSTEMS: [u32; 8] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0x2fc1_2fc1, 0xf2f5_2010, 0xca45_1a4e];

pub struct Activity(Mutex<Option<Watches>>);

struct Watches {
    inotify: OwnedFd,
    folders: HashMap<i32, PathBuf>,
    /// Most of the user's allowance is left to their editor and their development server.
    most: usize,
}

impl Activity {
    pub fn new() -> Self {
        let allowance = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
        let most = allowance.trim().parse().unwrap_or(0) / 4;
        let inotify = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok();
        Self(Mutex::new(inotify.map(|inotify| Watches { inotify, folders: HashMap::new(), most })))
    }

    /// `path` is the relative path of the open `folder`.
    pub fn watch(&self, folder: &Dir, path: &Path) {
        let mut slot = lock(&self.0);
        let Some(watches) = &mut *slot else { return };
        let is_local = rustix::fs::fstatfs(folder).is_ok_and(|disk| LOCAL_FILE_SYSTEMS.contains(&(disk.f_type as u32)));
        let events = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ATTRIB;
        // Through its descriptor, so that the folder that is watched is the one that is listed.
        match inotify::add_watch(&watches.inotify, format!("/proc/self/fd/{}", folder.as_raw_fd()), events) {
            Ok(watch) if is_local && watches.folders.len() < watches.most => {
                drop(watches.folders.insert(watch, path.to_owned()))
            }
            // Our watches are given back, and every command then takes a scan.
            _ => *slot = None,
        }
    }

    /// Whether a folder has come, gone or been altered since the last time, or a file that `matters` has come or gone.
    pub fn take(&self, matters: impl Fn(&Path) -> bool) -> bool {
        let Some(Watches { inotify, folders, .. }) = &mut *lock(&self.0) else { return true };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        let mut any = false;
        loop {
            let event = match events.next() {
                Ok(event) => event,
                Err(error) => return any || error != rustix::io::Errno::AGAIN,
            };
            if event.events().contains(ReadFlags::IGNORED) {
                folders.remove(&event.wd());
            }
            // An overflow of the queue belongs to no folder, and an event of a folder's own has no name.
            let path = folders.get(&event.wd()).zip(event.file_name());
            let path = path.map(|(folder, name)| folder.join(OsStr::from_bytes(name.to_bytes())));
            any = any
                || event.events().contains(ReadFlags::ISDIR)
                || !event.events().contains(ReadFlags::ATTRIB) && path.is_none_or(|path| matters(&path));
        }
    }
}

/// Closing an inotify descriptor waits some milliseconds for the kernel, which nothing else need.
impl Drop for Activity {
    fn drop(&mut self) {
        let watches = lock(&self.0).take();
        drop(std::thread::Builder::new().spawn(move || drop(watches)));
    }
}
