//! Has the checkpoints follow each call, so that what a command changed is judged and any change can be undone.
//!
//! The workspace is looked at before and after a call. After a command the sweep comes first, so that a protected file is
//! out of the workspace while the person thinks; one question then covers those files and the other changes.
//!
//! Invariant: from a command's start until its changes are judged, the checkpoints know that a command is to blame.

use std::io;
use std::path::{Path, PathBuf};

use super::Sandbox;
use super::plan::Mount;
use crate::common::state::lock;
use crate::executor::CallContext;
use crate::workspace::checkpoint::{Author, CommandFacts, HeldFiles, Next};
use crate::workspace::stamp::{Time, now};

/// What programs print when they try to change a file that is mounted read-only.
const READ_ONLY_MESSAGES: [&str; 2] = ["Read-only file system", "Device or resource busy"];

impl Sandbox {
    /// Runs a call that may write, which is to blame as `author`. Also gives what to tell the model.
    pub async fn follow<T>(
        &self,
        author: Author,
        context: &CallContext,
        call: impl Future<Output = T>,
    ) -> (T, Vec<String>) {
        self.checkpoints.begin(context).await;
        let before = self.look(Author::Person, context).await;
        if let Author::FileTool(path) = &author {
            self.checkpoints.cover(path, context).await;
        }
        let result = call.await;
        (result, before.into_iter().chain(self.look(author, context).await).collect())
    }

    async fn look(&self, author: Author, context: &CallContext) -> Option<String> {
        // Asked before the look, since a command that ends just after it may have written just before its end.
        let any_running = self.jobs.any_running();
        let settled = self.checkpoints.settle(author, context).await;
        if any_running {
            self.announce_background(context);
        }
        settled.note
    }

    pub(super) fn announce_background(&self, context: &CallContext) {
        self.checkpoints
            .announce(CommandFacts { background: true, confined: self.confines(), ..CommandFacts::default() }, context);
    }

    /// Stores a request's changes, or those since the last request. `next` applies if background commands run on.
    pub async fn end_request(&self, next: Next, context: &CallContext) -> Option<String> {
        let any_running = self.jobs.any_running() && next != Next::Nothing;
        let note = self.checkpoints.settle(Author::Person, context).await.note;
        self.checkpoints.end_request(if any_running { next } else { Next::Nothing }, context).await;
        if any_running {
            self.announce_background(context);
        }
        note
    }

    /// The mounts that keep a command from destroying what has no copy.
    pub(super) fn unsaved_mounts(&self, context: &CallContext) -> impl Iterator<Item = (PathBuf, Mount)> {
        let unsaved = self.checkpoints.unsaved(context).into_iter();
        // A file that has gone or become a link since the last look would make the mount fail, or lead elsewhere.
        let is_there = |path: &PathBuf| {
            let full: PathBuf = self.workspace.root().join(path).components().collect();
            full.canonicalize().is_ok_and(|real| real == full)
        };
        unsaved.filter(is_there).map(|path| (path, Mount::ReadOnly))
    }

    /// Returns the moment from which changes are the command's.
    pub(super) async fn before_command(&self, facts: &CommandFacts, context: &CallContext) -> Time {
        let unsaved = self.checkpoints.unsaved(context);
        // With all of the workspace read-only hardly any command could work, so the person is asked at once.
        if unsaved.iter().any(|path| path == Path::new("")) && self.confines() {
            self.checkpoints.ask_about_unsaved(&unsaved, context).await;
        }
        self.checkpoints.announce(CommandFacts { background: self.jobs.any_running(), ..facts.clone() }, context);
        now()
    }

    /// Sweeps up after a foreground command, which printed `output`, and judges its changes.
    pub(super) async fn after_command(
        &self,
        facts: CommandFacts,
        began: Time,
        output: &str,
        context: &CallContext,
    ) -> io::Result<Vec<String>> {
        let (any_running, unsaved) = (self.jobs.any_running(), self.checkpoints.unsaved(context));
        // The changes are judged even if the sweep fails.
        let swept = self.take_forbidden(context, false).await;
        let held = swept.as_ref().map_or_else(|_| HeldFiles::default(), |swept| self.held_files(swept));
        let (has_held, busy) = (!held.paths.is_empty(), self.busy_folders(began).filter(|_| !any_running));
        let settled = self.checkpoints.settle(Author::Command { busy, held }, context).await;
        let mut notes = Vec::from_iter(settled.note);
        if any_running {
            self.announce_background(context);
        }
        let (told, came_back) = self.offer_back(swept?, settled.agreed.filter(|_| has_held), context).await?;
        notes.extend(told);
        if came_back {
            // The person has answered for their own layers. The task policy has yet to see these files.
            self.checkpoints.announce(CommandFacts { asks_lifted: true, background: any_running, ..facts }, context);
            notes.extend(self.look(Author::Person, context).await);
        }
        if !unsaved.is_empty() && self.confines() && READ_ONLY_MESSAGES.iter().any(|message| output.contains(message)) {
            notes.extend(self.offer_unsaved(&unsaved, output, context).await);
        }
        Ok(notes)
    }

    async fn offer_unsaved(&self, unsaved: &[PathBuf], output: &str, context: &CallContext) -> Option<String> {
        let is_named = |path: &PathBuf| path.file_name().is_none_or(|name| output.contains(&*name.to_string_lossy()));
        unsaved.iter().any(is_named).then_some(())?;
        Some(match self.checkpoints.ask_about_unsaved(unsaved, context).await {
            true => "Files that have no copy for /undo were read-only. The user now lets commands change them, so try again.",
            false => "Files that have no copy for /undo are read-only, and the user has not agreed to more.",
        }.to_owned())
    }

    /// The folders in which names have come or gone since `time`, as the sweep has just seen them.
    fn busy_folders(&self, time: Time) -> Option<Vec<PathBuf>> {
        Some(lock(&self.backend()?.as_ref().ok()?.watch).protection.changed_since(time))
    }
}
