//! What is protected in the workspace right now, kept up to date at the cost of one `stat` a folder.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::WritePermissions;
use super::plan::{Cover, Plan};
use super::repos::Controls;
use super::tree::{Access, File, Folder, Rules};
use crate::gate::Layers;
use crate::policy::Verdict;

/// What shapes the sandbox apart from the policy. Paths are absolute.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SandboxConfig {
    pub root: PathBuf,
    /// Progent's own files and folders.
    pub own: Vec<PathBuf>,
    /// What the person's git runs or reads settings from, outside `.git`.
    pub hooks: Vec<PathBuf>,
    /// The repository of a linked worktree. It is found once, or a command could hide it from the sweep.
    pub common: Option<PathBuf>,
    pub build_folders: Vec<String>,
}

/// The workspace at one moment.
#[derive(Debug, Default)]
pub struct WorkspaceScan {
    /// The files that are not free, by relative path.
    pub protected: BTreeMap<PathBuf, File>,
    pub sealed: Vec<PathBuf>,
    /// Each `.git`, and each folder that git would take for a bare repository. Absolute.
    pub repositories: Vec<PathBuf>,
}

pub struct View {
    pub ground: SandboxConfig,
    layers: Arc<Layers>,
    tree: Folder,
    picture: Option<Arc<WorkspaceScan>>,
    /// For the present picture, by whether asks are lifted.
    plans: HashMap<bool, Plan>,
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
}

impl Rules for (&SandboxConfig, &Layers) {
    fn file(&self, path: &Path) -> Access {
        let (ground, layers) = self;
        let text = path.to_string_lossy();
        if ground.is_own(path) {
            Access::NONE
        } else if path.iter().any(|name| name == ".git") {
            // Changes there are for `git_write` to allow.
            Access { hidden: layers.hides_in_git(&text), write: Verdict::Allow }
        } else {
            let write = if ground.is_among(&ground.hooks, path) {
                Verdict::Deny
            } else {
                layers.guards(&text, ground.build_folder(&text))
            };
            Access { hidden: layers.hides(&text), write }
        }
    }

    fn enters(&self, folder: &Path) -> bool {
        !self.0.is_own(folder) && !folder.ends_with(".git/objects")
    }
}

impl View {
    pub fn new(ground: SandboxConfig) -> Self {
        Self { ground, layers: Arc::default(), tree: Folder::default(), picture: None, plans: HashMap::new() }
    }

    /// The same value as last time, if nothing changed.
    pub fn picture(&mut self, layers: &Arc<Layers>) -> Arc<WorkspaceScan> {
        if !layers.shapes_like(&self.layers) {
            (self.layers, self.tree, self.picture) = (layers.clone(), Folder::default(), None);
        }
        let changed = self.tree.refresh(&self.ground.root, &(&self.ground, &*self.layers));
        if let Some(picture) = self.picture.as_ref().filter(|_| !changed) {
            return picture.clone();
        }
        let (mut picture, root) = (WorkspaceScan::default(), &self.ground.root);
        self.tree.walk(&mut PathBuf::new(), &mut |path, folder| {
            let protected = folder.files.iter().filter(|file| file.access != Access::FREE);
            picture.protected.extend(protected.map(|file| (path.join(&file.name), file.clone())));
            picture.sealed.extend(folder.sealed.then(|| path.to_owned()));
            picture.repositories.extend(folder.has(".git").then(|| root.join(path).join(".git")));
            let is_bare = folder.has("HEAD") && (folder.has("commondir") || folder.has("refs"));
            picture.repositories.extend(
                (is_bare && !path.iter().any(|name| name == ".git")).then(|| root.join(path).components().collect()),
            );
        });
        picture.repositories.extend(self.ground.common.clone());
        self.plans.clear();
        self.picture.insert(Arc::new(picture)).clone()
    }

    pub fn plan(
        &mut self,
        layers: &Arc<Layers>,
        leave: WritePermissions,
    ) -> Result<(Arc<WorkspaceScan>, Plan), String> {
        let picture = self.picture(layers);
        let mut plan = match self.plans.get(&leave.asks) {
            Some(plan) => plan.clone(),
            None => self.plan_files(&picture, leave.asks)?,
        };
        self.plans.entry(leave.asks).or_insert_with(|| plan.clone());
        plan.extend(self.git_covers(&picture, leave));
        let own_folders = self.ground.own.iter().filter(|own| own.symlink_metadata().is_ok_and(|found| found.is_dir()));
        plan.extend(
            own_folders.filter_map(|own| Some((own.strip_prefix(&self.ground.root).ok()?.to_owned(), Cover::Sealed))),
        );
        Ok((picture, plan))
    }

    fn plan_files(&self, picture: &WorkspaceScan, lift_asks: bool) -> Result<Plan, String> {
        // The strictest access of an inode binds all of its names.
        let device = self.ground.root.metadata().map(|metadata| metadata.dev()).ok();
        let own = self
            .ground
            .own
            .iter()
            .filter_map(|own| own.metadata().ok())
            .filter(|own| own.is_file() && Some(own.dev()) == device);
        let mut linked: BTreeMap<u64, Access> = own.map(|own| (own.ino(), Access::NONE)).collect();
        for file in picture.protected.values() {
            linked.entry(file.inode).and_modify(|known| *known = known.and(file.access)).or_insert(file.access);
        }
        let lifted = |access: Access| match access.write {
            Verdict::Ask if lift_asks => Access { write: Verdict::Allow, ..access },
            _ => access,
        };
        let existing = |file: &File| lifted(linked.get(&file.inode).copied().unwrap_or(Access::FREE));
        Plan::new(&self.tree, &existing, &|path| lifted((&self.ground, &*self.layers).file(path)))
    }

    /// A repository in a build folder is some tool's own, and only checked afterwards.
    fn git_covers(&self, picture: &WorkspaceScan, leave: WritePermissions) -> Vec<(PathBuf, Cover)> {
        let root = &self.ground.root;
        let relative = |path: &Path| path.strip_prefix(root).unwrap_or(path).to_owned();
        let is_kept = |git: &&PathBuf| match git.strip_prefix(root) {
            Ok(git) => git.ends_with(".git") && self.ground.build_folder(&git.to_string_lossy()).is_none(),
            Err(_) => true,
        };
        let mut covers = Vec::new();
        for git in picture.repositories.iter().filter(is_kept).filter(|git| !git.is_symlink()) {
            if !leave.git || *git == root.join(".git") && git.is_file() {
                covers.push((relative(git), Cover::ReadOnly));
            } else if git.is_dir() {
                covers.push((relative(git), Cover::Writable));
                let names =
                    ["hooks", "config.worktree", "config"].into_iter().take(if leave.git_config { 2 } else { 3 });
                let fixed = Controls::of([git])
                    .folders
                    .into_iter()
                    .flat_map(|folder| names.clone().map(move |name| folder.join(name)));
                covers.extend(
                    fixed
                        .filter(|path| path.exists() && !path.is_symlink())
                        .map(|path| (relative(&path), Cover::ReadOnly)),
                );
            }
        }
        covers
    }
}
