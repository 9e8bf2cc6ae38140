//! The walker that finds out what a workspace holds, so that the sandbox can cover what is hidden.
//!
//! It builds a tree of folders, and a [`Visitor`] says what to record about each entry and which folders to enter.
//! Refreshing a tree costs one `stat` a folder, because only a folder whose stamp has changed is listed again. That
//! finds every name that was created, removed or replaced. A write in place is found only in a folder whose
//! stamp has been forgotten.
//!
//! Invariant: a folder that cannot be listed whole is marked unreadable, and never passes for an empty one.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, DirEntry};
use rustix::fs::{AtFlags, CWD};

use super::open::open_folder;
use super::stamp::{Stamp, Time, from_parts, now};

/// With this many folders two levels down, two threads share a scan.
const WORTH_A_THREAD: usize = 300;
/// Listing a folder takes about as long as checking the stamps of this many.
const LISTING_COST: usize = 20;
/// A folder with this many subfolders is held open, since most of a `stat` is spent walking the path.
const WORTH_OPENING: usize = 4;

#[derive(Debug)]
pub struct Folder<T> {
    /// Absent while the folder must be listed again.
    stamp: Option<Stamp>,
    pub unreadable: bool,
    /// What the visitor recorded, sorted by name.
    pub entries: Vec<(OsString, T)>,
    pub folders: BTreeMap<OsString, Self>,
}

/// Decides what a tree holds. Paths are absolute. An error makes the folder that is being listed unreadable.
pub trait Visitor: Sync {
    type Record: PartialEq + Send;
    /// Folders that are nested deeper count as unreadable, so that a deep tree cannot overflow the stack.
    const MAX_DEPTH: usize;

    /// Comes before a folder is listed.
    fn open(&self, folder: &Dir, path: &Path) -> io::Result<()>;
    /// What to record about an entry, if anything, and whether to enter it.
    fn visit(&self, found: Found<'_, Self::Record>) -> io::Result<(Option<Self::Record>, bool)>;
}

/// One entry of a folder that is being listed.
pub struct Found<'a, T> {
    pub path: &'a Path,
    /// The same path, from the root of the workspace.
    pub relative: &'a Path,
    pub folder: &'a Dir,
    pub entry: &'a DirEntry,
    /// What the last scan recorded under this name.
    pub previous: Option<&'a T>,
}

impl<T: PartialEq + Send> Folder<T> {
    pub fn new() -> Self {
        Self { stamp: None, unreadable: false, entries: Vec::new(), folders: BTreeMap::new() }
    }

    /// Brings the tree of the workspace at `root` up to date, and says whether it changed.
    pub fn refresh(&mut self, root: &Path, visitor: &impl Visitor<Record = T>) -> bool {
        let began = now();
        let mut root: PathBuf = root.components().collect();
        let root_length = prefix_length(&root);
        let walk = Walk { visitor, began, root_length, may_split: true, base: CWD, base_length: 0, depth: 0 };
        walk.descend(self, &mut root)
    }

    pub fn entry(&self, name: &OsStr) -> Option<&T> {
        let found = self.entries.binary_search_by(|(known, _)| known.as_os_str().cmp(name));
        found.ok().map(|at| &self.entries[at].1)
    }

    /// The folder at this relative path below it.
    pub fn below(&mut self, path: &Path) -> Option<&mut Self> {
        path.iter().try_fold(self, |folder, name| folder.folders.get_mut(name))
    }

    /// Has the next refresh list this folder again.
    pub fn forget_stamp(&mut self) {
        self.stamp = None;
    }

    pub fn forget_all_stamps(&mut self) {
        self.forget_stamp();
        for folder in self.folders.values_mut() {
            folder.forget_all_stamps();
        }
    }

    /// Calls `visit` with each folder and its path, parents first.
    pub fn for_each(&self, path: &Path, visit: &mut dyn FnMut(&Path, &Self)) {
        visit(path, self);
        for (name, folder) in &self.folders {
            folder.for_each(&path.join(name), visit);
        }
    }
}

/// How many bytes `folder` takes up in the paths below it. A slash follows the name of every folder but `/`.
fn prefix_length(folder: &Path) -> usize {
    folder.parent().map_or(0, |_| folder.as_os_str().len()) + 1
}

/// Cuts by bytes, because `Path::strip_prefix` parses both paths, which is slow when done for each file.
fn without_prefix(path: &Path, length: usize) -> &Path {
    OsStr::from_bytes(path.as_os_str().as_bytes().get(length..).unwrap_or_default()).as_ref()
}

type Children<'a, 'f, T> = &'a mut dyn Iterator<Item = (&'f OsString, &'f mut Folder<T>)>;

/// A scan at one level of the tree.
struct Walk<'a, V> {
    visitor: &'a V,
    began: Time,
    root_length: usize,
    may_split: bool,
    /// The nearest open folder above, and how many bytes of the current path it stands for.
    base: BorrowedFd<'a>,
    base_length: usize,
    depth: usize,
}

impl<V: Visitor> Walk<'_, V> {
    /// Brings `folder` and all below it up to date, and says whether anything changed. A large tree gets two threads.
    fn descend(&self, folder: &mut Folder<V::Record>, path: &mut PathBuf) -> bool {
        let rest = without_prefix(path, self.base_length);
        let is_current = folder.stamp.is_some_and(|stamp| {
            let stat = rustix::fs::statat(self.base, rest, AtFlags::SYMLINK_NOFOLLOW);
            stat.is_ok_and(|s| (s.st_ino, from_parts(s.st_ctime, s.st_ctime_nsec as _)) == (stamp.inode, stamp.changed))
        });
        let opened = match is_current {
            true if folder.folders.len() < WORTH_OPENING => Ok((None, false)),
            true => Ok((open_folder(self.base, rest).ok(), false)),
            // A listed folder stays open, so that a symlink swapped into its place cannot lead the scan elsewhere.
            false => open_folder(self.base, rest).and_then(|dir| self.list(folder, &dir, path).map(|c| (Some(dir), c))),
        };
        let (open, changed) = opened.unwrap_or_else(|error| {
            let unreadable = error.kind() != io::ErrorKind::NotFound;
            let was_unreadable = std::mem::replace(folder, Folder { unreadable, ..Folder::new() }).unreadable;
            (None, !(unreadable && was_unreadable))
        });
        let mut below = Walk { depth: self.depth + 1, ..*self };
        if let Some(open) = &open {
            below.base = open.as_fd();
            below.base_length = prefix_length(path);
        }
        let work = |child: &Folder<V::Record>| child.stamp.map_or(LISTING_COST, |_| child.folders.len());
        let two_down = || folder.folders.values().map(work).sum::<usize>();
        if !self.may_split || folder.folders.len() < 2 || two_down() < WORTH_A_THREAD {
            return below.descend_all(&mut folder.folders.iter_mut(), path) || changed;
        }
        below.may_split = false;
        let mut first = Vec::from_iter(&mut folder.folders);
        let mut other_path = path.clone();
        let mut second = first.split_off(first.len() / 2).into_iter();
        let changed = std::thread::scope(|scope| {
            let beside =
                std::thread::Builder::new().spawn_scoped(scope, || below.descend_all(&mut second, &mut other_path));
            let here = below.descend_all(&mut first.into_iter(), path);
            beside.is_ok_and(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))) || here || changed
        });
        // The second half is still to do if no thread could be started.
        below.descend_all(&mut second, path) || changed
    }

    fn descend_all(&self, children: Children<'_, '_, V::Record>, path: &mut PathBuf) -> bool {
        children.fold(false, |changed, (name, child)| {
            path.push(name);
            let changed = self.descend(child, path) || changed;
            path.pop();
            changed
        })
    }

    /// Reads the entries of `folder` anew, and says whether they changed.
    fn list(&self, folder: &mut Folder<V::Record>, dir: &Dir, path: &Path) -> io::Result<bool> {
        if self.depth > V::MAX_DEPTH {
            return Err(io::ErrorKind::InvalidFilename.into());
        }
        // The stamp is taken first, so that a change during the listing makes the next scan list again.
        let stamp = Some(Stamp::of(&dir.dir_metadata()?)).filter(|stamp| stamp.is_settled(self.began));
        let mut entries = Vec::new();
        let mut names = Vec::new();
        self.visitor.open(dir, path)?;
        for entry in dir.entries()? {
            let entry = entry?;
            let name = entry.file_name();
            let path = &path.join(&name);
            let previous = folder.entry(&name);
            let relative = without_prefix(path, self.root_length);
            match self.visitor.visit(Found { path, relative, folder: dir, entry: &entry, previous }) {
                // An entry that vanishes during the listing must not take its neighbours out of the scan.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
                Ok((record, enter)) => {
                    if enter {
                        names.push(name.clone());
                    }
                    if let Some(record) = record {
                        entries.push((name, record));
                    }
                }
            }
        }
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        names.sort();
        let changed = folder.unreadable || entries != folder.entries || !folder.folders.keys().eq(&names);
        let folders = names.into_iter().map(|name| folder.folders.remove_entry(&name).unwrap_or((name, Folder::new())));
        *folder = Folder { stamp, unreadable: false, entries, folders: folders.collect() };
        Ok(changed)
    }
}
