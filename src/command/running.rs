//! Supervises a command that has started: its output, its clock and its limits.
//!
//! Its clock stands still while one of its connections or writes waits for the person.
//!
//! Invariant: when supervision ends, none of the command's processes is left and no write of its is under way.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use super::report::Ending;
use super::runner::Runner;
use super::sandbox::Sandbox;
use crate::changes::Recorder;
use crate::common::state::lock;
use crate::executor::CallContext;
use crate::host::Event;
use crate::network::{Lease, Router};
use crate::sandbox::{Capture, Meter, Process, scratch};

const TICK: Duration = Duration::from_millis(50);

/// A command that has started.
pub struct Running {
    pub process: Process,
    pub output: Receiver,
    pub router: Arc<Router>,
    /// Comes after the process, so that it is dropped once that has been killed.
    pub confinement: Option<Confinement>,
}

/// What must be kept for as long as a confined command runs.
pub struct Confinement {
    pub meter: Meter,
    pub sandbox: Arc<Sandbox>,
    pub _lease: Lease,
}

impl Running {
    pub fn sandbox(&self) -> Option<Arc<Sandbox>> {
        self.confinement.as_ref().map(|confinement| confinement.sandbox.clone())
    }
}

/// How long a command may run, and where its output goes.
pub struct Supervision<'a, F> {
    pub limit: Duration,
    /// Its `cancel` interrupts the command.
    pub context: &'a CallContext,
    pub recorder: &'a Recorder,
    /// Gets all of the output.
    pub kept: &'a Mutex<Capture>,
    /// Gets the output as it comes.
    pub live: F,
}

impl Runner {
    /// Lets a command run to its end, while git's helper serves it.
    pub(super) async fn supervise(&self, running: Running, supervision: Supervision<'_, impl Fn(String)>) -> Ending {
        let sandbox = running.sandbox();
        let watched = self.watch(running, supervision);
        match sandbox.as_ref().and_then(|sandbox| sandbox.helper.as_ref()) {
            Some(helper) => helper.serve(watched).await,
            None => watched.await,
        }
    }

    async fn watch(&self, running: Running, supervision: Supervision<'_, impl Fn(String)>) -> Ending {
        let Running { mut process, mut output, router, mut confinement } = running;
        let Supervision { limit, context, recorder, kept, live } = supervision;
        let mut unseen = Capture::short();
        let mut buffer = vec![0; 1 << 16];
        let mut ticks = tokio::time::interval(TICK);
        let mut last_tick = Instant::now();
        let mut spent = Duration::ZERO;
        let mut ending = loop {
            tokio::select! {
                status = process.wait() => break status.map_or_else(|error| Ending::Stopped(error.to_string()), Ending::Exited),
                () = context.cancel.cancelled() => break Ending::Stopped("interrupted by the user".to_owned()),
                () = recorder.stop.cancelled() => break Ending::Stopped("ended because it may have had a file open that was put back".to_owned()),
                Ok(read @ 1..) = output.read(&mut buffer) => {
                    lock(kept).push(&buffer[..read]);
                    unseen.push(&buffer[..read]);
                }
                _ = ticks.tick() => {
                    let passed = std::mem::replace(&mut last_tick, Instant::now()).elapsed();
                    spent += if router.is_waiting() || recorder.is_asking() { Duration::ZERO } else { passed };
                    if spent >= limit {
                        break Ending::Stopped(format!("timed out after {} s", limit.as_secs_f64()));
                    } else if context.gate.ended().is_some() {
                        break Ending::Stopped("ended by the policy".to_owned());
                    }
                    recorder.beat();
                    // Most commands are over before the second tick, and are not worth measuring.
                    if spent >= TICK / 2
                        && let Some(confinement) = &mut confinement
                        && let Some(root) = &process.root
                        && let Err(exceeded) = confinement.meter.check(root)
                    {
                        break Ending::OverLimit(exceeded.to_string());
                    }
                    self.show(&mut unseen, &live);
                }
            }
        };
        // A write may be waiting for an answer, which nobody needs any more.
        recorder.stop.cancel();
        process.end().await;
        // Bounded, since without a sandbox a process may have got away and still be writing.
        for _ in 0..32 {
            let Ok(read @ 1..) = rustix::io::read(&output, &mut buffer[..]) else { break };
            lock(kept).push(&buffer[..read]);
            unseen.push(&buffer[..read]);
        }
        self.show(&mut unseen, &live);
        tracing::debug!(?ending, ?spent, "a command has ended");
        let Some(Confinement { mut meter, .. }) = confinement else { return ending };
        if let (Ending::Exited(_), Err(exceeded)) = (&ending, meter.check_disks(&[])) {
            ending = Ending::OverLimit(exceeded.to_string());
        }
        self.make_room(&meter, kept, context);
        ending
    }

    fn show(&self, unseen: &mut Capture, live: &impl Fn(String)) {
        if !unseen.is_empty() {
            live(self.secrets().values.without_any(unseen.take()));
        }
    }

    /// Empties a scratch folder that the command has filled, because putting things back needs room.
    fn make_room(&self, meter: &Meter, kept: &Mutex<Capture>, context: &CallContext) {
        let folders = self.backend().map(|backend| backend.scratch_folders()).into_iter().flatten();
        for (name, folder) in ["/tmp", "$HOME"].into_iter().zip(folders) {
            scratch::unlock(&folder);
            if (meter.has_filled(&folder) || scratch::is_disk_full(&folder)) && scratch::empty(&folder, name == "/tmp")
            {
                tracing::debug!(?folder, "a folder that a command has filled was emptied");
                let text = format!("the sandbox's {name} was emptied to make room on the disk");
                lock(kept).push(format!("\n[{text}]").as_bytes());
                context.event(Event::Warning { text });
            }
        }
    }
}
