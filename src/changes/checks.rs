//! Spells out a command's changes as calls for the gate: `write_file` for each file, and `remove`.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::entry::{above, decode, file, is_in_git, names, plain};
use super::history::{CallFacts, PendingCall};
use super::ignored::Ignored;
use super::ledger::Ledger;
use super::losses::Losses;
use super::set::{Change, ChangeSet, append, database_of};
use crate::common::call::{Call, KEEP_CHANGES, REMOVE, WRITE_FILE};
use crate::gate::{Check, Intent, Judgement, Layers, Scope};
use crate::policy::Verdict;

/// The checks for each file, by encoded path.
pub type Files = BTreeMap<String, Vec<Check>>;

/// All that the gate is to judge of one stretch of a call.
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
        let losses = Losses::of(ledger, call, changes, &earlier);
        append(&mut earlier, changes.clone());
        let ignored = Ignored::new(ledger, &earlier);
        let mut speller = Speller { ledger, layers, facts: &call.facts, losses: &losses, net: &earlier, ignored };
        let mut checks = Self::default();
        for (path, change) in changes {
            speller.add(&mut checks, path, change);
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
        let removed = Vec::from_iter(changes.iter().filter(|(_, change)| change.after.is_none()).map(|(path, _)| path));
        for pointer in removed.iter().filter(|path| path.ends_with("/.git")) {
            let top = pointer.trim_end_matches(".git");
            if refused.iter().any(|path| path.starts_with(top)) {
                refused.extend(removed.iter().copied().filter(|path| path.starts_with(top)).cloned());
            }
        }
        // No rule is about a folder as such, so one stays for the sake of any file in it that may.
        let staying = self.files.keys().filter(|path| !refused.contains(*path));
        let needed: HashSet<&str> = staying.flat_map(|path| above(path)).collect();
        refused.extend(self.denied_folders.iter().filter(|folder| !needed.contains(folder.as_str())).cloned());
    }
}

/// Works out the checks for one changed path after another.
struct Speller<'a> {
    ledger: &'a Ledger,
    layers: &'a Layers,
    facts: &'a CallFacts,
    losses: &'a Losses<'a>,
    /// All that the conversation has changed, with this call.
    net: &'a ChangeSet,
    ignored: Ignored<'a>,
}

impl Speller<'_> {
    fn add(&mut self, checks: &mut Checks, path: &str, change: &Change) {
        let name = plain(path);
        let usual_folder = self.ledger.output().usual_folder(path).map(plain);
        let usual_folder = usual_folder.as_deref();
        if !change.is_of_file() {
            if self.is_denied(&name, usual_folder) && self.is_denied(&format!("{name}/"), usual_folder) {
                checks.denied_folders.push(path.to_owned());
            }
            return;
        }
        // No rule for files is about git's own.
        if is_in_git(path) {
            checks.files.insert(path.to_owned(), Vec::new());
            return;
        }
        // The person has been asked about a file that could not be saved, before it changed.
        let is_unsaved = change.before.as_ref().is_some_and(|before| before.omission().is_some());
        if is_unsaved && !change.scanned && !self.losses.destinations.contains_key(path) {
            return;
        }
        let is_persons = !self.facts.asks_lifted
            && self.layers.write_verdict(&name, None) == Verdict::Ask
            && self.holds_persons_version(path, change);
        if is_persons {
            checks.persons_versions.insert(path.to_owned());
        }
        let mut of_file = Vec::new();
        let is_approved = self.facts.approved.iter().any(|approved| *approved == name);
        if !is_approved {
            let task = self.is_bound_by_task(path, change);
            let is_in_build_folder =
                usual_folder.is_some() && self.layers.write_verdict(&name, usual_folder) == Verdict::Allow;
            let call = Call::with(WRITE_FILE, "file_path", &*name);
            if !is_in_build_folder {
                let asks_lifted = self.facts.asks_lifted || is_persons;
                of_file.push(Check { call, scope: Scope::Change { task, asks_lifted } });
            } else if task {
                of_file.push(Check { call, scope: Scope::ChangeInBuildFolder });
            }
        }
        let is_lost = self.losses.lost.contains(path);
        if is_lost || file(&change.after).is_none() {
            let call =
                Call::with(REMOVE, "file_path", &*name).arg("recoverable", !is_lost).arg("count", self.losses.removed);
            of_file.push(Check { call, scope: Scope::IfNamed });
        }
        checks.files.insert(path.to_owned(), of_file);
    }

    fn is_denied(&self, name: &str, usual_folder: Option<&str>) -> bool {
        self.layers.write_verdict(name, usual_folder) < Verdict::Ask
    }

    /// Whether the task policy has a say. It has none about a file that git ignores and that was not the person's.
    fn is_bound_by_task(&mut self, path: &str, change: &Change) -> bool {
        let is_exempt = self.facts.free_of_task || self.facts.stashes && self.is_stash_work(path, change);
        self.layers.task.is_some() && !is_exempt && (self.losses.persons.contains(path) || !self.ignored.has(path))
    }

    /// A stash leaves one of the person's commits, and its pop brings back what the conversation found.
    fn is_stash_work(&self, path: &str, change: &Change) -> bool {
        !self.losses.lost.contains(path) && (!self.net.contains_key(path) || self.holds_persons_version(path, change))
    }

    /// Whether the change leaves the path as one of the person's own versions in git has it.
    fn holds_persons_version(&self, path: &str, change: &Change) -> bool {
        let git = &self.ledger.config.git;
        let absolute = self.ledger.root().join(decode(path));
        let Some(after) = file(&change.after) else { return git.is_persons_version(&absolute, None, self.layers) };
        let Some(content) = self.ledger.as_content(path, after) else { return false };
        git.is_persons_version(&absolute, Some(content.bytes()), self.layers)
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

/// What the layers say of the checks of one file, if it has any. Nobody is asked, and nothing is logged.
pub fn judgement(layers: &Layers, checks: &[Check]) -> Option<Judgement> {
    let call = checks.first()?.call.clone();
    Some(layers.judge(&Intent { checks: checks.to_vec(), ..Intent::indirect(call) }))
}
