//! Fetches a service's list of models, and remembers what it says of each. `catalogue` reads the entries.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_openai::error::OpenAIError;
use async_openai::traits::RequestOptionsBuilder;
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::catalogue::{self, ModelInfo};
use super::endpoint::{Endpoint, Wire};
use super::exchange::Error;
use super::fault::Fault;
use super::transport::{self, Api};
use crate::common::state::lock;

const CATALOGUE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a request waits for the list of models before it goes without.
pub const CATALOGUE_PATIENCE: Duration = Duration::from_secs(3);
const MAX_CATALOGUE_PAGES: usize = 20;

/// What one service says of its models.
pub struct Listing {
    endpoint: Endpoint,
    api: Arc<Api>,
    /// The entries of its list; none if it has no list.
    entries: OnceCell<Vec<Value>>,
    /// A request has given up on the list, so the others do not wait for it.
    is_slow: AtomicBool,
    by_model: Mutex<HashMap<String, ModelInfo>>,
}

impl Listing {
    pub fn new(endpoint: Endpoint, api: Arc<Api>) -> Self {
        Self { endpoint, api, entries: OnceCell::new(), is_slow: AtomicBool::new(false), by_model: Mutex::default() }
    }

    /// The models that can be asked for, from a fresh copy of the list.
    pub async fn names(&self) -> Result<Vec<String>, Error> {
        match self.list().await {
            Ok(entries) => Ok(catalogue::names(&entries)),
            Err(fault) => {
                let origin = self.endpoint.origin();
                Err(Error::Failed(format!("{origin} gave no list of models: {}", fault.describe(&self.endpoint))))
            }
        }
    }

    pub async fn context_size(&self, model: &str) -> Option<u64> {
        match self.info(model).await.context_size {
            None => self.loaded_context_size(model).await,
            listed => listed,
        }
    }

    /// What the list says of a model, or nothing if the list would hold a request up.
    pub async fn info_if_quick(&self, model: &str) -> ModelInfo {
        let patience = if self.is_slow.load(Ordering::Relaxed) { Duration::ZERO } else { CATALOGUE_PATIENCE };
        let Ok(info) = timeout(patience, self.info(model)).await else {
            tracing::debug!("the list of models is slow, so the request goes without it");
            self.is_slow.store(true, Ordering::Relaxed);
            return ModelInfo::default();
        };
        info
    }

    /// Ollama cuts a longer conversation short with no error. It tells its limit only once the model is loaded.
    async fn loaded_context_size(&self, model: &str) -> Option<u64> {
        if !self.endpoint.may_be_ollama() {
            return None;
        }
        let mut endpoint = self.endpoint.clone();
        let base = endpoint.base.path().trim_end_matches('/').strip_suffix("/v1")?.to_owned();
        endpoint.base.set_path(&base);
        // Any other local server fails here, which only means that the size stays unknown.
        let api = transport::open(&endpoint).ok()?;
        let route = api.models().path("/api/ps").ok()?;
        let loaded = timeout(CATALOGUE_PATIENCE, route.list_byot::<Value>()).await;
        catalogue::loaded_size(&loaded.ok()?.ok()?, model)
    }

    async fn info(&self, model: &str) -> ModelInfo {
        if let Some(known) = lock(&self.by_model).get(model) {
            return known.clone();
        }
        let listed = self.entries.get_or_init(|| self.list_or_nothing()).await;
        let info = match catalogue::find(listed, model) {
            Some(entry) => ModelInfo::read(entry),
            // Anthropic lists a model under its dated id, and resolves an alias only here.
            None if self.endpoint.wire == Wire::Messages && !listed.is_empty() => {
                let entry = timeout(CATALOGUE_TIMEOUT, self.api.models().retrieve_byot::<_, Value>(model)).await;
                ModelInfo::read(&entry.ok().and_then(Result::ok).unwrap_or_default())
            }
            None => ModelInfo::default(),
        };
        tracing::debug!(?model, ?info, "the model was looked up in the service's list");
        lock(&self.by_model).insert(model.to_owned(), info.clone());
        info
    }

    async fn list_or_nothing(&self) -> Vec<Value> {
        self.list().await.unwrap_or_else(|fault| {
            tracing::debug!(cause = fault.describe(&self.endpoint), "the service's models stay unknown");
            Vec::new()
        })
    }

    async fn list(&self) -> Result<Vec<Value>, Fault> {
        let listed = timeout(CATALOGUE_TIMEOUT, self.all_pages()).await;
        listed.map_err(|_| Fault::fatal("the request timed out"))?.map_err(transport::fault)
    }

    async fn all_pages(&self) -> Result<Vec<Value>, OpenAIError> {
        let mut entries = Vec::new();
        let mut models = self.api.models();
        for _ in 0..MAX_CATALOGUE_PAGES {
            let mut page: Value = models.list_byot().await?;
            if let Some(Value::Array(listed)) = page.get_mut("data") {
                entries.append(listed);
            }
            let Some(last) = page["last_id"].as_str().filter(|_| page["has_more"] == true) else { break };
            models = self.api.models().query(&[("after_id", last)])?;
        }
        Ok(entries)
    }
}
