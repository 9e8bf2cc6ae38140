//! Carries what commands changed in one private copy back to the real repository, as far as the gate allows.
//!
//! Invariant: without `git_write` nothing arrives. The local refs and the index of one command arrive together or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::apply::{Application, Applied, OnConflict};
use super::copy::PrivateCopy;
use super::find::Location;
use super::folder::Content;
use super::id::Id;
use super::inventory::Watcher;
use super::parts::ref_of;
use super::quarantine::{Origin, Quarantine};
use super::read_back::Changed;
use super::real::Real;
use super::refs::{self, Kind};
use super::repository::Repository;
use super::review::{Review, Reviewer, check_objects};
use super::run::blocking;
use super::settings::{Owner, Settings};
use super::step::{Move, RefMoves, Step};
use super::store::{Shown, as_judged};
use super::tracking::{self, Advertised};
use super::waiting::{SettingChanges, Waiting, add_settings};
use super::witness::Witness;
use crate::common::call::{Call, GIT_WRITE};
use crate::common::text::one_line;
use crate::executor::CallContext;
use crate::gate::{Intent, Prepared, Preview, Refusal, Scope};
use crate::host::Event;
use crate::sandbox::Mounts;

const REST_CHANGED: &str = "git changed its record of files that it cannot change here, because they are hidden or lie \
    outside the workspace. The user's `git status` shows them as changed, and their `git restore PATH` brings up to date \
    those that they had not edited";
/// Where git finds a copy while its objects are packed.
const PACKED_FROM: &str = "/sandbox/repository";

/// The command whose changes are carried back.
pub struct Occasion<'a> {
    pub context: &'a CallContext,
    pub witness: &'a dyn Witness,
    /// The `subcommand` as which a change is judged, unless a `git_write` has been allowed already.
    pub unjudged: Option<&'a str>,
    pub has_reached_remote: bool,
    pub has_pushed: bool,
    /// It is still running, so a lock in the copy may be in use.
    pub runs_on: bool,
}

/// What came of it. Paths are absolute.
#[derive(Default)]
pub struct Carried {
    /// For the model.
    pub notes: Vec<String>,
    pub steps: Vec<Step>,
    /// The person has said no to a change.
    pub was_declined: bool,
    /// The files that git checked out or removed for a change that was refused.
    pub displaced: BTreeSet<PathBuf>,
    pub has_new_objects: bool,
    pub(super) waiting: Vec<Waiting>,
}

pub struct Carrier<'a> {
    pub repository: &'a Repository,
    pub occasion: &'a Occasion<'a>,
    pub run_folder: &'a Path,
    pub watcher: &'a Watcher,
    /// The stores of all copies.
    pub stores: &'a Mounts,
    pub carried: &'a mut Carried,
}

impl Carrier<'_> {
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
        let (harmless, mut waiting) = blocking(|| self.sort_settings(copy, &mut changed, false))?;
        let mut fetch = Step { has_pushed: self.occasion.has_pushed, ..Step::in_repository(copy.real.path()) };
        self.confirm_tracking(copy, &mut changed, &mut fetch, &mut waiting).await?;
        let origin = if self.occasion.has_reached_remote { Origin::Fetched } else { Origin::Made };
        let quarantine = blocking(|| self.receive(copy, &mut changed, &mut fetch, origin))?;
        let fetched = fetch.refs.values().chain(waiting.tracking.values()).filter_map(|moved| moved.new.clone());
        let fetched = Vec::from_iter(fetched.filter(|id| !self.occasion.has_pushed && refs::target(id).is_none()));
        self.carried.has_new_objects |= !quarantine.ids.is_empty();

        // What was fetched comes first, since the versions on an upstream need no question.
        let mut released = Vec::new();
        if may_write && !fetch.is_empty() {
            released = blocking(|| self.apply_fetch(copy, &quarantine, &mut fetch, &changed))?;
        }
        let review = blocking(|| self.review(copy, &quarantine, shown, &fetched, &mut changed))?;
        let privilege = privilege.filter(|_| changed.is_change() || !harmless.is_empty() || !waiting.is_empty());
        if let Some(refusal) = self.refusal(copy, privilege, &review, &changed).await {
            self.refuse(copy, &quarantine, &changed, &refusal);
            return Ok(released);
        }
        blocking(|| {
            released = self.apply_fetch(copy, &quarantine, &mut fetch, &changed)?;
            self.apply(copy, &mut changed, &harmless, review)?;
            // The real store has them now, and a false one must not stand before it.
            copy.remove_objects(&changed.objects)?;
            changed.modules.iter().try_for_each(|module| self.adopt(copy, module))
        })?;
        self.note_dropped(&mut changed);
        self.carried.waiting.extend((!waiting.is_empty()).then_some(waiting));
        Ok(released)
    }

    fn name(&self, copy: &PrivateCopy) -> String {
        one_line(&as_judged(self.repository.workspace.root(), copy.real.path()))
    }

    fn note_dropped(&mut self, changed: &mut Changed) {
        let mut dropped = std::mem::take(&mut changed.dropped);
        let more = dropped.drain(dropped.len().min(5)..).len();
        dropped.extend((more > 0).then(|| format!("{more} more")));
        let note = || format!("the user's repository does not get {}", one_line(&dropped.join("; ")));
        self.carried.notes.extend((!dropped.is_empty()).then(note));
    }

    /// Parts the changed settings into the harmless ones, and those that wait for a yes along with the hooks.
    fn sort_settings(
        &self,
        copy: &PrivateCopy,
        changed: &mut Changed,
        is_new: bool,
    ) -> io::Result<(SettingChanges, Waiting)> {
        let hooks = std::mem::take(&mut changed.hooks);
        let mut waiting = Waiting { repository: copy.real.path().to_owned(), hooks, ..Waiting::default() };
        let mut harmless = SettingChanges::new();
        for (file, changes) in std::mem::take(&mut changed.settings) {
            let remotes = if is_new { settings_in(copy)? } else { copy.real.settings()? }.remotes();
            let owner = Owner {
                git_folder: &copy.location.folder,
                workspace: self.repository.workspace.root(),
                remotes,
                is_new,
            };
            for change in changes {
                let group = if owner.is_harmless(&change) { &mut harmless } else { &mut waiting.settings };
                group.entry(file.clone()).or_default().push(change);
            }
        }
        Ok((harmless, waiting))
    }

    /// Leaves in `changed.tracking` only what the remotes confirm, and gives each of those to `fetch` or `waiting`.
    async fn confirm_tracking(
        &self,
        copy: &PrivateCopy,
        changed: &mut Changed,
        fetch: &mut Step,
        waiting: &mut Waiting,
    ) -> io::Result<()> {
        let moves = std::mem::take(&mut changed.tracking);
        let settings = waiting.settings.values().flatten().filter(|change| change.key.ends_with(".url"));
        let edited =
            BTreeMap::from_iter(settings.filter_map(|it| Some((it.subject("remote")?.to_owned(), it.new.clone()))));
        let remotes = if moves.is_empty() { BTreeSet::new() } else { copy.real.settings()?.remotes() };
        let mut advertised: BTreeMap<&String, Vec<Advertised>> = BTreeMap::new();
        for (name, moved) in &moves {
            let Some((remote, branch)) = tracking::owner(name, remotes.iter().chain(edited.keys())) else {
                changed.dropped.push(format!("{name}, which belongs to no remote"));
                continue;
            };
            let mut is_confirmed = edited.contains_key(remote) && tracking::follows_remote(branch, moved, &moves);
            if !is_confirmed && !advertised.contains_key(remote) {
                advertised.insert(remote, self.ask_remote(copy, remote, edited.get(remote)).await);
            }
            is_confirmed |= advertised.get(remote).into_iter().flatten().any(|it| it.confirms(remote, branch, moved));
            if !is_confirmed {
                changed.dropped.push(format!("the change to {name}, which {remote} does not confirm"));
                continue;
            }
            let group: &mut RefMoves =
                if edited.contains_key(remote) { &mut waiting.tracking } else { &mut fetch.refs };
            group.insert(name.clone(), moved.clone());
            changed.tracking.insert(name.clone(), moved.clone());
        }
        changed
            .reflogs
            .retain(|path, _| Kind::of(&ref_of(path)) != Kind::Tracking || fetch.refs.contains_key(&ref_of(path)));
        Ok(())
    }

    /// The refs at each of the remote's addresses that the command has reached.
    async fn ask_remote(&self, copy: &PrivateCopy, remote: &str, new_urls: Option<&Vec<String>>) -> Vec<Advertised> {
        let listed =
            |way: &str| copy.real.git.lines(&["remote", "get-url", "--all", way, "--", remote], "").unwrap_or_default();
        let urls = new_urls.cloned().unwrap_or_else(|| [listed("--no-push"), listed("--push")].concat());
        let root = self.repository.workspace.root();
        let folder = copy.location.main_checkout(root).map_or(copy.real.path(), |(_, top)| top);
        let mut advertised = Vec::new();
        for url in BTreeSet::from_iter(urls) {
            advertised
                .extend(self.occasion.witness.refs_at(&url, folder).await.map(|listed| Advertised::parse(&listed)));
        }
        advertised
    }

    /// Also moves the change of `shallow` to `fetch`, since the objects make no sense without it.
    fn receive(
        &self,
        copy: &PrivateCopy,
        changed: &mut Changed,
        fetch: &mut Step,
        origin: Origin,
    ) -> io::Result<Quarantine> {
        let boundary = |list: &Option<Content>| {
            BTreeSet::from_iter(list.iter().flat_map(|it| Vec::from_iter(it.text().lines().map(str::to_owned))))
        };
        let as_file = |ids: &BTreeSet<Id>| Content::file(super::run::as_lines(ids));
        let shallow = changed.step.files.remove("shallow");
        let [old, new] = shallow.as_ref().map(|moved| [&moved.old, &moved.new].map(boundary)).unwrap_or_default();
        let mut quarantine =
            Quarantine::new(copy, self.run_folder, shallow.as_ref().map(|_| as_file(&(&old | &new))).as_ref())?;
        let confined = || {
            let mut mounts = self.stores.clone();
            mounts.show_as(&copy.folder.path, Path::new(PACKED_FROM));
            let mut git = self.occasion.witness.confined_git(mounts)?;
            git.env("GIT_DIR", PACKED_FROM).env("GIT_WORK_TREE", PACKED_FROM).env("GIT_NO_LAZY_FETCH", "1");
            Ok(git)
        };
        quarantine.receive(copy, &changed.objects, origin, confined)?;
        if let Some(shallow) = shallow {
            // Cutting the history at a commit that the person has would let git prune all before it.
            let is_due = |id: &Id| old.contains(id) || quarantine.ids.contains(id) || origin == Origin::Cloned;
            let kept = BTreeSet::from_iter(new.into_iter().filter(is_due));
            quarantine.set_shallow(&as_file(&kept))?;
            // It fails if a commit that is to have parents again lacks them.
            quarantine.git.commits(old.difference(&kept), [])?;
            let new = (!kept.is_empty()).then(|| as_file(&kept));
            fetch.files.extend((kept != old).then(|| ("shallow".to_owned(), Move { old: shallow.old, new })));
        }
        Ok(quarantine)
    }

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
        let mut intent = Intent::indirect(Call::with("keep_changes", "files", self.name(copy)));
        intent.checks.clone_from(&review.checks);
        intent.deny_reasons.clone_from(&review.deny_reasons);
        let intent = privilege.into_iter().fold(intent, |intent, call| intent.check(call, Scope::All));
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

    fn refuse(
        &mut self,
        copy: &PrivateCopy,
        quarantine: &Quarantine,
        changed: &Changed,
        Refusal { reason, asked, .. }: &Refusal,
    ) {
        self.carried.was_declined |= *asked;
        for (checkout, changes) in &changed.step.entries {
            let Some(top) = copy.location.checkouts.get(checkout) else { continue };
            // A content that the repository has never had is the command's own work, and stays as a file.
            let checked_out =
                changes.iter().filter(|it| it.new.iter().all(|entry| !quarantine.ids.contains(&entry.id())));
            self.carried.displaced.extend(checked_out.map(|change| top.join(OsStr::from_bytes(&change.path.0))));
        }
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
        review.agreed.into_iter().for_each(|(file, version)| versions.agree(file, version));
        changed.removed_trees.drain(..).for_each(|top| versions.agree(top, None));
        self.tell(copy, &applied);
        self.carried.steps.extend(applied.done.undoable());
        Ok(())
    }

    fn tell(&mut self, copy: &PrivateCopy, Applied { done, conflicts, kept, .. }: &Applied) {
        let is_masked = |(checkout, changes): (&String, &Vec<super::index::EntryChange>)| {
            copy.maskings
                .get(checkout)
                .is_some_and(|masking| changes.iter().any(|change| masking.covers(&change.path.0)))
        };
        let mut warnings = Vec::from_iter(done.entries.iter().any(is_masked).then(|| REST_CHANGED.to_owned()));
        if !conflicts.is_empty() {
            let names = one_line(&Vec::from_iter(conflicts.iter().take(10).cloned()).join(", "));
            let mut text = format!(
                "the user has changed or is using {names} in git, so the command's change there was not applied"
            );
            text.extend(
                (!kept.is_empty()).then(|| format!(". Its commits are kept on the branch {}", kept.join(" and "))),
            );
            warnings.push(text);
        }
        for text in warnings {
            self.occasion.context.event(Event::Warning { text: text.clone() });
            self.carried.notes.push(text);
        }
    }

    /// Makes a real git folder for a submodule that a command has cloned into the copy of its superproject.
    ///
    /// Its history is a stranger's, and is judged only as the files that are checked out.
    fn adopt(&mut self, parent: &PrivateCopy, module: &Path) -> io::Result<()> {
        let folder = parent.real.path().join(module);
        let above = folder.parent().unwrap_or(&folder);
        std::fs::create_dir_all(above)?;
        // It takes its name only when it is whole.
        let draft = tempfile::Builder::new().prefix(".progent-").tempdir_in(above)?;
        let source = parent.folder.dir.open_dir(module)?;
        let settings =
            Settings::parse(&parent.real.git, &parent.folder.bytes(module.join("config"))?.unwrap_or_default())?;
        let top = settings.get("core.worktree").and_then(|top| super::settings::spelt_out(&folder, Path::new(top)));
        let real = Real::create(self.repository.git(), draft.path(), settings.format())?;
        let location = Location {
            folder: folder.clone(),
            checkouts: [(String::new(), top.unwrap_or_default())].into(),
            is_writable: true,
        };
        let source = super::folder::Folder { path: parent.folder.path.join(module), dir: source };
        let mut copy = PrivateCopy::new(location, real, source, self.watcher)?;
        copy.refs = copy.real.refs()?;
        copy.is_touched()?;

        let mut changed = copy.read_back(self.repository.workspace.root())?;
        let (harmless, waiting) = self.sort_settings(&copy, &mut changed, true)?;
        changed.dropped.extend(waiting.names());
        let mut step = Step::in_repository(&folder);
        let quarantine = self.receive(&copy, &mut changed, &mut step, Origin::Cloned)?;
        changed.step.refs.append(&mut changed.tracking);
        changed.step.files.append(&mut step.files);
        check_objects(&copy.real, &quarantine, &mut changed)?;
        quarantine.release(draft.path())?;
        changed.step.repository.clone_from(&folder);
        add_settings(self.repository, &copy.real, &harmless, &mut changed.step)?;
        self.repository.versions().note(&changed.step, [].into_iter())?;
        Application { reflogs: &changed.reflogs, ..Application::of(&changed.step, OnConflict::Stop, "progent: clone") }
            .run(&mut copy.real)?;
        std::fs::set_permissions(draft.path(), above.metadata()?.permissions())?;
        std::fs::rename(draft.path(), &folder)?;

        copy.real = Real::open(self.repository.git(), &folder)?;
        self.note_dropped(&mut changed);
        changed.modules.iter().try_for_each(|inner| self.adopt(&copy, inner))
    }
}

fn settings_in(copy: &PrivateCopy) -> io::Result<Settings> {
    Settings::parse(&copy.real.git, &copy.folder.bytes("config")?.unwrap_or_default())
}

/// What a step changes, in a few words.
fn summary(step: &Step) -> String {
    let lasting = step.moved_refs().map(|(name, _)| name.as_str()).filter(|name| Kind::of(name) != Kind::Progress);
    let parts = Vec::from_iter(lasting.take(10).chain((!step.entries.is_empty()).then_some("the index")));
    if parts.is_empty() { "the repository".to_owned() } else { parts.join(", ") }
}
