//! The private copy of one git folder, which is mounted in the real one's place. This file keeps it like the real one.
//!
//! It holds the `parts` that git needs, without logins, and borrows its objects from the `store`. It is kept between
//! commands, and only what has changed on either side is given again.
//!
//! Invariant: what the copy was given is remembered outside it, so nothing that a command writes can pass for that.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use super::entry::Stat;
use super::find::Location;
use super::folder::{Bytes, Content, Folder};
use super::id::STAND_IN;
use super::index::Index;
use super::inventory::{Inventory, Paths, Watcher};
use super::masking::{Masking, SPARSE_SETTINGS};
use super::parts::{Part, STASH_LOG, is_mail, lfs_object, loose_object, split};
use super::real::Real;
use super::refs::{self, Refs};
use super::store::{as_judged, place_of};
use crate::common::secret_values::SecretValues;
use crate::gate::Layers;
use crate::workspace::credentials::without_logins;
use crate::workspace::stamp::Stamp;

pub const ALTERNATES: &str = "objects/info/alternates";
/// Git expects these, and does not make them all by itself.
const FOLDERS: [&str; 6] = ["refs/heads", "refs/tags", "objects/info", "objects/pack", "hooks", "info"];

/// What decides how a copy is filled, apart from the real folder.
pub struct Conditions<'a> {
    pub workspace: &'a Path,
    pub layers: &'a Layers,
    pub secrets: &'a SecretValues,
    /// Each hidden file by its absolute path, with how the file looks that commands see in its place.
    pub hidden: &'a BTreeMap<PathBuf, Stat>,
    /// The files that the person's settings include.
    pub included: &'a [PathBuf],
    /// The git folders that have a copy of their own.
    pub copied: &'a [PathBuf],
    /// The stores whose objects a view holds, so that no copy need name them.
    pub merged: &'a [PathBuf],
    /// The files of Git LFS's objects in the store.
    pub lfs: &'a Arc<BTreeSet<String>>,
}

pub struct PrivateCopy {
    pub location: Location,
    pub real: Real,
    pub folder: Folder,
    real_files: Inventory,
    pub(super) own_files: Inventory,
    /// What commands have changed, and nobody has read back yet.
    pub(super) touched: Paths,
    /// What may differ from the real folder.
    pub(super) stale: Paths,
    /// The paths that have just been written here.
    written: Paths,
    pub(super) refs: Arc<Refs>,
    pub(super) files: BTreeMap<String, Given>,
    pub(super) reflog_lengths: BTreeMap<String, usize>,
    /// By checkout.
    pub(super) indexes: BTreeMap<String, GivenIndex>,
    pub(super) maskings: BTreeMap<String, Masking>,
    /// What comes before the real rules in `info/exclude`.
    pub(super) ignore_rules: String,
    /// The checkout and the patterns, if the copy is a sparse checkout of the workspace and the real one is none.
    pub(super) sparse: Option<(String, String)>,
    /// Worktrees that commands have added in their own `/tmp`. They exist only in the copy.
    pub(super) scratch_checkouts: BTreeSet<String>,
    /// Git LFS uploads only what it finds in its own folder, so the copy has a link to each of the store's files.
    pub(super) linked_lfs: Arc<BTreeSet<String>>,
    mount_points: Vec<PathBuf>,
}

/// A file as the copy has it, and the real content that it stands for.
#[derive(Clone, Default, PartialEq)]
pub struct Given {
    pub copy: Option<Content>,
    pub real: Option<Content>,
}

pub struct GivenIndex {
    pub index: Arc<Index>,
    /// The real index that it stands for, and its stamp. Nothing once the two may differ.
    pub source: Option<(Arc<Index>, Option<Stamp>)>,
}

impl PrivateCopy {
    /// The copy in `folder` has been given nothing yet, so whatever is there counts as a command's.
    pub fn new(location: Location, real: Real, folder: Folder, watcher: &Watcher) -> io::Result<Self> {
        let is_mirrored = |path: &str| !matches!(Part::of(path), Part::Objects | Part::Module);
        Ok(Self {
            real_files: Inventory::new(watcher, &real.folder.dir, is_mirrored)?,
            own_files: Inventory::new(watcher, &folder.dir, |_| true)?,
            folder,
            location,
            real,
            touched: Paths::new(),
            stale: ["packed-refs", "info/exclude", ALTERNATES].map(OsString::from).into(),
            written: Paths::new(),
            refs: Arc::default(),
            files: BTreeMap::new(),
            reflog_lengths: BTreeMap::new(),
            indexes: BTreeMap::new(),
            maskings: BTreeMap::new(),
            ignore_rules: String::new(),
            sparse: None,
            scratch_checkouts: BTreeSet::new(),
            linked_lfs: Arc::default(),
            mount_points: Vec::new(),
        })
    }

    /// Whether commands have changed anything since it was last read back.
    pub fn is_touched(&mut self) -> io::Result<bool> {
        self.touched.extend(self.own_files.changes()?);
        Ok(!self.touched.is_empty())
    }

    /// Whether a git command may be in the middle of a change.
    pub fn is_locked(&self) -> bool {
        let is_lock = |path: &&OsString| Path::new(path).extension().is_some_and(|end| end == "lock");
        self.touched.iter().filter(is_lock).any(|path| self.folder.dir.exists(path))
    }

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

    /// Takes objects out of the copy that the real store has now.
    pub(super) fn remove_objects(&mut self, files: &[String]) -> io::Result<()> {
        files.iter().try_for_each(|file| self.put(Path::new(file), None))?;
        self.pass_over_own_writes()
    }

    /// Keeps what has just been written here from being read back as a command's.
    fn pass_over_own_writes(&mut self) -> io::Result<()> {
        let written = std::mem::take(&mut self.written);
        if !written.is_empty() {
            let is_ours = |path: &OsString| written.contains(path) || self.folder.is_folder(path);
            self.touched.extend(self.own_files.changes()?.into_iter().filter(|path| !is_ours(path)));
        }
        Ok(())
    }

    fn update_lfs(&mut self, in_store: &Arc<BTreeSet<String>>) -> io::Result<()> {
        let before = std::mem::replace(&mut self.linked_lfs, in_store.clone());
        if Arc::ptr_eq(&before, in_store) {
            return Ok(());
        }
        self.stale.extend(in_store.difference(&before).map(OsString::from));
        before.difference(in_store).try_for_each(|gone| self.put(Path::new(gone), None))
    }

    fn update_maskings(&mut self, conditions: &Conditions<'_>) -> io::Result<()> {
        let masking = |top: &PathBuf| Masking::new(top, conditions.workspace, conditions.hidden);
        let maskings =
            BTreeMap::from_iter(self.location.checkouts.iter().map(|(name, top)| (name.clone(), masking(top))));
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
            for (checkout, _) in std::mem::replace(&mut self.sparse, sparse.clone()).into_iter().chain(sparse) {
                self.forget(&format!("{checkout}info/sparse-checkout"));
            }
            self.forget("config");
        }
        Ok(())
    }

    /// Has the file given again at the next refresh.
    pub(super) fn forget(&mut self, path: &str) {
        self.files.remove(path);
        self.stale.insert(path.into());
    }

    fn give_files(&mut self, conditions: &Conditions<'_>) -> io::Result<()> {
        let mut stale = std::mem::take(&mut self.stale);
        let has_new_table = stale.iter().any(|path| path.to_str().is_some_and(|it| Part::of(it) == Part::RefTable));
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
        for folder in FOLDERS.iter().map(Path::new).chain(self.mount_points.iter().map(PathBuf::as_path)) {
            // A link in the place of one would have a mount land elsewhere.
            for step in folder.ancestors().filter(|step| *step != Path::new("") && !self.folder.is_folder(step)) {
                self.folder.remove(step)?;
            }
            self.folder.dir.create_dir_all(folder)?;
        }
        self.written.insert(OsString::new());
        Ok(())
    }

    fn give(&mut self, name: &str, part: Part, conditions: &Conditions<'_>) -> io::Result<()> {
        let path = Path::new(name);
        let (checkout, _) = split(name);
        let is_shown = match part {
            Part::Objects if name == ALTERNATES => return self.put(path, Some(self.alternates(conditions)?)),
            Part::Objects if self.linked_lfs.contains(name) => {
                let target = place_of(self.real.path()).join(name).into_os_string();
                return self.put(path, Some(Content::Link(Bytes(target.into_encoded_bytes()))));
            }
            // It has not been carried back yet, or is not worth a privilege that the command lacked.
            Part::Objects if is_object(name) => return Ok(()),
            Part::Module if self.mount_points.iter().any(|inner| inner.starts_with(path)) => return Ok(()),
            Part::Private => return Ok(()),
            Part::Objects | Part::Module | Part::Index => false,
            Part::Other => conditions.included.contains(&self.real.path().join(name)),
            // The state of another checkout is that checkout's business.
            Part::Progress => self.location.checkouts.contains_key(checkout),
            _ => true,
        };
        let real = if is_shown { self.real.read(name)? } else { None };
        if self.files.get(name).is_some_and(|given| given.real == real) {
            return Ok(());
        }
        let is_hidden =
            || conditions.layers.hides_in_git(&as_judged(conditions.workspace, &self.real.path().join(name)));
        let copy = match real.as_ref().filter(|_| !is_hidden()) {
            None if real.is_some() => Some(Content::file(STAND_IN)),
            Some(mail) if is_mail(name) && self.quotes_hidden_file(checkout, mail, conditions) => {
                // A rebase needs only the first line, which names the commit.
                let first_line = mail.text().lines().next().filter(|line| line.starts_with("From ")).map(str::to_owned);
                Some(Content::file(format!("{}\n\n{STAND_IN}", first_line.unwrap_or_default())))
            }
            real => self.as_shown(name, part, real).map(|shown| without_keys(shown, conditions.secrets)),
        };
        self.put(path, copy.clone())?;
        if part == Part::Reflog {
            self.reflog_lengths.insert(name.to_owned(), copy.map_or(0, |reflog| reflog.bytes().len()));
        } else if copy.is_some() {
            self.files.insert(name.to_owned(), Given { copy, real });
        } else {
            self.files.remove(name);
        }
        Ok(())
    }

    /// A patch that git cannot read may be about any file.
    fn quotes_hidden_file(&self, checkout: &str, mail: &Content, conditions: &Conditions<'_>) -> bool {
        let top = self.location.checkouts.get(checkout).map_or(conditions.workspace, PathBuf::as_path);
        let Ok(paths) = self.real.git.paths_in_mail(mail.bytes()) else { return true };
        paths.iter().any(|path| conditions.layers.hides(&as_judged(conditions.workspace, &top.join(path))))
    }

    /// What the copy holds for a real file.
    fn as_shown(&self, name: &str, part: Part, real: Option<&Content>) -> Option<Content> {
        if let Some((checkout, patterns)) = &self.sparse
            && name == format!("{checkout}info/sparse-checkout")
        {
            return Some(Content::file(patterns.as_str()));
        } else if part == Part::Exclude {
            let rules = real.filter(|real| !real.is_link()).map(Content::bytes).unwrap_or_default();
            return Some(Content::file([self.ignore_rules.as_bytes(), rules].concat()));
        }
        let real = real?;
        if real.is_link() || part == Part::Hook || name.contains("rebase-") {
            return Some(real.clone());
        }
        let mut bytes = without_logins(real.bytes()).unwrap_or_else(|| real.bytes().to_vec());
        if name == "config" {
            // The copy keeps its refs in files, whatever the real folder does.
            let is_kept = |line: &&[u8]| !line.trim_ascii().to_ascii_lowercase().starts_with(b"refstorage");
            bytes = Vec::from_iter(bytes.split_inclusive(|byte| *byte == b'\n').filter(is_kept)).concat();
            bytes.extend(self.sparse.iter().flat_map(|_| SPARSE_SETTINGS.bytes()));
        }
        Some(Content::File(Bytes(bytes)))
    }

    /// The store, and those that the real folder borrows from and that have a copy in their place or are out of sight.
    fn alternates(&self, conditions: &Conditions<'_>) -> io::Result<Content> {
        let objects = self.real.path().join("objects");
        let listed = self.real.folder.read(ALTERNATES)?.map(|content| content.text().into_owned()).unwrap_or_default();
        let others = listed.lines().filter_map(|line| objects.join(line).canonicalize().ok());
        let others = others.filter(|store| *store != objects && !conditions.merged.contains(store));
        let all = [place_of(self.real.path()).join("objects")].into_iter().chain(others);
        Ok(Content::file(String::from_iter(all.map(|store| format!("{}\n", store.display())))))
    }

    fn put(&mut self, path: &Path, content: Option<Content>) -> io::Result<()> {
        self.written.insert(path.into());
        match content {
            Some(content) => self.folder.replace(path, &content),
            // It fails, as it should, for a folder that holds what the real one does.
            None if self.folder.is_folder(path) => self.folder.dir.remove_dir(path).or(Ok(())),
            None => self.folder.remove(path),
        }
    }

    fn give_refs(&mut self) -> io::Result<()> {
        let refs = self.real.refs()?;
        self.put(Path::new("packed-refs"), Some(Content::file(refs::pack(&refs))))?;
        let is_ref = |name: &&str| {
            matches!(Part::of(name), Part::Ref | Part::RefTable) && !self.scratch_checkouts.contains(split(name).0)
        };
        let old = self
            .own_files
            .paths()
            .filter_map(|path| path.to_str())
            .filter(is_ref)
            .filter(|name| *name != "packed-refs");
        let loose = BTreeMap::from_iter(refs.iter().filter(|(name, value)| !refs::is_packable(name, value)));
        for name in Vec::from_iter(old.map(str::to_owned)).iter().rev().filter(|name| !loose.contains_key(name)) {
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

    /// Says that the copy's index stands for the real one as that is now, so that it need not be given again.
    pub(super) fn keep_index(&mut self, checkout: &str) -> io::Result<()> {
        let real = self.real.index(checkout)?;
        self.indexes.entry(checkout.to_owned()).and_modify(|given| given.source = Some((real.index, real.stamp)));
        Ok(())
    }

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

/// Whether the file holds objects of git or Git LFS, or belongs to a pack.
pub fn is_object(path: &str) -> bool {
    let in_pack = path.strip_prefix("objects/pack/pack-").is_some_and(|name| !name.contains('/'));
    in_pack
        || path.strip_prefix("objects/").and_then(loose_object).is_some()
        || path.strip_prefix("lfs/objects/").and_then(lfs_object).is_some()
}

/// A key may stand anywhere in git's own files, as in a hook or a paused patch.
fn without_keys(content: Content, secrets: &SecretValues) -> Content {
    if !secrets.is_key_in(content.bytes()) {
        return content;
    }
    let struck = Bytes(secrets.without_keys(content.text().to_string()).into_bytes());
    if matches!(content, Content::Executable(_)) { Content::Executable(struck) } else { Content::File(struck) }
}
