//! Reads what a push sends, before any of it leaves.
//!
//! The remote is made to say `no-thin`, so the pack holds each of its objects whole and can be read with no repository.
//!
//! Invariant: what is described is the very pack that is then sent, whatever the command's copy of the repository says.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::id::{Format, Id, is_id, is_null};
use super::real::Real;
use super::run::{Git, as_lines};
use super::store::Shown;
use crate::common::text::{clip, count, one_line};
use crate::workspace::programs::{input_of, read_all};

/// The largest pack that is held for the question. Hosted services take no larger one.
const MAX_PACK_BYTES: u64 = 2 << 30;
const MAX_COMMANDS_BYTES: usize = 16 << 20;
const MAX_LISTED: usize = 20;

struct Update {
    old: Id,
    new: Id,
    name: String,
}

pub struct Push {
    updates: Vec<Update>,
    options: Vec<String>,
    /// All that the command sent, and where the pack starts in that.
    spool: File,
    pack_start: Option<u64>,
}

pub struct Description {
    pub text: String,
    /// It takes commits away from the remote, or may.
    pub overwrites: bool,
    pub has_placeholder: bool,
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

impl Push {
    /// `folder` is a private one, on a disk.
    pub async fn read(mut git: impl AsyncRead + Unpin, folder: &Path) -> io::Result<Self> {
        let mut sent = Vec::new();
        let mut lines = async || {
            let mut lines = Vec::new();
            loop {
                let packet = packet(&mut git).await?;
                sent.extend(&packet);
                if packet == b"0000" {
                    return Ok(lines);
                } else if sent.len() > MAX_COMMANDS_BYTES {
                    return Err(invalid());
                }
                lines.push(String::from_utf8_lossy(&packet[4..]).trim_end().to_owned());
            }
        };
        let commands = lines().await?;
        let capabilities = commands.iter().filter_map(|line| line.split_once('\0')).flat_map(|(_, all)| all.split(' '));
        let has_options = capabilities.into_iter().any(|capability| capability == "push-options");
        let options = if has_options { lines().await? } else { Vec::new() };
        let update = |line: &String| match Vec::from_iter(line.split('\0').next().unwrap_or_default().splitn(3, ' '))[..]
        {
            [old, new, name] if is_id(old) && is_id(new) => {
                Ok(Update { old: old.into(), new: new.into(), name: name.into() })
            }
            _ => Err(invalid()),
        };
        let is_boundary = |line: &&String| line.strip_prefix("shallow ").is_some_and(is_id);
        let updates = commands.iter().filter(|line| !is_boundary(line)).map(update).collect::<io::Result<Vec<_>>>()?;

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

    /// `repositories` are the real git folders, which may tell how the pushed commits join the history.
    pub fn describe(
        &self,
        git: &Git,
        folder: &Path,
        repositories: &[PathBuf],
        shown: &[Shown],
    ) -> io::Result<Description> {
        let draft = tempfile::tempdir_in(folder)?;
        let format = Format::of(self.updates.first().map_or("", |update| &update.new));
        let git = Real::create(git, draft.path(), format)?.git.patient();
        if let Some(start) = self.pack_start {
            let mut pack = self.spool.try_clone()?;
            pack.seek(io::SeekFrom::Start(start))?;
            let name = git.stream(&["index-pack", "--stdin"], pack, read_all)?;
            let name = String::from_utf8_lossy(&name).split_whitespace().last().unwrap_or_default().to_owned();
            // Bytes after the pack would be sent too, and shown nowhere.
            if draft.path().join(format!("objects/pack/pack-{name}.pack")).metadata()?.len() + start
                != self.spool.metadata()?.len()
            {
                return Err(invalid());
            }
        }
        let listed = git.lines(
            &["cat-file", "--batch-all-objects", "--unordered", "--batch-check=%(objecttype) %(objectname)"],
            "",
        )?;
        let of_kind =
            |kind: &str| Vec::from_iter(listed.iter().filter_map(|line| Some(line.strip_prefix(kind)?.to_owned())));
        let ids = of_kind("commit ");
        let blobs = of_kind("blob ");
        let commits = read_commits(&git, &ids)?;
        let stores = repositories.iter().map(|folder| folder.join("objects").to_string_lossy().into_owned());
        std::fs::write(draft.path().join("objects/info/alternates"), as_lines(stores))?;

        let mut description = Description { text: String::new(), overwrites: false, has_placeholder: false };
        let placeholders = HashSet::<Id>::from_iter(shown.iter().flat_map(|shown| shown.placeholders(format)));
        description.has_placeholder = blobs.iter().any(|id| placeholders.contains(id));
        for Update { old, new, name } in &self.updates {
            let overwrites = !is_null(old) && (is_null(new) || !descends(&git, &commits, new, old));
            description.overwrites |= overwrites;
            let what = match (is_null(old), is_null(new)) {
                (_, true) => "is deleted".to_owned(),
                (true, _) => format!("is made at {}", &new[..7]),
                _ if overwrites => format!("is overwritten: {} takes the place of {}", &new[..7], &old[..7]),
                _ => format!("goes from {} to {}", &old[..7], &new[..7]),
            };
            description.text += &format!("{} {what}\n", one_line(name));
        }
        description.text.extend(self.options.iter().map(|option| format!("with the option {}\n", one_line(option))));
        description.text +=
            &format!("It sends {} and {} of files:\n", count(ids.len(), "commit"), count(blobs.len(), "version"));
        for id in ids.iter().take(MAX_LISTED) {
            description.text += &format!("  {} {}\n", &id[..7], one_line(&clip(&commits[id].subject, 200)));
        }
        description.text.extend((ids.len() > MAX_LISTED).then(|| format!("  and {} more\n", ids.len() - MAX_LISTED)));
        // The names need the parents, which only a repository that Progent knows can supply.
        let paths = BTreeSet::from_iter(git.versions(&ids).unwrap_or_default().into_iter().map(|version| version.path));
        let names = Vec::from_iter(paths.iter().take(MAX_LISTED).map(|path| one_line(&path.to_string_lossy())));
        let more =
            if paths.len() > names.len() { format!(" and {} more", paths.len() - names.len()) } else { String::new() };
        description.text.extend((!names.is_empty()).then(|| format!("They change {}{more}\n", names.join(", "))));
        Ok(description)
    }
}

struct Commit {
    parents: Vec<Id>,
    subject: String,
}

fn read_commits(git: &Git, ids: &[Id]) -> io::Result<HashMap<Id, Commit>> {
    git.stream(&["cat-file", "--batch=%(objectsize)"], input_of(as_lines(ids).as_bytes())?, |output| {
        let mut output = BufReader::new(output);
        let mut commits = HashMap::new();
        for id in ids {
            let mut size = String::new();
            output.read_line(&mut size)?;
            let mut object = Vec::new();
            (&mut output).take(size.trim().parse::<u64>().map_err(io::Error::other)? + 1).read_to_end(&mut object)?;
            let text = String::from_utf8_lossy(&object);
            let (headers, message) = text.split_once("\n\n").unwrap_or((&text, ""));
            // Git takes for parents only the lines that follow the tree's.
            let parents =
                headers.lines().skip(1).map_while(|line| Some(line.strip_prefix("parent ")?.to_owned())).collect();
            commits
                .insert(id.clone(), Commit { parents, subject: message.lines().next().unwrap_or_default().to_owned() });
        }
        Ok(commits)
    })
}

/// Whether `new` is known to have `old` in its history.
fn descends(git: &Git, sent: &HashMap<Id, Commit>, new: &Id, old: &Id) -> bool {
    let mut waiting = vec![new];
    let mut seen = HashSet::new();
    while let Some(id) = waiting.pop() {
        match sent.get(id) {
            _ if id == old => return true,
            Some(commit) => waiting.extend(commit.parents.iter().filter(|parent| seen.insert(*parent))),
            None if is_id(id) && git.output(&["merge-base", "--is-ancestor", old, id], "").is_ok() => return true,
            None => {}
        }
    }
    false
}
