//! The commands that run in the background, and those that did.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use super::report::Ending;
use super::sandbox::Sandbox;
use super::writes::{Refusals, Writes};
use crate::common::state::lock;
use crate::common::text::{clip, one_line};
use crate::gate::Layers;
use crate::network::Router;
use crate::sandbox::Capture;

#[derive(Default)]
pub struct Jobs {
    /// A job's id is its place here, from 1.
    all: Mutex<Vec<Arc<Job>>>,
    /// For the model, with the result of the next call.
    pub notes: Mutex<Vec<String>>,
    /// Held while changes are settled, so that a call does not go on under an open question.
    pub settling: tokio::sync::Mutex<()>,
}

pub struct Job {
    pub line: String,
    pub began: Instant,
    /// Those that its sandbox was made for.
    pub layers: Arc<Layers>,
    pub router: Arc<Router>,
    /// Given up along with its writes.
    pub sandbox: Mutex<Option<Arc<Sandbox>>>,
    /// The root folder of its sandbox, under `/proc`.
    pub root: Option<PathBuf>,
    /// Given up once the job has ended and its changes are settled, since it keeps the store from being pruned.
    pub writes: Mutex<Option<Arc<Writes>>>,
    /// Those that were left untold by then.
    pub last_refusals: Mutex<Refusals>,
    /// Held while new secrets are found and covered.
    pub looking: Mutex<()>,
    pub output: Mutex<Capture>,
    /// What the call that started it has shown, until the next look.
    pub first_output: Mutex<String>,
    pub ending: OnceLock<Ending>,
    /// The model knows that it has ended.
    pub is_end_told: AtomicBool,
    pub has_ended: AtomicBool,
}

impl Job {
    pub fn writes(&self) -> Option<Arc<Writes>> {
        lock(&self.writes).clone()
    }

    pub fn is_running(&self) -> bool {
        !self.has_ended.load(Ordering::Acquire)
    }

    pub fn describe(&self, id: &str) -> String {
        let state = match self.ending.get() {
            Some(ending) => format!("has ended: {ending}"),
            None => format!("has run for {} s", self.began.elapsed().as_secs()),
        };
        format!("background command {id} (`{}`) {state}", one_line(&clip(&self.line, 100)))
    }

    pub async fn end(&self, cause: String) {
        self.ending.get_or_init(|| Ending::Stopped(cause));
        if let Some(writes) = self.writes() {
            writes.recorder.stop.cancel();
            writes.recorder.gone.cancelled().await;
        }
    }

    /// Its unread output is dropped, since that may show what it should not have seen.
    pub async fn end_and_forget(&self, cause: &str) {
        self.end(format!("ended because {cause}; start it again if it is needed")).await;
        lock(&self.output).take();
    }
}

impl Jobs {
    /// Gives its id.
    pub fn add(&self, job: Arc<Job>) -> String {
        let mut all = lock(&self.all);
        all.push(job);
        all.len().to_string()
    }

    pub fn get(&self, id: &str) -> io::Result<Arc<Job>> {
        let job = id.trim().parse::<usize>().ok().and_then(|id| lock(&self.all).get(id.checked_sub(1)?).cloned());
        job.ok_or_else(|| io::Error::other(format!("there is no background command `{id}`")))
    }

    /// Each with its id.
    pub fn numbered(&self) -> Vec<(String, Arc<Job>)> {
        (1..).map(|id: usize| id.to_string()).zip(lock(&self.all).iter().cloned()).collect()
    }

    pub fn running(&self) -> Vec<Arc<Job>> {
        lock(&self.all).iter().filter(|job| job.is_running()).cloned().collect()
    }

    /// Those that run, and those whose last changes have not been settled.
    pub fn unsettled(&self) -> Vec<Arc<Job>> {
        lock(&self.all).iter().filter(|job| job.writes().is_some()).cloned().collect()
    }

    /// Ends those that run, and drops what any has printed that has not been read.
    pub async fn stop_and_forget_all(&self, cause: &str) {
        self.stop_all(cause).await;
        for job in lock(&self.all).iter() {
            lock(&job.output).take();
        }
    }

    pub async fn stop_all(&self, cause: &str) {
        for job in self.running() {
            job.end_and_forget(cause).await;
        }
    }
}
