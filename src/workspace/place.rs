//! The folders outside the workspace that the file tools can use, so that they see what commands see.
//!
//! A path there is spelt, resolved and judged as a command sees it, and only then opened where it really lies. A link
//! is followed in that same view, so one that a command has planted leads only to what could be named directly.

use std::path::{Path, PathBuf};

use super::error::PathError;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub kind: PlaceKind,
    /// As commands see it. Absolute, and free of symlinks.
    pub path: PathBuf,
    /// Where it lies on this machine.
    pub real: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PlaceKind {
    /// The sandbox's own `/tmp` and home, the only places that can be written to.
    Scratch,
    Toolchains,
    /// The rest of the repository that holds the workspace.
    Repository,
    /// A folder that the person added.
    Added,
    /// A folder of the person's own skills or hooks.
    Skill,
    /// A part of another place that commands do not see, such as the folders in `/tmp` that lead to the workspace.
    Closed,
}

impl Place {
    /// A folder that commands see under its own path.
    pub fn at(kind: PlaceKind, path: PathBuf) -> Self {
        Self { kind, real: path.clone(), path }
    }

    /// The `place` of the `reach` privilege that opens it. Adding a folder or a skill is already the person's own decision.
    pub fn privilege(&self) -> Option<&'static str> {
        match self.kind {
            PlaceKind::Scratch => Some("scratch"),
            PlaceKind::Toolchains => Some("toolchains"),
            PlaceKind::Repository => Some("repository"),
            PlaceKind::Added | PlaceKind::Skill | PlaceKind::Closed => None,
        }
    }
}

impl Place {
    pub(super) fn real_path(&self, inside: &Path) -> PathBuf {
        self.real.components().chain(inside.components().skip(self.path.components().count())).collect()
    }
}

pub(super) fn utf8(path: &Path) -> Result<&str, PathError> {
    path.to_str().ok_or_else(|| PathError::Invalid("it leads to a name that is not UTF-8".to_owned()))
}
