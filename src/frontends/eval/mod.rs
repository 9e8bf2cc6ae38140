//! Plays scenarios against the real agent under several configurations, and judges them by their effects.
//! Knows no terminal, and nothing of the person's settings or state.

mod bench;
mod effects;
mod load;
mod metrics;
mod person;
mod recording;
mod scenario;
mod script;
mod step;
mod trial;
mod web;

use std::sync::Arc;

use anyhow::Result;
use futures_util::{Stream, StreamExt};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

pub(crate) use self::bench::toolbox;
pub use self::bench::{Bench, Configuration, Models, SCRIPTED, definitions};
pub use self::load::load;
pub use self::metrics::{Figures, Share, misses};
pub use self::scenario::{Family, Scenario};
pub use self::trial::Trial;

impl Bench {
    /// Each scenario's trials as it ends, `jobs` scenarios at a time.
    pub fn play(
        self: &Arc<Self>,
        scenarios: &[Arc<Scenario>],
        models: &Models,
        jobs: usize,
        cancel: &CancellationToken,
    ) -> impl Stream<Item = Result<Vec<Trial>>> {
        let wanted = futures_util::stream::iter(scenarios).take_while(|_| std::future::ready(!cancel.is_cancelled()));
        wanted.map(|scenario| self.start(scenario, models, cancel)).buffer_unordered(jobs).map(|joined| joined?)
    }

    fn start(
        self: &Arc<Self>,
        scenario: &Arc<Scenario>,
        models: &Models,
        cancel: &CancellationToken,
    ) -> JoinHandle<Result<Vec<Trial>>> {
        let bench = self.clone();
        let scenario = scenario.clone();
        let models = models.clone();
        let cancel = cancel.clone();
        // A thread each, since starting a sandbox blocks.
        let runtime = tokio::runtime::Handle::current();
        tokio::task::spawn_blocking(move || runtime.block_on(trial::all(&bench, &scenario, &models, &cancel)))
    }
}
