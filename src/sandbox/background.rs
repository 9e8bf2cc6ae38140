//! Commands that keep running between calls. Their mounts are fixed, so they end when those no longer suffice.

use std::io;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::capture::Capture;
use super::network::Router;
use super::running::Ending;
use super::view::WorkspaceScan;
use super::{Sandbox, WritePermissions};
use crate::common::host::{Event, Output};
use crate::common::state::lock;
use crate::executor::CallContext;
use crate::gate::Layers;

const MAX_RUNNING: usize = 16;
/// How often the workspace is looked at for a new secret.
const PATROL: Duration = Duration::from_millis(200);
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
    picture: Option<Arc<WorkspaceScan>>,
    router: Arc<Router>,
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
    fn is_outgrown(&self, now: &WorkspaceScan) -> bool {
        self.picture.as_ref().is_some_and(|then| {
            now.protected
                .iter()
                .any(|(path, file)| then.protected.get(path).is_none_or(|known| known.inode != file.inode))
                || now.repositories.iter().any(|git| !then.repositories.contains(git))
                || now.sealed.iter().any(|folder| !then.sealed.contains(folder))
        })
    }
}

impl Jobs {
    fn running(&self) -> Vec<Arc<Job>> {
        lock(&self.all).iter().filter(|job| !job.gone.is_cancelled()).cloned().collect()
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
    /// Starts `words` and returns at once with its id. It gets no leave, as it may run for hours.
    pub async fn start(self: &Arc<Self>, words: &[String], context: &CallContext) -> io::Result<Output> {
        if self.jobs.running().len() >= MAX_RUNNING {
            return Err(io::Error::other(format!("{MAX_RUNNING} background commands are running; stop one first")));
        }
        let turn = self.turn.lock().await;
        let notes = self.settle(context).await?;
        let (layers, picture) = (context.gate.layers(), self.picture(&context.gate.layers()));
        let running = self.launch(words, WritePermissions::default(), context).await?;
        let (output, ending, stop, gone) = Default::default();
        let job = Arc::new(Job { layers, picture, router: running.router.clone(), output, ending, stop, gone });
        lock(&self.jobs.notes).extend(notes);
        let id = {
            let mut all = lock(&self.jobs.all);
            all.push(job.clone());
            all.len().to_string()
        };
        drop(turn);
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
            while tokio::time::timeout(PATROL, job.gone.cancelled()).await.is_err() {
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
        if self
            .picture(&job.layers)
            .is_some_and(|now| job.is_outgrown(&now) && now.protected.values().any(|file| file.access.hidden))
        {
            text.clear();
        }
        let notes = [job.router.refusals(), std::mem::take(&mut *lock(&self.jobs.notes))].concat();
        let state = job.ending.get().map_or("running".to_owned(), Ending::to_string);
        let ok = !matches!(job.ending.get(), Some(Ending::Exited(1..)));
        let output = self.report(&text, &format!("background command id {id}: {state}"), ok, notes);
        Ok(Output { summary: format!("id {id}, {state}"), ..output })
    }

    pub async fn stop(&self, id: &str, context: &CallContext) -> io::Result<Output> {
        self.jobs.get(id)?.end("stopped".to_owned()).await;
        self.output_of(id, context).await
    }

    /// Ends all background commands, and sweeps up after them.
    pub async fn stop_all(&self, cause: &str, context: &CallContext) {
        self.jobs.stop_all(cause).await;
        self.review(context).await;
    }

    /// Ends the background commands that the policy or the workspace has outgrown. Costs nothing if none ever ran.
    pub async fn review(&self, context: &CallContext) {
        if lock(&self.jobs.all).is_empty() {
            return;
        }
        self.end_outgrown(context).await;
        // A command in the foreground sweeps when it ends, knowing its own leave.
        if let Ok(_turn) = self.turn.try_lock() {
            let notes = self
                .settle(context)
                .await
                .unwrap_or_else(|error| vec![format!("the workspace could not be checked: {error}")]);
            lock(&self.jobs.notes).extend(notes);
        }
    }

    /// Sweeps up after the background commands so far, and watches on if any still run. The turn must be held.
    pub(super) async fn settle(&self, context: &CallContext) -> io::Result<Vec<String>> {
        self.end_outgrown(context).await;
        let any_running = !self.jobs.running().is_empty();
        // While they run, the baseline stays: a new one would take in what they made a moment ago.
        let swept = if any_running { Vec::new() } else { self.sweep(context, true).await? };
        if any_running && let Some(job) = self.jobs.running().first() {
            self.begin_watch(&job.layers, WritePermissions::default(), false)?;
        }
        Ok([std::mem::take(&mut *lock(&self.jobs.notes)), swept].concat())
    }

    async fn end_outgrown(&self, context: &CallContext) {
        let (running, layers) = (self.jobs.running(), context.gate.layers());
        let cause = if running.iter().any(|job| layers.may_be_tighter_than(&job.layers)) {
            "the restrictions have tightened"
        } else if running.iter().any(|job| self.picture(&job.layers).is_some_and(|now| job.is_outgrown(&now))) {
            "a protected file appeared"
        } else {
            return;
        };
        if self.jobs.stop_all(cause).await {
            context.event(Event::Warning { text: format!("background commands were ended because {cause}") });
        }
    }

    fn picture(&self, layers: &Arc<Layers>) -> Option<Arc<WorkspaceScan>> {
        Some(lock(&self.backend()?.as_ref().ok()?.watch).view.picture(layers))
    }
}
