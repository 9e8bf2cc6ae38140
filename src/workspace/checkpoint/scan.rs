//! Looks at the workspace, decides what may be copied, and copies what the store does not have yet.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cap_std::fs::{Dir, Metadata, MetadataExt};

use super::snapshot::{Entry, Node, Omission, Origins, Snapshot, VERSION, decode, encode, encode_path, plain};
use super::store::Store;
use super::{CheckpointConfig, handles};
use crate::gate::Layers;
use crate::workspace::gitignore::IgnoreRules;
use crate::workspace::open::{open_regular, read_all};
use crate::workspace::stamp::{Stamp, now};
use crate::workspace::tree::{Folder, Found, Visitor};
use crate::workspace::{Links, MAX_FILE_BYTES};

const MAX_ENTRIES: usize = 500_000;
const MAX_TOTAL_BYTES: u64 = 1 << 30;

/// Looks at single files, ignored or not.
pub struct FileScanner<'a> {
    pub root: Dir,
    pub store: &'a Store,
    config: &'a CheckpointConfig,
    layers: &'a Layers,
    links: Links<'a>,
    /// Progent's own files in the workspace, encoded.
    own: Vec<String>,
}

impl<'a> FileScanner<'a> {
    pub fn new(config: &'a CheckpointConfig, layers: &'a Layers, store: &'a Store) -> io::Result<Self> {
        let (workspace, root) = (&config.workspace, config.workspace.root());
        let own = workspace.protected().iter().filter_map(|own| own.strip_prefix(root).ok());
        let (own, root) = (own.map(encode_path).collect(), Dir::open_ambient_dir(root, cap_std::ambient_authority())?);
        Ok(Self { root, store, config, layers, links: Links::new(workspace), own })
    }

    /// What is at `path` now. With `keep`, a file's content goes into the store.
    pub fn look(&self, path: &str, keep: bool) -> io::Result<Option<Entry>> {
        let (meta, folder, name) = match self.find(path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
            found => found?,
        };
        let node = match self.forced_omission(path, &meta) {
            Some(why) => Node::Omitted(why),
            None => self.node(&folder, &name, &meta, keep)?,
        };
        Ok(Some(Entry(node, Stamp::of(&meta))))
    }

    /// What rules out a copy, whatever is ignored.
    fn forced_omission(&self, path: &str, meta: &Metadata) -> Option<Omission> {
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
        let Ok(path) = self.config.workspace.resolve(&decode(path)) else { return true };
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
        let Ok(bytes) = open_regular(folder, name).and_then(|file| read_all(&file)) else { return Ok(unreadable) };
        if self.config.keys.iter().any(|key| memchr::memmem::find(&bytes, key.as_bytes()).is_some()) {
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
        let complete = |(path, node, stamp): Listed| {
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
    fn walk(&self, start: Option<&Snapshot>) -> io::Result<Vec<Listed>> {
        let scan = Scan { scanner: self, start, origins: start.map(Origins::new), count: AtomicUsize::new(0) };
        let (mut tree, mut listed) = (Folder::new(), Vec::new());
        tree.refresh(self.config.workspace.root(), &scan);
        if scan.count.into_inner() > MAX_ENTRIES {
            return Err(io::Error::other(format!("the workspace has over {MAX_ENTRIES} files and folders")));
        } else if tree.unreadable {
            return Err(io::Error::other("the workspace cannot be listed"));
        }
        flatten(tree, &mut 0, &mut listed);
        listed.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(listed)
    }

    fn find(&self, path: &str) -> io::Result<(Metadata, Dir, std::ffi::OsString)> {
        let (folder, name) = handles::parent(&self.root, path, false)?;
        Ok((folder.symlink_metadata(&name)?, folder, name))
    }

    fn copy(&self, path: &str) -> io::Result<Node> {
        let Ok((meta, folder, name)) = self.find(path) else { return Ok(Node::Omitted(Omission::Unreadable)) };
        self.node(&folder, &name, &meta, true)
    }
}

/// A path, its node unless that is still to be read, and its stamp.
type Listed = (String, Option<Node>, Stamp);

/// Lists a tree depth first. `bytes` counts the sizes so far, and a file that does not fit the total is omitted.
fn flatten(mut folder: Folder<Listed>, bytes: &mut u64, listed: &mut Vec<Listed>) {
    for (name, (path, mut node, stamp)) in folder.entries {
        match folder.folders.remove(&name) {
            Some(inner) if inner.unreadable => node = Some(Node::Omitted(Omission::Unreadable)),
            Some(inner) => flatten(inner, bytes, listed),
            None if node.is_some() => {}
            None if *bytes + stamp.size > MAX_TOTAL_BYTES => node = Some(Node::Omitted(Omission::Huge)),
            None => *bytes += stamp.size,
        }
        listed.push((path, node, stamp));
    }
}

/// Tells the walker what a checkpoint covers.
struct Scan<'a> {
    scanner: &'a FileScanner<'a>,
    start: Option<&'a Snapshot>,
    origins: Option<Origins>,
    /// How many entries have been met.
    count: AtomicUsize,
}

impl Visitor for Scan<'_> {
    type Record = Listed;
    const MAX_DEPTH: usize = 100;

    fn open(&self, folder: &Dir, path: &Path, ignores: &mut IgnoreRules) -> io::Result<()> {
        let is_root = path == self.scanner.config.workspace.root();
        if is_root && let Ok((info, _)) = handles::parent(folder, ".git/info/exclude", false) {
            ignores.add(&info, "exclude", path);
        }
        ignores.add(folder, ".gitignore", path);
        Ok(())
    }

    fn visit(&self, found: Found<'_, Listed>) -> io::Result<(Option<Listed>, bool)> {
        if self.count.fetch_add(1, Relaxed) >= MAX_ENTRIES {
            return Err(ErrorKind::QuotaExceeded.into());
        }
        let (config, meta) = (self.scanner.config, found.entry.metadata()?);
        let path = encode_path(found.relative);
        let (stamp, is_folder) = (Stamp::of(&meta), meta.is_dir());
        let earlier = self.start.and_then(|start| start.entries.get(&path));
        let is_build = is_folder && config.build_folders.iter().any(|build| found.entry.file_name() == build.as_str());
        let is_new = earlier.is_none_or(|earlier| earlier.is_folder() != is_folder);
        let is_ignored = is_new && (is_build || found.ignores.ignores(found.path, is_folder));
        let moved = || self.origins.as_ref()?.was_omitted(&stamp).then_some(Omission::Moved);
        let omission = earlier.and_then(Entry::omission).or(is_ignored.then_some(Omission::Ignored));
        let omission = omission.or_else(|| self.scanner.forced_omission(&path, &meta)).or_else(moved);
        let node = omission.map(Node::Omitted).or(is_folder.then(|| Node::Folder { mode: meta.mode() & 0o7777 }));
        Ok((Some((path, node, stamp)), is_folder && omission.is_none()))
    }
}

/// Whether the cached entry still stands for the file, so that it need not be read.
fn is_fresh(known: &Entry, stamp: &Stamp, cache: &Snapshot) -> bool {
    known.1 == *stamp && known.omission().is_none() && stamp.is_settled(cache.taken)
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
