//! Tells whether another program has a file open, by asking the kernel for a lease on it.
//!
//! Where no lease can be had at all, as on a network file system or for another user's file, the answer is unknown.
#![allow(unsafe_code, reason = "leases have no safe wrapper")]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;

const F_SETSIG: libc::c_int = 10;
const PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSES: usize = 30;

fn control(file: &File, command: libc::c_int, argument: libc::c_int) -> io::Result<libc::c_int> {
    // SAFETY: each command that is used here takes a number, and the descriptor is open.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

/// Whether another descriptor stands in the way of the lease. If none does, `file` has the lease.
fn is_contested(file: &File, lease: libc::c_int) -> Option<bool> {
    // Whoever opens a leased file has its holder signalled. The usual signal would end Progent, and this one is ignored.
    control(file, F_SETSIG, libc::SIGURG).ok()?;
    match control(file, libc::F_SETLEASE, lease) {
        Ok(_) => Some(false),
        Err(error) => (error.kind() == io::ErrorKind::WouldBlock).then_some(true),
    }
}

/// Closing the file is not enough, since a child that we are starting may have its descriptor too.
fn give_up(file: &File) {
    // It fails only if there is no lease.
    drop(control(file, libc::F_SETLEASE, libc::F_UNLCK));
}

/// Whether any other descriptor or mapping can still write to the file.
pub fn has_writer(file: File) -> Option<bool> {
    is_contested(&file, libc::F_RDLCK).inspect(|_| give_up(&file))
}

/// Whether the file has any other descriptor or mapping at all.
pub fn is_open(file: File) -> Option<bool> {
    is_contested(&file, libc::F_WRLCK).inspect(|_| give_up(&file))
}

/// Repeats `attempt` for a moment until it gives something.
///
/// An editor or a watcher opens a file that has just changed only briefly, and so does a child that we are starting.
pub fn patiently<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    attempt().or_else(|| {
        (0..MAX_PAUSES).find_map(|_| {
            std::thread::sleep(PAUSE);
            attempt()
        })
    })
}

/// Repeats an open with `O_NONBLOCK` while a lease turns it away.
///
/// Progent leases each file that a command writes, if only for an instant, and that must not make the file unreadable.
pub fn open_when_free(open: impl Fn() -> rustix::io::Result<OwnedFd>) -> rustix::io::Result<OwnedFd> {
    let opened = patiently(|| Some(open()).filter(|opened| !matches!(opened, Err(Errno::AGAIN))));
    opened.unwrap_or(Err(Errno::AGAIN))
}

/// A file that no other program had open a moment ago. One that opens it now waits until this is dropped.
pub struct Exclusive {
    file: File,
    is_leased: bool,
}

impl Exclusive {
    /// Nothing if another program keeps the file open.
    pub fn take(file: File) -> Option<Self> {
        let contested = patiently(|| Some(is_contested(&file, libc::F_WRLCK)).filter(|answer| *answer != Some(true)))?;
        Some(Self { file, is_leased: contested.is_some() })
    }

    /// Whether another program has tried to open the file since.
    pub fn is_wanted(&self) -> bool {
        self.is_leased && control(&self.file, libc::F_GETLEASE, 0).is_ok_and(|lease| lease != libc::F_WRLCK)
    }
}

impl Drop for Exclusive {
    fn drop(&mut self) {
        give_up(&self.file);
    }
}
