//! Adds up what a model's replies cost.

use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use serde::Deserialize;

use super::{Error, Model, OnProgress, Reply, Request, Usage};
use crate::common::state::lock;

/// Dollars for a million tokens, for an endpoint that reports no cost.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    input: f64,
    output: f64,
}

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

    /// What was used since the last time.
    pub fn take(&self) -> Usage {
        std::mem::take(&mut lock(&self.used))
    }
}

impl Model for Metered {
    fn complete<'a>(&'a self, request: Request<'a>, progress: OnProgress<'a>) -> BoxFuture<'a, Result<Reply, Error>> {
        Box::pin(async move {
            let reply = self.model.complete(request, progress).await?;
            let usage = reply.usage;
            let priced = |at: Prices| (usage.input as f64 * at.input + usage.output as f64 * at.output) / 1e6;
            *lock(&self.used) += Usage { cost: usage.cost.or(self.prices.map(priced)), ..usage };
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
