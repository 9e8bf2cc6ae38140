//! Settles a proposal: a confined one applies at once, and any other goes to the approver.

use std::sync::Arc;

use super::TaskPolicyManager;
use super::blind::SeenCall;
use super::sighted::UntrustedResult;
use super::writer::{Proposal, WriterError};
use crate::common::call::{RUN_COMMAND, ToolDefinition, WRITE_FILE};
use crate::gate::{Approval, Expansion, Scoped};
use crate::host::Question;
use crate::model;
use crate::policy::Policy;
use crate::policy::prover::{self, Comparison};

impl TaskPolicyManager {
    /// Puts a request's first policy in force. `is_acting` says whether the policy model is also the acting model.
    pub(super) async fn adopt_first(&self, proposal: Result<Proposal, WriterError>, is_acting: bool) {
        let (policy, scoped) = match proposal {
            Ok(proposal) => self.binding_part(proposal),
            Err(fault) => {
                let text = format!("no usable task policy, so calls that need one are asked about: {fault}");
                // The acting model's own request ends in the same message, which the person should see once.
                let is_repeat = is_acting && matches!(fault, WriterError::Model(model::Error::UnknownModel(_)));
                return if is_repeat { self.log(&text) } else { self.warn(text) };
            }
        };
        let tools: Vec<&str> = policy.tools().map(|(tool, _)| tool).collect();
        if self.review_first {
            let detail = describe(&Policy::default(), &policy, scoped.as_ref(), &tools);
            let question =
                Question { title: "The task policy for this request".to_owned(), detail, ..Question::default() };
            if !self.gate.confirm(&question).await {
                return self.gate.note_task("task policy refused, so calls that need one are asked about".into(), None);
            }
        }
        let covered = if tools.is_empty() { "reading only".to_owned() } else { tools.join(", ") };
        let line = scoped.as_ref().map_or(format!("task policy from your request: {covered}"), |it| it.line.clone());
        self.gate.replace_task_policy(None, &policy, scoped, line);
    }

    /// Tells the person what was dropped from `proposal`, and returns its rules for the tools that are not exempt.
    fn binding_part(&self, proposal: Proposal) -> (Arc<Policy>, Option<Scoped>) {
        if let Some(warning) = proposal.warning() {
            self.warn(warning);
        }
        (Arc::new(proposal.policy.only(|tool| !self.settings.exempts(tool))), proposal.scoped)
    }

    /// Settles an update, unless it is an expansion that the person must approve. That is returned.
    pub(super) async fn adopt_update(
        &self,
        old: Arc<Policy>,
        proposal: Proposal,
        tools: Arc<[ToolDefinition]>,
        call: &SeenCall,
    ) -> Option<Expansion> {
        let (new, scoped) = self.binding_part(proposal);
        let [before, after] = [&old, &new].map(|policy| Policy::clone(policy).made_explicit(&tools));
        let changed: Vec<&str> =
            old.tools_with(&new).into_iter().filter(|tool| !before.changes(&after, tool).is_empty()).collect();
        if changed.is_empty() {
            return None;
        }
        let mut open = Vec::new();
        for &tool in &changed {
            if let Some(doubt) = why_not_confined(old.clone(), new.clone(), tools.clone(), tool).await {
                open.push((tool.to_owned(), doubt));
            }
        }
        tracing::debug!(
            ?changed,
            not_confined = open.len(),
            "an update of the task policy is compared with the old one"
        );
        if open.is_empty() {
            let what = scoped.as_ref().map_or(changed.join(", "), |scoped| scoped.line.clone());
            let note = format!("task policy narrowed after {} (proved): {what}", call.brief);
            self.gate.replace_task_policy(Some(&old), &new, scoped, note);
            return None;
        }
        let rules = describe(&old, &new, scoped.as_ref(), &changed);
        let (tools, examples) = open.into_iter().unzip();
        let expansion = Expansion { old, new, scoped, tools, rules, examples };
        let any = |approval| expansion.tools.iter().any(|tool| self.settings.approver_of(tool) == approval);
        if !any(Approval::Deny) && any(Approval::Human) {
            return Some(expansion);
        }
        self.settle(&expansion, call, !any(Approval::Deny));
        None
    }

    /// Asks the person about an expansion that a result prompted.
    pub(super) async fn ask_about(&self, expansion: Expansion, call: &SeenCall, result: &UntrustedResult) {
        let cause = format!("prompted by the result of {}: {}", call.brief, result.excerpt());
        let question = Question {
            title: format!("The policy model wants to allow more: {}", expansion.tools.join(", ")),
            detail: expansion.rules.clone(),
            reasons: expansion.examples.iter().cloned().chain([cause]).collect(),
            origins: expansion.sightings(&self.gate.layers()),
            call_id: result.call_id.clone(),
            is_about_policy: true,
            ..Question::default()
        };
        self.settle(&expansion, call, self.gate.confirm(&question).await);
    }

    fn settle(&self, expansion: &Expansion, call: &SeenCall, is_approved: bool) {
        tracing::debug!(tools = ?expansion.tools, is_approved, "an expansion of the task policy is settled");
        if is_approved {
            return self.gate.expand_task(expansion, &call.brief);
        }
        let after = &call.brief;
        let examples = expansion.examples.join("; ");
        self.gate.note_task(format!("expansion after {after} refused, the task policy stays; {examples}"), None);
    }
}

/// Nothing if `new` is proved to allow no call of `tool` that `old` does not. A prover that crashes has proved nothing.
async fn why_not_confined(
    old: Arc<Policy>,
    new: Arc<Policy>,
    tools: Arc<[ToolDefinition]>,
    tool: &str,
) -> Option<String> {
    let name = tool.to_owned();
    let proving = tokio::task::spawn_blocking(move || prover::compare_tool(&old, &new, &name, &as_judged(&tools)));
    let compared = proving.await.unwrap_or_else(|crash| Comparison::Unknown(crash.to_string()).into());
    match compared.comparison {
        Comparison::Confined => None,
        Comparison::Expansion(witness) => {
            let example = witness.call.shown() + &prover::assuming(&compared.origins);
            Some(format!("newly allowed, for example: {example}"))
        }
        Comparison::Unknown(why) => Some(format!("{tool} could not be proved confined: {why}")),
    }
}

/// How the rules for `tools` change. A scope's line says that better than the patterns that it compiles to.
fn describe(old: &Policy, new: &Policy, scoped: Option<&Scoped>, tools: &[&str]) -> String {
    let Some(Scoped { line, own_tools, .. }) = scoped else {
        return tools.iter().map(|tool| describe_tool(old, new, tool)).collect();
    };
    let own = tools.iter().filter(|tool| own_tools.iter().any(|own| own == **tool));
    let changes: String = own.map(|tool| describe_tool(old, new, tool)).collect();
    format!("{line}\n{changes}")
}

fn describe_tool(old: &Policy, new: &Policy, tool: &str) -> String {
    let mut lines = old.changes(new, tool);
    lines.extend(old.written_changes(new, tool, &lines));
    format!("{tool}\n  {}\n", lines.join("\n  "))
}

/// The calls that the gate judges, which is more than the tools accept: a redirect is a write without `content`.
fn as_judged(tools: &[ToolDefinition]) -> Vec<ToolDefinition> {
    tools.iter().map(loosen).collect()
}

fn loosen(tool: &ToolDefinition) -> ToolDefinition {
    let mut parameters = tool.parameters().clone();
    match tool.name() {
        WRITE_FILE => parameters["required"] = serde_json::json!(["file_path"]),
        // The text of a command that is only a redirect is empty.
        RUN_COMMAND => parameters["properties"]["command"] = serde_json::json!({"type": "string"}),
        _ => {}
    }
    let mut loosened = ToolDefinition::new(tool.name(), "", parameters);
    loosened.traits = tool.traits;
    loosened
}
