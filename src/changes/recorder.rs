//! Saves each file before a call changes it, and writes the change to the log. `settle` judges the log afterwards.
//!
//! [`Recorder::change`] surrounds every write. What the file holds afterwards is noted at once, or, if the call has it
//! open for writing, as soon as nobody has (`open_files`). So what the person writes to it later is theirs, even while
//! the call runs on.
//!
//! Invariant: a file of the person's changes only after it has been saved, or after they have agreed to lose it.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rustix::fs::FileType;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::call_log::CallLog;
use super::entry::{Entry, Node, Omission, decode, encode_path, plain};
use super::history::{Author, CallFacts, Id, Record};
use super::ledger::{BUDGET_BYTES, Keep, Ledger, draft_name};
use super::open_files::OpenFiles;
use super::output::Cover;
use super::write::{Route, Touch, Write, route, update_output};
use super::{scan, unsaved};
use crate::common::state::lock;
use crate::executor::CallContext;
use crate::secrets::Holds;

/// A file could not be saved, and may therefore not change.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unsaved(String);

/// Records the writes of one call.
pub struct Recorder {
    ledger: Arc<Ledger>,
    context: CallContext,
    runtime: Handle,
    /// Held from before a write until after it.
    state: Mutex<State>,
    is_asking: AtomicBool,
    pub(super) is_background: bool,
    /// Asks a background command to end, since a file that it holds is to be restored.
    pub stop: CancellationToken,
    /// Says that none of the call's processes is left.
    pub gone: CancellationToken,
}

struct State {
    log: CallLog,
    files: OpenFiles,
    /// What was at each path when the call first wrote something for it that was held aside.
    held_over: BTreeMap<String, Option<Entry>>,
    /// Where the call cannot write, so that what a scan finds there is somebody else's.
    read_only: Vec<PathBuf>,
    /// How much more may be saved. It is set when the first file is.
    budget: Option<u64>,
    has_written: bool,
    /// The person's answer about files that cannot be saved. It holds for the whole call.
    may_lose: Option<Result<(), String>>,
}

impl Recorder {
    pub(super) fn new(ledger: Arc<Ledger>, facts: CallFacts, context: &CallContext) -> Self {
        let state = State {
            log: CallLog::new(ledger.clone(), facts, context.gate.clone()),
            files: OpenFiles::new(),
            held_over: BTreeMap::new(),
            read_only: Vec::new(),
            budget: None,
            has_written: false,
            may_lose: None,
        };
        Self {
            ledger,
            context: context.clone(),
            runtime: Handle::current(),
            is_background: state.log.facts.background,
            state: Mutex::new(state),
            is_asking: AtomicBool::new(false),
            stop: CancellationToken::new(),
            gone: CancellationToken::new(),
        }
    }

    /// Logs `writes` around `act`, which makes them. It may wait for the person, so it is not for an async thread.
    pub fn change<T>(&self, writes: &[Write<'_>], act: impl FnOnce() -> T) -> Result<T, Unsaved> {
        let state = &mut *lock(&self.state);
        if !state.has_written {
            state.has_written = true;
            self.ledger.note_write();
        }
        state.files.finish_recently_closed(&mut state.log);

        let mut announced = Vec::new();
        let mut saved = Ok(());
        for write in writes {
            let path = encode_path(write.path);
            let route = route(&state.log, &path, write);
            if route == Route::Logged {
                saved = self.announce(state, &path, write.touch);
            }
            announced.push((path, write, route));
            if saved.is_err() {
                break;
            }
        }
        // The records must be on disk before the files change, so that the next start finds them after a kill.
        if announced.iter().any(|(_, _, route)| *route == Route::Logged) {
            let flushed = self.ledger.with_log(|log| log.flush()).and_then(|()| self.ledger.output().made.flush());
            self.ledger.note_failure(flushed);
        }

        let result = saved.map(|()| act());

        for (path, write, route) in announced {
            update_output(&self.ledger, &path, write);
            if route == Route::Logged {
                state.files.note_result(&mut state.log, path, write.touch == Touch::Open);
            }
        }
        result
    }

    /// Saves what is at `path`, and logs that it is about to change.
    fn announce(&self, state: &mut State, path: &str, touch: Touch) -> Result<(), Unsaved> {
        if !state.files.finish_if_closed(&mut state.log, path) {
            // The path is still being changed, and what it held before that is in the log.
            if state.files.is_writing(path) {
                state.files.begin_writing(&self.ledger, path);
            }
            return Ok(());
        }
        // The stretch must have begun before anything is saved for it, since that keeps the store from being pruned.
        state.log.stretch();
        let before = self.save(state, path).map_err(|error| Unsaved(format!("`{}`: {error}", plain(path))))?;
        if let Some(entry) = &before
            && let Some(why) = entry.omission()
            && touch != Touch::MoveAway
            // A file tool has had the file shown, and keeps the key that it holds.
            && !(why == Omission::Secret && state.log.facts.author == Author::FileTool)
            && !state.log.is_agents_own(path, entry)
        {
            self.ask_to_lose(state, path, why, touch)?;
        }
        // A policy may let the agent edit a file with a secret, which does not become the agent's own by that.
        if before.is_none() || self.is_free_of_secrets(path) {
            state.files.begin_writing(&self.ledger, path);
        }
        state.log.changing(path.to_owned(), before);
        Ok(())
    }

    fn is_free_of_secrets(&self, path: &str) -> bool {
        let file = self.ledger.root().join(decode(path));
        matches!(self.ledger.secrets().in_file(&file), Holds::Nothing | Holds::Cleared)
    }

    /// Copies what is at `path` into the store. If it may not or cannot be copied, the entry is an omission that says why.
    fn save(&self, state: &mut State, path: &str) -> io::Result<Option<Entry>> {
        let Some((slot, status)) = self.ledger.find(path)? else { return Ok(None) };
        // A file that is as this call left it is of no use to an undo, which goes back to before the call.
        if let Some(left) = state.log.left_at(path).filter(|left| left.1 == status.stamp) {
            return Ok(Some(left));
        }
        if status.kind == FileType::RegularFile {
            if state.log.facts.author == Author::FileTool && self.context.gate.layers().hides(&plain(path)) {
                return Ok(Some(Entry(Node::Omitted(Omission::Secret), status.stamp)));
            }
            let budget = state.budget.get_or_insert_with(|| BUDGET_BYTES.min(self.ledger.store.room()));
            match budget.checked_sub(status.stamp.size) {
                Some(left) => *budget = left,
                None => return Ok(Some(Entry(Node::Omitted(Omission::Huge), status.stamp))),
            }
        }
        Ok(Some(self.ledger.entry(&slot, &status, Keep::Copy)))
    }

    /// Asks the person whether a file may change although it has no copy. They are asked once for the whole call.
    fn ask_to_lose(&self, state: &mut State, path: &str, why: Omission, touch: Touch) -> Result<(), Unsaved> {
        let intent = unsaved::intent(path, why, touch == Touch::Remove, &state.log.facts);
        let answer = match &state.may_lose {
            Some(answer) => answer.clone().and_then(|()| unsaved::unless_denied(&intent, &self.context)),
            None => {
                self.is_asking.store(true, Ordering::Relaxed);
                // It is asked on one of the runtime's threads, since this one may have given up its privileges.
                let asking = self.runtime.spawn(unsaved::ask(intent, self.context.clone(), self.stop.clone()));
                let answer = pollster::block_on(asking).unwrap_or_else(|error| Err(error.to_string()));
                self.is_asking.store(false, Ordering::Relaxed);
                tracing::debug!(?path, ?why, agreed = answer.is_ok(), "a call wants to change a file that has no copy");
                state.may_lose.insert(answer).clone()
            }
        };
        answer.map_err(|reason| Unsaved(format!("`{}` stays as it is, since it has no copy: {reason}", plain(path))))
    }

    /// Whether there are open files for [`Self::look_for_closed_files`] to look at.
    pub fn awaits_closes(&self) -> bool {
        let state = lock(&self.state);
        state.files.trusts_closes && !state.files.is_empty()
    }

    /// Logs the files that the call has closed. The broker calls it in a pause between writes.
    pub fn look_for_closed_files(&self) {
        let state = &mut *lock(&self.state);
        state.files.finish_all_closed(&mut state.log);
    }

    /// From now on, what the call opens counts as open until it ends.
    pub fn distrust_closes(&self) {
        lock(&self.state).files.trusts_closes = false;
    }

    /// Flushes the log and marks it as alive. It is called a few times a second while the call runs.
    pub fn beat(&self) {
        if let Ok(mut conversation) = self.ledger.conversation.try_lock()
            && let Some(log) = &mut conversation.log
        {
            self.ledger.note_failure(log.flush());
            log.beat();
        }
    }

    /// Whether a write waits for the person, in which case the call's clock stands still.
    pub fn is_asking(&self) -> bool {
        self.is_asking.load(Ordering::Relaxed)
    }

    /// The innermost folder above `path` that has a build folder's usual name, if git tracks nothing in it.
    pub fn usual_folder(&self, path: &Path) -> Option<PathBuf> {
        self.ledger.output().usual_folder(&encode_path(path)).map(decode)
    }

    /// Whether the file at `path` is build output or, unless it `exists`, would be.
    pub fn is_output(&self, path: &Path, exists: bool) -> bool {
        let path = encode_path(path);
        let mut output = self.ledger.output();
        if exists { output.has(&path) } else { output.cover(&path) != Cover::None }
    }

    /// Comes when something for `path` is first held aside, so that a yes replaces only what was there then.
    pub fn hold(&self, path: &Path) {
        let state = &mut *lock(&self.state);
        let path = encode_path(path);
        state.log.stretch();
        let over = self.ledger.look(&path, Keep::CopyIfPossible).unwrap_or_default();
        state.held_over.insert(path, over);
    }

    /// For a command whose changes a scan finds: the paths that its mounts keep it from changing.
    pub fn cannot_write(&self, paths: Vec<PathBuf>) {
        lock(&self.state).read_only = paths;
    }

    /// The temporary name under which a file tool is to write `path`.
    pub fn draft_name(&self, path: &Path) -> String {
        draft_name(lock(&self.state).log.stretch(), &encode_path(path))
    }

    /// Comes before a call whose changes a scan finds.
    pub(super) fn begin_scan(&self) -> io::Result<()> {
        let state = &mut *lock(&self.state);
        state.log.in_use = Some(self.ledger.store.enter()?);
        self.ledger.scans_git.fetch_or(state.log.facts.is_confined, Ordering::Relaxed);
        scan::begin(&self.ledger, &self.context.gate.layers())?;
        state.log.stretch();
        self.ledger.with_log(|log| log.flush())
    }

    /// What was at `path` when something for it was first held aside.
    pub(super) fn held_over(&self, path: &str) -> Option<Entry> {
        lock(&self.state).held_over.get(path).cloned().flatten()
    }

    /// Whether the call has changed the file at this relative path since the last cut.
    pub fn has_changed(&self, path: &Path) -> bool {
        lock(&self.state).log.has(&encode_path(path))
    }

    /// The same for an async thread, which must not wait for a write that waits for the person. It may miss a change.
    pub fn is_seen_to_have_changed(&self, path: &Path) -> bool {
        self.state.try_lock().is_ok_and(|state| state.log.has(&encode_path(path)))
    }

    /// Whether the person has agreed to the call's writing this file, if the policy asks about it.
    pub fn is_approved(&self, path: &Path) -> bool {
        let facts = &lock(&self.state).log.facts;
        facts.asks_lifted || facts.approved.iter().any(|approved| Path::new(approved) == path)
    }

    /// What was at `path` before the call, unless that is known to be there still.
    pub(super) fn entry_before(&self, path: &str) -> Option<Option<Entry>> {
        let state = &*lock(&self.state);
        if state.log.facts.author.is_scanned() {
            lock(&self.ledger.snapshot).as_ref().map(|snapshot| snapshot.entries.get(path).cloned())
        } else {
            state.log.first_before(path)
        }
    }

    /// Ends the present stretch of the call, so that it can be judged. Gives its id, unless it is empty.
    pub(super) fn cut(&self, has_held: bool) -> io::Result<Option<Id>> {
        let state = &mut *lock(&self.state);
        let runs_on = !self.gone.is_cancelled();
        if state.log.facts.author.is_scanned() {
            self.log_scanned_changes(state)?;
        }
        state.files.finish_all_closed(&mut state.log);
        let mut still_open = Vec::new();
        if runs_on {
            still_open = state.files.suspend(&mut state.log);
        } else {
            state.files.finish_all(&mut state.log);
        }
        // What is held aside must be judged even if nothing in the workspace has changed.
        if has_held {
            state.log.stretch();
        }
        let id = state.log.end_stretch();
        state.budget = None;
        state.files.resume(&mut state.log, still_open);
        if runs_on && state.log.facts.author.is_scanned() {
            state.log.stretch();
        }
        self.ledger.note_failure(self.ledger.output().made.flush());
        Ok(id)
    }

    fn log_scanned_changes(&self, state: &mut State) -> io::Result<()> {
        let mut found = scan::changes(&self.ledger, &self.context.gate.layers())?;
        found.retain(|path, _| state.read_only.iter().all(|closed| !decode(path).starts_with(closed)));
        tracing::debug!(paths = found.len(), "a scan has looked for a call's changes");
        if !found.is_empty() {
            self.ledger.note_write();
        }
        let id = state.log.stretch();
        state.log.queue(Record::Found(id, found));
        Ok(())
    }

    /// Whether the call may still write to one of these paths through a descriptor that it has.
    pub(super) fn holds_any(&self, is_among: impl Fn(&str) -> bool) -> bool {
        !self.gone.is_cancelled() && lock(&self.state).files.paths().any(is_among)
    }

    /// Once the call has ended: forgets the open files that are about to be restored, and gives what each holds.
    pub(super) fn surrender(&self, is_among: impl Fn(&str) -> bool) -> Vec<(String, Option<Entry>)> {
        let state = &mut *lock(&self.state);
        let paths = state.files.forget(is_among);
        let id = state.log.stretch();
        state.log.queue(Record::Dropped(id, paths.clone()));
        let mut contents = Vec::new();
        for path in paths {
            if let Ok(now) = self.ledger.look(&path, Keep::Digest) {
                contents.push((path, now));
            }
        }
        contents
    }

    /// Whether `path` has changed since the last cut, so that nothing else knows of it yet.
    pub(super) fn has_pending(&self, path: &str) -> bool {
        // A call that is in the middle of a write may be writing this very path.
        self.state.try_lock().map_or(true, |state| state.log.facts.author.is_scanned() || state.log.has(path))
    }

    /// Ends the call and lets its changes stand. It is for a file tool, whose write was judged beforehand.
    pub fn keep(self) {
        self.gone.cancel();
        if let Ok(Some(id)) = self.cut(false) {
            self.ledger.note_failure(self.ledger.with_log(|log| log.write(Record::Ended(id, Vec::new()))));
        }
    }
}
