//! A folder that commands can read, with what is hidden in it. It is kept between commands, and a part of it is looked at
//! again only after something has happened there that could matter.
//!
//! Invariant: after a refresh, each file is recorded as hidden if its name or its present content hides it.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::Dir;

use super::activity::{Activity, TreeId};
use super::covers::{Access, Content, File};
use crate::secrets::Source;
use crate::workspace::Kind;
use crate::workspace::tree::{Folder, Found, Visitor};

/// Says what is hidden in one tree. Each `path` is relative to its top.
pub trait Rules: Sync {
    fn enters(&self, folder: &Path) -> bool;

    fn by_name(&self, path: &Path, kind: Kind) -> Access;

    /// `file` is the absolute path.
    fn by_content(&self, file: &Path, source: Source<'_>) -> Content;

    /// Whether the coming or going of this name could change the covers.
    fn may_matter(&self, path: &Path) -> bool;
}

pub struct WatchedTree {
    pub top: PathBuf,
    pub folders: Folder<File>,
    /// Each hidden file by its absolute path.
    pub hidden: Vec<PathBuf>,
    /// The files with a credential. A commit can make that a secret, or no secret, without touching them.
    suspects: Vec<PathBuf>,
    activity: Arc<Activity>,
    id: TreeId,
    is_stale: bool,
}

impl WatchedTree {
    pub fn new(top: PathBuf, activity: Arc<Activity>) -> Self {
        let id = activity.add_tree();
        Self { top, folders: Folder::new(), hidden: Vec::new(), suspects: Vec::new(), activity, id, is_stale: true }
    }

    /// For when the rules have changed.
    pub fn forget(&mut self) {
        self.folders = Folder::new();
        self.hidden.clear();
        self.suspects.clear();
        self.is_stale = true;
    }

    /// Has the next refresh check the stamp of every folder.
    pub fn distrust(&mut self) {
        self.is_stale = true;
    }

    /// Says whether the tree has changed.
    pub fn refresh(&mut self, rules: &impl Rules) -> bool {
        let news = self.activity.take(self.id);
        self.is_stale |= news.has_folders || news.is_incomplete;
        if news.is_incomplete {
            self.folders.forget_all_stamps();
        } else {
            for path in &news.files {
                // A hidden file that has been replaced has lost its cover, even if it holds the same.
                let is_suspect = self.look_again(path, rules) != Content::Plain;
                self.is_stale = self.is_stale || is_suspect || rules.may_matter(path);
            }
            for path in self.suspects.clone() {
                self.look_again(&path, rules);
            }
        }
        if !std::mem::take(&mut self.is_stale) {
            return false;
        }
        let lister = Lister { rules, top: &self.top, activity: &self.activity, id: self.id };
        let has_changed = self.folders.refresh(&self.top, &lister);
        if has_changed {
            self.collect();
        }
        has_changed
    }

    /// Has the file's folder listed again if its content is no longer what was recorded. Gives what it is now.
    fn look_again(&mut self, path: &Path, rules: &impl Rules) -> Content {
        let Some(folder) = path.parent().and_then(|parent| self.folders.below(parent)) else { return Content::Plain };
        let recorded = path.file_name().and_then(|name| folder.entry(name));
        if recorded.is_some_and(|file| file.by_name.hidden) {
            return Content::Plain;
        }
        let file = self.top.join(path);
        let content = rules.by_content(&file, Source::at(&file));
        if content != recorded.map_or(Content::Plain, |file| file.content) {
            folder.forget_stamp();
            self.is_stale = true;
        }
        content
    }

    fn collect(&mut self) {
        self.hidden.clear();
        self.suspects.clear();
        self.folders.for_each(Path::new(""), &mut |path, folder| {
            for (name, file) in folder.entries.iter().filter(|(_, file)| !file.is_link) {
                if file.access().hidden {
                    self.hidden.push(self.top.join(path).join(name));
                }
                if file.content != Content::Plain {
                    self.suspects.push(path.join(name));
                }
            }
        });
    }
}

struct Lister<'a, R> {
    rules: &'a R,
    top: &'a Path,
    activity: &'a Activity,
    id: TreeId,
}

impl<R: Rules> Visitor for Lister<'_, R> {
    type Record = File;
    const MAX_DEPTH: usize = 200;

    /// Mounts reach files by path. A folder counts as unreadable if that cannot work, because it may
    /// be listed but not searched, or because its path is too long.
    fn open(&self, folder: &Dir, path: &Path) -> io::Result<()> {
        self.activity.watch(self.id, folder, path.strip_prefix(self.top).unwrap_or(path));
        Ok(rustix::fs::access(path, rustix::fs::Access::EXEC_OK)?)
    }

    fn visit(&self, found: Found<'_, File>) -> io::Result<(Option<File>, bool)> {
        let kind = Kind::of(found.entry)?;
        if kind == Kind::Folder && self.rules.enters(found.relative) {
            return Ok((None, true));
        }
        let inode = found.entry.ino();
        // Recorded as a link is, a folder that is left out keeps the one above it from being replaced whole.
        let is_link = matches!(kind, Kind::Folder | Kind::Symlink);
        let by_name = match found.previous.filter(|file| file.inode == inode && file.is_link == is_link) {
            _ if kind == Kind::Folder => Access::FREE,
            Some(known) if kind != Kind::Special => known.by_name,
            _ => self.rules.by_name(found.relative, kind),
        };
        let content = match found.path.file_name() {
            Some(name) if kind == Kind::File && !by_name.hidden => {
                self.rules.by_content(found.path, Source::Named(found.folder.as_fd(), name.as_ref()))
            }
            _ => Content::Plain,
        };
        Ok((Some(File { inode, is_link, by_name, content }), false))
    }
}
