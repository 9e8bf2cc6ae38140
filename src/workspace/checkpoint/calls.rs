//! What happens around each call that may write: who made the changes since the last look, and whether they may stay.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::open::{Changes, Open, append};
use super::scan::FileScanner;
use super::snapshot::{CommandFacts, Entry, Line, above, decode, encode_path};
use super::store::{ConversationCheckpoints, Store};
use super::{Checkpoints, Claims, State, effects, recovery, warn};
use crate::common::call::ToolError;
use crate::common::state::lock;
use crate::executor::CallContext;
use crate::gate::{Check, Prepared, Preview};
use crate::host::Event;
use crate::policy::Verdict;
use crate::workspace::stamp::{Time, from_parts, now, tick};
use crate::workspace::{PlaceKind, WorkspacePath};

/// Who has changed the workspace since it was last looked at.
#[derive(Clone)]
pub enum Author {
    /// The command that was announced, if there is one, and otherwise the person.
    Person,
    /// A file tool, whose write of this path was judged beforehand.
    FileTool(PathBuf),
    /// A tool that the sandbox does not confine. Its changes can be undone, and are judged only if a command ran too.
    Unconfined,
    /// The command that was announced.
    Command {
        /// The folders in which it made or removed names, if the sandbox can tell.
        busy: Option<Vec<PathBuf>>,
        held: HeldFiles,
    },
}

/// New files that the sandbox has moved out of the workspace until the person agrees to them.
#[derive(Clone, Default)]
pub struct HeldFiles {
    pub paths: Vec<String>,
    pub preview: String,
}

#[derive(Default)]
pub struct Settled {
    /// What to tell the model, if not every change stays.
    pub note: Option<String>,
    /// The person's answer, if they were asked. It covers the held files too.
    pub agreed: Option<bool>,
}

type Files = BTreeMap<String, Vec<Check>>;

struct Look {
    /// A file tool's path, encoded.
    written: Option<String>,
    command: Option<CommandFacts>,
    needs_scan: bool,
    since: Time,
}

#[derive(Default)]
struct Refused {
    paths: BTreeSet<String>,
    reasons: Vec<String>,
    agreed: Option<bool>,
}

impl Checkpoints {
    /// Saves the workspace, unless this request has. A failure is a warning, and leaves all of it without a copy.
    pub async fn begin(&self, context: &CallContext) {
        let is_due = |state: &State| state.open.is_none() && state.failure.is_none();
        let begin = |scanner: &FileScanner, saved: &ConversationCheckpoints, state: &mut State| {
            recovery::finish(scanner, saved)?;
            if !Store::conversations(&scanner.config.folder)?.iter().any(ConversationCheckpoints::is_in_use) {
                Claims::clear(&scanner.config.folder);
            }
            (state.last_look, state.logged, state.unsaved) = (now(), None, None);
            Open::begin(scanner, saved).map(|open| state.open = Some(open))
        };
        if is_due(&lock(&self.state))
            && let Err(error) = self.with_store(context, begin).await
        {
            warn(context, "no checkpoint, so /undo will skip this request", &error);
            lock(&self.state).failure = Some(error.to_string());
        }
    }

    /// Comes before a file tool writes `path`.
    pub async fn cover(&self, path: &Path, context: &CallContext) {
        let path = encode_path(path);
        let cover = move |scanner: &FileScanner, _: &ConversationCheckpoints, state: &mut State| {
            state.open.iter_mut().try_for_each(|open| open.cover(scanner, &path))
        };
        if lock(&self.state).open.is_some()
            && let Err(error) = self.with_store(context, cover).await
        {
            warn(context, "/undo may miss the next change", &error);
        }
    }

    /// Comes before a command runs, so that its changes are judged even if this program is killed meanwhile.
    pub fn announce(&self, facts: CommandFacts, context: &CallContext) {
        let (state, layers) = (&mut *lock(&self.state), context.gate.layers());
        let facts = CommandFacts { after_request: state.is_between_requests, ..facts };
        let is_new = state.logged.replace(layers.clone()).is_none_or(|known| !Arc::ptr_eq(&known, &layers));
        if let Some(open) = &state.open {
            open.log(
                is_new.then(|| Line::Layers(layers.shape())).into_iter().chain([Line::Command(now(), facts.clone())]),
            );
        }
        state.unjudged = Some(facts);
    }

    /// Whether a command may have written `path` without a look having found that: nothing watches the scratch folder,
    /// build folders or `.git`, and a background command's changes are found only at the next look.
    pub fn may_have_changed_unseen(&self, path: &WorkspacePath) -> bool {
        let state = lock(&self.state);
        let is_recent = || {
            let changed = self.config.workspace.root().join(path.as_str()).metadata();
            let changed = changed.map_or(Time::MAX, |meta| from_parts(meta.ctime(), meta.ctime_nsec()));
            changed.saturating_add(tick(changed)) >= state.last_look
        };
        match path.place() {
            Some(place) => place.kind == PlaceKind::Scratch,
            None => {
                path.is_under_git()
                    || path.parts().any(|name| self.config.build_folders.iter().any(|build| build == name))
                    || state.unjudged.is_some() && is_recent()
            }
        }
    }

    /// Notes that a command is still running. A change that comes well after the last beat is not a killed command's.
    pub fn beat(&self) {
        self.state.try_lock().iter().flat_map(|state| &state.open).for_each(Open::beat);
    }

    /// Looks at the workspace and settles what has changed.
    pub async fn settle(&self, author: Author, context: &CallContext) -> Settled {
        let Some(look) = self.plan_look(&author) else { return Settled::default() };
        let (since, command) = (look.since, look.command.clone());
        let outcome = match look.needs_scan || look.written.is_some() {
            true => self.judge(author, look, context).await,
            false => Ok(Settled::default()),
        };
        match outcome {
            Ok(settled) => {
                let state = &mut *lock(&self.state);
                state.open.iter().filter(|_| command.is_some()).for_each(|open| open.log([Line::Ran(since, now())]));
                if state.unjudged.is_none() {
                    state.failure = None;
                }
                settled
            }
            Err(error) => {
                let text = format!("the changes to the workspace could not be checked yet: {error}");
                context.event(Event::Warning { text: text.clone() });
                // The next look tries again. Until one succeeds, commands can change nothing unasked.
                let state = &mut *lock(&self.state);
                (state.is_stale, state.failure) = (true, Some(error.to_string()));
                state.unjudged = command.or(state.unjudged.take());
                Settled { note: Some(text), agreed: None }
            }
        }
    }

    fn plan_look(&self, author: &Author) -> Option<Look> {
        let state = &mut *lock(&self.state);
        let written = if let Author::FileTool(path) = author { Some(encode_path(path)) } else { None };
        let command = state.unjudged.take_if(|_| written.is_none());
        let busy = match author {
            Author::Command { busy, .. } => busy.as_deref(),
            _ => command.is_none().then_some(&[][..]),
        };
        let open = state.open.as_ref()?;
        state.is_stale |= open.needs_scan(self.config.workspace.root(), written.as_deref(), busy);
        // What happened beside a file tool's write is left for the next look, which knows whom to blame.
        let (needs_scan, since) = match written {
            Some(_) => (false, state.last_look),
            None => (std::mem::take(&mut state.is_stale), std::mem::replace(&mut state.last_look, now())),
        };
        Some(Look { written, command, needs_scan, since })
    }

    async fn judge(&self, author: Author, look: Look, context: &CallContext) -> io::Result<Settled> {
        let Look { written, command, needs_scan, since } = look;
        let (is_exact, is_person) = (written.is_some(), command.is_none() && matches!(author, Author::Person));
        let look = move |scanner: &FileScanner, saved: &ConversationCheckpoints, state: &mut State| {
            let Some(open) = &mut state.open else { return Ok((Changes::new(), Files::new())) };
            let paths = Vec::from_iter(written.iter().flat_map(|path| [path.as_str()].into_iter().chain(above(path))));
            let mut changes =
                if needs_scan { open.rescan(scanner)? } else { open.look_at(scanner, paths.iter().rev().copied()) };
            if needs_scan {
                append(&mut state.pending, changes);
                (changes, state.unsaved) = (state.pending.clone(), None);
            }

            let claims = Claims::read(scanner.config);
            let foreign = changes.by_path.extract_if(.., |path, change| {
                let is_beyond = |facts| effects::is_beyond(scanner, facts, path, change);
                is_person
                    || command.as_ref().is_some_and(is_beyond)
                    || !is_exact && claims.on(path, change, since) == Some(true)
            });
            open.note_foreign(Changes { by_path: foreign.collect() });
            let others = Store::conversations(&scanner.config.folder)?;
            let is_shared =
                !is_exact && others.iter().any(|other| other.open_request() != saved.open_request() && other.is_busy());
            for (path, change) in
                changes.by_path.iter_mut().filter(|(_, change)| !change.after.as_ref().is_some_and(Entry::is_folder))
            {
                change.unsure = is_shared
                    || command.as_ref().is_some_and(|facts| facts.background)
                    || !is_exact && claims.on(path, change, since).is_some();
            }
            let Some(facts) = command.filter(|_| !changes.by_path.is_empty()) else {
                return Ok((changes, Files::new()));
            };
            // With no history every file counts as the person's, which only asks more.
            let earlier = saved.requests().read().unwrap_or_default();
            let mut files = effects::checks(scanner, open, (earlier, &mut state.moved), &changes, &facts);
            // Another program's person has had their say on these.
            files.retain(|path, _| claims.on(path, &changes.by_path[path], since).is_none());
            Ok((changes, files))
        };
        let (mut changes, files) = self.with_store(context, look).await?;
        let written =
            changes.by_path.iter().filter(|(_, change)| change.after.as_ref().is_some_and(|it| !it.is_folder()));
        context.gate.layers().origins.add_changes(written.map(|(path, _)| decode(path)));
        let held = if let Author::Command { held, .. } = author { held } else { HeldFiles::default() };
        let Refused { paths: refused, reasons, agreed } = self.refused(files, &changes, held, context).await;
        let record = move |scanner: &FileScanner, _: &ConversationCheckpoints, state: &mut State| {
            let Some(open) = &mut state.open else { return Ok(None) };
            let undone = (!refused.is_empty()).then(|| recovery::put_back(scanner, open, &mut changes, refused.iter()));
            // A file that was put back has a new stamp, which the journal need not know: its content is as before.
            if !changes.by_path.is_empty() {
                Claims::add(scanner.config, &changes, is_exact);
            }
            open.note_own(changes);
            state.pending.by_path.retain(|_, _| !needs_scan);
            Ok(undone)
        };
        let Some(undone) = self.with_store(context, record).await? else { return Ok(Settled { note: None, agreed }) };
        let text = format!(
            "Not all of the command's changes were allowed: {}. {}",
            reasons.join("; "),
            recovery::describe(&undone)
        );
        context.event(Event::Warning { text: text.clone() });
        Ok(Settled { note: Some(format!("{text}\nIts other changes stay. Do not try to get around this.")), agreed })
    }

    /// The files whose changes may not stay, and why. The person is asked once, about all that need their word.
    async fn refused(&self, files: Files, changes: &Changes, held: HeldFiles, context: &CallContext) -> Refused {
        let (layers, [mut allowed, mut asked, mut denied]) = (context.gate.layers(), [(); 3].map(|()| Files::new()));
        for file in files {
            let mut file = Files::from([file]);
            let judgement = layers.judge(&effects::intent(&file));
            let group = match judgement.objection() {
                None if judgement.findings.is_empty() => continue,
                None => &mut allowed,
                Some(Verdict::Ask) => &mut asked,
                Some(_) => &mut denied,
            };
            group.extend(file.pop_first());
        }
        let mut refused = Refused::default();
        // The allowed ones pass the gate too, so that they are logged and fire their rules' updates.
        for (group, asks) in
            [(denied, false), (asked, true), (allowed, false)].into_iter().filter(|(group, _)| !group.is_empty())
        {
            let (folder, shown) = (self.config.folder.clone(), effects::with_folders(changes, group.keys()));
            let (mut intent, HeldFiles { paths, preview }) =
                (effects::intent(&group), if asks { held.clone() } else { HeldFiles::default() });
            intent.ask_reasons.extend(paths.iter().map(|path| format!("the policy asks before `{path}` is written")));
            let prepared = Prepared::new(intent, ()).previewed(move |_| {
                let store = Store::lock(&folder).map_err(|error| ToolError::Failed(error.to_string()))?;
                Ok(Preview::Diff(effects::preview(&store, &shown) + &preview, None))
            });
            // After Ctrl-C nobody is asked, but what needs no question still stays.
            let reason = tokio::select! {
                biased;
                permit = context.authorize(prepared) => permit.err().map(|refusal| refusal.reason),
                () = context.cancel.cancelled() => layers.judge(&effects::intent(&group)).objection().map(|_| "the user interrupted".to_owned()),
            };
            refused.agreed = refused.agreed.or(asks.then_some(reason.is_none()));
            refused.paths.extend(group.into_keys().filter(|_| reason.is_some()));
            refused.reasons.extend(reason);
        }
        refused
    }
}
