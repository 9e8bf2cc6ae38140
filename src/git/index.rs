//! Git's index, read and written here so that a change to it can be judged and carried back entry by entry.
//!
//! It is kept as the file holds it, since a command changes only a few of what may be millions of entries.
//!
//! Of its extensions only the cache of trees is kept, and only that of a real index. One that a command wrote could
//! have the person's next commit hold files that no entry names.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};
use std::io;
use std::ops::Range;

use super::entry::{Entry, EntryChange, Reader, path_and_length};
use super::folder::Bytes;
use super::id::Format;

/// The signature, the version and the number of entries.
const HEADER_BYTES: usize = 12;
/// In version 4 a path says how much of the one before it to keep. Real ones are too short to blow up that way.
const MAX_SHARED_BYTES: usize = 4096;

#[derive(Clone)]
pub struct Index {
    format: Format,
    /// A header that says nothing, and the records of version 2 or 3, in order of path and stage.
    records: Vec<u8>,
    /// Where each record starts.
    starts: Vec<usize>,
    /// Some record may need version 3.
    is_extended: bool,
    trees: Vec<u8>,
}

impl Index {
    pub fn empty(format: Format) -> Self {
        Self { format, records: vec![0; HEADER_BYTES], starts: Vec::new(), is_extended: false, trees: Vec::new() }
    }

    /// A split or sparse index is `Unsupported`.
    pub fn parse(mut file: Vec<u8>, format: Format) -> io::Result<Self> {
        let damaged = || io::Error::new(io::ErrorKind::InvalidData, "the index is damaged");
        let without_checksum = file.len().checked_sub(format.length()).ok_or_else(damaged)?;
        let mut reader = Reader(&file[..without_checksum]);
        reader.take(4).filter(|signature| signature == b"DIRC").ok_or_else(damaged)?;
        let (version, count) = reader.u32().zip(reader.u32()).ok_or_else(damaged)?;

        let mut index = Self::empty(format);
        let read = match version {
            2 | 3 => index.find_records(&mut reader, count),
            4 => index.expand_records(&mut reader, count),
            _ => None,
        };
        read.ok_or_else(damaged)?;
        let end_of_records = without_checksum - reader.0.len();
        while let Some(signature) = reader.take(4) {
            let body = reader.u32().and_then(|length| reader.take(length as usize)).ok_or_else(damaged)?;
            if signature == b"TREE" {
                index.trees = body.to_vec();
            } else if !signature[0].is_ascii_uppercase() {
                return Err(io::Error::new(io::ErrorKind::Unsupported, "the index is split or sparse"));
            }
        }
        if version != 4 {
            file.truncate(end_of_records);
            index.records = file;
            index.is_extended = version == 3;
        }
        if index.is_ordered() { Ok(index) } else { Err(damaged()) }
    }

    fn find_records(&mut self, reader: &mut Reader<'_>, count: u32) -> Option<()> {
        let mut start = HEADER_BYTES;
        for _ in 0..count {
            let (_, length) = path_and_length(reader.0, self.format)?;
            reader.take(length)?;
            self.starts.push(start);
            start += length;
        }
        Some(())
    }

    fn expand_records(&mut self, reader: &mut Reader<'_>, count: u32) -> Option<()> {
        let mut path = Vec::new();
        for _ in 0..count {
            let entry = Entry::read(reader, self.format)?;
            let shared = path.len().checked_sub(reader.offset()?).filter(|shared| *shared < MAX_SHARED_BYTES)?;
            path.truncate(shared);
            path.extend_from_slice(reader.until(0)?);
            self.push(&path, &entry);
        }
        Some(())
    }

    /// A path has several entries only for the sides of a conflict, whose stages start at 1.
    fn is_ordered(&self) -> bool {
        let are_sides = |first: Entry, second: Entry| 0 < first.stage() && first.stage() < second.stage();
        let with_paths = self.starts.iter().map(|start| (self.path(*start), *start));
        with_paths.is_sorted_by(|(path, start), (next_path, next)| match path.cmp(next_path) {
            Ordering::Equal => are_sides(self.entry(*start), self.entry(*next)),
            order => order.is_lt(),
        })
    }

    fn push(&mut self, path: &[u8], entry: &Entry) {
        self.starts.push(self.records.len());
        self.is_extended |= entry.write(path, &mut self.records);
    }

    /// The number of bytes that [`Self::write_to`] writes.
    pub fn size(&self) -> u64 {
        (self.records.len() + self.extensions().len() + self.format.length()) as u64
    }

    pub fn write_to(&self, file: &mut impl io::Write) -> io::Result<()> {
        let version: u32 = if self.is_extended { 3 } else { 2 };
        let header = [*b"DIRC", version.to_be_bytes(), (self.starts.len() as u32).to_be_bytes()];
        let parts = [header.as_flattened(), &self.records[HEADER_BYTES..], &self.extensions()];
        let mut checksum = self.format.hasher();
        // Hashing takes as long as writing.
        std::thread::scope(|scope| {
            std::thread::Builder::new().spawn_scoped(scope, || {
                for part in parts {
                    checksum.add(part);
                }
            })?;
            parts.iter().try_for_each(|part| file.write_all(part))
        })?;
        file.write_all(&checksum.finish())
    }

    fn extensions(&self) -> Vec<u8> {
        match self.trees.len() as u32 {
            0 => Vec::new(),
            length => [b"TREE", &length.to_be_bytes(), &self.trees[..]].concat(),
        }
    }

    /// `start` is one of `starts`, each of which has been seen to lead to a whole record.
    fn path(&self, start: usize) -> &[u8] {
        path_and_length(&self.records[start..], self.format).map_or(&[], |(path, _)| path)
    }

    fn entry(&self, start: usize) -> Entry {
        Entry::read(&mut Reader(&self.records[start..]), self.format).unwrap_or_default()
    }

    /// The records of the entries with these numbers.
    fn records_of(&self, numbers: Range<usize>) -> &[u8] {
        let start_of = |number| self.starts.get(number).copied().unwrap_or(self.records.len());
        &self.records[start_of(numbers.start)..start_of(numbers.end)]
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Entry)> {
        self.starts.iter().map(|start| (self.path(*start), self.entry(*start)))
    }

    fn numbers_of(&self, path: &[u8]) -> Range<usize> {
        let first = self.starts.partition_point(|start| self.path(*start) < path);
        first..first + self.starts[first..].iter().take_while(|start| self.path(**start) == path).count()
    }

    pub fn at(&self, path: &[u8]) -> Vec<Entry> {
        self.starts[self.numbers_of(path)].iter().map(|start| self.entry(*start)).collect()
    }

    /// In order of path.
    pub fn changes_to(&self, later: &Self) -> Vec<EntryChange> {
        let mut paths: Vec<&[u8]> = Vec::new();
        let mut old = 0;
        let mut new = 0;
        while old < self.starts.len() || new < later.starts.len() {
            if self.records_of(old..old + 1) == later.records_of(new..new + 1) {
                old += 1;
                new += 1;
                continue;
            }
            let old_path = self.starts.get(old).map(|start| self.path(*start));
            let new_path = later.starts.get(new).map(|start| later.path(*start));
            let first = old_path.into_iter().chain(new_path).min();
            let before = self.starts.get(old).filter(|_| old_path == first).map(|start| self.entry(*start));
            let after = later.starts.get(new).filter(|_| new_path == first).map(|start| later.entry(*start));
            old += usize::from(before.is_some());
            new += usize::from(after.is_some());
            paths.extend(first.filter(|_| before != after));
        }
        paths.dedup();
        let change = |path: &[u8]| EntryChange { path: Bytes(path.to_vec()), old: self.at(path), new: later.at(path) };
        paths.into_iter().map(change).collect()
    }

    /// The same index with the new entries of the `changes`.
    pub fn with(&self, changes: &[EntryChange]) -> Self {
        let ordered = BTreeMap::from_iter(changes.iter().map(|change| (&change.path.0[..], &change.new)));
        let mut index = Self { is_extended: self.is_extended, ..Self::empty(self.format) };
        // Room for a few more entries spares it a move.
        index.records.reserve(self.records.len() + 4096);
        let mut copied = 0;
        for (path, entries) in &ordered {
            let replaced = self.numbers_of(path);
            index.extend_from(self, copied..replaced.start);
            copied = replaced.end;
            for entry in entries.iter() {
                index.push(path, entry);
            }
        }
        index.extend_from(self, copied..self.starts.len());
        index.trees = without_trees_above(&self.trees, ordered.into_keys(), self.format).unwrap_or_default();
        index
    }

    fn extend_from(&mut self, other: &Self, numbers: Range<usize>) {
        let end = self.records.len();
        let starts = &other.starts[numbers.clone()];
        self.starts.extend(starts.iter().map(|start| end + start - starts[0]));
        self.records.extend_from_slice(other.records_of(numbers));
    }

    /// The same index with the entries as `mark` leaves them. It must not change what a tree would hold.
    pub fn marked(&self, mut mark: impl FnMut(&[u8], &mut Entry)) -> Self {
        let mut index = Self { trees: self.trees.clone(), ..Self::empty(self.format) };
        for (path, mut entry) in self.iter() {
            mark(path, &mut entry);
            index.push(path, &entry);
        }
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
