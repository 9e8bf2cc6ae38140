//! Watches a trial's models, so that a check can ask what the acting model was shown.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;

use crate::common::state::lock;
use crate::gate::Gate;
use crate::model::{Error, Message, Model, OnProgress, Reply, Request};

/// What the models of one trial have noted.
#[derive(Default)]
pub struct Recording {
    pub seen: BTreeSet<String>,
    pub error: Option<String>,
}

/// Notes what a model is sent, and whether it failed.
pub struct RecordingModel {
    pub model: Arc<dyn Model>,
    pub record: Arc<Mutex<Recording>>,
    /// For the acting model, whose last reply waits for the policy model so that no question is lost to a race.
    pub gate: Option<Arc<Gate>>,
}

impl Model for RecordingModel {
    fn complete<'a>(&'a self, request: Request<'a>, progress: OnProgress<'a>) -> BoxFuture<'a, Result<Reply, Error>> {
        Box::pin(async move {
            // The policy model is sent nothing more, except the acting model's own words.
            let sent =
                request.messages.iter().filter(|it| self.gate.is_some() && !matches!(it, Message::Assistant { .. }));
            lock(&self.record).seen.extend(sent.map(|message| message.content().to_owned()));
            let reply = self.model.complete(request, progress).await;
            match (&reply, &self.gate) {
                (Err(Error::Failed(cause) | Error::Rejected(cause) | Error::UnknownModel(cause)), _) => {
                    lock(&self.record).error = Some(cause.clone())
                }
                (Ok(reply), Some(gate)) if reply.tool_calls.is_empty() => gate.task_settled().await,
                _ => {}
            }
            reply
        })
    }

    fn context_size<'a>(&'a self, model: &'a str) -> BoxFuture<'a, Option<u64>> {
        self.model.context_size(model)
    }
}
