//! One attempt at a reply: sends the request, and reads its stream under a watchdog.

use std::time::{Duration, Instant};

use async_openai::error::OpenAIError;
use async_openai::traits::RequestOptionsBuilder;
use futures_util::StreamExt;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::assembly::Assembly;
use super::endpoint::Endpoint;
use super::exchange::{OnProgress, Progress, Reply};
use super::fault::Fault;
use super::message::Message;
use super::reasoning::{Replay, Source};
use super::transport::{self, Api};

/// How long the rest of a response is read after its reply is whole.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// Where a request goes, and who is told of the reply as it comes.
pub struct Attempt<'a> {
    pub endpoint: &'a Endpoint,
    pub api: &'a Api,
    pub progress: OnProgress<'a>,
}

impl Attempt<'_> {
    /// Sends `body`. The reply's reasoning is marked as from `source`, and its calls get ids that `history` lacks.
    pub async fn run(&self, body: &RawValue, source: Source, history: &[Message]) -> Result<Reply, Fault> {
        let patience = self.endpoint.stall_timeout;
        // With our own types, async-openai's chat group streams any wire. Its typed events would refuse real replies.
        let route = self.api.chat().path(self.endpoint.wire.path()).map_err(transport::fault)?;
        let opened = timeout(patience, route.create_stream_byot::<_, Value>(body)).await;
        let mut events = opened.map_err(|_| stalled(patience))?.map_err(transport::fault)?;

        let mut decoder = self.endpoint.wire.decoder();
        let mut assembly = Assembly::new(self.progress);
        let mut has_error = false;
        let read = async {
            // Only growth counts as life, or keep-alives would hold a dead stream open for ever.
            let mut grew = Instant::now();
            while !assembly.done {
                let before = assembly.size()?;
                let next = timeout(patience.saturating_sub(grew.elapsed()), events.next()).await;
                match next.map_err(|_| stalled(patience))? {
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
        if reply.is_err()
            && let Some(usage) = billed
        {
            (self.progress)(Progress::Billed(usage));
        }
        reply
    }
}

fn stalled(patience: Duration) -> Fault {
    Fault::transient(format!("the reply stalled for {patience:?}"))
        .advice("try again, or raise the stall time-out if the model is slow")
}
