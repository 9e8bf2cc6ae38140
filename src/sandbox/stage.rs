//! Makes some of a plan's mounts before bubblewrap starts, which then takes them over with the folder that holds them.
//!
//! Bubblewrap reads the whole mount table after each bind, so its time grows with the square of their number.
//!
//! Invariant: the mounts are made in a namespace of the child's own, and if one fails the command does not start.
#![allow(unsafe_code, reason = "mount_setattr and unshare have no safe wrapper")]

use std::ffi::{CStr, CString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::null;

use super::plan::{Mount, MountKind, Plan};

/// Up to this many covers, bubblewrap is as quick by itself.
const FEW: usize = 64;

#[derive(Default)]
pub struct Stage {
    /// The workspace, and where a second view of it lies that has the covers on it.
    workspace: Option<(PathBuf, PathBuf)>,
    binds: Vec<Bind>,
}

struct Bind {
    source: CString,
    target: CString,
    is_read_only: bool,
}

impl Stage {
    /// It takes no covers if they are few, or if the kernel is older than 5.12 and cannot make a whole tree read-only.
    pub fn new(plan: &Plan, scratch: &Path) -> io::Result<Self> {
        let mut stage = Self::default();
        let is_old = || make_read_only(c"").is_err_and(|error| error.raw_os_error() == Some(libc::ENOSYS));
        if let Some(workspace) = plan.workspace.as_ref().filter(|_| plan.covers.0.len() > FEW && !is_old()) {
            let view = scratch.join("stage");
            crate::common::state::make_private_dir(&view)?;
            stage.bind(&workspace.root, &view, false)?;
            stage.workspace = Some((workspace.root.clone(), view));
        }
        Ok(stage)
    }

    /// What bubblewrap is to mount as the workspace, if not the workspace itself.
    pub fn view(&self) -> Option<&Path> {
        self.workspace.as_ref().map(|(_, view)| view.as_path())
    }

    /// Takes the mount over if it blanks a file in `/etc`, as root needs for several, and says whether it did.
    pub fn take_blank(&mut self, mount: &Mount) -> io::Result<bool> {
        let MountKind::Bind { source, .. } = &mount.kind else { return Ok(false) };
        if source != Path::new("/dev/null") || !mount.target.starts_with("/etc") {
            return Ok(false);
        }
        // Bubblewrap makes it read-only with the rest of `/etc`.
        self.bind(source, &mount.target, false).map(|()| true)
    }

    /// Takes the mount over if it is a bind inside the workspace, and says whether it did.
    pub fn take_cover(&mut self, mount: &Mount) -> io::Result<bool> {
        let (MountKind::Bind { source, is_writable, .. }, Some((root, view))) = (&mount.kind, &self.workspace) else {
            return Ok(false);
        };
        let Ok(target) = mount.target.strip_prefix(root).map(|inside| view.join(inside)) else { return Ok(false) };
        self.bind(source, &target, !is_writable).map(|()| true)
    }

    fn bind(&mut self, source: &Path, target: &Path, is_read_only: bool) -> io::Result<()> {
        let text = |path: &Path| CString::new(path.as_os_str().as_bytes());
        self.binds.push(Bind { source: text(source)?, target: text(target)?, is_read_only });
        Ok(())
    }

    /// For the child, once it has entered a user namespace and so may mount. It neither allocates nor locks.
    pub fn mount(&self) -> io::Result<()> {
        if self.binds.is_empty() {
            return Ok(());
        }
        // SAFETY: no descriptors are unshared. Mounts do not spread from here to a more privileged namespace.
        checked(unsafe { libc::unshare(libc::CLONE_NEWNS) }.into())?;
        for Bind { source, target, is_read_only } in &self.binds {
            let flags = libc::MS_BIND | libc::MS_REC;
            // SAFETY: both paths end in a zero byte, and a bind reads neither of the null pointers.
            match checked(unsafe { libc::mount(source.as_ptr(), target.as_ptr(), null(), flags, null()) }.into()) {
                // A file that has gone since the scan needs no cover.
                Err(_) if rustix::fs::lstat(&**target).is_err_and(|why| why == rustix::io::Errno::NOENT) => {}
                Ok(()) if *is_read_only => make_read_only(target)?,
                other => other?,
            }
        }
        Ok(())
    }
}

fn make_read_only(target: &CStr) -> io::Result<()> {
    set_read_only(target, libc::AT_RECURSIVE)
}

pub(super) fn set_read_only(target: &CStr, flags: libc::c_int) -> io::Result<()> {
    let change = libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let path = target.as_ptr();
    let size = size_of_val(&change);
    // SAFETY: the call only reads the path and `change`, whose size it is given.
    checked(unsafe { libc::syscall(libc::SYS_mount_setattr, libc::AT_FDCWD, path, flags, &change, size) })
}

pub(super) fn checked(status: libc::c_long) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
