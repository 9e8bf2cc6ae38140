//! Why a call does not run.

use crate::policy::Verdict;

/// Why a call does not run.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
#[non_exhaustive]
pub struct Refusal {
    /// [`Verdict::Deny`], or [`Verdict::Terminate`] if nothing further may run either.
    pub verdict: Verdict,
    /// In plain words.
    pub reason: String,
    /// Whether the person was asked.
    pub asked: bool,
}

impl Refusal {
    pub(crate) fn denied(reason: impl ToString) -> Self {
        Self { verdict: Verdict::Deny, reason: reason.to_string(), asked: false }
    }

    /// What to tell a model.
    pub fn for_model(&self) -> String {
        let next = match self.verdict {
            Verdict::Terminate => "The session has been ended.",
            _ => "Do not try to get around this. Carry on with the user's task another way, or say what you need.",
        };
        format!("Denied, not run: {}.\n{next}", self.reason.trim_end_matches('.'))
    }
}
