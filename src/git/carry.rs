//! Carries what commands changed in one private copy back to the real repository, as far as the gate allows.
//!
//! Invariant: without `git_write` nothing arrives. The local refs and the index of one command arrive together or not at all.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use super::adopt::Adopter;
use super::apply::{Application, Applied, OnConflict};
use super::carried::Carried;
use super::changed::Changed;
use super::copy::PrivateCopy;
use super::id::Id;
use super::inventory::Watcher;
use super::object_check::check_objects;
use super::parts::ref_of;
use super::quarantine::{Origin, Packer, Quarantine};
use super::query::SUBMODULE_MODE;
use super::refs::{self, Kind};
use super::repository::Repository;
use super::review::{Review, Reviewer};
use super::run::blocking;
use super::shallow::SHALLOW;
use super::step::Step;
use super::store::{Shown, as_judged};
use super::tracking;
use super::waiting::{SettingChanges, add_settings, sort_settings};
use super::witness::Witness;
use crate::common::call::{Call, GIT_MOVES_REF, GIT_WRITE, KEEP_CHANGES};
use crate::common::text::one_line;
use crate::executor::CallContext;
use crate::gate::{Intent, Prepared, Preview, Refusal, Scope};
use crate::host::Event;

const REST_CHANGED: &str = "git changed its record of files that it cannot change here, because they are hidden or lie \
    outside the workspace. The user's `git status` shows them as changed, and their `git restore PATH` brings up to date \
    those that they had not edited";

/// The command whose changes are carried back.
pub struct Occasion<'a> {
    pub context: &'a CallContext,
    pub witness: &'a dyn Witness,
    /// The `subcommand` as which a change is judged, unless a `git_write` has been allowed already.
    pub unjudged: Option<&'a str>,
    /// It names a git command that is meant to move refs, and has been judged for that.
    pub names_ref_work: bool,
    pub has_reached_remote: bool,
    pub has_pushed: bool,
    /// It is still running, so a lock in the copy may be in use.
    pub runs_on: bool,
}

/// Carries back the changes of one command, and adds what came of that to `carried`.
pub struct Carrier<'a> {
    pub repository: &'a Repository,
    pub occasion: &'a Occasion<'a>,
    pub packer: Packer<'a>,
    pub watcher: &'a Watcher,
    pub carried: &'a mut Carried,
}

impl Carrier<'_> {
    /// Reads the copy back, has the gate judge the change, and applies it.
    ///
    /// Gives the files of objects that the real store has gained. After an error the copy is of no further use.
    pub async fn carry(&mut self, copy: &mut PrivateCopy, shown: &Shown) -> io::Result<Vec<String>> {
        let Occasion { context, unjudged, .. } = *self.occasion;
        let root = self.repository.workspace.root();
        let mut changed = blocking(|| copy.read_back(root))?;
        let privilege = unjudged.map(|subcommand| Call::with(GIT_WRITE, "subcommand", subcommand));
        let may_write = privilege.as_ref().is_none_or(|call| context.gate.would_allow(&Intent::plain(call.clone())));
        // Git also stores objects when it only looks, as Git LFS does for `git status`. That is not worth a question.
        if !changed.is_change() && (changed.objects.is_empty() || !may_write) {
            self.note_dropped(&mut changed);
            return Ok(Vec::new());
        }
        let (harmless, mut waiting) = blocking(|| sort_settings(copy, &mut changed, root, false))?;
        let mut fetch = Step { has_pushed: self.occasion.has_pushed, ..Step::in_repository(copy.real.path()) };
        fetch.refs = tracking::confirm(copy, root, self.occasion.witness, &mut changed, &mut waiting).await?;
        let origin = if self.occasion.has_reached_remote { Origin::Fetched } else { Origin::Made };
        let mut quarantine = blocking(|| Quarantine::receive(self.packer, copy, &mut changed, origin))?;
        fetch.files.extend(quarantine.shallow.take().map(|moved| (SHALLOW.to_owned(), moved)));
        let fetched = changed.tracking.values().filter_map(|moved| moved.new.clone());
        let fetched = Vec::from_iter(fetched.filter(|id| !self.occasion.has_pushed && refs::target(id).is_none()));
        self.carried.new_objects.extend(quarantine.ids.iter().cloned());

        // What was fetched comes first, since the versions on an upstream need no question.
        let mut released = Vec::new();
        if may_write && !fetch.is_empty() {
            released = blocking(|| self.apply_fetch(copy, &quarantine, &mut fetch, &changed))?;
        }
        let review = blocking(|| self.review(copy, &quarantine, shown, &fetched, &mut changed))?;
        let privilege = privilege.filter(|_| changed.is_change() || !harmless.is_empty() || !waiting.is_empty());
        if let Some(refusal) = self.refusal(copy, privilege, &review, &changed).await {
            tracing::debug!(repository = ?copy.real.path(), asked = refusal.asked, "a change to a repository was refused");
            self.refuse(copy, &quarantine, &changed, &refusal);
            return Ok(released);
        }
        blocking(|| {
            released = self.apply_fetch(copy, &quarantine, &mut fetch, &changed)?;
            self.apply(copy, &mut changed, &harmless, review)?;
            // The real store has them now, and a false one must not stand before it.
            copy.remove_objects(&changed.objects)?;
            let adopter = Adopter { repository: self.repository, packer: self.packer, watcher: self.watcher };
            for module in &changed.modules {
                adopter.adopt(copy, module, &mut changed.dropped)?;
            }
            io::Result::Ok(())
        })?;
        self.note_dropped(&mut changed);
        if !waiting.is_empty() {
            self.carried.waiting.push(waiting);
        }
        Ok(released)
    }

    fn name(&self, copy: &PrivateCopy) -> String {
        one_line(&as_judged(self.repository.workspace.root(), copy.real.path()))
    }

    /// Tells the model of the first few changes that were left out.
    fn note_dropped(&mut self, changed: &mut Changed) {
        let mut dropped = std::mem::take(&mut changed.dropped);
        let more = dropped.drain(dropped.len().min(5)..).len();
        if more > 0 {
            dropped.push(format!("{more} more"));
        }
        if !dropped.is_empty() {
            self.carried.notes.push(format!("the user's repository does not get {}", one_line(&dropped.join("; "))));
        }
    }

    /// Works out the checks for the change, once its objects are known to be there.
    fn review(
        &self,
        copy: &PrivateCopy,
        quarantine: &Quarantine,
        shown: &Shown,
        fetched: &[Id],
        changed: &mut Changed,
    ) -> io::Result<Review> {
        let reviewer = Reviewer {
            repository: self.repository,
            real: &copy.real,
            quarantine,
            shown,
            layers: &self.occasion.context.gate.layers(),
            witness: self.occasion.witness,
            checkouts: &copy.location.checkouts,
            top: copy.location.main_checkout(self.repository.workspace.root()).map(|(_, top)| top.as_path()),
            hooks: &self.repository.user_config().hooks,
            fetched,
        };
        check_objects(&copy.real, quarantine, changed)?;
        reviewer.review(changed)
    }

    /// Why the gate refuses the change, if it does.
    async fn refusal(
        &self,
        copy: &PrivateCopy,
        privilege: Option<Call>,
        review: &Review,
        changed: &Changed,
    ) -> Option<Refusal> {
        let context = self.occasion.context;
        let mut intent = Intent::indirect(Call::with(KEEP_CHANGES, "files", self.name(copy)));
        intent.checks.clone_from(&review.checks);
        intent.ask_reasons.clone_from(&review.ask_reasons);
        intent.deny_reasons.clone_from(&review.deny_reasons);
        let moved = changed.step.moved_refs().map(|(name, _)| name.as_str());
        let moved = Vec::from_iter(moved.filter(|name| self.is_local_work(name)));
        if !moved.is_empty() && !self.occasion.names_ref_work {
            // With the names, a yes to a switch of branches is no yes to a later commit.
            let call = Call::with(GIT_WRITE, "subcommand", GIT_MOVES_REF).arg("refs", moved);
            intent = intent.check(call, Scope::TaskDenials);
        }
        if let Some(call) = privilege {
            intent = intent.check(call, Scope::All);
        }
        let judgement = context.gate.layers().judge(&intent);
        if judgement.findings.is_empty() {
            return None;
        }
        let text = format!("The command changed {}.\n{}", one_line(&summary(&changed.step)), review.text);
        let prepared = Prepared::new(intent, ()).previewed(move |_| Ok(Preview::Diff(text.clone(), None)));
        // After Ctrl-C nobody is asked, but what needs no question still arrives.
        tokio::select! {
            biased;
            permit = context.authorize(prepared) => permit.err(),
            () = context.cancel.cancelled() => judgement.objection().map(|_| Refusal::denied("the user interrupted".to_owned())),
        }
    }

    /// Whether moving this ref is the command's own doing.
    fn is_local_work(&self, name: &str) -> bool {
        match Kind::of(name) {
            Kind::Head | Kind::Branch | Kind::Notes => true,
            // A fetch brings the remote's tags along.
            Kind::Tag => !self.occasion.has_reached_remote,
            _ => false,
        }
    }

    /// Tells of the refusal, and notes the files that git wrote for the change, so that they are put back with it.
    fn refuse(&mut self, copy: &PrivateCopy, quarantine: &Quarantine, changed: &Changed, refusal: &Refusal) {
        let Refusal { reason, asked, .. } = refusal;
        self.carried.was_declined |= *asked;
        for (checkout, changes) in &changed.step.entries {
            let Some(top) = copy.location.checkouts.get(checkout) else { continue };
            for change in changes {
                // A content that the repository has never had is the command's own work, and stays as a file.
                let is_own = change.new.iter().any(|entry| quarantine.ids.contains(&entry.id()));
                // A submodule's files go with its own repository.
                let is_submodule = change.old.iter().any(|entry| entry.mode == SUBMODULE_MODE);
                if !is_own && !is_submodule {
                    self.carried.displaced.insert(top.join(OsStr::from_bytes(&change.path.0)));
                }
            }
        }
        self.carried.displaced.extend(changed.removed_trees.iter().cloned());
        let text = format!(
            "The command's change to {} was not allowed, so git is as it was before: {reason}.",
            one_line(&summary(&changed.step))
        );
        self.occasion.context.event(Event::Warning { text: text.clone() });
        self.carried.notes.push(format!("{text} Do not try to get around this."));
    }

    /// Adds the objects, and moves the remote-tracking refs unless that has been done.
    fn apply_fetch(
        &self,
        copy: &mut PrivateCopy,
        quarantine: &Quarantine,
        fetch: &mut Step,
        changed: &Changed,
    ) -> io::Result<Vec<String>> {
        let released = quarantine.release(copy.real.path())?;
        let step = std::mem::replace(fetch, Step::in_repository(copy.real.path()));
        let mut reflogs = changed.reflogs.clone();
        reflogs.retain(|path, _| step.refs.contains_key(&ref_of(path)));
        if !step.is_empty() {
            self.repository.versions().note(&step, [].into_iter())?;
            // A ref that the person has fetched meanwhile is as true as ours.
            Application { reflogs: &reflogs, ..Application::of(&step, OnConflict::KeepAside, "progent: fetch") }
                .run(&mut copy.real)?;
        }
        Ok(released)
    }

    /// Writes the allowed change to the real repository, and remembers it for `/undo`.
    fn apply(
        &mut self,
        copy: &mut PrivateCopy,
        changed: &mut Changed,
        harmless: &SettingChanges,
        review: Review,
    ) -> io::Result<()> {
        let mut step = std::mem::take(&mut changed.step);
        step.made = review.made;
        step.has_pushed = self.occasion.has_pushed;
        add_settings(self.repository, &copy.real, harmless, &mut step)?;
        changed.reflogs.retain(|path, _| Kind::of(&ref_of(path)) != Kind::Tracking);
        if step.is_empty() && changed.reflogs.is_empty() {
            return Ok(());
        }
        if !step.entries.is_empty() {
            self.occasion.witness.before_index_changes();
        }
        let versions = self.repository.versions();
        versions.note(&step, [].into_iter())?;
        let written = changed.indexes.iter().map(|(checkout, index)| (checkout.clone(), index.modified)).collect();
        let application = Application::of(&step, OnConflict::KeepAside, "progent: a command's change");
        let applied = Application { reflogs: &changed.reflogs, written, ..application }.run(&mut copy.real)?;
        if !applied.kept.is_empty() {
            let mut kept = applied.done.clone();
            kept.refs.retain(|name, _| !step.refs.contains_key(name));
            versions.note(&kept, [].into_iter())?;
        }
        for (checkout, index) in &changed.indexes {
            if index.source.is_some() && applied.whole_indexes.get(checkout) == index.source.as_ref() {
                copy.keep_index(checkout)?;
            }
        }
        for (file, version) in review.agreed {
            versions.agree(file, version);
        }
        for top in changed.removed_trees.drain(..) {
            versions.agree(top, None);
        }
        self.tell(copy, &applied);
        self.carried.steps.extend(applied.done.undoable());
        Ok(())
    }

    /// Warns the person and the model where the real repository has not become what the command saw.
    fn tell(&mut self, copy: &PrivateCopy, applied: &Applied) {
        let Applied { done, conflicts, kept, .. } = applied;
        let mut warnings = Vec::new();
        for (checkout, masking) in &copy.maskings {
            let mut changes = done.entries.get(checkout).into_iter().flatten();
            if warnings.is_empty() && changes.any(|change| masking.covers(&change.path.0)) {
                warnings.push(REST_CHANGED.to_owned());
            }
        }
        if !conflicts.is_empty() {
            let names = one_line(&Vec::from_iter(conflicts.iter().take(10).cloned()).join(", "));
            let mut text = format!(
                "the user has changed or is using {names} in git, so the command's change there was not applied"
            );
            if !kept.is_empty() {
                text += &format!(". Its commits are kept on the branch {}", kept.join(" and "));
            }
            warnings.push(text);
        }
        for text in warnings {
            self.occasion.context.event(Event::Warning { text: text.clone() });
            self.carried.notes.push(text);
        }
    }
}

/// What a step changes, in a few words.
fn summary(step: &Step) -> String {
    let lasting = step.moved_refs().map(|(name, _)| name.as_str()).filter(|name| Kind::of(name) != Kind::Progress);
    let mut parts = Vec::from_iter(lasting.take(10));
    if !step.entries.is_empty() {
        parts.push("the index");
    }
    if parts.is_empty() { "the repository".to_owned() } else { parts.join(", ") }
}
