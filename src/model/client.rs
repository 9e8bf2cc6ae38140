//! The real [`Model`]: makes attempts at a reply, and retries those that may go better next time.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use tokio::time::sleep;

use super::aliases::Aliased;
use super::attempt::Attempt;
use super::catalogue::ModelInfo;
use super::endpoint::Endpoint;
use super::exchange::{Error, Model, OnProgress, Progress, Reply, Request};
use super::images::{self, Withheld};
use super::listing::Listing;
use super::message::Message;
use super::reasoning::fingerprint;
use super::replay::{self, Entry};
use super::transport::{self, Api};
use super::wire::{Outgoing, Wire};
use super::workaround::Workaround;
use crate::common::state::lock;

/// The models behind one [`Endpoint`].
#[derive(Clone)]
pub struct Client {
    endpoint: Endpoint,
    api: Arc<Api>,
    /// The label by which a service routes our requests to the same prompt cache.
    cache_key: String,
    listing: Arc<Listing>,
    facts: Arc<ServiceFacts>,
}

/// What the service's refusals have taught us since the start.
#[derive(Default)]
struct ServiceFacts {
    /// The workarounds that each model has needed.
    workarounds: Mutex<HashMap<String, Vec<Workaround>>>,
    /// The fingerprints of reasoning and of images that it refused.
    refused: Mutex<HashSet<u64>>,
}

impl Client {
    /// Checks the endpoint's settings, without touching the network.
    pub fn new(endpoint: Endpoint) -> Result<Self, Error> {
        let api = transport::open(&endpoint)?;
        Ok(Self::over(endpoint, api, format!("progent-{:016x}", fastrand::u64(..))))
    }

    fn over(endpoint: Endpoint, api: Api, cache_key: String) -> Self {
        let api = Arc::new(api);
        let listing = Arc::new(Listing::new(endpoint.clone(), api.clone()));
        Self { endpoint, api, cache_key, listing, facts: Arc::default() }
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
        let api = transport::replaying(transport::open(&endpoint).ok()?, pieces);
        Some(Self::over(endpoint, api, String::new()))
    }

    /// Makes attempts until one gives a reply, or until neither a workaround nor a retry is left.
    #[tracing::instrument(name = "model", skip_all, fields(model = request.model))]
    async fn reply(&self, request: Request<'_>, progress: OnProgress<'_>) -> Result<Reply, Error> {
        let Self { endpoint, api, cache_key, facts, .. } = self;
        let Request { model, functions, messages } = request;
        // Only this wire must name a limit, and a way of thinking, that the model has. The list also tells of vision.
        let needs_info = endpoint.wire == Wire::Messages || messages.iter().any(|it| !it.images().is_empty());
        let info = &if needs_info { self.listing.info_if_quick(model).await } else { ModelInfo::default() };
        let mut attempt = 1;
        loop {
            tracing::debug!(model, messages = messages.len(), attempt, "asking the model");
            let workarounds = &lock(&facts.workarounds).get(model).cloned().unwrap_or_default();
            let vision = info.vision != Some(false) && !workarounds.contains(&Workaround::NoImages);
            let (history, source) = replay::select(request, endpoint, &lock(&facts.refused), vision);
            if attempt == 1
                && let Some(why) = newly_withheld(&history)
            {
                progress(Progress::Notice(&format!("An image is not shown to {model}: {}.", why.reason())));
            }
            let outgoing = Outgoing { endpoint, model, history: &history, functions, info, workarounds, cache_key };
            let body = endpoint.wire.body(&outgoing).map_err(|error| Error::Failed(error.to_string()))?;
            let sending = Attempt { endpoint, api, progress };
            let fault = match sending.run(&body, source, messages).await {
                Ok(reply) => {
                    tracing::debug!(finish = ?reply.finish, usage = ?reply.usage, "the model replied");
                    return Ok(reply);
                }
                Err(fault) => fault,
            };
            let cause = fault.describe(endpoint);
            tracing::info!(attempt, cause, "the attempt failed");
            // A changed request is sent at once, and does not count as a retry.
            if let Some(workaround) = fault.workaround
                && self.adopt(workaround, &outgoing)
            {
                tracing::debug!(?workaround, "the request is sent again with a workaround");
                continue;
            }
            let Some(wait) = fault.wait_before(attempt).filter(|_| attempt <= endpoint.retries) else {
                tracing::debug!(attempt, "no further attempt is made");
                // The list only serves to suggest other names, so the error can do without it.
                let offered = if fault.is_unknown_model() { self.model_names().await.ok() } else { None };
                return Err(fault.into_error(endpoint, model, attempt, offered.unwrap_or_default()));
            };
            tracing::debug!(?wait, "waiting to retry");
            progress(Progress::Retry { attempt, wait, cause: &cause });
            sleep(wait).await;
            attempt = attempt.saturating_add(1);
        }
    }

    /// Keeps a workaround for later requests. Says whether the next one will differ from the one that was `sent`.
    fn adopt(&self, workaround: Workaround, sent: &Outgoing<'_>) -> bool {
        match workaround {
            Workaround::DropReasoning => self.note_refused(&reasoning_in(sent)),
            Workaround::DropImages => self.note_refused(&images_in(sent)),
            // A request without images cannot have been refused for them.
            Workaround::NoImages => self.note_refused(&images_in(sent)) && self.keep_for_model(workaround, sent),
            _ => self.keep_for_model(workaround, sent),
        }
    }

    /// Leaves what has these fingerprints out of later requests, and says whether there is any.
    fn note_refused(&self, fingerprints: &[u64]) -> bool {
        lock(&self.facts.refused).extend(fingerprints);
        !fingerprints.is_empty()
    }

    /// Says whether the request that was `sent` went without this workaround.
    fn keep_for_model(&self, workaround: Workaround, sent: &Outgoing<'_>) -> bool {
        let is_new = !sent.workarounds.contains(&workaround);
        if is_new {
            lock(&self.facts.workarounds).entry(sent.model.to_owned()).or_default().push(workaround);
        }
        is_new
    }
}

/// Why an image that has come since the model's last reply is not sent, if there is such an image.
fn newly_withheld(history: &[Entry<'_>]) -> Option<Withheld> {
    let mut unseen = history.iter().rev().take_while(|entry| !matches!(entry.message, Message::Assistant { .. }));
    unseen.find_map(|entry| entry.shown.withheld)
}

/// The fingerprints of the earlier reasoning in a request.
fn reasoning_in(sent: &Outgoing<'_>) -> Vec<u64> {
    let with_reasoning = sent.history.iter().filter(|entry| entry.with_reasoning);
    with_reasoning.filter_map(|entry| entry.replay).map(fingerprint).collect()
}

/// A fingerprint for the images of each message in a request that has some.
fn images_in(sent: &Outgoing<'_>) -> Vec<u64> {
    let with_images = sent.history.iter().enumerate().filter(|(_, entry)| !entry.shown.images.is_empty());
    with_images.map(|(at, entry)| images::key(sent.model, at, entry.shown.images)).collect()
}

impl Model for Client {
    fn complete<'a>(&'a self, request: Request<'a>, progress: OnProgress<'a>) -> BoxFuture<'a, Result<Reply, Error>> {
        Box::pin(async move {
            let is_claude = self.endpoint.wire == Wire::Messages || replay::is_routed_to_anthropic(request.model);
            let aliased = if is_claude { Aliased::of(request) } else { None };
            let Some(aliased) = aliased else {
                return self.reply(request, progress).await;
            };
            let request = Request { messages: &aliased.messages, functions: &aliased.functions, ..request };
            let mut reply = self.reply(request, progress).await?;
            aliased.restore(&mut reply.tool_calls);
            Ok(reply)
        })
    }

    fn context_size<'a>(&'a self, model: &'a str) -> BoxFuture<'a, Option<u64>> {
        Box::pin(self.listing.context_size(model))
    }

    fn model_names(&self) -> BoxFuture<'_, Result<Vec<String>, Error>> {
        Box::pin(self.listing.names())
    }
}
