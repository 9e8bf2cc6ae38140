//! Works out what is protected in the workspace right now, and which covers that takes.
//!
//! With a write broker only hidden files need a cover. The workspace's tree is kept between commands, and is looked at
//! again only after a name has appeared that could matter. It is thrown away when the policy changes what it protects.
//!
//! Invariant: the strictest access of an inode binds all of its names, and a folder that cannot be listed is shown empty.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::io;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::activity::Activity;
use super::covers::{Access, Cover, Covers, File, TooManyMounts};
use crate::changes::Changes;
use crate::gate::Layers;
use crate::policy::Verdict;
use crate::workspace::Kind;
use crate::workspace::tree::{Folder, Found, Visitor};

/// What shapes the sandbox apart from the policy. Paths are absolute.
#[derive(Clone)]
pub struct Ground {
    pub root: PathBuf,
    /// Progent's own files and folders.
    pub own: Vec<PathBuf>,
    /// What the person's git runs or reads settings from, outside `.git`.
    pub hooks: Vec<PathBuf>,
    pub has_broker: bool,
    pub changes: Changes,
}

/// The workspace at one moment.
#[derive(Debug, Default)]
pub struct WorkspaceScan {
    /// The files that are not free, by relative path.
    pub protected: BTreeMap<PathBuf, File>,
    pub unreadable: Vec<PathBuf>,
    /// Each `.git`, and each folder that git would take for a bare repository. Absolute.
    pub repositories: Vec<PathBuf>,
}

pub struct Protection {
    pub ground: Ground,
    layers: Arc<Layers>,
    tree: Folder<File>,
    scan: Option<Arc<WorkspaceScan>>,
    /// For the present scan, by whether asks are lifted.
    known: HashMap<bool, Covers>,
    activity: Activity,
}

impl Ground {
    fn is_among(&self, places: &[PathBuf], path: &Path) -> bool {
        places.iter().any(|place| place.strip_prefix(&self.root).is_ok_and(|place| path.starts_with(place)))
    }

    fn is_hook(&self, path: &Path) -> bool {
        self.is_among(&self.hooks, path)
    }

    pub fn is_own(&self, path: &Path) -> bool {
        self.is_among(&self.own, path)
    }

    /// What a command may do with the file at this relative path.
    fn access(&self, layers: &Layers, path: &Path) -> Access {
        let text = path.to_string_lossy();
        if self.is_own(path) {
            Access::NONE
        } else if path.iter().any(|name| name == ".git") {
            // Changes there are for `git_write` to allow.
            Access { hidden: layers.hides_in_git(&text), write: Verdict::Allow }
        } else if self.has_broker {
            Access { hidden: layers.hides(&text), write: Verdict::Allow }
        } else if self.is_hook(path) {
            // The person's own git would run a changed hook outside the sandbox.
            Access { hidden: layers.hides(&text), write: Verdict::Deny }
        } else {
            // With no broker, what plan mode let a command build could not be taken away again.
            let folder = self.changes.usual_folder(path).filter(|_| !layers.is_planning());
            let write = layers.write_verdict(&text, folder.as_deref().and_then(Path::to_str));
            Access { hidden: layers.hides(&text), write }
        }
    }
}

impl Visitor for (&Ground, &Layers, &Activity) {
    type Record = File;
    const MAX_DEPTH: usize = 200;

    /// Mounts reach files by path. A folder counts as unreadable if that cannot work, because it may
    /// be listed but not searched, or because its path is too long.
    fn open(&self, folder: &cap_std::fs::Dir, path: &Path) -> io::Result<()> {
        let (ground, _, activity) = self;
        activity.watch(folder, path.strip_prefix(&ground.root).unwrap_or(path));
        Ok(rustix::fs::access(path, rustix::fs::Access::EXEC_OK)?)
    }

    fn visit(&self, found: Found<'_, File>) -> io::Result<(Option<File>, bool)> {
        let (ground, layers, _) = self;
        let kind = Kind::of(found.entry)?;
        if kind == Kind::Folder {
            let is_bulk = ["objects", "refs", "logs", "lfs"]
                .iter()
                .any(|name| found.relative.ends_with(Path::new(".git").join(name)));
            return Ok((None, !ground.is_own(found.relative) && !is_bulk));
        }
        let access = found.previous.map_or_else(|| ground.access(layers, found.relative), |file| file.access);
        Ok((Some(File { inode: found.entry.ino(), is_link: kind == Kind::Symlink, access }), false))
    }
}

impl Protection {
    pub fn new(ground: Ground) -> Self {
        Self {
            ground,
            layers: Arc::default(),
            tree: Folder::new(),
            scan: None,
            known: HashMap::new(),
            activity: Activity::new(),
        }
    }

    /// Takes note of what the person's git runs or reads settings from now.
    pub fn set_hooks(&mut self, hooks: &[PathBuf]) {
        if self.ground.hooks != hooks {
            self.ground.hooks = hooks.to_vec();
            self.tree = Folder::new();
            self.scan = None;
        }
    }

    /// The same value as last time, if nothing changed.
    pub fn scan(&mut self, layers: &Arc<Layers>) -> Arc<WorkspaceScan> {
        if !layers.has_same_file_rules(&self.layers) {
            self.layers = layers.clone();
            self.tree = Folder::new();
            self.scan = None;
        }
        let is_stale = self.activity.take(|path| self.may_matter(path)) || !self.ground.has_broker;
        if let Some(scan) = self.scan.as_ref().filter(|_| !is_stale) {
            return scan.clone();
        }
        let changed = self.tree.refresh(&self.ground.root, &(&self.ground, &*self.layers, &self.activity));
        if let Some(scan) = self.scan.as_ref().filter(|_| !changed) {
            return scan.clone();
        }
        let mut scan = WorkspaceScan::default();
        let root = &self.ground.root;
        self.tree.for_each(Path::new(""), &mut |path, folder| {
            let has = |name| folder.folders.contains_key(OsStr::new(name)) || folder.entry(OsStr::new(name)).is_some();
            let protected = folder.entries.iter().filter(|(_, file)| file.access != Access::FREE);
            scan.protected.extend(protected.map(|(name, file)| (path.join(name), *file)));
            scan.unreadable.extend(folder.unreadable.then(|| path.to_owned()));
            scan.repositories.extend(has(".git").then(|| root.join(path).join(".git")));
            let is_bare = has("HEAD") && (has("commondir") || has("refs")) && !path.iter().any(|name| name == ".git");
            scan.repositories.extend(is_bare.then(|| root.join(path).components().collect()));
        });
        self.known.clear();
        self.scan.insert(Arc::new(scan)).clone()
    }

    /// Whether the coming or going of a file at `path` could change the covers.
    fn may_matter(&self, path: &Path) -> bool {
        let is_covered_whole = |covers: &Covers| covers.hidden_folders().any(|folder| path.starts_with(folder));
        // A repository's own `HEAD` is replaced all the time, but one anywhere else may make a new repository.
        let in_git = path.parent().is_some_and(|folder| folder.iter().any(|name| name == ".git"));
        !in_git && [".git", "HEAD", "commondir"].iter().any(|name| path.ends_with(name))
            || self.ground.access(&self.layers, path) != Access::FREE
            || self.ground.root.join(path).symlink_metadata().is_ok_and(|file| file.nlink() > 1 && !in_git)
            || self.known.values().any(is_covered_whole)
    }

    /// The mounts for a command, given the `scan` that [`Self::scan`] has just returned.
    pub fn covers(&mut self, scan: &WorkspaceScan, lifts_asks: bool) -> Result<Covers, TooManyMounts> {
        let mut covers = match self.known.get(&lifts_asks) {
            Some(covers) => covers.clone(),
            None => self.cover_files(scan, lifts_asks)?,
        };
        self.known.entry(lifts_asks).or_insert_with(|| covers.clone());
        // With another pointer, the workspace would be part of another repository.
        let pointer = self.ground.root.join(".git").symlink_metadata().is_ok_and(|found| found.is_file());
        covers.extend(pointer.then(|| (".git".into(), Cover::ReadOnly)));
        let own_folders = self.ground.own.iter().filter(|own| own.symlink_metadata().is_ok_and(|found| found.is_dir()));
        let inside = own_folders.filter_map(|own| own.strip_prefix(&self.ground.root).ok());
        covers.extend(inside.map(|own| (own.to_owned(), Cover::Empty)));
        Ok(covers)
    }

    fn cover_files(&self, scan: &WorkspaceScan, lift_asks: bool) -> Result<Covers, TooManyMounts> {
        // A hard link must not open a protected file, so the strictest access of an inode binds all of its names.
        let device = self.ground.root.metadata().map(|metadata| metadata.dev()).ok();
        let own = self.ground.own.iter().filter_map(|own| own.metadata().ok());
        let own = own.filter(|own| own.is_file() && Some(own.dev()) == device);
        let mut linked: BTreeMap<u64, Access> = own.map(|own| (own.ino(), Access::NONE)).collect();
        for file in scan.protected.values() {
            linked.entry(file.inode).and_modify(|known| *known = known.and(file.access)).or_insert(file.access);
        }
        let lifted = |access: Access| match access.write {
            Verdict::Ask if lift_asks => Access { write: Verdict::Allow, ..access },
            _ => access,
        };
        let existing = |file: &File| lifted(linked.get(&file.inode).copied().unwrap_or(Access::FREE));
        Covers::new(&self.tree, &existing, &|path| lifted(self.ground.access(&self.layers, path)))
    }
}
