//! Tells whether another program has a file open, by asking the kernel for a lease on it.
//!
//! Where no lease can be had at all, as on a network file system or for another user's file, the answer is unknown.
#![allow(unsafe_code, reason = "leases have no safe wrapper")]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

const F_SETSIG: libc::c_int = 10;

fn control(file: &File, command: libc::c_int, argument: libc::c_int) -> io::Result<libc::c_int> {
    // SAFETY: each command that is used here takes a number, and the descriptor is open.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

/// Whether another descriptor stands in the way of the lease. If none does, `file` has the lease until it is closed.
fn is_contested(file: &File, lease: libc::c_int) -> Option<bool> {
    // Whoever opens a leased file has its holder signalled. The usual signal would end Progent, and this one is ignored.
    control(file, F_SETSIG, libc::SIGURG).ok()?;
    match control(file, libc::F_SETLEASE, lease) {
        Ok(_) => Some(false),
        Err(error) => (error.kind() == io::ErrorKind::WouldBlock).then_some(true),
    }
}

/// Whether any other descriptor or mapping can still write to the file. The lease goes with `file`, at once.
pub fn has_writer(file: File) -> Option<bool> {
    is_contested(&file, libc::F_RDLCK)
}

/// Whether the file has any other descriptor or mapping at all.
pub fn is_open(file: File) -> Option<bool> {
    is_contested(&file, libc::F_WRLCK)
}

/// A file that no other program had open a moment ago. One that opens it now waits until this is dropped.
pub struct Exclusive {
    file: File,
    is_leased: bool,
}

impl Exclusive {
    /// Nothing if another program has the file open.
    pub fn take(file: File) -> Option<Self> {
        match is_contested(&file, libc::F_WRLCK) {
            Some(true) => None,
            known => Some(Self { file, is_leased: known.is_some() }),
        }
    }

    /// Whether another program has tried to open the file since.
    pub fn is_wanted(&self) -> bool {
        self.is_leased && control(&self.file, libc::F_GETLEASE, 0).is_ok_and(|lease| lease != libc::F_WRLCK)
    }
}
