//! What the person changes during a conversation, and what the gate must remember when one is picked up again.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::grants::Grant;
use super::layers::{Cause, Layers, Triggered};
use super::state::Gate;
use crate::common::state::{hex_digest, lock};
use crate::policy::Policy;

/// The restrictions and grants that a conversation has picked up.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ConversationLayers {
    triggered: Vec<Triggered>,
    grants: Vec<Grant>,
}

impl Layers {
    /// What a stored conversation must keep of these layers.
    pub fn acquired(&self) -> ConversationLayers {
        let grants = self.grants.0.iter().filter(|given| !given.always).map(|given| given.grant.clone());
        ConversationLayers { triggered: self.triggered.clone(), grants: grants.collect() }
    }

    /// Adds what is not in force yet.
    pub fn merge(&mut self, ConversationLayers { triggered, grants }: ConversationLayers) {
        for update in triggered {
            let is_in_force = if update.is_plan() { self.is_planning() } else { self.has_fired(&update.policy) };
            if !is_in_force {
                self.triggered.push(update);
            }
        }
        for grant in grants {
            self.grants.add(grant, false);
        }
    }
}

impl Gate {
    /// Forgets what lasts for one conversation. Plan mode is the person's to end.
    pub fn clear(&self) {
        self.log_change("the conversation's restrictions and grants were cleared", json!(null));
        self.change(|layers| {
            layers.grants.0.retain(|given| given.always);
            layers.triggered.retain(Triggered::is_plan);
            layers.task = None;
            layers.origins = Arc::default();
        });
        *lock(&self.last) = None;
    }

    /// Puts back in force what a conversation had picked up, and tells the person of each restriction.
    pub fn restore(&self, acquired: ConversationLayers) {
        for update in &acquired.triggered {
            self.announce(format!("still restricted since {}", update.cause), update.policy.to_value());
        }
        for grant in &acquired.grants {
            self.log_change(&format!("still granted for this conversation: {grant}"), json!(grant));
        }
        self.change(|layers| layers.merge(acquired));
    }

    /// Puts in force every update that could have fired, for when it is not known which did.
    pub fn fire_all(&self, cause: &str) {
        tracing::debug!("it is not known which updates had fired, so all are put in force");
        let mut open = vec![self.layers().file.clone()];
        while let Some(policy) = open.pop() {
            for update in policy.tools().flat_map(|(_, rules)| rules).filter_map(|rule| rule.update.clone()) {
                open.push(update.clone());
                if !self.layers().has_fired(&update) {
                    let triggered = vec![Triggered { policy: update, cause: Cause::Update(cause.to_owned()) }];
                    self.restore(ConversationLayers { triggered, grants: Vec::new() });
                }
            }
        }
    }

    /// Makes `policy`, which goes by `name`, the policy file.
    pub fn load(&self, name: &str, policy: Policy) {
        let digest = hex_digest(policy.to_value().to_string().as_bytes());
        tracing::debug!(?name, sha256 = digest, "a policy file is put in force");
        self.log_change(&format!("the policy file is {name}"), json!({"sha256": digest}));
        self.change(|layers| layers.file = Arc::new(policy));
    }

    /// Sets or removes plan mode's layer.
    pub fn plan(&self, policy: Option<Policy>) {
        self.log_change(if policy.is_some() { "plan mode is on" } else { "plan mode is off" }, json!(policy));
        self.change(|layers| {
            layers.triggered.retain(|known| !known.is_plan());
            if let Some(policy) = policy {
                layers.triggered.push(Triggered { policy: Arc::new(policy), cause: Cause::PlanMode });
            }
        });
    }

    /// Takes a grant back, here and where it is stored.
    pub fn revoke(&self, grant: &Grant) -> io::Result<()> {
        self.change(|layers| layers.grants.0.retain(|given| given.grant != *grant));
        self.announce(format!("revoked: {grant}"), json!(grant));
        let Some(stores) = self.stored_grants.get() else { return Ok(()) };
        stores.of(grant).update(|stored| stored.retain(|known| known != grant))
    }
}
