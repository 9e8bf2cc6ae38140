//! `/undo` and `/redo`: which changes they take, and what they tell of the rest.

use std::io;
use std::ops::RangeInclusive;

use super::committed::StillInGit;
use super::entry::plain;
use super::history::{History, Purpose, Record, Request};
use super::ledger::Ledger;
use super::plan::Decided;
use super::restore::{Restored, finish};
use super::session::Session;
use super::set::ChangeSet;
use crate::git::{self, TakenBack};
use crate::workspace::stamp::{Time, now};

/// Takes back the latest request whose changes still stand, if there is one among those that began `within` a time.
pub async fn undo(session: &Session<'_>, within: RangeInclusive<Time>) -> io::Result<Option<Restored>> {
    let mut requests = session.blocking(|ledger| ledger.with_log(|log| log.history.requests.clone())).await?;
    requests.retain(|request| within.contains(&request.began));
    requests.sort_by_key(Request::is_due);
    for Request { began, changes, repositories, .. } in requests.into_iter().rev() {
        let plan = session.plan(Purpose::Undo, changes.clone()).await?;
        // Its record stays, since the files may be as before only because another branch is checked out.
        if plan.is_empty() && repositories.is_empty() {
            continue;
        }
        let decided = session.agree(Purpose::Undo, plan, began).await?;
        let undo = move |ledger: &Ledger| take_back(ledger, decided, changes, ledger.config.git.undo(&repositories));
        return session.blocking(undo).await.map(Some);
    }
    Ok(None)
}

/// Restores the files of one request, and works out what of its `changes` is still left, here or in git.
fn take_back(ledger: &Ledger, decided: Decided, mut changes: ChangeSet, in_git: TakenBack) -> Restored {
    let began = decided.restore.request;
    changes.retain(|path, _| decided.restore.steps.contains_key(path));
    let mut restored = log_and_finish(ledger, decided, in_git);
    changes.retain(|path, _| restored.left.iter().all(|(left, _)| *left != plain(path)));
    for (path, _) in changes.iter().filter(|(_, change)| change.earlier.is_some()) {
        let why = "it is back at your version, which holds an earlier change of the request";
        restored.left.push((plain(path).into_owned(), why.to_owned()));
    }
    restored.in_git = StillInGit::find(ledger, &changes);
    let is_due = |request: &Request| request.began == began && request.is_due();
    restored.again = !restored.left.is_empty() && ledger.with_log(|log| log.history.requests.iter().any(is_due));
    restored
}

/// Takes back the latest undo, unless a request has changed files since.
pub async fn redo(session: &Session<'_>) -> io::Result<Option<Restored>> {
    let undone = session.blocking(|ledger| ledger.with_log(|log| latest_undo(&log.history))).await?;
    let Some((undone, repositories)) = undone else { return Ok(None) };
    let decided = session.decide(Purpose::Redo, undone, now()).await?;
    let redo = move |ledger: &Ledger| {
        log_and_finish(ledger, decided, ledger.config.git.redo(&repositories.unwrap_or_default()))
    };
    session.blocking(redo).await.map(Some)
}

/// What the latest undo changed in files, and in repositories.
fn latest_undo(history: &History) -> Option<(ChangeSet, Option<Vec<git::Step>>)> {
    Some((history.undone.last()?.clone(), history.undone_in_repositories.last().cloned()))
}

/// Repositories come first. If a kill follows, the next attempt finds their refs in place and goes on.
fn log_and_finish(ledger: &Ledger, mut decided: Decided, in_git: TakenBack) -> Restored {
    decided.restore.repositories = in_git.steps;
    // Without the record a kill leaves the restore half done, and running the command again finishes it.
    ledger.note_failure(ledger.with_log(|log| log.write(Record::Restoring(decided.restore.clone()))));
    let mut restored = finish(ledger, decided);
    restored.restored.extend(in_git.names);
    restored.left.extend(in_git.left);
    restored
}
