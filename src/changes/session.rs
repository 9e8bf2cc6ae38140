//! Gets a restore ready while calls may be running: stops those that hold its files, and asks the person where in doubt.
//!
//! A refusal, `/undo`, `/redo` and applying a draft all come through here on their way to `restore`.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use super::history::Purpose;
use super::ledger::Ledger;
use super::plan::{Decided, Plan};
use super::recorder::Recorder;
use super::set::ChangeSet;
use crate::common::text::count;
use crate::executor::CallContext;
use crate::host::Question;

/// What is done with the ledger on behalf of one call, or of one command of the person's.
pub struct Session<'a> {
    pub ledger: &'a Arc<Ledger>,
    /// The calls that are running.
    pub running: Vec<Arc<Recorder>>,
    pub context: &'a CallContext,
}

impl Session<'_> {
    /// Does `work` on a thread that may wait for the disk.
    pub async fn blocking<T: Send + 'static>(&self, work: impl FnOnce(&Ledger) -> T + Send + 'static) -> io::Result<T> {
        let ledger = self.ledger.clone();
        Ok(tokio::task::spawn_blocking(move || work(&ledger)).await?)
    }

    /// Plans the restore of `changes`, and asks about the files that somebody else may have a stake in.
    pub async fn decide(&self, purpose: Purpose, changes: ChangeSet, request: i64) -> io::Result<Decided> {
        let plan = self.plan(purpose, changes).await?;
        self.agree(purpose, plan, request).await
    }

    /// Plans the restore of `changes`, once no call of ours can go on writing to those files.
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

    /// Stops every background command, and says whether any was running.
    async fn stop_background_commands(&self) -> bool {
        let running = Vec::from_iter(self.running.iter().filter(|it| it.is_background && !it.gone.is_cancelled()));
        tracing::debug!(commands = running.len(), "a refused file is in use, so background commands are stopped");
        for recorder in &running {
            recorder.stop.cancel();
            recorder.gone.cancelled().await;
        }
        !running.is_empty()
    }

    /// Asks the person about the doubts of the `plan`, if it has any.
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
            tracing::debug!("a command is stopped, since it has a file open that is to be restored");
            recorder.stop.cancel();
            recorder.gone.cancelled().await;
            for (path, now) in self.blocking(move |_| recorder.surrender(|path| paths.contains(path))).await? {
                changes.entry(path).and_modify(|change| change.after = now);
            }
        }
        Ok(())
    }
}
