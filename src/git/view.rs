//! A view of an object store that lacks the hidden blobs.
//!
//! A view links to the real files, rewrites each pack that holds a hidden blob, and has a placeholder under that blob's
//! own id, because git cannot commit or switch where a blob is simply missing. It is kept between runs.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use super::folder::Folder;
use super::id::{Format, Id, placeholder};
use super::parts::{lfs_object, loose_object, pack_index};
use super::run::{Git, as_lines};
use super::store_files::{LFS, Source, ids_in, link, unless_gone};
use crate::common::state::{make_private_dir, open_private};
use crate::workspace::programs::input_of;

/// A larger blob is no pointer of Git LFS.
const MAX_POINTER_BYTES: usize = 1024;

pub struct View {
    pub folder: PathBuf,
    /// The objects of Git LFS that hidden pointers name.
    hidden_lfs: HashSet<String>,
    /// Keeps another Progent from removing it.
    _in_use: File,
}

/// What a view is made from.
pub struct ViewMaker<'a> {
    pub git: &'a Git,
    pub format: Format,
    /// The folder that holds this store's views.
    pub state: &'a Path,
    pub sources: &'a [Source],
    pub lfs: &'a Source,
    pub hidden: &'a BTreeSet<Id>,
}

impl ViewMaker<'_> {
    /// Makes the view or takes over that of an earlier run, and removes those that nobody uses.
    pub fn open(&self, folder: PathBuf) -> io::Result<View> {
        tracing::debug!(?folder, hidden = self.hidden.len(), "commands get a view of the objects, not the real store");
        let in_use = open_private(&folder.join("lock"))?;
        in_use.lock_shared()?;
        for other in fs::read_dir(self.state)?.flatten().map(|entry| entry.path()) {
            if File::open(other.join("lock")).is_ok_and(|lock| lock.try_lock().is_ok()) {
                fs::remove_dir_all(other)?;
            }
        }
        let objects = folder.join("objects");
        make_private_dir(&objects.join("pack"))?;
        // A pack that the real store has lost since would only take up room.
        let kept = HashSet::<&str>::from_iter(self.sources.iter().flat_map(Source::all).filter_map(pack_index));
        for file in fs::read_dir(objects.join("pack"))?.flatten().map(|entry| entry.path()) {
            if !file.file_stem().and_then(|name| name.to_str()).is_some_and(|name| kept.contains(name)) {
                fs::remove_file(file)?;
            }
        }
        self.write_placeholders(&objects)?;
        Ok(View { hidden_lfs: self.hidden_lfs_objects()?, folder, _in_use: in_use })
    }

    /// Brings each file that is pending in the sources up to date in the view.
    pub fn update(&self, view: &View) -> io::Result<()> {
        let objects = view.folder.join("objects");
        for source in self.sources {
            for path in source.pending() {
                self.show(source, path, &objects)?;
            }
        }
        for path in self.lfs.pending() {
            if is_shown_lfs(path, Some(view)) {
                link(&self.lfs.folder.join(path), &view.folder.join(path))?;
            }
        }
        Ok(())
    }

    /// Has git store each placeholder as a blob, and then files that under the id of the hidden blob.
    fn write_placeholders(&self, objects: &Path) -> io::Result<()> {
        let missing = Vec::from_iter(self.hidden.iter().filter(|id| !loose_file(objects, id).exists()));
        if missing.is_empty() {
            return Ok(());
        }
        let draft = tempfile::tempdir_in(self.state)?;
        let mut contents = Vec::new();
        for id in &missing {
            let file = draft.path().join(id);
            fs::write(&file, placeholder(id))?;
            contents.push(file);
        }
        let git = self.git.clone().with("GIT_OBJECT_DIRECTORY", draft.path());
        let paths = as_lines(contents.iter().map(|path| path.to_string_lossy()));
        let written = git.lines(&["hash-object", "-w", "--no-filters", "--stdin-paths"], paths)?;
        for (id, own_id) in missing.iter().zip(&written) {
            link(&loose_file(draft.path(), own_id), &loose_file(objects, id))?;
        }
        Ok(())
    }

    /// The objects of Git LFS that hidden blobs point to.
    fn hidden_lfs_objects(&self) -> io::Result<HashSet<String>> {
        self.git.patient().stream(&["cat-file", "--batch"], input_of(as_lines(self.hidden).as_bytes())?, |output| {
            let mut ids = HashSet::new();
            for line in BufReader::new(output).split(b'\n') {
                let line = Some(line?).filter(|line| line.len() < MAX_POINTER_BYTES).unwrap_or_default();
                ids.extend(String::from_utf8_lossy(&line).strip_prefix("oid sha256:").map(str::to_owned));
            }
            Ok(ids)
        })
    }

    /// Gives the view's `objects` what the source has at `path`, or takes away what it has no more.
    fn show(&self, source: &Source, path: &str, objects: &Path) -> io::Result<()> {
        let real = source.folder.join(path);
        let shown = objects.join(path);
        let is_kept = self.sources.iter().any(|other| other.folder.join(path).exists());
        let extensions = match loose_object(path) {
            Some(id) if self.hidden.contains(&id) => return Ok(()),
            Some(_) => vec![""],
            // Git finds a pack by its index, so that comes last.
            None if pack_index(path).is_some() => vec!["pack", "promisor", "idx"],
            None => return Ok(()),
        };
        if !is_kept {
            return extensions.iter().try_for_each(|end| unless_gone(fs::remove_file(shown.with_extension(end))));
        } else if shown.exists() {
            return Ok(());
        }
        let Some(mut ids) = ids_in(&Folder::open(&source.folder)?, path, self.format)? else { return Ok(()) };
        if !ids.iter().any(|id| self.hidden.contains(id)) {
            return extensions.iter().try_for_each(|end| link(&real.with_extension(end), &shown.with_extension(end)));
        }
        ids.retain(|id| !self.hidden.contains(id));
        self.repack(ids, &real, &shown)
    }

    /// Writes a pack of only these objects under the name of the `real` one.
    fn repack(&self, ids: Vec<Id>, real: &Path, shown: &Path) -> io::Result<()> {
        tracing::debug!(pack = ?real, objects = ids.len(), "a pack is rewritten without its hidden blobs");
        let draft = tempfile::tempdir_in(self.state)?;
        let start = draft.path().join("pack").to_string_lossy().into_owned();
        let arguments =
            ["-c", "pack.packSizeLimit=0", "pack-objects", "--quiet", "--window=0", "--delta-base-offset", &start];
        let name = self.git.patient().lines(&arguments, as_lines(ids))?.concat();
        link(&real.with_extension("promisor"), &shown.with_extension("promisor"))?;
        for end in ["pack", "idx"] {
            fs::rename(format!("{start}-{name}.{end}"), shown.with_extension(end))?;
        }
        Ok(())
    }
}

fn loose_file(objects: &Path, id: &Id) -> PathBuf {
    objects.join(&id[..2]).join(&id[2..])
}

/// Whether the path is that of an object of Git LFS which no hidden pointer names.
pub fn is_shown_lfs(path: &str, view: Option<&View>) -> bool {
    let id = path.strip_prefix(LFS).and_then(lfs_object);
    id.is_some_and(|id| view.is_none_or(|view| !view.hidden_lfs.contains(id)))
}
