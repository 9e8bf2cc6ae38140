//! Lays out the mounts of one command's sandbox: what lies under the workspace, and what covers parts of it.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::backend::Backend;
use super::covers::{Cover, Covers};
use super::errand::Errand;
use super::masks::{GIT_FOLDER, Masks};
use super::runner::Runner;
use super::view::View;
use crate::executor::CallContext;
use crate::git::{Content, Mounted, Wanted, as_judged, stat_of};
use crate::sandbox::{Mounts, Plan, WorkspaceMount};
use crate::workspace::credentials::without_logins;

/// What the mounts are made from.
pub struct Mounting<'a> {
    pub runner: &'a Runner,
    pub backend: &'a Backend,
    pub context: &'a CallContext,
    pub covers: &'a Covers,
    pub view: &'a View,
    pub masks: &'a Masks,
}

impl Mounting<'_> {
    /// A plan with all but its variables, and the private copies that it has.
    pub async fn plan(&self, errand: Errand<'_>) -> io::Result<(Plan, Mounted)> {
        let Self { backend, context, view, .. } = *self;
        let (mut over, seen) = self.covering()?;
        let hidden = seen.into_iter().filter_map(|(file, shown)| Some((file, stat_of(&shown.metadata().ok()?))));
        let wanted = Wanted {
            locations: view.repositories.clone(),
            layers: &context.gate.layers(),
            hidden: &hidden.collect(),
            alternates: &view.layout.stores,
            uses_git: errand.spells_git(),
        };
        let mounted = backend.copies.prepare(wanted, context).await;
        over.append(mounted.copies.clone());
        over.append(self.without_logins()?);
        let plan = Plan {
            mounts: self.under_workspace(&mounted),
            workspace: Some(self.workspace(&mounted)),
            covers: over,
            folder: errand.folder.to_owned(),
            words: errand.words.to_vec(),
            ..Plan::default()
        };
        Ok((plan, mounted))
    }

    /// The system, the folders around the workspace, the toolchains, and what git needs. A later mount lies on top.
    fn under_workspace(&self, mounted: &Mounted) -> Mounts {
        let Self { runner, backend, view, masks, .. } = *self;
        let mut mounts = backend.base.clone();
        mounts.append(view.below.clone());
        mounts.append(backend.shown.clone());
        // The folder of hooks must not bring Progent's own files into view.
        if let Some(hooks) = &runner.git.user_config().global_hooks
            && !runner.workspace.protected().iter().any(|own| own.starts_with(hooks))
        {
            mounts.show(hooks);
        }
        mounts.show_as(&masks.git_folder(), Path::new(GIT_FOLDER));
        mounts.append(mounted.stores.clone());
        if let Some(stand_ins) = &backend.stand_ins {
            mounts.append(stand_ins.mounts());
        }
        mounts
    }

    /// With no broker the workspace is writable, and each folder that holds a cover or a private copy must keep its name.
    fn workspace(&self, mounted: &Mounted) -> WorkspaceMount {
        let root = self.runner.workspace.root();
        if self.backend.has_broker {
            return WorkspaceMount { root: root.to_owned(), is_writable: false, pins: Vec::new() };
        }
        let mut pinned = self.covers.clone();
        pinned.extend(copies_in(root, mounted).map(|folder| (folder, Cover::ReadOnly)));
        let pins = pinned.pins().into_iter().map(|pin| root.join(pin)).collect();
        WorkspaceMount { root: root.to_owned(), is_writable: true, pins }
    }

    /// The mounts for the covers, and for each hidden file the one that commands see in its place.
    fn covering(&self) -> io::Result<(Mounts, BTreeMap<PathBuf, PathBuf>)> {
        let Self { covers, view, masks, .. } = *self;
        let root = self.runner.workspace.root();
        let mut over = Mounts::default();
        let mut seen = BTreeMap::new();
        for (relative, cover) in &covers.mounts {
            let path: PathBuf = root.join(relative).components().collect();
            match cover {
                Cover::Hidden => {
                    let stand_in = masks.file(&path, relative)?;
                    over.show_as(&stand_in, &path);
                    seen.insert(path, stand_in);
                }
                Cover::AllHidden(files) => {
                    over.show_as(&masks.folder(relative), &path);
                    seen.extend(files.iter().map(|file| (root.join(file), masks.folder(file))));
                }
                Cover::Empty => over.blank(&path),
                // The broker keeps to these by itself.
                _ if self.backend.has_broker => {}
                Cover::Writable => over.share(&path),
                Cover::ReadOnly => over.show(&path),
            }
        }
        for file in covers.hidden_files().map(|file| root.join(file)).filter(|file| view.revealed.contains(file)) {
            over.show(&file);
            seen.insert(file.clone(), file);
        }
        Ok((over, seen))
    }

    /// Covers those of git's files with a login that no private copy stands for.
    fn without_logins(&self) -> io::Result<Mounts> {
        let Self { covers, view, .. } = *self;
        let root = self.runner.workspace.root();
        let user = self.runner.git.user_config();
        // A file elsewhere must not come into view because a repository includes it.
        let included =
            user.hooks.iter().filter(|file| file.starts_with(root) && !self.runner.git.is_copied(file)).cloned();
        let of_tools = view
            .tools_repositories
            .iter()
            .flat_map(|git| ["config", "FETCH_HEAD", "logs/HEAD"].map(|name| git.join(name)));
        let layers = self.context.gate.layers();
        let secrets = self.runner.secrets();
        let mut over = Mounts::default();
        for file in included.chain(of_tools).filter(|file| file.canonicalize().is_ok_and(|real| real == *file)) {
            let Some(struck) = Content::at(&file).ok().flatten().and_then(|it| without_logins(it.bytes())) else {
                continue;
            };
            let name = as_judged(root, &file);
            // Git needs the other settings of a file that only its logins hide.
            let stays_hidden = covers.hidden_files().any(|hidden| root.join(hidden) == file)
                && (layers.hides(&name) || secrets.in_content(&file, &struck).is_hidden(&layers, &name));
            if !stays_hidden {
                over.show_as(&self.backend.file_with(&struck)?, &file);
            }
        }
        Ok(over)
    }
}

/// The folders in the workspace that a private copy lies over, by relative path.
pub fn copies_in(root: &Path, mounted: &Mounted) -> impl Iterator<Item = PathBuf> {
    mounted.folders.iter().filter_map(move |folder| Some(folder.strip_prefix(root).ok()?.to_owned()))
}
