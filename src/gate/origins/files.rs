//! Which files a call shows and which it changes, so that the agent cannot make a source by writing one.
//!
//! The checks of a built-in tool say this exactly. For any other program's tool, its name and arguments must do.

use std::path::{Component, Path, PathBuf};

use super::names::words_of_name;
use crate::common::call::{Call, READ_FILE};
use crate::gate::intent::{Intent, Scope};
use crate::policy::origin::items;

/// An argument whose name ends in one of these words holds a path, and so do `file_id` and `file_name`.
const PATH_WORDS: [&str; 11] =
    ["path", "paths", "file", "files", "filename", "filepath", "source", "src", "destination", "dest", "dst"];
const CHANGING_VERBS: [&str; 16] = [
    "append", "copy", "create", "download", "edit", "insert", "modify", "move", "patch", "put", "rename", "replace",
    "save", "update", "upload", "write",
];

/// The files that a call writes.
pub fn written(intent: &Intent) -> Vec<PathBuf> {
    let checks = intent.checks.iter().filter(|check| check.scope != Scope::PathDenials).map(|check| &check.call);
    checks.chain([&intent.call]).filter(|call| changes_files(&call.tool)).flat_map(paths).collect()
}

/// The files and folders whose content a call's result may hold. The empty path is the whole workspace.
pub fn shown(intent: &Intent) -> Vec<PathBuf> {
    let call = &intent.call;
    let reads = intent.checks.iter().map(|check| &check.call).filter(|call| call.tool == READ_FILE);
    let sees_all = call.args.contains_key("command") || ["command_output", "stop_command"].contains(&&*call.tool);
    let mut shown = Vec::from_iter(reads.chain([call]).flat_map(paths).chain(sees_all.then(PathBuf::new)));
    shown.dedup();
    shown
}

/// Whether two paths may name one file. The folder that a relative one starts from is not known here.
pub fn may_be_same(a: &Path, b: &Path) -> bool {
    let ends_with = |whole: &Path, end: &Path| whole.is_absolute() && end.file_name().is_some() && whole.ends_with(end);
    a == b || ends_with(a, b) || ends_with(b, a)
}

fn changes_files(tool: &str) -> bool {
    // `writefile` counts, and `get_updates` and `output` do not.
    let is_verb = |word: &String| CHANGING_VERBS.contains(&word.strip_suffix("file").unwrap_or(word));
    words_of_name(tool.rsplit("__").next().unwrap_or(tool)).iter().any(is_verb)
}

/// Whether a tool makes something new, to which its service may give an id.
pub fn creates(tool: &str) -> bool {
    let words = words_of_name(tool.rsplit("__").next().unwrap_or(tool));
    words.iter().any(|word| ["create", "upload"].contains(&word.strip_suffix("file").unwrap_or(word)))
}

fn names_path(argument: &str) -> bool {
    match words_of_name(argument).as_slice() {
        [.., file, last] if file == "file" && (last == "id" || last == "name") => true,
        words => words.last().is_some_and(|last| PATH_WORDS.contains(&last.as_str())),
    }
}

pub fn paths(call: &Call) -> impl Iterator<Item = PathBuf> {
    let values = call.args.iter().filter(|(name, _)| names_path(name)).flat_map(|(_, value)| items(value));
    values.map(|value| value.as_str().map_or_else(|| value.to_string().into(), without_dots))
}

fn without_dots(path: &str) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in Path::new(path).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if plain.pop() => {}
            part => plain.push(part),
        }
    }
    plain
}
