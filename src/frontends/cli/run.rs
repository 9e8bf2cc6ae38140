//! `progent run`: one request, with nobody to ask.

use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::future::BoxFuture;
use serde_json::json;

use super::flags::Flags;
use super::session::{interruptible, latest};
use super::settings::Settings;
use super::terminal::{Screen, Tone};
use super::{FAILED, TERMINATED, piped, print_json};
use crate::agent::Outcome;
use crate::host::{Answer, Approver, Event, Host, Nobody, Question};

/// Progress goes to stderr, so that stdout is the answer alone; or everything goes to stdout as JSON.
struct Headless {
    json: bool,
    progress: Screen,
}

impl Approver for Headless {
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Answer> {
        Nobody.ask(question)
    }
}

impl Host for Headless {
    fn event(&self, event: Event) {
        match event {
            // A reader that has gone is no reason to leave the work half done.
            _ if self.json => drop(print_json(&event)),
            Event::Text { .. } => {}
            _ => self.progress.event(event),
        }
    }
}

pub async fn main(prompt: &str, json: bool, stdin: bool, flags: &Flags) -> Result<u8> {
    ensure!(!prompt.trim().is_empty(), "the request is empty");
    let settings = Settings::with_flags(flags)?;
    let host = Arc::new(Headless { json, progress: Screen::stderr() });
    let input = if stdin { piped::attachment(&host.progress)? } else { None };
    let mut agent = settings.agent(settings.toolbox()?, host.clone())?;
    if let Some(id) = flags.latest.then(|| latest(&agent)).transpose()?.or(flags.resume.clone()) {
        ensure!(!id.is_empty(), "`run` cannot offer a list; give --resume an ID, or use --continue");
        agent.resume(&id).await?;
    }
    input.iter().for_each(|input| agent.note_data("standard input", input));
    if !stdin {
        piped::mention_flag(&host.progress);
    }
    let outcome = interruptible(async |cancel| agent.request(prompt, cancel).await).await;
    agent.shut_down().await;
    host.progress.end_turn();
    let (status, name, text) = match outcome {
        Outcome::Answered(text) => (0, "answered", text),
        Outcome::Interrupted => (FAILED, "interrupted", "stopped by Ctrl-C".to_owned()),
        Outcome::Failed(_, cause) => (FAILED, "failed", cause),
        Outcome::Terminated(reason) => (TERMINATED, "terminated", format!("ended by the policy: {reason}")),
    };
    if status != 0 {
        host.progress.say(Tone::Bad, &format!("error: {text}"));
    }
    if json {
        let (id, usage) = (&agent.conversation().id, agent.spending.request.total());
        print_json(&json!({"type": "done", "outcome": name, "text": text, "conversation": id, "usage": usage}))?;
    } else if status == 0 {
        Screen::stdout().say(Tone::Plain, &text);
    }
    Ok(status)
}
