//! Writes the gate's decisions to the audit log.

use serde_json::Value;

use super::audit::{Audit, AuditEvent};
use super::refusal::Refusal;
use super::state::Gate;
use crate::common::state::lock;
use crate::host::Event;

impl Gate {
    pub fn keep_audit(&mut self, audit: Audit) {
        self.audit = Some(audit.into());
    }

    /// Files what follows under this conversation.
    pub fn audit_as(&self, conversation: &str) {
        if let Some(audit) = &self.audit {
            lock(audit).conversation = conversation.to_owned();
        }
    }

    /// Writes an entry, if there is a log. A failure is a refusal, since nothing may run unrecorded.
    pub(super) fn log(&self, what: impl FnOnce() -> AuditEvent) -> Result<(), Refusal> {
        let Some(mut audit) = self.audit.as_ref().map(lock) else { return Ok(()) };
        let entry = audit.entry(what());
        let written = audit.journal.write(&entry);
        written.map_err(|error| Refusal::denied(format!("the audit log cannot be written: {error}")))
    }

    /// Logs a change of policy. If that fails, no call runs until it has succeeded.
    pub fn log_change(&self, text: &str, policy: Value) {
        let Some(mut audit) = self.audit.as_ref().map(lock) else { return };
        let entry = audit.entry(AuditEvent::Policy { text: text.to_owned(), policy });
        if let Err(error) = audit.journal.queue(&entry).and_then(|()| audit.journal.flush()) {
            tracing::debug!(%error, "a change of policy is not in the audit log yet, and no call runs until it is");
        }
    }

    /// Logs a change of policy and shows it.
    pub fn announce(&self, text: String, policy: Value) {
        self.log_change(&text, policy);
        self.host.event(Event::Policy { text });
    }
}
