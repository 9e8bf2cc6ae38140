//! What the gate does with a question when nobody is there to answer it.

use super::refusal::Refusal;
use super::state::Gate;
use super::task::Task;
use super::waiting::{DownloadHost, MAX_WAITING, StoredTask, Waiting};
use crate::common::call::Call;
use crate::common::state::lock;
use crate::host::{Answer, Question};

impl Gate {
    pub(super) fn note_waiting(&self, question: &Question) {
        let task = self.layers().task.as_ref().map(|task| StoredTask {
            policy: task.policy.clone(),
            exempt: task.settings.exempt.iter().chain(&task.exempted_tools).cloned().collect(),
        });
        let origins = question.origins.iter().map(ToString::to_string);
        let waiting = Waiting {
            title: question.title.clone(),
            detail: question.detail.clone(),
            is_diff: question.is_diff,
            reasons: question.reasons.iter().cloned().chain(origins).collect(),
            conversation: question.conversation.clone(),
            always: question.always.clone(),
            downloads: question.downloads.clone(),
            call: None,
            call_id: question.call_id.clone().filter(|_| !question.is_about_policy),
            task,
        };
        let all = &mut lock(&self.unattended).waiting;
        if all.len() < MAX_WAITING {
            all.push(waiting);
        }
    }

    /// Says which call the questions with this id came from.
    pub fn name_waiting(&self, call_id: &str, call: &Call) {
        let all = &mut lock(&self.unattended).waiting;
        for waiting in all.iter_mut().filter(|waiting| waiting.call_id.as_deref() == Some(call_id)) {
            waiting.call.get_or_insert_with(|| call.clone());
        }
    }

    /// The questions that have found nobody since the last time.
    pub fn take_waiting(&self) -> Vec<Waiting> {
        std::mem::take(&mut lock(&self.unattended).waiting)
    }

    pub async fn ask_again(&self, waiting: &Waiting) -> Result<Answer, Refusal> {
        let _asking = self.asking.lock().await;
        self.ask_and_log(&waiting.question()).await
    }

    /// Does `work` under the task policy that the questions arose under, and answers them when they arise again.
    pub async fn with_answers<T>(&self, answered: Vec<(Waiting, Answer)>, work: impl Future<Output = T>) -> T {
        let stored = answered.first().and_then(|(waiting, _)| waiting.task.clone());
        let task = stored.map(|task| Task { policy: task.policy, exempted_tools: task.exempt, ..Task::default() });
        let earlier = self.change(|layers| std::mem::replace(&mut layers.task, task));
        lock(&self.unattended).answered = answered;
        let result = work.await;
        lock(&self.unattended).answered.clear();
        self.change(|layers| layers.task = earlier);
        result
    }

    pub(super) fn answer_given_ahead(&self, question: &Question) -> Option<Answer> {
        let answered = &mut lock(&self.unattended).answered;
        let shows_the_same =
            |(waiting, _): &(Waiting, Answer)| waiting.title == question.title && waiting.detail == question.detail;
        let (waiting, answer) = answered.remove(answered.iter().position(shows_the_same)?);
        // A lasting answer must not grant other rules than those that the person was shown.
        Some(match answer {
            Answer::Conversation if waiting.conversation != question.conversation => Answer::Once,
            Answer::Always if waiting.always != question.always => Answer::Once,
            answer => answer,
        })
    }

    /// Has the answer `d` given for these hosts whenever it is on offer, and kept nowhere.
    pub fn allow_downloads(&self, hosts: Vec<DownloadHost>) {
        lock(&self.unattended).download_hosts = hosts;
    }

    pub(super) fn allows_downloads_from(&self, connect: &Call) -> bool {
        let covers = |allowed: &DownloadHost| {
            connect.text("host") == Some(&allowed.host)
                && allowed.port.is_none_or(|port| connect.args.get("port").is_some_and(|given| *given == port))
        };
        lock(&self.unattended).download_hosts.iter().any(covers)
    }
}
