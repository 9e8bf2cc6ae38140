//! Progent's own tools, one to a file.
//!
//! To add a tool, write a file like `git_clone.rs` and name it here: once as a module and once in [`all`]. The agent,
//! `progent mcp`, `check` and the policy model then know it. Like any tool it is denied, and not offered, until a policy
//! has a rule for it.
//!
//! The rules for files bind a tool only through its intent. One that reads a file must therefore prepare
//! `Intent::plain(call).and(access::reading(&target))`; `read_file.rs` is no template, since its own call is that check.

mod apply_patch;
mod background;
pub mod delegate;
mod edit_file;
mod fetch_url;
#[cfg(test)]
mod file_tests;
mod find_files;
mod git_clone;
mod list_directory;
#[cfg(test)]
mod mail_tests;
mod pip_install;
mod read_file;
mod run_command;
mod run_outside;
mod search_files;
pub mod send_email;
mod update_plan;
mod write_file;

use std::sync::Arc;

use super::tool::Tool;

/// In the order in which the model is told of them.
pub fn all() -> Vec<Arc<dyn Tool>> {
    vec![
        Arc::new(read_file::ReadFile),
        Arc::new(write_file::WriteFile),
        Arc::new(edit_file::EditFile),
        Arc::new(apply_patch::ApplyPatch),
        Arc::new(list_directory::ListDirectory),
        Arc::new(search_files::SearchFiles),
        Arc::new(find_files::FindFiles),
        Arc::new(run_command::RunCommand),
        Arc::new(background::Background::Output),
        Arc::new(background::Background::Stop),
        Arc::new(send_email::SendEmail),
        Arc::new(fetch_url::FetchUrl),
        Arc::new(git_clone::GitClone),
        Arc::new(pip_install::PipInstall),
        Arc::new(run_outside::RunOutside),
        Arc::new(update_plan::UpdatePlan),
        Arc::new(delegate::Delegate),
    ]
}
