//! Records what each request changes in the workspace, so that it can be shown and taken back. Never uses git.
//!
//! The workspace is scanned before a request's first call that may write, and again when the request ends.

mod difference;
mod handles;
mod open;
mod restore;
mod scan;
mod snapshot;
mod store;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

pub use difference::Difference;
use futures_util::future::BoxFuture;
use open::Open;
use restore::Plan;
pub use restore::Undone;
use scan::FileScanner;
use snapshot::{Request, encode_path};
use store::{ConversationCheckpoints, Store};

use crate::common::call::{Call, EDIT_FILE, Effect, WRITE_FILE};
use crate::common::state::lock;
use crate::common::text::count;
use crate::executor::{After, Hook, Settled};
use crate::gate::Gate;
use crate::host::{Event, Host, Question};
use crate::policy::Verdict;
use crate::workspace::Workspace;
use crate::workspace::stamp::{Time, now};

pub struct CheckpointConfig {
    pub workspace: Arc<Workspace>,
    /// The store's, out of every tool's reach.
    pub folder: PathBuf,
    pub build_folders: Vec<String>,
    /// A file that holds one of these is a secret, whatever its name.
    pub keys: Vec<String>,
}

pub struct Checkpoints {
    config: Arc<CheckpointConfig>,
    gate: Arc<Gate>,
    host: Arc<dyn Host>,
    conversation: String,
    progress: Arc<Mutex<Progress>>,
}

#[derive(Default)]
enum Progress {
    #[default]
    Idle,
    Open(Open),
    /// A later checkpoint would pass off a part of the request for the whole, so none is tried.
    Failed,
}

/// Keep it while the call runs: a change at any other time may be the person's, and undo asks about it.
#[must_use]
pub struct Running(Arc<Mutex<Progress>>, Time);

impl Drop for Running {
    fn drop(&mut self) {
        if let Progress::Open(open) = &mut *lock(&self.0) {
            // If the line is lost, undo only asks more.
            drop(open.call_ran(self.1, now()));
        }
    }
}

impl Hook for Checkpoints {
    fn before<'a>(&'a self, call: &'a Settled) -> BoxFuture<'a, Option<After<'a>>> {
        Box::pin(async {
            let may_write = call.verdict == Verdict::Allow && call.traits.effect != Effect::Reads;
            let running = if may_write { self.before_change(&call.call).await } else { return None };
            Some(Box::new(move |_: &dyn Fn() -> String| drop(running)) as After<'a>)
        })
    }
}

impl Checkpoints {
    /// Touches no file until it is used.
    pub fn new(config: CheckpointConfig, gate: Arc<Gate>, host: Arc<dyn Host>) -> Self {
        Self { config: Arc::new(config), gate, host, conversation: String::new(), progress: Arc::default() }
    }

    /// Between requests, turns to the conversation with this id.
    pub fn switch_to(&mut self, conversation: &str) {
        self.conversation = conversation.to_owned();
    }

    /// Comes before each permitted call that may write. A failure is a warning, and the call goes ahead.
    async fn before_change(&self, call: &Call) -> Running {
        let (progress, written) = (self.progress.clone(), Self::written(call));
        if matches!(*lock(&progress), Progress::Idle) {
            let begun = self.with_store(Open::begin).await;
            let begun = begun.inspect_err(|error| self.warn("no checkpoint, so /undo will skip this request", error));
            *lock(&progress) = begun.map_or(Progress::Failed, Progress::Open);
        }
        if let Some(path) = written.filter(|_| matches!(*lock(&progress), Progress::Open(_))) {
            let name = move |scanner: &FileScanner, _: &ConversationCheckpoints| match &mut *lock(&progress) {
                Progress::Open(open) => open.name(scanner, &path),
                _ => Ok(()),
            };
            if let Err(error) = self.with_store(name).await {
                self.warn("/undo may miss the next change", &error);
            }
        }
        Running(self.progress.clone(), now())
    }

    pub async fn end_request(&self) {
        let Progress::Open(open) = std::mem::take(&mut *lock(&self.progress)) else { return };
        if let Err(error) = self.with_store(|scanner, saved| open.end(scanner, saved)).await {
            self.warn("the checkpoint could not be finished", &error);
        }
    }

    /// Takes back the latest request whose changes still stand, if there is one.
    pub async fn undo(&self) -> io::Result<Option<Undone>> {
        let Some(plan) = self.with_store(next_plan).await? else { return Ok(None) };
        let doubts = plan.doubts();
        let question = Question {
            title: format!("/undo would overwrite what you may have changed in {}", count(doubts.len(), "file")),
            detail: doubts.join("\n"),
            reasons: vec!["a no leaves these as they are, and undoes the rest".to_owned()],
            ..Question::default()
        };
        let agreed = doubts.is_empty() || self.gate.confirm(&question).await;
        let carry_out = move |scanner: &FileScanner, saved: &ConversationCheckpoints| {
            let (undone, rest) = plan.carry_out(scanner, agreed);
            Ok((undone, replace(saved, &rest)))
        };
        let (undone, recorded) = self.with_store(carry_out).await?;
        if let Err(error) = recorded {
            self.warn("the undo could not be recorded", &error);
        }
        Ok(Some(undone))
    }

    /// What the conversation has changed and not undone, by path. Contents are read as the iterator gets to them.
    pub async fn differences(&self) -> io::Result<impl Iterator<Item = io::Result<Difference>> + use<>> {
        let requests = self
            .with_store(|scanner, saved| Open::end_abandoned(scanner, saved).and_then(|()| saved.requests().read()));
        let (changes, config) = (difference::net(requests.await?), self.config.clone());
        Ok(changes
            .into_iter()
            .map(move |(path, change)| Ok(Difference::new(&Store::lock(&config.folder)?, &path, &change))))
    }

    /// The encoded path that a file tool's call will write.
    fn written(call: &Call) -> Option<String> {
        let path = call
            .text("file_path")
            .filter(|path| [WRITE_FILE, EDIT_FILE].contains(&&*call.tool) && *path != "." && !path.starts_with('/'))?;
        Some(encode_path(Path::new(path)))
    }

    async fn with_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&FileScanner, &ConversationCheckpoints) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (config, layers, conversation) = (self.config.clone(), self.gate.layers(), self.conversation.clone());
        let locked = move || {
            let store = Store::lock(&config.folder)?;
            work(&FileScanner::new(&config, &layers, &store)?, &store.conversation(&conversation))
        };
        tokio::task::spawn_blocking(locked).await?
    }

    fn warn(&self, what: &str, error: &io::Error) {
        self.host.event(Event::Warning { text: format!("{what}: {error}") });
    }
}

fn next_plan(scanner: &FileScanner, saved: &ConversationCheckpoints) -> io::Result<Option<Plan>> {
    Open::end_abandoned(scanner, saved)?;
    let mut requests = saved.requests().read()?;
    requests.sort_by_key(Request::is_due);
    for request in requests.into_iter().rev() {
        match Plan::new(scanner, request) {
            plan if plan.is_empty() => replace(saved, &plan.request)?,
            plan => return Ok(Some(plan)),
        }
    }
    Ok(None)
}

/// Stores what remains of a request.
fn replace(saved: &ConversationCheckpoints, rest: &Request) -> io::Result<()> {
    saved.requests().update(|requests| {
        requests.iter_mut().filter(|request| request.began == rest.began).for_each(|request| request.clone_from(rest));
        requests.retain(|request| !request.changes.by_path.is_empty());
    })
}
