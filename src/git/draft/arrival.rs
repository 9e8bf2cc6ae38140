//! The step that brings what a draft has done to the real repository.
//!
//! Invariant: the person's refs and index change only if all of the draft's moves still fit. Otherwise its commits get
//! branches of their own. Whatever a step does not carry is named, so that the draft is kept.

use std::io;

use super::drafted::Drafted;
use crate::git::id::{Id, id_in};
use crate::git::parts::STASH;
use crate::git::query::SUBMODULE_MODE;
use crate::git::real::Real;
use crate::git::refs::{self, Kind, Refs};
use crate::git::repository::Repository;
use crate::git::run::as_lines;
use crate::git::step::{Move, Step};
use crate::workspace::programs::{input_of, read_all};

pub struct Arrival<'a> {
    drafted: &'a Drafted,
    real: Real,
    /// The real refs.
    current: Refs,
}

pub struct Planned {
    pub step: Step,
    /// The names of the branches that it adds for the draft's commits or for its stash.
    pub branches: Vec<String>,
    /// A few words on each thing that it leaves in the draft.
    pub staying: Vec<String>,
}

impl Repository {
    pub fn arrival<'a>(&self, drafted: &'a Drafted) -> io::Result<Arrival<'a>> {
        let real = Real::open(self.git(), drafted.folder())?;
        Ok(Arrival { drafted, current: real.refs()?, real })
    }
}

impl Arrival<'_> {
    /// What the person has done that keeps the draft's moves from being made in place.
    pub fn misfit(&mut self) -> io::Result<Option<String>> {
        let step = &self.drafted.step;
        if self.drafted.baseline.finds_paused(&self.real)? {
            return Ok(Some("you are in the middle of a merge, a rebase or the like".to_owned()));
        }
        let mut moves = step.refs.iter().filter(|(name, _)| Kind::of(name) != Kind::Stash);
        let has_moved = |(name, moved): &(&String, &Move<String>)| {
            ![&moved.old, &moved.new].iter().any(|value| value.as_ref() == self.current.get(*name))
        };
        if let Some((name, _)) = moves.find(has_moved) {
            return Ok(Some(match Kind::of(name) {
                Kind::Head => "you have switched to another branch, and the draft's files are now on that".to_owned(),
                _ => format!("your branch has moved since the draft began ({name})"),
            }));
        }
        let is_checked_out_elsewhere = |(name, value): (&String, &String)| {
            let branch = refs::target(value).and_then(|branch| step.refs.get(branch));
            Kind::of(name) == Kind::Head && !step.refs.contains_key(name) && branch.is_some_and(Move::is_change)
        };
        if self.current.iter().any(is_checked_out_elsewhere) {
            return Ok(Some("the branch is checked out in another worktree".to_owned()));
        }
        // The person's entry would stay, and their next commit would then revert the draft's.
        for (checkout, changes) in &step.entries {
            let index = self.real.index(checkout)?.index;
            if let Some(change) = changes.iter().find(|it| ![&it.old, &it.new].contains(&&index.at(&it.path.0))) {
                return Ok(Some(format!("you have staged `{}` since", String::from_utf8_lossy(&change.path.0))));
            }
        }
        Ok(None)
    }

    /// Moves the person's refs and index as the draft's have moved. `branch` is the name for a branch of the draft's own.
    pub fn in_place(&self, branch: &str) -> Planned {
        let mut planned = self.plan(self.drafted.step.clone());
        // An earlier, partial apply has left the commits there.
        let aside = format!("refs/heads/{branch}");
        if let Some(id) = self.current.get(&aside).filter(|_| self.is_drafts_own(&aside)) {
            planned.step.refs.insert(aside, Move { old: Some(id.clone()), new: None });
        }
        // The list of stashes is the person's, so what the draft has stashed gets a branch.
        if let Some(id) = planned.step.refs.remove(STASH).and_then(|moved| moved.new).filter(|id| self.is_made(id)) {
            self.add_branch(&mut planned, &format!("{branch}-stash"), &id);
        }
        planned
    }

    /// Gives the draft's commits branches of their own. If its moves are `accepted`, it also makes the refs that are new.
    pub fn aside(&self, branch: &str, accepted: bool) -> Planned {
        let drafted = &self.drafted.step;
        let mut planned = self.plan(Step { made: drafted.made.clone(), ..Step::in_repository(&drafted.repository) });
        let mut moves = Vec::from_iter(drafted.moved_refs());
        let is_checked_out =
            |name: &str| drafted.refs.values().any(|head| head.new.as_deref().and_then(refs::target) == Some(name));
        moves.sort_by_key(|(name, _)| !is_checked_out(name));
        for (name, moved) in moves {
            let kind = Kind::of(name);
            let made = moved.new.as_ref().filter(|id| self.is_made(id));
            // `HEAD` only tells where the draft stood, if the branch that it names arrives.
            let names_moved_branch = || {
                let target = moved.new.as_deref().and_then(refs::target);
                target.and_then(|target| drafted.refs.get(target)).is_some_and(Move::is_change)
            };
            if let Some(id) = made.filter(|_| matches!(kind, Kind::Head | Kind::Branch | Kind::Stash)) {
                let last = name.trim_start_matches("refs/").trim_start_matches("heads/").replace('/', "-");
                let name = if planned.branches.is_empty() { branch.to_owned() } else { format!("{branch}-{last}") };
                self.add_branch(&mut planned, &name, id);
            } else if accepted && moved.old.is_none() && !self.current.contains_key(name) {
                planned.step.refs.insert(name.clone(), moved.clone());
            } else if kind != Kind::Stash && moved.new.as_ref() != self.current.get(name) && !names_moved_branch() {
                planned.staying.push(super::drafted::describe(name, moved));
            }
        }
        planned
    }

    fn plan(&self, step: Step) -> Planned {
        Planned { step, branches: Vec::new(), staying: self.drafted.staying.clone() }
    }

    fn is_made(&self, id: &Id) -> bool {
        self.drafted.step.made.contains(id)
    }

    /// Whether the real branch holds only the draft's commits, and the person is not on it.
    fn is_drafts_own(&self, name: &str) -> bool {
        self.current.get(name).is_some_and(|id| self.is_made(id))
            && !self.current.values().any(|value| refs::target(value) == Some(name))
    }

    /// If the person has taken the name, or built on that branch, the branch gets a number.
    fn add_branch(&self, planned: &mut Planned, wanted: &str, id: &Id) {
        let is_free = |name: &str| self.current.get(name).is_none_or(|tip| tip == id || self.is_drafts_own(name));
        let mut name = wanted.to_owned();
        let mut number = 1;
        while !is_free(&format!("refs/heads/{name}")) {
            number += 1;
            name = format!("{wanted}-{number}");
        }
        let full_name = format!("refs/heads/{name}");
        let old = self.current.get(&full_name).cloned();
        planned.step.refs.insert(full_name, Move { old, new: Some(id.clone()) });
        planned.branches.push(name);
    }

    /// Adds the draft's objects to the real repository, which changes nothing that the person sees.
    pub fn send_objects(&self) -> io::Result<()> {
        let Drafted { copy, step, common, .. } = self.drafted;
        let tips = step.refs.values().filter_map(|moved| id_in(&moved.new)).cloned();
        let staged = step.entries.values().flatten().flat_map(|change| &change.new);
        let staged = staged.filter(|entry| entry.mode != SUBMODULE_MODE).map(|entry| entry.id());
        let wanted = copy.git.objects(tips.chain(staged))?.into_iter().flatten().map(|object| object.id);
        let known = copy.git.objects(common)?.into_iter().flatten().map(|object| format!("^{}", object.id));
        let input = input_of(as_lines(wanted.chain(known)).as_bytes())?;
        copy.git.patient().stream(&["pack-objects", "--revs", "--stdout", "-q"], input, |pack| {
            self.real.git.patient().stream(&["unpack-objects", "-q"], pack, read_all)
        })?;
        self.send_large_files()
    }

    /// Git LFS keeps its objects beside git's own.
    fn send_large_files(&self) -> io::Result<()> {
        let copy = self.drafted.copy.path();
        let files = ignore::WalkBuilder::new(copy.join("lfs/objects")).standard_filters(false).build().flatten();
        for file in files.filter(|file| file.file_type().is_some_and(|kind| kind.is_file())) {
            let target = self.real.path().join(file.path().strip_prefix(copy).map_err(io::Error::other)?);
            let Some(folder) = target.parent().filter(|_| !target.exists()) else { continue };
            std::fs::create_dir_all(folder)?;
            let whole = tempfile::NamedTempFile::new_in(folder)?;
            std::fs::copy(file.path(), whole.path())?;
            whole.persist(target)?;
        }
        Ok(())
    }
}
