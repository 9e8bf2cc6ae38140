//! One system call of a command, which the kernel holds until Progent has answered (seccomp user notification).
//!
//! Invariant: a call that is let go on may have other arguments by then, so nothing may be allowed by letting it.
#![allow(unsafe_code, reason = "seccomp user notification is a set of raw system calls")]

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use rustix::io::Errno;
use rustix::net::{ipproto, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

const PAGE_BYTES: u64 = 4096;

/// Its thread waits. Dropping it lets the call go on.
pub struct Syscall {
    listener: Arc<OwnedFd>,
    request: libc::seccomp_notif,
    reply: Reply,
}

enum Reply {
    GoOn,
    Result(Result<i64, Errno>),
    Sent,
}

/// Has the kernel switch straight between a command and its listener, from Linux 6.6. It only saves time.
pub fn share_one_processor(listener: &OwnedFd) {
    const SET_FLAGS: libc::Ioctl = 0x4008_2104;
    const SYNC_WAKE_UP: libc::c_ulong = 1;
    // SAFETY: the request takes a number.
    unsafe { libc::ioctl(listener.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
}

impl Syscall {
    /// Blocks unless a call is waiting. Gives nothing if its thread has been killed meanwhile.
    pub(super) fn receive(listener: &Arc<OwnedFd>) -> Option<Self> {
        // SAFETY: the struct is plain numbers, which the kernel wants zeroed and then fills in.
        let mut request: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        let status = unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut request) };
        (status == 0).then(|| Self { listener: listener.clone(), request, reply: Reply::GoOn })
    }

    pub(super) fn number(&self) -> libc::c_long {
        self.request.data.nr.into()
    }

    pub(super) fn arguments(&self) -> [u64; 6] {
        self.request.data.args
    }

    /// The calling thread, as Progent's `/proc` knows it.
    pub(super) fn thread(&self) -> u32 {
        self.request.pid
    }

    /// Fills `bytes` from the caller's memory, or gives nothing.
    pub(super) fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        let remote = libc::iovec { iov_base: address as *mut _, iov_len: bytes.len() };
        // SAFETY: at most `bytes.len()` bytes are written, and the other pointer is followed only by the kernel.
        let read = unsafe { libc::process_vm_readv(self.request.pid as i32, &local, 1, &remote, 1, 0) };
        (usize::try_from(read) == Ok(bytes.len())).then_some(())
    }

    /// A string in the caller's memory that is no longer than a path, without its zero byte.
    pub(super) fn read_text(&self, address: u64) -> Option<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < libc::PATH_MAX as usize {
            let start = text.len();
            let at = address.checked_add(start as u64)?;
            // Most paths are short, and the page after a string need not be mapped.
            text.resize(start + (PAGE_BYTES - at % PAGE_BYTES).min(512) as usize, 0);
            self.read(at, &mut text[start..])?;
            if let Some(end) = memchr::memchr(0, &text[start..]) {
                text.truncate(start + end);
                return Some(text).filter(|text| text.len() < libc::PATH_MAX as usize);
            }
        }
        None
    }

    /// A number from the caller's `/proc` status.
    pub(super) fn status_field(&self, name: &str, radix: u32) -> Option<u32> {
        // The fields that are needed come first, just after a name of at most 64 bytes.
        let mut status = [0; 256];
        let mut file = std::fs::File::open(format!("/proc/{}/status", self.request.pid)).ok()?;
        let read = io::Read::read(&mut file, &mut status).ok()?;
        let status = String::from_utf8_lossy(&status[..read]);
        u32::from_str_radix(status.lines().find_map(|line| line.strip_prefix(name))?.trim(), radix).ok()
    }

    /// A second descriptor for the one that is the call's first argument.
    pub(super) fn descriptor(&self) -> Option<OwnedFd> {
        let process = pidfd_open(Pid::from_raw(self.status_field("Tgid:", 10)? as i32)?, PidfdFlags::empty()).ok()?;
        // Had the thread died, its number could by now be that of a process outside the sandbox.
        if !self.is_waiting() {
            return None;
        }
        pidfd_getfd(process, self.request.data.args[0] as i32, PidfdGetfdFlags::empty()).ok()
    }

    /// The length of the queue, if this is a `listen`.
    pub fn backlog(&self) -> Option<i32> {
        (self.number() == libc::SYS_listen).then_some(self.request.data.args[1] as i32)
    }

    /// Where a `connect` leads, if that is an internet address.
    pub fn destination(&self) -> Option<SocketAddr> {
        let [_, pointer, length, ..] = self.request.data.args;
        let mut bytes = [0_u8; 24];
        let length = bytes.len().min(length as u32 as usize);
        self.read(pointer, &mut bytes[..length])?;
        let port = u16::from_be_bytes([bytes[2], bytes[3]]);
        match (i32::from(u16::from_ne_bytes([bytes[0], bytes[1]])), length) {
            (libc::AF_INET, 16..) => Some((Ipv4Addr::from(*bytes[4..].first_chunk::<4>()?), port).into()),
            (libc::AF_INET6, 24..) => Some((Ipv6Addr::from(*bytes[8..].first_chunk::<16>()?), port).into()),
            _ => None,
        }
    }

    /// A second descriptor for the call's socket, if that is a TCP socket.
    pub fn socket(&self) -> Option<OwnedFd> {
        self.descriptor().filter(|socket| sockopt::socket_protocol(socket) == Ok(Some(ipproto::TCP)))
    }

    pub fn is_waiting(&self) -> bool {
        // SAFETY: the request reads one number.
        unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &self.request.id) == 0 }
    }

    /// Ends the call with `result`, in place of running it.
    pub fn finish(mut self, result: rustix::io::Result<()>) {
        self.reply = Reply::Result(result.map(|()| 0));
    }

    /// Ends an open by giving the caller `file`.
    ///
    /// The kernel does not run a program that anybody has open for writing. So if the file `may_be_run`, the caller
    /// goes on only once our own descriptor is closed.
    pub(super) fn finish_with(mut self, file: OwnedFd, close_on_exec: bool, may_be_run: bool) {
        let request = libc::seccomp_notif_addfd {
            id: self.request.id,
            flags: if may_be_run { 0 } else { libc::SECCOMP_ADDFD_FLAG_SEND as u32 },
            srcfd: file.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: the request reads that struct, and the descriptor in it is open.
        self.reply = match unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &request) }
        {
            -1 => Reply::Result(Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO))),
            descriptor if may_be_run => Reply::Result(Ok(descriptor.into())),
            _ => Reply::Sent,
        };
        drop(file);
    }
}

impl Drop for Syscall {
    fn drop(&mut self) {
        let mut response = libc::seccomp_notif_resp { id: self.request.id, val: 0, error: 0, flags: 0 };
        match self.reply {
            Reply::Sent => return,
            Reply::GoOn => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Reply::Result(Ok(value)) => response.val = value,
            Reply::Result(Err(error)) => response.error = -error.raw_os_error(),
        }
        // SAFETY: the request reads that struct. It fails only if the thread no longer waits.
        unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
    }
}
