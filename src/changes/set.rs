//! What the agent did to each path, and how later changes add to earlier ones. Touches no file.
//!
//! Invariant: two changes to a path become one only if nobody else wrote in between. So taking the latest change back
//! never goes past a version of the person's.

use std::collections::BTreeMap;
use std::ops::Not;

use serde::{Deserialize, Serialize};

use super::entry::{Entry, above, file, same};

/// SQLite keeps a database in a main file and these, which make sense only together.
pub const SQLITE_SIDE_FILES: [&str; 3] = ["-wal", "-shm", "-journal"];

/// A path was created if it has no `before`, removed if it has no `after`, and changed if it has both.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Change {
    pub before: Option<Entry>,
    pub after: Option<Entry>,
    /// Another program may have written too, so taking it back needs the person's consent.
    #[serde(skip_serializing_if = "Not::not")]
    pub unsure: bool,
    /// A scan found it, which cannot tell who made it.
    #[serde(skip_serializing_if = "Not::not")]
    pub scanned: bool,
    /// What the agent had done to the path before somebody else wrote to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earlier: Option<Box<Change>>,
}

/// By encoded path, so a folder comes before what it holds.
pub type ChangeSet = BTreeMap<String, Change>;

impl Change {
    pub fn new(before: Option<Entry>, after: Option<Entry>) -> Self {
        Self { before, after, ..Self::default() }
    }

    pub fn is_certain(&self) -> bool {
        !self.unsure && !self.scanned
    }

    /// Whether there is anything but a folder on either side.
    pub fn is_of_file(&self) -> bool {
        file(&self.before).or(file(&self.after)).is_some()
    }

    /// This change and those before it, latest first.
    pub fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |change| change.earlier.as_deref())
    }

    fn follows(&self, first: &Self) -> bool {
        // Merging would drop the copy of a file that had none when it was moved here.
        let gains_copy =
            first.after.iter().any(|it| it.omission().is_some()) && self.before.iter().any(|it| it.digest().is_some());
        same(first.after.as_ref(), self.before.as_ref()) && !gains_copy
    }
}

/// Adds a later change of `path`.
pub fn add(changes: &mut ChangeSet, path: &str, mut change: Change) {
    if let Some(earlier) = change.earlier.take() {
        add(changes, path, *earlier);
    }
    match changes.remove(path) {
        Some(first) if change.follows(&first) => {
            change.unsure |= first.unsure;
            change.scanned |= first.scanned;
            change.before = first.before;
            change.earlier = first.earlier;
        }
        first => change.earlier = first.map(Box::new),
    }
    if !same(change.before.as_ref(), change.after.as_ref()) {
        changes.insert(path.to_owned(), change);
    } else if let Some(earlier) = change.earlier {
        changes.insert(path.to_owned(), *earlier);
    }
}

pub fn append(changes: &mut ChangeSet, later: ChangeSet) {
    for (path, change) in later {
        add(changes, &path, change);
    }
}

/// The changes to `paths`, with those to the folders above them.
pub fn with_folders<'a>(changes: &ChangeSet, paths: impl IntoIterator<Item = &'a String>) -> ChangeSet {
    let paths = paths.into_iter().flat_map(|path| above(path).chain([path.as_str()]));
    paths.filter_map(|path| Some((path.to_owned(), changes.get(path)?.clone()))).collect()
}

/// The main file of the SQLite database that `path` would belong to.
pub fn database_of(path: &str) -> &str {
    SQLITE_SIDE_FILES.iter().find_map(|end| path.strip_suffix(end)).unwrap_or(path)
}
