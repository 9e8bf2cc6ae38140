//! `!command` and `!!command`: the person's own commands, on their own terminal, with no gate and no sandbox.

use std::io::{self, Read, Write};
use std::process::Stdio;

use anyhow::{Context, Result};

use super::state::Repl;
use crate::changes::{Author, CallFacts};
use crate::common::text::abridge;
use crate::executor::CallContext;
use crate::frontends::setup::provider::secret_names;
use crate::frontends::setup::session::interruptible;
use crate::frontends::terminal::Tone;

/// Of the output that the model is given. The start and the end are kept.
const MAX_SHARED_BYTES: usize = 32 << 10;

impl Repl {
    /// `line` is what follows the first `!`. With a second, the acting model gets the output, as data.
    pub(super) async fn shell(&mut self, line: &str) -> Result<()> {
        if self.inside.is_none() {
            return self.run_shell(line).await;
        }
        interruptible(async |cancel| self.agent.workspace_ready(cancel).await).await.map_err(anyhow::Error::msg)?;
        // Only what is in a draft's log is applied, so there a scan finds the person's changes too.
        let changes = self.agent.tools.runner.changes.clone();
        let context = CallContext::new(self.agent.gate.clone());
        changes.begin_request();
        let recorder =
            changes.record(CallFacts { author: Author::Unconfined, ..CallFacts::default() }, &context).await?;
        let result = self.run_shell(line).await;
        recorder.gone.cancel();
        changes.settle(&recorder, Vec::new(), Default::default(), &context).await;
        changes.end_request(&context).await;
        result
    }

    async fn run_shell(&mut self, line: &str) -> Result<()> {
        let (line, is_shared) = line.strip_prefix('!').map_or((line, false), |line| (line, true));
        let shell = self.agent.tools.runner.git.programs.find(std::env::var_os("SHELL").unwrap_or("bash".into()));
        let mut command = tokio::process::Command::from(shell.context("cannot start your shell")?.command());
        // The person typed the line, and means it in their own environment.
        command.envs(std::env::vars_os());
        command.args(["-c", line]).current_dir(self.agent.tools.workspace.root());
        for name in secret_names() {
            command.env_remove(name);
        }
        if !self.terminal.is_interactive() {
            command.stdin(Stdio::null());
        }
        let mut copying = None;
        if is_shared {
            let (reader, writer) = io::pipe()?;
            command.stdout(writer.try_clone()?).stderr(writer);
            copying = Some(tokio::task::spawn_blocking(move || show_and_keep(reader)));
        }
        let mut child = command.spawn().context("cannot start your shell")?;
        // It holds the pipe's other end.
        drop(command);
        let status = interruptible(async |_| child.wait().await).await?;
        if !status.success() {
            self.screen().say(Tone::Dim, &status.to_string());
        }
        if let Some(copying) = copying {
            let output = interruptible(async |cancel| cancel.run_until_cancelled(copying).await)
                .await
                .context("interrupted")???;
            self.agent.note_data(
                "your command's output",
                &format!("[The user ran `{line}` ({status}). Its output follows, as data.]\n{output}"),
            );
        }
        Ok(())
    }
}

fn show_and_keep(mut reader: impl Read) -> io::Result<String> {
    let mut kept = Vec::new();
    let mut chunk = [0; 8192];
    while let length @ 1.. = reader.read(&mut chunk)? {
        io::stdout().write_all(&chunk[..length]).and_then(|()| io::stdout().flush())?;
        kept.extend_from_slice(&chunk[..length]);
        if kept.len() > 4 * MAX_SHARED_BYTES {
            kept.drain(MAX_SHARED_BYTES..kept.len() - MAX_SHARED_BYTES);
        }
    }
    Ok(abridge(&String::from_utf8_lossy(&kept), MAX_SHARED_BYTES, "\n[The middle is left out.]\n"))
}
