//! Finds, among the files that a command has written, those through which the person's git would run a program.
//!
//! Git takes any folder that holds a `HEAD` for a repository, whatever its name. So it does not matter in which order,
//! or over how many commands, such a folder is put together: the file that completes it is found.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::repos::{Content, ControlFiles, destination};
use super::repository::Repository;
use crate::changes::{Vet, Written};

const CONTROL_NAMES: [&str; 13] = [
    ".git",
    "HEAD",
    "config",
    "config.worktree",
    "commondir",
    "git-rebase-todo",
    "strategy",
    "opts",
    "hooks",
    "modules",
    "worktrees",
    "rebase-merge",
    "sequencer",
];
const MAX_LINKS: usize = 40;

/// Whether git might obey a file at this path, going by its name.
pub fn is_control_file(path: &Path) -> bool {
    let is_hook = path.parent().is_some_and(|folder| folder.ends_with("hooks"));
    is_hook && path.extension().is_none_or(|end| end != "sample")
        || CONTROL_NAMES.iter().any(|name| path.ends_with(name))
}

/// Each path that git passes on its way from the `.git` file or link at `pointer` to its repository. A link that a
/// command put on one of them would lead git elsewhere.
pub fn route_of(pointer: &Path) -> Vec<PathBuf> {
    let target = match Content::of(pointer) {
        Some(Content::File(bytes)) => String::from_utf8_lossy(&bytes).trim_start_matches("gitdir: ").trim_end().into(),
        Some(Content::Link(target)) => target,
        _ => return Vec::new(),
    };
    let mut ahead = Vec::from_iter(target.iter().rev().map(PathBuf::from));
    let mut place = pointer.parent().unwrap_or(pointer).to_owned();
    let mut route = Vec::new();
    let mut links = 0;
    while let Some(name) = ahead.pop().filter(|_| links < MAX_LINKS) {
        if name == Path::new("..") {
            place.pop();
            continue;
        }
        place.push(name);
        route.push(place.components().collect());
        if let Ok(target) = place.read_link() {
            links += 1;
            place.pop();
            ahead.extend(target.iter().rev().map(PathBuf::from));
        }
    }
    route
}

impl Vet for Repository {
    fn is_control_file(&self, path: &Path) -> bool {
        is_control_file(path)
    }

    fn harmful(&self, written: &[Written]) -> io::Result<BTreeSet<PathBuf>> {
        let root = self.workspace.root();
        let is_suspect = |file: &&Written| is_control_file(&file.path) || file.path.is_symlink();
        let suspects = Vec::from_iter(written.iter().filter(is_suspect));
        let mut repositories =
            BTreeSet::from_iter(suspects.iter().flat_map(|file| self.repositories_around(&file.path)));
        if repositories.is_empty() {
            return Ok(BTreeSet::new());
        }
        // A new pointer may lead to a repository that the command has not touched.
        let pointed_at = repositories.iter().filter_map(|pointer| destination(pointer, &Content::of(pointer)?));
        let pointed_at = Vec::from_iter(pointed_at.flat_map(|folder| self.repositories_around(&folder)));
        repositories.extend(pointed_at);
        let controls = ControlFiles::of(&repositories);

        let mut harmful = BTreeSet::new();
        let mut urls = Vec::new();
        for Written { path, old, .. } in suspects.iter().filter(|file| controls.files.contains_key(&file.path)) {
            let old = old.clone().map(Content::File);
            urls.extend(controls.added_urls(path, old.as_ref(), root).into_iter().map(|url| (path.clone(), url)));
            harmful.extend((!controls.is_harmless(path, old.as_ref(), root)).then(|| path.clone()));
        }
        // A new `HEAD` brings into force whatever lay in its folder before.
        let vetted: HashSet<&PathBuf> = suspects.iter().map(|file| &file.path).collect();
        for head in suspects.iter().filter(|file| file.is_new && file.path.ends_with("HEAD")) {
            let Some(folder) = head.path.parent().filter(|folder| controls.folders.contains(*folder)) else { continue };
            for path in controls.files.keys().filter(|path| path.starts_with(folder) && !vetted.contains(path)) {
                urls.extend(controls.added_urls(path, None, root).into_iter().map(|url| (path.clone(), url)));
                harmful.extend((!controls.is_harmless(path, None, root)).then(|| head.path.clone()));
            }
        }
        self.note_planted_urls(urls).map(|()| harmful)
    }
}

impl Repository {
    /// The git folders and `.git` files that `path` is or lies in, as far as commands can write to them.
    fn repositories_around(&self, path: &Path) -> Vec<PathBuf> {
        let root = self.workspace.root();
        if let Some(common) = self.layout().common().filter(|common| path.starts_with(common)) {
            return vec![common.to_owned()];
        }
        let mut found = Vec::new();
        for folder in Vec::from_iter(path.ancestors().take_while(|folder| folder.starts_with(root))).into_iter().rev() {
            if folder != root && folder.ends_with(".git") {
                found.push(folder.to_owned());
                break;
            } else if !folder.is_symlink() && folder.join("HEAD").symlink_metadata().is_ok_and(|head| !head.is_dir()) {
                found.push(folder.to_owned());
            }
        }
        found
    }
}
