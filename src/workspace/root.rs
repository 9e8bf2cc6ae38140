//! The [`Workspace`] itself: its root, the places around it, and what a path names there.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use cap_std::fs::Dir;

use super::error::PathError;
use super::known;
use super::path::WorkspacePath;
use super::place::{self, Place, PlaceKind, utf8};
use super::resolve;
use crate::common::state::{about, lock};

/// The folder in which the agent works, and the other places that its tools may reach.
#[derive(Debug)]
pub struct Workspace {
    pub(super) root: PathBuf,
    pub(super) dir: Dir,
    pub(super) protected: Vec<PathBuf>,
    places: Mutex<Vec<Arc<Place>>>,
    /// Each file as the model last knew it.
    pub(super) known: Mutex<HashMap<WorkspacePath, known::Known>>,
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

    pub(super) fn protects(&self, absolute: &Path) -> bool {
        self.protected.iter().any(|own| absolute.starts_with(own))
    }

    pub(super) fn relative(&self, absolute: &Path) -> Result<WorkspacePath, PathError> {
        let inside =
            place::utf8(absolute.strip_prefix(&self.root).map_err(|_| PathError::Outside(absolute.to_owned()))?)?;
        Ok(WorkspacePath { text: if inside.is_empty() { "." } else { inside }.to_owned(), place: None })
    }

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
        let real =
            |path: &Path| self.place_of(&places, path).map_or_else(|| path.to_owned(), |place| place.real_path(path));
        let end = self.unprotected(resolve::follow(&self.root, path, &real)?)?;
        match self.place_of(&places, &end).filter(|place| place.kind != PlaceKind::Closed) {
            Some(place) => Ok(WorkspacePath { text: utf8(&end)?.to_owned(), place: Some(place.clone()) }),
            None => self.relative(&end),
        }
    }

    /// The innermost place counts, as the innermost mount does. Of two at one path, the later kind is the person's.
    fn place_of<'a>(&self, places: &'a [Arc<Place>], path: &Path) -> Option<&'a Arc<Place>> {
        let around = places.iter().filter(|place| path.starts_with(&place.path) && !path.starts_with(&self.root));
        around.max_by_key(|place| {
            (place.path.as_os_str().len(), place.kind == PlaceKind::Added, place.kind != PlaceKind::Closed)
        })
    }
}
