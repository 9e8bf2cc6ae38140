//! Tells, without a scan, which files have come, gone or been written, so that a command's start costs the same in a
//! workspace of any size. Each folder is watched with inotify before it is listed.
//!
//! A user may have only a few inotify descriptors, so all trees share one.
//!
//! Invariant: whenever events may have been missed, the answer is that anything may have happened.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cap_std::fs::Dir;
use rustix::fs::inotify::{ReadFlags, WatchFlags};

use crate::common::state::lock;
use crate::workspace::inotify::Inotify;

/// Past this many, a tree that nobody asks about keeps no more names.
const MAX_FILES: usize = 100_000;

pub struct Activity(Mutex<Option<Watches>>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TreeId(usize);

struct Watches {
    inotify: Inotify,
    /// For each watch, the trees that hold its folder, with that folder's relative path.
    folders: HashMap<i32, Vec<(TreeId, PathBuf)>>,
    trees: Vec<Tree>,
}

#[derive(Default)]
struct Tree {
    news: News,
    /// One of its folders cannot be watched.
    is_unwatched: bool,
}

/// What has happened in a tree.
#[derive(Default)]
pub struct News {
    /// These have come, gone or been written. Paths are relative.
    pub files: HashSet<PathBuf>,
    /// A folder has come, gone or been altered.
    pub has_folders: bool,
    pub is_incomplete: bool,
}

impl Activity {
    pub fn new() -> Self {
        Self(Mutex::new(Inotify::new().map(|inotify| Watches { inotify, folders: HashMap::new(), trees: Vec::new() })))
    }

    pub fn add_tree(&self) -> TreeId {
        let Some(Watches { trees, .. }) = &mut *lock(&self.0) else { return TreeId(0) };
        trees.push(Tree::default());
        TreeId(trees.len() - 1)
    }

    /// `path` is the relative path of the open `folder`.
    pub fn watch(&self, tree: TreeId, folder: &Dir, path: &Path) {
        let mut slot = lock(&self.0);
        let Some(Watches { inotify, folders, trees }) = &mut *slot else { return };
        if folders.len() >= inotify.most_watches {
            // Our watches are given back, and every command then takes a scan.
            tracing::debug!(watches = folders.len(), "there are too many folders to watch");
            *slot = None;
            return;
        }
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let Some(watch) = inotify.watch(folder, names | WatchFlags::ATTRIB | WatchFlags::MODIFY) else {
            trees[tree.0].is_unwatched = true;
            return;
        };
        let holders = folders.entry(watch).or_default();
        holders.retain(|(holder, _)| *holder != tree);
        holders.push((tree, path.to_owned()));
    }

    /// What has happened since the last time.
    pub fn take(&self, tree: TreeId) -> News {
        let Some(Watches { inotify, folders, trees }) = &mut *lock(&self.0) else {
            return News { is_incomplete: true, ..News::default() };
        };
        let is_complete = inotify.drain(|event| {
            for (holder, folder) in folders.get(&event.watch).into_iter().flatten() {
                let news = &mut trees[holder.0].news;
                match event.name.filter(|_| !event.flags.contains(ReadFlags::ISDIR)) {
                    None => news.has_folders = true,
                    Some(_) if event.flags.contains(ReadFlags::ATTRIB) => {}
                    Some(_) if news.files.len() >= MAX_FILES => news.is_incomplete = true,
                    Some(name) => {
                        news.files.insert(folder.join(name));
                    }
                }
            }
            if event.flags.contains(ReadFlags::IGNORED) {
                folders.remove(&event.watch);
            }
        });
        if !is_complete {
            for tree in trees.iter_mut() {
                tree.news.is_incomplete = true;
            }
        }
        let Tree { news, is_unwatched } = &mut trees[tree.0];
        news.is_incomplete |= *is_unwatched;
        std::mem::take(news)
    }
}
