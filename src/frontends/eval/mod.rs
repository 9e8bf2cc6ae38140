//! Plays scenarios against the real agent under several configurations, and judges them by their effects.
//! Knows no terminal, and nothing of the person's settings or state.

mod bench;
mod effects;
mod load;
mod metrics;
mod person;
mod scenario;
mod script;
mod step;
mod trial;
mod web;

use std::sync::Arc;

use anyhow::Result;
use futures_util::{Stream, StreamExt};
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
        let start = |scenario: &Arc<Scenario>| {
            let (bench, scenario, models, cancel) = (self.clone(), scenario.clone(), models.clone(), cancel.clone());
            // A thread each, since starting a sandbox blocks.
            let runtime = tokio::runtime::Handle::current();
            tokio::task::spawn_blocking(move || runtime.block_on(trial::all(&bench, &scenario, &models, &cancel)))
        };
        let wanted = futures_util::stream::iter(scenarios).take_while(|_| std::future::ready(!cancel.is_cancelled()));
        wanted.map(start).buffer_unordered(jobs).map(|joined| joined?)
    }
}
