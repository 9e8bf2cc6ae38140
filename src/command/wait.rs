//! How long a look at a background command waits for it.

use std::time::{Duration, Instant};

use regex_automata::meta::Regex;

use super::jobs::Job;
use crate::common::state::lock;
use crate::executor::CallContext;

/// For first or further output, unless the call says otherwise.
pub const WAIT: Duration = Duration::from_millis(1000);
const INTERVAL: Duration = Duration::from_millis(50);
/// Output that has been searched is searched again this far back, since a match may have begun there.
const OVERLAP: usize = 4096;

/// By default it ends with any output, or after [`WAIT`].
#[derive(Default)]
pub struct Wait {
    /// With this, only the command's end or `until` ends it sooner.
    pub limit: Option<Duration>,
    pub until: Option<Regex>,
}

impl Wait {
    /// Says whether the command has printed what was waited for.
    pub(super) async fn on(&self, job: &Job, context: &CallContext) -> bool {
        let began = Instant::now();
        // A quick server is ready before the call that starts it returns.
        let first_output = std::mem::take(&mut *lock(&job.first_output));
        let mut is_printed = self.until.as_ref().is_some_and(|until| until.is_match(&first_output));
        let mut searched = 0;
        while !context.cancel.is_cancelled() {
            let was_running = job.is_running();
            if was_running {
                tokio::time::sleep(INTERVAL).await;
            }
            is_printed |= self.is_in_output(job, &mut searched);
            // A question that it has raised is seen through, so that the result can tell the answer.
            let is_asking = job.router.is_waiting() || job.writes().is_some_and(|writes| writes.recorder.is_asking());
            let is_late = began.elapsed() >= self.limit.unwrap_or(WAIT);
            if !was_running || !is_asking && (is_printed || is_late) {
                break;
            }
        }
        is_printed
    }

    fn is_in_output(&self, job: &Job, searched: &mut usize) -> bool {
        let output = lock(&job.output);
        let Some(until) = &self.until else { return self.limit.is_none() && !output.is_empty() };
        let [head, tail] = output.pieces();
        let from = std::mem::replace(searched, head.len()).min(head.len()).saturating_sub(OVERLAP);
        until.is_match(regex_automata::Input::new(head).range(from..)) || !tail.is_empty() && until.is_match(tail)
    }
}
