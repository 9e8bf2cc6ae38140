//! One network namespace for all commands, so that a server started by one can be reached by the next.
//!
//! bubblewrap makes it, being the program that a system may have licensed to. Open descriptors then keep it alive.
//!
//! Invariant: Progent itself never enters the namespace. Only its children do, between fork and exec.
#![allow(unsafe_code, reason = "a namespace can be entered only between fork and exec")]

use std::ffi::CString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::ptr::null;
use std::sync::Arc;

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, SocketType,
};

use crate::workspace::programs::Program;

pub struct Namespace {
    /// The user namespace that owns it, and the network namespace itself.
    descriptors: Arc<[OwnedFd; 2]>,
}

impl Namespace {
    pub fn new(bubblewrap: &Program) -> io::Result<Self> {
        let mut holder = bubblewrap
            .command()
            .args(["--unshare-user", "--unshare-net", "--dev-bind", "/", "/", "/bin/sh", "-c", "echo $$; read line"])
            .env_clear()
            // Killed by Ctrl-C while it starts, bubblewrap leaves a child that holds these pipes for ever.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let pid = holder.stdout.take().and_then(|output| BufReader::new(output).lines().next()?.ok());
        let net = pid.map(|pid| File::open(format!("/proc/{pid}/ns/net")));
        let complaint = holder.wait_with_output()?.stderr;
        let net = net.ok_or_else(|| io::Error::other(String::from_utf8_lossy(&complaint).trim().to_owned()))??;
        Ok(Self { descriptors: Arc::new([owner_of(&net)?, net.into()]) })
    }

    /// The namespaces to enter, in order.
    pub fn descriptors(&self) -> &[OwnedFd] {
        &*self.descriptors
    }

    /// Makes `command` start inside.
    pub fn enter(&self, command: &mut Command) {
        let descriptors = self.descriptors.clone();
        // SAFETY: only system calls are made.
        unsafe { command.pre_exec(move || descriptors.iter().try_for_each(join)) };
    }

    /// A fresh TCP socket that lives inside. A program with threads cannot enter, so a child makes it.
    pub fn socket(&self, v6: bool) -> io::Result<tokio::net::TcpSocket> {
        let (ours, theirs) = UnixDatagram::pair()?;
        let make = move || {
            let family = if v6 { AddressFamily::INET6 } else { AddressFamily::INET };
            send_descriptor(&theirs, rustix::net::socket(family, SocketType::STREAM, None)?.as_fd())
        };
        let mut child = idle_child();
        self.enter(child.args(["-c", ":"]).env_clear());
        // SAFETY: `make` makes system calls only, with buffers on the stack.
        unsafe { child.pre_exec(make) }.status()?;
        let socket = std::net::TcpStream::from(receive_descriptor(&ours, RecvFlags::DONTWAIT)?);
        socket.set_nonblocking(true)?;
        Ok(tokio::net::TcpSocket::from_std_stream(socket))
    }

    /// A socket of the family of `address`, made without holding up other tasks.
    pub async fn socket_for(self: Arc<Self>, address: std::net::IpAddr) -> io::Result<tokio::net::TcpSocket> {
        tokio::task::spawn_blocking(move || self.socket(address.is_ipv6())).await?
    }
}

/// Allocates nothing, so it can be called between fork and exec.
pub fn send_descriptor(channel: impl AsFd, descriptor: BorrowedFd<'_>) -> io::Result<()> {
    let descriptors = [descriptor];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    rustix::net::sendmsg(channel, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    Ok(())
}

pub fn receive_descriptor(channel: impl AsFd, flags: RecvFlags) -> io::Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(channel, &mut [IoSliceMut::new(&mut [0])], &mut control, flags | RecvFlags::CMSG_CLOEXEC)?;
    let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = control.drain().next() else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    Ok(descriptors.next().ok_or(io::ErrorKind::InvalidData)?)
}

/// For work that is done between fork and exec.
#[expect(
    clippy::disallowed_methods,
    reason = "the system's own shell, with no variable, and at most told to do nothing"
)]
fn idle_child() -> Command {
    Command::new("/bin/sh")
}

fn join(namespace: &OwnedFd) -> io::Result<()> {
    Ok(rustix::thread::move_into_link_name_space(namespace.as_fd(), None)?)
}

/// The user namespace that owns a namespace.
fn owner_of(namespace: &File) -> io::Result<OwnedFd> {
    const NS_GET_USERNS: u16 = 0xb701;
    // SAFETY: the request takes no argument, and returns a new descriptor that nothing else owns.
    match unsafe { libc::ioctl(namespace.as_raw_fd(), NS_GET_USERNS.into()) } {
        -1 => Err(io::Error::last_os_error()),
        descriptor => Ok(unsafe { OwnedFd::from_raw_fd(descriptor) }),
    }
}

/// Mounts `source` over each of the `targets` in a sandbox that is running. All are paths as its commands see them.
/// `root` is the sandbox's root folder under `/proc`.
pub fn cover_running(root: &Path, source: &Path, targets: &[std::path::PathBuf]) -> io::Result<()> {
    let mounts = File::open(root.with_file_name("ns/mnt"))?;
    let namespaces = [owner_of(&mounts)?, mounts.into()];
    let text = |path: &Path| CString::new(path.as_os_str().as_encoded_bytes());
    let source = text(source)?;
    let targets = targets.iter().map(|target| text(target)).collect::<Result<Vec<_>, _>>()?;
    let cover = move || {
        namespaces.iter().try_for_each(join)?;
        for target in &targets {
            // SAFETY: both paths end in a zero byte, and a bind reads neither of the null pointers.
            let status = unsafe { libc::mount(source.as_ptr(), target.as_ptr(), null(), libc::MS_BIND, null()) };
            // SAFETY: the child has nothing to clear up. A file that has gone again needs no cover.
            if status != 0 && io::Error::last_os_error().kind() != io::ErrorKind::NotFound {
                unsafe { libc::_exit(1) };
            }
        }
        // SAFETY: as above. No program is run, since this process has every privilege over the sandbox.
        unsafe { libc::_exit(0) }
    };
    let mut child = idle_child();
    // SAFETY: `cover` makes system calls only.
    let status = unsafe { child.pre_exec(cover) }.status()?;
    if status.success() { Ok(()) } else { Err(io::Error::other("the mount was refused")) }
}
