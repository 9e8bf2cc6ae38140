//! Knows exactly what the agent did to the workspace, has that judged, and can take it back.
//!
//! 1. While a call runs, its `recorder` saves each file in the `store` before it changes, and writes the change to the
//!    `log`. Build `output` is spared. Where writes cannot be followed, a `scan` finds them afterwards.
//! 2. When it ends, `settle` spells the logged changes out as `checks`, which count the person's `losses`, and has the gate
//!    judge them.
//! 3. For what the gate refuses, a `plan` decides which paths can safely go back. `restore` carries that out, and
//!    `replace` swaps each file for its saved content. `undo` and the `recovery` after a kill take the same way.
//!
//! Invariant: what is not in the log is never judged, put back or counted as the agent's.

mod call_log;
mod checks;
mod committed;
mod difference;
mod disk;
mod draft;
mod edits;
mod entry;
mod history;
mod ignored;
mod ledger;
mod log;
mod losses;
mod made;
mod open_files;
mod output;
mod plan;
mod prune;
mod recorder;
mod recovery;
mod replace;
mod report;
mod restore;
mod review;
mod scan;
mod session;
mod set;
mod settle;
mod store;
#[cfg(test)]
mod tests;
mod undo;
mod unsaved;
mod upgrade;
mod write;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

pub use difference::Difference;
pub use draft::{DraftFiles, Obstacle, Proposal, ProposedFile, Resolution, Selection};
pub use edits::Edits;
pub use entry::{decode, encode_path};
pub use history::{Author, CallFacts};
pub use ledger::{ChangesConfig, LAST_WRITE};
pub use output::DEFAULT_BUILD_FOLDERS;
pub use prune::remove_expired;
pub use recorder::Recorder;
pub use restore::Restored;
pub use settle::{GitOutcome, HeldFile, Settled};
pub use write::{Touch, Write};

use self::history::Record;
use self::ledger::{Conversation, Ledger};
use self::output::Cover;
use self::session::Session;
use crate::common::state::lock;
use crate::executor::CallContext;
use crate::gate::Layers;
use crate::git;
use crate::host::Event;
use crate::workspace::stamp::{Time, now};
use crate::workspace::{PlaceKind, WorkspacePath};

/// Once so much has been saved, the store's size is checked at the end of the request.
const GROWTH_BYTES: u64 = 64 << 20;

/// What the rest of the program uses to record, settle and take back changes to one workspace.
#[derive(Clone)]
pub struct Changes {
    ledger: Arc<Ledger>,
    running: Arc<Mutex<Vec<Weak<Recorder>>>>,
    has_warned: Arc<AtomicBool>,
}

impl Changes {
    /// Touches no file until it is used.
    pub fn new(config: ChangesConfig) -> Self {
        let ledger = Arc::new(Ledger::new(config));
        ledger.secrets().learn_from(Arc::<Ledger>::downgrade(&ledger));
        Self { ledger, running: Arc::default(), has_warned: Arc::default() }
    }

    /// For the start of a program: finishes what a killed one left. Returns what to tell the person.
    pub fn recover(&self) -> Vec<String> {
        recovery::recover(&self.ledger)
            .unwrap_or_else(|error| vec![format!("the changes of an earlier run could not be checked: {error}")])
    }

    /// Takes away files that a killed command wrote and no log names, or gives them their old content.
    pub fn take_back(&self, files: Vec<(PathBuf, Option<Vec<u8>>)>) -> io::Result<Option<String>> {
        if files.is_empty() { Ok(None) } else { recovery::take_back(&self.ledger, files).map(Some) }
    }

    /// Between requests, turns to the conversation with this id.
    pub fn switch_to(&self, conversation: &str) {
        *lock(&self.ledger.conversation) = Conversation::new(conversation.to_owned());
        lock(&self.ledger.moved).clear();
    }

    pub fn begin_request(&self) {
        let mut conversation = lock(&self.ledger.conversation);
        conversation.request = now();
        conversation.is_between_requests = false;
    }

    /// When the latest request began.
    pub fn request_began(&self) -> Time {
        lock(&self.ledger.conversation).request
    }

    /// What background commands change from now on still joins this request, but its task policy has no say.
    pub async fn end_request(&self, context: &CallContext) {
        lock(&self.ledger.conversation).is_between_requests = true;
        if lock(&self.ledger.conversation).log.is_none() {
            return;
        }
        self.ledger.note_failure(self.session(context).blocking(tidy_store).await);
        self.warn_of_failure(context);
    }

    /// Comes before a call that may write. If its changes are found by a scan, this saves the workspace.
    pub async fn record(&self, facts: CallFacts, context: &CallContext) -> io::Result<Arc<Recorder>> {
        let is_scanned = facts.author.is_scanned();
        let is_scanned_command = facts.author == Author::ScannedCommand;
        let recorder = Arc::new(Recorder::new(self.ledger.clone(), facts, context));
        self.ledger.refresh_output();
        ignored::exclude_rules(&self.ledger);
        // No scan sees what is written to build output.
        if is_scanned_command {
            self.ledger.note_write();
        }
        if is_scanned {
            let scanning = recorder.clone();
            self.ledger.note_failure(self.session(context).blocking(move |_| scanning.begin_scan()).await?);
        }
        lock(&self.running).push(Arc::downgrade(&recorder));
        Ok(recorder)
    }

    /// Logs a file tool's write of `path`, with the folders that it makes. `write` is given a name for its draft.
    pub fn record_file<T>(&self, path: &Path, context: &CallContext, write: impl FnOnce(&str) -> T) -> io::Result<T> {
        let facts = CallFacts { author: Author::FileTool, ..CallFacts::default() };
        let recorder = Recorder::new(self.ledger.clone(), facts, context);
        self.ledger.refresh_output();
        let draft = recorder.draft_name(path);
        let mut writes = Vec::new();
        for folder in path.ancestors().skip(1) {
            if self.ledger.root().join(folder).symlink_metadata().is_ok() {
                break;
            }
            writes.push(Write { path: folder, touch: Touch::Change, is_folder: true });
        }
        writes.push(Write { path, touch: Touch::Change, is_folder: false });
        let result = recorder.change(&writes, || write(&draft));
        recorder.keep();
        self.warn_of_failure(context);
        result.map_err(io::Error::other)
    }

    /// Has the call's changes so far judged, and acts on the verdict.
    pub async fn settle(
        &self,
        recorder: &Arc<Recorder>,
        held: Vec<HeldFile>,
        git: GitOutcome,
        context: &CallContext,
    ) -> Settled {
        let settled = self.session(context).settle(recorder, held, git).await.unwrap_or_else(|error| {
            // The call stays in the log as unjudged, so the next start puts back what is not allowed.
            let text =
                format!("the changes to the workspace could not be checked, and will be at the next start: {error}");
            context.event(Event::Warning { text: text.clone() });
            Settled { notes: vec![text], ..Settled::default() }
        });
        self.warn_of_failure(context);
        settled
    }

    /// Logs what a command has changed in repositories, so that `/undo` can take it back.
    pub fn record_steps(&self, steps: Vec<git::Step>) {
        let request = lock(&self.ledger.conversation).request;
        if !steps.is_empty() {
            self.ledger.note_failure(self.ledger.with_log(|log| log.write(Record::Carried(request, steps))));
        }
    }

    /// The commits that the conversation has made and not undone.
    pub fn own_commits(&self) -> Vec<String> {
        self.ledger.with_log(|log| {
            let steps = log.history.requests.iter().flat_map(|request| &request.repositories);
            steps.flat_map(|step| step.made.iter().cloned()).collect()
        })
    }

    /// What the file at this relative path held before the call, or nothing if it was not there.
    pub fn content_before(&self, recorder: &Recorder, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let path = encode_path(path);
        let before = match recorder.entry_before(&path) {
            Some(logged) => logged,
            None => self.ledger.look(&path, ledger::Keep::Digest)?,
        };
        let Some(entry) = entry::file(&before) else { return Ok(None) };
        let content = self.ledger.as_content(&path, entry).ok_or_else(|| io::Error::other("it has no copy"))?;
        Ok(Some(content.bytes().to_vec()))
    }

    /// The files that the last scan could not save.
    pub fn unsaved(&self, layers: &Layers) -> Vec<PathBuf> {
        scan::unsaved(&self.ledger, layers)
    }

    /// Takes back the latest request whose changes still stand, if there is one.
    pub async fn undo(&self, context: &CallContext) -> io::Result<Option<Restored>> {
        let _in_use = self.open_log()?;
        undo::undo(&self.session(context), Time::MIN..=Time::MAX).await
    }

    /// Takes back each request that began at this time or later, the latest first.
    pub async fn undo_since(&self, time: Time, context: &CallContext) -> io::Result<Vec<Restored>> {
        let _in_use = self.open_log()?;
        let times = self.ledger.with_log(|log| Vec::from_iter(log.history.requests.iter().map(|it| it.began)));
        let mut all = Vec::new();
        for began in times.into_iter().rev().filter(|began| *began >= time) {
            all.extend(undo::undo(&self.session(context), began..=began).await?);
        }
        Ok(all)
    }

    /// Lets the conversation with this id undo what the present one still can.
    pub fn share_history_with(&self, conversation: &str) -> io::Result<()> {
        let _in_use = self.open_log()?;
        let mut log = self.ledger.open_log(&self.ledger.store.conversation(conversation))?;
        log.history.requests = self.ledger.with_log(|own| own.history.requests.clone());
        log.rewrite()
    }

    pub fn edits(&self) -> Edits {
        let request = self.request_began();
        self.ledger.with_log(|log| Edits::of(&log.history, request))
    }

    /// Changes with each call in which an agent writes to the workspace. Nothing if none ever has.
    pub fn last_write(&self) -> Option<String> {
        self.ledger.last_write()
    }

    /// What applying a draft would change here.
    pub fn proposal(&self, draft: DraftFiles, layers: &Layers) -> io::Result<Proposal> {
        Proposal::new(self.ledger.clone(), layers, draft)
    }

    /// Applies a part of a draft, with its `steps` in repositories, as one request of the conversation.
    pub async fn apply(
        &self,
        proposal: &Proposal,
        selection: Selection,
        steps: Vec<git::Step>,
        context: &CallContext,
    ) -> io::Result<Restored> {
        let _in_use = self.open_log()?;
        proposal.apply(&self.session(context), selection, steps).await
    }

    /// In a draft, brings in the person's side of the files that conflict.
    pub fn bring_in(&self, resolutions: &[Resolution]) -> io::Result<Restored> {
        draft::bring_in(&self.ledger, resolutions)
    }

    /// In a draft, has the review look at the git folder that a command has made at this relative path.
    pub fn note_repository(&self, folder: &Path) -> io::Result<()> {
        let folder = encode_path(folder);
        let list = draft::made_repositories(&self.ledger.config.state);
        if !self.ledger.config.is_draft || list.read()?.contains(&folder) {
            return Ok(());
        }
        list.update(|made| made.push(folder))
    }

    /// The file that a draft's checkpoints start with a copy of.
    pub fn file_for_draft(&self) -> PathBuf {
        self.ledger.store.folder.join("made")
    }

    /// Takes back the latest undo, unless a request has changed files since.
    pub async fn redo(&self, context: &CallContext) -> io::Result<Option<Restored>> {
        let _in_use = self.open_log()?;
        undo::redo(&self.session(context)).await
    }

    /// What the conversation has changed and not undone, by path. Contents are read as the iterator gets to them.
    pub fn differences(&self) -> io::Result<impl Iterator<Item = Difference> + use<>> {
        self.open_log()?;
        let net = self.ledger.with_log(|log| difference::net(&log.history));
        let ledger = self.ledger.clone();
        Ok(net.into_iter().map(move |(path, change)| Difference::new(&ledger, &path, &change)))
    }

    /// Whether a file at this relative path is build output, and so never a source for `from` or of instructions.
    pub fn is_build_output(&self, path: &Path) -> bool {
        self.ledger.output().cover(&encode_path(path)) != Cover::None
    }

    /// Whether all that the folder at this relative path holds is build output.
    pub fn is_output_folder(&self, folder: &Path) -> bool {
        self.is_build_output(&folder.join("-"))
    }

    /// The innermost folder above `path` that has a build folder's usual name, if git tracks nothing in it.
    pub fn usual_folder(&self, path: &Path) -> Option<PathBuf> {
        self.ledger.output().usual_folder(&encode_path(path)).map(decode)
    }

    /// Whether the `.git` at this relative path is build output, as one is that a package manager has cloned.
    pub fn is_tools_repository(&self, git: &Path) -> bool {
        let git = encode_path(git);
        let mut output = self.ledger.output();
        output.usual_folder(&git).is_some() && output.has(&git)
    }

    /// Whether git tracks a file in the folder at this relative path.
    pub fn is_tracked_folder(&self, folder: &Path) -> bool {
        self.ledger.output().tracks(&encode_path(folder))
    }

    /// Comes before a command's change to what git tracks, so that it cannot turn tracked files into build output.
    pub fn remember_what_is_tracked(&self) {
        self.ledger.output().remember_what_is_tracked();
    }

    /// Whether a command may have written `path` without the gate knowing: nothing logs the scratch folders, build
    /// output or `.git`, and a background command's changes are passed on only when they are settled.
    pub fn may_have_changed_unseen(&self, path: &WorkspacePath) -> bool {
        if let Some(place) = path.place() {
            return place.kind == PlaceKind::Scratch;
        }
        let relative = Path::new(path.as_str());
        path.is_under_git()
            || self.is_build_output(relative)
            // A marker that has been removed since no longer shows that the folder was build output.
            || self.usual_folder(relative).is_some()
            || self.ledger.output().made.has(&encode_path(relative))
            || self.recorders().iter().any(|recorder| recorder.has_pending(&encode_path(relative)))
    }

    /// Unlike a call, a command of the person's fails where the log cannot be opened.
    fn open_log(&self) -> io::Result<store::InUse> {
        let in_use = self.ledger.store.enter()?;
        let mut conversation = lock(&self.ledger.conversation);
        if conversation.log.is_none() {
            conversation.log = Some(self.ledger.open_log(&self.ledger.store.conversation(&conversation.id))?);
        }
        Ok(in_use)
    }

    /// The recorders of the calls that are running.
    fn recorders(&self) -> Vec<Arc<Recorder>> {
        let mut running = lock(&self.running);
        running.retain(|recorder| recorder.strong_count() > 0);
        running.iter().filter_map(Weak::upgrade).collect()
    }

    fn session<'a>(&'a self, context: &'a CallContext) -> Session<'a> {
        Session { ledger: &self.ledger, running: self.recorders(), context }
    }

    /// Tells the person, once in a run, that a copy or a record could not be stored.
    fn warn_of_failure(&self, context: &CallContext) {
        if let Some(failure) = self.ledger.failure.get()
            && !self.has_warned.swap(true, Ordering::Relaxed)
        {
            let text = format!("no checkpoint of some changes, so /undo may not bring those back: {failure}");
            context.event(Event::Warning { text });
        }
    }
}

/// Comes at the end of a request, and removes the saved contents that are no longer needed.
fn tidy_store(ledger: &Ledger) {
    // A draft needs every first version until it is applied, and its store goes when it does.
    if ledger.config.is_draft {
        ledger.note_failure(draft::remember_bases(ledger));
        return;
    }
    let has_grown = ledger.saved_bytes.load(Ordering::Relaxed) > GROWTH_BYTES;
    let pruned = ledger.with_log(|log| prune::prune(&ledger.store, Some(log), has_grown, prune::MAX_STORE_BYTES));
    if ledger.note_failure(pruned) == Some(true) && has_grown {
        ledger.saved_bytes.store(0, Ordering::Relaxed);
    }
}
