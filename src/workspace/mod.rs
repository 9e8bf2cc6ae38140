//! The one folder that tools may touch: what a path really names, and confined access to it. Knows no policy.

pub mod changes;
pub mod checkpoint;
pub mod gitignore;
mod known;
mod links;
mod open;
mod resolve;
pub mod stamp;
#[cfg(test)]
mod tests;
pub mod tree;
mod walk;
mod write;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cap_std::fs::Dir;
pub use known::Loss;
pub use links::{Links, Target};
pub use open::{FileError, Kind, MAX_FILE_BYTES};

pub use resolve::places;

use crate::common::state::about;
use crate::common::text::clip;

#[derive(Debug)]
pub struct Workspace {
    root: PathBuf,
    dir: Dir,
    protected: Vec<PathBuf>,
    /// Each file as the model last knew it.
    known: Mutex<HashMap<WorkspacePath, known::Known>>,
}

/// A path inside the workspace that held no `..` and no symlink when it was resolved.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkspacePath(String);

/// Why a path is closed to tools.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PathError {
    /// With the resolved path.
    #[error("`{}` is outside the workspace", clip(&.0.to_string_lossy(), 200))]
    Outside(PathBuf),
    /// With the resolved path.
    #[error("`{}` is one of Progent's own files, which no tool may touch", clip(&.0.to_string_lossy(), 200))]
    Protected(PathBuf),
    /// With the cause.
    #[error("the path cannot be used: {0}")]
    Invalid(String),
}

impl Workspace {
    /// `protected` names Progent's own files and folders, whether or not they exist yet.
    pub fn open(root: &Path, protected: &[PathBuf]) -> io::Result<Self> {
        let root = root.canonicalize().map_err(about(root))?;
        let dir = Dir::open_ambient_dir(&root, cap_std::ambient_authority()).map_err(about(&root))?;
        let mut places = Vec::new();
        for path in protected {
            places.extend(resolve::places(&std::path::absolute(path).map_err(about(path))?));
        }
        places.sort();
        places.dedup();
        Ok(Self { root, dir, protected: places, known: Mutex::default() })
    }

    /// Absolute, and free of symlinks.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Absolute, with their folders resolved. One that is a symlink is listed along with what it leads to.
    pub fn protected(&self) -> &[PathBuf] {
        &self.protected
    }

    /// What `path` really names. A relative one starts at the root.
    pub fn resolve(&self, path: &Path) -> Result<WorkspacePath, PathError> {
        if path.as_os_str().is_empty() {
            return Err(PathError::Invalid("it is empty".to_owned()));
        }
        let route = resolve::follow(&self.root, path)?;
        if self.protects(&route.end) || route.links.iter().any(|link| self.protects(link)) {
            return Err(PathError::Protected(route.end));
        }
        self.relative(&route.end)
    }

    /// Whether the file at `absolute` holds just what a file tool last read or wrote there.
    pub fn is_known(&self, absolute: &Path) -> bool {
        let known = |path| self.read_known(&Links::new(self).target(path)).is_ok_and(|content| content.is_some());
        self.relative(absolute).is_ok_and(known)
    }

    fn protects(&self, absolute: &Path) -> bool {
        self.protected.iter().any(|own| absolute.starts_with(own))
    }

    fn relative(&self, absolute: &Path) -> Result<WorkspacePath, PathError> {
        match absolute.strip_prefix(&self.root).map(Path::to_str) {
            Err(_) => Err(PathError::Outside(absolute.to_owned())),
            Ok(None) => Err(PathError::Invalid("it leads to a name that is not UTF-8".to_owned())),
            Ok(Some("")) => Ok(WorkspacePath::root()),
            Ok(Some(inside)) => Ok(WorkspacePath(inside.to_owned())),
        }
    }
}

impl WorkspacePath {
    /// Relative, with `/`; `.` for the root.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The last part.
    pub fn name(&self) -> &str {
        self.parts().last().unwrap_or(".")
    }

    /// In any case, because some file systems fold it.
    pub fn is_under_git(&self) -> bool {
        self.parts().any(|part| part.eq_ignore_ascii_case(".git"))
    }

    /// The workspace itself.
    pub fn root() -> Self {
        Self(".".to_owned())
    }

    /// The names along the path; the root has none.
    pub fn parts(&self) -> impl Iterator<Item = &str> {
        self.0.split('/').filter(|part| *part != ".")
    }

    /// The root is its own parent.
    pub fn parent(&self) -> Self {
        self.0.rsplit_once('/').map_or_else(Self::root, |(parent, _)| Self(parent.to_owned()))
    }

    fn child(&self, name: &str) -> Self {
        Self(if self.0 == "." { name.to_owned() } else { format!("{}/{name}", self.0) })
    }
}

impl std::fmt::Display for WorkspacePath {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}
