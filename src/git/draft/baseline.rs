//! A repository as a draft found it, and how its refs and indexes have moved since.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::common::state::{hex_digest, write_private};
use crate::git::find::Search;
use crate::git::id::Id;
use crate::git::index::Index;
use crate::git::parts::{PROGRESS_FOLDERS, STASH_LOG};
use crate::git::real::Real;
use crate::git::refs::{self, Kind, Refs};
use crate::git::repository::Repository;
use crate::git::step::{Move, Step};

/// While one of these exists, the next commit ends an operation.
const OPERATION_HEADS: [&str; 3] = ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"];

/// Paths inside the workspace are relative, so that they outlast a rename of it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Baseline {
    pub folder: PathBuf,
    /// The top of each working tree, by checkout.
    pub(super) checkouts: BTreeMap<String, PathBuf>,
    pub(super) refs: Refs,
    pub(super) stashes: Vec<Id>,
    pub(super) is_paused: bool,
    /// A digest of its settings and hooks.
    pub(super) settings: String,
    /// The name of each checkout's saved index. A repository that the draft has made has none.
    indexes: BTreeMap<String, String>,
    /// The baseline before the last apply, which holds again if the person undoes that.
    earlier: Option<Box<Baseline>>,
}

impl Baseline {
    /// For a repository that the draft has made in the folder at this relative path.
    pub fn of_made(top: &Path) -> Self {
        Self { folder: top.join(".git"), checkouts: [(String::new(), top.to_owned())].into(), ..Self::default() }
    }

    /// Takes the state of `copy` as it is now. The indexes are saved in the folder `saved`.
    fn take(&mut self, copy: &mut Real, saved: &Path) -> io::Result<()> {
        self.refs = copy.refs()?;
        self.stashes = stashes(copy)?;
        self.is_paused = self.finds_paused(copy)?;
        for checkout in self.checkouts.keys() {
            let mut bytes = Vec::new();
            copy.index(checkout)?.index.write_to(&mut bytes)?;
            let name = hex_digest(&bytes);
            write_private(&saved.join(&name), &bytes)?;
            self.indexes.insert(checkout.clone(), name);
        }
        Ok(())
    }

    /// The baseline from which the draft goes on, once all that `copy` holds has arrived in place.
    pub(super) fn renewed(&self, copy: &mut Real, saved: &Path) -> io::Result<Self> {
        let mut renewed = Self { earlier: Some(Box::new(self.clone())), ..self.clone() };
        renewed.settings = settings_digest(copy)?;
        renewed.take(copy, saved).map(|()| renewed)
    }

    /// This one, or an earlier one if the real refs are back where that had them.
    pub(super) fn standing(&self, real: &Refs) -> &Self {
        let Some(earlier) = self.earlier.as_deref() else { return self };
        let names =
            self.refs.keys().chain(earlier.refs.keys()).filter(|name| is_carried(name) || Kind::of(name) == Kind::Head);
        let mut moved = names.filter(|name| self.refs.get(*name) != earlier.refs.get(*name)).peekable();
        let is_undone = moved.peek().is_some() && moved.all(|name| real.get(name) == earlier.refs.get(name));
        if is_undone { earlier.standing(real) } else { self }
    }

    pub(super) fn has_been_renewed(&self) -> bool {
        self.earlier.is_some()
    }

    /// Whether a merge, a rebase or the like is paused in one of the checkouts.
    pub(super) fn finds_paused(&self, repository: &Real) -> io::Result<bool> {
        for checkout in self.checkouts.keys() {
            let heads = OPERATION_HEADS.map(|name| format!("{checkout}{name}"));
            let mut paths = heads.iter().cloned().chain(PROGRESS_FOLDERS.map(|name| format!("{checkout}{name}")));
            if paths.any(|path| repository.path().join(path).exists()) || !repository.some_refs(&heads[1..])?.is_empty()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// How the refs and the indexes of `copy` differ from this.
    pub(super) fn moves_to(&self, copy: &mut Real, saved: &Path) -> io::Result<Step> {
        let now = copy.refs()?;
        let move_of = |name: &str| Move { old: self.refs.get(name).cloned(), new: now.get(name).cloned() };
        let mut step = Step::default();
        for name in self.refs.keys().chain(now.keys()).filter(|name| is_carried(name) && move_of(name).is_change()) {
            step.refs.insert(name.clone(), move_of(name));
        }
        for checkout in self.checkouts.keys() {
            let head = format!("{checkout}HEAD");
            let Move { old, new } = move_of(&head);
            for name in old.iter().chain(&new).filter_map(|value| refs::target(value)).chain([&*head]) {
                step.refs.insert(name.to_owned(), move_of(name));
            }
            let before = match self.indexes.get(checkout) {
                Some(name) => Index::parse(std::fs::read(saved.join(name))?, copy.format)?,
                None => Index::empty(copy.format),
            };
            let mut changes = before.changes_to(&copy.index(checkout)?.index);
            // A paused merge stays in the draft, and so do its conflicts.
            changes.retain(|change| change.old != change.new && change.new.iter().all(|entry| entry.stage() == 0));
            for entry in changes.iter_mut().flat_map(|change| &mut change.new) {
                entry.stat = Default::default();
            }
            if !changes.is_empty() {
                step.entries.insert(checkout.clone(), changes);
            }
        }
        Ok(step)
    }
}

fn is_carried(name: &str) -> bool {
    matches!(Kind::of(name), Kind::Branch | Kind::Tag | Kind::Notes | Kind::Stash)
}

/// The oldest first.
pub(super) fn stashes(repository: &Real) -> io::Result<Vec<Id>> {
    let Some(log) = repository.read(STASH_LOG)? else { return Ok(Vec::new()) };
    Ok(log.text().lines().filter_map(|line| line.split(' ').nth(1)).map(str::to_owned).collect())
}

pub(super) fn settings_digest(copy: &Real) -> io::Result<String> {
    let mut names = Vec::from_iter(copy.folder.names("hooks")?.into_iter().map(|name| format!("hooks/{name}")));
    names.sort();
    names.push("config".to_owned());
    let contents = names.iter().map(|name| Ok((name, copy.folder.read(name)?))).collect::<io::Result<Vec<_>>>()?;
    Ok(hex_digest(&serde_json::to_vec(&contents)?))
}

impl Repository {
    /// For a draft that has just been put in the workspace's place. `entries` are the absolute paths of each `.git`.
    pub fn baselines(&self, entries: &[PathBuf], saved: &Path) -> io::Result<Vec<Baseline>> {
        let root = self.workspace.root();
        let layout = self.layout();
        let outer = layout.git.as_ref().map(|git| (git, layout.top.as_deref().unwrap_or(root)));
        let relative = |path: &Path| path.strip_prefix(root).unwrap_or(path).to_owned();
        let mut all = Vec::new();
        for location in (Search { workspace: root, outer, entries, shown: &[] }).run() {
            // Without git, no command can change a repository either.
            if !location.is_writable || self.git().program().is_err() {
                continue;
            }
            let mut copy = Real::open(self.git(), &location.folder)?;
            let mut baseline = Baseline {
                folder: relative(&location.folder),
                checkouts: location.checkouts.iter().map(|(name, top)| (name.clone(), relative(top))).collect(),
                settings: settings_digest(&copy)?,
                ..Baseline::default()
            };
            baseline.take(&mut copy, saved)?;
            all.push(baseline);
        }
        Ok(all)
    }
}
