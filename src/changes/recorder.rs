//! Writes one call's changes to the log as they happen.
//!
//! A file is saved before it changes. What it holds afterwards is noted at once, or, if the call has it open for
//! writing, as soon as nobody has. So what the person writes to it later is theirs, even while the call runs on.
//!
//! Invariant: a file of the person's changes only after it has been saved, or after they have agreed to lose it.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rustix::fs::FileType;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::disk::{Slot, Status};
use super::entry::{Entry, Node, Omission, decode, encode_path, is_in_git, plain, same};
use super::history::{Author, CallFacts, Id, PendingCall, Record};
use super::ledger::{BUDGET_BYTES, Keep, Ledger, draft_name, new_id};
use super::output::{Cover, is_evidence};
use super::set::{Change, append};
use super::store::{CHUNK_BYTES, InUse};
use super::{scan, unsaved};
use crate::common::state::lock;
use crate::executor::CallContext;
use crate::secrets::{Holds, Writing};
use crate::workspace::lease;
use crate::workspace::stamp::{Stamp, now};

/// So many of a call's results are saved too, so that `/diff` can show them after somebody has changed them again.
const MAX_SAVED_RESULTS: usize = 500;
/// Before each write, so many of the files that were opened last are checked for having been closed.
const RECENT: usize = 4;

/// What is about to happen to a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Touch {
    /// It is opened for writing, and may change until it is closed.
    Open,
    /// It is made, replaced or altered in one step.
    Change,
    Remove,
    /// It gets another name in the workspace, so its content needs no copy.
    MoveAway,
}

pub struct Write<'a> {
    /// Relative to the workspace.
    pub path: &'a Path,
    pub touch: Touch,
    pub is_folder: bool,
}

/// A file could not be saved, and may therefore not change.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unsaved(String);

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
    facts: CallFacts,
    /// Under which the changes since the last cut are logged, if there are any.
    id: Option<Id>,
    in_use: Option<InUse>,
    /// The files that may still be open, each with its stamp when it was opened.
    open: BTreeMap<String, Stamp>,
    /// The files whose credentials are the call's own, until they are finished.
    writing: BTreeMap<String, Arc<Writing>>,
    /// Those that were opened last.
    recent: VecDeque<String>,
    /// False once the call may hold a file in a way that no lease shows.
    trusts_closes: bool,
    /// What was at each path when the call first wrote something for it that was held aside.
    held_over: BTreeMap<String, Option<Entry>>,
    /// Where the call cannot write, so that what a scan finds there is somebody else's.
    read_only: Vec<PathBuf>,
    /// How much more may be saved. It is set when the first file is.
    budget: Option<u64>,
    saved_results: usize,
    has_written: bool,
    /// The person's answer about files that cannot be saved. It holds for the whole call.
    may_lose: Option<Result<(), String>>,
}

/// What becomes of one write.
enum Route {
    Logged,
    Output,
}

impl Recorder {
    pub(super) fn new(ledger: Arc<Ledger>, facts: CallFacts, context: &CallContext) -> Self {
        let state = State {
            facts,
            id: None,
            in_use: None,
            open: BTreeMap::new(),
            writing: BTreeMap::new(),
            recent: VecDeque::new(),
            trusts_closes: true,
            held_over: BTreeMap::new(),
            read_only: Vec::new(),
            budget: None,
            saved_results: 0,
            has_written: false,
            may_lose: None,
        };
        Self {
            ledger,
            context: context.clone(),
            runtime: Handle::current(),
            is_background: state.facts.background,
            state: Mutex::new(state),
            is_asking: AtomicBool::new(false),
            stop: CancellationToken::new(),
            gone: CancellationToken::new(),
        }
    }

    /// Logs `writes` around `act`, which makes them. It may wait for the person, so it is not for an async thread.
    pub fn change<T>(&self, writes: &[Write<'_>], act: impl FnOnce() -> T) -> Result<T, Unsaved> {
        let state = &mut *lock(&self.state);
        if !std::mem::replace(&mut state.has_written, true) {
            self.ledger.note_write();
        }
        for path in std::mem::take(&mut state.recent) {
            if !self.close(state, &path) {
                state.recent.push_back(path);
            }
        }
        let mut announced = Vec::new();
        let mut saved = Ok(());
        for write in writes {
            let path = encode_path(write.path);
            let route = self.route(state, &path, write);
            if matches!(route, Route::Logged) {
                saved = self.announce(state, &path, write.touch);
            }
            announced.push((path, write, route));
            if saved.is_err() {
                break;
            }
        }
        if announced.iter().any(|(_, _, route)| matches!(route, Route::Logged)) {
            let flushed = self.ledger.with_log(|log| log.flush()).and_then(|()| self.ledger.output().made.flush());
            self.ledger.note_failure(flushed);
        }
        let result = saved.map(|()| act());
        for (path, write, route) in announced {
            self.note_output(&path, write);
            if matches!(route, Route::Logged) {
                self.note_result(state, path, write.touch);
            }
        }
        result
    }

    /// Decides whether the write is one to build output, and notes what it makes there.
    fn route(&self, state: &State, path: &str, write: &Write<'_>) -> Route {
        let is_repository = write.path.ends_with(".git");
        if state.facts.planning || is_in_git(path) && !is_repository {
            return Route::Logged;
        }
        let mut output = self.ledger.output();
        let cover = if write.is_folder && !is_repository { output.cover_inside(path) } else { output.cover(path) };
        let is_noted = cover == Cover::AgentsFiles || cover == Cover::None && is_evidence(path);
        if is_noted && self.ledger.find(path).is_ok_and(|found| found.is_none()) {
            output.made.set(path, true);
        }
        let is_output = cover == Cover::All || cover == Cover::AgentsFiles && output.made.has(path);
        let is_spared = is_output && state.facts.author == Author::Command;
        if is_spared && self.ledger.config.is_draft {
            output.note_written(path);
        }
        drop(output);
        // A path that was logged before its folder became build output must be followed to its end.
        if is_spared && !self.has_logged(state, path) { Route::Output } else { Route::Logged }
    }

    fn note_output(&self, path: &str, write: &Write<'_>) {
        let mut output = self.ledger.output();
        let is_gone = matches!(write.touch, Touch::Remove | Touch::MoveAway);
        if write.is_folder && is_gone {
            output.forget_folder(path);
        }
        if output.made.has(path) && self.ledger.find(path).is_ok_and(|found| found.is_none()) {
            output.made.set(path, false);
        }
        // Evidence that is removed still counts, or `rm -r` would find half of a cache to be the person's work.
        if !is_gone && is_evidence(path) && output.cover(path) == Cover::None {
            output.forget();
        }
    }

    fn has_logged(&self, state: &State, path: &str) -> bool {
        self.with_call(state, |call| call.changes.contains_key(path) || call.unfinished.contains_key(path))
            == Some(true)
    }

    fn with_call<T>(&self, state: &State, read: impl FnOnce(&PendingCall) -> T) -> Option<T> {
        let id = state.id?;
        self.ledger.with_log(|log| log.history.calls.get(&id).map(read))
    }

    /// The id of the present stretch of the call, which begins with its first change.
    fn id(&self, state: &mut State) -> Id {
        if let Some(id) = state.id {
            return id;
        }
        if state.in_use.is_none() {
            state.in_use = self.ledger.note_failure(self.ledger.store.enter());
        }
        let conversation = lock(&self.ledger.conversation);
        let mut call = PendingCall { facts: state.facts.clone(), began: now(), ..PendingCall::default() };
        call.request = conversation.request;
        call.facts.free_of_task |= conversation.is_between_requests && call.facts.background;
        drop(conversation);
        if call.facts.author.is_judged() {
            call.layers = self.context.gate.layers().shape();
        }
        let id = new_id();
        self.queue(Record::Began(id, Box::new(call)));
        *state.id.insert(id)
    }

    fn queue(&self, record: Record) {
        self.ledger.with_log(|log| log.queue(record));
    }

    /// Saves what is at `path`, and logs that it is about to change.
    fn announce(&self, state: &mut State, path: &str, touch: Touch) -> Result<(), Unsaved> {
        if !self.close(state, path) {
            // The path is still being changed, and what it held before that is in the log.
            if state.writing.contains_key(path) {
                self.begin_writing(state, path);
            }
            return Ok(());
        }
        let id = self.id(state);
        let before = self.save(state, path).map_err(|error| Unsaved(format!("`{}`: {error}", plain(path))))?;
        if let Some(entry) = &before
            && let Some(why) = entry.omission()
            && touch != Touch::MoveAway
            // A file tool has had the file shown, and keeps the key that it holds.
            && !(why == Omission::Secret && state.facts.author == Author::FileTool)
            && !self.is_agents_own(id, path, entry)
        {
            self.ask_to_lose(state, path, why, touch)?;
        }
        // A policy may let the agent edit a file with a secret, which does not become the agent's own by that.
        let holds = || self.ledger.secrets().in_file(&self.ledger.root().join(decode(path)));
        if before.is_none() || matches!(holds(), Holds::Nothing | Holds::Cleared) {
            self.begin_writing(state, path);
        }
        self.queue(Record::Changing(id, path.to_owned(), before));
        Ok(())
    }

    fn begin_writing(&self, state: &mut State, path: &str) {
        let file = self.ledger.root().join(decode(path));
        state.writing.insert(path.to_owned(), self.ledger.secrets().begin_write(file));
    }

    fn end_writing(&self, state: &mut State, path: &str, slot: &Slot) {
        if let Some(_until_noted) = state.writing.remove(path) {
            let file = self.ledger.root().join(decode(path));
            self.ledger.note_failure(self.ledger.secrets().note_written(&file, slot.open()));
        }
    }

    fn save(&self, state: &mut State, path: &str) -> io::Result<Option<Entry>> {
        let Some((slot, status)) = self.ledger.find(path)? else { return Ok(None) };
        let left = self.with_call(state, |call| call.changes.get(path)?.after.clone()).flatten();
        // A file that is as this call left it is of no use to an undo, which goes back to before the call.
        if let Some(left) = left.filter(|left| left.1 == status.stamp) {
            return Ok(Some(left));
        }
        if status.kind == FileType::RegularFile {
            if state.facts.author == Author::FileTool && self.context.gate.layers().hides(&plain(path)) {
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

    /// Whether the agent made this file in this conversation, and did not move one of the person's here.
    fn is_agents_own(&self, id: Id, path: &str, entry: &Entry) -> bool {
        let net = self.ledger.with_log(|log| {
            let mut net = log.history.net();
            append(&mut net, log.history.calls.get(&id).map(|call| call.changes.clone()).unwrap_or_default());
            net
        });
        let is_made = |change: &Change| change.before.is_none() && change.is_certain();
        let mut displaced = net.values().flat_map(Change::chain).flat_map(|change| &change.before);
        net.get(path).is_some_and(|change| is_made(change) && same(change.after.as_ref(), Some(entry)))
            && displaced.all(|old| old.1.inode != entry.1.inode)
    }

    fn ask_to_lose(&self, state: &mut State, path: &str, why: Omission, touch: Touch) -> Result<(), Unsaved> {
        let intent = unsaved::intent(path, why, touch == Touch::Remove, &state.facts);
        let answer = match &state.may_lose {
            Some(answer) => answer.clone().and_then(|()| unsaved::unless_denied(&intent, &self.context)),
            None => {
                self.is_asking.store(true, Ordering::Relaxed);
                // It is asked on one of the runtime's threads, since this one may have given up its privileges.
                let asking = self.runtime.spawn(unsaved::ask(intent, self.context.clone(), self.stop.clone()));
                let answer = pollster::block_on(asking).unwrap_or_else(|error| Err(error.to_string()));
                self.is_asking.store(false, Ordering::Relaxed);
                state.may_lose.insert(answer).clone()
            }
        };
        answer.map_err(|reason| Unsaved(format!("`{}` stays as it is, since it has no copy: {reason}", plain(path))))
    }

    fn note_result(&self, state: &mut State, path: String, touch: Touch) {
        state.open.remove(&path);
        match self.ledger.find(&path) {
            Ok(Some((_, status))) if status.kind == FileType::RegularFile => {
                if let Some(writing) = state.writing.get(&path) {
                    writing.inode.get_or_init(|| status.stamp.inode);
                }
                state.open.insert(path.clone(), status.stamp)
            }
            found => return self.finish(state, path, found, false),
        };
        // A file may have been renamed or altered while it is open.
        if touch == Touch::Open || !self.close(state, &path) {
            state.recent.push_back(path);
            state.recent.drain(..state.recent.len().saturating_sub(RECENT));
        }
    }

    /// Finishes the file at `path` if nobody has it open any more. Says whether it is finished.
    ///
    /// A descriptor that only reads counts too, since a command can open the file again through it.
    fn close(&self, state: &mut State, path: &str) -> bool {
        let Some(opened) = state.open.get(path).copied() else { return true };
        if !state.trusts_closes {
            return false;
        }
        let Ok(found) = self.find_opened(path, opened) else { return false };
        // A file that has lost its name cannot change what has that name.
        if found.as_ref().is_some_and(|slot| slot.open().ok().and_then(lease::is_open) != Some(false)) {
            return false;
        }
        state.open.remove(path);
        self.finish_opened(state, path.to_owned(), opened, found, false);
        true
    }

    fn close_all(&self, state: &mut State) {
        for path in Vec::from_iter(state.open.keys().filter(|_| state.trusts_closes).cloned()) {
            self.close(state, &path);
        }
    }

    /// The place of the file that was `opened`, unless it has lost its name.
    fn find_opened(&self, path: &str, opened: Stamp) -> io::Result<Option<Slot>> {
        Ok(self.ledger.find(path)?.filter(|(_, status)| status.stamp.inode == opened.inode).map(|(slot, _)| slot))
    }

    fn finish_opened(&self, state: &mut State, path: String, opened: Stamp, slot: Option<Slot>, unsure: bool) {
        // It is looked at again, since the call may have written to it until it was seen to be closed.
        let found = slot.and_then(|slot| slot.status().ok()?.map(|status| (slot, status)));
        if found.as_ref().is_some_and(|(_, status)| status.stamp.inode == opened.inode) {
            return self.finish(state, path, Ok(found), unsure);
        }
        // Somebody else has replaced or removed it, and what is there now must not pass for the call's work.
        let after = Entry(Node::Omitted(Omission::Unreadable), Stamp { modified: 0, ..opened });
        state.writing.remove(&path);
        let id = self.id(state);
        self.queue(Record::Changed(id, path, Some(after), true));
    }

    /// Logs what was `found` at `path` as the call's work.
    fn finish(&self, state: &mut State, path: String, found: io::Result<Option<(Slot, Status)>>, unsure: bool) {
        let id = self.id(state);
        match &found {
            Ok(Some((slot, status))) if status.kind == FileType::RegularFile && !unsure => {
                self.end_writing(state, &path, slot)
            }
            _ => drop(state.writing.remove(&path)),
        }
        let after = match found {
            Ok(found) => found.map(|(slot, status)| {
                let is_saved = status.stamp.size <= CHUNK_BYTES as u64 && state.saved_results < MAX_SAVED_RESULTS;
                state.saved_results += 1;
                self.ledger.entry(&slot, &status, if is_saved { Keep::CopyIfPossible } else { Keep::Digest })
            }),
            // It could be reached before the write, so it lies in a folder that has been closed since.
            Err(_) => Some(Entry(Node::Omitted(Omission::Unreadable), Stamp::default())),
        };
        self.ledger.note_in_snapshot(&path, after.as_ref());
        self.queue(Record::Changed(id, path, after, unsure));
    }

    pub fn awaits_closes(&self) -> bool {
        let state = lock(&self.state);
        state.trusts_closes && !state.open.is_empty()
    }

    /// For a pause between writes.
    pub fn look_for_closed_files(&self) {
        self.close_all(&mut lock(&self.state));
    }

    /// From now on, what the call opens counts as open until it ends.
    pub fn distrust_closes(&self) {
        lock(&self.state).trusts_closes = false;
    }

    /// For a few times a second while the call runs.
    pub fn beat(&self) {
        if let Ok(mut conversation) = self.ledger.conversation.try_lock()
            && let Some(log) = &mut conversation.log
        {
            self.ledger.note_failure(log.flush());
            log.beat();
        }
    }

    /// A write waits for the person, so the call's clock stands still.
    pub fn is_asking(&self) -> bool {
        self.is_asking.load(Ordering::Relaxed)
    }

    /// The innermost folder above `path` that has a build folder's usual name, if git tracks nothing in it.
    pub fn usual_folder(&self, path: &Path) -> Option<PathBuf> {
        self.ledger.output().usual_folder(&encode_path(path)).map(decode)
    }

    /// Whether a file at `path` would be build output, and whether the one that is there is.
    pub fn is_output(&self, path: &Path, exists: bool) -> bool {
        let path = encode_path(path);
        let mut output = self.ledger.output();
        if exists { output.has(&path) } else { output.cover(&path) != Cover::None }
    }

    /// Comes when something for `path` is first held aside, so that a yes replaces only what was there then.
    pub fn hold(&self, path: &Path) {
        let state = &mut *lock(&self.state);
        let path = encode_path(path);
        self.id(state);
        let over = self.ledger.look(&path, Keep::CopyIfPossible).unwrap_or_default();
        state.held_over.insert(path, over);
    }

    /// For a command whose changes a scan finds: the paths that its mounts keep it from changing.
    pub fn cannot_write(&self, paths: Vec<PathBuf>) {
        lock(&self.state).read_only = paths;
    }

    /// The temporary name under which a file tool is to write `path`.
    pub fn draft_name(&self, path: &Path) -> String {
        draft_name(self.id(&mut lock(&self.state)), &encode_path(path))
    }

    /// Comes before a call whose changes a scan finds.
    pub(super) fn begin_scan(&self) -> io::Result<()> {
        let state = &mut *lock(&self.state);
        state.in_use = Some(self.ledger.store.enter()?);
        self.ledger.scans_git.fetch_or(state.facts.is_confined, Ordering::Relaxed);
        scan::begin(&self.ledger, &self.context.gate.layers())?;
        self.id(state);
        self.ledger.with_log(|log| log.flush())
    }

    pub(super) fn held_over(&self, path: &str) -> Option<Entry> {
        lock(&self.state).held_over.get(path).cloned().flatten()
    }

    /// Whether the call has changed the file at this relative path since the last cut.
    pub fn has_changed(&self, path: &Path) -> bool {
        self.has_logged(&lock(&self.state), &encode_path(path))
    }

    /// The same for an async thread, which must not wait for a write that waits for the person. It may miss a change.
    pub fn is_seen_to_have_changed(&self, path: &Path) -> bool {
        self.state.try_lock().is_ok_and(|state| self.has_logged(&state, &encode_path(path)))
    }

    /// Whether the person has agreed to the call's writing this file, if the policy asks about it.
    pub fn is_approved(&self, path: &Path) -> bool {
        let facts = &lock(&self.state).facts;
        facts.asks_lifted || facts.approved.iter().any(|approved| Path::new(approved) == path)
    }

    /// What was at `path` before the call, unless that is known to be there still.
    pub(super) fn entry_before(&self, path: &str) -> Option<Option<Entry>> {
        let state = &*lock(&self.state);
        let first = |call: &PendingCall| {
            let changed = call.changes.get(path).and_then(|change| change.chain().last());
            changed.map(|change| change.before.clone()).or_else(|| call.unfinished.get(path).cloned())
        };
        let scanned = || lock(&self.ledger.snapshot).as_ref().map(|snapshot| snapshot.entries.get(path).cloned());
        if state.facts.author.is_scanned() { scanned() } else { self.with_call(state, first).flatten() }
    }

    /// Ends the present stretch of the call, so that it can be judged. Gives its id, unless it is empty.
    pub(super) fn cut(&self, has_held: bool) -> io::Result<Option<Id>> {
        let state = &mut *lock(&self.state);
        let runs_on = !self.gone.is_cancelled();
        if state.facts.author.is_scanned() {
            let mut found = scan::changes(&self.ledger, &self.context.gate.layers())?;
            found.retain(|path, _| state.read_only.iter().all(|closed| !decode(path).starts_with(closed)));
            if !found.is_empty() {
                self.ledger.note_write();
            }
            self.queue(Record::Found(self.id(state), found));
        }
        self.close_all(state);
        let mut carried = Vec::new();
        for (path, opened) in std::mem::take(&mut state.open) {
            if runs_on {
                // A command may keep a file of the person's open for hours, in which they save a secret. One that it began
                // empty, such as its log, stays its own.
                if opened.size > 0
                    && let Ok(Some(slot)) = self.find_opened(&path, opened)
                {
                    self.end_writing(state, &path, &slot);
                }
                // What it holds now is what the next stretch starts from, so that needs a copy.
                let now = self.ledger.look(&path, Keep::CopyIfPossible).unwrap_or_default();
                self.queue(Record::Changed(self.id(state), path.clone(), now.clone(), false));
                carried.push((path, opened, now));
            } else {
                let slot = self.find_opened(&path, opened).ok().flatten();
                let unsure = slot.as_ref().is_some_and(has_other_writer);
                self.finish_opened(state, path, opened, slot, unsure);
            }
        }
        let id = if has_held { Some(self.id(state)) } else { state.id };
        state.id = None;
        state.budget = None;
        for (path, opened, now) in carried {
            self.queue(Record::Changing(self.id(state), path.clone(), now));
            state.open.insert(path, opened);
        }
        if runs_on && state.facts.author.is_scanned() {
            self.id(state);
        }
        self.ledger.note_failure(self.ledger.output().made.flush());
        Ok(id)
    }

    /// Whether the call may still write to one of the `paths` through a descriptor that it has.
    pub(super) fn holds_any(&self, is_among: impl Fn(&str) -> bool) -> bool {
        !self.gone.is_cancelled() && lock(&self.state).open.keys().any(|path| is_among(path))
    }

    /// Once the call has ended: forgets the open files that are about to be restored, and gives what each holds.
    pub(super) fn surrender(&self, is_among: impl Fn(&str) -> bool) -> Vec<(String, Option<Entry>)> {
        let state = &mut *lock(&self.state);
        let paths = Vec::from_iter(state.open.extract_if(.., |path, _| is_among(path)).map(|(path, _)| path));
        state.writing.retain(|path, _| !is_among(path));
        self.queue(Record::Dropped(self.id(state), paths.clone()));
        let now = |path: String| Some((path.clone(), self.ledger.look(&path, Keep::Digest).ok()?));
        paths.into_iter().filter_map(now).collect()
    }

    /// Whether `path` has changed since the last cut, so that nothing else knows of it yet.
    pub(super) fn has_pending(&self, path: &str) -> bool {
        // A call that is in the middle of a write may be writing this very path.
        self.state.try_lock().map_or(true, |state| state.facts.author.is_scanned() || self.has_logged(&state, path))
    }

    /// For a file tool, whose write was judged beforehand.
    pub fn keep(self) {
        self.gone.cancel();
        if let Ok(Some(id)) = self.cut(false) {
            self.ledger.note_failure(self.ledger.with_log(|log| log.write(Record::Ended(id, Vec::new()))));
        }
    }
}

/// For when the call's processes are gone, so that whoever writes to the file, or goes on being able to, is somebody else.
fn has_other_writer(slot: &Slot) -> bool {
    let stamp = || slot.status().ok().flatten().map(|status| status.stamp);
    let before = stamp();
    let has_writer = || slot.open().ok().and_then(lease::has_writer) == Some(true);
    lease::patiently(|| (!has_writer()).then_some(())).is_none() || stamp() != before
}
