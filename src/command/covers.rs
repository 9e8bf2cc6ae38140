//! Turns each file's access into few enough mounts. Knows no back end, and touches no file.
//!
//! The tree is surveyed from the leaves up. Each folder gets the cheaper of two forms: writable with read-only mounts
//! inside, or read-only with writable mounts inside.
//!
//! Invariant: no existing file gets more access than the policy gives it. If that takes too many mounts, there are none.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::policy::Verdict;
use crate::workspace::tree::Folder;

/// What a command may do with a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Access {
    pub hidden: bool,
    pub write: Verdict,
}

impl Access {
    pub const FREE: Self = Self { hidden: false, write: Verdict::Allow };
    pub const NONE: Self = Self { hidden: true, write: Verdict::Deny };

    pub fn and(self, other: Self) -> Self {
        Self { hidden: self.hidden || other.hidden, write: self.write.min(other.write) }
    }
}

/// What the sandbox records about anything that is not a folder.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct File {
    pub inode: u64,
    pub is_link: bool,
    pub by_name: Access,
    pub content: Content,
}

/// What a file holds, as far as that bears on hiding it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Plain,
    /// A credential that commands may see.
    Shown,
    Hidden,
}

impl File {
    pub fn access(&self) -> Access {
        Access { hidden: self.by_name.hidden || self.content == Content::Hidden, ..self.by_name }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the policy protects {0} scattered paths and the sandbox can hold {MAX_MOUNTS}; protect whole folders instead")]
pub struct TooManyMounts(usize);

/// Covering file by file lets a command still create names beside them, so a folder is covered whole only past these:
/// the first where new names are refused there anyway, the second in any case.
const FEW: usize = 8;
const MANY: usize = 200;
/// Each mount slows the start of a command, and bubblewrap takes only so many arguments.
const MAX_MOUNTS: usize = 2_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Cover {
    ReadOnly,
    /// An exception inside a read-only folder.
    Writable,
    /// A file whose content is replaced.
    Hidden,
    /// A folder in which all of these files are.
    AllHidden(Vec<PathBuf>),
    /// A folder that is shown empty.
    Empty,
}

/// Paths are relative to the workspace, but for the folders around it. A folder comes before what is in it.
#[derive(Debug, Clone, Default)]
pub struct Covers {
    pub mounts: Vec<(PathBuf, Cover)>,
}

type Existing<'a> = &'a dyn Fn(&File) -> Access;
type New<'a> = &'a dyn Fn(&Path) -> Access;

impl Covers {
    /// `existing` gives the access of a file that is there, and `new` of one that might be made.
    pub fn new(tree: &Folder<File>, existing: Existing<'_>, new: New<'_>) -> Result<Self, TooManyMounts> {
        let Survey { read_only, hidden, .. } = survey(tree, Path::new(""), existing, new);
        let mut mounts = [read_only, hidden].concat();
        if mounts.len() > MAX_MOUNTS {
            return Err(TooManyMounts(mounts.len()));
        }
        mounts.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Self { mounts })
    }

    /// Adds mounts, which close any opening at or below them. What is hidden stays hidden.
    pub fn extend(&mut self, mounts: impl IntoIterator<Item = (PathBuf, Cover)>) {
        for (path, mount) in mounts {
            let is_open = |(other, kind): &(PathBuf, Cover)| *kind == Cover::Writable && other.starts_with(&path);
            self.mounts.retain(|known| !is_open(known));
            let at = self.mounts.partition_point(|(other, _)| *other < path);
            self.mounts.insert(at, (path, mount));
        }
    }

    /// The folders that hold something covered, which could be moved away by renaming them. Deepest first.
    pub fn pins(&self) -> Vec<&Path> {
        let above: BTreeSet<&Path> = self.mounts.iter().flat_map(|(path, _)| path.ancestors().skip(1)).collect();
        above.into_iter().rev().filter(|path| path.is_relative() && !path.as_os_str().is_empty()).collect()
    }

    /// The paths at and under which nothing can be changed.
    pub fn closed_whole(&self) -> Vec<PathBuf> {
        let has_opening =
            |path: &Path| self.mounts.iter().any(|(inner, it)| *it == Cover::Writable && inner.starts_with(path));
        self.mounts.iter().map(|(path, _)| path).filter(|path| !has_opening(path)).cloned().collect()
    }

    pub fn hidden_folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.mounts.iter().filter(|(_, mount)| matches!(mount, Cover::AllHidden(_))).map(|(path, _)| path)
    }

    pub fn hidden_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.mounts.iter().flat_map(|(path, mount)| match mount {
            Cover::Hidden => std::slice::from_ref(path),
            Cover::AllHidden(files) => files,
            _ => &[],
        })
    }
}

#[derive(Default)]
struct Survey {
    /// What keeps the protected files as they are, if the folder above is writable.
    read_only: Vec<(PathBuf, Cover)>,
    /// What keeps the other files writable, if the folder above is read-only.
    writable: Vec<(PathBuf, Cover)>,
    hidden: Vec<(PathBuf, Cover)>,
    shows_files: bool,
}

fn survey(folder: &Folder<File>, path: &Path, existing: Existing<'_>, new: New<'_>) -> Survey {
    let own = |mount| vec![(path.to_owned(), mount)];
    if folder.unreadable {
        return Survey { hidden: own(Cover::Empty), shows_files: true, ..Survey::default() };
    }
    let mut all = Survey::default();
    let mut free = Vec::new();
    for (name, file) in &folder.entries {
        let access = existing(file);
        all.shows_files |= file.is_link || !access.hidden;
        match access {
            // A link cannot be mounted over, and what it points to has a mount of its own.
            _ if file.is_link => {}
            Access { hidden: true, .. } => all.hidden.push((path.join(name), Cover::Hidden)),
            Access { write: Verdict::Allow, .. } => free.push(name),
            _ => all.read_only.push((path.join(name), Cover::ReadOnly)),
        }
    }
    for (name, child) in &folder.folders {
        let child = survey(child, &path.join(name), existing, new);
        all.read_only.extend(child.read_only);
        all.writable.extend(child.writable);
        all.hidden.extend(child.hidden);
        all.shows_files |= child.shows_files;
    }
    let is_root = path.as_os_str().is_empty();
    let mount_whole = |count: usize, refused: fn(Access) -> bool| {
        count > MANY || (count > FEW && !is_root && refused(new(&path.join("new"))))
    };
    if !all.shows_files && !is_root && mount_whole(all.hidden.len(), |new| new.hidden) {
        let files = Covers { mounts: all.hidden }.hidden_files().cloned().collect();
        return Survey { hidden: own(Cover::AllHidden(files)), ..Survey::default() };
    }
    if !all.read_only.is_empty() {
        all.writable.extend(free.into_iter().map(|name| (path.join(name), Cover::Writable)));
    }
    if all.writable.len() < all.read_only.len() && mount_whole(all.read_only.len(), |new| new.write != Verdict::Allow) {
        all.read_only = [own(Cover::ReadOnly), all.writable.clone()].concat();
    } else if all.read_only.len() < all.writable.len() || all.read_only.is_empty() {
        all.writable = [own(Cover::Writable), all.read_only.clone()].concat();
    }
    all
}
