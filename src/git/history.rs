//! Finds the paths that the policy hides and that git's history holds all the same, for `progent doctor`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::find::top_of;
use super::query::{Listed, TREE_MODE};
use super::repository::Repository;
use super::store::as_judged;
use crate::gate::Layers;

/// What a search of the history found.
pub struct HiddenInHistory {
    /// Sorted, and relative to the workspace.
    pub paths: Vec<String>,
    /// False if git failed or ran out of time.
    pub is_complete: bool,
}

impl Repository {
    /// Searches the commits of every ref and reflog. Nothing without a repository.
    pub fn hidden_in_history(&self, layers: &Layers) -> Option<HiddenInHistory> {
        let root = self.workspace.root();
        let top = top_of(root)?;
        let git = self.git().in_folder(top).patient();
        let mut all = BTreeSet::new();
        let searched = git.lines(&["rev-list", "--all", "--reflog"], "").and_then(|commits| {
            git.list_changes(&commits, |listed| {
                if let Listed::Version(version) = listed
                    && version.mode != TREE_MODE
                {
                    all.insert(top.join(version.path));
                }
            })
        });
        let hidden = all.iter().filter(|file| layers.hides(&as_judged(root, file)));
        let mut paths = Vec::from_iter(hidden.map(|file| seen_from(root, file).to_string_lossy().into_owned()));
        paths.sort();
        Some(HiddenInHistory { paths, is_complete: searched.is_ok() })
    }
}

fn seen_from(folder: &Path, file: &Path) -> PathBuf {
    let shared = folder.iter().zip(file).take_while(|(ours, its)| ours == its).count();
    folder.iter().skip(shared).map(|_| "..".as_ref()).chain(file.iter().skip(shared)).collect()
}
