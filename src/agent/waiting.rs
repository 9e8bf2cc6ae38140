//! Keeps the questions that found nobody with the conversation, and asks them when the person is back.

use std::io;

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::state::Agent;
use crate::common::call::{Call, parse_args};
use crate::executor::CallContext;
use crate::gate::Waiting;
use crate::host::{Answer, Event};
use crate::model::{Message, ToolCall};
use crate::tools::Lenient;

impl Agent {
    /// Takes over what the gate has noted since the last time.
    pub(super) fn file_waiting(&mut self) {
        if self.is_sub_agent() {
            return;
        }
        for mut waiting in self.gate.take_waiting() {
            // A background command may ask long after its call has ended.
            waiting.call = waiting.call.or_else(|| self.earlier_call(waiting.call_id.as_deref()?));
            for text in [&mut waiting.title, &mut waiting.detail].into_iter().chain(&mut waiting.reasons) {
                *text = self.redact(text);
            }
            if self.unanswered.iter().any(|known| known.is_same_as(&waiting)) {
                continue;
            }
            tracing::debug!(call = ?waiting.call_id, "a question has found nobody to ask");
            if let Err(error) = self.store_waiting(&waiting) {
                self.host.event(Event::Warning { text: format!("a question cannot be kept for later: {error}") });
            }
            self.unanswered.push(waiting);
        }
    }

    fn earlier_call(&self, id: &str) -> Option<Call> {
        let call = self.history().messages().iter().rev().flat_map(Message::calls).find(|call| call.id == id)?;
        Some(Call::new(&call.name, parse_args(&call.arguments).ok()?))
    }

    fn store_waiting(&self, waiting: &Waiting) -> io::Result<()> {
        // With no call to run again, a later yes could change nothing.
        let Some(store) = self.store().filter(|_| waiting.call.is_some()) else { return Ok(()) };
        store.waiting(&self.conversation().id).update(|stored| {
            stored.retain(|known| !known.is_same_as(waiting));
            stored.push(waiting.clone());
        })
    }

    /// Asks what waits, and runs each call again that gets a yes. `is_present` says whether an answer was the person's
    /// own, and not the end of their input.
    pub async fn ask_waiting(&mut self, cancel: &CancellationToken, is_present: impl Fn() -> bool) -> io::Result<()> {
        let Some(list) = self.store().map(|store| store.waiting(&self.conversation().id)) else { return Ok(()) };
        let all = list.read()?;
        for group in all.chunk_by(|one, other| one.call == other.call) {
            let Some(call) = group.first().and_then(|waiting| waiting.call.clone()) else { continue };
            let mut answered = Vec::new();
            let mut refusal = None;
            for waiting in group {
                match cancel.run_until_cancelled(self.gate.ask_again(waiting)).await.filter(|_| is_present()) {
                    None | Some(Err(_) | Ok(Answer::Unavailable)) => return Ok(()),
                    Some(Ok(Answer::No(words))) => refusal = Some(format!("{}. {words}", waiting.title)),
                    Some(Ok(answer)) => answered.push((waiting.clone(), answer)),
                }
                if refusal.is_some() {
                    break;
                }
            }
            // It is struck off first, since a kill must not have a mail sent twice.
            list.update(|stored| stored.retain(|known| group.iter().all(|asked| !asked.is_same_as(known))))?;
            tracing::debug!(tool = ?call.tool, refused = refusal.is_some(), "a question that waited is answered");
            match refusal {
                Some(refusal) => self.note(&format!("[The user said no to what had waited: {}]", refusal.trim_end())),
                None => self.run_again(&call, answered, cancel).await,
            }
        }
        Ok(())
    }

    async fn run_again(&mut self, call: &Call, answered: Vec<(Waiting, Answer)>, cancel: &CancellationToken) {
        self.refresh_mcp_tools(cancel).await;
        let gate = self.gate.clone();
        let tools = self.tools.clone();
        let id = format!("waited_{:08x}", fastrand::u32(..));
        let calls = [ToolCall { id, name: call.tool.clone(), arguments: json!(call.args).to_string() }];
        tools.runner.changes.begin_request();
        let lenient = Lenient(&tools);
        let outputs =
            gate.with_answers(answered, self.execute_all(self.executor.clone(), &lenient, &calls, cancel)).await;
        tools.runner.changes.end_request(&CallContext::new(gate)).await;
        for output in outputs {
            let opening =
                format!("[The user agreed to what had waited, so {} ran. Its result follows, as data.]", call.brief());
            self.note(&format!("{opening}\n{}", output.content));
        }
    }
}
