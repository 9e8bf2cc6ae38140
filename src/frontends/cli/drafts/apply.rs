//! `drafts apply`: asks about the marked changes, has the draft applied, and tells what came of it.

use std::os::unix::process::CommandExt;
use std::path::{Component, Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::agent::conversation::{Record, Store};
use crate::changes::Obstacle;
use crate::command::Runner;
use crate::common::text::{count, one_line};
use crate::drafts::{Applied, Choice, Destination, Draft, Drafts, Review};
use crate::executor::CallContext;
use crate::frontends::cli::status::FAILED;
use crate::frontends::setup::session::{interruptible, ourselves};
use crate::frontends::setup::settings::Settings;
use crate::frontends::terminal::{Screen, Tone, draft_review};
use crate::gate::Gate;
use crate::host::Question;
use crate::model::task_policy::lists_dependencies;

/// A larger copy is deleted in the background, so that an apply costs what its change does.
const MAX_FILES_TO_DELETE: usize = 2000;

pub struct Applying<'a> {
    pub settings: &'a Settings,
    pub runner: &'a Runner,
    pub gate: &'a Arc<Gate>,
    pub screen: &'a Screen,
    pub command: &'a str,
    pub is_in_conversation: bool,
}

impl Applying<'_> {
    fn way_to_continue(&self) -> String {
        format!("`progent --continue{}`", self.settings.places().as_typed())
    }

    /// Gives the exit status, and what a model must be told.
    pub async fn apply(&self, drafts: &Drafts, id: &str, paths: &[PathBuf], yes: bool) -> Result<(u8, Option<String>)> {
        let draft = drafts.find(id)?;
        let held = match draft.hold() {
            Ok(held) => held,
            Err(error) => return Ok(self.nothing_applied(&error.to_string())),
        };
        let waiting = draft.summary()?.waiting;
        let mut review = Review::of(&draft, self.runner, &self.gate.layers())?;
        let mut choice = Choice { paths: self.relative_paths(paths, &review)?, accepts_marked: yes };
        let conflicts = review.conflicts(&choice);
        if !conflicts.is_empty() {
            for (path, why) in conflicts {
                self.screen.spans(&[
                    (Tone::Bad, "  conflict  "),
                    (Tone::Plain, &one_line(path)),
                    (Tone::Dim, &format!(": {why}")),
                ]);
            }
            let advice = format!(
                "`{} resume {}` brings your changes into the draft for the agent to resolve",
                self.command, draft.id
            );
            return Ok(self.nothing_applied(&advice));
        }
        if let Some(question) = draft_review::question(&review, &choice).filter(|_| !yes) {
            let Some(answer) = self.ask(&question).await else { return Ok(self.nothing_applied("interrupted")) };
            choice.accepts_marked = answer;
        }

        let conversation = (!self.is_in_conversation).then(|| self.take_over_conversation(&draft)).transpose()?;
        let applied = match review.apply(&choice, self.runner, &CallContext::new(self.gate.clone()), &held).await {
            Ok(applied) => applied,
            Err(error) => {
                self.screen.say(Tone::Bad, &format!("error: draft {} could not be applied: {error}", draft.id));
                return Ok((FAILED, None));
            }
        };
        let changed = applied.restored.restored.len() + applied.restored.removed.len();
        let marked = if choice.accepts_marked { "with" } else { "without" };
        let event =
            format!("draft {} was applied to {}, {marked} its marked changes", draft.id, count(changed, "path"));
        self.gate.log_change(&event, Value::Null);
        self.tell(&review, &applied, &choice);
        if applied.is_complete {
            if let Some(id) = conversation.filter(|_| !waiting.is_empty()) {
                self.screen.say(
                    Tone::Warn,
                    &format!("{} still waits; {} asks.", count(waiting.len(), "question"), self.way_to_continue()),
                );
                self.store().waiting(&id).update(|stored| *stored = waiting)?;
            }
            self.free_space(drafts, &review)?;
        }
        let note = applied.restored.note(&format!("The user applied draft {}, another agent's work.", draft.id));
        Ok((if applied.is_complete { 0 } else { FAILED }, note))
    }

    fn nothing_applied(&self, why: &str) -> (u8, Option<String>) {
        self.screen.say(Tone::Bad, &format!("Nothing was applied: {why}."));
        (FAILED, None)
    }

    /// Nothing after Ctrl-C.
    async fn ask(&self, question: &Question) -> Option<bool> {
        interruptible(async |cancel| cancel.run_until_cancelled(self.gate.confirm(question)).await).await
    }

    fn relative_paths(&self, typed: &[PathBuf], review: &Review) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for given in typed {
            let inside = given.strip_prefix(self.runner.workspace.root()).unwrap_or(given);
            let path = PathBuf::from_iter(inside.components().filter(|part| *part != Component::CurDir));
            let is_changed = review.proposal.files.iter().any(|file| Path::new(&file.path).starts_with(&path));
            ensure!(is_changed, "draft {} changes nothing at `{}`", review.draft.id, given.display());
            paths.push(path);
        }
        Ok(paths)
    }

    fn store(&self) -> Store {
        Store::of(&self.settings.state, self.runner.workspace.root(), self.settings.secrets())
    }

    /// Makes the draft's conversation the workspace's latest, and has the apply logged as a part of it.
    fn take_over_conversation(&self, draft: &Draft) -> Result<String> {
        let own = draft.conversations(self.settings.secrets());
        let id = match own.list().first() {
            Some(latest) => own.copy(&latest.id, &self.store()),
            None => self.store().add([Record::Request { words: format!("Apply draft {}", draft.id), began: None }]),
        };
        let id = id.context("cannot store the draft's conversation")?;
        self.gate.audit_as(&id);
        self.runner.changes.switch_to(&id);
        Ok(id)
    }

    fn tell(&self, review: &Review, applied: &Applied, choice: &Choice) {
        let row = |tone, word: &str, name: &str, more: &str| {
            self.screen.spans(&[
                (tone, &format!("  {word:<9}")),
                (Tone::Plain, &one_line(name)),
                (Tone::Dim, &one_line(more)),
            ]);
        };
        let mut needs_install = false;
        for file in &review.proposal.files {
            let failure = applied.restored.left.iter().find(|(path, _)| *path == file.path);
            let why = match (&file.obstacle, failure) {
                (_, Some((_, why))) | (Some(Obstacle::Refused(why)), _) => why,
                _ if !applied.left.contains(&file.path) => {
                    needs_install |= lists_dependencies(&file.path);
                    row(Tone::Good, "applied", &file.path, &format!("  {}", file.difference.summary));
                    continue;
                }
                _ if !choice.covers(&file.path) => "you did not name it",
                _ if !file.marks.is_empty() && !choice.accepts_marked => "it needs your yes",
                _ => "it goes with a file that stays",
            };
            row(Tone::Warn, "left", &file.path, &format!(": {why}"));
        }
        for (name, why) in
            applied.restored.left.iter().filter(|(name, _)| review.proposal.files.iter().all(|it| it.path != *name))
        {
            row(Tone::Warn, "left", name, &format!(": {why}"));
        }
        for (repository, destination) in review.repositories.iter().zip(&applied.destinations) {
            let place = if repository.name == ".git" { String::new() } else { format!(" in {}", repository.name) };
            let Destination { obstacle, branches, staying } = destination;
            let why = obstacle.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            if obstacle.is_none() {
                let moves = repository.drafted.moves();
                let shown = moves.iter().filter(|moved| !moved.starts_with("refs/stash")).take(draft_review::MAX_NAMED);
                shown.for_each(|moved| row(Tone::Good, "git", moved, &place));
            }
            if !branches.is_empty() {
                let what = if obstacle.is_some() { "the commits are" } else { "the stash is" };
                row(Tone::Warn, "git", &format!("{what} on the branch {}{place}", branches.join(" and ")), &why);
            }
            staying.iter().for_each(|what| row(Tone::Warn, "left", &format!("in {}, {what}", repository.name), &why));
        }
        draft_review::never_applied(review).iter().for_each(|text| self.screen.say(Tone::Dim, text));
        if needs_install {
            self.screen.say(
                Tone::Warn,
                "The dependencies have changed, and nothing installed in the draft is applied: install again.",
            );
        }
        let id = &review.draft.id;
        let undo =
            if self.is_in_conversation { "/undo".to_owned() } else { format!("{} and /undo", self.way_to_continue()) };
        self.screen.say(
            Tone::Plain,
            &match applied.is_complete {
                // A new repository is in no log.
                true if applied.restored.note("").is_none() => format!("Applied draft {id}."),
                true => format!("Applied draft {id}. To take that back: {undo}."),
                false => format!("The rest stays in draft {id}; `{} discard {id}` drops it.", self.command),
            },
        );
    }

    fn free_space(&self, drafts: &Drafts, review: &Review) -> Result<()> {
        if review.size() <= MAX_FILES_TO_DELETE {
            return Ok(drafts.sweep()?);
        }
        // A listing sweeps too.
        let mut listing = ourselves(self.runner)?;
        listing.arg("drafts").args(self.settings.places().to_args()).process_group(0);
        listing.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(())
    }
}
