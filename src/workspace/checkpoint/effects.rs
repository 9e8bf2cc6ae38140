//! Spells out what a command did to the workspace as calls for the gate: `write_file` for each file, and `remove`.
//!
//! Invariant: a removal counts as recoverable only if the person's content can be shown to exist elsewhere.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::difference::Difference;
use super::open::{Changes, Open, append};
use super::scan::FileScanner;
use super::snapshot::{CommandFacts, Entry, Node, Request, above, plain};
use super::store::Store;
use crate::common::call::{Call, REMOVE, WRITE_FILE};
use crate::common::diff::Diff;
use crate::common::text::{count, one_line};
use crate::gate::{Check, Intent, Scope};
use crate::policy::Verdict;
use crate::workspace::changes::{Change, same};

const MAX_NAMED: usize = 10;
const MAX_DIFFS: usize = 10;
const MAX_DIFF_LINES: usize = 40;

/// The checks for each file, by encoded path. `earlier` are the conversation's requests that have ended.
pub fn checks(
    scanner: &FileScanner,
    open: &Open,
    earlier: Vec<Request>,
    changes: &Changes,
    facts: &CommandFacts,
) -> BTreeMap<String, Vec<Check>> {
    let mut history = Changes::new();
    earlier
        .into_iter()
        .map(|request| request.changes)
        .chain([open.changes.clone()])
        .for_each(|it| append(&mut history, it));
    // A file that the agent has moved or copied still holds the person's content, under a name that the agent made.
    let displaced = history.by_path.values().filter_map(|change| file(&change.before)).filter(|it| it.1.size > 0);
    let marks = |entry: &Entry| {
        [Some(identity(entry)), (entry.1.born != 0).then(|| format!("{} {}", entry.1.inode, entry.1.born))]
    };
    let displaced: HashMap<_, _> =
        displaced.flat_map(|entry| marks(entry).into_iter().flatten().map(move |mark| (mark, entry))).collect();
    // What the person had there before the agent first touched it. If they have written since, it is that.
    let original = |path: &String, change: &Change<Entry>| match history.by_path.get(path) {
        Some(known) if !known.unsure && same(known.after.as_ref(), change.before.as_ref()) => {
            let carried = change.before.iter().flat_map(marks).find_map(|mark| displaced.get(&mark?).copied());
            carried.or(file(&known.before)).cloned()
        }
        _ => file(&change.before).cloned(),
    };
    let files = || changes.by_path.iter().filter(|(_, change)| file(&change.before).or(file(&change.after)).is_some());
    let is_gone = |change: &Change<Entry>| file(&change.after).is_none();
    let is_lost = |change: &Change<Entry>| file(&change.before).is_some() && (is_gone(change) || facts.discards);
    let lost: Vec<_> = files()
        .filter(|(_, change)| is_lost(change))
        .map(|(path, change)| (path, change, original(path, change)))
        .collect();

    let written: HashSet<_> = files().filter_map(|(_, change)| file(&change.after)).map(identity).collect();
    let was_moved = |change: &Change<Entry>| change.before.iter().map(identity).any(|it| written.contains(&it));
    let counts = |(_, change, original): &&(&String, &Change<Entry>, Option<Entry>)| {
        is_gone(change) && original.is_some() && !was_moved(change)
    };
    let removed = if facts.git_write { 0 } else { lost.iter().filter(counts).count() };
    let versions = |change: &'_ Change<Entry>, original: &'_ Option<Entry>| {
        Vec::from_iter(change.before.iter().chain(original).cloned())
    };
    let wanted = lost
        .iter()
        .filter(|(.., original)| original.is_some())
        .flat_map(|(_, change, original)| versions(change, original));
    let surviving = surviving(scanner, open, &wanted.collect::<Vec<_>>());

    let mut checks = BTreeMap::<String, Vec<Check>>::new();
    for (path, change) in files() {
        let is_ignored =
            || original(path, change).is_none() && open.coverage.is_ignored(scanner.config.workspace.root(), path);
        let task = scanner.layers.task.is_some() && !facts.after_request && !is_ignored();
        let scope = Scope::Change { task, asks_lifted: facts.asks_lifted };
        if facts.approved.iter().all(|approved| *approved != plain(path)) {
            checks.insert(path.clone(), vec![Check { call: Call::with(WRITE_FILE, "file_path", plain(path)), scope }]);
        }
    }
    for (path, change, original) in &lost {
        // A link holds no content of its own.
        let survives =
            |it: &Entry| matches!(it.0, Node::Link { .. }) || it.digest().is_some_and(|it| surviving.contains(it));
        let recoverable = original.is_none()
            || was_moved(change) && is_gone(change)
            || versions(change, original).iter().any(survives);
        if is_gone(change) || !recoverable {
            let call =
                Call::with(REMOVE, "file_path", plain(path)).arg("recoverable", recoverable).arg("count", removed);
            checks.entry((*path).clone()).or_default().push(Check { call, scope: Scope::IfNamed });
        }
    }
    checks
}

/// Whether the sandbox keeps the command from making this change, which must then be the person's.
pub fn is_beyond(scanner: &FileScanner, facts: &CommandFacts, path: &str, change: &Change<Entry>) -> bool {
    let (path, needed) = (plain(path), if facts.asks_lifted { Verdict::Ask } else { Verdict::Allow });
    // In a build folder the sandbox is more generous than the policy.
    let in_build_folder = || path.split('/').any(|name| scanner.config.build_folders.iter().any(|build| build == name));
    let is_protected =
        || scanner.layers.write_verdict(&path, &[]) < needed || change.before.is_some() && scanner.layers.hides(&path);
    facts.confined && file(&change.before).or(file(&change.after)).is_some() && is_protected() && !in_build_folder()
}

fn file(side: &Option<Entry>) -> Option<&Entry> {
    side.as_ref().filter(|entry| !entry.is_folder())
}

/// What stays the same when a file is moved: its content if that is known, and otherwise its inode and times.
pub fn identity(Entry(node, stamp): &Entry) -> String {
    match node {
        Node::File { digest, .. } => digest.clone(),
        Node::Link { target } => format!("link {target}"),
        _ => format!("{} {} {}", stamp.inode, stamp.modified, stamp.size),
    }
}

/// The digests of those contents that are still in the workspace or in a commit.
fn surviving(scanner: &FileScanner, open: &Open, contents: &[Entry]) -> HashSet<String> {
    let mut missing: HashSet<&str> = contents.iter().filter_map(Entry::digest).collect();
    let present = open.current.entries.values().filter_map(Entry::digest).filter(|digest| missing.remove(digest));
    let mut surviving: HashSet<String> = present.map(str::to_owned).collect();
    if !missing.is_empty() {
        let committed =
            scanner.git().committed(&Vec::from_iter(missing.iter().map(|digest| scanner.store.object(digest))));
        surviving.extend(
            missing.into_iter().filter(|digest| committed.contains(&scanner.store.object(digest))).map(str::to_owned),
        );
    }
    surviving
}

/// One intent for these files, which the audit log and the question show as `keep_changes`.
pub fn intent(files: &BTreeMap<String, Vec<Check>>) -> Intent {
    let checks = files.values().flatten().cloned().collect();
    Intent { checks, ..Intent::indirect(Call::with("keep_changes", "files", names(files.keys()))) }
}

pub fn names<'a>(paths: impl ExactSizeIterator<Item = &'a String>) -> String {
    let more = if paths.len() > MAX_NAMED { format!(" and {} more", paths.len() - MAX_NAMED) } else { String::new() };
    Vec::from_iter(paths.take(MAX_NAMED).map(|path| one_line(&plain(path)))).join(", ") + &more
}

/// The changes to these files, with those to the folders that came or went with them.
pub fn with_folders<'a>(changes: &Changes, files: impl Iterator<Item = &'a String>) -> Changes {
    let paths = files.flat_map(|path| above(path).chain([path.as_str()]));
    Changes { by_path: paths.filter_map(|path| Some((path.to_owned(), changes.by_path.get(path)?.clone()))).collect() }
}

/// What the person is shown: the files in groups, and the start of the first few differences.
pub fn preview(store: &Store, changes: &Changes) -> String {
    let (mut text, files) =
        (String::new(), changes.by_path.iter().filter(|(_, it)| file(&it.before).or(file(&it.after)).is_some()));
    for (verb, sides) in [("removed", (true, false)), ("changed", (true, true)), ("created", (false, true))] {
        let group = files
            .clone()
            .filter(|(_, change)| (file(&change.before).is_some(), file(&change.after).is_some()) == sides);
        let paths = Vec::from_iter(group.map(|(path, _)| path));
        if !paths.is_empty() {
            text += &format!("The command {verb} {}: {}\n", count(paths.len(), "file"), names(paths.into_iter()));
        }
    }
    for (path, change) in files.take(MAX_DIFFS) {
        let Difference { path, summary, texts } = Difference::new(store, path, change);
        let hunks = texts.map(|[old, new]| Diff::between(&old, &new).hunks).unwrap_or_default();
        let hidden = hunks.lines().count().saturating_sub(MAX_DIFF_LINES);
        text += &format!("File {}: {}\n", one_line(&path), one_line(&summary));
        text.extend(hunks.split_inclusive('\n').take(MAX_DIFF_LINES));
        text.extend((hidden > 0).then(|| format!("… {} more\n", count(hidden, "line"))));
    }
    text
}
