//! Reads what commands have changed in a private copy, as the kinds of change that Progent understands.
//!
//! Invariant: everything in the copy is untrusted data. What is not understood is left out, and is taken out of the copy
//! at its next refresh.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::changed::{Changed, ChangedIndex};
use super::copy::{Given, GivenIndex, PrivateCopy};
use super::entry;
use super::find::git_folders_in;
use super::folder::Content;
use super::id::is_id;
use super::index::Index;
use super::masking::Masking;
use super::parts::{Part, STASH, STASH_LOG, is_object, ref_of, split};
use super::progress;
use super::refs::{self, Found, Kind};
use super::settings::Settings;
use super::step::{Move, Step};
use crate::workspace::stamp::time;

/// Whether git itself could have given a ref of this name this value. `None` is its removal.
fn is_sound(name: &str, value: Option<&str>) -> bool {
    refs::is_valid_name(name)
        && match (Kind::of(name), value.and_then(refs::target)) {
            (Kind::Head, Some(branch)) => Kind::of(branch) == Kind::Branch,
            (Kind::Head, None) => value.is_some(),
            (Kind::Tracking, Some(branch)) => Kind::of(branch) == Kind::Tracking,
            (_, symbolic) => symbolic.is_none(),
        }
}

impl PrivateCopy {
    /// An error means that the copy is too damaged to be of use.
    pub fn read_back(&mut self, workspace: &Path) -> io::Result<Changed> {
        let touched = std::mem::take(&mut self.touched);
        let names = Vec::from_iter(touched.iter().filter_map(|path| path.to_str().map(str::to_owned)));
        self.stale.extend(touched);
        let mut changed = Changed { step: Step::in_repository(self.real.path()), ..Changed::default() };
        changed.removed_trees = self.read_worktrees(&names, workspace, &mut changed.step, &mut changed.dropped)?;
        let names = Vec::from_iter(names.into_iter().filter(|name| !self.scratch_checkouts.contains(split(name).0)));

        changed.refs_before = self.refs.clone();
        self.read_refs(&names, &mut changed)?;
        for name in &names {
            match Part::of(name) {
                Part::Index => self.read_index(split(name).0, &mut changed)?,
                Part::Reflog => self.read_reflog(name, &mut changed)?,
                Part::Ref | Part::RefTable | Part::Objects | Part::Module | Part::Private => {}
                part => self.read_file(name, part, &mut changed)?,
            }
        }
        self.pair_stash(&mut changed);
        self.add_heads(&mut changed);

        if names.iter().any(|name| Part::of(name) == Part::Module) {
            for start in self.location.checkouts.keys().map(|checkout| PathBuf::from(format!("{checkout}modules"))) {
                let found = git_folders_in(&self.folder, &start).into_iter().map(|name| start.join(name));
                changed.modules.extend(found.filter(|path| self.real.folder.dir.symlink_metadata(path).is_err()));
            }
        }
        if changed.is_change() || names.iter().any(|name| is_object(name)) {
            let all = self.own_files.paths().filter_map(|path| path.to_str());
            changed.objects =
                all.filter(|name| is_object(name) && !self.linked_lfs.contains(*name)).map(str::to_owned).collect();
        }
        Ok(changed)
    }

    /// Whether a change that belongs to this checkout may be carried back.
    fn is_ours(&self, checkout: &str) -> bool {
        self.location.checkouts.contains_key(checkout) || self.location.checkouts.is_empty() && checkout.is_empty()
    }

    fn read_refs(&mut self, touched: &[String], changed: &mut Changed) -> io::Result<()> {
        let mut names = BTreeSet::from_iter(touched.iter().filter(|name| Part::of(name) == Part::Ref).cloned());
        let Found { refs, damaged } = if touched.iter().any(|name| Part::of(name) == Part::RefTable) {
            let found = refs::read(&self.folder)?;
            names.extend(self.refs.keys().chain(found.refs.keys()).cloned());
            found
        } else {
            refs::read_some(&self.folder, &names)?
        };
        names.retain(|name| !self.scratch_checkouts.contains(split(name).0));
        if names.contains("HEAD") && !refs.contains_key("HEAD") {
            return Err(io::Error::other("HEAD is missing or damaged"));
        }
        for name in &damaged {
            changed.dropped.push(format!("the damaged ref {name}"));
            self.stale.insert("packed-refs".into());
        }
        for name in names.iter().filter(|name| changed.refs_before.get(*name) != refs.get(*name)) {
            self.stale.insert(name.into());
            let moved = Move { old: changed.refs_before.get(name).cloned(), new: refs.get(name).cloned() };
            moved.apply_to(name, Arc::make_mut(&mut self.refs));
            let kind = Kind::of(name);
            if damaged.contains(name) || !kind.is_lasting() && !self.is_ours(split(name).0) {
                continue;
            } else if !is_sound(name, moved.new.as_deref()) || kind == Kind::Other {
                changed.dropped.push(format!("the change to {name}"));
            } else if kind == Kind::Tracking {
                changed.tracking.insert(name.clone(), moved);
            } else {
                changed.step.refs.insert(name.clone(), moved);
            }
        }
        Ok(())
    }

    fn read_index(&mut self, checkout: &str, changed: &mut Changed) -> io::Result<()> {
        if !self.location.checkouts.contains_key(checkout) {
            return Ok(());
        }
        let name = format!("{checkout}index");
        let given = self.indexes.remove(checkout);
        let (before, source) = match given {
            Some(GivenIndex { index, source }) => (index, source),
            None => (Arc::new(Index::empty(self.real.format)), None),
        };
        let Some(bytes) = self.folder.bytes(&name)? else { return Ok(()) };
        let modified = time(self.folder.open_file(&name)?.metadata()?.modified()?);
        let index = match Index::parse(bytes, self.real.format) {
            Ok(index) => index,
            Err(why) => {
                changed.dropped.push(format!("the change to the index, since {why}"));
                return Ok(());
            }
        };
        let masking = self.maskings.get(checkout).cloned().unwrap_or_default();
        let real = source.as_ref().map_or(&before, |(real, _)| real);
        let changes =
            Vec::from_iter(before.changes_to(&index).into_iter().filter_map(|change| masking.unmask(change, real)));
        if changes.iter().any(|change| change.new.iter().any(|entry| !entry::is_valid(&change.path.0, entry))) {
            changed.dropped.push("the change to the index, since it has an entry that git refuses".to_owned());
            return Ok(());
        }
        let mut source = source.filter(|_| masking.is_on(&index));
        if !changes.is_empty() {
            changed.step.entries.insert(checkout.to_owned(), changes);
            let source = source.take().map(|(_, stamp)| stamp);
            changed.indexes.insert(checkout.to_owned(), ChangedIndex { modified, source });
        }
        self.indexes.insert(checkout.to_owned(), GivenIndex { index: Arc::new(index), source });
        Ok(())
    }

    /// Only what was added counts. If the copy's reflog was rewritten, git adds an entry of its own to the real one.
    fn read_reflog(&self, name: &str, changed: &mut Changed) -> io::Result<()> {
        let reflog = self.folder.bytes(name)?.unwrap_or_default();
        let added = reflog.get(self.reflog_lengths.get(name).copied().unwrap_or(0)..).unwrap_or_default();
        let last = refs::entries_in(added).and_then(|mut entries| entries.pop());
        let owner = ref_of(name);
        let is_carried = match Kind::of(&owner) {
            Kind::Head => self.is_ours(split(name).0),
            kind => kind.is_lasting() && kind != Kind::Other,
        };
        if is_carried && last.is_some_and(|last| refs::resolve(&self.refs, &owner) == Some(&last.new)) {
            changed.reflogs.insert(name.to_owned(), added.to_vec());
        }
        Ok(())
    }

    fn read_file(&mut self, name: &str, part: Part, changed: &mut Changed) -> io::Result<()> {
        let given = self.files.remove(name).unwrap_or_default();
        let now = self.folder.read(name)?;
        let (checkout, inside) = split(name);
        let is_subfolder = self.maskings.get(checkout).is_some_and(Masking::is_subfolder);
        match part {
            _ if now == given.copy => self.keep(name, given),
            Part::Settings if name == "config" || self.is_ours(checkout) => {
                self.read_settings(name, given.copy.as_ref(), now.as_ref(), changed);
            }
            Part::Hook => {
                changed.hooks.insert(name.to_owned(), Move { old: given.real, new: now });
            }
            Part::Progress if !self.is_ours(checkout) || is_subfolder && inside == "info/sparse-checkout" => {}
            Part::Progress | Part::Stashes | Part::Exclude | Part::Shallow => self.read_data(name, given, now, changed),
            Part::Fixed if inside == "locked" && self.is_ours(checkout) => self.read_data(name, given, now, changed),
            Part::Fixed if name.starts_with("info/") => changed.dropped.push(format!("the change to {name}")),
            _ => {}
        }
        Ok(())
    }

    /// Reads a file that git takes as data, and that names no program to run.
    fn read_data(&mut self, name: &str, given: Given, now: Option<Content>, changed: &mut Changed) {
        let carried = now.as_ref().and_then(|content| self.understood(name, content, given.real.as_ref()));
        if now.is_some() && carried.is_none() {
            return changed.dropped.push(format!("the change to {name}"));
        } else if carried != given.real {
            changed.step.files.insert(name.to_owned(), Move { old: given.real, new: carried.clone() });
        }
        if Part::of(name) == Part::Progress {
            if carried.as_ref().map(Content::bytes) != now.as_ref().map(Content::bytes) {
                changed
                    .dropped
                    .push("the `exec` steps of the paused operation, nor those that name no commit by its id; only your commands will take them".to_owned());
            }
            // If the real file comes to hold what is carried, the copy need not be given it again.
            self.keep(name, Given { copy: now, real: carried });
        }
    }

    /// What the real folder may get of a file, if anything. `real` is what it has.
    fn understood(&self, name: &str, content: &Content, real: Option<&Content>) -> Option<Content> {
        let whole = || Content::file(content.bytes());
        match Part::of(name) {
            _ if content.is_link() => None,
            Part::Progress => progress::inert(&self.real.git, split(name).1, content, real),
            Part::Fixed => Some(whole()),
            Part::Stashes => refs::entries_in(content.bytes()).map(|_| whole()),
            Part::Shallow => content.text().lines().all(is_id).then(whole),
            Part::Exclude => {
                let text = str::from_utf8(content.bytes()).ok()?;
                let ours = BTreeSet::from_iter(self.ignore_rules.split_inclusive('\n'));
                let without_ours = || text.split_inclusive('\n').filter(|rule| !ours.contains(rule)).collect();
                Some(Content::file(text.strip_prefix(&self.ignore_rules).map_or_else(without_ours, str::to_owned)))
            }
            _ => None,
        }
    }

    /// Remembers what the copy holds, so that the next refresh need not give it again.
    fn keep(&mut self, name: &str, given: Given) {
        if given.copy.is_some() {
            self.files.insert(name.to_owned(), given);
        }
    }

    fn read_settings(&self, name: &str, given: Option<&Content>, now: Option<&Content>, changed: &mut Changed) {
        // A repository with no settings at all is a damaged one, and not a wish.
        let now = self.parse_settings(now).ok().filter(|settings| name != "config" || !settings.0.is_empty());
        let Some((given, now)) = self.parse_settings(given).ok().zip(now) else {
            return changed.dropped.push(format!("the change to {name}, which git cannot read"));
        };
        let mut changes = given.changes_to(&now);
        let is_subfolder = self.maskings.values().any(|masking| masking.is_subfolder());
        changes.retain(|change| !(is_subfolder && change.key.contains(".sparse")));
        if !changes.is_empty() {
            changed.settings.insert(name.to_owned(), changes);
        }
    }

    fn parse_settings(&self, content: Option<&Content>) -> io::Result<Settings> {
        if content.is_some_and(Content::is_link) {
            return Err(io::Error::other("it is a link"));
        }
        Settings::parse(&self.real.git, content.map(Content::bytes).unwrap_or_default())
    }

    /// The stash's ref and its list make sense only together.
    fn pair_stash(&self, changed: &mut Changed) {
        let Step { refs, files, .. } = &mut changed.step;
        let Some(list) = files.get(STASH_LOG) else {
            if refs.remove(STASH).is_some() {
                changed.dropped.push("the change to the stash".to_owned());
            }
            return;
        };
        let latest = list.new.as_ref().and_then(|list| refs::entries_in(list.bytes())?.pop()).map(|entry| entry.new);
        if latest.as_ref() == self.refs.get(STASH) {
            refs.insert(STASH.to_owned(), Move { old: changed.refs_before.get(STASH).cloned(), new: latest });
        } else {
            refs.remove(STASH);
            files.remove(STASH_LOG);
            changed.dropped.push("the change to the stash".to_owned());
        }
    }

    /// Adds what each checkout that changes must still be at, for the change to make sense.
    fn add_heads(&self, changed: &mut Changed) {
        let Changed { step, refs_before, .. } = changed;
        for checkout in self.location.checkouts.keys() {
            let head = format!("{checkout}HEAD");
            let values = [refs_before.get(&head), self.refs.get(&head)];
            let branches = values.into_iter().flatten().filter_map(|value| refs::target(value));
            let names = Vec::from_iter(branches.map(str::to_owned).chain([head.clone()]));
            let is_progress = |path: &String| split(path).0 == checkout && Part::of(path) == Part::Progress;
            let has_progress = step.files.keys().any(|path| is_progress(path) && !path.ends_with("FETCH_HEAD"));
            if names.iter().any(|name| step.refs.contains_key(name))
                || step.entries.contains_key(checkout)
                || has_progress
            {
                for name in names {
                    let value = refs_before.get(&name).cloned();
                    step.refs.entry(name).or_insert(Move { old: value.clone(), new: value });
                }
            }
        }
    }
}
