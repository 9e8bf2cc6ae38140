//! Spells out what a command did to the workspace as calls for the gate: `write_file` for each file, and `remove`.
//!
//! Invariant: a removal counts as recoverable only if the person's content can be shown to exist elsewhere.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::difference::Difference;
use super::git::Git;
use super::open::{Changes, Open, append};
use super::scan::FileScanner;
use super::snapshot::{CommandFacts, Entry, Node, Request, above, decode, plain};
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

/// SQLite removes these files beside a database once their content is in it. Putting one back would corrupt it.
const SIDE_FILES: [&str; 3] = ["-wal", "-shm", "-journal"];

/// The person's content that a file which the agent has moved began with, by its present path.
pub type Moved = HashMap<String, Entry>;

/// The checks for each file, by encoded path. `earlier` are the conversation's requests that have ended.
pub fn checks(
    scanner: &FileScanner,
    open: &Open,
    (earlier, moved): (Vec<Request>, &mut Moved),
    changes: &Changes,
    facts: &CommandFacts,
) -> BTreeMap<String, Vec<Check>> {
    let mut history = Changes::new();
    for request in earlier.into_iter().map(|request| request.changes).chain([open.changes.clone()]) {
        append(&mut history, request);
    }
    let originals = originals(&history, moved, changes);
    let files = || changes.by_path.iter().filter(|(_, change)| file(&change.before).or(file(&change.after)).is_some());
    let is_gone = |change: &Change<Entry>| file(&change.after).is_none();
    let lost = Vec::from_iter(files().filter(|(_, it)| file(&it.before).is_some() && (is_gone(it) || facts.discards)));

    let written = files().filter_map(|(path, change)| Some((path, file(&change.after)?)));
    let written: HashMap<_, _> = written.flat_map(|(path, entry)| marks(entry).map(move |mark| (mark, path))).collect();
    let destination = |change: &Change<Entry>| {
        change.before.iter().filter(|_| is_gone(change)).flat_map(marks).find_map(|mark| written.get(&mark).copied())
    };
    files().filter(|(_, change)| change.before.is_none()).for_each(|(path, _)| drop(moved.remove(path)));
    moved.extend(
        lost.iter().filter_map(|(path, change)| Some((destination(change)?.clone(), originals.get(path)?.clone()))),
    );

    let is_side_file = |path: &str| {
        SIDE_FILES.iter().flat_map(|end| path.strip_suffix(end)).any(|it| open.current.entries.contains_key(it))
    };
    let at_stake = |(path, change): &&(&String, &Change<Entry>)| {
        originals.contains_key(path) && destination(change).is_none() && !is_side_file(path)
    };
    let at_stake: BTreeMap<_, _> = lost.iter().filter(at_stake).copied().collect();
    let removed = if facts.git_write { 0 } else { at_stake.values().filter(|change| is_gone(change)).count() };
    // The agent's later version stands for the person's too, unless it has been emptied.
    let versions = at_stake.iter().flat_map(|(path, change)| {
        change.before.iter().filter(|it| it.1.size > 0).chain([&originals[path]]).map(|it| (*path, it))
    });
    let surviving = surviving(scanner, open, versions.collect());

    let mut checks = BTreeMap::<String, Vec<Check>>::new();
    for (path, _) in files().filter(|(path, _)| facts.approved.iter().all(|approved| *approved != plain(path))) {
        let is_ignored =
            || !originals.contains_key(path) && open.coverage.is_ignored(scanner.config.workspace.root(), path);
        let task = scanner.layers.task.is_some() && !facts.after_request && !is_ignored();
        let scope = Scope::Change { task, asks_lifted: facts.asks_lifted };
        checks.insert(path.clone(), vec![Check { call: Call::with(WRITE_FILE, "file_path", plain(path)), scope }]);
    }
    for (path, change) in lost {
        let recoverable = !at_stake.contains_key(path) || surviving.contains(path);
        if is_gone(change) || !recoverable {
            let call =
                Call::with(REMOVE, "file_path", plain(path)).arg("recoverable", recoverable).arg("count", removed);
            checks.entry(path.clone()).or_default().push(Check { call, scope: Scope::IfNamed });
        }
    }
    checks
}

/// What the person had in each changed file before the agent first touched it. If they have written since, it is that.
fn originals<'a>(history: &Changes, moved: &Moved, changes: &'a Changes) -> HashMap<&'a String, Entry> {
    // A file that the agent has moved or copied still holds the person's content, under a name that the agent made.
    let displaced = history.by_path.values().filter_map(|change| file(&change.before));
    let displaced: HashMap<_, _> = displaced.flat_map(|entry| marks(entry).map(move |mark| (mark, entry))).collect();
    let original = |path: &String, before: &Entry| match history.by_path.get(path) {
        Some(known) if !known.unsure && same(known.after.as_ref(), Some(before)) => {
            let carried = || marks(before).find_map(|mark| displaced.get(&mark).copied());
            moved.get(path).or_else(carried).or(file(&known.before)).cloned()
        }
        _ => Some(before.clone()),
    };
    changes.by_path.iter().filter_map(|(path, change)| Some((path, original(path, file(&change.before)?)?))).collect()
}

/// What a file is known by under another name: its content, unless it has none, and its inode with its birth time.
fn marks(entry: &Entry) -> impl Iterator<Item = String> + use<> {
    let inode = (entry.1.born != 0).then(|| format!("{} {}", entry.1.inode, entry.1.born));
    inode.into_iter().chain((entry.1.size > 0).then(|| identity(entry)))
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

/// The paths of which a version is still in the workspace or in a commit. A link or an empty file has nothing to lose.
fn surviving<'a>(scanner: &FileScanner, open: &Open, mut versions: Vec<(&'a String, &Entry)>) -> HashSet<&'a String> {
    let is_needed = !versions.is_empty();
    let present: HashSet<&str> =
        open.current.entries.values().take_while(|_| is_needed).filter_map(Entry::digest).collect();
    let is_here = |it: &Entry| {
        matches!(it.0, Node::Link { .. }) || it.1.size == 0 || it.digest().is_some_and(|it| present.contains(it))
    };
    let mut surviving: HashSet<_> =
        versions.extract_if(.., |(_, entry)| is_here(entry)).map(|(path, _)| path).collect();
    let (git, mut by_repository) = (scanner.git(), BTreeMap::<_, Vec<_>>::new());
    for (path, entry) in versions.into_iter().filter(|(path, _)| !surviving.contains(path)) {
        by_repository
            .entry(git.nested_repository(path))
            .or_default()
            .extend(entry.digest().map(|digest| (path, digest)));
    }
    for (nested, files) in by_repository {
        let root = git.root.join(decode(nested.unwrap_or_default()));
        let committed =
            Git { root: &root, ..git }.committed(files.iter().map(|(_, digest)| *digest).collect(), scanner.store);
        surviving.extend(files.iter().filter(|(_, digest)| committed.contains(digest)).map(|(path, _)| *path));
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
