//! What is done with steps after they were carried back: `/undo`, `/redo`, and the settling of what waited for a yes.
//!
//! Invariant: a commit that was pushed, or that the person has built on, stays on its branch.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::apply::{Application, OnConflict};
use super::carry::Carried;
use super::find::{GitFolders, top_of};
use super::id::is_id;
use super::real::Real;
use super::refs::{self, Kind};
use super::repository::Repository;
use super::step::Step;
use super::store::as_judged;
use crate::common::text::one_line;

#[derive(Debug, Default)]
pub struct TakenBack {
    /// The steps that were taken back or done again, in the order in which they were first done.
    pub steps: Vec<Step>,
    /// The refs that moved, and the index if that changed.
    pub names: BTreeSet<String>,
    /// What stays as it is, and why.
    pub left: Vec<(String, String)>,
}

impl Repository {
    /// Takes back the latest of the `steps`, and goes on until one cannot be.
    pub fn undo(&self, steps: &[Step]) -> TakenBack {
        let mut outcome = TakenBack::default();
        let has_pushed = steps.iter().any(|step| step.has_pushed);
        for step in steps.iter().rev() {
            let result = match self.why_it_stays(step, has_pushed) {
                Ok(None) => self.redo_one(&step.inverse(), "progent: undo", &mut outcome),
                Ok(Some(why)) => Err(io::Error::other(why)),
                Err(error) => Err(error),
            };
            if let Err(why) = result {
                outcome.left.push((self.describe(step), why.to_string()));
                break;
            }
            outcome.steps.insert(0, step.clone());
        }
        outcome
    }

    pub fn redo(&self, steps: &[Step]) -> TakenBack {
        let mut outcome = TakenBack::default();
        for step in steps {
            if let Err(why) = self.redo_one(step, "progent: redo", &mut outcome) {
                outcome.left.push((self.describe(step), why.to_string()));
                break;
            }
            outcome.steps.push(step.clone());
        }
        outcome
    }

    fn why_it_stays(&self, step: &Step, has_pushed: bool) -> io::Result<Option<&'static str>> {
        if step.made.is_empty() {
            return Ok(None);
        }
        let real = Real::open(self.git(), &step.repository)?;
        let refs = real.refs()?;
        let holds_any = |is_tracking: bool| {
            let counts = |name: &String| match Kind::of(name) {
                Kind::Tracking => is_tracking,
                kind => {
                    !is_tracking
                        && kind != Kind::Progress
                        && step.refs.get(name).is_none_or(|it| it.new.as_ref() != refs.get(name) || !it.is_change())
                }
            };
            let holders = refs.iter().filter(|(name, id)| counts(name) && is_id(id)).map(|(_, id)| id);
            let unheld =
                HashSet::<String>::from_iter(real.git.commits(&step.made, holders)?.into_iter().map(|it| it.id));
            io::Result::Ok(step.made.iter().any(|id| !unheld.contains(id)))
        };
        Ok(match () {
            () if has_pushed || holds_any(true)? => Some("its commits were pushed"),
            () if holds_any(false)? => Some("you have built on its commits"),
            () => None,
        })
    }

    fn redo_one(&self, step: &Step, message: &str, outcome: &mut TakenBack) -> io::Result<()> {
        let mut real = Real::open(self.git(), &step.repository)?;
        let applied = Application::of(step, OnConflict::Stop, message).run(&mut real)?;
        if applied.done.is_empty() && !applied.conflicts.is_empty() {
            return Err(io::Error::other(format!("{} changed since", Vec::from_iter(applied.conflicts).join(" and "))));
        }
        self.versions().note(&applied.done, [].into_iter())?;
        outcome.left.extend(
            applied.conflicts.into_iter().map(|name| (name, "you have staged something else there".to_owned())),
        );
        outcome.names.extend(self.names_in(&applied.done));
        Ok(())
    }

    fn names_in(&self, step: &Step) -> Vec<String> {
        let refs = step.moved_refs().map(|(name, _)| name.clone()).filter(|name| Kind::of(name) != Kind::Progress);
        let names = refs.chain(step.entries.keys().map(|checkout| format!("{checkout}index")));
        names.map(|name| as_judged(self.workspace.root(), &step.repository.join(name))).collect()
    }

    fn describe(&self, step: &Step) -> String {
        let names = self.names_in(step);
        names.into_iter().next().unwrap_or_else(|| as_judged(self.workspace.root(), &step.repository))
    }

    /// Comes before a command, since what was known for the last one need no longer hold.
    pub fn begin_command(&self) {
        self.versions().begin_command();
    }

    /// Whether each `HEAD` that the steps have moved is now at the tip of one of the person's branches, or at the same
    /// commit as before. Nothing if none has moved.
    pub fn has_switched_to_persons(&self, steps: &[Step]) -> Option<bool> {
        let mut verdict = None;
        for step in steps {
            for (head, _) in step.moved_refs().filter(|(name, _)| Kind::of(name) == Kind::Head) {
                let side = |step: &Step| {
                    refs::Refs::from_iter(
                        step.refs.iter().filter_map(|(name, it)| Some((name.clone(), it.new.clone()?))),
                    )
                };
                let [before, after] = [&step.inverse(), step].map(side);
                let commit = refs::resolve(&after, head);
                let tips = || Real::open(self.git(), &step.repository).and_then(|real| self.versions().tips(&real));
                let is_persons = commit == refs::resolve(&before, head)
                    || tips().is_ok_and(|tips| commit.is_some_and(|it| tips.contains(it)));
                verdict = Some(verdict.unwrap_or(true) && is_persons);
            }
        }
        verdict
    }
}

impl Carried {
    /// Takes back the index entries of files that were put back, unless a commit holds them. Paths are absolute.
    pub fn unstage(&mut self, repository: &Repository, put_back: &BTreeSet<PathBuf>) -> io::Result<()> {
        for step in
            self.steps.iter_mut().filter(|step| step.moved_refs().all(|(name, _)| Kind::of(name) == Kind::Progress))
        {
            let mut part = Step::in_repository(&step.repository);
            for (checkout, changes) in &mut step.entries {
                let own = PathBuf::from_iter(step.repository.join(checkout).components());
                let is_own = |top: &&Path| GitFolders::of(top).is_some_and(|folders| folders.own == own);
                let in_checkout = |file: &'_ PathBuf| {
                    Some(file.strip_prefix(top_of(file.parent()?).filter(is_own)?).ok()?.to_owned())
                };
                let paths = HashSet::<PathBuf>::from_iter(put_back.iter().filter_map(in_checkout));
                let taken = Vec::from_iter(
                    changes.extract_if(.., |it| paths.contains(Path::new(OsStr::from_bytes(&it.path.0)))),
                );
                part.entries.extend((!taken.is_empty()).then(|| (checkout.clone(), taken)));
            }
            step.entries.retain(|_, changes| !changes.is_empty());
            if !part.is_empty() {
                repository.redo_one(&part.inverse(), "progent: refusal", &mut TakenBack::default())?;
            }
        }
        self.steps.retain(|step| !step.is_empty());
        Ok(())
    }

    /// The settings and hooks that need a yes, in full, if there are any.
    pub fn question(&self, repository: &Repository) -> Option<String> {
        let shown = |folder: &Path| one_line(&as_judged(repository.workspace.root(), folder));
        (!self.waiting.is_empty()).then(|| self.waiting.iter().map(|it| it.describe(&shown(&it.repository))).collect())
    }

    /// Applies or drops what [`Self::question`] showed. Gives what went wrong or was refused, if anything.
    pub fn answer(&mut self, repository: &Repository, is_yes: bool) -> Option<String> {
        let mut lost = Vec::new();
        for waiting in std::mem::take(&mut self.waiting) {
            let names = waiting.names().join(", ");
            match is_yes.then(|| waiting.apply(repository)) {
                None => lost.push(format!("{names}, which the user's own git would obey and they have not agreed to")),
                Some(Ok(conflicts)) => {
                    lost.extend(conflicts.iter().map(|name| format!("{name}, which has changed meanwhile")))
                }
                Some(Err(error)) => lost.push(format!("{names}, which could not be written ({error})")),
            }
        }
        (!lost.is_empty())
            .then(|| format!("These changes to git's settings and hooks are gone: {}.", one_line(&lost.join("; "))))
    }
}
