//! The one path from a model's call to its effect: prepare, authorize, run.

use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use super::Agent;
use crate::agent::conversation::Record;
use crate::common::call::{Call, parse_args};
use crate::common::host::{Event, Output};
use crate::gate::Permit;
use crate::model::task_policy::{PendingUpdate, UntrustedResult};
use crate::model::{Message, ToolCall};
use crate::policy::Verdict;
use crate::tools::Action;
use crate::tools::mcp::server_of;

struct Admitted {
    /// Or what the model is told instead.
    permit: Result<Permit<Action>, Output>,
    /// About arguments that were ignored.
    note: Option<String>,
    update: Option<PendingUpdate>,
}

impl From<Output> for Admitted {
    fn from(output: Output) -> Self {
        Self { permit: Err(output), note: None, update: None }
    }
}

impl Agent {
    /// Gives every call a result, in order, and returns those. Neighbours that only read run side by side.
    pub(super) async fn run_calls(&mut self, calls: &[ToolCall], cancel: &CancellationToken) -> Vec<String> {
        let (layers, mut results) = (self.gate.layers(), Vec::new());
        let reads = |call: &ToolCall| self.tools.only_reads(&call.name) && layers.is_steady_for(&call.name);
        for group in calls.chunk_by(|a, b| reads(a) && reads(b)).collect::<Vec<_>>() {
            for (call, output) in group.iter().zip(self.run_together(group, cancel).await) {
                results.push(output.content.clone());
                let message = Message::Tool { call_id: call.id.clone(), content: output.content };
                self.remember(Record::Message { message });
            }
        }
        results
    }

    pub(super) async fn run_together(&mut self, group: &[ToolCall], cancel: &CancellationToken) -> Vec<Output> {
        let mut admitted = Vec::new();
        for call in group {
            admitted.push(self.admit(call, cancel).await);
        }
        // A restriction that a call has fired must outlast a kill in the middle of that call.
        self.remember_layers();
        join_all(group.iter().zip(admitted).map(|(call, admitted)| self.finish(call, admitted, cancel))).await
    }

    async fn admit(&self, wanted: &ToolCall, cancel: &CancellationToken) -> Admitted {
        let not_started = |why| Output { content: format!("Not started: {why}."), ..Output::failed("not started") };
        if self.gate.ended().is_some() {
            return not_started("the policy ended the session").into();
        }
        let prepared = parse_args(&wanted.arguments).and_then(|args| self.tools.prepare(Call::new(&wanted.name, args)));
        let (prepared, note) = match prepared {
            Ok(prepared) => prepared,
            Err(error) => return Output::failed(error).into(),
        };
        let call = prepared.intent.call.clone();
        let Some(ruling) = cancel.run_until_cancelled(self.gate.authorize(prepared, Some(&wanted.id))).await else {
            return not_started("the user interrupted").into();
        };
        let (decision, reason, asked) = match &ruling {
            Ok(permit) => (Verdict::Allow, permit.reason().to_owned(), permit.asked()),
            Err(refusal) => (refusal.verdict, refusal.reason.clone(), refusal.asked),
        };
        tracing::info!(target: "progent::calls", call = self.redact(&call.to_string()), %decision, reason);
        // The defaults of an outside tool are its server's text, which the blind step must not see.
        let seen = || match server_of(&call.tool) {
            Some(_) => Call::new(&call.tool, parse_args(&wanted.arguments).unwrap_or_default()),
            None => call.clone(),
        };
        let update = self.round.as_ref().and_then(|round| round.call_made(seen(), ruling.is_err()));
        self.host.event(Event::ToolCall { id: wanted.id.clone(), call, decision, reason, asked });
        let permit = ruling.map_err(|refusal| Output { content: refusal.for_model(), ..Output::failed("not run") });
        Admitted { permit, note, update }
    }

    async fn finish(
        &self,
        call: &ToolCall,
        Admitted { permit, note, update }: Admitted,
        cancel: &CancellationToken,
    ) -> Output {
        let mut output = match permit {
            Ok(permit) => {
                let _running = match self.checkpoints.as_ref().filter(|_| !self.tools.only_reads(&call.name)) {
                    Some(checkpoints) => Some(checkpoints.before_change(&call.name, &call.arguments).await),
                    None => None,
                };
                self.tools.run(permit, &call.id, &self.caller(cancel)).await
            }
            Err(output) => output,
        };
        output.content.extend(note.map(|note| format!("\nNote: {note}")));
        output.content = self.redact(&output.content);
        self.host.event(Event::ToolResult { id: call.id.clone(), tool: call.name.clone(), output: output.clone() });
        if let Some((round, update)) = self.round.as_ref().zip(update) {
            round.result_known(update, UntrustedResult::result(&output.content));
        }
        output
    }
}
