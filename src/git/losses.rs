//! Finds the refs that a change leaves with fewer commits, where those were there before the conversation and are then
//! on no ref at all.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::PathBuf;

use super::changed::Changed;
use super::id::{Id, id_in, is_id};
use super::parts::{STASH, STASH_LOG};
use super::query::{Commit, Version};
use super::real::Real;
use super::refs::{Kind, stashes};
use super::run::{Git, as_lines};
use super::step::Move;
use super::witness::Witness;
use crate::common::text::{clip, count, one_line};

const MAX_LISTED: usize = 10;

pub struct Losses<'a> {
    pub real: &'a Real,
    /// It sees the command's new objects too.
    pub git: &'a Git,
    pub witness: &'a dyn Witness,
    /// The top of each checkout.
    pub checkouts: &'a BTreeMap<String, PathBuf>,
    /// The tips that the command has fetched.
    pub fetched: &'a [Id],
}

pub struct Loss {
    /// Of the ref.
    pub name: String,
    pub is_recoverable: bool,
    /// How many more commits it loses than it gains.
    pub count: usize,
    /// For the question.
    pub text: String,
}

impl Losses<'_> {
    /// `new` are the commits that the change puts on a ref.
    pub fn find(&self, changed: &Changed, new: &[Commit]) -> io::Result<Vec<Loss>> {
        let at_stake = at_stake(changed, new);
        if at_stake.is_empty() {
            return Ok(Vec::new());
        }
        let stash_list = match changed.step.files.get(STASH_LOG) {
            Some(list) => list.new.clone(),
            None => self.real.read(STASH_LOG)?,
        };
        let lasting = changed.refs_after().into_iter().filter(|(name, id)| Kind::of(name).is_lasting() && is_id(id));
        let mut holders = Vec::from_iter(lasting.map(|(_, id)| id));
        holders.extend(stashes(stash_list.as_ref()));
        holders.extend_from_slice(self.fetched);
        let own_commits = HashSet::<Id>::from_iter(self.witness.own_commits());

        let mut losses = Vec::new();
        for (name, moved) in at_stake {
            let lost = self.git.commits(&moved.old, &holders)?.into_iter().map(|commit| commit.id);
            let lost = Vec::from_iter(lost.filter(|id| !own_commits.contains(id)));
            if !lost.is_empty() {
                losses.push(self.describe(name, &moved, &lost)?);
            }
        }
        Ok(losses)
    }

    fn describe(&self, name: &str, Move { old, new }: &Move<String>, lost: &[Id]) -> io::Result<Loss> {
        let is_stash = name == STASH;
        let successors = Vec::from_iter(self.git.commits(id_in(new), old)?.into_iter().map(|commit| commit.id));
        // A stash has only content. A branch has a history too, which the workspace does not hold.
        let is_recoverable = (new.is_some() || is_stash) && self.is_recoverable(lost, &successors, is_stash)?;
        let lost_count = if is_stash { 1 } else { lost.len() };

        let verb = if new.is_some() { "moves" } else { "removes" };
        let commits = count(lost_count, "commit");
        let mut text = format!("The command {verb} {}, which leaves {commits} on no ref:\n", one_line(name));
        let shown = as_lines(lost.iter().take(lost_count.min(MAX_LISTED)));
        for line in self.git.lines(&["rev-list", "--oneline", "--no-walk=unsorted", "--stdin"], shown)? {
            text += &format!("  {}\n", one_line(&clip(&line, 200)));
        }
        Ok(Loss { name: name.to_owned(), is_recoverable, count: lost_count.saturating_sub(successors.len()), text })
    }

    /// Each path that the `lost` commits change must be changed by their `successors` too, or be so in the workspace.
    fn is_recoverable(&self, lost: &[Id], successors: &[Id], is_stash: bool) -> io::Result<bool> {
        let mut settled = HashSet::<PathBuf>::from_iter(self.git.versions(successors)?.into_iter().map(|it| it.path));
        let versions = self.git.versions(lost)?;
        if versions.is_empty() {
            return Ok(!successors.is_empty());
        }
        // The latest version of a path comes first.
        let mut latest = versions.iter().filter(|version| settled.insert(version.path.clone()));
        Ok(latest.all(|version| self.is_in_workspace(version, is_stash)))
    }

    fn is_in_workspace(&self, Version { path, id, .. }: &Version, is_stash: bool) -> bool {
        self.checkouts.values().map(|top| top.join(path)).any(|file| {
            // A stash that comes back onto other work is merged with it.
            let is_merged = is_stash && self.witness.has_changed(&file) && file.exists();
            is_merged || self.real.is_on_disk(&file, id.as_ref())
        })
    }
}

/// The moves that may lose a commit.
fn at_stake<'a>(changed: &'a Changed, new: &[Commit]) -> Vec<(&'a str, Move<String>)> {
    let built_on = HashSet::<&Id>::from_iter(new.iter().flat_map(|commit| &commit.parents));
    // A detached `HEAD` holds its commits only until the next switch.
    let mut heads = changed.step.refs.iter().filter(|(name, _)| Kind::of(name) == Kind::Head);
    let has_detached_head = heads.any(|(_, moved)| id_in(&moved.new).is_some());

    let mut at_stake = Vec::new();
    for (name, moved) in changed.step.moved_refs() {
        let holds_commits = match Kind::of(name) {
            Kind::Branch | Kind::Tag | Kind::Notes => true,
            // A switch leaves them in the reflog, and the removal of a worktree does not.
            Kind::Head => moved.new.is_none(),
            _ => false,
        };
        if holds_commits && id_in(&moved.old).is_some_and(|old| has_detached_head || !built_on.contains(old)) {
            at_stake.push((name.as_str(), moved.clone()));
        }
    }
    at_stake.extend(changed.dropped_stashes().into_iter().map(|id| (STASH, Move { old: Some(id), new: None })));
    at_stake
}
