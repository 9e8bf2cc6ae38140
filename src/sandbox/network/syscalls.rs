//! Holds a command's `connect` and `listen` calls until Progent has looked at them, by seccomp user notification.
//!
//! A command that makes neither call is never held.
//!
//! Invariant: this confines nothing. A call that goes on, whatever its arguments have become since they were read, acts
//! on a socket of the sandbox's namespace. No socket of the host is ever handed in.
#![allow(unsafe_code, reason = "seccomp user notification is a set of raw system calls")]

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{ipproto, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::namespace::{receive_descriptor, send_descriptor};
use crate::sandbox::process::BeforeExec;

/// The calls of one command.
pub struct Syscalls(Arc<AsyncFd<OwnedFd>>);

/// One call, whose thread waits. Dropping it lets the call go on.
pub struct Syscall {
    listener: Arc<AsyncFd<OwnedFd>>,
    request: libc::seccomp_notif,
    result: Option<rustix::io::Result<()>>,
}

impl Syscalls {
    /// Gives what installs the filter as a command starts, and a future that is ready once it has.
    pub fn prepare() -> io::Result<(BeforeExec, impl Future<Output = io::Result<Self>>)> {
        let (ours, theirs) = UnixDatagram::pair()?;
        // The kernel allows one such filter, and some container runtimes have taken it. The command then runs without.
        let install = move || match install_filter() {
            Some(listener) => send_descriptor(&theirs, listener.as_fd()),
            None => theirs.send(&[0]).map(drop),
        };
        let ours = readable(ours.into())?;
        Ok((Box::new(install), async move {
            let listener = ours.async_io(Interest::READABLE, |ours| receive_descriptor(ours)).await?;
            Ok(Self(Arc::new(readable(listener)?)))
        }))
    }

    /// Nothing once all of the command's processes have gone.
    pub async fn next(&self) -> Option<Syscall> {
        loop {
            let mut ready = self.0.readable().await.ok()?;
            // Receiving blocks when no call waits, whatever the descriptor's flags say.
            let mut polled = [PollFd::new(self.0.get_ref(), PollFlags::IN)];
            rustix::io::retry_on_intr(|| poll(&mut polled, Some(&Timespec::default()))).ok()?;
            if polled[0].revents().contains(PollFlags::IN) {
                // SAFETY: the struct is plain numbers, which the kernel wants zeroed and then fills in.
                let mut request: libc::seccomp_notif = unsafe { std::mem::zeroed() };
                if unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut request) } == 0 {
                    return Some(Syscall { listener: self.0.clone(), request, result: None });
                }
            } else if ready.ready().is_read_closed() {
                return None;
            } else {
                ready.clear_ready();
            }
        }
    }
}

impl Syscall {
    /// The length of the queue, if this is a `listen`.
    pub fn backlog(&self) -> Option<i32> {
        (libc::c_long::from(self.request.data.nr) == libc::SYS_listen).then_some(self.request.data.args[1] as i32)
    }

    /// Where a `connect` leads, if that is an internet address.
    pub fn destination(&self) -> Option<SocketAddr> {
        let ([_, pointer, length, ..], mut bytes) = (self.request.data.args, [0_u8; 24]);
        let iov_len = bytes.len().min(length as u32 as usize);
        let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len };
        let remote = libc::iovec { iov_base: pointer as *mut _, iov_len };
        // SAFETY: at most `bytes.len()` bytes are written, and the other pointer is followed only by the kernel.
        let read = unsafe { libc::process_vm_readv(self.request.pid as i32, &local, 1, &remote, 1, 0) };
        let port = u16::from_be_bytes([bytes[2], bytes[3]]);
        match (i32::from(u16::from_ne_bytes([bytes[0], bytes[1]])), read) {
            (libc::AF_INET, 16..) => Some((Ipv4Addr::from(*bytes[4..].first_chunk::<4>()?), port).into()),
            (libc::AF_INET6, 24..) => Some((Ipv6Addr::from(*bytes[8..].first_chunk::<16>()?), port).into()),
            _ => None,
        }
    }

    /// A second descriptor for the call's socket, if that is a TCP socket.
    pub fn socket(&self) -> Option<OwnedFd> {
        let status = std::fs::read(format!("/proc/{}/status", self.request.pid)).ok()?;
        let status = String::from_utf8_lossy(&status);
        let process = status.lines().find_map(|line| line.strip_prefix("Tgid:"))?.trim().parse().ok()?;
        let process = pidfd_open(Pid::from_raw(process)?, PidfdFlags::empty()).ok()?;
        // Had the thread died, its number could by now be that of a process outside the sandbox.
        self.is_waiting().then_some(())?;
        let socket = pidfd_getfd(process, self.request.data.args[0] as i32, PidfdGetfdFlags::empty()).ok()?;
        (sockopt::socket_protocol(&socket) == Ok(Some(ipproto::TCP))).then_some(socket)
    }

    pub fn is_waiting(&self) -> bool {
        // SAFETY: the request reads one number.
        unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &self.request.id) == 0 }
    }

    /// Ends the call with `result`, in place of running it.
    pub fn finish(mut self, result: rustix::io::Result<()>) {
        self.result = Some(result);
    }
}

impl Drop for Syscall {
    fn drop(&mut self) {
        let error = self.result.and_then(Result::err).map_or(0, |error| -error.raw_os_error());
        let flags = if self.result.is_none() { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 } else { 0 };
        let response = libc::seccomp_notif_resp { id: self.request.id, val: 0, error, flags };
        // SAFETY: the request reads that struct. It fails only if the thread no longer waits.
        unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
    }
}

fn readable(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an owned descriptor stays open, and the same, for as long as it is owned.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}

/// seccompiler has no action for notifying. Its filters end a process of another architecture, so this one need not.
fn install_filter() -> Option<OwnedFd> {
    use libc::*;
    let step = |code: u32, k: u32, jt| sock_filter { code: code as u16, jt, jf: 0, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, SYS_connect as u32, 2),
        step(BPF_JMP | BPF_JEQ | BPF_K, SYS_listen as u32, 1),
        step(BPF_RET | BPF_K, SECCOMP_RET_ALLOW, 0),
        step(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF, 0),
    ];
    let program = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // The first flag, from Linux 5.19, keeps a signal from interrupting a call that is being carried out for it.
    [SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, 0].into_iter().find_map(|flag| {
        // SAFETY: the program outlives the call, which returns a new descriptor that nothing else owns.
        match unsafe {
            syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER | flag, &program)
        } {
            -1 => None,
            descriptor => Some(unsafe { OwnedFd::from_raw_fd(descriptor as i32) }),
        }
    })
}
