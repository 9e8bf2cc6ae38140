//! Decides a restore: which paths can go back as they are, which need the person's consent, and which must stay.
//!
//! Invariant: without consent, a path is restored only if it is as the agent left it and no other program has it open.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::entry::{Entry, Node, Omission, file, is_folder, plain, same};
use super::history::{Purpose, Restore, Step};
use super::ledger::{Keep, Ledger, new_id};
use super::replace::IN_USE;
use super::set::{Change, ChangeSet, database_of};
use crate::common::text::one_line;
use crate::workspace::lease;
use crate::workspace::stamp::Time;

/// The one doubt that no yes lifts.
const FOREIGN_JOURNAL: &str = "another program's SQLite journal lies beside it";

/// A restore before the person has been asked about its doubts.
pub struct Plan {
    purpose: Purpose,
    steps: BTreeMap<String, Step>,
    /// Why the person must agree to a step.
    doubts: BTreeMap<String, &'static str>,
    /// What cannot be restored whatever they say, each with its change and the reason.
    hopeless: BTreeMap<String, Staying>,
}

/// A change that is not taken back.
struct Staying {
    change: Change,
    why: String,
}

/// A plan once the person has answered.
pub struct Decided {
    pub restore: Restore,
    /// What stays as it is, and why.
    pub left: BTreeMap<String, String>,
    /// Those of them that no later attempt could restore either.
    pub given_up: BTreeSet<String>,
}

impl Plan {
    /// For taking each of the `changes` from its `after` to its `before`.
    pub fn new(ledger: &Ledger, purpose: Purpose, changes: ChangeSet) -> Self {
        let mut plan = Self { purpose, steps: BTreeMap::new(), doubts: BTreeMap::new(), hopeless: BTreeMap::new() };
        // What an undo replaces is what a redo brings back.
        let keep =
            if matches!(purpose, Purpose::Refusal | Purpose::Planning) { Keep::Digest } else { Keep::CopyIfPossible };
        let arrived: HashSet<String> =
            changes.values().filter_map(|change| file(&change.after)).map(Entry::identity).collect();
        for (path, mut change) in changes {
            change.earlier = None;
            // A path in a closed folder is taken to be as it was left. It is checked again once the folder is open.
            let seen = ledger.look(&path, keep).unwrap_or_else(|_| change.after.clone());
            if same(change.before.as_ref(), seen.as_ref()) {
                continue;
            }
            if let Some(why) = why_hopeless(&change, &arrived) {
                plan.hopeless.insert(path, Staying { change, why });
                continue;
            }
            if let Some(doubt) = why_doubtful(&change, &seen) {
                plan.doubts.insert(path.clone(), doubt);
            }
            plan.steps.insert(path, Step { change, seen, in_use: false });
        }
        plan.doubt_files_in_use(ledger);
        plan.spare_databases_with_later_work(ledger);
        plan
    }

    fn doubt_files_in_use(&mut self, ledger: &Ledger) {
        let mut in_use = Vec::from_iter(&mut self.steps);
        lease::patiently(|| {
            in_use.retain(|(path, step)| step.seen.as_ref().is_some_and(|seen| is_in_use(ledger, path, seen)));
            in_use.is_empty().then_some(())
        });
        for (path, step) in in_use {
            step.in_use = true;
            self.doubts.insert(path.clone(), IN_USE);
        }
    }

    /// SQLite would apply a journal that somebody else has left to the restored database, and corrupt it.
    fn spare_databases_with_later_work(&mut self, ledger: &Ledger) {
        let beside_journal =
            Vec::from_iter(self.steps.keys().filter(|path| self.has_foreign_journal(ledger, path)).cloned());
        for path in beside_journal {
            self.doubts.insert(path, FOREIGN_JOURNAL);
        }
    }

    fn has_foreign_journal(&self, ledger: &Ledger, path: &str) -> bool {
        ["-wal", "-journal"].iter().any(|end| {
            let journal = format!("{path}{end}");
            !self.steps.contains_key(&journal)
                && matches!(ledger.find(&journal), Ok(Some((_, status))) if status.stamp.size > 0)
        })
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.hopeless.is_empty()
    }

    pub fn has_files_in_use(&self) -> bool {
        self.steps.values().any(|step| step.in_use)
    }

    /// A line for each path that needs consent.
    pub fn doubts(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (path, doubt) in self.doubts.iter().filter(|(_, doubt)| **doubt != FOREIGN_JOURNAL) {
            let fate = if self.steps[path].change.before.is_some() { "restore" } else { "remove" };
            lines.push(format!("{fate} {}: {doubt}", one_line(&plain(path))));
        }
        lines
    }

    /// Leaves out the doubtful steps unless the person has `agreed` to them, and with them those that depend on them.
    pub fn decide(mut self, ledger: &Ledger, request: Time, agreed: bool) -> Decided {
        let given_up = BTreeSet::from_iter(self.hopeless.keys().cloned());
        let mut staying = self.hopeless;
        let mut leaving_out =
            Vec::from_iter(self.doubts.into_iter().filter(|(_, doubt)| !agreed || *doubt == FOREIGN_JOURNAL));
        // What stays can make another path stay, and that one a third.
        loop {
            for (path, why) in leaving_out {
                if let Some(step) = self.steps.remove(&path) {
                    tracing::debug!(?path, why, "a path is left out of a restore");
                    staying.insert(path, Staying { change: step.change, why: why.to_owned() });
                }
            }
            leaving_out = tied_to(&staying, &self.steps);
            if leaving_out.is_empty() {
                break;
            }
        }
        let id = new_id();
        let restore = Restore {
            id,
            purpose: self.purpose,
            request,
            kept: ledger.kept_folder(id),
            steps: self.steps,
            repositories: Vec::new(),
        };
        Decided { restore, left: staying.into_iter().map(|(path, stays)| (path, stays.why)).collect(), given_up }
    }
}

/// Why the person must agree before what is `seen` at a path is replaced, if they must.
fn why_doubtful(change: &Change, seen: &Option<Entry>) -> Option<&'static str> {
    if is_folder(seen) && is_folder(&change.after) {
        None
    } else if !same(change.after.as_ref(), seen.as_ref()) {
        Some("it has changed since the agent left it")
    } else if seen.as_ref().and_then(Entry::omission) == Some(Omission::Moved) {
        Some("it holds the only copy of a moved file")
    } else if change.unsure {
        Some("another program may have written to it too")
    } else {
        None
    }
}

/// The steps that must be left out because of what is `staying`, each with the reason.
fn tied_to(staying: &BTreeMap<String, Staying>, steps: &BTreeMap<String, Step>) -> Vec<(String, &'static str)> {
    let databases: HashSet<&str> = staying.keys().map(|path| database_of(path)).collect();
    let not_restored = staying.values().filter_map(|stays| file(&stays.change.before));
    let stranded: HashSet<String> = not_restored.filter(|entry| entry.1.size > 0).map(Entry::identity).collect();
    let mut tied = Vec::new();
    for (path, step) in steps {
        if databases.contains(database_of(path)) {
            tied.push((path.clone(), "the files of a database are restored only together"));
        } else if step.change.before.is_none()
            && file(&step.seen).is_some_and(|seen| stranded.contains(&seen.identity()))
        {
            tied.push((path.clone(), "it was moved here from a name that is not restored"));
        }
    }
    tied
}

/// A file with no copy can still go back if it was only moved, and so is among those that have `arrived` elsewhere.
fn why_hopeless(change: &Change, arrived: &HashSet<String>) -> Option<String> {
    match &change.before {
        Some(Entry(Node::Special, _)) => Some("it was a pipe or a socket".to_owned()),
        Some(before) => before.omission().filter(|_| !arrived.contains(&before.identity())).map(|why| why.to_string()),
        None => change.after.as_ref()?.omission().filter(|why| *why == Omission::Moved).map(|why| why.to_string()),
    }
}

fn is_in_use(ledger: &Ledger, path: &str, seen: &Entry) -> bool {
    let is_regular = matches!(seen.0, Node::File { .. } | Node::Omitted(_));
    is_regular
        && ledger.slot(path, false).and_then(|slot| slot.open()).is_ok_and(|file| lease::is_open(file) == Some(true))
}
