//! What one sandbox is to be, as plain data.
//!
//! A sandbox starts from an empty root. Mounts apply in order, so a later one lies over an earlier one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::system::{self, Environment, SYSTEM};

/// The home folder that commands see.
pub const HOME: &str = "/sandbox/home";

#[derive(Debug, Clone, Default)]
pub struct Plan {
    /// These lie under the workspace.
    pub mounts: Mounts,
    pub workspace: Option<WorkspaceMount>,
    /// These lie over it.
    pub covers: Mounts,
    pub environment: Environment,
    /// Where the command starts.
    pub folder: PathBuf,
    pub words: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct WorkspaceMount {
    pub root: PathBuf,
    /// Only where there is no write broker.
    pub is_writable: bool,
    /// Folders in a writable workspace that must keep their names, deepest first.
    pub pins: Vec<PathBuf>,
}

#[derive(Debug, Clone)]
pub struct Mount {
    pub target: PathBuf,
    pub kind: MountKind,
}

#[derive(Debug, Clone)]
pub enum MountKind {
    /// With `is_optional`, a source that does not exist is left out.
    Bind {
        source: PathBuf,
        is_writable: bool,
        is_optional: bool,
    },
    /// A folder that holds only what later mounts put in it. It is read-only, since what is written there would vanish.
    Empty,
    /// A writable folder in memory.
    Temporary,
    Symlink(PathBuf),
}

#[derive(Debug, Clone, Default)]
pub struct Mounts(pub Vec<Mount>);

impl Mounts {
    /// The system's folders.
    pub fn system() -> Self {
        let mut mounts = Self::default();
        for folder in SYSTEM.map(Path::new) {
            match folder.read_link() {
                Ok(target) => mounts.link(folder, &target),
                Err(_) if folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) => mounts.show(folder),
                Err(_) => {}
            }
        }
        mounts
    }

    /// The system and the toolchains, with nothing of the workspace at `root`.
    pub fn bare(root: &Path) -> Self {
        let mut mounts = Self::system();
        mounts.temporary(Path::new("/tmp"));
        for path in system::toolchains(root, &Default::default()) {
            mounts.show(&path);
        }
        for path in system::secrets() {
            mounts.blank(&path);
        }
        mounts
    }

    fn add(&mut self, target: &Path, kind: MountKind) {
        self.0.push(Mount { target: target.to_owned(), kind });
    }

    pub fn append(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    /// Shows a file or folder of the machine under its own path, read-only, if it exists.
    pub fn show(&mut self, path: &Path) {
        self.add(path, MountKind::Bind { source: path.to_owned(), is_writable: false, is_optional: true });
    }

    /// The same, writable.
    pub fn share(&mut self, path: &Path) {
        self.add(path, MountKind::Bind { source: path.to_owned(), is_writable: true, is_optional: true });
    }

    /// Shows `source` at `target`, read-only.
    pub fn show_as(&mut self, source: &Path, target: &Path) {
        self.add(target, MountKind::Bind { source: source.to_owned(), is_writable: false, is_optional: false });
    }

    /// The same, writable.
    pub fn share_as(&mut self, source: &Path, target: &Path) {
        self.add(target, MountKind::Bind { source: source.to_owned(), is_writable: true, is_optional: false });
    }

    pub fn link(&mut self, path: &Path, target: &Path) {
        self.add(path, MountKind::Symlink(target.to_owned()));
    }

    pub fn empty(&mut self, folder: &Path) {
        self.add(folder, MountKind::Empty);
    }

    pub fn temporary(&mut self, folder: &Path) {
        self.add(folder, MountKind::Temporary);
    }

    /// Blanks out a file or folder that would otherwise be visible.
    pub fn blank(&mut self, path: &Path) {
        if path.is_dir() { self.empty(path) } else { self.show_as(Path::new("/dev/null"), path) }
    }

    /// Whether a command under these mounts can write to `path`. Bubblewrap adds `/dev` and `/proc`.
    pub fn lets_write(&self, path: &Path) -> bool {
        match self.0.iter().rfind(|mount| path.starts_with(&mount.target)).map(|mount| &mount.kind) {
            Some(MountKind::Bind { is_writable, .. }) => *is_writable,
            Some(MountKind::Temporary) => true,
            _ => path.starts_with("/dev") || path.starts_with("/proc"),
        }
    }

    /// Whether `path` lies in a folder of the machine that is shown.
    pub fn is_bound(&self, path: &Path) -> bool {
        let last = self.0.iter().rfind(|mount| path.starts_with(&mount.target));
        last.is_some_and(|mount| matches!(mount.kind, MountKind::Bind { .. }))
    }

    /// Gives what is `shown` below `/tmp` a fresh parent there, which no command can have made a link.
    pub fn parents_in_tmp<'a>(&mut self, shown: impl Iterator<Item = &'a Path>) {
        let parent = |path: &'a Path| path.ancestors().skip(1).find(|above| above.parent() == Some(Path::new("/tmp")));
        for parent in shown.filter_map(parent).collect::<BTreeSet<_>>() {
            self.empty(parent);
        }
    }
}
