//! What one command sees beyond the covers in the workspace: the folders around it, and git's own files as amended.
//!
//! Invariant: a folder is shown only together with the mounts that hide its secrets, and never writable.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::backend::Backend;
use super::covers::{Cover, Covers};
use super::masks::{GitMode, literal};
use super::runner::Runner;
use super::settings::WritePermissions;
use super::surroundings::Surrounding;
use crate::common::call::{Call, REACH};
use crate::common::state::{hex_digest, lock};
use crate::gate::{Intent, Layers, Scope};
use crate::git::{Layout, Marker, Marks, logins};
use crate::policy::Verdict;
use crate::sandbox::Mounts;
use crate::workspace::PlaceKind;

const REST_CHANGED: &str = "git changed its record of files outside the workspace, but cannot change those files. The \
    user's `git status` shows them as changed, and their `git restore PATH` brings up to date those that they had not edited";

/// Which part of a line a sandbox runs.
///
/// When git replaces a file, the mounts over it are lifted in the line's sandbox too. So what is changed on disk for a
/// line's git commands stays changed until the whole line has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Whole,
    /// All but the git commands that write.
    Line,
    /// One of those.
    GitCommand,
}

#[derive(Default)]
pub struct View {
    pub writes: WritePermissions,
    pub layout: Layout,
    /// These mounts lie under the toolchains and the workspace.
    pub below: Mounts,
    /// These lie over everything else.
    pub above: Mounts,
    pub git_mode: GitMode,
    pub revealed: Vec<PathBuf>,
    /// What the model should know if the command fails.
    pub notes: Vec<String>,
    marks: Option<Marks>,
    /// The run's folder, if it may hold logins that were taken out of their files.
    logins_in: Option<PathBuf>,
}

impl View {
    /// Undoes what was changed in the repository for the command, which must have ended. Returns what to tell of it.
    pub fn close(&mut self) -> io::Result<Option<&'static str>> {
        let logins = self.logins_in.take().map_or(Ok(()), |run| logins::put_back(&run));
        let rest_changed = self.marks.take().map_or(Ok(false), |mut marks| marks.remove())?;
        logins.map(|()| rest_changed.then_some(REST_CHANGED))
    }
}

impl Drop for View {
    fn drop(&mut self) {
        drop(self.close());
    }
}

impl Runner {
    /// Adds to `covers` what must be hidden outside the workspace.
    pub(super) async fn view(
        &self,
        backend: &Backend,
        layout: Layout,
        covers: &mut Covers,
        writes: WritePermissions,
        layers: &Arc<Layers>,
        part: Part,
    ) -> io::Result<View> {
        let mut view = View::default();
        view.layout = layout;
        view.writes = writes;
        view.revealed = lock(&self.revealed).files(&self.workspace, layers);
        view.git_mode = if writes.git { GitMode::Writable } else { GitMode::ReadOnly };
        view.notes.extend(view.layout.foreign.iter().map(|folder| {
            let folder = folder.display();
            format!("git needs {folder}, which the user has not opened; they can with /add-dir or --add-dir")
        }));
        let mut git_folders = lock(&backend.protection).repositories();
        self.show_surroundings(backend, &mut view, covers, &mut git_folders, layers);
        let writable = self.cover_logins(backend, &mut view, covers, &git_folders, writes)?;
        view.logins_in =
            (part == Part::Line || part == Part::Whole && writes.git).then(|| backend.run_folder().to_owned());
        if !writable.is_empty() {
            // Replacing a file lifts the mounts over it in every other sandbox.
            self.jobs.stop_all("git is rewriting a file that holds a login").await;
            writable.iter().try_for_each(|file| logins::take_out(file, backend.run_folder()))?;
        }
        self.mark_rest(backend, &mut view, part)?;
        Ok(view)
    }

    /// The outermost of the folders that the policy and the person have opened.
    fn opened_folders(&self, layout: &Layout, layers: &Layers) -> Vec<PathBuf> {
        let may_reach = |_: &PathBuf| {
            let call = Call::with(REACH, "place", "repository");
            layers.judge(&Intent::indirect(call.clone()).check(call, Scope::Person)).verdict() == Verdict::Allow
        };
        let added = self.workspace.places().into_iter().filter(|place| place.kind == PlaceKind::Added);
        let all = added.map(|place| place.path.clone()).chain(layout.enclosing.clone().filter(may_reach));
        let is_closed = |it: &PathBuf| {
            it.starts_with(self.workspace.root()) || self.workspace.protected().iter().any(|own| it.starts_with(own))
        };
        let mut folders = Vec::from_iter(all.filter(|folder| !is_closed(folder)).collect::<BTreeSet<_>>());
        folders.dedup_by(|inner, outer| inner.starts_with(outer));
        folders
    }

    fn show_surroundings(
        &self,
        backend: &Backend,
        view: &mut View,
        covers: &mut Covers,
        git_folders: &mut Vec<PathBuf>,
        layers: &Arc<Layers>,
    ) {
        let View { layout, below, notes, .. } = view;
        let cache = &mut *lock(&backend.surroundings);
        let mut hidden = Vec::new();
        // A folder that has become a link since would show whatever that leads to.
        let is_real = |folder: &PathBuf| folder.canonicalize().is_ok_and(|real| real == *folder);
        let mut shown = self.opened_folders(layout, layers);
        let mut survey = |folder: &Path| {
            let surrounding = cache.entry(folder.to_owned()).or_insert_with(Surrounding::new);
            let survey = surrounding.survey(folder, &self.workspace, layout.common(), layers, covers);
            let survey = survey.map_err(|why| notes.push(format!("commands cannot see {}: {why}", folder.display())));
            survey.map(|found| (hidden.extend(found.mounts), git_folders.extend(found.git_folders))).is_ok()
        };
        shown.retain(|folder| is_real(folder) && survey(folder));
        let is_shown = |path: &Path| shown.iter().any(|folder| path.starts_with(folder));
        layout.common().filter(|common| !is_shown(common)).map(survey);
        covers.mounts.extend(hidden);

        let stores = layout.stores.iter().filter(|store| is_real(store));
        let mounted: Vec<&Path> = shown.iter().chain(stores).map(PathBuf::as_path).collect();
        let top = layout.top.as_deref().filter(|top| layout.git.is_some() && !is_shown(top) && !self.is_given(top));
        let all = || mounted.iter().copied().chain(top).chain(layout.common());
        for name in all().filter_map(|path| path.strip_prefix("/tmp").ok()?.iter().next()) {
            // A link that a command left in its /tmp would lead the mount elsewhere. A folder is not removed.
            drop(std::fs::remove_file(backend.scratch_folders()[0].join(name)));
        }
        below.parents_in_tmp(all());
        if let Some(top) = top {
            below.empty(top);
            match (top.join(".git"), &layout.git) {
                (entry, Some(git)) if entry.is_symlink() => below.link(&entry, &git.own),
                (entry, _) if entry.is_file() => below.show(&entry),
                _ => {}
            }
        }
        mounted.iter().for_each(|folder| below.show(folder));
    }

    /// Whether the person's settings show the folder as it is.
    fn is_given(&self, folder: &Path) -> bool {
        self.settings.read_only.iter().chain(&self.settings.writable).any(|given| folder.starts_with(given))
    }

    /// Mounts copies without logins, and returns the files that git must be able to write instead.
    fn cover_logins(
        &self,
        backend: &Backend,
        view: &mut View,
        covers: &Covers,
        git_folders: &[PathBuf],
        writes: WritePermissions,
    ) -> io::Result<Vec<PathBuf>> {
        let logins = &mut *lock(&backend.logins);
        let root = self.workspace.root();
        let mut writable = Vec::new();
        for git in git_folders.iter().collect::<BTreeSet<_>>() {
            // A file elsewhere must not come into view because a repository includes it.
            let mut included = backend.git.hooks.clone();
            included.retain(|file| file.starts_with(git) || file.starts_with(root));
            for (file, struck) in logins.struck(git, &included) {
                match covers.mounts.iter().rfind(|(path, _)| file.starts_with(root.join(path))).map(|(_, mount)| mount)
                {
                    Some(Cover::Hidden | Cover::AllHidden(_) | Cover::Empty) => {}
                    Some(Cover::Writable) if writes.git => writable.push(file.clone()),
                    _ => view.above.show_as(&backend.file_with(struck)?, file),
                }
            }
        }
        Ok(writable)
    }

    /// Marks the rest of the working tree, which git could neither update nor, unless it is shown, even find.
    fn mark_rest(&self, backend: &Backend, view: &mut View, part: Part) -> io::Result<()> {
        let (Some(top), Some(git)) = (&view.layout.top, &view.layout.git) else { return Ok(()) };
        let index = git.own.join("index");
        let inside = self.workspace.root().strip_prefix(top).unwrap_or(top);
        view.notes.push(format!(
            "the workspace is a part of the repository at {}, whose other files git cannot change here; to \
            leave the user's staged work there out of a stash, use `git stash -- .`",
            top.display()
        ));
        let Ok(found) = index.symlink_metadata() else { return Ok(()) };
        let marker = Marker { sandbox: backend.lasting_sandbox()?, git, workspace: inside };
        if view.writes.git || part == Part::Line {
            let file = git.own.join("info/sparse-checkout");
            let may_be_sparse = match part {
                // The line's marks are in place, and with them an empty file to mount on.
                Part::GitCommand => file.metadata().is_ok_and(|found| found.size() == 0),
                _ => view.marks.insert(marker.lend()?).may_be_sparse,
            };
            // In a sparse checkout, git also marks the entries that a switch or reset brings.
            if may_be_sparse && view.writes.git {
                let pattern: String = inside.to_string_lossy().chars().map(literal).collect();
                let patterns = backend.file_with(format!("/{pattern}/\n").as_bytes())?;
                view.above.show_as(&patterns, &file);
                view.git_mode = GitMode::Sparse;
            }
            return Ok(());
        }
        let key = format!("{:?}", (found.ino(), found.size(), found.ctime(), found.ctime_nsec()));
        let copies = backend.run_folder().join("indexes");
        let folder = copies.join(hex_digest(key.as_bytes()));
        if !folder.exists() {
            // A background command keeps the copy that is mounted for it.
            drop(std::fs::remove_dir_all(&copies));
            std::fs::create_dir_all(&folder)?;
            // A broken index must not stop the commands that have nothing to do with git, which fails on it too.
            if let Err(why) = marker.copy(&folder) {
                view.notes.push(why.to_string());
                return std::fs::remove_dir_all(&folder);
            }
        }
        view.above.show_as(&folder.join("index"), &index);
        Ok(())
    }
}
