//! What one command sees beyond the covers in the workspace: the folders around it, and which repositories.
//!
//! Invariant: a folder is shown only together with the mounts that hide its secrets, and never writable.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::backend::Backend;
use super::covers::Covers;
use super::protection::WorkspaceScan;
use super::runner::Runner;
use super::surroundings::{Surrounding, linked_secrets};
use crate::common::call::{Call, REACH};
use crate::common::state::lock;
use crate::gate::{Intent, Layers, Scope};
use crate::git::{Layout, Location, Search};
use crate::policy::Verdict;
use crate::sandbox::Mounts;
use crate::workspace::{Place, PlaceKind};

#[derive(Default)]
pub struct View {
    pub layout: Layout,
    /// These mounts lie under the toolchains and the workspace.
    pub below: Mounts,
    /// The repositories that get a private copy.
    pub repositories: Vec<Location>,
    /// The git folders in build output, which are some tool's own and are shown as they are.
    pub tools_repositories: Vec<PathBuf>,
    /// These and the next two are absolute.
    pub revealed: Vec<PathBuf>,
    /// The opened folders that are shown.
    pub folders: Vec<PathBuf>,
    /// Each file that the covers hide.
    pub hidden: Vec<PathBuf>,
    /// What the model should know if the command fails.
    pub notes: Vec<String>,
}

impl Runner {
    /// Adds to `covers` what must be hidden outside the workspace.
    pub(super) fn view(
        &self,
        backend: &Backend,
        layout: Layout,
        scan: &WorkspaceScan,
        covers: &mut Covers,
        layers: &Arc<Layers>,
    ) -> View {
        let root = self.workspace.root();
        let mut view =
            View { layout, revealed: self.revealed_files(layers), hidden: scan.hidden.clone(), ..View::default() };
        view.notes.extend(view.layout.foreign.iter().map(|folder| {
            let folder = folder.display();
            format!("git needs {folder}, which the user has not opened; they can with /add-dir or --add-dir")
        }));
        let mut entries = Vec::new();
        for entry in &scan.repositories {
            let path = entry.strip_prefix(root).unwrap_or(entry);
            if self.changes.is_tools_repository(path) {
                view.tools_repositories.push(entry.clone());
            } else if !backend.made_repositories.has(root, path) && !self.is_fixture(path) {
                entries.push(entry.clone());
            }
        }
        let shown = self.show_surroundings(backend, &mut view, covers, &mut entries, layers);

        // The repository's history holds the rest of its working tree, so it is no more open than that.
        if let Some(top) =
            view.layout.top.clone().filter(|top| !shown.iter().any(|it| top.starts_with(it)) && !self.is_given(top))
        {
            tracing::debug!(?top, "commands cannot use the repository around the workspace, which is not opened");
            view.layout = Layout::default();
            view.notes.push(format!(
                "the workspace is a part of the repository at {}, which git cannot use here. To allow it, the policy file \
                 needs \"reach\": [{{\"effect\": \"allow\", \"conditions\": {{\"place\": {{\"const\": \"repository\"}}}}}}]",
                top.display()
            ));
        }
        let mounted = || shown.iter().map(PathBuf::as_path).chain(view.layout.common());
        for name in mounted().filter_map(|path| path.strip_prefix("/tmp").ok()?.iter().next()) {
            // A link that a command left in its /tmp would lead the mount elsewhere. This fails in the usual case, where
            // a folder or nothing has the name.
            drop(std::fs::remove_file(backend.scratch_folders()[0].join(name)));
        }
        view.below.parents_in_tmp(mounted());
        for folder in &shown {
            view.below.show(folder);
        }

        let outer = view.layout.git.as_ref().map(|git| (git, view.layout.top.as_deref().unwrap_or(root)));
        view.repositories = Search { workspace: root, outer, entries: &entries, shown: &shown }.run();
        let is_copied = |path: &Path| view.repositories.iter().any(|it| root.join(path).starts_with(&it.folder));
        covers.mounts.retain(|(path, _)| !is_copied(path));
        view.folders = shown;
        view
    }

    /// A bare repository whose files the project tracks is its test data, and the files must be seen as they are.
    fn is_fixture(&self, path: &Path) -> bool {
        !path.ends_with(".git") && self.changes.is_tracked_folder(path)
    }

    /// The outermost of the folders that the policy and the person have opened.
    fn opened_folders(&self, layout: &Layout, layers: &Layers) -> Vec<PathBuf> {
        let may_reach = |_: &PathBuf| {
            let call = Call::with(REACH, "place", "repository");
            layers.judge(&Intent::indirect(call.clone()).check(call, Scope::Person)).verdict() == Verdict::Allow
        };
        let is_opened =
            |place: &Arc<Place>| matches!(place.kind, PlaceKind::Added | PlaceKind::Skill) && place.path == place.real;
        let added = self.workspace.places().into_iter().filter(is_opened);
        let all = added.map(|place| place.path.clone()).chain(layout.enclosing.clone().filter(may_reach));
        let is_closed = |it: &PathBuf| {
            it.starts_with(self.workspace.root()) || self.workspace.protected().iter().any(|own| it.starts_with(own))
        };
        let mut folders = Vec::from_iter(all.filter(|folder| !is_closed(folder)).collect::<BTreeSet<_>>());
        folders.dedup_by(|inner, outer| inner.starts_with(outer));
        folders
    }

    /// Gives the folders that can be shown, and adds their git folders, their covers and those of the toolchains.
    fn show_surroundings(
        &self,
        backend: &Backend,
        view: &mut View,
        covers: &mut Covers,
        git_folders: &mut Vec<PathBuf>,
        layers: &Arc<Layers>,
    ) -> Vec<PathBuf> {
        let cache = &mut *lock(&backend.surroundings);
        let linked = linked_secrets(&self.workspace, covers);
        let toolchains = lock(backend.toolchains()).survey(layers, &linked, &mut view.notes);
        view.hidden.extend(toolchains.hidden);
        let mut hidden = toolchains.mounts;
        let mut shown = Vec::new();
        for folder in self.opened_folders(&view.layout, layers) {
            // A folder that has become a link since would show whatever that leads to.
            if !folder.canonicalize().is_ok_and(|real| real == folder) {
                continue;
            }
            let open = || Surrounding::opened(folder.clone(), self.git.clone(), self.activity());
            match cache.entry(folder.clone()).or_insert_with(open).survey(layers, &linked) {
                Ok(survey) => {
                    // A toolchain in this folder has been examined with it, and to its full depth.
                    hidden.retain(|(path, _)| !path.starts_with(&folder));
                    view.hidden.extend(survey.hidden);
                    hidden.extend(survey.mounts);
                    git_folders.extend(survey.git_folders);
                    shown.push(folder);
                }
                Err(why) => view.notes.push(format!("commands cannot see {}: {why}", folder.display())),
            }
        }
        // A skill in the config folder, which is closed, is shown under another path.
        for place in self.workspace.places().iter().filter(|it| it.kind == PlaceKind::Skill && it.path != it.real) {
            let open = || Surrounding::opened(place.real.clone(), self.git.clone(), self.activity());
            match cache.entry(place.real.clone()).or_insert_with(open).survey(layers, &linked) {
                Ok(survey) => {
                    hidden.extend(survey.covers_at(&place.real, &place.path));
                    view.below.show_as(&place.real, &place.path);
                }
                Err(why) => view.notes.push(format!("commands cannot see {}: {why}", place.path.display())),
            }
        }
        covers.mounts.extend(hidden);
        shown
    }

    /// Whether the person's settings show the folder as it is.
    fn is_given(&self, folder: &Path) -> bool {
        self.settings.read_only.iter().chain(&self.settings.writable).any(|given| folder.starts_with(given))
    }
}
