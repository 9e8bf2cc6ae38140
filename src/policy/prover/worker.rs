//! The threads that proofs run on.
//!
//! Each has a large stack and its own Z3 context. Making a context takes milliseconds, so a few idle threads are kept
//! for reuse.
//!
//! Invariant: a caller waits only until its deadline, whatever becomes of the thread. An overrun or a panic gives
//! [`Unknown`], never an answer.

use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};

use super::unknown::{Deadline, Fallible, Unknown};
use super::{exit, smt};
use crate::common::state::lock;

/// Terms and automata are walked recursively, as deep as their size budgets allow. Untouched pages cost nothing.
const STACK_BYTES: usize = 256 << 20;
/// Each idle worker holds on to a Z3 context.
const MAX_IDLE: usize = 2;
const FAILED: Unknown = Unknown("the prover stopped unexpectedly");

type Job = Box<dyn FnOnce() + Send>;

type Worker = Sender<Job>;

static IDLE: Mutex<Vec<Worker>> = Mutex::new(Vec::new());

/// An idle worker, or else a new one.
fn acquire() -> Option<Worker> {
    let waiting = lock(&IDLE).pop();
    waiting.or_else(|| {
        exit::register_handler();
        let (worker, jobs) = mpsc::channel();
        let thread = std::thread::Builder::new().name("prover".into()).stack_size(STACK_BYTES);
        match thread.spawn(move || work(jobs)) {
            Ok(_) => Some(worker),
            Err(error) => {
                tracing::debug!(%error, "the prover gets no thread, so its answer is unknown");
                None
            }
        }
    })
}

fn work(jobs: Receiver<Job>) {
    for job in jobs {
        exit::mark_busy();
        job();
        exit::mark_idle();
    }
    // A thread that ends deletes its context, which is work inside Z3 too.
    exit::mark_busy();
}

fn release(worker: Worker) {
    let mut idle = lock(&IDLE);
    if idle.len() < MAX_IDLE {
        idle.push(worker);
    }
}

/// Starts the solver in the background and returns at once.
pub fn warm_up() {
    if let Some(worker) = acquire().filter(|worker| worker.send(Box::new(smt::warm_up)).is_ok()) {
        release(worker);
    }
}

/// Runs `job` on a worker. One that overruns or panics is not used again, and ends when its job does.
pub(super) fn run<T: Send + 'static>(deadline: Deadline, job: impl FnOnce() -> T + Send + 'static) -> Fallible<T> {
    let worker = acquire().ok_or(FAILED)?;
    let (reply, answer) = mpsc::channel();
    // The reply fails to arrive only if the caller has given up at its deadline.
    worker.send(Box::new(move || drop(reply.send(job())))).map_err(|_| FAILED)?;
    let answer = answer.recv_timeout(deadline.left()).map_err(|error| {
        tracing::debug!(%error, "a prover's thread is given up, so its answer is unknown");
        match error {
            RecvTimeoutError::Timeout => Unknown::TIMEOUT,
            RecvTimeoutError::Disconnected => FAILED,
        }
    })?;
    release(worker);
    Ok(answer)
}
