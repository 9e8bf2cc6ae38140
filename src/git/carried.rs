//! What came of carrying a command's changes back, and what is still to be settled once its files have been judged.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::find::{GitFolders, named_in, top_of};
use super::id::Id;
use super::parts::split;
use super::refs::Kind;
use super::repository::Repository;
use super::step::Step;
use super::store::as_judged;
use super::undo::TakenBack;
use super::waiting::Waiting;
use crate::common::text::one_line;

/// Paths are absolute.
#[derive(Default)]
pub struct Carried {
    /// For the model.
    pub notes: Vec<String>,
    pub steps: Vec<Step>,
    /// The person has said no to a change.
    pub was_declined: bool,
    /// The files and working trees that git checked out or removed for a change that was refused.
    pub displaced: BTreeSet<PathBuf>,
    /// The objects that the repositories did not have before.
    pub new_objects: HashSet<Id>,
    pub(super) waiting: Vec<Waiting>,
}

impl Carried {
    /// Takes back what only made sense with the files that were put back: their index entries, unless a commit holds
    /// them, and the adding, moving or removing of their worktree.
    pub fn follow_files(&mut self, repository: &Repository, put_back: &BTreeSet<PathBuf>) -> io::Result<()> {
        for step in &mut self.steps {
            let mut part = take_worktrees(step, put_back);
            if step.moved_refs().all(|(name, _)| Kind::of(name) == Kind::Progress) {
                take_entries(step, put_back, &mut part);
            }
            if !part.is_empty() {
                repository.redo_one(&part.inverse(), "progent: refusal", &mut TakenBack::default())?;
            }
        }
        self.steps.retain(|step| !step.is_empty());
        Ok(())
    }

    /// The settings and hooks that need a yes, in full, if there are any.
    pub fn question(&self, repository: &Repository) -> Option<String> {
        let shown = |folder: &Path| one_line(&as_judged(repository.workspace.root(), folder));
        (!self.waiting.is_empty()).then(|| self.waiting.iter().map(|it| it.describe(&shown(&it.repository))).collect())
    }

    /// Applies or drops what [`Self::question`] showed. Gives what went wrong or was refused, if anything.
    pub fn answer(&mut self, repository: &Repository, is_yes: bool) -> Option<String> {
        let mut lost = Vec::new();
        for waiting in std::mem::take(&mut self.waiting) {
            let names = waiting.names().join(", ");
            match is_yes.then(|| waiting.apply(repository)) {
                None => lost.push(format!("{names}, which the user's own git would obey and they have not agreed to")),
                Some(Ok(conflicts)) => {
                    lost.extend(conflicts.iter().map(|name| format!("{name}, which has changed meanwhile")))
                }
                Some(Err(error)) => lost.push(format!("{names}, which could not be written ({error})")),
            }
        }
        (!lost.is_empty())
            .then(|| format!("These changes to git's settings and hooks are gone: {}.", one_line(&lost.join("; "))))
    }
}

/// Takes out of `step` all that belongs to the worktrees whose `.git` file was put back.
fn take_worktrees(step: &mut Step, put_back: &BTreeSet<PathBuf>) -> Step {
    let mut checkouts = BTreeSet::new();
    for (path, moved) in step.files.iter().filter(|(path, _)| split(path).1 == "gitdir") {
        let mut entries = moved.old.iter().chain(&moved.new).filter_map(|pointer| named_in(pointer.bytes()));
        if entries.any(|entry| put_back.contains(entry)) {
            checkouts.insert(split(path).0.to_owned());
        }
    }
    let belongs = |name: &str| checkouts.contains(split(name).0);
    Step {
        refs: step.refs.extract_if(.., |name, _| belongs(name)).collect(),
        files: step.files.extract_if(.., |path, _| belongs(path)).collect(),
        entries: step.entries.extract_if(.., |checkout, _| checkouts.contains(checkout)).collect(),
        ..Step::in_repository(&step.repository)
    }
}

/// Moves the index entries of the files that were put back from `step` to `part`.
fn take_entries(step: &mut Step, put_back: &BTreeSet<PathBuf>, part: &mut Step) {
    for (checkout, changes) in &mut step.entries {
        let own = PathBuf::from_iter(step.repository.join(checkout).components());
        let paths = HashSet::<&Path>::from_iter(put_back.iter().filter_map(|file| path_in_checkout(file, &own)));
        let taken =
            Vec::from_iter(changes.extract_if(.., |it| paths.contains(Path::new(OsStr::from_bytes(&it.path.0)))));
        if !taken.is_empty() {
            part.entries.insert(checkout.clone(), taken);
        }
    }
    step.entries.retain(|_, changes| !changes.is_empty());
}

/// The file's path in the working tree whose index lies in the git folder `own`, if it is in that one.
fn path_in_checkout<'a>(file: &'a Path, own: &Path) -> Option<&'a Path> {
    let top = top_of(file.parent()?)?;
    GitFolders::of(top).filter(|folders| folders.own == own)?;
    file.strip_prefix(top).ok()
}
