//! Commands that keep running between calls.
//!
//! Their changes are settled around each call and at each request's end, and what they hold aside as soon as they pause.
//! The broker keeps from them a secret that appears meanwhile, and a mount soon does too, so nothing that the person does
//! ends them.
//!
//! Invariant: output that may show a file which the job's mounts did not hide never reaches the model.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::errand::Errand;
use super::foreground::Order;
use super::jobs::Job;
use super::launch::STORED_A_SECRET;
use super::masks::late_stand_in;
use super::report::{Ending, Report};
use super::repositories::{Settling, Switches};
use super::runner::Runner;
use super::running::{Running, Supervision};
use super::wait::{WAIT, Wait};
use super::writes::Writes;
use crate::changes::CallFacts;
use crate::common::state::lock;
use crate::common::text::one_line;
use crate::executor::CallContext;
use crate::git::as_judged;
use crate::host::{Event, Output};
use crate::sandbox::cover_running;
use crate::workspace::stamp::now;

const MAX_RUNNING: usize = 16;
/// How often a job is looked after, and for how long what it holds aside must be unchanged to be asked about.
const INTERVAL: Duration = Duration::from_millis(200);

impl Runner {
    /// Starts a command and returns at once with its id. No ask is lifted for it, because it may run for hours.
    pub async fn start(self: &Arc<Self>, order: Order, context: &CallContext) -> io::Result<Output> {
        if self.jobs.running().len() >= MAX_RUNNING {
            return Err(io::Error::other(format!("{MAX_RUNNING} background commands are running; stop one first")));
        }
        // The turn that started it may be interrupted; the command goes on.
        let lasting = CallContext { cancel: CancellationToken::new(), ..context.clone() };
        let foreground = self.foreground.lock().await;
        let layers = context.gate.layers();
        let writes = self.begin_writes(CallFacts { background: true, ..CallFacts::default() }, &lasting).await?;
        let folder = order.folder.as_deref().unwrap_or(self.workspace.root());
        let errand =
            Errand { words: &order.words, folder, needs: &order.needs, lifts_asks: false, is_background: true };
        let running = self.launch(errand, &writes, context).await?;
        drop(foreground);
        let job = Arc::new(Job {
            line: errand.line(),
            began: Instant::now(),
            layers,
            router: running.router.clone(),
            sandbox: Mutex::new(running.sandbox()),
            root: running.process.root.clone(),
            writes: Mutex::new(Some(writes.clone())),
            last_refusals: Mutex::default(),
            looking: Mutex::default(),
            output: Mutex::default(),
            first_output: Mutex::default(),
            ending: OnceLock::new(),
            is_end_told: AtomicBool::new(false),
            has_ended: AtomicBool::new(false),
        });
        let id = self.jobs.add(job.clone());
        tracing::debug!(id, "a command runs on in the background");
        tokio::spawn(self.clone().look_after(job.clone(), writes.clone(), lasting.clone()));
        tokio::spawn(self.clone().see_to_end(id.clone(), job.clone(), running, writes, lasting));
        let output = self.output_of(&id, &Wait::default(), context).await?;
        *lock(&job.first_output) = output.data.clone().unwrap_or_default();
        Ok(output)
    }

    /// Supervises a job until it ends, and tells the person of that.
    async fn see_to_end(
        self: Arc<Self>,
        id: String,
        job: Arc<Job>,
        running: Running,
        writes: Arc<Writes>,
        context: CallContext,
    ) {
        let gone = writes.recorder.gone.drop_guard_ref();
        let recorder = &writes.recorder;
        let supervision =
            Supervision { limit: Duration::MAX, context: &context, recorder, kept: &job.output, live: drop };
        let ending = self.supervise(running, supervision).await;
        let ending = job.ending.get_or_init(|| ending);
        job.has_ended.store(true, Ordering::Release);
        drop(gone);
        drop(writes);
        // A command that ends at once does so within the call that started it.
        if !matches!(ending, Ending::Stopped(_)) && job.began.elapsed() > WAIT {
            context.event(Event::Notice { text: job.describe(&id) });
        }
        self.see_question_through(&job.router, ending, &context).await;
    }

    /// Keeps new secrets from a job, and asks about what it holds aside, for as long as it runs.
    async fn look_after(self: Arc<Self>, job: Arc<Job>, writes: Arc<Writes>, context: CallContext) {
        loop {
            let has_ended = tokio::time::timeout(INTERVAL, writes.recorder.gone.cancelled()).await.is_ok();
            self.keep_covered(&job, &context).await;
            let last_held = lock(&writes.held).last_written();
            if last_held.is_some_and(|time| has_ended || now() - time > INTERVAL.as_nanos() as i64) {
                // A question waits until the command in the foreground is over, which may raise its own.
                let _foreground = self.foreground.lock().await;
                self.settle_job(&job, true, &context).await;
            }
            if has_ended {
                return;
            }
        }
    }

    /// What a background command has printed since the last look.
    pub async fn output_of(&self, id: &str, wait: &Wait, context: &CallContext) -> io::Result<Output> {
        let job = self.jobs.get(id)?;
        let is_over = wait.on(&job, context).await;
        // Taken first and checked after, so that nothing read from a new secret can slip in between.
        let mut report = Report::of(&mut lock(&job.output));
        let may_show_history = job.writes().is_some() && self.end_readers_of_secrets(context).await;
        if self.keep_covered(&job, context).await || may_show_history {
            report = Report::default();
        }
        let sandbox = lock(&job.sandbox).clone();
        self.settle_job(&job, self.foreground.try_lock().is_ok(), context).await;
        let ending = job.ending.get();
        report.ok = !matches!(ending, Some(Ending::Exited(1..) | Ending::OverLimit(_)));
        let refusals =
            job.writes().map_or_else(|| std::mem::take(&mut *lock(&job.last_refusals)), |it| it.take_refusals());
        report.add_refusals(refusals, &job.router, context);
        report.notes.extend(sandbox.and_then(|sandbox| lock(&sandbox.masks.opened).take_note(|_| Vec::new())));
        report.notes.extend(job.router.published_ports().into_iter().filter(|_| ending.is_none()));
        job.is_end_told.fetch_or(ending.is_some(), Ordering::Relaxed);
        if !is_over && wait.until.is_some() {
            report.notes.push("`until` has not been printed".to_owned());
        }
        let state = ending.map_or("running".to_owned(), Ending::to_string);
        let output = self.explained(report).into_output(&format!("background command id {id}: {state}"), None);
        Ok(Output { summary: format!("id {id}, {state}"), ..job.router.with_announcements(output) })
    }

    pub async fn stop(&self, id: &str, context: &CallContext) -> io::Result<Output> {
        self.jobs.get(id)?.end("stopped".to_owned()).await;
        self.output_of(id, &Wait::default(), context).await
    }

    /// The same at the person's word, which leaves the output for the model to read.
    pub async fn stop_for_person(&self, id: &str) -> io::Result<()> {
        self.jobs.get(id)?.end("stopped by the user".to_owned()).await;
        Ok(())
    }

    /// The id and a description of each background command that runs.
    pub fn running_jobs(&self) -> Vec<(String, String)> {
        let running = self.jobs.numbered().into_iter().filter(|(_, job)| job.is_running());
        running.map(|(id, job)| (id.clone(), job.describe(&id))).collect()
    }

    /// What to tell the model of the background commands that have ended since it last heard of them.
    pub fn take_endings(&self) -> Vec<String> {
        let is_news = |job: &Job| !job.is_running() && !job.is_end_told.swap(true, Ordering::Relaxed);
        let ended = self.jobs.numbered().into_iter().filter(|(_, job)| is_news(job));
        ended.map(|(id, job)| format!("{}. command_output gives its last output", job.describe(&id))).collect()
    }

    /// Ends all background commands and settles their changes, which may take a question.
    pub async fn stop_all(&self, cause: &str, context: &CallContext) {
        self.jobs.stop_all(cause).await;
        self.review(context).await;
        // The next conversation's model has never heard of them.
        self.take_endings();
        self.late_answers.forget();
        self.changes.end_request(context).await;
    }

    /// Settles what background commands have changed so far, and gives what to tell the model of them.
    pub async fn review(&self, context: &CallContext) -> Vec<String> {
        for job in self.jobs.unsettled() {
            self.end_readers_of_secrets(context).await;
            self.keep_covered(&job, context).await;
            self.settle_job(&job, self.foreground.try_lock().is_ok(), context).await;
        }
        std::mem::take(&mut lock(&self.jobs.notes))
    }

    /// A store of git's objects is mounted as it is until the person puts a version of a hidden file there.
    async fn end_readers_of_secrets(&self, context: &CallContext) -> bool {
        let Some(backend) = self.backend() else { return false };
        let hides_more = backend.copies.hides_more(&context.gate.layers(), context).await;
        if hides_more {
            self.jobs.stop_and_forget_all(STORED_A_SECRET).await;
        }
        hides_more
    }

    /// Unless the job `is_alone`, a command in the foreground shares the private copies, and has them carried back.
    async fn settle_job(&self, job: &Job, is_alone: bool, context: &CallContext) {
        let _settling = self.jobs.settling.lock().await;
        // Settling may end the job, which then has last changes to settle.
        while let Some(writes) = job.writes() {
            let had_ended = writes.recorder.gone.is_cancelled();
            let sandbox = lock(&job.sandbox).clone().filter(|_| is_alone);
            let settling =
                Settling { writes: &writes, sandbox: sandbox.as_deref(), router: &job.router, switches: Switches::No };
            let notes = self.settle(settling, context).await.notes;
            lock(&self.jobs.notes).extend(notes);
            if had_ended {
                *lock(&job.last_refusals) = writes.take_refusals();
                *lock(&job.writes) = None;
                *lock(&job.sandbox) = None;
            } else if !writes.recorder.gone.is_cancelled() {
                return;
            }
        }
    }

    /// Sees that the job's mounts still hide what they must. Says whether it may have read a secret since the last look.
    async fn keep_covered(&self, job: &Job, context: &CallContext) -> bool {
        if job.is_running() && context.gate.layers().may_be_tighter_than(&job.layers) {
            end_job(job, "the restrictions have tightened", context).await;
            return true;
        }
        match self.cover_new_secrets(job, context) {
            Ok(found_any) => found_any,
            Err(_) if !job.is_running() => true,
            Err(error) => {
                end_job(job, &format!("a secret appeared that could not be hidden from it ({error})"), context).await;
                true
            }
        }
    }

    /// Mounts a stand-in over each secret that has appeared, and says whether there was any.
    fn cover_new_secrets(&self, job: &Job, context: &CallContext) -> io::Result<bool> {
        let (Some(sandbox), Some(root), Some(writes)) = (lock(&job.sandbox).clone(), &job.root, job.writes()) else {
            return Ok(false);
        };
        // No other look may find nothing new while the output of this moment is still there to be read.
        let _looking = lock(&job.looking);
        let new = self.exposed(&sandbox.coverage, &context.gate.layers(), &writes);
        let needs_mounts = job.is_running() && !new.is_empty();
        let hidden = if needs_mounts { cover_running(root, &late_stand_in(), &new) } else { Ok(()) };
        if let Some(file) = new.first() {
            tracing::debug!(?file, "a secret appeared beside a background command, whose unread output is dropped");
            lock(&job.output).take();
            let note = format!(
                "{} was saved, which the policy hides. A background command might have read it, so its unread output \
                was dropped. It was not stopped.",
                one_line(&as_judged(self.workspace.root(), file))
            );
            let notes = &mut *lock(&self.jobs.notes);
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
        hidden.map(|()| !new.is_empty())
    }
}

/// Ends a job that may have seen what it should not, and tells the person.
async fn end_job(job: &Job, cause: &str, context: &CallContext) {
    tracing::debug!(cause, "a background command is ended");
    job.end_and_forget(cause).await;
    context.event(Event::Warning { text: format!("a background command was ended because {cause}") });
}
