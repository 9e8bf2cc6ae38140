//! Brings the part of a draft into the workspace that the person has chosen.
//!
//! Invariant: a draft is removed only when nothing is left in it that could be applied.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::copy::copy_git_folder;
use super::draft::Held;
use super::review::{RepositoryReview, Review};
use crate::changes::{Obstacle, ProposedFile, Restored, Selection};
use crate::command::Runner;
use crate::executor::CallContext;
use crate::git::{Step, as_judged};

pub struct Choice {
    /// Only these files and folders, by relative path. With none, everything.
    pub paths: Vec<PathBuf>,
    pub accepts_marked: bool,
}

/// Where the draft's change to a repository has gone.
pub enum Destination {
    /// The person's refs and index have moved as the draft's did. These branches hold what it had stashed.
    InPlace(Vec<String>),
    /// The commits are on these branches, for this reason.
    Aside(Vec<String>, String),
    /// For this reason.
    Nowhere(String),
}

pub struct Applied {
    pub restored: Restored,
    /// The files that stay in the draft.
    pub left: BTreeSet<String>,
    /// For each repository of the review, in order.
    pub destinations: Vec<Destination>,
    /// Nothing is left, so the draft is gone.
    pub is_complete: bool,
}

impl Choice {
    pub fn covers(&self, path: &str) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|chosen| Path::new(path).starts_with(chosen))
    }
}

impl Review {
    pub fn conflicts(&self, choice: &Choice) -> Vec<(&str, &'static str)> {
        let chosen = self.proposal.files.iter().filter(|file| choice.covers(&file.path));
        let conflicts = chosen.filter_map(|file| match file.obstacle {
            Some(Obstacle::Conflict(why)) => Some((file.path.as_str(), why)),
            _ => None,
        });
        conflicts.collect()
    }

    /// The runner's log must be that of the conversation which is to undo it.
    pub async fn apply(
        &mut self,
        choice: &Choice,
        runner: &Runner,
        context: &CallContext,
        held: &Held,
    ) -> io::Result<Applied> {
        let is_chosen =
            |file: &ProposedFile| choice.covers(&file.path) && (file.marks.is_empty() || choice.accepts_marked);
        let selection = self.proposal.select(is_chosen, |folder| choice.covers(folder));
        let mut is_complete = selection.left.is_empty();
        let mut steps = Vec::new();
        let mut destinations = Vec::new();
        for repository in &self.repositories {
            let (step, destination) = self.plan(repository, choice, &selection, runner.workspace.root())?;
            if let Some(step) = step.filter(|step| !step.is_empty()) {
                repository.drafted.send_objects()?;
                steps.push(step);
            }
            is_complete &= repository.denial.is_none() && (repository.marks.is_empty() || choice.accepts_marked);
            destinations.push(destination);
        }
        let left = selection.left.clone();
        let restored = runner.changes.apply(&self.proposal, selection, steps, context).await?;
        is_complete &= restored.left.is_empty();
        for top in self.made.iter().filter(|top| !left.iter().any(|path| Path::new(path).starts_with(top))) {
            self.bring_repository(top, runner)?;
        }
        if is_complete {
            self.draft.remove(held)?;
        } else {
            self.renew_baselines(&destinations)?;
        }
        Ok(Applied { restored, left, destinations, is_complete })
    }

    fn plan(
        &self,
        repository: &RepositoryReview,
        choice: &Choice,
        selection: &Selection,
        root: &Path,
    ) -> io::Result<(Option<Step>, Destination)> {
        let drafted = &repository.drafted;
        if let Some(denial) = &repository.denial {
            return Ok((None, Destination::Nowhere(denial.clone())));
        }
        let branch = format!("progent/{}", self.draft.id);
        let mut paths = drafted.versions.iter().map(|version| as_judged(root, &version.file));
        let why_aside = if !repository.marks.is_empty() && !choice.accepts_marked {
            "that needs your yes".to_owned()
        } else if let Some(path) = paths.find(|path| selection.left.contains(path)) {
            format!("`{path}` was not applied")
        } else if let Some(why) = repository.left_out.first() {
            why.clone()
        } else if !drafted.fits()? {
            "your branch has moved since the draft began".to_owned()
        } else {
            let (step, stashes) = drafted.step_in_place(&branch)?;
            return Ok((Some(step), Destination::InPlace(stashes)));
        };
        let (step, branches) = drafted.step_aside(&branch)?;
        Ok((Some(step), Destination::Aside(branches, why_aside)))
    }

    /// The write broker has let nothing into it that git would run. It takes its name only when it is whole.
    fn bring_repository(&self, top: &Path, runner: &Runner) -> io::Result<()> {
        let real = runner.workspace.root().join(top);
        if !real.canonicalize().is_ok_and(|it| it == real) {
            return Ok(());
        }
        let whole = tempfile::Builder::new().prefix(".progent-").tempdir_in(&real)?;
        copy_git_folder(&self.draft.tree().join(top).join(".git"), whole.path(), Default::default())?;
        std::fs::rename(whole.path(), real.join(".git"))?;
        runner.git.note_as_made(&real.join(".git"))
    }

    /// What has arrived in place must not be brought a second time.
    fn renew_baselines(&mut self, destinations: &[Destination]) -> io::Result<()> {
        for (repository, destination) in self.repositories.iter_mut().zip(destinations) {
            if matches!(destination, Destination::InPlace(_)) {
                repository.drafted.renew(&mut self.record.repositories[repository.number], &self.draft.indexes())?;
            }
        }
        self.draft.update(|record| record.repositories.clone_from(&self.record.repositories))
    }

    /// How many files a removal of the draft has to delete, roughly.
    pub fn size(&self) -> usize {
        self.record.copied.unwrap_or_default()
    }
}
