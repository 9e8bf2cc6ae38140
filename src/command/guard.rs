//! Rules on each write of a command by the person's layers, and has it logged.
//!
//! The task policy and `remove` have no say here. They judge the command's changes as a whole, when it ends.
//!
//! Invariant: a path that the layers deny never comes to exist, and one that they ask about is not written before a yes.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::FileType;

use super::covers::{self, Cover};
use super::made::MadeRepositories;
use super::protection::Ground;
use super::writes::{Writes, note};
use crate::changes::{self, Touch};
use crate::common::state::lock;
use crate::gate::Layers;
use crate::git::{Content, Repository, STORES};
use crate::policy::Verdict;
use crate::sandbox::{Action, Guard, Ruling, Write};
use crate::secrets::Source;
use crate::workspace::stamp::{Stamp, now};
use crate::workspace::{FileId, Workspace, lease};

/// A file that was written longer ago than this is not being saved.
const FRESH_NANOS: i64 = 100_000_000;

/// The broker's guard for one command.
pub struct PolicyGuard {
    pub workspace: Arc<Workspace>,
    pub ground: Ground,
    pub layers: Arc<Layers>,
    pub git: Arc<Repository>,
    pub made_repositories: Arc<MadeRepositories>,
    /// The command may write where the person's layers would ask.
    pub lifts_asks: bool,
    /// It has a `git_write`, or would get one with no question.
    pub may_write_git: bool,
    /// What lies over each path that something does, as a write names it.
    pub covers: HashMap<PathBuf, Cover>,
    /// The hidden files that the command may read, by absolute path.
    pub revealed: Vec<PathBuf>,
    /// The paths that only a folder may have.
    pub pinned: HashSet<PathBuf>,
    /// Outside the workspace: the folders that can be written to, and those in them that cannot.
    pub is_writable_outside: Box<dyn Fn(&Path) -> bool + Send>,
    pub writes: Arc<Writes>,
    /// Found when the first file with several names is written.
    pub linked_files: Option<HashMap<FileId, Vec<PathBuf>>>,
}

/// Why a write is refused.
#[derive(Debug)]
enum Closed {
    Protected,
    InGit,
}

/// The paths on the way to Progent's own files and to git's hooks. A link at one of them would have a file of the
/// command's take the place of what it leads to.
pub fn pinned(ground: &Ground) -> HashSet<PathBuf> {
    let above = ground.own.iter().chain(&ground.hooks).flat_map(|path| path.ancestors().skip(1));
    above.filter_map(|path| Some(path.strip_prefix(&ground.root).ok()?.to_owned())).collect()
}

impl PolicyGuard {
    /// What the person's git would obey is held aside, at least until its content is known.
    fn judge(&self, write: &Write) -> Result<Ruling, Closed> {
        let ruling = self.judge_by_policy(write)?;
        let is_obeyed = write.kind != FileType::Directory && self.is_obeyed(&write.path, !write.exists);
        Ok(if is_obeyed { Ruling::Hold } else { ruling })
    }

    fn is_obeyed(&self, path: &Path, is_new: bool) -> bool {
        self.git.obeys(&self.ground.hooks, &self.ground.root.join(path), is_new)
    }

    fn judge_by_policy(&self, write: &Write) -> Result<Ruling, Closed> {
        let Write { path, kind, exists, action } = write;
        let git_folder = self.git_folder_of(path);
        let closed = || if git_folder.is_some() { Closed::InGit } else { Closed::Protected };
        let is_folder = *kind == FileType::Directory;
        if self.ground.is_own(path) || !is_folder && self.pinned.contains(path) {
            return Err(Closed::Protected);
        } else if self.git.is_copied(&self.ground.root.join(path)) {
            return Err(Closed::InGit);
        }
        // Packages ship files that look like secrets, and a build folder must still be removable.
        let clears_output = || *action == Action::Remove && self.writes.recorder.is_output(path, true);
        match path.ancestors().find_map(|above| self.covers.get(above)) {
            None | Some(Cover::Writable) => {}
            Some(Cover::Hidden | Cover::AllHidden(_)) if clears_output() => return Ok(Ruling::Allow),
            Some(_) => return Err(closed()),
        }
        if let Some(git_folder) = git_folder {
            return self.may_write_in_git(git_folder, write).then_some(Ruling::Allow).ok_or(Closed::InGit);
        } else if is_folder {
            // A rule is about files, and whether any will come to lie here is not known yet.
            return Ok(Ruling::Allow);
        }
        let name = path.to_string_lossy();
        let is_hidden = self.layers.hides(&name);
        // A hidden file that has appeared since the command started has no cover.
        if *exists && self.is_uncovered_secret(path, is_hidden) && !clears_output() {
            return Err(Closed::Protected);
        }
        // A symlink may lead to a folder, now or later, whose files then have a second path below its name.
        let may_be_folder = *kind == FileType::Symlink && *action == Action::Place;
        let verdict = match may_be_folder && self.writes.recorder.usual_folder(path).is_none() {
            true => self.verdict(path).min(self.layers.verdict_below(&name)),
            false => self.verdict(path),
        };
        let ruling = match verdict {
            Verdict::Allow => Ruling::Allow,
            Verdict::Ask if self.lifts_asks || self.writes.recorder.is_approved(path) => Ruling::Allow,
            Verdict::Ask => Ruling::Hold,
            Verdict::Deny | Verdict::Terminate => return Err(Closed::Protected),
        };
        if is_hidden && (!exists || *action == Action::Place) && ruling == Ruling::Allow {
            self.writes.will_make(path);
        }
        Ok(ruling)
    }

    fn is_uncovered_secret(&self, path: &Path, is_hidden_by_name: bool) -> bool {
        let file = self.ground.root.join(path);
        if is_hidden_by_name {
            return !file.symlink_metadata().is_ok_and(|found| self.writes.has_made(path, found.ino()));
        }
        !self.writes.recorder.is_output(path, true)
            && self.ground.content(&self.layers, &file, Source::at(&file)) == covers::Content::Hidden
    }

    /// An editor makes a file and then fills it. A descriptor from in between would read what was never examined.
    fn wait_until_saved(&self, path: &Path, opened: &File, stamp: Stamp) {
        let is_fresh = stamp.size == 0 && now() - stamp.changed < FRESH_NANOS;
        if is_fresh
            && !self.writes.recorder.is_output(path, true)
            && !self.ground.secrets.is_being_written(&self.ground.root.join(path), None)
        {
            lease::patiently(|| (opened.try_clone().ok().and_then(lease::has_writer) != Some(true)).then_some(()));
        }
    }

    fn verdict(&self, path: &Path) -> Verdict {
        let name = path.to_string_lossy();
        match self.layers.write_verdict(&name, None) {
            Verdict::Allow => Verdict::Allow,
            _ => {
                let folder = self.writes.recorder.usual_folder(path);
                self.layers.write_verdict(&name, folder.as_deref().map(Path::to_string_lossy).as_deref())
            }
        }
    }

    /// The outermost `.git` on the path. Its letters may be in either case, because some file systems fold that.
    fn git_folder_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.ancestors().filter(|above| above.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"))).last()
    }

    /// A repository that commands have made is theirs, and so is one in build output. Any other has a private copy.
    fn may_write_in_git(&self, git_folder: &Path, write: &Write) -> bool {
        // Git is asked about these repositories from outside the sandbox, and would wait at a pipe.
        if write.kind == FileType::Fifo && write.action == Action::Place {
            return false;
        } else if lock(&self.writes.repositories).contains(git_folder) {
            return true;
        } else if write.exists
            && write.kind != FileType::Directory
            && self.layers.hides_in_git(&write.path.to_string_lossy())
        {
            return false;
        }
        let is_entry = write.path == git_folder;
        if is_entry && write.kind != FileType::Directory {
            return self.may_write_git;
        }
        let is_allowed = if is_entry && !write.exists {
            let is_allowed = self.may_write_git || self.verdict(git_folder) >= Verdict::Ask;
            if is_allowed {
                self.made_repositories.begin(git_folder);
            }
            is_allowed
        } else {
            self.ground.changes.is_tools_repository(git_folder)
                || self.may_write_git && self.made_repositories.has(&self.ground.root, git_folder)
        };
        is_allowed && lock(&self.writes.repositories).insert(git_folder.to_owned())
    }

    /// The write as the log is to have it, unless it is not to be logged.
    fn logged<'a>(&self, write: &'a Write, leaves_log: bool) -> Option<changes::Write<'a>> {
        let touch = match write.action {
            Action::Open => Touch::Open,
            Action::Alter | Action::Place => Touch::Change,
            // What arrives in build output or in `.git` is not followed there, so its content needs a copy.
            Action::MoveAway if !leaves_log => Touch::MoveAway,
            Action::MoveAway | Action::Remove => Touch::Remove,
            Action::Annotate | Action::LinkFrom | Action::Probe => return None,
        };
        let is_folder = write.kind == FileType::Directory;
        // A `.git` itself is passed on, so that it is known who made it.
        let is_logged =
            self.git_folder_of(&write.path).is_none_or(|folder| folder == write.path) || self.layers.is_planning();
        is_logged.then_some(changes::Write { path: &write.path, touch, is_folder })
    }
}

impl Guard for PolicyGuard {
    fn rule(&mut self, write: &Write) -> Ruling {
        self.judge(write).unwrap_or_else(|closed| {
            if write.action != Action::Probe {
 tracing::debug!(path = ?write.path, action = ?write.action, cause = ?closed, "a command's write is refused");
 }
            let refusals = &mut *lock(&self.writes.refusals);
            match closed {
                _ if write.action == Action::Probe => {}
                Closed::Protected => note(&mut refusals.protected, write.path.clone()),
                Closed::InGit => note(&mut refusals.in_git, write.path.clone()),
            }
            Ruling::Refuse
        })
    }

    fn change(&mut self, writes: &[Write], act: &mut dyn FnMut()) {
        let mut arrivals = writes.iter().filter(|write| write.action == Action::Place).map(|write| &write.path);
        let leaves_log = writes.len() > 1
            && arrivals.any(|path| self.writes.recorder.is_output(path, false) || self.git_folder_of(path).is_some());
        let lists = writes.iter().filter(|write| write.path.ends_with("objects/info/alternates"));
        lock(&self.writes.alternates).extend(lists.map(|write| write.path.clone()));
        let logged = Vec::from_iter(writes.iter().filter_map(|write| self.logged(write, leaves_log)));
        if let Err(unsaved) = self.writes.recorder.change(&logged, act) {
            tracing::debug!(error = ?unsaved.to_string(), "a command's write is refused, since it cannot be recorded");
            note(&mut lock(&self.writes.refusals).unsaved, unsaved.to_string());
        }
    }

    fn shows(&mut self, path: &Path, opened: &File) -> bool {
        let file = self.ground.root.join(path);
        let Ok(stamp) = opened.metadata().map(|it| Stamp::of(&cap_std::fs::Metadata::from_just_metadata(it))) else {
            return false;
        };
        if self.revealed.contains(&file) {
            return true;
        } else if self.ground.access(&self.layers, path).hidden {
            return self.writes.has_made(path, stamp.inode);
        }
        self.wait_until_saved(path, opened, stamp);
        self.ground.content(&self.layers, &file, Source::Open(opened)) != covers::Content::Hidden
    }

    fn hold(&mut self, path: &Path) {
        self.writes.recorder.hold(path);
    }

    fn admits(&mut self, path: &Path, content: &Path) -> bool {
        let file = self.ground.root.join(path);
        let (Ok(old), Ok(Some(content))) = (Content::at(&file), Content::at(content)) else { return false };
        let kind = if content.is_link() { FileType::Symlink } else { FileType::RegularFile };
        let write = Write { path: path.to_owned(), action: Action::Place, kind, exists: old.is_some() };
        let is_allowed = match self.judge_by_policy(&write) {
            Ok(Ruling::Allow) => true,
            Ok(Ruling::Hold) => self.git.is_persons_version(&file, Some(content.bytes()), &self.layers),
            _ => false,
        };
        is_allowed
            && (!self.is_obeyed(path, old.is_none())
                || self.git.is_harmless(&file, old.as_ref(), Some(&content), &self.layers))
    }

    fn other_names(&mut self, path: &Path) -> Vec<PathBuf> {
        // Package managers link their caches into build output by the thousand, and git links the objects of a clone.
        if self.writes.recorder.is_output(path, false) || self.git_folder_of(path).is_some() {
            return Vec::new();
        }
        let root = &self.ground.root;
        let Ok(file) = root.join(path).symlink_metadata() else { return Vec::new() };
        let linked = self.linked_files.get_or_insert_with(|| self.workspace.linked_files());
        let names = linked.get(&(file.dev(), file.ino())).into_iter().flatten();
        names.filter_map(|name| Some(name.strip_prefix(root).ok()?.to_owned())).collect()
    }

    fn outside(&mut self, path: &Path) {
        // Python tries to keep bytecode beside every module and git to touch each object again. Neither minds failing.
        let is_routine = path.iter().any(|name| name == "__pycache__") || path.starts_with(STORES);
        if !(self.is_writable_outside)(path) && !is_routine {
            note(&mut lock(&self.writes.refusals).outside, path.to_owned());
        }
    }

    fn distrust_closes(&mut self) {
        self.writes.recorder.distrust_closes();
    }

    fn awaits_closes(&self) -> bool {
        self.writes.recorder.awaits_closes()
    }

    fn idle(&mut self) {
        self.writes.recorder.look_for_closed_files();
    }
}
