//! Carries out what the person asks of a workspace's drafts, from outside them.

use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::apply::Applying;
use super::args::Action;
use crate::command::Runner;
use crate::drafts::{Drafts, Review};
use crate::frontends::setup::settings::Settings;
use crate::frontends::terminal::output::print_json;
use crate::frontends::terminal::{Page, Screen, Tone, draft_review};
use crate::gate::Gate;

pub struct Desk<'a> {
    pub settings: &'a Settings,
    pub runner: &'a Runner,
    pub gate: &'a Arc<Gate>,
    pub screen: &'a Screen,
    /// How the person spells the command here.
    pub command: &'a str,
    pub has_pager: bool,
    /// An apply then belongs to that conversation.
    pub is_in_conversation: bool,
}

#[derive(Default)]
pub struct Done {
    pub status: u8,
    /// What the model of the present conversation must be told.
    pub note: Option<String>,
}

impl Desk<'_> {
    fn drafts(&self) -> Drafts {
        self.settings.drafts(self.runner.workspace.root())
    }

    pub fn review(&self, id: &str) -> Result<Review> {
        let draft = self.drafts().find(id)?;
        Review::of(&draft, self.runner, &self.gate.layers()).with_context(|| format!("cannot read draft {}", draft.id))
    }

    pub async fn act(&self, action: Option<&Action>, json: bool) -> Result<Done> {
        ensure!(!self.runner.is_in_draft(), "the real workspace is out of sight in a draft; leave it first");
        ensure!(!json || matches!(action, None | Some(Action::Show { .. })), "--json is for the list and for `show`");
        match action {
            None => self.list(json)?,
            Some(Action::Show { id, all, .. }) => self.show(id, *all, json)?,
            Some(Action::Apply { id, paths, yes, .. }) => {
                let Self { settings, runner, gate, screen, command, is_in_conversation, .. } = *self;
                let applying = Applying { settings, runner, gate, screen, command, is_in_conversation };
                let (status, note) = applying.apply(&self.drafts(), id, paths, *yes).await?;
                return Ok(Done { status, note });
            }
            Some(Action::Discard { id, .. }) => {
                let draft = self.drafts().find(id)?;
                draft.remove(&draft.hold()?)?;
                self.drafts().sweep()?;
                self.screen.say(Tone::Dim, &format!("Discarded draft {}.", draft.id));
            }
            Some(Action::Resume { .. }) => bail!("a draft is resumed by a program of its own"),
        }
        Ok(Done::default())
    }

    fn list(&self, json: bool) -> Result<()> {
        let mut entries = Vec::new();
        for draft in self.drafts().list() {
            let review = Review::of(&draft, self.runner, &self.gate.layers());
            // One damaged draft must not hide the others.
            entries.push(match review.and_then(|review| Ok((draft.summary()?, review))) {
                Ok((summary, review)) => draft_review::entry(&summary, &review),
                Err(error) => draft_review::unreadable(&draft, &error),
            });
        }
        if json {
            print_json(&Value::Array(entries))?;
        } else if entries.is_empty() {
            self.screen.say(Tone::Dim, "This workspace has no drafts. `progent run --draft PROMPT` starts one.");
        } else {
            entries.iter().for_each(|entry| draft_review::show_entry(entry, self.screen));
            self.screen.say(Tone::Dim, &format!("`{} show ID` shows a review.", self.command));
        }
        Ok(self.drafts().sweep()?)
    }

    fn show(&self, id: &str, unfolds: bool, json: bool) -> Result<()> {
        let review = self.review(id)?;
        let summary = review.draft.summary()?;
        if json {
            return Ok(print_json(&draft_review::whole(&summary, &review))?);
        }
        let mut page = Page::for_screen(self.screen);
        draft_review::lay_out(&mut page, &summary, &review, unfolds, self.command);
        page.show(self.screen, self.pager()).context("cannot start your pager")
    }

    fn pager(&self) -> Option<Command> {
        let line = std::env::var("PAGER").unwrap_or_else(|_| "less".to_owned());
        let shell = self.runner.git.programs.find("sh").ok().filter(|_| self.has_pager && !line.trim().is_empty())?;
        let mut command = shell.command();
        command.args(["-c", &line]);
        // As git has it: colours pass, and a review that fits the screen needs no key.
        command.env("LESS", std::env::var_os("LESS").unwrap_or_else(|| "FRX".into()));
        // The review is UTF-8 whatever the locale, and `less` would otherwise show its symbols as bytes.
        command.env("LESSCHARSET", "utf-8");
        Some(command)
    }
}
