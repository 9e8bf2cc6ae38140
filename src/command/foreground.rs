//! One command from start to end, while its call waits.
//!
//! Invariant: only one command is in the foreground at a time, and whatever it changed is settled before its result.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::git_helper::GitHelper;
use super::masks::Masks;
use super::report::{Ending, Report};
use super::runner::Runner;
use super::running::{Running, Supervision};
use super::settings::WritePermissions;
use super::view::View;
use crate::changes::{Author, CallFacts};
use crate::common::state::lock;
use crate::executor::CallContext;
use crate::git::GitNeeds;
use crate::host::{Event, Output};
use crate::network::Router;
use crate::sandbox::{Process, system};

/// A command, with what the gate has allowed it.
#[derive(Default)]
pub struct Order {
    pub words: Vec<String>,
    pub limit: Duration,
    pub permissions: WritePermissions,
    pub needs: GitNeeds,
    pub facts: CallFacts,
    /// All that it does is to stash, to bring a stash back, or to switch branches.
    pub only_switches: bool,
}

impl Runner {
    /// Runs a command in the workspace, giving `live` the output as it comes.
    pub async fn run(&self, order: Order, context: &CallContext, live: impl Fn(String)) -> io::Result<Output> {
        let Order { words, limit, permissions, needs, facts, only_switches } = order;
        let _foreground = self.foreground.lock().await;
        if permissions.git {
            self.changes.remember_what_is_tracked();
        }
        let head_before = permissions.git.then(|| self.note_persons_commits());

        let facts = CallFacts { asks_lifted: permissions.ask_paths, may_commit: permissions.git, ..facts };
        let writes = self.begin_writes(facts, context).await?;
        let helper = GitHelper::start(self, &needs, permissions, &writes, context).await?;
        let attachment = helper.as_ref().map(GitHelper::attachment).transpose()?.unwrap_or_default();
        let running = self.launch(&words, permissions, &writes, context, attachment).await?;
        let router = running.router.clone();
        let masks = running.confinement.as_ref().map(|confinement| confinement.masks.clone());

        let kept = Mutex::default();
        let supervised =
            self.supervise(running, Supervision { limit, context, recorder: &writes.recorder, kept: &kept, live });
        let (ending, view) = match &helper {
            Some(helper) => helper.serve(supervised).await,
            None => supervised.await,
        };
        writes.recorder.gone.cancel();

        let is_free_of_task = only_switches && head_before.is_some_and(|before| self.is_at_persons_commit(&before));
        let settled = self.changes.settle(&writes.recorder, writes.take_held(), is_free_of_task, context).await;

        let mut report =
            Report { text: lock(&kept).take(), ok: matches!(ending, Ending::Exited(0)), ..Report::default() };
        report.add_refusals(writes.take_refusals(), &router, context);
        report.notes.extend(masks.and_then(|masks| self.opened_stand_ins(&masks, &words, permissions, context)));
        report.notes.extend(close(view, &report, context));
        report.notes.extend(settled);
        Ok(router.with_announcements(self.explained(report).into_output(&ending.to_string(), ending.exit_status())))
    }

    /// Runs a shell line with no sandbox, in the person's own environment but for Progent's keys.
    pub async fn run_outside(
        &self,
        line: &str,
        limit: Duration,
        context: &CallContext,
        live: impl Fn(String),
    ) -> io::Result<Output> {
        let _foreground = self.foreground.lock().await;
        // Bash is not looked for in the workspace, and reads no start-up file.
        let bash = system::find_program("bash", self.workspace.root())
            .ok_or_else(|| io::Error::other("bash is not in PATH"))?;
        let words = [&bash.to_string_lossy(), "--norc", "-c", line].map(String::from);
        let mut command = system::unconfined(&words, std::env::vars_os().collect(), self.workspace.root())?;
        for name in &self.settings.withheld_variables {
            command.env_remove(name);
        }
        // The command may print a revealed file, whose values must be known to be struck.
        lock(&self.revealed).files(&self.workspace, &context.gate.layers());

        let recorder =
            self.changes.record(CallFacts { author: Author::Unconfined, ..CallFacts::default() }, context).await?;
        let (process, output) = Process::spawn(command, Vec::new())?;
        let running = Running { process, output, router: Arc::new(Router::new(context.clone())), confinement: None };
        let kept = Mutex::default();
        let (ending, _) =
            self.supervise(running, Supervision { limit, context, recorder: &recorder, kept: &kept, live }).await;
        recorder.gone.cancel();
        let notes = self.changes.settle(&recorder, Vec::new(), false, context).await;
        let report =
            Report { text: lock(&kept).take(), ok: matches!(ending, Ending::Exited(0)), notes, ..Report::default() };
        Ok(report.into_output(&ending.to_string(), ending.exit_status()))
    }

    /// Gives the commit that is checked out.
    fn note_persons_commits(&self) -> Vec<u8> {
        self.branch_tips
            .get_or_init(|| self.git.git().output(&["for-each-ref", "--format=%(objectname)", "refs/heads"], ""));
        self.git.git().output(&["rev-parse", "HEAD"], "")
    }

    /// A branch that the agent has made or fetched may hold anything, so a switch to it is judged like any change.
    fn is_at_persons_commit(&self, head_before: &[u8]) -> bool {
        let head = self.git.git().output(&["rev-parse", "HEAD"], "");
        let mut tips = self.branch_tips.get().into_iter().flat_map(|tips| tips.split_inclusive(|byte| *byte == b'\n'));
        head == head_before || tips.any(|tip| tip == head)
    }

    fn opened_stand_ins(
        &self,
        masks: &Masks,
        words: &[String],
        permissions: WritePermissions,
        context: &CallContext,
    ) -> Option<String> {
        // Git opens the stand-in of each file that it tracks, to see that it has not changed.
        let runs_git =
            words.iter().flat_map(|line| line.split(|c: char| !c.is_alphanumeric())).any(|word| word == "git");
        let excused = |opened: &[&PathBuf]| match (permissions.git_only, runs_git) {
            (true, _) => opened.iter().copied().cloned().collect(),
            (_, true) => self.git.git().tracked(opened),
            _ => Vec::new(),
        };
        lock(&masks.opened).take_note(excused).inspect(|text| context.event(Event::Notice { text: text.clone() }))
    }

    /// Adds what the model needs to know of the sandbox to make sense of the result.
    pub(super) fn explained(&self, mut report: Report) -> Report {
        if let Some(backend) = self.backend() {
            report.notes.extend(report.met_the_sandbox.then(|| self.explain().to_owned()));
            report.notes.extend(backend.tools.notes(&report.text, report.ok));
        }
        report
    }
}

/// Undoes what was changed in the repository for the command. Gives what to tell the model.
fn close(mut view: View, report: &Report, context: &CallContext) -> Vec<String> {
    let mut notes = if report.ok && !report.met_the_sandbox { Vec::new() } else { std::mem::take(&mut view.notes) };
    let failed = |why| Some(format!("the repository could not be put back as it was: {why}"));
    if let Some(text) = view.close().map_or_else(failed, |note| note.map(str::to_owned)) {
        context.event(Event::Warning { text: text.clone() });
        notes.push(text);
    }
    notes
}
