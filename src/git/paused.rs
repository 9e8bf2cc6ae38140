//! What a paused merge, rebase, cherry-pick, bisect or `git am` brings into the working tree when it goes on or is aborted.
//!
//! The person may do either with their own git, so it is judged when the paused state is carried back.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use super::changed::Changed;
use super::find::GitFolders;
use super::folder::Content;
use super::id::{is_id, is_null};
use super::parts::{Part, is_mail, split};
use super::progress::{is_hex, sources};
use super::real::Real;
use super::refs::Kind;
use super::step::Step;

/// The files that name commits which git will check out, merge or apply.
const NAMING_COMMITS: [&str; 9] = [
    "MERGE_HEAD",
    "BISECT_START",
    "rebase-merge/onto",
    "rebase-merge/orig-head",
    "rebase-merge/update-refs",
    "rebase-apply/orig-head",
    "sequencer/head",
    AUTOSTASHES[0],
    AUTOSTASHES[1],
];
const AUTOSTASHES: [&str; 2] = ["rebase-merge/autostash", "rebase-apply/autostash"];
/// With this file, git takes from each mail only the commit that its first line names.
const REBASING: &str = "rebase-apply/rebasing";
/// Git abbreviates no id further. A shorter word of these digits is more likely a label or a branch.
const SHORTEST_ID: usize = 7;

#[derive(Default)]
pub struct ToCome {
    /// Each is an id, which may be abbreviated, or the name of a label or a branch.
    pub names: BTreeSet<String>,
    /// What the patches change, by checkout.
    pub patched: BTreeMap<String, BTreeSet<PathBuf>>,
}

impl ToCome {
    /// What the `step` adds to it.
    pub fn after(step: &Step, real: &Real) -> io::Result<Self> {
        let mut to_come = Self::default();
        let refs = step.moved_refs().filter(|(name, _)| Kind::of(name) == Kind::Progress);
        to_come.names.extend(refs.filter_map(|(_, moved)| moved.new.clone()));

        let mut paths = BTreeSet::from_iter(step.files.keys().filter(|it| Part::of(it) == Part::Progress).cloned());
        for (checkout, _) in step.files.keys().map(|path| split(path)).filter(|(_, name)| *name == REBASING) {
            // The mails that were there already now mean something else.
            let folder = format!("{checkout}rebase-apply");
            paths.extend(real.folder.names(&folder)?.into_iter().map(|name| format!("{folder}/{name}")));
        }
        for path in paths {
            let Some(content) = content_after(step, real, &path)? else { continue };
            let (checkout, name) = split(&path);
            let text = content.text();
            if name.ends_with("/git-rebase-todo") || name == "sequencer/todo" {
                to_come.names.extend(text.lines().filter_map(sources).flatten().map(str::to_owned));
            } else if NAMING_COMMITS.contains(&name) {
                let words = text.split_whitespace().filter(|word| !is_null(word));
                to_come.names.extend(words.map(str::to_owned));
            } else if is_mail(name) && content_after(step, real, &format!("{checkout}{REBASING}"))?.is_some() {
                to_come.names.extend(text.split_whitespace().nth(1).filter(|id| is_id(id)).map(str::to_owned));
            } else if is_mail(name) {
                // Git applies nothing of a patch that it cannot read.
                let patched = real.git.paths_in_mail(content.bytes()).unwrap_or_default();
                to_come.patched.entry(checkout.to_owned()).or_default().extend(patched);
            }
        }
        Ok(to_come)
    }
}

/// The refs that an abort of a rebase which the command has paused would move. Git leaves its branch where it was.
pub fn moved_by_abort(changed: &Changed, real: &Real) -> io::Result<BTreeSet<String>> {
    let step = &changed.step;
    let folders =
        step.files.keys().filter_map(|path| path.strip_suffix("head-name").or(path.strip_suffix("orig-head")));
    let mut moved = BTreeSet::new();
    for folder in folders {
        let Some(name) = content_after(step, real, &format!("{folder}head-name"))? else { continue };
        let name = name.text().trim_end().to_owned();
        let start = content_after(step, real, &format!("{folder}orig-head"))?.map(|id| id.text().trim_end().to_owned());
        // Git takes anything else for a detached `HEAD`.
        let is_ref = name.starts_with("refs/");
        if is_ref && (Kind::of(&name) != Kind::Branch || changed.ref_after(&name) != start.as_ref()) {
            moved.insert(name);
        }
    }
    Ok(moved)
}

/// Whether the name can only mean an object, which a later command could supply if it is missing now.
pub fn is_object_name(name: &str) -> bool {
    name.len() >= SHORTEST_ID && is_hex(name)
}

fn content_after(step: &Step, real: &Real, path: &str) -> io::Result<Option<Content>> {
    step.files.get(path).map_or_else(|| real.read(path), |moved| Ok(moved.new.clone()))
}

/// Names for the commits in which a paused operation keeps the uncommitted work of the working tree at `top`.
pub fn autostashes(top: &Path) -> Vec<String> {
    let mut names = vec!["MERGE_AUTOSTASH".to_owned()];
    let Some(folders) = GitFolders::of(top) else { return names };
    for file in AUTOSTASHES {
        let content = Content::at(&folders.own.join(file)).ok().flatten();
        names.extend(content.map(|content| content.text().trim().to_owned()).filter(|id| is_id(id)));
    }
    names
}
