//! Looks at the workspace, decides what may be copied, and copies what the store does not have yet.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};

use cap_std::fs::{Dir, Metadata, MetadataExt};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::snapshot::{Entry, Node, Omission, Origins, Snapshot, Stamp, VERSION, decode, encode, now, plain, tick};
use super::store::Store;
use super::{CheckpointConfig, handles};
use crate::common::text::without_bom;
use crate::gate::Layers;
use crate::workspace::{Links, MAX_FILE_BYTES};

const MAX_ENTRIES: usize = 500_000;
const MAX_DEPTH: usize = 100;
const MAX_TOTAL_BYTES: u64 = 1 << 30;

/// Looks at single files, ignored or not.
pub struct FileScanner<'a> {
    pub root: Dir,
    pub store: &'a Store,
    ground: &'a CheckpointConfig,
    layers: &'a Layers,
    links: Links<'a>,
    /// Progent's own files in the workspace, encoded.
    own: Vec<String>,
}

impl<'a> FileScanner<'a> {
    pub fn new(ground: &'a CheckpointConfig, layers: &'a Layers, store: &'a Store) -> io::Result<Self> {
        let (workspace, root) = (&ground.workspace, ground.workspace.root());
        let own = workspace.protected().iter().filter_map(|own| own.strip_prefix(root).ok());
        let own = own.map(|own| own.iter().map(encode).collect::<Vec<_>>().join("/")).collect();
        Ok(Self { root: handles::root(root)?, store, ground, layers, links: Links::new(workspace), own })
    }

    /// What is at `path` now. With `keep`, a file's content goes into the store.
    pub fn look(&self, path: &str, keep: bool) -> io::Result<Option<Entry>> {
        let (meta, folder, name) = match self.find(path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
            found => found?,
        };
        let node = match self.bars(path, &meta) {
            Some(why) => Node::Omitted(why),
            None => self.node(&folder, &name, &meta, keep)?,
        };
        Ok(Some(Entry(node, Stamp::of(&meta))))
    }

    /// What rules out a copy, whatever is ignored.
    fn bars(&self, path: &str, meta: &Metadata) -> Option<Omission> {
        let is_special = !(meta.is_file() || meta.is_dir() || meta.is_symlink());
        let in_git = path.split('/').any(|name| name.eq_ignore_ascii_case(".git"));
        if is_special || in_git || self.own.iter().any(|own| own == path) {
            Some(Omission::Ignored)
        } else if !meta.is_file() {
            None
        } else if self.layers.hides(&plain(path)) || meta.nlink() > 1 && self.has_secret_name(path) {
            Some(Omission::Secret)
        } else {
            (meta.len() > MAX_FILE_BYTES as u64).then_some(Omission::Huge)
        }
    }

    fn has_secret_name(&self, path: &str) -> bool {
        let Ok(path) = self.ground.workspace.resolve(&decode(path)) else { return true };
        let target = self.links.target(path);
        target.protected || target.other_names.iter().any(|name| self.layers.hides(name.as_str()))
    }

    /// Fails only if the store does.
    fn node(&self, folder: &Dir, name: &OsStr, meta: &Metadata, keep: bool) -> io::Result<Node> {
        let unreadable = Node::Omitted(Omission::Unreadable);
        if meta.is_dir() {
            return Ok(Node::Folder { mode: meta.mode() & 0o7777 });
        }
        if meta.is_symlink() {
            let target = folder.read_link_contents(name);
            return Ok(target.map_or(unreadable, |target| Node::Link { target: encode(target.as_os_str()).into() }));
        }
        let Ok(bytes) = handles::read(folder, name) else { return Ok(unreadable) };
        if self.ground.keys.iter().any(|key| memchr::memmem::find(&bytes, key.as_bytes()).is_some()) {
            return Ok(Node::Omitted(Omission::Secret));
        }
        let digest = if keep { self.store.put(&bytes)? } else { crate::common::state::hex_digest(&bytes) };
        // Set-id bits must not pass to whoever restores the file.
        Ok(Node::File { digest, mode: meta.mode() & 0o777 })
    }

    /// The whole workspace. Files whose stamps are as in the last snapshot are not read.
    ///
    /// The scan that ends a request is given the one that began it as `start`, and sticks to what that one covered
    /// and left out, so that new ignore rules or a new policy cannot make an old file look created.
    pub fn scan(&self, start: Option<&Snapshot>) -> io::Result<Snapshot> {
        let (taken, store) = (now(), self.store);
        let (found, stored) = std::thread::scope(|scope| {
            let stored = scope.spawn(|| if start.is_none() { store.cache() } else { Snapshot::default() });
            (self.walk(start), stored.join().unwrap_or_default())
        });
        let cache = start.unwrap_or(&stored);
        let mut cached = cache.entries.iter().peekable();
        let complete = |(path, node, stamp): Found| {
            while cached.next_if(|(known, _)| **known < path).is_some() {}
            let node = match (node, cached.next_if(|(known, _)| **known == path)) {
                (Some(node), _) => node,
                (None, Some((_, known))) if is_fresh(known, &stamp, cache) => known.0.clone(),
                (None, _) => self.copy(&path)?,
            };
            Ok((path, Entry(node, stamp)))
        };
        Ok(Snapshot { version: VERSION, taken, entries: found?.into_iter().map(complete).collect::<io::Result<_>>()? })
    }

    /// In the order of a snapshot.
    fn walk(&self, start: Option<&Snapshot>) -> io::Result<Vec<Found>> {
        let exclude = handles::parent(&self.root, ".git/info/exclude", false);
        let rules = exclude.map(|(folder, name)| ignore_rules(&folder, &name, "")).into_iter().collect();
        let origins = start.map(Origins::new);
        let mut scan = Scan { eye: self, start, origins, rules, bytes: 0, entries: Vec::new() };
        scan.descend(&self.root, list(&self.root)?, "")?;
        scan.entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(scan.entries)
    }

    fn find(&self, path: &str) -> io::Result<(Metadata, Dir, std::ffi::OsString)> {
        let (folder, name) = handles::parent(&self.root, path, false)?;
        Ok((folder.symlink_metadata(&name)?, folder, name))
    }

    fn copy(&self, path: &str) -> io::Result<Node> {
        let found = self.find(path);
        found.map_or(Ok(Node::Omitted(Omission::Unreadable)), |(meta, folder, name)| {
            self.node(&folder, &name, &meta, true)
        })
    }
}

/// A path, its node unless that is still to be read, and its stamp.
type Found = (String, Option<Node>, Stamp);
type Listing = Vec<(std::ffi::OsString, Metadata)>;

fn list(folder: &Dir) -> io::Result<Listing> {
    let mut listing = Vec::new();
    for entry in folder.entries()? {
        let entry = entry?;
        match entry.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            meta => listing.push((entry.file_name(), meta?)),
        }
    }
    listing.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(listing)
}

/// As in git, a file or a line that cannot be used ignores nothing.
fn ignore_rules(folder: &Dir, name: &OsStr, prefix: &str) -> Gitignore {
    let mut rules = GitignoreBuilder::new(format!("/{}", plain(prefix)));
    for line in without_bom(&String::from_utf8_lossy(&handles::read(folder, name).unwrap_or_default())).lines() {
        let _ = rules.add_line(None, line);
    }
    rules.build().unwrap_or_else(|_| Gitignore::empty())
}

struct Scan<'a> {
    eye: &'a FileScanner<'a>,
    start: Option<&'a Snapshot>,
    origins: Option<Origins>,
    /// From the root down to the current folder.
    rules: Vec<Gitignore>,
    bytes: u64,
    entries: Vec<Found>,
}

impl Scan<'_> {
    fn descend(&mut self, folder: &Dir, listing: Listing, prefix: &str) -> io::Result<()> {
        let inherited = self.rules.len();
        let own_rules = listing.iter().find(|(name, meta)| name == ".gitignore" && meta.is_file());
        self.rules.extend(own_rules.map(|(name, _)| ignore_rules(folder, name, prefix)));
        for (name, meta) in listing {
            if self.entries.len() >= MAX_ENTRIES {
                return Err(io::Error::other(format!("the workspace has over {MAX_ENTRIES} files and folders")));
            }
            let (path, stamp) = ([prefix, &encode(&name)].concat(), Stamp::of(&meta));
            let node = match self.omits(&path, &name, &meta, &stamp) {
                Some(why) => Some(Node::Omitted(why)),
                None if meta.is_dir() => Some(self.folder(folder, &name, &meta, &path)?),
                None if self.bytes + stamp.size > MAX_TOTAL_BYTES => Some(Node::Omitted(Omission::Huge)),
                None => {
                    self.bytes += stamp.size;
                    None
                }
            };
            self.entries.push((path, node, stamp));
        }
        self.rules.truncate(inherited);
        Ok(())
    }

    fn folder(&mut self, parent: &Dir, name: &OsStr, meta: &Metadata, path: &str) -> io::Result<Node> {
        match handles::enter(parent, name).and_then(|folder| Ok((list(&folder)?, folder))) {
            Ok((listing, folder)) if path.matches('/').count() < MAX_DEPTH => {
                self.descend(&folder, listing, &format!("{path}/"))?;
                self.eye.node(parent, name, meta, true)
            }
            _ => Ok(Node::Omitted(Omission::Unreadable)),
        }
    }

    fn omits(&self, path: &str, name: &OsStr, meta: &Metadata, stamp: &Stamp) -> Option<Omission> {
        let earlier = self.start.and_then(|start| start.entries.get(path));
        if let Some(why) = earlier.and_then(Entry::omission) {
            return Some(why);
        }
        if earlier.is_none_or(|earlier| earlier.is_folder() != meta.is_dir()) && self.ignores(path, name, meta) {
            return Some(Omission::Ignored);
        }
        let moved = || self.origins.as_ref()?.was_omitted(stamp).then_some(Omission::Moved);
        self.eye.bars(path, meta).or_else(moved)
    }

    fn ignores(&self, path: &str, name: &OsStr, meta: &Metadata) -> bool {
        let rooted = format!("/{}", plain(path));
        let mut matches = self.rules.iter().rev().map(|rules| rules.matched(&rooted, meta.is_dir()));
        meta.is_dir() && self.eye.ground.build_folders.iter().any(|build| name == build.as_str())
            || matches.find(|found| !found.is_none()).is_some_and(|found| found.is_ignore())
    }
}

/// A file that was read within a tick of its last change could have changed again under the same stamp.
fn is_fresh(known: &Entry, stamp: &Stamp, cache: &Snapshot) -> bool {
    known.1 == *stamp && known.omission().is_none() && stamp.changed.saturating_add(tick(stamp.changed)) < cache.taken
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_is_trusted_only_once_its_tick_has_passed() {
        let (second, milli) = (1_000_000_000, 1_000_000);
        for (changed, waited, fresh) in [
            (second + 1, milli, false),
            (second + 1, 30 * milli, true),
            (second, second, false),
            (second, 3 * second, true),
        ] {
            let stamp = Stamp { inode: 1, size: 1, modified: 0, changed, born: 0 };
            let known = Entry(Node::File { digest: String::new(), mode: 0o644 }, stamp);
            assert_eq!(is_fresh(&known, &stamp, &Snapshot { taken: changed + waited, ..Snapshot::default() }), fresh);
        }
    }
}
