//! What a draft has done to its copy of a repository. Changes nothing.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::baseline::{Baseline, settings_digest, stashes};
use crate::git::id::{Id, id_in, is_id};
use crate::git::query::Version;
use crate::git::real::Real;
use crate::git::refs::{self, Kind};
use crate::git::repository::Repository;
use crate::git::step::{Move, Step};
use crate::workspace::MAX_FILE_BYTES;

/// The files of a longer history, as in a clone, are not listed.
const MAX_COMMITS: usize = 1000;

/// A version of a file in the draft's commits or in its index.
pub struct DraftedVersion {
    /// Absolute.
    pub file: PathBuf,
    /// Nothing if the file is removed.
    pub id: Option<Id>,
    pub mode: u32,
    /// No later commit on its ref changes the file.
    pub is_latest: bool,
    /// It is in the index, and otherwise in a commit.
    pub is_staged: bool,
}

pub struct Drafted {
    pub(super) copy: Real,
    pub(super) baseline: Baseline,
    /// The objects that the copy and the real repository both had at the start.
    pub(super) common: Vec<Id>,
    pub(super) step: Step,
    /// A few words on each thing that no step can carry.
    pub(super) staying: Vec<String>,
    /// The id and the message of each new commit, the latest first.
    pub commits: Vec<(Id, String)>,
    /// Those of the commits come first.
    pub versions: Vec<DraftedVersion>,
    /// There are too many commits to list them or their versions.
    pub is_too_long: bool,
    /// The refs that were removed or moved away from commits, each with whether new commits take their place.
    pub abandoned: Vec<(String, bool)>,
    pub has_other_settings: bool,
}

impl Repository {
    /// Compares the git folder at `copy` with how it began. Nothing if it is as it was.
    pub fn drafted(&self, baseline: &Baseline, copy: &Path, saved: &Path) -> io::Result<Option<Drafted>> {
        // The draft has removed it, which shows as the removal of its files.
        if !copy.join("HEAD").exists() {
            return Ok(None);
        }
        let root = self.workspace.root();
        let folder = root.join(&baseline.folder);
        let baseline = match baseline.has_been_renewed() {
            true => baseline.standing(&Real::open(self.git(), &folder)?.refs()?),
            false => baseline,
        };
        let mut copy = Real::open(self.git(), copy)?;
        let step = Step { repository: folder, ..baseline.moves_to(&mut copy, saved)? };
        let has_other_settings = !baseline.refs.is_empty() && settings_digest(&copy)? != baseline.settings;
        let staying = what_stays(baseline, &copy)?;
        if step.is_empty() && !has_other_settings && staying.is_empty() {
            return Ok(None);
        }
        let tips = BTreeSet::from_iter(baseline.refs.values().filter(|value| is_id(value)));
        let common = self.git().on(&step.repository).objects(tips)?.into_iter().flatten().map(|it| it.id).collect();
        let mut drafted = Drafted {
            copy,
            baseline: baseline.clone(),
            common,
            step,
            staying,
            commits: Vec::new(),
            versions: Vec::new(),
            is_too_long: false,
            abandoned: Vec::new(),
            has_other_settings,
        };
        drafted.read_commits(root)?;
        drafted.read_indexes(root);
        Ok(Some(drafted))
    }
}

fn what_stays(baseline: &Baseline, copy: &Real) -> io::Result<Vec<String>> {
    let mut staying = Vec::new();
    if stashes(copy)?.iter().rev().skip(1).any(|id| !baseline.stashes.contains(id)) {
        staying.push("each stash but the latest".to_owned());
    }
    if !baseline.is_paused && baseline.finds_paused(copy)? {
        staying.push("a merge, a rebase or the like that is paused".to_owned());
    }
    Ok(staying)
}

pub(super) fn describe(name: &str, moved: &Move<String>) -> String {
    let short = |value: &str| refs::target(value).map_or_else(|| value[..7].to_owned(), str::to_owned);
    match (&moved.old, &moved.new) {
        (None, Some(new)) => format!("{name} is made at {}", short(new)),
        (Some(old), Some(new)) => format!("{name} moves from {} to {}", short(old), short(new)),
        (_, None) => format!("{name} is removed"),
    }
}

impl DraftedVersion {
    fn in_tree(top: &Path, Version { path, id, mode }: Version) -> Self {
        Self { file: top.join(path), id, mode, is_latest: true, is_staged: false }
    }

    pub fn is_submodule(&self) -> bool {
        self.mode == crate::git::query::SUBMODULE_MODE
    }
}

impl Drafted {
    /// The real git folder.
    pub fn folder(&self) -> &Path {
        &self.step.repository
    }

    pub fn is_empty(&self) -> bool {
        self.step.is_empty()
    }

    /// A few words on each ref that has moved, and on the index.
    pub fn moves(&self) -> Vec<String> {
        let mut all = Vec::from_iter(self.step.moved_refs().map(|(name, moved)| describe(name, moved)));
        if all.is_empty() && !self.step.entries.is_empty() {
            all.push("changes are staged".to_owned());
        }
        all
    }

    /// The names of the copy's remotes.
    pub fn remotes(&self) -> io::Result<Vec<String>> {
        Ok(self.copy.settings()?.remotes().iter().map(ToString::to_string).collect())
    }

    fn read_commits(&mut self, root: &Path) -> io::Result<()> {
        let git = &self.copy.git;
        let top = root.join(self.baseline.checkouts.values().next().map_or(Path::new(""), PathBuf::as_path));
        let new_tips = Vec::from_iter(self.step.refs.values().filter_map(|moved| id_in(&moved.new)));
        let made = Vec::from_iter(git.commits(new_tips.iter().copied(), &self.common)?.into_iter().map(|it| it.id));
        self.is_too_long = made.len() > MAX_COMMITS;
        // The branches come before the tags, which mostly name commits that a branch has.
        let mut listed = HashSet::new();
        for (name, moved) in self.step.moved_refs() {
            if self.is_too_long && moved.old.is_none() {
                continue;
            }
            let commits = Vec::from_iter(git.commits(id_in(&moved.new), &self.common)?.into_iter().map(|it| it.id));
            if Kind::of(name) != Kind::Stash && !git.commits(id_in(&moved.old), new_tips.iter().copied())?.is_empty() {
                self.abandoned.push((name.clone(), !commits.is_empty()));
            }
            if self.is_too_long || Kind::of(name) == Kind::Tag && commits.iter().all(|id| listed.contains(id)) {
                continue;
            }
            let mut seen = HashSet::new();
            for version in git.versions(&commits)? {
                let is_latest = seen.insert(version.path.clone());
                self.versions.push(DraftedVersion { is_latest, ..DraftedVersion::in_tree(&top, version) });
            }
            listed.extend(commits);
        }
        if !self.is_too_long {
            let mut stored = git.read_commits(&made)?;
            self.commits = made.iter().filter_map(|id| Some((id.clone(), stored.remove(id)?.message))).collect();
        }
        self.step.made = made;
        Ok(())
    }

    fn read_indexes(&mut self, root: &Path) {
        for (checkout, changes) in &self.step.entries {
            let top = root.join(&self.baseline.checkouts[checkout]);
            for change in changes {
                let path = OsStr::from_bytes(&change.path.0).into();
                let mode = change.new.iter().chain(&change.old).next().map_or(0, |entry| entry.mode);
                let version = Version { path, id: change.new.first().map(|entry| entry.id()), mode };
                self.versions.push(DraftedVersion { is_staged: true, ..DraftedVersion::in_tree(&top, version) });
            }
        }
    }

    /// Whether `content` is what the version holds. With no content, whether it is a removal.
    pub fn holds(&self, version: &DraftedVersion, content: Option<&[u8]>) -> bool {
        self.copy.format.holds(version.id.as_ref(), content)
    }

    /// Nothing if it is too large to show.
    pub fn content(&self, version: &DraftedVersion) -> io::Result<Option<Vec<u8>>> {
        let mut content = version.id.is_none().then(Vec::new);
        let ids = Vec::from_iter(version.id.clone());
        self.copy.git.read_blobs(&ids, MAX_FILE_BYTES as u64, |_, bytes| content = Some(bytes.to_vec()))?;
        Ok(content)
    }

    /// The baseline from which the draft goes on, once its step has been made in place.
    pub fn renewed_baseline(&mut self, saved: &Path) -> io::Result<Baseline> {
        self.baseline.renewed(&mut self.copy, saved)
    }
}
