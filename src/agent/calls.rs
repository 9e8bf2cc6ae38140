//! Hands the model's calls to the executor, and keeps their results in the conversation.

use std::sync::Mutex;

use futures_util::future::{BoxFuture, join_all};
use tokio_util::sync::CancellationToken;

use super::conversation::Record;
use super::memory::Memory;
use super::state::Agent;
use crate::common::call::{Args, Call, DELEGATE, parse_args};
use crate::common::state::lock;
use crate::executor::{After, CallContext, Executor, Hook, Settled, Toolset};
use crate::gate::Gate;
use crate::host::{Event, Output};
use crate::model::{Message, ToolCall, fingerprint};
use crate::tools::Lenient;

/// Shows each verdict, and stores the restrictions that it fired: they must outlast a kill in the middle of the call.
struct Recorder<'a>(&'a Gate, Mutex<&'a mut Memory>);

impl Hook for Recorder<'_> {
    fn before<'a>(&'a self, settled: &'a Settled) -> BoxFuture<'a, Option<After<'a>>> {
        let (id, call, reason) =
            (settled.call_id.clone().unwrap_or_default(), settled.call.clone(), settled.reason.clone());
        self.0.host().event(Event::ToolCall { id, call, decision: settled.verdict, reason, asked: settled.asked });
        lock(&self.1).store_layers(self.0);
        lock(&self.1).conventions.follow(settled);
        Box::pin(async { None })
    }
}

impl Agent {
    /// Gives every call a result, in order, and returns those. Neighbours that only read run side by side.
    pub(super) async fn run_calls(&mut self, calls: &[ToolCall], cancel: &CancellationToken) -> Vec<String> {
        let (layers, mut results) = (self.gate.layers(), Vec::new());
        let is_parallel = |call: &ToolCall| self.tools.runs_in_parallel(&call.name, &layers);
        for group in calls.chunk_by(|a, b| is_parallel(a) && is_parallel(b)).collect::<Vec<_>>() {
            for (call, output) in group.iter().zip(self.run_together(group, cancel).await) {
                // Two screenshots may differ in nothing but their pixels, and are then no sign of a loop.
                let pixels = output.images.iter().map(|image| format!("\n{:x}", fingerprint(image)));
                results.push(output.content.clone() + &pixels.collect::<String>());
                let message =
                    Message::Tool { call_id: call.id.clone(), content: output.content, images: output.images };
                self.remember(Record::Message { message });
            }
            self.file_waiting();
        }
        results
    }

    async fn run_together(&mut self, group: &[ToolCall], cancel: &CancellationToken) -> Vec<Output> {
        let delegates = !self.is_sub_agent() && group.iter().any(|call| call.name == DELEGATE);
        let tools = if delegates { self.delegating_tools() } else { self.tools.clone() };
        self.execute_all(self.executor.clone(), &Lenient(&tools), group, cancel).await
    }

    pub(super) async fn execute_all(
        &mut self,
        executor: Executor,
        tools: &impl Toolset<Output = Output>,
        group: &[ToolCall],
        cancel: &CancellationToken,
    ) -> Vec<Output> {
        let ids: Vec<String> = group.iter().map(|call| self.public_id(&call.id)).collect();
        let readiness = self.workspace_ready(cancel).await;
        let recorder = Recorder(&self.gate, Mutex::new(&mut self.memory));
        let mut hooks: Vec<&dyn Hook> = vec![&recorder];
        hooks.extend(self.request_policy.iter().map(|policy| policy as &dyn Hook));
        let run = async |index: usize| {
            let (id, ToolCall { name, arguments, .. }) = (&ids[index], &group[index]);
            let context =
                CallContext { gate: executor.gate.clone(), call_id: Some(id.clone()), cancel: cancel.clone() };
            let (call, fault) = match parse_args(arguments) {
                Ok(args) => (Call::new(name, args), None),
                Err(error) => (Call::new(name, Args::new()), Some(error)),
            };
            executor.gate.host().call_proposed(id, &call);
            let output = match readiness.clone().err().or(fault.map(|error| error.to_string())) {
                None => executor.execute(tools, call.clone(), &context, &hooks).await,
                Some(error) => executor.without_secrets(Output::failed(error)),
            };
            executor.gate.name_waiting(id, &call);
            context.event(Event::ToolResult { id: id.clone(), tool: name.clone(), output: output.clone() });
            output
        };
        join_all((0..group.len()).map(&run)).await
    }
}
