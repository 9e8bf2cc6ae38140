//! The audit log: every verdict, question, answer and change of policy, written before anything comes of it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::intent::{Check, Intent, Scope};
use super::judgement::Judgement;
use crate::common::call::{Call, Effect, Traits};
use crate::common::secret_values::SecretValues;
use crate::common::state::Journal;
use crate::policy::Verdict;
use crate::policy::origin::Origin;

pub struct Audit {
    pub(super) journal: Journal,
    workspace: String,
    pub(super) conversation: String,
}

/// One line of the log.
#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub version: u64,
    pub time: String,
    pub workspace: String,
    pub conversation: String,
    #[serde(flatten)]
    pub what: AuditEvent,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum AuditEvent {
    Verdict(VerdictRecord),
    Question { title: String, detail: String, reasons: Vec<String> },
    Answer { title: String, answer: Value },
    Policy { text: String, policy: Value },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct VerdictRecord {
    #[serde(flatten)]
    pub call: Call,
    pub decision: Verdict,
    pub reason: String,
    /// It settles an earlier ask about the same call.
    pub settles: bool,
    /// The verdict of the policy file and its updates alone, before grants.
    pub by_policy: Verdict,
    /// A check of the call itself leaves the call out, since it may hold a whole file.
    checks: Vec<(Scope, Option<Call>)>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    unconfined: bool,
    #[serde(rename = "doubts")]
    ask_reasons: Vec<String>,
    #[serde(rename = "bars")]
    deny_reasons: Vec<String>,
    /// The origins that the verdict relied on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub origins: Vec<Origin>,
}

impl Audit {
    pub const VERSION: u64 = 1;
    pub const FILE: &str = "audit.jsonl";

    pub fn new(state: &Path, workspace: &Path, secrets: SecretValues) -> Self {
        let journal = Journal::at(state.join(Self::FILE), secrets);
        let workspace = workspace.display().to_string();
        Self { journal, workspace, conversation: String::new() }
    }

    /// A log in a file of the caller's choice, for a program that has no workspace.
    pub fn in_file(file: PathBuf) -> Self {
        Self {
            journal: Journal::at(file, SecretValues::default()),
            workspace: String::new(),
            conversation: String::new(),
        }
    }

    pub(super) fn entry(&self, what: AuditEvent) -> Entry {
        let workspace = self.workspace.clone();
        let conversation = self.conversation.clone();
        Entry { version: Self::VERSION, time: format!("{:.3}", jiff::Timestamp::now()), workspace, conversation, what }
    }
}

impl VerdictRecord {
    pub(super) fn new(intent: &Intent, judgement: &Judgement, decision: Verdict, reason: &str) -> Self {
        let stored = |check: &Check| (check.scope.clone(), (check.call != intent.call).then(|| check.call.clone()));
        Self {
            call: intent.call.clone(),
            decision,
            reason: reason.to_owned(),
            settles: false,
            by_policy: judgement.by_policy(),
            checks: intent.checks.iter().map(stored).collect(),
            unconfined: intent.traits.effect == Effect::Unconfined,
            ask_reasons: intent.ask_reasons.clone(),
            deny_reasons: intent.deny_reasons.clone(),
            origins: judgement.origins.clone(),
        }
    }

    pub(super) fn settling(intent: &Intent, judgement: &Judgement, decision: Verdict, reason: &str) -> Self {
        Self { settles: true, ..Self::new(intent, judgement, decision, reason) }
    }

    /// What was judged, with paths and shell lines as they were read at the time.
    pub fn intent(&self) -> Intent {
        let check = |(scope, call): (Scope, Option<Call>)| Check { scope, call: call.unwrap_or(self.call.clone()) };
        let checks = self.checks.iter().cloned().map(check).collect();
        Intent {
            traits: Traits {
                effect: if self.unconfined { Effect::Unconfined } else { Effect::Changes },
                ..Traits::default()
            },
            checks,
            ask_reasons: self.ask_reasons.clone(),
            deny_reasons: self.deny_reasons.clone(),
            ..Intent::indirect(self.call.clone())
        }
    }
}
