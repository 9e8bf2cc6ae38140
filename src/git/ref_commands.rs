//! Adds to a transaction the git commands and the files that move its refs.

use std::collections::BTreeMap;

use super::folder::Content;
use super::parts::{STASH, STASH_LOG, split};
use super::real::Real;
use super::refs::{self, Kind, Refs};
use super::step::{Move, Step};
use super::transaction::{Placement, Transaction};

pub struct RefWriter<'a> {
    pub real: &'a Real,
    /// The refs as they are now.
    pub current: &'a Refs,
    /// What the reflogs say.
    pub message: &'a str,
    /// What the command added to each reflog.
    pub reflogs: &'a BTreeMap<String, Vec<u8>>,
}

impl RefWriter<'_> {
    /// Ordinary refs move together, and only if each still has its old value. A `HEAD` and other symbolic refs follow.
    pub fn write(&self, done: &Step, transaction: &mut Transaction) {
        let null = "0".repeat(self.real.format.length() * 2);
        let moved =
            Vec::from_iter(done.moved_refs().filter(|(name, moved)| self.current.get(*name) != moved.new.as_ref()));
        let created = Vec::from_iter(moved.iter().filter(|(_, moved)| moved.old.is_none()).map(|(name, _)| *name));
        let mut clearing = String::new();
        let mut updates = String::new();
        let mut later = Vec::new();
        for (name, Move { new, .. }) in &moved {
            let is_file = !self.real.is_reftable && !Kind::of(name).is_lasting() && !split(name).1.starts_with("refs/");
            let old = match self.current.get(*name) {
                None => &null,
                // Git cannot check the old value of a symbolic ref.
                Some(value) if refs::target(value).is_some() => "",
                Some(value) => value.as_str(),
            };
            match (new, new.as_deref().and_then(refs::target)) {
                _ if is_file => {
                    let content = new.as_ref().map(|value| Content::file(format!("{value}\n")));
                    transaction.placements.push(Placement::new(name, content));
                }
                (_, Some(branch)) => later.push(words(&["symbolic-ref", "-m", &self.last_switch(name), name, branch])),
                (Some(id), _) if Kind::of(name) == Kind::Head => {
                    later.push(words(&["update-ref", "--no-deref", "-m", self.message, name, id]));
                }
                (Some(id), _) => updates += &format!("{}\n", format!("update {name} {id} {old}").trim_end()),
                (None, _) => {
                    // Git cannot remove `a` and make `a/b` in one go, nor the other way round.
                    let is_in_the_way = created.iter().any(|other| nests(name, other) || nests(other, name));
                    let list = if is_in_the_way { &mut clearing } else { &mut updates };
                    *list += &format!("{}\n", format!("delete {name} {old}").trim_end());
                }
            }
        }
        later.extend(self.stash_commands(done));
        for list in [clearing, updates].into_iter().filter(|list| !list.is_empty()) {
            transaction.commands.push((words(&["update-ref", "--no-deref", "-m", self.message, "--stdin"]), list));
        }
        transaction.commands.extend(later.into_iter().map(|words| (words, String::new())));
    }

    /// A reftable has no file for the list of stashes, so the list is made again, one stash after another.
    fn stash_commands(&self, done: &Step) -> Vec<Vec<String>> {
        let Some(Move { new: Some(list), .. }) = done.files.get(STASH_LOG).filter(|_| self.real.is_reftable) else {
            return Vec::new();
        };
        let mut commands = vec![words(&["update-ref", "-d", STASH])];
        for stash in refs::entries_in(list.bytes()).unwrap_or_default() {
            commands.push(words(&["update-ref", "--create-reflog", "-m", &stash.message, STASH, &stash.new]));
        }
        commands
    }

    /// `git switch -` finds the previous branch by this message, and a reftable gets no other entry of the reflog.
    fn last_switch(&self, head: &str) -> String {
        let added = self.reflogs.get(&format!("{}logs/HEAD", split(head).0)).and_then(|added| refs::entries_in(added));
        let switch = added.into_iter().flatten().rfind(|entry| entry.message.starts_with("checkout: "));
        switch.map_or_else(|| self.message.to_owned(), |entry| entry.message)
    }
}

fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| (*word).to_owned()).collect()
}

/// Whether the name `inner` lies below the name `outer`.
fn nests(outer: &str, inner: &str) -> bool {
    inner.strip_prefix(outer).is_some_and(|rest| rest.starts_with('/'))
}
