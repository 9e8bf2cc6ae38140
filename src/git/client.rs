//! The git helper's client, which runs inside the sandbox, and the messages between the two.
//!
//! A client sends its three standard streams and a [`Request`], and waits for a [`Reply`].

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, Interest};

use crate::sandbox::Streams;

/// Where a command finds the stand-ins.
pub const FOLDER: &str = "/sandbox/broker";
/// The first argument that makes the program a client.
pub const CLIENT_FLAG: &str = "--broker-client";
/// The variable that names the socket of a command's own helper.
pub const SOCKET_VARIABLE: &str = "PROGENT_GIT_HELPER";
const MAX_REQUEST: u64 = 16 << 20;

/// All of it is untrusted.
#[derive(Serialize, Deserialize)]
pub struct Request {
    /// The program that the client stands in for.
    pub program: String,
    pub arguments: Vec<OsString>,
    pub folder: PathBuf,
    /// Git asks a server for its current protocol.
    pub wants_version_2: bool,
    /// A `git push` has started the client. That only chooses the way: a push that goes another has no login.
    pub is_for_push: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Exited(i32),
    /// The client is to become this command, with no more rights than it has.
    Become(Vec<OsString>),
    Refused(String),
}

impl Request {
    pub fn words(&self) -> Vec<String> {
        self.arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect()
    }

    /// The variable by which git asks a server for its current protocol, if the client has it.
    pub fn protocol(&self) -> Option<(&'static str, &'static str)> {
        self.wants_version_2.then_some(("GIT_PROTOCOL", "version=2"))
    }

    /// Has the client run `program` with its own arguments.
    pub fn pass_to(&self, program: impl Into<OsString>) -> Reply {
        Reply::Become([program.into()].into_iter().chain(self.arguments.clone()).collect())
    }

    pub async fn receive(client: &mut tokio::net::UnixStream) -> io::Result<(Self, Streams)> {
        let take_streams = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            rustix::net::recvmsg(&*client, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty())?;
            match control.drain().next() {
                Some(RecvAncillaryMessage::ScmRights(streams)) => Ok(streams.collect::<Vec<_>>()),
                _ => Err(io::ErrorKind::InvalidData.into()),
            }
        };
        let streams = client.async_io(Interest::READABLE, take_streams).await?;
        // No program that Progent starts may inherit a command's streams.
        for stream in &streams {
            rustix::io::fcntl_setfd(stream, rustix::io::FdFlags::CLOEXEC)?;
        }
        let mut text = Vec::new();
        client.take(MAX_REQUEST).read_to_end(&mut text).await?;
        Ok((serde_json::from_slice(&text)?, streams.try_into().map_err(|_| io::ErrorKind::InvalidData)?))
    }
}

/// If this process was started as a client, does that work and gives its exit status.
pub fn run_as_client() -> Option<u8> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|first| first == CLIENT_FLAG)?;
    let program = arguments.next()?.into_string().ok()?;
    let cause = match ask(program, arguments.collect()) {
        Ok(Reply::Exited(status)) => return Some(u8::try_from(status).unwrap_or(u8::MAX)),
        Ok(Reply::Become(words)) => {
            let (program, arguments) = words.split_first()?;
            #[expect(clippy::disallowed_methods, reason = "the client runs inside the sandbox")]
            let error = std::process::Command::new(program).args(arguments).exec();
            format!("{}: {error}", program.display())
        }
        Ok(Reply::Refused(cause)) => cause,
        Err(error) => error.to_string(),
    };
    eprintln!("progent: {cause}");
    Some(128)
}

/// Hands this process's streams and the request to the helper, and waits for its reply.
fn ask(program: String, arguments: Vec<OsString>) -> io::Result<Reply> {
    let socket = std::env::var_os(SOCKET_VARIABLE);
    let helper = UnixStream::connect(socket.ok_or_else(|| io::Error::other(format!("{SOCKET_VARIABLE} is not set")))?)?;
    let streams = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&streams));
    rustix::net::sendmsg(&helper, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    let wants_version_2 = std::env::var_os("GIT_PROTOCOL").is_some_and(|version| version == "version=2");
    let request =
        Request { program, arguments, folder: std::env::current_dir()?, wants_version_2, is_for_push: is_for_push() };
    io::Write::write_all(&mut &helper, &serde_json::to_vec(&request)?)?;
    helper.shutdown(std::net::Shutdown::Write)?;
    Ok(serde_json::from_reader(io::BufReader::new(helper))?)
}

/// Git tells a helper for HTTP nothing of its purpose before it has the address, so the two processes above are asked.
fn is_for_push() -> bool {
    std::iter::successors(Some(std::os::unix::process::parent_id()), |process| parent_of(*process)).take(2).any(is_push)
}

fn parent_of(process: u32) -> Option<u32> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

fn is_push(process: u32) -> bool {
    let line = std::fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default();
    line.split(|byte| *byte == 0).any(|word| word == b"push")
}
