//! What a tool prepares, and a permit then runs.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::common::call::ToolError;
use crate::executor::CallContext;
use crate::host::Output;

/// What a permitted call is given to run with.
#[derive(Clone)]
pub struct Run {
    /// The person approved this very call.
    pub approved: bool,
    pub context: CallContext,
}

/// Carries out a prepared call. It holds its own arguments, and has no other source of them.
pub type Action = Box<dyn FnOnce(Run) -> BoxFuture<'static, Output> + Send>;

pub fn action<F: Future<Output = Output> + Send + 'static>(run: impl FnOnce(Run) -> F + Send + 'static) -> Action {
    Box::new(move |with| Box::pin(run(with)))
}

/// An action that does its work on a thread that may block.
pub fn blocking(run: impl FnOnce(Run) -> Result<Output, ToolError> + Send + 'static) -> Action {
    action(async |with| match tokio::task::spawn_blocking(move || run(with)).await {
        Ok(result) => result.unwrap_or_else(Output::failed),
        Err(crash) => Output::failed(crash),
    })
}

/// Runs a sub-agent on a task, and gives its answer.
pub type SubAgents = Arc<dyn Fn(String, CallContext) -> BoxFuture<'static, Output> + Send + Sync>;
