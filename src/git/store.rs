//! The objects that a private copy borrows: the real store, read-only, or a view of it without the hidden blobs.
//!
//! A view links to the real files, rewrites each pack that holds a hidden blob, and has a placeholder under that blob's
//! own id, because git cannot commit or switch where a blob is simply missing. It is kept between runs.
//!
//! Invariant: a file of the store is shown only after it has been searched for hidden blobs.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::folder::Folder;
use super::hidden::{Hidden, Search};
use super::id::{Format, Id, STAND_IN, placeholder};
use super::inventory::{Inventory, Paths, Watcher, is_gone};
use super::parts::{lfs_object, loose_object, pack_index};
use super::run::{Git, as_lines};
use crate::common::state::{hex, hex_digest, make_private_dir, open_private};
use crate::gate::Layers;
use crate::sandbox::Mounts;
use crate::secrets::Secrets;
use crate::workspace::programs::input_of;

/// Where commands find the stores.
pub const FOLDER: &str = "/sandbox/objects";
const LFS: &str = "lfs/objects/";
/// A larger blob is no pointer of Git LFS.
const MAX_POINTER_BYTES: usize = 1024;

/// The folder in the sandbox that holds the `objects` and `lfs` of a real git folder.
pub fn place_of(git_folder: &Path) -> PathBuf {
    Path::new(FOLDER).join(name_of(git_folder))
}

fn name_of(git_folder: &Path) -> String {
    hex_digest(git_folder.as_os_str().as_encoded_bytes())[..16].to_owned()
}

/// How a policy knows a file: by its path in the workspace, or else by its absolute path.
pub fn as_judged(workspace: &Path, file: &Path) -> String {
    file.strip_prefix(workspace).unwrap_or(file).to_string_lossy().into_owned()
}

pub struct StoreConfig {
    pub git: Git,
    pub secrets: Arc<Secrets>,
    pub format: Format,
    pub git_folder: PathBuf,
    /// The stores outside the sandbox that it borrows from.
    pub alternates: Vec<PathBuf>,
    pub workspace: PathBuf,
    /// What the paths in its history start from.
    pub top: PathBuf,
    /// The workspace's part of the state folder.
    pub state: PathBuf,
}

pub struct Store {
    config: StoreConfig,
    /// Its own objects, and then each alternate's.
    sources: Vec<Source>,
    lfs: Source,
    /// Those of its files that commands are shown.
    shown_lfs: Arc<BTreeSet<String>>,
    /// With the rules that it was found by.
    hidden: Option<(String, Hidden)>,
    view: Option<View>,
}

struct Source {
    folder: PathBuf,
    inventory: Inventory,
    /// What has changed since the last update.
    pending: Paths,
}

struct View {
    folder: PathBuf,
    /// The objects of Git LFS that hidden pointers name.
    hidden_lfs: HashSet<String>,
    /// Keeps another Progent from removing it.
    _in_use: File,
}

/// What commands are shown of a store.
#[derive(Clone, Default)]
pub struct Shown {
    pub mounts: Mounts,
    pub hidden: Arc<BTreeSet<Id>>,
    /// The hidden files of the history, from the top of the working tree.
    pub paths: Arc<BTreeSet<PathBuf>>,
    /// The files of Git LFS's objects, by their path in the git folder.
    pub lfs: Arc<BTreeSet<String>>,
}

impl Shown {
    /// The ids that a placeholder gets when it is taken for content.
    pub fn placeholders(&self, format: Format) -> HashSet<Id> {
        let contents = self.hidden.iter().map(|id| placeholder(id)).chain([STAND_IN.into()]);
        contents.flat_map(|content| format.forms(&content)).collect()
    }
}

impl Source {
    fn new(watcher: &Watcher, folder: &Path, enters: fn(&str) -> bool) -> io::Result<Self> {
        Ok(Self {
            folder: folder.to_owned(),
            inventory: Inventory::new(watcher, &Folder::open(folder)?.dir, enters)?,
            pending: Paths::new(),
        })
    }

    fn pending(&self) -> impl Iterator<Item = &str> {
        self.pending.iter().filter_map(|path| path.to_str())
    }

    fn all(&self) -> impl Iterator<Item = &str> {
        self.inventory.paths().filter_map(|path| path.to_str())
    }
}

impl Store {
    pub fn new(config: StoreConfig, watcher: &Watcher) -> io::Result<Self> {
        let own = config.git_folder.join("objects");
        let holds_objects = |path: &str| path == "pack" || path.len() == 2;
        let sources = [&own].into_iter().chain(&config.alternates).map(|it| Source::new(watcher, it, holds_objects));
        let sources = sources.collect::<io::Result<_>>()?;
        let lfs = Source::new(watcher, &config.git_folder, |path| path == "lfs" || path.starts_with("lfs/objects"))?;
        Ok(Self { config, sources, lfs, shown_lfs: Arc::default(), hidden: None, view: None })
    }

    /// Whether [`Self::update`] would be quick, because there is nothing new to search.
    pub fn is_searched(&mut self, rules: &str) -> io::Result<bool> {
        let Some((_, hidden)) = self.hidden.as_ref().filter(|(known, _)| known == rules) else { return Ok(false) };
        for source in &mut self.sources {
            source.pending.extend(source.inventory.changes()?);
        }
        Ok(self.sources.iter().flat_map(Source::pending).filter_map(name_in).all(|name| hidden.has_seen(&name)))
    }

    /// Spares the search of objects that commands made from what they could read anyway.
    pub fn vouch_for(&mut self, files: &[String]) -> io::Result<()> {
        let Some((_, hidden)) = &mut self.hidden else { return Ok(()) };
        hidden.note_seen(files.iter().filter_map(|file| name_in(file.strip_prefix("objects/")?)))
    }

    /// Brings what commands see up to date. `present` are the hidden files that are on disk.
    pub fn update(&mut self, layers: &Layers, rules: &str, present: &[PathBuf]) -> io::Result<Shown> {
        for source in self.sources.iter_mut().chain([&mut self.lfs]) {
            source.pending.extend(source.inventory.changes()?);
        }
        let mut hidden = match self.hidden.take() {
            Some((known, hidden)) if known == rules => hidden,
            _ => {
                self.mark_all_pending();
                let key = hex_digest(format!("{rules} {:?}", self.config.top).as_bytes());
                Hidden::load(self.state().join(format!("hidden-{}", &key[..16])))?
            }
        };
        self.search(&mut hidden, layers, present)?;
        let mut shown = Shown {
            mounts: Mounts::default(),
            hidden: Arc::new(hidden.blobs()),
            paths: Arc::new(hidden.paths.clone()),
            lfs: Arc::default(),
        };
        let place = place_of(&self.config.git_folder);
        if shown.hidden.is_empty() && self.config.alternates.is_empty() {
            self.view = None;
            for inside in ["objects", "lfs/objects"].map(Path::new) {
                let folder = self.config.git_folder.join(inside);
                // A link in its place could lead anywhere.
                if folder.canonicalize().is_ok_and(|real| real == folder) {
                    shown.mounts.show_as(&folder, &place.join(inside));
                }
            }
        } else {
            shown.mounts.show_as(&self.update_view(&shown.hidden)?, &place);
        }
        if self.lfs.pending().any(|path| path.starts_with(LFS)) {
            let is_shown = |path: &&str| is_shown_lfs(path, self.view.as_ref());
            self.shown_lfs = Arc::new(self.lfs.all().filter(is_shown).map(str::to_owned).collect());
        }
        shown.lfs = self.shown_lfs.clone();
        self.sources.iter_mut().chain([&mut self.lfs]).for_each(|source| source.pending.clear());
        self.hidden = Some((rules.to_owned(), hidden));
        Ok(shown)
    }

    fn state(&self) -> PathBuf {
        self.config.state.join("git").join(name_of(&self.config.git_folder))
    }

    fn mark_all_pending(&mut self) {
        for source in self.sources.iter_mut().chain([&mut self.lfs]) {
            source.pending.extend(source.inventory.paths().cloned());
        }
    }

    fn search(&self, hidden: &mut Hidden, layers: &Layers, present: &[PathBuf]) -> io::Result<()> {
        let StoreConfig { git, secrets, format, workspace, top, .. } = &self.config;
        let mut names = Vec::new();
        let mut objects = Vec::new();
        for source in &self.sources {
            let folder = Folder::open(&source.folder)?;
            for path in source.pending() {
                let Some(name) = name_in(path).filter(|name| !hidden.has_seen(name)) else { continue };
                let Some(ids) = ids_in(&folder, path, *format)? else { continue };
                names.push(name);
                objects.extend(ids);
            }
        }
        let hides = |path: &Path| layers.hides(&as_judged(workspace, &top.join(path)));
        let hides_credential = |path: &Path, content: &[u8]| {
            secrets.in_content(path, content).is_hidden(layers, &as_judged(workspace, &top.join(path)))
        };
        let present = Vec::from_iter(present.iter().map(|file| (file, hides(file))));
        let search = Search {
            git,
            format: *format,
            hides: &hides,
            hides_credential: &hides_credential,
            values: &secrets.values,
            present: &present,
        };
        if !names.is_empty() {
            hidden.search(&search, names, objects)?;
        }
        for path in present.iter().filter(|(_, by_name)| !by_name).filter_map(|(file, _)| file.strip_prefix(top).ok()) {
            let name = hex_digest(path.as_os_str().as_encoded_bytes());
            if !hidden.has_searched_past(&name) {
                hidden.search_past_of(&search, path, name)?;
            }
        }
        Ok(())
    }

    /// Gives the view's folder.
    fn update_view(&mut self, hidden: &BTreeSet<Id>) -> io::Result<PathBuf> {
        let key = hex_digest(format!("{hidden:?} {:?}", self.config.alternates).as_bytes());
        let folder = self.state().join(format!("view-{}", &key[..16]));
        let turn = open_private(&self.state().join("lock"))?;
        turn.lock()?;
        let view = match self.view.take().filter(|view| view.folder == folder) {
            Some(view) => view,
            None => self.open_view(folder, hidden)?,
        };
        let objects = view.folder.join("objects");
        for source in &self.sources {
            for path in source.pending() {
                self.show(source, path, &objects, hidden)?;
            }
        }
        for path in self.lfs.pending() {
            if is_shown_lfs(path, Some(&view)) {
                link(&self.lfs.folder.join(path), &view.folder.join(path))?;
            }
        }
        Ok(self.view.insert(view).folder.clone())
    }

    /// Makes the view or takes over that of an earlier run, and removes those that nobody uses.
    fn open_view(&mut self, folder: PathBuf, hidden: &BTreeSet<Id>) -> io::Result<View> {
        let in_use = open_private(&folder.join("lock"))?;
        in_use.lock_shared()?;
        for other in fs::read_dir(self.state())?.flatten().map(|entry| entry.path()) {
            if File::open(other.join("lock")).is_ok_and(|lock| lock.try_lock().is_ok()) {
                fs::remove_dir_all(other)?;
            }
        }
        let objects = folder.join("objects");
        make_private_dir(&objects.join("pack"))?;
        self.mark_all_pending();
        // A pack that the real store has lost since would only take up room.
        let kept = HashSet::<&str>::from_iter(self.sources.iter().flat_map(Source::all).filter_map(pack_index));
        for file in fs::read_dir(objects.join("pack"))?.flatten().map(|entry| entry.path()) {
            if !file.file_stem().and_then(|name| name.to_str()).is_some_and(|name| kept.contains(name)) {
                fs::remove_file(file)?;
            }
        }
        self.write_placeholders(&objects, hidden)?;
        Ok(View { hidden_lfs: self.lfs_objects_in(hidden)?, folder, _in_use: in_use })
    }

    fn write_placeholders(&self, objects: &Path, hidden: &BTreeSet<Id>) -> io::Result<()> {
        let file_of = |objects: &Path, id: &Id| objects.join(&id[..2]).join(&id[2..]);
        let missing = Vec::from_iter(hidden.iter().filter(|id| !file_of(objects, id).exists()));
        if missing.is_empty() {
            return Ok(());
        }
        let draft = tempfile::tempdir_in(self.state())?;
        let contents =
            missing.iter().map(|id| fs::write(draft.path().join(id), placeholder(id)).map(|()| draft.path().join(id)));
        let contents = contents.collect::<io::Result<Vec<_>>>()?;
        let git = self.config.git.clone().with("GIT_OBJECT_DIRECTORY", draft.path());
        let paths = as_lines(contents.iter().map(|path| path.to_string_lossy()));
        let written = git.lines(&["hash-object", "-w", "--no-filters", "--stdin-paths"], paths)?;
        missing
            .iter()
            .zip(&written)
            .try_for_each(|(id, own_id)| link(&file_of(draft.path(), own_id), &file_of(objects, id)))
    }

    fn lfs_objects_in(&self, blobs: &BTreeSet<Id>) -> io::Result<HashSet<String>> {
        self.config.git.patient().stream(&["cat-file", "--batch"], input_of(as_lines(blobs).as_bytes())?, |output| {
            let mut ids = HashSet::new();
            for line in BufReader::new(output).split(b'\n') {
                let line = Some(line?).filter(|line| line.len() < MAX_POINTER_BYTES).unwrap_or_default();
                ids.extend(String::from_utf8_lossy(&line).strip_prefix("oid sha256:").map(str::to_owned));
            }
            Ok(ids)
        })
    }

    /// Gives the view's `objects` what the source has at `path`, or takes away what it has no more.
    fn show(&self, source: &Source, path: &str, objects: &Path, hidden: &BTreeSet<Id>) -> io::Result<()> {
        let real = source.folder.join(path);
        let shown = objects.join(path);
        let is_kept = self.sources.iter().any(|other| other.folder.join(path).exists());
        let files = match loose_object(path) {
            Some(id) if hidden.contains(&id) => return Ok(()),
            Some(_) => vec![""],
            // Git finds a pack by its index, so that comes last.
            None if pack_index(path).is_some() => vec!["pack", "promisor", "idx"],
            None => return Ok(()),
        };
        if !is_kept {
            return files.iter().try_for_each(|end| unless_gone(fs::remove_file(shown.with_extension(end))));
        } else if shown.exists() {
            return Ok(());
        }
        let Some(mut ids) = ids_in(&Folder::open(&source.folder)?, path, self.config.format)? else { return Ok(()) };
        if !ids.iter().any(|id| hidden.contains(id)) {
            return files.iter().try_for_each(|end| link(&real.with_extension(end), &shown.with_extension(end)));
        }
        ids.retain(|id| !hidden.contains(id));
        let draft = tempfile::tempdir_in(self.state())?;
        let start = draft.path().join("pack").to_string_lossy().into_owned();
        let arguments =
            ["-c", "pack.packSizeLimit=0", "pack-objects", "--quiet", "--window=0", "--delta-base-offset", &start];
        let name = self.config.git.patient().lines(&arguments, as_lines(ids))?.concat();
        link(&real.with_extension("promisor"), &shown.with_extension("promisor"))?;
        ["pack", "idx"]
            .iter()
            .try_for_each(|end| fs::rename(format!("{start}-{name}.{end}"), shown.with_extension(end)))
    }
}

/// Whether the path is that of an object of Git LFS which no hidden pointer names.
fn is_shown_lfs(path: &str, view: Option<&View>) -> bool {
    let id = path.strip_prefix(LFS).and_then(lfs_object);
    id.is_some_and(|id| view.is_none_or(|view| !view.hidden_lfs.contains(id)))
}

/// The name under which a file of a store is remembered as searched, if it holds objects.
fn name_in(path: &str) -> Option<String> {
    loose_object(path).or_else(|| pack_index(path).map(str::to_owned))
}

/// The objects in a loose file, or in the pack that has this index. Nothing if the file has gone.
pub fn ids_in(folder: &Folder, path: &str, format: Format) -> io::Result<Option<Vec<Id>>> {
    if let Some(id) = loose_object(path.trim_start_matches("objects/")) {
        return Ok(Some(vec![id]));
    }
    let Some(index) = folder.bytes(path)? else { return Ok(None) };
    // After the header come 256 counts, of which the last is that of all objects, and then the sorted ids.
    let ids = index.strip_prefix(b"\xfftOc\0\0\0\x02").and_then(|rest| {
        let count = u32::from_be_bytes(rest.get(1020..1024)?.try_into().ok()?) as usize;
        rest.get(1024..1024 + count * format.length())
    });
    let ids = ids.ok_or_else(|| io::Error::other(format!("{path} is damaged, or of a version before 2")))?;
    Ok(Some(ids.chunks(format.length()).map(hex).collect()))
}

/// Gives the regular file a second name, or a copy where that cannot be. What has the name already stays.
pub fn link(from: &Path, to: &Path) -> io::Result<()> {
    if to.exists() || !from.symlink_metadata().is_ok_and(|found| found.is_file()) {
        return Ok(());
    }
    let folder = to.parent().unwrap_or(to);
    fs::create_dir_all(folder)?;
    if fs::hard_link(from, to).is_ok() {
        return Ok(());
    }
    // Git clears away a file of such a name if a kill leaves it behind.
    let draft = tempfile::Builder::new().prefix("tmp_obj_").tempfile_in(folder)?;
    unless_gone(fs::copy(from, draft.path()).and_then(|_| draft.into_temp_path().persist(to).map_err(|it| it.error)))
}

/// The person's git may pack or prune its objects at any time, and the next update learns of that.
fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if is_gone(&error) { Ok(()) } else { Err(error) })
}
