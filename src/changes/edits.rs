//! The files that the present request has written, for the person's hooks.

use std::collections::BTreeMap;

use super::entry::{is_in_git, plain, same};
use super::history::History;
use crate::workspace::stamp::Time;

#[derive(Default)]
pub struct Edits {
    /// The digest of each file's content, by relative path.
    files: BTreeMap<String, String>,
    /// How often the request has changed a repository.
    pub git_steps: usize,
}

impl Edits {
    pub(super) fn of(history: &History, request: Time) -> Self {
        let Some(request) = history.requests.iter().rfind(|it| it.began == request) else { return Self::default() };
        let changed = request
            .changes
            .iter()
            .filter(|(path, it)| !is_in_git(path) && !same(it.before.as_ref(), it.after.as_ref()));
        let files =
            changed.filter_map(|(path, it)| Some((plain(path).into_owned(), it.after.as_ref()?.digest()?.to_owned())));
        Self { files: files.collect(), git_steps: request.repositories.len() }
    }

    /// The paths of the files that hold something else than they did `earlier`.
    pub fn since(&self, earlier: &Self) -> Vec<String> {
        let changed = self.files.iter().filter(|(path, digest)| earlier.files.get(*path) != Some(digest));
        changed.map(|(path, _)| path.clone()).collect()
    }
}
