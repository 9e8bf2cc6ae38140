//! One entry of git's index, and its record in the file.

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

    pub(super) fn stage(&self) -> u16 {
        self.flags & STAGE
    }

    /// Reads what comes before an entry's path.
    pub(super) fn read(reader: &mut Reader<'_>, format: Format) -> Option<Self> {
        let mut stat = Stat::default();
        for number in &mut stat {
            *number = reader.u32()?;
        }
        let mode = std::mem::take(&mut stat[MODE]);
        let id = RawId::new(reader.take(format.length())?)?;
        let flags = reader.u16()?;
        let extended_flags = if flags & EXTENDED == 0 { 0 } else { reader.u16()? & (SKIP_WORKTREE | INTENT_TO_ADD) };
        Some(Self { mode, id, flags: flags & (ASSUME_UNCHANGED | STAGE), extended_flags, stat })
    }

    /// Adds the entry's record to an index file, and says whether only version 3 can hold it.
    pub(super) fn write(&self, path: &[u8], file: &mut Vec<u8>) -> bool {
        let start = file.len();
        let mut stat = self.stat;
        stat[MODE] = self.mode;
        file.extend_from_slice(stat.map(u32::to_be_bytes).as_flattened());
        file.extend_from_slice(self.id.as_bytes());
        let flags = self.flags | path.len().min(NAME_LENGTH.into()) as u16;
        match self.extended_flags {
            0 => file.extend(flags.to_be_bytes()),
            more => file.extend_from_slice([flags | EXTENDED, more].map(u16::to_be_bytes).as_flattened()),
        }
        file.extend_from_slice(path);
        file.resize(start + padded(file.len() - start), 0);
        self.extended_flags != 0
    }
}

/// A record ends with at least one zero byte, at a multiple of eight.
fn padded(length: usize) -> usize {
    (length + 1).next_multiple_of(8)
}

/// The path in the record that `bytes` start with, and the record's length.
pub(super) fn path_and_length(bytes: &[u8], format: Format) -> Option<(&[u8], usize)> {
    let mut reader = Reader(bytes);
    reader.take(size_of::<Stat>() + format.length())?;
    if reader.u16()? & EXTENDED != 0 {
        reader.u16()?;
    }
    let before_path = bytes.len() - reader.0.len();
    let path = reader.until(0)?;
    Some((path, padded(before_path + path.len())))
}

/// The entries at one path before and after. There are several during a conflict.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EntryChange {
    pub path: Bytes,
    pub old: Vec<Entry>,
    pub new: Vec<Entry>,
}

/// Whether git would let an index have this entry. It never checks out a path that leaves the tree or enters `.git`.
pub fn is_valid(path: &[u8], entry: &Entry) -> bool {
    let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.eq_ignore_ascii_case(b".git");
    [0o100_644, 0o100_755, 0o120_000, 0o160_000].contains(&entry.mode)
        && entry.id.as_bytes().iter().any(|byte| *byte != 0)
        && path.split(|byte| *byte == b'/').all(is_name)
}

pub(super) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub fn u32(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.take(4)?.try_into().ok()?))
    }

    pub fn u16(&mut self) -> Option<u16> {
        Some(u16::from_be_bytes(self.take(2)?.try_into().ok()?))
    }

    pub fn until(&mut self, end: u8) -> Option<&'a [u8]> {
        let text = self.take(memchr::memchr(end, self.0)?)?;
        self.take(1).map(|_| text)
    }

    /// A number in the encoding of a pack's offsets.
    pub fn offset(&mut self) -> Option<usize> {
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
