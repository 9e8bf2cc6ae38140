//! Adds up what a model's replies cost.

use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use serde::Deserialize;

use super::exchange::{Error, Model, OnProgress, Progress, Reply, Request, Usage};
use crate::common::state::lock;

/// Dollars for a million tokens, for an endpoint that reports no cost.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    input: f64,
    output: f64,
    /// For input that is read from the cache. Left out, it is a tenth of `input`.
    cached: Option<f64>,
    /// For input that is written to the cache. Left out, it is a quarter more than `input`, as at Anthropic.
    cache_write: Option<f64>,
}

impl Prices {
    fn of(&self, usage: Usage) -> f64 {
        let fresh = usage.input.saturating_sub(usage.cached).saturating_sub(usage.cache_written);
        let parts = [
            (fresh, self.input),
            (usage.cached, self.cached.unwrap_or(self.input / 10.0)),
            (usage.cache_written, self.cache_write.unwrap_or(self.input * 1.25)),
            (usage.output, self.output),
        ];
        parts.iter().map(|(tokens, price)| *tokens as f64 * price).sum::<f64>() / 1e6
    }
}

/// A model that counts what it uses, failed attempts included.
pub struct Metered {
    model: Arc<dyn Model>,
    prices: Option<Prices>,
    used: Mutex<Usage>,
}

impl Metered {
    pub fn new(model: Arc<dyn Model>, prices: Option<Prices>) -> Arc<Self> {
        Arc::new(Self { model, prices, used: Mutex::default() })
    }

    /// What [`Self::take`] would give.
    pub fn used(&self) -> Usage {
        *lock(&self.used)
    }

    fn count(&self, usage: Usage) {
        let cost = usage.cost.or_else(|| Some(self.prices?.of(usage)));
        *lock(&self.used) += Usage { cost, ..usage };
    }

    /// What was used since the last time.
    pub fn take(&self) -> Usage {
        std::mem::take(&mut lock(&self.used))
    }
}

impl Model for Metered {
    fn complete<'a>(&'a self, request: Request<'a>, progress: OnProgress<'a>) -> BoxFuture<'a, Result<Reply, Error>> {
        Box::pin(async move {
            let counting = |news: Progress<'_>| match news {
                Progress::Billed(usage) => self.count(usage),
                news => progress(news),
            };
            let reply = self.model.complete(request, &counting).await?;
            self.count(reply.usage);
            Ok(reply)
        })
    }

    fn context_size<'a>(&'a self, model: &'a str) -> BoxFuture<'a, Option<u64>> {
        self.model.context_size(model)
    }

    fn model_names(&self) -> BoxFuture<'_, Result<Vec<String>, Error>> {
        self.model.model_names()
    }
}
