//! Finds repositories, for the whole program.
//!
//! A `.git` file is written by whoever made the repository, so what it names counts only if it really is a git folder.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use super::folder::{Content, Folder};
use super::refs::checkouts;

const MAX_MODULE_DEPTH: usize = 64;

/// The top of the innermost working tree at or above `folder`.
pub fn top_of(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|above| is_top(above))
}

pub fn is_top(folder: &Path) -> bool {
    folder.join(".git").symlink_metadata().is_ok()
}

#[derive(Debug, Clone, PartialEq)]
pub struct GitFolders {
    /// Holds the index.
    pub own: PathBuf,
    /// Holds the objects and the config. It is `own`, or above it for a linked worktree.
    pub common: PathBuf,
}

impl GitFolders {
    /// The verified folders of the working tree that starts at `top`.
    pub fn of(top: &Path) -> Option<Self> {
        let entry = top.join(".git");
        let own = if entry.is_dir() { entry.canonicalize().ok()? } else { follow(&entry)? };
        let common = match own.join("commondir") {
            pointer if pointer.exists() => follow(&pointer).filter(|common| own.starts_with(common))?,
            _ => own.clone(),
        };
        (own.join("HEAD").is_file() && is_git_folder(&common) && !top.starts_with(&common))
            .then_some(Self { own, common })
    }

    /// Whether these are a linked worktree's, and point back to its `top`. A planted `.git` file cannot arrange that.
    pub fn point_back_to(&self, top: &Path) -> bool {
        self.own != self.common && follow(&self.own.join("gitdir")).is_some_and(|entry| entry == top.join(".git"))
    }
}

fn is_git_folder(folder: &Path) -> bool {
    folder.join("HEAD").is_file() && folder.join("refs").is_dir() && folder.join("objects").is_dir()
}

/// The path that a `.git`, `commondir` or `gitdir` file holds, as it is written.
pub fn named_in(pointer: &[u8]) -> Option<&Path> {
    Some(Path::new(str::from_utf8(pointer).ok()?.trim_start_matches("gitdir: ").trim_end_matches(['\r', '\n'])))
}

/// Where `path` leads from `folder`, if it climbs only at its start. A later `..` could follow a link.
pub fn spelt_out(folder: &Path, path: &Path) -> Option<PathBuf> {
    let climbs = path.components().take_while(|part| *part == Component::ParentDir).count();
    let rest = PathBuf::from_iter(path.components().skip(climbs));
    let is_plain = rest.components().all(|part| part != Component::ParentDir);
    Some(folder.ancestors().nth(climbs).filter(|_| is_plain)?.join(rest).components().collect())
}

/// Whether the working tree at `top` has a `.git` file that names the folder `own`, which need not exist yet.
pub fn leads_to(top: &Path, own: &Path) -> bool {
    let Ok(Some(pointer)) = Content::at(&top.join(".git")) else { return false };
    let is_real = top.canonicalize().is_ok_and(|real| real == top);
    is_real && named_in(pointer.bytes()).and_then(|named| spelt_out(top, named)).is_some_and(|named| named == own)
}

/// Where such a file leads at present, if anywhere.
fn follow(pointer: &Path) -> Option<PathBuf> {
    let content = Content::at(pointer).ok()??;
    pointer.parent()?.join(named_in(content.bytes())?).canonicalize().ok()
}

/// A repository that commands can see.
#[derive(Debug, Clone, PartialEq)]
pub struct Location {
    /// Its real git folder.
    pub folder: PathBuf,
    /// The top of each working tree that they can see, by the checkout's folder in the git folder: empty, or
    /// `worktrees/NAME/`.
    pub checkouts: BTreeMap<String, PathBuf>,
    /// Whether what they change in it is carried back.
    pub is_writable: bool,
}

impl Location {
    /// The checkout by which the paths in its history are judged, unless it is bare.
    pub fn main_checkout(&self, workspace: &Path) -> Option<(&String, &PathBuf)> {
        self.checkouts.iter().min_by_key(|(_, top)| (!workspace.starts_with(top), top.as_os_str().len()))
    }
}

/// What a search for repositories starts from. All paths are absolute.
pub struct Search<'a> {
    pub workspace: &'a Path,
    /// The workspace's own repository, if that lies outside it, with the top of its working tree.
    pub outer: Option<(&'a GitFolders, &'a Path)>,
    /// Each `.git`, and each folder that git would take for a bare repository.
    pub entries: &'a [PathBuf],
    /// The folders beside the workspace that commands can read.
    pub shown: &'a [PathBuf],
}

impl Search<'_> {
    /// An outer repository comes before those of its submodules.
    pub fn run(&self) -> Vec<Location> {
        let mut found = BTreeMap::new();
        if let Some((folders, top)) = self.outer {
            self.add(&mut found, folders, top);
        }
        let mut entries = Vec::from_iter(self.entries);
        // A real folder has the first claim to a checkout, before any file that points to it.
        entries.sort_by_key(|entry| (!entry.ends_with(".git"), !entry.symlink_metadata().is_ok_and(|it| it.is_dir())));
        for entry in entries {
            let top = entry.parent().unwrap_or(entry);
            if !entry.ends_with(".git") {
                let is_part = found.keys().any(|known: &PathBuf| entry.starts_with(known));
                if !is_part && is_git_folder(entry) {
                    found.insert(entry.clone(), self.location(entry));
                }
            } else if let Some(folders) = GitFolders::of(top).filter(|folders| self.can_see(&folders.common))
                && (folders.own == folders.common || folders.point_back_to(top) || self.has_moved(&folders))
            {
                self.add(&mut found, &folders, top);
            }
        }
        let mut waiting = Vec::from_iter(found.values().cloned());
        while let Some(parent) = waiting.pop() {
            for (folder, top) in modules_of(&parent) {
                // No `.git` file leads to a submodule that is not checked out, and its name is then its path.
                if !found.contains_key(&folder) && self.can_see(&top) {
                    self.add(&mut found, &GitFolders { own: folder.clone(), common: folder.clone() }, &top);
                    waiting.extend(found.get(&folder).cloned());
                }
            }
        }
        // A checkout that was only opened for reading must not change along with the repository.
        let is_ours = |top: &Path| top.starts_with(self.workspace) || self.outer.is_some_and(|(_, ours)| ours == top);
        for location in found.values_mut().filter(|location| location.is_writable) {
            location.checkouts.retain(|_, top| is_ours(top));
        }
        found.into_values().collect()
    }

    /// Whether these are a linked worktree's that was in the workspace, and has been moved without git.
    fn has_moved(&self, folders: &GitFolders) -> bool {
        let Ok(Some(pointer)) = Content::at(&folders.own.join("gitdir")) else { return false };
        let entry = named_in(pointer.bytes()).and_then(|named| spelt_out(&folders.own, named));
        entry.is_some_and(|entry| entry.starts_with(self.workspace) && entry.symlink_metadata().is_err())
    }

    fn can_see(&self, path: &Path) -> bool {
        let outer = self.outer.map(|(folders, _)| folders.common.as_path());
        let mut folders = self.shown.iter().map(PathBuf::as_path).chain([self.workspace]).chain(outer);
        folders.any(|folder| path.starts_with(folder))
    }

    fn location(&self, folder: &Path) -> Location {
        Location {
            folder: folder.to_owned(),
            checkouts: BTreeMap::new(),
            is_writable: folder.starts_with(self.workspace),
        }
    }

    fn add(&self, found: &mut BTreeMap<PathBuf, Location>, folders: &GitFolders, top: &Path) {
        let checkout = match folders.own.strip_prefix(&folders.common).ok().and_then(Path::to_str) {
            Some("") => String::new(),
            Some(inside) if inside.starts_with("worktrees/") && inside.matches('/').count() == 1 => {
                format!("{inside}/")
            }
            _ => return,
        };
        let location = found.entry(folders.common.clone()).or_insert_with(|| self.location(&folders.common));
        // A folder that was only opened for reading must not become writable because a `.git` file names it.
        let is_ours = self.outer.is_some_and(|(outer, outer_top)| {
            outer == folders
                || folders.common.starts_with(&outer.common) && top.starts_with(self.workspace) && top != outer_top
        });
        location.is_writable |= is_ours;
        location.checkouts.entry(checkout).or_insert_with(|| top.to_owned());
    }
}

/// The git folders of the submodules of each checkout, with the path that their name gives them.
fn modules_of(parent: &Location) -> Vec<(PathBuf, PathBuf)> {
    let Ok(folder) = Folder::open(&parent.folder) else { return Vec::new() };
    let mut modules = Vec::new();
    for (checkout, top) in &parent.checkouts {
        let start = PathBuf::from(format!("{checkout}modules"));
        modules.extend(
            git_folders_in(&folder, &start)
                .into_iter()
                .map(|name| (parent.folder.join(&start).join(&name), top.join(name))),
        );
    }
    modules
}

/// The names of the git folders below `start`. A submodule's name may have slashes.
pub fn git_folders_in(folder: &Folder, start: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut waiting = vec![PathBuf::new()];
    while let Some(name) = waiting.pop() {
        let path = start.join(&name);
        if !folder.is_folder(path.components().as_path()) || name.iter().count() > MAX_MODULE_DEPTH {
            continue;
        } else if folder.is_folder(path.join("objects")) && folder.dir.is_file(path.join("HEAD")) {
            found.push(name);
        } else {
            waiting.extend(folder.names(&path).unwrap_or_default().iter().map(|inside| name.join(inside)));
        }
    }
    found
}

/// A git folder, and those of its worktrees and submodules.
pub fn with_inner_folders(git_folder: &Path) -> Vec<PathBuf> {
    let Ok(folder) = Folder::open(git_folder) else { return Vec::new() };
    let mut all = Vec::new();
    for checkout in checkouts(&folder).unwrap_or_default() {
        let modules = PathBuf::from(format!("{checkout}modules"));
        all.push(git_folder.join(checkout).components().collect());
        for name in git_folders_in(&folder, &modules) {
            all.extend(with_inner_folders(&git_folder.join(&modules).join(name)));
        }
    }
    all
}
