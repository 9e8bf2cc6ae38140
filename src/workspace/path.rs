//! A path that has been resolved, and can be judged and opened.

use std::sync::Arc;

use super::place::Place;

/// A path in the workspace, or in a [`Place`] outside it, that held no `..` and no symlink when it was resolved.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkspacePath {
    pub(super) text: String,
    pub(super) place: Option<Arc<Place>>,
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

    pub(super) fn child(&self, name: &str) -> Self {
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
