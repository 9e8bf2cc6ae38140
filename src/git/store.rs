//! The objects that a private copy borrows: the real store, read-only, or a `view` of it without the hidden blobs.
//!
//! Invariant: a file of the store is shown only after it has been searched for hidden blobs.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::folder::Folder;
use super::hidden::{Hidden, Search};
use super::id::{Format, Id, STAND_IN, placeholder};
use super::inventory::Watcher;
use super::run::Git;
use super::store_files::{LFS, Source, ids_in, name_in};
use super::view::{View, ViewMaker, is_shown_lfs};
use crate::common::state::{hex_digest, open_private};
use crate::gate::Layers;
use crate::sandbox::Mounts;
use crate::secrets::Secrets;

/// Where commands find the stores.
pub const FOLDER: &str = "/sandbox/objects";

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

/// The objects of one real git folder, and what is known of the hidden ones among them.
pub struct Store {
    config: StoreConfig,
    /// Its own objects, and then each alternate's.
    sources: Vec<Source>,
    lfs: Source,
    /// Those of its files that commands are shown.
    shown_lfs: Arc<BTreeSet<String>>,
    /// What is hidden, with the rules that it was found by.
    hidden: Option<(String, Hidden)>,
    view: Option<View>,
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

impl Store {
    pub fn new(config: StoreConfig, watcher: &Watcher) -> io::Result<Self> {
        let own = config.git_folder.join("objects");
        let mut sources = Vec::new();
        for folder in [&own].into_iter().chain(&config.alternates) {
            // Objects lie in `pack`, and in the folders that are named after the first two digits of an id.
            sources.push(Source::new(watcher, folder, |path| path == "pack" || path.len() == 2)?);
        }
        let lfs = Source::new(watcher, &config.git_folder, |path| path == "lfs" || path.starts_with("lfs/objects"))?;
        Ok(Self { config, sources, lfs, shown_lfs: Arc::default(), hidden: None, view: None })
    }

    /// Whether [`Self::update`] would be quick, because there is nothing new to search.
    pub fn is_searched(&mut self, rules: &str) -> io::Result<bool> {
        let Some((_, hidden)) = self.hidden.as_ref().filter(|(known, _)| known == rules) else { return Ok(false) };
        for source in &mut self.sources {
            source.look_for_changes()?;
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
        for source in self.all_sources() {
            source.look_for_changes()?;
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
        let blobs = Arc::new(hidden.blobs());
        let mounts = self.mounts(&blobs)?;
        if self.lfs.pending().any(|path| path.starts_with(LFS)) {
            let shown = self.lfs.all().filter(|path| is_shown_lfs(path, self.view.as_ref()));
            self.shown_lfs = Arc::new(shown.map(str::to_owned).collect());
        }
        let shown = Shown { mounts, hidden: blobs, paths: Arc::new(hidden.paths.clone()), lfs: self.shown_lfs.clone() };
        for source in self.all_sources() {
            source.pending.clear();
        }
        self.hidden = Some((rules.to_owned(), hidden));
        Ok(shown)
    }

    /// Mounts the real store if nothing in it is `hidden` and it borrows from no other, and otherwise a view.
    fn mounts(&mut self, hidden: &BTreeSet<Id>) -> io::Result<Mounts> {
        let mut mounts = Mounts::default();
        let place = place_of(&self.config.git_folder);
        if !hidden.is_empty() || !self.config.alternates.is_empty() {
            mounts.show_as(&self.update_view(hidden)?, &place);
            return Ok(mounts);
        }
        self.view = None;
        for inside in ["objects", "lfs/objects"].map(Path::new) {
            let folder = self.config.git_folder.join(inside);
            // A link in its place could lead anywhere.
            if folder.canonicalize().is_ok_and(|real| real == folder) {
                mounts.show_as(&folder, &place.join(inside));
            }
        }
        Ok(mounts)
    }

    fn all_sources(&mut self) -> impl Iterator<Item = &mut Source> {
        self.sources.iter_mut().chain([&mut self.lfs])
    }

    /// The folder that keeps this store's views, and what has been searched, between runs.
    fn state(&self) -> PathBuf {
        self.config.state.join("git").join(name_of(&self.config.git_folder))
    }

    fn mark_all_pending(&mut self) {
        for source in self.all_sources() {
            source.mark_all_pending();
        }
    }

    /// Searches the files that are new, and the past of each `present` file that is hidden for its content.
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
            tracing::debug!(files = names.len(), objects = objects.len(), "searching new objects for hidden files");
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

    /// Brings the view without the `hidden` blobs up to date, and gives its folder.
    fn update_view(&mut self, hidden: &BTreeSet<Id>) -> io::Result<PathBuf> {
        let key = hex_digest(format!("{hidden:?} {:?}", self.config.alternates).as_bytes());
        let state = self.state();
        let folder = state.join(format!("view-{}", &key[..16]));
        // Another Progent in this workspace may be working on the same view.
        let turn = open_private(&state.join("lock"))?;
        turn.lock()?;
        let open = self.view.take().filter(|view| view.folder == folder);
        if open.is_none() {
            self.mark_all_pending();
        }
        let maker = ViewMaker {
            git: &self.config.git,
            format: self.config.format,
            state: &state,
            sources: &self.sources,
            lfs: &self.lfs,
            hidden,
        };
        let view = match open {
            Some(view) => view,
            None => maker.open(folder)?,
        };
        maker.update(&view)?;
        Ok(self.view.insert(view).folder.clone())
    }
}
