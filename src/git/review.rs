//! Spells out a change to a repository as calls for the gate: `write_file` for the paths that new commits, index entries
//! and paused operations change, and `remove` for its `losses`.
//!
//! Invariant: it reads only the real repository and the quarantine, which no command can change.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::changed::Changed;
use super::entry::EntryChange;
use super::id::{Id, id_in, is_id};
use super::losses::Losses;
use super::paused::{ToCome, is_object_name, moved_by_abort};
use super::quarantine::Quarantine;
use super::query::{Commit, Version};
use super::real::Real;
use super::refs::{self, Kind};
use super::repository::Repository;
use super::store::{Shown, as_judged};
use super::witness::Witness;
use crate::common::call::{Call, REMOVE, WRITE_FILE};
use crate::common::text::one_line;
use crate::gate::{Check, Layers, Scope};
use crate::policy::Verdict;

const MAX_LISTED: usize = 10;
pub const OBEYED_LATER: &str = "your own git would obey this later, outside the sandbox";

/// What the gate is to judge of one change to a repository.
#[derive(Default)]
pub struct Review {
    pub checks: Vec<Check>,
    /// Why no answer can allow it.
    pub deny_reasons: Vec<String>,
    /// Why it needs a yes whatever the policy says.
    pub ask_reasons: Vec<String>,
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
    /// The hooks and included settings that the person's settings name.
    pub hooks: &'a [PathBuf],
    /// The tips that the command has fetched.
    pub fetched: &'a [Id],
}

/// Whether the paths of a commit are judged before it comes onto this ref.
fn is_judged(name: &str) -> bool {
    !matches!(Kind::of(name), Kind::Stash | Kind::Progress | Kind::Notes)
}

impl Reviewer<'_> {
    /// Goes through the new commits, what a paused operation will still do, each index, and what would be lost.
    pub fn review(&self, changed: &Changed) -> io::Result<Review> {
        let mut review = Review::default();
        let commits = self.new_commits(changed)?;
        let committed = self.quarantine.git.versions(commits.iter().map(|commit| &commit.id))?;
        self.judge_commits(&committed, &mut review)?;
        self.judge_paused(changed, &commits, &mut review)?;

        // A stash is judged as files when it comes back, and the paths of notes are no files' names.
        let notes = changed.step.moved_refs().filter(|(name, _)| Kind::of(name) == Kind::Notes);
        let mut tips = Vec::from_iter(notes.filter_map(|(_, moved)| id_in(&moved.new)).cloned());
        tips.extend(changed.pushed_stashes());
        self.refuse_placeholders(self.top, &self.versions_beyond(&tips, changed, &commits)?, &mut review);

        for (checkout, top) in self.checkouts {
            self.judge_index(changed, checkout, top, &committed, &mut review)?;
        }
        let losses = Losses {
            real: self.real,
            git: &self.quarantine.git,
            witness: self.witness,
            checkouts: self.checkouts,
            fetched: self.fetched,
        };
        for loss in losses.find(changed, &commits)? {
            let removal = Call::with(REMOVE, "file_path", self.name(&self.real.path().join(&loss.name)));
            let removal = removal.arg("recoverable", loss.is_recoverable).arg("count", loss.count);
            review.checks.push(Check { call: removal, scope: Scope::IfNamed });
            review.text += &loss.text;
        }
        // A commit that the repository had already, as in a stash of the person's, does not become the command's own.
        review.made = commits.into_iter().map(|it| it.id).filter(|id| self.quarantine.ids.contains(id)).collect();
        Ok(review)
    }

    fn judge_commits(&self, versions: &[Version], review: &mut Review) -> io::Result<()> {
        self.refuse_placeholders(self.top, versions, review);
        self.top.map_or(Ok(()), |top| self.judge_paths(top, BTreeSet::from_iter(versions), None, review))
    }

    /// The person may go on with a paused rebase or `git am` outside the sandbox, so its remaining steps are judged now.
    fn judge_paused(&self, changed: &Changed, new: &[Commit], review: &mut Review) -> io::Result<()> {
        for branch in moved_by_abort(changed, self.real)? {
            review.deny_reasons.push(format!("aborting the paused rebase would move {}", one_line(&branch)));
        }
        let ToCome { names, patched } = ToCome::after(&changed.step, self.real)?;
        let mut tips = Vec::new();
        for (name, object) in names.iter().zip(self.quarantine.git.objects(&names)?) {
            match object {
                Some(object) => tips.push(object.id),
                None if is_object_name(name) => {
                    review.deny_reasons.push(format!("the paused operation names {name}, which is no commit"));
                }
                None => {}
            }
        }
        self.judge_commits(&self.versions_beyond(&tips, changed, new)?, review)?;

        for (top, paths) in patched.iter().filter_map(|(checkout, paths)| Some((self.checkouts.get(checkout)?, paths)))
        {
            for file in paths.iter().map(|path| top.join(path)).filter(|file| self.is_guarded(file)) {
                review.text +=
                    &format!("A patch that is still to be applied changes {}\n", one_line(&self.name(&file)));
                self.require_write(&file, review);
            }
        }
        Ok(())
    }

    /// What is changed by the commits that the `tips` reach, and that are neither known nor among the `new` ones.
    fn versions_beyond(&self, tips: &[Id], changed: &Changed, new: &[Commit]) -> io::Result<Vec<Version>> {
        if tips.is_empty() {
            return Ok(Vec::new());
        }
        let judged = HashSet::<&Id>::from_iter(self.known(changed).chain(new.iter().map(|commit| &commit.id)));
        let tips = tips.iter().filter(|id| !judged.contains(id));
        let commits = self.quarantine.git.commits(tips, judged.iter().copied())?;
        self.quarantine.git.versions(commits.iter().map(|commit| &commit.id))
    }

    /// The tips of all that was there before, on the refs whose paths are judged.
    fn known<'b>(&'b self, changed: &'b Changed) -> impl Iterator<Item = &'b Id> {
        let refs = changed.refs_before.iter().filter(|(name, value)| is_judged(name) && is_id(value));
        refs.map(|(_, id)| id).chain(self.fetched)
    }

    /// The commits that the change puts on a judged ref, and that were on none.
    fn new_commits(&self, changed: &Changed) -> io::Result<Vec<Commit>> {
        let judged = || changed.step.refs.iter().filter(|(name, _)| is_judged(name));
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

    /// Denies a version that is a hidden file's placeholder, or a hidden content under a name that would reveal it.
    fn refuse_placeholders(&self, top: Option<&Path>, versions: &[Version], review: &mut Review) {
        if versions.is_empty() {
            return;
        }
        let placeholders = self.shown.placeholders(self.real.format);
        for (path, id) in versions.iter().filter_map(|version| Some((&version.path, version.id.as_ref()?))) {
            let name = || self.name(&top.unwrap_or(self.repository.workspace.root()).join(path));
            let why = if placeholders.contains(id) {
                "would hold the placeholder of a hidden file, in the place of its content"
            } else if self.shown.hidden.contains(id) && !self.layers.hides(&name()) && !self.is_in_history(path, id) {
                "would hold the content of a hidden file"
            } else {
                continue;
            };
            if review.deny_reasons.len() < MAX_LISTED {
                review.deny_reasons.push(format!("`{}` {why}", one_line(&name())));
            }
        }
    }

    /// A switch or a rebase must get past a version that the person has committed with a key in it.
    fn is_in_history(&self, path: &Path, id: &Id) -> bool {
        self.repository.versions().has(self.real, path, std::slice::from_ref(id)).unwrap_or(false)
    }

    /// Adds a check for each version of a guarded file, unless the person has had or allowed that very version.
    ///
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
            if !self.is_guarded(&file)
                || head.is_some() && self.quarantine.git.at_path(head, path)? == [id.clone()]
                || self.is_as_on_disk(&file, id.as_ref())
                || self.is_staged_secret(path, id.as_ref())?
                || id.is_none() && self.has_removed_secret(top, path)?
                || self.repository.versions().has(self.real, path, id.as_slice())?
                || review.agreed.contains(&(file.clone(), id.clone()))
            {
                continue;
            }
            self.require_write(&file, review);
            let place = if head.is_some() { "The index" } else { "A new commit" };
            review.text +=
                &format!("{place} {} {}\n", if id.is_some() { "has a new" } else { "removes" }, one_line(&name));
            // A hidden file's content must not reach the audit log.
            if let Some(id) = id.as_ref().filter(|_| !self.is_hidden(&file)) {
                // A submodule's commit is no blob, and has no text.
                let new = self.quarantine.git.output(&["cat-file", "blob", id], "").unwrap_or_default();
                let old = self.witness.file_before(&file).ok().flatten().unwrap_or_default();
                review.text += &crate::common::diff::Diff::between(&old, &new).hunks;
            }
            review.agreed.push((file, id.clone()));
        }
        Ok(())
    }

    fn is_hidden(&self, file: &Path) -> bool {
        let name = self.name(file);
        self.layers.hides(&name) || self.repository.secrets.in_file(file).is_hidden(self.layers, &name)
    }

    /// Whether the policy does not simply allow a write to the file, or the person's git would obey it.
    fn is_guarded(&self, file: &Path) -> bool {
        self.layers.write_verdict(&self.name(file), None) != Verdict::Allow || self.repository.is_hook(self.hooks, file)
    }

    fn require_write(&self, file: &Path, review: &mut Review) {
        let scope = Scope::Change { task: false, asks_lifted: false };
        review.checks.push(Check { call: Call::with(WRITE_FILE, "file_path", self.name(file)), scope });
        if self.repository.is_hook(self.hooks, file) && review.ask_reasons.is_empty() {
            review.ask_reasons.push(OBEYED_LATER.to_owned());
        }
    }

    /// What the file held before the command has been allowed, or is the person's own. A revealed file stays uncommitted.
    fn is_as_on_disk(&self, file: &Path, id: Option<&Id>) -> bool {
        if self.is_hidden(file) {
            return false;
        }
        let was_on_disk =
            self.witness.file_before(file).is_ok_and(|content| self.real.format.holds(id, content.as_deref()));
        was_on_disk || self.witness.is_approved(file) && self.real.is_on_disk(file, id)
    }

    /// Only the person can have staged a version of a hidden file, and a commit must not fail for that.
    fn is_staged_secret(&self, path: &Path, id: Option<&Id>) -> io::Result<bool> {
        let Some(id) = id.filter(|id| self.shown.hidden.contains(*id)) else { return Ok(false) };
        Ok(self.committed_and_staged(path)?.iter().any(|sides| sides[1].as_ref() == Some(id)))
    }

    /// Whether the person has staged or committed the removal of a hidden file. That it is missing on disk says
    /// nothing, since a switch cannot create it.
    fn has_removed_secret(&self, top: &Path, path: &Path) -> io::Result<bool> {
        let file = top.join(path);
        if !self.layers.hides(&self.name(&file)) {
            return Ok(false);
        }
        let is_staged = self.committed_and_staged(path)?.iter().any(|sides| sides[0].is_some() && sides[1].is_none());
        Ok(is_staged || !file.exists() && self.repository.versions().has_removed(self.real, path)?)
    }

    /// What `HEAD` and the index have at the path, in each real checkout.
    fn committed_and_staged(&self, path: &Path) -> io::Result<Vec<Vec<Option<Id>>>> {
        let places = ["HEAD".to_owned(), ":0".to_owned()];
        let existing = self.checkouts.keys().filter(|checkout| self.real.path().join(checkout).exists());
        existing.map(|checkout| self.real.git_in(checkout).at_path(&places, path)).collect()
    }

    /// Judges what the command has staged in one checkout.
    fn judge_index(
        &self,
        changed: &Changed,
        checkout: &str,
        top: &Path,
        committed: &[Version],
        review: &mut Review,
    ) -> io::Result<()> {
        let versions =
            Vec::from_iter(changed.step.entries.get(checkout).into_iter().flatten().flat_map(staged_versions));
        let head = format!("{checkout}HEAD");
        let old_head = refs::resolve(&changed.refs_before, &head);
        let branch = changed.ref_after(&head).and_then(|value| refs::target(value));
        let new_head = changed.ref_after(branch.unwrap_or(&head)).filter(|value| is_id(value));
        let unborn = String::new();
        self.refuse_placeholders(Some(top), &versions, review);
        self.judge_paths(top, BTreeSet::from_iter(&versions), Some(new_head.unwrap_or(&unborn)), review)?;

        // A file that goes because the new `HEAD` lacks it is not the command's doing, unless its own commit removed it.
        for Version { path, .. } in versions.iter().filter(|version| version.id.is_none() && old_head != new_head) {
            let file = top.join(path);
            let is_guarded = self.layers.write_verdict(&self.name(&file), None) == Verdict::Ask
                || self.repository.obeys(self.hooks, &file, false);
            if is_guarded
                && committed.iter().all(|it| it.path != *path)
                && self.quarantine.git.at_path(new_head, path)? == [None]
            {
                review.agreed.push((file, None));
            }
        }
        Ok(())
    }
}

/// What a change to the index newly stages at its path. A removal is a version with no id.
fn staged_versions(change: &EntryChange) -> Vec<Version> {
    let path = PathBuf::from(OsStr::from_bytes(&change.path.0));
    if change.new.is_empty() {
        return vec![Version { path, id: None, mode: 0 }];
    }
    let new = change.new.iter().filter(|new| change.old.iter().all(|old| old.id() != new.id() || old.mode != new.mode));
    new.map(|entry| Version { path: path.clone(), id: Some(entry.id()), mode: entry.mode }).collect()
}
