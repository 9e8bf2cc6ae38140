//! Keeps a private copy like the real git folder, by giving it again only what has changed on either side.
//!
//! This file handles the refs and the indexes, and finds the other files that are stale. `give` decides what those hold.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use super::copy::{Conditions, GivenIndex, PrivateCopy};
use super::folder::Content;
use super::masking::Masking;
use super::parts::{Part, STASH_LOG, split};
use super::refs;
use crate::workspace::stamp::Stamp;

/// Git expects these, and does not make them all by itself.
const FOLDERS: [&str; 6] = ["refs/heads", "refs/tags", "objects/info", "objects/pack", "hooks", "info"];

impl PrivateCopy {
    /// Gives the copy what has changed in the real folder, and takes out of it what was not carried back.
    pub fn refresh(&mut self, conditions: &Conditions<'_>) -> io::Result<()> {
        // A background command's work would be lost. It is read back when the next command ends.
        if self.is_touched()? {
            return Ok(());
        }
        self.stale.extend(self.real_files.changes()?);
        self.update_maskings(conditions)?;
        self.update_lfs(conditions.lfs)?;
        let inner = conditions.copied.iter().filter_map(|other| other.strip_prefix(self.real.path()).ok());
        let mount_points = Vec::from_iter(inner.filter(|path| *path != Path::new("")).map(Path::to_owned));
        let is_current = self.stale.is_empty() && self.mount_points == mount_points;
        self.mount_points = mount_points;
        if !is_current {
            self.give_files(conditions)?;
        }
        for checkout in Vec::from_iter(self.maskings.keys().cloned()) {
            self.give_index(&checkout)?;
        }
        self.pass_over_own_writes()
    }

    /// Follows the store's objects of Git LFS: a new one is to get a link, and the link to one that has gone is removed.
    fn update_lfs(&mut self, in_store: &Arc<BTreeSet<String>>) -> io::Result<()> {
        let before = std::mem::replace(&mut self.linked_lfs, in_store.clone());
        if Arc::ptr_eq(&before, in_store) {
            return Ok(());
        }
        self.stale.extend(in_store.difference(&before).map(OsString::from));
        for gone in before.difference(in_store) {
            self.put(Path::new(gone), None)?;
        }
        Ok(())
    }

    /// Works out anew what each checkout must not see, and has all that depends on it given again if it differs.
    fn update_maskings(&mut self, conditions: &Conditions<'_>) -> io::Result<()> {
        let mut maskings = BTreeMap::new();
        for (checkout, top) in &self.location.checkouts {
            maskings.insert(checkout.clone(), Masking::new(top, conditions.workspace, conditions.hidden));
        }
        if maskings != self.maskings {
            self.indexes.retain(|checkout, _| maskings.get(checkout) == self.maskings.get(checkout));
            self.ignore_rules = maskings.values().map(Masking::ignore_rules).collect();
            self.maskings = maskings;
            self.forget("info/exclude");
        }
        let sparse = match self.maskings.iter().find(|(_, masking)| masking.is_subfolder()) {
            Some((checkout, masking)) => {
                masking.sparse_patterns(&self.real.index(checkout)?.index).map(|patterns| (checkout.clone(), patterns))
            }
            None => None,
        };
        if sparse != self.sparse {
            let before = std::mem::replace(&mut self.sparse, sparse.clone());
            for (checkout, _) in [before, sparse].into_iter().flatten() {
                self.forget(&format!("{checkout}info/sparse-checkout"));
            }
            self.forget("config");
        }
        Ok(())
    }

    /// Gives again each stale file, and all refs if one of them differs.
    fn give_files(&mut self, conditions: &Conditions<'_>) -> io::Result<()> {
        let mut stale = std::mem::take(&mut self.stale);
        let has_new_table = stale.iter().any(|path| path.to_str().is_some_and(|it| Part::of(it) == Part::RefTable));
        // A reftable holds the reflogs too, so no file of their own shows that they have changed.
        if has_new_table && self.real.is_reftable {
            stale.extend(self.location.checkouts.keys().map(|checkout| format!("{checkout}logs/HEAD").into()));
            stale.insert(STASH_LOG.into());
        }
        let mut ref_names = Vec::new();
        // What is in a folder goes before the folder itself.
        for path in stale.iter().rev() {
            let Some(name) = path.to_str() else {
                self.put(Path::new(path), None)?;
                continue;
            };
            match Part::of(name) {
                _ if self.scratch_checkouts.contains(split(&format!("{name}/")).0) => {}
                Part::Ref if !self.folder.is_folder(name) || self.refs.contains_key(name) => {
                    ref_names.push(name.to_owned())
                }
                Part::Ref | Part::RefTable => {}
                Part::Index if self.maskings.contains_key(split(name).0) => {}
                part => self.give(name, part, conditions)?,
            }
        }
        let are_refs_current = !has_new_table && {
            let now = self.real.some_refs(&ref_names)?;
            ref_names.iter().all(|name| now.get(name) == self.refs.get(name))
        };
        if !are_refs_current {
            self.give_refs()?;
        }
        self.make_folders()?;
        // Folders may have changed even if no file has, and that must not be read back as a command's work.
        self.written.insert(OsString::new());
        Ok(())
    }

    /// Makes the folders that git expects, and those on which inner copies are mounted.
    fn make_folders(&self) -> io::Result<()> {
        for folder in FOLDERS.iter().map(Path::new).chain(self.mount_points.iter().map(PathBuf::as_path)) {
            // A link in the place of one would have a mount land elsewhere.
            for step in folder.ancestors().filter(|step| *step != Path::new("") && !self.folder.is_folder(step)) {
                self.folder.remove(step)?;
            }
            self.folder.dir.create_dir_all(folder)?;
        }
        Ok(())
    }

    /// Gives the copy all refs anew: in `packed-refs` where they can be, and otherwise as loose files.
    fn give_refs(&mut self) -> io::Result<()> {
        let refs = self.real.refs()?;
        self.put(Path::new("packed-refs"), Some(Content::file(refs::pack(&refs))))?;
        let loose = BTreeMap::from_iter(refs.iter().filter(|(name, value)| !refs::is_packable(name, value)));
        for name in self.loose_ref_files().iter().rev().filter(|name| !loose.contains_key(name)) {
            self.put(Path::new(name), None)?;
        }
        for (name, value) in loose {
            self.put(Path::new(name), Some(Content::file(format!("{value}\n"))))?;
        }
        // What is staged in the rest of a working tree depends on `HEAD`.
        self.indexes.retain(|checkout, _| self.maskings.get(checkout).is_some_and(|masking| !masking.is_subfolder()));
        self.refs = Arc::new(refs);
        Ok(())
    }

    /// The copy's files for refs, apart from `packed-refs` and those of worktrees that only the copy has.
    fn loose_ref_files(&self) -> Vec<String> {
        let names = self.own_files.paths().filter_map(|path| path.to_str());
        let of_refs =
            names.filter(|name| matches!(Part::of(name), Part::Ref | Part::RefTable) && *name != "packed-refs");
        of_refs.filter(|name| !self.scratch_checkouts.contains(split(name).0)).map(str::to_owned).collect()
    }

    /// Gives a checkout the real index with its masking, unless the one that it has still stands for that.
    fn give_index(&mut self, checkout: &str) -> io::Result<()> {
        let name = format!("{checkout}index");
        let source = self.indexes.get(checkout).and_then(|given| given.source.as_ref());
        if source.is_some_and(|(_, stamp)| *stamp == Stamp::at(&self.real.path().join(&name))) {
            return Ok(());
        }
        let real = self.real.index(checkout)?;
        let masking = self.maskings.get(checkout).cloned().unwrap_or_default();
        let index = masking.mask(&self.real, checkout, &real.index)?;
        let mut bytes = Vec::new();
        index.write_to(&mut bytes)?;
        self.put(Path::new(&name), real.stamp.map(|_| Content::file(bytes)))?;
        if let Some(stamp) = real.stamp {
            // Git looks again at each file that is no older than the index, so the copy must be no younger.
            self.folder.open_file(&name)?.set_modified(UNIX_EPOCH + Duration::from_nanos(stamp.modified as u64))?;
        }
        self.indexes.insert(checkout.to_owned(), GivenIndex { index, source: Some((real.index, real.stamp)) });
        Ok(())
    }
}
