//! The loop: ask the model, run its calls through the gate, and repeat.

use tokio_util::sync::CancellationToken;

use super::attach::Attachment;
use super::conversation::Record;
use super::outcome::{Failure, Outcome};
use super::repeats::{Repeats, Repetition};
use super::state::Agent;
use crate::changes::Edits;
use crate::common::call::{APPLY_PATCH, EDIT_FILE, Effect, ToolDefinition};
use crate::common::text::count;
use crate::executor::CallContext;
use crate::host::Event;
use crate::model::task_policy::{TrustedInput, UserMessage};
use crate::model::{self, Finish, Function, Progress, Reply, Request};

impl Agent {
    /// Works on one request. Whatever happens, each call in the history has its result afterwards.
    pub async fn request(&mut self, words: &str, cancel: &CancellationToken) -> Outcome {
        self.request_with(words, Vec::new(), cancel).await
    }

    /// The same for a message with attachments, which are data and never the person's words.
    #[tracing::instrument(name = "request", skip_all, fields(conversation = self.conversation().id))]
    pub async fn request_with(
        &mut self,
        words: &str,
        attachments: Vec<Attachment>,
        cancel: &CancellationToken,
    ) -> Outcome {
        self.refresh_mcp_tools(cancel).await;
        self.brief();
        self.review_background(cancel).await;
        self.tools.runner.take_endings().iter().for_each(|ending| self.note(&format!("[{ending}]")));
        self.tools.runner.changes.begin_request();
        self.spending.request = Default::default();
        self.hear(words, attachments, cancel).await;
        let outcome = self.work(cancel).await;
        self.review_background(cancel).await;
        self.tools.runner.changes.end_request(&CallContext::new(self.gate.clone())).await;
        self.tools.runner.late_answers.forget();
        if let Some(request_policy) = self.request_policy.take() {
            cancel.run_until_cancelled(request_policy.finish()).await;
        }
        self.count_spending();
        self.file_waiting();
        outcome
    }

    /// Settles what background commands have changed so far. The model is told if anything was put back.
    pub async fn review_background(&mut self, cancel: &CancellationToken) {
        let context = CallContext { cancel: cancel.clone(), ..CallContext::new(self.gate.clone()) };
        for note in self.tools.runner.review(&context).await {
            self.note(&format!("[{note}]"));
        }
    }

    /// Takes in the person's words, which get a task policy of their own.
    async fn hear(&mut self, words: &str, attachments: Vec<Attachment>, cancel: &CancellationToken) {
        let words = self.redact(words);
        // An update of the old policy must not land on the new one.
        if let Some(request_policy) = self.request_policy.take() {
            cancel.run_until_cancelled(request_policy.finish()).await;
        }
        self.request_policy = self.task_policies.as_ref().map(|task_policies| {
            let said = self.history().words().chain([&*words]).map(|text| UserMessage::typed(text.to_owned()));
            let trusted = TrustedInput::new(said.collect(), self.trusted_tools().into());
            task_policies.begin(trusted, Some(&self.options.model))
        });
        self.gate.layers().origins.add_words(&words);
        self.attach(&words, attachments, cancel).await;
        let began = Some(self.tools.runner.changes.request_began());
        self.remember(Record::Request { words, began });
    }

    pub(super) async fn work(&mut self, cancel: &CancellationToken) -> Outcome {
        let mut repeats = Repeats::default();
        let mut cut_calls = 0;
        let mut edits = Edits::default();
        let mut rounds = 0;
        for step in 0..self.options.max_steps {
            if let Some(reason) = self.gate.ended() {
                return Outcome::Terminated(reason);
            }
            self.note_subfolders();
            if !self.is_sub_agent() {
                self.note_remarks();
            }
            if let Some(cause) = self.overspent() {
                return Outcome::Failed(Failure::Limit, cause);
            }
            let typed = Vec::from_iter(std::iter::from_fn(|| self.host.take_message()));
            if !typed.is_empty() {
                self.hear(&typed.join("\n"), Vec::new(), cancel).await;
                repeats = Repeats::default();
            }
            self.show_status();
            let reply = match cancel.run_until_cancelled(self.fitting_reply(step)).await {
                None => return Outcome::Interrupted,
                // Kept in the history, a message that cannot fit would make every later request fail too.
                Some(Err(error @ crate::model::Error::Overflow { .. })) if step == 0 => {
                    self.remember(Record::Withdraw);
                    let advice = "Your message does not fit, and was left out of the conversation. Shorten it, or put it in a file";
                    return Outcome::Failed(Failure::Error, format!("{error}\n{advice}."));
                }
                Some(Err(error)) => return Outcome::Failed(Failure::Error, error.to_string()),
                Some(Ok(reply)) => reply,
            };
            tracing::info!(target: "progent::replies", content = reply.content, calls = reply.tool_calls.len());
            self.remember(Record::Message { message: reply.to_message() });
            self.context.note(reply.usage, self.memory.conversation.history.bytes());
            self.spending.replied = true;
            self.show_status();
            cut_calls = if reply.finish == Finish::CutInCall { cut_calls + 1 } else { 0 };
            let results = match reply.finish {
                Finish::Stop if reply.tool_calls.is_empty() => {
                    match self.outcome_of(reply.content, rounds, cancel).await {
                        Some(outcome) => return outcome,
                        None => {
                            rounds += 1;
                            continue;
                        }
                    }
                }
                Finish::Stop => self.run_calls(&reply.tool_calls, cancel).await,
                Finish::Paused => continue,
                Finish::CutInCall if cut_calls < MAX_CUT_CALLS => {
                    let text = "The reply was cut off in a call, which did not run; asking for smaller steps.";
                    self.host.event(Event::Notice { text: text.into() });
                    self.note(CUT_IN_CALL);
                    continue;
                }
                Finish::CutInCall | Finish::Length => {
                    self.note(if reply.finish == Finish::Length { CUT_IN_TEXT } else { CUT_IN_CALL });
                    let advice = "say \"continue\", or raise llm.max_output_tokens";
                    return Outcome::Failed(
                        Failure::Length,
                        format!("the reply was cut off at the model's length limit; {advice}"),
                    );
                }
                Finish::Filtered if reply.refusal.is_empty() => {
                    return Outcome::Failed(Failure::Refused, "the provider's content filter stopped the reply".into());
                }
                Finish::Filtered => {
                    return Outcome::Failed(Failure::Refused, format!("the model refused: {}", reply.refusal));
                }
            };
            if let Some(reason) = self.gate.ended() {
                return Outcome::Terminated(reason);
            }
            if cancel.is_cancelled() {
                return Outcome::Interrupted;
            }
            self.after_edit(&reply.tool_calls, &mut edits, cancel).await;
            let polls = reply.tool_calls.iter().all(|call| self.tools.effect(&call.name) == Effect::Polls);
            match repeats.note(&reply.tool_calls, &results, polls) {
                Repetition::None => {}
                Repetition::Warn => self.note(LOOPING),
                Repetition::Stop(times) => {
                    return Outcome::Failed(
                        Failure::Limit,
                        format!("stopped: the model repeated the same call {times} times"),
                    );
                }
            }
        }
        let limit = self.options.max_steps;
        Outcome::Failed(
            Failure::Limit,
            format!("stopped at the step limit of {limit}; say \"continue\", or raise agent.max_steps"),
        )
    }

    /// Nothing if a check sends the model back to work, as it has for so many `rounds` already.
    async fn outcome_of(&mut self, answer: String, rounds: usize, cancel: &CancellationToken) -> Option<Outcome> {
        let failed = self.before_finish(rounds, cancel).await;
        if let Some(reason) = self.gate.ended() {
            return Some(Outcome::Terminated(reason));
        }
        match failed {
            None if cancel.is_cancelled() => Some(Outcome::Interrupted),
            None => Some(Outcome::Answered(answer)),
            Some(_) if rounds < self.options.hooks.max_rounds => None,
            Some(check) => {
                let text = format!("`{check}` still fails after {} (hooks.max_rounds)", count(rounds, "round"));
                Some(Outcome::Failed(Failure::Limit, text))
            }
        }
    }

    pub(super) fn functions(&self) -> Vec<Function> {
        let layers = self.gate.layers();
        let is_usable = |tool: &ToolDefinition| match tool.name() {
            APPLY_PATCH if !model::knows_patches(&self.options.model) => false,
            APPLY_PATCH if !layers.file.names(APPLY_PATCH) => {
                self.tools.get(EDIT_FILE).is_some_and(|edit| layers.may_permit(edit))
            }
            _ => layers.may_permit(tool),
        };
        let offered = self.tools.definitions().filter(|tool| is_usable(tool) && self.tools.withheld(tool).is_none());
        offered.map(Function::from).collect()
    }

    pub(super) async fn next_reply(&self, functions: &[Function]) -> Result<Reply, model::Error> {
        let progress = |progress: Progress<'_>| match progress {
            Progress::Text(text) => self.host.event(Event::Text { text: text.to_owned() }),
            Progress::Reasoning(text) => self.host.event(Event::Reasoning { text: text.to_owned() }),
            Progress::Notice(text) => self.host.event(Event::Notice { text: text.to_owned() }),
            Progress::Billed(_) => {}
            Progress::Retry { attempt, wait, cause } => {
                let text = format!("{cause}; retry {attempt} in {:.1} s", wait.as_secs_f64());
                self.host.event(Event::Retry { text });
            }
        };
        self.host.event(Event::Thinking);
        let request = Request { model: &self.options.model, messages: self.history().messages(), functions };
        model::Model::complete(&*self.model, request, &progress).await
    }
}

/// This many replies in a row that run out of tokens in a call end the turn.
const MAX_CUT_CALLS: usize = 3;
const CUT_IN_CALL: &str = "[Your last reply was cut off at the output length limit in the middle of a tool call, so none \
of its calls ran. Go on in smaller steps: make fewer calls at once, and write a large file in parts.]";
const CUT_IN_TEXT: &str = "[Your last reply was cut off at the output length limit. Go on in smaller steps.]";
const LOOPING: &str = "[Warning: you are repeating the same calls and getting the same results. This loop will be stopped. \
Try something different, or tell the user what is in the way. To wait for a background command, give command_output a `wait`.]";
