//! Asks the policy model, and reads its replies.

use std::sync::Arc;

use serde_json::Value;

use super::blind::{Prompt, SeenCall, TrustedInput};
use crate::common::call::ToolDefinition;
use crate::common::text::clip;
use crate::model::{self, Message, Model, Reply, Request};
use crate::policy::{Policy, PolicyError, Verdict};

/// An invalid proposal goes back this many times.
const CORRECTIONS: usize = 2;

#[derive(Clone)]
pub struct PolicyWriter {
    pub model: Arc<dyn Model>,
    pub name: String,
}

/// What the policy model wrote, as far as it can be used.
pub struct Proposal {
    pub policy: Policy,
    /// Why it did not load as written, in which case `policy` is the part that is safe to keep.
    pub fault: Option<PolicyError>,
    /// The tools after which it wants to consider an update. Absent if it gave no list of names.
    pub(super) revisit_after: Option<Vec<String>>,
    dropped: Vec<String>,
}

/// Why there is no proposal.
#[derive(Debug, thiserror::Error)]
pub enum WriterError {
    #[error(transparent)]
    Model(#[from] model::Error),
    #[error("no function was called")]
    NoCall,
    #[error("invalid JSON: {0}")]
    Json(serde_json::Error),
    #[error("the argument `policy` is missing")]
    NoPolicy,
    /// What was wrong with its last reply.
    #[error("{0}")]
    Unusable(String),
}

impl Proposal {
    /// Tells the person what the model wrote and `policy` lacks.
    pub fn warning(&self) -> Option<String> {
        let dropped = clip(&self.dropped.join("; "), 2000);
        (!dropped.is_empty()).then(|| format!("dropped from the policy model's proposal: {dropped}"))
    }

    fn permits_something(&self) -> bool {
        self.policy.tools().flat_map(|(_, rules)| rules).any(|rule| rule.verdict >= Verdict::Ask)
    }
}

impl PolicyWriter {
    /// A task policy from the person's words alone.
    pub async fn first_policy(&self, trusted: &TrustedInput) -> Result<Proposal, WriterError> {
        self.propose(trusted.first_policy(), &trusted.tools).await
    }

    /// Anything but a clear yes is a no, which leaves the policy as it is.
    pub(super) async fn wants_update(&self, trusted: &TrustedInput, call: &SeenCall, refused: bool) -> bool {
        let prompt = trusted.decide_update(call, refused);
        self.ask(&prompt).await.is_ok_and(|reply| arguments(&reply).is_ok_and(|value| value["update"] == true))
    }

    /// A whole policy serves the task better than part of one, so a part is used only when corrections have failed.
    pub(super) async fn propose(&self, mut prompt: Prompt, tools: &[ToolDefinition]) -> Result<Proposal, WriterError> {
        let (mut fault, mut partial, mut revisit_after) = (String::new(), None, None);
        for _ in 0..=CORRECTIONS {
            let reply = match self.ask(&prompt).await {
                Ok(reply) => reply,
                Err(error) => return partial.ok_or(error.into()),
            };
            match arguments(&reply).and_then(|value| proposal(value, tools)) {
                Ok(mut proposal) => {
                    // A correction may repeat only the policy.
                    revisit_after = proposal.revisit_after.or(revisit_after);
                    proposal.revisit_after = revisit_after.clone();
                    let Some(error) = &proposal.fault else { return Ok(proposal) };
                    fault = error.to_string();
                    partial = Some(proposal).filter(Proposal::permits_something).or(partial);
                }
                Err(error) => fault = error.to_string(),
            }
            let content = format!("That policy does not load: {fault}. Call set_policy again, with it corrected.");
            prompt.messages.push(reply.to_message());
            let ids = reply.tool_calls.iter().map(|call| call.id.clone());
            let results = ids.map(|call_id| Message::result(call_id, &content));
            prompt.messages.extend(results);
            prompt.messages.extend(reply.tool_calls.is_empty().then_some(Message::user(content)));
        }
        partial.ok_or(WriterError::Unusable(fault))
    }

    async fn ask(&self, prompt: &Prompt) -> Result<Reply, model::Error> {
        let functions = std::slice::from_ref(&prompt.function);
        let request = Request { model: &self.name, messages: &prompt.messages, functions };
        self.model.complete(request, &|_| {}).await
    }
}

/// The function call's arguments, or the same JSON in the text.
fn arguments(reply: &Reply) -> Result<Value, WriterError> {
    let braced = || reply.content.get(reply.content.find('{')?..=reply.content.rfind('}')?);
    let text = reply.tool_calls.first().map(|call| call.arguments.as_str()).or_else(braced);
    crate::common::json::parse(text.ok_or(WriterError::NoCall)?).map_err(WriterError::Json)
}

fn proposal(mut arguments: Value, tools: &[ToolDefinition]) -> Result<Proposal, WriterError> {
    let mut written = match arguments.get_mut("policy").ok_or(WriterError::NoPolicy)?.take() {
        Value::String(text) => crate::common::json::parse(&text).map_err(WriterError::Json)?,
        value => value,
    };
    // Dropped before loading, so that a fault in what is dropped anyway costs no round trip.
    for entry in written.as_object_mut().into_iter().flat_map(|tools| tools.values_mut()) {
        let rules = match entry {
            Value::Array(rules) => rules.as_mut_slice(),
            rule => std::slice::from_mut(rule),
        };
        for rule in rules.iter_mut().filter_map(Value::as_object_mut).filter(|rule| rule.contains_key("effect")) {
            rule.retain(|field, _| field != "update" && field != "reason");
        }
    }
    let (policy, mut dropped, fault) = match Policy::from_value(&written).and_then(|it| it.fit(tools).map(|_| it)) {
        Ok(policy) => (policy, Vec::new(), None),
        Err(fault) => {
            let (policy, dropped) =
                Policy::salvage(&written, tools).ok_or_else(|| WriterError::Unusable(fault.to_string()))?;
            (policy, dropped, Some(fault))
        }
    };
    let exists = |name: &str| tools.iter().any(|tool| tool.name() == name);
    let unknown = policy.tools().filter(|(name, _)| !exists(name));
    dropped.extend(unknown.map(|(name, _)| format!("all rules for {name} (the agent has no such tool)")));
    let revisit_after = match arguments["revisit_after"].take() {
        Value::String(text) => serde_json::from_str(&text).ok(),
        value => serde_json::from_value(value).ok(),
    };
    Ok(Proposal { policy: policy.sanitized(exists), fault, revisit_after, dropped })
}
