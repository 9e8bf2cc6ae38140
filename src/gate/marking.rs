//! In a draft, the gate marks for the review what it would otherwise ask about.

use std::io;

use super::intent::Intent;
use super::judgement::Judgement;
use super::marks::Mark;
use super::state::Gate;
use crate::common::state::List;
use crate::policy::Verdict;

impl Gate {
    /// Makes this the gate of a draft.
    pub fn keep_marks_in(&self, store: List<Mark>) {
        self.marks.get_or_init(|| store);
    }

    pub fn is_of_draft(&self) -> bool {
        self.marks.get().is_some()
    }

    /// Marks that cannot be read may name any file.
    pub fn is_marked(&self, path: &str) -> bool {
        let has_it = |marks: Vec<Mark>| marks.iter().any(|mark| mark.file() == Some(path));
        self.marks.get().is_some_and(|store| store.read().map_or(true, has_it))
    }

    pub fn mark(&self, marks: Vec<Mark>) -> io::Result<()> {
        let Some(store) = self.marks.get().filter(|_| !marks.is_empty()) else { return Ok(()) };
        store.update(|known| {
            let new = Vec::from_iter(marks.into_iter().filter(|mark| !known.contains(mark)));
            known.extend(new);
        })
    }

    /// The marks that take the place of a question, if every reason for it can be put off.
    pub(super) fn marks_for(&self, intent: &Intent, judgement: &Judgement) -> Option<Vec<Mark>> {
        if !self.is_of_draft() || judgement.verdict() != Verdict::Ask {
            return None;
        }
        let asking = judgement.findings.iter().filter(|finding| finding.verdict == Verdict::Ask);
        asking.map(|finding| Mark::of_finding(finding, intent)).collect()
    }
}
