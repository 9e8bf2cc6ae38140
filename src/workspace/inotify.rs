//! Watches folders with inotify, where that can be relied on.

use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use cap_std::fs::Dir;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

/// ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS, F2FS and bcachefs. On others, another machine may change files unseen.
const LOCAL_FILE_SYSTEMS: [u32; 8] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0x2fc1_2fc1, 0xf2f5_2010, 0xca45_1a4e];

pub struct Inotify {
    /// It is there until this is dropped.
    descriptor: Option<OwnedFd>,
    /// Most of the user's allowance is left to their editor and their development server.
    pub most_watches: usize,
}

pub struct Event<'a> {
    /// An overflow of the queue belongs to no watch.
    pub watch: i32,
    pub flags: ReadFlags,
    /// An event of the watched folder's own has none.
    pub name: Option<&'a OsStr>,
}

impl Inotify {
    pub fn new() -> Option<Self> {
        let allowance = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
        let descriptor = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok()?;
        Some(Self { descriptor: Some(descriptor), most_watches: allowance.trim().parse().unwrap_or(0) / 4 })
    }

    /// Gives the number of the watch, unless the folder's events could be missed.
    pub fn watch(&self, folder: &Dir, events: WatchFlags) -> Option<i32> {
        let disk = rustix::fs::fstatfs(folder).ok()?;
        LOCAL_FILE_SYSTEMS.contains(&(disk.f_type as u32)).then_some(())?;
        // Through its descriptor, so that the folder that is watched is the one that is listed.
        inotify::add_watch(self.descriptor.as_ref()?, format!("/proc/self/fd/{}", folder.as_raw_fd()), events).ok()
    }

    /// Gives `take` each event since the last time. Says whether those were all that happened.
    pub fn drain(&self, mut take: impl FnMut(Event<'_>)) -> bool {
        let Some(descriptor) = &self.descriptor else { return false };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(descriptor, &mut buffer);
        let mut has_overflowed = false;
        loop {
            let event = match events.next() {
                Ok(event) => event,
                Err(error) => return error == rustix::io::Errno::AGAIN && !has_overflowed,
            };
            has_overflowed |= event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            take(Event { watch: event.wd(), flags: event.events(), name });
        }
    }
}

/// Closing an inotify descriptor waits some milliseconds for the kernel, which nothing else need.
impl Drop for Inotify {
    fn drop(&mut self) {
        let descriptor = self.descriptor.take();
        // With no thread to be had, it is closed here.
        drop(std::thread::Builder::new().spawn(move || drop(descriptor)));
    }
}
