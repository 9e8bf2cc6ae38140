//! Refs and reflogs as files hold them.

use std::collections::BTreeMap;
use std::io;

use super::folder::{Content, Folder};
use super::id::{Id, is_id, is_null};
use super::parts::{PROGRESS_REFS, split};

const MAX_NAME_BYTES: usize = 1000;
const MAX_DEPTH: usize = 64;

/// Each value is an id, or `ref: ` and the name of another ref. A linked worktree's own are named `worktrees/NAME/…`.
pub type Refs = BTreeMap<String, String>;

/// What a ref is for, which decides whether a change to it is carried back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Head,
    Branch,
    Tag,
    Notes,
    Stash,
    /// It mirrors a branch of a remote.
    Tracking,
    /// It says how far an operation in one checkout has come.
    Progress,
    Other,
}

impl Kind {
    pub fn of(name: &str) -> Self {
        let (checkout, name) = split(name);
        let starts = |start: &str| name.starts_with(start);
        match name {
            "HEAD" => Self::Head,
            _ if PROGRESS_REFS.contains(&name) || starts("refs/bisect/") || starts("refs/rewritten/") => Self::Progress,
            _ if !checkout.is_empty() => Self::Other,
            "refs/stash" => Self::Stash,
            _ if starts("refs/heads/") => Self::Branch,
            _ if starts("refs/tags/") => Self::Tag,
            _ if starts("refs/notes/") => Self::Notes,
            _ if starts("refs/remotes/") => Self::Tracking,
            _ => Self::Other,
        }
    }

    /// Whether it keeps commits in the repository for as long as nobody removes it.
    pub fn is_lasting(self) -> bool {
        !matches!(self, Self::Head | Self::Progress)
    }
}

/// The ref that a symbolic one names.
pub fn target(value: &str) -> Option<&str> {
    value.strip_prefix("ref: ")
}

/// The id at `name`, or at the ref that it names.
pub fn resolve<'a>(refs: &'a Refs, name: &str) -> Option<&'a Id> {
    let value = refs.get(name)?;
    target(value).map_or(Some(value), |name| refs.get(name)).filter(|id| is_id(id))
}

/// The rules of `git check-ref-format`.
pub fn is_valid_name(name: &str) -> bool {
    let is_part = |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    name.len() <= MAX_NAME_BYTES
        && name.split('/').all(is_part)
        && !name.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
        && !name.contains("..")
        && !name.contains("@{")
        && !name.ends_with('.')
}

/// The value in a ref's own file, unless git could not read it.
pub fn value_in(bytes: &[u8]) -> Option<String> {
    let value = str::from_utf8(bytes).ok()?.trim_end();
    let is_valid = target(value).map_or(is_id(value) && !is_null(value), is_valid_name);
    is_valid.then(|| value.to_owned())
}

/// What was found in a git folder.
#[derive(Default)]
pub struct Found {
    pub refs: Refs,
    /// The names of the refs whose own file is damaged.
    pub damaged: Vec<String>,
}

impl Found {
    /// Takes in the ref's own file, and says whether it has one.
    fn add_loose(&mut self, folder: &Folder, name: &str) -> io::Result<bool> {
        let Some(content) = folder.read(name)? else { return Ok(false) };
        match value_in(content.bytes()).filter(|_| !content.is_link() && is_valid_name(name)) {
            Some(value) => {
                self.refs.insert(name.to_owned(), value);
            }
            None if name.ends_with(".lock") => {}
            None => self.damaged.push(name.to_owned()),
        }
        Ok(true)
    }
}

/// Reads every ref of a git folder that keeps them in files.
pub fn read(folder: &Folder) -> io::Result<Found> {
    let mut found = Found::default();
    let mut waiting = Vec::new();
    for checkout in checkouts(folder)? {
        waiting.extend(["HEAD", "refs"].iter().chain(&PROGRESS_REFS).map(|name| format!("{checkout}{name}")));
    }
    // Git packs a ref before it removes its file, so reading the files first misses none.
    while let Some(name) = waiting.pop() {
        if !found.add_loose(folder, &name)? && name.matches('/').count() < MAX_DEPTH && folder.is_folder(&name) {
            waiting.extend(folder.names(&name)?.iter().map(|inside| format!("{name}/{inside}")));
        }
    }
    for (name, id) in packed(&folder.bytes("packed-refs")?.unwrap_or_default())? {
        found.refs.entry(name).or_insert(id);
    }
    Ok(found)
}

/// Reads only the named refs. There may be thousands of others.
pub fn read_some<'a>(folder: &Folder, names: impl IntoIterator<Item = &'a String>) -> io::Result<Found> {
    let mut found = Found::default();
    let mut without_file = Vec::new();
    for name in names {
        if !found.add_loose(folder, name)? && name.starts_with("refs/") {
            without_file.push(name);
        }
    }
    if !without_file.is_empty() {
        let packed = folder.bytes("packed-refs")?.unwrap_or_default();
        for name in without_file {
            if let Some(id) = find_packed(&packed, name) {
                found.refs.insert(name.clone(), id);
            }
        }
    }
    Ok(found)
}

/// The folders of the main checkout and of each linked worktree, as [`split`] gives them.
pub fn checkouts(folder: &Folder) -> io::Result<Vec<String>> {
    let linked = folder.names("worktrees")?.into_iter().map(|name| format!("worktrees/{name}/"));
    Ok([String::new()].into_iter().chain(linked).collect())
}

fn packed(bytes: &[u8]) -> io::Result<Vec<(String, Id)>> {
    let text = String::from_utf8_lossy(bytes);
    let mut refs = Vec::new();
    for line in text.lines().filter(|line| !line.starts_with(['#', '^'])) {
        match line.split_once(' ') {
            Some((id, name)) if is_id(id) && name.starts_with("refs/") => refs.push((name.to_owned(), id.to_owned())),
            _ => return Err(io::Error::other("packed-refs is damaged")),
        }
    }
    Ok(refs)
}

/// One ref's value in `packed-refs`, which is not parsed for that.
fn find_packed(bytes: &[u8], name: &str) -> Option<Id> {
    let end = memchr::memmem::find(bytes, format!(" {name}\n").as_bytes())?;
    value_in(bytes[..end].rsplit(|byte| *byte == b'\n').next()?)
}

/// Whether `packed-refs` can hold the ref.
pub fn is_packable(name: &str, value: &str) -> bool {
    name.starts_with("refs/") && !name.starts_with("refs/worktree/") && Kind::of(name).is_lasting() && is_id(value)
}

/// The text of a `packed-refs` that holds those of the refs that it can.
pub fn pack(refs: &Refs) -> String {
    let mut text = "# pack-refs with: sorted \n".to_owned();
    for (name, id) in refs.iter().filter(|(name, value)| is_packable(name, value)) {
        text.extend([id, " ", name, "\n"]);
    }
    text
}

/// One line of a reflog.
pub struct Logged {
    pub old: Id,
    pub new: Id,
    pub message: String,
}

/// The entries of a reflog, oldest first, unless one is damaged.
pub fn entries_in(reflog: &[u8]) -> Option<Vec<Logged>> {
    reflog.split_inclusive(|byte| *byte == b'\n').map(entry_in).collect()
}

/// A line reads `OLD NEW NAME <EMAIL> SECONDS ZONE`, and then perhaps a tab and a message.
fn entry_in(line: &[u8]) -> Option<Logged> {
    let line = String::from_utf8_lossy(line.strip_suffix(b"\n")?);
    let (head, message) = line.split_once('\t').unwrap_or((&line, ""));
    let (ids, time) = head.rsplit_once("> ")?;
    let (seconds, zone) = time.split_once(' ')?;
    let [old, new, _] = Vec::from_iter(ids.splitn(3, ' '))[..] else { return None };
    let is_valid = is_id(old) && is_id(new) && seconds.parse::<u64>().is_ok() && zone.parse::<i16>().is_ok();
    is_valid.then(|| Logged { old: old.to_owned(), new: new.to_owned(), message: message.to_owned() })
}

/// The commits in a list of stashes.
pub fn stashes(list: Option<&Content>) -> Vec<Id> {
    let entries = list.and_then(|list| entries_in(list.bytes()));
    entries.into_iter().flatten().map(|entry| entry.new).collect()
}
