//! Spells out a command's changes as calls for the gate: `write_file` for each file, and `remove`.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::entry::{above, decode, file, is_in_git, names, plain};
use super::history::PendingCall;
use super::ignored::Ignored;
use super::ledger::Ledger;
use super::losses::Losses;
use super::set::{Change, ChangeSet, append, database_of};
use crate::common::call::{Call, KEEP_CHANGES, REMOVE, WRITE_FILE};
use crate::gate::{Check, Intent, Judgement, Layers, Scope};
use crate::policy::Verdict;

/// The checks for each file, by encoded path.
pub type Files = BTreeMap<String, Vec<Check>>;

#[derive(Default)]
pub struct Checks {
    pub files: Files,
    /// The files under an ask rule that need no question, since they hold one of the person's own versions.
    pub persons_versions: BTreeSet<String>,
    /// The folders that were made, removed or altered although the person's layers deny writing there.
    denied_folders: Vec<String>,
    /// The old and the new path of each file that was moved.
    moves: Vec<(String, String)>,
}

impl Checks {
    /// `earlier` is all that the conversation had changed before.
    pub fn of(
        ledger: &Ledger,
        layers: &Layers,
        call: &PendingCall,
        changes: &ChangeSet,
        mut earlier: ChangeSet,
    ) -> Self {
        let facts = &call.facts;
        let losses = Losses::of(ledger, call, changes, &earlier);
        append(&mut earlier, changes.clone());
        let mut ignored = Ignored::new(ledger, &earlier);
        let mut checks = Self::default();
        for (path, change) in changes {
            let name = plain(path);
            let usual_folder = ledger.output().usual_folder(path).map(plain);
            if !change.is_of_file() {
                let is_denied = |name: &str| layers.write_verdict(name, usual_folder.as_deref()) < Verdict::Ask;
                checks
                    .denied_folders
                    .extend((is_denied(&name) && is_denied(&format!("{name}/"))).then(|| path.clone()));
                continue;
            }
            // No rule for files is about git's own.
            if is_in_git(path) {
                checks.files.insert(path.clone(), Vec::new());
                continue;
            }
            // The person has been asked about a file that could not be saved, before it changed.
            let is_unsaved = change.before.as_ref().is_some_and(|before| before.omission().is_some());
            if is_unsaved && !change.scanned && !losses.destinations.contains_key(path.as_str()) {
                continue;
            }
            let mut of_file = Vec::new();
            let is_persons = !facts.asks_lifted
                && layers.write_verdict(&name, None) == Verdict::Ask
                && holds_persons_version(ledger, layers, path, change);
            checks.persons_versions.extend(is_persons.then(|| path.clone()));
            if !facts.approved.iter().any(|approved| *approved == name) {
                let is_ignored =
                    |ignored: &mut Ignored<'_>| !losses.persons.contains(path.as_str()) && ignored.has(path);
                // A stash leaves one of the person's commits, and its pop brings back what the conversation found.
                let is_stash_work = || {
                    !losses.lost.contains(path.as_str())
                        && (!earlier.contains_key(path) || holds_persons_version(ledger, layers, path, change))
                };
                let is_exempt = facts.free_of_task || facts.stashes && is_stash_work();
                let task = layers.task.is_some() && !is_exempt && !is_ignored(&mut ignored);
                let is_free = usual_folder.is_some_and(|it| layers.write_verdict(&name, Some(&it)) == Verdict::Allow);
                let scope = match is_free {
                    true => task.then_some(Scope::ChangeInBuildFolder),
                    false => Some(Scope::Change { task, asks_lifted: facts.asks_lifted || is_persons }),
                };
                of_file.extend(scope.map(|scope| Check { call: Call::with(WRITE_FILE, "file_path", &*name), scope }));
            }
            let is_lost = losses.lost.contains(path.as_str());
            if is_lost || file(&change.after).is_none() {
                let call =
                    Call::with(REMOVE, "file_path", &*name).arg("recoverable", !is_lost).arg("count", losses.removed);
                of_file.push(Check { call, scope: Scope::IfNamed });
            }
            checks.files.insert(path.clone(), of_file);
        }
        checks.moves = losses.destinations.iter().map(|(from, to)| ((*from).to_owned(), (*to).to_owned())).collect();
        checks
    }

    /// Adds to `refused` what must go back with it: the other end of a move, the other files of a database, and the
    /// rest of a submodule or a worktree that was removed.
    pub fn widen(&self, refused: &mut BTreeSet<String>, changes: &ChangeSet) {
        for (from, to) in &self.moves {
            if refused.contains(from) || refused.contains(to) {
                refused.extend([from.clone(), to.clone()]);
            }
        }
        let databases: HashSet<String> = refused.iter().map(|path| database_of(path).to_owned()).collect();
        refused.extend(changes.keys().filter(|path| databases.contains(database_of(path))).cloned());
        let removed = || changes.iter().filter(|(_, change)| change.after.is_none()).map(|(path, _)| path);
        for top in removed().filter(|path| path.ends_with("/.git")).map(|pointer| pointer.trim_end_matches(".git")) {
            if refused.iter().any(|path| path.starts_with(top)) {
                refused.extend(removed().filter(|path| path.starts_with(top)).cloned());
            }
        }
        // No rule is about a folder as such, so one stays for the sake of any file in it that may.
        let staying = self.files.keys().filter(|path| !refused.contains(*path));
        let needed: HashSet<&str> = staying.flat_map(|path| above(path)).collect();
        refused.extend(self.denied_folders.iter().filter(|folder| !needed.contains(folder.as_str())).cloned());
    }
}

fn holds_persons_version(ledger: &Ledger, layers: &Layers, path: &str, change: &Change) -> bool {
    let is_persons = |content: Option<&[u8]>| {
        ledger.config.git.is_persons_version(&ledger.root().join(decode(path)), content, layers)
    };
    match file(&change.after) {
        Some(after) => ledger.as_content(path, after).is_some_and(|content| is_persons(Some(content.bytes()))),
        None => is_persons(None),
    }
}

/// One intent for these files, which the audit log and the question show as `keep_changes`.
pub fn intent(files: &Files) -> Intent {
    let checks = files.values().flatten().cloned().collect();
    Intent { checks, ..Intent::indirect(Call::with(KEEP_CHANGES, "files", names(files.keys()))) }
}

/// What the layers have against the checks of one file, if anything.
pub fn objection(layers: &Layers, checks: &[Check]) -> Option<Verdict> {
    judgement(layers, checks)?.objection()
}

pub fn judgement(layers: &Layers, checks: &[Check]) -> Option<Judgement> {
    let call = checks.first()?.call.clone();
    Some(layers.judge(&Intent { checks: checks.to_vec(), ..Intent::indirect(call) }))
}
