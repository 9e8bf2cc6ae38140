//! Changes a file's mode through a descriptor, since `chmod` would follow a symlink that has taken its name.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Mutex;

use rustix::fs::{FileType, Mode};

use crate::common::state::lock;

pub fn set_mode(handle: &OwnedFd, mode: u32) -> io::Result<()> {
    Ok(rustix::fs::chmod(proc_path(handle), Mode::from_raw_mode(mode))?)
}

/// Opens a regular file that its owner may not read, as a command could after `chmod`. Its mode is put back.
pub fn open_unreadable(handle: &OwnedFd) -> io::Result<File> {
    // A second thread would take the mode that the first has set for the file's own.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = lock(&ONE_AT_A_TIME);
    let mode = rustix::fs::fstat(handle)?.st_mode;
    if FileType::from_raw_mode(mode) != FileType::RegularFile {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    set_mode(handle, mode | 0o400)?;
    let file = File::open(proc_path(handle));
    set_mode(handle, mode)?;
    file
}

fn proc_path(handle: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}
