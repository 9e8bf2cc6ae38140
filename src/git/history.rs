//! Finds the files that the policy hides and that git's history holds all the same.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::repository::Repository;
use crate::gate::Layers;
use crate::workspace::git::{Git, read_all};

/// What a search of the history found.
pub struct HiddenInHistory {
    /// Sorted, and relative to the workspace.
    pub paths: Vec<String>,
    /// False if git failed or ran out of time.
    pub is_complete: bool,
}

impl Repository {
    /// The search, to be run on any thread, since it takes long in a large repository. Nothing without a repository.
    pub fn history_search(&self) -> Option<impl FnOnce(&Layers) -> HiddenInHistory + Send + use<>> {
        let (program, root) = (self.program.clone()?, self.workspace.root().to_owned());
        root.ancestors().find(|folder| folder.join(".git").exists())?;
        Some(move |layers: &Layers| {
            let mut paths = Vec::new();
            let searched = paths_in_history(&Git { program: Some(&program), root: &root }, |path| {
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
    start.into_iter().flatten().chain(path.iter().skip(up)).collect::<PathBuf>().to_string_lossy().into_owned()
}

/// Calls `take` once with each path that a commit of any ref or reflog holds, as seen from the workspace. If this
/// fails, it may have given some of them.
fn paths_in_history(git: &Git<'_>, mut take: impl FnMut(&Path)) -> io::Result<()> {
    let prefix = git.run(&["rev-parse", "--show-prefix"], "", read_all)?;
    let prefix = Path::new(OsStr::from_bytes(prefix.strip_suffix(b"\n").unwrap_or(&prefix)));
    let commits = git.run(&["rev-list", "--all", "--reflog"], "", read_all)?;
    // Unlike `git log`, this heeds no setting that starts a program. `-c` finds a file that a merge itself added.
    let changes = "diff-tree --stdin -r -c --root --no-commit-id --no-renames --name-only -z -- :/";
    git.run(&Vec::from_iter(changes.split(' ')), &String::from_utf8_lossy(&commits), |output| {
        let mut seen = HashSet::new();
        for path in BufReader::new(output).split(0) {
            let path = PathBuf::from(OsStr::from_bytes(&path?));
            if !path.as_os_str().is_empty() && seen.insert(path.clone()) {
                let shared = prefix.iter().zip(&path).take_while(|(ours, its)| ours == its).count();
                let up = prefix.iter().skip(shared).map(|_| OsStr::new(".."));
                take(&up.chain(path.iter().skip(shared)).collect::<PathBuf>());
            }
        }
        Ok(())
    })
}
