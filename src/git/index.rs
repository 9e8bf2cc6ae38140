//! Git's index, read and written here so that a change to it can be judged and carried back entry by entry.
//!
//! Of its extensions only the cache of trees is kept, and only that of a real index. One that a command wrote could
//! have the person's next commit hold files that no entry names.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};

use super::folder::Bytes;
use super::id::{Format, Id};
use crate::common::state::hex;

const ASSUME_UNCHANGED: u16 = 0x8000;
const EXTENDED: u16 = 0x4000;
const STAGE: u16 = 0x3000;
const NAME_LENGTH: u16 = 0x0fff;
const SKIP_WORKTREE: u16 = 0x4000;
const INTENT_TO_ADD: u16 = 0x2000;
/// Of the numbers that an entry starts with.
const MODE: usize = 6;

/// The file's times, device, inode, mode, user, group and size, by which git tells that it has not changed.
pub type Stat = [u32; 10];

pub fn stat_of(file: &std::fs::Metadata) -> Stat {
    let times = [file.ctime(), file.ctime_nsec(), file.mtime(), file.mtime_nsec()].map(|time| time as u32);
    let [changed, changed_nanos, modified, modified_nanos] = times;
    let [device, inode, size] = [file.dev(), file.ino(), file.size()].map(|number| number as u32);
    [changed, changed_nanos, modified, modified_nanos, device, inode, 0, file.uid(), file.gid(), size]
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
struct RawId {
    bytes: [u8; 32],
    length: u8,
}

impl RawId {
    fn new(id: &[u8]) -> Option<Self> {
        let mut bytes = [0; 32];
        bytes.get_mut(..id.len())?.copy_from_slice(id);
        Some(Self { bytes, length: id.len() as u8 })
    }

    fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }
}

impl From<RawId> for String {
    fn from(id: RawId) -> Self {
        hex(id.as_bytes())
    }
}

impl TryFrom<String> for RawId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let byte = |at: usize| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
        let bytes = (0..text.len()).step_by(2).map(byte).collect::<Option<Vec<_>>>();
        bytes.and_then(|bytes| Self::new(&bytes)).ok_or("an object's id is damaged")
    }
}

/// Two entries are equal if they say the same, whatever they remember of the file on disk.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Entry {
    pub mode: u32,
    id: RawId,
    flags: u16,
    extended_flags: u16,
    /// A stored entry has none, since git must look at a restored file again.
    #[serde(skip)]
    pub stat: Stat,
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.mode == other.mode
            && self.id == other.id
            && self.flags == other.flags
            && self.extended_flags == other.extended_flags
    }
}

impl Entry {
    pub fn new(mode: u32, id: Id) -> Option<Self> {
        Some(Self { mode, id: id.try_into().ok()?, ..Self::default() })
    }

    pub fn id(&self) -> Id {
        self.id.into()
    }

    pub fn skips_worktree(&self) -> bool {
        self.extended_flags & SKIP_WORKTREE != 0
    }

    pub fn set_skips_worktree(&mut self, skips: bool) {
        self.extended_flags = self.extended_flags & !SKIP_WORKTREE | if skips { SKIP_WORKTREE } else { 0 };
    }

    fn stage(&self) -> u16 {
        self.flags & STAGE
    }
}

/// The entries at one path before and after. There are several during a conflict.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EntryChange {
    pub path: Bytes,
    pub old: Vec<Entry>,
    pub new: Vec<Entry>,
}

#[derive(Default, Clone)]
pub struct Index {
    paths: Vec<u8>,
    /// In order of path and stage, each with the place of its path.
    entries: Vec<(Range<u32>, Entry)>,
    trees: Vec<u8>,
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn u32(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.take(4)?.try_into().ok()?))
    }

    fn u16(&mut self) -> Option<u16> {
        Some(u16::from_be_bytes(self.take(2)?.try_into().ok()?))
    }

    fn until(&mut self, end: u8) -> Option<&'a [u8]> {
        let text = self.take(memchr::memchr(end, self.0)?)?;
        self.take(1).map(|_| text)
    }

    /// A number in the encoding of a pack's offsets.
    fn offset(&mut self) -> Option<usize> {
        let mut value = 0_usize;
        loop {
            let byte = self.take(1)?[0];
            value = value.checked_add((byte & 0x7f).into())?;
            if byte & 0x80 == 0 {
                return Some(value);
            }
            value = value.checked_add(1)?.checked_mul(128)?;
        }
    }
}

impl Index {
    /// A split or sparse index is `Unsupported`.
    pub fn parse(bytes: &[u8], format: Format) -> io::Result<Self> {
        let damaged = || io::Error::new(io::ErrorKind::InvalidData, "the index is damaged");
        let mut reader = Reader(&bytes[..bytes.len().checked_sub(format.length()).ok_or_else(damaged)?]);
        let mut index = Self::default();
        index.read_entries(&mut reader, format).ok_or_else(damaged)?;
        while let Some(signature) = reader.take(4) {
            let body = reader.u32().and_then(|length| reader.take(length as usize)).ok_or_else(damaged)?;
            if signature == b"TREE" {
                index.trees = body.to_vec();
            } else if !signature[0].is_ascii_uppercase() {
                return Err(io::Error::new(io::ErrorKind::Unsupported, "the index is split or sparse"));
            }
        }
        if index.is_ordered() { Ok(index) } else { Err(damaged()) }
    }

    /// A path has several entries only for the sides of a conflict, whose stages start at 1.
    fn is_ordered(&self) -> bool {
        self.iter().zip(self.iter().skip(1)).all(|((path, entry), (next_path, next))| {
            path < next_path || path == next_path && 0 < entry.stage() && entry.stage() < next.stage()
        })
    }

    fn read_entries(&mut self, reader: &mut Reader<'_>, format: Format) -> Option<()> {
        (reader.take(4)? == b"DIRC").then_some(())?;
        let version = reader.u32().filter(|version| (2..=4).contains(version))?;
        let count = reader.u32()? as usize;
        self.entries.reserve(count.min(reader.0.len() / 64));
        let mut previous = 0..0;
        for _ in 0..count {
            let left = reader.0.len();
            let mut stat = Stat::default();
            for number in &mut stat {
                *number = reader.u32()?;
            }
            let id = RawId::new(reader.take(format.length())?)?;
            let flags = reader.u16()?;
            let extended_flags =
                if flags & EXTENDED == 0 { 0 } else { reader.u16()? & (SKIP_WORKTREE | INTENT_TO_ADD) };
            let start = self.paths.len();
            if version == 4 {
                // A path says how much of the one before it to drop. Real ones are too short to blow up that way.
                let kept = previous.len().checked_sub(reader.offset()?).filter(|kept| *kept < 4096)?;
                self.paths.extend_from_within(previous.start..previous.start + kept);
            }
            self.paths.extend_from_slice(reader.until(0)?);
            if version < 4 {
                let length = left - reader.0.len();
                reader.take(length.next_multiple_of(8) - length)?;
            }
            previous = start..self.paths.len();
            let mode = std::mem::take(&mut stat[MODE]);
            let entry = Entry { mode, id, flags: flags & (ASSUME_UNCHANGED | STAGE), extended_flags, stat };
            self.entries.push((u32::try_from(start).ok()?..u32::try_from(previous.end).ok()?, entry));
        }
        Some(())
    }

    pub fn to_bytes(&self, format: Format) -> Vec<u8> {
        let version: u32 = if self.entries.iter().any(|(_, entry)| entry.extended_flags != 0) { 3 } else { 2 };
        let mut bytes = Vec::with_capacity(self.paths.len() + self.entries.len() * 84 + self.trees.len() + 64);
        bytes.extend(b"DIRC");
        bytes.extend(version.to_be_bytes());
        bytes.extend((self.entries.len() as u32).to_be_bytes());
        for (path, entry) in self.iter() {
            let start = bytes.len();
            let mut stat = entry.stat;
            stat[MODE] = entry.mode;
            bytes.extend_from_slice(stat.map(u32::to_be_bytes).as_flattened());
            bytes.extend_from_slice(entry.id.as_bytes());
            let flags = entry.flags | path.len().min(NAME_LENGTH.into()) as u16;
            match entry.extended_flags {
                0 => bytes.extend(flags.to_be_bytes()),
                more => bytes.extend_from_slice([flags | EXTENDED, more].map(u16::to_be_bytes).as_flattened()),
            }
            bytes.extend_from_slice(path);
            bytes.resize(start + (bytes.len() - start + 8) / 8 * 8, 0);
        }
        if !self.trees.is_empty() {
            bytes.extend(b"TREE");
            bytes.extend((self.trees.len() as u32).to_be_bytes());
            bytes.extend_from_slice(&self.trees);
        }
        let mut checksum = format.hasher();
        checksum.add(&bytes);
        bytes.extend(checksum.finish());
        bytes
    }

    fn path(&self, place: &Range<u32>) -> &[u8] {
        &self.paths[place.start as usize..place.end as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &Entry)> {
        self.entries.iter().map(|(place, entry)| (self.path(place), entry))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&[u8], &mut Entry)> {
        let paths = &self.paths;
        self.entries.iter_mut().map(|(place, entry)| (&paths[place.start as usize..place.end as usize], entry))
    }

    fn places_of(&self, path: &[u8]) -> Range<usize> {
        let start = self.entries.partition_point(|(place, _)| self.path(place) < path);
        start..start + self.entries[start..].iter().take_while(|(place, _)| self.path(place) == path).count()
    }

    pub fn at(&self, path: &[u8]) -> Vec<Entry> {
        self.entries[self.places_of(path)].iter().map(|(_, entry)| *entry).collect()
    }

    pub fn at_mut(&mut self, path: &[u8]) -> impl Iterator<Item = &mut Entry> {
        let places = self.places_of(path);
        self.entries[places].iter_mut().map(|(_, entry)| entry)
    }

    /// In order of path.
    pub fn changes_to(&self, later: &Self) -> Vec<EntryChange> {
        let mut paths: Vec<&[u8]> = Vec::new();
        let mut old = self.iter().peekable();
        let mut new = later.iter().peekable();
        loop {
            let order = match (old.peek(), new.peek()) {
                (None, None) => break,
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
                (Some(one), Some(other)) => one.0.cmp(other.0),
            };
            let one = if order.is_le() { old.next() } else { None };
            let other = if order.is_ge() { new.next() } else { None };
            paths.extend(one.or(other).filter(|_| one != other).map(|(path, _)| path));
        }
        paths.dedup();
        let change = |path: &[u8]| EntryChange { path: Bytes(path.to_vec()), old: self.at(path), new: later.at(path) };
        paths.into_iter().map(change).collect()
    }

    /// The same index with the new entries of the `changes`.
    pub fn with(&self, changes: &[EntryChange], format: Format) -> Self {
        let ordered = BTreeMap::from_iter(changes.iter().map(|change| (&change.path.0[..], &change.new)));
        let mut index =
            Self { paths: self.paths.clone(), entries: Vec::with_capacity(self.entries.len()), trees: Vec::new() };
        let mut copied = 0;
        for (path, entries) in &ordered {
            let replaced = self.places_of(path);
            index.entries.extend_from_slice(&self.entries[copied..replaced.start]);
            copied = replaced.end;
            let start = index.paths.len() as u32;
            index.paths.extend_from_slice(path);
            index.entries.extend(entries.iter().map(|entry| (start..start + path.len() as u32, *entry)));
        }
        index.entries.extend_from_slice(&self.entries[copied..]);
        index.trees = without_trees_above(&self.trees, ordered.into_keys(), format).unwrap_or_default();
        index
    }
}

/// The cache of trees, in which each folder at or above one of the `paths` is marked as unknown.
fn without_trees_above<'a>(trees: &[u8], paths: impl Iterator<Item = &'a [u8]>, format: Format) -> Option<Vec<u8>> {
    let mut outdated = HashSet::new();
    for path in paths {
        outdated.extend(memchr::memchr_iter(b'/', path).chain([0, path.len()]).map(|end| &path[..end]));
    }
    let mut reader = Reader(trees);
    let mut written = Vec::with_capacity(trees.len());
    // The folders that are being listed, each with the number of its subfolders that are still to come.
    let mut open: Vec<(Vec<u8>, usize)> = Vec::new();
    while !reader.0.is_empty() {
        let name = reader.until(0)?;
        let (entries, subfolders) = str::from_utf8(reader.until(b'\n')?).ok()?.split_once(' ')?;
        let id = reader.take(if entries.starts_with('-') { 0 } else { format.length() })?;
        while open.pop_if(|(_, left)| *left == 0).is_some() {}
        let path = match open.last_mut() {
            Some((above, left)) => {
                *left -= 1;
                if above.is_empty() { name.to_vec() } else { [above, &b"/"[..], name].concat() }
            }
            None => Vec::new(),
        };
        let (entries, id) = if outdated.contains(&path[..]) { ("-1", &[][..]) } else { (entries, id) };
        written.extend([name, b"\0", entries.as_bytes(), b" ", subfolders.as_bytes(), b"\n", id].concat());
        open.push((path, subfolders.parse().ok()?));
    }
    Some(written)
}

/// Whether git would let an index have this entry. It never checks out a path that leaves the tree or enters `.git`.
pub fn is_valid(path: &[u8], entry: &Entry) -> bool {
    let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.eq_ignore_ascii_case(b".git");
    [0o100_644, 0o100_755, 0o120_000, 0o160_000].contains(&entry.mode)
        && entry.id.as_bytes().iter().any(|byte| *byte != 0)
        && path.split(|byte| *byte == b'/').all(is_name)
}
