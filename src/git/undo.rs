//! Takes back the steps that were carried back, and does them again: `/undo` and `/redo`.
//!
//! Invariant: a commit that was pushed, or that the person has built on, stays on its branch.

use std::collections::{BTreeSet, HashSet};
use std::io;

use super::apply::{Application, OnConflict};
use super::id::{Id, is_id};
use super::real::Real;
use super::refs::{self, Kind};
use super::repository::Repository;
use super::step::Step;
use super::store::as_judged;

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
        for step in steps.iter().rev() {
            let result = match self.why_it_stays(step) {
                Ok(None) => self.redo_one(&step.inverse(), "progent: undo", &mut outcome),
                Ok(Some(why)) => Err(io::Error::other(why)),
                Err(error) => Err(error),
            };
            if let Err(why) = result {
                tracing::debug!(repository = ?step.repository, ?why, "a change to a repository is not undone");
                outcome.left.push((self.describe(step), why.to_string()));
                break;
            }
            outcome.steps.insert(0, step.clone());
        }
        outcome
    }

    pub fn redo(&self, steps: &[Step]) -> TakenBack {
        self.carry_out(steps, "progent: redo")
    }

    /// Goes on until a step no longer fits. One that has been carried out before does no harm.
    pub fn carry_out(&self, steps: &[Step], message: &str) -> TakenBack {
        let mut outcome = TakenBack::default();
        for step in steps {
            if let Err(why) = self.redo_one(step, message, &mut outcome) {
                outcome.left.push((self.describe(step), why.to_string()));
                break;
            }
            outcome.steps.push(step.clone());
        }
        outcome
    }

    /// A step stays if it has been pushed, or if the person has built on its commits.
    fn why_it_stays(&self, step: &Step) -> io::Result<Option<&'static str>> {
        let mut on_remotes = Vec::from_iter(self.pushed().read()?.into_iter().map(|(_, id)| id));
        let mut tags = step.moved_refs().filter(|(name, _)| Kind::of(name) == Kind::Tag);
        if tags.any(|(_, moved)| moved.new.as_ref().is_some_and(|id| on_remotes.contains(id))) {
            return Ok(Some("it was pushed"));
        } else if step.made.is_empty() {
            return Ok(None);
        }
        let real = Real::open(self.git(), &step.repository)?;
        let mut local = Vec::new();
        for (name, id) in real.refs()?.into_iter().filter(|(_, value)| is_id(value)) {
            let goes_back = step.refs.get(&name).is_some_and(|it| it.is_change() && it.new.as_ref() == Some(&id));
            match Kind::of(&name) {
                Kind::Tracking => on_remotes.push(id),
                Kind::Progress => {}
                _ if goes_back => {}
                _ => local.push(id),
            }
        }
        for (holders, why) in [(on_remotes, "its commits were pushed"), (local, "you have built on its commits")] {
            let unheld = HashSet::<Id>::from_iter(real.git.commits(&step.made, &holders)?.into_iter().map(|it| it.id));
            if step.made.iter().any(|id| !unheld.contains(id)) {
                return Ok(Some(why));
            }
        }
        Ok(None)
    }

    pub(super) fn redo_one(&self, step: &Step, message: &str, outcome: &mut TakenBack) -> io::Result<()> {
        let mut real = Real::open(self.git(), &step.repository)?;
        let applied = Application::of(step, OnConflict::Stop, message).run(&mut real)?;
        if applied.done.is_empty() && !applied.conflicts.is_empty() {
            return Err(io::Error::other(format!(
                "{} changed since, or git has left a lock there",
                Vec::from_iter(applied.conflicts).join(" and ")
            )));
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
                let before = values_after(&step.inverse());
                let after = values_after(step);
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

/// The refs that a step names, as it leaves them.
fn values_after(step: &Step) -> refs::Refs {
    step.refs.iter().filter_map(|(name, moved)| Some((name.clone(), moved.new.clone()?))).collect()
}
