//! The conversation at the terminal.

mod commands;
mod conversations;
mod drafts;
mod shell;
mod skills;
mod state;

use std::sync::Arc;

use anyhow::Result;

use self::state::{Next, Repl};
use super::drafts::inside::Inside;
use super::first_start;
use super::status::TERMINATED;
use crate::agent::Outcome;
use crate::common::state::workspace_dir;
use crate::drafts::Ending;
use crate::frontends::setup::config::Keys;
use crate::frontends::setup::flags::Flags;
use crate::frontends::setup::session::{interruptible, latest};
use crate::frontends::setup::settings::Settings;
use crate::frontends::slash::Commands;
use crate::frontends::terminal::{Editing, Input, Screen, Terminal, TextEditor, Tone};

pub async fn main(flags: Flags, inside: Option<Inside>) -> Result<u8> {
    if let Next::Break(status) = first_start::lead_through(&flags).await? {
        return Ok(status);
    }
    let mut settings = Settings::with_flags(&flags)?;
    settings.draft = inside.as_ref().map(|inside| inside.draft.clone());
    let tools = settings.toolbox()?;
    let root = tools.workspace.root().to_owned();
    let folder = workspace_dir(&settings.state, &root);
    let editing = Editing {
        history: Some(folder.join("history")),
        has_vi_keys: settings.config.terminal.keys == Keys::Vi,
        text_editor: tools.runner.git.programs.find("sh").ok().map(|shell| TextEditor {
            shell,
            folder,
            withheld: settings.key_variables(),
        }),
    };
    let terminal =
        Arc::new(Terminal::new(editing, skills::with_commands(&settings, &tools), root, commands::is_command)?);
    let mut agent = settings.agent(tools, terminal.clone())?;
    inside.iter().for_each(|inside| inside.fit(&mut agent));
    let mut repl = Repl { agent, settings, terminal, flags: flags.clone(), inside, successor: None };
    repl.take_over_input().await;
    repl.banner();
    match flags.latest.then(|| latest(&repl.agent)) {
        Some(Ok(id)) => repl.resume(&id).await?,
        Some(Err(none)) => repl.screen().say(Tone::Warn, &format!("{none}, so this is a new one")),
        None if let Some(id) = &flags.resume => repl.resume(id).await?,
        None => {}
    }
    repl.offer_conflicts().await?;
    loop {
        let prompt = match repl.inside {
            _ if repl.agent.gate.layers().is_planning() => "plan> ",
            Some(_) => "draft> ",
            None => "> ",
        };
        let next = match repl.terminal.read(prompt).await {
            Input::Line(line) if !line.trim().is_empty() => repl.handle(line.trim()).await,
            Input::Line(_) | Input::Interrupted => continue,
            Input::End => Next::Break(0),
        };
        if let Next::Break(status) = next {
            return repl.leave(status).await;
        }
    }
}

impl Repl {
    async fn leave(mut self, status: u8) -> Result<u8> {
        self.agent.shut_down().await;
        self.agent.remember_layers();
        if let Some(inside) = &self.inside {
            interruptible(async |cancel| inside.leave(&self.agent, Ending::Finished, cancel).await).await?;
            self.screen().say(Tone::Dim, &inside.advice());
        } else if self.agent.conversation().is_begun() && self.terminal.is_interactive() {
            let id = &self.agent.conversation().id;
            let places = self.settings.places().as_typed();
            self.screen().say(Tone::Dim, &format!("To pick this up again: progent --resume {id}{places}"));
        }
        match self.successor.take() {
            Some(successor) => Err(self.hand_over(successor).await),
            None => Ok(status),
        }
    }

    fn screen(&self) -> &Screen {
        self.terminal.screen()
    }

    fn commands(&mut self) -> Commands<'_> {
        Commands { agent: &mut self.agent, settings: &self.settings, screen: self.terminal.screen() }
    }

    fn banner(&self) {
        let screen = self.screen();
        screen.say(Tone::Bold, concat!("Progent ", env!("CARGO_PKG_VERSION")));
        let runner = &self.agent.tools.runner;
        let rows = [
            ("model", Tone::Plain, self.agent.options.model.clone()),
            ("workspace", Tone::Plain, self.agent.tools.workspace.root().display().to_string()),
            ("policy", Tone::Plain, self.settings.policy_name()),
            (
                "task",
                Tone::Plain,
                self.agent.task_policies.as_ref().map_or("no task policies".to_owned(), |task_policies| {
                    format!("policies by {}", task_policies.writer.name)
                }),
            ),
            ("sandbox", if runner.confines() { Tone::Plain } else { Tone::Warn }, runner.status()),
        ];
        let of_draft =
            |inside: &Inside| ("draft", Tone::Warn, format!("{}, a private copy of the workspace", inside.draft.id));
        for (name, tone, value) in rows.into_iter().chain(self.inside.as_ref().map(of_draft)) {
            screen.spans(&[(Tone::Dim, &format!("  {name:<10} ")), (tone, &value)]);
        }
        screen.say(Tone::Dim, "/help lists the commands. Ctrl-C stops a turn, Ctrl-D leaves.\n");
    }

    async fn request(&mut self, words: &str) -> Next {
        let Self { agent, terminal, .. } = self;
        let outcome = interruptible(async |cancel| terminal.steering(cancel, agent.request(words, cancel)).await).await;
        if !matches!(outcome, Outcome::Answered(_)) {
            terminal.unqueue();
        }
        let screen = self.screen();
        screen.end_turn();
        match outcome {
            Outcome::Answered(_) => {}
            Outcome::Interrupted => screen.say(Tone::Warn, "Interrupted."),
            Outcome::Failed(_, cause) => screen.say(Tone::Bad, &format!("error: {cause}")),
            Outcome::Terminated(reason) => {
                screen.say(Tone::Bad, &format!("Terminated by the policy: {reason}"));
                return Next::Break(TERMINATED);
            }
        }
        self.commands().show_usage();
        Next::Continue(())
    }
}
