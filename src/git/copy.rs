//! The private copy of one git folder, which is mounted in the real one's place, and what it has been given.
//!
//! It holds the `parts` that git needs, without logins, and borrows its objects from the `store`. It is kept between
//! commands: `refresh` gives again what has changed on either side, and `read_back` finds what commands did to it.
//!
//! Invariant: what the copy was given is remembered outside it, so nothing that a command writes can pass for that.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::entry::Stat;
use super::find::Location;
use super::folder::{Content, Folder};
use super::index::Index;
use super::inventory::{Inventory, Paths, Watcher};
use super::masking::Masking;
use super::parts::Part;
use super::real::Real;
use super::refs::Refs;
use crate::common::secret_values::SecretValues;
use crate::gate::Layers;
use crate::workspace::stamp::Stamp;

/// The file that names the stores from which a git folder borrows objects.
pub const ALTERNATES: &str = "objects/info/alternates";

/// What decides how a copy is filled, apart from the real folder.
pub struct Conditions<'a> {
    pub workspace: &'a Path,
    pub layers: &'a Layers,
    pub secrets: &'a SecretValues,
    /// Each hidden file by its absolute path, with how the file looks that commands see in its place.
    pub hidden: &'a BTreeMap<PathBuf, Stat>,
    /// The files that the person's settings include.
    pub included: &'a [PathBuf],
    /// The git folders that have a copy of their own.
    pub copied: &'a [PathBuf],
    /// The stores whose objects a view holds, so that no copy need name them.
    pub merged: &'a [PathBuf],
    /// The files of Git LFS's objects in the store.
    pub lfs: &'a Arc<BTreeSet<String>>,
}

/// Paths are relative to the git folder. A checkout is named as in [`super::parts::split`].
pub struct PrivateCopy {
    pub location: Location,
    pub real: Real,
    pub folder: Folder,
    /// These two say which files have changed in the real folder, and in the copy.
    pub(super) real_files: Inventory,
    pub(super) own_files: Inventory,
    /// What commands have changed, and nobody has read back yet.
    pub(super) touched: Paths,
    /// What may differ from the real folder.
    pub(super) stale: Paths,
    /// The paths that have just been written here.
    pub(super) written: Paths,
    /// The refs as the copy had them when it was last refreshed or read back.
    pub(super) refs: Arc<Refs>,
    pub(super) files: BTreeMap<String, Given>,
    /// How long each reflog was when it was given, since only what a command adds is carried back.
    pub(super) reflog_lengths: BTreeMap<String, usize>,
    /// By checkout.
    pub(super) indexes: BTreeMap<String, GivenIndex>,
    pub(super) maskings: BTreeMap<String, Masking>,
    /// What comes before the real rules in `info/exclude`.
    pub(super) ignore_rules: String,
    /// The checkout and the patterns, if the copy is a sparse checkout of the workspace and the real one is none.
    pub(super) sparse: Option<(String, String)>,
    /// Worktrees that commands have added in their own `/tmp`. They exist only in the copy.
    pub(super) scratch_checkouts: BTreeSet<String>,
    /// Git LFS uploads only what it finds in its own folder, so the copy has a link to each of the store's files.
    pub(super) linked_lfs: Arc<BTreeSet<String>>,
    /// Where the copies of git folders inside this one, such as those of submodules, are mounted.
    pub(super) mount_points: Vec<PathBuf>,
}

/// A file as the copy has it, and the real content that it stands for.
#[derive(Clone, Default, PartialEq)]
pub struct Given {
    pub copy: Option<Content>,
    pub real: Option<Content>,
}

/// An index as the copy has it.
pub struct GivenIndex {
    pub index: Arc<Index>,
    /// The real index that it stands for, and its stamp. Nothing once the two may differ.
    pub source: Option<(Arc<Index>, Option<Stamp>)>,
}

impl PrivateCopy {
    /// The copy in `folder` has been given nothing yet, so whatever is there counts as a command's.
    pub fn new(location: Location, real: Real, folder: Folder, watcher: &Watcher) -> io::Result<Self> {
        Ok(Self {
            real_files: Inventory::new(watcher, &real.folder.dir, is_mirrored)?,
            own_files: Inventory::new(watcher, &folder.dir, |_| true)?,
            folder,
            location,
            real,
            touched: Paths::new(),
            stale: ["packed-refs", "info/exclude", ALTERNATES].map(OsString::from).into(),
            written: Paths::new(),
            refs: Arc::default(),
            files: BTreeMap::new(),
            reflog_lengths: BTreeMap::new(),
            indexes: BTreeMap::new(),
            maskings: BTreeMap::new(),
            ignore_rules: String::new(),
            sparse: None,
            scratch_checkouts: BTreeSet::new(),
            linked_lfs: Arc::default(),
            mount_points: Vec::new(),
        })
    }

    /// Whether commands have changed anything since it was last read back.
    pub fn is_touched(&mut self) -> io::Result<bool> {
        self.touched.extend(self.own_files.changes()?);
        Ok(!self.touched.is_empty())
    }

    /// Whether a git command may be in the middle of a change.
    pub fn is_locked(&self) -> bool {
        let mut locks =
            self.touched.iter().map(Path::new).filter(|path| path.extension().is_some_and(|end| end == "lock"));
        locks.any(|lock| self.folder.dir.exists(lock))
    }

    /// Takes objects out of the copy that the real store has now.
    pub(super) fn remove_objects(&mut self, files: &[String]) -> io::Result<()> {
        for file in files {
            self.put(Path::new(file), None)?;
        }
        self.pass_over_own_writes()
    }

    /// Keeps what has just been written here from being read back as a command's.
    pub(super) fn pass_over_own_writes(&mut self) -> io::Result<()> {
        let written = std::mem::take(&mut self.written);
        if written.is_empty() {
            return Ok(());
        }
        for path in self.own_files.changes()? {
            if !written.contains(&path) && !self.folder.is_folder(&path) {
                self.touched.insert(path);
            }
        }
        Ok(())
    }

    /// Has the file given again at the next refresh.
    pub(super) fn forget(&mut self, path: &str) {
        self.files.remove(path);
        self.stale.insert(path.into());
    }

    /// Writes or removes a file of the copy, and notes that no command did that.
    pub(super) fn put(&mut self, path: &Path, content: Option<Content>) -> io::Result<()> {
        self.written.insert(path.into());
        match content {
            Some(content) => self.folder.replace(path, &content),
            // It fails, as it should, for a folder that holds what the real one does.
            None if self.folder.is_folder(path) => self.folder.dir.remove_dir(path).or(Ok(())),
            None => self.folder.remove(path),
        }
    }

    /// Says that the copy's index stands for the real one as that is now, so that it need not be given again.
    pub(super) fn keep_index(&mut self, checkout: &str) -> io::Result<()> {
        let real = self.real.index(checkout)?;
        self.indexes.entry(checkout.to_owned()).and_modify(|given| given.source = Some((real.index, real.stamp)));
        Ok(())
    }
}

/// Whether changes to a folder of the real one are followed. Objects are the store's, and a submodule has its own copy.
fn is_mirrored(path: &str) -> bool {
    !matches!(Part::of(path), Part::Objects | Part::Module)
}
