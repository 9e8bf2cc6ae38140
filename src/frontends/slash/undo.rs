//! `/undo`, `/redo` and `/diff`.

use anyhow::{Context, Result, ensure};

use super::Commands;
use super::restored::show_restored;
use crate::changes::{Changes, Restored};
use crate::common::text::one_line;
use crate::executor::CallContext;
use crate::frontends::terminal::Tone;
use crate::tools::Diff;

impl Commands<'_> {
    pub(super) async fn undo(&mut self, requests: usize) -> Result<()> {
        let opening = "The user ran /undo, which took back the file changes of the latest request not yet undone.";
        for _ in 0..requests {
            if !self.take_back("undo", opening, async |changes, context| changes.undo(context).await).await? {
                break;
            }
        }
        Ok(())
    }

    pub(super) async fn redo(&mut self, requests: usize) -> Result<()> {
        let opening = "The user ran /redo, which brought back the file changes that the last /undo took back.";
        for _ in 0..requests {
            if !self.take_back("redo", opening, async |changes, context| changes.redo(context).await).await? {
                break;
            }
        }
        Ok(())
    }

    /// Undoes or redoes one request, and tells the person and the model.
    ///
    /// Says whether all of one request was dealt with, so that the next can be.
    async fn take_back(
        &mut self,
        verb: &str,
        opening: &str,
        work: impl AsyncFnOnce(&Changes, &CallContext) -> std::io::Result<Option<Restored>>,
    ) -> Result<bool> {
        let context = CallContext::new(self.agent.gate.clone());
        self.agent.review_background(&context.cancel).await;
        let undone = work(&self.agent.tools.runner.changes, &context).await;
        let screen = self.screen;
        let Some(undone) = undone.with_context(|| format!("cannot {verb}"))? else {
            screen.say(Tone::Dim, &format!("Nothing to {verb}."));
            return Ok(false);
        };
        show_restored(&undone, screen);
        let note = undone.note(opening);
        let outcome = match note {
            None => format!("Nothing was {verb}ne."),
            Some(_) if undone.left.is_empty() => format!("{}{}ne.", verb[..1].to_uppercase(), &verb[1..]),
            Some(_) => format!("Partly {verb}ne."),
        };
        let next = if undone.is_unfinished {
            " The disk is full; the next start of Progent finishes it."
        } else if undone.again {
            " The next /undo offers the rest again."
        } else {
            ""
        };
        screen.say(Tone::Dim, &format!("{outcome}{next}"));
        if let Some(note) = &note {
            self.agent.note(note);
        }
        Ok(undone.left.is_empty())
    }

    /// With a `path`, only the changes at or below that.
    pub(super) fn diff(&self, path: &str) -> Result<()> {
        let screen = self.screen;
        let root = self.agent.tools.workspace.root();
        let wanted = if path.is_empty() { root.to_owned() } else { self.typed_path(path, "/diff PATH")? };
        let all = self.agent.tools.runner.changes.differences().context("cannot read the checkpoints")?;
        let mut differences = all.filter(|difference| root.join(&difference.path).starts_with(&wanted)).peekable();
        if differences.peek().is_none() {
            ensure!(
                wanted.exists(),
                "there is no file or folder `{path}`; for a branch, write !git diff {path}, or /review {path}"
            );
            let place = if path.is_empty() { String::new() } else { format!(" to {path}") };
            screen.say(Tone::Dim, &format!("No changes{place} in this conversation."));
        }
        for difference in differences {
            let summary = format!("  {}", one_line(&difference.summary));
            screen.spans(&[(Tone::Bold, &one_line(&difference.path)), (Tone::Dim, &summary)]);
            if let Some([old, new]) = difference.texts {
                screen.diff(&Diff::between(&old, &new).hunks);
            }
        }
        Ok(())
    }
}
