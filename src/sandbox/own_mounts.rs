//! Gives Progent itself a view of the file system of its own, in which a draft's copy can lie over the workspace.
//!
//! Invariant: no mount that is made here is seen by any program but this one and those that it starts.
#![allow(unsafe_code, reason = "unshare has no safe wrapper")]

use std::ffi::CString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::mount::MountPropagationFlags;
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::namespace::Namespace;
use super::stage::{checked, set_read_only};
use crate::common::state::about;
use crate::workspace::programs::Programs;

pub struct OwnMounts(());

impl OwnMounts {
    /// The program must not have started a thread yet.
    pub fn enter(programs: &Programs) -> io::Result<Self> {
        // Only root may do this by itself. Anyone else needs a user namespace, which a system may license to bubblewrap alone.
        if unshare_mounts().is_err() {
            let namespace = Namespace::new(&programs.find("bwrap")?)?;
            rustix::thread::move_into_link_name_space(namespace.descriptors()[0].as_fd(), None)?;
            unshare_mounts()?;
        }
        rustix::mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        Ok(Self(()))
    }

    pub fn bind(&self, source: &Path, target: &Path) -> io::Result<()> {
        rustix::mount::mount_bind_recursive(source, target).map_err(io::Error::from).map_err(about(target))
    }

    /// What is mounted below it stays as it is.
    pub fn make_read_only(&self, target: &Path) -> io::Result<()> {
        set_read_only(&CString::new(target.as_os_str().as_bytes())?, 0).map_err(about(target))
    }

    /// Gives up the privileges of the user namespace, with which the write broker could do more than a command's user.
    pub fn finish(self) -> io::Result<()> {
        if rustix::process::geteuid().is_root() {
            return Ok(());
        }
        let none = CapabilitySet::empty();
        Ok(rustix::thread::set_capabilities(
            None,
            CapabilitySets { effective: none, permitted: none, inheritable: none },
        )?)
    }
}

fn unshare_mounts() -> io::Result<()> {
    // SAFETY: no descriptors are unshared.
    checked(unsafe { libc::unshare(libc::CLONE_NEWNS) }.into())
}
