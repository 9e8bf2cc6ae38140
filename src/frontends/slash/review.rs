//! `/review`: finds the change that the person means, and has a fresh context read it.

use anyhow::{Context, Result, ensure};
use tokio_util::sync::CancellationToken;

use super::Commands;
use crate::changes::Obstacle;
use crate::drafts::Review;
use crate::frontends::terminal::Tone;
use crate::frontends::terminal::draft_review::as_text;
use crate::host::Event;

/// The first of these that exists is what other branches start from.
const BASES: [&str; 3] = ["main", "master", "origin/HEAD"];

/// What is to be reviewed, in words, and its diff.
struct Subject {
    name: String,
    diff: String,
}

impl Commands<'_> {
    pub(super) async fn review(&mut self, argument: &str, cancel: &CancellationToken) -> Result<()> {
        let subject = match self.draft_named(argument)? {
            Some(subject) => subject,
            None if argument.is_empty() => self.own_changes()?,
            None => self.branch(argument, cancel).await?,
        };
        if subject.diff.is_empty() {
            self.screen.say(Tone::Dim, &format!("There is nothing to review in {}.", subject.name));
            return Ok(());
        }
        self.screen.say(Tone::Dim, &format!("Reviewing {}.", subject.name));
        let findings = self.agent.review(&subject.name, &subject.diff, cancel).await;
        self.screen.end_turn();
        ensure!(findings.ok, "{}", findings.content.trim_start_matches("Error: "));
        self.screen.event(Event::Text { text: findings.content });
        self.screen.end_turn();
        Ok(())
    }

    fn own_changes(&self) -> Result<Subject> {
        let tools = &self.agent.tools;
        let layers = self.agent.gate.layers();
        let is_shown =
            |path: &str| tools.workspace.resolve(path.as_ref()).is_ok_and(|path| !tools.hides(&layers, &path));
        let mut differences =
            Vec::from_iter(tools.runner.changes.differences().context("cannot read the checkpoints")?);
        // A command that ran outside the sandbox may have changed a hidden file.
        differences.retain(|difference| difference.texts.is_none() || is_shown(&difference.path));
        Ok(Subject {
            name: "this conversation's changes".to_owned(),
            diff: self.without_secrets(as_text(&differences)),
        })
    }

    fn draft_named(&self, id: &str) -> Result<Option<Subject>> {
        let runner = &self.agent.tools.runner;
        // The start of an id could as well be a branch's name.
        let drafts = self.settings.drafts(runner.workspace.root()).list();
        let Some(draft) = drafts.iter().find(|draft| draft.id == id || id.len() >= 4 && draft.id.starts_with(id))
        else {
            return Ok(None);
        };
        ensure!(!runner.is_in_draft(), "in a draft, /review with no argument reviews its changes");
        let review = Review::of(draft, runner, &self.agent.gate.layers())?;
        let files = review.proposal.files.iter().filter(|file| !matches!(file.obstacle, Some(Obstacle::Refused(_))));
        let diff = self.without_secrets(as_text(files.map(|file| &file.difference)));
        Ok(Some(Subject {
            name: format!("draft {}, whose changes the workspace's files do not have yet", draft.id),
            diff,
        }))
    }

    fn without_secrets(&self, text: String) -> String {
        self.agent.tools.runner.secrets().values.without_any(text)
    }

    /// `BASE...BRANCH` says it all. A single name is a branch against the usual base, or else the base of `HEAD`.
    async fn branch(&mut self, given: &str, cancel: &CancellationToken) -> Result<Subject> {
        let git = self.agent.tools.runner.git.git().clone();
        let commit =
            |name: &str| git.answer(&["rev-parse", "--verify", "--end-of-options", &format!("{name}^{{commit}}")]);
        let usual = BASES.into_iter().find(|base| commit(base).is_some());
        let (base, branch) = match (given.split_once("..."), usual) {
            (Some(both), _) => both,
            (None, Some(usual)) if commit(usual) != commit(given) => (usual, given),
            (None, _) => (given, "HEAD"),
        };
        let id = |name: &str| commit(name).with_context(|| format!("`{name}` is neither a draft nor a branch"));
        let range = format!("{}...{}", id(base)?, id(branch)?);
        let name = format!("the branch {branch} against {base}");
        if git.answer(&["diff-tree", "-r", "--name-only", "--merge-base", &id(base)?, &id(branch)?]).is_none() {
            return Ok(Subject { name, diff: String::new() });
        }
        let output = self.agent.run_for_review(&format!("git diff --no-ext-diff --no-textconv {range}"), cancel).await;
        self.screen.end_turn();
        ensure!(output.exit_status == Some(0), "git cannot show {name}: {}", output.content);
        Ok(Subject { name, diff: output.content })
    }
}
