//! Finds the files that the policy hides and that git's history holds all the same.

use std::path::Path;

use super::Checkpoints;
use super::git::Git;
use crate::gate::Layers;

/// What a search of the history found.
pub struct HiddenInHistory {
    /// Sorted, and relative to the workspace.
    pub paths: Vec<String>,
    /// False if git failed or ran out of time.
    pub is_complete: bool,
}

impl Checkpoints {
    /// The search, to be run on any thread, since it takes long in a large repository. Nothing without a repository.
    pub fn history_search(&self) -> Option<impl FnOnce(&Layers) -> HiddenInHistory + Send + use<>> {
        let (program, root) = (self.config.git.clone()?, self.config.workspace.root().to_owned());
        root.ancestors().find(|folder| folder.join(".git").exists())?;
        Some(move |layers: &Layers| {
            let mut paths = Vec::new();
            let searched = Git { program: Some(&program), root: &root }.paths_in_history(|path| {
                if layers.hides(&as_judged(&root, path)) {
                    paths.push(path.to_string_lossy().into_owned());
                }
            });
            paths.sort();
            HiddenInHistory { paths, is_complete: searched.is_ok() }
        })
    }
}

/// A policy knows a file outside the workspace by its absolute path.
fn as_judged(root: &Path, path: &Path) -> String {
    let up = path.iter().take_while(|name| *name == "..").count();
    let start = root.ancestors().nth(up).filter(|_| up > 0);
    start
        .into_iter()
        .flatten()
        .chain(path.iter().skip(up))
        .collect::<std::path::PathBuf>()
        .to_string_lossy()
        .into_owned()
}
