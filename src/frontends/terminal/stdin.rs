//! Reads lines or keys from standard input without changing the terminal's modes. A read can be dropped at any time
//! and loses nothing, since no thread is ever left waiting in it.

use std::io::IsTerminal;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::stdio::stdin;
use rustix::termios::{QueueSelector, tcflush};

pub const POLL_INTERVAL: Duration = Duration::from_millis(15);

#[derive(Default)]
pub struct LineReader {
    unread: Vec<u8>,
}

impl LineReader {
    pub fn is_terminal(&self) -> bool {
        stdin().is_terminal()
    }

    /// Forgets every key typed so far on a terminal.
    pub fn discard_typed(&mut self) -> std::io::Result<()> {
        self.unread.clear();
        Ok(tcflush(stdin(), QueueSelector::IFlush)?)
    }

    /// The bytes that have come so far.
    pub fn take_typed(&mut self) -> Vec<u8> {
        while let Ok(1..) = self.fill() {}
        std::mem::take(&mut self.unread)
    }

    pub fn take_unread(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.unread)
    }

    pub fn put_unread(&mut self, bytes: Vec<u8>) {
        self.unread = bytes;
    }

    /// The next line without its end, or `None` at the end of input.
    pub async fn next(&mut self) -> Option<String> {
        let mut searched = 0;
        let end = loop {
            if let Some(at) = self.unread[searched..].iter().position(|byte| *byte == b'\n') {
                break searched + at + 1;
            }
            searched = self.unread.len();
            match self.fill() {
                Err(Errno::AGAIN | Errno::INTR) => tokio::time::sleep(POLL_INTERVAL).await,
                Ok(1..) => {}
                // A file may lack its last line end, but keys count only once Enter is pressed.
                Ok(0) if !self.unread.is_empty() && !self.is_terminal() => break self.unread.len(),
                Ok(0) | Err(_) => return None,
            }
        };
        let line: Vec<u8> = self.unread.drain(..end).collect();
        Some(String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']).to_owned())
    }

    fn fill(&mut self) -> Result<usize, Errno> {
        if poll(&mut [PollFd::new(&stdin(), PollFlags::IN)], Some(&Timespec::default()))? == 0 {
            return Err(Errno::AGAIN);
        }
        let mut chunk = [0; 8192];
        let length = rustix::io::read(stdin(), &mut chunk)?;
        self.unread.extend_from_slice(&chunk[..length]);
        Ok(length)
    }
}
