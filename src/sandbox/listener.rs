//! The thread that takes one command's system calls: writes go to its broker, and sockets to the network.
//!
//! Invariant: if this thread stops, each call that it would have got fails.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::RecvFlags;
use tokio::sync::{mpsc, oneshot};

use super::broker::{Broker, Brokering};
use super::filter::Notifying;
use super::namespace::{receive_descriptor, send_descriptor};
use super::syscalls::{Syscall, share_one_processor};

/// After a write, the broker looks this soon for files that have been closed, and then ever less often.
const FIRST_PAUSE_NANOS: i64 = 1_000_000;
const LONGEST_PAUSE_NANOS: i64 = 32_000_000;

pub struct Listener {
    /// Closing it tells the thread to end.
    stop: io::PipeWriter,
    ended: oneshot::Receiver<()>,
}

impl Listener {
    /// Also gives what installs the filter, to be run in the child just before `exec`.
    pub fn start(
        brokering: Option<Brokering>,
        sockets: mpsc::UnboundedSender<Syscall>,
    ) -> io::Result<(Self, impl Fn() -> io::Result<()> + Send + use<>)> {
        let (ours, theirs) = UnixStream::pair()?;
        let (stopped, stop) = io::pipe()?;
        let (has_ended, ended) = oneshot::channel();
        let is_needed = brokering.is_some();
        let filter = Notifying::new(is_needed, brokering.as_ref().is_some_and(|it| it.stand_in.is_some()));
        std::thread::Builder::new().name("listener".to_owned()).spawn(move || {
            // The broker is made here, since it gives up this thread's privileges.
            match brokering.map(Broker::new).transpose() {
                Ok(broker) => match rustix::io::retry_on_intr(|| receive(&ours)) {
                    Ok(listener) => serve(&Arc::new(listener), &stopped, broker, &sockets),
                    Err(error) => tracing::debug!(%error, "a command gave no listener, so its calls are not followed"),
                },
                Err(error) => tracing::debug!(%error, "the write broker cannot start"),
            }
            drop(has_ended);
        })?;
        let install = move || match filter.install() {
            Some(listener) => send_descriptor(&theirs, listener.as_fd()),
            None if is_needed => Err(io::ErrorKind::Unsupported.into()),
            None => Ok(()),
        };
        Ok((Self { stop, ended }, install))
    }

    /// Returns once no call is being carried out.
    pub async fn end(self) {
        drop(self.stop);
        // Nothing is ever sent. The wait ends when the thread drops its end.
        drop(self.ended.await);
    }
}

fn receive(channel: &UnixStream) -> rustix::io::Result<OwnedFd> {
    let as_errno = |error| rustix::io::Errno::from_io_error(&error).unwrap_or(rustix::io::Errno::IO);
    receive_descriptor(channel, RecvFlags::empty()).map_err(as_errno)
}

/// Takes calls until the command's processes have gone or `stopped` is closed.
fn serve(
    listener: &Arc<OwnedFd>,
    stopped: &io::PipeReader,
    mut broker: Option<Broker>,
    sockets: &mpsc::UnboundedSender<Syscall>,
) {
    share_one_processor(listener);
    let mut pause = FIRST_PAUSE_NANOS;
    loop {
        let mut polled = [PollFd::new(listener, PollFlags::IN), PollFd::new(stopped, PollFlags::IN)];
        // Setting a timer for each call would slow an install down, so there is none unless it is needed.
        let awaits_closes = broker.as_mut().is_some_and(|broker| broker.guard().awaits_closes());
        let timeout = awaits_closes.then_some(Timespec { tv_sec: 0, tv_nsec: pause });
        match rustix::io::retry_on_intr(|| poll(&mut polled, timeout.as_ref())) {
            Ok(0) => {
                if let Some(broker) = &mut broker {
                    broker.guard().idle();
                }
                pause = (pause * 2).min(LONGEST_PAUSE_NANOS);
                continue;
            }
            Ok(_) if polled[0].revents().contains(PollFlags::IN) && polled[1].revents().is_empty() => {}
            // The command's processes have gone, or it has been told to end.
            _ => return,
        }
        let Some(call) = Syscall::receive(listener) else { continue };
        match &mut broker {
            // If the network no longer listens, the call is dropped, and so goes on inside the sandbox.
            _ if [libc::SYS_connect, libc::SYS_listen].contains(&call.number()) => drop(sockets.send(call)),
            Some(broker) => {
                broker.answer(call);
                pause = FIRST_PAUSE_NANOS;
            }
            None => {}
        }
    }
}
