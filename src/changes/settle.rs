//! Has the gate judge what a call changed, puts back what it refuses, and puts in place what was held aside.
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
use super::entry::{Entry, Node, decode, encode, encode_path, file, is_in_git, names, plain};
use super::history::{Id, Purpose, Record};
use super::ledger::{Keep, Ledger};
use super::plan::{Decided, Plan};
use super::recorder::Recorder;
use super::restore::{Restored, carry_out};
use super::review::{Earlier, Review};
use super::set::{Change, ChangeSet, add, with_folders};
use crate::common::state::hex_digest;
use crate::common::text::count;
use crate::executor::CallContext;
use crate::gate::{Layers, Mark, Prepared, Preview};
use crate::git::OBEYED_LATER;
use crate::host::{Event, Question};
use crate::policy::Verdict;

/// What a command wrote for a path under an ask rule.
pub struct HeldFile {
    /// Relative to the workspace.
    pub path: PathBuf,
    /// Where it lies meanwhile.
    pub content: PathBuf,
}

/// What is done with the ledger on behalf of one call, or of one command of the person's.
pub struct Session<'a> {
    pub ledger: &'a Arc<Ledger>,
    /// The calls that are running.
    pub running: Vec<Arc<Recorder>>,
    pub context: &'a CallContext,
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

#[derive(Default)]
pub struct Settled {
    /// For the model.
    pub notes: Vec<String>,
    /// By absolute path.
    pub put_back: BTreeSet<PathBuf>,
    /// To the question about git's settings, if that was put along with one about files.
    pub answer: Option<bool>,
}

#[derive(Default)]
struct Refused {
    paths: BTreeSet<String>,
    reasons: Vec<String>,
    /// See [`Settled`].
    answer: Option<bool>,
}

impl Session<'_> {
    pub async fn blocking<T: Send + 'static>(&self, work: impl FnOnce(&Ledger) -> T + Send + 'static) -> io::Result<T> {
        let ledger = self.ledger.clone();
        Ok(tokio::task::spawn_blocking(move || work(&ledger)).await?)
    }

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
        let prepare = move |ledger: &Ledger| {
            let Some(id) = call.cut(!held.is_empty())? else { return Ok(None) };
            let held = held_changes(ledger, &call, &held)?;
            let mut earlier = ledger.with_log(|log| Earlier::of(&log.history, id));
            earlier.call.facts.free_of_task |= free_of_task;
            earlier.call.new_objects = new_objects;
            io::Result::Ok(Some((id, Review::new(ledger, &layers, id, earlier, &held), held)))
        };
        let Some((id, review, held)) = self.blocking(prepare).await?? else { return Ok(Settled::default()) };
        let written = review.changes.iter().filter(|(_, change)| file(&change.after).is_some());
        self.context.gate.layers().origins.add_changes(written.map(|(path, _)| decode(path)));
        let refused = self.judge(&review, &held, git).await;
        self.act(id, review, held, refused).await
    }

    async fn judge(&self, review: &Review, held: &ChangeSet, git: GitOutcome) -> Refused {
        let layers = self.context.gate.layers();
        let mut refused = Refused::default();
        let [mut denied, mut asked, mut allowed] = [(); 3].map(|()| Files::new());
        let mut ask_reasons = Vec::new();
        for (path, checks) in &review.checks.files {
            let objection = checks::objection(&layers, checks);
            let reason = why_asked(&layers, review, path, held.get(path).filter(|_| objection.is_none()));
            let absolute = self.ledger.root().join(decode(path));
            let group = match objection {
                _ if absolute.ancestors().any(|above| git.displaced.contains(above)) => None,
                Some(Verdict::Deny | Verdict::Terminate) => Some(&mut denied),
                None if reason.is_none() => Some(&mut allowed),
                // The gate marks these, and must not have to ask about them along with what git would obey.
                _ if self.context.gate.is_of_draft() && !review.obeyed.contains(path) => {
                    let marks = reason.iter().map(|reason| Mark::of_file(&plain(path), reason.clone()));
                    self.context.gate.mark(marks.collect()).is_ok().then_some(&mut allowed)
                }
                _ => (!git.was_declined).then_some(&mut asked),
            };
            match group {
                Some(group) => drop(group.insert(path.clone(), checks.clone())),
                None => drop(refused.paths.insert(path.clone())),
            }
            ask_reasons.extend(reason.filter(|_| asked.contains_key(path)));
        }
        refused.reasons.extend(
            (!refused.paths.is_empty()).then(|| "they belong to the change to git that was refused".to_owned()),
        );
        let about_git = git.question.filter(|_| !asked.is_empty());
        ask_reasons.extend(about_git.iter().map(|_| OBEYED_LATER.to_owned()));
        // The allowed ones pass the gate too, so that they are logged and fire their rules' updates.
        let groups = [(denied, Vec::new(), None), (asked, ask_reasons, about_git), (allowed, Vec::new(), None)];
        for (group, ask_reasons, about_git) in groups {
            let reason = self.refusal(&group, ask_reasons, about_git.clone(), &review.changes, held).await;
            refused.answer = refused.answer.or(about_git.map(|_| reason.is_none()));
            if let Some(reason) = reason {
                refused.paths.extend(group.into_keys());
                refused.reasons.push(reason);
            }
        }
        refused
    }

    /// Why the gate refuses a group of files, if it does.
    async fn refusal(
        &self,
        group: &Files,
        ask_reasons: Vec<String>,
        about_git: Option<String>,
        changes: &ChangeSet,
        held: &ChangeSet,
    ) -> Option<String> {
        let mut intent = checks::intent(group);
        intent.ask_reasons = ask_reasons;
        // A grant for these files must not cover other settings or hooks.
        intent
            .call
            .args
            .extend(about_git.iter().map(|text| ("git".to_owned(), hex_digest(text.as_bytes())[..16].into())));
        let judgement = self.context.gate.layers().judge(&intent);
        if judgement.findings.is_empty() {
            return None;
        }
        let ledger = self.ledger.clone();
        let shown = with_folders(changes, group.keys());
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

    async fn act(&self, id: Id, review: Review, mut held: ChangeSet, mut refused: Refused) -> io::Result<Settled> {
        let Review { call, changes, checks, dropped, .. } = review;
        checks.widen(&mut refused.paths, &changes);
        if refused.reasons.is_empty() && !refused.paths.is_empty() {
            refused.reasons.push("the policy allows no change to these folders".to_owned());
        }
        let (purpose, going_back) = match call.facts.planning {
            true => (Purpose::Planning, call.changes.clone()),
            false => (Purpose::Refusal, with_folders(&call.changes, &refused.paths)),
        };
        let withheld = Vec::from_iter(
            held.extract_if(.., |path, _| call.facts.planning || refused.paths.contains(path)).map(|(path, _)| path),
        );
        let placed = Vec::from_iter(held.keys().cloned());
        let put_back = self.decide(purpose, going_back, call.request).await?;
        let agreed = held.into_iter().map(|(path, change)| (path, Change::new(change.after, change.before)));
        let put_in_place = self.decide(Purpose::Agreement, agreed.collect(), call.request).await?;
        let end = move |ledger: &Ledger| {
            let restores = [&put_back, &put_in_place].into_iter().filter(|decided| !decided.restore.steps.is_empty());
            let restores = restores.map(|decided| decided.restore.clone()).collect();
            ledger.with_log(|log| {
                log.queue(dropped);
                ledger.note_failure(log.write(Record::Ended(id, restores)));
            });
            [put_back, put_in_place].map(|decided| finish(ledger, decided))
        };
        let [put_back, put_in_place] = self.blocking(end).await?;
        for (path, change) in
            changes.iter().filter(|(path, change)| change.is_certain() && !refused.paths.contains(*path))
        {
            if let Some((before, after)) =
                change.before.iter().zip(&change.after).find_map(|(old, new)| old.digest().zip(new.digest()))
            {
                self.ledger.config.workspace.note_command(&decode(path), before, after);
            }
        }
        Ok(Settled {
            notes: self.tell(purpose, &refused.reasons, &put_back, &withheld, &placed, &put_in_place),
            put_back: refused.paths.iter().map(|path| self.ledger.root().join(decode(path))).collect(),
            answer: refused.answer,
        })
    }

    fn tell(
        &self,
        purpose: Purpose,
        reasons: &[String],
        put_back: &Restored,
        withheld: &[String],
        placed: &[String],
        put_in_place: &Restored,
    ) -> Vec<String> {
        let mut notes = Vec::new();
        let paths = put_back.restored.len() + put_back.removed.len();
        if purpose == Purpose::Planning && put_back.left.is_empty() {
            let text = format!("plan mode is on, so what the command did to {} was taken back", count(paths, "path"));
            notes.extend((paths > 0).then_some(text));
        } else if purpose == Purpose::Planning || !reasons.is_empty() {
            let reasons = if reasons.is_empty() { "plan mode is on".to_owned() } else { reasons.join("; ") };
            let mut text = format!("Not all of the command's changes were allowed: {reasons}.");
            text.extend(
                (!withheld.is_empty()).then(|| format!(" Held aside and never written: {}.", names(withheld.iter()))),
            );
            text = format!("{text} {}", put_back.describe()).trim_end().to_owned();
            self.context.event(Event::Warning { text: text.clone() });
            notes.push(format!("{text}\nIts other changes stay. Do not try to get around this."));
        }
        if !put_in_place.left.is_empty() {
            let left = Restored { left: put_in_place.left.clone(), ..Restored::default() };
            let text = format!("Not all that was held aside could be put in place. {}", left.describe());
            self.context.event(Event::Warning { text: text.clone() });
            notes.push(text);
        } else if !placed.is_empty() {
            notes.push(format!(
                "What the command wrote for {} was held aside while it ran, so it could not read that back. It is in place now.",
                names(placed.iter())
            ));
        }
        notes
    }

    /// Plans the restore of `changes`, and asks about the files that somebody else may have a stake in.
    pub async fn decide(&self, purpose: Purpose, changes: ChangeSet, request: i64) -> io::Result<Decided> {
        let plan = self.plan(purpose, changes).await?;
        self.agree(purpose, plan, request).await
    }

    pub async fn plan(&self, purpose: Purpose, mut changes: ChangeSet) -> io::Result<Plan> {
        if changes.is_empty() {
            return Ok(Plan::new(self.ledger, purpose, changes));
        }
        self.stop_holders(&mut changes).await?;
        let first = changes.clone();
        let plan = self.blocking(move |ledger| Plan::new(ledger, purpose, first)).await?;
        let is_refusal = matches!(purpose, Purpose::Refusal | Purpose::Planning);
        // Nothing tells who has a file open only to read it. A command must not keep a refused change that way.
        if is_refusal && plan.has_files_in_use() && self.stop_background_commands().await {
            return self.blocking(move |ledger| Plan::new(ledger, purpose, changes)).await;
        }
        Ok(plan)
    }

    /// Says whether any was running.
    async fn stop_background_commands(&self) -> bool {
        let running = Vec::from_iter(self.running.iter().filter(|it| it.is_background && !it.gone.is_cancelled()));
        for recorder in &running {
            recorder.stop.cancel();
            recorder.gone.cancelled().await;
        }
        !running.is_empty()
    }

    pub async fn agree(&self, purpose: Purpose, plan: Plan, request: i64) -> io::Result<Decided> {
        let doubts = plan.doubts();
        let what = match purpose {
            Purpose::Undo => "/undo",
            Purpose::Redo => "/redo",
            Purpose::Draft => "Applying the draft",
            Purpose::Agreement => "Putting the command's files in place",
            Purpose::Refusal | Purpose::Planning => "Putting the command's changes back",
        };
        let question = Question {
            title: format!("{what} would overwrite what you may have changed in {}", count(doubts.len(), "file")),
            detail: doubts.join("\n"),
            reasons: vec![match purpose {
                Purpose::Draft => "after a no, nothing is applied".to_owned(),
                _ => "a no leaves these as they are, and does the rest".to_owned(),
            }],
            ..Question::default()
        };
        let agreed = !doubts.is_empty() && self.context.confirm(question).await;
        Ok(plan.decide(self.ledger, request, agreed))
    }

    /// A descriptor outlives a verdict, so a background command that holds one of the files must end first.
    async fn stop_holders(&self, changes: &mut ChangeSet) -> io::Result<()> {
        for recorder in self.running.iter().cloned() {
            let paths = Arc::new(BTreeSet::from_iter(changes.keys().cloned()));
            let holder = recorder.clone();
            let among = paths.clone();
            if !self.blocking(move |_| holder.holds_any(|path| among.contains(path))).await? {
                continue;
            }
            recorder.stop.cancel();
            recorder.gone.cancelled().await;
            for (path, now) in self.blocking(move |_| recorder.surrender(|path| paths.contains(path))).await? {
                changes.entry(path).and_modify(|change| change.after = now);
            }
        }
        Ok(())
    }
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

/// Carries out a restore that is in the conversation's log, and logs its end.
pub fn finish(ledger: &Ledger, decided: Decided) -> Restored {
    let id = decided.restore.id;
    let (restored, record) = carry_out(ledger, decided);
    ledger.with_log(|log| {
        if log.history.restores.contains_key(&id) {
            ledger.note_failure(log.write(record));
        }
    });
    restored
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
