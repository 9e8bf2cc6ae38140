//! The folders outside the workspace that the file tools can use, so that they see what commands see.
//!
//! A path there is spelt, resolved and judged as a command sees it, and only then opened where it really lies. A link
//! is followed in that same view, so one that a command has planted leads only to what could be named directly.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{PathError, Workspace, WorkspacePath, resolve};
use crate::common::state::lock;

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

impl Workspace {
    pub fn add_place(&self, place: Place) {
        let mut places = lock(&self.places);
        if !places.iter().any(|known| **known == place) {
            places.push(Arc::new(place));
        }
    }

    pub fn places(&self) -> Vec<Arc<Place>> {
        lock(&self.places).clone()
    }

    /// What `path` names for a command: a path in the workspace or in one of the places.
    pub fn locate(&self, path: &Path) -> Result<WorkspacePath, PathError> {
        let places = self.places();
        // The innermost place counts, as the innermost mount does. Of two at one path, the later kind is the person's.
        let place_of = |path: &Path| {
            let around = places.iter().filter(|place| path.starts_with(&place.path) && !path.starts_with(&self.root));
            around.max_by_key(|place| {
                (place.path.as_os_str().len(), place.kind == PlaceKind::Added, place.kind != PlaceKind::Closed)
            })
        };
        let real = |path: &Path| place_of(path).map_or_else(|| path.to_owned(), |place| place.real_path(path));
        let end = self.unprotected(resolve::follow(&self.root, path, &real)?)?;
        match place_of(&end).filter(|place| place.kind != PlaceKind::Closed) {
            Some(place) => Ok(WorkspacePath { text: utf8(&end)?.to_owned(), place: Some(place.clone()) }),
            None => self.relative(&end),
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
