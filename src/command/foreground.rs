//! One command from start to end, while its call waits.
//!
//! Invariant: only one command is in the foreground at a time, and whatever it changed is settled before its result.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::errand::Errand;
use super::masks::Masks;
use super::report::{Ending, Report};
use super::repositories::{Settling, Switches};
use super::runner::Runner;
use super::running::{Running, Supervision};
use super::sandbox::Sandbox;
use super::writes::Writes;
use crate::changes::{Author, CallFacts, GitOutcome};
use crate::common::state::lock;
use crate::common::text::one_line;
use crate::executor::CallContext;
use crate::git::{GitNeeds, as_judged};
use crate::host::{Event, Output};
use crate::network::Router;
use crate::sandbox::{Capture, Process, system};

/// Between two looks for new secrets. A look takes longer while a command writes much, and then so does the pause.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const PAUSE_PER_LOOK: u32 = 10;

/// A command, with what the gate has allowed it.
#[derive(Default)]
pub struct Order {
    pub words: Vec<String>,
    /// Where it starts, unless that is the workspace.
    pub folder: Option<PathBuf>,
    pub limit: Duration,
    pub needs: GitNeeds,
    pub facts: CallFacts,
    pub switches: Switches,
}

impl Runner {
    /// Runs a command in the workspace, giving `live` the output as it comes.
    pub async fn run(&self, order: Order, context: &CallContext, live: impl Fn(String)) -> io::Result<Output> {
        let Order { words, folder, limit, needs, facts, switches } = order;
        let _foreground = self.foreground.lock().await;
        let folder = folder.as_deref().unwrap_or(self.workspace.root());
        let errand =
            Errand { words: &words, folder, needs: &needs, lifts_asks: facts.asks_lifted, is_background: false };
        let writes = self.begin_writes(facts, context).await?;
        let running = self.launch(errand, &writes, context).await?;
        let router = running.router.clone();
        let sandbox = running.sandbox();

        let kept: Mutex<Capture> = Mutex::default();
        let supervised =
            self.supervise(running, Supervision { limit, context, recorder: &writes.recorder, kept: &kept, live });
        let (ending, exposed) = self.beside_secrets(supervised, sandbox.as_deref(), &writes).await;
        if let Some(file) = &exposed {
            self.drop_output(file, &kept, context);
        }
        writes.recorder.gone.cancel();
        self.see_question_through(&router, &ending, context).await;
        let settling = Settling { writes: &writes, sandbox: sandbox.as_deref(), router: &router, switches };
        let settled = self.settle(settling, context).await;

        let mut report = Report { ok: matches!(ending, Ending::Exited(0)), ..Report::of(&mut lock(&kept)) };
        report.add_refusals(writes.take_refusals(), &router, context);
        if let Some(sandbox) = sandbox {
            report.notes.extend(self.opened_stand_ins(&sandbox.masks, errand, context));
            report.notes.extend(sandbox.notes.clone());
            if !report.ok || report.met_the_sandbox {
                report.notes.extend(sandbox.notes_on_failure.clone());
            }
        }
        report.notes.extend(settled.notes);
        report.notes.extend(self.note_on_dropped_settings(errand, context));
        let output = self.explained(report).into_output(&ending.to_string(), ending.exit_status());
        Ok(Output { has_refused_changes: !settled.put_back.is_empty(), ..router.with_announcements(output) })
    }

    /// Puts a note in the place of all that a command printed while it could read the secret in `file`.
    fn drop_output(&self, file: &Path, kept: &Mutex<Capture>, context: &CallContext) {
        tracing::debug!(?file, "a secret appeared while a command ran, so its output is dropped");
        let name = one_line(&as_judged(self.workspace.root(), file));
        let text = format!(
            "{name} was saved while the command ran, and is hidden. The command might have read it, so its output \
            was dropped"
        );
        lock(kept).take();
        lock(kept).push(format!("[{text}]").as_bytes());
        context.event(Event::Warning { text });
    }

    /// Lets a command run to its end, unless the person saves a secret that it could read. Also gives that file.
    async fn beside_secrets(
        &self,
        supervised: impl Future<Output = Ending>,
        sandbox: Option<&Sandbox>,
        writes: &Writes,
    ) -> (Ending, Option<PathBuf>) {
        let look = || self.exposed_in_foreground(&sandbox?.coverage, writes).into_iter().next();
        let mut supervised = std::pin::pin!(supervised);
        let mut pause = SHORTEST_PAUSE;
        loop {
            if let Ok(ending) = tokio::time::timeout(pause, &mut supervised).await {
                return (ending, look());
            }
            let began = Instant::now();
            if let Some(file) = look() {
                writes.recorder.stop.cancel();
                supervised.await;
                return (Ending::Stopped("stopped because a secret appeared; run it again".to_owned()), Some(file));
            }
            pause = SHORTEST_PAUSE.max(began.elapsed() * PAUSE_PER_LOOK);
        }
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
        let words = ["bash", "--norc", "-c", line].map(String::from);
        let bash = self.git.programs.find("bash")?;
        let mut command = system::unconfined(&bash, &words, std::env::vars_os().collect(), self.workspace.root())?;
        for name in &self.settings.withheld_variables {
            command.env_remove(name);
        }
        // The command may print a revealed file, whose values must be known to be struck.
        self.revealed_files(&context.gate.layers());

        let recorder =
            self.changes.record(CallFacts { author: Author::Unconfined, ..CallFacts::default() }, context).await?;
        tracing::debug!("a command starts outside the sandbox, in the person's environment");
        let (process, output) = Process::spawn(command, Vec::new())?;
        let running = Running { process, output, router: Arc::new(Router::new(context.clone())), confinement: None };
        let kept: Mutex<Capture> = Mutex::default();
        let ending =
            self.supervise(running, Supervision { limit, context, recorder: &recorder, kept: &kept, live }).await;
        recorder.gone.cancel();
        let notes = self.changes.settle(&recorder, Vec::new(), GitOutcome::default(), context).await.notes;
        let mut report = Report { ok: matches!(ending, Ending::Exited(0)), notes, ..Report::of(&mut lock(&kept)) };
        report = self.shortened(report);
        let printed = if report.ok { "" } else { &report.text };
        report.notes.extend(self.note_on_private_paths(&format!("{line}\n{printed}")));
        Ok(report.into_output(&ending.to_string(), ending.exit_status()))
    }

    /// A program may give up on a connection before the person has answered. The question stays, and a yes is for the
    /// next try.
    pub(super) async fn see_question_through(&self, router: &Router, ending: &Ending, context: &CallContext) {
        if let Ending::Exited(_) = ending {
            context.cancel.run_until_cancelled(router.await_late_answer()).await;
        }
        router.drop_question().await;
    }

    /// Says once which of the person's settings for a program that the command names are not passed on.
    fn note_on_dropped_settings(&self, errand: Errand<'_>, context: &CallContext) -> Option<String> {
        let text = self.backend()?.tools.dropped.take_for(&errand.line())?;
        context.event(Event::Notice { text: text.clone() });
        Some(text)
    }

    /// Says which hidden files the command has opened, and so read a stand-in for.
    fn opened_stand_ins(&self, masks: &Masks, errand: Errand<'_>, context: &CallContext) -> Option<String> {
        let mut opened = lock(&masks.opened);
        let text = opened.take_note(|files| self.opened_only_by_git(files, errand))?;
        context.event(Event::Notice { text: text.clone() });
        Some(text)
    }

    /// Git may open the stand-in of a file that it tracks, to see whether that has changed. That is not worth a note.
    fn opened_only_by_git(&self, opened: &[&PathBuf], errand: Errand<'_>) -> Vec<PathBuf> {
        let is_only_git = errand.spells_git() && !errand.needs.has_other_programs;
        let inside = Vec::from_iter(opened.iter().filter(|path| path.is_relative()).filter_map(|path| path.to_str()));
        if !is_only_git || inside.is_empty() {
            return Vec::new();
        }
        let arguments = Vec::from_iter(["ls-files", "-z", "--"].into_iter().chain(inside));
        // If git cannot tell, no file counts as tracked, and the note names them all.
        let tracked = self.git.git().output(&arguments, "").unwrap_or_default();
        String::from_utf8_lossy(&tracked).split_terminator('\0').map(PathBuf::from).collect()
    }

    /// Adds what the model needs to know of the sandbox to make sense of the result.
    pub(super) fn explained(&self, report: Report) -> Report {
        let mut report = self.shortened(report);
        if let Some(backend) = self.backend() {
            if report.met_the_sandbox {
                report.notes.push(self.explain().to_owned());
            }
            report.notes.extend(backend.tools.notes(&report.text, report.ok));
        }
        report
    }
}
