//! Makes a large plan's mounts before bubblewrap starts, which then takes them all over in one bind.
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

/// Up to this many mounts, bubblewrap is as quick by itself.
const FEW: usize = 64;

/// A second view of the workspace, in `folder`, with mounts on it.
pub struct Stage {
    pub folder: PathBuf,
    root: PathBuf,
    /// The source, the target, and whether it is read-only.
    binds: Vec<(CString, CString, bool)>,
}

impl Stage {
    /// Nothing if the covers are few, or if the kernel is older than 5.12 and cannot make a whole tree read-only.
    pub fn new(plan: &Plan, scratch: &Path) -> io::Result<Option<Self>> {
        let Some(workspace) = plan.workspace.as_ref().filter(|_| plan.covers.0.len() > FEW) else { return Ok(None) };
        if make_read_only(c"").is_err_and(|error| error.raw_os_error() == Some(libc::ENOSYS)) {
            return Ok(None);
        }
        let mut stage = Self { folder: scratch.join("stage"), root: workspace.root.clone(), binds: Vec::new() };
        crate::common::state::make_private_dir(&stage.folder)?;
        stage.bind(&workspace.root, Path::new(""), false)?;
        Ok(Some(stage))
    }

    /// Takes the mount over if it is a bind inside the workspace, and says whether it did.
    pub fn take(&mut self, mount: &Mount) -> io::Result<bool> {
        let MountKind::Bind { source, is_writable, .. } = &mount.kind else { return Ok(false) };
        let Ok(inside) = mount.target.strip_prefix(&self.root) else { return Ok(false) };
        self.bind(source, inside, !is_writable).map(|()| true)
    }

    fn bind(&mut self, source: &Path, relative: &Path, read_only: bool) -> io::Result<()> {
        let text = |path: &Path| CString::new(path.as_os_str().as_bytes());
        self.binds.push((text(source)?, text(&self.folder.join(relative))?, read_only));
        Ok(())
    }

    /// For the child, once it has entered a user namespace and so may mount. It neither allocates nor locks.
    pub fn mount(&self) -> io::Result<()> {
        // SAFETY: no descriptors are unshared. Mounts do not spread from here to a more privileged namespace.
        checked(unsafe { libc::unshare(libc::CLONE_NEWNS) }.into())?;
        for (source, target, read_only) in &self.binds {
            let flags = libc::MS_BIND | libc::MS_REC;
            // SAFETY: both paths end in a zero byte, and a bind reads neither of the null pointers.
            match checked(unsafe { libc::mount(source.as_ptr(), target.as_ptr(), null(), flags, null()) }.into()) {
                // A file that has gone since the scan needs no cover.
                Err(_) if rustix::fs::lstat(&**target).is_err_and(|why| why == rustix::io::Errno::NOENT) => {}
                Ok(()) if *read_only => make_read_only(target)?,
                other => other?,
            }
        }
        Ok(())
    }
}

fn make_read_only(target: &CStr) -> io::Result<()> {
    let change = libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let path = target.as_ptr();
    let size = size_of_val(&change);
    // SAFETY: the call only reads the path and `change`, whose size it is given.
    checked(unsafe { libc::syscall(libc::SYS_mount_setattr, libc::AT_FDCWD, path, libc::AT_RECURSIVE, &change, size) })
}

fn checked(status: libc::c_long) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
