//! A question as a permission request, and what the client's result means. Anything but a clear yes is a no.

use std::path::Path;

use serde_json::{Value, json};

use super::calls;
use super::markdown::{inline, wrapping};
use crate::common::text::{clip, visible};
use crate::gate::Expansion;
use crate::host::{Answer, Question, Seen};

/// About as much of a code block's line as an editor's side panel shows.
const PANEL_COLUMNS: usize = 60;

struct Choice<'a> {
    id: &'static str,
    kind: &'static str,
    name: String,
    /// What it allows beyond this call.
    grant: Option<&'a str>,
    answer: Answer,
}

/// The narrower comes first, since some clients take the first option of a kind.
fn choices<'a>(question: &'a Question) -> Vec<Choice<'a>> {
    let lasting = |id, verb, grant: &'a Option<String>, answer| {
        // The gate's own words come before the colon. The rest may quote the model, and is shown as code.
        let span = grant.as_ref()?.split(':').next()?;
        Some(Choice { id, kind: "allow_always", name: format!("{verb} {span}"), grant: grant.as_deref(), answer })
    };
    let single = |id, kind, name: &str, answer| Some(Choice { id, kind, name: name.into(), grant: None, answer });
    let all = [
        single("once", "allow_once", "Allow once", Answer::Once),
        lasting("conversation", "Allow", &question.conversation, Answer::Conversation),
        lasting("always", "Allow", &question.always, Answer::Always),
        lasting("downloads", "Allow only", &question.downloads, Answer::Downloads),
        single("reject", "reject_once", "Reject", Answer::No(String::new())),
    ];
    all.into_iter().flatten().collect()
}

pub fn options(question: &Question) -> Value {
    let option = |choice: Choice<'_>| json!({"optionId": choice.id, "name": choice.name, "kind": choice.kind});
    choices(question).into_iter().map(option).collect()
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
pub fn content(question: &Question, cwd: &Path) -> Value {
    let mut content = Vec::from_iter(question.change.iter().map(|change| calls::diff(change, cwd)));
    // An editor's own diff may not show invisible characters.
    if !question.detail.is_empty() && (content.is_empty() || visible(&question.detail) != question.detail) {
        let is_wide = visible(&question.detail).lines().any(|line| line.len() > PANEL_COLUMNS || line.contains('\t'));
        content.push(match question.is_diff {
            true => calls::text("diff", &question.detail),
            false if is_wide => calls::markdown(&wrapping(&question.detail)),
            false => calls::text("", &question.detail),
        });
    }
    let reasons = question.reasons.iter().cloned().chain(question.origins.iter().map(ToString::to_string));
    let grants = choices(question).into_iter().filter_map(|choice| Some(format!("You can allow {}", choice.grant?)));
    let parts = [Vec::from_iter(reasons), Vec::from_iter(grants)];
    let item = |text: &String| format!("- {}\n", wrapping(text).replace('\n', "\n  "));
    let list = |texts: &Vec<String>| calls::markdown(&String::from_iter(texts.iter().map(item)));
    content.extend(parts.iter().filter(|texts| !texts.is_empty()).map(list));
    content.into()
}

pub fn answer(question: &Question, result: Option<Value>) -> Answer {
    let outcome = &result.unwrap_or_default()["outcome"];
    let chosen = choices(question).into_iter().find(|choice| outcome["optionId"] == choice.id);
    match (outcome["outcome"].as_str(), chosen) {
        (Some("selected"), Some(choice)) => choice.answer,
        (Some("cancelled"), _) => Answer::No(String::new()),
        // Nobody is known to have said no, so the model is given the rule's reason.
        _ => Answer::Unavailable,
    }
}
