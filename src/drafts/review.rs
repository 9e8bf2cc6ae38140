//! All that a draft would change, judged by the policy as it stands now. Changes nothing.

use std::io;

use super::draft::{Draft, Record};
use super::repository::{Judge, RepositoryReview, Source, distinct, is_through_no_link};
use crate::changes::{Obstacle, Proposal};
use crate::command::Runner;
use crate::gate::{Layers, Mark};
use crate::git::Baseline;

pub struct Review {
    pub draft: Draft,
    pub proposal: Proposal,
    pub repositories: Vec<RepositoryReview>,
    pub(super) record: Record,
}

impl Review {
    pub fn of(draft: &Draft, runner: &Runner, layers: &Layers) -> io::Result<Self> {
        let record = draft.record()?;
        // A file that a link or an import leads to is judged under that name too.
        runner.find_aliases();
        let mut marks = draft.marks().read()?;
        marks.retain(|mark| mark.stands(layers));
        let mut proposal = runner.changes.proposal(draft.files(&record), layers)?;
        for file in proposal.files.iter_mut().filter(|file| !matches!(file.obstacle, Some(Obstacle::Refused(_)))) {
            let stored = marks.iter().filter(|mark| mark.file() == Some(&file.path)).map(|mark| mark.reason.clone());
            let reasons = Vec::from_iter(std::mem::take(&mut file.marks).into_iter().chain(stored));
            let own_name = format!("`{}`: ", file.path);
            file.marks = distinct(reasons.iter().map(|reason| reason.replace(&own_name, "")));
        }
        let mut review = Self { draft: draft.clone(), proposal, repositories: Vec::new(), record };
        if review.record.copied.is_some() {
            review.read_repositories(runner, layers, &marks)?;
        }
        Ok(review)
    }

    fn read_repositories(&mut self, runner: &Runner, layers: &Layers, marks: &[Mark]) -> io::Result<()> {
        let tree = self.draft.tree();
        let indexes = self.draft.indexes();
        let marks = marks.iter().filter(|mark| mark.file().is_none()).map(|mark| mark.reason.clone()).collect();
        let judge = Judge { runner, layers, proposal: &self.proposal, tree: tree.clone(), marks };
        for (number, baseline) in self.record.repositories.iter().enumerate() {
            let in_outer = self.record.outer_git.as_ref().and_then(|outer| baseline.folder.strip_prefix(outer).ok());
            let copy = match in_outer {
                Some(inside) => self.draft.outer_git().join(inside),
                None => tree.join(&baseline.folder),
            };
            if let Some(drafted) = runner.git.drafted(baseline, &copy, &indexes)? {
                self.repositories.push(judge.review(drafted, Source::Copied(number))?);
            }
        }
        for top in self.proposal.folders()? {
            let baseline = Baseline::of_made(&top);
            let copy = tree.join(&baseline.folder);
            let is_made = copy.is_dir()
                && is_through_no_link(&tree, &baseline.folder)
                && self.record.repositories.iter().all(|known| known.folder != baseline.folder);
            if is_made && let Some(drafted) = runner.git.drafted(&baseline, &copy, &indexes)? {
                let source = Source::Made(top, drafted.remotes()?);
                self.repositories.push(judge.review(drafted, source)?);
            }
        }
        Ok(())
    }
}
