//! A question as a permission request, and what the client's result means. Anything but a clear yes is a no.

use std::path::Path;

use agent_client_protocol_schema::v1::{
    PermissionOption, PermissionOptionKind, RequestPermissionOutcome, RequestPermissionResponse, ToolCallContent,
};
use serde_json::Value;

use super::calls;
use super::markdown::{inline, wrapping};
use crate::common::text::{clip, visible};
use crate::gate::Expansion;
use crate::host::{Answer, Question, Seen};

/// About as much of a code block's line as an editor's side panel shows.
const PANEL_COLUMNS: usize = 60;

/// One option of a question, with the answer that it stands for.
struct Choice<'a> {
    id: &'static str,
    kind: PermissionOptionKind,
    name: String,
    /// What it allows beyond this call.
    grant: Option<&'a str>,
    answer: Answer,
}

impl<'a> Choice<'a> {
    fn single(id: &'static str, kind: PermissionOptionKind, name: &str, answer: Answer) -> Self {
        Self { id, kind, name: name.into(), grant: None, answer }
    }

    fn lasting(id: &'static str, verb: &str, grant: &'a str, answer: Answer) -> Self {
        // The gate's own words come before the colon. The rest may quote the model, so `content` shows it as code.
        let span = grant.split_once(':').map_or(grant, |(span, _)| span);
        Self { id, kind: PermissionOptionKind::AllowAlways, name: format!("{verb} {span}"), grant: Some(grant), answer }
    }
}

/// The narrower comes first, since some clients take the first option of a kind.
fn choices(question: &Question) -> Vec<Choice<'_>> {
    let mut choices = vec![Choice::single("once", PermissionOptionKind::AllowOnce, "Allow once", Answer::Once)];
    if let Some(grant) = &question.conversation {
        choices.push(Choice::lasting("conversation", "Allow", grant, Answer::Conversation));
    }
    if let Some(grant) = &question.always {
        choices.push(Choice::lasting("always", "Allow", grant, Answer::Always));
    }
    if let Some(grant) = &question.downloads {
        choices.push(Choice::lasting("downloads", "Allow only", grant, Answer::Downloads));
    }
    choices.push(Choice::single("reject", PermissionOptionKind::RejectOnce, "Reject", Answer::No(String::new())));
    choices
}

pub fn options(question: &Question) -> Vec<PermissionOption> {
    choices(question).into_iter().map(|choice| PermissionOption::new(choice.id, choice.name, choice.kind)).collect()
}

/// Some clients show nothing else, so it says why in brief, with any warning about an origin first.
pub fn title(question: &Question, call: &str) -> String {
    let warnings = question.origins.iter().filter(|origin| origin.seen == Seen::Text).map(ToString::to_string);
    let why = Vec::from_iter(warnings.chain(question.reasons.iter().cloned())).join(" ");
    if why.is_empty() { call.to_owned() } else { format!("{call} · {}", inline(&clip(&why, 300))) }
}

/// Whether a yes can adopt the policy model's wider rules.
pub fn offers_expansion(question: &Question) -> bool {
    question.conversation.as_ref().is_some_and(|offer| offer.contains(Expansion::OFFER))
}

/// All that the terminal would show. Only our own lines are list items, so that a command cannot pose as a reason.
pub fn content(question: &Question, cwd: &Path) -> Vec<ToolCallContent> {
    let mut content = Vec::from_iter(question.change.iter().map(|change| calls::diff(change, cwd)));
    // An editor's own diff may not show invisible characters.
    if !question.detail.is_empty() && (content.is_empty() || visible(&question.detail) != question.detail) {
        content.push(detail(question));
    }
    let origins = question.origins.iter().map(ToString::to_string);
    let reasons = Vec::from_iter(question.reasons.iter().cloned().chain(origins));
    let grants = choices(question).into_iter().filter_map(|choice| choice.grant);
    let grants = Vec::from_iter(grants.map(|grant| format!("You can allow {grant}")));
    for items in [reasons, grants] {
        if !items.is_empty() {
            content.push(list(&items));
        }
    }
    content
}

/// A code block would hide the end of a wide line, so such text is shown in spans that wrap.
fn detail(question: &Question) -> ToolCallContent {
    let is_wide = visible(&question.detail).lines().any(|line| line.len() > PANEL_COLUMNS || line.contains('\t'));
    if question.is_diff {
        calls::text("diff", &question.detail)
    } else if is_wide {
        calls::markdown(&wrapping(&question.detail))
    } else {
        calls::text("", &question.detail)
    }
}

fn list(items: &[String]) -> ToolCallContent {
    let lines = items.iter().map(|text| format!("- {}\n", wrapping(text).replace('\n', "\n  ")));
    calls::markdown(&String::from_iter(lines))
}

/// What the client's result means. It has none if it responded with an error.
pub fn answer(question: &Question, result: Option<Value>) -> Answer {
    let answer = match result.and_then(outcome) {
        Some(RequestPermissionOutcome::Selected(selected)) => {
            let chosen = choices(question).into_iter().find(|choice| choice.id == &*selected.option_id.0);
            chosen.map(|choice| choice.answer)
        }
        Some(RequestPermissionOutcome::Cancelled) => Some(Answer::No(String::new())),
        _ => None,
    };
    // Without a clear answer nobody is known to have said no, so the model is given the rule's reason.
    answer.unwrap_or(Answer::Unavailable)
}

fn outcome(result: Value) -> Option<RequestPermissionOutcome> {
    // Serde also reads a struct from an array, and `["selected", "once"]` is no clear yes.
    if !result["outcome"]["outcome"].is_string() {
        return None;
    }
    let response: RequestPermissionResponse = serde_json::from_value(result).ok()?;
    Some(response.outcome)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_array_is_no_outcome() {
        let yes = json!({"outcome": "selected", "optionId": "once"});
        assert!(outcome(json!({"outcome": yes})).is_some());
        assert!(outcome(json!([yes])).is_none());
        assert!(outcome(json!({"outcome": ["selected", "once"]})).is_none());
    }
}
