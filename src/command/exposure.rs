//! Notices the secrets that the person saves while a command runs, which its mounts do not cover.
//!
//! An editor that renames a new file over a hidden one also lifts the mount that lay over it.
//!
//! Invariant: output that may show such a file never reaches the model.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::backend::Backend;
use super::coverage::{Coverage, identified};
use super::runner::Runner;
use super::writes::Writes;
use crate::common::state::lock;
use crate::gate::Layers;
use crate::git::as_judged;
use crate::secrets::Holds;

impl Runner {
    /// The files in the workspace and the toolchains that only their content hides, by the names that policies know.
    pub fn hidden_for_content(&self, layers: &Arc<Layers>) -> Option<Vec<String>> {
        let hidden = hidden_now(self.backend()?, &[], layers).into_iter();
        let names = hidden
            .filter(|file| self.secrets().in_file(file) != Holds::Nothing)
            .map(|file| as_judged(self.workspace.root(), &file));
        Some(names.filter(|name| !layers.hides(name)).collect())
    }

    /// The hidden files that the command can read and that are new since the last time. Their paths are absolute.
    pub(super) fn exposed(&self, coverage: &Coverage, layers: &Arc<Layers>, writes: &Writes) -> Vec<PathBuf> {
        let Some(backend) = self.backend() else { return Vec::new() };
        let mut covered = lock(&coverage.covered);
        let mut new = identified(hidden_now(backend, &coverage.folders, layers));
        new.retain(|(file, identity)| covered.insert(file.clone(), *identity) != Some(*identity));
        // A private copy lies over each git folder, whatever the real one holds.
        new.retain(|(file, _)| !coverage.revealed.contains(file) && !self.git.is_copied(file));
        new.retain(|(file, identity)| !self.is_commands_own(file, identity.inode, coverage, writes));
        let files = Vec::from_iter(new.into_iter().map(|(file, _)| file));
        self.strike_values_of(&files, layers);
        files
    }

    /// The same for a command in the foreground. With no broker, a new file may be its own, and only a replaced one counts.
    pub(super) fn exposed_in_foreground(&self, coverage: &Coverage, writes: &Writes) -> Vec<PathBuf> {
        if self.has_broker() {
            return self.exposed(coverage, &coverage.layers, writes);
        }
        let files = coverage.replaced();
        self.strike_values_of(&files, &coverage.layers);
        files
    }

    /// What the command has made itself, such as a package's test key, is no secret from it.
    fn is_commands_own(&self, file: &Path, inode: u64, coverage: &Coverage, writes: &Writes) -> bool {
        let Ok(path) = file.strip_prefix(self.workspace.root()) else { return false };
        // A build may copy a key from a revealed file.
        let is_copy_of_key = || {
            !coverage.revealed.is_empty()
                && (writes.recorder.is_output(path, true) || writes.recorder.is_seen_to_have_changed(path))
                && self.git.secrets.in_file(file) == Holds::Key
        };
        writes.has_made(path, inode) || is_copy_of_key()
    }

    /// The command may have read these before they were covered.
    fn strike_values_of(&self, files: &[PathBuf], layers: &Layers) {
        for file in files {
            if let Err(error) = self.revealable(file, layers) {
                tracing::debug!(%error, "the values of an exposed file are not struck");
            }
        }
    }
}

fn hidden_now(backend: &Backend, folders: &[PathBuf], layers: &Arc<Layers>) -> Vec<PathBuf> {
    let mut all = lock(&backend.protection).hidden(layers).to_vec();
    for (_, surrounding) in lock(&backend.surroundings).iter_mut().filter(|(folder, _)| folders.contains(folder)) {
        all.extend_from_slice(surrounding.hidden(layers));
    }
    all.extend(lock(backend.toolchains()).hidden(layers));
    all
}
