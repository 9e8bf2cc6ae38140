//! The one folder that tools may touch: what a path really names, and confined access to it. Knows no policy.

pub mod credentials;
pub mod gitignore;
pub mod inotify;
mod known;
pub mod lease;
mod links;
pub mod modes;
mod open;
mod place;
pub mod programs;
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
use std::sync::{Arc, Mutex};

use cap_std::fs::Dir;
pub use known::{Basis, Loss};
pub use links::{FileId, Links, Target};
pub use open::{FileError, Kind, MAX_FILE_BYTES, open_in};

pub use place::{Place, PlaceKind};
pub use resolve::places;

use crate::common::state::about;
use crate::common::text::clip;

#[derive(Debug)]
pub struct Workspace {
    root: PathBuf,
    dir: Dir,
    protected: Vec<PathBuf>,
    places: Mutex<Vec<Arc<Place>>>,
    /// Each file as the model last knew it.
    known: Mutex<HashMap<WorkspacePath, known::Known>>,
}

/// A path in the workspace, or in a [`Place`] outside it, that held no `..` and no symlink when it was resolved.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkspacePath {
    text: String,
    place: Option<Arc<Place>>,
}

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
        Ok(Self { root, dir, protected: places, places: Mutex::default(), known: Mutex::default() })
    }

    /// Absolute, and free of symlinks.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Absolute, with their folders resolved. One that is a symlink is listed along with what it leads to.
    pub fn protected(&self) -> &[PathBuf] {
        &self.protected
    }

    /// What `path` names on this machine, if that is in the workspace. A relative one starts at the root.
    pub fn resolve(&self, path: &Path) -> Result<WorkspacePath, PathError> {
        self.relative(&self.unprotected(resolve::follow(&self.root, path, &Path::to_path_buf)?)?)
    }

    fn unprotected(&self, route: resolve::Route) -> Result<PathBuf, PathError> {
        if self.protects(&route.end) || route.links.iter().any(|link| self.protects(link)) {
            return Err(PathError::Protected(route.end));
        }
        Ok(route.end)
    }

    fn protects(&self, absolute: &Path) -> bool {
        self.protected.iter().any(|own| absolute.starts_with(own))
    }

    fn relative(&self, absolute: &Path) -> Result<WorkspacePath, PathError> {
        let inside =
            place::utf8(absolute.strip_prefix(&self.root).map_err(|_| PathError::Outside(absolute.to_owned()))?)?;
        Ok(WorkspacePath { text: if inside.is_empty() { "." } else { inside }.to_owned(), place: None })
    }
}

impl WorkspacePath {
    /// In the workspace it is relative, and `.` for the root. In a place it is absolute.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn place(&self) -> Option<&Place> {
        self.place.as_deref()
    }

    /// The last part.
    pub fn name(&self) -> &str {
        self.parts().last().unwrap_or(".")
    }

    /// In any case, because some file systems fold it.
    pub fn is_under_git(&self) -> bool {
        self.parts().any(|part| part.eq_ignore_ascii_case(".git"))
    }

    /// The workspace or the place that holds it.
    pub fn root(&self) -> Self {
        let text = self.place().map_or(".".into(), |place| place.path.to_string_lossy().into_owned());
        Self { text, place: self.place.clone() }
    }

    /// The names along the path from its root, which itself has none.
    pub fn parts(&self) -> impl Iterator<Item = &str> {
        let start = self.place().map_or(0, |place| place.path.as_os_str().len());
        self.text[start..].split('/').filter(|part| !matches!(*part, "." | ""))
    }

    /// A root is its own parent.
    pub fn parent(&self) -> Self {
        match self.text.rsplit_once('/').filter(|_| self.parts().nth(1).is_some()) {
            Some((parent, _)) => Self { text: parent.to_owned(), place: self.place.clone() },
            None => self.root(),
        }
    }

    fn child(&self, name: &str) -> Self {
        let text =
            if self.text == "." { name.to_owned() } else { format!("{}/{name}", self.text.trim_end_matches('/')) };
        Self { text, place: self.place.clone() }
    }
}

impl std::fmt::Display for WorkspacePath {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}
