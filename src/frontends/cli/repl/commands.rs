//! Tells the REPL's commands from requests, and carries them out.

use anyhow::{Result, bail};

use super::{Next, Repl};
use crate::frontends::cli::terminal::Tone;

const COMMANDS: &[(&str, &str)] = &[
    ("/help", "list the commands"),
    ("/policy", "show the rules in force"),
    ("/why", "explain the last verdict"),
    ("/reload", "read the policy file again"),
    ("/undo", "take back the last request's changes to files"),
    ("/redo", "bring back what the last /undo took"),
    ("/diff", "show what the conversation changed"),
    ("/grants", "list what you have granted; /grants revoke N, or all"),
    ("/add-dir", "let the agent read one more folder"),
    ("/reveal", "let commands read a hidden file, such as .env"),
    ("/plan", "turn read-only planning on or off"),
    ("/resume", "pick up an earlier conversation"),
    ("/compact", "replace the work so far with a summary"),
    ("/model", "list the models, or switch to one"),
    ("/cost", "show the conversation's tokens and cost"),
    ("/clear", "start a new conversation (also: clear)"),
    ("/verbose", "show or hide full tool output (also: verbose)"),
    ("/exit", "leave (also: exit, quit, Ctrl-D)"),
];

pub fn names() -> Vec<&'static str> {
    COMMANDS.iter().map(|(name, _)| *name).collect()
}

pub fn is_command(line: &str) -> bool {
    parse(line).is_some()
}

/// A command's name and argument. A paste of several lines, or a line that starts with a path, is a request.
fn parse(line: &str) -> Option<(&str, &str)> {
    if matches!(line, "exit" | "quit" | "clear" | "verbose") {
        return Some((line, ""));
    }
    if let Some(command) = line.strip_prefix('!').filter(|rest| !rest.contains('\n')) {
        return Some(("!", command));
    }
    let rest = line.strip_prefix('/').filter(|rest| !rest.contains('\n'))?;
    let (name, argument) = rest.split_once(' ').unwrap_or((rest, ""));
    (!name.contains(['/', '.'])).then_some((name, argument.trim()))
}

impl Repl {
    pub(super) async fn handle(&mut self, line: &str) -> Next {
        match parse(line) {
            None => return self.request(line).await,
            Some(("exit" | "quit", _)) => return Next::Break(0),
            Some((name, _)) if self.is_skill(name) => return self.request(line).await,
            Some((name, argument)) => {
                if let Err(error) = self.command(name, argument).await {
                    self.screen().say(Tone::Bad, &format!("error: {error:#}"));
                }
            }
        }
        Next::Continue(())
    }

    async fn command(&mut self, name: &str, argument: &str) -> Result<()> {
        match name {
            "help" => self.help(),
            "policy" => self.show_policy(),
            "why" => self.why()?,
            "reload" => self.reload()?,
            "undo" => self.undo().await?.iter().for_each(|note| self.agent.note(note)),
            "redo" => self.redo().await?.iter().for_each(|note| self.agent.note(note)),
            "diff" => self.diff().await?,
            "grants" => self.grants(argument)?,
            "add-dir" => self.add_folder(argument)?,
            "reveal" => self.reveal(argument)?,
            "resume" => self.resume(argument).await?,
            "compact" => self.compact().await?,
            "model" => self.model(argument).await,
            "cost" => self.show_cost(),
            "!" => self.shell(argument).await?,
            "plan" => {
                let on = self.agent.toggle_plan()?;
                self.screen()
                    .say(Tone::Dim, if on { "Plan mode on: nothing can be changed." } else { "Plan mode off." });
            }
            "clear" => {
                self.agent.clear().await?;
                self.screen().say(Tone::Dim, "Conversation cleared.");
            }
            "verbose" => {
                let on = self.screen().toggle_verbose();
                self.screen().say(Tone::Dim, if on { "Verbose on." } else { "Verbose off." });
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
