//! Hides the secrets in the folders on the person's `PATH` and in their toolchains.
//!
//! Invariant: a toolchain that cannot be examined is shown empty.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::activity::Activity;
use super::covers::{Content, Cover};
use super::hiding::Hiding;
use super::surroundings::{Surrounding, Survey};
use crate::gate::Layers;
use crate::git::Repository;
use crate::sandbox::system::{SYSTEM, search_path};
use crate::secrets::Source;

/// Only the system's package manager writes to these.
const SYSTEM_PROGRAMS: [&str; 4] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"];

pub struct Toolchains {
    repository: Arc<Repository>,
    /// Each with the path at which commands see it.
    folders: Vec<(PathBuf, Surrounding)>,
    /// The same for what is shown on its own, such as a program that a link on `PATH` leads to. With its real path.
    files: Vec<(PathBuf, PathBuf)>,
}

impl Toolchains {
    /// `shown` are the toolchains' mounts, beside the system's.
    pub fn new(shown: &[PathBuf], repository: &Arc<Repository>, activity: &Arc<Activity>) -> Self {
        let mut places = Vec::new();
        for path in shown {
            places.extend(path.canonicalize().map(|real| (path.clone(), real)));
        }
        // One that lies deep in a large toolchain would not be reached from its top.
        let on_path = search_path(repository.workspace.root()).into_iter().filter_map(|path| path.canonicalize().ok());
        for real in
            BTreeSet::from_iter(on_path).into_iter().filter(|it| !SYSTEM_PROGRAMS.map(Path::new).contains(&&**it))
        {
            let below = places.iter().filter_map(|(path, top)| Some(path.join(real.strip_prefix(top).ok()?)));
            let in_system = SYSTEM.iter().any(|system| real.starts_with(system)).then(|| real.clone());
            let seen_at = Vec::from_iter(below.chain(in_system));
            places.extend(seen_at.into_iter().map(|path| (path, real.clone())));
        }
        let (folders, files): (Vec<_>, _) =
            BTreeSet::from_iter(places).into_iter().partition(|(_, real)| real.is_dir());
        let survey = |(path, real)| (path, Surrounding::toolchain(real, repository.clone(), activity.clone()));
        Self { repository: repository.clone(), folders: folders.into_iter().map(survey).collect(), files }
    }

    /// What is hidden, by the paths that commands see. `notes` gets what the model should know if a command fails.
    pub fn survey(&mut self, layers: &Arc<Layers>, linked: &HashSet<(u64, u64)>, notes: &mut Vec<String>) -> Survey {
        let mut covers = Vec::new();
        let mut hidden = Vec::new();
        for (seen_at, toolchain) in &mut self.folders {
            let survey = match toolchain.survey(layers, linked) {
                Ok(survey) => survey,
                Err(_) if !toolchain.folder().exists() => continue,
                Err(why) => {
                    tracing::debug!(folder = ?seen_at, %why, "a toolchain cannot be examined, and is shown empty");
                    notes.push(format!("commands cannot see {}: {why}", seen_at.display()));
                    covers.push((seen_at.clone(), Cover::Empty));
                    continue;
                }
            };
            let as_seen = |real: &Path| as_seen(real, toolchain.folder(), seen_at);
            hidden.extend(survey.hidden.iter().map(|real| as_seen(real)));
            for (real, mut cover) in survey.mounts {
                if let Cover::AllHidden(files) = &mut cover {
                    for file in files {
                        *file = as_seen(file);
                    }
                }
                covers.push((as_seen(&real), cover));
            }
        }
        let Repository { secrets, workspace, .. } = &*self.repository;
        let hiding = Hiding { secrets, layers, workspace: workspace.root() };
        for (seen_at, real) in &self.files {
            if hiding.content(real, secrets.in_toolchain(real, Source::at(real))) == Content::Hidden {
                covers.push((seen_at.clone(), Cover::Hidden));
            }
        }
        covers.sort_by(|a, b| a.0.cmp(&b.0));
        // Nothing can be mounted inside a cover.
        covers.dedup_by(|inner, outer| inner.0.starts_with(&outer.0));
        Survey { mounts: covers, hidden, git_folders: Vec::new() }
    }

    /// Each file that is hidden now in one of the folders, by the path that commands see.
    pub fn hidden(&mut self, layers: &Arc<Layers>) -> Vec<PathBuf> {
        let mut all = Vec::new();
        for (seen_at, toolchain) in &mut self.folders {
            let top = toolchain.folder().to_owned();
            all.extend(toolchain.hidden(layers).iter().map(|real| as_seen(real, &top, seen_at)));
        }
        all
    }
}

/// The path for commands of what lies at `real`, in a folder `top` that they see at `seen_at`.
fn as_seen(real: &Path, top: &Path, seen_at: &Path) -> PathBuf {
    seen_at.join(real.strip_prefix(top).unwrap_or(real))
}
