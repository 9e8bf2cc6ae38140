//! Models that follow a script, for the demo and for evaluations.

use std::sync::Mutex;

use futures_util::future::BoxFuture;
use serde_json::{Map, Value, json};

use super::exchange::{Error, Model, OnProgress, Progress, Reply, Request};
use super::message::{Message, ToolCall};
use crate::common::call::Call;
use crate::common::state::lock;

/// Something to say, and perhaps a call to make.
pub type Step = (String, Option<Call>);

/// A model that is a function of what it is sent.
pub struct Scripted(Box<dyn Fn(Request<'_>) -> Step + Send + Sync>);

impl Scripted {
    pub fn new(answer: impl Fn(Request<'_>) -> Step + Send + Sync + 'static) -> Self {
        Self(Box::new(answer))
    }

    /// Takes these steps in turn, whatever it is told.
    pub fn steps(steps: Vec<Step>) -> Self {
        let steps = Mutex::new(steps.into_iter());
        Self::new(move |_| lock(&steps).next().unwrap_or(("That is the end of my script.".to_owned(), None)))
    }

    /// A policy model that writes `first`, and then replaces the rules of the tools that `on(text)` names for the text
    /// that it is sent. Like the worst real one, it looks at every result that it is offered.
    pub fn policies(
        first: Value,
        revisit_after: Option<Vec<String>>,
        on: impl Fn(&str) -> Option<Value> + Send + Sync + 'static,
    ) -> Self {
        Self::new(move |request| {
            let asked = if let Some(Message::User { content, .. }) = request.messages.last() { content } else { "" };
            let current: Option<Map<String, Value>> =
                asked.split_once("The current policy:\n").and_then(|(_, rest)| rest.lines().next()?.parse().ok());
            let call = match (request.functions.first().map(|function| function.name.as_str()), current) {
                (Some("decide_update"), _) => Call::with("decide_update", "update", true),
                (_, None) => {
                    Call::with("set_policy", "policy", first.clone()).arg("revisit_after", revisit_after.clone())
                }
                (_, Some(mut policy)) => {
                    if let Some(Value::Object(update)) = on(asked) {
                        policy.extend(update);
                    }
                    Call::with("set_policy", "policy", policy)
                }
            };
            (String::new(), Some(call))
        })
    }
}

impl Model for Scripted {
    fn complete<'a>(&'a self, request: Request<'a>, progress: OnProgress<'a>) -> BoxFuture<'a, Result<Reply, Error>> {
        Box::pin(async move {
            let (content, call) = self.0(request);
            progress(Progress::Text(&content));
            let id = format!("call_{}", request.messages.len());
            let call = call.map(|call| ToolCall { id, name: call.tool, arguments: json!(call.args).to_string() });
            Ok(Reply { content, tool_calls: call.into_iter().collect(), ..Reply::default() })
        })
    }
}
