//! The tools. Each describes itself, prepares a call into what will really happen, and runs exactly that.
//!
//! Ours are in `builtin`, whose opening says how to add one. `mcp` brings those of other servers. The rest is shared.

mod access;
pub mod builtin;
#[cfg(test)]
mod confinement_tests;
mod elision;
pub mod embedded;
mod files;
mod git_command;
mod git_line;
mod git_remote;
mod globs;
pub mod images;
pub mod mcp;
mod near_names;
mod removals;
pub mod shell;
pub mod shell_line;
mod toolbox;

use std::sync::Arc;

pub use crate::common::diff::Diff;
pub use access::access;
pub use builtin::send_email::{MailSettings, Mailer};
use futures_util::future::BoxFuture;
pub use globs::Globs;
pub use toolbox::Lenient;

use crate::command::Runner;
use crate::common::call::{Call, ToolDefinition, ToolError};
use crate::executor::CallContext;
use crate::gate::Prepared;
use crate::host::Output;
use crate::workspace::Workspace;

/// The tools at hand, and what they work on.
#[derive(Clone)]
pub struct Toolbox {
    pub workspace: Arc<Workspace>,
    pub runner: Arc<Runner>,
    mailer: Arc<Mailer>,
    tools: Vec<(ToolDefinition, Arc<dyn Tool>)>,
    /// What `delegate` runs. Only the agent can supply it.
    pub sub_agents: Option<builtin::delegate::SubAgents>,
    /// Whether a sub-agent makes the calls.
    is_sub_agents: bool,
}

/// What a permitted call is given to run with.
#[derive(Clone)]
pub struct Run {
    /// The person approved this very call.
    pub approved: bool,
    pub context: CallContext,
}

/// Carries out a prepared call. It holds its own arguments, and has no other source of them.
pub type Action = Box<dyn FnOnce(Run) -> BoxFuture<'static, Output> + Send>;

pub trait Tool: Send + Sync {
    /// The tool's name, arguments and [`Traits`](crate::common::call::Traits). A call is shown by its first argument.
    fn definition(&self) -> ToolDefinition;

    /// `call` fits the definition and has its defaults. Nothing is judged yet, so this changes nothing, and its error
    /// may tell nothing about any file.
    fn prepare(&self, call: Call, tools: &Toolbox) -> Result<Prepared<Action>, ToolError>;
}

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
