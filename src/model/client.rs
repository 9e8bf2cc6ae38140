//! The real [`Model`]: streams one attempt under a watchdog, and retries those that may go better next time.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_openai::error::OpenAIError;
use async_openai::traits::RequestOptionsBuilder;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};

use super::aliases::Aliased;
use super::assembly::Assembly;
use super::catalogue::{self, ModelInfo};
use super::endpoint::Endpoint;
use super::exchange::{Error, Model, OnProgress, Progress, Reply, Request};
use super::fault::Fault;
use super::images;
use super::message::Message;
use super::reasoning::{Replay, Source, fingerprint};
use super::replay::{self, Entry};
use super::transport::{self, Api};
use super::wire::{Outgoing, Wire};
use super::workaround::Workaround;
use crate::common::state::lock;

const CATALOGUE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a request waits for the list of models before it goes without.
pub const CATALOGUE_PATIENCE: Duration = Duration::from_secs(3);
const MAX_CATALOGUE_PAGES: usize = 20;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// The models behind one [`Endpoint`].
#[derive(Clone)]
pub struct Client {
    endpoint: Endpoint,
    api: Arc<Api>,
    cache_key: String,
    facts: Arc<ServiceFacts>,
}

/// What the service has told us since the start.
#[derive(Default)]
struct ServiceFacts {
    /// The entries of its list of models; none if it has no list.
    models: OnceCell<Vec<Value>>,
    /// A request has given up on the list, so the others do not wait for it.
    is_list_slow: AtomicBool,
    /// By model.
    info: Mutex<HashMap<String, ModelInfo>>,
    workarounds: Mutex<HashMap<String, Vec<Workaround>>>,
    /// The fingerprints of reasoning and of images that it refused.
    refused: Mutex<HashSet<u64>>,
}

impl Client {
    /// Checks the endpoint's settings, without touching the network.
    pub fn new(endpoint: Endpoint) -> Result<Self, Error> {
        let api = Arc::new(transport::open(&endpoint)?);
        Ok(Self { endpoint, api, cache_key: format!("progent-{:016x}", fastrand::u64(..)), facts: Arc::default() })
    }

    /// A client on the same connections that leaves the effort to the model. The person sets it for the acting model,
    /// and the policy model may not even have that level.
    pub fn with_default_effort(&self) -> Self {
        Self { endpoint: Endpoint { effort: None, ..self.endpoint.clone() }, ..self.clone() }
    }

    /// A client that reads these pieces in the place of the network.
    #[cfg(any(test, fuzzing))]
    pub fn replaying(wire: Wire, pieces: Vec<Vec<u8>>) -> Option<Self> {
        let endpoint = Endpoint { wire, retries: 0, ..Endpoint::new("http://localhost/v1".parse().ok()?, None) };
        let api = Arc::new(transport::replaying(transport::open(&endpoint).ok()?, pieces));
        Some(Self { endpoint, api, cache_key: String::new(), facts: Arc::default() })
    }

    #[tracing::instrument(name = "model", skip_all, fields(model = request.model))]
    async fn reply(&self, request: Request<'_>, progress: OnProgress<'_>) -> Result<Reply, Error> {
        let Self { endpoint, cache_key, facts, .. } = self;
        let Request { model, functions, messages } = request;
        // Only this wire must name a limit, and a way of thinking, that the model has. The list also tells of vision.
        let needs_info = endpoint.wire == Wire::Messages || messages.iter().any(|it| !it.images().is_empty());
        let info = &if needs_info { self.info_if_quick(model).await } else { ModelInfo::default() };
        let mut attempt = 1;
        loop {
            tracing::debug!(model, messages = messages.len(), attempt, "asking the model");
            let workarounds = &lock(&facts.workarounds).get(model).cloned().unwrap_or_default();
            let vision = info.vision != Some(false) && !workarounds.contains(&Workaround::NoImages);
            let (history, source) = replay::select(request, endpoint, &lock(&facts.refused), vision);
            let mut unseen = history.iter().rev().take_while(|it| !matches!(it.message, Message::Assistant { .. }));
            if let Some(why) = unseen.find_map(|entry| entry.shown.withheld).filter(|_| attempt == 1) {
                progress(Progress::Notice(&format!("An image is not shown to {model}: {}.", why.reason())));
            }
            let outgoing = Outgoing { endpoint, model, history: &history, functions, info, workarounds, cache_key };
            let body = endpoint.wire.body(&outgoing).map_err(|error| Error::Failed(error.to_string()))?;
            let fault = match self.attempt(&body, source, messages, progress).await {
                Ok(reply) => {
                    tracing::debug!(finish = ?reply.finish, usage = ?reply.usage, "the model replied");
                    return Ok(reply);
                }
                Err(fault) => fault,
            };
            let cause = fault.describe(endpoint);
            tracing::info!(attempt, cause, "the attempt failed");
            if fault.workaround.is_some_and(|workaround| self.adopt(workaround, &outgoing)) {
                continue;
            }
            let Some(wait) = fault.wait_before(attempt).filter(|_| attempt <= endpoint.retries) else {
                let offered = if fault.is_unknown_model() { self.model_names().await.ok() } else { None };
                return Err(fault.into_error(endpoint, model, attempt, offered.unwrap_or_default()));
            };
            progress(Progress::Retry { attempt, wait, cause: &cause });
            sleep(wait).await;
            attempt = attempt.saturating_add(1);
        }
    }

    /// Says whether the next request will differ from the one that was `sent`.
    fn adopt(&self, workaround: Workaround, sent: &Outgoing<'_>) -> bool {
        if workaround == Workaround::DropReasoning {
            let reasoning = |entry: &Entry<'_>| entry.replay.filter(|_| entry.with_reasoning).map(fingerprint);
            let refused: Vec<u64> = sent.history.iter().filter_map(reasoning).collect();
            lock(&self.facts.refused).extend(&refused);
            return !refused.is_empty();
        }
        if matches!(workaround, Workaround::NoImages | Workaround::DropImages) {
            let with_images = sent.history.iter().enumerate().filter(|(_, entry)| !entry.shown.images.is_empty());
            let keys: Vec<u64> =
                with_images.map(|(at, entry)| images::key(sent.model, at, entry.shown.images)).collect();
            lock(&self.facts.refused).extend(&keys);
            if keys.is_empty() || workaround == Workaround::DropImages {
                return !keys.is_empty();
            }
        }
        let is_new = !sent.workarounds.contains(&workaround);
        lock(&self.facts.workarounds).entry(sent.model.to_owned()).or_default().extend(is_new.then_some(workaround));
        is_new
    }

    async fn attempt(
        &self,
        body: &RawValue,
        source: Source,
        history: &[Message],
        progress: OnProgress<'_>,
    ) -> Result<Reply, Fault> {
        let patience = self.endpoint.stall_timeout;
        let stalled = |_| {
            Fault::transient(format!("the reply stalled for {patience:?}"))
                .advice("try again, or raise the stall time-out if the model is slow")
        };
        // With our own types, async-openai's chat group streams any wire. Its typed events would refuse real replies.
        let route = self.api.chat().path(self.endpoint.wire.path()).map_err(transport::fault)?;
        let opened = timeout(patience, route.create_stream_byot::<_, Value>(body)).await;
        let mut events = opened.map_err(stalled)?.map_err(transport::fault)?;

        let (mut decoder, mut assembly) = (self.endpoint.wire.decoder(), Assembly::new(progress));
        let mut has_error = false;
        let read = async {
            // Only growth counts as life, or keep-alives would hold a dead stream open for ever.
            let mut grew = Instant::now();
            while !assembly.done {
                let before = assembly.size()?;
                match timeout(patience.saturating_sub(grew.elapsed()), events.next()).await.map_err(stalled)? {
                    Some(Ok(event)) => decoder.push(&event, &mut assembly).inspect_err(|_| has_error = true)?,
                    Some(Err(OpenAIError::JSONDeserialize(_, text))) if text.trim().is_empty() => {}
                    Some(Err(error)) => return Err(transport::fault(error)),
                    None => break,
                }
                if assembly.size()? > before {
                    grew = Instant::now();
                }
            }
            // A connection is reused only if its response was read to the end, which the reply need not wait for.
            tokio::spawn(timeout(DRAIN_TIMEOUT, events.count()));
            decoder.finish(&mut assembly)
        };
        let replay = read.await.map(|data| data.map(|data| Replay::new(source, data)));
        // A service bills each attempt that it has worked on, unless it has itself reported an error.
        let billed = assembly.billed().filter(|_| !has_error);
        let reply = replay.and_then(|replay| assembly.finish(replay, history));
        reply.inspect_err(|_| billed.into_iter().for_each(|usage| progress(Progress::Billed(usage))))
    }

    async fn info_if_quick(&self, model: &str) -> ModelInfo {
        let is_slow = &self.facts.is_list_slow;
        let patience = if is_slow.load(Ordering::Relaxed) { Duration::ZERO } else { CATALOGUE_PATIENCE };
        let info = timeout(patience, self.info(model)).await;
        is_slow.fetch_or(info.is_err(), Ordering::Relaxed);
        info.unwrap_or_default()
    }

    /// Ollama cuts a longer conversation short with no error. It tells its limit only once the model is loaded.
    async fn loaded_context_size(&self, model: &str) -> Option<u64> {
        let mut endpoint = self.endpoint.may_be_ollama().then(|| self.endpoint.clone())?;
        let base = endpoint.base.path().trim_end_matches('/').strip_suffix("/v1")?.to_owned();
        endpoint.base.set_path(&base);
        let api = transport::open(&endpoint).ok()?;
        let loaded = timeout(CATALOGUE_PATIENCE, api.models().path("/api/ps").ok()?.list_byot::<Value>()).await;
        catalogue::loaded_size(&loaded.ok()?.ok()?, model)
    }

    async fn info(&self, model: &str) -> ModelInfo {
        if let Some(known) = lock(&self.facts.info).get(model) {
            return known.clone();
        }
        let listed = self.facts.models.get_or_init(async || self.list().await.unwrap_or_default()).await;
        let info = match catalogue::find(listed, model) {
            Some(entry) => ModelInfo::read(entry),
            // Anthropic lists a model under its dated id, and resolves an alias only here.
            None if self.endpoint.wire == Wire::Messages && !listed.is_empty() => {
                let entry = timeout(CATALOGUE_TIMEOUT, self.api.models().retrieve_byot::<_, Value>(model)).await;
                ModelInfo::read(&entry.ok().and_then(Result::ok).unwrap_or_default())
            }
            None => ModelInfo::default(),
        };
        lock(&self.facts.info).insert(model.to_owned(), info.clone());
        info
    }

    /// Every page of the service's list.
    async fn list(&self) -> Result<Vec<Value>, Fault> {
        let pages = async {
            let (mut entries, mut models) = (Vec::new(), self.api.models());
            for _ in 0..MAX_CATALOGUE_PAGES {
                let mut page: Value = models.list_byot().await?;
                entries.extend(page.get_mut("data").and_then(Value::as_array_mut).into_iter().flat_map(std::mem::take));
                let Some(last) = page["last_id"].as_str().filter(|_| page["has_more"] == true) else { break };
                models = self.api.models().query(&[("after_id", last)])?;
            }
            Ok(entries)
        };
        let listed = timeout(CATALOGUE_TIMEOUT, pages).await.map_err(|_| Fault::fatal("the request timed out"))?;
        listed.map_err(transport::fault)
    }
}

impl Model for Client {
    fn complete<'a>(&'a self, request: Request<'a>, progress: OnProgress<'a>) -> BoxFuture<'a, Result<Reply, Error>> {
        Box::pin(async move {
            let is_claude = self.endpoint.wire == Wire::Messages || replay::is_routed_to_anthropic(request.model);
            let Some(aliased) = is_claude.then(|| Aliased::of(request)).flatten() else {
                return self.reply(request, progress).await;
            };
            let request = Request { messages: &aliased.messages, functions: &aliased.functions, ..request };
            let mut reply = self.reply(request, progress).await?;
            aliased.restore(&mut reply.tool_calls);
            Ok(reply)
        })
    }

    fn context_size<'a>(&'a self, model: &'a str) -> BoxFuture<'a, Option<u64>> {
        Box::pin(async {
            match self.info(model).await.context_size {
                None => self.loaded_context_size(model).await,
                listed => listed,
            }
        })
    }

    fn model_names(&self) -> BoxFuture<'_, Result<Vec<String>, Error>> {
        Box::pin(async {
            let (origin, listed) = (self.endpoint.origin(), self.list().await);
            let failed = |fault: Fault| format!("{origin} gave no list of models: {}", fault.describe(&self.endpoint));
            Ok(catalogue::names(&listed.map_err(failed).map_err(Error::Failed)?))
        })
    }
}
