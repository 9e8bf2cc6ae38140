//! Has the gate judge what a call changed, puts back what it refuses, and puts in place what was held aside.
//!
//! [`Session::settle`] goes through these steps:
//!
//! 1. The `recorder` ends the call's stretch of the log, and a `review` spells its changes out as `checks`.
//! 2. `sort_files` groups the files by what the policy says of them, and `judge` puts each group to the gate.
//! 3. `act` has a `plan` made for the refused files and `restore` carry it out. A `report` tells the model.
//!
//! Invariant: the person is asked one question about a command's changes, and a yes puts in place a copy of what it showed.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::checks::{self, Files};
use super::difference::preview;
use super::disk;
use super::entry::{Entry, Node, decode, encode, encode_path, file, is_in_git, plain};
use super::history::{Id, Purpose, Record};
use super::ledger::{Keep, Ledger};
use super::plan::Decided;
use super::recorder::Recorder;
use super::report::Report;
use super::restore::finish;
use super::review::{Earlier, Review};
use super::session::Session;
use super::set::{Change, ChangeSet, add, with_folders};
use crate::common::state::hex_digest;
use crate::gate::{Layers, Mark, Prepared, Preview};
use crate::git::OBEYED_LATER;
use crate::policy::Verdict;

/// What a command wrote for a path under an ask rule.
pub struct HeldFile {
    /// Relative to the workspace.
    pub path: PathBuf,
    /// Where it lies meanwhile.
    pub content: PathBuf,
}

/// What became of the command's changes to repositories, which are settled before its files.
#[derive(Default)]
pub struct GitOutcome {
    /// The command only moved between versions of the person's own.
    pub free_of_task: bool,
    /// The objects that the command has added to a repository.
    pub new_objects: HashSet<String>,
    /// The person has said no to it, and is not asked again about the same command.
    pub was_declined: bool,
    /// The files and folders, by absolute path, that git wrote for a change that was refused. They go back with it.
    pub displaced: BTreeSet<PathBuf>,
    /// The settings and hooks that need a yes, as hunks. A question about files covers them too.
    pub question: Option<String>,
}

/// What came of settling a call's changes.
#[derive(Default)]
pub struct Settled {
    /// What the model is told.
    pub notes: Vec<String>,
    /// The refused files, by absolute path.
    pub put_back: BTreeSet<PathBuf>,
    /// The answer to the question about git's settings, if that was put along with one about files.
    pub answer: Option<bool>,
}

/// Files that pass the gate together, with one verdict for all.
#[derive(Default)]
struct Group {
    files: Files,
    /// Why they need a yes, whatever their own checks say.
    ask_reasons: Vec<String>,
    /// The changes to git's settings and hooks that the same question covers.
    about_git: Option<String>,
}

/// A call's files, by what the policy says of each.
#[derive(Default)]
struct Sorted {
    denied: Group,
    asked: Group,
    allowed: Group,
    /// These go back without passing the gate, above all because a change to git that they belong to was refused.
    refused: BTreeSet<String>,
}

/// The files that must go back, and why.
#[derive(Default)]
struct Refused {
    paths: BTreeSet<String>,
    reasons: Vec<String>,
    /// See [`Settled`].
    answer: Option<bool>,
}

impl Session<'_> {
    /// Settles what the call has changed since it was last settled.
    pub async fn settle(
        &self,
        recorder: &Arc<Recorder>,
        held: Vec<HeldFile>,
        mut git: GitOutcome,
    ) -> io::Result<Settled> {
        let free_of_task = git.free_of_task;
        let new_objects = std::mem::take(&mut git.new_objects);
        let call = recorder.clone();
        let layers = self.context.gate.layers();
        let reviewing = self.blocking(move |ledger| {
            let Some(id) = call.cut(!held.is_empty())? else { return Ok(None) };
            let held = held_changes(ledger, &call, &held)?;
            let mut earlier = ledger.with_log(|log| Earlier::of(&log.history, id));
            earlier.call.facts.free_of_task |= free_of_task;
            earlier.call.new_objects = new_objects;
            io::Result::Ok(Some((id, Review::new(ledger, &layers, id, earlier, &held), held)))
        });
        let Some((id, review, held)) = reviewing.await?? else { return Ok(Settled::default()) };
        // What a command wrote must not pass for the person's words in a rule's `from`.
        let written = review.changes.iter().filter(|(_, change)| file(&change.after).is_some());
        self.context.gate.layers().origins.add_changes(written.map(|(path, _)| decode(path)));
        let refused = self.judge(&review, &held, git).await;
        self.act(id, review, held, refused).await
    }

    /// Sorts the files by what the policy says of each. Nobody is asked yet.
    fn sort_files(&self, review: &Review, held: &ChangeSet, git: &GitOutcome) -> Sorted {
        let gate = &self.context.gate;
        let layers = gate.layers();
        let mut sorted = Sorted::default();
        for (path, checks) in &review.checks.files {
            let objection = checks::objection(&layers, checks);
            let reason = why_asked(&layers, review, path, held.get(path).filter(|_| objection.is_none()));
            let absolute = self.ledger.root().join(decode(path));
            let group = if absolute.ancestors().any(|above| git.displaced.contains(above)) {
                None
            } else if matches!(objection, Some(Verdict::Deny | Verdict::Terminate)) {
                Some(&mut sorted.denied)
            } else if objection.is_none() && reason.is_none() {
                Some(&mut sorted.allowed)
            } else if gate.is_of_draft() && !review.obeyed.contains(path) {
                // A draft's gate marks these for the review, and must not have to ask about them along with what git
                // would obey. A file whose mark cannot be stored is refused.
                let marks = reason.iter().map(|reason| Mark::of_file(&plain(path), reason.clone()));
                gate.mark(marks.collect()).is_ok().then_some(&mut sorted.allowed)
            } else if git.was_declined {
                None
            } else {
                sorted.asked.ask_reasons.extend(reason);
                Some(&mut sorted.asked)
            };
            if let Some(group) = group {
                group.files.insert(path.clone(), checks.clone());
            } else {
                sorted.refused.insert(path.clone());
            }
        }
        sorted
    }

    /// Puts each group of files to the gate, and gathers what it refuses.
    async fn judge(&self, review: &Review, held: &ChangeSet, git: GitOutcome) -> Refused {
        let Sorted { denied, mut asked, allowed, refused } = self.sort_files(review, held, &git);
        tracing::debug!(
            denied = denied.files.len(),
            asked = asked.files.len(),
            allowed = allowed.files.len(),
            refused_with_git = refused.len(),
            held = held.len(),
            "a call's changed files go to the gate"
        );
        let mut refused = Refused { paths: refused, ..Refused::default() };
        if !refused.paths.is_empty() {
            refused.reasons.push("they belong to the change to git that was refused".to_owned());
        }
        if git.question.is_some() && !asked.files.is_empty() {
            asked.about_git = git.question;
            asked.ask_reasons.push(OBEYED_LATER.to_owned());
        }
        // The allowed ones pass the gate too, so that they are logged and fire their rules' updates.
        for group in [denied, asked, allowed] {
            let refusal = self.refusal(&group, &review.changes, held).await;
            if group.about_git.is_some() {
                refused.answer = Some(refusal.is_none());
            }
            if let Some(reason) = refusal {
                refused.paths.extend(group.files.into_keys());
                refused.reasons.push(reason);
            }
        }
        refused
    }

    /// Why the gate refuses a group of files, if it does.
    async fn refusal(&self, group: &Group, changes: &ChangeSet, held: &ChangeSet) -> Option<String> {
        let mut intent = checks::intent(&group.files);
        intent.ask_reasons = group.ask_reasons.clone();
        let about_git = group.about_git.clone();
        // A grant for these files must not cover other settings or hooks.
        if let Some(text) = &about_git {
            intent.call.args.insert("git".to_owned(), hex_digest(text.as_bytes())[..16].into());
        }
        let judgement = self.context.gate.layers().judge(&intent);
        if judgement.findings.is_empty() {
            return None;
        }
        let ledger = self.ledger.clone();
        let shown = with_folders(changes, group.files.keys());
        let held = held.clone();
        let text = move || preview(&ledger, &shown, &held) + about_git.as_deref().unwrap_or_default();
        let prepared = Prepared::new(intent, ()).previewed(move |_| Ok(Preview::Diff(text(), None)));
        // After Ctrl-C nobody is asked, but what needs no question still stays.
        tokio::select! {
            biased;
            permit = self.context.authorize(prepared) => permit.err().map(|refusal| refusal.reason),
            () = self.context.cancel.cancelled() => judgement.objection().map(|_| "the user interrupted".to_owned()),
        }
    }

    /// Puts back what is `refused`, and puts in place the rest of what was `held` aside.
    async fn act(&self, id: Id, review: Review, mut held: ChangeSet, mut refused: Refused) -> io::Result<Settled> {
        let Review { call, changes, checks, dropped, .. } = review;
        checks.widen(&mut refused.paths, &changes);
        if refused.reasons.is_empty() && !refused.paths.is_empty() {
            refused.reasons.push("the policy allows no change to these folders".to_owned());
        }
        // Plan mode keeps nothing, whatever the verdict.
        let is_planning = call.facts.planning;
        let purpose = if is_planning { Purpose::Planning } else { Purpose::Refusal };
        let going_back = if is_planning { call.changes.clone() } else { with_folders(&call.changes, &refused.paths) };
        let withheld = held.extract_if(.., |path, _| is_planning || refused.paths.contains(path));
        let withheld = Vec::from_iter(withheld.map(|(path, _)| path));
        let placed = Vec::from_iter(held.keys().cloned());

        let put_back = self.decide(purpose, going_back, call.request).await?;
        // A restore takes a path from `after` to `before`, so a reversed change puts a held file in place.
        let agreed = held.into_iter().map(|(path, change)| (path, Change::new(change.after, change.before)));
        let put_in_place = self.decide(Purpose::Agreement, agreed.collect(), call.request).await?;
        let restoring = self.blocking(move |ledger| {
            log_end(ledger, id, dropped, [&put_back, &put_in_place]);
            (finish(ledger, put_back), finish(ledger, put_in_place))
        });
        let (put_back, put_in_place) = restoring.await?;

        self.note_kept_changes(&changes, &refused.paths);
        let report = Report { purpose, reasons: refused.reasons, put_back, withheld, placed, put_in_place };
        Ok(Settled {
            notes: report.tell(self.context),
            put_back: refused.paths.iter().map(|path| self.ledger.root().join(decode(path))).collect(),
            answer: refused.answer,
        })
    }

    /// Lets the file tools know which changes were the agent's own command's, and not somebody else's.
    fn note_kept_changes(&self, changes: &ChangeSet, refused: &BTreeSet<String>) {
        for (path, change) in changes {
            if change.is_certain()
                && !refused.contains(path)
                && let Some(before) = change.before.as_ref().and_then(Entry::digest)
                && let Some(after) = change.after.as_ref().and_then(Entry::digest)
            {
                self.ledger.config.workspace.note_command(&decode(path), before, after);
            }
        }
    }
}

/// Logs that the stretch `id` is judged, in one record with the restores that follow, so that a kill cannot part them.
fn log_end(ledger: &Ledger, id: Id, dropped: Record, decided: [&Decided; 2]) {
    let restores = decided.into_iter().map(|decided| &decided.restore);
    let restores = restores.filter(|restore| !restore.steps.is_empty()).cloned().collect();
    ledger.with_log(|log| {
        log.queue(dropped);
        ledger.note_failure(log.write(Record::Ended(id, restores)));
    });
}

/// Why a file needs a yes whatever its own checks say, if it does. `held` is its change, if it was held aside.
fn why_asked(layers: &Layers, review: &Review, path: &str, held: Option<&Change>) -> Option<String> {
    if review.obeyed.contains(path) {
        return Some(OBEYED_LATER.to_owned());
    }
    let change = held.filter(|_| !is_in_git(path) && !review.checks.persons_versions.contains(path))?;
    let path = &*plain(path);
    let is_link = matches!(change.after, Some(Entry(Node::Link { .. }, _)));
    // Nobody knows where a command got a name from, so a rule that depends on that still asks.
    if layers.write_verdict(path, None) != Verdict::Allow {
        Some(format!("the policy asks before `{path}` is written"))
    } else if is_link && layers.verdict_below(path) != Verdict::Allow {
        Some(format!("`{path}` is a link, and the policy asks before some files in a folder of that name are written"))
    } else {
        None
    }
}

/// Saves what is held aside, so that a command that still has it open cannot change it after it was shown.
fn held_changes(ledger: &Ledger, recorder: &Recorder, held: &[HeldFile]) -> io::Result<ChangeSet> {
    let mut changes = ChangeSet::new();
    for HeldFile { path, content } in held {
        let path = encode_path(path);
        let folder = File::open(content.parent().unwrap_or(content))?;
        let Some((slot, status)) = disk::find(folder, &encode(content.file_name().unwrap_or_default()))? else {
            continue;
        };
        let after = ledger.entry(&slot, &status, Keep::Copy);
        if after.digest().is_some() {
            ledger.note_failure(ledger.secrets().note_written(&ledger.root().join(decode(&path)), slot.open()));
        }
        add(&mut changes, &path, Change::new(recorder.held_over(&path), Some(after)));
    }
    Ok(changes)
}
