//! Brings the part of a draft into the workspace that the person has chosen.
//!
//! Invariant: a draft is removed only when nothing is left in it that could be applied.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::copy::copy_git_folder;
use super::draft::Held;
use super::repository::{RepositoryReview, Source};
use super::review::Review;
use crate::changes::{Obstacle, ProposedFile, Restored, Selection};
use crate::command::Runner;
use crate::executor::CallContext;
use crate::git::{Arrival, Planned, Step, as_judged};

pub struct Choice {
    /// Only these files and folders, by relative path. With none, everything.
    pub paths: Vec<PathBuf>,
    pub accepts_marked: bool,
}

/// Where the draft's change to a repository has gone.
#[derive(Default)]
pub struct Destination {
    /// Why the person's refs and index have not moved as the draft's did.
    pub obstacle: Option<String>,
    /// The branches that were added for its commits, or with no obstacle for its stash.
    pub branches: Vec<String>,
    /// A few words on each thing that stays in the draft.
    pub staying: Vec<String>,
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
        let mut steps = Vec::new();
        let mut destinations = Vec::new();
        for repository in &self.repositories {
            let obstacle = obstacle(repository, choice, &selection, runner.workspace.root());
            destinations.push(match &repository.source {
                Source::Copied(_) if repository.denial.is_none() => {
                    let is_accepted = repository.marks.is_empty() || choice.accepts_marked;
                    let arrival = runner.git.arrival(&repository.drafted)?;
                    let (step, mut destination) = self.plan(repository, arrival, obstacle)?;
                    if !is_accepted {
                        destination.staying.push("what needs your yes".to_owned());
                    }
                    if !step.is_empty() {
                        steps.push(step);
                    }
                    destination
                }
                _ => {
                    let staying = Vec::from_iter(obstacle.as_ref().map(|_| "all of it".to_owned()));
                    Destination { obstacle, staying, ..Destination::default() }
                }
            });
        }
        let left = selection.left.clone();
        let restored = runner.changes.apply(&self.proposal, selection, steps, context).await?;
        self.settle_repositories(&destinations, runner)?;
        let is_complete =
            left.is_empty() && restored.left.is_empty() && destinations.iter().all(|it| it.staying.is_empty());
        tracing::debug!(draft = self.draft.id, left = left.len(), is_complete, "a draft has been applied");
        if is_complete {
            self.draft.remove(held)?;
        }
        Ok(Applied { restored, left, destinations, is_complete })
    }

    /// It also sends the objects that the step needs.
    fn plan(
        &self,
        repository: &RepositoryReview,
        mut arrival: Arrival<'_>,
        obstacle: Option<String>,
    ) -> io::Result<(Step, Destination)> {
        let branch = format!("progent/{}", self.draft.id);
        let is_accepted = obstacle.is_none();
        let obstacle = if is_accepted { arrival.misfit()? } else { obstacle };
        let Planned { step, branches, mut staying } = match obstacle {
            Some(_) => arrival.aside(&branch, is_accepted),
            None => arrival.in_place(&branch),
        };
        if obstacle.is_some() {
            staying.extend(repository.only_staged.iter().map(|name| format!("the staged version of `{name}`")));
        }
        if !step.is_empty() {
            arrival.send_objects()?;
        }
        Ok((step, Destination { obstacle, branches, staying }))
    }

    /// Brings the repositories that the draft has made, and notes what has arrived, so that it is not brought again.
    fn settle_repositories(&mut self, destinations: &[Destination], runner: &Runner) -> io::Result<()> {
        for (repository, _) in self.repositories.iter_mut().zip(destinations).filter(|(_, it)| it.obstacle.is_none()) {
            let baseline = repository.drafted.renewed_baseline(&self.draft.indexes())?;
            match &repository.source {
                Source::Copied(number) => self.record.repositories[*number] = baseline,
                Source::Made(top, _) => {
                    bring_repository(&self.draft.tree().join(top), &runner.workspace.root().join(top), runner)?;
                    self.record.repositories.push(baseline);
                }
            }
            self.draft.update(|record| record.repositories.clone_from(&self.record.repositories))?;
        }
        Ok(())
    }

    /// How many files a removal of the draft has to delete, roughly.
    pub fn size(&self) -> usize {
        self.record.copied.unwrap_or_default()
    }
}

/// Why the repository's change may not arrive as it is, whatever the real one looks like.
fn obstacle(repository: &RepositoryReview, choice: &Choice, selection: &Selection, root: &Path) -> Option<String> {
    if let Some(denial) = &repository.denial {
        return Some(denial.clone());
    }
    if !repository.marks.is_empty() && !choice.accepts_marked {
        return Some("that needs your yes".to_owned());
    }
    let mut paths = repository.drafted.versions.iter().map(|version| as_judged(root, &version.file));
    if let Some(path) = paths.find(|path| selection.left.contains(path)) {
        return Some(format!("`{path}` was not applied"));
    }
    if let Source::Made(top, _) = &repository.source {
        if !choice.covers(&top.to_string_lossy()) {
            return Some("you did not name it".to_owned());
        } else if root.join(top).join(".git").symlink_metadata().is_ok() {
            return Some("you have made a repository there too".to_owned());
        }
    }
    repository.left_out.first().cloned()
}

/// The write broker has let nothing into it that git would run. It takes its name only when it is whole.
fn bring_repository(copy: &Path, real: &Path, runner: &Runner) -> io::Result<()> {
    if !real.canonicalize().is_ok_and(|it| it == real) {
        return Err(io::Error::other(format!("{} is no longer a plain folder", real.display())));
    }
    let whole = tempfile::Builder::new().prefix(".progent-").tempdir_in(real)?;
    copy_git_folder(&copy.join(".git"), whole.path(), Default::default())?;
    std::fs::rename(whole.path(), real.join(".git"))?;
    runner.git.note_as_made(&real.join(".git"))
}
