//! Follows what the agent does to the workspace, so that a command's changes can be judged and any can be taken back.
//!
//! Before a request's first call that may write, every file but build output is saved (`scan`, into the `store`). The
//! workspace is then looked at around each call (`open`). A command's changes go to the gate (`effects`), and those
//! that it refuses are put back (`restore`), as a whole request's are by `/undo`.
//!
//! Invariant: a command can destroy only what has been saved, unless the person has agreed to more.

mod activity;
mod calls;
mod claims;
mod coverage;
mod difference;
mod effects;
mod git;
mod handles;
mod history;
mod open;
mod recovery;
mod restore;
mod scan;
mod snapshot;
mod store;
#[cfg(test)]
mod tests;
mod unsaved;

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

pub use calls::{Author, HeldFiles};
use claims::Claims;
pub use difference::Difference;
pub use history::HiddenInHistory;
use open::{Changes, Open};
use restore::Plan;
pub use restore::Undone;
use scan::FileScanner;
pub use snapshot::CommandFacts;
use snapshot::Request;
pub use store::remove_expired;
use store::{ConversationCheckpoints, Store};

use crate::common::state::{lock, write_private};
use crate::common::text::count;
use crate::executor::CallContext;
use crate::gate::Layers;
use crate::host::{Event, Question};
use crate::workspace::Workspace;
use crate::workspace::stamp::{Time, now};

pub struct CheckpointConfig {
    pub workspace: Arc<Workspace>,
    /// The store's, out of every tool's reach.
    pub folder: PathBuf,
    pub build_folders: Vec<String>,
    /// A file that holds one of these is a secret, whatever its name.
    pub keys: Vec<String>,
    /// A git that no command can have written.
    pub git: Option<PathBuf>,
    /// Tells this agent's claims from those of another, which may be an editor's session in the same process.
    pub program: u32,
}

#[derive(Clone)]
pub struct Checkpoints {
    config: Arc<CheckpointConfig>,
    state: Arc<Mutex<State>>,
}

/// What is watched once a request has been stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    Nothing,
    /// Background commands run on. What they change joins the request before.
    Pause,
    /// Background commands run on, and the next request begins.
    Request,
}

#[derive(Default)]
struct State {
    conversation: String,
    open: Option<Open>,
    /// Why the last look failed, or the request has no checkpoint. A later one would pass off a part of the request for
    /// the whole, so none is tried.
    failure: Option<String>,
    /// The request has ended, and the workspace is watched only because background commands run on.
    is_between_requests: bool,
    /// The command whose changes have not been judged yet.
    unjudged: Option<CommandFacts>,
    /// What has been seen and not yet settled.
    pending: Changes,
    moved: effects::Moved,
    /// Something has happened that only a scan can find.
    is_stale: bool,
    /// When the workspace was last looked at.
    last_look: Time,
    /// The layers that the journal has.
    logged: Option<Arc<Layers>>,
    /// The files with no copy, if they have been worked out since the last scan.
    unsaved: Option<Vec<PathBuf>>,
    /// The person's answer about those files, which lasts for the conversation.
    may_change_unsaved: Option<bool>,
    /// What each undo changed, for as long as it can be redone.
    undos: Vec<Changes>,
    warned: bool,
}

impl Checkpoints {
    /// Touches no file until it is used.
    pub fn new(config: CheckpointConfig) -> Self {
        let state = State { conversation: format!("{:016x}", fastrand::u64(..)), ..State::default() };
        Self { config: Arc::new(config), state: Arc::new(state.into()) }
    }

    /// Those of the relative `paths` that git tracks.
    pub fn tracked(&self, paths: &[&PathBuf]) -> Vec<PathBuf> {
        git::Git { program: self.config.git.as_deref(), root: self.config.workspace.root() }.tracked(paths)
    }

    pub fn claims(&self) -> Claims {
        Claims::read(&self.config)
    }

    /// Between requests, turns to the conversation with this id.
    pub fn switch_to(&self, conversation: &str) {
        *lock(&self.state) = State { conversation: conversation.to_owned(), ..State::default() };
    }

    /// Stores the changes since the request began, or since the last one ended.
    pub async fn end_request(&self, next: Next, context: &CallContext) {
        let is_open = {
            let state = &mut *lock(&self.state);
            if state.failure.take().is_some() {
                // Its journal stays, so its changes are judged later, as a killed program's are.
                (state.open, state.unjudged, state.pending) = (None, None, Changes::new());
            }
            state.open.is_some()
        };
        let end = move |scanner: &FileScanner, saved: &ConversationCheckpoints, state: &mut State| {
            let joins = std::mem::replace(&mut state.is_between_requests, next == Next::Pause);
            state.logged = None;
            if state.open.as_ref().is_some_and(|open| !open.changes.by_path.is_empty() && !joins) {
                state.undos.clear();
            }
            match &mut state.open {
                Some(open) if next != Next::Nothing => open.roll_over(scanner, saved, joins),
                open => open.take().map_or(Ok(()), |open| open.end(scanner, saved, joins)),
            }
        };
        if is_open && let Err(error) = self.with_store(context, end).await {
            warn(context, "the checkpoint could not be finished", &error);
        }
        if next != Next::Nothing {
            self.begin(context).await;
        }
        lock(&self.state).is_between_requests = next == Next::Pause;
    }

    /// Takes back the latest request whose changes still stand, if there is one. No request may be open.
    pub async fn undo(&self, context: &CallContext) -> io::Result<Option<Undone>> {
        let Some(plan) = self.with_store(context, |scanner, saved, _| next_plan(scanner, saved)).await? else {
            return Ok(None);
        };
        self.carry_out(plan, false, context).await.map(Some)
    }

    /// Takes back the latest undo, unless a request has changed files since. No request may be open.
    pub async fn redo(&self, context: &CallContext) -> io::Result<Option<Undone>> {
        let plan = |scanner: &FileScanner, _: &ConversationCheckpoints, state: &mut State| {
            Ok(state.undos.pop().map(|changes| Plan::new(scanner, Request { began: now(), attempts: 0, changes })))
        };
        let Some(plan) = self.with_store(context, plan).await? else { return Ok(None) };
        self.carry_out(plan, true, context).await.map(Some)
    }

    async fn carry_out(&self, plan: Plan, is_redo: bool, context: &CallContext) -> io::Result<Undone> {
        let (doubts, command) = (plan.doubts(), if is_redo { "/redo" } else { "/undo" });
        let question = Question {
            title: format!("{command} would overwrite what you may have changed in {}", count(doubts.len(), "file")),
            detail: doubts.join("\n"),
            reasons: vec!["a no leaves these as they are, and does the rest".to_owned()],
            ..Question::default()
        };
        let agreed = doubts.is_empty() || context.confirm(question).await;
        let carry_out = move |scanner: &FileScanner, saved: &ConversationCheckpoints, state: &mut State| {
            drop(write_private(&saved.undo_marker(), &[]));
            let (mut undone, rest) = plan.carry_out(scanner, agreed);
            drop(std::fs::remove_file(saved.undo_marker()));
            let changes = Changes { by_path: undone.inverse.drain(..).collect() };
            if is_redo {
                undone.again = false;
                return Ok((
                    undone,
                    saved.requests().update(|requests| requests.push(Request { attempts: 0, changes, ..rest })),
                ));
            }
            undone.in_git = scanner.git().still_holds(&changes, scanner.store);
            state.undos.extend(Some(changes).filter(|changes| !changes.by_path.is_empty()));
            Ok((undone, replace(saved, &rest)))
        };
        let (undone, recorded) = self.with_store(context, carry_out).await?;
        if let Err(error) = recorded {
            warn(context, "the undo could not be recorded", &error);
        }
        Ok(undone)
    }

    /// What the conversation has changed and not undone, by path. Contents are read as the iterator gets to them.
    pub async fn differences(
        &self,
        context: &CallContext,
    ) -> io::Result<impl Iterator<Item = io::Result<Difference>> + use<>> {
        let requests = self.with_store(context, |scanner, saved, state| {
            if state.open.is_none() {
                recovery::finish(scanner, saved)?;
            }
            saved.requests().read()
        });
        let (changes, config) = (difference::net(requests.await?), self.config.clone());
        Ok(changes
            .into_iter()
            .map(move |(path, change)| Ok(Difference::new(&Store::lock(&config.folder)?, &path, &change))))
    }

    async fn with_store<T: Send + 'static>(
        &self,
        context: &CallContext,
        work: impl FnOnce(&FileScanner, &ConversationCheckpoints, &mut State) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (Self { config, state }, context) = (self.clone(), context.clone());
        let locked = move || {
            let (store, layers, state) = (Store::lock(&config.folder)?, context.gate.layers(), &mut *lock(&state));
            let scanner = FileScanner::new(&config, &layers, &store)?;
            let result = work(&scanner, &store.conversation(&state.conversation), state);
            if let Some(error) = scanner.failure.get().filter(|_| !std::mem::replace(&mut state.warned, true)) {
                warn(&context, "no checkpoint of some files, so /undo cannot bring those back", error);
            }
            result
        };
        tokio::task::spawn_blocking(locked).await?
    }
}

fn warn(context: &CallContext, what: &str, error: &io::Error) {
    context.event(Event::Warning { text: format!("{what}: {error}") });
}

fn next_plan(scanner: &FileScanner, saved: &ConversationCheckpoints) -> io::Result<Option<Plan>> {
    recovery::finish(scanner, saved)?;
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
