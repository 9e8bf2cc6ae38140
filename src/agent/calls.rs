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
struct Recorder<'a> {
    gate: &'a Gate,
    /// Calls that run side by side share it.
    memory: Mutex<&'a mut Memory>,
}

impl Hook for Recorder<'_> {
    fn before<'a>(&'a self, settled: &'a Settled) -> BoxFuture<'a, Option<After<'a>>> {
        self.gate.host().event(Event::ToolCall {
            id: settled.call_id.clone().unwrap_or_default(),
            call: settled.call.clone(),
            decision: settled.verdict,
            reason: settled.reason.clone(),
            asked: settled.asked,
        });
        lock(&self.memory).store_layers(self.gate);
        lock(&self.memory).conventions.follow(settled);
        Box::pin(async { None })
    }
}

impl Agent {
    /// Gives every call a result, in order, and returns those for spotting a loop. Neighbours that only read run side by
    /// side.
    pub(super) async fn run_calls(&mut self, calls: &[ToolCall], cancel: &CancellationToken) -> Vec<String> {
        let layers = self.gate.layers();
        // Delegating counts as reading. But sub-agents take turns if the task policy binds `delegate` or a `read_file`
        // rule has an `update`, since what one of them reads could then change the verdict on the next.
        let is_parallel = |call: &ToolCall| self.tools.runs_in_parallel(&call.name, &layers);
        let groups: Vec<_> = calls.chunk_by(|a, b| is_parallel(a) && is_parallel(b)).collect();
        let mut results = Vec::new();
        for group in groups {
            let outputs = self.run_together(group, cancel).await;
            for (call, output) in group.iter().zip(outputs) {
                results.push(comparable(&output));
                let message =
                    Message::Tool { call_id: call.id.clone(), content: output.content, images: output.images };
                self.remember(Record::Message { message });
            }
            self.file_waiting();
        }
        results
    }

    async fn run_together(&mut self, group: &[ToolCall], cancel: &CancellationToken) -> Vec<Output> {
        tracing::debug!(calls = group.len(), "running a group of calls");
        let delegates = !self.is_sub_agent() && group.iter().any(|call| call.name == DELEGATE);
        let tools = if delegates { self.delegating_tools() } else { self.tools.clone() };
        self.execute_all(self.executor.clone(), &Lenient(&tools), group, cancel).await
    }

    /// Runs the calls side by side, and gives their outputs in order. The caller adds those to the conversation.
    pub(super) async fn execute_all(
        &mut self,
        executor: Executor,
        tools: &impl Toolset<Output = Output>,
        group: &[ToolCall],
        cancel: &CancellationToken,
    ) -> Vec<Output> {
        let ids: Vec<String> = group.iter().map(|call| self.public_id(&call.id)).collect();
        let readiness = self.workspace_ready(cancel).await;
        let recorder = Recorder { gate: &self.gate, memory: Mutex::new(&mut self.memory) };
        let mut hooks: Vec<&dyn Hook> = vec![&recorder];
        if let Some(request_policy) = &self.request_policy {
            hooks.push(request_policy);
        }
        let batch = Batch { executor: &executor, tools, hooks: &hooks, readiness, cancel };
        let mut running = Vec::new();
        for (id, call) in ids.iter().zip(group) {
            running.push(batch.execute(id, call));
        }
        join_all(running).await
    }
}

/// What the calls that run side by side have in common.
struct Batch<'a, T> {
    executor: &'a Executor,
    tools: &'a T,
    hooks: &'a [&'a dyn Hook],
    /// If the workspace never became ready, every call fails with this cause.
    readiness: Result<(), String>,
    cancel: &'a CancellationToken,
}

impl<T: Toolset<Output = Output>> Batch<'_, T> {
    /// Runs one call, which is shown under `id`. A call that cannot even be judged still gets a result.
    async fn execute(&self, id: &str, proposed: &ToolCall) -> Output {
        let executor = self.executor;
        let name = &proposed.name;
        let context =
            CallContext { gate: executor.gate.clone(), call_id: Some(id.to_owned()), cancel: self.cancel.clone() };
        let (call, fault) = match parse_args(&proposed.arguments) {
            Ok(args) => (Call::new(name, args), None),
            Err(error) => {
                tracing::debug!(tool = ?name, "a call's arguments cannot be read, so it does not run");
                (Call::new(name, Args::new()), Some(error.to_string()))
            }
        };
        executor.gate.host().call_proposed(id, &call);
        let obstacle = self.readiness.clone().err().or(fault);
        let output = match obstacle {
            None => executor.execute(self.tools, call.clone(), &context, self.hooks).await,
            Some(error) => executor.without_secrets(Output::failed(error)),
        };
        executor.gate.name_waiting(id, &call);
        context.event(Event::ToolResult { id: id.to_owned(), tool: name.clone(), output: output.clone() });
        output
    }
}

/// A result as text that can be compared. Two screenshots may differ in nothing but their pixels, and are then no sign
/// of a loop.
fn comparable(output: &Output) -> String {
    let mut text = output.content.clone();
    for image in &output.images {
        text += &format!("\n{:x}", fingerprint(image));
    }
    text
}
