//! `/undo` and `/redo`: which changes they take, and what they tell of the rest.

use std::io;

use super::committed::StillInGit;
use super::entry::plain;
use super::history::{Purpose, Record, Request};
use super::ledger::Ledger;
use super::plan::Decided;
use super::restore::Restored;
use super::set::ChangeSet;
use super::settle::{Session, finish};
use crate::workspace::stamp::now;

/// Takes back the latest request whose changes still stand, if there is one.
pub async fn undo(session: &Session<'_>) -> io::Result<Option<Restored>> {
    let mut requests = session.blocking(|ledger| ledger.with_log(|log| log.history.requests.clone())).await?;
    requests.sort_by_key(Request::is_due);
    for Request { began, changes, .. } in requests.into_iter().rev() {
        let plan = session.plan(Purpose::Undo, changes.clone()).await?;
        // Its record stays, since the files may be as before only because another branch is checked out.
        if plan.is_empty() {
            continue;
        }
        let decided = session.agree(Purpose::Undo, plan, began).await?;
        return session.blocking(move |ledger| Some(take_back(ledger, decided, changes))).await;
    }
    Ok(None)
}

fn take_back(ledger: &Ledger, decided: Decided, mut changes: ChangeSet) -> Restored {
    let began = decided.restore.request;
    changes.retain(|path, _| decided.restore.steps.contains_key(path));
    let mut restored = log_and_finish(ledger, decided);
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
    let undone = session.blocking(|ledger| ledger.with_log(|log| log.history.undone.last().cloned())).await?;
    let Some(undone) = undone else { return Ok(None) };
    let decided = session.decide(Purpose::Redo, undone, now()).await?;
    session.blocking(move |ledger| Some(log_and_finish(ledger, decided))).await
}

fn log_and_finish(ledger: &Ledger, decided: Decided) -> Restored {
    // Without the record a kill leaves the restore half done, and running the command again finishes it.
    ledger.note_failure(ledger.with_log(|log| log.write(Record::Restoring(decided.restore.clone()))));
    finish(ledger, decided)
}
