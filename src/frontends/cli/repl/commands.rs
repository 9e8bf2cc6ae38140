//! Tells the REPL's commands from requests, and carries them out.

use anyhow::{Result, bail};

use super::state::{Next, Repl};
use crate::frontends::setup::session::interruptible;
use crate::frontends::slash::{self, COMMANDS};
use crate::frontends::terminal::Tone;

pub fn names() -> Vec<&'static str> {
    COMMANDS.iter().map(|(name, _)| *name).collect()
}

pub fn is_command(line: &str) -> bool {
    parse(line).is_some()
}

/// A command's name and argument.
fn parse(line: &str) -> Option<(&str, &str)> {
    if matches!(line, "exit" | "quit" | "clear" | "verbose") {
        return Some((line, ""));
    }
    if let Some(command) = line.strip_prefix('!').filter(|rest| !rest.contains('\n')) {
        return Some(("!", command));
    }
    slash::parse(line)
}

impl Repl {
    pub(super) async fn handle(&mut self, line: &str) -> Next {
        match parse(line) {
            None => return self.request(line).await,
            Some(("exit" | "quit", "")) => return Next::Break(0),
            Some((name, _)) if self.is_skill(name) => return self.request(line).await,
            Some((name, argument)) => {
                if let Err(error) = self.command(name, argument).await {
                    self.screen().say(Tone::Bad, &format!("error: {error:#}"));
                }
            }
        }
        if self.successor.is_some() { Next::Break(0) } else { Next::Continue(()) }
    }

    async fn command(&mut self, name: &str, argument: &str) -> Result<()> {
        slash::check_argument(name, argument)?;
        match name {
            "draft" => self.draft(argument).await?,
            "drafts" => self.drafts(argument).await?,
            "fork" => self.fork(argument).await?,
            "rewind" => self.rewind(argument).await?,
            "help" => self.help(),
            "resume" => self.resume(argument).await?,
            "!" => self.shell(argument).await?,
            "verbose" => {
                let on = self.screen().toggle_verbose();
                self.screen().say(Tone::Dim, if on { "Verbose on." } else { "Verbose off." });
            }
            _ if slash::is_shared(name) => {
                interruptible(async |cancel| self.commands().run(name, argument, cancel).await).await?;
            }
            _ => bail!("unknown command /{name}{}", self.suggest_command(name)),
        }
        Ok(())
    }

    fn help(&mut self) {
        for (name, does) in COMMANDS {
            self.screen().spans(&[(Tone::Bold, &format!("  {name:<10}")), (Tone::Plain, does)]);
        }
        self.list_skills();
        self.screen().say(
            Tone::Dim,
            "@path attaches a file. !command runs a command of your own; !!command shows the model its output.",
        );
        self.screen().say(Tone::Dim, "Alt-Enter or a final \\ starts a new line. Tab completes commands and paths.");
        self.screen().say(Tone::Dim, "During a turn, Enter queues a message for the next step, and Esc interrupts.");
    }
}
