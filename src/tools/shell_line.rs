//! Spells a shell line out as the calls that the policy must pass.

use std::path::Path;

use super::access::access;
use crate::common::call::Call;
use crate::gate::{Intent, Scope};
use crate::tools::shell::{self, Line, Redirect};
use crate::workspace::{PathError, Workspace};

/// The intent of `call`, whose `argument` is a line that starts in the folder `start`.
pub fn intent(call: Call, argument: &str, workspace: &Workspace, start: &Path) -> (Intent, Line) {
    let line = shell::split(call.text(argument).unwrap_or_default(), start, &|path| path.is_dir());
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
        match workspace.resolve(path) {
            Ok(path) => intent = access(workspace, &path, *write, intent),
            Err(PathError::Outside(path)) if path.starts_with("/tmp") || path == Path::new("/dev/null") => {}
            Err(error) => intent.deny_reasons.push(format!("a redirect is refused: {error}")),
        }
    }
    intent.ask_reasons.extend(line.doubts.iter().cloned());
    (intent, line)
}
