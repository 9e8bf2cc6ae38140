//! Spells out a change to a repository as calls for the gate: `write_file` for the paths that new commits and index
//! entries change, and `remove` for the refs that lose commits.
//!
//! Invariant: it reads only the real repository and the quarantine, which no command can change.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::folder::Content;
use super::id::{Id, is_id, is_null};
use super::parts::{STASH, STASH_LOG};
use super::quarantine::Quarantine;
use super::query::{Commit, SUBMODULE_MODE, Version};
use super::read_back::Changed;
use super::real::Real;
use super::refs::{self, Kind, Refs};
use super::repository::Repository;
use super::step::Move;
use super::store::{Shown, as_judged};
use super::witness::Witness;
use crate::common::call::{Call, REMOVE, WRITE_FILE};
use crate::common::text::{clip, count, one_line};
use crate::gate::{Check, Layers, Scope};
use crate::policy::Verdict;

const MAX_LISTED: usize = 10;

#[derive(Default)]
pub struct Review {
    pub checks: Vec<Check>,
    /// Why no answer can allow it.
    pub deny_reasons: Vec<String>,
    /// For the question.
    pub text: String,
    /// The commits that the command has put on a ref, and that were on none.
    pub made: Vec<Id>,
    /// If the change is allowed, these versions need no second question as files. Paths are absolute.
    pub agreed: Vec<(PathBuf, Option<Id>)>,
}

pub struct Reviewer<'a> {
    pub repository: &'a Repository,
    pub real: &'a Real,
    pub quarantine: &'a Quarantine,
    pub shown: &'a Shown,
    pub layers: &'a Layers,
    pub witness: &'a dyn Witness,
    /// The top of each checkout, and the one by which commits are judged.
    pub checkouts: &'a BTreeMap<String, PathBuf>,
    pub top: Option<&'a Path>,
    /// The tips that the command has fetched.
    pub fetched: &'a [Id],
}

fn id_in(value: &Option<String>) -> Option<&Id> {
    value.as_ref().filter(|value| is_id(value))
}

fn stashes(list: &Option<Content>) -> Vec<Id> {
    let entries = list.as_ref().and_then(|list| refs::entries_in(list.bytes()));
    entries.into_iter().flatten().map(|entry| entry.new).collect()
}

/// Fails if the change names an object that is missing or of the wrong kind. Such a reflog is only left out.
pub fn check_objects(real: &Real, quarantine: &Quarantine, changed: &mut Changed) -> io::Result<()> {
    let mut wanted: Vec<(Id, &str)> = Vec::new();
    for (name, moved) in changed.step.moved_refs() {
        let kind = if matches!(Kind::of(name), Kind::Tag | Kind::Progress) { "" } else { "commit" };
        wanted.extend(id_in(&moved.new).map(|id| (id.clone(), kind)));
    }
    let entries = changed.step.entries.values().flatten().flat_map(|change| &change.new);
    let blobs = entries.filter(|entry| entry.mode != SUBMODULE_MODE && !real.is_partial);
    wanted.extend(blobs.map(|entry| (entry.id(), "blob")));
    let logged = |reflog: &[u8]| {
        let entries = refs::entries_in(reflog).into_iter().flatten();
        Vec::from_iter(entries.flat_map(|entry| [entry.old, entry.new]).filter(|id| !is_null(id)))
    };
    let stash_list = changed.step.files.get(STASH_LOG).and_then(|list| list.new.as_ref());
    wanted.extend(stash_list.into_iter().flat_map(|list| logged(list.bytes())).map(|id| (id, "commit")));

    let in_reflogs = changed.reflogs.values().flat_map(|added| logged(added));
    let all = BTreeSet::from_iter(wanted.iter().map(|(id, _)| id.clone()).chain(in_reflogs));
    let found = quarantine.git.objects(&all)?.into_iter().flatten();
    let kinds = BTreeMap::from_iter(found.map(|object| (object.id, object.kind)));
    changed.reflogs.retain(|_, added| logged(added).iter().all(|id| kinds.contains_key(id)));
    if let Some((id, _)) = wanted.iter().find(|(id, kind)| kinds.get(id).is_none_or(|found| !found.starts_with(kind))) {
        return Err(io::Error::other(format!("the object {id} is missing, or of the wrong kind")));
    }
    if real.is_partial {
        let tips = super::run::as_lines(changed.step.moved_refs().filter_map(|(_, moved)| id_in(&moved.new)));
        let arguments = ["rev-list", "--objects", "--quiet", "--exclude-promisor-objects", "--stdin"];
        quarantine.git.patient().output(&arguments, tips)?;
    }
    Ok(())
}

impl Reviewer<'_> {
    pub fn review(&self, changed: &Changed) -> io::Result<Review> {
        let mut review = Review::default();
        let commits = self.new_commits(changed)?;
        review.made = commits.iter().map(|commit| commit.id.clone()).collect();
        let committed = self.quarantine.git.versions(&review.made)?;
        if let Some(top) = self.top {
            self.judge_paths(top, BTreeSet::from_iter(&committed), None, &mut review)?;
        }
        self.refuse_placeholders(self.top, &committed, &mut review);

        let stash = changed.step.files.get(STASH_LOG);
        let [old_stashes, new_stashes] = stash.map(|list| [&list.old, &list.new].map(stashes)).unwrap_or_default();
        let pushed = new_stashes.iter().filter(|id| !old_stashes.contains(id));
        // What a stash holds is judged as files when it comes back.
        let stashed = self.quarantine.git.commits(pushed, self.known(changed).chain(&review.made))?;
        self.refuse_placeholders(
            self.top,
            &self.quarantine.git.versions(stashed.iter().map(|it| &it.id))?,
            &mut review,
        );

        for (checkout, top) in self.checkouts {
            self.judge_index(changed, checkout, top, &committed, &mut review)?;
        }
        let dropped = Vec::from_iter(old_stashes.into_iter().filter(|id| !new_stashes.contains(id)));
        self.judge_losses(changed, &commits, dropped, &mut review)?;
        Ok(review)
    }

    /// The tips of all that was there before. A stash is left out, since its paths were never judged.
    fn known<'b>(&'b self, changed: &'b Changed) -> impl Iterator<Item = &'b Id> {
        let counts = |name: &str| !matches!(Kind::of(name), Kind::Stash | Kind::Progress);
        changed
            .refs_before
            .iter()
            .filter(move |(name, id)| counts(name) && is_id(id))
            .map(|(_, id)| id)
            .chain(self.fetched)
    }

    fn new_commits(&self, changed: &Changed) -> io::Result<Vec<Commit>> {
        let judged = || {
            changed
                .step
                .refs
                .iter()
                .filter(|(name, _)| !matches!(Kind::of(name), Kind::Stash | Kind::Progress | Kind::Notes))
        };
        let tips = Vec::from_iter(judged().filter(|(_, it)| it.is_change()).filter_map(|(_, it)| id_in(&it.new)));
        // Naming thousands of refs to git takes long, and the usual commit builds on one that has just moved.
        if tips.iter().all(|id| self.quarantine.ids.contains(*id)) {
            let near = judged().filter_map(|(_, moved)| id_in(&moved.old)).chain(self.fetched);
            let commits = self.quarantine.git.commits(tips.iter().copied(), near)?;
            if commits.iter().all(|commit| self.quarantine.ids.contains(&commit.id)) {
                return Ok(commits);
            }
        }
        let known = HashSet::<&Id>::from_iter(self.known(changed));
        self.quarantine.git.commits(tips.into_iter().filter(|id| !known.contains(id)), known.iter().copied())
    }

    fn name(&self, file: &Path) -> String {
        as_judged(self.repository.workspace.root(), file)
    }

    fn refuse_placeholders(&self, top: Option<&Path>, versions: &[Version], review: &mut Review) {
        if versions.is_empty() {
            return;
        }
        let placeholders = self.shown.placeholders(self.real.format);
        for (path, id) in versions.iter().filter_map(|version| Some((&version.path, version.id.as_ref()?))) {
            let name = || self.name(&top.unwrap_or(self.repository.workspace.root()).join(path));
            let why = if placeholders.contains(id) {
                "would hold the placeholder of a hidden file, in the place of its content"
            } else if self.shown.hidden.contains(id) && !self.layers.hides(&name()) {
                "would hold the content of a hidden file"
            } else {
                continue;
            };
            review
                .deny_reasons
                .extend((review.deny_reasons.len() < MAX_LISTED).then(|| format!("`{}` {why}", one_line(&name()))));
        }
    }

    /// With `head`, the versions are index entries, and those that it has too are judged with their commit.
    fn judge_paths(
        &self,
        top: &Path,
        versions: BTreeSet<&Version>,
        head: Option<&Id>,
        review: &mut Review,
    ) -> io::Result<()> {
        for Version { path, id, .. } in versions {
            let file = top.join(path);
            let name = self.name(&file);
            if self.layers.write_verdict(&name, None) == Verdict::Allow
                || head.is_some() && self.quarantine.git.at_path(head, path)? == [id.clone()]
                || self.is_as_on_disk(&file, id.as_ref())
                || self.is_staged_secret(path, id.as_ref())?
                || self.repository.versions().has(self.real, path, id.as_slice())?
                || review.agreed.contains(&(file.clone(), id.clone()))
            {
                continue;
            }
            let scope = Scope::Change { task: false, asks_lifted: false };
            review.checks.push(Check { call: Call::with(WRITE_FILE, "file_path", &*name), scope });
            let place = if head.is_some() { "The index" } else { "A new commit" };
            review.text +=
                &format!("{place} {} {}\n", if id.is_some() { "has a new" } else { "removes" }, one_line(&name));
            // A hidden file's content must not reach the audit log.
            if let Some(id) = id.as_ref().filter(|_| !self.layers.hides(&name)) {
                // A submodule's commit is no blob, and has no text.
                let new = self.quarantine.git.output(&["cat-file", "blob", id], "").unwrap_or_default();
                let old = self.witness.file_before(&file).ok().flatten().unwrap_or_default();
                review.text += &crate::common::diff::Diff::between(&old, &new).hunks;
            }
            review.agreed.push((file, id.clone()));
        }
        Ok(())
    }

    /// What the file held before the command has been allowed, or is the person's own. A revealed file stays uncommitted.
    fn is_as_on_disk(&self, file: &Path, id: Option<&Id>) -> bool {
        let holds = |content: Option<&[u8]>| self.real.format.holds(id, content);
        let is_approved = || self.witness.is_approved(file) && self.is_on_disk(file, id);
        (id.is_none() || !self.layers.hides(&self.name(file)))
            && (self.witness.file_before(file).is_ok_and(|content| holds(content.as_deref())) || is_approved())
    }

    /// Only the person can have staged a version of a hidden file, and a commit must not fail for that.
    fn is_staged_secret(&self, path: &Path, id: Option<&Id>) -> io::Result<bool> {
        let Some(id) = id.filter(|id| self.shown.hidden.contains(*id)) else { return Ok(false) };
        let staged = self.checkouts.keys().map(|checkout| self.real.git_in(checkout).at_path([&":0".to_owned()], path));
        Ok(staged.collect::<io::Result<Vec<_>>>()?.concat().contains(&Some(id.clone())))
    }

    fn is_on_disk(&self, file: &Path, id: Option<&Id>) -> bool {
        Content::at(file).is_ok_and(|content| self.real.format.holds(id, content.as_ref().map(Content::bytes)))
    }

    fn judge_index(
        &self,
        changed: &Changed,
        checkout: &str,
        top: &Path,
        committed: &[Version],
        review: &mut Review,
    ) -> io::Result<()> {
        let mut versions = Vec::new();
        for change in changed.step.entries.get(checkout).into_iter().flatten() {
            let path = PathBuf::from(OsStr::from_bytes(&change.path.0));
            let is_new = |entry: &&super::index::Entry| {
                change.old.iter().all(|old| old.id() != entry.id() || old.mode != entry.mode)
            };
            let entries = change.new.iter().filter(is_new);
            versions.extend(entries.map(|entry| Version {
                path: path.clone(),
                id: Some(entry.id()),
                mode: entry.mode,
            }));
            versions.extend(change.new.is_empty().then_some(Version { path, id: None, mode: 0 }));
        }
        let refs_after = refs_after(changed);
        let head = format!("{checkout}HEAD");
        let [old_head, new_head] = [&changed.refs_before, &refs_after].map(|refs| refs::resolve(refs, &head));
        let unborn = String::new();
        self.refuse_placeholders(Some(top), &versions, review);
        self.judge_paths(top, BTreeSet::from_iter(&versions), Some(new_head.unwrap_or(&unborn)), review)?;

        // A file that goes because the new `HEAD` lacks it is not the command's doing, unless its own commit removed it.
        for Version { path, .. } in versions.iter().filter(|version| version.id.is_none() && old_head != new_head) {
            let file = top.join(path);
            let is_guarded = self.layers.write_verdict(&self.name(&file), None) == Verdict::Ask
                || self.repository.obeys(&self.repository.user_config().hooks, &file, false);
            if is_guarded
                && committed.iter().all(|it| it.path != *path)
                && self.quarantine.git.at_path(new_head, path)? == [None]
            {
                review.agreed.push((file, None));
            }
        }
        Ok(())
    }

    fn judge_losses(
        &self,
        changed: &Changed,
        new: &[Commit],
        dropped_stashes: Vec<Id>,
        review: &mut Review,
    ) -> io::Result<()> {
        let git = &self.quarantine.git;
        let built_on = HashSet::<&Id>::from_iter(new.iter().flat_map(|commit| &commit.parents));
        let is_held = |name: &str| matches!(Kind::of(name), Kind::Branch | Kind::Tag | Kind::Notes);
        let moved = changed.step.moved_refs().filter(|(name, _)| is_held(name));
        let mut at_stake = Vec::from_iter(moved.map(|(name, moved)| (name.as_str(), moved.clone())));
        // A detached `HEAD` holds its commits only until the next switch.
        let has_detached_head =
            changed.step.refs.iter().any(|(name, it)| Kind::of(name) == Kind::Head && id_in(&it.new).is_some());
        at_stake.retain(|(_, moved)| id_in(&moved.old).is_some_and(|old| has_detached_head || !built_on.contains(old)));
        at_stake.extend(dropped_stashes.into_iter().map(|id| (STASH, Move { old: Some(id), new: None })));
        if at_stake.is_empty() {
            return Ok(());
        }
        let refs_after = refs_after(changed);
        let stash_list =
            changed.step.files.get(STASH_LOG).map_or_else(|| self.real.read(STASH_LOG), |it| Ok(it.new.clone()))?;
        let remaining = stashes(&stash_list);
        let holders = refs_after.iter().filter(|(name, id)| Kind::of(name).is_lasting() && is_id(id)).map(|(_, id)| id);
        let holders = Vec::from_iter(holders.chain(&remaining).chain(self.fetched));
        let own_commits = HashSet::<Id>::from_iter(self.witness.own_commits());
        for (name, Move { old, new }) in at_stake {
            let lost = git.commits(&old, holders.iter().copied())?.into_iter().map(|commit| commit.id);
            let lost = Vec::from_iter(lost.filter(|id| !own_commits.contains(id)));
            if lost.is_empty() {
                continue;
            }
            let successors = Vec::from_iter(git.commits(id_in(&new), &old)?.into_iter().map(|commit| commit.id));
            // A stash has only content. A branch has a history too, which the workspace does not hold.
            let is_recoverable =
                (new.is_some() || name == STASH) && self.is_recoverable(&lost, &successors, name == STASH)?;
            let lost_count = if name == STASH { 1 } else { lost.len() };
            let removal = Call::with(REMOVE, "file_path", self.name(&self.real.path().join(name)));
            let removal =
                removal.arg("recoverable", is_recoverable).arg("count", lost_count.saturating_sub(successors.len()));
            review.checks.push(Check { call: removal, scope: Scope::IfNamed });

            let verb = if new.is_some() { "moves" } else { "removes" };
            review.text += &format!(
                "The command {verb} {}, which leaves {} on no ref:\n",
                one_line(name),
                count(lost_count, "commit")
            );
            let shown = super::run::as_lines(lost.iter().take(lost_count.min(MAX_LISTED)));
            let listed = git.lines(&["rev-list", "--oneline", "--no-walk=unsorted", "--stdin"], shown)?;
            review.text.extend(listed.iter().map(|line| format!("  {}\n", one_line(&clip(line, 200)))));
        }
        Ok(())
    }

    /// Each path that the `lost` commits change must be changed by their `successors` too, or be so in the workspace.
    fn is_recoverable(&self, lost: &[Id], successors: &[Id], is_stash: bool) -> io::Result<bool> {
        let git = &self.quarantine.git;
        let mut settled =
            HashSet::<PathBuf>::from_iter(git.versions(successors)?.into_iter().map(|version| version.path));
        let versions = git.versions(lost)?;
        if versions.is_empty() {
            return Ok(!successors.is_empty());
        }
        // The latest version of a path comes first.
        let mut latest = versions.into_iter().filter(|version| settled.insert(version.path.clone()));
        Ok(latest.all(|Version { path, id, .. }| {
            // A stash that comes back onto other work is merged with it.
            let is_merged = |file: &Path| is_stash && self.witness.has_changed(file) && file.exists();
            self.checkouts
                .values()
                .map(|top| top.join(&path))
                .any(|file| self.is_on_disk(&file, id.as_ref()) || is_merged(&file))
        }))
    }
}

fn refs_after(changed: &Changed) -> Refs {
    let mut refs = changed.refs_before.clone();
    for (name, moved) in changed.step.moved_refs().chain(&changed.tracking) {
        refs.remove(name);
        refs.extend(moved.new.clone().map(|value| (name.clone(), value)));
    }
    refs
}
