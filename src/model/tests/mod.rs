//! Drives the client against the scripted endpoint. This file holds what the cases share.

mod failures;
mod recordings;
mod requests;
#[path = "../../../tests/it/support/endpoint.rs"]
mod scripted;
mod services;
mod streams;

use std::sync::Mutex;
use std::time::Duration;

use serde_json::{Value, json};

use self::scripted::{Endpoint as Server, Step, chunk, event};
use super::*;

const KEY: &str = "sk-test-0123456789";

fn endpoint(base: &str) -> Endpoint {
    let patience = Duration::from_secs(30);
    Endpoint { stall_timeout: patience, retries: 1, ..Endpoint::new(base.parse().unwrap(), Some(KEY.into())) }
}

fn user(content: &str) -> Message {
    Message::user(content)
}

fn result(call: &ToolCall) -> Message {
    Message::result(&call.id, "ok")
}

/// The outcome, and the progress as one string: text as it is, `(reasoning)`, and `|` for a retry.
async fn ask(endpoint: Endpoint, messages: &[Message]) -> (Result<Reply, Error>, String) {
    let shown = Mutex::new(String::new());
    let progress = |progress: Progress<'_>| match progress {
        Progress::Text(text) => shown.lock().unwrap().push_str(text),
        Progress::Reasoning(text) => shown.lock().unwrap().push_str(&format!("({text})")),
        Progress::Notice(_) | Progress::Billed(_) => {}
        Progress::Retry { cause, .. } => {
            assert!(!cause.contains(KEY), "{cause}");
            shown.lock().unwrap().push('|');
        }
    };
    let client = Client::new(endpoint).unwrap();
    let outcome = client.complete(Request { model: "m", messages, functions: &[] }, &progress).await;
    (outcome, shown.into_inner().unwrap())
}

async fn play(steps: Vec<Step>) -> (Result<Reply, Error>, String) {
    let server = Server::script(steps);
    ask(endpoint(&server.url()), &[user("hi")]).await
}

async fn reply_to(step: Step) -> Reply {
    play(vec![step]).await.0.unwrap()
}
