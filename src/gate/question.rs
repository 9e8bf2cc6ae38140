//! Puts an ask to the person, and records what the answer grants.

use std::collections::BTreeSet;

use serde_json::json;

use super::audit::AuditEvent;
use super::grants::Grant;
use super::intent::Intent;
use super::judge::{Judgement, Offer};
use super::prepared::Preview;
use super::refusal::Refusal;
use super::state::Gate;
use super::task::{Expansion, subject_of_miss};
use crate::common::call::Call;
use crate::common::state::lock;
use crate::host::{Answer, Question};
use crate::policy::Verdict;

/// A longer list of rules is more than a person can review, so it is not offered.
const MAX_GRANTS: usize = 20;
const YES_LASTS: &str = "after a yes, the task policy allows the same again until this request ends";

impl Gate {
    pub(super) async fn ask(
        &self,
        intent: &Intent,
        call_id: Option<&str>,
        preview: Option<Preview>,
        judgement: &Judgement,
        expansion: Option<Expansion>,
    ) -> Result<(), Refusal> {
        let call = &intent.call;
        let mut grants = Vec::new();
        let mut missed = Vec::new();
        for offer in judgement.findings.iter().filter_map(|finding| finding.offer.clone()) {
            match offer {
                Offer::Grant(grant) if grants.len() <= MAX_GRANTS && !grants.contains(&grant) => grants.push(grant),
                Offer::Grant(_) => {}
                Offer::Exemption(call) => missed.push(call),
            }
        }
        if grants.len() > MAX_GRANTS || !grants.iter().all(Grant::is_worth_keeping) {
            grants.clear();
        }
        let mut exempted_tools = Vec::from_iter(BTreeSet::from_iter(missed.iter().map(|call| call.tool.clone())));
        // The policy model's rules are offered in place of freeing whole tools from the task policy.
        let expansion = expansion.filter(|_| !exempted_tools.is_empty());
        exempted_tools.retain(|_| expansion.is_none());
        let mut rules: Vec<String> = grants.iter().map(Grant::to_string).collect();
        rules.dedup();
        let offer = |span: &str| {
            let granted = (!rules.is_empty()).then(|| format!("{span}: {}", rules.join("; and ")));
            let exempted = exempted_tools
                .iter()
                .map(|tool| format!("for the rest of this request: any {tool} that your own policy allows"));
            let expanded = expansion.iter().map(|_| Expansion::OFFER.to_owned());
            granted.into_iter().chain(exempted).chain(expanded).collect::<Vec<_>>().join("; and ")
        };
        let (detail, is_diff, change) = match preview {
            Some(Preview::Diff(diff, change)) => (diff, true, change),
            Some(Preview::Text(text)) => (text, false, None),
            None => (call.args.iter().map(|(name, value)| format!("{name}: {value}\n")).collect(), false, None),
        };
        let downloads =
            self.stored_grants.get().map(|_| self.layers().download_grants(intent, judgement)).unwrap_or_default();
        if !downloads.is_empty() && self.allows_downloads_from(call) {
            self.approve_downloads(missed);
            for grant in downloads {
                self.log_change(&format!("granted for this run: {grant}"), json!(grant));
                // A grant for the conversation would be stored with it, and so outlast the run.
                self.change(|layers| layers.grants.add(grant, true));
            }
            return Ok(());
        }
        let mut origins = self.layers().sightings(intent);
        for proposed in expansion.iter().flat_map(|expansion| expansion.sightings(&self.layers())) {
            if origins.iter().all(|known| known.value != proposed.value) {
                origins.push(proposed);
            }
        }
        let mut reasons = judgement.reasons();
        reasons.extend((!missed.is_empty()).then(|| YES_LASTS.to_owned()));
        reasons.extend(expansion.iter().flat_map(Expansion::reasons));
        let question = Question {
            call_id: call_id.map(str::to_owned),
            title: call.brief(),
            detail,
            is_diff,
            change,
            reasons,
            origins,
            conversation: Some(offer("for this conversation")).filter(|text| !text.is_empty()),
            always: (self.stored_grants.get().is_some() && !grants.is_empty())
                .then(|| offer("always in this workspace")),
            downloads: downloads.first().map(|_| "downloads from this host, in every workspace".to_owned()),
            is_about_policy: false,
        };
        let refused = |reason| Err(Refusal { verdict: Verdict::Deny, reason, asked: true });
        let answer = self.ask_and_log(&question).await?;
        if let (Some(expansion), Answer::Conversation | Answer::Always) = (&expansion, &answer) {
            self.expand_task(expansion, &question.title);
        }
        if answer.is_yes() {
            self.approve_misses(missed.iter().map(subject_of_miss).collect());
        } else if answer == Answer::Downloads && !downloads.is_empty() {
            self.approve_downloads(missed);
        }
        match answer {
            Answer::Once => Ok(()),
            Answer::Conversation => self.give(grants, exempted_tools, false),
            Answer::Always => self.give(grants, exempted_tools, question.always.is_some()),
            Answer::Downloads if downloads.is_empty() => refused("the user allows only downloads".to_owned()),
            Answer::Downloads => self.give(downloads, Vec::new(), true),
            Answer::No(words) if words.is_empty() => refused("the user said no".to_owned()),
            Answer::No(words) => refused(format!("the user said no: {words}")),
            Answer::Unavailable => {
                Err(Refusal::denied(format!("it needs approval and nobody can be asked: {}", judgement.reason())))
            }
        }
    }

    fn approve_downloads(&self, missed: Vec<Call>) {
        self.approve_misses(missed.into_iter().map(|call| subject_of_miss(&call.arg("method", "GET"))).collect());
    }

    /// Asks about something other than a call.
    pub async fn confirm(&self, question: &Question) -> bool {
        let _asking = self.asking.lock().await;
        let answer = self.ask_and_log(question).await;
        if let Ok(Answer::No(words)) = &answer
            && !words.is_empty()
        {
            self.remark(format!("Asked \"{}\", the user said no: {words}", question.title));
        }
        answer.is_ok_and(|answer| answer.is_yes())
    }

    /// As [`Self::confirm`], but a yes is kept as `grant`, and spares the question until that is revoked.
    pub async fn confirm_and_keep(&self, grant: Grant, question: &Question) -> bool {
        self.has_granted(&grant) || self.confirm(question).await && self.keep(grant).is_ok()
    }

    fn has_granted(&self, grant: &Grant) -> bool {
        self.layers().grants.0.iter().any(|given| given.grant == *grant)
    }

    /// Gives a grant for always.
    pub fn keep(&self, grant: Grant) -> Result<(), Refusal> {
        if self.has_granted(&grant) { Ok(()) } else { self.give(vec![grant], Vec::new(), true) }
    }

    /// Keeps something for the model to hear before its next step.
    pub fn remark(&self, text: String) {
        lock(&self.remarks).push(text);
    }

    /// What the model should hear since the last time, such as the answers to `confirm`.
    pub fn remarks(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.remarks))
    }

    /// Returns once no question is open.
    pub async fn answered(&self) {
        drop(self.asking.lock().await);
    }

    pub(super) async fn ask_and_log(&self, question: &Question) -> Result<Answer, Refusal> {
        let Question { title, detail, reasons, origins, .. } = question;
        let reasons = reasons.iter().cloned().chain(origins.iter().map(ToString::to_string)).collect();
        self.log(|| AuditEvent::Question { title: title.clone(), detail: detail.clone(), reasons })?;
        let answer = match self.answer_given_ahead(question) {
            Some(answer) => answer,
            None => self.host.ask(question).await,
        };
        if answer == Answer::Unavailable {
            self.note_waiting(question);
        }
        self.log(|| AuditEvent::Answer { title: title.clone(), answer: json!(answer) })?;
        Ok(answer)
    }

    fn give(&self, grants: Vec<Grant>, exempted_tools: Vec<String>, always: bool) -> Result<(), Refusal> {
        if let (Some(stores), Some(first)) = (self.stored_grants.get().filter(|_| always), grants.first()) {
            let saved = stores.of(first).update(|stored| stored.extend(grants.iter().cloned()));
            saved.map_err(|error| Refusal::denied(format!("the grant could not be saved: {error}")))?;
        }
        let span = if always { "always" } else { "for this conversation" };
        grants.iter().for_each(|grant| self.log_change(&format!("granted {span}: {grant}"), json!(grant)));
        for tool in &exempted_tools {
            self.log_change(&format!("{tool} is let off the task policy for this request"), json!(null));
        }
        self.change(|layers| {
            grants.into_iter().for_each(|grant| layers.grants.add(grant, always));
            layers.task.iter_mut().for_each(|task| task.exempted_tools.extend(exempted_tools.iter().cloned()));
        });
        Ok(())
    }
}
