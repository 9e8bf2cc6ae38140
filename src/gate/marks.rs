//! In a draft, a question about its own files or repository is put off: the change goes ahead, and is marked.
//!
//! Invariant: only what stays inside the draft is marked, and the mark is stored before the change is permitted.

use serde::{Deserialize, Serialize};

use super::intent::Intent;
use super::judgement::{Finding, Offer};
use super::layers::Layers;
use crate::common::call::{Call, EDIT_FILE, GIT_REMOTE, GIT_WRITE, KEEP_CHANGES, REMOVE, WRITE_FILE};
use crate::policy::Verdict;

/// A change that needs the person's yes when the draft is applied.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    call: Call,
    pub reason: String,
    /// The policy file asked. It is asked again at the review, since it may have changed.
    is_of_policy_file: bool,
}

impl Mark {
    /// For a file that needs a yes whatever its checks say.
    pub fn of_file(path: &str, reason: String) -> Self {
        Self { call: Call::with(WRITE_FILE, "file_path", path), reason, is_of_policy_file: false }
    }

    /// Nothing if it is about a repository.
    pub fn file(&self) -> Option<&str> {
        self.call.text("file_path").filter(|path| !path.split('/').any(|name| name == ".git"))
    }

    /// Whether it holds under the layers as they are now. What a removal loses is worked out afresh instead.
    pub fn stands(&self, layers: &Layers) -> bool {
        let is_allowed = || layers.judge(&Intent::plain(self.call.clone())).verdict() == Verdict::Allow;
        !self.is_of_policy_file || self.call.tool != REMOVE && !is_allowed()
    }

    pub(super) fn of_finding(finding: &Finding, intent: &Intent) -> Option<Self> {
        let call = finding.asks_about.as_ref().filter(|call| stays_inside(call, intent))?;
        let is_of_policy_file = match finding.offer.as_ref()? {
            // A doubt says that the checks do not tell the whole story, as with a hook that git would run.
            Offer::Grant(grant) if grant.asker.starts_with("doubt: ") => return None,
            Offer::Grant(grant) => grant.asker.starts_with("file: "),
            Offer::Exemption(_) => false,
        };
        Some(Self { call: call.clone(), reason: finding.reason.clone(), is_of_policy_file })
    }
}

fn stays_inside(check: &Call, intent: &Intent) -> bool {
    // Another program's tool may do more than write the file that it names.
    if !intent.traits.is_builtin && intent.call.tool != KEEP_CHANGES {
        return false;
    }
    match check.tool.as_str() {
        // `*` stands for a path that only the shell can work out.
        WRITE_FILE | EDIT_FILE | REMOVE => check.text("file_path").is_some_and(|it| !it.starts_with('/') && it != "*"),
        GIT_WRITE => {
            check.text("subcommand") != Some("push") && intent.checks.iter().all(|it| it.call.tool != GIT_REMOTE)
        }
        _ => false,
    }
}
