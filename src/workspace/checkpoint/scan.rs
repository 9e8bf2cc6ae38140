//! Looks at the workspace, decides what may be copied, and copies what the store does not have yet.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cap_std::fs::{Dir, Metadata, MetadataExt};
use rustix::fs::OFlags;

use super::coverage::{Coverage, is_build_folder};
use super::git::{Git, IN_GIT};
use super::snapshot::{Entry, Node, Omission, Snapshot, VERSION, decode, encode, encode_path, plain};
use super::store::Store;
use super::{CheckpointConfig, handles};
use crate::common::state::lock;
use crate::gate::Layers;
use crate::workspace::Links;
use crate::workspace::gitignore::IgnoreRules;
use crate::workspace::open::open_in;
use crate::workspace::stamp::{Stamp, now};
use crate::workspace::tree::{Folder, Found, Visitor};

const MAX_ENTRIES: usize = 500_000;
/// The budget for copies. The smallest files go first, and what git has does not count.
const MAX_TOTAL_BYTES: u64 = 1 << 30;
/// Fewer files are copied sooner than git is asked about them.
const WORTH_ASKING_GIT: usize = 200;

/// Looks at single files, ignored or not.
pub struct FileScanner<'a> {
    pub root: Dir,
    pub store: &'a Store,
    pub config: &'a CheckpointConfig,
    pub layers: &'a Layers,
    links: Links<'a>,
    /// Progent's own files in the workspace, encoded.
    own: Vec<String>,
    /// Why a copy could not be stored, if one could not.
    pub failure: OnceLock<io::Error>,
}

impl<'a> FileScanner<'a> {
    pub fn new(config: &'a CheckpointConfig, layers: &'a Layers, store: &'a Store) -> io::Result<Self> {
        let (workspace, root) = (&config.workspace, config.workspace.root());
        let own = workspace.protected().iter().filter_map(|own| own.strip_prefix(root).ok());
        let (own, root) = (own.map(encode_path).collect(), Dir::open_ambient_dir(root, cap_std::ambient_authority())?);
        Ok(Self { root, store, config, layers, links: Links::new(workspace), own, failure: OnceLock::new() })
    }

    pub fn git(&self) -> Git<'_> {
        Git { program: self.config.git.as_deref(), root: self.config.workspace.root() }
    }

    /// What is at `path` now. A file's content goes into the store.
    pub fn look(&self, path: &str) -> io::Result<Option<Entry>> {
        let (meta, folder, name) = match self.find(path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
            found => found?,
        };
        let node = match self.forced_omission(path, &meta) {
            Some(why) => Node::Omitted(why),
            None if meta.is_file() && meta.len() > MAX_TOTAL_BYTES.min(self.store.room()) => {
                Node::Omitted(Omission::Huge)
            }
            None => self.node(&folder, &name, &meta),
        };
        Ok(Some(Entry(node, Stamp::of(&meta))))
    }

    /// What rules out a copy, whatever is ignored.
    fn forced_omission(&self, path: &str, meta: &Metadata) -> Option<Omission> {
        let is_special = !(meta.is_file() || meta.is_dir() || meta.is_symlink());
        let in_git = path.split('/').any(|name| name.eq_ignore_ascii_case(".git"));
        if is_special || in_git || self.own.iter().any(|own| own == path) {
            Some(Omission::Ignored)
        } else {
            let is_hidden = || self.layers.hides(&plain(path)) || meta.nlink() > 1 && self.has_secret_name(path);
            (meta.is_file() && is_hidden()).then_some(Omission::Secret)
        }
    }

    fn has_secret_name(&self, path: &str) -> bool {
        let Ok(path) = self.config.workspace.resolve(&decode(path)) else { return true };
        let target = self.links.target(path);
        target.protected || target.other_names.iter().any(|name| self.layers.hides(name.as_str()))
    }

    fn node(&self, folder: &Dir, name: &OsStr, meta: &Metadata) -> Node {
        let unreadable = Node::Omitted(Omission::Unreadable);
        if meta.is_dir() {
            return Node::Folder { mode: meta.mode() & 0o7777 };
        }
        if meta.is_symlink() {
            let target = folder.read_link_contents(name);
            return target.map_or(unreadable, |target| Node::Link { target: encode(target.as_os_str()).into() });
        }
        let Some(file) =
            open_in(folder, name, OFlags::empty()).ok().filter(|file| file.metadata().is_ok_and(|it| it.is_file()))
        else {
            return unreadable;
        };
        // Bounded, since a file that is still being written may have no end. Its next stamp will differ.
        self.saved(&mut file.take(meta.len()), meta.mode())
    }

    fn saved(&self, content: &mut impl Read, mode: u32) -> Node {
        match self.store.put(content, &self.config.keys) {
            // Set-id bits must not pass to whoever restores the file.
            Ok(Some(digest)) => Node::File { digest, mode: mode & 0o777 },
            Ok(None) => Node::Omitted(Omission::Secret),
            Err(error) => {
                self.failure.get_or_init(|| error);
                Node::Omitted(Omission::Huge)
            }
        }
    }

    /// Copies the contents of these entries out of git, where they are only there. Git may drop them later.
    pub fn copy_from_git<'e>(&self, entries: impl Iterator<Item = &'e mut Entry>) {
        let blob = |entry: &Entry| Some(entry.digest()?.strip_prefix(IN_GIT)?.to_owned());
        let mut waiting = HashMap::<String, Vec<&mut Entry>>::new();
        entries
            .filter_map(|entry| Some((blob(entry)?, entry)))
            .for_each(|(blob, entry)| waiting.entry(blob).or_default().push(entry));
        let blobs = Vec::from_iter(waiting.keys().cloned());
        let take = |blob: &str, mut content: &mut dyn Read| {
            let copy = self.saved(&mut content, 0);
            for Entry(node, _) in waiting.remove(blob).into_iter().flatten() {
                match (node, &copy) {
                    (Node::File { digest, .. }, Node::File { digest: copied, .. }) => digest.clone_from(copied),
                    (node, omitted) => node.clone_from(omitted),
                }
            }
        };
        if !blobs.is_empty() {
            drop(self.git().read_blobs(&Vec::from_iter(blobs.iter().map(String::as_str)), take));
        }
        waiting.into_values().flatten().for_each(|entry| entry.0 = Node::Omitted(Omission::Unreadable));
    }

    /// The whole workspace. Files whose stamps are as in the last snapshot are not read.
    ///
    /// A later scan of a request is given the `previous` one, and sticks to what that one covered and left out, so that
    /// a new tag or a new policy cannot make an old file look created.
    pub fn scan(&self, previous: Option<&Snapshot>, coverage: &Coverage) -> io::Result<Snapshot> {
        let (taken, store) = (now(), self.store);
        let (listed, stored) = std::thread::scope(|scope| {
            let load = || {
                let mut cache = store.cache();
                // A copy that has gone or been damaged is made again, while there is still a file to make it from.
                let is_there = |Entry(node, stamp): &Entry| match node {
                    Node::File { digest, .. } => digest.starts_with(IN_GIT) || store.has(digest, stamp.size),
                    _ => true,
                };
                cache.entries.retain(|_, entry| is_there(entry));
                cache
            };
            let stored =
                previous.is_none().then(|| std::thread::Builder::new().spawn_scoped(scope, load).ok()).flatten();
            (self.walk(previous, coverage), stored.and_then(|thread| thread.join().ok()).unwrap_or_default())
        });
        let (cache, mut listed) = (previous.unwrap_or(&stored), listed?);
        let mut cached = cache.entries.iter().peekable();
        for Listed { path, node, stamp, .. } in listed.iter_mut().filter(|it| it.node.is_none()) {
            while cached.next_if(|(known, _)| *known < path).is_some() {}
            let known = cached.next_if(|(known, _)| *known == path).map(|(_, known)| known);
            // Only the index can tell that git still has a content, so an earlier request's word is not taken for it.
            let is_sure =
                |known: &Entry| previous.is_some() || !known.digest().is_some_and(|it| it.starts_with(IN_GIT));
            *node = known.filter(|known| is_fresh(known, stamp, cache) && is_sure(known)).map(|known| known.0.clone());
        }
        if previous.is_none() {
            self.leave_to_git(&mut listed, coverage);
        }
        self.copy_within_budget(&mut listed);
        let entry = |it: Listed| (it.path, Entry(it.node.unwrap_or(Node::Omitted(Omission::Huge)), it.stamp));
        Ok(Snapshot { version: VERSION, taken, entries: listed.into_iter().map(entry).collect() })
    }

    /// A tracked file that has not changed needs no copy.
    fn leave_to_git(&self, listed: &mut [Listed], coverage: &Coverage) {
        let mut files: Vec<_> = listed.iter_mut().filter(|it| it.node.is_none() && it.file_mode.is_some()).collect();
        if files.len() < WORTH_ASKING_GIT && files.iter().map(|it| it.stamp.size).sum::<u64>() < MAX_TOTAL_BYTES / 16 {
            return;
        }
        let (git, mut exact) = (self.git(), HashMap::new());
        let index = coverage.index(&git);
        for Listed { path, stamp, .. } in files.iter().map(|file| &**file) {
            let unchanged = index.get(path).filter(|indexed| indexed.describes(stamp));
            exact.extend(unchanged.map(|indexed| (path.clone(), (indexed.blob.clone(), stamp.size))));
        }
        git.keep_exact(&mut exact);
        for file in &mut files {
            let found = exact.remove(&file.path).zip(file.file_mode);
            file.node = found.map(|((blob, _), mode)| Node::File { digest: [IN_GIT, &blob].concat(), mode });
        }
    }

    fn copy_within_budget(&self, listed: &mut [Listed]) {
        let is_copy = |it: &&Listed| matches!(&it.node, Some(Node::File { digest, .. }) if !digest.starts_with(IN_GIT));
        let used: u64 = listed.iter().filter(is_copy).map(|it| it.stamp.size).sum();
        let (mut budget, mut room) = (MAX_TOTAL_BYTES.saturating_sub(used), self.store.room());
        let mut files: Vec<_> = listed.iter_mut().filter(|it| it.node.is_none()).collect();
        files.sort_by_key(|it| it.stamp.size);
        for file in files {
            // On the disk even the smallest copy takes a block.
            let left =
                budget.checked_sub(file.stamp.size).zip(room.checked_sub(file.stamp.size.next_multiple_of(4096)));
            let Some(left) = left else { return };
            (budget, room) = left;
            let found = self.find(&file.path).ok();
            file.node =
                Some(found.map_or(Node::Omitted(Omission::Unreadable), |(meta, folder, name)| {
                    self.node(&folder, &name, &meta)
                }));
        }
    }

    /// In the order of a snapshot.
    fn walk(&self, previous: Option<&Snapshot>, coverage: &Coverage) -> io::Result<Vec<Listed>> {
        let scan = Scan { scanner: self, previous, coverage, count: AtomicUsize::new(0) };
        let (mut tree, mut listed) = (Folder::new(), Vec::new());
        tree.refresh(self.config.workspace.root(), &scan);
        if scan.count.into_inner() > MAX_ENTRIES {
            return Err(io::Error::other(format!("the workspace has over {MAX_ENTRIES} files and folders")));
        } else if tree.unreadable {
            return Err(io::Error::other("the workspace cannot be listed"));
        }
        flatten(tree, &mut listed);
        listed.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(listed)
    }

    fn find(&self, path: &str) -> io::Result<(Metadata, Dir, std::ffi::OsString)> {
        let (folder, name) = handles::parent(&self.root, path, false)?;
        Ok((folder.symlink_metadata(&name)?, folder, name))
    }
}

#[derive(PartialEq)]
struct Listed {
    path: String,
    /// Absent while the content is still to be read.
    node: Option<Node>,
    stamp: Stamp,
    /// Of a regular file.
    file_mode: Option<u32>,
}

fn flatten(mut folder: Folder<Listed>, listed: &mut Vec<Listed>) {
    for (name, mut entry) in folder.entries {
        match folder.folders.remove(&name) {
            Some(inner) if inner.unreadable => entry.node = Some(Node::Omitted(Omission::Unreadable)),
            Some(inner) => flatten(inner, listed),
            None => {}
        }
        listed.push(entry);
    }
}

/// Tells the walker what a checkpoint covers.
struct Scan<'a> {
    scanner: &'a FileScanner<'a>,
    previous: Option<&'a Snapshot>,
    coverage: &'a Coverage,
    /// How many entries have been met.
    count: AtomicUsize,
}

impl Visitor for Scan<'_> {
    type Record = Listed;
    const MAX_DEPTH: usize = 100;

    fn open(&self, folder: &Dir, path: &Path, ignores: &mut IgnoreRules) -> io::Result<()> {
        let root = self.scanner.config.workspace.root();
        self.coverage.activity.watch(folder, path.strip_prefix(root).unwrap_or(path));
        self.coverage.add_rules(root, folder, path, ignores, self.previous.is_none());
        Ok(())
    }

    fn visit(&self, found: Found<'_, Listed>) -> io::Result<(Option<Listed>, bool)> {
        if self.count.fetch_add(1, Relaxed) >= MAX_ENTRIES {
            return Err(ErrorKind::QuotaExceeded.into());
        }
        let (Self { scanner, coverage, .. }, meta) = (self, found.entry.metadata()?);
        let (path, stamp, is_folder) = (encode_path(found.relative), Stamp::of(&meta), meta.is_dir());
        let earlier = self.previous.and_then(|previous| previous.entries.get(&path));
        let is_build = is_folder
            && !earlier.is_some_and(Entry::is_folder)
            && is_build_folder(&found, &scanner.config.build_folders);
        let left_out = coverage.leaves_out(&scanner.git(), &path, is_build).then_some(Omission::Ignored);
        // What was left out stays so while it is unchanged. A folder is always looked at again, as it may be a new one.
        let sticks = earlier
            .filter(|earlier| !is_folder && earlier.1 == stamp && !coverage.is_named(&path))
            .and_then(Entry::omission);
        let forced = || {
            scanner
                .forced_omission(&path, &meta)
                .filter(|_| earlier.is_none_or(|it| it.digest().is_none() || it.1 != stamp))
        };
        let omission = sticks.or(left_out).or_else(forced);
        let node = omission.map(Node::Omitted).or(is_folder.then(|| Node::Folder { mode: meta.mode() & 0o7777 }));
        let file_mode = meta.is_file().then(|| meta.mode() & 0o777);
        if file_mode.is_some() && meta.nlink() > 1 {
            lock(&coverage.linked).insert(path.clone());
        }
        Ok((Some(Listed { path, node, stamp, file_mode }), is_folder && omission.is_none()))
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
