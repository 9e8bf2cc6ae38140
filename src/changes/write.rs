//! A write that a call is about to make, and whether it goes into the log or is spared as build output.

use std::path::Path;

use super::call_log::CallLog;
use super::entry::is_in_git;
use super::history::Author;
use super::ledger::Ledger;
use super::output::{Cover, is_evidence};

/// What is about to happen to a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Touch {
    /// It is opened for writing, and may change until it is closed.
    Open,
    /// It is made, replaced or altered in one step.
    Change,
    Remove,
    /// It gets another name in the workspace, so its content needs no copy.
    MoveAway,
}

/// One path that a system call or a file tool is about to change.
pub struct Write<'a> {
    /// Relative to the workspace.
    pub path: &'a Path,
    pub touch: Touch,
    pub is_folder: bool,
}

/// What becomes of one write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// The old content is saved, and the change can be judged and put back.
    Logged,
    /// It is build output, which is neither saved nor judged afterwards.
    Output,
}

/// Comes before the write. Decides whether it is one to build output, and notes what it makes there.
pub fn route(log: &CallLog, path: &str, write: &Write<'_>) -> Route {
    let is_repository = write.path.ends_with(".git");
    // Plan mode puts everything back, so even build output is logged.
    if log.facts.planning || is_in_git(path) && !is_repository {
        return Route::Logged;
    }
    let ledger = &log.ledger;
    let mut output = ledger.output();
    let cover = if write.is_folder && !is_repository { output.cover_inside(path) } else { output.cover(path) };
    let needs_maker = cover == Cover::AgentsFiles || cover == Cover::None && is_evidence(path);
    if needs_maker && is_missing(ledger, path) {
        output.made.set(path, true);
    }
    let is_output = cover == Cover::All || cover == Cover::AgentsFiles && output.made.has(path);
    let is_spared = is_output && log.facts.author == Author::Command;
    if is_spared && ledger.config.is_draft {
        output.note_written(path);
    }
    drop(output);
    // A path that was logged before its folder became build output must be followed to its end.
    if is_spared && !log.has(path) { Route::Output } else { Route::Logged }
}

/// Comes after the write, and brings what is known of build output up to date.
pub fn update_output(ledger: &Ledger, path: &str, write: &Write<'_>) {
    let mut output = ledger.output();
    let is_gone = matches!(write.touch, Touch::Remove | Touch::MoveAway);
    if write.is_folder && is_gone {
        output.forget_folder(path);
    }
    if output.made.has(path) && is_missing(ledger, path) {
        output.made.set(path, false);
    }
    // Evidence that is removed still counts, or `rm -r` would find half of a cache to be the person's work.
    if !is_gone && is_evidence(path) && output.cover(path) == Cover::None {
        output.forget();
    }
}

fn is_missing(ledger: &Ledger, path: &str) -> bool {
    ledger.find(path).is_ok_and(|found| found.is_none())
}
