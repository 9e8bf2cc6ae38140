//! Knows which versions of a file are the person's own: those in a commit on one of their branches or its upstream.
//!
//! Invariant: a ref that a command has moved counts with the value that the person last gave it, in later runs too.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::id::{Format, Id, is_id};
use super::real::Real;
use super::refs::Kind;
use super::run::as_lines;
use super::settings::Settings;
use super::step::{Move, Step};
use crate::common::state::{List, lock};

/// A ref as a command left it. The name `branch.NAME` says that a command chose that branch's upstream.
#[derive(Serialize, Deserialize)]
struct Left {
    repository: PathBuf,
    name: String,
    value: Option<Id>,
    /// What the person had there.
    before: Option<Id>,
}

pub struct Versions {
    left: List<Left>,
    /// The person's tips in each repository, until a command begins or a ref moves.
    tips: Mutex<HashMap<PathBuf, BTreeSet<Id>>>,
    /// The versions that the present command may write with no further question, by absolute path. The removal of a
    /// folder covers all that it holds.
    agreed: Mutex<Vec<(PathBuf, Option<Id>)>>,
}

impl Versions {
    pub fn new(file: PathBuf) -> Self {
        Self { left: List::at(file), tips: Mutex::default(), agreed: Mutex::default() }
    }

    /// The person may have committed since they were read.
    pub fn forget_tips(&self) {
        lock(&self.tips).clear();
    }

    pub fn begin_command(&self) {
        self.forget_tips();
        lock(&self.agreed).clear();
    }

    /// Notes that the gate has allowed this version in git, so that it needs no second question as a file.
    pub fn agree(&self, file: PathBuf, version: Option<Id>) {
        lock(&self.agreed).push((file, version));
    }

    pub fn is_agreed(&self, file: &Path, content: Option<&[u8]>) -> bool {
        let holds = |id: Option<&Id>| Format::of(id.map_or("", String::as_str)).holds(id, content);
        lock(&self.agreed).iter().any(|(known, id)| file.starts_with(known) && holds(id.as_ref()))
    }

    /// Comes before a step is applied. A remote-tracking ref that a push has moved holds the command's commits too.
    pub fn note(&self, step: &Step, upstreams_chosen: impl Iterator<Item = String>) -> io::Result<()> {
        lock(&self.tips).clear();
        let counts = |name: &str| Kind::of(name) == Kind::Branch || Kind::of(name) == Kind::Tracking && step.has_pushed;
        let moved =
            step.moved_refs().filter(|(name, _)| counts(name)).map(|(name, moved)| (name.clone(), moved.clone()));
        let chosen = upstreams_chosen.map(|branch| (format!("branch.{branch}"), Move { old: None, new: None }));
        let moves = Vec::from_iter(moved.chain(chosen));
        if moves.is_empty() {
            return Ok(());
        }
        self.left.update(|all| {
            for (name, Move { old, new }) in moves {
                let earlier = all.extract_if(.., |left| left.repository == step.repository && left.name == name).last();
                let before = earlier.filter(|earlier| earlier.value == old).map_or(old, |earlier| earlier.before);
                all.push(Left { repository: step.repository.clone(), name, value: new, before });
            }
            let is_needed = |left: &Left| left.value != left.before || left.name.starts_with("branch.");
            all.retain(|left| is_needed(left) && (left.repository == step.repository || left.repository.exists()));
        })
    }

    /// The commits at the tips of the person's branches and their upstreams.
    pub fn tips(&self, real: &Real) -> io::Result<BTreeSet<Id>> {
        if let Some(known) = lock(&self.tips).get(real.path()) {
            return Ok(known.clone());
        }
        let mut refs = real.refs()?;
        let settings = real.settings()?;
        let mut left = self.left.read()?;
        left.retain(|left| left.repository == real.path());
        // A ref that is still as a command left it counts with the value that it had before.
        for left in &left {
            if refs.get(&left.name) == left.value.as_ref() {
                refs.remove(&left.name);
                if let Some(before) = &left.before {
                    refs.insert(left.name.clone(), before.clone());
                }
            }
        }
        let mut tips = BTreeSet::new();
        for (branch, id) in refs.iter().filter_map(|(name, id)| Some((name.strip_prefix("refs/heads/")?, id))) {
            let upstream = upstream_of(branch, &settings, &left).and_then(|name| refs.get(&name));
            tips.extend([id].into_iter().chain(upstream).filter(|id| is_id(id)).cloned());
        }
        lock(&self.tips).insert(real.path().to_owned(), tips.clone());
        Ok(tips)
    }

    /// Whether one of the person's commits has one of these blobs at `path`.
    pub fn has(&self, real: &Real, path: &Path, blobs: &[Id]) -> io::Result<bool> {
        if real.git.objects(blobs)?.iter().all(Option::is_none) {
            return Ok(false);
        }
        let is_among = |found: Vec<Option<Id>>| found.iter().flatten().any(|id| blobs.contains(id));
        let tips = self.tips(real)?;
        if tips.is_empty() {
            return Ok(false);
        }
        // The tips are quick to ask about, and usually settle it.
        Ok(is_among(real.git.at_path(&tips, path)?) || is_among(changes_at(real, &tips, path)?))
    }

    /// Whether one of the person's commits removes the file.
    pub fn has_removed(&self, real: &Real, path: &Path) -> io::Result<bool> {
        let tips = self.tips(real)?;
        Ok(!tips.is_empty() && changes_at(real, &tips, path)?.contains(&None))
    }
}

/// The remote-tracking ref that a branch follows, unless a command chose it.
fn upstream_of(branch: &str, settings: &Settings, left: &[Left]) -> Option<String> {
    let section = format!("branch.{branch}");
    let remote = settings.get(&format!("{section}.remote"))?;
    let name = settings.get(&format!("{section}.merge"))?.strip_prefix("refs/heads/")?;
    left.iter().all(|left| left.name != section).then(|| format!("refs/remotes/{remote}/{name}"))
}

/// What each commit that changes `path` has there, in the history of the `tips`.
fn changes_at(real: &Real, tips: &BTreeSet<Id>, path: &Path) -> io::Result<Vec<Option<Id>>> {
    let arguments = ["rev-list", "--full-history", "--ignore-missing", "--stdin", "--", &path.to_string_lossy()];
    real.git.at_path(&real.git.lines(&arguments, as_lines(tips))?, path)
}
