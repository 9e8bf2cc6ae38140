//! Spells out the reading or writing of a file as checks for the gate, under every name that the file has.

use std::collections::BTreeSet;
use std::path::Path;

use super::action::{Action, blocking};
use crate::command::Runner;
use crate::common::call::{Call, EDIT_FILE, REACH, READ_FILE, READ_SECRET, ToolError, WRITE_FILE};
use crate::common::text::clip;
use crate::gate::{Check, Intent, Layers, Prepared, Scope};
use crate::policy::Verdict;
use crate::secrets::Holds;
use crate::workspace::{FileError, Kind, Links, PathError, PlaceKind, Target, Workspace, WorkspacePath};

/// The privilege that a path outside the workspace needs. The task policy has no say in it.
pub fn reach(path: &WorkspacePath) -> Option<Check> {
    Some(Check { call: Call::with(REACH, "place", path.place()?.privilege()?), scope: Scope::Person })
}

/// Adds to `intent` the checks for reading or writing a file.
pub fn access(workspace: &Workspace, path: &WorkspacePath, write: bool, intent: Intent) -> Intent {
    let target = Links::new(workspace).target(path.clone());
    let call = on_file(if write { WRITE_FILE } else { READ_FILE }, path);
    with_file_checks(&target, &call, write, intent)
}

pub fn on_file(tool: &str, path: &WorkspacePath) -> Call {
    Call::with(tool, "file_path", path.as_str())
}

/// Adds `call` under each of the file's names, and the refusals that no policy lifts.
pub fn with_file_checks(target: &Target, call: &Call, write: bool, mut intent: Intent) -> Intent {
    let path = &target.path;
    if target.protected {
        intent.deny_reasons.push(format!("`{path}` is a name of one of Progent's own files, which no tool may touch"));
    }
    if write && let Some(name) = names(target).find(|name| name.is_under_git()) {
        intent.deny_reasons.push(format!("`{name}` is under .git, where only git itself may write"));
    }
    if write && path.place().is_some_and(|place| place.kind != PlaceKind::Scratch) {
        intent.deny_reasons.push(format!("`{path}` is outside the workspace, in a folder that can only be read"));
    }
    names(target).fold(intent, |intent, name| {
        let mut call = call.clone();
        call.args.insert("file_path".to_owned(), name.as_str().into());
        intent.check(call, if name == path { Scope::All } else { Scope::Person })
    })
}

pub fn names(target: &Target) -> impl Iterator<Item = &WorkspacePath> {
    [&target.path].into_iter().chain(&target.other_names)
}

/// The intent of a `read_file` of the whole file.
pub fn reading(target: &Target) -> Intent {
    let call = on_file(READ_FILE, &target.path);
    with_file_checks(target, &call, false, Intent::indirect(call.clone()))
}

/// Adds what it takes to read the secrets in the files that `intent` reads. Each file is examined as it is now.
pub fn with_secrets(runner: &Runner, intent: Intent) -> Intent {
    let reads =
        intent.checks.iter().filter(|it| it.call.tool == READ_FILE && matches!(it.scope, Scope::All | Scope::Person));
    let mut names = BTreeSet::from_iter(reads.filter_map(|check| check.call.text("file_path")).map(str::to_owned));
    // A front end may add reads to an intent that has been through here.
    names.retain(|name| {
        !intent.checks.iter().any(|it| it.call.tool == READ_SECRET && it.call.text("file_path") == Some(name))
    });
    let paths = names.iter().filter_map(|name| runner.workspace.locate(Path::new(name)).ok());
    paths.fold(intent, |intent, path| holds(runner, &path).add_to(intent, path.as_str()))
}

/// What the file at `path` holds.
pub fn holds(runner: &Runner, path: &WorkspacePath) -> Holds {
    match path.place().map(|place| place.kind) {
        // Only the agent writes there.
        Some(PlaceKind::Scratch) => Holds::Nothing,
        _ => runner.secrets().in_file(&runner.workspace.root().join(path.as_str())),
    }
}

/// Puts the resolved path in the place of `argument` and goes on with `prepare`, or refuses the call.
pub fn with_path(
    runner: &Runner,
    mut call: Call,
    argument: &str,
    prepare: impl FnOnce(Call, WorkspacePath) -> Result<Prepared<Action>, ToolError>,
) -> Result<Prepared<Action>, ToolError> {
    let workspace = &runner.workspace;
    let given = call.string(argument)?;
    let resolved = match given.as_str() {
        "" if argument == "path" => workspace.resolve(Path::new(".")),
        // Whoever writes this means the home folder, and would not want a folder named `~`.
        home if Path::new(home).starts_with("~") => Err(PathError::Outside(home.into())),
        given => runner.locate(Path::new(given)),
    };
    match resolved {
        Ok(path) => {
            call.args.insert(argument.to_owned(), path.as_str().into());
            let reach = reach(&path);
            let mut prepared = prepare(call, path)?;
            prepared.intent.checks.extend(reach);
            Ok(prepared)
        }
        Err(why @ PathError::Outside(_)) => Ok(refused(call, format!("{why}{}", runner.ways_to_reach()))),
        Err(why) => {
            // A rule that ends the session over one of these files must see its real name too.
            if let PathError::Protected(real) = &why
                && let Some(inside) = real.strip_prefix(workspace.root()).ok().and_then(Path::to_str)
            {
                call.args.insert(argument.to_owned(), inside.into());
            }
            Ok(refused(call, why))
        }
    }
}

pub fn refused(call: Call, why: impl ToString) -> Prepared<Action> {
    let why = why.to_string();
    Prepared::new(Intent::refused(call, &why), blocking(move |_| Err(ToolError::Invalid(why))))
}

pub fn about(path: &WorkspacePath) -> impl Fn(FileError) -> String {
    move |error| format!("`{}` {error}", clip(path.as_str(), 200))
}

/// What a listing puts after the name of an entry that leads to `real`, or nothing if the policy hides the entry.
pub fn listed(workspace: &Workspace, links: &Links, layers: &Layers, real: &WorkspacePath) -> Option<&'static str> {
    if matches!(workspace.kind(real), Ok(Kind::Folder)) {
        // A policy that allows only `src/…` has no rule for `src`, so it takes a deny rule to hide a folder.
        let read = on_file(READ_FILE, real);
        let found = layers.judge(&Intent::indirect(read.clone()).check(read, Scope::PathDenials)).findings;
        found.iter().all(|finding| finding.verdict >= Verdict::Ask).then_some("/")
    } else {
        (layers.judge(&reading(&links.target(real.clone()))).verdict() >= Verdict::Ask).then_some("")
    }
}

/// The paths that a call is known to write.
pub(super) fn written(checks: &[Check]) -> impl Iterator<Item = &str> {
    let writes = checks.iter().map(|check| &check.call).filter(|call| [WRITE_FILE, EDIT_FILE].contains(&&*call.tool));
    writes.filter_map(|call| call.text("file_path"))
}
