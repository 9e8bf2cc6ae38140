//! The tools. Each describes itself, prepares a call into what will really happen, and runs exactly that.

mod background;
#[cfg(test)]
mod confinement_tests;
mod edit_file;
mod fetch_url;
#[cfg(test)]
mod file_tests;
mod files;
mod find_files;
mod git_clone;
mod git_line;
mod list_directory;
#[cfg(test)]
mod mail_tests;
pub mod mcp;
mod near_names;
mod pip_install;
mod read_file;
mod run_command;
mod search_files;
mod send_email;
pub mod shell;
pub mod shell_line;
mod toolbox;
mod write_file;

pub use files::{Diff, access};
use futures_util::future::BoxFuture;
pub use send_email::{MailSettings, SendEmail};
pub use toolbox::Toolbox;

use crate::common::call::{Call, ToolDefinition};
use crate::common::host::Output;
use crate::executor::CallContext;
use crate::gate::Prepared;

/// What a permitted call is given to run with.
#[derive(Clone)]
pub struct Run {
    /// The call's id, for live output.
    pub id: String,
    /// The person approved this very call.
    pub approved: bool,
    pub context: CallContext,
}

/// Carries out a prepared call. It holds its own arguments, and has no other source of them.
pub type Action = Box<dyn FnOnce(Run) -> BoxFuture<'static, Output> + Send>;

pub trait Tool: Send + Sync {
    fn definition(&self) -> &ToolDefinition;

    /// Whether calls may run side by side.
    fn only_reads(&self) -> bool {
        false
    }

    /// `call` fits the definition and has its defaults. Nothing is judged yet, so this changes nothing, and its error
    /// may tell nothing about any file.
    fn prepare(&self, call: Call) -> Result<Prepared<Action>, String>;
}

pub fn action<F: Future<Output = Output> + Send + 'static>(run: impl FnOnce(Run) -> F + Send + 'static) -> Action {
    Box::new(move |with| Box::pin(run(with)))
}

/// An action that does its work on a thread that may block.
pub fn blocking(run: impl FnOnce(Run) -> Result<Output, String> + Send + 'static) -> Action {
    action(async |with| match tokio::task::spawn_blocking(move || run(with)).await {
        Ok(result) => result.unwrap_or_else(Output::failed),
        Err(crash) => Output::failed(crash),
    })
}
