//! Works out what is protected in the workspace right now, and which covers that takes.
//!
//! With a write broker only hidden files need a cover. The workspace's tree is thrown away when the policy changes what it
//! protects.
//!
//! Invariant: the strictest access of an inode binds all of its names, and a folder that cannot be listed is shown empty.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::activity::Activity;
use super::covers::{Access, Content, Cover, Covers, File, TooManyMounts};
use super::hiding::Hiding;
use super::watched::{Rules, WatchedTree};
use crate::changes::Changes;
use crate::gate::Layers;
use crate::policy::Verdict;
use crate::secrets::{Secrets, Source};
use crate::workspace::Kind;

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
    pub secrets: Arc<Secrets>,
}

/// The workspace at one moment.
#[derive(Debug, Default)]
pub struct WorkspaceScan {
    /// The files that are not free, by relative path.
    pub protected: BTreeMap<PathBuf, File>,
    /// Those of them that are hidden, by absolute path.
    pub hidden: Vec<PathBuf>,
    pub unreadable: Vec<PathBuf>,
    /// Each `.git`, and each folder that git would take for a bare repository. Absolute.
    pub repositories: Vec<PathBuf>,
}

pub struct Protection {
    pub ground: Ground,
    layers: Arc<Layers>,
    tree: WatchedTree,
    scan: Option<Arc<WorkspaceScan>>,
    /// For the present scan, by whether asks are lifted.
    known: HashMap<bool, Covers>,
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

    /// What a command may do with the file at this relative path, going by its name.
    pub fn access(&self, layers: &Layers, path: &Path) -> Access {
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

    /// `file` is the absolute path of what `source` reads.
    pub fn content(&self, layers: &Layers, file: &Path, source: Source<'_>) -> Content {
        let hiding = Hiding { secrets: &self.secrets, layers, workspace: &self.root };
        hiding.content(file, self.secrets.in_source(file, source))
    }
}

struct WorkspaceRules<'a> {
    ground: &'a Ground,
    layers: &'a Layers,
    /// Those that commands have been given for the tree as it is.
    covers: &'a HashMap<bool, Covers>,
}

impl Rules for WorkspaceRules<'_> {
    fn enters(&self, folder: &Path) -> bool {
        let is_bulk =
            ["objects", "refs", "logs", "lfs"].iter().any(|name| folder.ends_with(Path::new(".git").join(name)));
        !self.ground.is_own(folder) && !is_bulk
    }

    fn by_name(&self, path: &Path, _: Kind) -> Access {
        self.ground.access(self.layers, path)
    }

    fn by_content(&self, file: &Path, source: Source<'_>) -> Content {
        self.ground.content(self.layers, file, source)
    }

    fn may_matter(&self, path: &Path) -> bool {
        let is_covered_whole = |covers: &Covers| covers.hidden_folders().any(|folder| path.starts_with(folder));
        // A repository's own `HEAD` is replaced all the time, but one anywhere else may make a new repository.
        let in_git = path.parent().is_some_and(|folder| folder.iter().any(|name| name == ".git"));
        !in_git && [".git", "HEAD", "commondir"].iter().any(|name| path.ends_with(name))
            || self.ground.access(self.layers, path) != Access::FREE
            || self.ground.root.join(path).symlink_metadata().is_ok_and(|file| file.nlink() > 1 && !in_git)
            || self.covers.values().any(is_covered_whole)
    }
}

impl Protection {
    pub fn new(ground: Ground, activity: Arc<Activity>) -> Self {
        let tree = WatchedTree::new(ground.root.clone(), activity);
        Self { ground, layers: Arc::default(), tree, scan: None, known: HashMap::new() }
    }

    /// Takes note of what the person's git runs or reads settings from now.
    pub fn set_hooks(&mut self, hooks: &[PathBuf]) {
        if self.ground.hooks != hooks {
            self.ground.hooks = hooks.to_vec();
            self.tree.forget();
            self.scan = None;
        }
    }

    /// Each file that is hidden now by its absolute path.
    pub fn hidden(&mut self, layers: &Arc<Layers>) -> &[PathBuf] {
        self.refresh(layers);
        &self.tree.hidden
    }

    fn refresh(&mut self, layers: &Arc<Layers>) {
        if !layers.has_same_file_rules(&self.layers) {
            self.layers = layers.clone();
            self.tree.forget();
            self.scan = None;
        }
        if !self.ground.has_broker {
            self.tree.distrust();
        }
        if self.tree.refresh(&WorkspaceRules { ground: &self.ground, layers: &self.layers, covers: &self.known }) {
            self.scan = None;
        }
    }

    /// The same value as last time, if nothing changed.
    pub fn scan(&mut self, layers: &Arc<Layers>) -> Arc<WorkspaceScan> {
        self.refresh(layers);
        if let Some(scan) = &self.scan {
            return scan.clone();
        }
        let mut scan = WorkspaceScan { hidden: self.tree.hidden.clone(), ..WorkspaceScan::default() };
        let root = &self.ground.root;
        self.tree.folders.for_each(Path::new(""), &mut |path, folder| {
            let has = |name| folder.folders.contains_key(OsStr::new(name)) || folder.entry(OsStr::new(name)).is_some();
            let protected = folder.entries.iter().filter(|(_, file)| file.access() != Access::FREE);
            scan.protected.extend(protected.map(|(name, file)| (path.join(name), *file)));
            if folder.unreadable {
                scan.unreadable.push(path.to_owned());
            }
            if has(".git") {
                scan.repositories.push(root.join(path).join(".git"));
            }
            let is_bare = has("HEAD") && (has("commondir") || has("refs")) && !path.iter().any(|name| name == ".git");
            if is_bare {
                scan.repositories.push(root.join(path).components().collect());
            }
        });
        tracing::debug!(
            hidden = scan.hidden.len(),
            repositories = scan.repositories.len(),
            "the workspace was scanned"
        );
        self.known.clear();
        self.scan.insert(Arc::new(scan)).clone()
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
        if pointer {
            covers.extend([(".git".into(), Cover::ReadOnly)]);
        }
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
            linked.entry(file.inode).and_modify(|known| *known = known.and(file.access())).or_insert(file.access());
        }
        let lifted = |access: Access| match access.write {
            Verdict::Ask if lift_asks => Access { write: Verdict::Allow, ..access },
            _ => access,
        };
        let existing = |file: &File| lifted(linked.get(&file.inode).copied().unwrap_or(Access::FREE));
        Covers::new(&self.tree.folders, &existing, &|path| lifted(self.ground.access(&self.layers, path)))
    }
}
