//! Puts an ask to the person, and records what the answer grants.

use std::collections::BTreeSet;

use serde_json::json;

use super::audit::AuditEvent;
use super::grants::Grant;
use super::intent::Intent;
use super::judgement::{Judgement, Offer};
use super::prepared::Preview;
use super::refusal::Refusal;
use super::state::Gate;
use super::task::{Expansion, subject_of_miss};
use crate::common::call::Call;
use crate::common::state::lock;
use crate::host::{Answer, Question, Sighting};
use crate::policy::Verdict;

/// A longer list of rules is more than a person can review, so it is not offered.
const MAX_GRANTS: usize = 20;
const YES_LASTS: &str = "after a yes, the task policy allows the same again until this request ends";

/// What a question offers beyond a yes to the one call.
struct Offers {
    grants: Vec<Grant>,
    /// The checks that the task policy did not allow.
    missed: Vec<Call>,
    /// The tools that a lasting answer frees from the task policy.
    exempted_tools: Vec<String>,
    /// The policy model's rules, which are offered in place of freeing whole tools.
    expansion: Option<Expansion>,
    /// What the answer `d` would grant.
    downloads: Vec<Grant>,
}

impl Offers {
    fn new(judgement: &Judgement, expansion: Option<Expansion>, downloads: Vec<Grant>) -> Self {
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
        let expansion = if missed.is_empty() { None } else { expansion };
        let mut exempted_tools = Vec::new();
        if expansion.is_none() {
            exempted_tools.extend(BTreeSet::from_iter(missed.iter().map(|call| call.tool.clone())));
        }
        Self { grants, missed, exempted_tools, expansion, downloads }
    }

    /// What a lasting answer would give, in words. `span` says how long its grants last.
    fn describe(&self, span: &str) -> String {
        let mut rules: Vec<String> = self.grants.iter().map(Grant::to_string).collect();
        rules.dedup();
        let mut parts = Vec::new();
        if !rules.is_empty() {
            parts.push(format!("{span}: {}", rules.join("; and ")));
        }
        for tool in &self.exempted_tools {
            parts.push(format!("for the rest of this request: any {tool} that your own policy allows"));
        }
        if self.expansion.is_some() {
            parts.push(Expansion::OFFER.to_owned());
        }
        parts.join("; and ")
    }
}

impl Gate {
    /// Asks the person about a call, and puts in force what the answer grants. Any answer but a yes is a refusal.
    pub(super) async fn ask(
        &self,
        intent: &Intent,
        call_id: Option<&str>,
        preview: Option<Preview>,
        judgement: &Judgement,
        expansion: Option<Expansion>,
    ) -> Result<(), Refusal> {
        let downloads = match self.stored_grants.get() {
            Some(_) => self.layers().download_grants(intent, judgement),
            None => Vec::new(),
        };
        let offers = Offers::new(judgement, expansion, downloads);
        if !offers.downloads.is_empty() && self.allows_downloads_from(&intent.call) {
            tracing::debug!(host = ?intent.call.text("host"), "downloads from this host were allowed ahead of the run");
            self.grant_downloads_for_run(offers);
            return Ok(());
        }
        let question = self.question_about(intent, call_id, preview, judgement, &offers);
        let answer = self.ask_and_log(&question).await?;
        self.act_on_answer(answer, &question, offers, judgement)
    }

    fn grant_downloads_for_run(&self, offers: Offers) {
        self.approve_downloads(offers.missed);
        for grant in offers.downloads {
            self.log_change(&format!("granted for this run: {grant}"), json!(grant));
            // A grant for the conversation would be stored with it, and so outlast the run.
            self.change(|layers| layers.grants.add(grant, true));
        }
    }

    fn question_about(
        &self,
        intent: &Intent,
        call_id: Option<&str>,
        preview: Option<Preview>,
        judgement: &Judgement,
        offers: &Offers,
    ) -> Question {
        let call = &intent.call;
        let (detail, is_diff, change) = match preview {
            Some(Preview::Diff(diff, change)) => (diff, true, change),
            Some(Preview::Text(text)) => (text, false, None),
            None => (call.args.iter().map(|(name, value)| format!("{name}: {value}\n")).collect(), false, None),
        };
        let origins = self.sightings_for(intent, offers.expansion.as_ref());
        let mut reasons = judgement.reasons();
        if !offers.missed.is_empty() {
            reasons.push(YES_LASTS.to_owned());
        }
        if let Some(expansion) = &offers.expansion {
            reasons.extend(expansion.reasons());
        }
        let can_be_kept = self.stored_grants.get().is_some() && !offers.grants.is_empty();
        Question {
            call_id: call_id.map(str::to_owned),
            title: call.brief(),
            detail,
            is_diff,
            change,
            reasons,
            origins,
            conversation: Some(offers.describe("for this conversation")).filter(|text| !text.is_empty()),
            always: can_be_kept.then(|| offers.describe("always in this workspace")),
            downloads: (!offers.downloads.is_empty())
                .then(|| "downloads from this host, in every workspace".to_owned()),
            is_about_policy: false,
        }
    }

    /// Where the destinations were first seen that the call names, or that the proposed rules do.
    fn sightings_for(&self, intent: &Intent, expansion: Option<&Expansion>) -> Vec<Sighting> {
        let mut sightings = self.layers().sightings(intent);
        if let Some(expansion) = expansion {
            for proposed in expansion.sightings(&self.layers()) {
                if sightings.iter().all(|known| known.value != proposed.value) {
                    sightings.push(proposed);
                }
            }
        }
        sightings
    }

    fn act_on_answer(
        &self,
        answer: Answer,
        question: &Question,
        offers: Offers,
        judgement: &Judgement,
    ) -> Result<(), Refusal> {
        let Offers { grants, missed, exempted_tools, expansion, downloads } = offers;
        if let Some(expansion) = &expansion
            && matches!(answer, Answer::Conversation | Answer::Always)
        {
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
            Answer::Downloads if downloads.is_empty() => Err(refused_by_person("the user allows only downloads")),
            Answer::Downloads => self.give(downloads, Vec::new(), true),
            Answer::No(words) if words.is_empty() => Err(refused_by_person("the user said no")),
            Answer::No(words) => Err(refused_by_person(format!("the user said no: {words}"))),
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
        // Getting the lock is the wait, so it is given back at once.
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
            tracing::debug!("nobody can be asked, so the question goes unanswered");
            self.note_waiting(question);
        }
        self.log(|| AuditEvent::Answer { title: title.clone(), answer: json!(answer) })?;
        Ok(answer)
    }

    /// Puts grants and exemptions in force. Grants for `always` are stored first, and not given if that fails.
    fn give(&self, grants: Vec<Grant>, exempted_tools: Vec<String>, always: bool) -> Result<(), Refusal> {
        if always
            && let Some(stores) = self.stored_grants.get()
            && let Some(first) = grants.first()
        {
            let saved = stores.of(first).update(|stored| stored.extend(grants.iter().cloned()));
            saved.map_err(|error| Refusal::denied(format!("the grant could not be saved: {error}")))?;
        }
        let span = if always { "always" } else { "for this conversation" };
        tracing::debug!(grants = grants.len(), ?exempted_tools, always, "an answer outlasts its call");
        for grant in &grants {
            self.log_change(&format!("granted {span}: {grant}"), json!(grant));
        }
        for tool in &exempted_tools {
            self.log_change(&format!("{tool} is let off the task policy for this request"), json!(null));
        }
        self.change(|layers| {
            for grant in grants {
                layers.grants.add(grant, always);
            }
            if let Some(task) = &mut layers.task {
                task.exempted_tools.extend(exempted_tools);
            }
        });
        Ok(())
    }
}

fn refused_by_person(reason: impl Into<String>) -> Refusal {
    Refusal { verdict: Verdict::Deny, reason: reason.into(), asked: true }
}
