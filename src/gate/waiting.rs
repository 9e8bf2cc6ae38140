//! Questions that found nobody to ask, and answers that were given before their question came.
//!
//! Invariant: an answer given ahead is used once, and only for a question that shows the very same as the one answered.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::common::call::Call;
use crate::host::{Answer, Question};
use crate::policy::Policy;

/// A front end that never collects them must not grow for ever.
pub(super) const MAX_WAITING: usize = 100;

/// A question that found nobody to ask.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Waiting {
    pub title: String,
    pub detail: String,
    pub(super) is_diff: bool,
    pub reasons: Vec<String>,
    pub(super) conversation: Option<String>,
    pub(super) always: Option<String>,
    pub(super) downloads: Option<String>,
    /// The model's call that gave rise to it, and that a yes runs again.
    pub call: Option<Call>,
    #[serde(skip)]
    pub call_id: Option<String>,
    /// It binds the call when that runs again.
    pub(super) task: Option<StoredTask>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct StoredTask {
    pub(super) policy: Option<Arc<Policy>>,
    pub(super) exempt: BTreeSet<String>,
}

/// A host from which commands may download until Progent ends.
#[derive(Debug, Clone)]
pub struct DownloadHost {
    /// As `connect` spells it.
    pub host: String,
    /// Without one, any port.
    pub port: Option<u16>,
}

#[derive(Default)]
pub(super) struct Unattended {
    pub(super) waiting: Vec<Waiting>,
    pub(super) answered: Vec<(Waiting, Answer)>,
    pub(super) download_hosts: Vec<DownloadHost>,
}

impl Waiting {
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.title == other.title && self.call == other.call
    }

    pub(super) fn question(&self) -> Question {
        let reruns = self.call.iter().map(|call| format!("this has waited for you; a yes runs {}", call.brief()));
        Question {
            title: self.title.clone(),
            detail: self.detail.clone(),
            is_diff: self.is_diff,
            reasons: self.reasons.iter().cloned().chain(reruns).collect(),
            conversation: self.conversation.clone(),
            always: self.always.clone(),
            downloads: self.downloads.clone(),
            ..Question::default()
        }
    }
}
