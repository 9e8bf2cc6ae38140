//! Puts a draft's copy in the workspace's place, for this program and all that it starts.
//!
//! Build output is most of a project, and the model's first request needs none of it. So that is copied meanwhile.
//!
//! Invariant: no byte of a hidden file is copied, under any of its names.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::oneshot;

use super::copy::{Copier, Progress, copy_git_folder, is_git_lock};
use super::draft::{Draft, Record};
use super::listing::{Item, Listing, Sort, is_in_git};
use crate::changes::{LAST_WRITE, decode, encode_path};
use crate::command::Runner;
use crate::common::state::{about, make_private_dir, write_private};
use crate::gate::Layers;
use crate::sandbox::OwnMounts;
use crate::sandbox::scratch::remove_folder;
use crate::secrets::Source;

/// What it takes to enter a draft. The runner is that of the real workspace.
pub struct Entrance {
    pub runner: Arc<Runner>,
    pub layers: Arc<Layers>,
    pub progress: Arc<Progress>,
}

pub struct Entered {
    /// Tells when the copy is whole.
    pub copied: oneshot::Receiver<io::Result<()>>,
}

/// A copy that lacks only its build output.
struct Begun {
    copier: Copier,
    listing: Listing,
    /// Of the hidden files that have several names.
    hidden_inodes: HashSet<(u64, u64)>,
}

impl Entrance {
    /// Copies the workspace unless that has been done, and mounts the copy in its place.
    pub fn enter(self, draft: &Draft, mounts: OwnMounts) -> io::Result<Entered> {
        draft.update(|record| record.ending = None)?;
        let begun = draft.record()?.copied.is_none().then(|| self.begin_copy(draft)).transpose()?;
        // The working folder is entered again after the mount, or it would go on lying in the real workspace.
        let working_folder = std::env::current_dir()?;
        self.mount(draft, &draft.record()?, &mounts)?;
        mounts.finish()?;
        std::env::set_current_dir(&working_folder).map_err(about(&working_folder))?;

        tracing::debug!(draft = draft.id, is_new = begun.is_some(), "a draft is mounted in the workspace's place");
        let (done, copied) = oneshot::channel();
        let Some(begun) = begun else {
            // This cannot fail, since the receiver is still here.
            drop(done.send(Ok(())));
            return Ok(Entered { copied });
        };
        let entries = Vec::from_iter(begun.listing.repositories.iter().map(|entry| self.root().join(entry)));
        let repositories = self.runner.git.baselines(&entries, &draft.indexes())?;
        draft.update(|record| record.repositories = repositories)?;
        let draft = draft.clone();
        std::thread::Builder::new().spawn(move || {
            // If nobody listens any more, the record tells the next start.
            drop(done.send(self.finish_copy(&draft, &begun)));
        })?;
        Ok(Entered { copied })
    }

    fn root(&self) -> &Path {
        self.runner.workspace.root()
    }

    /// Progent's own files and folders that lie in the workspace, by relative path. A link is copied like any other.
    fn own_paths(&self) -> Vec<PathBuf> {
        let real = self.runner.workspace.protected().iter().filter(|own| !own.is_symlink());
        real.filter_map(|own| own.strip_prefix(self.root()).ok()).map(Path::to_owned).collect()
    }

    /// If an earlier copy was cut short, no tool has run in it, so it is simply made again.
    fn begin_copy(&self, draft: &Draft) -> io::Result<Begun> {
        for folder in [draft.tree(), draft.outer_git()].iter().filter(|folder| folder.exists()) {
            remove_folder(folder)?;
        }
        let own = self.own_paths();
        let listing = Listing::of(self.root(), |path, is_folder| match is_folder {
            _ if own.iter().any(|own| own == path) => Sort::Skipped,
            true if self.runner.changes.is_output_folder(path) => Sort::Output,
            false if is_git_lock(path) && is_in_git(path) => Sort::Skipped,
            _ => Sort::Ordinary,
        })?;
        let copier = Copier::begin(self.root(), &draft.tree(), &listing, self.progress.clone())?;
        let hidden_inodes = self.hidden_inodes(&copier, &listing);
        let mut left_out = copier.copy(&listing.files, |item, file| self.is_hidden(item, file, &hidden_inodes))?;
        let is_other_name = |path: &&PathBuf| copier.open(path).is_ok_and(|file| !self.hides(path, &file));
        let other_names = left_out.iter().filter(is_other_name).map(|path| encode_path(path)).collect();
        left_out.extend(listing.closed.iter().cloned());
        tracing::debug!(
            files = listing.files.len(),
            left_out = left_out.len(),
            "the workspace is copied, but for its build output"
        );
        let outer_git = self.runner.git.layout().common().map(Path::to_owned);
        self.copy_repositories(draft, &listing, outer_git.as_deref())?;
        self.copy_state(draft)?;
        draft.update(|record| {
            record.hidden = left_out.iter().map(|path| encode_path(path)).collect();
            record.other_names = other_names;
            record.outer_git = outer_git;
        })?;
        Ok(Begun { copier, listing, hidden_inodes })
    }

    /// Copies the build output, and records that the copy is whole.
    fn finish_copy(&self, draft: &Draft, begun: &Begun) -> io::Result<()> {
        let Begun { copier, listing, hidden_inodes } = begun;
        copier.copy(&listing.output, |item, file| self.is_hidden(item, file, hidden_inodes))?;
        copier.finish_folders(&listing.folders)?;
        draft.update(|record| record.copied = Some(listing.all_files().count()))
    }

    fn hides(&self, path: &Path, file: &File) -> bool {
        let name = path.to_string_lossy();
        let holds = || self.runner.secrets().in_source(&self.root().join(path), Source::Open(file));
        // Git's own files never reach a command as they are.
        !is_in_git(path) && (self.layers.hides(&name) || holds().is_hidden(&self.layers, &name))
    }

    fn is_hidden(&self, item: &Item, file: &File, hidden_inodes: &HashSet<(u64, u64)>) -> bool {
        hidden_inodes.contains(&(item.metadata.dev(), item.metadata.ino())) || self.hides(&item.path, file)
    }

    /// The device and inode of each hidden file that has a second name, and of Progent's own files.
    fn hidden_inodes(&self, copier: &Copier, listing: &Listing) -> HashSet<(u64, u64)> {
        let linked = listing.files.iter().filter(|item| item.metadata.nlink() > 1);
        let hidden = linked.filter(|item| copier.open(&item.path).is_ok_and(|file| self.hides(&item.path, &file)));
        let own = self.runner.workspace.protected().iter().filter_map(|own| own.metadata().ok());
        hidden.map(|item| item.metadata.clone()).chain(own).map(|file| (file.dev(), file.ino())).collect()
    }

    fn copy_repositories(&self, draft: &Draft, listing: &Listing, outer: Option<&Path>) -> io::Result<()> {
        let inner = listing.repositories.iter().map(|path| (self.root().join(path), draft.tree().join(path)));
        let mut folders = Vec::from_iter(inner);
        if let Some(outer) = outer {
            copy_git_folder(outer, &draft.outer_git(), self.progress.clone())?;
            folders.push((outer.to_owned(), draft.outer_git()));
        }
        // If the person has committed since the listing, a ref that was copied names objects that were not.
        for (real, copy) in folders.iter().map(|(real, copy)| (real.join("objects"), copy.join("objects"))) {
            if copy.canonicalize().is_ok_and(|it| it == copy) {
                copy_git_folder(&real, &copy, self.progress.clone())?;
            }
        }
        Ok(())
    }

    /// What the workspace knows of earlier agents' work holds in the draft too.
    fn copy_state(&self, draft: &Draft) -> io::Result<()> {
        if let Some(mark) = self.runner.changes.last_write() {
            write_private(&draft.state().join(LAST_WRITE), mark.as_bytes())?;
        }
        let mut files = Vec::from_iter(self.runner.git.files_for_draft().map(|file| (file, draft.state())));
        files.push((self.runner.changes.file_for_draft(), draft.state().join("checkpoints")));
        for (file, folder) in files {
            if file.exists() {
                write_private(&folder.join(file.file_name().unwrap_or_default()), &fs::read(&file)?)?;
            }
        }
        Ok(())
    }

    fn mount(&self, draft: &Draft, record: &Record, mounts: &OwnMounts) -> io::Result<()> {
        let tree = draft.tree().canonicalize()?;
        // With the draft's repository, `!git stash` would take the person's real files there and keep them in the draft.
        let around = self.working_trees_around();
        for top in &around {
            mounts.bind(top, top)?;
            for own in self.runner.workspace.protected().iter().filter(|own| own.starts_with(top) && own.is_dir()) {
                mounts.bind(own, own)?;
            }
        }
        // Git must find a hidden file in its place, or a commit would record its removal.
        for path in record.hidden.iter().map(|path| decode(path)) {
            if make_mount_point(&self.root().join(&path), &tree, &path)? {
                mounts.bind(&self.root().join(&path), &tree.join(&path))?;
                mounts.make_read_only(&tree.join(&path))?;
            }
        }
        let own = self.own_paths();
        for path in own.iter().filter(|path| !own.iter().any(|above| above != *path && path.starts_with(above))) {
            if make_mount_point(&self.root().join(path), &tree, path)? {
                mounts.bind(&self.root().join(path), &tree.join(path))?;
            }
        }
        if let Some(outer) = &record.outer_git {
            mounts.bind(&draft.outer_git(), outer)?;
        }
        mounts.bind(&tree, self.root())?;
        for top in &around {
            mounts.make_read_only(top)?;
        }
        Ok(())
    }

    /// The working trees outside the workspace whose git folder the draft has a copy of, the outermost first.
    fn working_trees_around(&self) -> BTreeSet<&Path> {
        let layout = self.runner.git.layout();
        let main = layout.common().filter(|common| common.ends_with(".git")).and_then(Path::parent);
        let holds_home = |top: &&Path| std::env::home_dir().is_some_and(|home| home.starts_with(top));
        layout.enclosing.as_deref().into_iter().chain(main).filter(|top| !holds_home(top)).collect()
    }
}

/// Makes an empty file or folder at `path` in the tree, if `real` is one, and says whether it is there.
fn make_mount_point(real: &Path, tree: &Path, path: &Path) -> io::Result<bool> {
    let point = tree.join(path);
    // The agent may have put a link on the way while the real file was gone.
    let is_in_place = point.parent().is_some_and(|folder| folder.canonicalize().is_ok_and(|it| it == folder));
    if !is_in_place || point.is_symlink() {
        return Ok(false);
    }
    match real.symlink_metadata() {
        Ok(found) if found.is_dir() => make_private_dir(&point)?,
        Ok(found) if found.is_file() => {
            File::options().create(true).append(true).open(&point)?;
        }
        _ => {
            if point.metadata().is_ok_and(|found| found.is_file() && found.len() == 0) {
                fs::remove_file(&point)?;
            }
            return Ok(false);
        }
    }
    Ok(true)
}
