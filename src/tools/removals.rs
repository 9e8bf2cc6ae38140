//! Reads from a line's text what it would remove, for places where no change set is taken afterwards.
//!
//! Nothing keeps a copy there, so each is judged as a `remove` that is not recoverable.

use std::path::{Path, PathBuf};

use super::git_command;
use super::shell::{Command, Line};
use crate::common::call::{Call, REMOVE};
use crate::gate::{Check, Scope};
use crate::workspace::{PathError, Workspace};

/// Counting stops after this many names on one line. It is also the count of what cannot be counted.
const MAX_COUNT: usize = 10_000;
/// The `file_path` of an operand that only the shell can work out.
const UNKNOWN: &str = "*";

/// The checks for those removals whose real path `is_unwatched`. A path that the text does not settle is `None`.
pub fn foreseen(
    line: &Line,
    workspace: &Workspace,
    has_private_copies: bool,
    is_unwatched: impl Fn(Option<&Path>) -> bool,
) -> Vec<Check> {
    let real = |path: PathBuf| match workspace.resolve(&path) {
        Ok(inside) => Some(workspace.root().join(inside.as_str())),
        Err(PathError::Outside(real) | PathError::Protected(real)) => Some(real),
        Err(_) => None,
    };
    let commands = line.commands.iter();
    let paths = commands.flat_map(|command| operands(command).into_iter().flat_map(|it| command.paths(it)));
    let mut paths: Vec<_> = paths.map(|path| path.and_then(real)).filter(|it| is_unwatched(it.as_deref())).collect();
    paths.sort();
    paths.dedup();
    let count = paths.iter().cloned().collect::<Option<_>>().map_or(MAX_COUNT, count_files);
    let names = paths.iter().map(|path| path.as_deref().map_or(UNKNOWN.to_owned(), |path| name(path, workspace)));
    let files = names.map(|name| check(&name, count));
    let records = line.commands.iter().filter(|_| !has_private_copies).filter_map(git_command::discarded_history);
    files.chain(records.map(|records| check(records, 1))).collect()
}

fn check(name: &str, count: usize) -> Check {
    Check {
        call: Call::with(REMOVE, "file_path", name).arg("recoverable", false).arg("count", count),
        scope: Scope::IfNamed,
    }
}

/// A folder ends in a slash, so that a rule for the files in it matches.
fn name(path: &Path, workspace: &Workspace) -> String {
    let name = path.strip_prefix(workspace.root()).unwrap_or(path).to_string_lossy();
    let slash = if path.is_dir() && !name.ends_with('/') { "/" } else { "" };
    format!("{}{slash}", if name.is_empty() { "." } else { &name })
}

fn count_files(mut waiting: Vec<PathBuf>) -> usize {
    let mut files = 0;
    let mut seen = 0;
    while let Some(path) = waiting.pop() {
        match path.symlink_metadata() {
            Ok(it) if it.is_dir() => {
                waiting.extend(path.read_dir().into_iter().flatten().flatten().take(MAX_COUNT).map(|it| it.path()));
            }
            Ok(_) => files += 1,
            Err(_) => {}
        }
        seen += 1;
        if seen + waiting.len() >= MAX_COUNT {
            return MAX_COUNT;
        }
    }
    files
}

/// Where a recursive `rm`, a `find -delete`, `shred`, `dd` or a git command that discards edits does its work.
fn operands(command: &Command) -> Vec<Option<&str>> {
    let words = Vec::from_iter(command.words.iter().map(Option::as_deref));
    let is_option = |word: &Option<&str>| word.is_some_and(|word| word.starts_with('-'));
    match &words[..] {
        [Some("rm"), rest @ ..] => {
            let (before, after) = rest.split_at(rest.iter().position(|it| *it == Some("--")).unwrap_or(rest.len()));
            let recurses = |word: &str| match word.strip_prefix("--") {
                Some(long) => long.starts_with('r'),
                None => word.starts_with('-') && word.contains(['r', 'R']),
            };
            // A word such as `-r$more` has no value, but its text shows the option.
            let hides_option = before.contains(&None) && command.text.split(' ').any(recurses);
            if !hides_option && !before.iter().flatten().copied().any(recurses) {
                return Vec::new();
            }
            before.iter().filter(|word| !is_option(word)).chain(after.iter().skip(1)).copied().collect()
        }
        [Some("find"), rest @ ..] if rest.contains(&Some("-delete")) => {
            let starts = rest.iter().take_while(|word| !is_option(word) && !matches!(word, Some("(" | "!")));
            match (Vec::from_iter(starts.copied()), rest.first()) {
                // Options that come before the starting points, some of which lead out of them.
                (_, Some(Some(first)))
                    if ["-H", "-L", "-P", "-D", "-O", "--"].iter().any(|it| first.starts_with(it)) =>
                {
                    vec![None]
                }
                _ if rest.contains(&Some("-files0-from")) || rest.contains(&Some("-follow")) => vec![None],
                (starts, _) if starts.is_empty() => vec![Some(".")],
                (starts, _) => starts,
            }
        }
        [Some("shred"), rest @ ..] if !rest.iter().all(is_option) => {
            rest.iter().filter(|word| !is_option(word)).copied().collect()
        }
        [Some("dd"), rest @ ..] => vec![
            rest.iter()
                .flatten()
                .filter_map(|word| word.strip_prefix("of="))
                .next_back()
                .filter(|_| !rest.contains(&None)),
        ],
        // These can destroy anything.
        [Some(program), ..] if ["shred", "sudo", "doas"].contains(program) || program.starts_with("mkfs") => vec![None],
        _ => git_command::discarded(command).into_iter().collect(),
    }
}
