//! `/draft`, `/fork` and `/drafts`. A draft lives in a view of the file system of its own, so each is another program.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use super::state::Repl;
use crate::common::text::{count, one_line};
use crate::executor::CallContext;
use crate::frontends::cli::drafts::{Action, Desk, TypedAction};
use crate::frontends::setup::session::{interruptible, ourselves};
use crate::frontends::terminal::{Terminal, Tone};
use crate::host::Question;

/// Carries piped input that has been read and not used over to the program that takes this one's place.
const UNREAD: &str = "PROGENT_UNREAD_INPUT";

impl Repl {
    /// Another Progent with this one's flags, which come after the `leading` arguments.
    fn sibling(&self, leading: &[&str]) -> Result<Command> {
        ensure!(self.inside.is_none(), "the real workspace is out of sight in a draft; leave it first");
        let mut flags = self.flags.clone();
        if self.agent.options.model != self.settings.models()?.acting {
            flags.model = Some(self.agent.options.model.clone());
        }
        let mut command = ourselves(&self.agent.tools.runner)?;
        command.args(leading).args(flags.to_args());
        Ok(command)
    }

    /// With a task, the copy of the conversation works on that beside this one. Otherwise the person moves into it.
    pub(super) async fn fork(&mut self, task: &str) -> Result<()> {
        ensure!(
            self.agent.conversation().is_begun(),
            "there is no conversation to copy yet; /draft TASK starts a new one"
        );
        // The copy must have every restriction.
        self.agent.remember_layers();
        let resume = format!("--resume={}", self.agent.conversation().id);
        if task.is_empty() {
            self.successor = Some(self.sibling(&["--draft", &resume])?);
            return Ok(());
        }
        self.start_beside(self.sibling(&["run", "--draft", "--json", &resume])?, task).await
    }

    pub(super) async fn draft(&mut self, task: &str) -> Result<()> {
        ensure!(!task.is_empty(), "write /draft TASK");
        self.start_beside(self.sibling(&["run", "--draft", "--json"])?, task).await
    }

    /// Returns once the person's files have been copied, so that what they do next is no part of the draft.
    async fn start_beside(&self, mut command: Command, task: &str) -> Result<()> {
        // In a group of its own, it outlives Ctrl-C and this program.
        command.args(["--", task]).process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = tokio::process::Command::from(command).spawn().context("cannot start the draft")?;
        let mut events = BufReader::new(child.stdout.take().context("cannot follow the draft")?).lines();
        let id = loop {
            match next_event(&mut events).await {
                Some(event) if event["type"] == "draft" => {
                    break event["draft"].as_str().unwrap_or_default().to_owned();
                }
                Some(_) => {}
                None => {
                    let complaint = String::from_utf8_lossy(&child.wait_with_output().await?.stderr).into_owned();
                    return Err(anyhow!("{}", complaint.trim().trim_start_matches("error: ")));
                }
            }
        };
        self.screen().say(Tone::Dim, &format!("Draft {id} has started, and goes on if you leave. /drafts lists it."));
        tokio::spawn(follow(id, events, child, self.terminal.clone()));
        Ok(())
    }

    pub(super) async fn drafts(&mut self, argument: &str) -> Result<()> {
        let words = shlex::split(argument).context("a quote is not closed")?;
        let action = TypedAction::try_parse_from(words).map_err(|_| {
            anyhow!(
                "write /drafts, or /drafts and one of: show ID [--all], apply ID [PATH…] [--yes], resume ID, discard ID"
            )
        })?;
        let has_flags = |action: &Action| match action {
            Action::Resume { flags, .. } => !flags.to_args().is_empty(),
            action => !action.places().to_args().is_empty(),
        };
        ensure!(!action.action.as_ref().is_some_and(has_flags), "/drafts works with this conversation's own flags");
        if let Some(Action::Resume { id, .. }) = &action.action {
            let successor = self.sibling(&["drafts", "resume", id])?;
            // This conversation must not end for a draft that cannot be entered.
            self.settings.drafts(self.agent.tools.workspace.root()).find(id)?.hold()?;
            self.successor = Some(successor);
            return Ok(());
        }
        let desk = Desk {
            settings: &self.settings,
            runner: &self.agent.tools.runner,
            gate: &self.agent.gate,
            screen: self.terminal.screen(),
            command: "/drafts",
            has_pager: self.terminal.is_interactive(),
            is_in_conversation: true,
        };
        let done = desk.act(action.action.as_ref(), false).await?;
        done.note.iter().for_each(|note| self.agent.note(note));
        Ok(())
    }

    /// Returns only if the successor cannot be started.
    pub(super) async fn hand_over(self, mut successor: Command) -> anyhow::Error {
        successor.env(UNREAD, OsString::from_vec(self.terminal.take_unread().await));
        drop(self);
        anyhow::Error::new(successor.exec()).context("cannot start the draft")
    }

    pub(super) async fn take_over_input(&self) {
        if let Some(unread) = std::env::var_os(UNREAD).filter(|_| self.inside.is_some()) {
            self.terminal.put_unread(unread.into_vec()).await;
        }
    }

    /// In a draft that conflicts with what the person has done since, offers to bring their side in.
    pub(super) async fn offer_conflicts(&mut self) -> Result<()> {
        let conflicts = self.inside.as_mut().map(|inside| std::mem::take(&mut inside.conflicts)).unwrap_or_default();
        if conflicts.is_empty() {
            return Ok(());
        }
        let listed = String::from_iter(conflicts.iter().map(|it| format!("{}: {}\n", one_line(&it.path), it.why)));
        let question = Question {
            title: format!(
                "Bring your changes to {} into the draft, for the agent to resolve?",
                count(conflicts.len(), "file")
            ),
            detail: listed.clone(),
            reasons: vec!["until then the draft cannot be applied; your own files stay as they are".to_owned()],
            ..Question::default()
        };
        let gate = self.agent.gate.clone();
        let ask = async |cancel: &_| {
            CallContext { cancel: Clone::clone(cancel), ..CallContext::new(gate) }.confirm(question).await
        };
        if !interruptible(ask).await {
            return Ok(());
        }
        let brought = self.agent.tools.runner.changes.bring_in(&conflicts)?;
        for (path, why) in &brought.left {
            self.screen().say(Tone::Warn, &format!("{} stays as it is: {why}", one_line(path)));
        }
        self.agent.tools.workspace.forget_reads();
        self.agent.note(&format!(
            "[The user changed these files while you worked, and their changes conflict with yours. In this list, \"you\" is the \
            user:\n{listed}A text file that you both changed now has conflict markers, in which `ours` is your version and \
            `theirs` is the user's. A file that they removed is as you left it, and any other is now their version; if it \
            is not text, yours lies beside it as NAME.ours. Make each file serve both purposes, and remove the markers.]"
        ));
        self.screen().say(Tone::Dim, "Your changes are in the draft. Ask the agent to resolve the conflicts.");
        Ok(())
    }
}

async fn next_event(events: &mut Lines<BufReader<ChildStdout>>) -> Option<Value> {
    Some(serde_json::from_str(&events.next_line().await.ok()??).unwrap_or_default())
}

/// Tells the person when the draft first has a question waiting, and when it ends.
async fn follow(id: String, mut events: Lines<BufReader<ChildStdout>>, child: Child, terminal: Arc<Terminal>) {
    // It reads the draft's complaints meanwhile, since a full pipe would hold the draft up.
    let ending = tokio::spawn(child.wait_with_output());
    let mut has_waited = false;
    let mut last = Value::Null;
    while let Some(event) = next_event(&mut events).await {
        if let Some(title) = event["title"].as_str().filter(|_| event["type"] == "waiting" && !has_waited) {
            has_waited = true;
            let text = format!("Draft {id} waits for you about {}, and does the rest meanwhile.", one_line(title));
            let terminal = terminal.clone();
            tokio::spawn(async move { terminal.tell(Tone::Warn, &text).await });
        }
        last = event;
    }
    // Until the program has ended, it holds the draft's lock.
    if let Err(error) = ending.await {
        tracing::debug!(%error, "the draft's program could not be waited for");
    }
    let (tone, text) = match last["outcome"].as_str() {
        Some("answered") if has_waited => (Tone::Warn, format!("Draft {id} has ended, and waits: /drafts resume {id}")),
        Some("answered") => (Tone::Good, format!("Draft {id} is ready: /drafts show {id}")),
        _ => {
            let cause = one_line(last["text"].as_str().filter(|_| last["type"] == "done").unwrap_or("it was stopped"));
            (Tone::Bad, format!("Draft {id} did not finish: {cause}"))
        }
    };
    terminal.tell(tone, &text).await;
}
