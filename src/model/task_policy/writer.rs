//! Asks the policy model, and reads its replies.

use std::sync::Arc;

use serde_json::{Value, json};

use super::blind::{Prompt, SeenCall, TrustedInput};
use super::scope::{ScopeError, TaskScope};
use crate::common::call::ToolDefinition;
use crate::common::text::clip;
use crate::gate::Scoped;
use crate::model;
use crate::model::exchange::{Model, Reply, Request};
use crate::model::message::Message;
use crate::policy::{Policy, PolicyError, Verdict};

/// An invalid proposal goes back this many times.
const CORRECTIONS: usize = 2;

/// The policy model: a client, and the name of the model to ask there.
#[derive(Clone)]
pub struct PolicyWriter {
    pub model: Arc<dyn Model>,
    pub name: String,
}

/// What the policy model wrote, as far as it can be used.
pub struct Proposal {
    pub policy: Policy,
    /// Absent if it wrote rules alone.
    pub scoped: Option<Scoped>,
    /// Why it did not load as written, in which case `policy` is the part that is safe to keep.
    pub fault: Option<PolicyError>,
    /// The tools after which it wants to consider an update. Absent if it gave neither a list nor a scope.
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
    #[error("neither `scope` nor `policy` is given")]
    NoPolicy,
    #[error(transparent)]
    Scope(#[from] ScopeError),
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
        self.propose(trusted.first_policy(), trusted).await
    }

    /// Anything but a clear yes is a no, which leaves the policy as it is.
    pub(super) async fn wants_update(&self, trusted: &TrustedInput, call: &SeenCall, refused: bool) -> bool {
        let prompt = trusted.decide_update(call, refused);
        let reply = self.ask(&prompt).await;
        let answered = reply.is_ok();
        let wanted = reply.is_ok_and(|reply| arguments(&reply).is_ok_and(|value| value["update"] == true));
        tracing::debug!(refused, answered, wanted, "the policy model was asked whether an update may help");
        wanted
    }

    /// A whole policy serves the task better than part of one, so a part is used only when corrections have failed.
    pub(super) async fn propose(&self, mut prompt: Prompt, trusted: &TrustedInput) -> Result<Proposal, WriterError> {
        if self.name.to_lowercase().contains("gemini") {
            // Gemini is said to leave an object empty if its schema lists no properties, which would drop `conditions`.
            prompt.function.parameters["properties"]["policy"] =
                json!({"type": "string", "description": "The policy, as JSON text"});
        }
        let mut fault = String::new();
        let mut partial = None;
        let mut revisit_after = None;
        for corrections in 0..=CORRECTIONS {
            let reply = match self.ask(&prompt).await {
                Ok(reply) => reply,
                Err(error) => return partial.ok_or(error.into()),
            };
            match arguments(&reply).and_then(|value| proposal(value, trusted)) {
                Ok(mut proposal) => {
                    // A correction may repeat only the policy.
                    revisit_after = proposal.revisit_after.or(revisit_after);
                    let usual = proposal.scoped.as_ref().map(|_| Vec::new());
                    proposal.revisit_after = revisit_after.clone().or(usual);
                    let Some(error) = &proposal.fault else { return Ok(proposal) };
                    fault = error.to_string();
                    partial = Some(proposal).filter(Proposal::permits_something).or(partial);
                }
                Err(error) => fault = error.to_string(),
            }
            tracing::debug!(corrections, has_part = partial.is_some(), "the policy model's proposal does not load");
            ask_for_correction(&mut prompt, &reply, &fault);
        }
        partial.ok_or(WriterError::Unusable(fault))
    }

    async fn ask(&self, prompt: &Prompt) -> Result<Reply, model::Error> {
        let functions = std::slice::from_ref(&prompt.function);
        let request = Request { model: &self.name, messages: &prompt.messages, functions };
        self.model.complete(request, &|_| {}).await
    }
}

/// Adds `reply` to the prompt, and answers it with its `fault`.
fn ask_for_correction(prompt: &mut Prompt, reply: &Reply, fault: &str) {
    let content = format!("That policy does not load: {fault}. Call set_policy again, with it corrected.");
    prompt.messages.push(reply.to_message());
    // A service refuses a history in which a call has no result.
    for call in &reply.tool_calls {
        prompt.messages.push(Message::result(&call.id, &content));
    }
    if reply.tool_calls.is_empty() {
        prompt.messages.push(Message::user(content));
    }
}

/// The function call's arguments, or the same JSON in the text.
fn arguments(reply: &Reply) -> Result<Value, WriterError> {
    let braced = || reply.content.get(reply.content.find('{')?..=reply.content.rfind('}')?);
    let text = reply.tool_calls.first().map(|call| call.arguments.as_str()).or_else(braced);
    crate::common::json::parse(text.ok_or(WriterError::NoCall)?).map_err(WriterError::Json)
}

/// An argument of `set_policy`, which a model may have written as JSON text.
fn take(arguments: &mut Value, name: &str) -> Result<Option<Value>, WriterError> {
    match arguments.get_mut(name).map(Value::take) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) if text.trim().is_empty() => Ok(None),
        Some(Value::String(text)) => crate::common::json::parse(&text).map(Some).map_err(WriterError::Json),
        value => Ok(value),
    }
}

/// Reads the arguments of `set_policy`: a scope, rules, or both.
fn proposal(mut arguments: Value, trusted: &TrustedInput) -> Result<Proposal, WriterError> {
    let form = take(&mut arguments, "scope")?.filter(|_| trusted.takes_scope());
    let written = take(&mut arguments, "policy")?.or(form.as_ref().map(|_| json!({}))).ok_or(WriterError::NoPolicy)?;
    let mut proposal = rules(written.clone(), &trusted.tools)?;
    // A list that cannot be read is no reason to refuse the policy.
    let revisit_after = take(&mut arguments, "revisit_after").ok().flatten();
    proposal.revisit_after = revisit_after.and_then(|list| serde_json::from_value(list).ok());
    let unusable = |error: PolicyError| WriterError::Unusable(error.to_string());
    if let Some(form) = form {
        let scope = TaskScope::read(&form)?;
        let own = Vec::from_iter(proposal.policy.tools().map(|(tool, _)| tool.to_owned()));
        let mut scoped = Scoped { line: scope.to_string(), written: json!({"scope": form}), own_tools: own };
        if !scoped.own_tools.is_empty() {
            scoped.line += &format!(" Rules of its own decide {}.", scoped.own_tools.join(", "));
            scoped.written["policy"] = proposal.policy.to_value();
        }
        // A tool whose rules were dropped as broken must not fall back on the scope, which may allow more.
        let is_left = |tool: &str| written.get(tool).is_none() && trusted.tools.iter().any(|it| it.name() == tool);
        proposal.policy = scope.policy().map_err(unusable)?.only(is_left).overridden(proposal.policy);
        proposal.scoped = Some(scoped);
    }
    // A generated policy may be used alone, where nothing else would allow the tools that its author was not told of.
    let lookups = trusted.tools.iter().filter(|tool| tool.is_lookup()).map(|tool| (tool.name(), json!({})));
    proposal.policy = Policy::from_value(&lookups.collect()).map_err(unusable)?.overridden(proposal.policy);
    Ok(proposal)
}

/// What can be used of the argument `policy`.
fn rules(mut written: Value, tools: &[ToolDefinition]) -> Result<Proposal, WriterError> {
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
    Ok(Proposal { policy: policy.only(exists).sanitized(), scoped: None, fault, revisit_after: None, dropped })
}
