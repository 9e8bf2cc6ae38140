//! The slash commands that the REPL and an editor share. They report on a screen, which an editor is sent as text.

mod policy;
pub mod restored;
mod review;
mod undo;
mod usage;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio_util::sync::CancellationToken;

use super::setup::settings::Settings;
use super::terminal::{Screen, Tone};
use crate::agent::Agent;
use crate::common::text::count;

/// Each command with its slash, and what `/help` says of it.
pub const COMMANDS: &[(&str, &str)] = &[
    ("/help", "list the commands"),
    ("/policy", "show the rules in force"),
    ("/why", "explain the last verdict"),
    ("/reload", "read the policy file again"),
    ("/undo", "take back the last request's changes to files; /undo N, the last N"),
    ("/redo", "bring back what the last /undo took; /redo N, the last N"),
    ("/rewind", "go back to before your last message, with its changes; /rewind N, the Nth last"),
    ("/diff", "show what the conversation changed; /diff PATH, only there"),
    ("/review", "have a fresh context review the changes; or those of a draft or a branch"),
    ("/draft", "start a task in a private copy of the workspace, beside this conversation"),
    ("/drafts", "list the drafts; /drafts show, apply, resume or discard ID"),
    ("/fork", "go on with a copy of this conversation in a draft; with a task, beside this one"),
    ("/grants", "list what you have granted; /grants revoke N, or all"),
    ("/jobs", "list the background commands; /jobs stop N, or all"),
    ("/add-dir", "let the agent read one more folder"),
    ("/reveal", "let commands read a hidden file, such as .env; --always keeps that"),
    ("/plan", "turn read-only planning on or off"),
    ("/resume", "pick up an earlier conversation"),
    ("/compact", "replace the work so far with a summary"),
    ("/model", "list the models, or switch to one"),
    ("/cost", "show the conversation's tokens and cost"),
    ("/clear", "start a new conversation (also: clear)"),
    ("/verbose", "show or hide full tool output (also: verbose)"),
    ("/exit", "leave (also: exit, quit, Ctrl-D)"),
];
/// The REPL carries these out itself, since an editor has its own ways to do them.
const TERMINAL_ONLY: [&str; 8] = ["help", "resume", "verbose", "exit", "rewind", "draft", "drafts", "fork"];
const WITHOUT_ARGUMENT: [&str; 11] =
    ["help", "policy", "why", "reload", "plan", "compact", "cost", "clear", "verbose", "exit", "quit"];

/// A command honours an argument or refuses it.
pub fn check_argument(name: &str, argument: &str) -> Result<()> {
    ensure!(argument.is_empty() || !WITHOUT_ARGUMENT.contains(&name), "/{name} takes no argument");
    Ok(())
}

/// The N of `/undo N` and its like, which is 1 if it is left out.
pub fn number(argument: &str, command: &str) -> Result<usize> {
    let number = if argument.is_empty() { Some(1) } else { argument.parse().ok().filter(|number| *number > 0) };
    number.with_context(|| format!("write {command}, or {command} N with a number from 1"))
}

/// Whether [`Commands::run`] knows `name`, which has no slash.
pub fn is_shared(name: &str) -> bool {
    !TERMINAL_ONLY.contains(&name) && COMMANDS.iter().any(|(known, _)| known[1..] == *name)
}

/// A command's name and argument. A paste of several lines, or a line that starts with a path, is a request.
pub fn parse(line: &str) -> Option<(&str, &str)> {
    let rest = line.strip_prefix('/').filter(|rest| !rest.contains('\n'))?;
    let (name, argument) = rest.split_once(' ').unwrap_or((rest, ""));
    (!name.contains(['/', '.'])).then_some((name, argument.trim()))
}

/// Carries out the shared commands on one agent.
pub struct Commands<'a> {
    pub agent: &'a mut Agent,
    pub settings: &'a Settings,
    pub screen: &'a Screen,
}

impl Commands<'_> {
    pub async fn run(&mut self, name: &str, argument: &str, cancel: &CancellationToken) -> Result<()> {
        tracing::debug!(?name, "a slash command runs");
        check_argument(name, argument)?;
        match name {
            "policy" => self.show_policy(),
            "why" => self.why()?,
            "reload" => self.reload()?,
            "undo" => self.undo(number(argument, "/undo")?).await?,
            "redo" => self.redo(number(argument, "/redo")?).await?,
            "diff" => self.diff(argument)?,
            "review" => self.review(argument, cancel).await?,
            "grants" => self.grants(argument)?,
            "jobs" => self.jobs(argument, cancel).await?,
            "add-dir" => self.add_folder(argument)?,
            "reveal" => self.reveal(argument)?,
            "compact" => self.compact(cancel).await?,
            "model" => self.model(argument, cancel).await,
            "cost" => self.show_cost(),
            "plan" => {
                let on = self.agent.toggle_plan()?;
                self.screen.say(Tone::Dim, if on { "Plan mode on: nothing can be changed." } else { "Plan mode off." });
            }
            "clear" => {
                self.agent.clear().await?;
                self.screen.say(Tone::Dim, "Conversation cleared.");
            }
            _ => bail!("unknown command /{name}"),
        }
        Ok(())
    }

    async fn jobs(&mut self, argument: &str, cancel: &CancellationToken) -> Result<()> {
        let runner = self.agent.tools.runner.clone();
        let running = runner.running_jobs();
        let stopped = match argument.split_whitespace().collect::<Vec<_>>()[..] {
            [] => {
                for (_, job) in &running {
                    self.screen.say(Tone::Plain, &format!("  {job}"));
                }
                let hint =
                    if running.is_empty() { "No background command is running." } else { "/jobs stop N ends one." };
                self.screen.say(Tone::Dim, hint);
                return Ok(());
            }
            ["stop", "all"] => running.iter().map(|(id, _)| id.as_str()).collect(),
            ["stop", id] if running.iter().any(|(known, _)| known == id) => vec![id],
            ["stop", id] => bail!("no background command `{id}` is running; /jobs lists them"),
            _ => bail!("write /jobs, /jobs stop N or /jobs stop all"),
        };
        for id in &stopped {
            runner.stop_for_person(id).await?;
        }
        self.agent.review_background(cancel).await;
        self.screen.say(Tone::Dim, &format!("Stopped {}.", count(stopped.len(), "background command")));
        Ok(())
    }

    async fn compact(&mut self, cancel: &CancellationToken) -> Result<()> {
        let compacted = self.agent.compact(cancel).await;
        self.screen.end_turn();
        compacted.map_err(|cause| anyhow!("the conversation stays as it is: {cause}"))?;
        let line = format!("Compacted: {}.", self.context());
        self.screen.say(Tone::Dim, &line);
        Ok(())
    }

    async fn model(&mut self, name: &str, cancel: &CancellationToken) {
        if name.is_empty() {
            match cancel.run_until_cancelled(self.agent.model_names()).await {
                Some(Ok(names)) => {
                    for name in names {
                        self.screen.say(Tone::Plain, &format!("  {name}"));
                    }
                }
                Some(Err(error)) => self.screen.say(Tone::Warn, &error.to_string()),
                None => {}
            }
        } else {
            self.agent.switch_model(name);
            // Unless the config names a policy model, that is the acting model.
            if self.settings.config.policy.model.is_none()
                && let Some(task_policies) = &mut self.agent.task_policies
            {
                task_policies.writer.name = name.to_owned();
            }
        }
        self.screen.say(Tone::Dim, &format!("The model is {}.", self.agent.options.model));
    }
}
