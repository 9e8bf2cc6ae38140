//! Reads what a push sends, before any of it leaves.
//!
//! The remote is made to say `no-thin`, so the pack holds each of its objects whole and can be read with no repository.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::id::{Id, is_id, is_null};
use super::run::Git;
use crate::workspace::programs::{input_of, read_all};

/// The largest pack that is held for the question. Hosted services take no larger one.
const MAX_PACK_BYTES: u64 = 2 << 30;
const MAX_COMMANDS_BYTES: usize = 16 << 20;

/// One ref that a push asks the remote to move.
pub struct Update {
    pub old: Id,
    pub new: Id,
    pub name: String,
}

/// A whole push, held back on disk.
pub struct Push {
    pub updates: Vec<Update>,
    pub options: Vec<String>,
    /// All that the command sent, and where the pack starts in that.
    spool: File,
    pack_start: Option<u64>,
}

fn invalid() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "what was sent is not a push that Progent can read")
}

/// One packet with its length before it. A flush has nothing after that.
async fn packet(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut packet = vec![0; 4];
    reader.read_exact(&mut packet).await?;
    let length =
        str::from_utf8(&packet).ok().and_then(|digits| usize::from_str_radix(digits, 16).ok()).ok_or_else(invalid)?;
    packet.resize(length.max(4), 0);
    reader.read_exact(&mut packet[4..]).await?;
    Ok(packet)
}

/// Reads packets up to a flush, as lines of text. Their bytes are added to what has been `sent`.
async fn read_lines(git: &mut (impl AsyncRead + Unpin), sent: &mut Vec<u8>) -> io::Result<Vec<String>> {
    let mut lines = Vec::new();
    loop {
        let packet = packet(git).await?;
        sent.extend(&packet);
        if packet == b"0000" {
            return Ok(lines);
        } else if sent.len() > MAX_COMMANDS_BYTES {
            return Err(invalid());
        }
        lines.push(String::from_utf8_lossy(&packet[4..]).trim_end().to_owned());
    }
}

/// Passes on all that a remote says, with `no-thin` among its capabilities.
pub async fn without_thin(mut remote: impl AsyncRead + Unpin, mut git: impl AsyncWrite + Unpin) -> io::Result<()> {
    loop {
        let packet = packet(&mut remote).await?;
        // The capabilities follow a zero byte after the first ref.
        if packet.contains(&0) {
            let line = [packet[4..].trim_ascii_end(), b" no-thin\n"].concat();
            git.write_all(&[format!("{:04x}", line.len() + 4).as_bytes(), &line].concat()).await?;
            return tokio::io::copy(&mut remote, &mut git).await.map(drop);
        }
        git.write_all(&packet).await?;
    }
}

impl Update {
    /// A line reads `OLD NEW NAME`. The first also has the capabilities, after a zero byte.
    fn parse(line: &str) -> io::Result<Self> {
        let words = line.split('\0').next().unwrap_or_default().splitn(3, ' ');
        match Vec::from_iter(words)[..] {
            [old, new, name] if is_id(old) && is_id(new) => {
                Ok(Self { old: old.into(), new: new.into(), name: name.into() })
            }
            _ => Err(invalid()),
        }
    }
}

impl Push {
    /// `folder` is a private one, on a disk.
    pub async fn read(mut git: impl AsyncRead + Unpin, folder: &Path) -> io::Result<Self> {
        let mut sent = Vec::new();
        let commands = read_lines(&mut git, &mut sent).await?;
        let capabilities = commands.iter().filter_map(|line| line.split_once('\0')).flat_map(|(_, all)| all.split(' '));
        let has_options = capabilities.into_iter().any(|capability| capability == "push-options");
        let options = if has_options { read_lines(&mut git, &mut sent).await? } else { Vec::new() };
        // A shallow repository also names its boundaries here.
        let update_lines = commands.iter().filter(|line| !line.strip_prefix("shallow ").is_some_and(is_id));
        let updates = update_lines.map(|line| Update::parse(line)).collect::<io::Result<Vec<_>>>()?;

        let mut spool = tempfile::tempfile_in(folder)?;
        spool.write_all(&sent)?;
        let has_pack = updates.iter().any(|update| !is_null(&update.new));
        let mut buffer = vec![0; 1 << 16];
        while has_pack && let read @ 1.. = git.read(&mut buffer).await? {
            spool.write_all(&buffer[..read])?;
            if spool.stream_position()? > MAX_PACK_BYTES {
                return Err(io::Error::other("a push may send at most 2 GiB; push it in parts, or with run_outside"));
            }
        }
        Ok(Self { updates, options, spool, pack_start: has_pack.then_some(sent.len() as u64) })
    }

    /// Git has found nothing to push, or only tries whether the server wants a login.
    pub fn is_empty(&self) -> bool {
        self.updates.is_empty()
    }

    /// The bytes to send, in pieces, and how many they are.
    pub fn into_stream(mut self) -> io::Result<(u64, impl Iterator<Item = io::Result<Vec<u8>>> + use<>)> {
        // With no update there is nothing to judge, so nothing else may ride along.
        if self.is_empty() {
            self.spool = input_of(b"0000")?;
        }
        let length = self.spool.metadata()?.len();
        self.spool.rewind()?;
        let next = move || {
            let mut piece = Vec::new();
            let read = (&self.spool).take(1 << 16).read_to_end(&mut piece);
            read.map(|read| (read > 0).then_some(piece)).transpose()
        };
        Ok((length, std::iter::from_fn(next)))
    }

    /// Has `git`, whose repository is empty, take in the pack.
    pub fn unpack_into(&self, git: &Git) -> io::Result<()> {
        let Some(start) = self.pack_start else { return Ok(()) };
        let mut pack = self.spool.try_clone()?;
        pack.seek(io::SeekFrom::Start(start))?;
        let printed = git.stream(&["index-pack", "--stdin"], pack, read_all)?;
        let printed = String::from_utf8_lossy(&printed);
        let name = printed.split_whitespace().last().unwrap_or_default();
        let unpacked = git.folder().join(format!("objects/pack/pack-{name}.pack")).metadata()?.len();
        // Bytes after the pack would be sent too, and shown nowhere.
        if start + unpacked == self.spool.metadata()?.len() { Ok(()) } else { Err(invalid()) }
    }
}
