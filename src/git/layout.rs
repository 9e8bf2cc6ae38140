//! Where the workspace's repository lies, when that is not simply `.git` in the workspace.
//!
//! A `.git` file and a list of alternates are written by whoever made the repository. They are read once, before the
//! first command, and what they name counts only if it really is a git folder or an object store.
//!
//! Invariant: a folder outside the enclosing repository is mounted only with the person's consent.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::find::{GitFolders, with_inner_folders};
use super::folder::Content;
use crate::workspace::Workspace;

const MAX_STORES: usize = 32;

#[derive(Debug, Clone, Default)]
pub struct Layout {
    /// The top of the working tree, if the workspace is a subfolder of it.
    pub top: Option<PathBuf>,
    /// The working tree around the workspace: `top`, or a submodule's superproject.
    pub enclosing: Option<PathBuf>,
    /// The folders of the workspace's repository, if they lie outside the workspace.
    pub git: Option<GitFolders>,
    /// The alternate object stores outside the workspace.
    pub stores: Vec<PathBuf>,
    /// Those of the folders above that need the person's consent.
    pub foreign: Vec<PathBuf>,
}

/// For a linked worktree that points back, its repository's folder outside it.
fn common_folder(top: &Path) -> Option<PathBuf> {
    GitFolders::of(top).filter(|git| !git.own.starts_with(top) && git.point_back_to(top)).map(|git| git.common)
}

fn text_of(path: &Path) -> Option<String> {
    Some(Content::at(path).ok()?.filter(|content| !content.is_link())?.text().into_owned())
}

/// Whether the folder holds objects, and nothing else.
fn is_object_store(folder: &Path) -> bool {
    folder.join("pack").is_dir()
        && folder.read_dir().is_ok_and(|mut entries| {
            entries.all(|entry| entry.is_ok_and(|entry| belongs_in_store(&entry.file_name().to_string_lossy())))
        })
}

fn belongs_in_store(name: &str) -> bool {
    name.len() == 2 && name.bytes().all(|digit| digit.is_ascii_hexdigit())
        || ["pack", "info", "maintenance.lock", "loose-object-idx", ".DS_Store"].contains(&name)
        || name.starts_with("tmp_")
}

/// The object stores of a repository and its submodules, and those that they borrow from, directly or not.
fn all_stores(common: &Path) -> Vec<PathBuf> {
    let mut stores = Vec::from_iter(with_inner_folders(common).iter().map(|folder| folder.join("objects")));
    let limit = stores.len() + MAX_STORES;
    let mut next = 0;
    while next < stores.len() && stores.len() < limit {
        let store = stores[next].clone();
        let listed = text_of(&store.join("info/alternates")).unwrap_or_default();
        for named in listed.lines().take(MAX_STORES).filter_map(|line| store.join(line).canonicalize().ok()) {
            if !stores.contains(&named) && is_object_store(&named) {
                stores.push(named);
            }
        }
        next += 1;
    }
    stores
}

/// Who owns what is at `path`, if anything is there.
fn owner(path: &Path) -> Option<u32> {
    path.symlink_metadata().map(|found| found.uid()).ok()
}

impl Layout {
    pub fn find(workspace: &Workspace) -> Self {
        let root = workspace.root();
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        let holds_home = |folder: &Path| home.as_ref().is_some_and(|home| home.starts_with(folder));
        let is_outside = |folder: &Path| {
            !folder.starts_with(root)
                && !holds_home(folder)
                && !workspace.protected().iter().any(|own| folder.starts_with(own))
        };
        // A repository of dotfiles must not open the home folder, and anyone can leave a `.git` in a shared folder.
        let mut above = root.ancestors().skip(1).take_while(|it| !holds_home(it) && !Path::new("/tmp").starts_with(it));
        let outer = above.find(|folder| owner(&folder.join(".git")).is_some());
        let outer = outer.filter(|folder| {
            [owner(root), Some(rustix::process::geteuid().as_raw())].contains(&owner(&folder.join(".git")))
        });
        let outer = outer.and_then(|top| Some((top, GitFolders::of(top)?)));
        let top = outer.as_ref().map(|(top, _)| *top).filter(|_| owner(&root.join(".git")).is_none());
        let Some(git) = GitFolders::of(top.unwrap_or(root)) else { return Self::default() };

        // A linked worktree's repository points back to it, which a planted `.git` file cannot arrange.
        let mut trusted: Vec<PathBuf> = common_folder(top.unwrap_or(root)).into_iter().collect();
        let around = root.ancestors().skip(1).take_while(|it| outer.is_some() && !holds_home(it));
        for folder in around.filter(|it| !Path::new("/tmp").starts_with(it) && GitFolders::of(it).is_some()) {
            trusted.extend(common_folder(folder).into_iter().chain([folder.to_owned()]));
        }
        let is_submodule = |outer: &GitFolders| git.own.starts_with(outer.own.join("modules"));
        let enclosing = outer.filter(|(_, outer)| top.is_some() || is_submodule(outer)).map(|(top, _)| top.to_owned());

        let mut stores = all_stores(&git.common);
        stores.retain(|store| is_outside(store) && !store.starts_with(&git.common));
        let git = Some(git).filter(|git| is_outside(&git.common));
        let mounted = git.iter().map(|git| &git.common).chain(&stores);
        let foreign: Vec<PathBuf> =
            mounted.filter(|it| !trusted.iter().any(|above| it.starts_with(above))).cloned().collect();
        tracing::debug!(?top, ?stores, ?foreign, "found the workspace's repository");
        Self { top: top.map(Path::to_owned), enclosing, git, stores, foreign }
    }

    pub fn common(&self) -> Option<&Path> {
        self.git.as_ref().map(|git| git.common.as_path())
    }
}
