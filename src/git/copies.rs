//! The private copies of all repositories that commands can see, for one run of Progent.
//!
//! Invariant: a git folder that has no usable copy is shown empty, and never as it is.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::oneshot;

use super::carried::Carried;
use super::carry::{Carrier, Occasion};
use super::copy::{Conditions, PrivateCopy};
use super::entry::Stat;
use super::find::Location;
use super::folder::Folder;
use super::inventory::Watcher;
use super::quarantine::Packer;
use super::real::Real;
use super::repository::Repository;
use super::run::blocking;
use super::store::{Shown, Store, StoreConfig, as_judged};
use crate::common::state::{hex_digest, lock};
use crate::common::text::one_line;
use crate::executor::CallContext;
use crate::gate::Layers;
use crate::host::Event;
use crate::sandbox::{Mounts, scratch};

/// How long a line that does not spell `git` waits for a history to be searched for hidden files.
const BRIEF_WAIT: Duration = Duration::from_secs(2);

pub struct Copies {
    repository: Arc<Repository>,
    run_folder: PathBuf,
    /// Made for the first repository.
    watcher: OnceLock<Watcher>,
    /// By the real git folder. It is locked while changes are carried back, which may take a question.
    kept: tokio::sync::Mutex<BTreeMap<PathBuf, Kept>>,
}

/// What is kept of one repository between commands.
struct Kept {
    /// Nothing once it has been found damaged.
    copy: Option<PrivateCopy>,
    /// The rules for hiding by which the copy was filled.
    rules: String,
    /// That of the real git folder, which the person may replace.
    inode: u64,
    store: Arc<Mutex<Store>>,
    /// A search of the store that goes on beside the commands.
    searching: Option<oneshot::Receiver<io::Result<Shown>>>,
    /// The hidden files that were on disk for the last command.
    present: Vec<PathBuf>,
    shown: Shown,
}

/// What one command is to see.
pub struct Wanted<'a> {
    pub locations: Vec<Location>,
    pub layers: &'a Arc<Layers>,
    /// Each hidden file by its absolute path, with how the file looks that commands see in its place.
    pub hidden: &'a BTreeMap<PathBuf, Stat>,
    /// The stores outside the sandbox that the workspace's repository may borrow from.
    pub alternates: &'a [PathBuf],
    /// The line spells `git`, so it waits for as long as the copies take.
    pub uses_git: bool,
}

/// What a command gets in the place of the real git folders.
#[derive(Default)]
pub struct Mounted {
    pub stores: Mounts,
    /// These lie over the real git folders.
    pub copies: Mounts,
    pub folders: Vec<PathBuf>,
    pub(super) shown: Vec<Shown>,
    /// For the model.
    pub notes: Vec<String>,
    /// A hidden blob has been found that commands which are running can still read.
    pub hides_more: bool,
}

impl Copies {
    pub fn new(repository: Arc<Repository>, run_folder: &Path) -> Self {
        Self { repository, run_folder: run_folder.to_owned(), watcher: OnceLock::new(), kept: Default::default() }
    }

    /// Brings each copy up to date, and gives the mounts for a command.
    pub async fn prepare(&self, wanted: Wanted<'_>, context: &CallContext) -> Mounted {
        let kept = &mut *self.kept.lock().await;
        let mut mounted =
            Mounted { folders: wanted.locations.iter().map(|it| it.folder.clone()).collect(), ..Mounted::default() };
        *lock(&self.repository.copied) = Some(mounted.folders.clone());
        if wanted.locations.is_empty() {
            return mounted;
        }
        let keys = self.repository.secrets.values.keys().join("\n");
        let rules = wanted.layers.hiding_rules() + &hex_digest(keys.as_bytes());
        for location in &wanted.locations {
            let name = one_line(&as_judged(self.repository.workspace.root(), &location.folder));
            match self.prepare_one(kept, location, &wanted, &rules, &mut mounted, context).await {
                Ok(copy) if location.is_writable => mounted.copies.share_as(&copy, &location.folder),
                Ok(copy) => mounted.copies.show_as(&copy, &location.folder),
                Err(why) => {
                    tracing::debug!(repository = ?name, ?why, "a command is shown an empty git folder");
                    mounted.copies.empty(&location.folder);
                    mounted.notes.push(format!("the command did not see the repository {name}: {why}"));
                }
            }
        }
        mounted
    }

    /// Has one repository's store searched and its copy refreshed, and gives the folder of the copy.
    async fn prepare_one(
        &self,
        all: &mut BTreeMap<PathBuf, Kept>,
        location: &Location,
        wanted: &Wanted<'_>,
        rules: &str,
        mounted: &mut Mounted,
        context: &CallContext,
    ) -> io::Result<PathBuf> {
        let root = self.repository.workspace.root();
        if wanted.layers.hides_in_git(&as_judged(root, &location.folder.join("HEAD"))) {
            return Err(io::Error::other("the policy hides it"));
        }
        let inode = location.folder.metadata()?.ino();
        let is_workspaces = location.main_checkout(root).is_some_and(|(_, top)| root.starts_with(top));
        let alternates = if is_workspaces { wanted.alternates } else { &[] };
        let kept = match all.remove(&location.folder).filter(|kept| kept.inode == inode) {
            Some(kept) => kept,
            None => self.open(location, alternates, inode)?,
        };
        let kept = all.entry(location.folder.clone()).or_insert(kept);
        kept.present = wanted.hidden.keys().cloned().collect();
        kept.begin_search(wanted.layers, rules)?;

        mounted.hides_more |= kept.finish_search(wanted.layers, rules, wanted.uses_git, context).await?;

        // A switch cannot create a hidden file, and git must not take that for its removal.
        let absent = location.checkouts.values().flat_map(|top| kept.shown.paths.iter().map(|path| top.join(path)));
        let mut hidden = BTreeMap::from_iter(absent.map(|file| (file, Stat::default())));
        hidden.extend(wanted.hidden.clone());
        let conditions = Conditions {
            workspace: root,
            layers: wanted.layers,
            secrets: &self.repository.secrets.values,
            hidden: &hidden,
            included: &self.repository.user_config().hooks,
            copied: &mounted.folders,
            merged: alternates,
            lfs: &kept.shown.lfs.clone(),
        };
        let folder = blocking(|| self.refresh(kept, location, rules, &conditions))?;
        mounted.stores.append(kept.shown.mounts.clone());
        mounted.shown.push(kept.shown.clone());
        Ok(folder)
    }

    fn watcher(&self) -> &Watcher {
        self.watcher.get_or_init(Watcher::new)
    }

    fn open(&self, location: &Location, alternates: &[PathBuf], inode: u64) -> io::Result<Kept> {
        let root = self.repository.workspace.root();
        let real = Real::open(self.repository.git(), &location.folder)?;
        let checkout = location.main_checkout(root);
        let config = StoreConfig {
            git: real.git_in(checkout.map_or("", |(name, _)| name)),
            secrets: self.repository.secrets.clone(),
            format: real.format,
            git_folder: location.folder.clone(),
            alternates: alternates.to_vec(),
            workspace: root.to_owned(),
            // A bare repository is most likely one of the same project.
            top: checkout.map_or(root, |(_, top)| top).to_owned(),
            state: self.repository.state.clone(),
        };
        let store = Arc::new(Mutex::new(Store::new(config, self.watcher())?));
        Ok(Kept {
            copy: None,
            rules: String::new(),
            inode,
            store,
            searching: None,
            present: Vec::new(),
            shown: Shown::default(),
        })
    }

    /// A copy that cannot be mended is replaced by a new one.
    fn refresh(
        &self,
        kept: &mut Kept,
        location: &Location,
        rules: &str,
        conditions: &Conditions<'_>,
    ) -> io::Result<PathBuf> {
        if let Some(copy) = kept.copy.as_mut().filter(|_| kept.rules == rules) {
            let fits = copy.location == *location || copy.is_touched().unwrap_or(false);
            if fits {
                match copy.refresh(conditions) {
                    Ok(()) => return Ok(copy.folder.path.clone()),
                    Err(error) => tracing::debug!(?error, "a private copy cannot be refreshed, and is replaced"),
                }
            }
        }
        kept.discard_copy();
        tracing::debug!(repository = ?location.folder, "making a new private copy");
        let folder = tempfile::Builder::new().prefix("git-").tempdir_in(&self.run_folder)?;
        let real = Real::open(self.repository.git(), &location.folder)?;
        let mut copy = PrivateCopy::new(location.clone(), real, Folder::open(folder.path())?, self.watcher())?;
        copy.refresh(conditions)?;
        kept.copy = Some(copy);
        rules.clone_into(&mut kept.rules);
        Ok(folder.keep())
    }

    /// Whether the person has stored a version of a hidden file that commands which are running can read.
    pub async fn hides_more(&self, layers: &Arc<Layers>, context: &CallContext) -> bool {
        let mut any = false;
        for kept in self.kept.lock().await.values_mut() {
            let rules = kept.rules.clone();
            let begun = kept.begin_search(layers, &rules);
            if kept.searching.is_some() || begun.is_err() {
                // What could not be searched may hold anything.
                any |= begun.is_err() || kept.finish_search(layers, &rules, true, context).await.unwrap_or(true);
            }
        }
        any
    }

    /// Carries back what commands have changed in the copies.
    pub async fn carry_back(&self, occasion: &Occasion<'_>) -> Carried {
        let all = &mut *self.kept.lock().await;
        let stores = Mounts(all.values().flat_map(|kept| kept.shown.mounts.0.clone()).collect());
        let mut carried = Carried::default();
        for (folder, kept) in all {
            let Some(copy) = &mut kept.copy else { continue };
            let mut carrier = Carrier {
                repository: &self.repository,
                occasion,
                packer: Packer { witness: occasion.witness, run_folder: &self.run_folder, stores: &stores },
                watcher: self.watcher(),
                carried: &mut carried,
            };
            let result = match copy.is_touched() {
                Ok(true) if !(occasion.runs_on && copy.is_locked()) => carrier.carry(copy, &kept.shown).await,
                is_touched => is_touched.map(|_| Vec::new()),
            };
            match result {
                // What a remote has sent may hold hidden files, and must be searched.
                Ok(objects) if objects.is_empty() || occasion.has_reached_remote || kept.searching.is_some() => {}
                Ok(objects) => {
                    if let Err(error) = lock(&kept.store).vouch_for(&objects) {
                        tracing::debug!(%error, "a command's objects will be searched like any others");
                    }
                }
                Err(why) => {
                    tracing::debug!(repository = ?folder, ?why, "a private copy is discarded with its changes");
                    kept.discard_copy();
                    let name = as_judged(self.repository.workspace.root(), folder);
                    let text = one_line(&format!("what the command did in {name} was not kept: {why}"));
                    occasion.context.event(Event::Warning { text: text.clone() });
                    carried.notes.push(text);
                }
            }
        }
        carried
    }
}

impl Kept {
    /// A search may take minutes in a long history, so it has a thread of its own.
    fn begin_search(&mut self, layers: &Arc<Layers>, rules: &str) -> io::Result<()> {
        if self.searching.is_some() || lock(&self.store).is_searched(rules)? {
            return Ok(());
        }
        let (done, outcome) = oneshot::channel();
        let store = self.store.clone();
        let layers = layers.clone();
        let rules = rules.to_owned();
        let present = self.present.clone();
        std::thread::Builder::new().spawn(move || {
            // Sending fails only if Progent is leaving, and then nobody waits for the outcome.
            drop(done.send(lock(&store).update(&layers, &rules, &present)));
        })?;
        self.searching = Some(outcome);
        Ok(())
    }

    /// Says whether more is hidden than from the last command. Unless it `waits`, it gives up after a moment.
    async fn finish_search(
        &mut self,
        layers: &Arc<Layers>,
        rules: &str,
        waits: bool,
        context: &CallContext,
    ) -> io::Result<bool> {
        while let Some(outcome) = &mut self.searching {
            let finished = match tokio::time::timeout(BRIEF_WAIT, &mut *outcome).await {
                Err(_) if waits => {
                    context.event(Event::Notice {
                        text: "searching git's history for hidden files, which is done once".to_owned(),
                    });
                    context.cancel.run_until_cancelled(outcome).await
                }
                finished => finished.ok(),
            };
            let unfinished =
                "its history is still being searched for hidden files. A line that spells `git` waits for that";
            let finished = finished.ok_or_else(|| io::Error::other(unfinished))?;
            self.searching = None;
            finished.map_err(io::Error::other)??;
            // The rules or the store may have changed since it began.
            self.begin_search(layers, rules)?;
        }
        let shown = blocking(|| lock(&self.store).update(layers, rules, &self.present))?;
        let before = std::mem::replace(&mut self.shown, shown);
        Ok(!before.mounts.0.is_empty() && !self.shown.hidden.is_subset(&before.hidden))
    }

    fn discard_copy(&mut self) {
        if let Some(copy) = self.copy.take()
            && let Err(error) = scratch::remove_folder(&copy.folder.path)
        {
            tracing::debug!(%error, "a private copy stays until its run's folder is removed");
        }
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.discard_copy();
    }
}
