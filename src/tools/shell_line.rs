//! Spells a shell line out as the calls that the policy must pass.

use std::path::Path;

use super::access::{access, reach};
use crate::common::call::Call;
use crate::gate::{Intent, Scope};
use crate::tools::shell::{self, Doubt, Line, Redirect, Unknown};
use crate::workspace::{PathError, PlaceKind, Workspace};

/// Where a line runs, which decides what its redirects outside the workspace mean.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Runs {
    /// `/tmp` is private, and the workspace's places can be seen.
    InSandbox {
        /// What it writes to `.git` goes to a private copy, and is judged afterwards.
        has_private_copies: bool,
    },
    /// Another program runs it on this machine, where `/tmp` is everyone's.
    OnHost,
    /// The person lets it do anything, so a redirect that no rule can cover is theirs to judge.
    Unconfined,
}

/// The intent of `call`, whose `argument` is a line that starts in the folder `start`.
pub fn intent(call: Call, argument: &str, workspace: &Workspace, start: &Path, runs: Runs) -> (Intent, Line) {
    let line = shell::split(call.text(argument).unwrap_or_default(), start, &|path| path.is_dir());
    let is_in_sandbox = matches!(runs, Runs::InSandbox { .. });
    // With no command found, the line stands for itself, so that a policy without commands still denies it.
    let whole = if line.commands.is_empty() { Scope::All } else { Scope::WholeLine(argument.to_owned()) };
    let mut intent = Intent::indirect(call.clone());
    for command in &line.commands {
        let mut part = call.clone();
        part.args.insert(argument.to_owned(), command.text.as_str().into());
        intent = intent.check(part, Scope::All);
    }
    if intent.checks.iter().all(|check| check.call != call) {
        intent = intent.check(call, whole);
    }
    for Redirect { write, path } in &line.redirects {
        let located = if is_in_sandbox { workspace.locate(path) } else { workspace.resolve(path) };
        match located {
            Ok(path) if path.place().is_some_and(|place| place.kind == PlaceKind::Scratch) => {}
            Ok(path) if *write && path.is_under_git() && runs == (Runs::InSandbox { has_private_copies: true }) => {}
            Ok(path) => {
                intent.checks.extend(reach(&path));
                intent = access(workspace, &path, *write, intent);
            }
            Err(PathError::Outside(path)) if path == Path::new("/dev/null") => {}
            Err(PathError::Outside(path)) if is_in_sandbox && path.starts_with("/tmp") => {}
            Err(error @ PathError::Outside(_)) if runs == Runs::Unconfined => {
                intent.ask_reasons.push(format!("a redirect: {error}"))
            }
            Err(error) => intent.deny_reasons.push(format!("a redirect is refused: {error}")),
        }
    }
    if !is_in_sandbox {
        intent.checks.extend(super::removals::foreseen(&line, workspace, false, |_| true));
    }
    for Doubt { about, why } in line.doubts.iter().cloned() {
        match about {
            // The files that it really opens are judged, whatever they turn out to be.
            Unknown::Redirect if is_in_sandbox => {}
            Unknown::Program if is_in_sandbox => {
                let call = intent.call.clone();
                intent = intent.check(call, Scope::UnknownText { argument: argument.to_owned(), why });
            }
            _ => intent.ask_reasons.push(why),
        }
    }
    (intent, line)
}
