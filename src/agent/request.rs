//! The loop: ask the model, run its calls through the gate, and repeat.

use std::ops::ControlFlow::{self, Break, Continue};

use tokio_util::sync::CancellationToken;

use super::attach::Attachment;
use super::conversation::Record;
use super::outcome::{Failure, Outcome};
use super::repeats::{Repeats, Repetition};
use super::state::Agent;
use crate::changes::Edits;
use crate::common::call::Effect;
use crate::common::text::count;
use crate::executor::CallContext;
use crate::host::Event;
use crate::model::task_policy::{TrustedInput, UserMessage};
use crate::model::{self, Finish, Reply, ToolCall};

/// This many replies in a row that run out of tokens in a call end the turn.
const MAX_CUT_CALLS: usize = 3;
const CUT_IN_CALL: &str = "[Your last reply was cut off at the output length limit in the middle of a tool call, so none \
of its calls ran. Go on in smaller steps: make fewer calls at once, and write a large file in parts.]";
const CUT_IN_TEXT: &str = "[Your last reply was cut off at the output length limit. Go on in smaller steps.]";
const LOOPING: &str = "[Warning: you are repeating the same calls and getting the same results. This loop will be stopped. \
Try something different, or tell the user what is in the way. To wait for a background command, give command_output a `wait`.]";

/// What the loop carries from one step to the next.
#[derive(Default)]
struct Turn {
    repeats: Repeats,
    /// How many replies in a row were cut off in the middle of a call.
    cut_calls: usize,
    /// The changes for which the `after_edit` hooks have run.
    edits: Edits,
    /// How often a failed `before_finish` hook has sent the model back to work.
    rounds: usize,
}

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
        for ending in self.tools.runner.take_endings() {
            self.note(&format!("[{ending}]"));
        }
        self.tools.runner.changes.begin_request();
        self.spending.request = Default::default();

        tracing::debug!(attachments = attachments.len(), "a request begins");
        self.hear(words, attachments, cancel).await;
        let outcome = self.work(cancel).await;
        tracing::debug!(outcome = outcome.label(), "the request has ended");

        self.review_background(cancel).await;
        self.tools.runner.changes.end_request(&CallContext::new(self.gate.clone())).await;
        self.tools.runner.late_answers.forget();
        self.finish_request_policy(cancel).await;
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
        self.finish_request_policy(cancel).await;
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

    /// Gives the policy model a moment to finish its work on the latest message, and then stops that work.
    async fn finish_request_policy(&mut self, cancel: &CancellationToken) {
        if let Some(request_policy) = self.request_policy.take() {
            cancel.run_until_cancelled(request_policy.finish()).await;
        }
    }

    /// Takes steps until one of them ends the turn. Sub-agents start here.
    pub(super) async fn work(&mut self, cancel: &CancellationToken) -> Outcome {
        let mut turn = Turn::default();
        for step in 0..self.options.max_steps {
            if let Break(outcome) = self.step(step, &mut turn, cancel).await {
                return outcome;
            }
        }
        let limit = self.options.max_steps;
        let text = format!("stopped at the step limit of {limit}; say \"continue\", or raise agent.max_steps");
        Outcome::Failed(Failure::Limit, text)
    }

    /// Gets one reply from the model and acts on it. Like its parts, it breaks with the outcome if the turn is over.
    async fn step(&mut self, step: usize, turn: &mut Turn, cancel: &CancellationToken) -> ControlFlow<Outcome> {
        self.prepare_step(turn, cancel).await?;
        let reply = self.ask_model(step, cancel).await?;
        turn.cut_calls = if reply.finish == Finish::CutInCall { turn.cut_calls + 1 } else { 0 };
        match reply.finish {
            Finish::Stop if reply.tool_calls.is_empty() => {
                if let Some(outcome) = self.outcome_of(reply.content, turn.rounds, cancel).await {
                    return Break(outcome);
                }
                turn.rounds += 1;
                tracing::debug!(round = turn.rounds, "a failed hook sends the model back to work");
                Continue(())
            }
            Finish::Stop => self.act_on(&reply.tool_calls, turn, cancel).await,
            Finish::Paused => Continue(()),
            Finish::CutInCall if turn.cut_calls < MAX_CUT_CALLS => {
                let text = "The reply was cut off in a call, which did not run; asking for smaller steps.";
                self.host.event(Event::Notice { text: text.into() });
                self.note(CUT_IN_CALL);
                Continue(())
            }
            Finish::CutInCall | Finish::Length => {
                self.note(if reply.finish == Finish::Length { CUT_IN_TEXT } else { CUT_IN_CALL });
                let advice = "say \"continue\", or raise llm.max_output_tokens";
                let text = format!("the reply was cut off at the model's length limit; {advice}");
                Break(Outcome::Failed(Failure::Length, text))
            }
            Finish::Filtered if reply.refusal.is_empty() => {
                Break(Outcome::Failed(Failure::Refused, "the provider's content filter stopped the reply".into()))
            }
            Finish::Filtered => {
                Break(Outcome::Failed(Failure::Refused, format!("the model refused: {}", reply.refusal)))
            }
        }
    }

    /// Checks that the model may be asked again, and adds to the conversation what has happened since its last reply.
    async fn prepare_step(&mut self, turn: &mut Turn, cancel: &CancellationToken) -> ControlFlow<Outcome> {
        if let Some(reason) = self.gate.ended() {
            return Break(Outcome::Terminated(reason));
        }
        self.note_subfolders();
        // The gate gives each remark out once, so a sub-agent would take it away from its parent.
        if !self.is_sub_agent() {
            self.note_remarks();
        }
        if let Some(cause) = self.overspent() {
            tracing::debug!(cause, "the limit on cost ends the turn");
            return Break(Outcome::Failed(Failure::Limit, cause));
        }
        let mut typed = Vec::new();
        while let Some(message) = self.host.take_message() {
            typed.push(message);
        }
        if !typed.is_empty() {
            tracing::debug!(messages = typed.len(), "the person has written during the turn");
            self.hear(&typed.join("\n"), Vec::new(), cancel).await;
            turn.repeats = Repeats::default();
        }
        self.show_status();
        Continue(())
    }

    /// Gets the next reply, and stores it before any of its calls runs.
    async fn ask_model(&mut self, step: usize, cancel: &CancellationToken) -> ControlFlow<Outcome, Reply> {
        let reply = match cancel.run_until_cancelled(self.fitting_reply(step)).await {
            None => return Break(Outcome::Interrupted),
            // Kept in the history, a message that cannot fit would make every later request fail too.
            Some(Err(error @ model::Error::Overflow { .. })) if step == 0 => {
                tracing::debug!("the message does not fit the context, and is withdrawn");
                self.remember(Record::Withdraw);
                let advice =
                    "Your message does not fit, and was left out of the conversation. Shorten it, or put it in a file";
                return Break(Outcome::Failed(Failure::Error, format!("{error}\n{advice}.")));
            }
            Some(Err(error)) => return Break(Outcome::Failed(Failure::Error, error.to_string())),
            Some(Ok(reply)) => reply,
        };
        tracing::info!(target: "progent::replies", content = reply.content, calls = reply.tool_calls.len());
        self.remember(Record::Message { message: reply.to_message() });
        self.context.note(reply.usage, self.memory.conversation.history.bytes());
        self.spending.replied = true;
        self.show_status();
        Continue(reply)
    }

    /// Runs the calls of one reply and then the hooks, and stops a model that goes round in circles.
    async fn act_on(
        &mut self,
        calls: &[ToolCall],
        turn: &mut Turn,
        cancel: &CancellationToken,
    ) -> ControlFlow<Outcome> {
        let results = self.run_calls(calls, cancel).await;
        if let Some(reason) = self.gate.ended() {
            return Break(Outcome::Terminated(reason));
        }
        if cancel.is_cancelled() {
            return Break(Outcome::Interrupted);
        }
        self.after_edit(calls, &mut turn.edits, cancel).await;
        let polls = calls.iter().all(|call| self.tools.effect(&call.name) == Effect::Polls);
        match turn.repeats.note(calls, &results, polls) {
            Repetition::None => {}
            Repetition::Warn => {
                tracing::debug!("the model repeats itself, and is warned");
                self.note(LOOPING);
            }
            Repetition::Stop(times) => {
                tracing::debug!(times, "the model repeats itself, and is stopped");
                let text = format!("stopped: the model repeated the same call {times} times");
                return Break(Outcome::Failed(Failure::Limit, text));
            }
        }
        Continue(())
    }

    /// Runs the `before_finish` hooks on an answer. Gives nothing if one of them sends the model back to work, which
    /// has happened `rounds` times so far.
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
}
