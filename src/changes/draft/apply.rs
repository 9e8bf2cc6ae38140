//! Writes the chosen part of a proposal to the workspace, or the person's side of its conflicts to the draft.
//!
//! Invariant: an apply is one record in the log, with its steps in repositories. After a kill the next start finishes it.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use super::bases::{self, Base};
use super::merge::Sides;
use super::proposal::{Obstacle, Proposal, ProposedFile};
use crate::changes::entry::{Entry, above, plain};
use crate::changes::history::{Purpose, Record, Restore};
use crate::changes::ledger::Ledger;
use crate::changes::output::is_evidence;
use crate::changes::plan::{Decided, Plan};
use crate::changes::restore::{Restored, carry_out, finish};
use crate::changes::session::Session;
use crate::changes::set::{Change, ChangeSet};
use crate::git::{self, TakenBack};
use crate::workspace::stamp::now;

/// The part of a proposal that is to be applied.
pub struct Selection {
    changes: ChangeSet,
    /// The files that stay in the draft.
    pub left: BTreeSet<String>,
}

/// One conflict, made ready for the draft.
pub struct Resolution {
    encoded: String,
    pub path: String,
    pub why: &'static str,
    changes: Vec<(String, Change)>,
    persons: Option<Entry>,
}

impl Proposal {
    /// `is_wanted` gets the path of each folder that comes or goes. What belongs with a file that stays, stays too.
    pub fn select(&self, is_chosen: impl Fn(&ProposedFile) -> bool, is_wanted: impl Fn(&str) -> bool) -> Selection {
        let staying = self.files.iter().filter(|file| file.obstacle.is_some() || !is_chosen(file));
        let mut left = BTreeSet::from_iter(staying.map(|file| file.encoded.clone()));
        self.checks.widen(&mut left, &self.changes);
        let listed = BTreeSet::from_iter(self.files.iter().map(|file| file.encoded.as_str()));
        let arriving = BTreeSet::from_iter(listed.iter().copied().filter(|path| !left.contains(*path)));
        let needed = BTreeSet::from_iter(arriving.iter().flat_map(|path| above(path)));
        let of_others = BTreeSet::from_iter(left.iter().flat_map(|path| above(path)));
        let mut changes = self.changes.clone();
        changes.retain(|path, change| match listed.contains(path.as_str()) {
            true => arriving.contains(path.as_str()),
            false if left.contains(path) => false,
            false if needed.contains(path.as_str()) && change.after.is_some() => true,
            false => !of_others.contains(path.as_str()) && is_wanted(&plain(path)),
        });
        left.retain(|path| listed.contains(path.as_str()));
        Selection { changes, left: left.iter().map(|path| plain(path).into_owned()).collect() }
    }

    /// Fails, with nothing changed, if a file is in use or a repository no longer fits.
    pub(in crate::changes) async fn apply(
        &self,
        session: &Session<'_>,
        selection: Selection,
        steps: Vec<git::Step>,
    ) -> io::Result<Restored> {
        let wanted =
            selection.changes.iter().map(|(path, it)| (path.clone(), Change::new(it.after.clone(), it.before.clone())));
        let plan = session.plan(Purpose::Draft, wanted.collect()).await?;
        let mut decided = session.agree(Purpose::Draft, plan, now()).await?;
        if let Some((path, why)) = decided.left.first_key_value() {
            return Err(io::Error::other(format!("{}: {why}", plain(path))));
        }
        self.note_evidence(&selection.changes)?;
        decided.restore.repositories = steps;
        let restored = session.blocking(move |ledger| write(ledger, decided)).await??;
        let left = BTreeSet::from_iter(restored.left.iter().map(|(path, _)| path.as_str()));
        self.renew_bases(selection.changes.keys().filter(|path| !left.contains(&*plain(path))))?;
        Ok(restored)
    }

    /// A marker or a manifest that the draft made must not pass for the person's.
    fn note_evidence(&self, changes: &ChangeSet) -> io::Result<()> {
        let mut output = self.ledger.output();
        for (path, _) in changes.iter().filter(|(path, change)| change.before.is_none() && is_evidence(path)) {
            output.made.set(path, true);
        }
        output.made.flush()
    }

    /// What has been applied is what the two sides now have in common.
    fn renew_bases<'a>(&self, paths: impl Iterator<Item = &'a String>) -> io::Result<()> {
        let drafts_store = bases::store_in(&self.draft.state);
        let mut entries = Vec::new();
        for path in paths {
            let Sides { base, persons, drafted } = self.sides[path].clone();
            bases::pass_on(drafted.as_ref(), &self.ledger.store, &drafts_store)?;
            let earlier = Some(Box::new((persons, base)));
            entries.push((path.clone(), Base { entry: drafted, earlier, ..Base::default() }));
        }
        bases::replace(&self.draft.state, entries)
    }

    /// Puts what [`bring_in`] needs into the draft's store.
    pub fn resolutions(&self) -> io::Result<Vec<Resolution>> {
        let drafts_store = bases::store_in(&self.draft.state);
        let mut all = Vec::new();
        for file in &self.files {
            let (Some(Obstacle::Conflict(why)), Some(changes)) = (&file.obstacle, self.resolutions.get(&file.encoded))
            else {
                continue;
            };
            let sides = &self.sides[&file.encoded];
            for entry in changes.iter().map(|(_, change)| &change.before).chain([&sides.persons]) {
                bases::pass_on(entry.as_ref(), &self.ledger.store, &drafts_store)?;
            }
            all.push(Resolution {
                encoded: file.encoded.clone(),
                path: file.path.clone(),
                why,
                changes: changes.clone(),
                persons: sides.persons.clone(),
            });
        }
        Ok(all)
    }
}

fn write(ledger: &Ledger, mut decided: Decided) -> io::Result<Restored> {
    ledger.with_log(|log| log.write(Record::Restoring(decided.restore.clone())))?;
    ledger.kill_point();
    ledger.note_write();
    let in_git = finish_repositories(ledger, &decided.restore);
    if let Some((name, why)) = in_git.left.first().filter(|_| in_git.steps.is_empty()) {
        // No file has changed yet, so the record is replaced by one that does nothing.
        decided.restore.steps.clear();
        decided.restore.repositories.clear();
        ledger.with_log(|log| log.write(Record::Restoring(decided.restore.clone())))?;
        finish(ledger, decided);
        return Err(io::Error::other(format!("{name}: {why}")));
    }
    let mut restored = finish(ledger, decided);
    restored.left.extend(in_git.left);
    Ok(restored)
}

pub fn finish_repositories(ledger: &Ledger, restore: &Restore) -> TakenBack {
    ledger.config.git.carry_out(&restore.repositories, "progent: apply a draft")
}

/// For the ledger of a draft. It is in no log, since an undo of it would have the next apply revert the person's work.
pub fn bring_in(ledger: &Arc<Ledger>, resolutions: &[Resolution]) -> io::Result<Restored> {
    let _in_use = ledger.store.enter()?;
    let changes = resolutions.iter().flat_map(|it| it.changes.clone()).collect();
    let (restored, _) = carry_out(ledger, Plan::new(ledger, Purpose::Draft, changes).decide(ledger, now(), false));
    let brought = resolutions.iter().filter(|it| restored.left.iter().all(|(path, _)| *path != it.path));
    let base_of = |it: &Resolution| Base { entry: it.persons.clone(), has_markers: true, ..Base::default() };
    bases::replace(&ledger.config.state, brought.map(|it| (it.encoded.clone(), base_of(it))).collect())?;
    Ok(restored)
}
