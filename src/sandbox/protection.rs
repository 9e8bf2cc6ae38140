//! Works out what is protected in the workspace right now, and plans the mounts for it.
//!
//! The workspace's tree is kept between commands with each file's access, so that a look costs one `stat` a folder.
//! It is thrown away when the policy changes what it protects.
//!
//! Invariant: the strictest access of an inode binds all of its names, and a folder that cannot be listed is shown empty.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::io;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::WritePermissions;
use super::plan::{Access, File, Mount, Plan, TooManyMounts};
use super::repos::ControlFiles;
use crate::gate::Layers;
use crate::policy::Verdict;
use crate::workspace::Kind;
use crate::workspace::gitignore::IgnoreRules;
use crate::workspace::stamp::Time;
use crate::workspace::tree::{Folder, Found, Visitor};

/// What shapes the sandbox apart from the policy. Paths are absolute.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SandboxConfig {
    pub root: PathBuf,
    /// Progent's own files and folders.
    pub own: Vec<PathBuf>,
    /// What the person's git runs or reads settings from, outside `.git`.
    pub hooks: Vec<PathBuf>,
    /// The git folder, if it lies outside the workspace. It is found once, or a command could hide it from the sweep.
    pub common: Option<PathBuf>,
    pub build_folders: Vec<String>,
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
    pub config: SandboxConfig,
    layers: Arc<Layers>,
    tree: Folder<File>,
    scan: Option<Arc<WorkspaceScan>>,
    /// For the present scan, by whether asks are lifted.
    plans: HashMap<bool, Plan>,
    /// The addresses that sweeps have found added to git's settings, each with its file, until they are stored.
    pub planted_urls: Vec<(PathBuf, String)>,
}

impl SandboxConfig {
    fn is_among(&self, places: &[PathBuf], path: &Path) -> bool {
        places.iter().any(|place| place.strip_prefix(&self.root).is_ok_and(|place| path.starts_with(place)))
    }

    fn build_folder<'a>(&self, path: &'a str) -> Option<&'a str> {
        path.split('/').rev().skip(1).find(|name| self.build_folders.iter().any(|folder| folder == name))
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
        } else if self.is_among(&self.hooks, path) {
            // The person's own git would run a changed hook outside the sandbox.
            Access { hidden: layers.hides(&text), write: Verdict::Deny }
        } else {
            Access { hidden: layers.hides(&text), write: layers.write_verdict(&text, &self.build_folders) }
        }
    }
}

impl Visitor for (&SandboxConfig, &Layers) {
    type Record = File;
    const MAX_DEPTH: usize = 200;

    /// Mounts and the sweep reach files by path. A folder counts as unreadable if that cannot work, because it may
    /// be listed but not searched, or because its path is too long.
    fn open(&self, _: &cap_std::fs::Dir, path: &Path, _: &mut IgnoreRules) -> io::Result<()> {
        Ok(rustix::fs::access(path, rustix::fs::Access::EXEC_OK)?)
    }

    fn visit(&self, found: Found<'_, File>) -> io::Result<(Option<File>, bool)> {
        let ((config, layers), kind) = (self, Kind::of(found.entry)?);
        if kind == Kind::Folder {
            return Ok((None, !config.is_own(found.relative) && !found.relative.ends_with(".git/objects")));
        }
        let access = found.previous.map_or_else(|| config.access(layers, found.relative), |file| file.access);
        Ok((Some(File { inode: found.entry.ino(), is_link: kind == Kind::Symlink, access }), false))
    }
}

impl Protection {
    pub fn new(config: SandboxConfig) -> Self {
        Self {
            config,
            layers: Arc::default(),
            tree: Folder::new(),
            scan: None,
            plans: HashMap::new(),
            planted_urls: Vec::new(),
        }
    }

    /// Names the repository's folder outside the workspace, once the person has agreed to it.
    pub fn set_common(&mut self, common: Option<&Path>) {
        if self.config.common.as_deref() != common {
            (self.config.common, self.scan) = (common.map(Path::to_owned), None);
        }
    }

    /// Those of the last scan.
    pub fn repositories(&self) -> Vec<PathBuf> {
        self.scan.iter().flat_map(|scan| scan.repositories.clone()).collect()
    }

    /// The same value as last time, if nothing changed.
    pub fn scan(&mut self, layers: &Arc<Layers>) -> Arc<WorkspaceScan> {
        if !layers.has_same_file_rules(&self.layers) {
            (self.layers, self.tree, self.scan) = (layers.clone(), Folder::new(), None);
        }
        let changed = self.tree.refresh(&self.config.root, &(&self.config, &*self.layers));
        if let Some(scan) = self.scan.as_ref().filter(|_| !changed) {
            return scan.clone();
        }
        let (mut scan, root) = (WorkspaceScan::default(), &self.config.root);
        self.tree.for_each(Path::new(""), &mut |path, folder| {
            let has = |name| folder.folders.contains_key(OsStr::new(name)) || folder.entry(OsStr::new(name)).is_some();
            let protected = folder.entries.iter().filter(|(_, file)| file.access != Access::FREE);
            scan.protected.extend(protected.map(|(name, file)| (path.join(name), *file)));
            scan.unreadable.extend(folder.unreadable.then(|| path.to_owned()));
            scan.repositories.extend(has(".git").then(|| root.join(path).join(".git")));
            let is_bare = has("HEAD") && (has("commondir") || has("refs")) && !path.iter().any(|name| name == ".git");
            scan.repositories.extend(is_bare.then(|| root.join(path).components().collect()));
        });
        scan.repositories.extend(self.config.common.clone());
        self.plans.clear();
        self.scan.insert(Arc::new(scan)).clone()
    }

    /// The folders in which a name may have come or gone between `time` and the last scan.
    pub fn changed_since(&self, time: Time) -> Vec<PathBuf> {
        let mut found = Vec::new();
        self.tree.changed_since(time, &mut PathBuf::new(), &mut found);
        found
    }

    /// The mounts for a command, given the `scan` that [`Self::scan`] has just returned.
    pub fn plan(&mut self, scan: &WorkspaceScan, writes: WritePermissions) -> Result<Plan, TooManyMounts> {
        let mut plan = match self.plans.get(&writes.ask_paths) {
            Some(plan) => plan.clone(),
            None => self.plan_files(scan, writes.ask_paths)?,
        };
        self.plans.entry(writes.ask_paths).or_insert_with(|| plan.clone());
        plan.extend(self.git_mounts(scan, writes));
        let own_folders = self.config.own.iter().filter(|own| own.symlink_metadata().is_ok_and(|found| found.is_dir()));
        let inside = own_folders.filter_map(|own| own.strip_prefix(&self.config.root).ok());
        plan.extend(inside.map(|own| (own.to_owned(), Mount::Empty)));
        Ok(plan)
    }

    fn plan_files(&self, scan: &WorkspaceScan, lift_asks: bool) -> Result<Plan, TooManyMounts> {
        // A hard link must not open a protected file, so the strictest access of an inode binds all of its names.
        let device = self.config.root.metadata().map(|metadata| metadata.dev()).ok();
        let own = self.config.own.iter().filter_map(|own| own.metadata().ok());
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
        Plan::new(&self.tree, &existing, &|path| lifted(self.config.access(&self.layers, path)))
    }

    /// A repository in a build folder is some tool's own, and only checked afterwards.
    fn git_mounts(&self, scan: &WorkspaceScan, writes: WritePermissions) -> Vec<(PathBuf, Mount)> {
        let root = &self.config.root;
        let relative = |path: &Path| path.strip_prefix(root).unwrap_or(path).to_owned();
        let is_kept = |git: &&PathBuf| match git.strip_prefix(root) {
            Ok(git) => git.ends_with(".git") && self.config.build_folder(&git.to_string_lossy()).is_none(),
            Err(_) => true,
        };
        // Through these, a command could have the person's git run a program outside the sandbox.
        let mut read_only = vec!["hooks", "config.worktree"];
        // So it could through `config`, but `git remote add` and the like must write there. The sweep checks them.
        if !writes.git_config {
            read_only.push("config");
        }
        let mut mounts = Vec::new();
        for git in scan.repositories.iter().filter(is_kept).filter(|git| !git.is_symlink()) {
            if !writes.git || *git == root.join(".git") && git.is_file() {
                mounts.push((relative(git), Mount::ReadOnly));
            } else if git.is_dir() {
                mounts.push((relative(git), Mount::Writable));
                for folder in ControlFiles::of([git]).folders {
                    let paths = read_only.iter().map(|name| folder.join(name));
                    let existing = paths.filter(|path| path.exists() && !path.is_symlink());
                    mounts.extend(existing.map(|path| (relative(&path), Mount::ReadOnly)));
                }
            }
        }
        mounts
    }
}
