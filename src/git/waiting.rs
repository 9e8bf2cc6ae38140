//! A copy's settings and hooks that need the person's yes, with the text that they are shown.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::apply::{Application, OnConflict};
use super::changed::Changed;
use super::copy::PrivateCopy;
use super::folder::Content;
use super::real::Real;
use super::repository::Repository;
use super::settings::{self, Change, Owner, Settings};
use super::step::{Move, RefMoves, Step};
use crate::common::diff::Diff;
use crate::common::text::one_line;

/// By the file in the git folder.
pub type SettingChanges = BTreeMap<String, Vec<Change>>;

#[derive(Default)]
pub struct Waiting {
    pub repository: PathBuf,
    pub settings: SettingChanges,
    pub hooks: BTreeMap<String, Move<Content>>,
    /// Those of the remotes that the settings add, rename or remove.
    pub tracking: RefMoves,
}

impl Waiting {
    pub fn is_empty(&self) -> bool {
        self.settings.is_empty() && self.hooks.is_empty()
    }

    /// The keys and hooks, for a sentence.
    pub fn names(&self) -> Vec<String> {
        let keys = self.settings.values().flatten().map(|change| &change.key);
        keys.chain(self.hooks.keys()).map(|name| one_line(name)).collect()
    }

    /// Unified hunks with nothing left out. `shown` is the git folder's name for the person.
    pub fn describe(&self, shown: &str) -> String {
        let mut text = String::new();
        for (file, changes) in &self.settings {
            text += &format!("File {shown}/{}: settings\n", one_line(file));
            for Change { key, old, new } in changes {
                for (sign, values) in [('-', old), ('+', new)] {
                    text.extend(values.iter().map(|value| format!("{sign}{} = {}\n", one_line(key), one_line(value))));
                }
            }
        }
        for (file, Move { old, new }) in &self.hooks {
            let kind = match new {
                None => "removed",
                Some(Content::Link(_)) => "a link",
                Some(Content::Executable(_)) => "executable",
                Some(Content::File(_)) => "not executable",
            };
            let [old, new] = [old, new].map(|side| side.as_ref().map(Content::bytes).unwrap_or_default());
            // A hook that only becomes executable is shown whole.
            let hunks = Diff::between(if old == new { b"" } else { old }, new).hunks;
            text += &format!("File {shown}/{}: {kind}\n{hunks}", one_line(file));
        }
        text
    }

    /// Gives the names of what stays as it is, because somebody else has changed it meanwhile.
    pub fn apply(self, repository: &Repository) -> io::Result<Vec<String>> {
        let mut real = Real::open(repository.git(), &self.repository)?;
        let mut step = Step { refs: self.tracking, files: self.hooks, ..Step::in_repository(&self.repository) };
        add_settings(repository, &real, &self.settings, &mut step)?;
        let applied = Application::of(&step, OnConflict::KeepAside, "progent: remote").run(&mut real)?;
        Ok(applied.conflicts.into_iter().collect())
    }
}

/// Takes the settings and hooks out of `changed`. Gives the harmless settings, and what waits for a yes.
///
/// A repository `is_new` if a command has made it.
pub fn sort_settings(
    copy: &PrivateCopy,
    changed: &mut Changed,
    workspace: &Path,
    is_new: bool,
) -> io::Result<(SettingChanges, Waiting)> {
    let hooks = std::mem::take(&mut changed.hooks);
    let mut waiting = Waiting { repository: copy.real.path().to_owned(), hooks, ..Waiting::default() };
    let mut harmless = SettingChanges::new();
    for (file, changes) in std::mem::take(&mut changed.settings) {
        let holder = if is_new { &copy.folder } else { &copy.real.folder };
        let remotes = Settings::parse(&copy.real.git, &holder.bytes("config")?.unwrap_or_default())?.remotes();
        let owner = Owner { git_folder: &copy.location.folder, workspace, remotes, is_new };
        for change in changes {
            let group = if owner.is_harmless(&change) { &mut harmless } else { &mut waiting.settings };
            group.entry(file.clone()).or_default().push(change);
        }
    }
    Ok((harmless, waiting))
}

/// Adds to `step` the real files with these changes, and notes that a command chose their addresses and upstreams.
pub fn add_settings(
    repository: &Repository,
    real: &Real,
    settings: &SettingChanges,
    step: &mut Step,
) -> io::Result<()> {
    for (file, changes) in settings {
        let old = real.read(file)?;
        if old.as_ref().is_some_and(Content::is_link) {
            return Err(io::Error::other(format!("{file} is a link, which Progent does not write through")));
        }
        let text = settings::rewritten(&real.git, old.as_ref().map(Content::bytes).unwrap_or_default(), changes)?;
        step.files.insert(file.clone(), Move { old, new: Some(Content::file(text)) });
        // A remote that is only renamed keeps its address, and is still the person's.
        let is_new = |url: &&String| changes.iter().all(|change| !change.old.contains(url));
        repository.note_planted_urls(
            &step.repository.join(file),
            changes.iter().flat_map(Change::added_urls).filter(is_new),
        )?;
        let upstreams = changes.iter().filter(|it| it.key.ends_with(".merge") || it.key.ends_with(".remote"));
        let branches = upstreams.filter(|change| !change.new.is_empty()).filter_map(|change| change.subject("branch"));
        repository.versions().note(&Step::in_repository(&step.repository), branches.map(str::to_owned))?;
    }
    Ok(())
}
