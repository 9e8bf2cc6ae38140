//! `progent run`: one request, with nobody to ask.

use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::future::BoxFuture;
use serde_json::json;

use super::drafts::inside::Inside;
use super::piped;
use super::status::{FAILED, TERMINATED, WAITING};
use crate::agent::{Agent, Outcome};
use crate::common::call::CONNECT;
use crate::common::text::{count, one_line};
use crate::drafts::Ending;
use crate::frontends::setup::flags::Flags;
use crate::frontends::setup::session::{interruptible, latest};
use crate::frontends::setup::settings::Settings;
use crate::frontends::terminal::draft_review::waiting_as_json;
use crate::frontends::terminal::output::print_json;
use crate::frontends::terminal::{Screen, Tone};
use crate::gate::DownloadHost;
use crate::host::{Answer, Approver, Event, Host, Nobody, Question};

#[derive(Debug, clap::Args)]
pub struct Run {
    /// The request
    pub prompt: String,
    /// Print one event a line, as JSON
    #[arg(long)]
    json: bool,
    /// Attach standard input, up to 256 KiB, as data
    #[arg(long)]
    stdin: bool,
    /// Work on a private copy of the workspace, to be reviewed and applied later
    #[arg(long)]
    pub draft: bool,
    /// Allow downloads from HOST or HOST:PORT for this run; may be given several times
    #[arg(long, value_name = "HOST", value_parser = download_host)]
    allow_downloads: Vec<DownloadHost>,
    #[command(flatten)]
    pub flags: Flags,
}

impl Run {
    pub fn check(&self) -> Result<()> {
        ensure!(!self.prompt.trim().is_empty(), "the request is empty");
        Ok(())
    }
}

fn download_host(given: &str) -> Result<DownloadHost, String> {
    // With a scheme of no meaning, a port is kept even if it is the usual one.
    let url = url::Url::parse(&format!("host://{given}")).ok().filter(|_| !given.contains(['/', '*', '@', '?', '#']));
    let host = url.as_ref().and_then(url::Url::host_str).and_then(crate::network::normal_host);
    let host = host.ok_or("write a host's name, or HOST:PORT, with no scheme, path or wildcard")?;
    Ok(DownloadHost { host, port: url.and_then(|url| url.port()) })
}

/// Progress goes to stderr, so that stdout is the answer alone; or everything goes to stdout as JSON.
struct Headless {
    json: bool,
    progress: Screen,
}

impl Approver for Headless {
    fn ask<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Answer> {
        if self.json {
            print_event(&json!({"type": "waiting", "title": question.title}));
        }
        Nobody.ask(question)
    }
}

impl Host for Headless {
    fn event(&self, event: Event) {
        match event {
            // A reader that has gone is no reason to leave the work half done.
            _ if self.json => print_event(&event),
            Event::Text { .. } => {}
            _ => self.progress.event(event),
        }
    }
}

pub async fn main(run: &Run, inside: Option<Inside>) -> Result<u8> {
    let Run { prompt, json, stdin, flags, .. } = run;
    let mut settings = Settings::with_flags(flags)?;
    settings.draft = inside.as_ref().map(|inside| inside.draft.clone());
    let host = Arc::new(Headless { json: *json, progress: Screen::stderr() });
    let input = if *stdin { piped::attachment(&host.progress)? } else { None };
    let mut agent = settings.agent(settings.toolbox()?, host.clone())?;
    agent.gate.allow_downloads(run.allow_downloads.clone());
    if let Some(inside) = &inside {
        inside.fit(&mut agent);
        match json {
            true => print_event(&json!({"type": "draft", "draft": inside.draft.id})),
            false => host.progress.say(Tone::Dim, &format!("Working in draft {}.", inside.draft.id)),
        }
    }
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
    if let Some(inside) = &inside {
        let ending = if matches!(outcome, Outcome::Answered(_)) { Ending::Finished } else { Ending::Failed };
        interruptible(async |cancel| inside.leave(&agent, ending, cancel).await).await?;
    }
    report(run, outcome, &agent, inside.as_ref(), &host)
}

fn report(run: &Run, outcome: Outcome, agent: &Agent, inside: Option<&Inside>, host: &Headless) -> Result<u8> {
    let is_answered = matches!(outcome, Outcome::Answered(_));
    let (status, name, text) = match outcome {
        Outcome::Answered(text) => (if agent.unanswered.is_empty() { 0 } else { WAITING }, "answered", text),
        Outcome::Interrupted => (FAILED, "interrupted", "stopped by Ctrl-C".to_owned()),
        Outcome::Failed(_, cause) => (FAILED, "failed", cause),
        Outcome::Terminated(reason) => (TERMINATED, "terminated", format!("ended by the policy: {reason}")),
    };
    if !is_answered {
        host.progress.say(Tone::Bad, &format!("error: {text}"));
    }
    if host.json {
        let mut done = json!({
            "type": "done", "outcome": name, "text": text, "conversation": agent.conversation().id,
            "usage": agent.spending.request.total(), "waiting": waiting_as_json(&agent.unanswered),
        });
        if let Some(inside) = inside {
            done["draft"] = json!(inside.draft.id);
        }
        print_json(&done)?;
    } else if is_answered {
        Screen::stdout().say(Tone::Plain, &text);
    }
    show_waiting(agent, inside, &run.flags.places.as_typed(), &host.progress);
    inside.iter().for_each(|inside| host.progress.say(Tone::Dim, &inside.advice()));
    Ok(status)
}

/// `places` are the flags that lead to this workspace.
fn show_waiting(agent: &Agent, inside: Option<&Inside>, places: &str, screen: &Screen) {
    let all = &agent.unanswered;
    if all.is_empty() {
        return;
    }
    screen.say(Tone::Warn, &format!("Refused for now, since {} found nobody to ask:", count(all.len(), "question")));
    for waiting in all {
        let reason = waiting.reasons.first().map(|reason| format!(": {}", one_line(reason))).unwrap_or_default();
        screen.spans(&[(Tone::Plain, &format!("  {}", one_line(&waiting.title))), (Tone::Dim, &reason)]);
    }
    if all.iter().any(|waiting| waiting.call.is_some()) {
        let way = match inside {
            Some(inside) => format!("progent drafts resume {}{places}", inside.draft.id),
            None => format!("progent --continue{places}, or progent --resume {}{places}", agent.conversation().id),
        };
        screen.say(Tone::Plain, &format!("To answer and go on: {way}"));
    }
    if all.iter().any(|waiting| waiting.title.starts_with(CONNECT)) {
        screen.say(Tone::Dim, "--allow-downloads HOST allows a host's downloads for one run.");
    }
}

/// The request goes on even if nobody reads its events. The program still ends with an error for the lost output.
fn print_event(event: &impl serde::Serialize) {
    if let Err(error) = print_json(event) {
        tracing::debug!(%error, "an event is lost");
    }
}
