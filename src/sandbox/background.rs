//! Commands that keep running between calls.
//!
//! Each job has a task that supervises it, and one that rescans the workspace a few times a second. A job's mounts are
//! fixed when it starts, so it is ended when the policy tightens or a new protected file appears.
//!
//! Invariant: output that may show a file which the job's mounts did not hide never reaches the model.

use std::io;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::capture::Capture;
use super::masks::Masks;
use super::network::Router;
use super::protection::WorkspaceScan;
use super::running::Ending;
use super::{Sandbox, WritePermissions};
use crate::common::state::lock;
use crate::executor::CallContext;
use crate::gate::Layers;
use crate::host::{Event, Output};
use crate::workspace::checkpoint::Next;

const MAX_RUNNING: usize = 16;
/// How often the workspace is looked at for a new secret.
const RESCAN_INTERVAL: Duration = Duration::from_millis(200);
/// How long a call waits for first or further output.
const WAIT: Duration = Duration::from_millis(1000);

#[derive(Default)]
pub struct Jobs {
    /// A job's id is its place here, from 1.
    all: Mutex<Vec<Arc<Job>>>,
    /// For the model's next look at a command.
    notes: Mutex<Vec<String>>,
}

struct Job {
    layers: Arc<Layers>,
    scan: Option<Arc<WorkspaceScan>>,
    router: Arc<Router>,
    masks: Option<Arc<Masks>>,
    output: Mutex<Capture>,
    ending: OnceLock<Ending>,
    stop: CancellationToken,
    gone: CancellationToken,
}

impl Job {
    async fn end(&self, cause: String) {
        self.ending.get_or_init(|| Ending::Stopped(cause));
        self.stop.cancel();
        self.gone.cancelled().await;
    }

    /// Whether something is protected now that its mounts do not cover.
    fn has_stale_mounts(&self, now: &WorkspaceScan) -> bool {
        self.scan.as_ref().is_some_and(|then| {
            let is_mounted = |path, inode| then.protected.get(path).is_some_and(|known| known.inode == inode);
            now.protected.iter().any(|(path, file)| !is_mounted(path, file.inode))
                || now.repositories.iter().any(|git| !then.repositories.contains(git))
                || now.unreadable.iter().any(|folder| !then.unreadable.contains(folder))
        })
    }
}

impl Jobs {
    fn running(&self) -> Vec<Arc<Job>> {
        lock(&self.all).iter().filter(|job| !job.gone.is_cancelled()).cloned().collect()
    }

    pub fn any_running(&self) -> bool {
        !self.running().is_empty()
    }

    fn get(&self, id: &str) -> io::Result<Arc<Job>> {
        let job = id.trim().parse::<usize>().ok().and_then(|id| lock(&self.all).get(id.checked_sub(1)?).cloned());
        job.ok_or_else(|| io::Error::other(format!("there is no background command `{id}`")))
    }

    /// Their unread output is dropped, since it may show what they should not have seen. Says whether any ran.
    pub async fn stop_all(&self, cause: &str) -> bool {
        let running = self.running();
        for job in &running {
            job.end(format!("ended because {cause}; start it again if it is needed")).await;
            lock(&job.output).take();
        }
        !running.is_empty()
    }
}

impl Sandbox {
    /// Starts `words` and returns at once with its id. It gets no extra write permissions, because it
    /// may run for hours with nobody there to ask.
    pub async fn start(self: &Arc<Self>, words: &[String], context: &CallContext) -> io::Result<Output> {
        if self.jobs.running().len() >= MAX_RUNNING {
            return Err(io::Error::other(format!("{MAX_RUNNING} background commands are running; stop one first")));
        }
        let foreground = self.foreground.lock().await;
        let notes = self.settle(context).await?;
        let (layers, scan) = (context.gate.layers(), self.scan(&context.gate.layers()));
        self.announce_background(context);
        let running = self.launch(words, WritePermissions::default(), context, Default::default()).await?;
        let (router, output, ending) = (running.router.clone(), Mutex::default(), OnceLock::new());
        let (stop, gone) = (CancellationToken::new(), CancellationToken::new());
        let job = Arc::new(Job { layers, scan, router, masks: running.masks(), output, ending, stop, gone });
        lock(&self.jobs.notes).extend(notes);
        let id = {
            let mut all = lock(&self.jobs.all);
            all.push(job.clone());
            all.len().to_string()
        };
        drop(foreground);
        // The turn that started it may be interrupted; the command goes on.
        let lasting = CallContext { cancel: CancellationToken::new(), ..context.clone() };
        let (sandbox, watched, with) = (self.clone(), job.clone(), lasting.clone());
        tokio::spawn(async move {
            let _gone = watched.gone.drop_guard_ref();
            let ending = sandbox.supervise(running, Duration::MAX, &with, &watched.stop, &watched.output, drop).await;
            watched.ending.get_or_init(|| ending);
        });
        let sandbox = self.clone();
        tokio::spawn(async move {
            while tokio::time::timeout(RESCAN_INTERVAL, job.gone.cancelled()).await.is_err() {
                sandbox.review(&lasting).await;
            }
            sandbox.review(&lasting).await;
        });
        self.output_of(&id, context).await
    }

    /// What a background command has printed since the last look.
    pub async fn output_of(&self, id: &str, context: &CallContext) -> io::Result<Output> {
        let job = self.jobs.get(id)?;
        let began = std::time::Instant::now();
        // A question that it has raised is seen through, since nobody would be asked between turns.
        while !context.cancel.is_cancelled()
            && tokio::time::timeout(WAIT / 20, job.gone.cancelled()).await.is_err()
            && (job.router.is_waiting() || (lock(&job.output).is_empty() && began.elapsed() < WAIT))
        {}
        // Taken first and checked after, so that nothing read from a new secret can slip in between.
        let mut text = lock(&job.output).take();
        self.review(context).await;
        let stale = self.scan(&job.layers).filter(|now| job.has_stale_mounts(now));
        if stale.is_some_and(|now| now.protected.values().any(|file| file.access.hidden)) {
            text.clear();
        }
        let notes = [
            job.router.refusals(),
            Vec::from_iter(job.masks.as_ref().and_then(|masks| lock(&masks.1).take_note(|_| Vec::new()))),
            std::mem::take(&mut *lock(&self.jobs.notes)),
        ]
        .concat();
        let state = job.ending.get().map_or("running".to_owned(), Ending::to_string);
        let ok = !matches!(job.ending.get(), Some(Ending::Exited(1..) | Ending::OverLimit(_)));
        let output = self.report(&text, &format!("background command id {id}: {state}"), ok, notes);
        Ok(Output { summary: format!("id {id}, {state}"), ..job.router.with_announcements(output) })
    }

    pub async fn stop(&self, id: &str, context: &CallContext) -> io::Result<Output> {
        self.jobs.get(id)?.end("stopped".to_owned()).await;
        self.output_of(id, context).await
    }

    /// Ends all background commands, sweeps up after them, and stores the changes.
    pub async fn stop_all(&self, cause: &str, context: &CallContext) {
        self.jobs.stop_all(cause).await;
        self.review(context).await;
        self.end_request(Next::Nothing, context).await;
    }

    /// Ends the background commands whose mounts no longer suffice. Costs nothing if none ever ran.
    pub async fn review(&self, context: &CallContext) {
        if lock(&self.jobs.all).is_empty() {
            return;
        }
        self.end_stale_jobs(context).await;
        // A command in the foreground sweeps when it ends, knowing its own write permissions.
        if let Ok(_foreground) = self.foreground.try_lock() {
            let failed = |error| vec![format!("the workspace could not be checked: {error}")];
            let notes = self.settle(context).await.unwrap_or_else(failed);
            lock(&self.jobs.notes).extend(notes);
        }
    }

    /// Sweeps up after the background commands so far, and watches on if any still run. The caller
    /// must hold the `foreground` lock.
    pub(super) async fn settle(&self, context: &CallContext) -> io::Result<Vec<String>> {
        self.end_stale_jobs(context).await;
        let any_running = self.jobs.any_running();
        // While they run, the baseline stays: a new one would take in what they made a moment ago.
        let swept = if any_running { Vec::new() } else { self.sweep(context).await? };
        if any_running && let Some(job) = self.jobs.running().first() {
            self.begin_watch(&job.layers, WritePermissions::default(), false)?;
        }
        Ok([std::mem::take(&mut *lock(&self.jobs.notes)), swept].concat())
    }

    async fn end_stale_jobs(&self, context: &CallContext) {
        let (running, layers) = (self.jobs.running(), context.gate.layers());
        let cause = if running.iter().any(|job| layers.may_be_tighter_than(&job.layers)) {
            "the restrictions have tightened"
        } else if running.iter().any(|job| self.scan(&job.layers).is_some_and(|now| job.has_stale_mounts(&now))) {
            "a protected file appeared"
        } else {
            return;
        };
        if self.jobs.stop_all(cause).await {
            context.event(Event::Warning { text: format!("background commands were ended because {cause}") });
        }
    }

    fn scan(&self, layers: &Arc<Layers>) -> Option<Arc<WorkspaceScan>> {
        Some(lock(&self.backend()?.as_ref().ok()?.watch).protection.scan(layers))
    }
}
