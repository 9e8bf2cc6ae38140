//! Says what a push sends, for the question about it.
//!
//! Invariant: what is described is the very pack that is then sent, whatever the command's copy of the repository says.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::copy::ALTERNATES;
use super::id::{Format, Id, is_id, is_null};
use super::push::{Push, Update};
use super::query::Stored;
use super::real::Real;
use super::run::{Git, as_lines};
use super::store::Shown;
use crate::common::text::{clip, count, one_line};

const MAX_LISTED: usize = 20;

pub struct Description {
    pub text: String,
    /// It takes commits away from the remote, or may.
    pub overwrites: bool,
    pub has_placeholder: bool,
}

impl Description {
    /// `repositories` are the real git folders, which may tell how the pushed commits join the history.
    pub fn of(push: &Push, git: &Git, folder: &Path, repositories: &[PathBuf], shown: &[Shown]) -> io::Result<Self> {
        let draft = tempfile::tempdir_in(folder)?;
        let format = Format::of(push.updates.first().map_or("", |update| &update.new));
        let git = Real::create(git, draft.path(), format)?.git.patient();
        push.unpack_into(&git)?;
        let all = ["cat-file", "--batch-all-objects", "--unordered", "--batch-check=%(objecttype) %(objectname)"];
        let listed = git.lines(&all, "")?;
        let [commits, tags, blobs] = ["commit ", "tag ", "blob "]
            .map(|kind| Vec::from_iter(listed.iter().filter_map(|line| line.strip_prefix(kind)).map(str::to_owned)));
        let stored = git.read_commits(&[&commits[..], &tags].concat())?;
        let stores = repositories.iter().map(|folder| folder.join("objects").to_string_lossy().into_owned());
        std::fs::write(draft.path().join(ALTERNATES), as_lines(stores))?;

        let mut text = String::new();
        let mut overwrites = false;
        for update @ Update { old, new, .. } in &push.updates {
            let is_forced = !is_null(old) && (is_null(new) || !descends(&git, &stored, new, old));
            overwrites |= is_forced;
            text += &describe_update(update, is_forced);
        }
        text.extend(push.options.iter().map(|option| format!("with the option {}\n", one_line(option))));
        text +=
            &format!("It sends {} and {} of files:\n", count(commits.len(), "commit"), count(blobs.len(), "version"));
        text += &list_messages(&commits, &stored);
        text += &list_paths(&git, &commits);
        if !tags.is_empty() {
            text += &format!("It sends {}:\n", count(tags.len(), "annotated tag"));
            text += &list_messages(&tags, &stored);
        }
        let placeholders = HashSet::<Id>::from_iter(shown.iter().flat_map(|shown| shown.placeholders(format)));
        Ok(Self { text, overwrites, has_placeholder: blobs.iter().any(|id| placeholders.contains(id)) })
    }
}

fn describe_update(Update { old, new, name }: &Update, is_forced: bool) -> String {
    let what = match (is_null(old), is_null(new)) {
        (_, true) => "is deleted".to_owned(),
        (true, _) => format!("is made at {}", &new[..7]),
        _ if is_forced => format!("is overwritten: {} takes the place of {}", &new[..7], &old[..7]),
        _ => format!("goes from {} to {}", &old[..7], &new[..7]),
    };
    format!("{} {what}\n", one_line(name))
}

/// The first line of each message, and how much more it has, since that leaves too.
fn list_messages(ids: &[Id], stored: &HashMap<Id, Stored>) -> String {
    let mut text = String::new();
    for id in ids.iter().take(MAX_LISTED) {
        let message = stored[id].message.as_str();
        let (subject, body) = message.split_once('\n').unwrap_or((message, ""));
        let more = if body.is_empty() { String::new() } else { format!(" (and {})", count(body.len(), "more byte")) };
        text += &format!("  {} {}{more}\n", &id[..7], one_line(&clip(subject, 200)));
    }
    if ids.len() > MAX_LISTED {
        text += &format!("  and {} more\n", ids.len() - MAX_LISTED);
    }
    text
}

/// The names need the parents, which only a repository that Progent knows can supply.
fn list_paths(git: &Git, commits: &[Id]) -> String {
    let paths = BTreeSet::from_iter(git.versions(commits).unwrap_or_default().into_iter().map(|version| version.path));
    let names = Vec::from_iter(paths.iter().take(MAX_LISTED).map(|path| one_line(&path.to_string_lossy())));
    match paths.len() - names.len() {
        _ if names.is_empty() => String::new(),
        0 => format!("They change {}\n", names.join(", ")),
        more => format!("They change {} and {more} more\n", names.join(", ")),
    }
}

/// Whether `new` is known to have `old` in its history.
fn descends(git: &Git, sent: &HashMap<Id, Stored>, new: &Id, old: &Id) -> bool {
    let mut waiting = vec![new];
    let mut seen = HashSet::new();
    while let Some(id) = waiting.pop() {
        match sent.get(id) {
            _ if id == old => return true,
            Some(commit) => waiting.extend(commit.parents.iter().filter(|parent| seen.insert(*parent))),
            None if is_id(id) && git.output(&["merge-base", "--is-ancestor", old, id], "").is_ok() => return true,
            None => {}
        }
    }
    false
}
