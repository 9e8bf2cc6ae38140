//! Which files a call shows and which it changes, so that the agent cannot make a source by writing one.
//!
//! The checks of a built-in tool say this exactly. For any other program's tool, its name and arguments must do.

use std::path::{Component, Path, PathBuf};

use crate::common::call::{Call, READ_FILE};
use crate::gate::{Intent, Scope};
use crate::policy::origin::items;

const PATH_ARGUMENTS: [&str; 9] =
    ["file_path", "path", "paths", "file", "filename", "file_name", "file_id", "source", "destination"];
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
    let tool = tool.rsplit("__").next().unwrap_or(tool).to_lowercase();
    // `writeFile` counts, and `get_updates` and `output` do not.
    let is_verb = |word: &str| CHANGING_VERBS.contains(&word.strip_suffix("file").unwrap_or(word));
    tool.split(|c: char| !c.is_alphanumeric()).any(is_verb)
}

fn paths(call: &Call) -> impl Iterator<Item = PathBuf> {
    let values = PATH_ARGUMENTS.iter().filter_map(|name| call.args.get(*name)).flat_map(items);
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
