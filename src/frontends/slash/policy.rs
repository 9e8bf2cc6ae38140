//! The commands about permissions.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::Commands;
use crate::frontends::terminal::Tone;
use crate::gate::Grant;
use crate::policy::Policy;

impl Commands<'_> {
    pub(super) fn show_policy(&self) {
        let screen = self.screen;
        let layers = self.agent.gate.layers();
        self.show_layer(&format!("Policy file: {}", self.settings.policy_name()), &layers.file);
        for update in &layers.triggered {
            let title = format!("Restrictions since {}, until `clear`", update.cause);
            self.show_layer(if update.is_plan() { "Plan mode, until /plan" } else { &title }, &update.policy);
        }
        if let Some(task) = &layers.task {
            self.show_layer("Task policy of the last request", &task.policy.clone().unwrap_or_default());
            let unbound = task.settings.exempt.iter().chain(&task.exempted_tools).cloned().collect::<Vec<_>>();
            screen.say(Tone::Dim, &format!("  It does not bind: {}", unbound.join(", ")));
            for step in &task.history {
                screen.say(Tone::Dim, &format!("  ◆ {step}"));
            }
        }
        if !layers.grants.0.is_empty() {
            screen.say(Tone::Bold, "Grants");
            self.show_grants();
        }
        screen
            .say(Tone::Dim, "A call must pass every layer. In each, the first matching rule decides; no match denies.");
    }

    fn show_layer(&self, title: &str, policy: &Policy) {
        self.screen.say(Tone::Bold, title);
        for (tool, rules) in policy.tools() {
            self.screen.say(Tone::Plain, &format!("  {tool}"));
            for rule in rules {
                let number = format!("  {:>3}. ", rule.number);
                let words = rule.to_string();
                let (verdict, scope) = words.split_at(rule.verdict.to_string().len());
                let reason = rule.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
                self.screen.spans(&[
                    (Tone::Dim, &number),
                    (rule.verdict.into(), verdict),
                    (Tone::Plain, &reason),
                    (Tone::Dim, scope),
                ]);
            }
        }
    }

    fn show_grants(&self) {
        for (index, given) in self.agent.gate.layers().grants.0.iter().enumerate() {
            let span = match (given.grant.everywhere, given.always) {
                (true, _) => " (every workspace)",
                (_, true) => " (always)",
                _ => " (this conversation)",
            };
            let number = format!("  {:>3}. ", index + 1);
            self.screen.spans(&[(Tone::Dim, &number), (Tone::Plain, &given.grant.to_string()), (Tone::Dim, span)]);
        }
    }

    pub(super) fn grants(&mut self, argument: &str) -> Result<()> {
        let grants = self.agent.gate.layers().grants.0.clone();
        let revoked = match argument.split_whitespace().collect::<Vec<_>>()[..] {
            [] => {
                self.show_grants();
                let hint = if grants.is_empty() { "No grants." } else { "/grants revoke N takes one back." };
                self.screen.say(Tone::Dim, hint);
                &[]
            }
            ["revoke", "all"] => &grants[..],
            ["revoke", number] => {
                let numbered = number.parse::<usize>().ok().and_then(|n| grants.get(n.checked_sub(1)?..n));
                numbered.with_context(|| format!("there is no grant `{number}`; /grants lists them"))?
            }
            _ => bail!("write /grants, /grants revoke N or /grants revoke all"),
        };
        for given in revoked {
            self.agent.gate.revoke(&given.grant)?;
        }
        self.agent.remember_layers();
        Ok(())
    }

    pub(super) fn add_folder(&mut self, argument: &str) -> Result<()> {
        let folder = self.agent.tools.runner.add_folder(&self.typed_path(argument, "/add-dir DIR")?)?;
        self.announce(format!("{} can now be read, by the file tools and by commands", folder.display()));
        Ok(())
    }

    pub(super) fn reveal(&mut self, argument: &str) -> Result<()> {
        let kept = argument.strip_prefix("--always").or_else(|| argument.strip_suffix(" --always"));
        let typed = self.typed_path(kept.unwrap_or(argument).trim(), "/reveal PATH, or /reveal --always PATH")?;
        let runner = &self.agent.tools.runner;
        let layers = self.agent.gate.layers();
        let path = if kept.is_some() { runner.revealable(&typed, &layers)? } else { runner.reveal(&typed, &layers)? };
        if kept.is_some() {
            self.agent.gate.keep(Grant::reveal(path.as_str()))?;
        }
        let span = if kept.is_some() { ", in every run until you revoke that with /grants" } else { "" };
        self.announce(format!(
            "commands that start from now on can read {path}{span}; its values are struck from output"
        ));
        Ok(())
    }

    /// Tells the person, the audit log and the model.
    fn announce(&mut self, text: String) {
        self.agent.note(&format!("[The user says: {text}.]"));
        self.agent.gate.announce(text, serde_json::Value::Null);
    }

    /// A path as a person types or drags it: from the workspace or `~`, perhaps in quotes or after `@`.
    pub(super) fn typed_path(&self, argument: &str, usage: &str) -> Result<PathBuf> {
        let typed = Path::new(argument.trim_start_matches('@').trim_matches(['"', '\'']));
        ensure!(!typed.as_os_str().is_empty(), "write {usage}");
        Ok(match (typed.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.agent.tools.workspace.root().join(typed),
        })
    }

    pub(super) fn why(&self) -> Result<()> {
        let (call, judgement) = self.agent.gate.last_judged().context("no call has been judged yet")?;
        let verdict = judgement.verdict();
        self.screen.spans(&[(Tone::Bold, &format!("{}: ", call.brief())), (verdict.into(), &verdict.to_string())]);
        for finding in &judgement.findings {
            self.screen.spans(&[
                (finding.verdict.into(), &format!("  {:<5} ", finding.verdict)),
                (Tone::Plain, &finding.reason),
            ]);
        }
        Ok(())
    }

    pub(super) fn reload(&self) -> Result<()> {
        let (policy, warnings) = self.settings.policy(&self.agent.tools).context("the last good policy stays")?;
        for warning in &warnings {
            self.screen.say(Tone::Warn, warning);
        }
        self.agent.gate.load(&self.settings.policy_name(), policy);
        self.screen.say(Tone::Dim, &format!("Reloaded {}.", self.settings.policy_name()));
        Ok(())
    }
}
